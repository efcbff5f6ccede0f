"""Which nodes can be translated."""

import math

from cslmodel import _atoms as atoms
from cslmodel._compiler.program import Program
from cslmodel._language import ops
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import describe

from .rules import has_rule

_MOST_SCORES = 200  # a Hessian has a block for each pair of them


def fault(node: Node, program: Program) -> str | None:
    """Why a node that depends on the parameters cannot be translated; None if it can."""
    op = node.op
    if isinstance(op, ops.OfModel):
        if node.args and not node.args[0].static:
            return f"the input of {describe(node)} is not decided by the data alone"
    elif isinstance(op, atoms.Atom):
        if not has_rule(node):
            return f"it has no derivatives for {describe(node)}"
    elif not isinstance(op, ops.Parameter | ops.Mean | ops.AcrossGroups | ops.Assigned):
        return f"it has no derivatives for {describe(node)}"
    if node.distribution is not None and math.prod(program.binding.shapes.get(node, ())) > _MOST_SCORES:
        return f"{describe(node)} has more than {_MOST_SCORES} entries in each row"
    return None

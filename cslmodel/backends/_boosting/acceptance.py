"""Which programs the backend takes."""

import math

from cslmodel._compiler.program import Program
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.printing.text import describe
from cslmodel.backends._engine.translate.acceptance import fault
from cslmodel.backends._engine.translate.translation import moving_nodes

#: Each entry of a variable costs a pass over the rows whenever the curvature is measured.
_MOST_ENTRIES = 100


def refusal(program: Program) -> str | None:
    """Why this backend cannot take the program; None if it can."""
    trained = [owner for owner in owners(program.statement.roots) if owner.trainable]
    if not any(owner.growth for owner in trained):
        return "it has no Trees to grow"
    if program.adversaries:
        return "it has a sup, and so is a game"
    if program.per_row:
        return f"{program.per_row[0].name!r} is an always, which trees cannot meet: write P[...] <= a small limit"
    nodes = moving_nodes(program)
    for node in nodes:
        if isinstance(node.op, ops.OfModel) and not node.op.model.growth:
            return f"the model {node.op.model.name!r} would be trained beside Trees: solve for one, and then freeze it"
        if reason := fault(node, program):
            return reason
    variables = [node for node in nodes if isinstance(node.op, ops.Parameter)]
    if sum(math.prod(program.binding.shapes[node]) for node in variables) > _MOST_ENTRIES:
        return (
            f"{describe(variables[0])} and the other variables beside Trees have over {_MOST_ENTRIES} entries"
        )
    return None

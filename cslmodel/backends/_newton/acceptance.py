"""Which programs the backend takes."""

from cslmodel._compiler.program import Program
from cslmodel._language import ops
from cslmodel.backends._engine.translate.acceptance import fault
from cslmodel.backends._engine.translate.translation import moving_nodes


def refusal(program: Program) -> str | None:
    """Why this backend cannot take the program; None if it can."""
    if program.adversaries:
        return "it has a sup, and so is a game"
    if program.per_row and program.not_convex:
        name = program.per_row[0].name
        return f"the limit on each row in {name!r} needs a convex problem, but {program.not_convex}"
    nodes = moving_nodes(program)
    if not nodes:
        return "it has nothing to train"
    for node in nodes:
        if isinstance(node.op, ops.OfModel) and not node.op.model.linear:
            return f"the model {node.op.model.name!r} is not Linear"
        if reason := fault(node, program):
            return reason
    return None

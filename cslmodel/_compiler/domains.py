"""Finding a start inside the domains of a convex problem's logarithms, roots and poles."""

from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import constant, node, walk

from .compile import recompile
from .program import Program


def interior_problem(program: Program) -> Program | None:
    """Build the problem of putting the least of those arguments as far above 0 as it goes, up to 1.

    It is None if there is no such argument. Those of nested logarithms are left to chance.
    """
    arguments = {
        each.args[-1]: None
        for each in walk(program.statement.roots)
        if each.op.singular and each.args[-1].trainable and program.facts[each.args[-1]].curvature.concave
    }
    innermost = [
        each for each in arguments if not any(part.op.singular and part.trainable for part in walk([each]))
    ]
    if program.not_convex or not innermost:
        return None
    depth = node(ops.Parameter(ops.Unknown("depth inside the domains", ())))
    limits = {str(index): Comparison(each, ">=", depth) for index, each in enumerate(innermost)}
    return recompile(
        Statement(depth, True, limits | {"cap": Comparison(depth, "<=", constant(1))}), program.binding
    )

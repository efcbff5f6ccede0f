"""What can be said of convexity before there are data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from cslmodel._atoms import Add, Curvature, Divide, Facts, Interval, Multiply, Negate, Power, Subtract
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import Node, find, node, walk

from .analysis import first_unknown, node_facts
from .centres import needs_centres, with_centres
from .recognition.search import is_hopeful
from .simplify import as_ratios, simplified

#: The operations whose curvature `recognition` may yet find, once there are data.
_ARITHMETIC = Add | Subtract | Multiply | Divide | Power


def stand_in_reason(statement: Statement) -> tuple[str | None, bool]:
    """Say why it is not known to be convex, or None; and whether that would stand on any table."""
    statement = simplified(statement)
    if needs_centres(statement):
        statement = simplified(with_centres(statement, _facts(statement.roots, nonnegative=True), {}))
    statement = statement.rewritten(as_ratios)
    reason, _ = _reason(statement, nonnegative=False)
    hopeful, is_final = _reason(statement, nonnegative=True)
    return (hopeful, is_final or not is_hopeful(statement)) if reason and hopeful else (reason, False)


def _facts(roots: Sequence[Node], *, nonnegative: bool) -> dict[Node, Facts]:
    facts: dict[Node, Facts] = {}
    scalars: Mapping[Node, tuple[int, ...]] = defaultdict(tuple)
    for each in walk(roots):
        facts[each] = node_facts(scalars, each, facts, scores_affine=False)
        if nonnegative and each.static and facts[each].range.sign == 0 and find([each], ops.Reads):
            facts[each] = Facts((), Curvature.CONSTANT, Interval(0, facts[each].range.high))
    return facts


def _reason(statement: Statement, *, nonnegative: bool) -> tuple[str | None, bool]:
    goal = node(Negate(), statement.objective) if statement.maximize else statement.objective
    parts = [("the objective", goal, False)]
    parts += [
        (f"the constraint {name!r}", each.excess, each.sense == "==")
        for name, each in statement.constraints.items()
    ]
    facts = _facts([root for _, root, _ in parts], nonnegative=nonnegative)
    for where, root, equal in parts:
        curvature = facts[root].curvature
        if curvature is Curvature.UNKNOWN:
            part = next(each for each in walk([root]) if facts[each].curvature is Curvature.UNKNOWN)
            return f"in {where}, {first_unknown(root, facts)}", not isinstance(part.op, _ARITHMETIC)
        if not (curvature.affine if equal else curvature.convex):
            return f"{where} is {'not affine' if equal else 'concave'}", True
    return None, False

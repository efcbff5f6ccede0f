"""An attack finds a lower bound on each row's worst case. Which verdicts could a stronger one overturn?"""

from collections.abc import Mapping, Sequence

from cslmodel import _atoms as atoms
from cslmodel._atoms import Facts
from cslmodel._compiler.analysis import population_facts
from cslmodel._evaluation.binding import Binding
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._language.row_statistics import OverRows


def reachable_sides(binding: Binding, root: Node) -> frozenset[int]:
    """The ways that a stronger attack might move the value: 1 for up and -1 for down."""
    order = walk([root])
    if not any(isinstance(each.op, ops.WorstCase) for each in order):
        return frozenset()
    facts = population_facts(binding, [root])
    sides: dict[Node, frozenset[int]] = {}
    for each in order:
        if isinstance(each.op, ops.WorstCase):
            sides[each] = frozenset([1])
            continue
        sides[each] = frozenset(
            side * way
            for arg, trend in zip(each.args, trends(each, facts), strict=True)
            for side in sides[arg]
            for way in ([trend] if trend else [1, -1])
        )
    return sides[root]


def trends(of: Node, facts: Mapping[Node, Facts]) -> Sequence[int]:
    """For each argument: 1 if the node rises with it, -1 if it falls, and 0 if neither is known."""
    match op := of.op:
        case atoms.Not():
            return [-1]
        case atoms.And() | atoms.Or():
            return [1, 1]
        case atoms.Compare(relation) if relation != "==":
            return [1, -1] if ">" in relation else [-1, 1]
        case atoms.Where():
            return [0, 1, 1]
        case atoms.Atom():
            return op.directions([facts[arg] for arg in of.args])
    rises = isinstance(op, ops.Mean | ops.Sup | ops.Highest | ops.Lowest) or (
        isinstance(op, OverRows) and op.rises
    )
    return [int(rises and index == 0) for index in range(len(of.args))]

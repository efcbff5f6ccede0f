"""The condition of a mean, as the events that `&` joins."""

from collections.abc import Sequence

from cslmodel import _atoms as atoms

from .nodes import Node, node, walk


def conjuncts(condition: Node | None) -> list[Node]:
    """The events that `&` joins."""
    chain = walk(
        [condition] if condition else [], lambda each: each.args if isinstance(each.op, atoms.And) else ()
    )
    return [each for each in chain if not isinstance(each.op, atoms.And)]


def conjunction(events: Sequence[Node]) -> Node | None:
    joined = None
    for event in events:
        joined = node(atoms.And(), joined, event) if joined else event
    return joined


def split_condition(condition: Node | None) -> tuple[Node | None, Node | None]:
    """The part of a condition that the data decide, and the rest."""
    if condition is None or condition.static:
        return condition, None
    events = conjuncts(condition)
    return conjunction([e for e in events if e.static]), conjunction([e for e in events if not e.static])

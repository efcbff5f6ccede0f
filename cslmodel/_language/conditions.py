"""The condition of a mean, as the events that `&` joins."""

from collections.abc import Sequence

from cslmodel import _atoms as atoms

from .nodes import Node, chained, mean_parts, walk


def conjuncts(condition: Node | None) -> list[Node]:
    """The events that `&` joins."""
    chain = walk(
        [condition] if condition else [], lambda each: each.args if isinstance(each.op, atoms.And) else ()
    )
    return [each for each in chain if not isinstance(each.op, atoms.And)]


def conjunction(events: Sequence[Node]) -> Node | None:
    return chained(atoms.And(), events) if events else None


def split_condition(condition: Node | None) -> tuple[Node | None, Node | None]:
    """The part of a condition that the data decide, and the rest."""
    if condition is None or condition.static:
        return condition, None
    events = conjuncts(condition)
    return conjunction([e for e in events if e.static]), conjunction([e for e in events if not e.static])


def row_operands(mean: Node) -> list[Node]:
    """The value that a mean averages, and then the part of its condition that the model decides, if any."""
    value, condition, _ = mean_parts(mean)
    return list(filter(None, (value, split_condition(condition)[1])))

"""Which sets of rows share no row, or lie one within another. The proof reads the conditions, never a sample."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

from cslmodel._atoms import And, AsEvent, Compare, Not, Or
from cslmodel._language import ops
from cslmodel._language.conditions import conjuncts
from cslmodel._language.nodes import Node, number

# An event, and whether it is asserted or denied.
Clause = tuple[Node, bool]


@dataclass(frozen=True)
class Scope:
    """The rows that one mean averages over."""

    distribution: str
    condition: Node | None
    keys: tuple[Node, ...]
    group: Hashable


def are_exclusive(a: Scope, b: Scope) -> bool:
    """For two scopes of one distribution: whether no row can lie in both."""
    if a.keys and a.keys == b.keys and a.group != b.group:
        return True
    return any(_contradict(*pair) for pair in product(_clauses(a.condition), _clauses(b.condition)))


def is_within(part: Scope, whole: Scope) -> bool:
    """Whether every row of one scope lies in the other."""
    return (
        part.distribution == whole.distribution
        and (not whole.keys or (part.keys, part.group) == (whole.keys, whole.group))
        and set(conjuncts(whole.condition)) <= set(conjuncts(part.condition))
    )


def _clauses(condition: Node | None) -> Iterator[Clause]:
    """Things that are all true wherever the condition is."""
    stack = [] if condition is None else [(condition, True)]
    while stack:
        event, asserted = stack.pop()
        yield event, asserted
        if isinstance(event.op, Not):
            stack.append((event.args[0], not asserted))
        elif isinstance(event.op, And if asserted else Or):
            stack.extend((part, asserted) for part in event.args)


def _contradict(a: Clause, b: Clause) -> bool:
    if a[0] is b[0]:
        return a[1] != b[1]
    if not a[0].args or a[0].args[:1] != b[0].args[:1]:
        return False
    levels = [_levels(event) for event, _ in (a, b)]
    if levels[0] is not None and levels[1] is not None:
        first, second = levels if a[1] else levels[::-1]
        assert first is not None and second is not None
        # Text and numbers may be spelled differently and still match the same cell.
        comparable = len({isinstance(level, str) for level in first | second}) == 1
        return comparable and (
            first.isdisjoint(second) if a[1] and b[1] else a[1] != b[1] and first <= second
        )
    (a_low, a_high), (b_low, b_high) = _span(*a), _span(*b)
    return a_high < b_low or b_high < a_low


def _levels(event: Node) -> set[ops.Level] | None:
    if isinstance(event.op, AsEvent):
        return {1}
    return set(event.op.values) if isinstance(event.op, ops.IsIn) else None


def _span(event: Node, asserted: bool) -> tuple[float, float]:
    """The closed range of floats that a comparison with a number leaves to its left side."""
    edge = number(event.args[1]) if isinstance(event.op, Compare) else None
    if edge is None or not isinstance(event.op, Compare) or event.op.relation == "==":
        return -math.inf, math.inf
    outwards = math.inf if (">" in event.op.relation) == asserted else -math.inf
    if ("=" in event.op.relation) != asserted:
        edge = math.nextafter(edge, outwards)
    return min(edge, outwards), max(edge, outwards)

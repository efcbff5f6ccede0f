"""Which means would give a few rows away to a reader who subtracts one from another."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, mean, mean_parts, walk
from cslmodel._language.row_statistics import OverRows

from .exclusion import Scope, are_exclusive


def are_few(counts: Array) -> Array:
    return (counts > 0) & (counts < FEWEST_ROWS)


def tells_of_few(root: Node, count: Callable[[Node], Array]) -> bool:
    """Whether it reads a quantile, which is one row's value, or the mean of a tail of few rows."""
    found = ((each.op, each.args[0]) for each in walk([root]) if isinstance(each.op, OverRows))
    return any(are_few(op.rows_behind(count(mean))).any() for op, mean in found)


def summands(value: Node) -> set[Node]:
    """Find the per-row values of which this one is a linear combination."""

    def linear_in(node: Node) -> list[Node]:
        per_row = [arg for arg in node.args if arg.distribution]
        is_sum = isinstance(node.op, atoms.Atom) and (node.op.bend.affine or node.op == atoms.Not())
        is_multiple = isinstance(node.op, atoms.Multiply | atoms.Divide) and len(per_row) == 1
        return per_row if is_sum or is_multiple else []

    return {node for node in walk([value], linear_in) if not linear_in(node)}


def exposing(counts: Mapping[Node, Array], totals: Mapping[Node, int]) -> set[Node]:
    """Find the means that must be withheld in all their groups.

    Args:
        counts: The rows in each group of each mean.
        totals: The length of the table, for each per-row value whose mean over all of it can be had elsewhere.
    """
    counts = {**{mean(value): np.array([rows]) for value, rows in totals.items()}, **counts}
    families = defaultdict(list)
    for each in counts:
        for summand in summands(each.args[0]):
            families[summand].append(each)
    found = set()
    for family in families.values():
        if len({each.args[1:] for each in family}) > 1:
            found |= {each for each in family if each.keys and are_few(counts[each]).any()}
            found |= set(_nearly_equal(family, counts))
    return found


def _nearly_equal(family: list[Node], counts: Mapping[Node, Array]) -> Iterator[Node]:
    """Find the means whose rows may be those of another, but for a few."""
    columns = {each: set(find(each.args[1:], ops.Reads)) for each in family}
    cells = sorted(
        (int(count), index, group)
        for index, each in enumerate(family)
        for group, count in [*enumerate(counts[each] if each.keys else ()), (-1, counts[each].sum())]
    )
    by_count = {count: list(same) for count, same in itertools.groupby(cells, lambda cell: cell[0])}
    members = {count: {index for _, index, _ in same} for count, same in by_count.items()}
    for count, gap in itertools.product(by_count, range(1, FEWEST_ROWS)):
        if count + gap not in by_count or len(members[count] | members[count + gap]) == 1:
            continue
        for (_, i, own), (_, j, other) in itertools.product(by_count[count], by_count[count + gap]):
            inner, outer = family[i], family[j]
            # Only a narrower choice on the same columns, or a choice on more, can lie within another.
            may_nest = i != j and columns[outer] <= columns[inner]
            if may_nest and not are_exclusive(_scope(inner, own), _scope(outer, other)):
                yield inner


def _scope(node: Node, group: int) -> Scope:
    value, condition, keys = mean_parts(node)
    return Scope(str(value.distribution), condition, keys if group >= 0 else (), group)

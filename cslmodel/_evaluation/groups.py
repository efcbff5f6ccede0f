"""Which groups a `.by` has, and which rows belong to each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._data import Table, as_table
from cslmodel._errors import DataError, ModelingError
from cslmodel._language import ops
from cslmodel._language.conditions import conjuncts, split_condition
from cslmodel._language.nodes import Node, find, mean_parts, walk
from cslmodel._language.printing.text import describe

from .binding import Binding, Group, Memory

MAX_GROUPS = 10_000


def partition(binding: Binding, keys: tuple[Node, ...]) -> tuple[Array, tuple[Group, ...]]:
    """Each row's position among the groups that occur in the table, and those groups, sorted."""
    if ("partition", keys) not in binding.cache:
        codes, levels = _levels(binding, keys[0])
        groups = [(level,) for level in levels]
        for key in keys[1:]:
            _limit(len(groups), keys)
            more, levels = _levels(binding, key)
            pairs, codes = np.unique(codes.astype(np.int64) * len(levels) + more, return_inverse=True)
            groups = [(*groups[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs.tolist()]
        _limit(len(groups), keys)
        binding.cache["partition", keys] = codes, tuple(groups if len(keys) > 1 else levels)
    return binding.cache["partition", keys]


def _limit(count: int, keys: Sequence[Node]) -> None:
    if count > MAX_GROUPS:
        raise DataError(
            f".by({', '.join(map(describe, keys))}) has at least {count:,} groups, and the most is {MAX_GROUPS:,}. "
            "Merge or bin the levels; for a limit on each row use always."
        )


def _levels(binding: Binding, key: Node) -> tuple[Array, tuple[Group, ...]]:
    if binding.shapes[key]:
        raise ModelingError(
            f"A key of .by has one value per row, but {describe(key)} has shape {binding.shapes[key]}."
        )
    if isinstance(key.op, ops.Column):
        return binding.table_of(key).key_labels(key.op.name)
    values = np.asarray(binding.static(key))
    codes, levels = as_table({describe(key): values}).key_labels(describe(key))
    return codes, tuple(map(bool, levels)) if key.event else levels


def in_order(groups: Iterable[Group]) -> tuple[Group, ...]:
    def rank(group: Group) -> tuple[tuple[bool, Group], ...]:
        return tuple(
            (isinstance(part, str), part) for part in (group if isinstance(group, tuple) else (group,))
        )

    return tuple(sorted(set(groups), key=rank))


def _own_groups(binding: Binding, mean: Node) -> list[Group]:
    """A mean's groups: those in the table, and those that the problem's own training had."""
    keys = mean_parts(mean)[2]
    trained = binding.memory.groups.get(mean.keys) or (
        known_levels(binding.memory, keys[0]) if len(keys) == 1 else ()
    )
    groups = meant_groups(binding, mean, list(dict.fromkeys((*partition(binding, keys)[1], *trained))))
    if not groups:
        raise _no_row(mean)
    return groups


def meant_groups(binding: Binding, mean: Node, groups: list[Group]) -> list[Group]:
    """A condition on the keys alone says which groups are meant, so a group that it rules out is not an empty one."""
    _, condition, keys = mean_parts(mean)
    for event in conjuncts(condition):
        reached = walk([event], lambda each: () if each in keys else each.args)
        if event.static and all(each in keys or not isinstance(each.op, ops.Reads) for each in reached):
            groups = list(compress(groups, _holds_in(binding, event, keys, groups)))
    return groups


def find_groups(
    binding: Binding, roots: Sequence[Node], of_mean: Callable[[Binding, Node], list[Group]] = _own_groups
) -> dict[Node, tuple[Group, ...]]:
    """The groups of every grouped node, from those of its means.

    Statistics that are combined share one list, so that their values line up.
    """
    grouped = [each for each in walk(roots) if each.keys]
    leader = {each: each for each in grouped}

    def lead(each: Node) -> Node:
        while leader[each] is not each:
            leader[each] = leader[leader[each]]
            each = leader[each]
        return each

    for each in grouped:
        for arg in each.args:
            if arg.keys:
                leader[lead(arg)] = lead(each)
    found: dict[Node, set[Group]] = {}
    for each in grouped:
        if isinstance(each.op, ops.Mean):
            found.setdefault(lead(each), set()).update(of_mean(binding, each))
    ordered = {each: in_order(groups) for each, groups in found.items()}
    return {each: ordered[lead(each)] for each in grouped}


def known_levels(memory: Memory, key: Node) -> tuple[Group, ...]:
    """The values that a key is known to take, whatever a table holds."""
    if key.event:
        return False, True
    return memory.levels.get(key.op.name, ()) if isinstance(key.op, ops.Column) else ()


def table_of_levels(columns: Mapping[ops.Name, Any]) -> Table:
    """Make a table of values that are levels already, so that no two of them are merged."""
    return as_table(columns).spelled({name: tuple(dict.fromkeys(values)) for name, values in columns.items()})


def _holds_in(binding: Binding, event: Node, keys: tuple[Node, ...], groups: Sequence[Group]) -> Array:
    if not groups:
        return np.zeros(0, dtype=bool)
    parts = zip(*(group if len(keys) > 1 else (group,) for group in groups), strict=True)
    known = {
        key: np.array(part, dtype=object if any(isinstance(level, str) for level in part) else np.float64)
        for key, part in zip(keys, parts, strict=True)
    }
    columns = {key.op.name: values for key, values in known.items() if isinstance(key.op, ops.Column)}
    table = table_of_levels(columns or {"group": np.arange(len(groups))})
    return binding.scope(table, binding.parameters, np.random.default_rng(0)).run([event], known)[0] > 0


def members(binding: Binding, of: Node) -> Array | None:
    """For a mean, each row's group number, or -1 outside the part of its condition that the data decide.

    None stands for all rows in one group.
    """
    _, condition, keys = mean_parts(of)
    fixed, _ = split_condition(condition)
    if fixed is None and not keys:
        return None
    groups = binding.groups.get(of, ())
    label = ("members", fixed, keys, groups)
    if label not in binding.cache:
        number: Array = np.int16(0)
        if keys:
            codes, present = partition(binding, keys)
            position = {group: index for index, group in enumerate(groups)}
            number = np.array([position.get(group, -1) for group in present], dtype=np.int16)[codes]
        binding.cache[label] = (
            number if fixed is None else np.where(mask(binding, fixed), number, np.int16(-1))
        )
    return binding.cache[label]


def rows_of_groups(number: Array | None, groups: int) -> list[Array | slice]:
    """The rows of each group, from what `members` gives."""
    if number is None:
        return [slice(None)]
    order = np.argsort(number, kind="stable")  # a radix sort, so linear
    return [
        order[start:stop] for start, stop in pairwise(np.searchsorted(number[order], np.arange(groups + 1)))
    ]


def mask(binding: Binding, event: Node) -> Array:
    """A static event as booleans."""
    values = binding.static(event)
    if np.isnan(values).any():
        raise DataError(
            f"The condition {describe(event)} is undefined in row {int(np.isnan(values).argmax()):,}, "
            "where it compares NaN. Keep the arguments of log, sqrt and / in their domains."
        )
    return values > 0


def counts(binding: Binding, of: Node) -> Array:
    """How many rows `members` puts in each group."""
    number = members(binding, of)
    if number is None:
        return np.array([len(binding.table_of(of.args[0]))])
    return np.bincount(number + 1, minlength=len(binding.groups.get(of, [None])) + 1)[1:]


def require_rows(binding: Binding, roots: Sequence[Node]) -> None:
    """Raise for a mean over no rows."""
    for each in find(roots, ops.Mean):
        if not (found := counts(binding, each)).all():
            if each.keys:
                raise DataError(
                    f"The group {binding.groups[each][int(found.argmin())]!r} has no rows in {describe(each)}, so its "
                    "value is undefined. Merge it with another group, or leave it out with .given(key != level)."
                )
            raise _no_row(each)


def _no_row(mean: Node) -> DataError:
    return DataError(
        f"No row meets the condition of {describe(mean)}. Check the condition against the table."
    )

"""Whether a table has more of the training rows than a fresh sample would.

Only rows that occurred once in training are looked for. By the Good-Turing estimate, a fresh row from the same
population equals one of them with probability 2 * doubles / rows, so rows that repeat by nature raise no alarm.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .columns import Array, Levels, Name, Sparse
from .copies import find_copies
from .filters import HANDFUL, Filter, distinct_values, generous, is_beyond_chance
from .hashing import (
    cell_values,
    chosen_cells,
    column_hashes,
    number_hashes,
    row_hashes,
    spread,
)
from .identifiers import unit_hashes
from .table import Table

_ROUNDED_CELLS = 4  # each one more is another chance for a rounded copy to fall on the other side of a step
_STEPS = 30  # at least so many lie between the quartiles of a rounded cell
MOST_DECIMALS = 30  # about the range of the float32 that cells are hashed as
_GAIN = 1.2  # a further filter must hold so many times the rows of the last


class Part(NamedTuple):
    """One column of a view, and how it is hashed."""

    name: Name
    cells: int
    decimals: int | None = None  # if given, a few of the cells are hashed, rounded to so many places


@dataclass(frozen=True)
class Seen:
    """The rows that occurred once in a view of the training table."""

    view: tuple[Part, ...]
    filter: Filter
    natural: float  # a generous chance that a fresh row is one of them
    natural_if_independent: float  # the same, if copies in training are chance too

    def overlaps(self, table: Table, *, independent: bool) -> bool:
        if not _has(table, self.view):
            return False
        natural = len(table) * (self.natural_if_independent if independent else self.natural)
        return self.filter.holds_many(distinct_values(_hashes(table, self.view)), natural)


def remember_rows(
    table: Table, columns: Sequence[Name], features: Sequence[Name], unit: Name | None
) -> tuple[Seen, ...]:
    """Filter the rows on their rounded features. Finer views follow only where they tell more rows apart."""
    inputs, everything = _view(table, features or columns), _view(table, columns)
    kept, most = [], float(HANDFUL)
    for view in dict.fromkeys([_rounded(table, inputs), inputs, everything]):
        if view and most < len(table):
            singles, natural, if_independent = _singles(table, view, columns, unit)
            if len(singles) > most:
                kept.append(Seen(view, Filter.of(singles), natural, if_independent))
                most = _GAIN * len(singles)
    return tuple(kept)


def share_rows(first: Table, second: Table, columns: Iterable[Name], *, independent: bool = False) -> bool:
    """Whether `second` has many rows of `first`, on the columns that both have. The count is exact."""
    names = [n for n in columns if all(t.is_readable(n) for t in (first, second))]
    if not names or any(
        first.shape(name) != second.shape(name) and not first.is_collated(name) for name in names
    ):
        return False
    exact = _view(first, names)
    for view in dict.fromkeys([exact, _rounded(first, exact)]):
        if view and _has(second, view):
            singles, natural, if_independent = _singles(first, view, names, None)
            distinct = distinct_values(_hashes(second, view))
            hits = np.count_nonzero(np.isin(distinct, singles, assume_unique=True))
            chance = if_independent if independent else natural
            if is_beyond_chance(int(hits), len(distinct), len(second) * chance):
                return True
    return False


def _singles(
    table: Table, view: Sequence[Part], columns: Sequence[Name], unit: Name | None
) -> tuple[Array, float, float]:
    """Find the rows that were drawn once, and the two chances that a fresh row equals one of them."""
    hashes = _hashes(table, view)
    drawn, mistaken = hashes, 0
    if unit is not None:  # equal rows of one unit are one draw
        drawn = hashes[np.unique(hashes + unit_hashes(table, unit), return_index=True)[1]]
    elif copies := find_copies(table, columns):
        drawn, mistaken = hashes[~copies.rows], copies.mistaken
    distinct, counts = np.unique(drawn, return_counts=True)
    singles = distinct[counts == 1]
    natural = min(1.0, 2 * generous(int(np.sum(counts == 2)) + mistaken) / len(drawn))
    if len(drawn) == len(hashes):
        return singles, natural, natural
    # Without any one of the rows that were copied, another draw would still have brought it.
    distinct, counts = np.unique(hashes, return_counts=True)
    copied = counts[(counts > 1) & np.isin(distinct, singles, assume_unique=True)]
    return singles, natural, min(1.0, natural + 2 * generous(int(copied.sum()) // 2) / len(hashes))


def _view(table: Table, names: Iterable[Name]) -> tuple[Part, ...]:
    return tuple(Part(name, cells) for name, cells in chosen_cells(table, names).items())


def _rounded(table: Table, view: Sequence[Part]) -> tuple[Part, ...]:
    """Keep the labels and whole numbers of a view, and round a few of its fractions.

    Columns with holes are left out, so that the rows are still known once someone has filled those in.
    """
    parts, room = [], _ROUNDED_CELLS
    for part in (part for part in view if not table.holes(part.name).any()):
        if isinstance(table.column(part.name), Levels | Sparse):
            parts.append(part)
            continue
        values = cell_values(table, part.name, part.cells)
        if values.dtype.kind != "f" or not np.any(np.round(values) != values):
            parts.append(part)
        elif room > 0:
            room -= values.shape[1]
            parts.append(
                part._replace(decimals=_decimals(values[:, spread(values.shape[1], _ROUNDED_CELLS)]))
            )
    return tuple(parts)


def _decimals(values: Array) -> int:
    """Choose the places to round to, from quartiles that no single row decides."""
    distinct = distinct_values(values[np.isfinite(values)])
    if len(distinct) < _STEPS:
        return 2
    width = float(distinct[3 * len(distinct) // 4]) - float(distinct[len(distinct) // 4])
    return int(np.clip(np.ceil(math.log10(_STEPS) - math.log10(width)), -MOST_DECIMALS, MOST_DECIMALS))


def _has(table: Table, view: Sequence[Part]) -> bool:
    return all(
        table.is_readable(part.name) and (part.decimals is None or not table.is_text(part.name))
        for part in view
    )


def _hashes(table: Table, view: Sequence[Part]) -> Array:
    return row_hashes(len(table), (_part_hashes(table, *part) for part in view))


def _part_hashes(table: Table, name: Name, cells: int, decimals: int | None) -> Array:
    if decimals is None:
        return column_hashes(table, name, cells)
    values = cell_values(table, name, cells)
    places = spread(values.shape[1], _ROUNDED_CELLS)
    with np.errstate(over="ignore"):
        # By way of float32, like every other hash.
        steps = np.round(values[:, places].astype(np.float32).astype(float) * 10.0**decimals)
    return number_hashes(name, steps, places)

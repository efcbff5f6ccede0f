"""Which levels, and which combinations of levels, a training table had in its columns of few levels.

A certificate may group by columns that training never read, and must notice a group that its own rows lack.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import COUNT, LEVELS, NAME, TEXT, expect, fields, listed, row
from cslmodel._data import Level, Name, Table, owners_of_rows
from cslmodel._data.columns import Levels, Numbers, is_of_one_kind, number_levels
from cslmodel._data.disclosure import FEWEST_ROWS, common_among
from cslmodel._data.levels import occurring

#: One level of each of several columns.
Cell = tuple[Level, ...]

#: With more groups than this, hardly any table has the rows to certify each.
MOST_LEVELS = 1000
#: Past this many rows, a look at a few cells costs much less than parsing the column.
_LONG = 50_000
#: Of a wide table's numeric columns, this many with the fewest levels are kept: pixels are no keys.
_MOST_NUMERIC = 64
#: A saved file tallies this many sets of columns, those with the fewest cells. That keeps it small and quick.
_MOST_SETS = 200
#: Sets of three and four are drawn from this many columns.
_MOST_CROSSED = 12
#: A saved tally names its cells only if the levels allow at most this many.
_MOST_NAMED_CELLS = 1024


@dataclass(frozen=True)
class Tally:
    """The cells of some columns that training is known to have had, and how many it had in all."""

    cells: frozenset[Cell]
    count: int


@dataclass(frozen=True, eq=False)
class Census:
    """The groups that a table had: exactly in memory, and in a file only the cells that many rows shared."""

    #: The rows' codes, which are never saved.
    columns: Mapping[Name, Levels] = field(default_factory=dict, repr=False)
    #: What was read from a file. Each key is in the order of `_ordered`.
    tallies: Mapping[tuple[Name, ...], Tally] = field(default_factory=dict, repr=False)
    #: Whose each row is, where several may be one person's. That is never saved either.
    owners: Array | None = field(default=None, repr=False)

    @staticmethod
    def of(table: Table, unit: Name | None = None) -> Census:
        """Read every column that could be a key. One that cannot be read is left out."""
        names = [name for name in table.all_names if name != unit and not _is_varied_text(table, name)]
        parsed = {name: table.column(name) for name in names if table.is_readable(name)}
        columns = {
            name: _coded(table.select(each.codes), each.levels, each.unused if each.declared else ())
            for name, each in parsed.items()
            if isinstance(each, Levels) and len(each.levels) + len(each.unused) <= MOST_LEVELS
        }
        numbers = {
            name: each.values.reshape(-1)
            for name, each in parsed.items()
            if isinstance(each, Numbers) and each.values.size == len(each.values)
        }
        fewest = {name: len(np.unique(values[: 2 * MOST_LEVELS])) for name, values in numbers.items()}
        for name in sorted(numbers, key=fewest.__getitem__)[:_MOST_NUMERIC]:
            if fewest[name] <= MOST_LEVELS and (found := _factorised(table.select(numbers[name]))):
                columns[name] = found
        return Census(columns, owners=owners_of_rows(table, unit))

    def __contains__(self, name: Name) -> bool:
        return name in self.columns or (name,) in self.tallies

    def tally(self, names: Sequence[Name]) -> Tally | None:
        """The cells of these columns; None if they were not recorded. One column's include its declared levels."""
        if all(name in self.columns for name in names):
            cells = {*self._rows_by_cell(names)}
            cells |= {(level,) for level in self.columns[names[0]].unused if len(names) == 1}
            return Tally(frozenset(cells), len(cells))
        order = _ordered(names)
        if (saved := self.tallies.get(order)) is None:
            return None
        cells = {tuple(cell[order.index(name)] for name in names) for cell in saved.cells}
        return Tally(frozenset(cells), saved.count)

    def levels(self, name: Name) -> tuple[Level, ...]:
        """The levels of one column that the census can name."""
        tally = self.tally([name])
        return () if tally is None else tuple(sorted(level for (level,) in tally.cells))

    def public(self) -> Census:
        """Keep what may leave memory: the tallies of cells that many rows share, and no row's codes."""
        return Census(tallies=dict(self._disclosed())) if self.columns else self

    def _rows_by_cell(self, names: Sequence[Name]) -> dict[Cell, int]:
        return rows_by_cell([(self.columns[name].codes, self.columns[name].levels) for name in names])

    def _disclosed(self) -> Iterator[tuple[tuple[Name, ...], Tally]]:
        common, sizes = {}, {}
        for name, column in self.columns.items():
            filled = column.codes >= 0
            codes, occurs = occurring(column.codes[filled], column.levels)
            common[name] = set(
                common_among(occurs, codes, None if self.owners is None else self.owners[filled])
            )
            sizes[name] = len(occurs)
            yield (
                (name,),
                Tally(frozenset((level,) for level in common[name]), len(occurs) + len(column.unused)),
            )
        varied = sorted((name for name in sizes if sizes[name] > 1), key=sizes.__getitem__)
        sets: list[tuple[Name, ...]] = [*combinations(varied[:_MOST_SETS], 2)]
        sets += [names for size in (3, 4) for names in combinations(varied[:_MOST_CROSSED], size)]
        sets.sort(key=lambda names: math.prod(sizes[name] for name in names))
        for names in map(_ordered, sets[:_MOST_SETS]):
            rows, levels = self._rows_by_cell(names), [common[name] for name in names]
            possible = product(*levels) if math.prod(map(len, levels)) <= _MOST_NAMED_CELLS else ()
            yield (
                names,
                Tally(frozenset(cell for cell in possible if rows.get(cell, 0) >= FEWEST_ROWS), len(rows)),
            )


def _as_fields(census: Census) -> dict[str, Any]:
    """List each column's common levels, and for each tally a bit for each of their combinations."""
    saved = census.public()
    levels = {names[0]: saved.levels(names[0]) for names in saved.tallies if len(names) == 1}
    position = {name: index for index, name in enumerate(levels)}
    tallies = []
    for names, tally in saved.tallies.items():
        possible = product(*(levels[name] for name in names)) if tally.cells else ()
        bits = sum(1 << index for index, cell in enumerate(possible) if cell in tally.cells)
        tallies.append(([position[name] for name in names], tally.count, f"{bits:x}"))
    return {"columns": levels.items(), "tallies": tallies}


def _as_census(saved: Mapping[str, Any]) -> Census:
    columns, tallies = saved["columns"], {}
    for positions, count, mask in saved["tallies"]:
        expect(positions and max(positions) < len(columns), "a tally has no such column")
        names, levels = zip(*(columns[position] for position in positions), strict=True)
        bits = int(mask, 16)
        is_small = not bits or math.prod(map(len, levels)) <= _MOST_NAMED_CELLS
        expect(is_small and names == _ordered(names), "a tally is malformed")
        possible = product(*map(sorted, levels)) if bits else ()
        tallies[names] = Tally(frozenset(c for i, c in enumerate(possible) if bits >> i & 1), count)
    expect(all((name,) in tallies for names in tallies for name in names), "a column has no tally")
    return Census(tallies=tallies)


CENSUS = fields(
    columns=listed(row(NAME, LEVELS.where(is_of_one_kind, "text is mixed with numbers"))),
    tallies=listed(row(listed(COUNT), COUNT, TEXT.where(re.compile("[0-9a-f]+").fullmatch, "it is no mask"))),
).converted(_as_fields, _as_census)


def rows_by_cell(columns: Sequence[tuple[Array, Sequence[Level]]]) -> dict[Cell, int]:
    """Count the rows in each cell, from each column's codes and levels. A row with a code of -1 is in none."""
    number, size = np.zeros(len(columns[0][0]), dtype=np.int64), 1
    for codes, levels in columns:
        number, size = number * (len(levels) + 1) + codes + 1, size * (len(levels) + 1)
        if size > len(number):  # renumber, so that the table below is never longer than the columns
            distinct, number = np.unique(number, return_inverse=True)
            size = len(distinct)
    counts, example = np.bincount(number, minlength=size), np.zeros(size, dtype=np.intp)
    example[number] = np.arange(len(number))
    cells = zip(*(codes[example[counts > 0]].tolist() for codes, _ in columns), strict=True)
    return {
        tuple(levels[code] for code, (_, levels) in zip(cell, columns, strict=True)): count
        for cell, count in zip(cells, counts[counts > 0].tolist(), strict=True)
        if min(cell) >= 0
    }


def _is_varied_text(table: Table, name: Name) -> bool:
    """Whether a long column's first look shows too many levels, which spares parsing every address or comment."""
    return len(table) > _LONG and len(set(table.glimpse(name, 2 * MOST_LEVELS))) > MOST_LEVELS


def _ordered(names: Sequence[Name]) -> tuple[Name, ...]:
    return tuple(sorted(names, key=repr))


def _coded(codes: Array, levels: tuple[Level, ...], unused: tuple[Level, ...] = ()) -> Levels:
    """Make a compact copy of a column's labels. Unlike in a table, some of the levels may have no row."""
    return Levels(codes.astype(np.min_scalar_type(-len(levels) - 1)), levels, unused=unused)


def _factorised(values: Array) -> Levels | None:
    """A column's codes and levels, or None if there are too many. NaN and infinity count as missing."""
    if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() < MOST_LEVELS:  # their own codes
        return _coded(values, number_levels(np.arange(int(values.max()) + 1).astype(values.dtype)))
    finite = np.isfinite(values)
    distinct = np.unique(values[finite])
    if len(distinct) > MOST_LEVELS:
        return None
    return _coded(np.where(finite, np.searchsorted(distinct, values), -1), number_levels(distinct))

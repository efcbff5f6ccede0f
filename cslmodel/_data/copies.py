"""Telling rows that were copied, as by oversampling, from rows that are equal by chance.

Chance that makes rows equal also makes rows nearly equal: they agree on the most varied columns, the key, and
differ in the rest. Copies are rows that repeat although hardly any rows are nearly equal.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .columns import Array, Levels, Name, Numbers, Sparse, Stored
from .filters import HANDFUL, distinct_values, generous
from .hashing import (
    MOST_COLUMNS,
    cell_values,
    chosen_cells,
    hash_rows,
    number_hashes,
    spread,
)
from .table import Table

# A value's surprise is -log2 of its share of the distinct rows, and a row's is the sum over its cells.
_MOST_BITS = 16  # shares are counted in 2**16 buckets
_SPARE_BITS = 8  # outside the key, so that chance would give 256 nearly equal rows for each equal one
_UNUSUAL_BITS = 10  # in all, beyond what it takes to tell the distinct rows apart
_BITS_BESIDE_DIGITS = 0.5  # one label is enough where the key is a measurement with many digits
_MARGIN = 4  # copies for each nearly equal row; columns that depend on each other need the room
_FEWEST_ORIGINALS = 4  # a few rows of defaults or placeholders may repeat any number of times
_FEWEST_MEASUREMENTS = 3  # two may be the coordinates of a shop
_FEWEST_COUNTS = 40  # so many are all even by chance once in 2**40 times
_MOST_DEALT = 2  # a fold and a key; more even columns are the table's own
_ODD = np.uint64(0x9E3779B97F4A7C15)  # any large odd number keeps the keys of different rows apart
_SAMPLE = 512  # rows: enough for a share to within a few percent
_NEARLY_ALL = 0.9  # of a measurement's values differ; the rest may be zeros or defaults


@dataclass(frozen=True, eq=False)
class Copies:
    rows: Array  # whether each row is a copy of one that is not
    mistaken: int  # at most so many of them are chance after all


class _Cell(NamedTuple):
    """One column, or one cell of an array, in the distinct rows."""

    values: Array
    codes: Array  # whole numbers that are equal where the values are
    surprise: Array


def find_copies(table: Table, columns: Iterable[Name]) -> Copies | None:
    """Find the rows that are copies beyond doubt. `columns` are those that are read."""
    cells = chosen_cells(table, columns)
    return table.remember(("copies", *cells), lambda: _find(table, cells))


def _find(table: Table, read: dict[Name, int]) -> Copies | None:
    cells = {name: count for name, count in read.items() if not _numbers_the_rows(table, name)}
    hashes = hash_rows(table, cells)
    if len(table) - len(distinct_values(hashes)) <= HANDFUL:
        return None
    if _measurements(table, cells, hashes) >= _FEWEST_MEASUREMENTS:
        return _copies_on(table, cells)
    # What is read may be too coarse to tell, so the other columns in memory are heard too.
    others = [name for name in table.names if name not in read and not table.is_unique_text(name)]
    others = [n for n in others if table.is_readable(n) and not isinstance(table.column(n), Stored)]
    more = {
        name: count
        for name, count in chosen_cells(table, others).items()
        if not _numbers_the_rows(table, name)
    }
    if found := _copies_on(table, cells | more):
        return found
    # A fold or a random key that was dealt out after copying tells the copies apart.
    kept = {name: count for name, count in more.items() if not _is_dealt(table, name)}
    return _copies_on(table, cells | kept) if 0 < len(more) - len(kept) <= _MOST_DEALT else None


def _copies_on(table: Table, cells: dict[Name, int]) -> Copies | None:
    hashes = hash_rows(table, cells)
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.r_[True, np.diff(hashes[order]) != 0])
    counts = np.diff(starts, append=len(table))
    if not cells or not _are_many(counts[counts > 1]):
        return None
    # A table that was stacked on itself has no odd count. A designed experiment has equal counts.
    times = int(np.gcd.reduce(counts)) if len(counts) >= _FEWEST_COUNTS and np.ptp(counts) else 1
    draws = counts // times
    is_told, nearly_equal = _told_from_chance(table, cells, order[starts], draws)
    draws[is_told] = 1
    if draws.sum() == len(table):
        return None
    rows = np.empty(len(table), bool)
    rows[order] = np.arange(len(table)) >= np.repeat(starts + draws, counts)
    return Copies(rows, nearly_equal // _MARGIN)


def _told_from_chance(
    table: Table, columns: dict[Name, int], rows: Array, counts: Array
) -> tuple[Array, int]:
    """Find which of these distinct rows could not repeat by chance, if enough of them do repeat.

    The key grows a column at a time, and the longest that shows copies decides.
    """
    found = np.zeros(len(rows), bool), 0
    cells = _without_rescalings(sorted(_cells(table, columns, rows), key=lambda cell: -cell.surprise.mean()))
    is_repeated = counts > 1
    spare = sum((cell.surprise for cell in cells), np.zeros(len(rows), np.float32))
    is_varied = spare >= min(math.log2(len(rows)), _MOST_BITS) + _UNUSUAL_BITS
    is_precise = _is_precise(cells[0].values, is_repeated)
    key = np.zeros(len(rows), np.uint64)
    for length, cell in enumerate(cells, 1):
        key = key * _ODD + cell.codes
        spare -= cell.surprise
        is_comparable = is_varied & (spare >= _SPARE_BITS)
        if length == 1 and _are_many(counts[is_precise & is_repeated]):
            is_comparable = is_precise & (spare >= _BITS_BESIDE_DIGITS)
        suspects = np.flatnonzero(is_comparable & is_repeated)
        if not _are_many(counts[suspects]):
            break
        keys = np.sort(key)
        shared = keys[1:][keys[1:] == keys[:-1]]
        if _is_among(key[suspects[:_SAMPLE]], shared).mean() * _MARGIN > 1:
            continue
        is_alone = ~_is_among(key, shared)
        copied = suspects[is_alone[suspects]]
        if not _are_many(counts[copied]):
            continue
        near = np.flatnonzero(np.isin(key, key[is_comparable & ~is_alone]))
        natural = max([len(near), *(_implied_repeats(key, other, near, copied) for other in cells[length:])])
        if np.minimum(counts[copied] - 1, HANDFUL).sum() >= _MARGIN * natural:
            found = (is_varied | is_precise) & is_alone, len(near)
            if not natural:
                break
    return found


def _implied_repeats(key: Array, cell: _Cell, near: Array, copied: Array) -> float:
    """Estimate how often rows would agree in this cell, from how often those with one key differ in it."""
    differing = len(np.unique(key[near] * _ODD + cell.codes[near])) - len(np.unique(key[near]))
    agreeing = float(np.mean(2.0 ** -cell.surprise[copied]))
    return differing * agreeing / max(1 - agreeing, 1 / len(key))


def _without_rescalings(cells: list[_Cell]) -> list[_Cell]:
    """Leave out what only rises or falls with a first cell that tells all rows apart, as an age's square does."""
    first, *rest = cells
    if len(np.unique(first.codes[:_SAMPLE])) < len(first.codes[:_SAMPLE]):
        return cells
    order = np.argsort(first.values)
    ordered = (cell.values[order] for cell in rest)
    turns = [np.any(values[1:] > values[:-1]) and np.any(values[1:] < values[:-1]) for values in ordered]
    return [first, *compress(rest, turns)]


def _are_many(counts: Array) -> bool:
    return len(counts) >= _FEWEST_ORIGINALS and counts.sum() - len(counts) > HANDFUL


def _is_among(values: Array, ordered: Array) -> Array:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values)


def _surprise(hashes: Array) -> Array:
    buckets = hashes.astype(np.uint16).astype(np.intp)
    counts = np.bincount(buckets).astype(np.float32)
    return np.log2(len(hashes) / np.maximum(counts, 1)).take(buckets)


def _cells(table: Table, cells: dict[Name, int], rows: Array) -> Iterator[_Cell]:
    for name, count in cells.items():
        if isinstance(column := table.column(name), Levels):
            matrix = table.select(column.codes)[:, None]
        elif isinstance(column, Sparse):
            matrix = _folded(table.select(column.matrix))
        else:
            matrix = cell_values(table, name, count)
        for place in spread(matrix.shape[1], MOST_COLUMNS):
            values = matrix[:, place][rows]
            is_float = values.dtype.kind == "f"
            codes = (
                number_hashes(name, values[:, None], np.array([place]))
                if is_float
                else values.astype(np.uint64)
            )
            yield _Cell(values, codes, _surprise(codes))


def _folded(matrix: Any) -> Array:
    """Add a sparse matrix's columns up into a few dense ones, in each of which different rows rarely agree."""
    folded = type(matrix)(
        (matrix.data * np.sqrt(1 + matrix.indices), matrix.indices % MOST_COLUMNS, matrix.indptr),
        (matrix.shape[0], MOST_COLUMNS),
    )
    return folded.toarray()


def _measurements(table: Table, cells: dict[Name, int], hashes: Array) -> int:
    """Count the cells that hold fractions which, in a sample of the distinct rows, nearly all differ."""
    floats = {
        name: count
        for name, count in cells.items()
        if not isinstance(table.column(name), Levels | Sparse)
        and cell_values(table, name, count).dtype.kind == "f"
    }
    rows = spread(len(table), _SAMPLE)
    rows = rows[np.unique(hashes[rows], return_index=True)[1]]
    fewest = max(_NEARLY_ALL * len(rows), _MARGIN * HANDFUL)
    return sum(len(np.unique(cell.codes)) >= fewest for cell in _cells(table, floats, rows))


def _scalars(table: Table, name: Name) -> Array | None:
    """Each row's number or the code of its level, if the column has one for a row."""
    column = table.column(name)
    if isinstance(column, Levels):
        return table.select(column.codes)
    return table.unchecked(name) if isinstance(column, Numbers) and column.values.ndim == 1 else None


def _numbers_the_rows(table: Table, name: Name) -> bool:
    """Whether every row has a whole number or a text of its own, as copies that were numbered afresh do."""
    if (values := _scalars(table, name)) is None:
        return False
    head = values[:_SAMPLE]
    if np.any(head != np.round(head)) or len(np.unique(head)) < len(head):
        return False
    return len(distinct_values(values)) == len(values)


def _is_dealt(table: Table, name: Name) -> bool:
    """Whether a column is spread evenly over a few values, or over [0, 1], as random labels of rows are."""
    if (values := _scalars(table.take(spread(len(table), HANDFUL * _SAMPLE)), name)) is None:
        return False
    if values.dtype.kind == "f" and 0 <= values.min() < values.max() <= 1:
        values = np.floor(values * HANDFUL)
    counts = np.unique(values, return_counts=True)[1]
    return 1 < len(counts) <= HANDFUL and bool(np.all(counts <= generous(len(table) // len(counts))))


def _is_on_a_grid(numbers: Array, is_repeated: Array) -> bool:
    """Whether rounding explains the repeats: many values are one step apart, or those that repeat are evenly spaced."""
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = numbers.astype(np.float32)
        values = np.unique(numbers[np.isfinite(numbers)])
        gaps = np.diff(values)
        if len(gaps) < _MARGIN * HANDFUL:
            return True
        adjacent = np.count_nonzero(gaps <= 1.5 * np.maximum(gaps.min(), np.spacing(np.abs(values[1:]))))
        is_even = np.abs(np.diff(gaps)) < 0.1 * gaps[1:]  # of one measurement in twenty
    even = np.count_nonzero(is_even & np.isin(values[1:-1], numbers[is_repeated]))
    return bool(_MARGIN * max(adjacent - 2, even - 1) > np.count_nonzero(is_repeated))


def _is_precise(numbers: Array, is_repeated: Array) -> Array:
    """Find the measurements that need five significant digits or more, and so are no round figures."""
    if numbers.dtype.kind != "f" or _is_on_a_grid(numbers, is_repeated):
        return np.zeros(len(numbers), bool)
    with np.errstate(all="ignore"):
        scaled = numbers * 10.0 ** (3 - np.floor(np.log10(np.abs(numbers, dtype=float))))
        return np.abs(scaled - np.round(scaled)) > 1e-3

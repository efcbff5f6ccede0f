"""Recognising training rows whose values repeat by nature, so that no single row gives them away.

A fresh table's counts of each kind of row differ from training's by sampling noise. Those of a large part of the
training table, or of a table that is mostly training rows, differ by much less.
"""

import math
from collections.abc import Collection

import numpy as np

from .columns import Array, Levels, Name, Numbers
from .disclosure import FEWEST_ROWS
from .filters import CHANCE
from .hashing import MOST_COLUMNS, spread
from .identifiers import fewest_values
from .table import Table

_FEWEST_BUCKETS, MOST_BUCKETS = 30, 512  # fewer cannot reach CHANCE, and more add little
_ROWS_PER_BUCKET = 2 * FEWEST_ROWS
#: Of the chi-square that noise would give. Half of the training rows give a third, and a fresh table that was
#: stratified by the features gives about a half.
_MOST_NOISE = 0.35
_MOST_UNREAD = 8  # columns; more only cost time
_SPARE_BITS = 2  # beyond those that number the rows, with which the read columns help too
_LONG = 50_000  # rows: past these, a look at a few cells costs much less than parsing a column of text
_SAMPLE = 1000  # rows: enough to see how varied a column is


def tally(table: Table, columns: Collection[Name], hashes: Array) -> tuple[int, ...]:
    """Count the rows by buckets of their hashes, with 0 for few. It is empty where it could not tell."""
    if (buckets := min(len(table) // _ROWS_PER_BUCKET, MOST_BUCKETS)) < _FEWEST_BUCKETS:
        return ()
    if any(_is_balanced(table, name) for name in columns):
        return ()  # a fresh table would have the same counts
    counts = _by_bucket(hashes, buckets)
    counts[counts < FEWEST_ROWS] = 0
    return tuple(counts.tolist()) if np.count_nonzero(counts) >= _FEWEST_BUCKETS else ()


def is_too_alike(tallied: tuple[int, ...], hashes: Array) -> bool:
    """Whether Pearson's statistic for the two tables is far below what independent samples would give."""
    from scipy.special import chdtr

    counts = np.array([tallied, _by_bucket(hashes, len(tallied))], float)[:, np.array(tallied) > 0]
    if counts[1].sum() < _MOST_NOISE * counts[0].sum():
        return False
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    statistic, freedom = np.sum((counts - expected) ** 2 / expected), counts.shape[1] - 1
    return bool(statistic < _MOST_NOISE * freedom and chdtr(freedom, statistic) < CHANCE)


def telling_columns(table: Table, read: Collection[Name]) -> list[Name]:
    """Choose unread columns, the most varied first, until they would tell nearly all rows apart."""
    others = sorted((name for name in table.names if name not in read), key=str)
    bits = {others[index]: _bits(table, others[index]) for index in spread(len(others), MOST_COLUMNS)}
    ranked = sorted(filter(bits.get, bits), key=bits.__getitem__, reverse=True)[:_MOST_UNREAD]
    enough = np.searchsorted(np.cumsum([bits[name] for name in ranked]), math.log2(len(table)) + _SPARE_BITS)
    return ranked[: enough + 1]


def _bits(table: Table, name: Name) -> float:
    """Estimate a column's entropy. It is 0 for what a fresh table may repeat row for row: ids, clocks and designs."""
    is_varied_text = len(table) > _LONG and len(set(table.glimpse(name, _SAMPLE))) > _SAMPLE / 2
    if is_varied_text or fewest_values(table, name) or not len(values := _first_values(table, name)):
        return 0
    counts = np.unique(values, return_counts=True)[1]
    is_measurement = counts.max() == 1 and np.any(np.round(values) != values)
    if np.all(values[1:] >= values[:-1]) or (np.ptp(counts) <= 1 and not is_measurement):
        return 0
    return float(counts @ np.log2(len(values) / counts)) / len(values)


def _is_balanced(table: Table, name: Name) -> bool:
    """Whether many values each have the same number of rows, as the factor of a designed experiment does."""
    counts = np.unique(_first_values(table, name, len(table.root)), return_counts=True)[1]
    return len(counts) >= FEWEST_ROWS and bool(np.ptp(counts) <= 1)


def _first_values(table: Table, name: Name, rows: int = _SAMPLE) -> Array:
    """Give the numbers or the codes in the source's first rows; none unless the column has single values."""
    column = table.column(name) if table.is_readable(name) else None
    if isinstance(column, Levels):
        return column.codes[:rows]
    return column.values[:rows] if isinstance(column, Numbers) and column.values.ndim == 1 else np.empty(0)


def _by_bucket(hashes: Array, buckets: int) -> Array:
    return np.bincount((hashes % np.uint64(buckets)).astype(np.intp), minlength=buckets)

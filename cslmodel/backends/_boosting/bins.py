"""The thresholds that trees may use, which are round numbers that give away no row's value.

LightGBM would put a threshold halfway between the values of two rows. So it is given only the number of each row's
bin, and the edge between two bins is the number with the fewest digits among the rows on both sides of it.
"""

from typing import Any

import numpy as np
from scipy import sparse

from cslmodel._atoms.arrays import Array

#: With a hole's, they fit in a byte.
_MOST_BINS = 250
#: The fewest rows of a bin, and the rows on each side of an edge among which it may fall.
_FEWEST, _BLUR = 6, 3
#: Rows that place the edges, as many as LightGBM itself would read.
_SAMPLE = 200_000


class Bins:
    """The bins of each column of numbers. Bin 0 holds the median, or the 0 of a sparse matrix.

    `codes` has the `columns` that a tree could split, since LightGBM spends time on each in every round.
    """

    def __init__(self, x: Any, has_levels: Array) -> None:
        self._edges: dict[int, tuple[Array, int]] = {}
        if isinstance(x, np.ndarray):
            self.columns = np.arange(x.shape[1])
            self.codes: Any = np.empty(x.shape, np.float32, order="F")
            for index, is_level in enumerate(has_levels):
                self.codes[:, index] = x[:, index] if is_level else self._binned(index, x[:, index], 0)
            return
        stored_counts = np.diff(x.indptr)
        self.columns = np.flatnonzero(stored_counts >= min(2 * _FEWEST, stored_counts.max()))
        x = x[:, self.columns]
        self.codes = sparse.csc_matrix(x, dtype=np.float32, copy=True)
        for index in np.flatnonzero(~has_levels[self.columns]).tolist():
            stored = slice(*x.indptr[index : index + 2])
            zeros = x.shape[0] - (stored.stop - stored.start)
            self.codes.data[stored] = self._binned(index, x.data[stored], zeros)

    def threshold(self, column: int, code: int) -> float:
        """The largest value of the bin with this code."""
        edges, origin = self._edges[column]
        return float(edges[code + origin]) if code + origin < len(edges) else float(np.finfo(float).max)

    def _binned(self, index: int, values: Array, zeros: int) -> Array:
        """The codes of a column's values, beside which it has `zeros` more that are not stored."""
        values = np.ascontiguousarray(values, dtype=float)
        sample = values[:: -(-len(values) // _SAMPLE) or 1]
        sample = np.sort(np.append(sample[~np.isnan(sample)], np.zeros(min(zeros, len(sample) + _FEWEST))))
        edges = _edges(sample)
        origin = int(np.searchsorted(edges, 0.0 if zeros or not len(sample) else sample[len(sample) // 2]))
        self._edges[index] = edges, origin
        return np.where(np.isnan(values), np.nan, np.searchsorted(edges, values) - origin)


def _edges(ordered: Array) -> Array:
    """Bins of about equal numbers of rows, where a value that fills a bin has one of its own."""
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    counts = np.diff(starts, prepend=0, append=len(ordered))
    rows = max(len(ordered) / _MOST_BINS, _FEWEST)
    for _ in range(4):  # common values take one bin each, which leaves more bins for the others
        rows = max(np.minimum(counts, rows).sum() / _MOST_BINS, _FEWEST)
    filled = np.cumsum(np.minimum(counts, np.ceil(rows))) // np.ceil(rows)
    starts = starts[(np.diff(filled, prepend=0)[:-1] > 0) | (counts[1:] >= rows)]
    starts = starts[(starts >= _BLUR) & (starts <= len(ordered) - _BLUR)]
    return np.unique(_roundest(ordered[starts - _BLUR], ordered[starts + _BLUR - 1]))


def _roundest(low: Array, high: Array) -> Array:
    """A number with few digits between each pair; or the lower, where floats leave no room."""
    found, middle = low, low / 2 + high / 2
    with np.errstate(all="ignore"):
        finest = np.floor(np.log10(high - low)) - 1
        for power in (finest, finest + 1, finest + 2):
            unit = 10.0 ** np.abs(power)
            tried = np.where(power < 0, np.round(middle * unit) / unit, np.round(middle / unit) * unit)
            found = np.where((low < tried) & (tried < high), tried, found)
    return found + 0.0

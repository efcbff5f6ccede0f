"""Passes over large arrays that copy nothing larger than a chunk."""

from collections.abc import Iterator, Sequence

import numpy as np

from .columns import Array

CACHE_CELLS = 1 << 16  # as float64, half a megabyte: temporaries stay in the processor's cache
READ_CELLS = 1 << 21  # how much of a memory map or data set is held at a time


def chunks(rows: int, width: int, cells: int = CACHE_CELLS) -> Iterator[slice]:
    """Consecutive ranges of rows, each of about `cells` numbers."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def tiles(values: Array) -> Iterator[tuple[slice, slice]]:
    """Rows and columns of pieces that cover a matrix in the order of its memory."""
    rows, width = values.shape
    if abs(values.strides[0]) >= abs(values.strides[1]):
        return ((part, slice(None)) for part in chunks(rows, width))
    height = min(rows, CACHE_CELLS)
    return ((part, columns) for columns in chunks(width, height) for part in chunks(rows, 1))


def all_finite(values: Array) -> bool:
    if values.dtype.kind != "f":
        return True
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()):
            return True
    return first_not_finite(values) is None  # the sum may only have overflowed


def first_not_finite(values: Array) -> tuple[int, float] | None:
    """The first row that holds NaN or infinity, and that value."""
    for part in chunks(len(values), values[:1].size):
        bad = ~np.isfinite(values[part])
        if bad.any():
            return part.start + int(np.nonzero(bad)[0][0]), float(values[part][bad][0])
    return None


def side_by_side(columns: Sequence[Array]) -> list[tuple[list[int], Array]]:
    """Join vectors that lie evenly spaced in one buffer, as in a pandas block, into matrices that are views.

    Returns, for each matrix, the indices of its columns in `columns`.
    """
    families: dict[object, list[tuple[int, int]]] = {}
    for index, column in enumerate(columns):
        owner = column
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        address = column.__array_interface__["data"][0]
        families.setdefault((id(owner), column.dtype, column.strides), []).append((address, index))
    return [run for family in families.values() for run in _runs(columns, sorted(family))]


def _runs(columns: Sequence[Array], family: list[tuple[int, int]]) -> Iterator[tuple[list[int], Array]]:
    first = columns[family[0][1]]
    # Only the steps of a C or Fortran matrix, which BLAS can use as they are.
    by_rows = first.strides[0] != first.itemsize
    start = 0
    while start < len(family):
        end = start + 1
        step = first.itemsize if by_rows or end == len(family) else family[end][0] - family[start][0]
        if by_rows or step >= first.nbytes:
            while end < len(family) and family[end][0] - family[end - 1][0] == step:
                end += 1
        indices = [index for _, index in family[start:end]]
        leader = columns[indices[0]]
        if len(indices) == 1:
            yield indices, leader[:, None]
        else:
            shape, strides = (len(leader), len(indices)), (leader.strides[0], step)
            yield indices, np.lib.stride_tricks.as_strided(leader, shape, strides, writeable=False)
        start = end


class Moments:
    """The mean and population deviation of each column, from rows that arrive in pieces.

    Sums are taken about the first row, so a large mean does not cancel the variance away and a constant
    column has a variance of exactly 0.
    """

    def __init__(self, width: int) -> None:
        self.count = 0
        self.origin, self.sums, self.squares = np.zeros((3, width))

    def add(self, values: Array) -> None:
        if not self.count:
            self.origin[:] = values[0]
        self.count += len(values)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, columns in tiles(values):
                centred = values[rows, columns] - self.origin[columns]
                self.sums[columns] += np.ones(len(centred)) @ centred
                self.squares[columns] += np.einsum("ij,ij->j", centred, centred)

    def result(self) -> tuple[Array, Array]:
        """Give the means and deviations, which are not finite where a value or its square was not."""
        with np.errstate(over="ignore", invalid="ignore"):
            offset = self.sums / self.count
            return self.origin + offset, np.sqrt(np.maximum(self.squares / self.count - offset**2, 0))

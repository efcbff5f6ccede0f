"""The encoded feature matrix, kept as views of the user's numbers and codes of their levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import chunks, tiles
from ..columns import Array, filled_in

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Folding the mean into an offset loses log10(|mean| / scale) digits: allow three.
_SAFE_MEAN = 1e3
# With many blocks, chunks stay as tall as for this many columns, or Python's overhead would be all of the cost.
_MANY_BLOCKS, _WIDEST_CHUNK = 8, 128
# For a hidden layer, one dense product beats a pass over the result for each block, up to so many columns a unit.
_MANY_OUTPUTS, _DENSE_WIDTH = 16, 3


@dataclass(frozen=True, eq=False)
class NumericBlock:
    """Encoded columns `positions` are `(values - mean) / scale`."""

    values: Array  # (N, k), of any real or boolean dtype
    mean: Array
    scale: Array
    positions: Array
    holes: Array | None = None  # where `values` were filled in
    are_flags: bool = False  # they only say where another block has holes
    is_derived: bool = False  # computed by a basis, and so not the user's values

    @classmethod
    def unscaled(cls, values: Array, start: int = 0) -> "NumericBlock":
        width = values.shape[1]
        return cls(values, np.zeros(width), np.ones(width), start + np.arange(width))

    def encoded(self, rows: slice = slice(None)) -> Array:
        """Scale these rows, in float64."""
        centred = self.values[rows] - self.mean
        centred /= self.scale
        return centred

    def add_product(self, weights: Array, total: Array) -> None:
        """Add this block's share of `design @ weights` to `total`."""
        scaled = (weights[self.positions].T / self.scale).T
        if self.values.dtype == np.float64 and np.all(np.abs(self.mean) <= _SAFE_MEAN * self.scale):
            total += self.values @ scaled
            total -= self.mean @ scaled
            return
        for rows, columns in tiles(self.values):
            total[rows] += (self.values[rows, columns] - self.mean[columns]) @ scaled[columns]


@dataclass(frozen=True, eq=False)
class CategoricalBlock:
    """Row i has a 1 in encoded column `start + codes[i]`, or the entries `unseen` where its code is -1."""

    codes: Array
    count: int
    start: int
    unseen: Array

    def add_product(self, weights: Array, total: Array) -> None:
        """Add this block's share of `design @ weights` to `total`."""
        own = weights[self.start : self.start + self.count]
        total += np.concatenate([own, (self.unseen @ own)[None]])[self.codes]

    def patterns(self) -> "csr_array":
        """List the encoded rows: first that of the code -1, and then that of each level."""
        from scipy.sparse import csr_array, eye_array, vstack

        return vstack([csr_array(self.unseen[None]), eye_array(self.count)], format="csr")


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """The encoded columns from `start` on are those of a sparse matrix."""

    matrix: "csr_array"
    start: int

    @property
    def positions(self) -> Array:
        return self.start + np.arange(self.matrix.shape[1])

    def add_product(self, weights: Array, total: Array) -> None:
        """Add this block's share of `design @ weights` to `total`."""
        total += self.matrix @ weights[self.start : self.start + self.matrix.shape[1]]


Block: TypeAlias = NumericBlock | CategoricalBlock | SparseBlock


@dataclass(frozen=True, eq=False)
class Design:
    """An N x p matrix that is never stored as one.

    >>> from cslmodel._data import Encoder, as_table
    >>> table = as_table({"age": [20, 40], "sex": ["F", "M"]})
    >>> design = Encoder.fit(table).encode(table)
    >>> design.dense().tolist(), (design @ np.array([1.0, 0.0, 10.0])).tolist()
    ([[-1.0, 1.0, 0.0], [1.0, 0.0, 1.0]], [-1.0, 11.0])
    """

    shape: tuple[int, int]
    numeric: tuple[NumericBlock, ...]
    categorical: tuple[CategoricalBlock, ...]
    matrices: tuple[SparseBlock, ...] = ()

    @classmethod
    def of(cls, shape: tuple[int, int], blocks: Sequence[Block]) -> "Design":
        numeric = sorted((b for b in blocks if isinstance(b, NumericBlock)), key=lambda b: b.positions[0])
        categorical = tuple(b for b in blocks if isinstance(b, CategoricalBlock))
        return cls(shape, tuple(numeric), categorical, tuple(b for b in blocks if isinstance(b, SparseBlock)))

    @classmethod
    def of_matrix(cls, matrix: "csr_array") -> "Design":
        return cls.of(matrix.shape, [SparseBlock(matrix, 0)])

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: slice | Array) -> "Design":
        """Select rows: as views for a slice, and as copies for an array of positions."""
        numeric = tuple(
            replace(
                block, values=block.values[rows], holes=None if block.holes is None else block.holes[rows]
            )
            for block in self.numeric
        )
        categorical = tuple(replace(block, codes=block.codes[rows]) for block in self.categorical)
        matrices = tuple(replace(block, matrix=block.matrix[rows]) for block in self.matrices)
        length = len(np.broadcast_to(False, len(self))[rows])
        return Design((length, self.shape[1]), numeric, categorical, matrices)

    def dense(self, dtype: DTypeLike = np.float64) -> Array:
        """The matrix itself. Scaling is done in float64 whatever the dtype."""
        if self.matrices:
            return filled_in(self.sparse().astype(dtype))
        length, width = self.shape
        matrix = np.zeros(self.shape, dtype)
        places = [as_slice(block.positions) for block in self.numeric]
        counted = min(width, _WIDEST_CHUNK) if len(places) > _MANY_BLOCKS else width
        for rows in chunks(length, counted) if places else ():
            for block, place in zip(self.numeric, places, strict=True):
                matrix[rows, place] = block.encoded(rows)
        starts = np.arange(length) * width
        for hot in self.categorical:
            cells = starts + (hot.start + hot.codes)
            if hot.codes.min(initial=0) < 0:
                matrix[hot.codes < 0, hot.start : hot.start + hot.count] = hot.unseen
                cells = cells[hot.codes >= 0]
            matrix.reshape(-1)[cells] = 1
        return matrix

    def sparse(self) -> "csr_array":
        """The matrix in compressed rows, with sorted indices and no stored zeros."""
        parts = [(block.encoded(), block.positions) for block in self.numeric]
        parts += [
            (hot.patterns()[hot.codes + 1], hot.start + np.arange(hot.count)) for hot in self.categorical
        ]
        return _side_by_side(parts + [(block.matrix, block.positions) for block in self.matrices])

    def native_columns(self) -> list[tuple[int, int]]:
        """Describe each column of `native`: its first encoded position, and its count of levels or else 0."""
        numbers = [block.positions for block in self.numeric if not block.are_flags]
        numbers += [block.positions for block in self.matrices]
        found = [(first, 0) for positions in numbers for first in positions.tolist()]
        return sorted(found + [(hot.start, hot.count) for hot in self.categorical])

    def native(self) -> "Array | csr_array":
        """Give the columns as trees take them: numbers in their own units, codes for levels, and NaN for holes."""
        parts = [
            (
                block.values if block.holes is None else np.where(block.holes, np.nan, block.values),
                block.positions,
            )
            for block in self.numeric
            if not block.are_flags
        ]
        parts += [
            (np.where(hot.codes < 0, np.nan, hot.codes)[:, None], np.array([hot.start]))
            for hot in self.categorical
        ]
        parts += [(block.matrix, block.positions) for block in self.matrices]
        firsts = np.sort(np.concatenate([positions for _, positions in parts]))
        parts = [(values, np.searchsorted(firsts, positions)) for values, positions in parts]
        if self.matrices:
            return _side_by_side([(values.astype(float, copy=False), places) for values, places in parts])
        matrix = np.empty((len(self), len(firsts)), order="F")
        for values, places in parts:
            matrix[:, as_slice(places)] = values
        return matrix

    def __matmul__(self, weights: Array) -> Array:
        """The product with weights of shape `(p,)` or `(p, k)`, in float64."""
        weights = np.asarray(weights, dtype=np.float64, order="C")
        if weights.ndim not in (1, 2) or len(weights) != self.shape[1]:
            raise ValueError(
                f"cannot multiply a design of shape {self.shape} by weights of shape {weights.shape}"
            )
        outputs = weights.shape[1] if weights.ndim == 2 else 1
        if (
            self.categorical
            and not self.matrices
            and outputs >= max(_MANY_OUTPUTS, len(weights) / _DENSE_WIDTH)
        ):
            return self.dense() @ weights
        total = np.zeros((self.shape[0], *weights.shape[1:]))
        for blocks in (self.numeric, self.categorical, self.matrices):
            for block in blocks:
                block.add_product(weights, total)
        return total


def _side_by_side(parts: list[tuple[Any, Array]]) -> "csr_array":
    """Join matrices, each with the positions of its columns, into a sparse one with sorted indices."""
    from scipy.sparse import csr_array, hstack

    if len(parts) == 1 and isinstance(parts[0][0], csr_array):
        return parts[0][0]
    matrix = hstack([csr_array(part) for part, _ in parts], format="csr")
    matrix.indices[:] = np.concatenate([positions for _, positions in parts])[matrix.indices]
    return csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape).sorted_indices()


def as_slice(positions: Array) -> slice | Array:
    """Consecutive positions as a slice, which NumPy writes to several times faster."""
    consecutive = np.all(np.diff(positions) == 1)
    return slice(positions[0], positions[-1] + 1) if consecutive else positions

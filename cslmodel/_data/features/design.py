"""The encoded feature matrix, kept as views of the user's numbers and codes of their levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..arrays import chunks, tiles
from ..columns import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Folding the mean into an offset loses log10(|mean| / scale) digits: allow three.
_SAFE_MEAN = 1e3
# With many blocks, chunks stay as tall as for this many columns, or Python's overhead would be all of the cost.
_MANY_BLOCKS, _WIDEST_CHUNK = 8, 128


@dataclass(frozen=True, eq=False)
class NumericBlock:
    """Encoded columns `positions` are `(values - mean) / scale`."""

    values: Array  # (N, k), of any real or boolean dtype
    mean: Array
    scale: Array
    positions: Array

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
    """Row i has a 1 in encoded column `start + codes[i]`, or only zeros where its code is -1."""

    codes: Array
    count: int
    start: int

    def add_product(self, weights: Array, total: Array) -> None:
        """Add this block's share of `design @ weights` to `total`."""
        own = weights[self.start : self.start + self.count]
        total += np.concatenate([own, np.zeros_like(own[:1])])[self.codes]


Block: TypeAlias = NumericBlock | CategoricalBlock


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

    @classmethod
    def of(cls, shape: tuple[int, int], blocks: Sequence[Block]) -> "Design":
        numeric = sorted((b for b in blocks if isinstance(b, NumericBlock)), key=lambda b: b.positions[0])
        return cls(shape, tuple(numeric), tuple(b for b in blocks if isinstance(b, CategoricalBlock)))

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: slice | Array) -> "Design":
        """Select rows: as views for a slice, and as copies for an array of positions."""
        numeric = tuple(replace(block, values=block.values[rows]) for block in self.numeric)
        categorical = tuple(replace(block, codes=block.codes[rows]) for block in self.categorical)
        length = len(numeric[0].values if numeric else categorical[0].codes)
        return Design((length, self.shape[1]), numeric, categorical)

    def dense(self, dtype: DTypeLike = np.float64) -> Array:
        """The matrix itself. Scaling is done in float64 whatever the dtype."""
        length, width = self.shape
        matrix = np.zeros(self.shape, dtype)
        places = [_as_slice(block.positions) for block in self.numeric]
        counted = min(width, _WIDEST_CHUNK) if len(places) > _MANY_BLOCKS else width
        for rows in chunks(length, counted) if places else ():
            for block, place in zip(self.numeric, places, strict=True):
                matrix[rows, place] = block.encoded(rows)
        starts = np.arange(length) * width
        for hot in self.categorical:
            cells = starts + (hot.start + hot.codes)
            matrix.reshape(-1)[cells if hot.codes.min(initial=0) >= 0 else cells[hot.codes >= 0]] = 1
        return matrix

    def sparse(self) -> "csr_array":
        """The matrix in compressed rows, with sorted indices and no stored zeros."""
        from scipy.sparse import csr_array, hstack

        parts = [csr_array(block.encoded()) for block in self.numeric]
        places = [block.positions for block in self.numeric]
        for hot in self.categorical:
            rows = np.flatnonzero(hot.codes >= 0)
            parts.append(csr_array((np.ones(len(rows)), (rows, hot.codes[rows])), (len(self), hot.count)))
            places.append(hot.start + np.arange(hot.count))
        matrix = hstack(parts, format="csr")
        matrix.indices[:] = np.concatenate(places)[matrix.indices]
        return csr_array((matrix.data, matrix.indices, matrix.indptr), self.shape).sorted_indices()

    def __matmul__(self, weights: Array) -> Array:
        """The product with weights of shape `(p,)` or `(p, k)`, in float64."""
        weights = np.asarray(weights, dtype=np.float64)
        if weights.ndim not in (1, 2) or len(weights) != self.shape[1]:
            raise ValueError(
                f"cannot multiply a design of shape {self.shape} by weights of shape {weights.shape}"
            )
        total = np.zeros((self.shape[0], *weights.shape[1:]))
        for block in self.numeric:
            block.add_product(weights, total)
        for hot in self.categorical:
            hot.add_product(weights, total)
        return total


def _as_slice(positions: Array) -> slice | Array:
    """Consecutive positions as a slice, which NumPy writes to several times faster."""
    consecutive = np.all(np.diff(positions) == 1)
    return slice(positions[0], positions[-1] + 1) if consecutive else positions

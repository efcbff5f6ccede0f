"""Products with a design matrix: the only code whose cost grows with both the rows and the features.

Numbers are read where they lie, in pieces that fit the processor's cache. One-hot columns are never formed:
their products are sums by code.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cslmodel._data import CategoricalBlock, Design, NumericBlock
from cslmodel._data.features.usual import usual_sizes

from ..arrays import Array, Indices, Matrix, compact, dense
from .unformed import Product

Rows: TypeAlias = slice | Indices

_COPIED_CELLS = 2_000_000  # up to 16 MB, one encoded copy is worth its faster products
#: Up to so many columns, a sparse matrix has its Gram matrix formed and factorised, in about a tenth of a second.
_MOST_FORMED = 1500
_MANY_LEVELS = 200  # from here a column's patterns are sparse, and its block of the Hessian is kept diagonal
_BUNDLE_CELLS = 512  # keeps the cross table of two bundles in cache
_DENSE_TABLE = 1 << 18  # cells; a larger cross table is mostly empty, and is kept sparse
_SMALL_PRODUCT = 900_000  # OpenBLAS multiplies without repacking its operands up to a million terms
_CACHED_CELLS = 1 << 16  # 512 kB, which a second-level cache holds
_PIECE = 1024  # rows encoded at once: enough to hide Python's overhead, few enough to stay in cache
_LIGHT_PIECE = 4 * _PIECE  # for a pass that does little with each row
_FEWEST_ACROSS = 4  # a thinner strip of columns wastes the processor's vector units
_WIDE = 8  # numbers in a row, a cache line; wider blocks are copied in their own order
_SYMMETRIC_WIDTH = 40  # from here, half the products repay the square roots of the weights
_SPARSE_SHARE = 1 / 8  # of the rows; gathering fewer beats reading them all
_SAMPLED_ROWS = 500  # give a column's size to a few per cent
_MOST_OFFSET = 1e3  # in deviations; centring after a sum loses three digits at most


class Block(NamedTuple):
    """Entries of a matrix at the crossing of `rows` and `columns`."""

    rows: Indices
    columns: Indices
    entries: Matrix


@dataclass(frozen=True, eq=False)
class Bundle:
    """Categorical columns merged into one: row i of the design is `patterns[codes[i]]` at `positions`."""

    codes: Indices
    patterns: Matrix
    positions: Indices
    #: The patterns are a sparse matrix's rows, too wide for their Gram matrix to be formed.
    is_wide: bool = False

    @property
    def count(self) -> int:
        return self.patterns.shape[0]


class Columns:
    """A design matrix, followed by a column of ones if it has an intercept."""

    def __init__(self, design: Design, *, intercept: bool) -> None:
        self.length, self.width = design.shape[0], design.shape[1] + intercept
        self.has_intercept = intercept
        blocks = list(design.numeric)
        if intercept:
            ones = np.broadcast_to(1.0, (self.length, 1))
            blocks.append(NumericBlock.unscaled(ones, self.width - 1))
        self._blocks = blocks
        self._numeric = np.concatenate([np.zeros(0, np.intp), *(block.positions for block in blocks)])
        self._copy: Array | None = None
        if self.length * len(self._numeric) <= _COPIED_CELLS:
            self._copy = self._numbers(slice(None))
        self._matrices = [
            Bundle(np.arange(self.length), each.matrix, each.positions, each.matrix.shape[1] > _MOST_FORMED)
            for each in design.matrices
        ]
        self._bundles = _bundles(design.categorical) + self._matrices
        #: How many entries the sparse matrices store, and whether any is too wide for a Gram matrix.
        self.stored = sum(each.patterns.nnz for each in self._matrices)
        self.is_wide = any(each.is_wide for each in self._matrices)
        self.numeric_width, self.bundle_count = len(self._numeric), len(self._bundles)
        large = (np.arange(b.count) + b.start for b in design.categorical if b.count >= _MANY_LEVELS)
        wide = (each.positions for each in self._matrices if each.is_wide)
        self.many_levels = np.concatenate([np.zeros(0, np.intp), *large, *wide])

    @classmethod
    def of_array(cls, values: Design | Array, *, intercept: bool) -> "Columns":
        """The columns of a static input of any shape, encoded or dense."""
        if not isinstance(values, Design):
            flat = values.reshape(len(values), math.prod(values.shape[1:]))
            values = Design.of((len(flat), flat.shape[1]), [NumericBlock.unscaled(flat)] if flat.size else [])
        return cls(values, intercept=intercept)

    def product(self, weights: Array) -> Array:
        """Compute `X @ weights`."""
        if not weights.any():
            return np.zeros(self.length)
        if self._copy is not None:
            total = self._copy @ weights[self._numeric]
        else:
            total = np.zeros(self.length)
            for block in self._blocks:
                if _is_ones(block):
                    total += weights[block.positions]
                else:
                    block.add_product(weights, total)
        for bundle in self._bundles:
            total += (bundle.patterns @ weights[bundle.positions]).take(bundle.codes)
        return total

    def weighted_sums(self, weights: Array) -> Array:
        """Compute `weights @ X`, for a few rows of weights."""
        sums = np.empty((len(weights), self.width))
        if self._copy is not None:
            sums[:, self._numeric] = _left_product(weights, self._copy)
        else:
            totals = weights.sum(axis=1)[:, None]
            for block in self._blocks:
                sums[:, block.positions] = totals if _is_ones(block) else _block_sums(weights, totals, block)
        for bundle in self._bundles:
            by_code = np.stack([np.bincount(bundle.codes, row, bundle.count) for row in weights])
            sums[:, bundle.positions] = by_code @ bundle.patterns
        return sums

    def group_sums(self, codes: Indices, count: int, weights: Array, rows: Rows) -> Array:
        """For each of `count` groups, the weighted sum of its rows. `codes` and `weights` go with `rows`."""
        sums = np.empty((count, self.width))
        sums[:, self._numeric] = self._numeric_group_sums(codes, count, weights, rows)
        for bundle in self._bundles:
            table = _cross_table(codes, count, bundle.codes[rows], bundle.count, weights)
            sums[:, bundle.positions] = dense(table @ bundle.patterns)
        return sums

    def gram(self, other: "Columns", weights: Array, rows: Rows) -> Iterator[Block]:
        """The blocks of `X[rows].T @ diag(weights) @ other[rows]`."""
        same = other is self
        yield Block(self._numeric, other._numeric, self._numeric_gram(other, weights, rows))
        for index, bundle in enumerate(self._bundles):
            codes = bundle.codes[rows]
            mixed = bundle.patterns.T @ other._numeric_group_sums(codes, bundle.count, weights, rows)
            yield Block(bundle.positions, other._numeric, mixed)
            if same:
                yield Block(other._numeric, bundle.positions, mixed.T)
                totals = np.bincount(codes, weights, bundle.count)
                if bundle.is_wide:
                    own = Product(bundle.patterns, sparse.diags_array(totals), bundle.patterns)
                else:
                    own = (bundle.patterns.T * totals) @ bundle.patterns
                yield Block(bundle.positions, bundle.positions, own)
            for partner in self._bundles[index + 1 :] if same else other._bundles:
                table = _cross_table(codes, bundle.count, partner.codes[rows], partner.count, weights)
                if bundle.is_wide and partner.is_wide:
                    crossed = Product(bundle.patterns, sparse.csr_array(table), partner.patterns)
                else:
                    crossed = bundle.patterns.T @ table @ partner.patterns
                yield Block(bundle.positions, partner.positions, crossed)
                if same:
                    yield Block(partner.positions, bundle.positions, crossed.T)
        for bundle in () if same else other._bundles:
            sums = self._numeric_group_sums(bundle.codes[rows], bundle.count, weights, rows)
            yield Block(self._numeric, bundle.positions, sums.T @ bundle.patterns)

    @cached_property
    def sizes(self) -> Array:
        """A typical entry of each column: 1 for a level, and the root mean square of a number."""
        sizes = self._number_sizes(stride := max(1, self.length // _SAMPLED_ROWS))
        if stride > 1 and not sizes.all():  # the sample may have missed a column's few entries
            sizes = self._number_sizes(1)
        for each in self._matrices:
            columns, squares = each.patterns.indices, each.patterns.data**2
            counts = np.bincount(columns, squares > 0, len(each.positions))
            sizes[each.positions] = np.sqrt(
                np.bincount(columns, squares, len(counts)) / np.maximum(counts, 1)
            )
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def exact_sizes(self) -> Array:
        """`sizes` from every row and not a sample, so that the order of the rows does not matter."""
        sizes = self._number_sizes(1)
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def ordinary_sizes(self) -> Array:
        """The size of each column's usual entries, which wild rows do not move."""
        sizes = np.ones(self.width)
        for block in self._blocks:
            if not _is_ones(block):
                sizes[block.positions] = usual_sizes(block.values, block.mean) / block.scale
        for each in self._matrices:  # a column has too few entries for a median, so its least stands for them
            least, entries = np.full(len(each.positions), np.inf), np.abs(each.patterns.data)
            np.minimum.at(least, each.patterns.indices, np.where(entries > 0, entries, np.inf))
            sizes[each.positions] = np.where(np.isfinite(least), least, 1.0)
        return np.where(sizes > 0, sizes, 1.0)

    @property
    def is_measured(self) -> NDArray[np.bool_]:
        """Which columns are numbers, and not levels or the intercept."""
        numbers = self._numeric[: self.numeric_width - self.has_intercept]
        return np.isin(
            np.arange(self.width), np.concatenate([numbers, *(b.positions for b in self._matrices)])
        )

    def gross_product(self, weights: Array) -> Array:
        """The size of `product` if no term cancelled another, centring included, which sets each row's rounding."""
        weights, total = np.abs(weights), np.zeros(self.length)
        for block in self._blocks:
            scaled = weights[block.positions] / block.scale
            for start in range(0, self.length, _LIGHT_PIECE):
                part = slice(start, start + _LIGHT_PIECE)
                total[part] += np.abs(block.values[part]) @ scaled
            total += np.abs(block.mean) @ scaled
        for bundle in self._bundles:
            total += (abs(bundle.patterns) @ weights[bundle.positions]).take(bundle.codes)
        return total

    def _number_sizes(self, stride: int) -> Array:
        """The root mean square of each number over rows this far apart, and 1 for the other columns."""
        chosen, sizes = np.arange(0, self.length, stride), np.ones(self.width)
        squares = [np.einsum("ij,ij->j", x, x) for _, x in self._pieces(chosen, _PIECE)]
        sizes[self._numeric] = np.sqrt(np.sum(squares, axis=0) / len(chosen))
        return sizes

    def _numbers(self, rows: Rows) -> Array:
        """The encoded numeric columns of these rows."""
        if self._copy is not None:
            return _take_rows(self._copy, rows)
        height = len(range(*rows.indices(self.length)) if isinstance(rows, slice) else rows)
        by_rows = any(
            block.values.flags.c_contiguous and len(block.positions) > _WIDE for block in self._blocks
        )
        numbers = np.empty((height, len(self._numeric)), order="C" if by_rows else "F")
        start = 0
        for block in self._blocks:
            target = numbers[:, start : start + len(block.positions)]
            np.subtract(_take_rows(block.values, rows), block.mean, out=target)
            target *= 1.0 / block.scale
            start += len(block.positions)
        return numbers

    def _pieces(self, rows: Rows, height: int) -> Iterator[tuple[slice, Array]]:
        """Stretches of `rows`, which are all of them or a list, each with its numeric columns."""
        for start in range(0, self.length if isinstance(rows, slice) else len(rows), height):
            part = slice(start, start + height)
            yield part, self._numbers(part if isinstance(rows, slice) else rows[part])

    def _numeric_gram(self, other: "Columns", weights: Array, rows: Rows) -> Array:
        width = max(self.numeric_width, 1)
        gram = np.zeros((self.numeric_width, other.numeric_width))
        if (
            other is self
            and width > _SYMMETRIC_WIDTH
            and (weights.min(initial=0) >= 0 or weights.max(initial=0) <= 0)
        ):
            roots = np.sqrt(np.abs(weights))  # a matrix times its own transpose takes half the work
            for part, numbers in self._pieces(rows, max(_PIECE, width)):
                scaled = numbers * roots[part, None]
                gram += scaled.T @ scaled
            return gram if weights.min(initial=0) >= 0 else -gram
        height = max(_SMALL_PRODUCT // (width * max(other.numeric_width, 1)), _PIECE // 2, width)
        partners = None if other is self else other._pieces(rows, height)
        for part, numbers in self._pieces(rows, height):
            gram += (numbers * weights[part, None]).T @ (numbers if partners is None else next(partners)[1])
        return gram

    def _numeric_group_sums(self, codes: Indices, count: int, weights: Array, rows: Rows) -> Array:
        if self._copy is not None:
            return _members(codes, count, weights) @ self._copy_by_rows[rows]
        sums = np.zeros((count, self.numeric_width))
        for part, numbers in self._pieces(rows, max(_LIGHT_PIECE, count)):
            sums += _members(codes[part], count, weights[part]) @ numbers
        return sums

    @cached_property
    def _copy_by_rows(self) -> Array:
        return np.ascontiguousarray(self._copy)


def _members(codes: Indices, count: int, weights: Array) -> Matrix:
    """The matrix that sums weighted rows by code."""
    entries = np.ascontiguousarray(weights), codes.astype(np.int32), np.arange(len(codes) + 1, dtype=np.int32)
    return sparse.csc_array(entries, (count, len(codes)))


def _is_ones(block: NumericBlock) -> bool:
    repeated = block.values.strides[0] == 0 and len(block.positions) == 1
    return repeated and bool(block.encoded(slice(1)) == 1)


def _take_rows(values: Array, rows: Rows) -> Array:
    if isinstance(rows, slice) or not values.flags.forc:  # `take` would first copy all of it
        return values[rows]
    if values.flags.c_contiguous:
        return values.take(rows, axis=0)
    return values.T.take(rows, axis=1).T  # reads each column in the order of its memory


def _left_product(weights: Array, values: Array) -> Array:
    length, width = values.shape
    if values.flags.c_contiguous and values.size > _COPIED_CELLS and len(weights) <= 2:
        return np.stack([_row_product(row, values) for row in weights])
    height = _SMALL_PRODUCT // (len(weights) * max(width, 1))
    if len(weights) == 1 or height >= length:
        return weights @ values
    if height >= _PIECE:
        parts = (slice(start, start + height) for start in range(0, length, height))
        return np.sum([weights[:, part] @ values[part] for part in parts], axis=0)
    across = _SMALL_PRODUCT // (len(weights) * length)
    if values.flags.f_contiguous and across >= _FEWEST_ACROSS:
        return np.hstack([weights @ values[:, start : start + across] for start in range(0, width, across)])
    return np.stack([row @ values for row in weights]) if len(weights) == 2 else weights @ values


def _row_product(weights: Array, values: Array) -> Array:
    """Multiply by the rows' weights. Reading the matrix is all the cost, so a small group reads only its rows."""
    if np.count_nonzero(weights) > _SPARSE_SHARE * len(weights):
        return weights @ values
    rows, height = np.flatnonzero(weights), max(1, _CACHED_CELLS // values.shape[1])
    parts = (rows[start : start + height] for start in range(0, len(rows), height))
    return sum((weights[part] @ values.take(part, axis=0) for part in parts), np.zeros(values.shape[1]))


def _block_sums(weights: Array, totals: Array, block: NumericBlock) -> Array:
    # Subtracting the mean afterwards saves a pass, and loses log10(|mean| / scale) digits.
    if block.values.dtype == np.float64 and np.all(np.abs(block.mean) <= _MOST_OFFSET * block.scale):
        return (_left_product(weights, block.values) - totals * block.mean) / block.scale
    height = max(_PIECE // 4, _CACHED_CELLS // len(block.positions))
    parts = (slice(start, start + height) for start in range(0, len(block.values), height))
    return sum(weights[:, part] @ (block.values[part] - block.mean) for part in parts) / block.scale


def _cross_table(first: Indices, height: int, second: Indices, width: int, weights: Array) -> Matrix:
    """The total weight of each pair of codes."""
    if height * width > _DENSE_TABLE:
        return sparse.csr_array((weights, (first, second)), shape=(height, width))
    return np.bincount(first * width + second, weights, height * width).reshape(height, width)


def _bundles(blocks: Sequence[CategoricalBlock]) -> list[Bundle]:
    """Merge columns while few combinations of their levels occur: a Gram matrix costs a pass for each pair."""
    bundles: list[Bundle] = []
    for block in sorted(blocks, key=lambda block: block.count):
        count = block.count + 1  # code 0 is a level unseen in training
        codes = np.add(block.codes, 1, dtype=np.intp)
        positions = np.arange(block.start, block.start + block.count)
        if count > _MANY_LEVELS:
            # The unseen level's pattern is dense, so it is left out unless a row has it.
            patterns = (
                block.patterns() if codes.min(initial=1) == 0 else sparse.eye_array(count, block.count, k=-1)
            )
            bundles.append(Bundle(codes, compact(patterns), positions))
            continue
        patterns = np.vstack([block.unseen, np.eye(block.count)])
        if bundles and len(bundles[-1].positions) < _MANY_LEVELS:
            last = bundles[-1]
            joint = last.codes * count + codes
            occurs = np.bincount(joint, minlength=last.count * count) > 0
            cells = np.flatnonzero(occurs)
            if len(cells) <= _BUNDLE_CELLS:
                bundles.pop()
                codes = (np.cumsum(occurs) - 1).take(joint)
                patterns = np.hstack([last.patterns[cells // count], patterns[cells % count]])
                positions = np.concatenate([last.positions, positions])
        bundles.append(Bundle(codes, patterns, positions))
    return bundles

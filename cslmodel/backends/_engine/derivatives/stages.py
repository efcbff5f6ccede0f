"""The steps that extend the parameter vector into every quantity that the problem mentions.

All values live in one vector `z`: the parameters first, then each stage's outputs. A stage reads only
what comes before it.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from ..arrays import Array, Indices, Matrix, Values, accumulate, times
from .design_products import Block, Columns, Rows
from .formulas import Application, Evaluation, Scalar, in_order

_FEW_GROUPS = 3  # up to here, a dense row of weights for each group beats sums by code
_MEANS_A_PASS = 8  # share one pass over the design, for a row of weights each in memory
_FLAT_ROW = 0.25  # of the mean curvature, added to each row's in sampling, which caps a row's extra weight
_ROWS_PER_EPSILON = 10_000  # a running sum of this many rows loses about as much as one blocked sum


@dataclass(frozen=True, eq=False)
class Score:
    """`columns @ z[index]`: one number for each row. With `given`, it is the caller's scores of that name."""

    columns: Columns
    index: Indices
    given: Hashable = None


@dataclass(frozen=True, eq=False)
class Mean:
    """The mean of `output` in each of `count` groups. Rows in no group have the code -1."""

    output: Scalar
    codes: Indices | None  # None for one group of all rows
    count: int
    length: int

    @cached_property
    def members(self) -> tuple[Rows, Indices, Array]:
        """The rows in a group, their codes, and their weights in their group's mean."""
        assert self.codes is not None
        rows: Rows = slice(None) if self.codes.min() >= 0 else np.flatnonzero(self.codes >= 0)
        codes = self.codes[rows]
        return rows, codes, 1.0 / np.bincount(codes, minlength=self.count)[codes]

    @cached_property
    def shares(self) -> Array:
        """Each row's weight in each group's mean."""
        if self.codes is None:
            return np.broadcast_to(1.0 / self.length, (1, self.length))
        inside = self.codes == np.arange(self.count)[:, None]
        return inside / np.count_nonzero(inside, axis=1)[:, None]

    def of(self, values: Values) -> Values:
        values = np.broadcast_to(values, self.length)
        if self.codes is None:
            return values.mean(keepdims=True)
        if self.count <= _FEW_GROUPS:
            return self.shares @ values
        rows, codes, shares = self.members
        return np.bincount(codes, values[rows] * shares, self.count)

    def row_weights(self, weights: Array) -> Values:
        """Each row's weight in `weights @ means`."""
        if self.codes is None:
            return float(weights[0]) / self.length
        if self.count <= _FEW_GROUPS:
            return weights[0] * self.shares[0] if self.count == 1 else weights @ self.shares
        rows, codes, shares = self.members
        spread = np.zeros(self.length)
        spread[rows] = weights[codes] * shares
        return spread


@dataclass(frozen=True)
class Sampling:
    """Which rows build a Hessian: about `share` of them, favouring those with the most curvature.

    With `below`, rows keep their own weights, so that for a convex problem the result is at most the
    true Hessian. Otherwise they are reweighted to stand for the others.
    """

    share: float = 1.0
    below: bool = False

    def choose(self, curvature: Array) -> tuple[Rows, Values]:
        mean = curvature.mean()
        if self.share >= 1 or not mean > 0:
            return slice(None), 1.0
        chances = np.minimum((curvature / mean + _FLAT_ROW) * (self.share / (1 + _FLAT_ROW)), 1.0)
        running = np.cumsum(chances).astype(np.intp)  # a row is taken whenever this passes a whole number
        rows = np.flatnonzero(running[1:] != running[:-1]) + 1
        return rows, 1.0 if self.below else 1.0 / chances[rows]


class Means:
    """Group means of functions of scores, over the rows of one table."""

    def __init__(self, scores: Sequence[Score], means: Sequence[Mean], start: int) -> None:
        self.scores, self.means = scores, means
        self.nodes = in_order([mean.output for mean in means])
        ends = np.cumsum([mean.count for mean in means])
        self._spans = [slice(end - mean.count, end) for end, mean in zip(ends, means, strict=True)]
        self.span = slice(start, start + int(ends[-1]))
        self.length = means[0].length
        self.reads = np.unique(np.concatenate([score.index for score in scores]))
        self._places = [np.searchsorted(self.reads, score.index) for score in scores]
        self._linear = [not any(isinstance(n, Application) for n in in_order([m.output])) for m in means]
        self._linear_jacobian: Array | None = None

    def inputs(self, z: Array, given: Mapping[Hashable, Array] | None = None) -> list[Array]:
        return [
            given[score.given] if given and score.given in given else score.columns.product(z[score.index])
            for score in self.scores
        ]

    def outputs(self, evaluation: Evaluation) -> Array:
        return np.concatenate([mean.of(evaluation.values[mean.output]) for mean in self.means])

    def output_sizes(self, evaluation: Evaluation) -> Array:
        """The mean absolute values, which stay large where a mean's rows cancel."""
        return np.concatenate([mean.of(np.abs(evaluation.values[mean.output])) for mean in self.means])

    def jacobian(self, evaluation: Evaluation) -> Array:
        """The outputs' derivatives in `z[reads]`. Those of affine outputs are worked out once."""
        known = self._linear_jacobian
        jacobian = np.zeros((self._spans[-1].stop, len(self.reads))) if known is None else known.copy()
        for position, (score, places) in enumerate(zip(self.scores, self._places, strict=True)):
            if score.given is not None:
                continue
            few: list[tuple[int, Array, Values]] = []
            for mean, span, linear in zip(self.means, self._spans, self._linear, strict=True):
                slope = evaluation.gradients[mean.output].get(position)
                if slope is None or (linear and known is not None):
                    continue
                if mean.count <= _FEW_GROUPS:
                    few += [(span.start + group, shares, slope) for group, shares in enumerate(mean.shares)]
                    continue
                rows, codes, shares = mean.members
                weights = shares * np.broadcast_to(slope, self.length)[rows]
                jacobian[span, places] += score.columns.group_sums(codes, mean.count, weights, rows)
            for first in range(0, len(few), _MEANS_A_PASS):
                batch = few[first : first + _MEANS_A_PASS]
                weights = np.empty((len(batch), self.length))
                for row, (_, shares, slope) in zip(weights, batch, strict=True):
                    np.multiply(shares, slope, out=row)
                outputs = np.array([output for output, _, _ in batch])
                jacobian[outputs[:, None], places] += score.columns.weighted_sums(weights)
        if known is None:
            is_linear = np.repeat(self._linear, [mean.count for mean in self.means])
            self._linear_jacobian = jacobian * is_linear[:, None]
        return jacobian

    def pull_back(self, jacobian: Array, weights: Array) -> None:
        """Pass each row's weights on the outputs back to what the stage reads."""
        weights[:, self.reads] += weights[:, self.span] @ jacobian

    def pull_back_sizes(self, evaluation: Evaluation, sizes: Array) -> None:
        """Pull back without signs, taking each column's entries to be of ordinary size.

        Sums by code add one row at a time, so they count for more as their rounding grows with the rows.
        """
        slopes = evaluation.gradient_sizes()
        for mean, span in zip(self.means, self._spans, strict=True):
            if (weights := sizes[self.span][span]).any():
                for position, slope in slopes[mean.output].items():
                    columns, index = self.scores[position].columns, self.scores[position].index
                    is_by_code = columns.bundle_count or mean.count > _FEW_GROUPS
                    growth = 1 + self.length / _ROWS_PER_EPSILON if is_by_code else 1
                    sizes[index] += growth * (weights @ mean.of(slope)) * columns.ordinary_sizes

    def push_forward(self, jacobian: Array, change: Array) -> None:
        change[self.span] = jacobian @ change[self.reads]

    def row_weights(self, weights: Array, *, linear_too: bool = False) -> dict[Scalar, Values]:
        """For `weights @ outputs`, the weight of each nonlinear output on each row."""
        totals: dict[Scalar, Values] = {}
        for mean, span, linear in zip(self.means, self._spans, self._linear, strict=True):
            if (linear_too or not linear) and weights[span].any():
                accumulate(totals, mean.output, mean.row_weights(weights[span]))
        return totals

    def in_given(self, evaluation: Evaluation, weights: Array) -> Iterator[tuple[Hashable, Values, Values]]:
        """For each given score, each row's slope of `weights @ outputs` in it, and a bound on its curvature."""
        totals = self.row_weights(weights, linear_too=True)
        slopes: dict[int, Values] = {}
        for output, weight in totals.items():
            for position, slope in evaluation.gradients[output].items():
                accumulate(slopes, position, times(weight, slope))
        bends = evaluation.bends(totals)
        for position, slope in slopes.items():
            if (name := self.scores[position].given) is not None:
                yield name, slope, bends.get(position, 0.0)

    def given_jacobian(
        self, evaluation: Evaluation, wanted: Array
    ) -> Iterator[tuple[Hashable, Indices, Indices, Array]]:
        """The derivatives of the outputs `wanted` in each given score: its name, places in `z`, rows and entries."""
        everyone = np.arange(self.length)
        for mean, span in zip(self.means, self._spans, strict=True):
            if not wanted[self.span][span].any():
                continue
            is_all = mean.codes is None
            rows, codes, shares = (everyone, 0 * everyone, 1 / self.length) if is_all else mean.members
            for position, slope in evaluation.gradients[mean.output].items():
                if (name := self.scores[position].given) is not None:
                    entries = shares * np.broadcast_to(slope, self.length)[rows]
                    yield name, self.span.start + span.start + codes, everyone[rows], entries

    def hessian(self, evaluation: Evaluation, weights: Array, sampling: Sampling) -> Iterator[Block]:
        """Blocks, placed in `z`, of the second derivatives of `weights @ outputs`."""
        curvatures, rows, factor = self._curvatures(evaluation, weights, sampling)
        for (i, j), curvature in curvatures.items():
            left, right = self.scores[i], self.scores[j]
            for block in left.columns.gram(right.columns, times(curvature[rows], factor), rows):
                yield Block(left.index[block.rows], right.index[block.columns], block.entries)
                if i != j:
                    yield Block(right.index[block.columns], left.index[block.rows], block.entries.T)

    def hessian_product(
        self, evaluation: Evaluation, weights: Array, sampling: Sampling, change: Array, product: Array
    ) -> None:
        """Add the Hessian times `change` to `product`, row by row and without forming them."""
        curvatures, rows, factor = self._curvatures(evaluation, weights, sampling)
        moves = self.inputs(change) if curvatures else []
        pulls: dict[int, Values] = {}
        for (i, j), curvature in curvatures.items():
            for a, b in {(i, j), (j, i)}:
                accumulate(pulls, a, curvature * moves[b])
        for position, pull in pulls.items():
            score, chosen = self.scores[position], np.zeros((1, self.length))
            chosen[0, rows] = times(pull[rows], factor)
            product[score.index] += score.columns.weighted_sums(chosen)[0]

    def add_slopes(self, slopes: dict[int, Values], gradient: Array) -> None:
        """Add what each row's slopes in its scores make of the gradient in `z`."""
        for position, slope in slopes.items():
            score = self.scores[position]
            gradient[score.index] += score.columns.weighted_sums(np.full((1, self.length), slope))[0]

    def _curvatures(
        self, evaluation: Evaluation, weights: Array, sampling: Sampling
    ) -> tuple[dict[tuple[int, int], Array], Rows, Values]:
        """Each row's second derivatives by pair of scores, the rows to use, and their extra weight."""
        by_pair = evaluation.hessian(self.row_weights(weights))
        curvatures = {pair: np.broadcast_to(values, self.length) for pair, values in by_pair.items()}
        if sampling.share >= 1 or not curvatures:
            return curvatures, slice(None), 1.0
        return curvatures, *sampling.choose(reduce(np.add, map(np.abs, curvatures.values())))

    def diagonal(self, evaluation: Evaluation, weights: Array, diagonal: Array) -> None:
        """Add a rough diagonal of the Hessian, which takes each column's entries to be of typical size."""
        for (i, j), curvature in evaluation.hessian(self.row_weights(weights)).items():
            if i == j:
                total = np.abs(np.broadcast_to(curvature, self.length)).sum()
                diagonal[self.scores[i].index] += total * self.scores[i].columns.sizes ** 2


class Elementwise:
    """One function of vectors that are each affine in `z`: `matrix @ z[reads] + offset`."""

    def __init__(
        self, node: Application, reads: Indices, maps: Sequence[tuple[Matrix, Array]], start: int
    ) -> None:
        self.node, self.reads, self.maps = node, reads, maps
        self.nodes = in_order([node])
        self.length = len(maps[0][1])
        self.span = slice(start, start + self.length)

    def inputs(self, z: Array, given: Mapping[Hashable, Array] | None = None) -> list[Array]:
        return [matrix @ z[self.reads] + offset for matrix, offset in self.maps]

    def outputs(self, evaluation: Evaluation) -> Array:
        return evaluation.values[self.node]

    def jacobian(self, evaluation: Evaluation) -> list[Values]:
        """Each output's slope in its own element of each argument."""
        return [evaluation.gradients[self.node][position] for position in range(len(self.maps))]

    def pull_back(self, slopes: Sequence[Values], weights: Array) -> None:
        for slope, (matrix, _) in zip(slopes, self.maps, strict=True):
            weights[:, self.reads] += (weights[:, self.span] * slope) @ matrix

    def pull_back_sizes(self, evaluation: Evaluation, sizes: Array) -> None:
        for slope, (matrix, _) in zip(self.jacobian(evaluation), self.maps, strict=True):
            sizes[self.reads] += (sizes[self.span] * np.abs(slope)) @ abs(matrix)

    def push_forward(self, slopes: Sequence[Values], change: Array) -> None:
        moved = change[self.reads]
        change[self.span] = sum(
            slope * (matrix @ moved) for slope, (matrix, _) in zip(slopes, self.maps, strict=True)
        )

    def row_weights(self, weights: Array) -> dict[Scalar, Values]:
        return {self.node: weights}

    def hessian(self, evaluation: Evaluation, weights: Array, sampling: Sampling) -> Iterator[Block]:
        for (i, j), curvature in evaluation.hessian({self.node: weights}).items():
            entries = (self.maps[i][0].T * curvature) @ self.maps[j][0]
            yield Block(self.reads, self.reads, entries if i == j else entries + entries.T)

    def hessian_product(
        self, evaluation: Evaluation, weights: Array, sampling: Sampling, change: Array, product: Array
    ) -> None:
        for (i, j), curvature in evaluation.hessian({self.node: weights}).items():
            for a, b in {(i, j), (j, i)}:
                product[self.reads] += (curvature * (self.maps[b][0] @ change[self.reads])) @ self.maps[a][0]

    def diagonal(self, evaluation: Evaluation, weights: Array, diagonal: Array) -> None:
        for (i, j), curvature in evaluation.hessian({self.node: weights}).items():
            if i == j:
                diagonal[self.reads] += np.abs(curvature) @ (self.maps[i][0] * self.maps[i][0])

    def add_slopes(self, slopes: dict[int, Values], gradient: Array) -> None:
        for position, slope in slopes.items():
            gradient[self.reads] += np.full(self.length, slope) @ self.maps[position][0]


Stage: TypeAlias = Means | Elementwise

"""Confidence bounds on a variance, a CVaR, a quantile and an AUC. Each reduces to bounds on means.

Every bound is widened to reach the estimate, which costs no probability.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._atoms.arrays import Array
from cslmodel._atoms.facts import UNIT
from cslmodel._language.row_statistics import Auc, CVaR, Inf, Quantile, positive_part

from .gaffke import Floats
from .means import Evidence, Ratio, Sample
from .methods import Method

#: Of n draws, n to this power choose the centre. That balances the centre's error against the loss of those draws.
_SET_ASIDE = 0.75
#: The part of a lower bound's level that goes to finding the true centre, whose error counts only to second order.
_FOR_THE_CENTRE = 0.1
#: The pieces that the centre's interval is cut into. Each costs a bound, and this many leave a tenth of the width.
_PIECES = 16
#: Standard errors on each side of a quantile, over which its density is read for planning.
_SPAN = 2


@dataclass(frozen=True, eq=False)
class Rows:
    """The values behind a statistic, sorted, and what is known of how they were drawn."""

    values: Floats
    span: Interval
    method: Method
    #: Each row's unit, numbered from 0 with no gaps; None if each row is a draw. No unit has over `most_rows`.
    units: Array | None = None
    most_rows: float = 1

    @cached_property
    def negated(self) -> "Rows":
        units = None if self.units is None else self.units[::-1]
        return replace(self, values=-self.values[::-1], span=-self.span, units=units)

    def mean_of(self, values: Floats, span: Interval, chosen: Array | slice = slice(None)) -> Sample | Ratio:
        """The evidence on the mean of other values in the same rows, from the chosen rows alone."""
        values = np.clip(values[chosen], span.low, span.high)  # the clip only undoes rounding
        if self.units is None:
            return Sample(values, span.low, span.high, self.method)
        sizes = np.bincount(self.units[chosen]).astype(float)
        totals = np.bincount(self.units[chosen], values)[sizes > 0].astype(float)
        return Ratio(totals, sizes[sizes > 0], span, Interval(1, 1), len(values), self.most_rows, self.method)

    def shows_rare(self, events: Array, rate: float, level: Floats) -> bool:
        """Whether the upper bound on the events' rate is at most `rate`. That takes one test, and no root."""
        excess = events - rate if self.units is None else np.bincount(self.units, events - rate)
        span = Interval(-rate, 1 - rate) * Interval(1, self.most_rows)
        return bool(
            Sample(excess.clip(span.low, span.high), span.low, span.high, self.method).upper(level)[0] <= 0
        )


@dataclass(frozen=True, eq=False)
class OrderStatistic:
    """A quantile is at most c if a share of at most `1 - share` lies above c, which is a rate.

    The bound is the least value that passes that test. To be wrong, it must pass for the rows that reach the true
    quantile, whose share is at least `1 - share`. On independent rows it is the usual order statistic.
    """

    rows: Rows
    share: float
    mean: float
    suits_disc = False

    @staticmethod
    def of(rows: Rows, share: float) -> "OrderStatistic":
        return OrderStatistic(
            rows, share, float(Quantile(share).value(rows.values)) if len(rows.values) else math.nan
        )

    @property
    def count(self) -> int:
        return len(self.rows.values)

    @property
    def low(self) -> float:
        return self.rows.span.low

    @property
    def high(self) -> float:
        return self.rows.span.high

    @cached_property
    def negated(self) -> "OrderStatistic":
        return OrderStatistic(self.rows.negated, 1 - self.share, -self.mean)

    def upper(self, levels: Floats) -> Floats:
        values = self.rows.values

        def least(level: Floats) -> float:
            def passes(limit: float) -> bool:
                return self.rows.shows_rare(values > limit, 1 - self.share, level)

            candidates = np.unique(values[values >= self.mean])
            return float(np.append(candidates, self.high)[bisect_left(candidates, True, key=passes)])

        return np.array([least(level) for level in levels[:, None]])

    def roughly(self, levels: Floats) -> Floats:
        from scipy.special import ndtri

        values = self.rows.values
        error = self.rows.mean_of(np.where(values > self.mean, 1.0, 0.0), UNIT).error or 1 / self.count
        under, over = np.quantile(values, np.clip(self.share + _SPAN * error * np.array([-1, 1]), 0, 1))
        return self.mean - ndtri(levels) * (over - under) / (2 * _SPAN)


@dataclass(frozen=True, eq=False)
class LeastCost:
    """A variance or a CVaR, which is the least mean cost over a centre; or its negative, for a `sign` of -1.

    From above, any fixed centre will do. Some draws are set aside to choose one, and the rest bound its mean cost.
    From below, only the true centre will do. It is bounded first; its interval is cut into pieces; and each row is
    charged its least cost over a piece. The piece that holds the true centre gives a valid bound, so the least does.
    """

    statistic: Inf
    rows: Rows
    #: For the choice of the draws that are set aside.
    seed: tuple[int, ...]
    sign: int = 1
    suits_disc = False

    @property
    def count(self) -> int:
        return len(self.rows.values)

    @cached_property
    def mean(self) -> float:
        return self.sign * float(self.statistic.value(self.rows.values)) if self.count else math.nan

    @property
    def low(self) -> float:
        return self.statistic.range(self.rows.span).scaled(self.sign).low

    @property
    def high(self) -> float:
        return self.statistic.range(self.rows.span).scaled(self.sign).high

    @cached_property
    def negated(self) -> "LeastCost":
        return replace(self, sign=-self.sign)

    def upper(self, levels: Floats) -> Floats:
        if self.count < 2:
            return np.full(len(levels), self.high)
        found = (
            self._above.upper(levels)
            if self.sign > 0
            else np.array([-self._below(level) for level in levels])
        )
        return np.minimum(np.maximum(found, self.mean), self.high)

    def roughly(self, levels: Floats) -> Floats:
        if self.count < 2:
            return self.upper(levels)
        return self.mean + self._above.roughly(levels) - self._above.mean

    def at(self, centre: float, chosen: Array | slice = slice(None)) -> Evidence:
        """The evidence on the mean cost at a centre, which the chosen rows must have had no part in."""
        return self.rows.mean_of(self._cost(self.rows.values, centre), self._span(centre, centre), chosen)

    def _cost(self, values: Floats, centre: Floats | float) -> Floats:
        return self.statistic.cost(values, centre, positive_part)

    @cached_property
    def _above(self) -> Evidence:
        draws = np.arange(self.count) if self.rows.units is None else self.rows.units
        total = int(draws.max()) + 1
        aside = np.random.default_rng(self.seed).permutation(total)[draws] < min(total**_SET_ASIDE, total / 2)
        return self.at(float(self.statistic.centre(self.rows.values[aside])), ~aside)

    def _below(self, level: float) -> float:
        rows, statistic = self.rows, self.statistic
        centre: Evidence = rows.mean_of(rows.values, rows.span)
        if isinstance(statistic, CVaR):
            centre = OrderStatistic.of(rows, statistic.share)
        each_side, rest = np.array([[_FOR_THE_CENTRE * level / 2], [(1 - _FOR_THE_CENTRE) * level]])
        low, high = -centre.negated.upper(each_side)[0], centre.upper(each_side)[0]
        cuts = [low, *np.linspace(max(low, rows.values[0]), min(high, rows.values[-1]), _PIECES + 1), high]
        pieces = [(start, end) for start, end in pairwise(cuts) if start < end] or [(low, high)]
        costs = (
            rows.mean_of(self._cost(rows.values, rows.values.clip(*each)), self._span(*each))
            for each in pieces
        )
        return min(-each.negated.upper(rest)[0] for each in costs)

    def _span(self, start: float, end: float) -> Interval:
        """The range of a row's cost, for any centre between these two."""
        ends, centres = np.meshgrid([self.rows.span.low, self.rows.span.high], [start, end])
        with np.errstate(invalid="ignore"):
            most = self._cost(ends, centres).max()
        return Interval(
            self.statistic.range(Interval(start, end)).low, math.inf if math.isnan(most) else most
        )


@dataclass(frozen=True, eq=False)
class Blocks:
    """An AUC. Given the labels, disjoint blocks of rows are independent, and each block's AUC has it for its mean."""

    blocks: Sample
    count: int
    mean: float
    suits_disc = False

    @staticmethod
    def of(positives: Floats, negatives: Floats, method: Method, seed: tuple[int, ...]) -> "Blocks":
        """Deal each row of the rarer class an equal share of the other class, in a random order."""
        count, rng = min(len(positives), len(negatives)), np.random.default_rng(seed)
        if not count:
            return Blocks(Sample(np.zeros(0), 0, 1, method), 0, math.nan)
        above, below = (
            rng.permutation(np.sort(each))[: len(each) // count * count].reshape(count, -1)
            for each in (positives, negatives)
        )
        wins = ((above > below) + 0.5 * (above == below)).mean(axis=1)
        return Blocks(Sample(wins, 0, 1, method), count, float(Auc().value(positives, negatives)))

    @property
    def low(self) -> float:
        return self.blocks.low

    @property
    def high(self) -> float:
        return self.blocks.high

    @cached_property
    def negated(self) -> "Blocks":
        return Blocks(self.blocks.negated, self.count, -self.mean)

    def upper(self, levels: Floats) -> Floats:
        return np.fmax(self.blocks.upper(levels), self.mean)

    def roughly(self, levels: Floats) -> Floats:
        return self.mean + self.blocks.roughly(levels) - self.blocks.mean

"""The operations of statistics that are not means.

Each takes means as its arguments, which only name a value, its rows and its groups. So `.given`, `.by`, `.on` and
`.assign` reach these statistics as they reach any other. A sample has its rows on the first axis, and at least one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cslmodel._atoms import Interval, Op
from cslmodel._atoms.arrays import Array
from cslmodel._atoms.facts import UNIT

#: So that 0.07 of 100 rows is 7 of them, although the product rounds to a little more.
_ROUNDING = 4 * np.finfo(float).eps


class OverRows(Op):
    """A statistic of the values in the rows that its arguments would average."""

    name: ClassVar[str]
    #: It never falls when a row's value rises.
    rises: ClassVar[bool] = False

    def value(self, *samples: Array) -> Array:
        raise NotImplementedError

    def range(self, values: Interval) -> Interval:
        return values

    def rows_behind(self, count: Array) -> Array:
        """How many of `count` rows its value tells of."""
        return count


class Inf(OverRows):
    """The least mean of `cost` over a centre, which each group chooses for itself. It is the mirror of `Sup`.

    So any centre bounds it from above. A row's cost is convex in the centre, and least at the row's own value.
    """

    def cost(self, value: Any, centre: Any, relu: Callable[[Any], Any]) -> Any:
        """A row's cost, from arrays or from expressions."""
        raise NotImplementedError

    def centre(self, sample: Array) -> Array:
        """The centre at which the mean cost is least."""
        raise NotImplementedError

    def value(self, *samples: Array) -> Array:
        return self.cost(samples[0], self.centre(samples[0]), positive_part).mean(0)


class Variance(Inf):
    name = "variance"

    def cost(self, value: Any, centre: Any, relu: Callable[[Any], Any]) -> Any:
        return (value - centre) ** 2

    def centre(self, sample: Array) -> Array:
        return sample.mean(0)

    def range(self, values: Interval) -> Interval:
        return Interval(0, values.width * values.width / 4)


@dataclass(frozen=True)
class Quantile(OverRows):
    share: float
    name, rises = "quantile", True

    def centre(self, sample: Array) -> Array:
        rank = max(math.ceil(len(sample) * self.share * (1 - _ROUNDING)), 1) - 1
        return np.where(np.isnan(sample).any(0), np.nan, np.partition(sample, rank, axis=0)[rank])

    def value(self, *samples: Array) -> Array:
        return self.centre(samples[0])

    def rows_behind(self, count: Array) -> Array:
        return np.minimum(count, 1)


@dataclass(frozen=True)
class CVaR(Inf):
    """Rockafellar and Uryasev's form. The row at the edge of the tail counts in part."""

    share: float
    name, rises = "cvar", True

    def cost(self, value: Any, centre: Any, relu: Callable[[Any], Any]) -> Any:
        return centre + relu(value - centre) / (1 - self.share)

    def centre(self, sample: Array) -> Array:
        return Quantile(self.share).centre(sample)

    def rows_behind(self, count: Array) -> Array:
        return np.ceil(count * (1 - self.share))


class Auc(OverRows):
    """The share of pairs in which a value of the first sample is above one of the second. A tie counts a half."""

    name = "auc"

    def value(self, *samples: Array) -> Array:
        positives, negatives = samples[0], np.sort(samples[1])
        if np.isnan(positives).any() or np.isnan(negatives[-1]):
            return np.nan
        under, tied_too = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
        return (under + tied_too).mean() / (2 * len(negatives))

    def range(self, values: Interval) -> Interval:
        return UNIT


def positive_part(values: Array) -> Array:
    return np.maximum(values, 0)

"""One-sided confidence bounds on a mean, and the disc on which two independent ones are combined."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from cslmodel._atoms import Interval

from .gaffke import SMALLEST_LEVEL, DirichletMean, Floats
from .methods import AUTO, Method

#: A staircase of so many steps reaches at most 0.6% past the disc that it covers.
_DISC_STEPS = 128
#: Rounding a bound up to a grid of so many steps costs about 2% of its width.
_GRID_STEPS = 32
#: Multiples of a first guess at which a ratio's bound is sought. Past the last, the rows say nothing of use.
_REACHES = 4.0 ** np.arange(8)
#: The root finder's tolerance, as a share of that guess. Twice it is added, so that the bound errs upwards.
_ROOT_TOLERANCE = 1e-6


class Evidence(Protocol):
    """What is known of one quantity of the population, which lies in [low, high] whatever the rows say.

    A statistic with a bound of its own implements this. Its lower bounds are the upper bounds of `negated`.
    """

    @property
    def count(self) -> int: ...
    @property
    def mean(self) -> float: ...
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...
    @property
    def negated(self) -> "Evidence": ...
    @property
    def suits_disc(self) -> bool:
        """Whether its bounds are independent of those on other rows, and quick to find at many levels."""

    def upper(self, levels: Floats) -> Floats:
        """Points that the quantity exceeds with at most these probabilities."""

    def roughly(self, levels: Floats) -> Floats:
        """The part of `upper` that shrinks as 1 / sqrt(n). It is not a valid bound."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Independent draws of a quantity that is known beforehand to lie in [low, high].

    The values are kept sorted, so that nothing can depend on the order of the rows.
    """

    values: Floats
    low: float
    high: float
    method: Method = AUTO

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.sort(self.values))

    @property
    def count(self) -> int:
        return len(self.values)

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean()) if self.count else math.nan

    @cached_property
    def error(self) -> float:
        """The mean's standard error: for planning, never for a verdict."""
        return float(self.values.std()) / math.sqrt(self.count) if self.count else math.nan

    @cached_property
    def negated(self) -> "Sample":
        return Sample(-self.values[::-1], -self.high, -self.low, self.method)

    @property
    def suits_disc(self) -> bool:
        return not self.method.is_textbook

    def upper(self, levels: Floats) -> Floats:
        if self.count == 0 or self.high == math.inf or self.values[0] == self.high:
            return np.full(len(levels), self.high)
        return self.method.upper(self, levels)

    def roughly(self, levels: Floats) -> Floats:
        return self.method.roughly(self, levels)

    def chance_above(self, point: float) -> float:
        """The least level at which Gaffke's bound is at most `point`."""
        if not self.values[0] < point < self.high < math.inf:
            return float(point < self.high)
        return self.dirichlet_mean.chance_above(point)

    @cached_property
    def dirichlet_mean(self) -> DirichletMean:
        return DirichletMean(np.append(self.values, self.high))


@dataclass(frozen=True, eq=False)
class Rate(Sample):
    """Independent rows that each have an event or lack it. Functions of two such rates have exact bounds."""

    #: It tells which rates are of the same event.
    event: Hashable = None

    @cached_property
    def tally(self) -> tuple[int, int]:
        """The events and the rows."""
        return int(np.count_nonzero(self.values)), self.count


@dataclass(frozen=True, eq=False)
class Ratio:
    """E[a] / E[b] on the same rows, with b never negative: a weighted mean, or a mean over the rows of units.

    It is below c just when E[a - c b] is below 0, and Gaffke's bound on that falls as c rises.
    """

    #: One entry for each independent draw: a row's values, or their sums over a unit's rows.
    top: Floats
    bottom: Floats
    #: Of one row's values.
    top_range: Interval
    bottom_range: Interval
    #: The rows behind all the draws, and the most that one draw of the population can have.
    count: int
    most_rows: float = 1
    method: Method = AUTO
    suits_disc: bool = False

    @property
    def low(self) -> float:
        return (self.top_range * self.bottom_range.inverse()).low

    @property
    def high(self) -> float:
        return -self.negated.low

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.top) / total if (total := math.fsum(self.bottom)) else math.nan

    @cached_property
    def error(self) -> float:
        return self._excess(self.mean).error / self.bottom.mean() if math.isfinite(self.mean) else math.nan

    @cached_property
    def negated(self) -> "Ratio":
        return replace(self, top=-self.top, top_range=-self.top_range)

    def upper(self, levels: Floats) -> Floats:
        if len(levels) <= 2:
            return np.array([min(self._upper(level), self.high) for level in levels])
        # One p-value at each point of a grid serves all the levels, and each takes the next point up.
        least, most = self.upper(np.array([levels.max(), levels.min()]))
        bounds = np.full(len(levels), most)
        if least < most < math.inf:
            for ratio in np.linspace(least, most, _GRID_STEPS, endpoint=False)[::-1]:
                bounds[levels >= max(self._excess(ratio).chance_above(0), SMALLEST_LEVEL)] = ratio
        return bounds

    def roughly(self, levels: Floats) -> Floats:
        return self.method.roughly(self, levels)

    def _excess(self, ratio: float) -> Sample:
        span = (self.top_range - self.bottom_range.scaled(ratio)) * Interval(1, self.most_rows)
        values = (self.top - ratio * self.bottom).clip(span.low, span.high)
        return Sample(values, span.low, span.high, self.method)

    def _upper(self, level: float) -> float:
        from scipy.optimize import brentq

        @cache
        def excess(ratio: float) -> float:
            return float(self._excess(ratio).upper(np.array([level]))[0])

        if math.isnan(self.mean):
            return math.inf
        if excess(self.mean) <= 0:
            return self.mean
        # The excess falls at about the mean of b; half as far again usually brackets the root.
        step = 1.5 * excess(self.mean) / (math.fsum(self.bottom) / len(self.bottom))
        for reach in step * _REACHES if math.isfinite(step) else ():
            if excess(self.mean + reach) < 0:
                tolerance = _ROOT_TOLERANCE * step
                return brentq(excess, self.mean, self.mean + reach, xtol=tolerance) + 2 * tolerance
        return math.inf


@cache
def disc_radius(level: float) -> float:
    """The r with Pr[max(Z1, 0)^2 + max(Z2, 0)^2 > r^2] = level, for independent standard normals."""
    from scipy.optimize import brentq

    def excess(radius: float) -> float:
        return math.erfc(radius / math.sqrt(2)) / 2 + math.exp(-(radius**2) / 2) / 4 - level

    return brentq(excess, 0, 40) if excess(0) > 0 else 0.0


def disc_levels(level: float) -> Floats:
    """Levels for one of two independent bounds; the other takes them in reverse.

    As z-scores, exact one-sided p-values are no larger than standard normals, so the pair lies in a quarter
    disc but for a chance `level`. Pair j is the outer corner of a step of a staircase that covers the disc.
    Hence a function that rises with both means is at most its largest value over the pairs of bounds.
    """
    return arc_levels(disc_radius(level))


def arc_levels(radius: float) -> Floats:
    """Give the levels of a staircase that covers a quarter disc of this radius."""
    from scipy.special import ndtr

    return ndtr(-radius * np.cos(np.linspace(0, math.pi / 2, _DISC_STEPS + 1)[:-1]))

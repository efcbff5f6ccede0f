"""Formulas that compare the highest group of a statistic with its lowest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import permutations
from operator import or_

import numpy as np

from cslmodel._atoms import Interval

from .._intervals import two_rates
from .._intervals.gaffke import Floats
from .._intervals.means import arc_levels, disc_levels
from .._planning import z_score
from .formulas import Boxes, Formula, Joint, Mean, Rule

#: A lower bound tries pairs among so many of the highest and the lowest groups. Any number is safe.
_CANDIDATES = 8


@dataclass(frozen=True, eq=False)
class Pairs(Formula):
    """The highest of two or more groups against the lowest: a maximum over ordered pairs.

    A pair of one group with itself is left out, since it is never above all the others.
    """

    groups: tuple[Formula, ...]

    def compare(self, high: Floats, low: Floats) -> Floats:
        """One pair's value, which rises with `high` and falls with `low`."""
        raise NotImplementedError

    def floor(self, span: Interval) -> float:
        """The least that groups which are all equal, and lie in `span`, can give."""
        raise NotImplementedError

    def _value(self) -> float:
        estimates = [group.estimate for group in self.groups]
        return float(self.compare(np.max(estimates), np.min(estimates)))

    def enclosure(self, boxes: Boxes) -> Interval:
        ranges = [group.enclosure(boxes) for group in self.groups]
        span = reduce(or_, ranges)
        highs = np.array([max(each.low for each in ranges), span.high])
        lows = np.array([min(each.high for each in ranges), span.low])
        with np.errstate(all="ignore"):
            found = Interval(*self.compare(highs, lows))
        return Interval(max(found.low, self.floor(span)), found.high)

    def trends(self) -> Iterator[tuple[Mean, int]]:
        return ((mean, 0) for group in self.groups for mean in group.directions)

    def tests(self, side: int) -> int:
        return 1 if side > 0 else len(self.groups) * (len(self.groups) - 1)

    def joint(self, rule: Rule) -> Joint:
        means = [group for group in self.groups if isinstance(group, Mean) and group.suits_disc]
        # The scopes differ in their group alone, so one pair speaks for all.
        if len(means) < len(self.groups) or not rule.are_independent(means[0].scope, means[1].scope):
            return Joint.UNION
        return Joint.TWO_RATES if all(mean.rate for mean in means) else Joint.DISC

    def _bound(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        level /= self.tests(side)
        joint = self.joint(rule)
        if joint is Joint.TWO_RATES and not rule.approximate:
            with np.errstate(all="ignore"):
                return self._over_rates(side, level, window)
        if joint is not Joint.UNION:
            # An exact bound is planned as the normal one, which is the disc's with the radius of one mean.
            levels = disc_levels(level) if joint is Joint.DISC else arc_levels(z_score(level))
            means = [group for group in self.groups if isinstance(group, Mean)]
            high, low = (np.array([mean.ends(end, levels, rule) for mean in means]) for end in (side, -side))
        else:
            high, low = (
                np.array([[group.bound(end, level / 2, rule)] for group in self.groups])
                for end in (side, -side)
            )
        with np.errstate(all="ignore"):
            widest = self._widest_pair(high, low[:, ::-1], side)
        widest = side * math.inf if math.isnan(widest) else widest
        return widest if rule.approximate else max(widest, self._least)  # a plan must see the whole width

    @cached_property
    def _least(self) -> float:
        return self.enclosure({}).low

    def _over_rates(self, side: int, level: float, window: Interval) -> float:
        """Take the largest exact bound over the pairs. The likeliest go first, so that the rest can stop early."""
        tallies = [group.rate.tally for group in self.groups if isinstance(group, Mean) and group.rate]
        highs, lows = ([two_rates.axis(*each, end > 0, level) for each in tallies] for end in (side, -side))

        def signed(high: Floats, low: Floats) -> Floats:
            return side * self.compare(high, low)

        expected = side * two_rates.expected_bounds(signed, highs, lows)
        pairs = sorted(permutations(range(len(tallies)), 2), key=expected.__getitem__, reverse=True)
        best = self._least
        for high, low in pairs if side > 0 else pairs[:_CANDIDATES]:
            matters = Interval(max(window.low, best), window.high).scaled(side)
            best = max(best, side * two_rates.upper_bound(signed, highs[high], lows[low], matters))
        return best

    def _widest_pair(self, high: Floats, low: Floats, side: int) -> float:
        """The largest bound on group g against group h, for g != h; each array is groups by steps of the staircase."""
        if side > 0:
            # At each step the best pair is among the two highest of one array and the two lowest of the other.
            tops, bottoms = np.argsort(-high, axis=0)[:2], np.argsort(low, axis=0)[:2]
            pairs = self.compare(
                np.take_along_axis(high, tops, 0)[:, None], np.take_along_axis(low, bottoms, 0)
            )
            return float(pairs[tops[:, None] != bottoms].max())
        # Lower bounds hold for all pairs at once, so trying only the likely ones is safe.
        middle = high.shape[1] // 2
        tops, bottoms = np.argsort(-high[:, middle])[:_CANDIDATES], np.argsort(low[:, middle])[:_CANDIDATES]
        return float(self.compare(high[tops, None], low[bottoms]).min(axis=2)[tops[:, None] != bottoms].max())


@dataclass(frozen=True, eq=False)
class Spread(Pairs):
    """A multiple of the highest group minus a multiple of the lowest. Each weight is above 0 and at most 1."""

    high_weight: float = 1
    low_weight: float = 1

    def compare(self, high: Floats, low: Floats) -> Floats:
        return self.high_weight * high - self.low_weight * low

    def floor(self, span: Interval) -> float:
        return span.scaled(self.high_weight - self.low_weight).low


@dataclass(frozen=True, eq=False)
class Quotient(Pairs):
    """For groups that are never negative: highest / lowest, or if `inverted` minus lowest / highest."""

    inverted: bool

    def compare(self, high: Floats, low: Floats) -> Floats:
        high, low = np.abs(np.maximum(high, 0)), np.abs(np.maximum(low, 0))  # a -0.0 would divide to -inf
        return -low / high if self.inverted else high / low

    def floor(self, span: Interval) -> float:
        return -1 if self.inverted else 1

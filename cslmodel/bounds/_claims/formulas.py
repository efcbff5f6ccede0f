"""A statistic as a function of means, and how bounds on the means become a bound on the statistic.

A *side* is +1 for an upper bound and -1 for a lower one. Every choice of method and every split of a level is
made from the formula's structure alone, never from the values, so none of them costs any probability.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cslmodel._atoms import Atom, Curvature, Facts, Interval

from .._intervals.gaffke import Floats
from .._intervals.means import Evidence, disc_levels
from .._intervals.methods import Credit
from .exclusion import Scope


@dataclass(frozen=True)
class Rule:
    """What the bounds may assume."""

    are_independent: Callable[[Scope, Scope], bool]
    #: Put normal intervals in place of the valid ones: for planning, never for a verdict.
    approximate: bool = False


Boxes = Mapping["Mean", Interval]


class Formula:
    """A function of means. By default it is bounded by interval arithmetic over a confidence region."""

    def enclosure(self, boxes: Boxes) -> Interval:
        """Give the formula's range while each mean stays in its box; a mean without one is free."""
        raise NotImplementedError

    def trends(self) -> Iterator[tuple["Mean", int]]:
        """List each occurrence of a mean, with 1 if the formula rises with it there, -1 if it falls, else 0."""
        raise NotImplementedError

    def tests(self, side: int) -> int:
        """Count the signed rows among which a bound on this side shares its level."""
        return 1 if self.directions else 0

    @cached_property
    def directions(self) -> dict["Mean", int]:
        found: dict[Mean, int] = {}
        for mean, trend in self.trends():
            found[mean] = trend if found.get(mean, trend) == trend else 0
        return found

    @cached_property
    def estimate(self) -> float:
        """The formula's value at the sample means; NaN where it has none."""
        with np.errstate(all="ignore"):
            value = float(self._value())
        return value if math.isfinite(value) else math.nan

    def _value(self) -> float:
        raise NotImplementedError

    def joint_method(self, rule: Rule) -> str:
        """Name the way in which the bounds on the means are combined; empty where there is only one mean."""
        if len(self.directions) < 2:
            return ""
        first, second, *others = self.directions
        fits = not others and all(trend and mean.suits_disc for mean, trend in self.directions.items())
        return "disc" if fits and rule.are_independent(first.scope, second.scope) else "union"

    def bound(self, side: int, level: float, rule: Rule) -> float:
        """A number that the population's value passes, on this side, with probability at most `level`."""
        if self.joint_method(rule) == "disc":
            levels = disc_levels(level)
            ends = {
                mean: mean.ends(side * trend, levels, rule)[::order]
                for (mean, trend), order in zip(self.directions.items(), (1, -1), strict=True)
            }
            return self._over_staircase(side, ends)
        shares = sum(1 if trend else 2 for trend in self.directions.values())
        boxes = {}
        for mean, trend in self.directions.items():
            low, high = (
                mean.bound(end, level / shares, rule) if end * side * trend >= 0 else end * math.inf
                for end in (-1, 1)
            )
            boxes[mean] = mean.box(low, high)
        return edge(self.enclosure(boxes), side)

    def _over_staircase(self, side: int, ends: Mapping["Mean", Floats]) -> float:
        def corner(mean: Mean, end: float) -> Interval:
            return mean.box(-math.inf, end) if side * self.directions[mean] > 0 else mean.box(end, math.inf)

        steps = (
            dict(zip(ends, map(corner, ends, pair), strict=True)) for pair in zip(*ends.values(), strict=True)
        )
        return side * max(side * edge(self.enclosure(boxes), side) for boxes in steps)


def edge(interval: Interval, side: int) -> float:
    return interval.high if side > 0 else interval.low


@dataclass(frozen=True, eq=False)
class Mean(Formula):
    """One quantity with a bound of its own, such as a mean, or a ratio of two on the same rows."""

    evidence: Evidence
    scope: Scope
    credit: Credit
    _ends: dict[tuple[int, bool, bytes], Floats] = field(default_factory=dict, repr=False)

    @property
    def suits_disc(self) -> bool:
        return self.evidence.suits_disc

    def ends(self, side: int, levels: Floats, rule: Rule) -> Floats:
        key = (side, rule.approximate, levels.tobytes())
        if key not in self._ends:
            evidence = self.evidence if side > 0 else self.evidence.negated
            self._ends[key] = side * (evidence.roughly if rule.approximate else evidence.upper)(levels)
        return self._ends[key]

    def box(self, low: float, high: float) -> Interval:
        return Interval(max(low, self.evidence.low), min(high, self.evidence.high))

    def bound(self, side: int, level: float, rule: Rule) -> float:
        return float(self.ends(side, np.array([level]), rule)[0])

    def _value(self) -> float:
        return self.evidence.mean

    def enclosure(self, boxes: Boxes) -> Interval:
        return boxes.get(self) or self.box(-math.inf, math.inf)

    def trends(self) -> Iterator[tuple["Mean", int]]:
        yield self, 1


@dataclass(frozen=True, eq=False)
class Within(Formula):
    """A quantity of which only the range is known."""

    range: Interval
    nominal: float = math.nan

    def _value(self) -> float:
        return self.nominal

    def enclosure(self, boxes: Boxes) -> Interval:
        return self.range

    def trends(self) -> Iterator[tuple[Mean, int]]:
        yield from ()


@dataclass(frozen=True, eq=False)
class Combination(Formula):
    """A constant plus multiples of formulas."""

    constant: float
    terms: tuple[tuple[float, Formula], ...] = ()

    def _value(self) -> float:
        return self.constant + sum(factor * term.estimate for factor, term in self.terms)

    def enclosure(self, boxes: Boxes) -> Interval:
        parts = (term.enclosure(boxes).scaled(factor) for factor, term in self.terms)
        return sum(parts, Interval(self.constant, self.constant))

    def trends(self) -> Iterator[tuple[Mean, int]]:
        for factor, term in self.terms:
            yield from ((mean, _sign(factor) * trend) for mean, trend in term.directions.items())

    def tests(self, side: int) -> int:
        if len(self.terms) != 1:
            return super().tests(side)
        ((factor, term),) = self.terms
        return term.tests(side * _sign(factor))

    def joint_method(self, rule: Rule) -> str:
        return self.terms[0][1].joint_method(rule) if len(self.terms) == 1 else super().joint_method(rule)

    def bound(self, side: int, level: float, rule: Rule) -> float:
        if len(self.terms) != 1:
            return super().bound(side, level, rule)
        ((factor, term),) = self.terms
        return self.constant + factor * term.bound(side * _sign(factor), level, rule)

    def _over_staircase(self, side: int, ends: Mapping[Mean, Floats]) -> float:
        if not all(isinstance(term, Mean) for _, term in self.terms):
            return super()._over_staircase(side, ends)
        totals = sum(factor * ends[term] for factor, term in self.terms if isinstance(term, Mean))
        return self.constant + side * float(np.max(side * totals))


@dataclass(frozen=True, eq=False)
class Applied(Formula):
    """An atom of scalar formulas."""

    atom: Atom
    args: tuple[Formula, ...]

    def _facts(self, boxes: Boxes) -> list[Facts]:
        return [Facts((), Curvature.UNKNOWN, arg.enclosure(boxes)) for arg in self.args]

    def _value(self) -> float:
        return self.atom(*(np.array([arg.estimate]) for arg in self.args))[0]

    def enclosure(self, boxes: Boxes) -> Interval:
        return self.atom.range(self._facts(boxes))

    def trends(self) -> Iterator[tuple[Mean, int]]:
        for arg, direction in zip(self.args, self.atom.directions(self._facts({})), strict=True):
            yield from ((mean, direction * trend) for mean, trend in arg.directions.items())


@dataclass(frozen=True, eq=False)
class Largest(Formula):
    """A maximum. From above only the truly largest option can make it wrong, so each gets the whole level."""

    options: tuple[Formula, ...]

    def _value(self) -> float:
        return np.max([option.estimate for option in self.options])

    def enclosure(self, boxes: Boxes) -> Interval:
        ranges = [option.enclosure(boxes) for option in self.options]
        return Interval(max(each.low for each in ranges), max(each.high for each in ranges))

    def trends(self) -> Iterator[tuple[Mean, int]]:
        for option in self.options:
            yield from option.directions.items()

    def tests(self, side: int) -> int:
        return super().tests(side) if side > 0 else sum(option.tests(side) for option in self.options)

    def joint_method(self, rule: Rule) -> str:
        return max(option.joint_method(rule) for option in self.options)

    def bound(self, side: int, level: float, rule: Rule) -> float:
        share = level / max(self.tests(side), 1)
        return max(
            option.bound(side, level if side > 0 else share * max(option.tests(side), 1), rule)
            for option in self.options
        )


def _sign(factor: float) -> int:
    return 1 if factor > 0 else -1

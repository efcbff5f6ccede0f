"""A statistic as a function of means, and how bounds on the means become a bound on the statistic.

A *side* is +1 for an upper bound and -1 for a lower one. Every choice of method and every split of a level is
made from the formula's structure alone, never from the values, so none of them costs any probability.
"""

import enum
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from cslmodel._atoms import ANYTHING, Atom, Curvature, Divide, Facts, Interval

from .._intervals import two_rates
from .._intervals.gaffke import Floats
from .._intervals.means import Evidence, Rate, disc_levels
from .._intervals.methods import Credit
from .._intervals.part_and_whole import PartAndWhole
from .exclusion import Scope, is_within

#: The corners of the unit square, moved just inside it so that a ratio has a value at each.
_CORNERS = np.array([[1e-9, 1e-9, 1 - 1e-9, 1 - 1e-9], [1e-9, 1 - 1e-9, 1e-9, 1 - 1e-9]])


class Joint(enum.Enum):
    """The ways to combine what is known of several means, from the tightest to the widest."""

    ALONE = Credit("")
    TWO_RATES = Credit("Buehler")
    PART_AND_WHOLE = Credit(
        "Buehler-Stouffer",
        "The bound on a group against the whole is this project's own derivation, and is not peer reviewed.",
    )
    DISC = Credit("disc")
    UNION = Credit("union")


@dataclass(frozen=True)
class Rule:
    """What the bounds may assume."""

    are_independent: Callable[[Scope, Scope], bool]
    #: Put normal intervals in place of the valid ones: for planning, never for a verdict.
    approximate: bool = False


Boxes = Mapping["Mean", Interval]
Points = Mapping["Mean", Floats]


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

    def at(self, points: Points) -> Floats:
        """Evaluate the formula where its means take these values, which broadcast; NaN if they do not decide it."""
        return np.array(math.nan)

    def joint(self, rule: Rule) -> Joint:
        """Choose how the bounds on the means are combined."""
        if len(self.directions) < 2:
            return Joint.ALONE
        first, second, *others = self.directions
        if others or not all(trend and mean.suits_disc for mean, trend in self.directions.items()):
            return Joint.UNION
        if self._nesting:
            return Joint.PART_AND_WHOLE
        if not rule.are_independent(first.scope, second.scope):
            return Joint.UNION
        return Joint.TWO_RATES if first.rate and second.rate and self._is_total else Joint.DISC

    def bound(self, side: int, level: float, rule: Rule, window: Interval = ANYTHING) -> float:
        """Find a number that the population's value passes, on this side, with probability at most `level`.

        A caller that takes the largest or the least of several bounds gives the `window` in which this one would
        matter. Outside it the bound is still valid, but may be loose and so quicker to find.
        """
        key = side, level, rule.approximate, window
        if key not in self._bounds:
            self._bounds[key] = self._bound(side, level, rule, window)
        return self._bounds[key]

    @cached_property
    def _bounds(self) -> dict[tuple[int, float, bool, Interval], float]:
        return {}

    def _bound(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        match self.joint(rule):
            case Joint.TWO_RATES | Joint.PART_AND_WHOLE:
                with np.errstate(all="ignore"):
                    return side * self._of_rates(side, level, rule, window.scaled(side))
            case Joint.DISC:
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

    def _of_rates(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        """Bound the side times a formula of two rates from above."""
        first, second = self.directions
        first, second, multiple = self._nesting or (first, second, None)
        assert first.rate and second.rate
        one, other = first.rate.tally, second.rate.tally
        rises = [side * self.directions[mean] > 0 for mean in (first, second)]

        def signed(a: Floats, b: Floats) -> Floats:
            return side * self.at({first: a, second: b})

        if self._nesting:
            nested = PartAndWhole(
                signed, multiple, rises[1], one, (other[0] - one[0], other[1] - one[1]), level
            )
            if rule.approximate:
                return two_rates.normal_bound(nested.value, [one, nested.rest, nested.sizes], level)
            return nested.upper_bound(window)
        if rule.approximate:
            return two_rates.normal_bound(signed, [one, other], level)
        axes = two_rates.axis(*one, rises[0], level), two_rates.axis(*other, rises[1], level)
        return two_rates.upper_bound(signed, *axes, window)

    @cached_property
    def _is_total(self) -> bool:
        """Whether a monotone formula of two rates has a value for all rates between 0 and 1."""
        with np.errstate(all="ignore"):
            return not np.isnan(self.at(dict(zip(self.directions, _CORNERS, strict=True)))).any()

    @cached_property
    def _nesting(self) -> "tuple[Mean, Mean, float | None] | None":
        """A group's rate, that of a whole which contains it, and the `multiple` with which they are compared."""
        for part, whole in (list(self.directions), list(self.directions)[::-1]):
            is_shared = part.rate and whole.rate and part.rate.event == whole.rate.event
            if is_shared and is_within(part.scope, whole.scope) and self._is_total:
                return next(((part, whole, multiple) for multiple in self._multiples(part, whole)), None)
        return None

    def _multiples(self, part: "Mean", whole: "Mean") -> Iterator[float | None]:
        """Yield c if the formula is a function of part - c whole with c > 0, and None if it is one of their ratio."""
        yield from ()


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

    @property
    def rate(self) -> Rate | None:
        return self.evidence if isinstance(self.evidence, Rate) else None

    def ends(self, side: int, levels: Floats, rule: Rule) -> Floats:
        key = (side, rule.approximate, levels.tobytes())
        if key not in self._ends:
            evidence = self.evidence if side > 0 else self.evidence.negated
            self._ends[key] = side * (evidence.roughly if rule.approximate else evidence.upper)(levels)
        return self._ends[key]

    def box(self, low: float, high: float) -> Interval:
        return Interval(max(low, self.evidence.low), min(high, self.evidence.high))

    def _bound(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        return float(self.ends(side, np.array([level]), rule)[0])

    def at(self, points: Points) -> Floats:
        return points[self]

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

    def at(self, points: Points) -> Floats:
        return sum((factor * term.at(points) for factor, term in self.terms), np.array(float(self.constant)))

    def joint(self, rule: Rule) -> Joint:
        return self.terms[0][1].joint(rule) if len(self.terms) == 1 else super().joint(rule)

    def _bound(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        if len(self.terms) != 1:
            return super()._bound(side, level, rule, window)
        ((factor, term),) = self.terms
        window = (window - Interval(self.constant, self.constant)).scaled(1 / factor) if factor else ANYTHING
        return self.constant + factor * term.bound(side * _sign(factor), level, rule, window)

    def _multiples(self, part: Mean, whole: Mean) -> Iterator[float | None]:
        factors = {term: factor for factor, term in self.terms}
        if len(self.terms) == 1:
            yield from self.terms[0][1]._multiples(part, whole)
        elif len(self.terms) == 2 and factors.get(part, 0) * factors.get(whole, 0) < 0:
            yield -factors[whole] / factors[part]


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

    def at(self, points: Points) -> Floats:
        args = np.broadcast_arrays(*(arg.at(points) for arg in self.args))
        return np.reshape(self.atom(*map(np.ravel, args)), args[0].shape).astype(float)

    def _multiples(self, part: Mean, whole: Mean) -> Iterator[float | None]:
        moving = [arg for arg in self.args if arg.directions]
        if len(moving) == 1:
            yield from moving[0]._multiples(part, whole)
        elif isinstance(self.atom, Divide) and all(isinstance(unscaled(arg)[1], Mean) for arg in moving):
            yield None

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

    def at(self, points: Points) -> Floats:
        return reduce(np.maximum, (option.at(points) for option in self.options))

    def joint(self, rule: Rule) -> Joint:
        return max((option.joint(rule) for option in self.options), key=list(Joint).index)

    def _bound(self, side: int, level: float, rule: Rule, window: Interval) -> float:
        share, best = level / max(self.tests(side), 1), -math.inf
        least = max(window.low, self.enclosure({}).low)
        ranked = sorted(self.options, key=lambda each: each.estimate, reverse=True)
        # A plan is for many more rows, and with those the largest option alone gives the lower bound.
        for option in ranked[:1] if rule.approximate and side < 0 else ranked:
            own = level if side > 0 else share * max(option.tests(side), 1)
            best = max(best, option.bound(side, own, rule, Interval(max(least, best), window.high)))
        return best


def unscaled(formula: Formula) -> tuple[float, Formula]:
    """Split a formula into a constant factor and what it multiplies."""
    if isinstance(formula, Combination) and formula.constant == 0 and len(formula.terms) == 1:
        factor, inner = unscaled(formula.terms[0][1])
        return formula.terms[0][0] * factor, inner
    return 1, formula


def _sign(factor: float) -> int:
    return 1 if factor > 0 else -1

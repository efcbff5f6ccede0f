"""The operators + - * / and **."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .base import Atom
from .facts import Curvature, Facts, Interval, Shape, times


class _Additive(Atom):
    bend, steepest, precedence = Curvature.AFFINE, 1, 5

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return self.value(*args)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return self.value(*(arg.range for arg in facts))


class Add(_Additive):
    name, text, direction = "add", "{0} + {1}", 1

    def value(self, a: Array, b: Array) -> Array:
        return a + b


class Subtract(_Additive):
    name, text = "subtract", "{0} - {1}"

    def value(self, a: Array, b: Array) -> Array:
        return a - b

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return 1, -1


class Negate(_Additive):
    name, text, direction, precedence = "negate", "-{0}", -1, 7

    def value(self, x: Array) -> Array:
        return -x


class Multiply(Atom):
    name, text, precedence, twin = "multiply", "{0} * {1}", 6, "multiply"

    def value(self, a: Array, b: Array) -> Array:
        return a * b

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.AFFINE if any(arg.constant for arg in facts) else Curvature.UNKNOWN

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return facts[1].range.sign, facts[0].range.sign

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range * facts[1].range

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return facts[1].range.size, facts[0].range.size


class Divide(Atom):
    name, text, precedence, singular = "divide", "{0} / {1}", 6, True

    def value(self, a: Array, b: Array) -> Array:
        return a / b

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        a, b = args
        return cp.multiply(a, 1 / b if facts[1].constant else cp.inv_pos(b))

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        a, b = facts
        if b.constant:
            return Curvature.AFFINE
        if a.constant and b.range.sign > 0:
            return Curvature.of(convex=a.range.sign > 0, concave=a.range.sign < 0)
        return Curvature.UNKNOWN

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        a, b = facts
        return b.range.sign, -a.range.sign * abs(b.range.sign)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range * facts[1].range.inverse()

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        inverse = facts[1].range.inverse().size
        return inverse, times(facts[0].range.size, inverse * inverse)


@dataclass(frozen=True)
class Power(Atom):
    """A constant power. A fractional one is defined for nonnegative bases alone."""

    exponent: float
    name, text, precedence = "power", "{0} ** {self.exponent:g}", 8
    formula, distance = "{0} ^{self.exponent:g}", True

    @property
    def degree(self) -> float:
        return self.exponent

    @property
    def singular(self) -> bool:
        return self.exponent < 1

    @property
    def even(self) -> bool:
        return self.exponent > 0 and self.exponent % 2 == 0

    def value(self, x: Array) -> Array:
        return x**self.exponent

    def baseline(self, labels: Array, shape: Shape) -> float | None:
        return float(labels.var()) if self.exponent == 2 else None

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        p = self.exponent
        return x**p, p * x ** (p - 1), p * (p - 1) * x ** (p - 2)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        base = cp.abs(args[0]) if self.even and self.exponent > 2 else args[0]
        return cp.power(base, self.exponent, approx=is_simple(self.exponent))

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        if 0 < self.exponent < 1:
            return Curvature.CONCAVE
        if facts[0].range.sign > 0 or self.even or self.exponent % 1:
            return Curvature.CONVEX
        return Curvature.UNKNOWN

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        sign = facts[0].range.sign
        if self.exponent < 0:
            return [-1]
        if self.exponent < 1:
            return [1]
        return [sign if self.even else max(sign, 0)]

    def range(self, facts: Sequence[Facts]) -> Interval:
        return _powers(facts[0].range, self.exponent)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        if self.exponent < 1 and abs(facts[0].range).low == 0:
            return [math.inf]
        return [abs(self.exponent) * _powers(facts[0].range, self.exponent - 1).size]


def is_simple(*exponents: float) -> bool:
    """Whether they are fractions of one small denominator, for which second-order cones are exact and sturdier."""
    return any(all(round(each * n) / n == each for each in exponents) for n in range(1, 65))


def _powers(base: Interval, exponent: float) -> Interval:
    if exponent % 2 == 0:
        base = abs(base)
    elif exponent % 1:
        base = Interval(max(base.low, 0), max(base.high, 0))
    rising = base.through(lambda x: np.power(x, abs(exponent)))
    return rising if exponent > 0 else rising.inverse()

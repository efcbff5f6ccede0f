"""Functions that act on each entry alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, mirrored, namespace, sigmoid, softplus
from .base import Atom
from .facts import Curvature, Facts, Interval, Shape


class _Increasing(Atom):
    direction, steepest = 1, 1.0

    def range(self, facts: Sequence[Facts]) -> Interval:
        with np.errstate(all="ignore"):
            return Interval(*self.value(*(np.array([arg.range.low, arg.range.high]) for arg in facts)))


class Exp(_Increasing):
    name, twin, bend = "exp", "exp", Curvature.CONVEX

    def value(self, x: Array) -> Array:
        return namespace(x).exp(x)

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        value = np.exp(x)
        return value, value, value

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [self.range(facts).high]


class Log(_Increasing):
    name, twin, bend = "log", "log", Curvature.CONCAVE
    singular = True

    def value(self, x: Array) -> Array:
        return namespace(x).log(x)

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        return np.log(x), 1 / x, -1 / x**2

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [facts[0].range.inverse().size]


class Sigmoid(_Increasing):
    name, formula, probability, steepest = "sigmoid", r"\sigma({0})", True, 0.25

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        p, q = sigmoid(x), sigmoid(-x)
        return p, p * q, p * q * (q - p)


class Logit(_Increasing):
    name, singular = "logit", True

    def value(self, p: Array) -> Array:
        return namespace(p).log(p) - namespace(p).log1p(-p)

    def derivatives(self, p: Array) -> tuple[Array, Array, Array]:
        return self.value(p), 1 / (p * (1 - p)), (2 * p - 1) / (p * (1 - p)) ** 2

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        edge = min(facts[0].range.low, 1 - facts[0].range.high)
        return [1 / (edge * (1 - edge)) if edge > 0 else math.inf]


class Softplus(_Increasing):
    name, twin, bend = "softplus", "logistic", Curvature.CONVEX

    def value(self, x: Array) -> Array:
        return softplus(x)

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        # One exponential serves all three, and each is accurate in both tails.
        tail = np.exp(-np.abs(x))
        value = np.log1p(tail)
        value += np.maximum(x, 0.0)
        larger = 1.0 / (1.0 + tail)
        slope = np.maximum(tail, x >= 0)
        slope *= larger
        tail *= larger
        tail *= larger
        return value, slope, tail


class Relu(_Increasing):
    name, twin, bend, degree = "relu", "pos", Curvature.CONVEX, 1

    def value(self, x: Array) -> Array:
        return namespace(x).clip(x, 0, None)


class Maximum(_Increasing):
    name, twin, bend, formula = "maximum", "maximum", Curvature.CONVEX, "max({0}, {1})"
    degree = 1

    def value(self, a: Array, b: Array) -> Array:
        return namespace(a).maximum(a, b)


class Minimum(_Increasing):
    name, twin, bend, formula = "minimum", "minimum", Curvature.CONCAVE, "min({0}, {1})"
    degree = 1

    def value(self, a: Array, b: Array) -> Array:
        return namespace(a).minimum(a, b)


@dataclass(frozen=True)
class Clip(_Increasing):
    low: float
    high: float
    name, text = "clip", "clip({0}, {self.low:g}, {self.high:g})"

    def value(self, x: Array) -> Array:
        return namespace(x).clip(x, self.low, self.high)

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        inside = facts[0].range
        return Curvature.of(convex=inside.high <= self.high, concave=inside.low >= self.low)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        x, inside = args[0], facts[0].range
        if inside.low < self.low:
            return cp.maximum(x, self.low)
        return cp.minimum(x, self.high) if inside.high > self.high else x


class XLogX(Atom):
    """x log(x), which is 0 at 0 and least at 1 / e."""

    name, bend, singular = "xlogx", Curvature.CONVEX, True

    def value(self, x: Array) -> Array:
        xp, x = namespace(x), mirrored(x, most=math.exp(-2))  # where the slope is -1
        return x * xp.log(xp.where(x == 0, 1, x))

    def derivatives(self, x: Array) -> tuple[Array, Array, Array]:
        return self.value(x), np.log(x) + 1, 1 / x

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return -cp.entr(args[0])

    def range(self, facts: Sequence[Facts]) -> Interval:
        low, high = np.maximum([facts[0].range.low, facts[0].range.high], 0)
        values = self.value(np.array([low, high, np.clip(1 / math.e, low, high)]))
        return Interval(values.min(), values.max())

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [facts[0].range.through(lambda x: np.log(x) + 1).size]


class _Even(Atom):
    """A convex function that is symmetric about 0."""

    bend, even, distance = Curvature.CONVEX, True, True

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return [facts[0].range.sign]

    def range(self, facts: Sequence[Facts]) -> Interval:
        return abs(facts[0].range).through(self.value)


class Abs(_Even):
    name, twin, formula, degree, steepest = "abs", "abs", r"\vert {0} \vert", 1, 1

    def value(self, x: Array) -> Array:
        return abs(x)

    def baseline(self, labels: Array, shape: Shape) -> float:
        return float(np.abs(labels - np.median(labels)).mean())


@dataclass(frozen=True)
class Huber(_Even):
    """x^2 / 2 up to the threshold, and linear beyond it."""

    threshold: float
    name, text = "huber", "huber({0}, {self.threshold:g})"

    def value(self, x: Array) -> Array:
        inner = namespace(x).clip(x, -self.threshold, self.threshold)
        return inner * (x - inner / 2)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.huber(args[0], self.threshold) / 2

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [min(self.threshold, facts[0].range.size)]

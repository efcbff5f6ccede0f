"""The nonlinear functions that formulas are built from, each with its first two derivatives.

Kinks and steps have no useful second derivative, so they stand behind a smooth function of a given width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from cslmodel._atoms import Atom, Log, Softplus

from ..arrays import Array, Values

#: Of a kink's width. A norm's dual is divided by the norm, which is taken to be at least this, so never 0.
_LEAST_LENGTH = 1e-3


class Expansion(NamedTuple):
    """A function's value and its slope in each argument.

    `curvatures()` gives the second derivatives by pair of arguments `(a, b)`, `a <= b`; most
    evaluations never need them.
    """

    value: Values
    slopes: Sequence[Values]
    curvatures: Callable[[], dict[tuple[int, int], Values]]


Smooth: TypeAlias = Callable[..., Expansion]


def identity(u: Values) -> Expansion:
    return Expansion(u, (1.0,), dict)


def positive_side(u: Values) -> Expansion:
    """The identity, with no value below 0, so that a step across a pole is refused."""
    return Expansion(np.where(u < 0, np.nan, u), (1.0,), dict)


def product(a: Values, b: Values) -> Expansion:
    return Expansion(a * b, (b, a), lambda: {(0, 1): 1.0})


def square(u: Values) -> Expansion:
    return Expansion(u * u, (2.0 * u,), lambda: {(0, 0): 2.0})


def reciprocal(u: Values) -> Expansion:
    value = 1.0 / u
    return Expansion(value, (-value * value,), lambda: {(0, 0): 2.0 * value**3})


def sigmoid(u: Values, width: float = 1.0) -> Expansion:
    half = 0.5 * np.tanh(u * (0.5 / width))
    slope = (0.25 - half * half) / width
    return Expansion(0.5 + half, (slope,), lambda: {(0, 0): slope * half * (-2.0 / width)})


def log_sum_exp(*scores: Values) -> Expansion:
    stacked = np.stack(np.broadcast_arrays(*scores))
    top = stacked.max(axis=0)
    shares = np.exp(stacked - top)
    total = shares.sum(axis=0)
    shares /= total

    def curvatures() -> dict[tuple[int, int], Values]:
        count = len(shares)
        bends = {(a, b): -shares[a] * shares[b] for a in range(count) for b in range(a + 1, count)}
        # As p (1 - p), a sure class would round to no curvature, and leave the matrix indefinite.
        return bends | {
            (a, a): shares[a] * (shares[:a].sum(0) + shares[a + 1 :].sum(0)) for a in range(count)
        }

    return Expansion(top + np.log(total), list(shares), curvatures)


@dataclass(frozen=True)
class OfAtom:
    """A smooth atom, which knows its own derivatives. Any arguments after the first are data."""

    atom: Atom

    def __call__(self, u: Values, *data: Values) -> Expansion:
        value, slope, curvature = self.atom.derivatives(u, *data)
        return Expansion(value, (slope, *[0.0] * len(data)), lambda: {(0, 0): curvature})


softplus = OfAtom(Softplus())


@dataclass(frozen=True)
class Step:
    """The indicator of `u > 0`, or of `u >= 0`. A sigmoid stands in for it."""

    strict: bool

    def margin(self, *arguments: Values) -> Values:
        """The distance of each row from changing sides."""
        return arguments[0]

    def exact(self, *arguments: Values) -> Values:
        return arguments[0] > 0 if self.strict else arguments[0] >= 0

    def expand(self, arguments: Sequence[Values], width: float) -> Expansion:
        return sigmoid(arguments[0], width)


@dataclass(frozen=True, eq=False)
class Winner(Step):
    """The indicator that the first largest score is the one at `label`. Its softmax stands in for it."""

    label: Values
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def margin(self, *arguments: Values) -> Values:
        ordered = np.sort(np.broadcast_arrays(*arguments), axis=0)
        return ordered[-1] - ordered[-2]

    def exact(self, *arguments: Values) -> Values:
        return np.argmax(np.broadcast_arrays(*arguments), axis=0) == self.label

    def expand(self, arguments: Sequence[Values], width: float) -> Expansion:
        softmax = log_sum_exp(*(score / width for score in arguments))
        hits = [self.label == k for k in range(len(arguments))]
        value = sum(share * hit for share, hit in zip(softmax.slopes, hits, strict=True))
        misses = [hit - share for share, hit in zip(softmax.slopes, hits, strict=True)]

        def curvatures() -> dict[tuple[int, int], Values]:
            bends = softmax.curvatures().items()
            return {(a, b): value * (misses[a] * misses[b] - bend) / width**2 for (a, b), bend in bends}

        return Expansion(value, [value * miss / width for miss in misses], curvatures)


@dataclass(frozen=True)
class Absolute:
    """`|u|`, behind `r = sqrt(u**2 + width**2)`.

    The curvature of `r` is `(1 - slope * u / r) / r`. Newton's method overshoots on it from more than a
    width away. It does not when `slope` is a dual variable with a Newton step of its own (Chan, Golub
    and Mulet's method for total variation), so every kink takes such a `dual`.
    """

    def size(self, u: Values) -> Values:
        """The signed distance from the kink."""
        return u

    def radius(self, u: Values, width: float) -> Values:
        """The distance over which the curvature stays about the same."""
        return np.sqrt(u * u + width * width)

    def exact(self, u: Values) -> Expansion:
        return Expansion(np.abs(u), (np.sign(u),), dict)

    def expand(self, u: Values, width: float, dual: Array | None) -> Expansion:
        radius = self.radius(u, width)
        slope = u / radius
        lagged = slope if dual is None else dual
        return Expansion(radius, (slope,), lambda: {(0, 0): (1.0 - lagged * slope) / radius})

    def next_dual(self, u: Values, moved: Values, width: float, dual: Array | None) -> Array:
        """The dual after a Newton step that takes the argument from `u` to `moved`."""
        radius, size = self.radius(u, width), self.size(u)
        slope = size / radius
        lagged = slope if dual is None else dual
        return np.clip(slope + (1.0 - lagged * slope) * (self.size(moved) - size) / radius, -1.0, 1.0)

    def error(self, u: Values, width: float) -> Values:
        """How far the stand-in lies above `slope * u`, which is nowhere above the function."""
        return width * width / self.radius(u, width)


@dataclass(frozen=True)
class Length(Absolute):
    """`sqrt(u)` where `u` is a sum of squares: the Euclidean norm, whose kink is at the zero vector."""

    def size(self, u: Values) -> Values:
        return np.sqrt(u)

    def radius(self, u: Values, width: float) -> Values:
        return np.sqrt(u + width * width)

    def exact(self, u: Values) -> Expansion:
        length = np.sqrt(u)
        return Expansion(length, (0.5 / np.where(u > 0, length, np.inf),), dict)

    def expand(self, u: Values, width: float, dual: Array | None) -> Expansion:
        radius = self.radius(u, width)
        lag = (
            1.0
            if dual is None
            else np.maximum(dual, 0.0) * radius / np.maximum(np.sqrt(u), _LEAST_LENGTH * width)
        )
        return Expansion(radius, (0.5 / radius,), lambda: {(0, 0): -0.25 * lag / radius**3})


@dataclass(frozen=True)
class Huber(Absolute):
    """`u**2 / 2` up to `threshold` and linear beyond. It needs no stand-in, but it gains from a dual."""

    threshold: float

    def radius(self, u: Values, width: float) -> Values:
        return np.maximum(np.abs(u), self.threshold)

    def exact(self, u: Values) -> Expansion:
        return self.expand(u, 0.0, None)

    def _bend(self, u: Values, dual: Array | None) -> Values:
        outside = 0.0 if dual is None else 1.0 - dual * np.sign(u)
        return np.where(np.abs(u) <= self.threshold, 1.0, outside) / self.radius(u, 0.0)

    def expand(self, u: Values, width: float, dual: Array | None) -> Expansion:
        slope = np.clip(u, -self.threshold, self.threshold)
        value = slope * (u - 0.5 * slope)
        return Expansion(value, (slope,), lambda: {(0, 0): self.threshold * self._bend(u, dual)})

    def next_dual(self, u: Values, moved: Values, width: float, dual: Array | None) -> Array:
        return np.clip(u / self.radius(u, width) + self._bend(u, dual) * (moved - u), -1.0, 1.0)

    def error(self, u: Values, width: float) -> Values:
        return 0.0


Function: TypeAlias = Smooth | Step | Absolute


def is_scale_free(function: Function) -> bool:
    """Whether a function looks alike at every scale, where an exponential turns within a unit or so."""
    if isinstance(function, OfAtom):
        return function.atom.degree is not None or isinstance(function.atom, Log)
    return function is not log_sum_exp

"""The deviance of counts and amounts, and the check on what weighs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, namespace
from .base import Atom
from .facts import Curvature, Facts, Interval, Shape


@dataclass(frozen=True)
class Tweedie(Atom):
    """`exposure * d(y / exposure, exp(score))`, where d is the unit deviance of the variance `mean ** power`."""

    power: float
    name, label, loss, span = "tweedie_loss", 1, True, Interval(0, math.inf)
    text = "tweedie_loss({0}, {1}, {self.power:g}, exposure={2})"
    advice = "is convex only in an affine score, for a power from 1 to 2"

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        if self.power < 2:
            return (
                labels < 0,
                "A count or an amount cannot be negative. Mend those rows, or use a squared error.",
            )
        return (
            labels <= 0,
            "From power 2 on, amounts are above 0. To allow zeros, use a power between 1 and 2.",
        )

    def value(self, score: Array, y: Array, exposure: Array) -> Array:
        xp, p = namespace(score), self.power
        is_zero = y == 0
        rate = xp.where(is_zero, 1, y / exposure)
        # In the log of the ratio of the mean to the rate, nothing large cancels, even for a power close to 1 or 2.
        gap = score - xp.log(rate)
        half = rate ** (2 - p) * (_growth(xp, 2 - p, gap) - _growth(xp, 1 - p, gap))
        return 2 * exposure * (xp.where(is_zero, xp.exp((2 - p) * score) / (2 - p), half) if p < 2 else half)

    def derivatives(self, score: Array, y: Array, exposure: Array) -> tuple[Array, Array, Array]:
        p = self.power
        rising, falling = 2 * exposure * np.exp((2 - p) * score), 2 * y * np.exp((1 - p) * score)
        return self.value(score, y, exposure), rising - falling, (2 - p) * rising + (p - 1) * falling

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        (score, y, exposure), p = args, self.power
        # The cones are centred on the best constant, so that their entries are near 1 in any units.
        centre = np.full(y.shape, math.log(y.sum() / exposure.sum() or 1))
        total = self.value(centre, y, exposure)
        for rate, weight in ((2 - p, 2 * exposure), (1 - p, -2 * y)):
            weight, step = weight * np.exp(rate * centre), score - centre
            total = total + (
                cp.multiply(weight / rate, cp.exp(rate * step) - 1) if rate else cp.multiply(weight, step)
            )
        return total

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        is_convex = self.power <= 2 and all(arg.constant for arg in facts[1:])
        return Curvature.CONVEX if is_convex else Curvature.UNKNOWN


def _growth(xp: Any, rate: float, x: Array) -> Array:
    """(exp(rate x) - 1) / rate, which is x at a rate of 0."""
    return xp.expm1(rate * x) / rate if rate else x


@dataclass(frozen=True)
class AsWeight(Atom):
    """A column used as a weight or an exposure, which it is once its values are checked."""

    is_exposure: bool
    name, text, label = "weight", "{0}", 0

    def value(self, x: Array) -> Array:
        return x

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        if self.is_exposure:
            return (
                labels <= 0,
                "An exposure is above 0, such as the years insured. Drop the rows that have none.",
            )
        return labels < 0, "A weight cannot be negative."

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.through(lambda x: np.maximum(x, 0))

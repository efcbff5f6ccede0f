"""What is known about a value without computing it: its shape, curvature and range."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, ...]


class Curvature(enum.Enum):
    """How a value depends on the trained parameters."""

    CONSTANT = "constant"
    AFFINE = "affine"
    CONVEX = "convex"
    CONCAVE = "concave"
    UNKNOWN = "unknown"

    @property
    def affine(self) -> bool:
        return self in (Curvature.CONSTANT, Curvature.AFFINE)

    @property
    def convex(self) -> bool:
        return self.affine or self is Curvature.CONVEX

    @property
    def concave(self) -> bool:
        return self.affine or self is Curvature.CONCAVE

    @staticmethod
    def of(*, convex: bool, concave: bool) -> Curvature:
        if convex:
            return Curvature.AFFINE if concave else Curvature.CONVEX
        return Curvature.CONCAVE if concave else Curvature.UNKNOWN


@dataclass(frozen=True)
class Interval:
    """A closed range that holds every entry of a value. An end that is not a number is infinite."""

    low: float
    high: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", -math.inf if math.isnan(self.low) else float(self.low))
        object.__setattr__(self, "high", math.inf if math.isnan(self.high) else float(self.high))

    @property
    def sign(self) -> int:
        """1 if nothing in it is negative, -1 if nothing is positive, else 0."""
        return 1 if self.low >= 0 else -1 if self.high <= 0 else 0

    @property
    def size(self) -> float:
        """The largest absolute value."""
        return max(abs(self.low), abs(self.high))

    @property
    def width(self) -> float:
        return self.high - self.low if self.bounded else math.inf

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.size)

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        ends = [times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(ends), max(ends))

    def __abs__(self) -> Interval:
        return Interval(max(self.low, -self.high, 0), self.size)

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: Interval) -> Interval:
        """The overlap, or one point if there is none."""
        low = max(self.low, other.low)
        return Interval(low, max(low, min(self.high, other.high)))

    def scaled(self, factor: float) -> Interval:
        return self * Interval(factor, factor)

    def inverse(self) -> Interval:
        if self.sign == 0 or self.size == 0:
            return ANYTHING
        if self.sign < 0:
            return -(-self).inverse()
        return Interval(1 / self.high, 1 / self.low if self.low else math.inf)

    def through(self, increasing: Callable[[Any], Any]) -> Interval:
        """The image under an increasing function."""
        with np.errstate(all="ignore"):
            return Interval(*increasing(np.array([self.low, self.high])))


ANYTHING = Interval(-math.inf, math.inf)
UNIT = Interval(0, 1)


def times(a: float, b: float) -> float:
    """A product in which zero beats infinity, as it does for bounds."""
    return a * b if a and b else 0.0


@dataclass(frozen=True)
class Facts:
    """What an atom may ask about one of its arguments."""

    shape: Shape
    curvature: Curvature
    range: Interval

    @property
    def constant(self) -> bool:
        return self.curvature is Curvature.CONSTANT

    @property
    def size(self) -> int:
        return math.prod(self.shape)

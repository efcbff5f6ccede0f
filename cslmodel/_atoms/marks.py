"""Marks on an expression, which leave its value as it is. Simplification takes them all off."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .arrays import Array, mirrored
from .base import Atom
from .facts import Curvature, Facts, Interval


@dataclass(frozen=True)
class Named(Atom):
    """A statistic's definition, followed by the mean of each operand, which only says how it prints.

    Simplification replaces it by the definition, so no backend and no certificate ever meets it.
    """

    title: str
    settings: tuple[float, ...] = ()
    name, elementwise = "named", False

    def value(self, definition: Array, *_: Array) -> Array:
        return definition


@dataclass(frozen=True)
class Nonnegative(Atom):
    """A value that the constraints keep from being negative, so that the backends may ignore where it is."""

    #: What reads it has a pole at 0, which no solver may cross. Otherwise its positive part stands in for it.
    is_pole: bool
    name, text, direction, span = "nonnegative", "({0})", 1, Interval(0, math.inf)

    def value(self, x: Array) -> Array:
        return mirrored(x, most=None if self.is_pole else 0)

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.AFFINE if self.is_pole else Curvature.CONVEX

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return args[0] if self.is_pole else cp.pos(args[0])  # CVXPY's negative powers have that domain


@dataclass(frozen=True, eq=False)
class Quadratic(Atom):
    """A sum of products that equals `theta @ matrix @ theta + slope @ theta` plus a constant.

    The arguments are the sum and then the parts of theta. Each array has a first axis over groups and entries.
    """

    matrices: Array
    slopes: Array
    #: The definiteness of all the matrices, which is not 0.
    sign: int
    name, text, elementwise = "quadratic", "({0})", False
    __eq__, __hash__ = object.__eq__, object.__hash__

    def value(self, written: Array, *_: Array) -> Array:
        return written

    def curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.CONVEX if self.sign > 0 else Curvature.CONCAVE

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [1] + [0] * (len(facts) - 1)

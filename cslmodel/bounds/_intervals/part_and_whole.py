"""An exact upper bound on a group's rate against that of a whole which contains it. The derivation is our own.

With the group's rate a, the others' rate b and the group's share s, the whole has the rate w = s a + (1 - s) b.
Given the group's size, `two_rates` has an exact p-value for (a, b), and the size has an exact one for s. As
z-scores they are at most two independent standard normals, so for any constant tau >= 0

    Z(a, b) + tau Z(s) <= z sqrt(1 + tau^2)

holds at the truth but for the chance that z stands for. The best tau is the ratio of the two parts' standard errors.
It is computed from the hypothesised a, b and s, and never from the counts, so at the truth it is a constant.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cslmodel._atoms import Interval

from .._planning import z_score
from .gaffke import Floats
from .two_rates import CELLS, COARSE, FOR_THE_BOX, Axis, Function, axis, p_values, resolutions

#: The cells along the share. It moves the value less than the rates do, so it needs fewer.
SHARE_CELLS = 80
#: Past this weight on the share a larger one gains under 5%, and it would grow without end as a rate nears 0.
_MOST_TAU = 3.0
#: It stands for an infinite z-score, so that a weight of 0 can multiply it.
_LARGEST_Z = 40.0

#: The indices of the first cell of some cubes, along a, b and s.
Cubes = NDArray[np.intp]
_HALVES = np.array(list(itertools.product((0, 1), repeat=3)))


@dataclass(frozen=True)
class PartAndWhole:
    """A function of (a, w) that is monotone in a - `multiple` w, or in a / w if there is no `multiple`."""

    function: Function
    multiple: float | None
    rises_with_whole: bool
    #: Events and rows, in the group and outside it.
    part: tuple[int, int]
    rest: tuple[int, int]
    level: float

    def value(self, a: Floats, b: Floats, share: Floats | float) -> Floats:
        return self.function(a, share * a + (1 - share) * b)

    @property
    def sizes(self) -> tuple[int, int]:
        """The group's rows, and the whole's."""
        return self.part[1], self.part[1] + self.rest[1]

    def upper_bound(self, window: Interval) -> float:
        """Bound the function from above. A bound outside the window is valid but may be loose."""

        def at_observed_share(a: Floats, b: Floats) -> Floats:
            return self.value(a, b, self.sizes[0] / max(self.sizes[1], 1))

        bound = float(self._largest(np.zeros((1, 3), dtype=np.intp), CELLS)[0])
        for resolution in resolutions(at_observed_share, *self._axes, window):
            if bound <= window.low:
                break
            bound = self._search(p_values(at_observed_share, *self._axes, resolution), resolution.stride)
        return bound

    @cached_property
    def _axes(self) -> tuple[Axis, Axis]:
        # Where the multiple times the share is above 1, the group moves the whole's term more than its own.
        is_outweighed = (self.multiple or 0) * self.sizes[0] > self.sizes[1]
        part = axis(*self.part, self.rises_with_whole == is_outweighed, self.level, 3)
        return part, axis(*self.rest, self.rises_with_whole, self.level, 3)

    @cached_property
    def _shares(self) -> Floats:
        box = axis(*self.sizes, True, self.level, 3).rates
        return np.linspace(box[0], box[-1], SHARE_CELLS + 1)

    @cached_property
    def _share_scores(self) -> tuple[Floats, Floats]:
        """At each edge, the z-scores against a share that is so high, and against one that is so low."""
        from scipy.stats import binom

        inside, rows = self.sizes
        return _scores(binom.cdf(inside, rows, self._shares)), _scores(
            binom.sf(inside - 1, rows, self._shares)
        )

    def _search(self, p_values: Floats, stride: int) -> float:
        """Find the largest value on the cells that pass, by halving the cubes that might hold a larger one."""
        size, best = COARSE.stride, -math.inf
        cubes = np.mgrid[:CELLS:size, :CELLS:size, :SHARE_CELLS:size].reshape(3, -1).T
        while True:
            cubes = cubes[self._passes(cubes, size, p_values, stride)]
            values = self._largest(cubes, size)
            if size == stride or not len(cubes):
                # At a level near 1 no cell may be left, and then any answer is valid.
                least = self._largest(np.zeros((1, 3), dtype=np.intp), 1)[0]
                found = values.max(initial=best)
                return float(found if found > -math.inf else least)
            firsts = cubes[self._passes(cubes, stride, p_values, stride)]
            best, size = self._largest(firsts, stride).max(initial=best), size // 2
            cubes = (cubes[values > best, None] + size * _HALVES).reshape(-1, 3)
            cubes = cubes[cubes[:, 2] < SHARE_CELLS]

    def _edges(self, cubes: Cubes, size: int) -> list[Floats]:
        """Give each cube's two edges along a, b and s."""
        grids = (*(each.rates for each in self._axes), self._shares)
        return [
            grid.take([start, start + size], mode="clip") for grid, start in zip(grids, cubes.T, strict=True)
        ]

    def _largest(self, cubes: Cubes, size: int) -> Floats:
        """The value is monotone in each of a, b and s alone, so on a cube it is largest at a corner."""
        a, b, share = self._edges(cubes, size)
        corners = self.value(a[:, None, None], b[:, None], share)
        largest = np.fmax.reduce(corners.reshape(8, len(cubes)))
        return np.where(np.isnan(largest), math.inf, largest)

    def _passes(self, cubes: Cubes, size: int, p_values: Floats, stride: int) -> NDArray[np.bool_]:
        """Whether some point of each cube may pass. The limit is convex in tau, so tau's ends decide."""
        a, b, share = (_ordered(each) for each in self._edges(cubes, size))
        gaps = (
            a - b[::-1] if self.rises_with_whole else b - a[::-1]
        )  # where positive, a larger share raises it
        per_gap = self._tau_per_gap(a, b, share)
        of_rates = _scores(p_values[cubes[:, 0] // stride, cubes[:, 1] // stride])
        too_high, too_low = self._share_scores
        z, passes = z_score(self.level * (1 - FOR_THE_BOX)), np.zeros(len(cubes), dtype=bool)
        for gap, of_share in (
            (gaps, too_high[cubes[:, 2]]),
            (-gaps[::-1], too_low.take(cubes[:, 2] + size, mode="clip")),
        ):
            taus = np.maximum(gap, 0) * per_gap
            taus = np.minimum(
                [np.fmax(taus[0], 0), np.fmin(taus[1], _MOST_TAU)], _MOST_TAU
            )  # NaN is either end
            # Under a negative z the limit would be concave, so it is raised to a line.
            roots = np.sqrt(1 + taus**2) if z >= 0 else 1
            passes |= (gap[1] >= 0) & (of_rates + taus * of_share <= z * roots).any(axis=0)
        return passes

    def _tau_per_gap(self, a: Floats, b: Floats, share: Floats) -> Floats:
        """Enclose tau / |a - b|. Each argument, and the result, is a row of lower ends over a row of upper ends.

        For the multiple c, which for a ratio is the ratio itself, tau is c |a - b| sqrt(s (1 - s) / V), with
        V = (1 - c s)^2 a (1 - a) / s + c^2 (1 - s) b (1 - b).
        """
        rest = 1 - share[::-1]
        c = np.full((2, 1), self.multiple) if self.multiple else a / (share * a + rest * b)[::-1]
        own = 1 - (c * share)[::-1]
        squares = np.array([np.clip(0, own[0], own[1]) ** 2, np.maximum(own[0] ** 2, own[1] ** 2)])
        variance = squares * _variances(a) / share[::-1] + c**2 * rest * _variances(b)
        return c * np.sqrt(_variances(share) / variance[::-1])


def _ordered(ends: Floats) -> Floats:
    return np.array([np.minimum(*ends), np.maximum(*ends)])


def _variances(rates: Floats) -> Floats:
    """Enclose p (1 - p)."""
    middle = np.clip(0.5, rates[0], rates[1])
    return np.array([np.minimum(*(rates * (1 - rates))), middle * (1 - middle)])


def _scores(p_values: Floats) -> Floats:
    from scipy.special import ndtri

    return np.clip(-ndtri(np.minimum(p_values, 1)), -_LARGEST_Z, _LARGEST_Z)

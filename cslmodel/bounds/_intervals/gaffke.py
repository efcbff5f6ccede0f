"""Quantiles of M = sum D_j v_j, with D uniform on the simplex: the computation behind Gaffke's bound.

M has a B-spline density with the values v as knots. That gives its tail exactly for a few values; for many,
the tail is a contour integral whose cost does not depend on their number, after one linear pass.

The density is log-concave, so every tangent to log Pr[M > u] lies above it. Quantiles are read off tangents,
and therefore err upwards, to the safe side, however early the search stops.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import NDArray

from .._planning import z_score

Floats = NDArray[np.float64]
# At a point u: Pr[M > u] and the density. Both may be 0 where the tail is under `_NEGLIGIBLE`.
Tail = Callable[[float], tuple[float, float]]

#: The tails are accurate to about 1e-15, so a smaller level could not be met.
SMALLEST_LEVEL = 1e-12
#: A tail under this is taken for 0. It is far under any level.
_NEGLIGIBLE = 1e-24
#: Past so many values the spline, whose cost is quadratic, is slower than the contour.
_MOST_FOR_SPLINE = 160
#: The farthest values that `_condensed` keeps, and the Chebyshev points that stand for the rest.
_KEPT, _NODES = 96, 24
#: The most tangents that one call finds. More levels than this share them.
_ANCHORS = 7
#: How near a tangent's log-tail must be to its level's: for a level of its own, and for one that others share.
_OWN_TOLERANCE, _SHARED_TOLERANCE = 1e-4, 0.2
#: The contour ends where the integrand has fallen by this many nats, which is to rounding.
_DEPTH = 32
_GAUSS_POINTS, _GAUSS_WEIGHTS = legendre.leggauss(10)


class DirichletMean:
    """The distribution of M, for sorted values that are not all equal."""

    def __init__(self, values: Floats) -> None:
        self._centre = float(values.mean())
        self._scale = float(values[-1] - values[0])
        self._values = (values - self._centre) / self._scale

    @cached_property
    def _tail(self) -> Tail:
        return (spline_tail if len(self._values) <= _MOST_FOR_SPLINE else contour_tail)(self._values)

    def chance_above(self, point: float) -> float:
        """Pr[M > point], for a point between the least value and the largest."""
        return self._tail((point - self._centre) / self._scale)[0]

    def exceeded_with(self, levels: Floats) -> Floats:
        """The points that M exceeds with these probabilities, none of them under `SMALLEST_LEVEL`.

        A few levels are each met to about 1e-9 of M's deviation. Many share tangents, for about 1% of it.
        """
        anchors, tolerance = np.unique(levels), _OWN_TOLERANCE
        if len(anchors) > _ANCHORS:
            scores = np.linspace(z_score(anchors[0]), z_score(anchors[-1]), _ANCHORS)
            anchors, tolerance = (
                np.array([math.erfc(z / math.sqrt(2)) / 2 for z in scores]),
                _SHARED_TOLERANCE,
            )
        deviation = math.sqrt(np.mean(self._values**2) / (len(self._values) + 1))
        bounds = np.full(len(levels), self._values[-1])
        offset = 0.0
        for level in anchors[::-1]:
            normal = deviation * z_score(level)
            point, log_tail, slope = self._tangent(level, normal + offset, tolerance)
            bounds = np.minimum(bounds, point + (np.log(levels) - log_tail) / slope)
            offset = point - normal
        return self._centre + self._scale * bounds

    def _tangent(self, level: float, point: float, tolerance: float) -> tuple[float, float, float]:
        """Find a point where the log-tail is near log(level), with its value and slope there, by Newton's method."""
        low, high = self._values[0], self._values[-1]
        tangent = (high, 0.0, -math.inf)  # true of any M, should no point give a better one
        for _ in range(100):
            if not low < point < high:
                point = (low + high) / 2
            tail, density = self._tail(point)
            low, high = (point, high) if tail > level else (low, point)
            if tail > 0 and density > 0:
                tangent = (point, math.log(tail), -density / tail)
                if abs(miss := math.log(tail / level)) < tolerance:
                    break
                point += miss * tail / density
        return tangent


def spline_tail(values: Floats) -> Tail:
    """De Boor's recursion, which only ever takes convex combinations: exact, and quadratic in the values."""
    from scipy.interpolate import BSpline

    count = len(values)
    knots = np.concatenate([np.full(count, values[0] - 1), values, np.full(count, values[-1] + 1)])
    spline = BSpline.construct_fast(knots, np.repeat([1.0, 0.0], count), count - 1)
    return lambda point: (float(spline(point)), -float(spline(point, 1)))


def contour_tail(values: Floats) -> Tail:
    """Invert the moment generating function of S = sum E_j (v_j - u), E exponential; M > u just when S > 0.

    With G(s) = prod 1 / (1 - s (v_j - u)), the tail is Im(integral of G(s) / s) / pi, and the density is
    (n - 1) Im(integral of G(s)) / pi, along any path from a small s > 0 up to infinity. Gil-Pelaez's vertical
    path oscillates without end on skewed values; the path of steepest descent never does.
    """
    nodes, weights = _condensed(values)
    # The pole of 1 / s is then one more factor.
    orders = np.append(weights, 1.0)

    def tail(point: float) -> tuple[float, float]:
        gaps = nodes - point
        corners = _descent(gaps, orders)
        if corners is None:
            return 0.0, 0.0
        halves = np.diff(corners)[:, None] / 2
        path = (corners[:-1, None] + halves * (1 + _GAUSS_POINTS)).ravel()
        real, imaginary = 1 - np.outer(path.real, gaps), -np.outer(path.imag, gaps)
        log_g = -np.log(real**2 + imaginary**2) @ weights / 2 - 1j * (np.arctan2(imaginary, real) @ weights)
        terms = np.exp(log_g) * (halves * _GAUSS_WEIGHTS).ravel() / math.pi
        return float((terms / path).sum().imag), (len(values) - 1) * float(terms.sum().imag)

    return tail


def _descent(gaps: Floats, orders: Floats) -> NDArray[np.complex128] | None:
    """Corners of a path downhill from the saddle of G(s) / s; None where the tail is negligible.

    Every pole is real, so by Cauchy's theorem a rough path serves as well as the exact one. Each leg is short
    against the nearest pole and the integrand's own scale, which is what Gauss's rule needs.
    """
    weights = orders[:-1]

    def derivatives(s: complex) -> tuple[complex, complex, float]:
        inverse_distances = np.append(gaps / (1 - s * gaps), -1 / s)
        return inverse_distances @ orders, inverse_distances**2 @ orders, np.abs(inverse_distances).max()

    # The logarithm is self-concordant in s, so damped Newton steps stay between the poles.
    saddle = 0.5 / math.sqrt(gaps**2 @ weights)
    while True:
        if -np.log1p(-saddle * gaps) @ weights < math.log(_NEGLIGIBLE):  # Chernoff's bound
            return None
        slope, curvature, _ = (value.real for value in derivatives(saddle))
        decrement = abs(slope) / math.sqrt(curvature)
        if decrement < 0.2:
            break
        saddle -= slope / curvature / (1 + decrement)

    corners = [complex(saddle), saddle + 1j / math.sqrt(curvature)]
    height = -np.log1p(-saddle * gaps) @ weights
    while -np.log(np.abs(1 - corners[-1] * gaps)) @ weights > height - _DEPTH:
        s = corners[-1]
        gradient, bend, nearness = derivatives(s)
        length = min(8 / abs(gradient), 2.5 / math.sqrt(abs(bend)), 0.9 / nearness)
        step = -length * gradient.conjugate() / abs(gradient)
        corners.append(s + complex(step.real, max(step.imag, 0.0)))
    return np.array(corners)


def _condensed(values: Floats) -> tuple[Floats, Floats]:
    """A few weighted points over which any smooth function sums as it does over the values, centred on 0.

    The farthest values stay. They make G vanish before s is large enough to resolve the others, which can
    therefore be replaced by Chebyshev points that have the same moments.
    """
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    if len(starts) <= _KEPT + _NODES:  # as counts within units are
        return values[starts], np.diff(starts, append=len(values)).astype(float)
    order = np.argpartition(np.abs(values), -_KEPT)
    far, near = values[order[-_KEPT:]], values[order[:-_KEPT]]
    middle, radius = (near.max() + near.min()) / 2, (near.max() - near.min()) / 2
    points = chebyshev.chebpts1(_NODES)
    blocks = np.array_split((near - middle) / (radius or 1.0), 1 + len(near) // 16_384)
    moments = sum(chebyshev.chebvander(block, _NODES - 1).sum(axis=0) for block in blocks)
    weights = np.linalg.solve(chebyshev.chebvander(points, _NODES - 1).T, moments)
    return np.append(far, middle + radius * points), np.append(np.ones(_KEPT), weights)

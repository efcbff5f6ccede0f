"""Cubic splines of each number, in a basis whose every member rises."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from cslmodel._atoms.arrays import Array, namespace
from cslmodel._codecs import FINITE, SIZE, expect, listed

from ..disclosure import FEWEST_ROWS
from ..table import Table
from .base import BASES, FEATURES, Basis, Derived, Feature, beside, check_whole_number
from .scaled import Scaled

_DEGREE = 3
#: Two knots give a cubic, and it takes five values to tell that from a table of them. With fewer a number stays linear.
_FEWEST_VALUES = 5
#: Knots are placed by at most this many rows, evenly spaced: a quantile of so many is good to a percent.
_MOST_ROWS = 100_000


@BASES.member("splines", knots=SIZE)
@dataclass(frozen=True)
class Splines(Basis):
    """A basis for `features` that gives each number a smooth curve, where it would have had a straight line.

    A `Linear` model on it is an additive model, and is as convex a problem as before. The curves are cubic splines,
    and are flat beyond the range of the training rows. Labels, booleans and numbers of under five values stay as
    they are.

    Attributes:
        knots: The most knots of a curve, its two ends included. They lie at rounded quantiles of the training rows.

    >>> import cslmodel as csl
    >>> D, x = csl.Distribution(), np.linspace(0, 6, 200)
    >>> curve = csl.Linear()(D.features(["x"], basis=csl.Splines(knots=8)))
    >>> problem = csl.Problem(csl.Minimize(csl.E[(curve - D["y"]) ** 2]), predict=curve)
    >>> problem.solve({"x": x, "y": np.sin(x)}).predict({"x": [np.pi / 2]}).round(2)
    array([1.])
    """

    knots: int = 8

    def __post_init__(self) -> None:
        object.__setattr__(self, "knots", check_whole_number(self.knots, "knots", least=2))

    def features(self, table: Table, plain: Sequence[Feature]) -> Iterator[Feature]:
        for feature in plain:
            curves = Spline.fit(table, feature, self.knots) if type(feature) is Scaled else None
            yield curves if curves and any(curves.knots) else feature

    def freedom(self, plain: Sequence[Feature]) -> float:
        """Each knot falls in one of the gaps between the rows, and starts a polynomial with its own coefficients."""
        return (1 + _DEGREE + 1) * self.knots * sum(each.width for each in plain if type(each) is Scaled)


@FEATURES.member("spline", sources=listed(FEATURES.codec), knots=listed(listed(FINITE)))
@dataclass(frozen=True)
class Spline(Derived):
    """The I-splines of each entry of a column. Each rises from 0 to 1, so weights of one sign give a monotone curve.

    Attributes:
        knots: For each entry, in the column's own units. An entry with none stays linear.
    """

    sources: tuple[Scaled]
    knots: tuple[tuple[float, ...], ...]
    is_increasing = True

    def __post_init__(self) -> None:
        source = self.sources[0] if len(self.sources) == 1 else None
        expect(
            isinstance(source, Scaled) and source.width == len(self.knots), "the knots do not fit the column"
        )
        expect(
            all(len(each) != 1 and np.all(np.diff(each) > 0) for each in self.knots), "knots are out of order"
        )

    @classmethod
    def fit(cls, table: Table, source: Scaled, most: int) -> Self:
        rows = table.take(slice(None, None, 1 + len(table) // _MOST_ROWS))
        columns = rows.unchecked(source.column).reshape(len(rows), -1).T
        knots = (
            _knots(values[values == values].astype(float), most) if math.isfinite(scale) else ()
            for values, scale in zip(columns, source.scale, strict=True)
        )
        return cls((source,), tuple(knots))

    def names(self) -> list[str]:
        return [
            f"{name} spline {index}" if knots else name
            for name, knots in zip(self.sources[0].names(), self.knots, strict=True)
            for index in range(1, len(knots) + _DEGREE - 1 if knots else 2)
        ]

    def encode(self, values: Array) -> Array:
        xp, parts = namespace(values), []
        for entry, pieces in enumerate(self._pieces):
            x = values[:, entry, None]
            if pieces:
                starts, lengths, polynomials = (beside(values, each) for each in pieces)
                passed = ((x - starts) / lengths).clip(0, 1)
                square = passed * passed
                x = xp.hstack([passed, square, square * passed]) @ polynomials
            parts.append(x)
        return xp.hstack(parts)

    @cached_property
    def _pieces(self) -> list[tuple[Array, ...]]:
        """For each entry, where its intervals start and how long they are once scaled, and each one's polynomials."""
        source = self.sources[0]
        return [
            ((np.array(knots[:-1]) - mean) / scale, np.diff(knots) / scale, _polynomials(knots))
            if knots
            else ()
            for knots, mean, scale in zip(self.knots, source.mean, source.scale, strict=True)
        ]


def _knots(values: Array, most: int) -> tuple[float, ...]:
    """Place knots at quantiles, each rounded to a fraction of the way to its neighbours, and the ends outward."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _FEWEST_VALUES:
        return ()
    count = max(2, min(most, len(distinct) // 2, len(values) // FEWEST_ROWS))
    # A value that most rows share, such as 0, weighs no more than one interval, or it would take every knot.
    cap = len(values)
    for _ in range(count):
        cap = np.minimum(counts, cap).sum() / max(count - 1, 2)
    weights = np.cumsum(np.minimum(counts, cap))
    inner = distinct[np.searchsorted(weights, weights[-1] * np.arange(1, count - 1) / (count - 1))]
    exact = np.unique(np.r_[distinct[0], inner, distinct[-1]]).tolist()
    gaps = [high - low for low, high in pairwise(exact)]
    knots = [_on_grid(exact[0], gaps[0], -1), _on_grid(exact[-1], gaps[-1], 1)]
    knots += [
        _on_grid(knot, min(around) / 2, 0) for knot, around in zip(exact[1:], pairwise(gaps), strict=False)
    ]
    return tuple(sorted(set(knots)))


def _on_grid(value: float, gap: float, side: int) -> float:
    """Round to the first digit of `gap`: to the nearest such number, or to the next one on a `side`."""
    places = -math.floor(math.log10(gap))
    nearest = round(value, places)
    return (
        nearest if not side or side * (nearest - value) > 0 else round(nearest + side * 10.0**-places, places)
    )


def _polynomials(knots: Sequence[float]) -> Array:
    """Find what each I-spline gains over each interval, by power of the share of it that has been passed."""
    from scipy.interpolate import BSpline

    points = np.array(knots) - knots[0]
    padded = np.r_[[points[0]] * _DEGREE, points, [points[-1]] * _DEGREE]
    count = len(padded) - _DEGREE - 1
    sums = BSpline(padded, np.tri(count)[:, 1:], _DEGREE)  # the sum of the B-splines from each one on
    starts, lengths = points[:-1], np.diff(points)[:, None]
    return np.vstack(
        [sums(starts, nu=power) * lengths**power / math.factorial(power) for power in range(1, _DEGREE + 1)]
    )

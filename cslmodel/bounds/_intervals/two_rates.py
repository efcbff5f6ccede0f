"""An exact upper bound on a monotone function of two rates of disjoint groups: Buehler's, in a Berger-Boos box.

Outcomes are ordered by T, an approximate bound made from Wilson's intervals. Whatever T is, G = Pr[T <= the
observed T] is an exact p-value at the true rates. So the truth lies in a wide Clopper-Pearson box, and has a G
above what is left of the level, but for a chance `level`. The bound is the function's largest value on that set.

T is monotone in both counts, and therefore G is in both rates. A cell of the box is tested at the corner where G
is largest, and valued at the opposite one. Any coarser grid then gives a valid bound too, only a wider one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cslmodel._atoms import Interval

from .._planning import z_score
from .gaffke import Floats
from .methods import clopper_pearson

#: A function of two rates that broadcasts, and that is to be bounded from above.
Function = Callable[[Floats, Floats], Floats]

#: The part of the level that the box spends. It adds 0.6% to the width, and a smaller part takes a larger box.
FOR_THE_BOX = 1 / 50
#: The cells along each rate. Rounding outwards to them adds about 1% to the width.
CELLS = 400
#: With so many ways to divide a z-score between the two rates, T is within 0.1% of the best of all.
_COSINES = np.cos(np.linspace(0, math.pi / 2, 17))
#: Counts are left out where their chance is under this share of the level, and G is raised to make up for them.
_LEFT_OUT = 1e-6
#: G is raised by this share, which covers the rounding of binomial probabilities on up to 1e8 rows.
_ROUNDING = 1e-6
#: Outcomes whose T differ by less than this share are ties, which count towards G.
_TIE = 1e-12
#: Smaller log-probabilities are raised to this, since subnormal numbers are a hundred times slower.
_LEAST_LOG = -200.0


@dataclass(frozen=True)
class Resolution:
    """How finely G is computed: so many cells merge into one, and the counts into at most so many blocks."""

    stride: int
    blocks: float


#: The first two are far cheaper than the last, and mostly show that one bound among many is not the largest.
COARSE, MEDIUM, FINE = Resolution(16, 32), Resolution(4, 128), Resolution(1, math.inf)


@dataclass(frozen=True, eq=False)
class Axis:
    """One rate and its side of the box. Its hits are the events, or the other rows if the function falls with it."""

    events: int
    count: int
    rises: bool
    level: float
    #: The number of rates that share the box.
    dimensions: int = 2

    @property
    def hits(self) -> int:
        return self.events if self.rises else self.count - self.events

    @cached_property
    def chances(self) -> Floats:
        """The chance of a hit at the edges of the cells."""
        tail = np.array([self.level * FOR_THE_BOX / (2 * self.dimensions)])
        low, high = (
            clopper_pearson(each, self.count, tail)[0] for each in (self.count - self.hits, self.hits)
        )
        return np.linspace(1 - low, high, CELLS + 1)

    @cached_property
    def rates(self) -> Floats:
        """The rate at the edges of the cells, in the order in which the function rises."""
        return self.chances if self.rises else 1 - self.chances

    @cached_property
    def observed(self) -> Floats:
        """Wilson's bounds at the observed count."""
        return self.wilson(np.array([self.hits], dtype=float))

    @cached_property
    def likely(self) -> Floats:
        """The counts of hits beyond which, by Bernstein's inequality, no rate in the box has much chance."""
        nats = -math.log(self.level * _LEFT_OUT)
        ends = self.chances[[0, -1]]
        reach = np.sqrt(2 * nats * self.count * ends * (1 - ends)) + 2 * nats / 3
        first, last = np.clip(self.count * ends + np.array([-1, 1]) * reach, 0, self.count)
        return np.arange(math.floor(first), math.ceil(last) + 1, dtype=float)

    def wilson(self, hits: Floats) -> Floats:
        """Bound the rate, on the side that raises the function, for each count and each share of the z-score."""
        z, hits = z_score(self.level) * _COSINES, hits[:, None]
        spread = np.sqrt(hits * (self.count - hits) / max(self.count, 1) + z * z / 4)
        bounds = np.clip((hits + z * z / 2 + z * spread) / (self.count + z * z), 0, 1)
        return bounds if self.rises else 1 - bounds

    def blocks(self, resolution: Resolution) -> tuple[Floats, Floats]:
        """Give Wilson's bounds at the least count of each block, and each block's chance at each cell's low edge."""
        from scipy.special import betaln

        hits, misses = self.likely, self.count - self.likely
        chances = np.maximum(self.chances[: -1 : resolution.stride], math.exp(_LEAST_LOG))
        ways = -math.log(self.count + 1) - betaln(hits + 1, misses + 1)
        logs = np.c_[np.log(chances), np.log1p(-chances), np.ones(len(chances))] @ np.array(
            [hits, misses, ways]
        )
        masses = np.exp(np.maximum(logs, _LEAST_LOG, out=logs), out=logs)
        if len(hits) <= resolution.blocks:
            return self.wilson(hits), masses
        starts = np.arange(0, len(hits), math.ceil(len(hits) / resolution.blocks))
        return self.wilson(hits[starts]), np.add.reduceat(masses, starts, axis=1)


#: A group meets each of the others in turn, so its axis and its smaller tables are kept for a while.
axis = lru_cache(512)(Axis)
_kept_blocks = lru_cache(256)(Axis.blocks)


def upper_bound(function: Function, first: Axis, second: Axis, window: Interval) -> float:
    """Bound the function from above, at the axes' level. A bound outside the window is valid but may be loose."""
    bound = float(_or_infinite(function(first.rates[-1:], second.rates[-1:]))[0])
    for resolution in resolutions(function, first, second, window):
        if bound <= window.low:
            break
        kept = p_values(function, first, second, resolution) > first.level * (1 - FOR_THE_BOX)
        kept[0, 0] = True  # at a level near 1 no cell may be left, and then any answer is valid
        rows = np.flatnonzero(kept.any(axis=1))
        ends = kept.shape[1] - kept[rows, ::-1].argmax(axis=1)
        corners = first.rates[(rows + 1) * resolution.stride], second.rates[ends * resolution.stride]
        bound = float(_or_infinite(function(*corners)).max())
    return bound


def resolutions(function: Function, first: Axis, second: Axis, window: Interval) -> Sequence[Resolution]:
    """List the resolutions that are worth trying. The observed T says where the bound will be."""
    expected = _ordering(function, first.observed, second.observed)[0]
    if expected >= window.high:
        return ()
    return (COARSE, MEDIUM, FINE) if expected < window.low else (FINE,)


def expected_bounds(function: Function, firsts: Sequence[Axis], seconds: Sequence[Axis]) -> Floats:
    """Compute the observed T, which is near the bound, for each of the first axes against each of the second."""
    others = np.vstack([each.observed for each in seconds])
    return np.array([_ordering(function, each.observed, others) for each in firsts])


def p_values(function: Function, first: Axis, second: Axis, resolution: Resolution) -> Floats:
    """Bound G from above on each cell, with the first rate down the rows."""
    observed = _ordering(function, first.observed, second.observed)[0]
    most = observed + _TIE * abs(observed)
    if len(first.likely) > len(second.likely):  # the product below runs over the first axis's counts
        return _chance_within(lambda b, a: function(a, b), second, first, resolution, most).T
    return _chance_within(function, first, second, resolution, most)


def _chance_within(
    function: Function, first: Axis, second: Axis, resolution: Resolution, most: float
) -> Floats:
    """Bound Pr[T <= most] on each cell. A block of outcomes counts unless its least T is larger."""
    blocks = Axis.blocks if resolution is FINE else _kept_blocks
    (ones, one_mass), (others, other_mass) = blocks(first, resolution), blocks(second, resolution)
    # For each block of the first count, bisect for the number of the second's blocks that count.
    counted = np.zeros(len(ones), dtype=np.intp)
    for power in reversed(range(len(others).bit_length())):
        trial = np.minimum(counted + 2**power, len(others))
        counted = np.where(_ordering(function, ones, others[trial - 1]) > most, counted, trial)
    rows = np.flatnonzero(counted)
    reached = np.cumsum(other_mass[:, : counted.max()], axis=1)[:, counted[rows] - 1]
    return (one_mass[:, rows] @ reached.T) * (1 + _ROUNDING) + 4 * first.level * _LEFT_OUT


def _ordering(function: Function, ones: Floats, others: Floats) -> Floats:
    """Compute T from Wilson's bounds. Where one rate takes the cosine of an angle, the other takes its sine."""
    return np.fmax.reduce(function(ones, others[:, ::-1]), axis=1)


def _or_infinite(values: Floats) -> Floats:
    return np.where(np.isnan(values), math.inf, values)


def normal_bound(function: Callable[..., Floats], rates: Sequence[tuple[int, int]], level: float) -> float:
    """Approximate the bound on a function of independent rates, each given as events and rows. It is for planning."""
    events, counts = np.array(rates, dtype=float).T
    counts = np.maximum(counts, 1)
    centre = events / counts
    steps = np.diag(z_score(level) * np.sqrt(centre * (1 - centre) / counts))
    values = _or_infinite(function(*np.clip(np.vstack([centre, centre + steps, centre - steps]), 0, 1).T))
    rises = np.maximum(values[1:] - values[0], 0).reshape(2, -1).max(axis=0)
    return float(values[0] + math.copysign(math.hypot(*rises), z_score(level)))

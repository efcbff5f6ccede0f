"""How far the shipped model's mean can be above an anchor's: a PAC-Bayes bound of our own.

The anchor w0 and a metric M were fitted on other rows. The prior is N(w0, v M^-1), and Q = N(w, c M^-1) is centred on
the shipped weights w. Under Q a row's score is normal, with the shipped score s as its mean and c r^2 as its variance.

1. Each kind of value has a stand-in psi whose mean under Q is at least the shipped value, on every row.
2. Let D be psi minus the anchor's value. For fixed weights E(1 - t D) <= exp(-t E D), so the product over the rows of
   exp(t E D) (1 - t D) has a mean of at most 1. Markov's inequality under the prior, and then that of Donsker and
   Varadhan, give for every Q at once, but for a chance `level` over J settings,

       n t E_Q E D <= sum over the rows of E_Q[-ln(1 - t D)] + KL(Q, prior) + ln(J / level).

So w may depend on these rows in any way. Disjoint groups of rows each take their own t, and pay one KL between them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._intervals.gaffke import Floats

#: With psi = 1 + h within one deviation of a threshold and 1 past it, a score on the threshold has E psi = 1.
BUMP = math.erfc(1 / math.sqrt(2)) / 2 / math.erf(1 / math.sqrt(2))
#: The most that t D may be. The logarithm has its pole at 1.
_STEEPEST = 0.95
#: Where integrals over the noise are cut into cells, in deviations. Beyond the ends psi counts as its top.
_STEPS_IN_A_DEVIATION = 4
_EDGES = np.arange(-6 * _STEPS_IN_A_DEVIATION, 6 * _STEPS_IN_A_DEVIATION + 1) / _STEPS_IN_A_DEVIATION


@dataclass(frozen=True)
class Rows:
    """The tested rows of one group. Values are scaled so that their range is [0, 1]."""

    #: The group's multiple in the sum that is bounded, times the width of its range.
    weight: float
    #: The shipped scores, and each one's r.
    scores: Floats
    radii: Floats
    #: The rows whose score the anchor's coordinates cannot express. Their psi is 1.
    is_novel: np.ndarray
    anchor: Floats
    #: Each row's value at other scores.
    value: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Settings:
    """The variances v and c, and the rates t as shares of the steepest. The bound pays for trying them all."""

    priors: Floats
    noises: Floats
    rates: Floats

    @staticmethod
    def for_rows(rows: int) -> "Settings":
        """Two fits differ by about M^-1 / rows where the objective is smooth, and by far more where it counts."""
        return Settings(
            2.0 ** np.arange(-2, 13) / rows, 2.0 ** np.arange(-5, 11) / rows, 2.0 ** -np.arange(0, 4, 0.5)
        )


@dataclass(frozen=True)
class Drift:
    """A weighted sum of the drifts of disjoint groups, none of them empty."""

    groups: Sequence[Rows]
    dimension: int
    #: (w - w0)' M (w - w0).
    distance: float
    settings: Settings
    level: float

    def of_steps(self) -> float:
        """Bound the drift of values that change only where the score crosses 0."""
        return self._least(_step_sums)

    def of_monotone_values(self) -> float:
        """Bound the drift of values that are monotone in the score: mixtures of steps, with that mixture as psi."""
        return self._least(_monotone_sums)

    def of_convex_values(self) -> float:
        """Bound the drift of values that are convex in the score before they are clipped. psi clips them at 2.

        Of two opposite noises, either both are under 2 and convexity applies, or the pair averages at least 1.
        As psi does not depend on c, any c is free to try.
        """
        rate, priors = _STEEPEST / 2, self.settings.priors
        trial = float(np.median(self.settings.noises))

        def total(noise: float) -> float:
            return sum(_convex_sum(rows, noise, rate * share) for rows, share in self._shares())

        def bound(noise: float, found: float) -> float:
            return (found + self._penalty(noise, len(priors), self.level)) * self._unit / rate

        # The sum rises about linearly in c, which gives the best c for each v in closed form.
        at_trial = total(trial)
        slope = max(at_trial - total(0.0), 0) / trial
        noises = 1 / (1 / priors + 2 * slope / max(self.dimension, 1))
        best = min(noises, key=lambda noise: bound(noise, slope * noise))
        return min(bound(trial, at_trial), bound(best, total(best)))

    def _least(self, sums: Callable[[Rows, float, Floats], Floats]) -> float:
        priors, noises = self.settings.priors, self.settings.noises
        rates = _STEEPEST / (1 + BUMP) * self.settings.rates
        tried, bounds = len(priors) * len(noises) * len(rates), []
        for noise in noises:
            total = sum(sums(rows, noise, rates * share) for rows, share in self._shares())
            bounds.append(np.min((total + self._penalty(noise, tried, self.level)) * self._unit / rates))
        return float(np.min(bounds))

    def _penalty(self, noise: float, tried: int, level: float) -> float:
        """Give the least KL over the priors, plus the price of the level."""
        ratios = noise / self.settings.priors
        divergences = self.dimension * (ratios - 1 - np.log(ratios)) + self.distance / self.settings.priors
        return float(divergences.min()) / 2 + math.log(tried / level)

    @property
    def _unit(self) -> float:
        """The most that one row weighs."""
        return max(rows.weight / len(rows.scores) for rows in self.groups)

    def _shares(self) -> list[tuple[Rows, float]]:
        """Pair each group with its t, as a share of the largest."""
        return [(rows, rows.weight / len(rows.scores) / self._unit) for rows in self.groups]


def _cost(rates: Floats | float, psi: Floats | float, rows: Rows) -> Floats:
    """Compute -ln(1 - t D), for each rate and each row."""
    return -np.log1p(-np.multiply.outer(rates, np.where(rows.is_novel, 1, psi) - rows.anchor))


def _step_sums(rows: Rows, noise: float, rates: Floats) -> Floats:
    from scipy.special import ndtr

    above, below = (rows.value(np.full(len(rows.scores), side)).clip(0, 1) for side in (1.0, -1.0))
    low, high = np.minimum(above, below), np.maximum(above, below)
    margins = np.where(above > below, rows.scores, -rows.scores) / (math.sqrt(noise) * rows.radii)
    margins = np.where(np.isnan(margins), math.inf, margins)  # a score that is 0 whatever the weights are
    past, short = ndtr(margins - 1), ndtr(-margins - 1)
    parts = (low, short), (high + BUMP * (high - low), 1 - past - short), (high, past)
    return np.sum([_cost(rates, psi, rows) @ chance for psi, chance in parts], axis=0)


def _monotone_sums(rows: Rows, noise: float, rates: Floats) -> Floats:
    """Round up on each cell of the noise: psi reads the value one deviation to either side of the score."""
    from scipy.special import ndtr

    deviations = math.sqrt(noise) * rows.radii
    total = 2 * ndtr(_EDGES[0]) * _cost(rates, 1 + BUMP, rows).sum(axis=1)
    for start, end in pairwise(_EDGES):
        ends = [rows.value(rows.scores + deviations * z).clip(0, 1) for z in (start - 1, end + 1)]
        psi = np.fmin((1 + BUMP) * np.maximum(*ends) - BUMP * np.minimum(*ends), 1 + BUMP)
        total += (ndtr(end) - ndtr(start)) * _cost(rates, psi, rows).sum(axis=1)
    return total


def _convex_sum(rows: Rows, noise: float, rate: float) -> float:
    """Round up on each cell of the noise: the cost is convex there, and so under its chord, unless psi is clipped."""
    from scipy.special import ndtr

    def at(z: float) -> tuple[np.ndarray, Floats]:
        values = np.maximum(rows.value(rows.scores + math.sqrt(noise) * rows.radii * z), 0)
        return values <= 2, _cost(rate, np.fmin(values, 2), rows)

    if noise == 0:
        return float(at(0)[1].sum())
    top, chances = _cost(rate, 2, rows), np.diff(ndtr(_EDGES))
    moments = -np.diff(np.exp(-(_EDGES**2) / 2)) / math.sqrt(2 * math.pi)
    on_ends = (moments - _EDGES[:-1] * chances) * _STEPS_IN_A_DEVIATION
    total, (was_under, before) = 2 * ndtr(_EDGES[0]) * top.sum(), at(_EDGES[0])
    for z, chance, on_end in zip(_EDGES[1:], chances, on_ends, strict=True):
        is_under, after = at(z)
        total += np.where(
            was_under & is_under, (chance - on_end) * before + on_end * after, chance * top
        ).sum()
        was_under, before = is_under, after
    return float(total)

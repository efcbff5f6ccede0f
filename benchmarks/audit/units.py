"""Populations whose rows come in units. Within a unit the events are correlated, by about 0.3."""

import numpy as np

import cslmodel as csl
from cslmodel import E, P

from .cases import Case

# The chances of a unit follow a beta distribution of this concentration; the correlation is 1 / (1 + it).
CONCENTRATION = 7 / 3


def units(count, sizes, chances, *, mixed=False):
    """`chances(group, size)` is the mean chance of an event. Groups are a unit's own, or else each row's."""

    def draw(rng):
        size = sizes(rng, count)
        unit = np.repeat(np.arange(count), size)
        group = rng.integers(2, size=len(unit)) if mixed else rng.integers(2, size=count)[unit]
        means = [np.broadcast_to(chances(level, size), count) for level in (0, 1)]
        own = np.array([rng.beta(CONCENTRATION * mean, CONCENTRATION * (1 - mean)) for mean in means])
        return {
            "unit": unit,
            "group": group,
            "event": rng.random(len(unit)) < own[group, unit],
            "eligible": rng.random(len(unit)) < 0.3,
            "value": own[group, unit] * rng.random(len(unit)),
        }

    return draw


def twelve(rng, count):
    return np.full(count, 12)


def one_to_five(rng, count):
    return rng.integers(1, 6, count)


def rarely_large(rng, count):
    return np.where(rng.random(count) < 0.002, 200, 1)


def rate(most_rows):
    return P[csl.Distribution("panel", unit="unit", unit_rows=most_rows)["event"]]


D = csl.Distribution("panel", unit="unit", unit_rows=5)
by_size = units(1000, one_to_five, lambda _, size: 0.1 * size)
# Weighted by size: 0.1 E[size^2] / E[size].
BY_SIZE = 0.1 * 11 / 3
gap = csl.spread(rate(5).by(D["group"]))

CASES = [
    Case("Units of 12 rows", units(300, twelve, lambda *_: 0.2), rate(12), 0.2),
    Case("Units of 1 to 5 rows, whose size sets the rate", by_size, rate(5), BY_SIZE),
    Case(
        "Units: 1 in 500 has 200 rows",
        units(1000, rarely_large, lambda _, size: np.where(size > 1, 0.9, 0.1)),
        rate(200),
        (0.002 * 200 * 0.9 + 0.998 * 0.1) / (0.002 * 200 + 0.998),
    ),
    Case("Units, a conditional rate", by_size, rate(5).given(D["eligible"]), BY_SIZE),
    Case("Units, a bounded mean", by_size, E[csl.clip(D["value"], 0, 1)], BY_SIZE / 2),
    Case("Units, groups across them", units(1000, one_to_five, lambda group, _: 0.3 + 0.1 * group), gap, 0.1),
    Case(
        "Units, groups within them",
        units(1000, one_to_five, lambda group, _: 0.3 + 0.1 * group, mixed=True),
        gap,
        0.1,
    ),
]

"""Populations with known answers: one for each kind of statistic, and for each thing that breaks intervals."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import lognorm, norm

import cslmodel as csl
from cslmodel import E, P

D, T = csl.Distribution(), csl.Distribution("target")
event, value, group, label = D["event"] > 0, D["value"], D["group"], D["label"] == 1

# The model under audit: a threshold on x, where x given the label is N(2 label, 1).
threshold = csl.Variable("threshold")
flagged = D["x"] > threshold
THRESHOLD = 1.5


@dataclass(frozen=True)
class Case:
    name: str
    draw: Callable  # a generator -> the held-out data
    statistic: object
    truth: float
    compare: Callable = operator.le
    options: dict = field(default_factory=dict)


def fixed_model():
    """Its training rows have every cell of `side` and `band`, which it never reads."""
    problem = csl.Problem(csl.Minimize(E[(threshold - D["x"]) ** 2]))
    return problem.solve(
        {"x": THRESHOLD + np.array([-2, -1, 1, 2]), "side": [0, 1, 0, 1], "band": [0, 0, 1, 1]}
    )


def rates(rows, chances, shares=None):
    """Rows fall into groups by `shares`, and each group has its own rate."""

    def draw(rng):
        groups = rng.choice(len(chances), size=rows, p=shares)
        events = rng.random(rows) < np.array(chances)[groups]
        return {"group": groups, "event": events.astype(int)}

    return draw


def rare_cell(rng):
    """The worst cell has one row in 500, so over a third of the tables lack it. Each key has both its levels."""
    table = rates(500, [0.1, 0.1, 0.1, 0.5], [0.4, 0.3, 0.298, 0.002])(rng)
    return {"side": table["group"] % 2, "band": table["group"] // 2, "event": table["event"]}


def values(rows, draw_values):
    return lambda rng: {"value": draw_values(rng, rows)}


def scores(rows, positives):
    def draw(rng):
        labels = (rng.random(rows) < positives).astype(int)
        return {"label": labels, "x": rng.normal(2 * labels)}

    return draw


def in_order(draw, column):
    def sorted_draw(rng):
        table = draw(rng)
        order = np.argsort(table[column])
        return {name: cells[order] for name, cells in table.items()}

    return sorted_draw


def skewed(rng, rows):
    return np.minimum(rng.lognormal(-2, 1.5, rows), 10)


def rare_and_large(rng, rows):
    return np.where(rng.random(rows) < 0.01, 100, rng.random(rows))


def grouped_losses(rng):
    groups = (rng.random(230) < 200 / 230).astype(int)
    return {"group": groups, "value": rng.beta(0.5, np.where(groups, 4.5, 2))}


def weighted(rng):
    weights = rng.uniform(0.5, 2, 400)
    return {"value": weights, "event": (rng.random(400) < weights / 4).astype(int)}


def two_tables(rng):
    return {D: rates(150, [0.3])(rng), T: rates(60, [0.1])(rng)}


SKEWED_MEAN = lognorm(1.5, scale=np.exp(-2)).expect(ub=10) + 10 * lognorm(1.5, scale=np.exp(-2)).sf(10)
FALSE_POSITIVES, RECALL = norm.sf(THRESHOLD), norm.sf(THRESHOLD - 2)
first, second = (P[event].given(group == level) for level in (0, 1))
least, most = csl.lowest(P[event].by(group)), csl.highest(P[event].by(group))
uneven = rates(230, [0.1, 0.04], [30 / 230, 200 / 230])

CASES = [
    Case("Rate, 100 rows", rates(100, [0.3]), P[event], 0.3),
    Case("Rate, from below", rates(2000, [0.9]), P[event], 0.9, operator.ge),
    Case("Rare event: 0.2% of 2,000", rates(2000, [0.002]), P[event], 0.002),
    Case("Rate, sorted rows", in_order(rates(1000, [0.163]), "event"), P[event], 0.163),
    Case("Rate in a group of about 20", rates(1000, [0.2, 0.5], [0.02, 0.98]), first, 0.2),
    Case("False positives of a model", scores(1000, 0.3), P[flagged].given(~label), FALSE_POSITIVES),
    Case(
        "Precision",
        scores(500, 0.1),
        P[label].given(flagged),
        0.1 * RECALL / (0.1 * RECALL + 0.9 * FALSE_POSITIVES),
        operator.ge,
    ),
    Case(
        "Rate under `noise`",
        scores(300, 0),
        P[D["x"] + D.noise(()) > threshold],
        norm.sf(THRESHOLD / np.sqrt(2)),
    ),
    Case(
        "Mean of 30 uniform values", values(30, lambda rng, n: rng.random(n)), E[csl.clip(value, 0, 1)], 0.5
    ),
    Case(
        "Skewed loss, 500 rows", values(500, skewed), E[value], SKEWED_MEAN, options={"loss_bound": (0, 10)}
    ),
    Case(
        "Skewed loss, sorted rows",
        in_order(values(500, skewed), "value"),
        E[csl.clip(value, 0, 10)],
        SKEWED_MEAN,
    ),
    Case("Rare large loss, 400 rows", values(400, rare_and_large), E[csl.clip(value, 0, 100)], 1.495),
    Case(
        "Skewed loss, Hoeffding",
        values(500, skewed),
        E[csl.clip(value, 0, 10)],
        SKEWED_MEAN,
        options={"method": "hoeffding"},
    ),
    Case(
        "Difference of skewed means, 30 and 200",
        grouped_losses,
        E[value].given(group == 0) - E[value].given(group == 1),
        0.1,
        options={"loss_bound": (0, 1)},
    ),
    Case(
        "Difference on the same rows",
        scores(500, 0),
        P[flagged] - P[D["x"] < -2],
        FALSE_POSITIVES - norm.cdf(-2),
    ),
    Case(
        "Weighted mean",
        weighted,
        E[csl.clip(value, 0.5, 2) * event] / E[csl.clip(value, 0.5, 2)],
        1.75 / 4 / 1.25,
    ),
    Case(
        "`.by`: 1 of 5 groups at the limit", rates(1000, [0.3, 0.1, 0.1, 0.1, 0.1]), P[event].by(group), 0.3
    ),
    Case("`.by`: all 10 groups at the limit", rates(1000, [0.3] * 10), P[event].by(group), 0.3),
    Case("`highest` from below, 10 equal groups", rates(1000, [0.3] * 10), most, 0.3, operator.ge),
    Case(
        "A rare cell that the rows may lack", rare_cell, csl.highest(P[event].by(D["side"], D["band"])), 0.5
    ),
]

# These have the exact bounds on two rates, which take longer.
TWO_RATES = [
    Case("Difference of rates, groups of 30 and 200", uneven, first - second, 0.06),
    Case("Difference of rates, large groups", rates(4000, [0.5, 0.4]), first - second, 0.1),
    Case("Absolute difference", rates(600, [0.3, 0.35]), abs(first - second), 0.05),
    Case("Ratio of two groups' rates", rates(1000, [0.32, 0.4]), first / second, 0.8, operator.ge),
    Case("A group against the whole", rates(1000, [0.3, 0.4]), first - 0.8 * P[event], 0.02, operator.ge),
    Case(
        "A group over the whole",
        rates(1000, [0.3, 0.4], [0.2, 0.8]),
        first / P[event],
        0.3 / 0.38,
        operator.ge,
    ),
    Case(
        "A group against the whole, where its share matters most",
        rates(1000, [0.05, 0.9]),
        P[event] - first,
        0.425,
    ),
    Case("Two distributions", two_tables, P[event] - P[event].on(T), 0.2),
    Case("`spread` of 4 groups", rates(2000, [0.2, 0.3, 0.3, 0.45]), csl.spread(P[event].by(group)), 0.25),
    Case("`spread` of 20 equal groups", rates(2000, [0.3] * 20), csl.spread(P[event].by(group)), 0),
    Case("`lowest - 0.8 * highest`, 2 groups", rates(2000, [0.4, 0.5]), least - 0.8 * most, 0, operator.ge),
    Case(
        "`lowest - 0.8 * highest`, 3 tied at each end",
        rates(3000, [0.4, 0.5] * 3),
        least - 0.8 * most,
        0,
        operator.ge,
    ),
    Case(
        "`lowest / highest`, 3 unequal groups",
        rates(2000, [0.32, 0.38, 0.4], [0.05, 0.45, 0.5]),
        least / most,
        0.8,
        operator.ge,
    ),
    Case(
        "`lowest / highest`, 4 tied at each end", rates(4000, [0.4, 0.5] * 4), least / most, 0.8, operator.ge
    ),
    Case("Equality of two rates", rates(600, [0.3, 0.3]), first - second, 0, operator.eq),
]

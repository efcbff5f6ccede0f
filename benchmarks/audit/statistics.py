"""Populations whose variance, quantile, CVaR and AUC are known."""

import operator

import numpy as np
from scipy.stats import norm

import cslmodel as csl

from .cases import Case, D, in_order, label, rare_and_large, scores, value, values

UNIT = {"loss_bound": (0, 1)}
PANEL = csl.Distribution("panel", unit="unit", unit_rows=4)


def uniform(rows):
    return values(rows, lambda rng, count: rng.random(count))


def die(rng, rows):
    return rng.integers(1, 11, rows) / 10


def copies(rng):
    """A unit's rows all have one uniform value, so each unit is worth a single row."""
    unit = np.repeat(np.arange(300), rng.integers(1, 5, 300))
    return {"unit": unit, "value": rng.random(300)[unit]}


def grouped(rng):
    group = rng.integers(3, size=900)
    return {"group": group, "value": rng.random(900) * (1 - 0.2 * group)}


def coarse_scores(rng):
    """The score is the label with a chance of 0.8, so a third of the pairs are ties."""
    labels = (rng.random(300) < 0.3).astype(int)
    return {"label": labels, "x": np.where(rng.random(300) < 0.8, labels, 1 - labels)}


AUC = norm.cdf(2 / np.sqrt(2))
# The top tenth is the 1% at 100, and the top eleventh of the uniform values.
RARE_TAIL = 0.1 * 100 + 0.9 * (1 - 1 / 22)

CASES = [
    Case("Quantile at 0.9, 100 rows", uniform(100), csl.quantile(value, 0.9), 0.9),
    Case("Median, from below", uniform(500), csl.quantile(value, 0.5), 0.5, operator.ge),
    Case("Quantile, units", copies, csl.quantile(PANEL["value"], 0.8), 0.8),
    Case("CVaR at 0.9, 2,000 rows", uniform(2000), csl.cvar(value, 0.9), 0.95, options=UNIT),
    Case("CVaR, sorted rows", in_order(uniform(200), "value"), csl.cvar(value, 0.5), 0.75, options=UNIT),
    Case("CVaR of ten values", values(500, die), csl.cvar(value, 0.75), 0.92, options=UNIT),
    Case(
        "CVaR of a rare large loss",
        values(400, rare_and_large),
        csl.cvar(value, 0.9),
        RARE_TAIL,
        options={"loss_bound": (0, 100)},
    ),
    Case("CVaR: 1 of 3 groups at the limit", grouped, csl.cvar(value, 0.8).by(D["group"]), 0.9, options=UNIT),
    Case("CVaR, units", copies, csl.cvar(PANEL["value"], 0.5), 0.75, options=UNIT),
    Case("Variance, 1,000 rows", uniform(1000), csl.variance(value), 1 / 12, options=UNIT),
    Case("Variance, from below, 50 rows", uniform(50), csl.variance(value), 1 / 12, operator.ge, UNIT),
    Case(
        "Variance, Hoeffding",
        uniform(1000),
        csl.variance(value),
        1 / 12,
        options=UNIT | {"method": "hoeffding"},
    ),
    Case("Standard deviation, units", copies, csl.std(PANEL["value"]), 12**-0.5, options=UNIT),
    Case("AUC, 400 rows", scores(400, 0.3), csl.auc(D["x"], label), AUC, operator.ge),
    Case("AUC, sorted rows", in_order(scores(100, 0.5), "x"), csl.auc(D["x"], label), AUC, operator.ge),
    Case("AUC with ties", coarse_scores, csl.auc(D["x"], label), 0.8, operator.ge),
]

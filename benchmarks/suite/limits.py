"""The kinds of limit. Each is written twice, in the language and in NumPy, so that a false status would show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

import cslmodel as csl
from cslmodel import E, P


@dataclass(frozen=True)
class Limit:
    """Both functions take the scores, the labels and the groups, and give the statistics to keep under `bound`."""

    bound: float
    written: Callable[[Any, Any, Any], list[Any]]
    recounted: Callable[[np.ndarray, np.ndarray, np.ndarray], list[float]]


def log_loss(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -log_expit(np.where(labels, scores, -scores))


def gap(values: np.ndarray, groups: np.ndarray) -> float:
    return float(np.ptp(pd.Series(values).groupby(groups).mean()))


LIMITS = {
    "none": Limit(1, lambda s, y, g: [], lambda s, y, g: []),
    "parity": Limit(0.03, lambda s, y, g: [csl.spread(P[s > 0].by(g))], lambda s, y, g: [gap(s > 0, g)]),
    "odds": Limit(
        0.05,
        lambda s, y, g: [csl.spread(P[s > 0].given(rows).by(g)) for rows in (y, ~y)],
        lambda s, y, g: [gap(s[rows] > 0, g[rows]) for rows in (y, ~y)],
    ),
    "misses": Limit(0.1, lambda s, y, g: [P[s <= 0].given(y)], lambda s, y, g: [np.mean(s[y] <= 0)]),
    "mean_gap": Limit(
        0.01, lambda s, y, g: [csl.spread(E[csl.sigmoid(s)].by(g))], lambda s, y, g: [gap(expit(s), g)]
    ),
    "positives_loss": Limit(
        0.45,
        lambda s, y, g: [E[csl.cross_entropy(s, y)].given(y)],
        lambda s, y, g: [log_loss(s, y)[y].mean()],
    ),
}

"""One run of the suite: a model with its defaults, beside a linear model and a constant, on held-out rows."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

import cslmodel as csl
from cslmodel import E, Minimize, Problem

from .limits import LIMITS, log_loss
from .tables import JOBS

#: Each gives a model, and the penalty that it is trained with. A small table would separate without the ridge.
MODELS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "mlp": lambda: (csl.MLP([64]), 0),
    "trees": lambda: (csl.Trees(), 0),
    "linear": lambda: (f := csl.Linear(), 1e-4 * csl.sum_squares(f.weights)),
}

#: A held-out loss may be this many times the linear model's.
BAR = 1.05


@dataclass(frozen=True)
class Result:
    status: str
    #: The worst constraint as a share of its limit, recounted on the training rows and on the held-out ones.
    usage: float
    held_out_usage: float
    #: The held-out cross-entropy: of the model, of a linear one under the same limit, and of the best constant.
    loss: float
    linear_loss: float
    constant_loss: float
    seconds: float

    @property
    def feasible(self) -> bool:
        return self.status != "violated"

    @property
    def falsely_feasible(self) -> bool:
        return self.feasible and self.usage > 1 + 1e-6

    @property
    def good(self) -> bool:
        return self.loss <= BAR * self.linear_loss

    def __str__(self) -> str:
        return (
            f"{self.status:9} {self.usage:5.3f} of the limit, {self.held_out_usage:5.2f} held out;  "
            f"loss {self.loss:.4f}, {self.loss / self.linear_loss:.3f} of linear, "
            f"{self.loss / self.constant_loss:.3f} of constant;  {self.seconds:4.1f} CPU s"
        )


def problem(job: str, limit: str, model: str) -> Problem:
    """The least cross-entropy under the limit, which predicts the score."""
    D = csl.Distribution(unit=JOBS[job].unit)
    f, penalty = MODELS[model]()
    score, y = f(D.features(exclude=["label"])), D["label"]
    constraints = [each <= LIMITS[limit].bound for each in LIMITS[limit].written(score, y, D["group"])]
    return Problem(Minimize(E[csl.cross_entropy(score, y)] + penalty), constraints, predict=score)


def run(job: str, limit: str, model: str = "mlp", seed: int = 0, backend: Any = "auto") -> Result:
    """The seed chooses the training rows, and is also the solve's."""
    train, test = JOBS[job].split(seed)
    start = time.process_time()
    status, scores = _fit(problem(job, limit, model), train, test, seed, backend)
    seconds = time.process_time() - start
    usage = [
        max(LIMITS[limit].recounted(s, rows["label"].to_numpy(), rows["group"].to_numpy()), default=0)
        / LIMITS[limit].bound
        for s, rows in zip(scores, (train, test), strict=True)
    ]
    loss, constant = (_loss(each, test) for each in (scores[1], logit(train["label"].mean())))
    return Result(status, *usage, loss, _linear_loss(job, limit, seed), constant, seconds)


@cache
def _linear_loss(job: str, limit: str, seed: int) -> float:
    train, test = JOBS[job].split(seed)
    return _loss(_fit(problem(job, limit, "linear"), train, test, seed, "auto")[1][1], test)


def _fit(
    problem: Problem, train: pd.DataFrame, test: pd.DataFrame, seed: int, backend: Any
) -> tuple[str, list[np.ndarray]]:
    # Small groups, and levels that training lacks, are part of the test.
    with warnings.catch_warnings(action="ignore", category=csl.CslWarning):
        solution = problem.solve(train, backend=backend, seed=seed, verbose=False)
        return solution.status, [solution.predict(train), solution.predict(test)]


def _loss(scores: Any, rows: pd.DataFrame) -> float:
    return float(log_loss(scores, rows["label"].to_numpy()).mean())

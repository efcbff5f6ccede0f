"""Limits that are very tight, in odd units or impossible, on all of Adult: `python -m benchmarks.suite.extremes`.

A feasible problem passes when its worst constraint ends between 0.9 and 1.0 of the limit on the training rows, and the
model is good on the test rows, since a useless model can be feasible too. The last passes when it is reported as
impossible. Constraint values are recomputed here in NumPy from the model's scores, so a false status would show.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

from .limits import gap, log_loss

Scores = Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    problem: Problem
    train: pd.DataFrame
    #: The worst constraint as a share of its limit.
    usage: Callable[[Scores], float]
    #: A figure of merit, its name, and the range that counts as good; None where no model is feasible.
    quality: tuple[Callable[[Scores], float], str, float, float] | None


def adult_cases() -> Iterator[tuple[int, Case]]:
    train, test = csl.datasets.adult()
    rich, sex = (train["income"] == ">50K").to_numpy(), train["sex"].to_numpy(dtype=str)
    test_rich = (test["income"] == ">50K").to_numpy()
    rare = (train["race"] == "Amer-Indian-Eskimo").to_numpy()
    D = csl.Distribution()
    y, score = D["income"] == ">50K", csl.MLP([64])(D.features(exclude=["income"]))
    loss = csl.cross_entropy(score, y)
    kl = E[csl.kl_logits(score.assign({"sex": "Male"}), score.assign({"sex": "Female"}))]

    def case(name, constraints, usage, quality, objective=None) -> Case:
        objective = Minimize(E[loss] if objective is None else objective)
        return Case(name, Problem(objective, constraints, predict=score), train, usage, quality)

    def divergence(scores: Scores) -> float:
        a, b = scores(train.assign(sex="Male")), scores(train.assign(sex="Female"))
        return float(np.mean(sum(expit(s * a) * (log_expit(s * a) - log_expit(s * b)) for s in (1, -1))))

    def accuracy(scores: Scores) -> float:
        return float(np.mean((scores(test) > 0) == test_rich))

    accurate = (accuracy, "test accuracy", 0.852, 1)
    for number, (limit, unit) in enumerate([(1e-2, 1), (1e-3, 1), (1e-4, 1), (1e-3, 1e3), (1e-3, 1e-3)], 1):
        name = f"KL <= {limit:g}" + (f", times {unit:g}" if unit != 1 else "")
        yield number, case(name, [unit * kl <= unit * limit], lambda s, c=limit: divergence(s) / c, accurate)
    yield (
        6,
        case(
            "parity gap <= 0.02",
            [csl.spread(P[score > 0].by(D["sex"])) <= 0.02],
            lambda s: gap(s(train) > 0, sex) / 0.02,
            (lambda s: log_loss(s(test), test_rich).mean(), "test loss", 0, 0.38),
        ),
    )
    yield (
        7,
        case(
            "false positives <= 0.05",
            [P[score > 0].given(~y) <= 0.05],
            lambda s: np.mean(s(train)[~rich] > 0) / 0.05,
            (lambda s: log_loss(s(test), test_rich)[test_rich].mean(), "positives' test loss", 0, 0.51),
            objective=E[loss].given(y),
        ),
    )
    yield (
        8,
        case(
            "loss on 311 rows <= 0.08",
            [E[loss].given(D["race"] == "Amer-Indian-Eskimo") <= 0.08],
            lambda s: log_loss(s(train), rich)[rare].mean() / 0.08,
            accurate,
        ),
    )
    mean = E[csl.sigmoid(score)]
    yield (
        9,
        case(
            "impossible",
            [mean >= 0.4, mean.by(D["sex"]) <= 0.3],
            lambda s: max(
                0.4 / expit(s(train)).mean(), pd.Series(expit(s(train))).groupby(sex).mean().max() / 0.3
            ),
            None,
        ),
    )


def run(case: Case, seed: int) -> tuple[bool, bool, str]:
    """Whether the run passes, whether it is falsely called feasible, and a line about it."""
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = case.problem.solve(case.train, backend="torch", seed=seed, verbose=False)
    seconds = time.process_time() - start
    usage = case.usage(solution.predict)
    if case.quality is None:
        passed = solution.status == "violated" and any("impossible" in str(w.message) for w in caught)
        merit = ""
    else:
        measure, name, low, high = case.quality
        value = measure(solution.predict)
        passed = solution.status == "feasible" and 0.9 <= usage <= 1 and low <= value <= high
        merit = f"{name} {value:.4f}"
    line = f"{solution.status:9} {usage:6.3f} of the limit  {merit:22} {seconds:5.1f} CPU s"
    return passed, solution.status != "violated" and usage > 1 + 1e-8, line


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", type=int, default=range(1, 10), help="numbers from 1 to 9")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    cases = dict(adult_cases())
    results = []
    for number in sorted(cases.keys() & set(arguments.problems)):
        for seed in arguments.seeds:
            passed, false, line = run(cases[number], seed)
            results.append((passed, false))
            print(
                f"{number:2} {cases[number].name:30} seed {seed}  {'pass' if passed else 'FAIL'}  {line}",
                flush=True,
            )
    passes, false_claims = sum(passed for passed, _ in results), sum(false for _, false in results)
    print(f"{passes} of {len(results)} runs pass; {false_claims} falsely called feasible.")
    return int(false_claims > 0 or passes < len(results) - 1)


if __name__ == "__main__":
    sys.exit(main())

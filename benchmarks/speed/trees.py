"""The rows for boosted trees. Every rate is counted here, from the decisions."""

from collections.abc import Callable, Iterator
from functools import partial

import lightgbm
import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

from . import memory, peers
from .data import Sample
from .rates import uses_budget, widest_gap
from .table import Check, Row, faster, within
from .timing import Stopwatch, Timed

LIMIT = 0.02
#: LightGBM's defaults, which both sides take where the trees are to be equal.
EQUAL = {"rounds": 100, "leaves": 31, "learning_rate": 0.1}


def solve(sample: Sample, *, odds: bool = False, **size: float) -> csl.Solution:
    D = csl.Distribution()
    score, y = csl.Trees(**size)(D.features(exclude=["income", "sex"])), D["income"] == ">50K"
    rates = [P[score > 0].given(y), P[score > 0].given(~y)] if odds else [P[score > 0]]
    constraints = [csl.spread(rate.by(D["sex"])) <= LIMIT for rate in rates]
    problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), constraints, predict=score > 0)
    return problem.solve(sample.frame, verbose=False)


def _for_lightgbm(sample: Sample, like: pd.DataFrame | None = None) -> pd.DataFrame:
    features = sample.frame.drop(columns=["income", "sex"])
    text = features.columns.difference(features.select_dtypes("number").columns)
    return features.astype({name: "category" if like is None else like[name].dtype for name in text})


def plain(sample: Sample) -> lightgbm.Booster:
    settings = {"objective": "binary", "verbosity": -1}
    return lightgbm.train(settings, lightgbm.Dataset(_for_lightgbm(sample), sample.rich), EQUAL["rounds"])


def reduction(sample: Sample, *, odds: bool) -> peers.Classifier:
    x = _for_lightgbm(sample)
    estimator = lightgbm.LGBMClassifier(n_jobs=0, verbosity=-1)  # 0 takes the benchmark's number of threads
    mixture = peers.mixture(estimator, x, sample, LIMIT, odds=odds)
    return lambda new: mixture(_for_lightgbm(new, x))


def _name(odds: bool) -> str:
    return f"{'equalised odds' if odds else 'parity gap'} <= {LIMIT:g}"


def _used(ours: Timed, train: Sample, odds: bool) -> Check:
    return uses_budget(widest_gap(ours.answer.predict(train.frame), train, odds=odds) / LIMIT)


def beside_fairlearn(watch: Stopwatch, train: Sample, test: Sample, *, odds: bool) -> Iterator[Row]:
    """With our defaults, so the time includes finding the number of rounds."""
    ours, peer = watch.race(
        {
            "ours": partial(solve, train, odds=odds),
            "fairlearn around LightGBM": partial(reduction, train, odds=odds),
        }
    )
    error = np.mean(ours.answer.predict(test.frame) != test.rich)
    theirs, most = np.abs(peer.answer(test) - test.rich).mean(), 0.133 if odds else 0.149
    check = _used(ours, train, odds) & Check(error <= most, f"test error {error:.2%}, of at most {most:.1%}")
    yield faster(
        f"Trees on Adult, {_name(odds)}", ours, peer, check & Check(True, f"the peer {theirs:.2%}"), times=15
    )


def beside_lightgbm(watch: Stopwatch, work: str, train: Sample, *, odds: bool = False) -> Iterator[Row]:
    ours, peer = watch.race(
        {"ours": partial(solve, train, odds=odds, **EQUAL), "plain LightGBM": partial(plain, train)}
    )
    rounds = len(ours.answer.history)
    check = _used(ours, train, odds) & Check(rounds >= peer.answer.num_trees(), f"{rounds} trees")
    yield within(f"100 trees on {work}, {_name(odds)}", ours, peer, check, times=1.7)


def extra_memory(work: str, load: Callable[[], Sample]) -> Iterator[Row]:
    ours, peer = (memory.of_solve(load, each) / 1e6 for each in (partial(solve, **EQUAL), plain))
    yield Row(
        f"100 trees on {work}: extra memory",
        f"{ours:,.0f} MB",
        f"{peer:,.0f} MB, plain LightGBM",
        f"{ours / peer:.2f} x the memory",
        Check(True, "as in the timed row"),
        "<= 2 x the memory",
        ours <= 2 * peer,
    )

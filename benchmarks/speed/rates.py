"""The rows for rates on linear models. Every rate is counted here, from the decisions."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

from . import peers, training
from .convex import RIDGE
from .data import Sample
from .table import Check, Row, durations, faster
from .timing import Stopwatch, Timed

FALSE_POSITIVES = 0.05
COMPAS_GAP, COMPAS_RECALL = 0.03, 0.6
_RECIDIVISM = "two_year_recid"


def gap(decisions: np.ndarray, group: np.ndarray) -> float:
    return float(abs(decisions[group].mean() - decisions[~group].mean()))


def uses_budget(share: float) -> Check:
    """The allowance above 1 is the stated tolerance of a continuous constraint, far below one counted row."""
    return Check(0.9 <= share <= 1 + 1e-8, f"{share:.3f} of the limit")


def solve_fair(sample: Sample, limit: float, *, odds: bool) -> csl.Solution:
    D, f = csl.Distribution(), csl.Linear()
    score, y = f(D.features(exclude=sample.excluded)), D["income"] == ">50K"
    rates = [P[score > 0].given(y), P[score > 0].given(~y)] if odds else [P[score > 0]]
    objective = Minimize(E[csl.cross_entropy(score, y)] + RIDGE * csl.sum_squares(f.weights))
    constraints = [csl.spread(rate.by(D["sex"])) <= limit for rate in rates]
    return Problem(objective, constraints, predict=score > 0).solve(sample.frame, verbose=False)


def widest_gap(decisions: np.ndarray, sample: Sample, *, odds: bool) -> float:
    conditions = [sample.rich, ~sample.rich] if odds else [slice(None)]
    return max(gap(decisions[rows], sample.female[rows]) for rows in conditions)


def beside_fairlearn(
    watch: Stopwatch, train: Sample, test: Sample, limit: float, *, odds: bool
) -> Iterator[Row]:
    ours, peer = watch.race(
        {
            "ours": partial(solve_fair, train, limit, odds=odds),
            "fairlearn": partial(peers.fairlearn, train, limit, odds=odds),
        }
    )
    models = (_classifier(ours.answer), peer.answer)
    used, their_use = (widest_gap(model(train), train, odds=odds) / limit for model in models)
    error, their_error = (np.abs(model(test).astype(float) - test.rich).mean() for model in models)
    check = uses_budget(used) & Check(error <= their_error + 0.002, f"test error {error:.2%}")
    check &= Check(True, f"the peer {their_use:.3f} and {their_error:.2%}")
    yield faster(
        f"Adult, {'equalised odds' if odds else 'parity gap'} <= {limit:g}", ours, peer, check, times=15
    )


def solve_recall(sample: Sample) -> csl.Solution:
    D = csl.Distribution()
    flagged, y = csl.Linear()(D.features(exclude=sample.excluded)) > 0, D["income"] == ">50K"
    problem = Problem(
        Minimize(P[~flagged].given(y)), [P[flagged].given(~y) <= FALSE_POSITIVES], predict=flagged
    )
    return problem.solve(sample.frame, verbose=False)


def fewest_misses(watch: Stopwatch, train: Sample) -> Iterator[Row]:
    ours, *others = watch.race(
        {
            "ours": partial(solve_recall, train),
            "Clarabel on hinge bounds": partial(peers.hinge_bound, train, FALSE_POSITIVES),
            "scikit-learn with a moved threshold": partial(peers.thresholded, train, FALSE_POSITIVES),
        }
    )
    flagged, rich = ours.answer.predict(train.frame), train.rich
    for peer in others:
        theirs = peer.answer(train)
        rates = flagged[~rich].mean(), theirs[~rich].mean()
        yield _quality_row(
            f"Adult, fewest misses with false positives <= {FALSE_POSITIVES:g}",
            ours,
            peer,
            Check(max(rates) <= FALSE_POSITIVES, "false positives {:.4f}, the peer {:.4f}".format(*rates))
            & Check(True, f"recall {flagged[rich].mean():.3f}, the peer {theirs[rich].mean():.3f}"),
            "training recall >= 0.53",
            flagged[rich].mean() >= 0.53,
        )


def solve_compas(frame: pd.DataFrame) -> csl.Solution:
    D = csl.Distribution()
    score, y = csl.Linear()(D.features(exclude=[_RECIDIVISM, "race"])), D[_RECIDIVISM] == 1
    constraints = {
        "gap": csl.spread(P[score > 0].given(~y).by(D["race"])) <= COMPAS_GAP,
        "recall": P[score > 0].given(y) >= COMPAS_RECALL,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", csl.CslWarning)  # a miss is counted below
        return Problem(Minimize(E[csl.cross_entropy(score, y)]), constraints, predict=score).solve(
            frame, verbose=False
        )


def cooper_compas(frame: pd.DataFrame, **options: float) -> training.Scores:
    features = frame.drop(columns=[_RECIDIVISM, "race"])
    return training.cooper_rates(features, *_outcomes(frame), gap=COMPAS_GAP, recall=COMPAS_RECALL, **options)


def meets_compas(scores: training.Scores, frame: pd.DataFrame) -> bool:
    flagged, (again, group) = scores(frame) > 0, _outcomes(frame)
    return gap(flagged[~again], group[~again]) <= COMPAS_GAP and flagged[again].mean() >= COMPAS_RECALL


def split(frame: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    train = frame.sample(frac=0.7, random_state=seed)
    return train, frame.drop(train.index)


def compas(watch: Stopwatch, frame: pd.DataFrame, count: int = 20) -> Iterator[Row]:
    trains, tests = zip(*(split(frame, seed) for seed in range(count)), strict=True)
    ours, peer = watch.race(
        {
            "ours": lambda: [solve_compas(train) for train in trains],
            "Cooper": lambda: [cooper_compas(train) for train in trains],
        }
    )

    def judge(models: list[training.Scores]) -> tuple[list[bool], float]:
        right = [(scores(test) > 0) == _outcomes(test)[0] for scores, test in zip(models, tests, strict=True)]
        return list(map(meets_compas, models, trains)), float(np.mean(right))

    (met, accuracy), (they_met, their_accuracy) = (
        judge([each.predict for each in ours.answer]),
        judge(peer.answer),
    )
    truthful = met == [solution.status != "violated" for solution in ours.answer]
    yield _quality_row(
        f"COMPAS, false-positive gap <= {COMPAS_GAP:g} and recall >= {COMPAS_RECALL:g}, {count} splits",
        ours,
        peer,
        Check(
            truthful,
            f"{sum(met)} feasible{'' if truthful else ', NOT AS REPORTED'}, test accuracy {accuracy:.3f}",
        )
        & Check(True, f"the peer {sum(they_met)} and {their_accuracy:.3f}"),
        "all feasible, mean test accuracy >= 0.61",
        all(met) and accuracy >= 0.61,
    )


def _outcomes(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return (frame[_RECIDIVISM] == 1).to_numpy(), (frame["race"] == "Caucasian").to_numpy()


def _classifier(solution: csl.Solution) -> peers.Classifier:
    return lambda sample: solution.predict(sample.frame)


def _quality_row(work: str, ours: Timed, peer: Timed, check: Check, target: str, reached: bool) -> Row:
    """A row whose target is about the model, with the times for information."""
    return Row(
        work, *durations(ours, peer), f"{ours.seconds / peer.seconds:.2f} x the time", check, target, reached
    )

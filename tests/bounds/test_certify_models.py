"""Certificates of trained models: tables that must be refused, attacks, games, and widths on Adult."""

import math

import numpy as np
import pandas as pd
import pytest

import cslmodel as csl
from benchmarks.audit import real
from cslmodel import E, P

pytestmark = pytest.mark.filterwarnings("ignore:column .* has levels")

D = csl.Distribution()
false_positives = [P[real.decision].given(~real.rich) <= 0.2]


@pytest.fixture(scope="module")
def on_adult(adult):
    return real.ridge_problem().solve(adult[0])


def points(seed, rows=400):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return {"x": x, "y": (x.sum(1) + rng.normal(0, 0.3, rows) > 0) * 1}


def test_rows_that_shaped_the_model_are_refused(adult, on_adult):
    train, test = adult
    for table in (train, train.sample(frac=1, random_state=0), train.head(8000), pd.concat([train, test])):
        with pytest.raises(csl.DataError, match="shaped the model"):
            on_adult.certify(table, false_positives)
    assert on_adult.certify(test, false_positives).verdict == "holds"


def test_a_warm_start_brings_its_tables(adult, on_adult):
    later = real.ridge_problem().solve(adult[1], warm_start=on_adult)
    with pytest.raises(csl.DataError, match="shaped the model"):
        later.certify(adult[0])


@pytest.mark.parametrize("spelling", [">50K.", "rich"])
def test_a_label_spelled_differently_is_an_error(adult, on_adult, spelling):
    test = adult[1].assign(income=adult[1]["income"].astype(str).replace(">50K", spelling))
    with pytest.raises(csl.DataError, match="income"):
        on_adult.certify(test, false_positives)


def test_an_empty_group_is_undetermined(adult, on_adult):
    test = adult[1]
    report = on_adult.certify(test[test["income"] != ">50K"], loss_bound=15)
    assert (report.verdict, report["positives"].count) == ("undetermined", 0)


def test_other_constraints_need_no_label(adult, on_adult):
    unlabelled = adult[1].drop(columns="income")
    report = on_adult.certify(unlabelled, [P[real.decision] <= 0.5])
    assert report.verdict == "holds"
    assert math.isnan(report["objective"].estimate)
    with pytest.raises(csl.DataError, match="income"):
        on_adult.certify(unlabelled)


def test_widths_on_adult_are_near_the_normal_interval():
    _, rate, mean, difference, against_the_whole = (line[3] for line in real.widths())
    assert 1 < float(rate) <= 1.05
    assert 1 < float(mean) <= 1.2
    assert 1 < float(difference) <= 1.3
    assert 1 < float(against_the_whole) <= 1.3


def test_an_exact_worst_case_holds_outright():
    f = csl.Linear()
    score, y = f(D["x"]), D["y"] == 1
    solution = csl.Problem(csl.Minimize(E[csl.cross_entropy(score, y)])).solve(points(0))
    held = points(1)
    row = solution.certify(held, [P[csl.worst_case((score > 0) != y, over=D["x"], radius=0.1)] <= 0.3])["c0"]
    margins = solution.evaluate(score, held) * (2 * held["y"] - 1)
    assert row.estimate == np.mean(margins < 0.1 * np.abs(solution.evaluate(f.weights)).sum())
    assert (row.verdict, row.note) == ("holds", "")

    attacked = csl.worst_case((score > 0) != y, over=D["x"], radius=0.1, clip=(-9, 9))
    row = solution.certify(held, [P[attacked] <= 0.3])["c0"]
    assert (row.verdict, "stated attack only" in row.note) == ("holds", True)
    report = solution.certify(held, [P[attacked] >= 0.9])
    assert (report.verdict, "attack" in report["c0"].note) == ("undetermined", True)
    assert any("stronger attack" in each for each in report.assumptions)
    assert not any("attack" in each for each in solution.certify(held).assumptions)


def test_an_attacked_objective_says_so_in_both_reports():
    score, y = csl.Linear()(D["x"]), D["y"] == 1
    loss = csl.worst_case(csl.cross_entropy(score, y), over=D["x"], radius=0.1, clip=(-9, 9), steps=1)
    solution = csl.Problem(csl.Minimize(E[loss])).solve(points(0), backend=csl.backends.Torch(epochs=2))
    report = solution.certify(points(1), loss_bound=50)
    assert "stated attack only" in report["objective"].note
    for each in (report, solution.bounds(loss_bound=50)):
        assert any("stronger attack" in assumption for assumption in each.assumptions)


def test_a_sup_can_be_violated_but_never_holds():
    shift, critic = csl.Variable("shift"), csl.Linear(name="critic")
    real_rows, made = (E[csl.sigmoid(critic(column))] for column in (D["a"], D["b"] + shift))
    distance = csl.sup(real_rows - made, over=critic)
    rng = np.random.default_rng(0)

    def table():
        return {"a": rng.normal(3, size=500), "b": rng.normal(size=500)}

    problem = csl.Problem(csl.Minimize(100 * shift**2 + distance), {"near": distance <= 2})
    solution = problem.solve(table(), backend=csl.backends.Torch(epochs=40, lr=0.05))
    report = solution.certify(table())
    assert (report.verdict, report["near"].upper, report["objective"].upper) == (
        "undetermined",
        math.inf,
        math.inf,
    )
    assert solution.certify(table(), [distance <= 0.1]).verdict == "violated"
    assert solution.certify(table(), [shift + 0.1 >= distance]).verdict == "violated"
    assert solution.certify(table(), [distance >= 1.5]).verdict == "undetermined"
    assert solution.bounds(nu=0, d_vc=1)["near"].verdict == "undetermined"

"""Rows that come in units, and rows that are copies: in splits, refusals and every report."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import beta

import cslmodel as csl
from cslmodel import E, P
from cslmodel._atoms import Interval
from cslmodel._data import as_table
from cslmodel.bounds._heldout.holdout import Holdout
from cslmodel.bounds._intervals.means import Ratio

t = csl.Variable("t")
NO_MODEL = csl.Problem(csl.Minimize(t**2))
D = csl.Distribution(unit="customer", unit_rows=6)
f = csl.Linear()
score, y = f(D.features(exclude=["y"])), D["y"]
PROBLEM = csl.Problem(
    csl.Minimize(E[csl.cross_entropy(score, y)] + 1e-3 * csl.sum_squares(f.weights)),
    {"alarms": P[score > 0].given(~y) <= 0.2},
)


def panel(seed, customers=1500):
    """Each customer has one to six rows, which share a level of their own."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, customers)
    level = np.repeat(rng.normal(size=customers), sizes)
    x = level + 0.3 * rng.normal(size=len(level))
    ids = np.repeat(10**9 + seed * customers + np.arange(customers), sizes)
    return pd.DataFrame({"customer": ids, "x": x, "y": 2 * level + rng.logistic(size=len(x)) > 0})


@pytest.fixture(scope="module")
def solution():
    return PROBLEM.solve(panel(0))


def test_the_bound_is_the_quantile_of_a_ratio_of_dirichlet_sums():
    events, sizes = np.array([0, 1, 2, 0, 3]), np.array([1, 2, 4, 3, 5])
    table = {
        "unit": np.repeat(np.arange(5), sizes),
        "event": np.concatenate([np.arange(m) < s for s, m in zip(events, sizes, strict=True)]),
    }
    U = csl.Distribution(unit="unit", unit_rows=5)
    row = NO_MODEL.solve().certify(table, [P[U["event"]] <= 0.8])["c0"]
    weights = np.random.default_rng(0).dirichlet(np.ones(6), 400_000)
    upper, lower = (weights @ np.append(events, spare) / (weights @ np.append(sizes, 5)) for spare in (5, 0))
    assert (row.lower, row.upper) == pytest.approx(
        (np.quantile(lower, 0.05), np.quantile(upper, 0.95)), abs=2e-3
    )
    assert row.upper == pytest.approx(0.756565, abs=3e-6)
    assert (row.estimate, row.count, row.verdict) == (pytest.approx(0.4), 15, "holds")


@pytest.mark.parametrize("copies", [1, 12])
def test_a_unit_of_equal_rows_counts_once(copies):
    events = np.arange(200) < 30
    table = {"unit": np.repeat(np.arange(200), copies), "event": np.repeat(events, copies)}
    rate = P[csl.Distribution(unit="unit", unit_rows=copies)["event"]]
    exact, textbook = (
        NO_MODEL.solve().certify(table, [rate <= 1], method=method)["c0"] for method in ("auto", "hoeffding")
    )
    assert (exact.lower, exact.upper) == pytest.approx(
        (beta.ppf(0.05, 30, 171), beta.ppf(0.95, 31, 170)), abs=1e-6
    )
    assert textbook.upper == pytest.approx(0.15 + np.sqrt(np.log(20) / 400), abs=1e-6)


def test_many_levels_at_once_err_upwards_and_only_a_little():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 6, 300) * 1.0
    ratio = Ratio(rng.binomial(sizes.astype(int), 0.2) * 1.0, sizes, Interval(0, 1), Interval(1, 1), 0, 5)
    levels = np.geomspace(0.01, 0.5, 9)
    alone = np.array(
        [brentq(lambda c, p=p: ratio._excess(c).upper(np.array([p]))[0], 0.1, 0.5) for p in levels]
    )
    assert (ratio.upper(levels) >= alone - 1e-9).all()
    assert (ratio.upper(levels) <= alone + 0.035 * np.ptp(alone)).all()


def test_groups_are_independent_only_if_no_unit_is_in_two(solution):
    rows = panel(1)
    rows["fixed"], rows["mixed"] = rows["customer"] % 2, np.arange(len(rows)) % 2
    for key, joint in (("fixed", "disc"), ("mixed", "union")):
        first, second = (P[y].given(D[key] == level) for level in (0, 1))
        for gap in (csl.spread(P[y].by(D[key])), first - second):
            report = solution.certify(rows, [gap <= 0.2])
            assert report["c0"].method == f"Gaffke on units, {joint}"
            assert any("No unit has rows in two" in each for each in report.assumptions) == (key == "fixed")


def test_the_unit_is_no_feature_and_predict_does_not_need_it(solution):
    assert list(solution.coefficients(f)) == ["x"]
    assert len(solution.evaluate(score, {"x": [0.0, 1.0]})) == 2


def test_units_that_training_had_are_refused(solution, tmp_path):
    later = panel(0).assign(x=lambda rows: rows["x"] + 1)
    solution.save(tmp_path / "model.csl")
    loaded = csl.load(tmp_path / "model.csl")
    for call, rows in (
        (solution.certify, pd.concat([panel(1), later[:1]])),
        (csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2])).solve(panel(0)).optimality, later),
        (loaded.certify, later),
        (lambda rows: PROBLEM.solve_certified(panel(0), holdout=rows), later),
        (lambda rows: PROBLEM.tradeoff(panel(0), "alarms", [0.1], holdout=rows), later),
    ):
        with pytest.raises(csl.DataError, match="shares values of 'customer'"):
            call(rows)
    assert loaded.certify(panel(1)) == solution.certify(panel(1))


def test_a_split_keeps_each_unit_whole_in_every_table():
    tables = {"a": as_table(panel(0, 400)), "b": as_table(panel(0, 400)[100:])}
    whole = Holdout(tables, dict.fromkeys(tables, D._draws))
    kept, held = whole.split([D["x"]._node], 0.3, seed=0)
    sides = [
        {unit for table in side.values() for unit in table.numbers("customer")}
        for side in (kept, held.tables)
    ]
    assert [len(side) for side in sides] == [280, 120]
    assert sides[0].isdisjoint(sides[1])


def test_a_tradeoff_holds_out_whole_units():
    """A customer's label is a coin, and its level tells it: only a split by rows could learn that."""
    rows = panel(0, 150).assign(
        y=lambda rows: rows["customer"] % 2 == 0, level=lambda rows: pd.Categorical(rows["customer"])
    )
    guess = f(D.features(["level"]))
    loss = E[csl.cross_entropy(guess, y)] + 1e-5 * csl.sum_squares(f.weights)
    problem = csl.Problem(csl.Minimize(loss), {"size": csl.sum_squares(f.weights) <= 1})
    with pytest.warns(csl.CslWarning, match="levels that training did not"):
        frame = problem.tradeoff(rows, "size", [1e4], holdout=0.3).to_frame()
    assert frame["objective"][0] < 0.1 < 0.6 < frame["holdout_objective"][0]


def test_solve_certified_counts_units():
    found = PROBLEM.solve_certified(panel(0, 4000))
    assert found.certificate.verdict == "holds"
    assert "1,200 held-out units" in " ".join(found.certificate.assumptions)
    assert 0.1 < found.evaluate(P[score > 0].given(~y), panel(1, 50_000)) < 0.2


def test_without_unit_rows_it_asks_for_it():
    U = csl.Distribution(unit="customer")
    solution = csl.Problem(csl.Minimize(E[(t - U["y"]) ** 2]), [P[U["x"] > t] <= 0.9]).solve(panel(0))
    row = solution.certify(panel(1))["c0"]
    assert (row.verdict, row.upper) == ("undetermined", 1)
    assert "unit_rows" in row.note
    assert solution.certify({D: panel(1)}).verdict == "holds"
    convex = csl.Problem(csl.Minimize(E[(t - U["y"]) ** 2])).solve(panel(0))
    assert "unit_rows" in convex.optimality(panel(1))["gap"].note


def test_a_unit_with_too_many_rows_raises(solution):
    rows = pd.concat([panel(1)] * 2)
    for call in (solution.certify, PROBLEM.solve, PROBLEM.solve_certified):
        with pytest.raises(csl.DataError, match="has 12 rows, and unit_rows is 6"):
            call(rows)


def test_optimality_weights_whole_units():
    """Copies of a row say no more than the row, so the bound must not tighten with them."""
    values = np.random.default_rng(0).random(150)

    def optimum(copies, **declared):
        U = csl.Distribution(**declared)
        solution = csl.Problem(csl.Minimize(E[(t - U["v"]) ** 2])).solve({"v": [0.4, 0.6], "u": [-1, -2]})
        rows = {"v": np.repeat(values, copies), "u": np.repeat(np.arange(150), copies)}
        return values.var() - solution.optimality(rows, loss_bound=1)["optimum"].lower

    alone = optimum(1)
    assert optimum(16, unit="u", unit_rows=16) == pytest.approx(alone, rel=0.5)
    assert optimum(16, independent=True) < 0.45 * alone


def test_the_theorem_is_not_applied_to_units_or_copies(solution):
    plain = csl.Distribution()
    copied = csl.Problem(csl.Minimize(E[(t - plain["x"]) ** 2]), {"alarms": P[plain["x"] > t] <= 0.9})
    for found in (solution, copied.solve(pd.concat([panel(0).drop(columns="customer")] * 3))):
        report = found.bounds(loss_bound=50)
        assert {row.verdict for row in report.rows} == {"undetermined"}
        assert "needs independent rows" in report["alarms"].note


def test_oversampled_rows_are_refused_unless_they_only_train():
    plain = csl.Distribution()
    problem = csl.Problem(csl.Minimize(E[(t - plain["x"]) ** 2]), {"rate": P[plain["x"] > t] <= 0.9})
    train, test = (panel(seed).drop(columns="customer") for seed in (0, 1))
    balanced = pd.concat([train, train[:100].sample(2000, replace=True, random_state=0)])
    for call in (
        problem.solve_certified,
        problem.solve(test).certify,
        lambda rows: problem.tradeoff(rows, "rate", [0.5], holdout=0.3),
    ):
        with pytest.raises(csl.DataError, match=r"split first.*weights.*unit=.*independent=True"):
            call(balanced)
    assert problem.solve_certified(balanced, holdout=test).certificate.verdict == "holds"
    vouched = problem.solve(test).certify({csl.Distribution(independent=True): balanced})
    assert "declared: Rows and identifiers that repeat do so by chance." in vouched.assumptions


def test_an_undeclared_identifier_that_repeats_is_ambiguous():
    plain, rows = csl.Distribution(), panel(0).rename(columns={"customer": "customer_id"})
    problem = csl.Problem(csl.Minimize(E[(t - plain["x"]) ** 2]), [P[plain["x"] > t] <= 0.9])
    with pytest.raises(csl.DataError, match=r"'customer_id'.*unit=.*independent=True"):
        problem.solve_certified(rows)
    thin = rows.drop_duplicates("customer_id")[:300]
    with pytest.raises(csl.DataError, match=r"shares values of 'customer_id'.*unit="):
        problem.solve(rows.drop(thin.index)).certify(thin)


def test_namesakes_must_agree(solution):
    plain = csl.Distribution()
    for call in (
        lambda: csl.Problem(csl.Minimize(E[t * D["x"]]), [E[t * plain["x"]] <= 1]),
        lambda: solution.certify(panel(1), [P[plain["y"]] <= 1]),
        lambda: csl.Problem(csl.Minimize(E[(t - plain["x"]) ** 2])).solve({D: panel(0)}),
        lambda: solution.certify({csl.Distribution(unit="customer", unit_rows=7): panel(1)}),
    ):
        with pytest.raises(csl.ModelingError, match="Two distributions named 'data'"):
            call()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"unit_rows": 3}, "Name its column"),
        ({"unit": "a", "unit_rows": 0}, "at least 1"),
        ({"unit": ["a", "b"]}, "one column"),
        ({"unit": "a", "independent": True}, "Keep one"),
        ({"independent": "yes"}, "True or False"),
    ],
)
def test_bad_declarations(declared, message):
    with pytest.raises(csl.ModelingError, match=message):
        csl.Distribution(**declared)

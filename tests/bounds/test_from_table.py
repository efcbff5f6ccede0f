"""Bounds from the training rows of a linear model: hypergeometric, anchored, and the bracket on the optimum."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, P
from cslmodel._data import Encoder, as_table
from cslmodel.bounds._linear import anchored, drift
from cslmodel.bounds._linear.drift import Drift, Rows, Settings
from cslmodel.bounds._linear.hypergeometric import upper_bound
from cslmodel.bounds._linear.rewriting import in_encoding

D, f = csl.Distribution(), csl.Linear()
x, y, group = D.features(exclude=["y"]), D["y"] == 1, D["group"]
score = f(x)
loss, decision = csl.cross_entropy(score, y), score > 0
ridge = csl.Minimize(E[loss] + 1e-3 * csl.sum_squares(f.weights))
ANCHORED = "anchored PAC-Bayes"


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"a": rng.normal(40, 10, rows), "b": rng.normal(size=rows), "group": rng.choice(list("uv"), rows)}
    )
    logits = (table["a"] - 40) / 5 + table["b"] + (table["group"] == "u")
    return table.assign(y=(rng.random(rows) < expit(logits)) * 1)


@pytest.fixture(scope="module")
def train():
    return people(4000)


@pytest.fixture(scope="module")
def population():
    return people(200_000, seed=1)


def solved(table, constraints, objective=ridge, **options):
    return csl.Problem(objective, constraints).solve(table, **options)


# The hypergeometric bound


def by_whole_numbers(events, rows, parameters):
    total = 9 * rows
    tau = 2 * sum(math.comb(total - 1, i) for i in range(parameters))
    for marked in range(events + 1, total + 2):
        ways = sum(
            math.comb(marked, k) * math.comb(max(total - marked, 0), rows - k) for k in range(events + 1)
        )
        if marked > total or Fraction(ways, math.comb(total, rows)) <= Fraction(1, 80 * tau):
            break
    return max(1, marked - 1 - events) / (8 * rows)


@pytest.mark.parametrize("case", [(0, 60, 2), (7, 80, 3), (30, 40, 1), (12, 12, 2), (3, 10, 200)])
def test_the_hypergeometric_bound_in_whole_numbers(case):
    assert upper_bound(*case, 0.05) == by_whole_numbers(*case)


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_the_known_hypergeometric_value():
    inputs = np.random.default_rng(0).normal(size=(1000, 2))
    labels = np.arange(1000) < 950
    plane = csl.Linear()(D["x"])
    wrong = P[(plane > 0) != y]
    solution = solved({"x": inputs, "y": labels * 1}, [wrong <= 0.11], csl.Minimize(E[(plane - 1) ** 2]))
    row = solution.bounds()["c0"]
    assert (row.estimate, row.upper, row.verdict) == (0.05, 0.109625, "holds")
    assert row.method == "hypergeometric VC"


def test_a_long_tail_is_summed_closely(monkeypatch):
    found = upper_bound(30_000, 100_000, 3, 0.05)
    monkeypatch.setattr("cslmodel.bounds._linear.hypergeometric._TERMS", 10**9)
    assert upper_bound.__wrapped__(30_000, 100_000, 3, 0.05) == found


def test_groups_and_sides_share_delta(train):
    solution = solved(train, {"gap": csl.spread(P[decision].by(group)) <= 0.9})
    rates, sizes = solution.evaluate(P[decision].by(group), train), train["group"].value_counts()
    high = upper_bound(round(rates["u"] * sizes["u"]), sizes["u"], 5, 0.05 / 4)
    low = 1 - upper_bound(round((1 - rates["v"]) * sizes["v"]), sizes["v"], 5, 0.05 / 4)
    assert solution.bounds()["gap"].upper == pytest.approx(high - low)


@pytest.mark.parametrize(
    "event",
    [
        score > D["b"],
        (score > 0) != (score.assign({"group": "u"}) > 0),
        abs(score) > 1,
        decision & (x[0] > 0),
    ],
    ids=["an offset", "two scores", "two thresholds", "a scaled feature"],
)
def test_other_rates_keep_the_theorem(train, event):
    assert solved(train, [P[event] <= 0.99]).bounds()["c0"].method == "VC bound"


def on_a_basis(train, basis):
    bent = f(D.features(exclude=["y"], basis=basis))
    solution = solved(
        train,
        [P[bent > 0] <= 0.99],
        csl.Minimize(E[csl.cross_entropy(bent, y)] + csl.sum_squares(f.weights) / 100),
    )
    return solution.bounds(loss_bound=30), solution.bounds(train, loss_bound=30)


def test_fitted_knots_pay_for_every_place_that_they_could_have_had(train):
    for report in on_a_basis(train, csl.Splines(knots=4)):
        row, weights = report["c0"], 2 * 5 + 2 + 1
        epsilon = csl.bounds.feasibility(n=4000, d_vc=weights + 1 + 2 * 4 * 5, loss_bound=1)
        assert (row.method, row.upper - row.estimate) == ("VC bound", pytest.approx(epsilon))
    assert report["duality_gap"].upper == math.inf


def test_a_fitted_bandwidth_or_pooled_levels_get_no_bound(train):
    free_text = train.assign(group=train["group"].mask(train.index < 50, train.index.map("job {}".format)))
    for report in (*on_a_basis(train, csl.RandomFourier(width=10)), *on_a_basis(free_text, None)):
        assert {row.upper for row in report.rows} == {math.inf}
        assert "The rows decided the features" in report["c0"].note


def test_a_frozen_offset_is_data_unless_it_was_trained_on_these_rows(train, population):
    def repaired(old_rows):
        old = LogisticRegression().fit(old_rows[["a"]], old_rows["y"])
        total = csl.Frozen(old, trained_on=old_rows)(D) + score
        errors = P[(total > 0) != y]
        return solved(train, [errors <= 0.5], csl.Minimize(E[csl.cross_entropy(total, y)])), errors

    solution, errors = repaired(people(500, seed=3))
    row = solution.bounds(train)["c0"]
    assert (solution.bounds()["c0"].method, row.method) == ("VC bound", ANCHORED)
    assert row.lower < solution.evaluate(errors, population) < row.upper < row.estimate + 0.07
    with pytest.warns(csl.CslWarning):
        solution, _ = repaired(train)
    assert {row.upper for row in solution.bounds(train, loss_bound=20).rows} == {math.inf}


def test_a_statistic_that_is_no_mean_gets_no_bound(train):
    report = solved(train, [csl.cvar(loss, 0.5) <= 9]).bounds(train, loss_bound=20)
    assert (report["c0"].upper, report["objective"].method) == (math.inf, ANCHORED)
    assert report["duality_gap"].upper > 0


# The drift


def known_drift(anchor, value):
    inputs = np.c_[np.ones(100), (np.arange(100) - 49.5) / 25]
    radii, scores = np.linalg.norm(inputs, axis=1), inputs @ [0.1, 1]
    rows = Rows(1.0, scores, radii, np.zeros(100, bool), anchor(inputs[:, 1]), value)
    return Drift([rows], 2, 0.1**2, Settings(*np.array([[0.01], [0.01], [1.0]])), 0.025)


def test_the_known_drift_of_an_event(monkeypatch):
    monkeypatch.setattr(drift, "_STEEPEST", 0.5 * (1 + drift.BUMP))
    found = known_drift(lambda s: (s > 0) * 1.0, lambda s: (s > 0) * 1.0)
    assert found.of_steps() == pytest.approx(0.179217, abs=5e-7)
    assert 0.179217 < found.of_monotone_values() < 0.195  # the same psi, with its integral rounded up


def test_the_known_drift_of_a_loss():
    def halved(scores):
        return np.logaddexp(0, -scores) / 2

    (rows,) = known_drift(lambda s: np.minimum(halved(s), 1), halved).groups
    total = drift._convex_sum(rows, 0.01, 0.2 * 2)
    assert (total + 0.5 + math.log(40)) / (100 * 0.2) == pytest.approx(0.1656, abs=1e-4)
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    values = np.minimum(halved(rows.scores + 0.1 * rows.radii * points[:, None]), 2)
    assert 0 < total - np.sum(weights @ -np.log1p(-0.4 * (values - rows.anchor))) / weights.sum() < 0.005


def test_the_stand_in_of_an_event_covers_it():
    margins = np.linspace(0, 8, 801)
    inside = norm.cdf(1 - margins) - norm.cdf(-1 - margins)
    assert np.all(drift.BUMP * inside >= norm.cdf(-1 - margins) * (1 - 1e-12))


# The anchored bounds

STATISTICS = {
    "errors": P[decision != y],
    "gap": csl.spread(P[decision].by(group)),
    "ratio": csl.highest(P[decision].by(group)) / csl.lowest(P[decision].by(group)),
    "against_all": P[decision].given(group == "u") - P[decision],
    "cost": E[csl.where(decision, 1 - y, 5 * y)],
    "clipped": E[csl.clip(loss, 0, 4)].given(y),
    "chance": E[csl.sigmoid(score)],
    "calibration": P[decision] - P[y],
}


@pytest.fixture(scope="module")
def many(train):
    solution = solved(
        train, {name: each <= 0.99 + 9 * (name in ("ratio", "cost")) for name, each in STATISTICS.items()}
    )
    return solution, solution.bounds(train, loss_bound={"objective": 12})


@pytest.mark.parametrize("name", STATISTICS)
def test_the_bounds_hold_the_population_and_beat_the_theorem(many, population, name):
    solution, report = many
    row, theorem = report[name], solution.bounds()[name]
    assert (row.method, row.verdict, row.estimate) == (ANCHORED, "holds", theorem.estimate)
    assert row.lower < solution.evaluate(STATISTICS[name], population) < row.upper < theorem.upper


def test_the_objective_is_bounded_with_its_regulariser(many, population):
    solution, report = many
    truth = solution.evaluate(E[loss] + 1e-3 * csl.sum_squares(f.weights), population)
    assert report["objective"].estimate == pytest.approx(solution.value)
    assert truth < report["objective"].upper < truth + 0.15
    assert "convex" in report["duality_gap"].note
    assert any("own derivation" in note for note in report.notes)


def test_the_printed_report_leads_with_what_says_something(many):
    names = [line.split()[0] for line in str(many[1]).splitlines()[2:14]]
    assert names == [*STATISTICS, "objective", "duality_gap_2020", "duality_gap_2023", "duality_gap"]


def test_every_side_of_every_constraint_shares_delta(train, monkeypatch):
    levels, of_sum = [], anchored.Anchored._of_sum
    monkeypatch.setattr(
        anchored.Anchored,
        "_of_sum",
        lambda self, means, level: levels.append(level) or of_sum(self, means, level),
    )
    limits = {"gap": STATISTICS["gap"] <= 0.9, "each": P[decision].by(group) <= 0.9}
    solved(train, limits).bounds(train, delta=0.06)
    # Three rows, two halves, and for the spread two ordered pairs. Both sides are computed.
    assert sorted(levels) == pytest.approx([0.005] * 8 + [0.01] * 8)


def test_the_order_of_the_rows_and_their_scaling_do_not_matter(train):
    solution = solved(train, [STATISTICS["errors"] <= 0.5])
    upper = solution.bounds(train)["c0"].upper
    assert solution.bounds(train.sample(frac=1, random_state=0))["c0"].upper == pytest.approx(upper, abs=1e-9)
    assert solution.bounds(train, seed=1)["c0"].upper != upper

    # The same model in another scaling, as if other rows had fitted the encoder.
    trained = solution._trained
    ((encoding, own),) = trained.memory.encoders.items()
    other = Encoder.fit(as_table(train.assign(a=3 * train["a"] - 200, b=train["b"] / 7)), exclude=["y"])
    values = trained.parameters["model"]
    moved = values.with_arrays(in_encoding(*values.arrays(), own, other, as_table(train)))
    memory = replace(trained.memory, encoders={encoding: other})
    twin = csl.Solution(replace(trained, memory=memory, parameters={"model": moved}))
    assert twin.bounds(train)["c0"].upper == pytest.approx(upper, abs=1e-7)


def test_a_model_that_learns_its_rows_by_heart_gets_no_credit():
    """Each of 150 levels has two rows, and the labels are coins. No classifier errs on under half of the population."""
    rng = np.random.default_rng(0)
    table = {
        "level": [f"k{i // 2}" for i in range(300)],
        "b": rng.normal(size=300),
        "y": rng.integers(2, size=300),
    }
    own = csl.Distribution(independent=True)
    plane, label = f(own.features(["level", "b"])), own["y"] == 1
    objective = csl.Minimize(E[csl.cross_entropy(plane, label)] + 1e-4 * csl.sum_squares(f.weights))
    row = solved(table, [P[(plane > 0) != label] <= 0.4], objective).bounds(table)["c0"]
    assert row.estimate < 0.25 < 0.5 < row.upper
    assert (row.method, row.verdict) == (ANCHORED, "undetermined")


def test_holes_and_a_level_of_one_row(train, population):
    def holed(table):
        return table.assign(b=table["b"].mask(table["a"] > 52))

    table = holed(train)
    table.loc[0, "group"] = "w"
    solution = solved(table, [STATISTICS["errors"] <= 0.5])
    row = solution.bounds(table)["c0"]
    assert (
        row.lower
        < solution.evaluate(STATISTICS["errors"], holed(population))
        < row.upper
        < row.estimate + 0.07
    )


def test_another_table_is_refused(many, train):
    changed = train.assign(b=np.r_[9.0, train["b"][1:]])
    for table in (people(4000, seed=2), train[:-1], changed):
        with pytest.raises(csl.DataError, match="training"):
            many[0].bounds(table)


def test_progress_is_shown_when_asked_for(train, capsys):
    solution = solved(train, [STATISTICS["errors"] <= 0.5])
    solution.bounds(train)
    assert capsys.readouterr().err == ""
    solution.bounds(train, verbose=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("statistic", "reason"),
    [
        (P[y].given(decision), "the model decides its condition"),
        (P[(score > 0) != (score.assign({"group": "u"}) > 0)], "one linear score"),
        (-E[csl.clip(loss, 0, 4)], "neither monotone"),
        (P[decision].given(x[0] > 0), "features that the rows decided"),
        (E[score], "needs a loss_bound"),
    ],
)
def test_what_has_no_anchored_bound_says_why(train, statistic, reason):
    row = solved(train, [statistic <= 0.99]).bounds(train)["c0"]
    assert row.method != ANCHORED
    assert reason in row.note


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_a_network_is_told_what_would_work(train):
    deep = csl.MLP([2])(x)
    objective = csl.Minimize(E[csl.cross_entropy(deep, y)])
    report = solved(train, [P[deep > 0] <= 1], objective, backend=csl.backends.Torch(epochs=1)).bounds(train)
    for name in ("c0", "objective", "duality_gap"):
        assert "not linear. Use certify" in report[name].note


def test_copied_rows_get_no_bound(train):
    table = pd.concat([train[:500]] * 3)
    report = solved(table, [STATISTICS["errors"] <= 0.5]).bounds(table, loss_bound=20)
    assert {row.upper for row in report.rows} == {math.inf}


# The duality gap


def test_a_model_moves_to_an_encoder_that_saw_more_rows(train):
    table = train.assign(b=train["b"].mask(train.index % 7 == 0), a=train["a"].mask(train.index > 3900))
    table.loc[3999, "group"] = "w"
    few, all_rows = (Encoder.fit(as_table(rows), exclude=["y"]) for rows in (table[:100], table))
    weights = np.random.default_rng(0).normal(size=(2, few.width))
    new = as_table({"a": [-50, math.nan, 3], "b": [math.nan, 70, 1], "group": ["w", "u", "v"]})
    with pytest.warns(csl.CslWarning):
        found, intercept = in_encoding(weights, np.ones(2), few, all_rows, as_table(table))
        assert all_rows.encode(new) @ found.T + intercept == pytest.approx(few.encode(new) @ weights.T + 1)


def test_a_model_moves_between_unscaled_encoders_of_large_numbers(train):
    table = as_table(train.assign(a=train["a"] + 1.7e9))
    few, all_rows = (Encoder.fit(rows, ["a"], standardize=False) for rows in (table.take(slice(9)), table))
    found = in_encoding(np.array([[0.1]]), np.array([-1.7e8]), few, all_rows, table)
    assert np.ravel(np.c_[found]) == pytest.approx([0.1, -1.7e8])


def test_one_row_has_no_halves():
    table = {"b": [1.0]}
    report = solved(table, [], csl.Minimize(E[(csl.Variable("t") - D["b"]) ** 2])).bounds(table, loss_bound=1)
    assert "one row" in report["duality_gap"].note


@pytest.mark.parametrize("sign", [1, -1])
def test_the_bracket_holds_a_known_optimum(sign):
    """With coins Y and Z of chances 0.8 and 0.1, the least E(t - Y)^2 with E(t - Z)^2 <= 0.18 is 0.32."""
    t, rng, C = csl.Variable("t"), np.random.default_rng(0), csl.Distribution(independent=True)
    table = {"y": (rng.random(8000) < 0.8) * 1.0, "z": (rng.random(8000) < 0.1) * 1.0}
    objective = (csl.Minimize if sign > 0 else csl.Maximize)(sign * E[(t - C["y"]) ** 2])
    solution = solved(table, [E[(t - C["z"]) ** 2] <= 0.18, t >= 0, t <= 1], objective)
    row = solution.bounds(table, loss_bound=1)["duality_gap"]
    assert abs(solution.value - sign * 0.32) < row.upper < 0.04
    assert (row.verdict, row.vacuous) == (None, False)


def test_the_bracket_on_scaled_features_with_a_ridge(train, population):
    limit = [E[loss].given(~y) <= 0.4]
    solution = solved(train, limit)
    report = solution.bounds(train, loss_bound=10)
    optimum = solved(population[:50_000], limit).value
    assert (
        abs(solution.value - optimum) < report["duality_gap"].upper < 0.15 < report["duality_gap_2023"].upper
    )


@pytest.mark.parametrize("limit", [f.weights["a"] <= 0, csl.norm(f.weights, 2) <= 0.5], ids=str)
def test_the_bracket_under_a_limit_on_weights_that_binds(train, population, limit):
    solution = solved(train[:600], [limit])
    optimum = solved(population[:20_000], [limit]).value
    assert (
        abs(solution.value - optimum) < solution.bounds(train[:600], loss_bound=6)["duality_gap"].upper < 0.4
    )


@pytest.mark.parametrize(
    ("constraint", "options", "reason"),
    [
        (E[loss].given(y) <= 0.6, {}, "loss_bound"),
        (E[score] == 0, {"loss_bound": (-30, 30)}, "equality"),
        (csl.always(score <= 5), {"loss_bound": 20}, "always"),
        (E[loss].given(y) <= 0.6, {"loss_bound": 1e4}, "Supply more rows"),
        (E[loss].given(y) <= 0.6, {"loss_bound": 20, "delta": 1e-6}, "0.0002"),
    ],
)
def test_a_gap_that_cannot_be_bracketed_says_why(train, constraint, options, reason):
    row = solved(train[:600], [constraint]).bounds(train[:600], **options)["duality_gap"]
    assert (row.verdict, row.upper) == ("undetermined", math.inf)
    assert reason in row.note

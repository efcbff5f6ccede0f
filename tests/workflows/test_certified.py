"""`solve_certified`, mostly on x given y ~ N(2y, 1), where a threshold t flags 1 - Phi(t) of the negatives."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, norm

import cslmodel as csl
from benchmarks.audit import real
from cslmodel import E, P
from cslmodel._data import as_table
from cslmodel._workflows import certified
from cslmodel.bounds._heldout import holdout

D, t = csl.Distribution(), csl.Variable("t")
y, flagged = D["y"] == 1, D["x"] > t
false_positives = P[flagged].given(~y)
PROBLEM = csl.Problem(csl.Minimize(P[~flagged].given(y)), {"false positives": false_positives <= 0.05})


def gaussians(seed, rows=6000, shift=0.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=rows)
    return {
        "y": labels,
        "x": rng.normal(2 * labels + shift),
        "group": np.where(rng.random(rows) < 0.1, "few", "many"),
    }


def held_out_rows(table):
    whole = holdout.Holdout(
        {"data": as_table(table | {"row": np.arange(len(table["x"]))})}, {"data": D._draws}
    )
    return whole.split(PROBLEM._statement.roots, 0.3, 0)[1].tables["data"].numbers("row")


def test_it_certifies_truly_and_at_a_small_price():
    solutions = [PROBLEM.solve_certified(gaussians(seed), seed=seed) for seed in range(6)]
    thresholds = np.array([solution.evaluate(t) for solution in solutions])
    assert sum(solution.certificate.verdict == "holds" for solution in solutions) >= 5
    assert np.sum(norm.sf(thresholds) > 0.05) <= 1
    assert norm.cdf(thresholds - 2).mean() < 0.361240 + 0.1
    assert {solution.status for solution in solutions} == {"feasible"}


def test_the_shown_bounds_cover_every_rung_and_stop_at_the_limit():
    uppers, level = [], 0.1 * 0.05 / 9
    for held in map(gaussians, range(1, 5)):
        solution = PROBLEM.solve_certified(gaussians(0), holdout=held)
        row = solution.certificate["false positives"]
        flags = held["x"][held["y"] == 0] > solution.evaluate(t)
        events, others = flags.sum(), (~flags).sum()
        assert (row.estimate, row.count, row.verdict) == (pytest.approx(flags.mean()), len(flags), "holds")
        assert beta.isf(0.9 * 0.05, events + 1, others) <= 0.05
        assert row.lower == pytest.approx(beta.ppf(level, events, others + 1))
        assert row.upper == pytest.approx(min(beta.isf(level, events + 1, others), 0.05))
        uppers.append(row.upper)
    assert max(uppers) == 0.05


def test_a_sorted_table_is_not_split_at_the_same_ranks_every_time():
    tables = [gaussians(seed, 100) for seed in (0, 1)]
    first, second = (held_out_rows({"x": np.sort(each["x"]), "y": each["y"]}) for each in tables)
    assert len(first) == len(second) == 30
    assert set(first) != set(second)


@pytest.mark.parametrize(
    "backend", ["newton", csl.backends.Torch(epochs=15, lr=0.05)], ids=["newton", "torch"]
)
@pytest.mark.parametrize("solves", [1, 2])
def test_ctrl_c_stops_a_ladder_and_a_sweep_at_once(backend, solves):
    problem = csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2]), {"excess": E[csl.relu(D["x"] - t)] <= 0.3})
    for call in (
        partial(problem.solve_certified, loss_bound={"excess": 6}),
        partial(problem.tradeoff, constraint="excess", limits=[0.1, 0.2, 0.3]),
    ):
        steps, pressed = [np.inf], []

        def press(entry, steps=steps, pressed=pressed):
            steps.append(entry["step"])
            if np.sum(np.diff(steps) <= 0) >= solves:
                pressed.append(entry)
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            call(gaussians(0, rows=1000), backend=backend, callback=press)
        assert len(pressed) == 1


def test_held_out_rows_reach_neither_the_encoder_nor_the_rungs(monkeypatch):
    monkeypatch.setattr(holdout, "digest", lambda *_: 0)  # so that both tables are split alike
    score = csl.Linear()(D.features(exclude=["y"]))
    loss = csl.cross_entropy(score, y)
    problem = csl.Problem(csl.Minimize(E[loss]), [E[loss].given(y) <= 0.3])

    def first_solves(table):
        steps = []
        with warnings.catch_warnings(action="ignore"):
            problem.solve_certified(
                table, loss_bound=25, callback=lambda entry: steps.append(entry["objective"])
            )
        return steps

    table, changed = gaussians(0), gaussians(0)
    rows = held_out_rows(table)
    changed["x"][rows] -= 2  # the first rung now fails, so the search is shorter
    changed["group"][rows[:50]] = "new"
    whole, cut = first_solves(table), first_solves(changed)
    assert len(whole) > len(cut)
    assert whole[: len(cut)] == cut


def test_spent_rows_are_refused_afterwards():
    table, other = gaussians(0), gaussians(1)
    solution, rows = PROBLEM.solve_certified(table), held_out_rows(table)
    spent = {name: column[rows] for name, column in table.items()}
    trained = {name: np.delete(column, rows) for name, column in table.items()}
    for seen in (table, spent, trained):
        with pytest.raises(csl.DataError, match="shaped the model"):
            solution.certify(seen)
    assert solution.certify(other)["false positives"].count > 0
    with pytest.raises(csl.DataError, match="shaped the model"):
        PROBLEM.solve_certified(table, holdout=other).certify(other)


def test_a_holdout_that_already_shaped_the_model_is_refused():
    table, other = gaussians(0), gaussians(1)
    for options in (
        {"holdout": table},
        {"warm_start": PROBLEM.solve(table)},
        {"warm_start": PROBLEM.solve_certified(table)},
        {"holdout": other, "warm_start": PROBLEM.solve(other)},
    ):
        with pytest.raises(csl.DataError, match="shaped the model"):
            PROBLEM.solve_certified(table, **options)


def test_a_first_failure_gives_the_cautious_model_with_its_figures():
    train, held = gaussians(0), gaussians(1, shift=1)
    with pytest.warns(csl.CslWarning, match="not certified.*most cautious"):
        solution = PROBLEM.solve_certified(train, holdout=held)
    row, threshold = solution.certificate["false positives"], solution.evaluate(t)
    assert threshold > PROBLEM.solve(train).evaluate(t) + 0.1
    assert (row.verdict, row.estimate) == (
        "violated",
        pytest.approx(np.mean(held["x"][held["y"] == 0] > threshold)),
    )


@pytest.mark.parametrize("rows", [29, 40])
def test_a_small_holdout_with_no_miss_is_enough(rows):
    problem = csl.Problem(csl.Minimize(t), [P[abs(D["x"]) <= t] >= 0.9])
    train = {"x": np.random.default_rng(0).normal(size=1000)}
    assert 0.9**rows < 0.05 < 0.9**28
    solution = problem.solve_certified(train, holdout={"x": np.linspace(-2, 2, rows)})
    assert solution.certificate.verdict == "holds"
    with pytest.warns(csl.CslWarning, match="too few"):
        untested = problem.solve_certified(train, holdout=(held := {"x": np.linspace(-2, 2, 28)}))
    assert untested.certify(held)["c0"].count == 28  # those rows were not spent


def test_it_warns_before_it_reads_rows_that_are_unlikely_to_decide(monkeypatch):
    monkeypatch.setattr(certified, "certificate", lambda *_: pytest.fail("The held-out rows were read."))
    unbounded = csl.Problem(csl.Minimize(t), [E[csl.relu(D["x"] - t)] <= 0.1])
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(csl.CslWarning, match=r"about to be spent.*loss_bound"),
    ):
        unbounded.solve_certified(gaussians(0))


def test_it_allows_for_a_linear_model_that_overfits():
    """With 60 columns of noise, the rates of 1,500 training rows are several standard errors too good."""
    f = csl.Linear()
    score = f(D.features(exclude=["y", "group"]))
    alarms = P[score > 0].given(~y)
    problem = csl.Problem(csl.Minimize(P[score <= 0].given(y)), [alarms <= 0.2])

    def table(seed, rows):
        return gaussians(seed, rows) | {"noise": np.random.default_rng([seed, 1]).normal(size=(rows, 60))}

    solution = problem.solve_certified(table(0, 1500), holdout=table(1, 20_000))
    assert solution.certificate.verdict == "holds"
    # The test's own chance of error allows a true rate just past the limit: here, by 2.5 standard errors.
    *weights, intercept = solution.coefficients(f, units="raw").values()
    assert 0.1 < norm.sf(-intercept / np.linalg.norm(weights)) < 0.21


def test_too_few_rows_never_certify_a_constant():
    with pytest.warns(csl.CslWarning, match="not certified.*too few"):
        solution = PROBLEM.solve_certified(gaussians(0, rows=300))
    assert solution.certificate.verdict == "undetermined"
    assert solution.certificate["false positives"].rows_needed > 90
    assert solution.evaluate(t) < 2.2


def test_a_small_gap_needs_thousands_of_negatives_in_each_group(tmp_path):
    """On a table with the size and the groups of COMPAS."""
    table = pd.DataFrame(gaussians(0, rows=5278)).rename(columns={"y": "two_year_recid"})
    table["race"] = np.where(np.arange(5278) < 3175, "African-American", "Caucasian")
    table["x"] += np.random.default_rng(1).normal(0, 2, 5278)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    _, (_, verdict, note) = real.too_few_rows(path)
    assert verdict == "undetermined"
    assert 2000 < int(note.split("(")[1].split()[0].replace(",", "")) < 10_000


def test_each_group_is_tightened_by_its_own_width():
    above = D["x"] > csl.where(D["group"] == "few", t, csl.Variable("u"))
    rates = P[above].given(~y).by(D["group"])
    table = gaussians(0, rows=30_000)
    solution = csl.Problem(csl.Minimize(P[~above].given(y)), [rates <= 0.1]).solve_certified(table)
    found = solution.evaluate(rates, table)
    assert solution.certificate.verdict == "holds"
    assert found["few"] + 0.005 < found["many"] < 0.1


def test_a_constraint_with_slack_is_left_alone():
    problem = csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2]), [E[csl.relu(D["x"] - t)] <= 2, t <= 5])
    solution = problem.solve_certified(gaussians(0), loss_bound={"c0": 9})
    assert (solution.status, solution.certificate.verdict) == ("optimal", "holds")


def test_a_row_that_cannot_hold_does_not_stop_the_others():
    problem = csl.Problem(
        csl.Minimize(E[(t - D["x"]) ** 2]),
        {"rate": false_positives <= 0.05, "open": E[(t - D["x"]) ** 2] <= 99},
    )
    with pytest.warns(csl.CslWarning, match="not certified for 'open'.*loss_bound"):
        report = problem.solve_certified(gaussians(0)).certificate
    assert (report["rate"].verdict, report["open"].verdict) == ("holds", "undetermined")


@pytest.mark.parametrize("backend", ["newton", "cvxpy", csl.backends.Torch(epochs=15, lr=0.05)], ids=str)
def test_every_backend(backend):
    excess = E[csl.relu(D["x"] - t)]
    problem = csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2]), [excess <= 0.3])
    solution = problem.solve_certified(gaussians(0, rows=3000), loss_bound={"c0": 6}, backend=backend)
    assert (solution.certificate.verdict, solution.status) == ("holds", "feasible")
    assert 0.15 < solution.evaluate(excess, gaussians(1, rows=100_000)) < 0.3


def test_two_distributions_on_one_table_share_their_split():
    T = csl.Distribution("target")
    table = pd.DataFrame(gaussians(0))
    problem = csl.Problem(csl.Minimize(P[~flagged].given(y)), [false_positives.on(T) <= 0.05])
    both = problem.solve_certified({D: table, T: table})
    assert both.evaluate(t) == pytest.approx(PROBLEM.solve_certified(table).evaluate(t))


def test_an_infeasible_problem_is_explained():
    with pytest.raises(csl.InfeasibleError, match="Loosening"):
        csl.Problem(csl.Minimize(t), [E[(t - D["x"]) ** 2] <= 0.1]).solve_certified(gaussians(0, rows=200))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"holdout": 0}, csl.ModelingError, "holdout is 0"),
        ({"holdout": 30}, csl.ModelingError, "holdout is 30"),
        ({"holdout": None}, csl.ModelingError, "holdout is None"),
        ({"holdout": 1e-9}, csl.DataError, "one side empty"),
        ({"holdout": lambda modules, rng: {}}, csl.DataError, "not samplers"),
        ({"holdout": {"x": [1.0]}}, csl.DataError, "'y'"),
        ({"delta": 1}, csl.ModelingError, "delta is 1"),
        ({"loss_bound": {"fp": 1}}, csl.ModelingError, "loss_bound names"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        PROBLEM.solve_certified(gaussians(0), **options)


def test_a_networks_first_candidate_is_trained_briefly():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 20))
    data = {"x": x, "y": 2 * x[:, 0] + rng.logistic(size=1500) > 0}
    score, label, lengths = csl.MLP([32])(D["x"]), D["y"], [0]

    def record(entry):
        lengths.extend([0] * (entry["step"] <= lengths[-1]))
        lengths[-1] = entry["step"]

    problem = csl.Problem(
        csl.Minimize(E[csl.cross_entropy(score, label)]), [P[score <= 0].given(label) <= 0.2]
    )
    assert problem.solve_certified(data, callback=record).certificate.verdict == "holds"
    plain, _, _, first, *later = lengths  # the two halves measure the overfitting
    assert first < 0.6 * min(plain, *later)

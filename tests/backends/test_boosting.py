"""Trees under limits. Every limit is recounted in NumPy from the predictions."""

import io
import zipfile

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem
from cslmodel._models.forests import Forest
from cslmodel.backends._boosting.growing import FEWEST_ROWS, Grower, Nursery

D, T = csl.Distribution(), csl.Distribution("target")
COLUMNS = ["a", "b", "kind"]
x, y, group = D.features(COLUMNS), D["y"], D["group"]
QUICK = {"rounds": 50, "leaves": 6, "learning_rate": 0.15}


def table(rows=1500, seed=0):
    """The signal is a product and a sine, which no linear model finds, and the groups differ in `a`."""
    rng = np.random.default_rng(seed)
    member, kind = rng.integers(3, size=rows), rng.integers(6, size=rows)
    a, b = rng.normal(0.5 * member - 0.5), rng.normal(size=rows)
    signal = a + 2 * np.sin(2 * b) * (kind % 2) + a * b / 2
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "kind": np.array(list("uvwxyz"))[kind],
            "group": np.array(["p", "q", "r"])[member],
            "signal": signal,
            "y": rng.random(rows) < special.expit(2 * signal),
            "amount": signal + rng.normal(0, 0.3 + 0.2 * member),
            "class": np.digitize(signal + rng.normal(0, 0.3, rows), [-0.7, 0.7]),
            "weight": rng.uniform(0.2, 3, rows),
        }
    )


TRAIN, TEST = table(), table(3000, 1)
score = csl.Trees(**QUICK)(x)
loss, squares = csl.cross_entropy(score, y), (score - D["amount"]) ** 2
fair = Problem(Minimize(E[loss]), {"parity": csl.spread(P[score > 0].by(group)) <= 0.05}, predict=score)


def by_group(values, rows=slice(None)):
    return pd.Series(values)[rows].groupby(TRAIN.group[rows]).mean().to_numpy()


def log_losses(scores, rows=TRAIN):
    return np.logaddexp(0, scores) - rows.y.to_numpy() * scores


@pytest.fixture(scope="module")
def solution():
    return fair.solve(TRAIN)


#: A statistic, its recount from the scores, and a limit that the plain fit breaks.
LIMITS = {
    "parity": (csl.spread(P[score > 0].by(group)), lambda s: np.ptp(by_group(s > 0)), 0.05),
    "odds": (csl.spread(P[score > 0].given(y).by(group)), lambda s: np.ptp(by_group(s > 0, TRAIN.y)), 0.03),
    "misses": (P[csl.sigmoid(score) < 0.6].given(y), lambda s: np.mean(s[TRAIN.y] < np.log(1.5)), 0.05),
    "precision": (P[~y].given(score > 0), lambda s: np.mean(~TRAIN.y[s > 0]), 0.05),
    "four fifths": (
        csl.highest(P[score > 0].by(group)) / csl.lowest(P[score > 0].by(group)),
        lambda s: by_group(s > 0).max() / by_group(s > 0).min(),
        1.25,
    ),
    "loss by group": (E[loss].given(y).by(group), lambda s: by_group(log_losses(s), TRAIN.y).max(), 0.25),
    "weighted": (
        E[D["weight"] * (score > 0)] / E[D["weight"]],
        lambda s: np.average(s > 0, weights=TRAIN.weight),
        0.3,
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_met_and_used(name):
    statistic, recount, limit = LIMITS[name]
    found = Problem(Minimize(E[loss]), [statistic <= limit], predict=score).solve(TRAIN)
    assert (found.status, found.backend) == ("feasible", "boosting")
    assert 0.8 * limit <= recount(found.predict(TRAIN)) <= limit * (1 + 1e-8)
    assert log_losses(found.predict(TEST), TEST).mean() < 0.55  # the best linear model has 0.57 with no limit


def test_the_data_decide_the_size():
    free = csl.Trees()(x)
    problem = Problem(Minimize(E[csl.cross_entropy(free, y)]), predict=free)
    best = log_losses(2 * TEST.signal.to_numpy(), TEST).mean()
    for rows, excess in [(1500, 0.08), (12_000, 0.03)]:
        assert log_losses(problem.solve(table(rows, 2)).predict(TEST), TEST).mean() < best + excess
    noise = TRAIN.assign(y=TRAIN.y.sample(frac=1, random_state=0).to_numpy())
    fresh = TEST.assign(y=TEST.y.sample(frac=1, random_state=0).to_numpy())
    assert log_losses(problem.solve(noise).predict(TEST), fresh).mean() < 1.02 * np.log(2)


def test_copies_of_a_row_are_held_back_together():
    free = csl.Trees(leaves=8)(x)
    found = Problem(Minimize(E[csl.cross_entropy(free, y)]), predict=free).solve(
        pd.concat([TRAIN[:400]] * 10)
    )
    assert (
        log_losses(found.predict(TEST), TEST).mean() < 0.6
    )  # a model that learns the rows by heart has about 1


def test_a_deviation_that_starts_at_zero_and_a_tail():
    limits = [csl.std(score).by(group) <= 0.9, csl.cvar(D["amount"] - score, 0.9) <= 1]
    scores = Problem(Minimize(E[squares]), limits, predict=score).solve(TRAIN).predict(TRAIN)
    assert 0.85 <= pd.Series(scores).groupby(TRAIN.group).std(ddof=0).max() <= 0.9
    assert 0.9 <= np.sort(TRAIN.amount - scores)[-150:].mean() <= 1


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_regression_meets_equalities_in_any_units(unit):
    rows = TRAIN.assign(amount=unit * (TRAIN.amount + 100))
    same = E[score].given(group == "p") - E[score].given(group == "r") == -0.5 * unit
    found = Problem(Minimize(E[squares]), [same, E[score - D["amount"]] == 0], predict=score).solve(rows)
    means = by_group(found.predict(rows) / unit)
    assert found.status == "feasible" and means[2] - means[0] == pytest.approx(0.5, abs=1e-6)
    assert found.value / unit**2 < 0.5 * TRAIN.amount.var()


def test_the_multiplier_is_that_of_the_closed_form():
    """With a free mean for each group, moving one of share w by d costs w d^2, so its price is 2 w d."""
    own = csl.Trees(rounds=150, leaves=3, learning_rate=0.3)(D.features(["group"]))
    inside = TRAIN.group == "p"
    cap = E[own].given(group == "p") <= TRAIN.amount[inside].mean() - 0.5
    found = Problem(Minimize(E[(own - D["amount"]) ** 2]), {"cap": cap}).solve(TRAIN)
    assert found.multipliers["cap"] == pytest.approx(2 * inside.mean() * 0.5, rel=0.01)


def test_a_quantile_and_a_count():
    found = Problem(Minimize(E[csl.pinball_loss(score, D["amount"], 0.9)]), predict=score).solve(TRAIN)
    assert np.mean(TRAIN.amount <= found.predict(TRAIN)) == pytest.approx(0.9, abs=0.025)
    assert np.corrcoef(found.predict(TEST), TEST.signal)[0, 1] > 0.8
    counts = TRAIN.assign(amount=np.random.default_rng(0).poisson(20 * np.exp(TRAIN.signal / 2)))
    found = Problem(Minimize(E[csl.exp(score) - D["amount"] * score]), predict=score).solve(counts)
    assert np.abs(found.predict(TEST) - np.log(20) - TEST.signal / 2).mean() < 0.2


def test_several_classes():
    scores = csl.Trees(3, **QUICK)(x)
    limit = csl.spread(P[csl.argmax(scores) == 2].by(group)) <= 0.05
    found = Problem(Minimize(E[csl.cross_entropy(scores, D["class"])]), [limit], predict=scores).solve(TRAIN)
    assert 0.04 <= np.ptp(by_group(found.predict(TRAIN).argmax(axis=1) == 2)) <= 0.05
    assert np.mean(found.predict(TEST).argmax(axis=1) == TEST["class"]) > 0.65


@pytest.mark.parametrize("form", ["highest", "variable"])
def test_the_worst_group(form):
    errors, t = E[squares].by(group), csl.Variable("t")
    worst = (
        Problem(Minimize(csl.highest(errors))) if form == "highest" else Problem(Minimize(t), [errors <= t])
    )
    found, plain = worst.solve(TRAIN), Problem(Minimize(E[squares])).solve(TRAIN)
    assert found.value == pytest.approx(by_group(found.evaluate(squares, TRAIN)).max(), rel=1e-3)
    assert found.status == "feasible" and found.value < 0.95 * by_group(plain.evaluate(squares, TRAIN)).max()


def test_an_objective_of_rates():
    found = Problem(Maximize(P[score > 0].given(y)), [P[score > 0].given(~y) <= 0.05]).solve(TRAIN)
    assert 0.04 <= np.mean(found.evaluate(score, TRAIN)[~TRAIN.y] > 0) <= 0.05
    assert np.mean(found.evaluate(score, TEST)[TEST.y] > 0) > 0.5


def test_assign_and_a_second_table_are_more_rows():
    flipped, target = score.assign({"kind": "u"}), table(600, 3).assign(a=lambda rows: rows.a + 1)
    limits = [E[(score - flipped) ** 2] <= 0.1, P[score.on(T) > 0] <= 0.5]
    found = Problem(Minimize(E[loss]), limits, predict=score).solve({D: TRAIN, T: target})
    change = found.predict(TRAIN) - found.predict(TRAIN.assign(kind="u"))
    assert 0.09 <= np.mean(change**2) <= 0.1 and 0.45 <= np.mean(found.predict(target) > 0) <= 0.5


def test_an_offset_leaves_the_trees_only_the_correction():
    total = 2 * D["signal"] + csl.Trees()(x)
    found = Problem(Minimize(E[csl.cross_entropy(total, y)]), predict=total).solve(TRAIN)
    assert np.abs(found.predict(TEST) - 2 * TEST.signal).mean() < 0.2


def test_monotone_holds_between_any_two_rows():
    rising = csl.Trees(monotone={"a": +1, "b": -1}, **QUICK)(x)
    limit = csl.spread(P[rising > 0].by(group)) <= 0.1
    found = Problem(Minimize(E[csl.cross_entropy(rising, y)]), [limit], predict=rising).solve(TRAIN)
    for moved in (TEST.assign(a=TEST.a + 0.3), TEST.assign(b=TEST.b - 0.3)):
        change = found.predict(moved) - found.predict(TEST)
        assert change.min() >= -1e-12 and change.max() > 0.1


def test_a_hole_is_a_value_of_its_own():
    rows = TRAIN.assign(a=TRAIN.a.mask(TRAIN.y & (TRAIN.b > 0)))
    found = Problem(Minimize(E[loss]), predict=score).solve(rows)
    assert (found.predict(TEST.assign(a=np.nan, b=1.0)) > 1).all()
    assert (found.predict(TEST.assign(a=rows.a.mean(), b=1.0)) < 0).all()


@pytest.mark.parametrize(("outputs", "leaves", "is_sparse"), [(1, 5, False), (2, 100, False), (1, 20, True)])
def test_our_scores_are_lightgbms(outputs, leaves, is_sparse):
    rng = np.random.default_rng(0)
    matrix = np.column_stack(
        [rng.normal(size=(3000, 2)), rng.integers(40, size=3000), rng.poisson(0.5, 3000)]
    )
    matrix[rng.random(3000) < 0.2, 1] = np.nan
    given = sparse.csc_array(matrix) if is_sparse else matrix
    nursery = Nursery(given, np.arange(4) == 2, np.zeros(4), {"min_data_per_group": 10}, 0)
    grower = Grower(nursery, outputs, leaves, 1)
    groves, changes = zip(
        *(grower.grow(rng.normal(size=(outputs, 3000)), np.ones((outputs, 3000))) for _ in range(5)),
        strict=True,
    )
    forest = Forest.constant(40, outputs, {}).grown(np.zeros(outputs), groves, {})
    assert (
        forest.trees.sizes.max() == leaves
        and forest.trees.level_counts.any()
        and forest.trees.holes_left.any()
    )
    np.testing.assert_allclose(forest.scores([matrix], None, None).T, sum(changes), atol=1e-12)


def test_with_no_limit_it_is_as_good_as_lightgbm():
    own = TRAIN[COLUMNS].astype({"kind": "category"})
    settings = {"objective": "binary", "num_leaves": 6, "learning_rate": 0.15, "verbosity": -1}
    peer = lightgbm.train(settings, lightgbm.Dataset(own, TRAIN.y), 50)
    theirs = peer.predict(TEST[COLUMNS].astype(own.dtypes), raw_score=True)
    ours = Problem(Minimize(E[loss]), predict=score).solve(TRAIN).predict(TEST)
    assert log_losses(ours, TEST).mean() < 1.03 * log_losses(theirs, TEST).mean()


def test_one_seed_gives_one_answer_and_a_file_gives_it_again(solution, tmp_path):
    expected = solution.predict(TEST)
    np.testing.assert_array_equal(fair.solve(TRAIN).predict(TEST), expected)
    np.testing.assert_array_equal(solution.predict(TEST[7:9]), expected[7:9])
    solution.save(tmp_path / "trees.csl")
    np.testing.assert_array_equal(csl.load(tmp_path / "trees.csl").predict(TEST), expected)
    solution.report(tmp_path / "trees.html")
    assert "decision trees" in (tmp_path / "trees.html").read_text(encoding="utf-8")


def test_a_file_with_trees_that_do_not_fit_is_refused(solution, tmp_path):
    solution.save(tmp_path / "trees.csl")
    columns, found = solution._trained.parameters["model"].trees.columns, 0
    with zipfile.ZipFile(tmp_path / "trees.csl") as old, zipfile.ZipFile(tmp_path / "bad.csl", "w") as new:
        for name in old.namelist():
            body = old.read(name)
            if name.endswith(".npy") and np.array_equal(np.load(io.BytesIO(body)), columns):
                np.save(buffer := io.BytesIO(), columns + 1000)
                body, found = buffer.getvalue(), found + 1
            new.writestr(name, body)
    assert found == 1
    with pytest.raises(csl.CslError):
        csl.load(tmp_path / "bad.csl")


def test_no_threshold_or_leaf_gives_a_row_away():
    """One row has a wild input, target and weight, so an unguarded tree would give it a leaf."""
    rows = TRAIN.copy()
    rows.loc[0, ["a", "amount", "weight"]] = 77.7, 500, 1000
    one = csl.Trees(rounds=1, leaves=20, learning_rate=1)(x)
    found = Problem(Minimize(E[D["weight"] * (one - D["amount"]) ** 2]), predict=one).solve(rows)
    assert np.unique(found.predict(rows), return_counts=True)[1].min() >= FEWEST_ROWS
    trees = fair.solve(rows)._trained.parameters["model"].trees
    assert trees.thresholds.max() < 4 and (np.round(trees.thresholds, 4) == trees.thresholds).all()


def test_callbacks_and_ctrl_c_keep_the_trees_so_far(capsys):
    def interrupt(entry):
        if entry["step"] == 7:
            raise KeyboardInterrupt

    plain = Problem(Minimize(E[loss]))
    for callback in (lambda entry: entry["step"] == 7, interrupt):
        found = plain.solve(TRAIN, callback=callback, verbose=True)
        assert len(found.history) == 7 and found.value == pytest.approx(found.history[-1]["objective"])
    assert "round" in capsys.readouterr().err
    with pytest.raises(KeyboardInterrupt):
        fair.tradeoff(TRAIN, "parity", [0.1, 0.2], callback=interrupt)


def test_a_sweep_and_a_certificate(solution):
    frame = fair.tradeoff(TRAIN, "parity", [0.05, 0.15]).to_frame()
    assert frame.objective[0] == solution.value > frame.objective[1] > frame.objective[2]
    problem = Problem(Minimize(E[loss]), [P[score > 0].given(~y) <= 0.1], predict=score)
    certified, fresh = problem.solve_certified(table(4000, 4)), table(20_000, 5)
    assert certified.certificate.verdict == "holds"
    assert 0.04 < np.mean(certified.predict(fresh)[~fresh.y] > 0) < 0.1


def test_an_impossible_limit_is_reported():
    with pytest.warns(csl.CslWarning, match="No trees that boosting found"):
        found = Problem(Minimize(E[loss]), [P[score > 0] <= 0.2, P[score > 0] >= 0.4]).solve(TRAIN[:400])
    assert found.status == "violated" and np.isfinite(found.value)


def test_a_table_too_small_to_split_gives_the_best_constant():
    with pytest.warns(csl.CslWarning, match="no better than a constant"):
        found = Problem(Minimize(E[squares]), predict=score).solve(TRAIN[:4])
    np.testing.assert_allclose(found.predict(TEST[:3].assign(kind=TRAIN.kind[0])), TRAIN.amount[:4].mean())


@pytest.mark.parametrize(
    ("extra", "backend", "message"),
    [
        (lambda: csl.always(score <= 3), "auto", "'c0' is an always"),
        (lambda: E[csl.Linear(name="f")(x)] <= 1, "auto", "'f' would be trained beside Trees"),
        (lambda: E[csl.Trees(name="g")(score)] <= 1, "auto", "not decided by the data alone"),
        (lambda: E[score] <= 1, "torch", "'model' is a sum of decision trees"),
        (lambda: E[score] <= 1, "newton", "'model' is not Linear"),
        (lambda: E[score] <= 1, "cvxpy", "convex"),
    ],
)
def test_refusals_name_the_part(extra, backend, message):
    with pytest.raises(csl.BackendError, match=message):
        Problem(Minimize(E[loss]), [extra()]).solve(TRAIN, backend=backend)


def test_options_reach_lightgbm_or_are_refused():
    stumps = csl.backends.Boosting(options={"max_depth": 1, "min_child_samples": 5})
    assert (
        Problem(Minimize(E[loss])).solve(TRAIN, backend=stumps)._trained.parameters["model"].trees.sizes.max()
        == 2
    )
    for options, message in [({"num_leaves": 4}, r"Trees\(leaves"), ({"max_dept": 1}, "max_depth")]:
        with pytest.raises(csl.BackendError, match=message):
            csl.backends.Boosting(options=options)
    with pytest.raises(csl.BackendError, match="LightGBM refused"):
        fair.solve(TRAIN, backend=csl.backends.Boosting(options={"feature_fraction": 7}))
    for build in (
        lambda: csl.Trees(leaves=1),
        lambda: csl.Trees(learning_rate=0),
        lambda: csl.Trees().weights,
    ):
        with pytest.raises(csl.ModelingError):
            build()

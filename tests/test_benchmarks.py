"""The peers in the speed benchmark solve the problems that we do, and its checks catch a wrong answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cslmodel as csl
from benchmarks.speed import convex, data, fits, memory, modelling, networks, peers, rates, table, training
from benchmarks.speed.__main__ import PAGE
from benchmarks.speed.convex import A, Referee, Variant
from benchmarks.speed.table import Check
from benchmarks.speed.timing import Stopwatch, Timed

ONCE = Stopwatch(fewest=1, most=1, warm_up=False)


@pytest.fixture(scope="module")
def sample():
    columns = ["age", "education-num", "hours-per-week", "relationship", "sex", "income"]
    return data.Sample(csl.datasets.adult()[0][columns].iloc[:600])


@pytest.fixture(scope="module")
def solution(sample):
    return convex.solve(sample)


@pytest.mark.parametrize("dense", [True, False])
def test_the_peers_encode_as_we_do(sample, solution, dense):
    x, encoding = data.encode(sample.features, dense=dense)
    fit = convex.fit_of(solution)
    weights = np.array([fit.weights[name] for name in encoding.names])
    assert sorted(encoding.names) == sorted(fit.weights)
    np.testing.assert_allclose(x @ weights + fit.intercept, solution.predict(sample.frame), atol=1e-10)
    np.testing.assert_allclose(encoding.transform(sample.features) @ weights, x @ weights, atol=1e-10)


@pytest.mark.parametrize(
    "variant",
    [A, Variant(lasso=True), Variant(hinge=True, gap=0.5), Variant(cap=0.46, by="group")],
    ids=["A", "lasso", "hinge", "groups"],
)
def test_clarabel_reaches_our_optimum(sample, variant):
    (row,) = fits.beside_clarabel(ONCE, "work", fits.in_groups(sample, 4), variant, 1)
    assert row.check.passed, row.check.text
    assert " 0 of " not in row.check.text


def test_raw_cvxpy_states_the_same_classic_problems():
    rows = [*modelling.mean_cvar(ONCE, 500), *modelling.transport(ONCE, 5, 9), *modelling.denoising(ONCE, 50)]
    assert all(row.check.passed for row in rows), rows


def test_scikit_learn_minimises_our_objective(sample):
    for each in (sample, data.gaussian(2000, 5)):
        rows = list(fits.beside_scikit_learn(ONCE, "work", each, {"newton-cholesky": 1, "lbfgs": 2}))
        assert [row.check.passed for row in rows] == [True, True], rows


def test_wrong_answers_fail(sample, solution):
    referee, right = Referee(sample), convex.fit_of(solution)
    unconstrained = peers.logistic(sample, "newton-cholesky", dense=True)
    cautious = convex.fit_of(convex.solve(sample, Variant(cap=0.59)))
    assert referee.optimal(right).passed
    for wrong in (unconstrained, cautious, replace(right, intercept=np.nan)):
        with np.errstate(invalid="ignore"):
            assert not referee.optimal(wrong).passed
            assert not referee.agree(wrong, right, tolerance=1e-6).passed
    mispriced = replace(right, gap=right.gap + 1e-4)
    assert not referee.optimal(mispriced).passed
    assert not convex.same_multipliers(mispriced, right, tolerance=1e-6).passed
    assert [rates.uses_budget(share).passed for share in (0.89, 0.95, 1.001)] == [False, True, False]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("odds", [False, True])
def test_the_bound_given_to_fairlearn_means_our_gap(sample, odds):
    expected = peers.fairlearn(sample, 0.03, odds=odds)(sample)
    assert 0.5 * 0.03 < rates.widest_gap(expected, sample, odds=odds) <= 0.03 + 1e-6


def test_everyone_keeps_to_the_limit_on_false_positives(sample):
    assert [row.check.passed for row in rates.fewest_misses(ONCE, sample)] == [True, True]


@pytest.fixture
def violations(monkeypatch):
    """A function that gives the violations which Cooper's multipliers would see next, on its last batch."""
    last, compute = {}, training.Constrained.compute_cmp_state

    def spy(self, **arguments):
        last.update(problem=self, arguments=arguments)
        return compute(self, **arguments)

    def read():
        (state,) = compute(last["problem"], **last["arguments"]).observed_constraints.values()
        return state.extract_violations()[1].detach().numpy()

    monkeypatch.setattr(training.Constrained, "compute_cmp_state", spy)
    return read


TASKS = [networks.PARITY, networks.DIVERGENCE, networks.GROUP_LOSSES]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.title)
def test_cooper_is_given_our_network_constraint(sample, violations, task):
    batch = sample.head(training.BATCH_SIZE)
    value = task.measured(task.cooper(batch, 60, task.limit), batch)
    assert value > 0
    assert violations().max() == pytest.approx(value - task.limit, abs=1e-6)


def test_cooper_is_given_our_rates(sample, violations):
    rich, female = sample.rich, sample.female
    scores = training.cooper_rates(sample.features, rich, female, gap=0.03, recall=0.6, steps=30)
    flagged = scores(sample.frame) > 0
    difference = flagged[~rich & female].mean() - flagged[~rich & ~female].mean()
    assert difference != 0
    expected = [difference - 0.03, -difference - 0.03, 0.6 - flagged[rich].mean()]
    np.testing.assert_allclose(violations(), expected, atol=1e-6)


def test_the_network_constraints_are_measured_as_written(sample, solution):
    D = csl.Distribution()
    score = csl.Linear()(D.features(exclude=sample.excluded))
    for task in TASKS:
        written = task.written(D, score, csl.cross_entropy(score, D["income"] == ">50K"))
        value = solution.evaluate(written, sample.frame)
        largest = max(value.values()) if isinstance(value, dict) else value
        assert task.measured(solution.predict, sample) == pytest.approx(largest)


def test_compas_statuses_are_recounted(tmp_path):
    """On a made-up table with the columns of COMPAS."""
    rng = np.random.default_rng(0)
    race = rng.choice(["African-American", "Caucasian", "Other"], 1500, p=[0.5, 0.4, 0.1])
    priors, age = rng.poisson(np.where(race == "Caucasian", 2.0, 3.0)), rng.integers(18, 70, 1500)
    again = rng.logistic(size=1500) < 0.5 * (priors - 2.5) - 0.04 * (age - 40)
    columns = {"race": race, "priors_count": priors, "age": age, "two_year_recid": 1 * again}
    pd.DataFrame(columns).to_csv(tmp_path / "compas.csv", index=False)

    train, test = rates.split(data.compas(tmp_path / "compas.csv"), seed=0)
    assert set(train["race"]) == {"African-American", "Caucasian"}
    assert not set(train.index) & set(test.index)
    assert rates.meets_compas(rates.solve_compas(train).predict, train)
    assert not rates.meets_compas(lambda frame: -np.ones(len(frame)), train)
    assert not rates.meets_compas(lambda frame: frame["priors_count"].to_numpy() - 1.5, train)


def test_contenders_take_turns_and_the_warm_up_is_not_counted():
    now, order = [0.0], []

    def contender(name, costs):
        def run():
            order.append(name)
            now[0] += costs.pop(0)

        return run

    watch = Stopwatch(lambda: now[0], fewest=2, most=3, patience=10)
    timed = watch.race({"a": contender("a", [99, 1, 7, 2]), "b": contender("b", [99, 20, 30])})
    assert "".join(order) == "abababa"
    assert [each.seconds for each in timed] == [2, 25]


def test_a_miss_and_a_wrong_answer_are_not_printed_as_met():
    quick, slow, right, wrong = Timed("a", 1, None), Timed("b", 3, None), Check(True, ""), Check(False, "")
    assert table.faster("", quick, slow, right, times=3).result == "met"
    assert table.faster("", quick, slow, right, times=3.1).result == "**missed**"
    assert table.within("", slow, quick, right, times=3).result == "met"
    assert table.within("", slow, quick, right, times=2.9).result == "**missed**"
    assert table.faster("", quick, slow, right & wrong, times=1).result == "**check failed**"


def test_memory_that_is_freed_again_still_counts():
    assert memory.peak(lambda: pd.Series(np.ones(2_000_000)).sum()) >= 16e6


def test_only_the_figures_are_rewritten():
    page = PAGE.read_text(encoding="utf-8")
    before, after = page.partition(table.START)[0], page.partition(table.END)[2]
    assert table.replace_figures(page, "new") == f"{before}{table.START}\nnew\n{table.END}{after}"
    with pytest.raises(ValueError, match="needs the line"):
        table.replace_figures(before, "new")

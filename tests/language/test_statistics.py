"""`variance`, `std`, `quantile`, `cvar` and `auc`: their values, their training and their files."""

import numpy as np
import pytest
from corpus import CASES, sample
from sklearn.metrics import roc_auc_score

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem

D, T, f, t = csl.Distribution(), csl.Distribution("target"), csl.Linear(), csl.Variable("t")
score, y, group, label = f(D["x"]), D["y"], D["group"], D["label"]
DATA = sample()


def tail_mean(values, share):
    """Repeat each value until the tail is a whole number of them."""
    repeated = np.sort(np.repeat(values, 100))
    return repeated[round(share * len(repeated)) :].mean()


STATISTICS = {
    "variance": (csl.variance, lambda v, _: v.var()),
    "std": (csl.std, lambda v, _: v.std()),
    "quantile": (lambda e: csl.quantile(e, 0.9), lambda v, _: np.quantile(v, 0.9, method="inverted_cdf")),
    "cvar": (lambda e: csl.cvar(e, 0.87), lambda v, _: tail_mean(v, 0.87)),
    "auc": (lambda e: csl.auc(e, label), lambda v, rows: roc_auc_score(DATA["label"][rows], v)),
}


@pytest.fixture(scope="module")
def fit():
    return Problem(Minimize(E[(score - y) ** 2]), predict=score).solve(DATA)


@pytest.mark.parametrize("name", STATISTICS)
def test_values_by_group_and_under_conditions(fit, name):
    statistic, exact = STATISTICS[name]
    scores = fit.predict(DATA)

    def expected(rows, values=scores):
        return pytest.approx(exact(values[rows], rows), rel=1e-12)

    assert fit.evaluate(statistic(score), DATA) == expected(slice(None))
    assert fit.evaluate(statistic(score).on(T), {T: DATA}) == expected(slice(None))
    assert fit.evaluate(statistic(score).given(score > -1), DATA) == expected(scores > -1)
    cells = fit.evaluate(statistic(score).given(y < 2).by(group, D["weight"] > 1), DATA)
    assert len(cells) == 6
    for (level, heavy), found in cells.items():
        assert found == expected((DATA["y"] < 2) & (DATA["group"] == level) & ((DATA["weight"] > 1) == heavy))
    clipped = statistic(y).assign({"y": csl.clip(y, -1, 1)})  # which has many ties
    assert fit.evaluate(clipped, DATA) == expected(slice(None), DATA["y"].clip(-1, 1))


def test_edges(fit):
    hundred = {"y": np.arange(1, 101)}
    assert [fit.evaluate(csl.quantile(y, q), hundred) for q in (0.001, 0.07, 0.071, 0.999)] == [1, 7, 8, 100]
    assert fit.evaluate(csl.cvar(y, 0.999), hundred) == pytest.approx(100)
    assert fit.evaluate(csl.variance(y), {"y": 1e12 + np.arange(3.0)}) == pytest.approx(2 / 3)
    np.testing.assert_allclose(fit.evaluate(csl.std(D["x"]), DATA), DATA["x"].std(0))
    assert np.isnan(fit.evaluate(csl.quantile(csl.log(y - 2.5), 0.5), hundred))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: csl.cvar(y, 95), "For 95% write 0.95"),
        (lambda: csl.quantile(y, 1), "use always"),
        (lambda: csl.variance(t), "takes a value per row"),
        (lambda: csl.auc(score, y + 1), "takes events"),
        (lambda: Problem(Maximize(csl.auc(score, label))).solve(DATA), "cannot train on auc"),
        (lambda: Problem(Maximize(csl.cvar(score, 0.9))).solve(DATA), "limited from above"),
        (lambda: Problem(Minimize(t), csl.quantile(y - t, 0.9) == 0).solve(DATA), "limit on each side"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(csl.ModelingError, match=message):
        mistake()


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
@pytest.mark.parametrize("name", ["variance_by_group", "std_limit", "cvar_by_group"])
def test_multipliers_are_raw_cvxpys(name, backend):
    case = CASES[name]()
    found = case.problem.solve(case.data, backend=backend).multipliers["risk"]
    found = list(found.values()) if isinstance(found, dict) else found
    np.testing.assert_allclose(found, case.multipliers["risk"], atol=1e-4 * np.max(found))


def test_convexity_follows_the_argument():
    def verdict(objective):
        problem = Problem(Minimize(objective))
        answers = {"Convex: yes" in problem.explain(data) for data in (None, DATA)}
        assert len(answers) == 1
        return answers.pop()

    assert all(map(verdict, [csl.variance(score), csl.std(score), csl.cvar(abs(score - y), 0.9)]))
    assert not any(map(verdict, [csl.variance(abs(score)), -csl.variance(score), csl.quantile(score, 0.9)]))


def test_a_variance_that_is_pushed_up_is_the_true_one():
    """With a free centre, any model would seem to meet this limit."""
    solution = Problem(Minimize(E[(score - y) ** 2]), csl.variance(score) >= 12, predict=score).solve(DATA)
    assert solution.status == "feasible" and solution.predict(DATA).var() == pytest.approx(12, rel=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_a_limit_on_a_quantile_is_a_rate(side):
    middle = csl.quantile(score - y, 0.5).by(group)
    limit = middle <= -1 if side > 0 else middle >= 1
    solution = Problem(Minimize(E[(score - y) ** 2]), {"middle": limit}).solve(DATA)
    rates = P[score - y <= -1] if side > 0 else P[score - y >= 1]
    as_rate = Problem(Minimize(E[(score - y) ** 2]), rates.by(group) >= 0.5).solve(DATA)
    assert solution.status == "feasible" and list(solution.multipliers) == ["middle"]
    assert min(solution.evaluate(rates.by(group), DATA).values()) >= 0.5
    assert solution.value <= 1.001 * as_rate.value


@pytest.mark.parametrize("side", [1, -1])
def test_value_at_risk_beats_that_of_the_least_cvar(side):
    rng, w = np.random.default_rng(0), csl.Variable("w", 5)
    data = {
        "returns": rng.standard_t(4, (400, 5)) * np.linspace(0.01, 0.03, 5) + np.linspace(0.001, 0.006, 5)
    }
    loss, limits = -(D["returns"] @ w), [csl.sum(w) == 1, w >= 0]
    goal = Minimize(csl.quantile(loss, 0.951)) if side > 0 else Maximize(csl.quantile(-loss, 0.049))
    easy = Problem(Minimize(csl.cvar(loss, 0.951)), limits).solve(data).evaluate(w)
    solution = Problem(goal, limits).solve(data)
    assert solution.status == "feasible" and side * solution.value < np.sort(-data["returns"] @ easy)[380]


def test_the_quantile_of_no_rows_meets_no_limit():
    problem = Problem(Minimize(t), {"median": csl.quantile(y, 0.5).given(y > t) <= 1, "far": t >= 1000})
    with pytest.warns(csl.CslWarning, match="breaks its constraints"):
        assert problem.solve(DATA, backend="newton").status == "violated"


def test_a_statistic_of_the_data_is_a_number():
    solution = Problem(Minimize(t), t >= csl.cvar(y, 0.9) - csl.quantile(y, 0.5)).solve(DATA)
    assert solution.value == pytest.approx(tail_mean(DATA["y"], 0.9) - np.sort(DATA["y"])[199])


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_the_figures_are_exact_wherever_the_solver_stops():
    risk = csl.cvar(abs(score - y), 0.8)
    solution = Problem(Minimize(risk)).solve(DATA, backend=csl.backends.Newton(max_iter=1))
    assert solution.value == pytest.approx(solution.evaluate(risk, DATA), rel=1e-12)


def test_an_impossible_limit_is_proved_so():
    with pytest.raises(csl.InfeasibleError, match=r"cvar\(abs\(model\(x\) - y\), 0.9\).by\(group\) <= 0.5"):
        Problem(Minimize(E[score]), csl.cvar(abs(score - y), 0.9).by(group) <= 0.5).solve(DATA)


def test_a_sweep_and_a_file(tmp_path):
    limits = {"spread": csl.variance(score).by(group) <= 2, "tail": csl.cvar(y - score, 0.9) <= 10}
    problem = Problem(Minimize(E[(score - y) ** 2]), limits)
    sweep = problem.tradeoff(DATA, "spread", [1, 2])
    solution = sweep.solutions[1]
    assert max(solution.evaluate(csl.variance(score).by(group), DATA).values()) == pytest.approx(2)
    solution.save(tmp_path / "model.csl")
    loaded, fresh = csl.load(tmp_path / "model.csl"), sample(seed=1)
    assert list(loaded._trained.parameters) == ["model"] and loaded.value == solution.value
    reports = [
        each.certify(fresh, loss_bound=dict.fromkeys(limits, (-20, 20))).to_dict()
        for each in (solution, loaded)
    ]
    assert reports[0]["rows"][1:] == reports[1]["rows"][1:]
    assert "variance" in problem.latex() and "Use certify" in solution.bounds()["tail"].note


def test_a_file_does_not_hold_the_row_that_is_the_quantile(tmp_path):
    data = {"y": 1000 * np.random.default_rng(0).lognormal(size=1001)}
    problem = Problem(Minimize(t**2), {"median": csl.quantile(y + t, 0.5) <= 5000})
    solution = problem.solve_certified(data)
    solution.save(tmp_path / "model.csl")
    loaded = csl.load(tmp_path / "model.csl")
    row, shift = loaded.certificate["median"], loaded.evaluate(t)
    shown = np.array([loaded._trained.standings["median"].left, row.estimate, row.lower, row.upper])
    assert row.verdict == "holds" and np.abs(shown[:, None] - shift - data["y"]).min() > 1e-6

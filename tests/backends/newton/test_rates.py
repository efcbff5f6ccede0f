"""Rates are recounted from the decisions, and set beside what moving a threshold gives."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem

D, f = csl.Distribution(), csl.Linear()
score, y, group = f(D["x"]), D["y"], D["group"]
flag, loss = score > 0, csl.cross_entropy(score, y)
SIZES = [(1000, 3), (4000, 25), (30_000, 6)]


def gap(flags, groups):
    return np.ptp([flags[groups == each].mean() for each in np.unique(groups)])


#: Each as written, and as counted from decisions `h`, labels `y` and groups `g`. Lower is better.
RATES = {
    "parity": (csl.spread(P[flag].by(group)), lambda h, y, g: gap(h, g)),
    "odds": (
        csl.maximum(*(csl.spread(P[flag].given(label).by(group)) for label in (y, ~y))),
        lambda h, y, g: max(gap(h[y], g[y]), gap(h[~y], g[~y])),
    ),
    "false positives": (P[flag].given(~y), lambda h, y, g: h[~y].mean()),
    "misses": (1 - P[flag].given(y), lambda h, y, g: 1 - h[y].mean()),
    "imprecision": (1 - P[y].given(flag), lambda h, y, g: 1 - y[h].mean()),
    "errors": (P[flag != y], lambda h, y, g: (h != y).mean()),
}


def sample(rows=2000, columns=5, groups=2):
    rng = np.random.default_rng(rows)
    group = rng.integers(groups, size=rows)
    x = rng.normal(size=(rows, columns))
    x[:, 0] += 1.5 * group / (groups - 1)
    signal = x[:, 0] + x[:, 1:] @ np.full(columns - 1, 1.5 / np.sqrt(columns - 1)) - 1.5
    return {"x": x, "group": group, "y": rng.random(rows) < expit(signal), "signal": signal}


def counted(name, flags, data):
    return RATES[name][1](flags, data["y"], data["group"])


def logistic_scores(data):
    return LogisticRegression(C=1e6, tol=1e-8).fit(data["x"], data["y"]).decision_function(data["x"])


def solve(objective, constraints, data, predict=flag, **options):
    solution = Problem(objective, constraints, predict=predict).solve(data, **options)
    assert (solution.backend, solution.status) == ("newton", "feasible")
    return solution


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", [name for name in RATES if name != "errors"])
def test_a_limit_is_met_and_used(name, size):
    data = sample(*size)
    limit = 0.4 * counted(name, logistic_scores(data) > 0, data)
    solution = solve(Minimize(E[loss]), {name: RATES[name][0] <= limit}, data)
    assert 0.9 * limit <= counted(name, solution.predict(data), data) <= limit + 1e-15
    assert solution.multipliers[name] > 0


@pytest.mark.parametrize("name", ["false positives", "misses", "imprecision"])
def test_the_loss_is_no_worse_than_with_a_moved_threshold(name):
    data = sample()
    scores = logistic_scores(data)
    limit = 0.4 * counted(name, scores > 0, data)
    shifted = [scores - cut for cut in np.sort(scores)[:-1] if counted(name, scores > cut, data) <= limit]
    baseline = min(np.mean(np.logaddexp(0, each) - data["y"] * each) for each in shifted)
    assert solve(Minimize(E[loss]), [RATES[name][0] <= limit], data).value <= baseline


@pytest.mark.parametrize("size", SIZES[:2], ids=str)
@pytest.mark.parametrize(
    ("aim", "name", "limit"),
    [
        ("misses", "false positives", 0.05),
        ("misses", "imprecision", 0.15),
        ("false positives", "misses", 0.1),
        ("imprecision", "misses", 0.4),
        ("errors", "parity", 0.05),
        ("parity", "errors", 0.25),
        ("odds", "errors", 0.25),
    ],
)
def test_a_rate_as_the_objective_is_no_worse_than_with_a_moved_threshold(aim, name, limit, size):
    data = sample(*size)
    scores = logistic_scores(data)
    cuts = [scores > cut for cut in np.quantile(scores, np.arange(200) / 200)]
    baseline = min(counted(aim, flags, data) for flags in cuts if counted(name, flags, data) <= limit)
    solution = solve(Minimize(RATES[aim][0]), [RATES[name][0] <= limit], data)
    flags = solution.predict(data)
    assert counted(name, flags, data) <= limit + 1e-15
    assert solution.value == pytest.approx(counted(aim, flags, data), abs=1e-12)
    assert solution.value <= baseline + 0.002


def test_a_limit_that_does_not_bind_costs_nothing():
    data = sample()
    solution = solve(Minimize(E[loss]), {"loose": RATES["parity"][0] <= 0.9}, data)
    assert solution.value == pytest.approx(Problem(Minimize(E[loss])).solve(data).value, rel=1e-6)
    assert solution.multipliers["loose"] == 0


def test_many_groups():
    data = sample(20_000, 5, groups=12)
    solution = solve(Minimize(E[loss]), [RATES["parity"][0] <= 0.06], data)
    assert 0.054 <= counted("parity", solution.predict(data), data) <= 0.06


def test_the_worst_group_through_a_variable():
    data, t = sample(), csl.Variable("t")

    def worst(flags):
        return max(np.mean((flags != data["y"])[data["group"] == each]) for each in (0, 1))

    solution = solve(Minimize(t), [P[flag != y].by(group) <= t], data)
    assert solution.value == pytest.approx(worst(solution.predict(data)), abs=1e-12)
    assert solution.value <= worst(logistic_scores(data) > 0)


@pytest.mark.parametrize(
    "objective",
    [E[csl.hinge_loss(score, y)], E[loss] + 0.01 * csl.norm(f.weights, 1), 1e-6 * E[loss], 1e6 * E[loss]],
    ids=["hinge", "lasso", "tiny", "huge"],
)
def test_any_convex_objective(objective):
    data = sample()
    data["x"] = data["x"] * [1e4, 1, 1, 1, 1e-2]
    flags = solve(Minimize(objective), [RATES["parity"][0] <= 0.1], data).predict(data)
    assert 0.09 <= counted("parity", flags, data) <= 0.1
    assert counted("errors", flags, data) < 0.3


def test_a_rate_beside_a_limit_on_a_loss():
    data = sample()
    limits = {"parity": RATES["parity"][0] <= 0.1, "cap": E[loss].given(y) <= 0.6}
    scores = solve(Minimize(E[loss]), limits, data, predict=score).predict(data)
    assert 0.09 <= counted("parity", scores > 0, data) <= 0.1
    assert 0.58 <= np.logaddexp(0, -scores[data["y"]]).mean() <= 0.6 + 1e-8


def test_a_threshold_on_a_probability():
    data = sample()
    sure = csl.sigmoid(score) > 0.8
    assert 0.2 <= solve(Minimize(E[loss]), [P[sure] >= 0.2], data, predict=sure).predict(data).mean() <= 0.21


def test_large_errors_of_a_regression():
    data, target = sample(), D["target"]
    data["target"] = 1e3 * (data["signal"] + np.random.default_rng(0).exponential(size=2000))
    limit = P[target - score > 1e3] <= 0.05
    fitted = solve(Minimize(E[(score - target) ** 2]), [limit], data, predict=score).predict(data)
    assert 0.045 <= np.mean(data["target"] - fitted > 1e3) <= 0.05


def test_the_errors_of_each_class():
    data, scores = sample(), csl.Linear(3)(D["x"])
    data["class"] = np.digitize(data["signal"] + np.random.default_rng(0).normal(size=2000), [-1, 0.5])
    limit = P[csl.argmax(scores) != D["class"]].by(D["class"]) <= 0.4
    objective = Minimize(E[csl.cross_entropy(scores, D["class"])])
    wrong = solve(objective, [limit], data, predict=csl.argmax(scores)).predict(data) != data["class"]
    assert 0.36 <= max(wrong[data["class"] == each].mean() for each in range(3)) <= 0.4


def test_churn_against_earlier_decisions():
    data = sample()
    data["before"] = data["x"][:, 1] + data["x"][:, 2] > 0.5
    flags = solve(Minimize(E[loss]), [P[flag != D["before"]] <= 0.1], data).predict(data)
    assert 0.09 <= np.mean(flags != data["before"]) <= 0.1


def test_the_answer_is_deterministic_and_a_warm_start_keeps_it():
    data, limits = sample(), [RATES["odds"][0] <= 0.05]
    first, second = (solve(Minimize(E[loss]), limits, data, seed=seed) for seed in (0, 1))
    assert first.value == second.value
    assert solve(Minimize(E[loss]), limits, data, warm_start=first).value <= first.value


def test_limits_that_no_line_meets_are_violated_and_not_called_infeasible():
    limits = [RATES["misses"][0] <= 0.01, RATES["false positives"][0] <= 0.01]
    with pytest.warns(csl.CslWarning, match="No model that Newton's method tried"):
        assert Problem(Minimize(E[loss]), limits).solve(sample(), backend="newton").status == "violated"


def test_adult(adult):
    train, test = adult
    score, rich = f(D.features(exclude=["income"])), D["income"] == ">50K"
    objective = Minimize(E[csl.cross_entropy(score, rich)] + 1e-4 * csl.sum_squares(f.weights))
    fair = solve(objective, [csl.spread(P[score > 0].by(D["sex"])) <= 0.01], train, predict=score > 0)
    assert 0.009 <= gap(fair.predict(train), train["sex"].to_numpy()) <= 0.01
    assert np.mean(fair.predict(test) != (test["income"] == ">50K")) < 0.1685  # fairlearn's is 0.1665

    recall, alarms = P[score > 0].given(rich), P[score > 0].given(~rich)
    flags = solve(Maximize(recall), [alarms <= 0.05], train, predict=score > 0).predict(train)
    labels = (train["income"] == ">50K").to_numpy()
    assert 0.045 <= flags[~labels].mean() <= 0.05
    assert flags[labels].mean() >= 0.53


def test_the_multiplier_of_a_ratio_is_near_its_price():
    data = sample(20_000)
    low, middle, high = (solve(Minimize(E[loss]), [P[y].given(flag) >= c], data) for c in (0.82, 0.85, 0.88))
    assert 0.5 < middle.multipliers["c0"] / ((high.value - low.value) / 0.06) < 2


def test_max_iter_and_the_callback_cover_every_round():
    data, limits = sample(20_000), [RATES["parity"][0] <= 0.1]
    steps = len(solve(Minimize(E[loss]), limits, data).history) - 2
    for options in (
        {"backend": csl.backends.Newton(max_iter=steps)},
        {"callback": lambda e: e["step"] == steps},
    ):
        assert len(solve(Minimize(E[loss]), limits, data, **options).history) == steps


def test_a_few_clumps_of_tied_rows_seldom_end_in_one_decision_for_all():
    constant = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        groups = rng.integers(2, size=2000)
        x = 1.0 * (rng.normal(size=(2000, 4)) + 0.7 * groups[:, None] > 0.3)
        data = {"x": x, "group": groups, "y": x @ [2, 2, -1, 2] + rng.normal(size=2000) > 2.5}
        with warnings.catch_warnings(action="ignore"):
            flags = solve(Minimize(E[loss]), [RATES["parity"][0] <= 0.02], data).predict(data)
        assert gap(flags, groups) <= 0.02
        constant += flags.min() == flags.max()
    assert constant <= 1


def test_a_group_of_seven_rows_does_not_force_one_decision_for_all():
    data = sample()
    data["group"][:7] = 2
    data["x"] = np.column_stack([data["x"], data["group"] == 1, data["group"] == 2])
    scores = logistic_scores(data)
    for each in range(3):  # select four in seven of every group
        scores[data["group"] == each] -= np.quantile(scores[data["group"] == each], 3 / 7)
    assert gap(scores > 0, data["group"]) <= 0.02
    solution = solve(Minimize(E[loss]), [RATES["parity"][0] <= 0.02], data)
    assert counted("parity", solution.predict(data), data) <= 0.02
    assert solution.value <= np.mean(np.logaddexp(0, scores) - data["y"] * scores)


@pytest.mark.parametrize("mean, deviation", [(0, 1), (10, 1), (-1e6, 100), (1e-3, 1e-5)])
def test_the_least_bound_on_most_rows_is_their_quantile(mean, deviation):
    t, values = csl.Variable("t"), np.random.default_rng(0).normal(mean, deviation, 500)
    solution = solve(Minimize(t), [P[D["d"] <= t] >= 0.95], {"d": values}, predict=None)
    assert 0 <= solution.value - np.sort(values)[474] <= 1e-4 * deviation


def test_value_at_risk():
    rng, w = np.random.default_rng(0), csl.Variable("w", 6)
    returns = np.linspace(0, 0.01, 6) + np.linspace(0.01, 0.06, 6) * rng.standard_t(5, (1000, 6))
    limits = [csl.sum(w) == 1, w >= 0, P[D["r"] @ w < -0.03] <= 0.05]
    solution = solve(Maximize(E[D["r"] @ w]), limits, {"r": returns}, predict=D["r"] @ w)
    assert 0.045 <= np.mean(solution.predict({"r": returns}) < -0.03) <= 0.05
    drawn = returns @ rng.dirichlet(np.ones(6), 2000).T
    assert solution.value >= drawn.mean(axis=0)[np.mean(drawn < -0.03, axis=0) <= 0.05].max() - 1e-4


def test_the_best_worst_group_through_a_variable():
    data, t = sample(), csl.Variable("t")
    solution = solve(Maximize(t), [P[flag == y].by(group) >= t], data)
    right = solution.predict(data) == data["y"]
    assert solution.value == pytest.approx(min(right[data["group"] == each].mean() for each in (0, 1)))

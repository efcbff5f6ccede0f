"""Convex problems whose answers are known in closed form, or from SciPy, scikit-learn and raw CVXPY."""

from dataclasses import dataclass, field
from functools import partial

import convex_forms as forms
import cvxpy as cp
import numpy as np
from scipy import optimize, special
from sklearn.linear_model import Lasso, LogisticRegression, QuantileRegressor

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, Problem

D, T = csl.Distribution(), csl.Distribution("target")
CASES = {}
#: The refusals that every case expects, as none has trees.
ALWAYS_REFUSED = {"boosting": "no Trees"}


@dataclass
class Case:
    problem: Problem
    data: object
    value: float
    multipliers: dict = field(default_factory=dict)
    #: The backends that must refuse the problem, with words from the reason. Every other must solve it.
    refusals: dict = field(default_factory=dict)


def _portfolio(name):
    """The least of one convex form, beside raw CVXPY."""
    ours, raw = forms.FORMS[name]
    value, prices = forms.raw_optimum(
        cp.Minimize(raw), forms.limits(forms.v, cp.mean(forms.u), cp.sum(forms.v))
    )
    problem = Problem(Minimize(ours), forms.limits(forms.w, E[forms.r], csl.sum(forms.w)))
    return Case(problem, forms.DATA, value, {"return": prices["return"]})


CASES |= {name: partial(_portfolio, name) for name in forms.FORMS}


def case(build):
    CASES[build.__name__] = build
    return build


def sample(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=rows)
    x = rng.normal(size=(rows, 4)) + 0.5 * group[:, None] * [1, 0, -1, 0]
    signal = x @ [1.0, -2.0, 0.5, 0.0] + 0.7 * group
    return {
        "x": x,
        "group": np.array(["a", "b", "c"])[group],
        "y": signal + rng.normal(size=rows) * (1 + 0.2 * group),
        "label": rng.random(rows) < special.expit(signal),
        "weight": rng.uniform(0.2, 3, rows),
    }


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def slsqp(objective, constraints, size):
    """The optimum, and the multipliers of constraints that are written as `g(theta) >= 0`."""
    rows = [{"type": "ineq", "fun": g} for g in constraints]
    found = optimize.minimize(
        objective,
        np.zeros(size),
        method="SLSQP",
        jac="3-point",
        constraints=rows,
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert found.success, found.message
    return found.fun, found.multipliers


def log_losses(scores, labels):
    return np.logaddexp(0, scores) - labels * scores


@case
def floor():
    x = csl.Variable("x")
    return Case(Problem(Minimize(x), {"floor": x >= 1}), None, 1, {"floor": 1})


@case
def two_bernoullis():
    theta = csl.Variable("theta")
    data = {"y": np.arange(1000) % 10 < 8, "z": np.arange(1000) < 100}
    limits = {"near": E[(theta - D["z"]) ** 2] <= 0.18, "low": theta >= 0, "high": theta <= 1}
    return Case(Problem(Minimize(E[(theta - D["y"]) ** 2]), limits), data, 0.32, {"near": 4 / 3})


@case
def log_loss_spelled_out():
    score = csl.Variable("score")
    loss = csl.log(1 + csl.exp(score)) - D["y"] * score
    return Case(Problem(Minimize(E[loss])), {"y": [1, 1, 1, 0]}, np.log(4) - 0.75 * np.log(3))


@case
def equality_raised():
    """(t - 3)^2 at t = c falls by 2 (3 - c) as c rises."""
    t = csl.Variable("t")
    return Case(Problem(Minimize((t - 3) ** 2), {"pin": t == 1}), None, 4, {"pin": 4})


@case
def equality_lowered():
    t = csl.Variable("t")
    return Case(Problem(Maximize(-((t - 3) ** 2)), {"pin": 2 * t == 10}), None, -4, {"pin": -2})


@case
def ball():
    """The largest c'v over norm(v) <= r is r norm(c)."""
    v = csl.Variable("v", 3)
    return Case(
        Problem(Maximize(csl.constant([1, 2, 2]) @ v), {"ball": csl.norm(v) <= 2}), None, 6, {"ball": 3}
    )


@case
def wide_rows():
    """The nearest point to every row is their mean."""
    x, v = np.random.default_rng(0).normal(1, 1, (20, 201)), csl.Variable("v", 201)
    problem = Problem(Minimize(E[csl.sum_squares(D["x"] - v)]))
    return Case(problem, {"x": x}, x.var(0).sum(), refusals={"newton": "more than 200 entries"})


@case
def box():
    v = csl.Variable("v", 3)
    problem = Problem(Minimize(csl.sum_squares(v - csl.constant([3, 0.5, -2]))), {"box": abs(v) <= 1})
    return Case(problem, None, 5, {"box": np.array([4, 0, 2])})


def _parity_regression(unit):
    """Least squares with one linear limit, by its normal equations."""
    data, f = sample(), csl.Linear()
    x, y, a = with_ones(data["x"]), data["y"], data["group"] == "a"
    gap = x[~a].mean(0) - x[a].mean(0)
    system = np.block([[2 * x.T @ x / len(x), gap[:, None]], [gap, 0]])
    *theta, multiplier = np.linalg.solve(system, [*(2 * x.T @ y / len(x)), 0.1])
    score, inside = f(D["x"]), D["group"] == "a"
    limit = abs(E[score].given(~inside) - E[score].given(inside)) <= 0.1 * unit
    problem = Problem(Minimize(E[(score - D["y"]) ** 2]), {"gap": limit})
    return Case(
        problem, data | {"y": y * unit}, np.mean((x @ theta - y) ** 2) * unit**2, {"gap": multiplier * unit}
    )


@case
def parity_regression():
    return _parity_regression(1)


@case
def regression_in_millions():
    return _parity_regression(1e6)


@case
def regression_in_millionths():
    return _parity_regression(1e-6)


@case
def weighted_logistic():
    data, f = sample(), csl.Linear()
    weight = data["weight"]
    fit = LogisticRegression(C=1 / (0.02 * weight.sum()), tol=1e-12, solver="newton-cholesky")
    fit.fit(data["x"], data["label"], sample_weight=weight)
    value = np.average(log_losses(fit.decision_function(data["x"]), data["label"]), weights=weight)
    loss = csl.cross_entropy(f(D["x"]), D["label"])
    objective = E[D["weight"] * loss] / E[D["weight"]] + 0.01 * csl.sum_squares(f.weights)
    return Case(Problem(Minimize(objective)), data, value + 0.01 * (fit.coef_**2).sum())


@case
def multiclass():
    data, f = sample(), csl.Linear(3)
    fit = LogisticRegression(C=1 / (0.02 * 400), tol=1e-12, solver="newton-cholesky").fit(
        data["x"], data["group"]
    )
    value = -fit.predict_log_proba(data["x"])[
        np.arange(400), np.searchsorted(fit.classes_, data["group"])
    ].mean()
    loss = csl.cross_entropy(f(D["x"]), D["group"].codes(["a", "b", "c"]))
    problem = Problem(Minimize(E[loss] + 0.01 * csl.sum_squares(f.weights)))
    return Case(problem, data, value + 0.01 * (fit.coef_**2).sum())


@case
def lasso():
    data, f = sample(), csl.Linear()
    fit = Lasso(alpha=0.3, tol=1e-14).fit(data["x"], data["y"])
    value = np.mean((fit.predict(data["x"]) - data["y"]) ** 2) / 2 + 0.3 * abs(fit.coef_).sum()
    return Case(
        Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2] / 2 + 0.3 * csl.norm(f.weights, 1))), data, value
    )


@case
def quantile():
    data, f = sample(), csl.Linear()
    under = data["y"] - QuantileRegressor(quantile=0.8, alpha=0).fit(data["x"], data["y"]).predict(data["x"])
    problem = Problem(Minimize(E[csl.pinball_loss(f(D["x"]), D["y"], 0.8)]))
    return Case(problem, data, np.maximum(0.8 * under, -0.2 * under).mean())


@case
def worst_group():
    data, f, t = sample(), csl.Linear(), csl.Variable("t")
    x = with_ones(data["x"])
    caps = [
        lambda v, rows=data["group"] == g: v[5] - np.mean((x[rows] @ v[:5] - data["y"][rows]) ** 2)
        for g in "abc"
    ]
    value, multipliers = slsqp(lambda v: v[5], caps, 6)
    problem = Problem(Minimize(t), {"cap": E[(f(D["x"]) - D["y"]) ** 2].by(D["group"]) <= t})
    return Case(problem, data, value, {"cap": dict(zip("abc", multipliers, strict=True))})


@case
def highest_loss():
    data = sample()
    errors = E[(csl.Linear()(D["x"]) - D["y"]) ** 2].by(D["group"])
    return Case(Problem(Minimize(csl.highest(errors))), data, worst_group().value)


@case
def lowest_against_highest():
    data, f = sample(), csl.Linear()
    x = with_ones(data["x"])
    means = [x[data["group"] == g].mean(0) for g in "abc"]
    pairs = [lambda v, d=a - 0.8 * b: d @ v for a in means for b in means]
    value, multipliers = slsqp(lambda v: np.mean((x @ v - data["y"] - 3) ** 2), pairs, 5)
    scores = E[f(D["x"])].by(D["group"])
    limit = csl.lowest(scores) >= 0.8 * csl.highest(scores)
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"] - 3) ** 2]), {"rule": limit})
    return Case(problem, data, value, {"rule": multipliers.sum()})


@case
def spread_of_scores():
    data, f = sample(), csl.Linear()
    x = with_ones(data["x"])
    means = [x[data["group"] == g].mean(0) for g in "abc"]
    pairs = [lambda v, d=a - b: 0.2 - d @ v for a in means for b in means if a is not b]
    value, multipliers = slsqp(lambda v: log_losses(x @ v, data["label"]).mean(), pairs, 5)
    score = f(D["x"])
    limit = csl.spread(E[score].by(D["group"])) <= 0.2
    problem = Problem(Minimize(E[csl.cross_entropy(score, D["label"])]), {"spread": limit})
    return Case(problem, data, value, {"spread": multipliers.sum()})


@case
def shifted_target():
    source, target, f = sample(), sample(300, seed=1), csl.Linear()
    target["label"] = target["x"] @ [1, -1, 0, 1] > 0

    def risk(data):
        return lambda v: log_losses(with_ones(data["x"]) @ v, data["label"]).mean()

    value, (multiplier,) = slsqp(risk(source), [lambda v: 0.35 - risk(target)(v)], 5)
    loss = csl.cross_entropy(f(D["x"]), D["label"])
    problem = Problem(Minimize(E[loss]), {"target": E[loss.on(T)] <= 0.35})
    return Case(problem, {D: source, T: target}, value, {"target": multiplier})


@case
def every_row():
    """The nearest t to 0 that is at least every value; only the largest value has a multiplier."""
    t = csl.Variable("t")
    problem = Problem(Minimize(t**2), {"cover": csl.always(t >= D["v"])})
    return Case(problem, {"v": [1.0, 3.0, 2.0]}, 9, {"cover": np.array([0, 6, 0])})


@case
def robust_margin():
    data, f = sample(), csl.Linear()
    sign = 2.0 * data["label"] - 1

    def risk(v):
        return np.logaddexp(0, -sign * (with_ones(data["x"]) @ v) + 0.2 * np.linalg.norm(v[:4])).mean()

    value = optimize.minimize(risk, np.ones(5), method="BFGS", jac="3-point", tol=1e-10).fun
    loss = csl.cross_entropy(f(D["x"]), D["label"])
    return Case(Problem(Minimize(E[csl.worst_case(loss, over=D["x"], radius=0.2, norm=2)])), data, value)


def _beside_raw_cvxpy(loss, risk, raw_loss, raw_risk, limit, *, by_group):
    """A regression under a limit on a statistic of its scores, and the same written straight in CVXPY."""
    import cvxpy as cp

    data, score, theta = sample(200), csl.Linear()(D["x"]), cp.Variable(5)
    scores = with_ones(data["x"]) @ theta
    groups = [data["group"] == level for level in "abc"] if by_group else [slice(None)]
    limits = [raw_risk(cp, scores[rows]) <= limit for rows in groups]
    raw = cp.Problem(cp.Minimize(raw_loss(cp, scores - data["y"])), limits)
    raw.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    statistic = risk(score).by(D["group"]) if by_group else risk(score)
    problem = Problem(Minimize(loss(score - D["y"])), {"risk": statistic <= limit})
    return Case(problem, data, raw.value, {"risk": np.squeeze([each.dual_value for each in limits])})


@case
def variance_by_group():
    def mean_square(cp, values):
        return cp.sum_squares(values) / values.size

    def raw_variance(cp, values):
        return mean_square(cp, values - cp.mean(values))

    return _beside_raw_cvxpy(lambda e: E[e**2], csl.variance, mean_square, raw_variance, 2, by_group=True)


@case
def std_limit():
    def ours(errors):
        return csl.variance(errors) + abs(E[errors])

    def raw(cp, errors):
        return cp.var(errors) + cp.abs(cp.mean(errors))

    return _beside_raw_cvxpy(ours, csl.std, raw, lambda cp, values: cp.std(values), 1.5, by_group=False)


@case
def cvar_by_group():
    return _beside_raw_cvxpy(
        lambda errors: csl.cvar(errors**2, 0.5),
        lambda score: csl.cvar(score, 0.8),
        lambda cp, errors: cp.cvar(errors**2, 0.5),
        lambda cp, values: cp.cvar(values, 0.8),
        2,
        by_group=True,
    )

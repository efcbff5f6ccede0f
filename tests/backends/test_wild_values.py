"""One missing-value code may cost the proof, but may never buy a false one."""

import warnings

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

D = csl.Distribution()
ROWS = 120


def coefficients(model):
    return np.append(model.coef_, model.intercept_)


def fit_hinge(x, y):
    margins = (2 * y[:, None] - 1) * np.c_[x, np.ones(len(x))]
    width = margins.shape[1]
    costs, bounds = np.r_[np.zeros(width), np.ones(len(x))], [(None, None)] * width + [(0, None)] * len(x)
    return linprog(costs, -np.c_[margins, np.eye(len(x))], -np.ones(len(x)), bounds=bounds).x[:width]


#: The loss in the language, the same in NumPy, and another library's fit to clean rows.
LOSSES = {
    "logistic": (
        csl.cross_entropy,
        lambda s, y: np.logaddexp(0, (1 - 2 * y) * s),
        lambda x, y: coefficients(LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(x, y)),
    ),
    "hinge": (csl.hinge_loss, lambda s, y: np.maximum(0, 1 + (1 - 2 * y) * s), fit_hinge),
    "squared": (
        lambda s, y: (s - y) ** 2,
        lambda s, y: (s - y) ** 2,
        lambda x, y: coefficients(LinearRegression().fit(x, y)),
    ),
    "absolute": (
        lambda s, y: abs(s - y),
        lambda s, y: abs(s - y),
        lambda x, y: coefficients(QuantileRegressor(alpha=0).fit(x, y)),
    ),
}


def planted(seed):
    """A loss, a table whose first entry is wild, and the loss of a model that is fitted around that entry."""
    rng = np.random.default_rng(seed)
    name = list(LOSSES)[seed % 4]
    loss, exact, fit = LOSSES[name]
    x = rng.normal(size=(ROWS, 3))
    if seed // 4 % 2:
        x[:, 0] = (rng.random(ROWS) < 0.2) * rng.exponential(size=ROWS)
    y = x @ [1.5, 1, -0.5] + rng.logistic(size=ROWS)
    is_label = name in ("logistic", "hinge")
    y = (y > 0) * 1.0 if is_label else y
    units = np.array([rng.choice([0.01, 1, 100]), 1, 1, 1])
    free, without = fit(x[1:], y[1:]) / units, np.r_[0, fit(x[1:, 1:], y[1:])]
    x = np.c_[x, np.ones(ROWS)] * units
    x[0, 0] = rng.choice([-1, 1]) * 10 ** rng.uniform(6, 36)
    # Either the wild row is harmless, or its column's weight is spent on that row alone.
    without[0] = ((20 * (2 * y[0] - 1) if is_label else y[0]) - x[0] @ without) / x[0, 0]
    reached = min(exact(x @ weights, y).mean() for weights in (free, without))
    return loss, {"x": x[:, :3], "y": y}, reached


def check(seed, backend):
    loss, data, reached = planted(seed)
    mean = E[loss(csl.Linear()(D.features(["x"]) if seed // 8 % 2 else D["x"]), D["y"])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", csl.CslWarning)
        solution = Problem(Minimize(mean)).solve(data, backend=backend)
        limited = Problem(Minimize(mean), [mean <= 1.001 * reached]).solve(data, backend=backend)
    for each in (solution, limited):
        if each.status == "optimal":
            assert each.value <= reached * (1 + 1e-6)
        else:
            assert f"an entry of about {data['x'][0, 0]:.0e}" in " ".join(str(each).split())
    return solution, reached


@pytest.mark.parametrize("seed", range(16))
def test_a_wild_value_gives_the_right_answer_and_no_false_claim(seed):
    solution, reached = check(seed, "auto")
    assert solution.value <= reached * (1 + 1e-4)


@pytest.mark.parametrize("seed", range(16, 24))
def test_a_wild_value_gives_no_false_claim_on_cvxpy(seed):
    check(seed, "cvxpy")


def test_a_wild_value_does_not_spoil_a_limit_on_a_rate():
    _, data, _ = planted(0)
    score = csl.Linear()(D.features(["x"]))
    problem = Problem(Minimize(E[csl.cross_entropy(score, D["y"])]), [P[score > 0] <= 0.4])
    data["x"][0, 0], data["y"][0] = -1e20, 0
    wild, clean = problem.solve(data), problem.solve({name: column[1:] for name, column in data.items()})
    assert wild.value <= 1.02 * clean.value and "an entry of about -1e+20" in " ".join(str(wild).split())


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_a_wild_target_does_not_drown_a_median_regression():
    _, data, _ = planted(3)
    data["x"][0, 0], data["y"][0] = 0, 1e3
    f, best = csl.Linear(), QuantileRegressor(alpha=0).fit(data["x"], data["y"]).predict(data["x"])
    data["y"][0] = 1e20
    solution = Problem(Minimize(E[abs(f(D["x"]) - D["y"])])).solve(data)
    np.testing.assert_allclose(solution.evaluate(f(D["x"]), data), best, atol=1e-4)

"""A solver's tolerances are absolute, and a user's units are anything. Neither may change a status."""

import numpy as np
import pytest
from corpus import sample
from scipy.optimize import nnls
from sklearn.linear_model import QuantileRegressor

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, Problem

D, t = csl.Distribution(), csl.Variable("t")
EXACT = ["cvxpy", "auto"]


def outcome(problem, backend):
    try:
        return problem.solve(backend=backend).status
    except csl.UnboundedError:
        return "unbounded"


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("growing", [csl.sqrt(t), csl.log(t), 1e-12 * t], ids=str)
def test_a_slope_that_fades_is_not_an_optimum(growing, backend):
    assert outcome(Problem(Maximize(growing), [t >= 1]), backend) in ("unbounded", "feasible")


@pytest.mark.parametrize("backend", EXACT)
def test_a_far_limit_is_not_unbounded(backend):
    solution = Problem(Maximize(t), [csl.exp(1e-12 * t) <= 2]).solve(backend=backend)
    assert solution.value == pytest.approx(1e12 * np.log(2), rel=1e-6)


@pytest.mark.parametrize("backend", EXACT)
def test_the_multiplier_of_a_far_limit(backend):
    solution = Problem(Minimize(t), {"root": csl.sqrt(t) >= 1e6}).solve(backend=backend)
    assert solution.value == pytest.approx(1e12, rel=1e-6)
    assert solution.multipliers["root"] == pytest.approx(2e6, rel=1e-3)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("form", ["objective", "epigraph"])
def test_quantile_regression_in_any_unit(form, unit, backend):
    data = sample()
    errors = data["y"] - QuantileRegressor(quantile=0.8, alpha=0).fit(data["x"], data["y"]).predict(data["x"])
    loss = E[csl.pinball_loss(csl.Linear()(D["x"]), D["y"], 0.8)]
    problem = Problem(Minimize(loss)) if form == "objective" else Problem(Minimize(t), [loss <= t])
    solution = problem.solve({**data, "y": unit * data["y"]}, backend=backend)
    assert solution.status == "optimal"
    assert solution.value / unit == pytest.approx(np.maximum(0.8 * errors, -0.2 * errors).mean(), rel=1e-6)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize(
    ("loss", "power"),
    [(lambda e, unit: abs(e), 1), (lambda e, unit: csl.huber(e, unit), 2)],
    ids=["abs", "huber"],
)
def test_the_worst_group_scales_with_its_unit(loss, power, backend):
    data, error = sample(), csl.Linear()(D["x"]) - D["y"]
    solutions = {
        unit: Problem(Minimize(t), [E[loss(error, unit)].by(D["group"]) <= t]).solve(
            {**data, "y": unit * data["y"]}, backend=backend
        )
        for unit in (1e-7, 1, 1e7)
    }
    for unit, solution in solutions.items():
        assert solution.status == "optimal"
        assert solution.value / unit**power == pytest.approx(solutions[1].value, rel=1e-6)


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
@pytest.mark.parametrize("limit", [1e4, 1e8, 1e25])
def test_a_limit_far_from_the_data(limit):
    data, score = sample(), csl.Linear()(D["x"])
    solution = Problem(Minimize(E[(score - D["y"]) ** 2]), [E[score] >= limit]).solve(data)
    if solution.value != pytest.approx((limit - data["y"].mean()) ** 2, rel=1e-6):
        assert limit > 1e20 and solution.status == "feasible"


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("form", ["model", "variable"])
@pytest.mark.parametrize("digits", [3, 8, 10, 13])
def test_a_signal_in_the_last_digits_is_found_or_not_called_optimal(digits, form, backend):
    data = sample()
    x = data["x"].copy()
    x[:, 1] = x[:, 0] + 10.0**-digits * x[:, 1]
    score = csl.Linear(intercept=False)(D["x"]) if form == "model" else D["x"] @ csl.Variable("w", 4)
    best = QuantileRegressor(alpha=0, fit_intercept=False).fit(data["x"], data["y"]).predict(data["x"])
    solution = Problem(Minimize(E[abs(score - D["y"])])).solve(data | {"x": x}, backend=backend)
    found = solution.value == pytest.approx(
        abs(best - data["y"]).mean(), rel=max(1e-5, 10.0 ** (digits - 15))
    )
    assert found if solution.status == "optimal" else digits > 6


def test_a_ridge_makes_collinear_inputs_harmless():
    data, f = sample(), csl.Linear()
    x = np.column_stack([data["x"], data["x"][:, 0].astype(np.float32)])
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2] + 1e-4 * csl.sum_squares(f.weights)))
    assert problem.solve(data | {"x": x}, backend="cvxpy").status == "optimal"


@pytest.mark.parametrize("backend", EXACT)
def test_a_ray_along_a_limit(backend):
    s = csl.Variable("s")
    for limit in (t - s <= 1, t + 3 * s == 1):
        assert outcome(Problem(Maximize(t), [limit]), backend) == "unbounded"
    free = Problem(Maximize(t + 2 * s), [2 * csl.Variable("u") - 3 * t - 2 * s == -1])
    assert outcome(free, backend) == "unbounded"
    wedge = Problem(Maximize(t), [t - s <= 1, s <= (1 - 1e-6) * t]).solve(backend=backend)
    assert wedge.value == pytest.approx(1e6, rel=1e-3)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_multipliers_of_limits_of_zero(unit, backend):
    data, f = sample(), csl.Linear(intercept=False)
    x, y = data["x"], unit * data["y"]
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2]), {"signs": f.weights >= 0})
    slopes = 2 * x.T @ (x @ nnls(x, y)[0] - y) / len(y)
    found = problem.solve({"x": x, "y": y}, backend=backend).multipliers["signs"]
    assert slopes.max() > unit
    np.testing.assert_allclose(found, slopes, atol=1e-4 * unit)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize(("factor", "limit"), [(1e2, 1e7), (1e5, 1e5), (1e8, 1e2), (1e6, 1e7)])
def test_an_optimum_that_dwarfs_the_starting_units(factor, limit, backend):
    u = csl.Variable("u")
    solution = Problem(Maximize(t), [t <= factor * u, u <= limit]).solve(backend=backend)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(factor * limit, rel=1e-7))


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("HIGHS", {}),
        ("SCIPY", {}),
        ("HIGHS", {"highs_options": {"primal_feasibility_tolerance": 1, "dual_feasibility_tolerance": 1}}),
        ("SCS", {"eps_abs": 0.1, "eps_rel": 0.1}),
        ("CLARABEL", {"tol_gap_abs": 0.1, "tol_gap_rel": 0.1, "tol_feas": 0.1}),
    ],
)
def test_optimal_rests_on_no_solvers_word(solver, options):
    """CVXPY infers wrong bounds for this median regression, when the solver takes bounds."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1)) + [0, 0.1] * rng.normal(size=(200, 1))
    y = 10 * (x[:, 1] - x[:, 0])
    y[abs(y) < 0.3] = 0
    least = abs(QuantileRegressor(alpha=0).fit(x, y).predict(x) - y).mean()
    problem = Problem(Minimize(E[abs(csl.Linear()(D["x"]) - D["y"])]))
    solution = problem.solve({"x": x, "y": y}, backend=csl.backends.Cvxpy(solver=solver, options=options))
    if solution.status == "optimal" or not options:
        assert (solution.status, solution.value) == ("optimal", pytest.approx(least, rel=1e-6))

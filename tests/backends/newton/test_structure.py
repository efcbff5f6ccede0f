"""Each way of storing the data and of building a Hessian gives the same optimum."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel.backends import Newton
from cslmodel.backends._engine.derivatives import design_products

D, f = csl.Distribution(), csl.Linear()
score = f(D.features(exclude=["y"]))
loss = csl.cross_entropy(score, D["y"])
RIDGED = Minimize(E[loss] + 1e-3 * csl.sum_squares(f.weights))


def frame(rows, numbers, levels=(), seed=0):
    """A table, and its encoded matrix."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, numbers))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    table, parts = pd.DataFrame(x).add_prefix("x"), [sparse.csr_array(x)]
    for count in levels:
        codes = rng.permutation(rows) % count
        table[f"c{count}"] = pd.Categorical(codes)
        parts.append(sparse.csr_array((np.ones(rows), (np.arange(rows), codes))))
    matrix = sparse.hstack(parts, format="csr")
    weights = rng.normal(size=matrix.shape[1]) / np.sqrt(numbers + len(levels))
    table["y"] = rng.random(rows) < expit(2 * matrix @ weights)
    return table, matrix


def ridge_optimum(matrix, labels):
    fit = LogisticRegression(C=1 / (2e-3 * len(labels)), tol=1e-10, max_iter=1000).fit(matrix, labels)
    scores = fit.decision_function(matrix)
    return np.mean(np.logaddexp(0, scores) - labels * scores) + 1e-3 * np.sum(fit.coef_**2)


def solve(problem, data, **options):
    solution = problem.solve(data, **options)
    assert (solution.backend, solution.status) == ("newton", "optimal")
    return solution


@pytest.mark.parametrize(
    "shape",
    [(30_000, 50, ()), (800, 900, ()), (3000, 2, (2, 3, 7, 40, 150)), (6000, 3, (4, 700, 900))],
    ids=["sampled rows", "quasi-Newton", "bundled levels", "sparse Hessian"],
)
def test_the_optimum_is_that_of_scikit_learn(shape):
    table, matrix = frame(*shape)
    assert solve(Problem(RIDGED), table).value == pytest.approx(ridge_optimum(matrix, table["y"]), rel=1e-8)


def test_numbers_that_are_read_in_place(monkeypatch):
    table, _ = frame(3000, 12, (5,))
    table["x0"], table["x1"] = table["x0"] + 1e6, table["x1"].astype(np.float32)
    problem = Problem(RIDGED, [E[loss].by(D["c5"]) <= 0.5, E[score].given(D["y"]) <= 0.5])
    copied = solve(problem, table)
    monkeypatch.setattr(design_products, "_COPIED_CELLS", 0)
    assert solve(problem, table).value == pytest.approx(copied.value, rel=1e-9)


@pytest.mark.parametrize("ridge", [1e-3, 0])
def test_thousands_of_levels_stay_sparse(ridge):
    table, matrix = frame(30_000, 2, (5000,))
    problem = Problem(Minimize(E[loss] + ridge * csl.sum_squares(f.weights)))
    tracemalloc.start()
    solution = solve(problem, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 8 * 5000**2  # a dense Hessian, which is far smaller than the dense design
    optimum = ridge_optimum(matrix, table["y"])
    assert solution.value == pytest.approx(optimum, rel=1e-8) if ridge else solution.value < optimum


def test_hundreds_of_groups_and_more_limits_than_parameters():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(3000, 3)), np.arange(3000) % 300
    data = {"x": x, "y": x @ [1, 2, 3] + rng.normal(size=3000), "group": group}
    means = np.column_stack([x, np.ones(3000), -data["y"]]).reshape(10, 300, 5).mean(axis=0)
    rows = np.column_stack([np.vstack([means[:, :4], -means[:, :4]]), -np.ones(600)])
    program = optimize.linprog(
        [0, 0, 0, 0, 1], rows, np.append(-means[:, 4], means[:, 4]), bounds=(None, None)
    )

    t, bias = csl.Variable("t"), E[f(D["x"]) - D["y"]].by(D["group"])
    solution = solve(Problem(Minimize(t), {"bias": abs(bias) <= t}), data)
    assert solution.value == pytest.approx(program.fun, rel=1e-8)
    prices = -program.ineqlin.marginals.reshape(2, 300).sum(axis=0)
    np.testing.assert_allclose(list(solution.multipliers["bias"].values()), prices, atol=1e-6)

    fit = Minimize(E[(f(D["x"]) - D["y"]) ** 2])
    solve(Problem(fit, [abs(bias) <= 1.001 * program.fun]), data)
    with pytest.raises(csl.InfeasibleError) as caught:
        Problem(fit, {"bias": abs(bias) <= 0.999 * program.fun}).solve(data, backend="newton")
    assert caught.value.loosening["bias"] == pytest.approx(0.001 * program.fun, rel=1e-3)


def test_equalities_that_repeat_each_other():
    table, _ = frame(500, 3, (4,))
    pins = [E[score].by(D["c4"]) == 0.25]
    once = solve(Problem(RIDGED, pins), table)
    again = solve(Problem(RIDGED, [*pins, E[score] == 0.25, 2 * E[score] <= 0.5]), table)
    assert once.value == pytest.approx(Problem(RIDGED, pins).solve(table, backend="cvxpy").value, rel=1e-7)
    assert again.value == pytest.approx(once.value, rel=1e-8)


def test_auto_turns_to_cvxpy_for_what_newton_cannot_prove(monkeypatch):
    table, matrix = frame(300, 3)
    stopped = Problem(RIDGED).solve(table, backend=Newton(max_iter=1))
    assert (stopped.status, len(stopped.history)) == ("feasible", 1)
    monkeypatch.setattr("cslmodel.backends._newton.solving._STEPS", 1)
    solution = Problem(RIDGED).solve(table)
    assert (solution.backend, solution.status) == ("cvxpy", "optimal")
    assert solution.value == pytest.approx(ridge_optimum(matrix, table["y"]), rel=1e-7)


def test_a_warm_start_from_the_optimum_takes_no_step():
    table, _ = frame(500, 3)
    problem = Problem(RIDGED, [E[loss].given(D["y"]) <= 0.3])
    cold = solve(problem, table)
    assert len(solve(problem, table, warm_start=cold).history) <= 1 < len(cold.history)


def test_a_smooth_problem_that_is_not_convex_is_solved_locally():
    t = csl.Variable("t")
    solution = Problem(Minimize((t**2 - 1) ** 2 + 0.5), [t >= 0.1]).solve(backend="newton")
    assert (solution.status, solution.value) == ("feasible", pytest.approx(0.5))


def test_a_network_is_refused_by_name():
    problem = Problem(Minimize(E[csl.MLP([4], name="net")(D["x"]) ** 2]))
    with pytest.raises(csl.BackendError, match="'net' is not Linear"):
        problem.solve({"x": np.eye(3)}, backend="newton")


def test_the_rounding_of_many_sorted_rows_is_not_taken_for_a_slope(adult):
    """One-hot columns are collinear with the intercept, and without a ridge nothing else bends that way."""
    table = adult[0].assign(y=adult[0]["income"] == ">50K").drop(columns="income")
    repeated = table.iloc[np.tile(np.arange(len(table)), 10)].sort_values(["y", "sex"])
    problem = Problem(Minimize(E[loss]), [csl.spread(E[score].by(D["education"])) <= 1])
    assert solve(problem, repeated, backend="newton").value == pytest.approx(solve(problem, table).value)


def test_a_linear_programme_with_limits_close_to_the_start():
    rng = np.random.default_rng(0)
    costs, matrix, limits = rng.normal(size=200), rng.normal(size=(100, 200)), rng.random(100)
    limits[0] = 1e-4
    v = csl.Variable("v", 200)
    inside = [csl.constant(matrix) @ v <= csl.constant(limits), abs(v) <= 1]
    solution = solve(Problem(Minimize(csl.constant(costs) @ v), inside), None, backend="newton")
    assert solution.value == pytest.approx(optimize.linprog(costs, matrix, limits, bounds=(-1, 1)).fun)


def test_auto_leaves_thousands_of_limits_without_data_to_cvxpy():
    target, v = np.random.default_rng(0).normal(size=1500), csl.Variable("v", 1500)
    solution = Problem(Minimize(csl.sum_squares(v - csl.constant(target))), [v >= 0]).solve()
    assert (solution.backend, solution.status) == ("cvxpy", "optimal")
    assert solution.value == pytest.approx(np.sum(np.minimum(target, 0) ** 2))


@pytest.mark.parametrize(("answer", "stops"), [(True, True), (np.True_, True), (17, False), (None, False)])
def test_only_true_from_a_callback_stops_it(answer, stops):
    solution = Problem(RIDGED).solve(frame(300, 3)[0], callback=lambda entry: answer)
    assert (len(solution.history) == 1, solution.status) == (stops, "feasible" if stops else "optimal")

"""Axes, lists, infinite bounds and starting values, against NumPy and closed forms."""

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, Problem, constant

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
D, inf = csl.Distribution(), np.inf
A, w, t = csl.Variable("A", (2, 3)), csl.Variable("w", 3), csl.Variable("t")
VALUES = np.array([[1.0, -2, 3], [4, 5, -6]])


@pytest.mark.parametrize(
    "source",
    [
        "sum(A, axis=0)",
        "sum(A.T, axis=-1)",
        "A.T @ constant([1, 2])",
        "A[:, [2, 0, 0]]",
        "A[[0, 1], [2, 0]]",
        "A[1, np.array([0, -1])].T",
        "A.T[range(2)]",
    ],
)
def test_entries_are_picked_and_added_as_in_numpy(source, tmp_path):
    expression, expected = (
        eval(source, vars(csl) | {"A": A, "np": np}),
        eval(source, {"sum": np.sum, "constant": np.array, "A": VALUES, "np": np}),
    )
    pull = csl.sum(constant(expected) * expression)
    problem = Problem(Minimize(csl.sum_squares(A - constant(VALUES)) + pull), {"pin": constant(VALUES) == A})
    for backend in ("newton", "cvxpy"):
        solution = problem.solve(backend=backend)
        np.testing.assert_allclose(solution.evaluate(expression), expected, 1e-7)
        # The pin's multiplier is the gradient of the pull.
        assert np.sum(solution.multipliers["pin"] * VALUES) == pytest.approx(np.sum(expected**2), 1e-4)
    solution.save(tmp_path / "a.csl")
    assert repr(expression) in repr(csl.Expr(csl.load(tmp_path / "a.csl")._trained.statement.objective))


def test_lists_apart_leave_the_rows_first():
    cubes = np.arange(48.0).reshape(2, 2, 3, 4)
    solution = Problem(Minimize(t**2)).solve()
    found = solution.evaluate(D["x"][[0, 1], :, [3, 0]], {"x": cubes})
    np.testing.assert_array_equal(found, [cube[[0, 1], :, [3, 0]] for cube in cubes])


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
def test_an_infinite_bound_is_no_limit(backend, tmp_path):
    limits = {"cap": w <= constant([1, inf, 5]), "floor": constant([-inf, 4, -inf]) <= w, "none": w <= inf}
    solution = Problem(Minimize(csl.sum_squares(w - 3)), limits).solve(backend=backend)
    solution.save(tmp_path / "box.csl")
    for each in (solution, csl.load(tmp_path / "box.csl")):
        assert (each.status, each.value) == ("optimal", pytest.approx(5))
        np.testing.assert_allclose(
            [each.multipliers["cap"], each.multipliers["floor"]], [[4, 0, 0], [0, 2, 0]], atol=1e-5
        )
        assert each.evaluate(w)[0] <= 1 and each.multipliers["none"] == 0
        each.report(tmp_path / "page.html")


def test_infinite_bounds_on_statistics_are_certified():
    data = {"v": np.random.default_rng(0).random((400, 2)), "g": np.arange(400) % 2}
    limit = {"cap": E[csl.clip(D["v"] + t, 0, 2)].by(D["g"]) <= constant([inf, 1])}
    solution = Problem(Minimize(t**2), limit).solve(data)
    assert solution.multipliers["cap"][1].shape == (2,)
    assert (
        solution.certify({"v": np.random.default_rng(1).random((400, 2)), "g": data["g"]}).verdict == "holds"
    )


def test_a_report_names_each_entry_as_it_was_written():
    limits = {"cap": w <= constant([inf, 1, 2]), "one": w <= constant([inf, inf, 2]), "none": w[0] >= -inf}
    solution = Problem(Minimize(csl.sum_squares(w - 3)), limits).solve()
    rows = (row for row in solution.bounds().rows if row.name in limits)
    assert [(row.group, round(row.estimate, 6)) for row in rows] == [(1, 1), (2, 2), (2, 2)]


@pytest.mark.parametrize(("start", "end"), [(-0.5, -1), (0.5, 1)])
@pytest.mark.parametrize("backend", ["newton", csl.backends.Torch(epochs=200)])
def test_the_start_decides_which_well_is_found(start, end, backend):
    x = csl.Variable("x", 2, start=[start, -start])
    solution = Problem(Minimize(csl.sum((x**2 - 1) ** 2))).solve(backend=backend)
    np.testing.assert_allclose(solution.evaluate(x), [end, -end], atol=0.02)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: w + constant([1, inf, 2]), "can only stand for no limit"),
        (lambda: w == constant([1, inf, 2]), "can only stand for no limit"),
        (lambda: w >= constant([1, inf, 2]), "No number meets"),
        (lambda: constant([1, np.nan]), "no NaN"),
        (lambda: Problem(Minimize(w @ w), w <= constant([1, inf])).solve(), r"bounds have the shape \(2,\)"),
        (lambda: csl.Variable("x", 3, start=[1, 2]), "one for each entry"),
        (lambda: csl.Variable("x", start=inf), "no NaN or infinity"),
        (lambda: w[[0, 1.5]], "lists of them"),
        (lambda: w[[True, False, True]], "lists of them"),
        (lambda: w["age"], "Only a Linear model's weights"),
        (lambda: Problem(Minimize(csl.sum(w[[0, 3]]))).solve(), "no such entry"),
        (lambda: Problem(Minimize(csl.sum(w, axis=1))).solve(), "no such axis"),
        (
            lambda: Problem(Maximize(t), csl.maximum(E[t * D["v"]].by(D["v"])) <= 1).solve({"v": [1, 2]}),
            "highest",
        ),
        (lambda: Problem(Minimize(E[csl.minimum(t * D["v"])])).solve({"v": [1, 2]}), "each has one number"),
        (lambda: csl.norm(w, 0.5), "at least 1"),
        (lambda: csl.quad_form(w, np.ones((2, 3))), "must be square"),
        (lambda: Problem(Minimize(csl.quad_form(w, np.eye(2)))).solve(), "a row and a column for each entry"),
        (lambda: csl.geometric_mean(w, [1, -1, 1]), "none negative"),
        (lambda: Problem(Maximize(csl.geometric_mean(w, [1, 2]))).solve(), "there are 2 weights"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(csl.ModelingError, match=message):
        mistake()

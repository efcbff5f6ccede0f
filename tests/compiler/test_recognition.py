"""Convex forms as people write them: what is recognised is solved, and what is not convex is never called so."""

import cvxpy as cp
import numpy as np
import pytest
from convex_forms import DATA, FORMS, D, limits, r, raw_optimum, u, v, w

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, Problem, exp, log, sqrt
from cslmodel._atoms.quadratic import definiteness
from cslmodel._compiler.judging import judge
from cslmodel._workflows.solving import prepare

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
EXACT = ["newton", "cvxpy"]
x, y, z = (csl.Variable(name) for name in "xyz")


def is_convex(objective, constraints=(), data=None):
    return "Convex: yes" in Problem(Minimize(objective), constraints).explain(data)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_as_a_limit(name):
    ours, raw = FORMS[name]
    level, _ = raw_optimum(cp.Minimize(raw), limits(v, cp.mean(u), cp.sum(v)))
    value, prices = raw_optimum(cp.Maximize(cp.mean(u)), limits(v, None, cp.sum(v)) | {"form": raw <= level})
    problem = Problem(Maximize(E[r]), limits(w, None, csl.sum(w)) | {"form": ours <= level})
    for backend in EXACT:
        solution = problem.solve(DATA, backend=backend)
        assert (solution.status, solution.value) == ("optimal", pytest.approx(value, rel=1e-6))
        assert solution.multipliers["form"] == pytest.approx(prices["form"], rel=1e-4)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_has_its_value_passes_the_midpoint_test_and_is_saved(name, tmp_path):
    ours, raw = FORMS[name]
    problem = Problem(Minimize(ours), limits(w, E[r], csl.sum(w)))
    program, _ = prepare(problem._statement, DATA)
    assert program.not_convex is None
    for a, b in np.random.default_rng(0).uniform(0.02, 0.9, (10, 2, 4)):
        ends, middle = (judge(program, {"w": a}).objective, judge(program, {"w": b}).objective), (a + b) / 2
        v.value = middle
        assert judge(program, {"w": middle}).objective == pytest.approx(raw.value)
        assert raw.value <= np.mean(ends) + 1e-12
    solution = problem.solve(DATA)
    solution.save(tmp_path / "form.csl")
    loaded = csl.load(tmp_path / "form.csl")
    assert repr(csl.Expr(loaded._trained.statement.objective)) == repr(ours)
    assert loaded.evaluate(csl.Expr(loaded._trained.statement.objective), DATA) == pytest.approx(
        solution.value
    )
    assert problem.latex().count("{") == problem.latex().count("}")


@pytest.mark.parametrize("excess", [1e-3, 1e-8, 1e-12])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_barely_indefinite_quadratic_is_not_convex(excess, unit):
    pair = csl.concat(x, y)
    for cross, expected in ((1, True), (1 + excess, False)):
        matrix = np.array([[1, cross * unit], [cross * unit, unit**2]])
        assert is_convex(x**2 + 2 * cross * unit * x * y + (unit * y) ** 2) is expected
        assert is_convex(csl.quad_form(pair, matrix)) is expected
        assert is_convex(pair @ (csl.constant(matrix) @ pair)) is expected
    assert not is_convex((x + 1e9) * (x + 1e9 * unit) - excess * (unit * y) ** 2)
    score = unit * csl.Linear()(D["r"])
    assert is_convex(E[score * (score + 1)] - E[score] ** 2, data=DATA)
    assert not is_convex(E[score * (score + 1)] - (1 + excess) * E[score] ** 2, data=DATA)


@pytest.mark.parametrize(("rows", "size"), [(2, 2), (3, 10), (40, 200), (5000, 30)])
def test_singular_covariances_are_semidefinite(rows, size):
    rng = np.random.default_rng(size)
    for _ in range(10):
        sample = rng.normal(size=(rows, size // 2)) @ rng.normal(size=(size // 2, size))
        matrix = np.cov((sample * 10.0 ** rng.uniform(-6, 6, size)).T)
        assert (definiteness(matrix), definiteness(-matrix)) == (1, -1)


def test_random_quadratics_are_convex_just_when_their_matrix_is():
    rng, unknowns, seen = np.random.default_rng(0), [x, y, z], set()
    for _ in range(20):
        left, right = rng.normal(size=(2, 4, 3))
        right = left + 0.5 * right
        forms = [
            [csl.sum([c * t for c, t in zip(row, unknowns, strict=True)]) for row in side]
            for side in (left, right)
        ]
        expected = bool(np.linalg.eigvalsh(left.T @ right + right.T @ left).min() > 0)
        assert is_convex(csl.sum([(a + 1) * (b - 2) for a, b in zip(*forms, strict=True)])) is expected
        seen.add(expected)
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("objective", "constraints"),
    [
        (1 / x, []),
        (1 / x, [x >= -1e-9]),
        (1 / x, [x <= -1]),
        (1 / x, [x >= y]),
        (1 / (x - 1), [x >= 0]),
        (x**3, [x >= -1]),
        (x * y, [x >= 0, y >= 0]),
        (-sqrt(x * y), []),
        (-(x**0.6) * y**0.6, []),
        (x**0.5 / y**0.5, []),
        (-x * log(x), []),
        (x * log(y), []),
        (sqrt(x**2 - 1), []),
        (sqrt(x**2 + y), []),
        (sqrt(abs(x) + y**2), []),
        ((x**2 + y**2) ** 0.4, []),
        (log(exp(x) - 1), []),
        (log(exp(x) + x**2), []),
        (log(E[exp(-(r**2))]), []),
        (sqrt(E[(D["y"] - 1) * r**2]), []),
        (E[(D["y"] - 1) / exp(r)], []),
        (E[1 / r], [csl.always(r >= 1).given(D["group"] == 0)]),
        (E[r] ** 2 - 0.5 * E[r**2].given(D["group"] == 0), []),
        (E[csl.tweedie_loss(r, D["y"], 3)], []),
    ],
    ids=str,
)
def test_near_misses_are_not_convex(objective, constraints):
    assert not is_convex(objective, constraints, DATA)


@pytest.mark.parametrize("backend", EXACT)
@pytest.mark.parametrize(
    ("objective", "constraints", "value"),
    [
        (1 / x + x, [x >= 0], 2),
        (1 / (x - 5) + x, [x >= 5], 7),
        (-1 / x - x, [x <= 0], 2),
        (x**-2 - 2 * x, [x <= -1e-3], 3),
        (1 / (x - y) + x - y + y**2, [x >= y], 2),
        (1 / (x * y) + x + y, [x >= 0, y >= 0], 3),
        (x**3 + x + 1, [x >= 0], 1),
        (-(x**3) + 3 * x, [x <= 0], -2),
        (E[D["y"] / (x + D["group"])] + 1e-3 * x, [csl.always(x + D["group"] >= 0), x <= 1], None),
        (x, [x**2 + y**2 <= 3 - x * y], -2),
        (-csl.sum(sqrt(w * (1 - w))), [w >= 0, w <= 1], -2),
    ],
    ids=str,
)
def test_signs_from_the_constraints(objective, constraints, value, backend):
    """Past each pole the objective falls without end, and no solver may go there."""
    solution = Problem(Minimize(objective), constraints).solve(DATA, backend=backend)
    value = np.mean(DATA["y"] / (1 + DATA["group"])) + 1e-3 if value is None else value
    assert (solution.status, solution.value) == ("optimal", pytest.approx(value, rel=1e-6))


def test_a_conflict_never_leaves_out_the_constraint_that_gave_a_sign():
    """Without the signs, x = y = -3 meets the other two."""
    problem = Problem(Minimize(x), {"x": x >= 0, "y": y >= 0, "area": sqrt(x * y) >= 2, "sum": x + y <= 1})
    try:
        assert problem.solve().status == "violated"
    except csl.InfeasibleError as error:
        assert {"x", "y"} & set(error.constraints)


def test_the_fault_is_not_laid_on_a_recognised_part():
    text = Problem(Minimize(w @ w + csl.sigmoid(x))).explain()
    assert "Convex: no; in the objective, sigmoid(x)" in text
    assert "it depends" in Problem(Minimize(E[r] + w @ w)).explain()


@pytest.mark.parametrize("limit", [-900, 900])
def test_a_logarithm_of_exponentials_survives_their_overflow(limit):
    """At these limits the mean rounds to 0 or to infinity, and a mean of 0 would meet any limit."""
    risk = log(E[exp(D["y"] - x)].by(D["group"]))
    least = max(np.log(np.exp(DATA["y"][DATA["group"] == each]).mean()) for each in np.unique(DATA["group"]))
    solution = Problem(Minimize(x), [risk <= limit]).solve(DATA)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(least - limit))
    assert max(solution.evaluate(risk, DATA).values()) == pytest.approx(limit)
    assert solution.evaluate(log(3 * exp(x) + exp(x + 1) / 2)) == pytest.approx(
        solution.value + np.log(3 + np.e / 2)
    )
    assert solution.evaluate(((x / 1e9) ** 100 + (x / 1e9) ** 100) ** 0.01) == pytest.approx(
        2**0.01 * abs(solution.value) / 1e9
    )

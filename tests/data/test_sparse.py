"""SciPy sparse matrices give the dense matrix's answers, and are never made dense."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._data import columns

D, f = csl.Distribution(), csl.Linear()
ROWS, RIDGE = 600, 1e-3


def documents(width, seed=0):
    rng = np.random.default_rng(seed)
    words = sp.random_array((ROWS, width), density=6 / width, rng=rng, format="csr")
    age, town = rng.normal(40, 9, ROWS), rng.choice(["north", "south"], ROWS)
    y = words @ np.sin(np.arange(width)) + (age - 40) / 9 + rng.logistic(size=ROWS) > 0
    return {"words": words, "age": age, "town": town, "y": y}


def ridge(x, constraints=lambda score: ()):
    loss = E[csl.cross_entropy(f(x), D["y"])] + RIDGE * csl.sum_squares(f.weights)
    return Problem(Minimize(loss), constraints(f(x)), predict=f(x))


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(columns, "_MOST_FILLED", 20_000)


@pytest.mark.parametrize("width", [40, 2000])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_matrix])
def test_newton_proves_what_scikit_learn_finds(width, kind, never_dense, tmp_path):
    table = documents(width)
    age, town = table["age"], table["town"]
    x = sp.hstack([table["words"], np.c_[(age - age.mean()) / age.std(), town == "north", town == "south"]])
    peer = LogisticRegression(C=1 / (2 * RIDGE * ROWS), tol=1e-10, max_iter=1000).fit(x, table["y"])
    solution = ridge(D.features(exclude=["y"])).solve(table | {"words": kind(table["words"])})
    assert (solution.status, solution.backend) == ("optimal", "newton")
    solution.save(tmp_path / "model.csl")
    np.testing.assert_allclose(
        csl.load(tmp_path / "model.csl").predict(table), peer.decision_function(x), atol=1e-4
    )


def test_every_backend_agrees_under_a_limit(never_dense):
    table = documents(1600)
    problem = ridge(D["words"], lambda score: {"cap": E[csl.softplus(score)].given(~D["y"]) <= 0.4})
    newton, cvxpy = (problem.solve(table, backend=name) for name in ("newton", "cvxpy"))
    assert (newton.status, cvxpy.status) == ("optimal", "optimal")
    assert (newton.value, newton.multipliers["cap"]) == pytest.approx(
        (cvxpy.value, cvxpy.multipliers["cap"]), rel=1e-4
    )
    trained = problem.solve(table, backend=csl.backends.Torch(epochs=100))
    assert trained.status == "feasible" and trained.value == pytest.approx(newton.value, rel=0.02)


def test_a_rate_is_met_and_a_variable_multiplies(never_dense):
    table, w = documents(1600), csl.Variable("w", 1600)
    solution = ridge(D["words"], lambda score: [P[score > 0] <= 0.3]).solve(table)
    assert 0.25 < np.mean(solution.predict(table) > 0) <= 0.3
    least = Problem(Minimize(E[(D["words"] @ w - (D["age"] - 40)) ** 2] + csl.sum_squares(w))).solve(table)
    x = table["words"]
    expected = x.T @ np.linalg.solve((x @ x.T).toarray() + ROWS * np.eye(ROWS), table["age"] - 40)
    np.testing.assert_allclose(least.evaluate(w), expected, atol=1e-5)


def test_several_classes_are_proved_and_a_hinge_goes_to_cvxpy():
    table, g = documents(1600), csl.Linear(3)
    classes = np.digitize(table["age"], [36, 44])
    loss = E[csl.cross_entropy(g(D["words"]), D["y"])] + RIDGE * csl.sum_squares(g.weights)
    solution = Problem(Minimize(loss), predict=csl.softmax(g(D["words"]))).solve(table | {"y": classes})
    peer = LogisticRegression(C=1 / (2 * RIDGE * ROWS), tol=1e-10).fit(table["words"], classes)
    assert (solution.status, solution.backend) == ("optimal", "newton")
    np.testing.assert_allclose(solution.predict(table), peer.predict_proba(table["words"]), atol=1e-5)
    hinge = E[csl.hinge_loss(f(D["words"]), D["y"])] + RIDGE * csl.sum_squares(f.weights)
    assert Problem(Minimize(hinge)).solve(table).backend == "cvxpy"


def test_a_slope_along_almost_equal_columns_is_not_proved_away():
    table = documents(1600)
    hidden = table["age"] * (1 + 1e-11 * table["y"])
    x = sp.hstack([sp.csr_array((ROWS, 1598)), np.c_[table["age"], hidden]])
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2]))
    solution = problem.solve({"x": x, "y": table["y"]}, backend="newton")
    assert solution.status == "feasible" or solution.value < 1e-6


def test_training_rows_are_known_whether_sparse_or_dense():
    table, limit = documents(1600), [P[f(D["words"]) > 0] <= 0.9]
    solution = ridge(D["words"]).solve(table)
    part = {name: values[:80] for name, values in table.items()}
    for rows in (table, part, part | {"words": part["words"].toarray()}):
        with pytest.raises(csl.DataError, match="cannot vouch"):
            solution.certify(rows, limit)
    fresh = {name: documents(1600, seed=1)[name] for name in ("words", "y")}
    assert solution.certify(fresh, limit).verdict == "holds"
    with pytest.raises(csl.DataError, match="copies"):
        solution.certify({name: values[np.arange(800) % ROWS] for name, values in fresh.items()}, limit)


def test_what_cannot_be_done_is_said(never_dense):
    table = documents(1600)
    with pytest.raises(csl.DataError, match=r"dense\. It stays sparse as"):
        ridge(2 * D["words"]).solve(table)
    with pytest.raises(csl.DataError, match="had 1,600 entries in each training row, but now has 40"):
        ridge(D.features(["words"])).solve(table).predict(documents(40))
    table["words"].data[table["words"].indptr[7]] = np.nan
    with pytest.raises(csl.DataError, match="nan in row 7"):
        ridge(D["words"]).solve(table)

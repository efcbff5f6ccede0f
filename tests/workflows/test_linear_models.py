"""Deviances, several labels, named and monotone weights, and raw coefficients, against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance

import cslmodel as csl
from cslmodel import E, Minimize, Problem

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
rng = np.random.default_rng(0)
ROWS = 300
TABLE = pd.DataFrame(
    {
        "age": rng.uniform(20, 70, ROWS),
        "debt": rng.normal(5e4, 1e4, ROWS),
        "area": rng.choice(["city", "coast", "hills"], ROWS),
        "years": rng.uniform(0.2, 2, ROWS),
        "weight": rng.integers(0, 4, ROWS),
    }
)
TABLE["y"] = 0.05 * TABLE["age"] + 1e-4 * TABLE["debt"] + (TABLE["area"] == "city") + rng.normal(size=ROWS)
TABLE["amount"] = rng.gamma(2, 500 * TABLE["years"] * np.exp(0.02 * TABLE["age"]))
TABLE["claims"] = TABLE["amount"] * (rng.random(ROWS) < 0.6)
NUMBERS = TABLE[["age", "debt"]]
D = csl.Distribution()
x = D.features(["age", "debt"])


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
@pytest.mark.parametrize(("power", "column"), [(1, "claims"), (1.4, "claims"), (2, "amount")])
def test_tweedie_with_exposure_and_weights(power, column, backend):
    f, rate, weight = csl.Linear(), TABLE[column] / TABLE["years"], TABLE["years"] * TABLE["weight"]
    scaled = (NUMBERS - NUMBERS.mean()) / NUMBERS.std(ddof=0)
    fit = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12).fit(
        scaled, rate, weight
    )
    loss = csl.tweedie_loss(f(x), D[column], power, exposure=D["years"], weights=D["weight"])
    solution = Problem(Minimize(E[loss] / E[D["years"] * D["weight"]])).solve(TABLE, backend=backend)
    expected = mean_tweedie_deviance(rate, fit.predict(scaled), sample_weight=weight, power=power)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(expected, rel=1e-7))
    np.testing.assert_allclose(solution.evaluate(f.weights), fit.coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "power", "message"),
    [
        ({"claims": -1.0}, 1, "cannot be negative"),
        ({}, 2, "To allow zeros"),
        ({"years": 0.0}, 1, "years takes the value 0. An exposure is above 0"),
        ({"weight": -1}, 1, "weight cannot be negative"),
    ],
)
def test_tweedie_checks_its_columns(change, power, message):
    loss = csl.tweedie_loss(csl.Linear()(x), D["claims"], power, exposure=D["years"], weights=D["weight"])
    with pytest.raises(csl.DataError, match=message):
        Problem(Minimize(E[loss])).solve(TABLE.assign(**change))


def test_the_new_losses_guard_against_leaks():
    leaky = D.features(["age", "claims"])
    labels = csl.concat(D["claims"] > 0, D["y"] > 7)
    for loss in (
        csl.tweedie_loss(csl.Linear()(leaky), D["claims"], 1, exposure=D["years"]),
        csl.cross_entropy(csl.Linear(2)(leaky), labels, multilabel=True),
    ):
        with pytest.raises(csl.ModelingError, match="among the features"):
            Problem(Minimize(E[loss])).solve(TABLE)


def test_multilabel_is_a_logistic_regression_for_each_label():
    scores, labels = csl.Linear(2)(x), csl.concat(D["claims"] > 0, D["y"] > 7)
    expected = 0
    for label in (TABLE["claims"] > 0, TABLE["y"] > 7):
        fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(NUMBERS, label)
        expected += log_loss(label, fit.predict_proba(NUMBERS))
    solution = Problem(Minimize(E[csl.cross_entropy(scores, labels, multilabel=True)])).solve(TABLE)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(expected, rel=1e-7))
    with pytest.raises(csl.DataError, match="multilabel=True"):
        Problem(Minimize(E[csl.cross_entropy(scores, labels)])).solve(TABLE)


@pytest.mark.parametrize("intercept", [True, False])
def test_raw_coefficients_score_the_raw_table(intercept, tmp_path):
    f = csl.Linear(intercept=intercept)
    score = f(D.features(["age", "area", "debt"]), D["years"])
    Problem(Minimize(E[(score - D["y"]) ** 2]), predict=score).solve(TABLE).save(tmp_path / "model.csl")
    solution = csl.load(tmp_path / "model.csl")
    raw = solution.coefficients("model", units="raw")
    columns = pd.get_dummies(TABLE, prefix_sep="=").assign(intercept=1)[list(raw)].astype(float)
    np.testing.assert_allclose(columns @ list(raw.values()), solution.predict(TABLE))
    fit = LinearRegression().fit(columns, TABLE["y"])
    assert [raw["age"], raw["debt"]] == pytest.approx(fit.coef_[[0, 4]], rel=1e-6)
    with pytest.raises(csl.ModelingError, match="'encoded' or 'raw'"):
        solution.coefficients("model", units="dollars")


@pytest.mark.parametrize("backend", ["newton", "cvxpy", csl.backends.Torch(epochs=300)])
def test_weights_by_name(backend, tmp_path):
    f = csl.Linear()
    score = f(D.features(["age", "area", "debt"]))
    limits = {"age": f.weights["age"] <= 0.2, "area": csl.norm(f.weights["area"], "inf") <= 0.1}
    Problem(Minimize(E[(score - D["y"]) ** 2]), limits).solve(TABLE, backend=backend).save(
        tmp_path / "model.csl"
    )
    solution = csl.load(tmp_path / "model.csl")
    named = solution.coefficients(f)
    assert 0.19 < named["age"] <= 0.2 and 0.09 < named["area=city"] <= 0.1 + 1e-8
    assert solution.evaluate(f.weights[["debt", "area=coast"]]).tolist() == [
        named["debt"],
        named["area=coast"],
    ]
    assert repr(limits["age"]) == "model.weights['age'] <= 0.2"
    with pytest.raises(csl.ModelingError, match=r"no input 'dept'.*debt"):
        solution.evaluate(f.weights["dept"])


def test_weights_by_name_with_several_outputs():
    f = csl.Linear(3)
    loss = csl.cross_entropy(f(x), D["area"].codes(["city", "coast", "hills"]))
    solution = Problem(Minimize(E[loss]), f.weights["debt"] == 0).solve(TABLE)
    np.testing.assert_allclose(solution.evaluate(f.weights)[:, 1], np.zeros(3), atol=1e-9)
    np.testing.assert_array_equal(solution.evaluate(f.weights["age"]), solution.coefficients(f)["age"])


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
def test_monotone_is_least_squares_with_signs(backend):
    f = csl.Linear(monotone={"age": +1, "debt": -1})
    solution = Problem(Minimize(E[(f(x) - D["y"]) ** 2])).solve(TABLE, backend=backend)
    design = np.column_stack([NUMBERS, np.ones(ROWS)])
    best = optimize.lsq_linear(
        design, TABLE["y"], ([0, -np.inf, -np.inf], [np.inf, 0, np.inf]), method="bvls"
    )
    assert (solution.status, solution.value) == ("optimal", pytest.approx(2 * best.cost / ROWS, rel=1e-7))
    assert solution.coefficients(f)["debt"] <= 0 < solution.multipliers["model falls with debt"]


@pytest.mark.parametrize("backend", ["newton", csl.backends.Torch(epochs=300)])
def test_a_monotone_spline_never_turns_back(backend, tmp_path):
    wavy = TABLE.assign(y=np.sin(TABLE["age"] / 5) - TABLE["age"] / 10)
    wavy.loc[:9, "age"] = np.nan
    ages = pd.DataFrame({"age": np.linspace(-50, 150, 2000), "debt": 5e4})
    for monotone, falls in (({"age": -1}, True), (None, False)):
        score = csl.Linear(monotone=monotone)(D.features(["age", "debt"], basis=csl.Splines()))
        problem = Problem(Minimize(E[(score - D["y"]) ** 2]), predict=score)
        problem.solve(wavy, backend=backend).save(tmp_path / "model.csl")
        steps = np.diff(csl.load(tmp_path / "model.csl").predict(ages))
        assert bool(steps.max() <= 1e-12) is falls and steps.min() < -0.01


@pytest.mark.parametrize(
    ("monotone", "inputs", "message"),
    [
        (["age"], [x], "dict from column to direction"),
        ({"age": 2}, [x], r"Use \+1"),
        ({"agee": 1}, [x], r"not a column that the model reads.*age"),
        ({"area": 1}, [D.features(["area"])], "holds labels"),
        ({"age": 1}, [D["age"], D["age"] ** 2], r"through age \*\* 2"),
    ],
)
def test_monotone_refuses_what_it_cannot_keep(monotone, inputs, message):
    with pytest.raises(csl.CslError, match=message):
        Problem(Minimize(E[(csl.Linear(monotone=monotone)(*inputs) - D["y"]) ** 2])).solve(TABLE)


@pytest.mark.parametrize("kind", [csl.Linear, csl.Trees])
def test_monotone_refuses_a_column_at_two_places(kind):
    """Only the first place would have its sign kept, and the sum could then fall with the column."""
    model, age, other = kind(monotone={"age": 1}), D["age"], D["y"] ** 2
    with pytest.raises(csl.ModelingError, match="inputs in one order"):
        Problem(Minimize(E[(model(age, other) + model(other, age) + age) ** 2])).solve(TABLE)

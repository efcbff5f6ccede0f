"""The estimators, inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import cslmodel as csl
from cslmodel import E, P
from cslmodel.sklearn import ConstrainedClassifier, ConstrainedRegressor

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

rng = np.random.default_rng(0)
sex = rng.choice(["F", "M"], 600)
numbers = rng.normal(size=(600, 3)) * [1, 100, 0.01] + np.outer(sex == "M", [1, 0, 0])
value = numbers @ [1.5, 0.01, -50] + rng.normal(size=600)
label = np.where(value > 0.7, "yes", "no")
frame = pd.DataFrame(numbers, columns=["a", "b", "y"], index=np.arange(600)[::-1]).assign(sex=sex)


def gap(values, groups=sex):
    return np.ptp(pd.Series(values).groupby(groups).mean())


def equal_means(column, limit=0.1):
    return lambda score, y, D: {"gap": csl.spread(E[score].by(D[column])) <= limit}


def parity(score, y, D):
    return {"parity": csl.spread(P[score > 0].by(D["sex"])) <= 0.05}


@pytest.mark.parametrize("estimator", [ConstrainedClassifier(), ConstrainedRegressor()])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("weights", [None, rng.exponential(size=600)])
def test_without_constraints_they_are_scikit_learns_own(weights):
    scaled = StandardScaler().fit(numbers, sample_weight=weights).transform(numbers)
    for y in (label, np.digitize(value, [0, 2])):
        theirs = LogisticRegression(C=1 / 20, tol=1e-10).fit(scaled, y, weights)
        ours = ConstrainedClassifier(alpha=20).fit(numbers, y, weights)
        assert ours.predict_proba(numbers) == pytest.approx(theirs.predict_proba(scaled), abs=1e-5)
        assert (ours.predict(numbers) == theirs.predict(scaled)).all()
    ours = ConstrainedRegressor(alpha=20).fit(numbers, value, weights)
    assert ours.predict(numbers) == pytest.approx(Ridge(20).fit(scaled, value, weights).predict(scaled))


coded = np.column_stack([numbers, sex == "M"])


@pytest.mark.parametrize(
    ("X", "exclude", "sensitive", "column"),
    [
        (frame, ["sex"], None, "sex"),
        (pl.from_pandas(frame), "sex", None, "sex"),
        (frame.to_numpy(), [3], None, 3),
        (coded, [3], None, 3),
        (frame, ["sex"], frame["sex"], "sex"),
        (numbers, (), sex, "sensitive_features"),
        (numbers, (), list(sex), "sensitive_features"),
        (numbers, (), frame["sex"], "sex"),
        (numbers, (), frame[["sex"]].assign(other=1), "sex"),
        (numbers, (), np.column_stack([label, sex]), "sensitive_features_1"),
    ],
)
def test_every_way_to_name_the_groups_gives_one_model(X, exclude, sensitive, column):
    model = ConstrainedRegressor(constraints=equal_means(column), exclude=exclude, alpha=0)
    predictions = model.fit(X, value, sensitive_features=sensitive).predict(X)
    # Least squares under one equality, in closed form.
    A = np.column_stack([numbers, np.ones(600)])
    c = A[sex == "M"].mean(0) - A[sex == "F"].mean(0)
    system = np.block([[A.T @ A, c[:, None]], [c, 0]])
    assert predictions == pytest.approx(A @ np.linalg.solve(system, [*A.T @ value, 0.1])[:4], abs=1e-5)
    assert model.solution_.status == "optimal"
    assert model.solution_.certificate is None


def test_a_sparse_matrix_with_an_excluded_column():
    X = sparse.csr_array(coded)
    model = ConstrainedRegressor(constraints=equal_means(3), exclude=[3]).fit(X, value)
    assert gap(model.predict(X)) == pytest.approx(0.1)
    assert model.predict(coded) == pytest.approx(model.predict(X))


@pytest.mark.parametrize(
    ("model", "backend"),
    [(None, "auto"), (csl.MLP([8]), csl.backends.Torch(epochs=60)), (csl.Trees(rounds=30), "auto")],
)
def test_each_kind_of_model_meets_a_limit_in_a_pipeline(model, backend):
    holed = frame.assign(b=frame["b"].mask(frame["b"] > 150))
    classifier = ConstrainedClassifier(model, parity, exclude=["sex"], backend=backend)
    scaler = make_column_transformer(
        (StandardScaler(), ["a"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), classifier)
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(holed, label)))
    assert gap(pipeline.predict(holed) == "yes") <= 0.05 < gap(label == "yes")
    assert pipeline.score(holed, label) > max(np.mean(label == "yes"), np.mean(label == "no")) + 0.1
    assert (pipeline.predict(holed.assign(sex="F")) == pipeline.predict(holed)).all()


@pytest.mark.parametrize(
    ("model", "backend"), [(csl.MLP([4]), csl.backends.Torch(epochs=2)), (csl.Trees(rounds=2), "auto")]
)
def test_a_model_gets_a_score_for_each_class(model, backend):
    fitted = ConstrainedClassifier(model, backend=backend).fit(
        numbers, np.digitize(value, [0, 2]), abs(value)
    )
    assert (fitted.predict_proba(numbers).shape, model.outputs) == ((600, 3), 1)


def test_searches_hand_each_fold_its_own_groups():
    model = ConstrainedClassifier(constraints=equal_means("sensitive_features"))
    pipeline = make_pipeline(StandardScaler(), model)
    groups = {"constrainedclassifier__sensitive_features": sex}
    search = GridSearchCV(
        pipeline,
        {"constrainedclassifier__alpha": [1, 1e6]},
        cv=2,
        scoring="neg_log_loss",
        error_score="raise",
    )
    assert search.fit(numbers, label, **groups).best_params_ == {"constrainedclassifier__alpha": 1}
    assert gap(search.decision_function(numbers)) == pytest.approx(0.1)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sensitive_features=True)
        folds = cross_validate(
            pipeline,
            numbers,
            label,
            cv=2,
            params={"sensitive_features": sex},
            return_estimator=True,
            return_indices=True,
        )
    for fold, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        assert gap(fold.decision_function(numbers[rows]), sex[rows]) == pytest.approx(0.1)


def test_a_pipeline_is_certified_as_a_frozen_model_on_fresh_rows_alone():
    def noise(rows):
        return pd.DataFrame(rng.normal(size=(rows, 200))).add_prefix("x").assign(y=rng.integers(0, 2, rows))

    seen, new, D = noise(100), noise(400), csl.Distribution()
    X = seen.drop(columns="y")
    pipeline = make_pipeline(SelectKBest(k=20), ConstrainedClassifier()).fit(X, seen["y"])
    assert pipeline.score(X, seen["y"]) > 0.75
    limit = P[(csl.Frozen(pipeline, trained_on=seen)(D) > 0) != (D["y"] == 1)] <= 0.4
    with pytest.raises(csl.DataError, match="was fitted on"):
        csl.certify(seen, limit)
    report = csl.certify(new, limit)
    assert report["c0"].estimate == pytest.approx(1 - pipeline.score(new[X.columns], new["y"]))
    assert report.verdict != "holds"


@pytest.mark.parametrize(
    ("options", "sensitive", "message"),
    [
        ({"exclude": ["gender"]}, None, "no column of X"),
        ({"model": LogisticRegression()}, None, "use Frozen"),
        ({"model": csl.Linear(3)}, None, "Leave them at 1"),
        ({"constraints": {"a": 1}}, None, "constraints is a function"),
        ({"constraints": lambda score, y, D: None}, None, "returns the constraints"),
        ({"alpha": -1}, None, "at least 0"),
        ({}, pd.Series(label, name="sex"), "different columns named 'sex'"),
    ],
)
def test_what_is_refused(options, sensitive, message):
    with pytest.raises(csl.CslError, match=message):
        ConstrainedClassifier(**options).fit(frame, label, sensitive_features=sensitive)

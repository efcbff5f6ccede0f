"""Models that were fitted elsewhere: their scores, their repair, and the rows that may not vouch for them."""

import copy
import pickle
import warnings
import zipfile

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import cslmodel as csl
from cslmodel import E, Frozen, Minimize, P, Problem

pytestmark = pytest.mark.filterwarnings("ignore:The model is no better than a constant")

D = csl.Distribution()
y, sex = D["default"] == "yes", D["sex"]
INPUTS, NUMBERS = ["income", "debt", "job", "sex"], ["income", "debt"]


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    is_man, job = rng.random(rows) < 0.6, rng.choice(["clerk", "nurse", "pilot"], rows)
    income, debt = rng.normal(0.8 * is_man, 1), rng.normal(size=rows)
    risk = debt - 1.5 * income + 0.5 * (job == "clerk") + rng.logistic(size=rows)
    columns = {"income": income, "debt": debt, "job": job, "sex": np.where(is_man, "M", "F")}
    return pd.DataFrame(columns | {"default": np.where(risk > 0, "yes", "no")})


train, fresh, test = loans(1000, 0), loans(2000, 1), loans(4000, 2)


def pipeline(last=None, table=train):
    encoder = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), ["job", "sex"]))
    return make_pipeline(encoder, LogisticRegression() if last is None else last).fit(
        table[INPUTS], table["default"]
    )


fitted = pipeline()
old = Frozen(fitted, trained_on=train)(D)
nothing = Problem(Minimize(csl.Variable("t") ** 2)).solve()


def scores(expression, table=test):
    return nothing.evaluate(expression, table)


def gap(decisions, table=test):
    return np.ptp(pd.Series(decisions).groupby(table["sex"].to_numpy()).mean())


class TestScores:
    @pytest.mark.parametrize(
        "container",
        [
            pd.DataFrame,
            pl.from_pandas,
            pa.table,
            lambda t: t.to_dict("list"),
            lambda t: t.iloc[:, ::-1].set_axis(t.index[::-1]),
        ],
    )
    def test_a_classifier_gives_its_log_odds_from_any_table(self, container):
        found = scores(Frozen(fitted)(D), container(test[:200]))
        assert found == pytest.approx(fitted.decision_function(test[:200]), abs=1e-9)

    @pytest.mark.parametrize("last", [RandomForestClassifier(4, random_state=0), LinearSVC()])
    def test_above_0_is_its_own_predict_through_ties_and_certainties(self, last):
        model = pipeline(last)
        assert (scores(Frozen(model)(D) > 0) == (model.predict(test) == "yes")).all()

    def test_more_classes_give_log_probabilities_and_a_regressor_its_predictions(self):
        jobs = LogisticRegression().fit(train[NUMBERS], train["job"])
        assert np.exp(scores(Frozen(jobs)(D))) == pytest.approx(jobs.predict_proba(test[NUMBERS]))
        rate = LinearRegression().fit(train[["debt"]], train["job"] == "clerk")  # all within [0, 1]
        assert scores(Frozen(jobs.decision_function)(D)) == pytest.approx(
            jobs.decision_function(test[NUMBERS])
        )
        assert scores(Frozen(rate)(D)) == pytest.approx(rate.predict(test[["debt"]]))

    def test_lightgbm_gets_its_holes_categories_and_names(self):
        def raw(table):
            return table.assign(debt=table["debt"].mask(table["debt"] > 1)).rename(
                columns={"income": "net income"}
            )

        X = raw(train).drop(columns="default").astype({"job": "category", "sex": "category"})
        trees = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(X, train["default"])
        wanted = trees.predict(raw(test)[X.columns].astype(X.dtypes), raw_score=True)
        for model in (trees, trees.booster_):
            assert scores(Frozen(model, trained_on=X)(D), raw(test)) == pytest.approx(wanted)

    def test_an_estimator_of_arrays_needs_its_columns(self):
        X = train[NUMBERS].to_numpy()
        model = LogisticRegression().fit(X, train["default"])
        with pytest.raises(csl.ModelingError, match=r"columns=\[...\]"):
            Frozen(model)
        wanted = model.decision_function(test[NUMBERS].to_numpy())
        score = Frozen(model, columns=NUMBERS, trained_on=X)(D)
        assert scores(score) == pytest.approx(wanted)
        assert scores(Frozen(model, columns="x")(D), {"x": test[NUMBERS].to_numpy()}) == pytest.approx(wanted)
        with pytest.raises(csl.DataError, match="was fitted on"):
            csl.certify(train, P[score > 0] <= 0.9)

    def test_a_function_gets_raw_values_and_cannot_change_the_table(self):
        table = pd.DataFrame(
            {"name": [" Ann", "ann", None], "day": pd.to_datetime(["2020-01-05"] * 3), "x": [1, 2, 3]}
        )

        def rule(rows):
            rows["x"] *= 2
            return rows["name"].str.len().fillna(-9) + rows["day"].dt.day + rows["x"]

        assert scores(Frozen(rule)(D), table).tolist() == [11, 12, 2]
        assert table["x"].tolist() == [1, 2, 3]

    @pytest.mark.parametrize("types", [{}, {"sex": "category"}])
    def test_assign_reaches_it(self, types):
        table, other = test.astype(types), csl.where(sex == "F", "M", "F")
        swapped = test.assign(sex=np.where(test["sex"] == "F", "M", "F"), debt=test["debt"] + 1)
        assert scores(old.assign({"sex": other, "debt": D["debt"] + 1}), table) == pytest.approx(
            fitted.decision_function(swapped)
        )
        assert scores(old.assign({"sex": "F"}), table[:1]) == pytest.approx(
            fitted.decision_function(test[:1].assign(sex="F"))
        )
        with pytest.raises(csl.DataError, match="'Fem', which no row has"):
            scores(old.assign({"sex": "Fem"}), table)
        with pytest.raises(csl.ModelingError, match="never reads 'default'"):
            old.assign({"default": "no"})

    def test_fitting_the_original_again_changes_nothing(self):
        model = copy.deepcopy(fitted)
        score = Frozen(model)(D)
        model.fit(fresh[INPUTS], fresh["job"] == "pilot")
        assert scores(score) == pytest.approx(fitted.decision_function(test))

    @pytest.mark.parametrize(
        ("estimator", "message"),
        [
            (
                FixedThresholdClassifier(fitted, threshold=0.3).fit(train[INPUTS], train["default"]),
                "disagree with its own predict",
            ),
            (lambda rows: fitted.predict_proba(rows)[:, 1], r"all lie in \[0, 1\]"),
            (lambda rows: rows["debt"] > 0, r"all lie in \[0, 1\]"),
            (lambda rows: rows["debt"] - rows["debt"].median(), "different scores in different batches"),
            (lambda rows: fitted.predict(rows), "must return a number"),
            (lambda rows: rows["debt"].mask(rows["debt"] > 2), "NaN or infinity"),
            (lambda rows: rows["age"], "failed on 4,000 rows with KeyError"),
            (LogisticRegression(), "If it is not fitted"),
            (LogisticRegression, "takes a fitted estimator"),
            (torch.nn.Linear(2, 1), "trainable=False"),
            ("score", r"D\[column\]"),
        ],
    )
    def test_what_is_refused(self, estimator, message):
        with pytest.raises(csl.ModelingError, match=message):
            csl.certify(test, P[Frozen(estimator)(D) > 0] <= 0.5)

    def test_it_has_no_features_and_no_gradient(self):
        with pytest.raises(csl.ModelingError, match="Call it on the Distribution"):
            Frozen(fitted)(D.features())
        with pytest.raises(csl.ModelingError, match="'frozen' has none"):
            csl.worst_case(old + D["debt"] > 0, over=D["debt"], radius=0.1)
        with pytest.raises(csl.CslError, match="no gradient"):
            Problem(Minimize(E[old.assign({"debt": csl.Variable("v")}) ** 2])).solve(fresh)


class TestAudit:
    def test_the_bound_is_that_of_the_estimators_own_decisions(self):
        wrong = np.sum(fitted.predict(test) != test["default"])
        limits = {"errors": P[(old > 0) != y] <= 0.3, "parity": csl.spread(P[old > 0].by(sex)) <= 0.05}
        report = csl.certify(test, limits, delta=0.01)
        assert list(report) == ["errors", "parity"]
        assert report["errors"].upper == pytest.approx(stats.beta.ppf(0.99, wrong + 1, len(test) - wrong))
        assert report["parity"].estimate == pytest.approx(gap(fitted.predict(test) == "yes"))
        assert (report["errors"].verdict, report.verdict) == ("holds", "violated")

    def test_a_bare_column_of_scores(self):
        table = test.assign(points=600 + 50 * test["income"])
        report = csl.certify(table, {"parity": csl.spread(P[D["points"] > 620].by(sex)) <= 0.4})
        assert report["parity"].estimate == pytest.approx(gap(table["points"] > 620))
        assert report.verdict == "holds"

    def test_a_group_that_only_its_training_rows_had_is_not_passed_over(self):
        report = csl.certify(test[test["job"] != "pilot"], {"rate": P[old > 0].by(D["job"]) <= 0.9})
        assert report["rate", "pilot"].verdict == "undetermined"

    def test_without_its_training_rows_the_assumption_is_declared(self):
        for score, is_declared in ((Frozen(fitted)(D), True), (old, False)):
            assumed = " ".join(csl.certify(test, P[score > 0] <= 0.9).assumptions)
            assert (
                "declared: The frozen model 'frozen' was fitted and chosen without" in assumed
            ) == is_declared

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ((test, P[csl.Linear()(D["debt"]) > 0] <= 0.5), "trains nothing"),
            ((test, E[csl.sum(D.features(NUMBERS))] <= 1), "fits nothing"),
            ((test, {}), "needs a constraint"),
            (({"a": P[old > 0] <= 0.5}, test), "the table first"),
        ],
    )
    def test_what_is_refused(self, arguments, message):
        with pytest.raises(csl.ModelingError, match=message):
            csl.certify(*arguments)


def noise(rows, seed, width=3):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, width))).add_prefix("x")
    return table.assign(default=rng.choice(["no", "yes"], rows))


class TestPureNoise:
    """Every model errs half the time on new rows, so a certificate of fewer errors is false."""

    seen, new = noise(600, 0), noise(600, 1)
    tree = DecisionTreeClassifier(random_state=0).fit(seen.drop(columns="default"), seen["default"])

    @pytest.mark.parametrize(
        "rows",
        [
            seen,
            seen.sample(frac=1, random_state=0),
            seen[:60],
            pd.concat([new, seen[:1]]),
            pl.from_pandas(seen.astype({"x0": "float32"}).round(4)),
        ],
    )
    def test_its_own_rows_certify_nothing(self, rows):
        limit = P[(Frozen(self.tree, trained_on=self.seen)(D) > 0) != y] <= 0.45
        with pytest.raises(csl.DataError, match="the frozen model 'frozen' was fitted on"):
            csl.certify(rows, limit)
        with pytest.raises(csl.DataError, match="the frozen model 'frozen' was fitted on"):
            nothing.certify(rows, limit)

    def test_nor_for_a_copy_of_the_model(self):
        copied = pickle.loads(pickle.dumps(Frozen(self.tree, trained_on=self.seen)))
        with pytest.raises(csl.DataError, match="was fitted on"):
            csl.certify(self.seen[:300], P[copied(D) > 0] <= 0.9)

    def test_those_rows_would_have_passed_and_new_ones_do_not(self):
        assert csl.certify(self.seen, P[(Frozen(self.tree)(D) > 0) != y] <= 0.1).verdict == "holds"
        limit = P[(Frozen(self.tree, trained_on=self.seen)(D) > 0) != y] <= 0.4
        assert csl.certify(self.new, limit).verdict == "violated"

    def test_nor_do_they_certify_a_repair(self, tmp_path):
        score = Frozen(self.tree, trained_on=self.seen)(D) / 36 + csl.Linear()(D.features(["x0"]))
        problem = Problem(Minimize(E[(score - (2 * y - 1)) ** 2]), {"mean": E[score] <= 1})
        for data, options in ((self.seen, {}), (self.new, {"holdout": self.seen})):
            with pytest.raises(csl.DataError, match="was fitted on"):
                problem.solve_certified(data, **options)
        solution = problem.solve(self.new)
        solution.save(tmp_path / "model.csl")
        loaded = csl.load(tmp_path / "model.csl", modules={"frozen": self.tree})
        for each in (solution, loaded, pickle.loads(pickle.dumps(solution))):
            for check in (each.certify, each.optimality):
                with pytest.raises(csl.DataError, match="was fitted on"):
                    check(self.seen[:300], loss_bound=10)

    def test_nor_give_bounds_from_training_rows(self):
        def solved(**options):
            score = Frozen(self.tree, **options)(D) + csl.Linear()(D.features(["x0"]))
            limit = {"errors": P[(score > 0) != y] <= 0.45}
            return Problem(Minimize(E[score**2]), limit).solve(self.seen)

        with pytest.warns(csl.CslWarning, match="Solve on rows that it has not seen"):
            solution = solved(trained_on=self.seen)
        for report in (
            solution.bounds(),
            solution.bounds(self.seen),
            solution.bounds(d_vc=2, loss_bound=1e4),
        ):
            assert all(row.upper == np.inf and row.verdict != "holds" for row in report.rows)
            assert "was fitted on" in report["errors"].note
        undeclared = solved().bounds(d_vc=2)
        assert undeclared["errors"].verdict == "holds"
        assert "fitted and chosen without the training rows" in " ".join(undeclared.assumptions)

    @pytest.mark.filterwarnings("ignore:The training table")
    def test_nor_a_duality_gap(self):
        score = Frozen(self.tree, trained_on=self.seen)(D) / 36 + csl.Linear()(D.features(["x0"]))
        loss = E[(score - (2 * y - 1)) ** 2 + csl.cross_entropy(score, y)]
        solution = Problem(Minimize(loss), {"mean": E[score] <= 1}).solve(self.seen)
        report = solution.bounds(self.seen, loss_bound=(-50, 50))
        assert "duality_gap" in report
        assert all(row.upper == np.inf for row in report.rows)
        assert "not all fresh" in report["duality_gap"].note

    def test_the_rows_of_a_pipelines_earlier_steps(self):
        table, new = noise(120, 2, 300), noise(400, 3, 300)
        X = table.drop(columns="default")
        chooser = SelectKBest(k=20).fit(
            X, table["default"]
        )  # it has seen the rows that the last step has not
        last = LogisticRegression(C=0.01).fit(chooser.transform(X[:60]), table["default"][:60])
        model = make_pipeline(chooser, last)
        assert model.score(X[60:], table["default"][60:]) > 0.65
        limit = P[(Frozen(model, trained_on=table)(D) > 0) != y] <= 0.45
        with pytest.raises(csl.DataError, match="was fitted on"):
            csl.certify(table[60:], limit)
        assert csl.certify(new, limit).verdict != "holds"

    def test_other_rows_of_its_units(self):
        U = csl.Distribution(unit="person", unit_rows=2)
        seen, new = (
            self.seen.assign(person=np.arange(600) // 2),
            self.new.assign(person=np.arange(600) // 2 + 299),
        )
        limit = P[Frozen(self.tree, trained_on=seen)(U) > 0] <= 0.9
        with pytest.raises(csl.DataError, match="shares values of 'person'"):
            csl.certify(new, limit)
        assert csl.certify(new[2:], limit).verdict == "holds"
        with pytest.raises(csl.DataError, match="trained_on has no column 'person'"):
            Frozen(self.tree, trained_on=self.seen)(U)


class TestRepair:
    @pytest.mark.parametrize("backend", ["newton", "cvxpy", csl.backends.Torch(epochs=150)])
    def test_it_is_data_to_every_backend(self, backend):
        def solved(offset, table):
            score = offset + csl.Linear()(D.features(NUMBERS))
            limit = abs(E[score].given(sex == "F") - E[score].given(sex == "M")) <= 0.3
            return Problem(Minimize(E[csl.cross_entropy(score, y)]), limit).solve(
                table[:400], backend=backend
            )

        solution = solved(old, fresh)
        by_hand = solved(D["old"], fresh.assign(old=fitted.decision_function(fresh)))
        assert solution.value == pytest.approx(by_hand.value, rel=1e-4)
        assert solution.status == ("optimal" if isinstance(backend, str) else "feasible")

    def test_by_thresholds(self):
        score = old - csl.where(sex == "F", csl.Variable("women"), csl.Variable("men"))
        parity = {"parity": csl.spread(P[score > 0].by(sex)) <= 0.1}
        problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), parity, predict=score > 0)
        solution = problem.solve_certified(fresh, holdout=test)
        assert solution.certificate.verdict == "holds"
        assert gap(solution.predict(test)) < 0.1 < gap(fitted.predict(test) == "yes")

    def test_by_a_correction_that_does_not_read_the_protected_column(self):
        blind = LogisticRegression().fit(train[NUMBERS], train["default"])
        score = Frozen(blind, trained_on=train)(D) + csl.Linear()(D.features(exclude=["default", "sex"]))
        parity = {"parity": csl.spread(P[score > 0].by(sex)) <= 0.15}
        problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), parity, predict=score > 0)
        solution = problem.solve_certified(fresh, holdout=test)
        decisions = solution.predict(test.drop(columns=["default", "sex"]))
        assert solution.certificate.verdict == "holds"
        assert gap(decisions) < 0.15 < gap(blind.predict(test[NUMBERS]) == "yes")
        assert np.mean(decisions != (test["default"] == "yes")) < 0.3


def rule_with(weight):
    return lambda rows: weight * rows["debt"] - rows["income"] + (rows["job"] == "clerk")


class TestSaving:
    @staticmethod
    def saved(estimator, path, table=fresh[:300], **options):
        score = Frozen(estimator, **options)(D) + csl.Variable("shift")
        solution = Problem(Minimize(E[csl.cross_entropy(score, y)]), predict=score).solve(table)
        solution.save(path)
        return solution

    @pytest.mark.parametrize(
        ("estimator", "other"),
        [
            (fitted, pipeline(table=train[1:])),
            (
                pipeline(RandomForestClassifier(3, random_state=0)),
                pipeline(RandomForestClassifier(3, random_state=1)),
            ),
            (pipeline(lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)), fitted),
        ],
    )
    @pytest.mark.filterwarnings("error:modules", "ignore:X does not have valid feature names")
    def test_it_comes_back_and_another_is_noticed(self, estimator, other, tmp_path):
        solution = self.saved(estimator, path := tmp_path / "model.csl")
        loaded = csl.load(path, modules={"frozen": pickle.loads(pickle.dumps(estimator))})
        assert loaded.predict(test[:50]) == pytest.approx(solution.predict(test[:50]), abs=1e-12)
        csl.load(path).save(path)
        with pytest.raises(csl.ModelingError, match="is not the Pipeline that was saved"):
            csl.load(path, modules={"frozen": other})
        with pytest.raises(csl.ModelingError, match=r"modules=\{'frozen': estimator\}"):
            csl.load(path).predict(test)
        with pytest.raises(csl.ModelingError, match="its own name"):
            loaded.evaluate(Frozen(other)(D), test)

    def test_a_function_is_known_by_its_scores_and_its_code(self, tmp_path):
        self.saved(rule_with(1.0), path := tmp_path / "model.csl")
        with warnings.catch_warnings(action="error"):
            csl.load(path, modules={"frozen": rule_with(1.0)})
        with pytest.raises(csl.ModelingError, match="is not the function"):
            csl.load(path, modules={"frozen": rule_with(1.01)})
        with pytest.warns(csl.CslWarning, match="its contents differ"):
            csl.load(path, modules={"frozen": lambda rows: rule_with(1.0)(rows) + 9 * (rows["income"] > 50)})

    def test_one_that_refuses_made_up_rows_is_known_by_its_contents(self, tmp_path):
        table = fresh[:300].assign(code=[f"secret {row}" for row in range(300)])

        def fit(C):
            encoder = make_column_transformer((OneHotEncoder(), ["code"]))
            return make_pipeline(encoder, LogisticRegression(C=C)).fit(table[["code"]], table["default"])

        self.saved(fit(1), path := tmp_path / "model.csl", table)
        assert b"secret" not in zipfile.ZipFile(path).read("solution.json")
        assert csl.load(path, modules={"frozen": fit(1)}).predict(table[:2]).shape == (2,)
        with pytest.raises(csl.ModelingError, match="is not the Pipeline"):
            csl.load(path, modules={"frozen": fit(2)})

    def test_neither_a_file_nor_a_pickle_holds_its_training_rows(self, tmp_path):
        planted = train.assign(income=train["income"].mask(train.index == 7, 987654.321), note="usual")
        planted.loc[7, "note"] = "Zebulon"
        solution = self.saved(fitted, path := tmp_path / "model.csl", trained_on=planted)
        for content in (zipfile.ZipFile(path).read("solution.json"), pickle.dumps(solution)):
            assert not any(
                mark in content for mark in (b"Zebulon", b"98765", np.float64(987654.321).tobytes())
            )

"""Tables with holes, typed text and blank rows: what they encode as, and that no certificate or file suffers."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._data import Encoder, as_table

D, f = csl.Distribution(), csl.Linear()
SCORE, Y = f(D.features(exclude=["y", "sex"])), D["y"] == "yes"
LOSS = E[csl.cross_entropy(SCORE, Y)] + 1e-4 * csl.sum_squares(f.weights)
ERRORS = P[(SCORE > 0) != Y]
PROBLEM = Problem(Minimize(LOSS), {"not everyone": P[SCORE > 0].by(D["sex"]) <= 0.9}, predict=SCORE)


def noise(seed, rows=600):
    """Applicants whose label is a coin's toss. Half of them typed a title of their own."""
    rng = np.random.default_rng(seed)
    own = [f"secret title {seed}-{row}" for row in range(rows)]
    return pd.DataFrame(
        {
            "income": np.where(rng.random(rows) < 0.3, np.nan, rng.lognormal(10, 1, rows)),
            "age": rng.normal(40, 9, rows),
            "home": rng.choice(np.array(["own", "rent", None]), rows),
            "title": np.where(rng.random(rows) < 0.5, own, rng.choice(["nurse", "Nurse ", "RN", "rn"], rows)),
            "sex": rng.choice(["female", "male"], rows),
            "y": rng.choice(["yes", "no"], rows),
        }
    )


def shouted(frame):
    text = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    return frame.assign(**{name: " " + frame[name].str.upper() for name in text})


def padded(frame):
    """The same rows, each followed by a blank one."""
    return frame.set_axis(2 * np.arange(len(frame))).reindex(range(2 * len(frame)))


TRAIN = noise(0)


@pytest.fixture(scope="module")
def solution():
    return PROBLEM.solve(TRAIN)


@pytest.fixture(scope="module")
def loaded(solution, tmp_path_factory):
    solution.save(path := tmp_path_factory.mktemp("raw") / "model.csl")
    return csl.load(path)


def test_the_encoding_is_what_one_would_write_in_pandas():
    encoder = Encoder.fit(as_table(TRAIN), ["income", "home", "title"])
    income, title = TRAIN["income"], TRAIN["title"].str.strip().str.lower()
    expected = {
        "income": ((income - income.mean()) / income.std(ddof=0)).fillna(0),
        "income is missing": income.isna(),
        **{f"home={level}": TRAIN["home"] == level for level in ("own", "rent")},
        "home is missing": TRAIN["home"].isna(),
        **{f"title={level}": title == level for level in ("nurse", "rn")},
        "title is rare": title.str.startswith("secret"),
    }
    design = encoder.encode(as_table(TRAIN))
    found = pd.DataFrame(design.dense(), columns=[name.lower() for name in encoder.names])
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected).astype(float), check_like=True)
    assert [levels for _, levels in design.native_columns()] == [0, 3, 3]
    np.testing.assert_array_equal(design.take(slice(5, 50)).native()[:, 0], income[5:50])


@pytest.mark.parametrize("standardize", [True, False])
def test_holes_take_the_mean_of_the_training_rows_alone(standardize):
    x = np.c_[np.arange(40.0), np.arange(40.0) ** 2]
    x[0, 1], x[30:] = np.nan, 1e6
    table = as_table({"x": x, "owner": [None, *[True] * 19, *[False] * 20]})
    encoder = Encoder.fit(table.take(slice(30)), standardize=standardize)
    assert encoder.names == ("x[0]", "x[1]", "x[1] is missing", "owner", "owner is missing")
    filled = {"x": [[14.5, np.mean(np.arange(1, 30) ** 2)]], "owner": [True]}
    expected = encoder.encode(as_table(filled)).dense()[0]
    expected[2:] = 1, 19 / 29, 1
    with pytest.warns(csl.CslWarning, match="'x' has missing values in 1 of 1 rows, where training had none"):
        design = encoder.encode(as_table({"x": [[np.nan, np.nan]], "owner": [None], "id": [1]}))
    np.testing.assert_allclose(design.dense()[0], expected, atol=1e-12)
    tensors = {"x": torch.full((1, 2), np.nan), "owner": torch.full((1, 1), np.nan)}
    in_torch = torch.hstack([each.substitute(tensors, None) for each in encoder.features])
    np.testing.assert_allclose(in_torch[0], expected, atol=1e-6)


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
def test_an_unseen_level_scores_as_the_average_row_does(backend):
    score = f(D.features(["home"]))
    rows = TRAIN.dropna(subset="home").assign(y=lambda rows: np.where(rows["age"] > 30, "yes", "no"))
    found = Problem(Minimize(E[csl.cross_entropy(score, Y)]), predict=score).solve(rows, backend=backend)
    with pytest.warns(csl.CslWarning, match=r"levels and missing values .*: 'boat'"):
        assert found.predict({"home": ["boat", None]}) == pytest.approx([found.predict(rows).mean()] * 2)


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_newton_trains_on_unseen_levels_as_cvxpy_does():
    other, score = csl.Distribution("other"), f(D.features(["home", "income"]))
    loss = E[(score - D["age"]) ** 2]
    problem = Problem(Minimize(loss + E[(score.on(other) - 41) ** 2]))
    tables = {D: TRAIN, other: noise(1).replace("rent", "boat")}
    assert problem.solve(tables, backend="newton").value == pytest.approx(
        problem.solve(tables, backend="cvxpy").value
    )


def test_predict_answers_every_row_however_it_is_typed(solution, loaded):
    rows = noise(1, 50)
    with warnings.catch_warnings(action="error"):
        expected = solution.predict(rows)
        np.testing.assert_array_equal(loaded.predict(shouted(rows)), expected)
    with pytest.warns(csl.CslWarning, match="rows are blank") as caught:
        found = loaded.predict(padded(rows))
        alone = loaded.predict(padded(rows)[1:2].to_dict("list"))
    assert len(caught) == 2
    np.testing.assert_allclose(found, np.c_[expected, np.repeat(alone, 50)].ravel())


def test_spelling_and_blank_rows_change_neither_a_model_nor_a_certificate(solution, loaded):
    np.testing.assert_allclose(PROBLEM.solve(padded(shouted(TRAIN))).predict(TRAIN), solution.predict(TRAIN))
    fresh = noise(1)
    limits = {
        "by": ERRORS.by(D["sex"]) <= 0.6,
        "given": ERRORS.given(D["sex"] == "female") <= 0.6,
        "derived": ERRORS.by(csl.where(D["age"] > 40, D["sex"], "young") == "male") <= 0.6,
    }
    untidy = padded(pd.concat([shouted(fresh[:400]), fresh[400:]]))
    for each in (solution, loaded):
        assert each.certify(untidy, limits) == each.certify(fresh, limits)
    row = loaded.certify(untidy, limits)["by", "male"]
    wrong = (solution.predict(fresh) > 0) != (fresh["y"] == "yes")
    assert (row.count, row.estimate) == pytest.approx(
        (sum(fresh["sex"] == "male"), wrong[fresh["sex"] == "male"].mean())
    )


@pytest.mark.parametrize("name", ["y", "sex"])
def test_a_missing_label_or_group_still_raises(name):
    with pytest.raises(csl.DataError, match=f"'{name}' has a missing value .* in row 3"):
        PROBLEM.solve(TRAIN.assign(**{name: TRAIN[name].where(TRAIN.index != 3)}))


@pytest.mark.parametrize(
    "disguise",
    [
        shouted,
        padded,
        lambda rows: rows.fillna({"income": 0, "home": "unknown"}),
        lambda rows: rows[rows["home"].isna()].assign(home=np.nan),
        lambda rows: pl.from_pandas(shouted(rows[:100])),
    ],
)
@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_training_rows_do_not_pass_for_fresh_ones(disguise, solution, loaded):
    for each in (solution, loaded):
        with pytest.raises(csl.DataError, match="cannot vouch"):
            each.certify(disguise(TRAIN))


def test_pure_noise_is_not_certified():
    problem = Problem(Minimize(LOSS), {"errors": ERRORS <= 0.49})
    with warnings.catch_warnings(action="ignore"):
        reports = [
            problem.solve(padded(noise(seed, 200))).certify(padded(shouted(noise(seed + 50, 200))))
            for seed in range(12)
        ]
    assert sum(report.verdict == "holds" for report in reports) <= 1
    assert np.mean([report["errors"].estimate for report in reports]) == pytest.approx(0.5, abs=0.04)


def test_pooled_levels_stay_apart_as_groups(solution):
    rows = noise(1, 60).replace("RN", "rn")
    counts = rows["title"].str.strip().str.lower().value_counts()
    assert {str(level).lower() for level in solution.evaluate(ERRORS.by(D["title"]), rows)} == set(
        counts.index
    )
    # The training rows had titles that these lack, so no limit holds for every title.
    common = noise(1, 2000).query("title == 'nurse'")
    assert solution.certify(common, {"each": ERRORS.by(D["title"]) <= 0.9}).verdict == "undetermined"


def test_typed_text_and_the_few_values_of_a_column_stay_out_of_files(tmp_path):
    rows = TRAIN.assign(bonus=np.where(TRAIN.index == 7, 43217.89, np.nan))
    found = Problem(Minimize(LOSS), {"nurses": E[SCORE].given(D["title"] == "nurse") <= 1}).solve(rows)
    found.save(tmp_path / "model.csl")
    found.report(tmp_path / "page.html")
    for path in tmp_path.iterdir():
        assert b"secret" not in path.read_bytes() and b"4321" not in path.read_bytes()


DAYS = np.array(["2024-01-31", "2024-02-29", "2024-02-29"] * 200, "datetime64[D]")
BANDS = pd.cut(np.array([5, 50, 50] * 200), [0, 10, 100])


@pytest.mark.parametrize(
    ("key", "groups"),
    [
        (DAYS, ["2024-01-31", "2024-02-29"]),
        (DAYS.astype(datetime.date), ["2024-01-31", "2024-02-29"]),
        (pl.Series(DAYS), ["2024-01-31", "2024-02-29"]),
        (pd.to_datetime(DAYS, utc=True), ["2024-01-31", "2024-02-29"]),
        (pd.to_datetime(DAYS).to_period("M"), ["2024-01", "2024-02"]),
        (BANDS, ["(0, 10]", "(10, 100]"]),
        (pd.IntervalIndex(BANDS), ["(0, 10]", "(10, 100]"]),
    ],
)
def test_rows_are_grouped_by_dates_periods_and_bands(key, groups, tmp_path):
    level, age = csl.Variable("level"), TRAIN["age"].to_numpy()
    means = E[D["age"] - level].by(D["key"])
    Problem(Minimize(level), [means <= 0]).solve({"age": age, "key": key}).save(tmp_path / "model.csl")
    found = csl.load(tmp_path / "model.csl").evaluate(E[D["age"]].by(D["key"]), {"age": age, "key": key})
    assert found == pytest.approx(
        dict(zip(groups, [age[::3].mean(), np.delete(age, np.s_[::3]).mean()], strict=True))
    )


def test_one_error_lists_every_bad_column(solution):
    bad = {"id": range(600), "since": DAYS, "fee": "$5", "ratio": np.inf, "sex": ["F", "f"] * 300, "y": None}
    with pytest.raises(csl.DataError, match="6 columns") as error:
        PROBLEM.solve(TRAIN.assign(**bad))
    assert all(f"column '{name}'" in str(error.value) for name in bad)
    assert "add ['id', 'since', 'fee', 'ratio'] to features(exclude" in str(error.value)
    with pytest.raises(csl.DataError, match=r"(?s)3 columns.*'income'.*'age'.*'home'"):
        solution.predict(TRAIN.assign(income="high", home=1).drop(columns="age"))

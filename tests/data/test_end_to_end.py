"""Tables through `solve` and `predict`: one answer from every container, and no silent misread of a file."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, Minimize, Problem

ROWS, RIDGE = 200, 1e-2


def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "âge": rng.integers(18, 80, ROWS),
            "salary": rng.integers(4000, 90_000, ROWS) / 4,
            "town": rng.choice(["São Paulo", "Zürich", "東京"], ROWS),
            "owner": rng.random(ROWS) < 0.5,
        }
    )
    rich = frame["âge"] / 20 + frame["owner"] + rng.logistic(size=ROWS) > 3
    return frame.assign(income=np.where(rich, ">50K", "<=50K"))


FRAME = people()
D, MODEL = csl.Distribution(), csl.Linear()
SCORE = MODEL(D.features(exclude=["income"]))
LOSS = csl.cross_entropy(SCORE, D["income"] == ">50K")
PROBLEM = Problem(
    Minimize(E[LOSS] + RIDGE * csl.sum_squares(MODEL.weights)),
    {"slack": E[LOSS].by(D["town"]) <= 5},
    predict=SCORE,
)


@pytest.fixture(scope="module")
def expected():
    numbers = FRAME[["âge", "salary"]]
    matrix = np.column_stack(
        [(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(FRAME["town"]), FRAME["owner"]]
    )
    peer = LogisticRegression(C=1 / (2 * RIDGE * ROWS), solver="newton-cholesky", tol=1e-12)
    return peer.fit(matrix, FRAME["income"]).decision_function(matrix)


@pytest.fixture(scope="module")
def solution():
    return PROBLEM.solve(FRAME)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {name: FRAME[name].iloc[index] for name in FRAME}


CONTAINERS = {
    "pandas": lambda: FRAME,
    "nullable": lambda: FRAME.convert_dtypes(),
    "arrow types": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda: FRAME.astype({"town": "category", "income": "category"}),
    "repeated index": lambda: FRAME.set_axis(np.arange(ROWS)[::-1] // 2),
    "reordered": lambda: FRAME[FRAME.columns[::-1]],
    "constant column": lambda: FRAME.assign(year=2024, country="CH"),
    "polars": lambda: pl.from_pandas(FRAME),
    "arrow": lambda: pa.table(FRAME),
    "lists": lambda: FRAME.to_dict("list"),
    "tensors": lambda: {
        **FRAME,
        **{name: torch.tensor(FRAME[name].tolist()) for name in ("âge", "salary", "owner")},
    },
    "data set": Rows,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_trains_and_predicts_as_scikit_learn_does(container, expected, solution):
    data = CONTAINERS[container]()
    np.testing.assert_allclose(
        PROBLEM.solve(data).predict(FRAME.assign(year=2024, country="CH")), expected, atol=1e-4
    )
    np.testing.assert_allclose(solution.predict(data), solution.predict(FRAME), atol=1e-12)


def test_integer_names_and_a_memory_map_give_the_same_model(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=ROWS)
    np.save(tmp_path / "x.npy", x)
    with_ones = np.column_stack([x, np.ones(ROWS)])
    least_squares = with_ones @ np.linalg.lstsq(with_ones, y)[0]
    score = MODEL(D.features(exclude=[3]))
    problem = Problem(Minimize(E[(score - D[3]) ** 2]), predict=score)
    for data in (
        pd.DataFrame(np.column_stack([x, y])),
        {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), 3: y},
    ):
        np.testing.assert_allclose(problem.solve(data).predict(data), least_squares, atol=1e-5)


def with_cell(column, text):
    frame = FRAME.astype(str)
    frame.loc[5, column] = text
    return frame.to_csv(index=False)


FILES = [
    (with_cell("salary", "1,5"), "'salary' holds numbers as text, with '1,5' in row 5"),
    (with_cell("salary", "1,234.50"), "'salary' holds numbers as text, with '1,234.50' in row 5"),
    (with_cell("salary", "12%"), "'salary' holds numbers as text, with '12%' in row 5"),
    (with_cell("income", ""), "'income' has a missing value .* in row 5"),
    (with_cell("income", ">50K."), r"'income' has .*'>50K\.'"),
    (with_cell("income", "").replace("\n", "\n,,,,\n", 1), "'income' has a missing value .* in row 6"),
    (with_cell("salary", "12%").replace("\n", "\n,,,,\n", 1), "'12%' in row 6"),
    (FRAME.to_csv(), "looks like an identifier"),
    (FRAME.to_csv(index=False, sep=";"), "right separator"),
    (FRAME.to_csv(index=False).replace(",income", ", income"), "It has ' income': strip the spaces"),
    (FRAME.assign(since="2024-01-02").to_csv(index=False), "'since' holds dates"),
    (FRAME[[*FRAME, "income"]].to_csv(index=False), "looks like a second 'income'"),
    (FRAME.replace(">50K", ">50k").to_csv(index=False), "no row of column 'income' equals '>50K'"),
]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
@pytest.mark.parametrize(("text", "message"), FILES, ids=range(len(FILES)))
def test_an_untidy_file_is_refused_by_name(read, text, message):
    with pytest.raises(csl.DataError, match=message):
        PROBLEM.solve(read(io.BytesIO(text.encode())))


UNTIDY = [
    with_cell("town", f" {FRAME['town'][5].upper()} "),
    FRAME.to_csv(index=False).replace("\n", "\n,,,,\n", 3) + ",,,,\n",
    FRAME.replace(">50K", " > 50K").to_csv(index=False),
    FRAME.assign(town=FRAME["town"].str.normalize("NFD")).to_csv(index=False),
    FRAME.to_csv(index=False).replace("\n", ",\n"),
]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv], ids=["pandas", "polars"])
@pytest.mark.parametrize("text", UNTIDY, ids=["case", "blank rows", "spaces", "accents", "blank column"])
def test_an_untidy_file_gives_the_clean_tables_model(read, text, solution):
    found = PROBLEM.solve(read(io.BytesIO(text.encode())))
    assert found.coefficients(MODEL) == pytest.approx(solution.coefficients(MODEL))
    assert found.multipliers["slack"].keys() == set(FRAME["town"])


def test_later_tables_are_held_to_the_training_spelling(solution):
    with pytest.raises(csl.DataError, match="no row of column 'income' equals '>50K'"):
        solution.evaluate(E[LOSS], FRAME.assign(income=FRAME["income"] + "."))
    with pytest.raises(csl.DataError, match="'Zurich' where 'Zürich' is expected"):
        solution.predict(FRAME.replace("Zürich", "Zurich"))


def test_an_unseen_level_warns_once(solution):
    with pytest.warns(csl.CslWarning, match="'Oslo'") as caught:
        solution.predict(FRAME.replace("Zürich", "Oslo"))
    assert len(caught) == 1


def test_rows_predict_the_same_alone_as_together(solution):
    alone = [solution.predict(FRAME.drop(columns="income")[row : row + 1])[0] for row in range(10)]
    np.testing.assert_allclose(alone, solution.predict(FRAME)[:10], atol=1e-12)


def line(**more):
    a = np.random.default_rng(0).normal(size=300)
    return {"a": a, "target": 3 * a + np.sin(40 * a)} | {name: make(a) for name, make in more.items()}


def fit_line(table):
    D = csl.Distribution()
    score = csl.Linear()(D.features(exclude=["target"]))
    return csl.Problem(csl.Minimize(csl.E[(score - D["target"]) ** 2]), predict=score).solve(table)


def test_a_column_that_is_constant_but_for_rounding(tmp_path):
    fit_line(line(z=lambda a: (a + 0.1) - a)).save(tmp_path / "model.csl")
    later = line(z=lambda a: np.full(len(a), 0.1, np.float32))
    np.testing.assert_allclose(
        csl.load(tmp_path / "model.csl").predict(later), fit_line(line()).predict(line())
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"z": lambda a: 1e-200 * a}, "too small"),
        ({"z": lambda a: [10**400] * len(a)}, "beyond 1e308"),
        ({"__index_level_0__": np.argsort}, "identifier"),
    ],
)
def test_features_that_would_mislead(column, message):
    with pytest.raises(csl.DataError, match=message):
        fit_line(line(**column))


def test_a_float32_column_compares_as_it_was_written():
    table, rate = line(rate=lambda a: np.full(len(a), 0.1, np.float32)), csl.Distribution()["rate"]
    events = [rate == 0.1, rate <= 0.1, rate >= 0.1, rate > 0.1, rate < 0.1]
    assert [fit_line(line()).evaluate(csl.P[event], table) for event in events] == [1, 1, 1, 0, 0]

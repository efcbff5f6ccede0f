"""Every container of the same rows reads the same, and what is not a table is refused."""

import decimal
import enum
import pickle
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch

from cslmodel._data import Encoder, as_table, fingerprint, is_table
from cslmodel._errors import DataError

COLUMNS = {
    "age": [31, 45, 28, 52, 45, 19],
    "città": ["Zürich", "東京", "Zürich", "Αθήνα", "東京", "Zürich"],
    "hours": [40.5, 20.25, 38.0, 60.0, 0.0, 12.5],
    "owner": [True, False, False, True, True, False],
}
FRAME = pd.DataFrame(COLUMNS)


class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


CONTAINERS = {
    "pandas": lambda: FRAME,
    "pandas objects": lambda: FRAME.astype(object),
    "pandas nullable": lambda: FRAME.convert_dtypes(),
    "pandas python strings": lambda: FRAME.astype({"città": "string[python]"}),
    "pandas arrow": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": lambda: FRAME.astype({"hours": pd.SparseDtype(float, 0.0)}),
    "pandas categorical": lambda: FRAME.astype(
        {"città": pd.CategoricalDtype(["東京", "x", "Αθήνα", "Zürich"])}
    ),
    "pandas odd index": lambda: FRAME.set_axis([5, 5, "a", 0, -1, 2]),
    "pandas two-level index": lambda: FRAME.set_index([FRAME["age"], FRAME["owner"]]),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categorical": lambda: pl.DataFrame(COLUMNS).cast({"città": pl.Categorical, "hours": pl.Float32}),
    "polars enum": lambda: pl.DataFrame(COLUMNS).cast({"città": pl.Enum(["東京", "x", "Αθήνα", "Zürich"])}),
    "polars decimal": lambda: pl.DataFrame(COLUMNS).cast({"hours": pl.Decimal(9, 2), "age": pl.Int128}),
    "polars chunks": lambda: pl.concat([pl.DataFrame(COLUMNS)[:2], pl.DataFrame(COLUMNS)[2:]], rechunk=False),
    "narwhals": lambda: nw.from_native(pl.DataFrame(COLUMNS)),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow views": lambda: pa.table({**COLUMNS, "città": pa.array(COLUMNS["città"], pa.string_view())}),
    "arrow with an index": lambda: pa.Table.from_pandas(FRAME.set_axis([9, 3, 4, 1, 0, 7])),
    "arrow dictionaries": lambda: pa.concat_tables(
        pa.table(part.astype({"città": "category"}).reset_index(drop=True)) for part in (FRAME[:2], FRAME[2:])
    ),
    "lists": lambda: COLUMNS,
    "arrays": lambda: {name: np.array(values) for name, values in COLUMNS.items()},
    "series": lambda: dict(FRAME.items()),
    "unusual arrays": lambda: {
        "age": np.array(COLUMNS["age"], ">i2"),
        "città": np.array([city.encode() for city in COLUMNS["città"]]),
        "hours": [decimal.Decimal(hours) for hours in COLUMNS["hours"]],
        "owner": np.ma.array(COLUMNS["owner"]),
    },
    "tensors": lambda: {
        **COLUMNS,
        "age": list(torch.tensor(COLUMNS["age"])),
        "hours": torch.tensor(COLUMNS["hours"], dtype=torch.bfloat16, requires_grad=True),
        "owner": torch.tensor(COLUMNS["owner"]),
    },
    "list of dicts": lambda: FRAME.to_dict("records"),
    "data set": lambda: Rows(FRAME.to_dict("records")),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_matrix_and_fingerprint(container):
    data = CONTAINERS[container]()
    assert is_table(data)
    table = as_table(data)
    assert as_table(table) is table
    assert (len(table), table.names) == (6, tuple(COLUMNS))

    encoder = Encoder.fit(table)
    standard = (FRAME[["age", "hours"]] - FRAME[["age", "hours"]].mean()) / FRAME[["age", "hours"]].std(
        ddof=0
    )
    expected = np.column_stack(
        [standard["age"], pd.get_dummies(FRAME["città"]), standard["hours"], FRAME["owner"]]
    )
    assert encoder.names == ("age", "città=Zürich", "città=Αθήνα", "città=東京", "hours", "owner")
    np.testing.assert_allclose(encoder.encode(table).dense(), expected, atol=1e-14)
    np.testing.assert_allclose(encoder.encode(table.take([4, 0])).dense(), expected[[4, 0]], atol=1e-14)
    assert fingerprint(table, COLUMNS) == fingerprint(as_table(COLUMNS), COLUMNS)


GRID = np.arange(24.0).reshape(4, 2, 3)


@pytest.mark.parametrize(
    "data",
    [
        {"x": GRID},
        {"x": GRID.tolist()},
        {"x": torch.tensor(GRID)},
        {"x": list(torch.tensor(GRID))},
        pd.DataFrame({"x": list(GRID)}),
        pl.DataFrame({"x": GRID}),
        pl.DataFrame({"x": GRID.tolist()}),
        pa.table({"x": GRID.tolist()}),
        Rows([{"x": torch.tensor(row)} for row in GRID]),
    ],
)
def test_a_column_may_hold_an_array_in_each_row(data):
    table = as_table(data)
    assert table.shape("x") == (2, 3)
    np.testing.assert_array_equal(table.numbers("x"), GRID)


def test_integer_names_are_names_and_not_positions():
    table = as_table(pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], columns=[1, 0]))
    assert table.numbers(0).tolist() == [2.0, 4.0]
    with pytest.raises(DataError, match=r"no column '0'. Did you mean 0"):
        table.numbers("0")


def test_numbers_keep_their_dtype_and_their_memory():
    data = {"a": np.ones((5, 2), np.float32), "b": np.arange(5, dtype=np.uint8), "c": torch.ones(5).double()}
    for name, values in data.items():
        numbers = as_table(data).numbers(name)
        assert numbers.dtype == np.asarray(values).dtype
        assert np.shares_memory(numbers, np.asarray(values))


def test_binned_and_enumerated_values_are_labels():
    colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
    table = as_table(
        {"band": pd.cut([5, 50, 7], [0, 10, 100]), "colour": [colour.RED, colour.BLUE, colour.RED]}
    )
    assert table.labels("band")[1] == ("(0, 10]", "(10, 100]")
    assert table.isin("colour", [colour.RED]).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "Columns go by name"),
        (FRAME["age"], "Columns go by name"),
        (torch.ones(3, 2), "Columns go by name"),
        ("adult.csv", "Read the file first"),
        (None, "not a table"),
        ([1, 2], "not a table"),
        (lambda modules, rng: COLUMNS, "not a table"),
        (pl.LazyFrame(COLUMNS), r"\.collect\(\)"),
        (torch.utils.data.DataLoader(Rows([{"x": 1}])), r"\.dataset"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    assert not is_table(data)
    with pytest.raises(DataError, match=message):
        as_table(data)


def test_a_dict_keyed_by_other_objects_is_not_a_table():
    assert not is_table({object(): FRAME})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "no columns"),
        ([], "no rows"),
        (FRAME[:0], "no rows"),
        (pl.DataFrame(COLUMNS).clear(), "no rows"),
        (Rows([]), "no rows"),
        ({"a": [1, 2], "b": [1, 2, 3], "c": [4, 5]}, "'a' has 2 rows and 'b' has 3"),
        ({"age": 31, "sex": "F"}, "one entry for each row"),
        ({"sex": "FM"}, "one entry for each row"),
        ({"a": {1, 2}}, "one entry for each row"),
        ({"a": np.float64(1)}, "one entry for each row"),
        ({"x": scipy.sparse.eye_array(3, dtype=complex)}, "matrix of real numbers"),
        (pd.concat([FRAME, FRAME["age"]], axis=1), "more than one column is named 'age'"),
        (pa.table([[1], [2]], names=["a", "a"]), "more than one column is named 'a'"),
        ({0: [1], "0": [2]}, "more than one column"),
        (pd.concat({"left": FRAME}, axis=1), r"named \('left', 'age'\)"),
        ({"a": FRAME["age"], "b": FRAME["hours"].sort_values()}, "different pandas indexes"),
        (torch.utils.data.TensorDataset(torch.ones(3, 2)), "Return a dict for each row"),
        (Rows({"first": {"x": 1}}), "each index from 0"),
    ],
)
def test_a_faulty_table_is_refused(data, message):
    with pytest.raises(DataError, match=message):
        as_table(data)


def test_the_users_frame_is_left_as_it_was():
    frame = FRAME.copy()
    table = as_table(frame)
    Encoder.fit(table).encode(table, {"age": 3}).dense()
    fingerprint(table, table.names)
    pd.testing.assert_frame_equal(frame, FRAME)


def test_a_table_survives_pickling():
    table = as_table(FRAME).take([3, 1])
    table.labels("città")
    assert pickle.loads(pickle.dumps(table)).numbers("age").tolist() == [52, 45]


def test_a_dict_is_read_without_importing_any_library():
    script = (
        "import sys; from cslmodel._data import *; import cslmodel.datasets;"
        "t = as_table({'a': [1, 2], 'b': ['x', 'y']});"
        "Encoder.fit(t).encode(t).dense(); fingerprint(t, t.names);"
        "assert not {'pandas', 'narwhals', 'scipy', 'torch', 'polars', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

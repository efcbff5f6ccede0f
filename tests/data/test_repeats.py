"""Copies and repeating identifiers are found, and rows that repeat by nature are not."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from benchmarks.audit.guards import GUARDS, refusals
from cslmodel._data import as_table, repeating_identifier, repeats
from cslmodel.datasets import adult

ROWS = 2000
RARE = np.arange(ROWS) % 25 == 0
OWNER = np.arange(600) // 3
VARIED = {
    "one measurement": lambda rng: rng.normal(size=(ROWS, 1)),
    "many measurements": lambda rng: rng.normal(size=(ROWS, 100)),
    "rounded": lambda rng: rng.normal(size=(ROWS, 10)).round(1),
    "flags": lambda rng: rng.random((ROWS, 50)) < 0.5,
    "half zeros": lambda rng: rng.normal(size=(ROWS, 3)) * (rng.random((ROWS, 1)) < 0.5),
}


def cause(data, columns=None, **options):
    table = as_table(data)
    return repeats(table, columns or table.names, **options)


def oversampled(table, copies):
    return pd.concat([table, table[table["y"]].sample(copies, replace=True, random_state=0)])


@pytest.mark.parametrize("kind", VARIED)
def test_copies_of_varied_rows_are_found(kind):
    table = pd.DataFrame(VARIED[kind](np.random.default_rng(0))).assign(y=RARE)
    assert cause(table) is None
    assert cause(pd.concat([table, table[:5]])) is None
    many = oversampled(table, 1800)
    renumbered = many.assign(row=range(len(many)), key=[f"k{row}" for row in range(len(many))])
    for copied in (many, renumbered, oversampled(table, 50), pd.concat([table, table])):
        assert "are copies" in cause(copied)


def test_copies_are_counted_in_arrays_and_in_columns_that_are_not_read():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 300, 1000)
    table = {"x": rng.normal(size=(300, 5, 5))[rows], "y": rows % 2}
    for read in (["x", "y"], ["y"]):
        assert cause(table, read).startswith(f"{1000 - len(set(rows)):,} of its 1,000 rows")


def test_adult_repeats_by_nature_unless_it_is_stacked_on_itself():
    train, test = adult()
    assert cause(train) is None
    assert cause(test) is None
    assert "are copies" in cause(pd.concat([test, test])[["age", "education", "sex"]])


def test_columns_derived_from_rounded_ones_make_no_copies():
    rng = np.random.default_rng(0)
    age, height, weight = rng.normal([[50], [170], [75]], 11, (3, ROWS)).round()
    assert cause({"age": age / 7, "square": age**2 / 7, "log": np.log(age), "old": age > 50}) is None
    assert cause({"h": height, "w": weight, "bmi": weight / height**2, "y": rng.random(ROWS) < 0.02}) is None


def test_a_designed_experiment_and_facts_about_a_shop_are_no_copies():
    rng = np.random.default_rng(0)
    assert cause({"dose": np.arange(600) % 20, "plot": np.arange(600) // 20 % 5}) is None
    place = rng.normal(size=(200, 2))[OWNER]
    sales = {"lat": place[:, 0], "lon": place[:, 1], "spent": rng.lognormal(size=600)}
    assert cause(sales, ["lat", "lon"]) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, int) for name in ("customer_id", "CustomerID", "idcode", "patient", "userid", "store_id")),
        ("subject", float),
        ("contact", "p{}@example.org".format),
        ("ref", "C{:05}".format),
        ("ref", "S{:03}".format),
        ("who", lambda n: uuid.UUID(int=n)),
        ("who", lambda n: str(uuid.UUID(int=n))),
    ],
)
def test_an_identifier_that_repeats_is_named_without_its_values(name, value):
    table = {"y": OWNER % 2, name: [value(owner) for owner in OWNER.tolist()]}
    expected = f"The column {name!r} looks like an identifier, and its values repeat, up to 3 times."
    assert cause(table, ["y"]) == expected
    assert repeating_identifier(as_table(table)) == name
    assert cause(table, ["y"], meant=[name]) is None
    assert repeats(as_table(table).take(slice(None, None, 3)), ["y"]) is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("region_id", OWNER % 5),
        ("store_id", OWNER % 5),
        ("occupation_id", OWNER),
        ("postcode", [f"SE-{10_000 + owner}" for owner in OWNER]),
        ("diagnosis_1", [f"{'EIJK'[owner % 4]}{100 + owner}" for owner in OWNER]),
        ("paid", OWNER),
        ("customers", OWNER),
        ("customer_age", OWNER),
        ("subject", [("maths", "art", "music")[owner % 3] for owner in OWNER]),
        ("index", OWNER),
        ("customer_id", np.where(OWNER % 2, np.arange(600), -1)),
        ("customer_id", np.where(OWNER % 2, np.arange(600), np.nan)),
    ],
)
def test_categories_counts_and_placeholders_are_no_identifiers(name, values):
    assert cause({"y": np.random.default_rng(0).random(600) < 0.5, name: values}, ["y"]) is None


@pytest.mark.parametrize("name", ["other", "user_id"])
def test_columns_that_are_not_read_may_hold_anything(name):
    days = pd.date_range("2024-01-01", periods=60, tz="UTC")
    odd = [{"a": 1}, [1, 2], None, "text", 1j, object(), b"\xff", np.ones(3), 10**400, np.inf]
    columns = [
        odd + [None] * 50,
        days,
        days - days[0],
        [None] * 60,
        [np.inf, np.nan] * 30,
        np.ones((60, 2, 2), object),
    ]
    frame = pd.DataFrame({"y": [0, 1] * 30, name: days, "list": [[1], [1, 2]] * 30, "map": [{"a": 1}] * 60})
    tables = [{"y": frame["y"].to_numpy(), name: values} for values in columns]
    for table in (*tables, frame, pl.from_pandas(frame), pa.table(frame), frame.to_dict("records")):
        assert cause(table, ["y"]) is None


def test_no_guard_refuses_a_fresh_table():
    counts = refusals(tables=64, most_rows=2000)
    assert sum(kind["tables"] for kind in counts.values()) == 64
    assert not any(kind[guard] for kind in counts.values() for guard in GUARDS)

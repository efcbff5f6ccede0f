"""Training rows are recognised however they come back, and fresh rows are not."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cslmodel._data import FINGERPRINT, as_table, digest, fingerprint, share_rows
from cslmodel._errors import DataError
from cslmodel.datasets import adult


def mark_of(data):
    table = as_table(data)
    return fingerprint(table, table.names)


def sample(seed, rows=500):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"x": rng.normal(size=rows), "k": rng.integers(0, 9, rows), "t": rng.choice(["a", "b"], rows)}
    )


TRAIN = sample(0)
MARK = mark_of(TRAIN)


@pytest.mark.parametrize(
    "same",
    [
        TRAIN.sample(frac=1, random_state=0),
        TRAIN[["t", "k", "x"]],
        TRAIN.astype({"x": np.float32, "k": float, "t": "category"}),
        TRAIN.astype({"k": "category"}),
        TRAIN.assign(t=TRAIN["t"].str.upper()),
    ],
)
def test_order_and_storage_do_not_matter(same):
    assert digest(as_table(same), TRAIN.columns) == digest(as_table(TRAIN), TRAIN.columns)
    assert MARK.matches(as_table(same))


@pytest.mark.parametrize("same", [TRAIN.assign(new=1), TRAIN[["k", "t"]], TRAIN.assign(k=object())])
def test_more_or_fewer_columns_still_match(same):
    assert MARK.matches(as_table(same))


@pytest.mark.parametrize(
    "other",
    [
        sample(1),
        sample(1)[["k", "t"]],
        TRAIN[1:],
        TRAIN.assign(k=np.roll(TRAIN["k"], 1)),
        TRAIN.rename(columns={"x": "k", "k": "x"}),
        TRAIN.add_prefix("other "),
    ],
)
def test_other_rows_do_not_match(other):
    assert not MARK.matches(as_table(other))


def test_a_slice_has_the_fingerprint_of_its_rows():
    rows = np.arange(0, 500, 3)
    assert fingerprint(as_table(TRAIN).take(rows), TRAIN.columns) == mark_of(TRAIN.iloc[rows])


def test_wide_tables_and_arrays_are_told_apart():
    rng = np.random.default_rng(0)
    first, second = (rng.random((2, 3000, 2000), np.float32) < 0.01).astype(np.int8)
    for wrap in (pd.DataFrame, lambda values: {"x": values}):
        mark = mark_of(wrap(first))
        assert mark.matches(as_table(wrap(first[::-1])))
        assert not mark.matches(as_table(wrap(second)))
        assert len(FINGERPRINT.dumps(mark)) < 30_000


def test_arrays_on_disk_match_in_any_order_and_any_container(tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 300, 4))
    labels = np.arange(300) % 2
    np.save(tmp_path / "x.npy", first)
    on_disk = {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), "y": labels}
    reversed_in_memory = {"x": first[::-1], "y": labels[::-1]}
    mark = FINGERPRINT.loads(FINGERPRINT.dumps(mark_of(on_disk)))
    assert mark.matches(as_table(reversed_in_memory))
    assert mark_of(reversed_in_memory).matches(as_table(on_disk))
    assert not mark.matches(as_table({"x": second, "y": labels}))


def test_overlap_with_adults_training_rows_is_seen_and_its_test_rows_pass():
    train, test = adult()
    mark = mark_of(train)
    for shared in (train[:2000], pd.concat([train, test]), pd.concat([train[:6000], test[:6000]])):
        assert mark.overlaps(as_table(shared))
    assert not mark.overlaps(as_table(test))


def test_overlap_is_seen_in_small_tables():
    assert MARK.overlaps(as_table(TRAIN[:40]))
    assert mark_of(TRAIN[:250]).overlaps(as_table(TRAIN))


@pytest.mark.parametrize("population", [4, 100, 1000, 10_000, 10**6])
def test_independent_draws_from_one_population_do_not_overlap(population):
    rng = np.random.default_rng(population)
    for _ in range(100):
        skew = rng.choice([1, 4])
        first, second = (
            (rng.random(rng.choice([30, 300, 3000])) ** skew * population).astype(int) for _ in "12"
        )
        assert not mark_of({"person": first}).overlaps(as_table({"person": second}))


def test_json_round_trip():
    assert FINGERPRINT.loads(FINGERPRINT.dumps(MARK)) == MARK


def test_the_hashes_in_saved_files_do_not_change():
    table = as_table({"n": [1, 2.5], "t": ["a", "é"], "v": [[1, 2], [3, 4]]})
    assert digest(table, table.names) == 0x8FD674F6A6AB297D


@pytest.mark.parametrize("field", json.loads(FINGERPRINT.dumps(MARK)))
@pytest.mark.parametrize("junk", [None, -1, "text", [[]], {}, [[1, 2, 3, 4]]])
def test_damaged_json_is_refused(field, junk):
    with pytest.raises(DataError, match="damaged"):
        FINGERPRINT.loads(json.dumps({**json.loads(FINGERPRINT.dumps(MARK)), field: junk}))


def shops(seed, rows=5000):
    rng = np.random.default_rng(seed)
    shop = pd.Categorical(rng.integers(0, rows, rows))
    return pd.DataFrame(
        {"shop": shop, "x": rng.normal(size=rows), "w": rng.random(rows), "y": rng.random(rows) < 0.5}
    )


def saved(data, columns=None, **options):
    table = as_table(data)
    mark = fingerprint(table, columns or table.names, **options)
    return FINGERPRINT.loads(FINGERPRINT.dumps(mark))


def test_parts_and_rounded_copies_of_the_training_rows_are_seen():
    train, fresh = shops(0), shops(1)
    mark = saved(train, features=["shop", "x"])
    parts = (train[:50], train[-50:][["shop", "x"]], train.round(4), train[:100].round(2))
    for part in (*parts, pd.concat([fresh, train[:700]])):
        assert mark.overlaps(as_table(part))
        assert share_rows(as_table(train), as_table(part), ["shop", "x"])
    assert not mark.overlaps(as_table(fresh))


@pytest.mark.parametrize("draws", [2000, 25_000])
def test_the_source_of_a_resample_is_seen_unless_copies_are_declared_chance(draws):
    source = shops(0)
    train = source.sample(draws, replace=True, random_state=0)
    mark, again = saved(train), as_table(source.sample(3000, replace=True, random_state=1))
    assert mark.overlaps(as_table(source))
    assert not mark.overlaps(as_table(shops(1)))
    assert not mark.overlaps(again, independent=True)
    assert share_rows(as_table(train), again, source.columns)
    assert not share_rows(as_table(train), again, source.columns, independent=True)


def test_a_slice_of_a_memory_map_is_seen(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(800, 200)))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    mark = saved({"x": x[:400]})
    assert mark.overlaps(as_table({"x": x[100:150]}))
    assert not mark.overlaps(as_table({"x": x[400:]}))


def test_a_fresh_subgroup_that_repeats_more_than_most_is_not_refused():
    train, test = adult()
    young = as_table(test[(test["age"] < 22) & (test["relationship"] == "Own-child")])
    assert not mark_of(train).overlaps(young)
    assert not share_rows(as_table(train), young, train.columns)


def test_equal_counts_match_only_in_one_order_or_when_expected():
    flags = np.random.default_rng(0).random(200) < 0.5
    mark, shuffled = saved({"y": flags}), as_table({"y": flags[::-1]})
    assert mark.matches(as_table({"y": flags}))
    assert not mark.matches(shuffled)
    assert mark.matches(shuffled, by_chance=True)
    assert not saved({"y": np.sort(flags)}).matches(as_table({"y": np.sort(flags)}))


@pytest.mark.parametrize("rows", [1, 500])
def test_one_odd_value_leaves_no_trace(rows):
    first, second = (
        {"pay": np.r_[np.zeros(rows - 1), pay], "k": np.arange(rows) % 2} for pay in (91_234.5, 7.25)
    )
    assert json.loads(FINGERPRINT.dumps(mark_of(first))) == json.loads(FINGERPRINT.dumps(mark_of(second)))


def test_many_strangers_pass_the_filter_of_two_bits_a_row():
    (seen,) = saved(shops(0)).seen
    bits = np.unpackbits(np.frombuffer(seen.filter.bits, np.uint8))
    assert len(bits) <= 2 * 5000
    assert bits.mean() == pytest.approx(1 - np.exp(-1 / 2), abs=0.02)


@pytest.mark.parametrize("store", [np.int64, float, "category", str])
def test_units_are_known_exactly_in_memory_and_roughly_from_a_file(store):
    units = 2**40 + 2 * np.arange(1000)  # as float32 they would be one number
    train = as_table({"unit": units.repeat(2), "x": np.arange(2000)})
    mark = fingerprint(train, ["x"], unit="unit")
    loaded = saved(train, ["x"], unit="unit")
    fresh, one, many = (
        as_table({"u": pd.Series(values).astype(store)})
        for values in (units + 1, np.r_[units + 1, units[7]], units[:50])
    )
    assert [mark.shares_units(table, "u") for table in (fresh, one, many)] == [False, True, True]
    assert [loaded.shares_units(table, "u") for table in (fresh, many)] == [False, True]
    assert loaded.unit == "unit"
    assert not fingerprint(train, ["x"]).shares_units(many, "u")


def test_a_day_is_one_unit_in_every_container():
    days = pd.date_range("2024-01-01", periods=3).repeat(2)
    mark = fingerprint(as_table({"day": days, "x": range(6)}), ["x"], unit="day")
    for same in (
        days.date,
        days.to_numpy("datetime64[s]"),
        pl.Series(days),
        pa.array(days),
        days.to_period("D"),
    ):
        table = as_table({"day": same})
        assert table.units("day")[0].tolist() == [0, 0, 1, 1, 2, 2]
        assert mark.shares_units(table.take([0]), "day")
    assert not mark.shares_units(as_table({"day": days + pd.Timedelta(days=3)}), "day")
    with pytest.raises(DataError, match="missing value"):
        as_table({"day": days.insert(0, pd.NaT)}).units("day")


def test_a_fingerprint_of_format_1_still_refuses_its_rows_after_another_save():
    text = (Path(__file__).parent / "fingerprint_format_1.json").read_text()
    mark = FINGERPRINT.loads(text)
    assert json.loads(FINGERPRINT.dumps(mark)) == json.loads(text)
    roots = np.arange(400) ** 0.5
    assert mark.matches(as_table({"x": roots[199::-1], "t": ["b", "a"] * 100}))
    assert mark.overlaps(as_table({"x": roots[:100], "t": ["a", "b"] * 50}))
    fresh = as_table({"x": roots[200:], "t": ["a", "b"] * 100})
    assert not mark.matches(fresh)
    assert not mark.overlaps(fresh)

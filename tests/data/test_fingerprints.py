"""Training rows are recognised however they come back, and fresh rows are not."""

import json

import numpy as np
import pandas as pd
import pytest

from cslmodel._data import Fingerprint, as_table, digest, fingerprint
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


@pytest.mark.parametrize(
    "same", [TRAIN.assign(new=1), TRAIN[["k", "t"]], TRAIN.assign(k=pd.Timestamp("2024"))]
)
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
        assert len(json.dumps(mark.to_json())) < 30_000


def test_arrays_on_disk_match_in_any_order_and_any_container(tmp_path):
    first, second = np.random.default_rng(0).normal(size=(2, 300, 4))
    labels = np.arange(300) % 2
    np.save(tmp_path / "x.npy", first)
    on_disk = {"x": np.load(tmp_path / "x.npy", mmap_mode="r"), "y": labels}
    reversed_in_memory = {"x": first[::-1], "y": labels[::-1]}
    mark = Fingerprint.from_json(mark_of(on_disk).to_json())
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
    assert Fingerprint.from_json(json.loads(json.dumps(MARK.to_json()))) == MARK


def test_the_hashes_in_saved_files_do_not_change():
    table = as_table({"n": [1, 2.5], "t": ["a", "é"], "v": [[1, 2], [3, 4]]})
    assert digest(table, table.names) == 0x8FD674F6A6AB297D


@pytest.mark.parametrize("field", MARK.to_json())
@pytest.mark.parametrize("junk", [None, -1, "text", [[]], {}, [[1, 2, 3, 4]]])
def test_damaged_json_is_refused(field, junk):
    with pytest.raises(DataError, match="damaged"):
        Fingerprint.from_json({**MARK.to_json(), field: junk})

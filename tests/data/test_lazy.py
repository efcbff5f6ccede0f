"""Memory maps and map-style data sets are read in pieces."""

import tracemalloc

import numpy as np
import pytest

from cslmodel._data import Encoder, as_table, fingerprint
from cslmodel._errors import DataError


class Generated:
    """Rows made on demand, with a count of how many were asked for."""

    def __init__(self, length, width=3):
        self.length, self.width, self.reads = length, width, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads += 1
        return {
            "x": np.full(self.width, float(index)),
            "read": [self.reads] * 2,
            "y": index % 2,
            "g": "ab"[index % 2],
        }


def mapped(path, values):
    np.save(path / "x.npy", values)
    return np.load(path / "x.npy", mmap_mode="r")


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_data_set_is_read_once_for_all_its_scalars():
    data = Generated(100)
    table = as_table(data)
    assert (table.lazy, table.shape("x"), data.reads) == (True, (3,), 1)
    assert table.take([3, 4]).numbers("y").tolist() == [1, 0]
    assert table.labels("g")[1] == ("a", "b")
    assert data.reads == 101


def test_the_arrays_of_a_batch_come_from_one_read_of_each_row():
    data = Generated(10**9)
    batch = as_table(data).take(slice(1000, None)).take([7, 2])
    assert batch.numbers("x")[:, 0].tolist() == [1007, 1002]
    assert batch.numbers("read")[:, 0].tolist() == [2, 3]
    assert data.reads == 3


def test_a_data_set_is_fitted_without_holding_it():
    table = as_table(Generated(400, width=50_000))  # 160 MB
    encoder, peak = peak_memory(lambda: Encoder.fit(table, ("x",)))
    assert peak < 80e6
    (feature,) = encoder.features
    assert (feature.mean[-1], feature.scale[-1]) == pytest.approx((199.5, np.arange(400).std()))


def test_the_fingerprint_of_a_data_sets_arrays_reads_each_row_once():
    data = Generated(2000)
    fingerprint(as_table(data), ["x"])
    assert data.reads <= 2001


def test_a_memory_map_is_fitted_without_a_copy(tmp_path):
    values = np.random.default_rng(0).integers(0, 9, (20_000, 500), np.int8).astype(np.float16)
    table = as_table({"x": mapped(tmp_path, values)})
    encoder, peak = peak_memory(lambda: Encoder.fit(table))
    assert table.lazy
    assert peak < values.nbytes
    first = values[:, 0].astype(float)
    design = encoder.encode(table.take([5, 19_999]))
    np.testing.assert_allclose(design.dense()[:, 0], ((first - first.mean()) / first.std())[[5, 19_999]])


def test_views_of_a_memory_map_are_lazy_and_copies_are_not(tmp_path):
    values = mapped(tmp_path, np.ones((4, 2)))
    assert as_table({"x": np.asarray(values)[1:]}).lazy
    assert not as_table({"x": values.copy()}).lazy


def test_a_bad_value_on_disk_is_reported_when_its_row_is_read(tmp_path):
    values = np.ones((10, 2))
    values[7, 1] = np.nan
    table = as_table({"x": mapped(tmp_path, values)})
    assert table.take(slice(5)).numbers("x").sum() == 10
    for read in (lambda: table.take([2, 7]).numbers("x"), lambda: Encoder.fit(table)):
        with pytest.raises(DataError, match=r"'x' has a missing value .* in row 7"):
            read()


@pytest.mark.parametrize(
    ("last", "name", "message"),
    [
        ({"x": [1, 2, 3], "y": 0}, "x", r"shape \(3,\) in row 1"),
        ({"y": 0}, "x", "missing value in row 1"),
        ({"x": [1, 2]}, "y", "missing value .* in row 1"),
        (([1, 2], 0), "y", "row 1 of the data set is a tuple"),
    ],
)
def test_a_row_unlike_the_first_is_refused(last, name, message):
    class Uneven(Generated):
        def __getitem__(self, index):
            return last if index else {"x": [1, 2], "y": 0}

    with pytest.raises(DataError, match=message):
        as_table(Uneven(2)).numbers(name)

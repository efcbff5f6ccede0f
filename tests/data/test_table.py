"""Numbers, labels, comparisons and slices of a table."""

import datetime
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cslmodel._data import as_table
from cslmodel._errors import CslWarning, DataError


def column(values):
    return as_table({"c": values})


def test_an_unknown_column_suggests_close_names():
    with pytest.raises(DataError, match=r"no column 'Income'. Did you mean 'income'"):
        as_table({"income": [1], "age": [2]}).require(["age", "Income"])


def test_a_file_read_with_the_wrong_separator_is_named_as_such():
    with pytest.raises(DataError, match="right separator"):
        as_table({"age;income": ["31;low"]}).require(["income"])


def test_a_faulty_column_is_harmless_until_it_is_read():
    table = as_table({"good": [1, 2], "bad": [object(), np.nan]})
    assert table.numbers("good").tolist() == [1, 2]
    with pytest.raises(DataError, match=r"'bad' holds <object .* in row 0"):
        table.numbers("bad")


@pytest.mark.parametrize(
    "values",
    [
        [1.0, 2.0, None],
        np.array([1, 2, np.nan], np.float32),
        np.ma.array([1, 2, 3], mask=[0, 0, 1]),
        [[1, 2], [3, 4], [5, None]],
        [[1, 2], [3, 4], None],
        pd.array([1, 2, None], "Int64"),
        pd.array([True, False, None], "boolean"),
        pd.array([1, 2, None], "int64[pyarrow]"),
        pd.Series([1, 2, pd.NA], dtype=object),
        pd.Categorical([1, 2, None]),
        pl.Series([1, 2, None]),
        pl.Series([True, False, None]),
        pl.Series([[1, 2], [3, 4], [5, None]]),
        pl.Series([[1, 2], [3, 4], None], dtype=pl.Array(pl.Int64, 2)),
        pa.array([1, 2, None]),
    ],
)
def test_a_missing_number_is_refused_with_its_row(values):
    with pytest.raises(DataError, match=r"'c' has a missing value.* in row 2"):
        column(values).numbers("c")


@pytest.mark.parametrize(
    "values",
    [
        ["a", "b", None],
        ["a", "b", np.nan],
        ["a", "b", ""],
        ["a", "b", " \t"],
        pd.Series(["a", "b", None]),
        pd.Series(["a", "b", None], dtype=object),
        pd.Categorical(["a", "b", None]),
        pl.Series(["a", "b", None]),
        pl.Series(["a", "b", None], dtype=pl.Categorical),
        pa.array(["a", "b", None]),
        pa.array(["a", "b", None]).dictionary_encode(),
    ],
)
def test_a_missing_label_is_never_counted_as_unequal(values):
    table = column(values)
    for read in (
        lambda: table.isin("c", ["a"]),
        lambda: table.labels("c"),
        lambda: table.codes("c", ["a", "b"]),
    ):
        with pytest.raises(DataError, match=r"'c' has a missing value.* in row 2"):
            read()


@pytest.mark.parametrize("marker", ["nan", "<NA>", "N/A", "NULL"])
def test_a_missing_label_written_out_is_refused(marker):
    table = column(["yes", "no", marker])
    with pytest.raises(DataError, match="looks like a missing value"):
        table.isin("c", ["yes"])
    assert table.isin("c", ["yes", marker]).tolist() == [True, False, True]


def test_a_marker_that_may_be_a_level_only_warns():
    with pytest.warns(CslWarning, match="'NA' in 1 row"):
        assert column(["EU", "Asia", "NA"]).isin("c", ["EU"]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, -np.inf], r"infinite value \(-inf\) in row 1"),
        (np.array([[0, 0], [0, np.inf]]), "infinite value .* in row 1"),
        ([None, None], "only missing values"),
        (["low", "high"], "holds text, such as 'low' in row 0"),
        (["1", "1,5"], "numbers as text, with '1,5' in row 1"),
        ([1, "2"], r"mixes text \('2' in row 1\) with numbers \(1 in row 0\)"),
        ([1j, 2j], "of type complex"),
        ([[1, 2], [3]], r"shape \(1,\) in row 1"),
        ([["a", "b"], ["c", "d"]], "not a rectangular array of numbers"),
        (pl.Series([{"a": 1}]), "of type dict"),
        ([datetime.date(2024, 1, 2)], "dates or times, such as 2024-01-02"),
        (pd.to_datetime(["2024-01-02"]), "dates or times, such as 2024-01-02"),
        (pd.to_datetime(["2024-01-02"], utc=True), "dates or times, such as 2024-01-02"),
        (pd.to_timedelta([1], "D"), "dates or times"),
        (pd.period_range("2024", periods=2, freq="M"), "dates or times"),
        (pl.Series([datetime.date(2024, 1, 2)]), "dates or times, such as 2024-01-02"),
        (pl.Series([datetime.time(12, 30)]), "dates or times"),
        (pa.array([datetime.date(2024, 1, 2)]), "dates or times, such as 2024-01-02"),
    ],
)
def test_what_is_not_a_finite_number_is_refused(values, message):
    with pytest.raises(DataError, match=message):
        column(values).numbers("c")


def test_large_finite_numbers_are_not_taken_for_infinity():
    assert column([1e308, 1e308]).numbers("c").tolist() == [1e308, 1e308]


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["b", "a", "b"], ("a", "b")),
        ([7, -2, 7], (-2, 7)),
        (np.array([7, 2, 7], np.uint8), (2, 7)),
        ([1.0, 0.0, 1.0], (0, 1)),
        (np.array([0.3, 0.1, 0.3], np.float32), (0.1, 0.3)),
        ([True, False, True], (False, True)),
        (pd.Categorical([9, 3, 9], categories=[9, 5, 3]), (3, 9)),
        (np.array([["b"], ["a"], ["b"]]), ("a", "b")),
        (np.array([[4], [1], [4]]), (1, 4)),
    ],
)
def test_labels_are_sorted_plain_values_that_occur(values, levels):
    table = column(values)
    codes, found = table.labels("c")
    assert (codes.tolist(), repr(found)) == ([1, 0, 1], repr(levels))
    assert table.isin("c", [levels[1]]).tolist() == [True, False, True]
    assert table.codes("c", levels[::-1]).tolist() == [0, 1, 0]


SAME = [
    ("Male", "male"),
    ("Male", " Male"),
    ("No", "NO"),
    ("New York", "New\u00a0 York"),
    ("Isle of Man", "ISLE OF MAN"),
    (">50K", "> 50K"),
    ("Male", "\ufeffMale"),
    ("Côte", unicodedata.normalize("NFD", "Côte")),
    ("Δελφοί", "δελφοί"),
]
TWINS = [
    ("AA", "Aa"),
    ("type AA", "type Aa"),
    ("F", "f"),
    (">50K", ">50K."),
    ("Male", '"Male"'),
    ("Male", "**Male**"),
    ("Male", "<b>Male</b>&nbsp;"),
    ("Male", "\x1b[32mMale\x1b[0m"),
]
DIFFERENT = [
    ("A", "A+"),
    ("A", "A-"),
    ("<=50K", ">50K"),
    ("<50K", "<=50K"),
    ("C", "C++"),
    ("C", "C#"),
    ("1.5", "15"),
    ("1", "-1"),
    ("1 2", "12"),
    ("10-19", "1-019"),
    ("?", "."),
    ("*****", "*"),
    ("<NA>", "NA"),
    ("か", "が"),
]


@pytest.mark.parametrize(("level", "spelling"), SAME)
def test_spellings_of_one_level_are_one_level(level, spelling):
    table = column([level, spelling, level, "other"])
    assert set(table.key_labels("c")[1]) == {level, "other"}
    for name in (level, spelling):
        assert table.isin("c", [name]).tolist() == [True, True, True, False]
        assert table.codes("c", ["other", name]).tolist() == [1, 1, 1, 0]
    assert column([spelling]).spelled({"c": (level,)}).labels("c")[1] == (level,)


@pytest.mark.parametrize(("level", "other"), SAME + TWINS)
def test_a_categorical_type_is_taken_as_it_is(level, other):
    trained = column(pd.Categorical([level, other]))
    later = column([level, other]).spelled({"c": trained.key_labels("c")[1]})
    for table in (trained, later):
        assert set(table.key_labels("c")[1]) == {level, other}
        assert table.isin("c", [level]).tolist() == [True, False]


@pytest.mark.parametrize(("level", "twin"), TWINS)
def test_spellings_that_may_be_two_levels_are_refused(level, twin):
    with pytest.raises(DataError, match=r"one spelling or, .* a categorical type"):
        column([level, twin]).key_labels("c")
    with pytest.raises(DataError, match="would count only the first"):
        column([level, twin]).isin("c", [level])
    with pytest.raises(DataError, match=r"no row of column 'c' equals .* in 2 rows"):
        column([twin, twin, "other"]).isin("c", [level])
    assert column([level, twin, "other"]).isin("c", [level, twin]).tolist() == [True, True, False]


@pytest.mark.parametrize(("level", "other"), DIFFERENT)
def test_levels_that_really_differ_are_kept_apart(level, other):
    assert set(column([level, other]).labels("c")[1]) == {level, other}
    assert column([level, other]).isin("c", [level]).tolist() == [True, False]
    assert column([other]).isin("c", [level], known=[level]).tolist() == [False]


def test_spellings_that_look_alike_are_shown_with_escapes():
    with pytest.raises(DataError, match=r"C\\xf4te.*Co\\u0302te"):
        column(pd.Categorical([unicodedata.normalize("NFD", "Côte")])).isin("c", ["Côte"])


@pytest.mark.parametrize(("level", "near"), [("sí", "si"), ("Never-married", "never_married"), ("1", "1.0")])
def test_a_looser_likeness_counts_only_where_training_lacked_one_spelling(level, near):
    both = column([level, near])
    assert both.isin("c", [level]).tolist() == [True, False]
    assert column([near]).isin("c", [level], known=[level, near]).tolist() == [False]
    with pytest.raises(DataError, match="no row"):
        column([near]).isin("c", [level])
    with pytest.raises(DataError, match="would count only the first"):
        both.isin("c", [level], known=[level])


@pytest.mark.parametrize(
    ("values", "compared", "message"),
    [
        (["0", "1"], 1, "holds text, such as '1', so no row can equal 1"),
        (["False", "True"], True, "holds text, such as 'True'"),
        ([0, 1], "1", "holds numbers"),
        ([False, True], "True", "holds booleans"),
        (pd.Categorical([0, 1]), "yes", "holds numbers"),
        (["a"], None, "cannot be a level"),
        ([1.0], np.nan, "cannot be a level"),
        (np.ones((2, 3)), 1, "a label is one value"),
    ],
)
def test_a_comparison_that_could_never_be_true_is_refused(values, compared, message):
    with pytest.raises(DataError, match=message):
        column(values).isin("c", [compared])


def test_numbers_and_booleans_compare_by_value():
    assert column([0.0, 1.0]).isin("c", [True]).tolist() == [False, True]
    assert column([False, True]).isin("c", [np.int64(1), 2]).tolist() == [False, True]
    assert column([0, 1]).isin("c", [0.5]).tolist() == [False, False]


def test_codes_refuses_a_value_outside_its_levels():
    with pytest.raises(DataError, match="has 'bird' in row 2, which is not among the levels 'dog', 'cat'"):
        column(["cat", "dog", "bird"]).codes("c", ["dog", "cat"])
    with pytest.raises(DataError, match=r"'cat\.' where 'cat' is expected"):
        column(["cat.", "dog"]).codes("c", ["dog", "cat"])


def test_slices_of_slices_agree_with_numpy():
    rng = np.random.default_rng(0)
    for _ in range(100):
        expected = np.arange(30)
        table = as_table({"n": expected, "t": [f"level {n:02}" for n in expected]})
        while len(expected):
            count = len(expected)
            start, stop = rng.integers(-count - 2, count + 2, 2)
            choices = [
                slice(start, stop, rng.choice([1, 2, -1])),
                rng.integers(-count, count, 9),
                expected % 2 == 0,
            ]
            rows = choices[rng.integers(3)]
            table, expected = table.take(rows), expected[rows]
            codes, levels = table.labels("t")
            assert table.numbers("n").tolist() == expected.tolist()
            assert [levels[code] for code in codes] == [f"level {n:02}" for n in expected]
            assert len(levels) == len(set(expected))


def test_no_slice_hides_a_fault_and_rows_are_counted_in_the_whole_table():
    part = as_table({"y": [">50K", "<=50K", ">50K."], "x": [1, 2, np.nan]}).take(slice(1, 2))
    with pytest.raises(DataError, match=r"'>50K.' in 1 row"):
        part.isin("y", [">50K"])
    with pytest.raises(DataError, match="in row 2"):
        part.numbers("x")


@pytest.mark.parametrize("marker", ["nan", "NaN", "<NA>", "NaT", "null", "None"])
@pytest.mark.parametrize("levels", [["North", "South"], ["a", "b", "c", "d"]])
def test_a_hole_turned_into_text_is_no_group_and_no_other_level(marker, levels):
    table = column(levels * 50 + [marker])
    for read in (table.key_labels, table.units, lambda name: table.isin(name, levels[:1])):
        with pytest.raises(DataError, match=f"{marker!r} in 1 row, which looks like a missing value"):
            read("c")


@pytest.mark.parametrize(
    "levels",
    [
        ["Private", "Public", "None"],
        ["EU", "NA", "APAC", "LATAM"],
        ["Nan", "Phrae", "Tak", "Loei"],
        ["N", "NO", "O", "S", "W"],
        ["M", "F", "N"],
        ["Y", "N", "A", "U"],
    ],
)
def test_real_levels_that_resemble_holes_or_answers_are_kept(levels):
    table = column(levels * 20)
    assert table.key_labels("c")[1] == tuple(sorted(levels))
    assert table.isin("c", levels[-1:]).sum() == 20


@pytest.mark.parametrize(
    ("levels", "named"),
    [
        (["yes", "no", "Y", "N"], ["yes", "Y"]),
        (["True", "False", "YES", "NO", "unknown"], ["True", "YES"]),
        (["yes", "no", "1", "0"], ["yes", "1"]),
        (["true", "false", "F"], ["false", "F"]),
    ],
)
def test_two_words_for_one_answer_are_refused_unless_both_are_named(levels, named):
    table = column(levels)
    for read in (table.key_labels, lambda name: table.isin(name, levels[:1])):
        with pytest.raises(DataError, match="one answer") as error:
            read("c")
        assert all(repr(level) in str(error.value) for level in named)
    assert table.isin("c", named).tolist() == [level in named for level in levels]


def test_a_categorical_type_declares_levels_that_no_row_has():
    assert column(pd.Categorical(["b", None], ["c", "b"])).declared("c") == ("b", "c")
    assert column(pl.Series(["b"], dtype=pl.Enum(["c", "b"]))).declared("c") == ("b", "c")
    assert column(["b"]).declared("c") == ()

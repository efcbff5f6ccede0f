"""Fitting and applying the encoder, and the matrix that it gives."""

import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cslmodel._data import ENCODER as CODEC
from cslmodel._data import Encoder, as_table
from cslmodel._data.suspect_columns import MOST_LEVELS
from cslmodel._errors import CslWarning, DataError
from cslmodel.datasets import adult

pytestmark = pytest.mark.filterwarnings("error")

TRAIN = {"age": [20, 40, 20, 40], "sex": ["F", "M", "M", "F"], "owner": [True, False, True, True]}
ENCODER = Encoder.fit(as_table(TRAIN))


def encoded(data, **options):
    table = as_table(data)
    return Encoder.fit(table, **options).encode(table)


def test_adult_agrees_with_scikit_learn():
    train, test = adult()
    encoder = Encoder.fit(as_table(train), exclude=("income",))
    parts = []
    for name in train.columns.drop("income"):
        peer = StandardScaler() if train[name].dtype == np.int64 else OneHotEncoder(sparse_output=False)
        parts.append(peer.fit(train[[name]]).transform(test[[name]][:2000]))
    assert encoder.width == 107
    np.testing.assert_allclose(encoder.encode(as_table(test[:2000])).dense(), np.hstack(parts), atol=1e-12)


def test_columns_go_by_name_and_others_are_ignored():
    shuffled = {"note": [None], "owner": [1], "sex": ["M"], "age": [50.0]}
    assert ENCODER.encode(as_table(shuffled)).dense().tolist() == [[2, 0, 1, 1]]


def test_listed_columns_keep_their_order_and_may_stay_unscaled():
    design = encoded(TRAIN, columns=("sex", "age"), standardize=False)
    assert design.dense()[:2].tolist() == [[1, 0, 20], [0, 1, 40]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ("Sex",)}, "no column 'Sex'. Did you mean 'sex'"),
        ({"columns": ("aeg",)}, "no column 'aeg'"),
        ({"columns": ("age", "age")}, "more than once"),
        ({"exclude": tuple(TRAIN)}, "no column left"),
    ],
)
def test_a_bad_choice_of_columns_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        encoded(TRAIN, **options)


def test_a_slice_learns_nothing_from_the_other_rows():
    table = as_table({"age": [20, 40, 9000], "sex": ["F", "M", "X"]})
    encoder = Encoder.fit(table.take([0, 1]))
    assert encoder == Encoder.fit(as_table({"age": [20, 40], "sex": ["F", "M"]}))
    encoder.encode(table.take([0, 1]))  # and does not warn about them


def test_a_categorical_type_makes_numbers_labels():
    encoder = Encoder.fit(as_table({"zip": pd.Categorical([75, 13, 75])}))
    assert encoder.names == ("zip=13", "zip=75")
    assert encoder.encode(as_table({"zip": [75.0]})).dense().tolist() == [[0, 1]]


def test_array_columns_are_flattened_and_scaled_cell_by_cell():
    images = np.random.default_rng(0).integers(0, 256, (50, 2, 3), np.uint8)
    table = as_table({"image": images})
    encoder = Encoder.fit(table)
    assert encoder.names[4] == "image[1, 1]"
    expected = StandardScaler().fit_transform(images.reshape(50, 6).astype(float))
    np.testing.assert_allclose(encoder.encode(table).dense(), expected, atol=1e-13)


@pytest.mark.parametrize(
    "values", [[7] * 9, [0.1] * 9, [1e300] * 9, [0.3, 0.1 + 0.2] * 5, np.float32([0.1] * 9)]
)
def test_a_constant_column_encodes_as_zeros(values):
    assert np.abs(encoded({"c": values}).dense()).max() < 1e-15


def test_a_huge_mean_costs_no_accuracy():
    steps = np.random.default_rng(0).integers(0, 1000, 500) / 1024  # exact beside 2**40
    design = encoded({"time": 2.0**40 + steps})
    scores = design @ np.array([3.0])
    np.testing.assert_allclose(scores - scores[0], 3 * (steps - steps[0]) / steps.std(), atol=1e-12)


@pytest.mark.parametrize("standardize", [True, False])
def test_an_infinite_cell_in_a_block_is_found_among_holes(standardize):
    values = np.ones((5, 3))
    values[3, 1], values[1, :2] = np.inf, np.nan
    with pytest.raises(DataError, match=r"'b' has an infinite value.* in row 3"):
        encoded(pd.DataFrame(values, columns=list("abc")), standardize=standardize)


def test_values_whose_squares_overflow_are_refused():
    with pytest.raises(DataError, match="'c' has values too large"):
        encoded({"c": [1e200, -1e200]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[
            (text, "numbers as text")
            for text in ["7", "1,5", "1,234.50", "1.234,50", "1 234", "1'234", "1,23,456", "1.234.567", "12%"]
        ],
        *[
            (text, "numbers as text")
            for text in ["$5", "5 €", "(12.5)", "\u22123", "1e-3", " 4 ", "?", "n/a", "-"]
        ],
    ],
)
def test_numbers_held_as_text_are_refused(text, message):
    with pytest.raises(DataError, match=f"'c' holds {message}.*to_numeric"):
        encoded({"c": ["1", "2.5", text] * 10})


def test_postcodes_may_be_numbers_or_labels_and_get_both_remedies():
    with pytest.raises(DataError, match=r"to_numeric.*categorical type"):
        encoded({"c": ["02139", "10001"] * 5})


def test_the_message_shows_the_value_that_made_a_column_text():
    with pytest.raises(DataError, match="'see note' in row 40"):
        encoded({"c": [*map(str, range(20)), *map(str, range(20)), "see note"]})
    with pytest.raises(DataError, match="'0 kg' in row 0"):
        encoded({"c": [f"{n} kg" for n in range(20)] * 2})


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-02",
        "01/02/2024",
        "1.2.2024",
        "2024-01-02T10:30:00Z",
        "2 Jan 2024",
        "January 2, 2024",
        "10:30:15",
        "2024-01",
    ],
)
def test_dates_held_as_text_are_refused(text):
    with pytest.raises(DataError, match=f"'c' holds dates or times as text, such as '{text}'"):
        encoded({"c": [text] * 3})


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3+"],
        ["10-19", "20-29"],
        ["<=50K", ">50K"],
        ["1st", "9th", "11th"],
        ["36 months", "60 months"],
        ["Jan", "May"],
        ["1.2.3", "1.10.0"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["2010-11", "2011-12"],
        ["06:00", "14:00"],
        ["None", "?", "NA"],
    ],
)
def test_labels_with_digits_are_not_taken_for_numbers(levels):
    assert encoded({"c": levels * 2}).shape[1] == len(levels)


@pytest.mark.parametrize("levels", [["02139", "10001"], ["2024-01-02"], [f"name {n}" for n in range(50)]])
def test_a_categorical_type_overrules_the_guesses(levels):
    assert encoded({"c": pd.Categorical(levels)}, columns=("c",)).shape[1] == len(levels)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("customer", [f"C-{n:05}" for n in range(50)]),
        ("customer", pd.Categorical([f"C-{n:05}" for n in range(50)])),
        ("id", range(50)),
        ("Unnamed: 0", range(50)),
        ("customer_id", np.arange(50) * 37 % 101),
        ("PassengerId", np.arange(50.0)),
    ],
)
def test_an_identifier_is_refused_until_it_is_excluded(name, values):
    data = {name: values, "paid": np.arange(50) ** 2}
    with pytest.raises(DataError, match=f"'{name}' looks like an identifier.*exclude"):
        encoded(data)
    assert encoded(data, exclude=(name,)).shape == (50, 1)


def test_a_row_counter_warns_unless_it_is_listed():
    data = {"n": range(1, 201), "x": np.ones(200)}
    with pytest.warns(CslWarning, match="'n' counts the rows"):
        encoded(data)
    encoded(data, columns=("n", "x"))


def test_a_label_that_came_twice_in_the_file_cannot_become_a_feature():
    frame = pd.read_csv(io.StringIO("x,y,y\n1,a,a\n2,b,b\n"))
    with pytest.raises(DataError, match=r"'y.1' looks like a second 'y'"):
        encoded(frame, exclude=("y",))


def test_thousands_of_levels_stay_sparse():
    towns = np.random.default_rng(0).integers(0, 5000, 10_000)
    matrix = encoded({"town": pd.Categorical([f"town {n:04}" for n in towns])}).sparse()
    assert matrix.nnz == 10_000
    np.testing.assert_array_equal(matrix.indices, np.unique(towns, return_inverse=True)[1])


def test_too_many_levels_are_refused():
    with pytest.raises(DataError, match=r"100,001 levels.* at most 100,000"):
        encoded({"c": pd.Categorical(np.arange(MOST_LEVELS + 1))})


def test_an_unseen_level_is_the_average_level_with_one_warning_for_the_table():
    table = as_table({"age": [30] * 4, "sex": ["X", "F", "X", "Y"], "owner": [False] * 4})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = [ENCODER.encode(table.take([row])).dense()[0, 1:3].tolist() for row in range(4)]
    assert rows == [[0.5, 0.5], [1, 0], [0.5, 0.5], [0.5, 0.5]]
    assert len(caught) == 1
    assert "in 3 of 4 rows: 'X', 'Y'" in str(caught[0].message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sex": [" f"]}, "'f' where 'F' is expected"),
        ({"sex": [0]}, "'sex' holds 0, but its levels should be 'F', 'M'"),
        ({"age": ["30"]}, "held numbers in training, but now holds text, such as '30'"),
        ({"age": [[1, 2]]}, r"now has shape \(2,\)"),
        ({"age": [np.inf]}, "infinite value"),
        ({"owner": ["True"]}, "held booleans in training, but now holds text"),
        ({"owner": [2]}, "held booleans in training, but now holds 2"),
    ],
)
def test_a_column_that_changed_since_training_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        ENCODER.encode(as_table({"age": [30], "sex": ["F"], "owner": [True], **change}))


@pytest.mark.parametrize(
    "assigned",
    [
        {"sex": "M"},
        {"age": 35, "owner": False},
        {"sex": np.array(["M", "F", "F", "F"], object), "age": np.array([1.0, 2, 3, 4])},
        {"sex": np.array(["M", "F", "F", "F"])},
    ],
)
def test_assigning_is_editing_the_table_before_encoding(assigned):
    edited = pd.DataFrame(TRAIN).assign(**assigned)
    without = as_table({name: values for name, values in TRAIN.items() if name not in assigned})
    for table in (as_table(TRAIN), without):
        design = ENCODER.encode(table, assigned)
        np.testing.assert_array_equal(design.dense(), ENCODER.encode(as_table(edited)).dense())


@pytest.mark.parametrize("value", [0.5, np.array([1.0, 2, 3]), np.arange(9.0).reshape(3, 3)])
def test_an_array_column_takes_a_scalar_a_row_or_all_rows(value):
    table = as_table({"x": np.eye(3)})
    design = Encoder.fit(table, standardize=False).encode(table, {"x": value})
    np.testing.assert_array_equal(design.dense(), np.broadcast_to(value, (3, 3)))


@pytest.mark.parametrize(
    ("assigned", "message"),
    [
        ({"sex": "m"}, "cannot assign 'm' to column 'sex'.*Did you mean 'M'"),
        ({"sex": np.array(["F", "M", "X", "F"])}, "cannot assign 'X'"),
        ({"age": "old"}, "cannot assign 'old' to column 'age', which holds numbers"),
        ({"age": np.nan}, "missing value"),
        ({"age": np.ones(3)}, "3 values .* 4 rows"),
    ],
)
def test_a_bad_assignment_is_refused(assigned, message):
    with pytest.raises(DataError, match=message):
        ENCODER.encode(as_table(TRAIN), assigned)


def test_only_a_column_of_single_numbers_takes_a_computed_number():
    encoder = Encoder.fit(as_table(TRAIN), ("sex", "age"))
    ((feature, place),) = encoder.reading("age")
    assert (feature.encode(np.array([[50.0]])), place) == (2, slice(2, 3))
    with pytest.raises(DataError, match="holds labels"):
        encoder.check_single_numbers("sex", "it will not do")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("columns", [None, (5, 0, 1, 4), (0, 2, 4)])
def test_a_frames_floats_are_viewed_and_not_copied(order, columns):
    values = np.asarray(np.random.default_rng(0).normal(3, 2, (70_000, 6)), order=order)
    design = encoded(pd.DataFrame(values, copy=False), columns=columns)
    assert all(np.shares_memory(block.values, values) for block in design.numeric)
    assert columns or len(design.numeric) == 1
    chosen = values[:, columns or slice(None)]
    expected = (chosen - chosen.mean(axis=0)) / chosen.std(axis=0)
    assert np.abs(design.dense() - expected).max() < 1e-11


def test_every_form_of_the_design_is_the_same_matrix():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=40), "t": rng.choice(list("xyz"), 40), "b": rng.normal(1e6, 1, 40)}
    )
    frame = frame.assign(k=rng.integers(0, 5, 40), v=list(rng.random((40, 2), np.float32)), u=frame["a"] > 0)
    encoder = Encoder.fit(as_table(frame[frame["t"] != "y"]))
    with pytest.warns(CslWarning, match="'y'"):
        design = encoder.encode(as_table(frame), {"k": 3})
    dense = design.dense()
    assert design.sparse().has_canonical_format
    np.testing.assert_array_equal(design.sparse().toarray(), dense)
    np.testing.assert_array_equal(design.dense(np.float32), dense.astype(np.float32))
    for weights in (rng.normal(size=8), rng.normal(size=(8, 3)), rng.normal(size=(8, 16))):
        np.testing.assert_allclose(design @ weights, dense @ weights, atol=1e-13)
    for rows in (slice(3, 20, 2), np.array([7, 7, 1]), slice(0)):
        np.testing.assert_array_equal(design.take(rows).dense(), dense[rows])
        np.testing.assert_allclose(design.take(rows) @ np.ones(8), dense[rows].sum(axis=1), atol=1e-13)


def test_json_round_trip_is_exact():
    rng = np.random.default_rng(0)
    table = as_table({**TRAIN, 7: rng.normal(size=(4, 2, 2)), "k": pd.Categorical([1, 2.5, 1, 1])})
    encoder = Encoder.fit(table)
    loaded = CODEC.loads(CODEC.dumps(encoder))
    assert (loaded, loaded.names) == (encoder, encoder.names)


@pytest.mark.parametrize("junk", [None, -1.5, 10**400, float("nan"), [], [[]], {}, [0], ["a", "a"], [1, "a"]])
def test_damaged_json_is_refused_or_still_a_sound_encoder(junk):
    for saved in (junk, {"features": junk}, {"features": [junk]}):
        with pytest.raises(DataError, match="damaged"):
            CODEC.loads(json.dumps(saved))
    for index, feature in enumerate(json.loads(CODEC.dumps(ENCODER))["features"]):
        for key in feature:
            saved = json.loads(CODEC.dumps(ENCODER))
            saved["features"][index][key] = junk
            try:
                loaded = CODEC.loads(json.dumps(saved))
            except DataError:
                continue
            assert len(loaded.names) == loaded.width
            assert all(min(each.scale) > 0 for each in loaded.features[::2])

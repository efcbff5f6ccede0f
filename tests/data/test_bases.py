"""Splines and random Fourier features, against SciPy's splines and the kernel itself."""

import json
import zipfile

import numpy as np
import pytest
import torch
from scipy.interpolate import make_lsq_spline
from scipy.spatial.distance import cdist

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel._data import Encoder, as_table

D, f = csl.Distribution(), csl.Linear()
RNG = np.random.default_rng(0)
X = np.sort(RNG.lognormal(10, 1, 500))
TABLE = {"x": X, "y": np.sin(2 * np.log(X)) + RNG.normal(0, 0.1, 500)}


def fitted(basis, table=TABLE, ridge=0, **options):
    score = f(D.features(exclude=["y"], basis=basis, **options))
    loss = E[(score - D["y"]) ** 2] + ridge * csl.sum_squares(f.weights)
    return Problem(Minimize(loss), predict=score).solve(table)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_saved_spline_is_scipys_on_knots_that_are_no_rows_value(standardize, tmp_path):
    solution = fitted(csl.Splines(knots=6), standardize=standardize)
    solution.save(tmp_path / "model.csl")
    with zipfile.ZipFile(tmp_path / "model.csl") as file:
        ((_, encoder),) = json.loads(file.read("solution.json"))["training"]["encoders"]
    (knots,) = encoder["features"][0]["knots"]
    assert len(knots) == 6 and all(knot == float(f"{knot:.2g}") for knot in knots)
    assert knots[0] < X.min() and X.max() < knots[-1]
    np.testing.assert_allclose([np.mean(X < knot) for knot in knots], np.linspace(0, 1, 6), atol=0.03)
    peer = make_lsq_spline(X, TABLE["y"], np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3])
    new = np.array([-1e9, 1e3, 2e4, 1e5, 1e9])
    assert solution.status == "optimal"
    found = csl.load(tmp_path / "model.csl").predict({"x": new})
    np.testing.assert_allclose(found, peer(new.clip(knots[0], knots[-1])), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "values",
    [
        X,
        np.arange(500) % 6,
        1990 + np.arange(500) % 25,
        X * (np.arange(500) % 9 == 0),
        1e12 + X,
        np.r_[X[:-1], 1e15],
        X[:12],
    ],
    ids=["skewed", "few", "years", "zeros", "offset", "wild", "short"],
)
def test_each_spline_rises_from_0_to_1_and_none_is_redundant(values):
    encoder = Encoder.fit(as_table({"x": values}), ["x"], basis=csl.Splines())
    grid = np.r_[-1e17, np.sort(values), 1e17]
    matrix = encoder.encode(as_table({"x": grid})).dense()
    assert encoder.monotone("x") == list(range(encoder.width)) and encoder.width >= 3
    assert np.diff(matrix, axis=0).min() > -1e-12
    np.testing.assert_allclose(matrix[[0, -1]].T, [[0, 1]] * encoder.width, atol=1e-12)
    assert np.linalg.matrix_rank(np.c_[matrix, np.ones(len(grid))]) == encoder.width + 1


def test_other_columns_stay_as_they_are_and_holes_keep_their_flag():
    table = {
        "x": np.where(X > 1e5, np.nan, X),
        "owner": X > 2e4,
        "kids": np.arange(500) % 3,
        "town": ["a", "b"] * 250,
    }
    encoder = Encoder.fit(as_table(table | {"pair": np.c_[X, X > 2e4]}), basis=csl.Splines(2))
    curve = [f" spline {index}" for index in (1, 2, 3)]
    assert encoder.names == (
        *("x" + each for each in curve), "x is missing", "owner", "kids", "town=a", "town=b",
        *("pair[0]" + each for each in curve), "pair[1]",
    )  # fmt: skip
    assert (encoder.positions("x"), encoder.monotone("x"), encoder.is_adaptive) == (
        [0, 1, 2, 3],
        [0, 1, 2],
        True,
    )


@pytest.mark.parametrize("basis", [csl.Splines(), csl.RandomFourier(20)])
def test_assigning_and_tensors_encode_as_an_edited_table_does(basis):
    table = {"x": X, "z": RNG.normal(size=500)}
    encoder = Encoder.fit(as_table(table), basis=basis)
    expected = encoder.encode(as_table(table | {"x": np.full(500, 3e4)})).dense()
    np.testing.assert_allclose(encoder.encode(as_table(table), {"x": 3e4}).dense(), expected, atol=1e-12)
    tensors = {"x": torch.full((500, 1), 3e4), "z": torch.tensor(table["z"][:, None])}
    found = torch.hstack([each.substitute(tensors, None) for each in encoder.features])
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_waves_estimate_a_gaussian_kernel():
    table = as_table({"x": RNG.normal(size=(40, 3))})
    encoder = Encoder.fit(table, basis=csl.RandomFourier(20_000))
    x, waves = np.hsplit(encoder.encode(table).dense(), [3])
    distances = cdist(x, x)
    kernel = np.exp(-0.5 * (distances / np.median(distances[distances > 0])) ** 2)
    np.testing.assert_allclose(waves @ waves.T, kernel, atol=0.04)


def test_waves_learn_an_interaction_and_come_back_from_a_file(tmp_path):
    a, b = RNG.normal(size=(2, 900))
    train, new = (
        {"a": a[rows], "b": b[rows], "y": np.tanh(a * b)[rows]} for rows in np.split(np.arange(900), [600])
    )
    solution = fitted(csl.RandomFourier(100), train, ridge=1e-5)
    assert solution.status == "optimal"
    assert np.mean((solution.predict(new) - new["y"]) ** 2) < 0.1 * new["y"].var()
    solution.save(tmp_path / "model.csl")
    np.testing.assert_array_equal(csl.load(tmp_path / "model.csl").predict(new), solution.predict(new))


def test_the_waves_of_saved_files_do_not_change():
    table = as_table({"x": [0.0, 1.0]})
    found = Encoder.fit(table, basis=csl.RandomFourier(2, bandwidth=1, seed=3)).encode(table).dense()
    np.testing.assert_allclose(found[1], [1.0, -0.35325933, -0.60112479], atol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: csl.Splines(1),
        lambda: csl.Splines([1, 2]),
        lambda: csl.RandomFourier(0),
        lambda: csl.RandomFourier(bandwidth=-1),
        lambda: D.features(basis="splines"),
        lambda: D.features(basis=csl.Splines),
    ],
)
def test_a_bad_basis_is_refused(make):
    with pytest.raises(csl.ModelingError, match=r"^(knots|width|bandwidth|basis) is "):
        make()

"""Files that a release wrote. If one of these fails, mend the reader: never write the files again."""

import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from golden import recipes

import cslmodel as csl
from cslmodel._results.storage.operations import OPERATIONS

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

NAMES = {
    1: ("linear", "network", "user_code"),
    2: ("linear", "network", "user_code", "units", "trees", "raw"),
}
FOLDERS = {number: Path(__file__).parent / f"format_{number}" for number in NAMES}
EXPECTED = {number: json.loads((FOLDERS[number] / "expected.json").read_text()) for number in NAMES}

every_format = pytest.mark.parametrize("number", NAMES)
every_file = pytest.mark.parametrize(("number", "name"), [(n, name) for n in NAMES for name in NAMES[n]])


def opened(path):
    return csl.load(
        path, modules={"user_code": recipes.code(), "raw": {"frozen": recipes.seniority}}.get(path.stem)
    )


def document(number, name):
    with zipfile.ZipFile(FOLDERS[number] / f"{name}.csl") as archive:
        return json.loads(archive.read("solution.json"))


def rows(number, name, which):
    return (EXPECTED[number]["households"] if name == "units" else EXPECTED[number])[which]


@every_file
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_an_old_file_means_what_it_meant(number, name, is_saved_again, tmp_path):
    solution, expected = opened(FOLDERS[number] / f"{name}.csl"), EXPECTED[number][name]
    if is_saved_again:
        solution.save(tmp_path / f"{name}.csl")
        solution = opened(tmp_path / f"{name}.csl")
    new = rows(number, name, "new")
    table = recipes.untidy(new) if name == "raw" else new
    tolerance = 1e-5 if name == "user_code" else 1e-9  # that module computes in float32
    assert document(number, name)["format"] == number
    assert (solution.status, solution.value) == (expected["status"], expected["value"])
    assert (None if solution.certificate is None else solution.certificate.to_dict()) == expected[
        "certificate"
    ]
    np.testing.assert_allclose(solution.predict(table), expected["predictions"], atol=tolerance)
    for row, values in recipes.measurements(solution, recipes.data_for(name, new)).items():
        # A better attack may find a little more within the radius.
        margin = 1e-3 if row == "attack" else tolerance
        np.testing.assert_allclose(values, expected["measurements"][row], atol=margin, err_msg=row)
    with pytest.raises(csl.DataError, match="cannot vouch"):
        solution.certify(recipes.data_for(name, rows(number, name, "training")))


@every_format
def test_an_old_file_certifies_new_rows_and_has_bounds(number):
    solution, expected = opened(FOLDERS[number] / "linear.csl"), EXPECTED[number]
    flagged, rich = np.array(expected["linear"]["predictions"]) > 0.5, np.array(expected["new"]["rich"])
    assert solution.certificate.verdict == "holds"
    assert solution.certify(expected["new"])["false positives"].estimate == pytest.approx(
        flagged[~rich].mean()
    )
    bounds = solution.bounds(loss_bound=20)["loss"]
    assert bounds.estimate == pytest.approx(
        solution.bounds(expected["training"], loss_bound=20)["loss"].estimate
    )


def test_format_1_opens_with_what_format_2_withholds():
    saved, solution = document(1, "network")["training"], opened(FOLDERS[1] / "network.csl")
    assert solution.multipliers["every row"].shape == (80,)
    extremes = {each.extremes for each in solution._trained.statistics.values()}
    assert extremes == {tuple(summary["extremes"]) for _, summary in saved["statistics"]}
    assert solution._trained.memory.levels == {name: tuple(levels) for name, levels in saved["levels"]}


def test_format_2_knows_its_code():
    with pytest.warns(csl.CslWarning, match="halved.*computes something else"):
        csl.load(FOLDERS[2] / "user_code.csl", modules={"halved": lambda x: x / 3})
    with warnings.catch_warnings(action="error"):
        opened(FOLDERS[2] / "user_code.csl")


@every_file
def test_an_old_file_can_be_shown_and_saved_again(number, name, tmp_path):
    solution = csl.load(FOLDERS[number] / f"{name}.csl")
    solution.report(tmp_path / "page.html")
    solution.save(tmp_path / "again.csl")
    assert repr(csl.load(tmp_path / "again.csl")) == repr(solution)


@pytest.mark.parametrize(("number", "count"), [(1, 60), (2, 79)])
def test_the_files_hold_every_operation_of_their_format(number, count):
    held = {entry["op"] for name in NAMES[number] for entry in document(number, name)["nodes"]}
    assert len(held) == count
    assert held <= set(OPERATIONS.tags.values())


@every_format
def test_the_format_can_be_read_without_the_package(number):
    saved, new = document(number, "linear"), EXPECTED[number]["new"]
    ((_, encoder),) = saved["training"]["encoders"]
    columns = []
    for feature in encoder["features"]:
        values = np.array(new[feature["column"]])
        if feature["kind"] == "levels":
            columns += [values == level for level in feature["levels"]]
        else:
            columns.append((values - feature["mean"][0]) / feature["scale"][0])
    layers = dict(saved["parameters"])["model"]
    score = np.array(layers["weights"][0]["float64"]) @ np.array(columns) + layers["biases"][0]["float64"][0]
    np.testing.assert_allclose(
        1 / (1 + np.exp(-score)), EXPECTED[number]["linear"]["predictions"], atol=1e-12
    )

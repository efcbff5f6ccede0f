import copy
import dataclasses
import inspect
import io
import json
import math
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Mapping

import joblib
import numpy as np
import pytest
from golden import recipes

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem, _atoms
from cslmodel._compiler import simplify
from cslmodel._language import ops, row_statistics
from cslmodel._language.nodes import Node, constant, mean, mean_parts, node
from cslmodel._language.printing.text import describe
from cslmodel._results.redaction import redacted
from cslmodel._results.storage import archive
from cslmodel._results.storage import training as stored
from cslmodel._results.storage.operations import ARITIES, OPERATIONS

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D = csl.Distribution()


def plain(value):
    """Any record as nested lists that can be compared, whatever fields it gains."""
    if isinstance(value, Node):
        return describe(value, 2000)
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, value.tobytes()]
    if dataclasses.is_dataclass(value):
        return [(field.name, plain(getattr(value, field.name))) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return sorted(([plain(key), plain(item)] for key, item in value.items()), key=repr)
    if isinstance(value, frozenset):
        return sorted(map(plain, value))
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return repr(value.item() if isinstance(value, np.generic) else value)


def public(solution):
    return dataclasses.replace(solution, _trained=redacted(solution._trained))


def again(solution, path):
    solution.save(path)
    return csl.load(path)


def test_every_operation_has_a_tag_and_takes_its_arguments():
    def concrete(kind):
        found = (
            [kind] if kind not in (ops.Reads, ops.OfModel, ops.AcrossGroups, _atoms.Atom, _atoms.Op) else []
        )
        return found + [each for sub in kind.__subclasses__() for each in concrete(sub)]

    ours = {kind for kind in concrete(_atoms.Op) if kind.__module__.startswith("cslmodel.")}
    ours -= {_atoms.Nonnegative, _atoms.Quadratic, ops.InGroup}  # only the compiler makes these
    ours -= {row_statistics.OverRows, row_statistics.Inf}  # and these are bases
    assert {kind for kind in ours if not kind.__name__.startswith("_")} <= OPERATIONS.tags.keys()
    assert len(set(OPERATIONS.tags.values())) == len(ARITIES)
    for kind, (fewest, most) in ARITIES.items():
        if issubclass(kind, _atoms.Atom) and most < math.inf:
            assert len(inspect.signature(kind.value).parameters) - 1 == fewest, kind


@pytest.mark.parametrize("name", ["linear", "network"])
def test_the_whole_record_comes_back(name, request, path):
    solution = request.getfixturevalue(name)
    loaded = again(solution, path)
    assert plain(loaded) == plain(public(solution))
    loaded.save(second := path.with_name("second"))
    assert second.read_bytes() == path.read_bytes()


def test_a_loaded_solution_does_all_that_the_first_did(linear, training, holdout, path):
    loaded = again(linear, path)
    assert loaded.certify(holdout) == linear.certify(holdout)
    assert loaded.bounds(nu=0.01, loss_bound=20) == linear.bounds(nu=0.01, loss_bound=20)
    assert loaded.coefficients("model") == linear.coefficients("model")
    score = csl.Linear()(D.features(exclude=["rich"]))  # models are matched by name
    assert loaded.evaluate(P[score > 0].by(D["town"]), holdout) == linear.evaluate(
        P[score > 0].by(D["town"]), holdout
    )
    assert recipes.linear().solve(training, warm_start=loaded).status == "feasible"
    with pytest.raises(csl.DataError, match="same rows"):
        loaded.certify(training)


def test_a_new_process_predicts_identically_without_torch_or_cvxpy(linear, network, holdout, tmp_path):
    linear.save(tmp_path / "linear")
    network.save(tmp_path / "network")
    script = """
import json, sys, cslmodel
rows = json.load(sys.stdin)
solutions = [cslmodel.load(name) for name in ("linear", "network")]
found = [each.predict(rows).tolist() for each in solutions]
print(json.dumps([found, [name for name in ("torch", "cvxpy", "sympy", "matplotlib") if name in sys.modules]]))
"""
    run = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(holdout),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == [[each.predict(holdout).tolist() for each in (linear, network)], []]


def test_the_file_holds_no_training_row(path):
    rng = np.random.default_rng(0)
    sizes = []
    for rows in (200, 20_000):
        data = {
            "x": rng.normal(size=rows),
            "y": rng.normal(size=rows),
            "name": [f"client {n}" for n in range(rows)],
        }
        Problem(Minimize(E[(csl.Linear()(D.features(["x"])) - D["y"]) ** 2])).solve(data).save(path)
        content = path.read_bytes()
        sizes.append(len(content))
        for value in (*data["x"][:200], *data["y"][:200]):
            assert value.tobytes() not in content
            assert repr(float(value)).encode() not in content
        assert b"client" not in content
    assert sizes[1] - sizes[0] < 20_000 / 2  # a few bits a row, by which certify knows them


def test_members_are_strict_json_and_plain_npy(path):
    t = csl.Variable("t", 20)
    solution = Problem(Minimize(csl.sum_squares(t - csl.constant(np.arange(20))))).solve()
    solution.save(path)
    with zipfile.ZipFile(path) as file:
        document, *arrays = file.namelist()
        assert json.loads(file.read(document), parse_constant=pytest.fail)["format"] == 2
        loaded = [np.load(io.BytesIO(file.read(name)), allow_pickle=False) for name in arrays]
    assert any(np.array_equal(array, solution.evaluate(t)) for array in loaded)


def test_odd_names_levels_and_numbers_survive(path):
    rng = np.random.default_rng(0)
    data = {
        0: rng.normal(size=60),
        "b": [True, False] * 30,
        "é\udc80": [1.5, 2.5, -3.0] * 20,
        "k": ["inf", "∞", "a,b"] * 20,
    }
    score = csl.Linear(name="モデル")(D.features([0]))
    floor = E[csl.clip(score, 0, None)].by(D["b"], D["é\udc80"], D["k"]) <= 5
    solution = Problem(Minimize(E[(score - 1) ** 2]), {'\n"': floor}, predict=score).solve(data, seed=2**70)
    odd = dataclasses.replace(
        solution._trained, value=math.nan, history=({"objective": -math.inf, "phase": ["a", None]},)
    )
    solution = csl.Solution(odd)
    assert plain(again(solution, path)) == plain(public(solution))


def test_a_long_sum_that_many_constraints_share_is_saved_and_pickled(crowded, path):
    trained = crowded._trained
    objective = trained.statement.objective
    for index in range(3000):
        objective = node(_atoms.Add(), objective, constant(index))
    shared = {
        name: dataclasses.replace(each, left=objective)
        for name, each in trained.statement.constraints.items()
    }
    statement = dataclasses.replace(trained.statement, objective=objective, constraints=shared)
    solution = csl.Solution(dataclasses.replace(trained, statement=statement))
    pickled = pickle.dumps(solution)
    assert len(pickled) < 1_500_000  # not a copy of the sum for each constraint
    for other in (again(solution, path), pickle.loads(pickled)):
        assert other.evaluate(csl.Expr(other._trained.statement.objective)) == pytest.approx(
            4 + sum(range(3000))
        )


def test_a_long_history_is_thinned_and_keeps_its_ends(linear, path, monkeypatch):
    monkeypatch.setattr(stored, "MAX_HISTORY_NUMBERS", 10)
    history = tuple({"step": step, "objective": 1.0} for step in range(101))
    loaded = again(csl.Solution(dataclasses.replace(linear._trained, history=history)), path)
    assert [entry["step"] for entry in loaded.history] == [0, 25, 50, 75, 100]


class TestALaterSimplification:
    @pytest.fixture
    def solution(self, training, path):
        score = csl.Linear()(D.features(["age"]))
        rate = 2 * P[csl.sigmoid(score) > 0.5].by(D["age"] * D["age"] > 2000) <= 3
        found = Problem(Minimize(E[csl.log(1 + csl.exp(-score * (2 * D["rich"] - 1)))]), [rate]).solve(
            training
        )
        found.save(path)
        return found

    def test_that_rewrites_other_nodes_loses_nothing(self, solution, holdout, path, monkeypatch):
        before, bounds = solution.certify(holdout), solution.bounds(loss_bound=20, d_vc=2)
        monkeypatch.setattr(simplify, "_simplest", lambda old, args: None)
        loaded = csl.load(path)
        assert loaded.certify(holdout)["c0"] == before["c0"]
        assert loaded.bounds(loss_bound=20, d_vc=2)["c0"].estimate == bounds["c0"].estimate
        (keys,) = loaded._trained.memory.groups
        assert describe(keys[0]) == "age * age > 2000"

    def test_that_makes_new_means_still_certifies(self, solution, holdout, path, monkeypatch):
        def inward(old, args):
            if type(old.op) is _atoms.Multiply and isinstance(args[1].op, ops.Mean):
                value, *rest = mean_parts(args[1])
                return mean(node(old.op, args[0], value), *rest)
            return None

        before = solution.certify(holdout)["c0"]
        monkeypatch.setattr(simplify, "_simplest", inward)
        loaded = csl.load(path)
        after = loaded.certify(holdout)["c0"]
        assert (after.verdict, after.estimate) == (before.verdict, pytest.approx(before.estimate))
        with pytest.raises(csl.ModelingError, match="earlier release"):
            loaded.bounds(loss_bound=20)


class TestWriting:
    def test_a_failure_leaves_the_old_file_and_no_other(self, linear, network, path, monkeypatch):
        linear.save(path)
        before = path.read_bytes()

        def interrupted(file, *_):
            file.write(b"half")
            raise KeyboardInterrupt

        monkeypatch.setattr(archive, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            network.save(path)
        assert path.read_bytes() == before
        assert list(path.parent.iterdir()) == [path]

    def test_what_load_would_refuse_is_not_written(self, network, path, monkeypatch):
        monkeypatch.setattr(archive, "MAX_DOCUMENT_BYTES", 1000)
        with pytest.raises(csl.ModelingError, match=r"cannot be saved.*too large"):
            network.save(path)
        assert not list(path.parent.iterdir())

    @pytest.mark.skipif(sys.platform == "win32", reason="POSIX modes and links")
    def test_a_private_file_stays_private_and_a_link_stays_a_link(self, linear, path):
        path.touch(0o600)
        (link := path.with_name("current")).symlink_to(path)
        linear.save(link)
        assert link.is_symlink()
        assert path.stat().st_mode & 0o777 == 0o600
        assert csl.load(path).value == linear.value

    def test_bad_paths(self, linear, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"missing.model\.csl"):
            linear.save(tmp_path / "missing" / "model.csl")
        with pytest.raises(FileNotFoundError):
            csl.load(tmp_path / "missing")
        with pytest.raises(csl.ModelingError, match="folder"):
            linear.save(tmp_path)
        with pytest.raises(csl.DataError, match="folder"):
            csl.load(tmp_path)
        for call in (linear.save, csl.load, linear.report):
            with pytest.raises(csl.ModelingError, match="A path is text"):
                call(io.BytesIO())


@pytest.mark.parametrize("name", ["linear", "network"])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_or_a_pickle_is_the_same_solution(name, clone, request, holdout):
    solution = request.getfixturevalue(name)
    other = clone(solution)
    assert plain(other) == plain(solution)
    np.testing.assert_array_equal(other.predict(holdout), solution.predict(holdout))
    if name == "linear":
        assert other.bounds(loss_bound=20) == solution.bounds(loss_bound=20)


def test_joblib_carries_a_solution_to_another_process(linear, holdout):
    (report,) = joblib.Parallel(2)([joblib.delayed(linear.certify)(holdout)])
    assert report == linear.certify(holdout)

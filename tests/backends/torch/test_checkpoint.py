"""`Torch(checkpoint=...)`. Run as a script, this file is a solve that waits to be killed."""

import os
import random
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel.backends import Torch

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D = csl.Distribution()
x, y = D["x"], D["y"]


def table(seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(300, 3))
    return {"x": inputs, "y": inputs @ [1, -1, 0.5] + rng.normal(size=300)}


def network(seed=0, activation=nn.ReLU):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(
            nn.Linear(3, 8), nn.BatchNorm1d(8), activation(), nn.Dropout(0.1), nn.Linear(8, 1)
        )


def problem(net=None, limit=0.2, old=0):
    """With every kind of state: dropout, BatchNorm, noise, a rate and an `always`."""
    score = csl.Model(net or network())(x + 0.05 * D.noise(3))
    reference = csl.Model(network(old), name="old", trainable=False)(x)
    limits = [P[score > 1] <= limit, csl.always(score - reference <= 3)]
    return Problem(Minimize(E[(score - y) ** 2]), limits, predict=score)


def solve(path, *, of=None, data=None, backend=None, **options):
    backend = Torch(**{"epochs": 16, "batch_size": 45, "checkpoint": path} | (backend or {}))
    return (of or problem()).solve(data or table(), backend=backend, **options)


def assert_same(one, other):
    assert (one.status, one.value, one.history) == (other.status, other.value, other.history)
    np.testing.assert_equal(one.multipliers, other.multipliers)
    torch.testing.assert_close(
        one.module("model").state_dict(), other.module("model").state_dict(), rtol=0, atol=0
    )


@pytest.fixture(scope="module")
def whole():
    return solve(None)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    solve(path := tmp_path_factory.mktemp("checkpoint") / "run.ckpt", callback=lambda _: True)
    return path.read_bytes()


def test_a_killed_solve_resumes_to_the_uninterrupted_result(tmp_path, whole):
    path, steps = tmp_path / "run.ckpt", []
    environment = os.environ | {"PYTHONPATH": str(Path(csl.__file__).parent.parent)}
    with subprocess.Popen([sys.executable, __file__, path], stdout=subprocess.PIPE, env=environment) as child:
        try:
            assert child.stdout.readline().strip() == b"halfway"
        finally:
            child.kill()
    path.with_name("run.ckpt.partial").write_bytes(b"what a kill in the middle of writing leaves")
    # Another start, as an unseeded network would have: the file's weights must replace it.
    resumed = solve(path, of=problem(network(1)), callback=lambda entry: steps.append(entry["step"]))
    assert_same(resumed, whole)
    assert steps[0] > whole.history[0]["step"]
    assert [each.name for each in tmp_path.iterdir()] == ["run.ckpt"]


@pytest.mark.parametrize("backend", [{}, {"optimizer": torch.optim.AdamW}], ids=["ours", "AdamW"])
def test_a_solve_resumes_from_any_round_and_from_its_end(tmp_path, backend):
    path, steps = tmp_path / "run.ckpt", []
    for stop in (20, 70, 100):
        solve(path, backend=backend, callback=lambda entry, stop=stop: entry["step"] >= stop)
    expected = solve(None, backend=backend)
    assert_same(solve(path, backend=backend), expected)
    assert_same(solve(path, backend=backend, callback=steps.append), expected)
    assert steps == []


@pytest.mark.parametrize(
    ("what", "change"),
    [
        ("problem", lambda: {"of": problem(limit=0.2 + 1e-9)}),
        ("frozen model", lambda: {"of": problem(old=1)}),
        ("architecture", lambda: {"of": problem(network(activation=nn.Tanh))}),
        ("table", lambda: {"data": table(1)}),
        ("table", lambda: {"data": table() | {"y": table()["y"] + (np.arange(300) == 7)}}),
        ("table", lambda: {"data": {name: cells[::-1] for name, cells in table().items()}}),
        ("seed", lambda: {"seed": 1}),
        ("number of epochs", lambda: {"backend": {"epochs": 17}}),
        ("learning rate", lambda: {"backend": {"lr": 0.1}}),
        ("warm start", lambda: {"warm_start": solve(None, backend={"epochs": 1})}),
    ],
)
def test_another_run_is_refused_and_its_file_kept(tmp_path, started, what, change):
    (path := tmp_path / "run.ckpt").write_bytes(started)
    with pytest.raises(csl.BackendError, match=f"from a run with another {what}.*Delete it"):
        solve(path, **change())
    assert path.read_bytes() == started


class Scaled(nn.Module):
    def __init__(self, power=1, gain=1.0, drop=0.1, cut=False):
        super().__init__()
        self.layer, self.power, self.drop, self.cut = nn.Linear(3, 3), power, drop, cut
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, rows):
        hidden = nn.functional.dropout(self.layer(rows), self.drop, self.training) ** self.power
        return self.gain * (hidden[:, 0] + (hidden[:, 1].detach() if self.cut else hidden[:, 1]))


def coded(weight=1.0, cap=99.0, limit=1.0, penalty=1.0, frozen=1, edge=0.0, decay=0.0, **module):
    """A run with users' code in every place that it can be."""
    f, old = csl.Model(Scaled(**module)), csl.Model(Scaled(frozen), name="old", trainable=False)
    old.module.layer.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    loss = E[csl.apply(lambda s, t: weight * (s - t.clamp(max=cap)) ** 2, f(x), y)]
    limits = [
        E[f(x) - old(x)].given(csl.apply(lambda t: t - edge, y) > 0)
        <= E[csl.apply(lambda t: limit * t**2, y)]
    ]
    objective = Minimize(loss + csl.apply(lambda w: penalty * w.square().sum(), f.weights))
    optimizer = partial(torch.optim.AdamW, weight_decay=decay)
    return {"of": Problem(objective, limits), "backend": {"optimizer": optimizer}, "callback": lambda _: True}


@pytest.fixture(scope="module")
def started_with_code(tmp_path_factory):
    solve(path := tmp_path_factory.mktemp("checkpoint") / "run.ckpt", **coded())
    return path.read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        {"weight": 1.001},
        {"cap": np.sort(table()["y"])[-2]},  # one row differs
        {"limit": 1.01},
        {"penalty": 2.0},
        {"frozen": 3},
        {"edge": 0.1},
        {"decay": 0.1},
        {"power": 3},
        {"gain": 2.0},
        {"drop": 0.2},
        {"cut": True},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_code_is_refused(tmp_path, started_with_code, change):
    (path := tmp_path / "run.ckpt").write_bytes(started_with_code)
    with pytest.raises(csl.BackendError, match="from a run with another"):
        solve(path, **coded(**change))


def test_the_same_code_resumes(tmp_path, started_with_code):
    (path := tmp_path / "run.ckpt").write_bytes(started_with_code)
    assert len(solve(path, **coded()).history) == 2


def test_one_cell_of_a_memory_map_is_seen(tmp_path):
    np.save(tmp_path / "x.npy", table()["x"])
    cells, plain = np.load(tmp_path / "x.npy", "r+"), Problem(Minimize(E[(csl.Linear()(x) - y) ** 2]))
    again = partial(
        solve, tmp_path / "run.ckpt", of=plain, data=table() | {"x": cells}, backend={"epochs": 2}
    )
    assert again().value == again().value
    cells[123, 1] += 1e-3
    with pytest.raises(csl.BackendError, match="another table: the column 'x'"):
        again()


class Augmented:
    def __init__(self, noise, seed=0):
        self.noise, self.x, self.y = noise, table(seed)["x"][:60], table()["y"]

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return {"x": self.x[row] + 0.1 * self.noise(), "y": self.y[row]}


@pytest.mark.parametrize(
    "noise",
    [lambda: torch.randn(3).numpy(), np.random.randn, random.random, np.random.default_rng(0).normal],
    ids=["torch", "NumPy", "Python", "its own generator"],
)
def test_a_data_set_may_augment_but_not_change(tmp_path, noise):
    posed = Problem(Minimize(E[(csl.Model(network())(D.features(["x"])) - y) ** 2]))
    again = partial(solve, tmp_path / "run.ckpt", of=posed, backend={"epochs": 2})
    assert again(data=Augmented(noise)).history == again(data=Augmented(noise)).history
    with pytest.raises(csl.BackendError, match="another table"):
        again(data=Augmented(noise, seed=1))


def test_another_sampler_is_refused(tmp_path):
    def again(slope):
        def sampler(modules, rng):
            return {"x": (inputs := rng.normal(size=200)), "y": slope * inputs}

        posed = Problem(Minimize(E[(csl.Linear()(x) - y) ** 2]))
        return solve(tmp_path / "run.ckpt", of=posed, data=sampler, backend={"epochs": 3})

    assert again(1).history == again(1).history
    with pytest.raises(csl.BackendError, match="another sampler"):
        again(2)


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    """That release wrote the file for this problem, and was stopped after its first round."""
    (path := tmp_path / "run.ckpt").write_bytes(Path(__file__).with_name("first_release.ckpt").read_bytes())
    steps = []
    solution = solve(path, of=released(), callback=lambda entry: steps.append(entry["step"]))
    assert steps[0] > solution.history[0]["step"]
    assert solution.status == "feasible"


def released():
    score = csl.MLP([4])(D.features(["x"]))
    loss = csl.apply(lambda s, t: (s - t) ** 2, score, y)
    return Problem(Minimize(E[loss]), [P[score > 1] <= 0.2, csl.always(score <= 3)])


def test_a_damaged_or_foreign_file_is_refused(tmp_path, started):
    path, middle = tmp_path / "run.ckpt", len(started) // 2
    one_bit_off = started[:middle] + bytes([started[middle] ^ 1]) + started[middle + 1 :]
    torch.save(network().state_dict(), path)
    for content, fault in [
        (path.read_bytes(), "not a checkpoint"),
        (b"", "not a checkpoint"),
        (started[:middle], "damaged"),
        (one_bit_off, "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(csl.BackendError, match=fault):
            solve(path)
        assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "absent" / "run.ckpt", tmp_path / "file" / "run.ckpt"):
        with pytest.raises(csl.BackendError, match="cannot be written"):
            solve(path, callback=pytest.fail)


def _wait_halfway(entry):
    if entry["step"] >= 60:
        print("halfway", flush=True)
        time.sleep(300)


if __name__ == "__main__":
    solve(sys.argv[1], callback=_wait_halfway)

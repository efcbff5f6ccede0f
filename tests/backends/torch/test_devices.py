"""A training step never waits for its device, and never mixes two.

The meta device stands in for a GPU: its tensors have no values, so any attempt to read one back raises.
"""

import contextlib

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._workflows.solving import prepare
from cslmodel.backends import Torch
from cslmodel.backends._interface import Run
from cslmodel.backends._torch import defaults
from cslmodel.backends._torch.training import Training
from cslmodel.torch import Lagrangian

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
DEVICES = ["meta", pytest.param("cuda", marks=needs_cuda)]
aten = torch.ops.aten

D = csl.Distribution()
x, y, group = D["x"], D["y"] == 1, D["group"]
_rng = np.random.default_rng(0)
DATA = {
    "x": _rng.normal(size=(600, 4)),
    "group": _rng.integers(3, size=600),
    "class": _rng.integers(3, size=600),
}
DATA |= {"y": 1 * (DATA["x"].sum(1) + _rng.normal(size=600) > 0), "town": _rng.choice(["a", "b"], 600)}


def rates():
    score = csl.Model(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 1)))(x)
    limits = [
        csl.spread(P[score > 0].by(group)) <= 0.05,
        P[y].given(score > 0) >= 0.9,
        E[score].by(D["town"]) == 0,
    ]
    return Problem(Minimize(E[csl.cross_entropy(score, y)]), limits)


def counterfactual():
    f, old = csl.MLP([8]), csl.Model(nn.Linear(4, 1), name="old", trainable=False)
    score = f(D.features(["x", "town", "group"]))
    limits = [
        E[csl.kl_logits(score.assign({"town": "a"}), score.assign({"town": "b"}))] <= 1e-3,
        P[(score > 0) != (old(x) > 0)] <= 0.5,
        csl.norm(f.weights, 2) <= 10,
    ]
    return Problem(Minimize(E[csl.cross_entropy(score, y)]), limits)


def robust():
    scores = csl.MLP([8], 3)(x)
    loss = csl.cross_entropy(scores, D["class"])
    limits = [
        E[csl.worst_case(loss, over=x, radius=0.1, steps=2)] <= 1.2,
        P[csl.argmax(scores) != D["class"]].given(y) <= 0.6,
    ]
    return Problem(Minimize(E[loss]), limits)


def game():
    made, critic = csl.MLP([8], 4)(D.noise(2)), csl.MLP([8], name="critic")
    distance = csl.sup(E[csl.sigmoid(critic(x))] - E[csl.sigmoid(critic(made))], over=critic)
    return Problem(Minimize(distance), [E[made[0]] >= 0.5])


def every_row():
    score = csl.Linear()(x) + csl.Variable("t")
    return Problem(Minimize(E[csl.cross_entropy(score, y)]), [csl.always(score <= 2)])


PROBLEMS = [rates, counterfactual, robust, game, every_row]


class _StrictOperations(TorchDispatchMode):
    """What CUDA would refuse or wait for, and the meta device lets pass."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if func is aten._to_copy.default and kwargs.get("device", args[0].device) != args[0].device:
            assert kwargs.get("non_blocking"), "a blocking copy"
        elif func is aten.copy_.default and args[0].device != args[1].device and args[1].ndim:
            assert args[2:] == (True,), "a blocking copy"
        elif any(each.is_meta for each in tensors):
            assert all(each.is_meta or not each.ndim for each in tensors), f"{func} mixes devices"
            if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
                assert all(each is None or each.dtype != torch.bool for each in args[1]), "a mask as an index"
        return func(*args, **kwargs)


class _StrictConstructors(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            assert not result.is_meta, "a blocking copy"
        return result


@contextlib.contextmanager
def never_waiting(device):
    if device == "meta":
        with _StrictConstructors(), _StrictOperations():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "fault",
    [
        lambda t: t.sum().item(),
        lambda t: t.cpu(),
        lambda t: t.nonzero(),
        lambda t: t[t > 0],
        lambda t: t + torch.ones(3),
        lambda t: t.index_select(0, torch.tensor([0])),
        lambda t: torch.ones(3).to(t.device),
        lambda t: t.new_tensor([1.0]),
    ],
)
def test_the_guard_catches_each_kind_of_fault(device, fault):
    tensor = torch.ones(3, device=device)
    with pytest.raises((AssertionError, RuntimeError)), never_waiting(device):
        fault(tensor)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("moved", [False, True], ids=["host batch", "device batch"])
@pytest.mark.parametrize("build", PROBLEMS)
def test_lagrangian_steps_never_wait(build, moved, device):
    lagrangian = Lagrangian(build(), DATA).to(device)
    optimizer, index = torch.optim.SGD(lagrangian.parameters(), lr=0.01), torch.arange(64)
    batch = {name: cells[:64] for name, cells in DATA.items()}
    if moved:
        batch |= {name: torch.tensor(cells, device=device) for name, cells in batch.items() if name != "town"}
        index = index.to(device)
    # The first step, one with a pass in evaluation mode, a later calibration, and a mature one.
    for done in (0, 9, 32, 1001):
        lagrangian._stepper.done = done
        with never_waiting(device):
            lagrangian(batch, index=index).backward()
            optimizer.step()
            lagrangian.step()
    assert {each.device.type for each in lagrangian.buffers()} == {device}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("build", PROBLEMS)
def test_the_steps_of_solve_never_wait(build, device, monkeypatch):
    if device == "meta":  # setting up may read values, and these do
        monkeypatch.setattr(defaults, "_network_lr", lambda _: 0.01)
        monkeypatch.setattr("cslmodel.backends._torch.training.placed", lambda values, *_: values)
        monkeypatch.setattr(Training, "_units", lambda _: {})
        monkeypatch.setattr(Training, "_prices", lambda *_: np.ones(600))
    program, _ = prepare(build()._statement, DATA)
    chosen = torch.device(device) if device == "meta" else defaults.device(device)
    training = Training(program, Torch(batch_size=16), Run(), chosen)
    for done in (0, 9, 32, 71):
        training.stepper.done = done
        if build is every_row:
            training.batch(done)  # with an always, each epoch is dealt by the rows' multipliers
        with never_waiting(device):
            training.step()
    assert {each.device.type for each in (*training.tensors, *training.stepper.buffers())} == {device}


def test_the_multipliers_follow_a_network_that_was_moved_alone():
    lagrangian = Lagrangian(rates(), DATA)
    lagrangian.network("model").to("meta")
    assert lagrangian(DATA).is_meta


@needs_cuda
@pytest.mark.parametrize("build", [counterfactual, every_row])
def test_cuda_solves_as_the_cpu_does(build):
    problem = build()
    on_gpu, on_cpu = (problem.solve(DATA, backend=Torch(device=device)) for device in ("cuda", "cpu"))
    assert (on_gpu.status, on_gpu.value) == ("feasible", pytest.approx(on_cpu.value, rel=0.05))


@needs_cuda
def test_cuda_with_autocast_and_a_gradient_scaler():
    problem = Problem(Minimize(E[loss := csl.cross_entropy(csl.Linear()(x), y)]), [E[loss].given(y) <= 0.2])
    lagrangian, scaler = Lagrangian(problem, DATA).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(lagrangian.parameters(), lr=0.02)
    for _ in range(600):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            value = lagrangian(DATA)
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        lagrangian.step()
    assert lagrangian.solution(DATA, restore=True).value == pytest.approx(problem.solve(DATA).value, rel=0.03)


@pytest.mark.parametrize("device", ["cuda:99", "meta", "gpu"])
def test_a_device_that_solve_cannot_use_is_refused(device):
    with pytest.raises(csl.BackendError, match=device):
        every_row().solve(DATA, backend=Torch(device=device))

"""Devices as their documentation has them, on a stand-in whose tensors have values."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._models import devices
from cslmodel.torch import Lagrangian

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
D = csl.Distribution(independent=True)
_rng = np.random.default_rng(0)
DATA = {"x": _rng.normal(size=(60, 3, 2)).astype(np.float32), "y": _rng.integers(2, size=(60, 3))}


class Remote(Tensor):
    """It says that it is on the meta device, and keeps its values on the CPU."""

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device="meta"
        )

    def __init__(self, values):
        self.values_ = values

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("It is only used under LikeApple.")


class LikeApple(TorchDispatchMode):
    """It refuses float64 and operations that mix devices."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        places = {
            each.is_meta for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor) and each.ndim
        }
        assert len(places) < 2 or func is torch.ops.aten.copy_.default, f"{func} mixes devices"
        is_remote = any(isinstance(each, Remote) for each in tree_leaves(args))
        if kwargs.get("device") is not None:
            is_remote, kwargs["device"] = kwargs["device"].type == "meta", torch.device("cpu")
        plain = tree_map_only(Remote, lambda each: each.values_, (args, kwargs))
        result = func(*plain[0], **plain[1])
        if func._schema.is_mutable:
            return args[0] if result is not None else None
        return tree_map_only(Tensor, Remote, result) if is_remote else result


class Recurrent(nn.Module):
    """It refuses what cuDNN refuses."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.GRU(2, 2, 2, batch_first=True, dropout=0.5)

    def forward(self, x):
        states = self.layers(x)[0]
        if states.requires_grad and not self.layers.training:
            states.register_hook(
                lambda _: pytest.fail("cudnn RNN backward can only be called in training mode")
            )
        return states


def problem(net):
    scores, start = csl.Model(net)(D["x"]), csl.Model(net, name="start", trainable=False)(D["x"])
    first = csl.Linear(name="linear")(D["x"][0]) + csl.Variable("t")
    limits = [E[csl.mean(csl.kl_logits(scores, start))] <= 1e-3, P[first > 0] <= 0.3]
    loss = csl.mean(csl.cross_entropy(scores, D["y"])) + (first - 1) ** 2
    return Problem(Minimize(E[loss]), limits, predict=scores)


def trained(device):
    torch.manual_seed(0)
    lagrangian = Lagrangian(problem(nn.Linear(2, 2)), DATA).to(device)
    optimizer = torch.optim.SGD(lagrangian.parameters(), lr=0.02)
    for _ in range(11):
        optimizer.zero_grad()
        lagrangian({name: torch.from_numpy(each).to(device) for name, each in DATA.items()}).backward()
        optimizer.step()
        lagrangian.step()
    return lagrangian


def test_a_loop_runs_and_is_judged_on_a_device_without_float64(monkeypatch):
    monkeypatch.setattr(devices, "WITHOUT_FLOAT64", {"meta"})
    expected = trained("cpu")
    with LikeApple():
        lagrangian = trained("meta")
        solution = lagrangian.solution(DATA)
        assert solution._trained.parameters["model"].module.weight.is_meta
        assert {each.device.type for each in lagrangian.buffers()} == {"cpu"}
        assert lagrangian.multipliers == pytest.approx(expected.multipliers)
        for device in (None, "cpu"):
            np.testing.assert_allclose(
                solution.predict(DATA, device=device), expected.solution(DATA).predict(DATA), 1e-5
            )
        assert lagrangian.solution(DATA, restore=True).status == "feasible"


def test_a_recurrent_network_is_never_differentiated_in_evaluation_mode():
    net = Recurrent()
    scores = csl.Model(net)(D["x"])
    loss = csl.mean(csl.cross_entropy(scores, D["y"]))
    limits = [E[csl.worst_case(loss, over=D["x"], radius=0.1, steps=1)] <= 2, E[csl.mean(scores)] >= 0.4]
    solution = Problem(Minimize(E[loss]), limits).solve(DATA, backend=csl.backends.Torch(epochs=10))
    module = solution.module("model")
    with torch.no_grad():
        assert solution.evaluate(E[csl.mean(scores)], DATA) == pytest.approx(
            module(torch.tensor(DATA["x"])).mean()
        )
    assert (module.layers.dropout, module.layers.training) == (0.5, False)


def test_a_judgement_on_cuda_turns_tf32_off_and_back():
    before = torch.backends.cudnn.conv.fp32_precision
    with devices.full_precision(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
    assert torch.backends.cudnn.allow_tf32  # the older switch raises if the two are left at odds

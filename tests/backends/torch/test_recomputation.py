"""Activation checkpointing changes no gradient."""

import pytest
import torch
from torch import nn
from torch.utils import checkpoint as checkpointing
from torch.utils.checkpoint import checkpoint

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel.backends import Torch
from cslmodel.torch import Lagrangian

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
D = csl.Distribution()


class Net(nn.Module):
    """One checkpoint holds another, a functional dropout and a fused one."""

    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant
        self.first = nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.3), nn.Tanh())
        self.attention, self.last = nn.MultiheadAttention(4, 1, 0.3, batch_first=True), nn.Linear(8, 1)

    def run(self, function, x):
        return (
            function(x) if self.reentrant is None else checkpoint(function, x, use_reentrant=self.reentrant)
        )

    def body(self, x):
        tokens = nn.functional.dropout(self.run(self.first, x), 0.2, self.training).view(-1, 2, 4)
        return self.attention(tokens, tokens, tokens)[0].flatten(1)

    def forward(self, x):
        return self.last(self.run(self.body, x))


def posed(reentrant, calls):
    torch.manual_seed(0)
    data = {"a": torch.randn(64, 5), "b": torch.randn(64, 5), "y": torch.randint(2, (64,))}
    f = csl.Model(Net(reentrant))
    limited = csl.kl_logits(f(D["a"]), f(D["b"])) if calls == 2 else f(D["a"]) ** 2
    return Problem(Minimize(E[csl.cross_entropy(f(D["a"]), D["y"])]), [E[limited] <= 1e-3]), data


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_loop_gets_the_same_gradients(reentrant, calls):
    def gradients(reentrant):
        problem, data = posed(reentrant, calls)
        lagrangian = Lagrangian(problem, data)
        (lagrangian(data) + lagrangian(data)).backward()
        return [each.grad for each in lagrangian.parameters()]

    torch.testing.assert_close(gradients(reentrant), gradients(None), rtol=1e-5, atol=1e-8)
    assert issubclass(checkpointing.CheckpointFunction, torch.autograd.Function)


def test_solve_finds_the_same_weights():
    def weights(reentrant):
        problem, data = posed(reentrant, 2)
        solution = problem.solve(data, backend=Torch(epochs=12), callback=lambda entry: entry["step"] >= 12)
        return solution.module("model").state_dict()

    expected = weights(None)
    for reentrant in (False, True):
        torch.testing.assert_close(weights(reentrant), expected)

"""A step that overflows leaves the multipliers and the estimates as they were."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel.torch import Lagrangian

D = csl.Distribution()
_rng = np.random.default_rng(0)
DATA = {"x": _rng.normal(size=(128, 4))}
DATA["y"] = DATA["x"].sum(1) + _rng.logistic(size=128) > 1


class Loop:
    def __init__(self):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 1))
        score = csl.Model(self.net)(D["x"])
        loss = csl.cross_entropy(score, D["y"])
        limits = [csl.always(loss <= 0.7), E[loss].given(D["y"]) <= 0.3, P[D["y"]].given(score > 0) >= 0.9]
        self.lagrangian = Lagrangian(Problem(Minimize(E[loss]), limits), DATA)
        self.optimizer = torch.optim.Adam(self.lagrangian.parameters(), lr=0.01)

    def step(self, spike=1.0, scale=1.0):
        """Returns whether the scaler skipped it."""
        scaler = torch.amp.GradScaler("cpu", scale)
        hook = self.net[3].register_forward_pre_hook(lambda _, inputs: (inputs[0] * spike,))
        with hook, torch.autocast("cpu", torch.float16):
            value = self.lagrangian(DATA, index=np.arange(128))
        scaler.scale(value).backward()
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()
        self.lagrangian.step()
        return scaler.get_scale() < scale

    def state(self):
        """Without the counts of steps."""
        state = copy.deepcopy(self.lagrangian.state_dict())
        return {name: each for name, each in state.items() if not name.endswith(("_extra_state", "finite"))}


@pytest.mark.parametrize(
    "fault",
    [{"spike": 1e6}, {"spike": np.nan}, {"spike": 1e3, "scale": 2.0**16}, {"scale": 2.0**40}],
    ids=["infinite", "NaN", "huge but finite", "only the gradient"],
)
def test_a_skipped_step_changes_nothing(fault):
    """The steps include the first, one that is compared with evaluation mode, and one that calibrates."""
    loop = Loop()
    for step in range(34):
        before = loop.state()
        if step in (0, 1, 5, 9, 32):
            assert loop.step(**fault)
            torch.testing.assert_close(loop.state(), before, rtol=0, atol=0)
        else:
            assert not loop.step()
            assert not loop.state()["_stepper.multipliers.value"].equal(before["_stepper.multipliers.value"])


def test_the_scales_are_found_after_skipped_first_steps():
    plain, late = Loop(), Loop()
    plain.step()
    for _ in range(4):
        late.step(spike=1e6)
    late.step()
    for name in ("_stepper.multipliers.unit", "_stepper.per_row.0.stiffness"):
        torch.testing.assert_close(late.state()[name], plain.state()[name], rtol=0.9, atol=0)

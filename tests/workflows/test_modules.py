"""Users' modules that are awkward to copy, or that no status could describe."""

import warnings

import numpy as np
import pytest
import torch
from corpus import sample
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, Problem

D = csl.Distribution()


class Forgetful(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.3)


def solved(*middle, last=None):
    f = csl.Model(nn.Sequential(nn.Linear(4, 8), *middle, last or nn.Linear(8, 1)))
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2]), predict=f(D["x"]))
    return problem.solve(sample(), backend=csl.backends.Torch(epochs=30))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "warned"),
    [
        (Forgetful(), True),
        (nn.BatchNorm1d(8, track_running_stats=False), True),
        (nn.Dropout(0.3), False),
        (nn.BatchNorm1d(8), False),
    ],
)
def test_a_module_that_is_unsteady_in_evaluation_mode(layer, warned):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solved(layer)
    assert any("different scores" in str(each.message) for each in caught) == warned


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_computed_weights_are_copied():
    solution, data = solved(last=nn.utils.weight_norm(nn.Linear(8, 1))), sample()
    assert solution.value < data["y"].var()
    scores = solution.module("model")(torch.tensor(data["x"], dtype=torch.float32))
    np.testing.assert_allclose(scores.detach()[:, 0], solution.predict(data), atol=1e-5)


def test_a_module_in_float64_gives_the_scores_that_were_counted():
    data, f = sample(), csl.Linear()
    data["x"] += 2000
    solution = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2]), predict=f(D["x"])).solve(data)
    scores = solution.module(f, dtype=torch.float64)(torch.tensor(data["x"]))
    np.testing.assert_allclose(scores.detach()[:, 0], solution.predict(data), atol=1e-10)


class OneHot(nn.Linear):
    calls = 0

    def forward(self, k):
        OneHot.calls += 1
        return super().forward(nn.functional.one_hot(k, 3).float())


def test_whole_numbers_come_in_the_stated_type_and_are_never_tried_in_another(tmp_path):
    data, module = {"k": [0, 1, 2] * 4, "y": [1.0, -1.0, 0.5] * 4}, OneHot(3, 1)

    def fitted(**options):
        score = csl.Model(module, **options)(D["k"])
        return Problem(Minimize(E[(score - D["y"]) ** 2]), predict=score).solve(data)

    with pytest.raises(
        csl.ModelingError, match=r"For whole numbers as int64, write Model\(module, tokens=True"
    ):
        fitted()
    assert OneHot.calls == 1
    fitted(tokens=True).save(tmp_path / "model.csl")
    loaded = csl.load(tmp_path / "model.csl", modules={"model": module})
    assert loaded.predict({"k": [2, 1, 0]}) == pytest.approx([0.5, -1, 1], abs=0.02)


def test_a_functions_own_float32_tensors_are_widened():
    weights, layer, t = torch.tensor([1.0, 2, 3, 4]), nn.Linear(4, 1), csl.Variable("t")

    def function(x):
        out = torch.zeros(len(x), 2)
        out[:, torch.tensor([0])] = layer(x)
        return x @ weights + out[:, 0]

    x = np.asarray(sample()["x"], dtype=float)
    found = Problem(Minimize(t**2)).solve().evaluate(csl.apply(function, D["x"]), {"x": x})
    own = layer.weight.detach().numpy()[0]
    assert found == pytest.approx(x @ (np.arange(1.0, 5) + own) + layer.bias.item(), abs=1e-6)

"""A new kind of model, defined outside the package: a bump, whose score falls with the distance from a centre."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._codecs import FLOATS
from cslmodel._evaluation.values import floats
from cslmodel._language.models import Predictor
from cslmodel._models.protocol import MODELS, VALUES, Fitted


@MODELS.member("bump")
class Bump(Predictor):
    """What the user declares: a name and traits, and no trained value."""

    name = "bump"
    description = "a bump"
    differentiable = True

    def initial(self, inputs, rng):
        return BumpValues(centre=np.zeros(inputs), height=np.ones(1))

    def fits(self, values):
        return isinstance(values, BumpValues)


@VALUES.member("bump", centre=FLOATS, height=FLOATS)
@dataclass(frozen=True)
class BumpValues(Fitted):
    """One setting of its values, which gives scores in NumPy and a module for torch to train."""

    centre: np.ndarray
    height: np.ndarray

    def scores(self, inputs, call, rng):
        return self.height - ((floats(inputs[0]) - self.centre) ** 2).sum(1)

    def arrays(self):
        return self.centre, self.height

    def with_arrays(self, arrays):
        return BumpValues(*arrays)

    def to_module(self, dtype, device):
        return BumpModule(torch.tensor(each, dtype=dtype, device=device) for each in self.arrays())


class BumpModule(torch.nn.ParameterList):
    def __call__(self, x):
        centre, height = self
        return height - ((x - centre) ** 2).sum(1)


def table(rows, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, rows))
    return {"a": a, "b": b, "y": 2 - (a - 1) ** 2 - (b + 0.5) ** 2}


D = csl.Distribution()
score = Bump()(D.features(["a", "b"], standardize=False))
loss = E[(score - D["y"]) ** 2]
quickly = csl.backends.Torch(epochs=300)


def test_it_solves_saves_and_predicts(tmp_path):
    solution = Problem(Minimize(loss), predict=score).solve(table(500, 0), backend=quickly)
    solution.save(tmp_path / "bump.csl")
    loaded = csl.load(tmp_path / "bump.csl")
    assert loaded.predict({"a": [1, 0], "b": [-0.5, 0]}) == pytest.approx([2, 0.75], abs=0.02)


def test_it_meets_a_limit_and_is_certified(tmp_path):
    solution = Problem(Minimize(loss), {"rare": P[score > 0] <= 0.2}).solve(table(500, 0), backend=quickly)
    assert solution.status == "feasible"
    assert solution.certify(table(2000, 1), P[score > 0] <= 0.3).verdict == "holds"
    assert solution.certify(table(2000, 1), P[score > 0] <= 0.1).verdict == "violated"
    solution.report(tmp_path / "page.html")
    assert "bump is a bump" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_backend_that_needs_a_trait_refuses_it():
    with pytest.raises(csl.CslError, match="'bump' is not Linear"):
        Problem(Minimize(loss)).solve(table(50, 0), backend="newton")

"""A feature defined outside the package: a ramp that starts at a column's median."""

from dataclasses import dataclass

import numpy as np
import pytest

import cslmodel as csl
from cslmodel._codecs import FINITE, listed
from cslmodel._data.features.base import BASES, FEATURES, Basis, Derived, design_of


@FEATURES.member("ramp", sources=listed(FEATURES.codec), knot=FINITE)  # how it is saved
@dataclass(frozen=True)
class Ramp(Derived):
    sources: tuple
    knot: float

    @classmethod
    def fit(cls, table, source):
        return cls((source,), float(np.median(design_of([source], table).dense())))

    def names(self):
        return [f"{self.columns[0]} above its median"]

    def encode(self, values):  # the encoded columns of the sources, in NumPy or torch
        return (values - self.knot).clip(min=0)


@BASES.member("ramps")
@dataclass(frozen=True)
class Ramps(Basis):
    def features(self, table, plain):
        return [*plain, *(Ramp.fit(table, each) for each in plain)]


AGES = np.arange(20.0, 61)
TABLE = {"age": AGES, "cost": np.abs(AGES - 40)}
D, f = csl.Distribution(), csl.Linear()
COST = f(D.features(["age"], basis=Ramps()))
PROBLEM = csl.Problem(csl.Minimize(csl.E[(COST - D["cost"]) ** 2]), predict=COST)


@pytest.mark.parametrize("backend", ["newton", "cvxpy"])
def test_a_linear_model_bends_with_it(backend, tmp_path):
    solution = PROBLEM.solve(TABLE, backend=backend)
    assert solution.status == "optimal"
    assert solution.coefficients(f) == pytest.approx(
        {"age": -AGES.std(), "age above its median": 2 * AGES.std()}
    )
    solution.save(tmp_path / "ramp.csl")
    assert csl.load(tmp_path / "ramp.csl").predict({"age": [10, 40, 90]}) == pytest.approx(
        [30, 0, 50], abs=1e-5
    )


def test_it_follows_a_column_that_a_model_computes():
    solution = PROBLEM.solve(TABLE)
    fed_back = COST.assign({"age": 3 * COST})
    assert solution.evaluate(fed_back, TABLE) == pytest.approx(np.abs(3 * TABLE["cost"] - 40), abs=1e-5)

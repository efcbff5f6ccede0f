"""An atom defined outside the package: its class, its function and a tag."""

import numpy as np
import pytest
from scipy import optimize

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel._atoms import Atom, Curvature
from cslmodel._atoms.arrays import softplus
from cslmodel._language.functions import call
from cslmodel._results.storage.operations import register


class LogCosh(Atom):
    """A loss that is quadratic in small errors and linear in large ones."""

    name, bend, loss = "log_cosh", Curvature.CONVEX, True

    def value(self, prediction, target):  # for NumPy and torch alike
        error = prediction - target
        return softplus(2 * error) - error - np.log(2)

    def derivatives(self, prediction, target):  # for Newton
        slope = np.tanh(prediction - target)
        return self.value(prediction, target), slope, 1 - slope**2

    def cvxpy(self, cp, args, facts):
        error = args[0] - args[1]
        return cp.logistic(2 * error) - error - np.log(2)


def log_cosh(prediction, target):
    return call(LogCosh(), prediction, target)


register("log_cosh", LogCosh, arguments=2)  # its tag in saved files

rng = np.random.default_rng(0)
x = rng.normal(size=80)
y = 2 * x + 1 + rng.standard_t(3, size=80)
data = {"x": x, "y": y}
D, f = csl.Distribution(), csl.Linear()
loss = log_cosh(f(D["x"]), D["y"])
problem = Problem(Minimize(E[loss]), {"slope": f.weights <= 1.5}, predict=loss)


@pytest.mark.parametrize(
    ("backend", "status", "tolerance"),
    [("newton", "optimal", 1e-6), ("cvxpy", "optimal", 1e-6), ("torch", "feasible", 1e-2)],
)
def test_every_backend_solves_with_it(backend, status, tolerance):
    best = optimize.minimize_scalar(lambda intercept: np.log(np.cosh(1.5 * x + intercept - y)).mean())
    solution = problem.solve(data, backend=csl.backends.Torch(epochs=300) if backend == "torch" else backend)
    assert solution.status == status
    assert solution.value == pytest.approx(best.fun, rel=tolerance)


def test_its_traits_reach_the_guard_against_label_leaks():
    with pytest.raises(csl.ModelingError, match="among the features"):
        Problem(Minimize(E[log_cosh(f(D.features()), D["y"])])).solve(data)


def test_it_is_saved_and_loaded(tmp_path):
    solution = problem.solve(data)
    solution.save(tmp_path / "model.csl")
    assert csl.load(tmp_path / "model.csl").predict(data) == pytest.approx(solution.predict(data))

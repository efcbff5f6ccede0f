"""Seeded random expressions: NumPy, torch, CVXPY and Newton agree, and every claim of the analysis is tested."""

import numpy as np
import pytest
import torch
from expressions import SCALARS, D, build, f, g, t, table

import cslmodel as csl
from cslmodel._atoms import Curvature
from cslmodel._compiler.analysis import lipschitz, population_facts
from cslmodel._compiler.judging import judge
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.fitting import bind_training, tables_for
from cslmodel._evaluation.torch_values import Interpreter, Setting, as_tensor
from cslmodel._models.layers import Layers
from cslmodel._models.torch_modules import to_module
from cslmodel._workflows.solving import prepare
from cslmodel.backends._cvxpy.scaling import frame_at
from cslmodel.backends._cvxpy.translation import Translation
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.stages import Sampling
from cslmodel.backends._engine.derivatives.system import Point
from cslmodel.backends._engine.translate import translation as newton
from cslmodel.backends._newton.acceptance import refusal


def parameters(theta):
    return {
        "f": Layers((theta[None, :3],), (theta[3:4],)),
        "g": Layers((theta[4:13].reshape(3, 3),), (theta[13:16],)),
        "t": theta[16].reshape(()),
    }


def torch_value(root, binding, values):
    plan = Interpreter([root], {})
    inputs = {each: as_tensor(binding.static(each), torch.float64) for each in plan.inputs}
    modules = {name: to_module(value, torch.float64) for name, value in values.items()}
    return plan(inputs, Setting(modules, torch.float64, torch.device("cpu")))[0][root].detach().numpy()


def cvxpy_form(root, program, values):
    """The form about `values`, where every variable of the solver is 0."""
    form = Translation(program, frame_at(program, judge(program, values))).build(root)
    for variable in form.variables():
        variable.value = np.zeros(variable.shape)
    return form


def check_newton(program, values, expected, rng):
    """The value is exact, and the derivatives of the smooth stand-in match its finite differences."""
    assert refusal(program) is None
    translation = newton.Translation(program)
    system, one = translation.system([]), np.ones(1)
    theta, direction = translation.layout.vector(values, system.size), rng.normal(size=system.size)
    assert Point(system, theta, Smoothing(counting=True)).values[0] == pytest.approx(expected, 1e-9, 1e-10)
    smoothing = Smoothing(dict.fromkeys(system.kinks, 0.3))
    point, ahead, behind = (Point(system, theta + h * direction, smoothing) for h in (0, 1e-6, -1e-6))
    slope, bend = ahead.values[0] - behind.values[0], ahead.gradient(one) - behind.gradient(one)
    size = 1e-6 * (1 + abs(expected))
    assert point.gradient(one) @ direction == pytest.approx(slope / 2e-6, 1e-4, size)
    assert point.hessian_product(one, Sampling(), direction) == pytest.approx(bend / 2e-6, 1e-4, size)


@pytest.mark.parametrize("index", range(len(SCALARS)))
def test_values_agree_and_claims_hold(index):
    rng, checked = np.random.default_rng(index), 0
    for depth in (1, 1, 2, 2, 3, 3, 3, 4):
        expression = build(SCALARS[index], rng, depth) + 0 * (f(D["x"]) + g(D["x"])[0] + t)
        program, _ = prepare(csl.Problem(csl.Minimize(csl.E[expression]))._statement, data := table(rng))
        root, binding = program.averages[0].value, program.binding
        ends = rng.normal(size=(6, 2, 17)) * 0.7
        a, b, middle = (
            np.array([Evaluator(binding, parameters(theta)).rows([root])[0] for theta in thetas])
            for thetas in (ends[:, 0], ends[:, 1], ends.mean(1))
        )
        if not np.isfinite([a, b]).all() or abs(a).max() > 1e6:
            continue
        checked, values = checked + 1, parameters(ends[0, 0])
        written = bind_training([expression._node], tables_for(data, [expression._node]))
        np.testing.assert_allclose(Evaluator(written, values).rows([expression._node])[0], a[0], 1e-6, 1e-8)
        np.testing.assert_allclose(
            torch_value(root, binding, values), a[0], 1e-9, 1e-10, err_msg=str(expression)
        )
        check_newton(program, values, a[0].mean(), np.random.default_rng(depth))
        facts, slack = program.facts[root], 1e-9 * (1 + abs(a) + abs(b))
        for known in (facts.range, population_facts(binding, [root], fixed=False)[root].range):
            assert (known.low - slack <= a).all() and (a <= known.high + slack).all(), expression
        if facts.curvature.convex:
            assert (middle <= (a + b) / 2 + slack).all(), expression
        if facts.curvature.concave:
            assert (middle >= (a + b) / 2 - slack).all(), expression
        if facts.curvature is not Curvature.UNKNOWN:
            form = cvxpy_form(root, program, values)
            assert form.is_convex() >= facts.curvature.convex and form.is_concave() >= facts.curvature.concave
            np.testing.assert_allclose(form.value[:, 0], a[0], 1e-9, 1e-10, err_msg=str(expression))
    assert checked >= 3


@pytest.mark.parametrize("index", range(len(SCALARS)))
def test_lipschitz_constants_hold(index):
    """Moving the intercepts moves each model's output by a known amount, and nothing else."""
    rng = np.random.default_rng(1000 + index)
    for depth in (1, 2, 3):
        root = (build(SCALARS[index], rng, depth) + 0 * (f(D["x"]) + g(D["x"])[0] + t))._node
        binding = bind_training([root], tables_for(table(rng), [root]))
        constant = lipschitz(root, population_facts(binding, [root], fixed=False))
        for _ in range(10):
            theta, move = rng.normal(size=17), np.zeros(17)
            move[[3, 13, 14, 15]] = rng.normal(size=4) * 0.05
            a, b = (Evaluator(binding, parameters(each)).rows([root])[0] for each in (theta, theta + move))
            distance = max(abs(move[3]), np.linalg.norm(move[13:16]))
            assert not (abs(a - b) > constant * distance + 1e-9 * (1 + abs(a))).any(), csl.Expr(root)

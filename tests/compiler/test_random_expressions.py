"""Seeded random expressions: NumPy, torch, CVXPY and Newton agree, and every claim of the analysis is tested."""

import numpy as np
import pytest
import torch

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
from cslmodel.backends._engine.translate.acceptance import refusal

D, ROWS = csl.Distribution(), 7
f, g, t = csl.Linear(name="f"), csl.Linear(3, name="g"), csl.Variable("t")
MATRIX = csl.constant([[1, -2, 0.5], [0, 1, 3], [2, 1, -1]])

# Each recipe builds its result from makers of scalars (s) and of vectors (v).
SCALARS = [
    lambda s, v: s() + s(),
    lambda s, v: s() - s(),
    lambda s, v: -s(),
    lambda s, v: s() * s(),
    lambda s, v: D["positive"] * s(),
    lambda s, v: s() * D["signed"],
    lambda s, v: s() / -2.5,
    lambda s, v: 3 / (1 + csl.exp(s())),
    lambda s, v: 2 / (1 + abs(s())),
    lambda s, v: s() ** 2,
    lambda s, v: s() ** 3,
    lambda s, v: s() ** 4,
    lambda s, v: abs(s()) ** 1.5,
    lambda s, v: (csl.softplus(s()) + 0.5) ** -1,
    lambda s, v: (csl.relu(s()) + 2 - D["label"]) ** 2,
    lambda s, v: csl.sqrt(csl.softplus(s())),
    lambda s, v: csl.sqrt(csl.minimum(s(), 3) + 30),
    lambda s, v: csl.log(csl.minimum(s(), 3) + 30),
    lambda s, v: abs(s()),
    lambda s, v: csl.exp(s() / 3),
    lambda s, v: csl.log(1 + csl.exp(s())),
    lambda s, v: csl.log(csl.sigmoid(s())),
    lambda s, v: csl.log(1 - csl.sigmoid(s() / 3)),
    lambda s, v: csl.logit(csl.clip(s(), 0.1, 0.8)),
    lambda s, v: csl.sigmoid(s()),
    lambda s, v: csl.relu(s()),
    lambda s, v: csl.clip(s(), -1, 2),
    lambda s, v: csl.clip(s(), low=0.3),
    lambda s, v: csl.clip(s(), high=0.3),
    lambda s, v: csl.maximum(s(), s()),
    lambda s, v: csl.minimum(s(), s(), 1),
    lambda s, v: csl.huber(s(), 0.7),
    lambda s, v: csl.where(D["signed"] > 0, s(), s()),
    lambda s, v: csl.where((s() + D["signed"] > 0.123) | ~D["label"], s(), 1),
    lambda s, v: csl.cross_entropy(s() + 0, D["label"]),
    lambda s, v: csl.cross_entropy(s() + 0, D["share"]),
    lambda s, v: csl.cross_entropy(v() + 0, D["class"]),
    lambda s, v: csl.cross_entropy(v() + 0, csl.softmax(D["x"])),
    lambda s, v: csl.hinge_loss(s() + 0, D["label"]),
    lambda s, v: csl.hinge_loss(v() + 0, D["class"]),
    lambda s, v: csl.pinball_loss(s(), s(), 0.3),
    lambda s, v: csl.kl_logits(s() + 0, s() + 0),
    lambda s, v: csl.kl_logits(D["signed"], s() + 0),
    lambda s, v: csl.kl_logits(v() + 0, v() + 0),
    lambda s, v: csl.entropy_logits(s() + 0),
    lambda s, v: csl.entropy_logits(v() + 0),
    lambda s, v: csl.sum(v()),
    lambda s, v: csl.mean(v()),
    lambda s, v: csl.sum_squares(v()),
    lambda s, v: csl.norm(v()),
    lambda s, v: csl.norm(v(), 1),
    lambda s, v: csl.norm(v(), "inf"),
    lambda s, v: csl.log(csl.sum(csl.exp(v()))),
    lambda s, v: v()[1],
    lambda s, v: v() @ v(),
    lambda s, v: D["x"] @ f.weights,
    lambda s, v: csl.xlogx(csl.softplus(s())) + csl.xlogx(f(D["x"]) + 30),
    lambda s, v: csl.xlogx(t + 30 + D["signed"]),
    lambda s, v: D["positive"] / csl.exp(s() / 3),
    lambda s, v: csl.sqrt(s() ** 2 + D["positive"] * csl.sum_squares(v()) + 1),
    lambda s, v: csl.mean(abs(v()) ** 3) ** (1 / 3),
    lambda s, v: csl.log(csl.exp(s()) + csl.mean(csl.exp(v())) / D["positive"] + 2),
    lambda s, v: csl.norm(v(), 1.5),
    lambda s, v: csl.maximum(v()) - csl.minimum(v()),
    lambda s, v: csl.geometric_mean(csl.minimum(v(), 3) + 30, [1, 2, 0.5]),
    lambda s, v: csl.quad_form(v(), [[2, 1, 0], [0, 1, 0], [0, -1, 3]]),
    lambda s, v: csl.quad_form(v(), -np.ones((3, 3))),
    lambda s, v: csl.sum(csl.sum(g.weights.T * s(), axis=1)[[0, 2, 2]]),
    lambda s, v: csl.tweedie_loss(s() / 3, D["class"], 1.3, exposure=D["positive"]),
    lambda s, v: csl.cross_entropy(v() + 0, D["x"] > 0, multilabel=True),
]
VECTORS = [
    lambda s, v: v() + s(),
    lambda s, v: v() * s(),
    lambda s, v: v() - v(),
    lambda s, v: csl.softmax(v()),
    lambda s, v: csl.softplus(v()),
    lambda s, v: csl.maximum(v(), s()),
    lambda s, v: csl.concat(s(), v()[1:]),
    lambda s, v: csl.where(D["x"] > 0, v(), s()),
    lambda s, v: MATRIX @ v(),
    lambda s, v: v() @ MATRIX,
    lambda s, v: g.weights @ D["x"],
    lambda s, v: D["x"] @ g.weights,
]


def draw(rng, depth, vector=False):
    if depth == 0:
        leaves = (
            [g(D["x"]), g(D["x"]), D["x"], f.weights] if vector else [f(D["x"]), f(D["x"]), t, D["signed"]]
        )
        return leaves[rng.integers(len(leaves))]
    recipes = VECTORS if vector else SCALARS
    return build(recipes[rng.integers(len(recipes))], rng, depth)


def build(recipe, rng, depth):
    return recipe(lambda: draw(rng, rng.integers(depth)), lambda: draw(rng, rng.integers(depth), True))


def table(rng):
    return {
        "x": rng.normal(size=(ROWS, 3)),
        "signed": rng.normal(size=ROWS),
        "positive": rng.uniform(0.1, 2, ROWS),
        "share": rng.random(ROWS),
        "label": np.arange(ROWS) % 2,
        "class": np.arange(ROWS) % 3,
    }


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

"""The backend's own values and derivatives, against the compiler's values and finite differences."""

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._compiler.judging import judge
from cslmodel._workflows.solving import prepare
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.stages import Sampling
from cslmodel.backends._engine.derivatives.system import Point
from cslmodel.backends._engine.translate.translation import Translation
from cslmodel.backends._newton.sqp.metric import assemble

D, f, t = csl.Distribution(), csl.Linear(), csl.Variable("t")
x, y, group = D.features(["x", "group"]), D["y"], D["group"]
score, scores, others = f(x), csl.Linear(3, name="three")(x), csl.Linear(3, name="other")(D["x"])
loss = csl.cross_entropy(score, y)
EXPRESSIONS = {
    "losses": E[loss + csl.huber(score - y) + csl.pinball_loss(score, y, 0.3)].given(group != "a"),
    "classes": E[csl.cross_entropy(scores, y * 2) + csl.hinge_loss(scores, y * 1)],
    "two models": E[csl.kl_logits(scores, others) + csl.entropy_logits(others) * score],
    "probabilities": E[csl.softmax(scores)[1] * csl.sigmoid(score) + csl.clip(score, -0.5, 0.2)],
    "functions of means": csl.sqrt(E[score**2] - E[score] ** 2 / 2) / (1 + E[loss]) + t**4,
    "weights within rows": E[csl.softplus(score - t + csl.norm(f.weights))] + csl.norm(f.weights, 1),
    "groups": csl.spread(E[loss].by(group)) ** 2,
    "rates": P[y].given(score > t) + P[csl.argmax(scores) != y * 2],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_gradients_and_hessians(name):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(60, 2)), "y": rng.random(60) < 0.5, "group": rng.choice(list("abcde"), 60)}
    program, _ = prepare(Problem(Minimize(EXPRESSIONS[name]))._statement, data)
    translation = Translation(program)
    system, one = translation.system([]), np.ones(1)
    theta, direction = rng.normal(size=(2, system.size))

    exact = judge(program, translation.layout.parameters(theta)).objective
    assert Point(system, theta, Smoothing(counting=True)).values[0] == pytest.approx(exact, rel=1e-12)

    smoothing = Smoothing(dict.fromkeys(system.kinks, 0.3))
    point, ahead, behind = (Point(system, theta + h * direction, smoothing) for h in (0, 1e-6, -1e-6))
    slope = (ahead.values[0] - behind.values[0]) / 2e-6
    assert [point.gradient(one) @ direction, point.slopes(direction)[0]] == pytest.approx([slope] * 2)

    bend = (ahead.gradient(one) - behind.gradient(one)) / 2e-6
    stages = point.weighted_stages(one)
    blocks = [block for stage, *at in stages for block in stage.hessian(*at, Sampling())]
    np.testing.assert_allclose(assemble(point, blocks, as_sparse=False).matrix @ direction, bend, atol=1e-7)
    np.testing.assert_allclose(point.hessian_product(one, Sampling(), direction), bend, atol=1e-7)

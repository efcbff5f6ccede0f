"""Random expressions of every atom, and a small table for them."""

import numpy as np

import cslmodel as csl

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

"""A step by closed forms has autograd's gradient and autograd's statistics, and is taken wherever the rule says."""

import numpy as np
import pytest
import torch
from corpus import ALWAYS_REFUSED, CASES
from expressions import SCALARS, D, build, f, g, t, table
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._workflows.solving import prepare
from cslmodel.backends import Torch
from cslmodel.backends._interface import Run
from cslmodel.backends._torch.step import multipliers, primal
from cslmodel.backends._torch.step.primal import Adam, StepSize, assign, flat, gradient_of
from cslmodel.backends._torch.training import Training

RNG = np.random.default_rng(0)
DATA = {
    "a": RNG.normal(size=90),
    "b": RNG.normal(size=90),
    "town": RNG.choice(["north", "south", "west"], 90, p=[0.6, 0.3, 0.1]),
    "label": RNG.random(90) < 0.4,
    "class": RNG.integers(3, size=90),
}
x, y = D.features(exclude=["label", "class"]), D["label"]


def training_of(problem, data, **options):
    program, _ = prepare(problem._statement, data)
    return Training(program, Torch(**{"epochs": 1, **options}), Run(), torch.device("cpu"))


def compare(training, spread=0.3):
    """Take one step's gradient both ways, from a point off every kink. False if there is none to compare."""
    stepper, batch, models = training.stepper, training.batch(0), training.models
    point = flat(training.tensors).detach()
    assign(training.tensors, point + spread * torch.tensor(np.random.default_rng(1).random(len(point))))
    stepper.begin(batch, models)
    stepper.multipliers.value.copy_(torch.linspace(0.5, 2, len(stepper.aim)))
    expected = gradient_of(stepper.loss(batch, models), training.tensors)
    theirs = stepper._passes.pop()
    found = stepper.gradient(batch, models, training.closed_forms)
    ours = stepper._passes.pop()
    if not expected.isfinite().all():
        return False
    tolerance = 1e-9 if expected.dtype == torch.float64 else 1e-5
    np.testing.assert_allclose(found, expected, 0, tolerance * (1e-3 + expected.abs().max().item()))
    assert ours.samples.keys() == theirs.samples.keys() and ours.margins.keys() == theirs.margins.keys()
    for name, sample in theirs.samples.items():
        for one, other in zip(ours.samples[name], sample, strict=True):
            np.testing.assert_allclose(one, other, 10 * tolerance, tolerance)
    for event, square in theirs.margins.items():
        assert float(ours.margins[event]) == pytest.approx(float(square), tolerance)
    return True


@pytest.mark.parametrize("name", CASES)
def test_the_corpus(name):
    case = CASES[name]()
    if "torch" in ALWAYS_REFUSED | case.refusals:
        return
    training = training_of(case.problem, case.data, batch_size=50)
    assert bool(training.closed_forms) == bool(training.plan.averages and not training.program.adversaries)
    assert not training.closed_forms or compare(training)


@pytest.mark.parametrize("index", range(len(SCALARS)))
def test_random_expressions(index):
    rng, compared = np.random.default_rng(2000 + index), 0
    for depth in (1, 3):
        value = build(SCALARS[index], rng, depth) + 0 * (f(D["x"]) + g(D["x"])[0] + t)
        problem = Problem(Minimize(E[value]), [P[value > D["signed"]].by(D["label"]) <= 0.5])
        compared += compare(training_of(problem, table(rng)))
    assert compared


def parity(model):
    return csl.cross_entropy(model(x), y), csl.spread(P[model(x) > 0].by(D["town"])) <= 0.1


def counterfactuals(model):
    north, south, west = (model(x).assign({"town": each}) for each in ("north", "south", "west"))
    return csl.cross_entropy(model(x), y), E[csl.kl_logits(north, south) + ((north > 0) != (west > 0))] <= 0.1


def unrelated_inputs(model):
    inputs = [csl.concat(*(D[each] * k for k in range(5))) for each in "ab"]
    return model(inputs[0]) ** 2, E[model(inputs[1]) - model(inputs[1] + 0 * D["a"]) * D["a"]] <= 0


def precision(model):
    return csl.hinge_loss(model(x), y) + 0.1 * csl.sum_squares(model.weights), P[y].given(model(x) > 0) >= 0.6


def tail(model):
    return (model(x) - D["class"]) ** 2, csl.cvar(abs(model(x) - D["class"]), 0.8) <= 1


def every_row(model):
    return csl.cross_entropy(model(x), y), csl.always(model(x) <= 0.1)


def through_a_function(model):
    return csl.apply(torch.sin, model(x)) ** 2, P[(csl.apply(torch.cos, model(x)) > 0.9) & y] <= 0.1


def tiny_floor(model):
    return -csl.log(csl.maximum(model(x) - 5, 1e-30)) + model(x) ** 2, E[model(x)] <= 0


def branch_not_taken(model):
    return csl.where(D["a"] > 9, csl.log(model(x) - 99), model(x) ** 2), E[model(x)] <= 0


def ties(model):
    return model(x) ** 2, P[csl.clip(model(x), -0.3, 0.1) >= 0.1] <= P[csl.maximum(model(x), D["a"]) > D["a"]]


def classes(model):
    hit = csl.argmax(model(x)) == D["class"]
    return csl.cross_entropy(model(x), D["class"]), P[hit].by(D["town"]) >= 0.5


def same_class(model):
    moved = csl.argmax(model(x)) != csl.argmax(model(x).assign({"a": 2}))
    return csl.cross_entropy(model(x), D["class"]), P[moved] + csl.sum(E[model(x) > 0.3]) <= 0.1


MODELS = {
    "linear": lambda outputs: csl.Linear(outputs, intercept=False),
    "relu": lambda outputs: csl.MLP([8, 5], outputs),
    "tanh": lambda outputs: csl.MLP([8], outputs, activation="tanh"),
    "gelu": lambda outputs: csl.MLP([8], outputs, activation="gelu"),
    "module": lambda outputs: csl.Model(nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, outputs))),
}
ONE_SCORE = [
    parity,
    counterfactuals,
    unrelated_inputs,
    precision,
    tail,
    every_row,
    through_a_function,
    tiny_floor,
    branch_not_taken,
    ties,
]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("write", [*ONE_SCORE, classes, same_class])
def test_networks(write, kind):
    torch.manual_seed(0)
    loss, limit = write(MODELS[kind](1 if write in ONE_SCORE else 3))
    training = training_of(Problem(Minimize(E[loss]), [limit]), DATA, batch_size=32)
    assert compare(training)
    if write in (parity, counterfactuals, every_row, classes, same_class):
        assert (training.closed_forms.rest is None) == (kind in ("linear", "relu", "tanh"))


@pytest.mark.parametrize("write", [parity, precision, every_row])
def test_a_run_ends_where_autograd_ends(write):
    loss, limit = write(csl.Linear())
    runs = [
        training_of(Problem(Minimize(E[loss]), [limit]), DATA, batch_size=32, epochs=30) for _ in range(2)
    ]
    runs[1].closed_forms = None
    for training in runs:
        while training.remaining:
            training.step()
    ours, theirs = (each.state_dict() for each in runs)
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-8)


def test_a_long_batch_and_a_wide_mean_are_left_to_autograd():
    long = {name: np.tile(cells, 30) for name, cells in DATA.items()}
    problem = Problem(Minimize(E[csl.cross_entropy(csl.MLP([4])(x), y)]))
    assert training_of(problem, long, batch_size=2048).closed_forms
    assert not training_of(problem, long, batch_size=2049).closed_forms
    assert not training_of(Problem(Minimize(csl.sum_squares(E[csl.MLP([4], 13)(x)] - 1))), DATA).closed_forms


def test_adam_takes_the_same_steps_in_numpy_as_in_torch(monkeypatch):
    def run(in_numpy):
        tensors = [torch.ones(3, 2, dtype=torch.float64), torch.zeros(2, dtype=torch.float64)]
        monkeypatch.setattr(primal, "FEW_WEIGHTS", 8 if in_numpy else 7)
        adam = Adam([StepSize(each, 0.01, (0.01, 0.1)) for each in tensors], 0.9)
        assert adam._xp is (np if in_numpy else torch)
        for done in range(50):
            adam.step(flat(tensors) - torch.arange(8), done, 1 - done / 50)
        return flat(tensors)

    np.testing.assert_allclose(run(True), run(False), 1e-10)


def test_the_multipliers_take_the_same_steps_in_numpy_as_in_torch(monkeypatch):
    def run():
        dual = multipliers.Multipliers(torch.tensor([True, False, False]), torch.tensor([False, False, True]))
        dual.calibrate(torch.ones(3).double(), torch.ones(3).double())
        for done, error in enumerate(torch.tensor(np.random.default_rng(0).normal(0.2, 1, (120, 3)))):
            dual.update(
                error, torch.ones(3).double(), done=done, rate=0.03, memory=0.1, span=2, damp=done > 9
            )
        return flat(dual.moving)

    in_numpy = run()
    monkeypatch.setattr(torch.Tensor, "numpy", lambda tensor: tensor)
    np.testing.assert_allclose(in_numpy.tolist(), run().tolist(), 1e-9)

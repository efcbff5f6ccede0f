import dataclasses
import pickle

import numpy as np
import pytest
import torch
from golden import recipes
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._models.module_values import ModuleValues

pytestmark = pytest.mark.filterwarnings("ignore:.*(training rows|no better than):cslmodel.CslWarning")

D = csl.Distribution()
X, Y = D.features(["age", "hours"]), D["rich"]
QUICK = csl.backends.Torch(epochs=1)


def trained(module, rows):
    score = csl.Model(module, name="net")(X)
    return Problem(Minimize(E[csl.cross_entropy(score, Y)]), predict=score).solve(rows, backend=QUICK)


@pytest.fixture(scope="module")
def solution(training):
    return recipes.user_code().solve(training, backend=QUICK)


class Unusual(nn.Module):
    """Tied weights, a buffer outside the state dict, and extra state."""

    def __init__(self, shift=0.0):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.tensor(shift), persistent=False)
        self.gain = 1 + shift

    def get_extra_state(self):
        return {"gain": self.gain}

    def set_extra_state(self, state):
        self.gain = state["gain"]

    def forward(self, x):
        return self.gain * self.last(self.second(self.first(x))) + self.shift


def small():
    return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))


def lazy():
    return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.Dropout(), nn.LazyLinear(1))


def on_meta():
    with torch.device("meta"):
        return small()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (recipes.module, recipes.module),
        (lazy, lazy),
        (lambda: lazy().double(), lazy),
        (lambda: small().bfloat16(), small),
        (lambda: small().double(), lambda: csl.Model(small())),
        (small, on_meta),
        (lambda: Unusual(0.5), Unusual),
    ],
    ids=["batch norm", "lazy", "lazy float64", "bfloat16", "float64", "meta", "unusual"],
)
@pytest.mark.filterwarnings("error:.*where the saved model had")
def test_a_module_comes_back_with_its_values_and_their_types(first, second, training, holdout, path):
    solution = trained(first(), training)
    solution.save(path)
    fresh, state = second(), torch.get_rng_state()
    loaded = csl.load(path, modules={"net": fresh})
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(loaded.predict(holdout), solution.predict(holdout))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(loaded)).predict(holdout), solution.predict(holdout)
    )


def test_the_module_given_is_left_as_it_was(solution, holdout, path):
    solution.save(path)
    code = recipes.code()
    loaded = csl.load(path, modules=code)
    assert code["net"].training
    for name, value in recipes.module().state_dict().items():
        assert torch.equal(code["net"].state_dict()[name], value)
    nn.init.zeros_(code["net"][0].weight)
    np.testing.assert_array_equal(loaded.predict(holdout), solution.predict(holdout))


def test_missing_code_is_asked_for_by_key_when_it_is_needed(solution, training, holdout, path):
    solution.save(path)
    bare = csl.load(path)
    assert repr(bare) == repr(solution)
    assert bare.evaluate(E[D["age"]], holdout) == pytest.approx(np.mean(holdout["age"]))
    for use in (
        lambda: bare.predict(holdout),
        lambda: bare.certify(holdout),
        lambda: bare.module("net"),
        lambda: recipes.user_code().solve(training, warm_start=bare),
        lambda: pickle.loads(pickle.dumps(bare)).predict(holdout),
    ):
        with pytest.raises(csl.ModelingError, match=r"modules=\{'net': module\}"):
            use()
    with pytest.raises(csl.ModelingError, match=r"modules=\{'halved': function\}"):
        csl.load(path, modules={"net": recipes.module()}).predict(holdout)


@pytest.mark.parametrize("keys", [(), ("net",), ("net", "halved")])
def test_saving_again_loses_nothing(solution, keys, path):
    solution.save(path)
    csl.load(path, modules={key: recipes.code()[key] for key in keys}).save(
        second := path.with_name("second")
    )
    assert second.read_bytes() == path.read_bytes()


def test_code_in_the_loss_stops_neither_predict_nor_certify(training, holdout, path):
    score = csl.Linear()(X)
    teacher = csl.Model(small(), name="teacher", trainable=False)(X)
    loss = csl.apply(lambda s, y: (s - y) ** 2, score, Y) + 0.01 * (score - teacher) ** 2
    solution = Problem(Minimize(E[loss]), [P[score > 0.5] <= 0.9], predict=score).solve(
        training, backend=QUICK
    )
    solution.save(path)
    loaded = csl.load(path)
    np.testing.assert_array_equal(loaded.predict(holdout), solution.predict(holdout))
    report = loaded.certify(holdout)
    assert report["c0"] == solution.certify(holdout)["c0"]
    assert np.isnan(report["objective"].estimate)
    assert "load(path, modules=" in report["objective"].note


def test_namesakes_get_numbered_keys(training, holdout, path):
    square, twice, other = (lambda v: v**2), (lambda v: 2 * v), (lambda v: v + 1)
    score = csl.apply(other, csl.Model(small(), name="net")(X), name="net")
    problem = Problem(Minimize(E[csl.apply(square, score - Y)]), predict=csl.apply(twice, score))
    solution = problem.solve(training, backend=QUICK)
    solution.save(path)
    code = {"net": small(), "net#1": other}
    with pytest.raises(csl.ModelingError, match=r"lambda#1 for lambda\(net.* - rich\).*lambda#2"):
        csl.load(path, modules={"lambda": twice})
    with pytest.raises(csl.ModelingError, match="'lambda#2': function"):
        csl.load(path, modules=code | {"lambda#1": square}).predict(holdout)
    loaded = csl.load(path, modules=code | {"lambda#2": twice})
    np.testing.assert_array_equal(loaded.predict(holdout), solution.predict(holdout))


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (lambda: {"nte": small()}, "Did you mean 'net'"),
        (lambda: {"net": nn.Sequential}, "must be an instance of torch.nn.Module"),
        (lambda: {"net": small()}, "does not fit the saved weights: it lacks '1.running_mean'"),
        (lambda: {"net": recipes.module().append(nn.Linear(1, 1))}, "no values for its '4.weight'"),
        (
            lambda: {"net": nn.Sequential(nn.Linear(5, 3), *recipes.module()[1:])},
            "size mismatch for 0.weight",
        ),
        (lambda: {"halved": 2}, "must be the function in halved"),
        (small, "modules is a dict"),
    ],
)
def test_wrong_code_is_refused(solution, modules, message, path):
    solution.save(path)
    with pytest.raises(csl.ModelingError, match=message):
        csl.load(path, modules=modules())


def test_another_layer_without_weights_is_noticed(solution, path):
    solution.save(path)
    module = recipes.module()
    module[2] = nn.ReLU()
    with pytest.warns(csl.CslWarning, match="ReLU at '2', where the saved model had Tanh|something else"):
        csl.load(path, modules={"net": module})


def leaky(slope):
    return nn.Sequential(nn.Linear(2, 4), nn.LeakyReLU(slope), nn.Linear(4, 1))


@pytest.mark.parametrize(("slope", "divisor"), [(0.2, 2), (0.1, 2.1)])
def test_other_code_gets_no_certificate(slope, divisor, training, holdout, path):
    score = csl.apply(recipes.halved, csl.Model(leaky(0.1), name="net")(X))
    problem = Problem(Minimize(E[csl.cross_entropy(score, Y)]), [P[score > 0] <= 1], predict=score)
    problem.solve_certified(training, holdout=holdout, backend=QUICK).save(path)
    csl.load(path).save(path)  # without its code
    assert csl.load(path, modules={"net": leaky(0.1), "halved": lambda x: 0.5 * x}).certificate is not None
    with pytest.raises(csl.ModelingError, match=r"computes something else.*certificate"):
        csl.load(path, modules={"net": leaky(slope), "halved": lambda x: x / divisor})


def test_a_module_that_takes_tokens_is_probed_too(path):
    def build(slope):
        return nn.Sequential(nn.Embedding(5, 2), nn.LeakyReLU(slope), nn.Flatten(), nn.Linear(6, 1))

    score, rows = csl.Model(build(0.1))(D["tokens"]), {"tokens": np.arange(90).reshape(30, 3) % 5}
    Problem(Minimize(E[score**2])).solve(rows, backend=QUICK).save(path)
    with pytest.warns(csl.CslWarning, match="computes something else"):
        csl.load(path, modules={"model": build(-3.0)})


def test_our_own_models_take_no_code(linear, path):
    linear.save(path)
    with pytest.raises(csl.ModelingError, match="rebuilt from the file"):
        csl.load(path, modules={"model": small()})


def test_state_that_would_need_pickle_is_refused(solution, path):
    module = Unusual()
    module.gain = object()
    odd = csl.Solution(dataclasses.replace(solution._trained, parameters={"net": ModuleValues(module)}))
    with pytest.raises(csl.ModelingError, match="without pickle"):
        odd.save(path)
    module = small()
    module.register_buffer("graph", torch.eye(2).to_sparse())
    with pytest.raises(csl.ModelingError, match=r"'graph'.*sparse"):
        csl.Solution(dataclasses.replace(solution._trained, parameters={"net": ModuleValues(module)})).save(
            path
        )

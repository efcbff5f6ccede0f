"""`Lagrangian` in a plain loop."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from corpus import CASES, sample
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel.torch import Lagrangian

D, T = csl.Distribution(), csl.Distribution("target")
x, y, label, group = D["x"], D["y"], D["label"], D["group"]
DATA = sample()


def rows(index, table=DATA):
    return {name: column[index] for name, column in table.items()}


def drawn(step, size=64):
    return np.random.default_rng(step).choice(400, size, replace=False)


def minibatch(step):
    return rows(drawn(step))


def train(lagrangian, optimizer, steps, batch=minibatch, **options):
    for step in steps:
        optimizer.zero_grad()
        lagrangian(batch(step), **options).backward()
        optimizer.step()
        lagrangian.step()


def adam(lagrangian, lr=0.02):
    return torch.optim.Adam(lagrangian.parameters(), lr=lr)


def network(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 16), *middle, nn.Tanh(), nn.Linear(16, 1))


def capped(f):
    loss = csl.cross_entropy(f(x), label)
    return Problem(Minimize(E[loss]), {"positives": E[loss].given(label) <= 0.2})


def assert_same_state(one, other, **tolerances):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), **{"rtol": 0, "atol": 0} | tolerances)


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("ball", torch.optim.SGD),
        ("equality_raised", torch.optim.SGD),
        ("ball", torch.optim.Adam),
        ("parity_regression", torch.optim.Adam),
    ],
)
def test_a_constant_rate_reaches_the_known_optimum_and_multiplier(name, optimizer):
    """Exact errors and a rate that never falls once made multipliers leap by factors of thousands."""
    case = CASES[name]()
    lagrangian, seen = Lagrangian(case.problem, case.data), []
    optimizer = optimizer(lagrangian.parameters(), lr=0.02)
    for _ in range(80):
        train(lagrangian, optimizer, range(10), lambda _: case.data)
        seen.append(float(lagrangian._stepper.multipliers.value.abs().sum()))
    solution = lagrangian.solution(case.data, restore=True)
    assert (solution.status, solution.value) == ("feasible", pytest.approx(case.value, rel=0.03))
    assert solution.multipliers == lagrangian.multipliers
    assert {name: solution.multipliers[name] for name in case.multipliers} == pytest.approx(
        case.multipliers, rel=0.03
    )
    assert max(seen[40:]) < 3 * np.median(seen[40:])


def test_minibatches_reach_the_optimum_that_newton_proves():
    problem = capped(csl.Linear())
    best, lagrangian = problem.solve(DATA, backend="newton"), Lagrangian(problem, DATA)
    train(lagrangian, adam(lagrangian, 0.01), range(1200))
    solution = lagrangian.solution(DATA, restore=True)
    assert (solution.status, solution.value) == ("feasible", pytest.approx(best.value, rel=0.02))
    assert solution.multipliers == pytest.approx(best.multipliers, rel=0.1)


def test_a_network_is_trained_in_place_to_a_limit_on_a_rate():
    net = network()
    score = csl.Model(net)(x)
    problem = Problem(
        Minimize(E[csl.cross_entropy(score, label)]), {"alarms": P[score > 0].given(~label) <= 0.05}
    )
    lagrangian = Lagrangian(problem, DATA)
    assert list(lagrangian.parameters()) == list(net.parameters())
    train(lagrangian, adam(lagrangian, 0.005), range(600))
    assert lagrangian.solution(DATA, restore=True).status == "feasible"
    flagged = net(torch.tensor(DATA["x"]).float())[:, 0].detach().numpy() > 0
    assert 0.02 <= flagged[~DATA["label"]].mean() <= 0.05
    assert flagged[DATA["label"]].mean() > 0.55


def test_the_loss_is_the_objective_plus_the_priced_constraints():
    lagrangian = Lagrangian(capped(csl.Linear()), DATA)
    train(lagrangian, adam(lagrangian), range(20))
    scores = lagrangian.network("model")(torch.tensor(DATA["x"]).float())[:, 0].detach().numpy()
    losses = np.logaddexp(0, scores) - DATA["label"] * scores
    expected = losses.mean() + lagrangian._stepper.multipliers.value * (losses[DATA["label"]].mean() - 0.2)
    assert lagrangian(DATA).item() == pytest.approx(expected.item(), rel=1e-5)


def test_accumulated_batches_equal_one_large_batch():
    def run(parts):
        loss = csl.cross_entropy(csl.Model(network().double())(x), label)
        lagrangian = Lagrangian(Problem(Minimize(E[loss]), [E[loss].by(group) <= 0.35]), DATA)
        optimizer = adam(lagrangian)
        for step in range(40):
            index = drawn(step)
            optimizer.zero_grad()
            # In order of group, so that most parts lack a group.
            for part in np.split(index[np.argsort(DATA["group"][index])], parts):
                (lagrangian(rows(part)) * len(part) / len(index)).backward()
            optimizer.step()
            lagrangian.step()
        return lagrangian

    assert_same_state(run([5, 20, 40]), run(1), rtol=1e-8, atol=1e-10)


def test_autocast_computes_in_bfloat16_and_keeps_the_multipliers_exact():
    net, seen = network(), set()

    def run(enabled):
        lagrangian = Lagrangian(capped(csl.Model(copy.deepcopy(net))), DATA)
        lagrangian.network("model").register_forward_hook(lambda _, __, output: seen.add(output.dtype))
        optimizer = adam(lagrangian, 0.005)
        for step in range(200):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
                loss = lagrangian(minibatch(step))
            loss.backward()
            assert all(each.grad is not None for each in lagrangian.parameters())
            optimizer.step()
            lagrangian.step()
        return lagrangian

    low = run(True)
    assert seen == {torch.bfloat16}
    assert low.multipliers == pytest.approx(run(False).multipliers, rel=0.05)
    before = low.multipliers
    assert low.bfloat16().multipliers == before


@pytest.mark.parametrize("stop", [20, 45])
def test_a_run_resumes_bit_for_bit(stop):
    """With every kind of state: a rate, a ratio, an `always`, noise, BatchNorm, and a calibration at step 32."""

    def build():
        f, t = csl.Model(network(nn.BatchNorm1d(16))), csl.Variable("t")
        score = f(x + 0.1 * D.noise(4)) + t
        limits = [
            P[label].given(score > 0) >= 0.9,
            csl.always(score <= 2),
            csl.spread(E[score].by(group)) <= 0.1,
        ]
        lagrangian = Lagrangian(Problem(Minimize(E[csl.cross_entropy(score, label)]), limits), DATA)
        return lagrangian, adam(lagrangian)

    def advance(run, steps):
        for step in steps:
            train(*run, [step], index=drawn(step))

    whole, resumed, file = build(), build(), io.BytesIO()
    advance(whole, range(stop))
    torch.save([each.state_dict() for each in whole], file)
    advance(whole, range(stop, 70))
    for each, state in zip(resumed, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True):
        each.load_state_dict(state)
    advance(resumed, range(stop, 70))
    assert_same_state(resumed[0], whole[0])


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_a_loaded_state_brings_the_tables_that_shaped_it():
    halves = [{name: column[start::2] for name, column in DATA.items()} for start in (0, 1)]
    first, second, third = (Lagrangian(capped(csl.Linear()), each) for each in (*halves, halves[1]))
    train(first, adam(first), range(2))
    second.load_state_dict(first.state_dict())
    third.load_state_dict(second.state_dict())
    solution = third.solution(halves[1])
    for half in halves:
        with pytest.raises(csl.DataError, match="train"):
            solution.certify(half)


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_rows_from_outside_the_table_are_not_certified_on():
    def rows(seed):
        rng = np.random.default_rng(seed)
        return {"x": rng.normal(size=(300, 3)), "y": rng.random(300) < 0.5}

    score = csl.Linear()(x)
    problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), [csl.P[y].given(score > 0) >= 0.1])
    lagrangian, resumed = Lagrangian(problem, rows(0)), Lagrangian(problem, rows(0))
    for start in range(0, 300, 50):
        lagrangian({name: torch.tensor(cells[start : start + 50]) for name, cells in rows(1).items()})
        lagrangian.step()
    lagrangian.eval()(rows(2))
    resumed.load_state_dict(lagrangian.state_dict())
    for solution in (lagrangian.solution(rows(0)), resumed.solution(rows(0))):
        solution.certify(rows(2))
        with pytest.raises(csl.DataError, match="train"):
            solution.certify(rows(1))


def test_a_state_of_the_first_release_loads():
    first, second = (nn.Sequential(Lagrangian(capped(csl.Linear()), DATA)) for _ in range(2))
    train(first[0], adam(first[0]), range(2))
    second.load_state_dict(
        {name: each for name, each in first.state_dict().items() if name != "0._extra_state"}
    )
    assert_same_state(first, second)


def test_always_prices_the_rows_that_bind():
    t = csl.Variable("t")
    problem = Problem(Minimize(t**2), {"cover": csl.always(t >= y / 10)})
    lagrangian, top = Lagrangian(problem, DATA), DATA["y"].max() / 10
    optimizer, prices = adam(lagrangian, 0.003), []
    for step in range(1000):
        train(lagrangian, optimizer, [step], lambda step: rows(drawn(step, 100)), index=drawn(step, 100))
        prices.append(lagrangian.multipliers["cover"])
    solution = lagrangian.solution(DATA, restore=True)
    assert (solution.status, solution.evaluate(t)) == ("feasible", pytest.approx(top, rel=0.03))
    assert np.mean(prices[700:], 0).argmax() == DATA["y"].argmax()
    assert np.mean(prices[700:], 0).sum() == pytest.approx(2 * top, rel=0.25)

    with pytest.raises(csl.ModelingError, match="index=numbers"):
        lagrangian(rows([0, 1]))
    for index in ([0], [0, 400], [-1, 0], [0.0, 1.0], [True, False], ["a", "b"]):
        with pytest.raises(csl.DataError, match="2 whole numbers from 0 to 399"):
            lagrangian(rows([0, 1]), index=index)


def test_modules_calls_a_wrapper_in_place_of_the_network():
    f = csl.Model(network())
    plain, lagrangian = Lagrangian(capped(csl.Model(network())), DATA), Lagrangian(capped(f), DATA)
    wrapper, calls = nn.Sequential(f.module), []
    wrapper.register_forward_hook(lambda *_: calls.append(1))
    train(plain, adam(plain), range(5))
    train(lagrangian, adam(lagrangian), range(5), modules={f: wrapper})
    assert len(calls) == 5
    assert_same_state(lagrangian, plain)
    with pytest.raises(csl.ModelingError, match="not a copy"):
        lagrangian(DATA, modules={f: network()})
    with pytest.raises(csl.ModelingError, match="no model 'modle'"):
        lagrangian(DATA, modules={"modle": wrapper})


def test_constraints_are_met_without_dropout():
    """Dropout inflates a square in training. Uncorrected, the trained network would end far inside its limit."""
    f = csl.Model(network(nn.Dropout(0.5)))
    lagrangian = Lagrangian(Problem(Minimize(E[(f(x) - y) ** 2]), {"size": E[f(x) ** 2] <= 1}), DATA)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        optimizer = adam(lagrangian, 0.01)
        train(lagrangian, optimizer, range(400))
    optimizer.param_groups[0]["lr"] = 0.001
    with torch.random.fork_rng():
        torch.manual_seed(1)
        train(lagrangian, optimizer, range(400, 700))
    assert f.module.eval()(torch.tensor(DATA["x"]).float()).square().mean().item() == pytest.approx(
        1, abs=0.06
    )


def test_tensors_are_read_where_they_lie_as_a_table_would_be():
    """A column with a gradient takes the same path as one on a GPU."""
    number = np.unique(DATA["group"], return_inverse=True)[1]
    table = DATA | {"number": number * 1.0, "hours": 40 + 10 * DATA["weight"][:, None]}
    features = D.features(["x", "group", "hours"])
    score = csl.MLP([4])(features)
    loss = csl.cross_entropy(score, label)
    limits = [
        E[loss].by(group, D["number"] > 0) <= 0.3,
        E[loss].given(D["number"] == 2) <= 0.3,
        P[score > 0].by(D["number"]) <= 0.3,
        E[(score - score.assign({"group": "a", "hours": D["hours"] + 1})) ** 2] <= 0.01,
    ]
    problem = Problem(Minimize(E[loss]), limits)

    def as_tensors(step):
        batch = rows(drawn(step), table)
        return batch | {
            name: torch.tensor(batch[name], requires_grad=True) for name in ("x", "number", "hours")
        }

    one, other = Lagrangian(problem, table), Lagrangian(problem, table)
    train(one, adam(one), range(5), lambda step: rows(drawn(step), table))
    train(other, adam(other), range(5), as_tensors)
    assert_same_state(one, other, rtol=1e-4, atol=1e-6)
    other(batch := as_tensors(0)).backward()
    assert batch["hours"].grad.abs().sum() > 0
    with pytest.raises(csl.DataError, match="hours"):
        other({name: column for name, column in batch.items() if name != "hours"})
    with pytest.raises(csl.DataError, match="shape"):
        other(batch | {"x": batch["x"][:, :3]})
    with pytest.raises(csl.DataError, match="number"):
        other({name: column for name, column in batch.items() if name != "number"})


def test_two_distributions_a_frame_and_a_frozen_model():
    f, old = csl.Linear(), csl.Model(network(nn.Dropout(0.5)), name="old", trainable=False)
    problem = Problem(Minimize(E[(f(x) - old(x) - y) ** 2]), {"mean": E[f(x)] >= E[T["v"]]})
    target = pd.DataFrame({"v": np.linspace(1, 3, 50)})
    lagrangian = Lagrangian(problem, {D: DATA, T: target}).train()
    assert len(list(lagrangian.parameters())) == 2
    train(lagrangian, adam(lagrangian), range(300), lambda step: {D: minibatch(step), T: target[::7]})
    assert lagrangian.solution({D: DATA, T: target}, restore=True).evaluate(E[f(x)], DATA) == pytest.approx(
        2, abs=0.2
    )
    assert not lagrangian.network(old).training


def test_evaluation_leaves_the_state_alone():
    lagrangian = Lagrangian(capped(csl.Linear()), DATA)
    train(lagrangian, adam(lagrangian), range(3))
    before = copy.deepcopy(lagrangian.state_dict())
    with torch.inference_mode():
        lagrangian(DATA)
    lagrangian.eval()(DATA)
    with pytest.warns(csl.CslWarning, match="restore=True"):
        assert lagrangian.solution(DATA).status == "violated"
    with pytest.raises(csl.ModelingError, match="nothing to step by"):
        lagrangian.step()
    torch.testing.assert_close(lagrangian.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_trains_as_the_original_does(duplicate):
    """Launchers that spawn processes pickle it."""
    original = Lagrangian(capped(csl.Model(network())), DATA)
    train(original, adam(original), range(2))
    twin = duplicate(original)
    for each in (original, twin):
        train(each, adam(each), range(2, 40))
    assert_same_state(twin, original)
    assert twin.solution(DATA, restore=True).value == original.solution(DATA, restore=True).value


def test_no_rows_shape_the_model_and_then_certify_it():
    lagrangian, other = Lagrangian(capped(csl.Linear()), DATA), sample(seed=1)
    with pytest.raises(csl.DataError, match="not the training rows"):
        lagrangian.solution(other, restore=True)
    with pytest.warns(csl.CslWarning):
        solution = lagrangian.solution(other)
    with pytest.raises(csl.DataError, match="train"):
        solution.certify(DATA)


def test_the_seed_sets_the_first_weights():
    problem = capped(csl.MLP([4]))
    first, same, other = (next(Lagrangian(problem, DATA, seed=seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)


def test_bad_input_is_refused():
    problem = capped(csl.Linear())
    with pytest.raises(csl.ModelingError, match="takes a Problem"):
        Lagrangian(DATA, problem)
    with pytest.raises(csl.DataError, match="not samplers"):
        Lagrangian(problem, lambda modules, rng: DATA)
    with pytest.raises(csl.CslError, match="dual_lr"):
        Lagrangian(problem, DATA, dual_lr=0)
    with pytest.raises(csl.ModelingError, match="nothing to train"):
        Lagrangian(capped(csl.Model(network().requires_grad_(False))), DATA)
    lagrangian = Lagrangian(problem, DATA)
    for batch, message in [
        (None, "needs data"),
        ((DATA["x"], DATA["label"]), "dict of columns"),
        ({"x": DATA["x"]}, "label"),
        (DATA | {"x": DATA["x"] * np.nan}, "x"),
        (DATA | {"x": DATA["x"][:, :3]}, "shape"),
    ]:
        with pytest.raises(csl.DataError, match=message):
            lagrangian(batch)

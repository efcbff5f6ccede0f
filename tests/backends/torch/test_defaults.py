"""The defaults, on problems unlike the suite's. Answers come from an exact backend, a formula or a recount."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn import datasets
from torch import nn

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem

D, bound = csl.Distribution(), csl.Variable("bound")
x, y, target, group = D.features(["x"]), D["y"], D["target"], D["group"]
line, network = csl.Linear(), csl.MLP([32])
score = network(x)
loss, decision = csl.cross_entropy(score, y), score > 0


def people(rows=3000, shares=(1, 1, 1)):
    """Groups with their own base rates, and a signal that a line cannot follow."""
    rng = np.random.default_rng(0)
    groups = rng.choice(len(shares), rows, p=np.divide(shares, sum(shares)))
    inputs = rng.normal(size=(rows, 6))
    inputs[:, 0] += np.linspace(0.8, -0.8, len(shares))[groups]
    a, b, c, d, e, _ = inputs.T
    signal = 1.5 * a - b + c * d + 2 * e * (groups == 0)
    noisy = signal + 0.5 * rng.normal(size=rows)
    return {"x": inputs, "group": groups, "y": rng.random(rows) < expit(signal), "target": noisy}


def bundled(load):
    return dict(zip("xy", load(return_X_y=True), strict=True))


def by_group(values, data):
    return np.array([values[data["group"] == each].mean() for each in np.unique(data["group"])])


def solved(objective, constraints, data, predict=score):
    solution = Problem(objective, constraints, predict=predict).solve(data, backend="torch")
    assert solution.status == "feasible"
    return solution, solution.predict(data)


def exact(objective, constraints, data):
    solution = Problem(objective, constraints).solve(data, backend="auto")
    assert solution.backend != "torch"
    return solution


def line_loss(data):
    """The least cross-entropy of a linear model with no constraint."""
    return exact(Minimize(E[csl.cross_entropy(line(x), y)]), [], data).value


def their_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return csl.Model(nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 1)))


@pytest.mark.parametrize(
    ("model", "unit", "offset"), [(network, 1e-6, 0), (network, 1e6, 1e8), (their_network(), 1e-4, 0.1)]
)
def test_regression_in_any_units(model, unit, offset):
    def problem(f, unit):
        return Minimize(E[(f(x) - target) ** 2]), {"gap": csl.spread(E[f(x)].by(group)) <= unit}

    data = people()
    linear = exact(*problem(line, 1), data)
    data["target"] = data["target"] * unit + offset
    solution, fitted = solved(*problem(model, unit), data, model(x))
    assert 0.9 * unit <= np.ptp(by_group(fitted, data)) <= unit * (1 + 1e-7)
    assert np.mean((fitted - data["target"]) ** 2) < 0.75 * linear.value * unit**2
    assert solution.multipliers["gap"] / unit == pytest.approx(linear.multipliers["gap"], rel=0.5)


def test_the_worst_group_in_large_units():
    data = people()
    data["target"] *= 1000

    def problem(f):
        return Minimize(bound), {"cap": E[(f(x) - target) ** 2].by(group) <= bound}

    solution, fitted = solved(*problem(network), data)
    assert solution.value == pytest.approx(by_group((fitted - data["target"]) ** 2, data).max(), rel=0.02)
    assert solution.value < 0.7 * exact(*problem(line), data).value
    assert sum(solution.multipliers["cap"].values()) == pytest.approx(1, rel=0.15)


def test_inputs_that_nothing_has_standardised():
    data, f = bundled(datasets.load_breast_cancer), csl.MLP([32])  # its columns run from 0.001 to 4,000
    each = csl.cross_entropy(f(D["x"]), y)
    _, scores = solved(Minimize(E[each]), [E[each].given(y == 0) <= 0.08], data, f(D["x"]))
    assert np.mean((scores > 0) == data["y"]) > 0.96


def test_the_smallest_model_that_fits():
    problem = Minimize(csl.sum_squares(line.weights)), {"fit": E[(line(x) - y) ** 2] <= 3500}
    data = bundled(datasets.load_diabetes)
    best, (found, _) = exact(*problem, data), solved(*problem, data, line(x))
    assert found.value == pytest.approx(best.value, rel=0.01)
    assert found.multipliers["fit"] == pytest.approx(best.multipliers["fit"], rel=0.05)


def test_a_cap_for_each_of_ten_classes():
    f, data = csl.Linear(10), bundled(datasets.load_digits)
    each = csl.cross_entropy(f(x), y)
    problem = Minimize(E[each] + 0.01 * csl.sum_squares(f.weights)), {"cap": E[each].by(y) <= 0.25}
    best, (found, _) = exact(*problem, data), solved(*problem, data, f(x))
    assert found.value == pytest.approx(best.value, rel=0.005)
    assert found.multipliers["cap"] == pytest.approx(best.multipliers["cap"], abs=0.015)


def test_a_limit_of_zero():
    data = people()
    solution, scores = solved(Minimize(E[loss]), [E[csl.relu(score - 2)] <= 0], data)
    assert np.maximum(scores - 2, 0).mean() <= 1e-3
    assert solution.value < line_loss(data)


def test_equalities():
    data = people()
    _, scores = solved(Minimize(E[loss]), [E[csl.sigmoid(score)].by(group) == 0.45], data)
    np.testing.assert_allclose(by_group(expit(scores), data), 0.45, rtol=1e-5)
    assert np.mean((scores > 0) == data["y"]) > 0.65


def test_a_hundred_groups():
    data = people(10_000, [1] * 100)
    _, scores = solved(Minimize(E[loss]), [E[loss].by(group) <= 0.54], data)
    losses = np.logaddexp(0, scores) - data["y"] * scores
    assert 0.52 <= by_group(losses, data).max() <= 0.54 + 1e-8
    assert losses.mean() < line_loss(data)


def test_two_hundred_rows():
    data = people(200)
    solution, scores = solved(Minimize(E[loss]), [csl.spread(P[decision].by(group)) <= 0.05], data)
    assert np.ptp(by_group(scores > 0, data)) <= 0.05
    linear_loss = E[csl.cross_entropy(line(x), y)]
    linear = exact(Minimize(linear_loss), [csl.spread(P[line(x) > 0].by(group)) <= 0.05], data)
    assert solution.evaluate(E[loss], people()) < 1.05 * linear.evaluate(linear_loss, people())


def test_a_group_of_one_percent():
    data = people(10_000, (1, 99))
    each, rare = csl.cross_entropy(line(x), y), group == 0
    problem = Minimize(E[each]), {"cap": E[each].given(rare) <= 0.43}
    best = exact(*problem, data)
    backend = csl.backends.Torch(batch_size=64, epochs=12)  # half of all uniform batches would lack the group
    found = Problem(*problem).solve(data, backend=backend)
    assert found.status == "feasible" and best.multipliers["cap"] > 0.02
    assert found.value == pytest.approx(best.value, rel=0.01)
    assert found.multipliers["cap"] == pytest.approx(best.multipliers["cap"], rel=0.15)


def test_precision():
    data = people()
    _, scores = solved(Minimize(E[loss]), [P[y].given(decision) >= 0.95], data)
    assert 0.95 <= data["y"][scores > 0].mean() <= 0.96
    assert np.mean(scores[data["y"]] > 0) > 0.3


def test_a_ratio_rule_beside_limits_that_do_not_bind():
    data = people()
    limits = {
        "ratio": P[decision].by(group) >= 0.9 * P[decision],
        "loss": E[loss] <= 2,
        "rate": P[decision] <= 0.99,
    }
    solution, scores = solved(Minimize(E[loss]), limits, data)
    assert 0.9 <= by_group(scores > 0, data).min() / np.mean(scores > 0) <= 0.92
    assert np.mean((scores > 0) == data["y"]) > 0.7
    assert solution.multipliers["loss"] == solution.multipliers["rate"] == 0


def test_maximising_a_rate():
    def problem(flagged):
        return Maximize(P[flagged].given(y)), [P[flagged].given(~y) <= 0.05]

    data = people()
    solution, scores = solved(*problem(decision), data)
    assert 0.045 <= np.mean(scores[~data["y"]] > 0) <= 0.05
    assert solution.value == pytest.approx(np.mean(scores[data["y"]] > 0))
    assert solution.value > exact(*problem(line(x) > 0), data).value


def test_value_at_risk():
    values = np.random.default_rng(0).normal(300, 50, 5000)
    solution = Problem(Minimize(bound), [P[target > bound] <= 0.1]).solve({"target": values}, backend="torch")
    assert solution.status == "feasible"
    assert np.quantile(values, 0.8998) <= solution.value <= np.quantile(values, 0.905)


def test_an_objective_that_only_a_rate_holds_up():
    data = people()
    solution, ceilings = solved(Minimize(E[score]), [P[score >= target] >= 0.9], data)
    assert 0.9 <= np.mean(ceilings >= data["target"]) <= 0.92
    assert solution.value < 0.7 * np.quantile(data["target"], 0.9)


def test_an_intercept_that_cancels_stays_put():
    """The least of d'w + w'w is -d'd / 4."""
    data, scores = people(200), line(D["x"])
    gap = data["x"][data["y"]].mean(0) - data["x"][~data["y"]].mean(0)
    objective = Minimize(E[scores].given(y) - E[scores].given(~y) + csl.sum_squares(line.weights))
    solution, found = solved(objective, [], data, scores)
    assert solution.value == pytest.approx(-gap @ gap / 4, rel=1e-4)
    assert abs(found).max() < 20


def test_tight_rates_that_pull_against_each_other(adult):
    """Multipliers that cycle here leave one group's scores heaped on the threshold, where no step can part them."""
    train = adult[0]
    rich, scores = D["income"] == ">50K", csl.MLP([64])(D.features(exclude=["income"]))
    odds = [csl.spread(P[scores > 0].given(label).by(D["sex"])) <= 0.01 for label in (rich, ~rich)]
    solution, found = solved(Minimize(E[csl.cross_entropy(scores, rich)]), odds, train, scores)
    rates = train.assign(flagged=found > 0).groupby(["income", "sex"], observed=True)["flagged"].mean()
    assert np.ptp(rates.unstack().to_numpy(), axis=1).max() <= 0.01
    assert solution.value < 0.315  # a linear model with no constraint has 0.316

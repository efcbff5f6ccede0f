"""The warning of a model that is no better than a constant, and the honest models that must not get it."""

import warnings

import numpy as np
import pytest
from scipy.special import expit

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem

D = csl.Distribution()
score, scores, y, group = csl.Linear()(D["x"]), csl.Linear(3)(D["x"]), D["y"], D["group"]
fit = Minimize(E[csl.cross_entropy(score, y)])
flag = score > 0


def table(intercept=0.0, slope=2.0):
    """The group is all that the one feature shows, but for the rows in which it is blurred."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    return {
        "x": x[:, None],
        "level": x,
        "group": x > 0,
        "coin": rng.integers(2, size=1000),
        "y": rng.random(1000) < expit(intercept + slope * x),
        "class": np.digitize(x + 0.5 * rng.normal(size=1000), [-0.5, 0.5]),
    }


def warning(objective, constraints, data, predict=None):
    with warnings.catch_warnings(record=True, action="always") as caught:
        solution = Problem(objective, constraints, predict=predict).solve(data)
    assert solution.status != "violated"
    return " ".join(str(each.message) for each in caught if "than a constant" in str(each.message))


def test_one_decision_for_all_but_a_few_rows():
    costs = Minimize(P[flag & ~y] + P[~flag & y])
    assert "in all but" in warning(costs, [csl.spread(P[flag].by(group)) <= 0.02], table())


def test_a_threshold_that_is_a_variable():
    chosen = D["level"] > csl.Variable("t")
    costs = Minimize(P[chosen & ~y] + P[~chosen & y])
    assert "in every training row" in warning(costs, [csl.spread(P[chosen].by(group)) <= 0], table())


def test_a_correction_to_fixed_scores():
    chosen = D["level"] + score > 0
    costs = Minimize(P[chosen & ~y] + P[~chosen & y])
    assert "training row" in warning(costs, [csl.spread(P[chosen].by(group)) <= 0.01], table())


def test_one_class_for_all():
    objective = Minimize(E[csl.cross_entropy(scores, D["class"])])
    message = warning(objective, [P[csl.argmax(scores) == 2] >= 1], table())
    assert "argmax(" in message
    assert "is 2 in every training row" in message


def test_a_decision_that_only_predict_makes():
    cap = E[csl.cross_entropy(score, y)].given(y) <= 0.3
    assert "true in every training row" in warning(fit, [cap], table(1.0, 0.25), predict=flag)


def test_scores_that_are_constant_but_for_a_few_rows():
    rng = np.random.default_rng(0)
    x = 1.0 * (np.arange(1000) < 10)
    data = {"x": x[:, None], "y": rng.normal(size=1000) + x}
    assert "99.0% of the training rows" in warning(Minimize(E[(score - y) ** 2]), [], data)
    assert not warning(Minimize(E[(score - y) ** 2]), [], {**data, "y": data["y"] + 20 * x})


@pytest.mark.parametrize("intercept, slope, most", [(-6, 2.5, 0.02), (-3.5, 0.8, 0)])
def test_an_honest_model_of_a_rare_class_is_no_fault(intercept, slope, most):
    data, limits = table(intercept, slope), [csl.spread(P[flag].by(D["coin"])) <= 0.05]
    assert Problem(fit, limits, predict=flag).solve(data).predict(data).mean() <= most
    assert not warning(fit, limits, data)


def test_a_rare_class_that_the_scores_find_and_the_limit_forbids():
    data = table(-6, 6)
    assert 0.1 < data["y"].mean() < 0.2
    assert warning(fit, [csl.spread(P[flag].by(group)) <= 0.005], data)


def test_few_decisions_that_a_limit_asks_for_are_no_fault():
    assert not warning(Maximize(P[flag].given(y)), [P[flag] <= 0.01], table())
    assert not warning(fit, [P[csl.sigmoid(score) > 0.99] <= 0], table())


def test_a_chance_constraint_is_no_decision():
    t = csl.Variable("t")
    assert not warning(Minimize(t), [P[D["level"] <= t] >= 1], table())
    assert not warning(Minimize(E[score]), [P[score >= D["coin"]] >= 1], table())

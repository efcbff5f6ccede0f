"""Samplers as data, on a bandit whose best policy is known."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem
from cslmodel._workflows.solving import prepare
from cslmodel.backends._torch import policies

REWARDS, COSTS = np.array([1.0, 3.0, 4.0]), np.array([0.0, 1.0, 3.0])
SHORT = csl.backends.Torch(epochs=20)

D, t, policy = csl.Distribution(), csl.Variable("t"), csl.Linear(3, name="policy")
w = csl.exp(-csl.cross_entropy(policy(D["state"]), D["arm"]) - D["logp"])
# At a cost of 1.5 the best mix is 3/4 of the second arm and 1/4 of the third: 3.25, at a price of 1/2.
bandit = Problem(Maximize(E[w * D["reward"]]), {"budget": E[w * D["cost"]] <= 1.5})


def chances(module):
    return module(torch.ones(1, 1)).detach().double().softmax(1).numpy()[0]


def pulls(modules, rng, rows=256):
    arm = rng.choice(3, rows, p=(p := chances(modules["policy"])))
    reward = REWARDS[arm] + rng.normal(size=rows)
    return {"state": np.ones(rows), "arm": arm, "logp": np.log(p[arm]), "reward": reward, "cost": COSTS[arm]}


@pytest.fixture(scope="module")
def solution():
    return bandit.solve(pulls)


def test_the_policy_nears_the_linear_programme_from_the_safe_side(solution):
    p = chances(solution.module(policy))
    assert solution.status == "feasible"
    assert 1.42 <= p @ COSTS <= 1.5
    assert p @ REWARDS == pytest.approx(3.25, rel=0.02)
    assert solution.value == pytest.approx(p @ REWARDS, abs=0.05)
    assert solution.multipliers["budget"] == pytest.approx(0.5, rel=0.15)


def test_a_certificate_draws_afresh_and_the_theorem_does_not_apply(solution):
    cost = chances(solution.module(policy)) @ COSTS
    limits = {"loose": E[D["cost"]] <= 1.6, "tight": E[D["cost"]] <= 1.3}
    report = solution.certify(partial(pulls, rows=20_000), limits, loss_bound=dict.fromkeys(limits, (0, 3)))
    assert (report["loose"].verdict, report["tight"].verdict) == ("holds", "violated")
    assert report["loose"].estimate == pytest.approx(cost, abs=0.02)
    row = solution.bounds(nu=0, loss_bound=(-20, 20))["budget"]
    assert row.verdict == "undetermined" and "sampler" in row.note


def test_one_seed_gives_one_answer():
    def draws(modules, rng):
        return {"y": rng.normal(size=50) + torch.randn(50).numpy()}

    state = torch.get_rng_state()
    problem = Problem(Minimize(E[(t - D["y"]) ** 2]))
    a, b, c = (problem.solve(draws, backend=SHORT, seed=seed).evaluate(t) for seed in (0, 0, 1))
    assert a == b != c
    assert torch.equal(state, torch.get_rng_state())


def test_groups_and_statistics_of_the_data_follow_the_draws():
    def draws(modules, rng):
        group = rng.choice(["a", "b"], 64, p=[0.8, 0.2])
        return {"group": group, "y": rng.normal(size=64) + 5 * (group == "b")}

    floor = E[t - D["y"]].by(D["group"]) >= E[D["y"]]
    solution = Problem(Minimize(t**2), [floor]).solve(draws, backend=csl.backends.Torch(epochs=500))
    assert solution.evaluate(t) == pytest.approx(6.1, abs=0.2)


@pytest.mark.parametrize("when", [range(100, 999), [7, 300]], ids=["late", "seldom"])
def test_a_group_that_no_step_saw_still_counts_in_the_status(when):
    numbers = itertools.count()

    def draws(modules, rng):
        rare = next(numbers) in when
        return {"group": [0, 1, 2 * rare], "y": [0, 0, 100 * rare]}

    problem = Problem(Minimize(t**2), {"floor": E[t - D["y"]].by(D["group"]) >= 0})
    with pytest.warns(csl.CslWarning, match="breaks its constraints.* in the group 2"):
        solution = problem.solve(draws, backend=SHORT)
    assert list(solution.multipliers["floor"]) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_features_are_fitted_on_many_draws_and_keep_their_kinds():
    numbers, f = itertools.count(), csl.Linear()

    def draws(modules, rng):
        kind = pd.Categorical([next(numbers) % 3] * 4)
        return pd.DataFrame({"kind": kind, "x": rng.random(4), "y": rng.random(4), "unread": None})

    problem = Problem(Minimize(E[(f(D.features(exclude=["y", "unread"])) - D["y"]) ** 2]))
    assert list(problem.solve(draws, backend=SHORT).coefficients(f)) == ["kind=0", "kind=1", "kind=2", "x"]


def test_a_sampler_may_only_count_the_rows_of_noise():
    problem = Problem(Minimize(E[(t + D.noise(())) ** 2]))
    assert problem.solve(lambda *_: {"any": range(100)}, backend=SHORT).value == pytest.approx(1, abs=0.1)


def test_a_sampler_goes_with_a_table():
    T = csl.Distribution("table")
    problem = Problem(Minimize(E[(t - T["y"]) ** 2]), [P[D["y"] > t] <= 0.5])
    solution = problem.solve({T: {"y": np.zeros(9)}, D: lambda modules, rng: {"y": rng.normal(2, 1, 500)}})
    assert solution.status == "feasible" and 2 <= solution.evaluate(t) <= 2.1


@pytest.mark.parametrize(
    ("constraints", "draws", "error", "message"),
    [
        ([], lambda modules, rng: rng.random(5), csl.DataError, "must return a table"),
        ([], lambda modules, rng: {"y": rng.random((5, rng.integers(2, 9)))}, csl.DataError, "Pad every"),
        (
            [csl.always(csl.sum(D["y"]) <= t)],
            lambda *_: {"y": np.ones((5, 2))},
            csl.ModelingError,
            "never come",
        ),
    ],
)
def test_what_cannot_work_is_refused(constraints, draws, error, message):
    with pytest.raises(error, match=message):
        Problem(Minimize(E[(t - csl.sum(D["y"])) ** 2]), constraints).solve(draws, backend=SHORT)


@pytest.mark.parametrize(
    ("weight", "is_ratio"),
    [
        (w, True),
        (csl.exp(policy(D["state"])[0] - D["logp"]), False),
        (csl.exp(0 * policy(D["state"])[0]), False),
    ],
)
def test_only_a_likelihood_ratio_makes_a_policy(weight, is_ratio):
    program, samplers = prepare(Problem(Maximize(E[weight * D["reward"]]))._statement, pulls)
    assert (
        bool(policies.likelihood_ratios(policies.candidates(program, samplers), program.binding)) is is_ratio
    )

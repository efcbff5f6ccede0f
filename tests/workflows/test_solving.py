"""Statuses, failures and warnings, including faults that users of other tools have reported."""

import copy
import pickle
import random

import joblib
import numpy as np
import pytest
import torch
from corpus import CASES, sample

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem
from cslmodel._compiler.judging import judge
from cslmodel._workflows.solving import prepare

D, t, s = csl.Distribution(), csl.Variable("t"), csl.Variable("s")
CONVEX = ["auto", "cvxpy", "newton"]


def met(constraint, data=None, tol=None, **values):
    program, _ = prepare(Problem(Minimize(t), [constraint])._statement, data)
    return judge(program, {name: np.array(value, float) for name, value in values.items()}, tol=tol).feasible


def test_the_spread_is_between_groups_and_not_from_the_mean():
    data = {
        "group": np.repeat(["a", "b"], 100),
        "score": np.r_[np.arange(100) < 20, np.arange(100) < 26] * 1.0,
    }
    gap = csl.spread(P[D["score"] > t].by(D["group"]))
    assert [met(gap <= limit, data, t=0.5) for limit in (0.03, 0.06 - 1e-12, 0.06)] == [False, False, True]


def test_tolerances():
    rate = P[D["v"] > t]
    assert met(rate <= 0.05, {"v": np.arange(20)}, t=18.5) and not met(
        rate <= 0.05 - 1e-12, {"v": np.arange(20)}, t=18.5
    )
    assert not met(rate <= 0, {"v": np.arange(5000)}, tol=0.01, t=4998.5)
    for unit in (1e-12, 1, 1e12):
        assert met(t <= unit, t=unit * (1 + 5e-9)) and not met(t <= unit, t=unit * (1 + 5e-8))
    assert not met(t - s <= 1, t=1e9 + 1.001, s=1e9) and not met(t - s <= 1, t=1e16 + 4, s=1e16)
    assert (
        met(t == 2, tol=1e-3, t=2.001)
        and not met(t == 2, tol=1e-3, t=1.99)
        and not met(t <= 2, tol=1e-3, t=2.001)
    )
    assert met(t**2 <= 0, tol=1e-3, t=0.01) and not met(t**2 <= 0, t=0.01)
    assert not met(csl.log(t) <= 1, t=-1) and not met(
        csl.always(csl.sqrt(t * D["v"]) <= 9), {"v": [1, -1]}, t=1
    )
    assert not met(P[csl.log(t * D["v"]) > 5] <= 0.9, {"v": [1, -1]}, t=1)


@pytest.mark.parametrize("backend", CONVEX)
def test_infeasibility_names_the_conflict_and_the_loosening(backend):
    with pytest.raises(csl.InfeasibleError, match=r"(?s)'c0', 'c1' together.*by 1 in all") as caught:
        Problem(Minimize(t), [t <= 0, t >= 1, t <= 5]).solve(backend=backend)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.conflict == ("c0", "c1") and sum(error.loosening.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("constraints", "conflict", "total"),
    [
        ([t + s >= 5, t <= 1, s <= 1, t**2 <= -0.5], ("c3",), 4.25),
        ([t == 1, 1000 * t == 3000, s >= 0], ("c0", "c1"), 2),
        ([csl.always(t >= D["v"]), t <= 1], ("c0", "c1"), 2),
        ([t >= 0, E[D["v"]] <= 1], ("c1",), 1),
        ([1e-9 * t >= 1e-9, t <= 0], ("c0", "c1"), 1e-9),
    ],
)
def test_kinds_of_conflict(constraints, conflict, total):
    with pytest.raises(csl.InfeasibleError) as caught:
        Problem(Minimize(t + s), constraints).solve({"v": [1, 3]})
    assert caught.value.conflict == conflict
    if total > 1e-6:
        assert sum(caught.value.loosening.values()) == pytest.approx(total, rel=1e-5)


def test_the_loosening_is_enough_and_no_more():
    data, f = sample(), csl.Linear()
    loss = csl.cross_entropy(f(D["x"]), D["label"])
    with pytest.raises(csl.InfeasibleError) as caught:
        Problem(Minimize(csl.sum_squares(f.weights)), {"loss": E[loss] <= 0.1}).solve(data)
    assert 0.1 + caught.value.loosening["loss"] == pytest.approx(
        Problem(Minimize(E[loss])).solve(data).value, rel=1e-5
    )


@pytest.mark.parametrize("backend", ["auto", "cvxpy"])
def test_unbounded(backend):
    with pytest.raises(csl.UnboundedError, match="as large as"):
        Problem(Maximize(t + s), [s <= 1]).solve(backend=backend)
    assert Problem(Maximize(t), [t <= 1e15]).solve(backend=backend).value == pytest.approx(1e15)


def test_a_branch_keeps_its_domain_to_its_own_rows():
    """The log needs t > 1 in the first row, and must not ask for t > 9 in the second."""
    value = csl.where(D["v"] < 5, -csl.log(t - D["v"]), 0) + t / 2
    solution = Problem(Minimize(E[value])).solve({"v": [1, 9]}, backend="cvxpy")
    assert solution.status == "optimal" and solution.evaluate(t) == pytest.approx(2, rel=1e-3)


def test_a_loose_solver_proves_nothing():
    case = CASES["spread_of_scores"]()
    tight = case.problem.solve(case.data, backend=csl.backends.Cvxpy(solver="SCS"))
    assert tight.value == pytest.approx(case.value, rel=1e-6)
    loose = csl.backends.Cvxpy(options={"tol_gap_abs": 1e-2, "tol_gap_rel": 1e-2})
    solution = case.problem.solve(case.data, backend=loose)
    assert solution.status == "feasible" or solution.value == pytest.approx(case.value, rel=1e-6)


def test_feasible_but_no_better_than_a_constant():
    f, bit = csl.Linear(), [0, 0, 1, 1]
    decision, y = f(D["x"]) > 0, D["y"] == 1
    problem = Problem(Minimize(P[decision != y]), [csl.spread(P[decision].by(D["group"])) <= 0])
    with pytest.warns(csl.CslWarning, match="no better than a constant"):
        solution = problem.solve({"x": bit, "group": bit, "y": bit})
    assert (solution.status, solution.value) == ("feasible", 0.5)


@pytest.mark.parametrize("model", [csl.Linear(), csl.MLP([8])], ids=["linear", "network"])
def test_a_limit_on_twenty_rows_has_its_effect_and_a_warning(model):
    data = sample(300)
    data["label"] = np.argsort(np.argsort(data["y"])) >= 20
    score, y = model(D["x"]), D["label"]
    problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), {"alarms": P[score > 0].given(~y) <= 0.05})
    with pytest.warns(csl.CslWarning, match="'alarms' rests on 20 training rows"):
        solution = problem.solve(data)
    assert solution.status == "feasible" and solution.evaluate(score > 0, data)[~data["label"]].sum() <= 1


def test_a_group_without_negatives_is_named():
    data, score = sample(), csl.Linear()(D["x"])
    data["label"] |= data["group"] == "c"
    limit = P[score > 0].given(~D["label"]).by(D["group"]) <= 0.1
    with pytest.raises(csl.DataError, match="group 'c' has no rows"):
        Problem(Minimize(E[csl.cross_entropy(score, D["label"])]), [limit]).solve(data)


def test_solving_changes_nothing_and_predictions_hide_no_randomness():
    data = sample()
    module = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)).double()
    score = csl.Model(module)(D["x"])
    problem = Problem(Minimize(E[(score - D["y"]) ** 2]), [E[score] <= 0], predict=score)

    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return (
            generators,
            module.training,
            [p.tolist() for p in module.parameters()],
            data["x"].tolist(),
            str(problem),
        )

    before = state()
    first, second = (problem.solve(data, backend=csl.backends.Torch(epochs=5), seed=3) for _ in range(2))
    scores, order = first.predict(data), np.random.default_rng(0).permutation(400)
    assert state() == before
    np.testing.assert_array_equal(scores, second.predict(data))
    np.testing.assert_allclose(first.predict({"x": data["x"][order]}), scores[order], rtol=1e-12)
    np.testing.assert_allclose(
        [first.predict({"x": row[None]})[0] for row in data["x"][:5]], scores[:5], rtol=1e-12
    )


def test_problems_and_solutions_travel():
    case = CASES["worst_group"]()
    jobs = (
        joblib.delayed(problem.solve)(case.data) for problem in (case.problem, copy.deepcopy(case.problem))
    )
    for solution in joblib.Parallel(n_jobs=2)(jobs):
        assert solution.value == pytest.approx(case.value) and solution.evaluate(t) == pytest.approx(
            case.value
        )


def test_a_warm_start_follows_feature_names(adult):
    f = csl.Linear()
    loss = csl.cross_entropy(f(D.features(exclude=["income"])), D["income"] == ">50K")
    problem = Problem(Minimize(E[loss] + 1e-3 * csl.sum_squares(f.weights)))
    small, frame = problem.solve(adult[0].iloc[:300]), adult[0].iloc[:3000]
    assert problem.solve(frame, warm_start=small).value == pytest.approx(problem.solve(frame).value)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: p.solve(backend="cvxpi"), csl.BackendError, "Did you mean 'cvxpy'"),
        (lambda p: p.solve(backend=csl.backends.Cvxpy(solver="NONE")), csl.BackendError, "no solver"),
        (
            lambda p: p.solve(backend=csl.backends.Cvxpy(options={"tolerance": 1})),
            csl.BackendError,
            "options",
        ),
        (lambda p: csl.backends.Torch(epochs=0), csl.BackendError, "epochs"),
        (lambda p: p.solve(seed=-1), csl.ModelingError, "seed"),
        (lambda p: p.solve(warm_start=p), csl.ModelingError, "earlier Solution"),
        (lambda p: p.solve().predict({"x": [1]}), csl.ModelingError, "predict="),
        (lambda p: p.solve().evaluate(s), csl.ModelingError, "no values for 's'"),
        (lambda p: p.solve().evaluate(E[D["x"]]), csl.DataError, "needs data"),
        (lambda p: p.solve().evaluate(D.features(), {"x": [1]}), csl.ModelingError, "no encoder"),
        (lambda p: CASES["shifted_target"]().problem.solve(sample()), csl.DataError, "one table will not do"),
        (lambda p: Problem(Minimize(E[D["x"]])).solve({"x": [1]}), csl.ModelingError, "nothing to solve"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(Problem(Minimize(t**2)))

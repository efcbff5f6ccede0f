"""`Problem.to_cvxpy` gives the problem as written, for CVXPY alone to solve."""

import cvxpy as cp
import numpy as np
import pytest
from corpus import CASES, sample

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem

D = csl.Distribution()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", sorted(set(CASES) - {"regression_in_millions"}))  # which needs scaling
def test_cvxpy_finds_the_known_answers(name):
    case = CASES[name]()
    lowered = case.problem.to_cvxpy(case.data)
    assert lowered.solve(solver="CLARABEL") == pytest.approx(case.value, rel=1e-5)


def test_variables_and_constraints_keep_their_names_and_can_be_added_to():
    flow, gains = csl.Variable("flow", (2, 3)), np.array([[1, 5, 2], [4, 3, 6]])
    limits = {"cap": flow <= 2000, "total": csl.sum(flow) <= 3000, "sign": flow >= 0}
    lowered = Problem(Maximize(csl.sum(csl.constant(gains) * flow) + 7), limits).to_cvxpy()
    assert [each.label for each in lowered.constraints[:3]] == list(limits)
    assert lowered.solve() == pytest.approx(17_007) and lowered.constraints[1].dual_value == pytest.approx(5)
    variable = lowered.var_dict["flow"]
    cp.Problem(lowered.objective, [*lowered.constraints, variable[0, 1] == 0]).solve()
    np.testing.assert_allclose(variable.value, [[0, 0, 0], [1000, 0, 2000]], atol=1e-3)


@pytest.mark.parametrize("outputs", [1, 4])
def test_a_models_variables_are_its_coefficients(outputs):
    data, f = sample(), csl.Linear(outputs)
    target = D["y"] if outputs == 1 else D["x"] * D["y"]
    problem = Problem(Minimize(E[csl.sum_squares(f(D.features(["x", "weight"])) - target)]))
    lowered, solution = problem.to_cvxpy(data), problem.solve(data)
    lowered.solve()
    for name, ours in (("model.weights", f.weights), ("model.intercept", f.intercept)):
        assert lowered.var_dict[name].shape == np.shape(solution.evaluate(ours))
        np.testing.assert_allclose(lowered.var_dict[name].value, solution.evaluate(ours), atol=1e-6)


def test_a_problem_that_is_not_convex_is_refused():
    with pytest.raises(csl.BackendError, match="is a step"):
        Problem(Minimize(P[csl.Linear()(D["x"]) > D["y"]])).to_cvxpy(sample())

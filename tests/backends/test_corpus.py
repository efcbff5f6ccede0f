"""Every backend, on every problem of the corpus: it finds the known answer, or refuses as the corpus expects."""

import numpy as np
import pytest
from convex_forms import FORMS
from corpus import ALWAYS_REFUSED, CASES

import cslmodel as csl

#: Of the optimum, and of the largest multiplier.
TOLERANCES = {"cvxpy": (1e-7, 1e-4), "newton": (1e-7, 1e-4), "torch": (1e-2, 0.15)}


def as_array(multiplier):
    return np.array(list(multiplier.values()) if isinstance(multiplier, dict) else multiplier)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", csl.backends._BACKENDS, ids=lambda each: each.name)
def test_known_answers(name, backend, request):
    if name in FORMS and not backend.proves and not request.config.getoption("train_forms"):
        pytest.skip("training on each convex form takes minutes in all; pass --train-forms")
    case = CASES[name]()
    refusals = ALWAYS_REFUSED | case.refusals
    if backend.name in refusals:
        with pytest.raises(csl.BackendError, match=f"cannot take.*{refusals[backend.name]}"):
            case.problem.solve(case.data, backend=backend)
        return
    solution = case.problem.solve(case.data, backend=backend)
    value, price = TOLERANCES[backend.name]
    assert solution.status == ("optimal" if backend.proves else "feasible")
    assert solution.value == pytest.approx(case.value, rel=value, abs=0)
    for constraint, expected in case.multipliers.items():
        assert type(solution.multipliers[constraint]) in (dict, float, np.ndarray)
        found, expected = as_array(solution.multipliers[constraint]), as_array(expected)
        np.testing.assert_allclose(found, expected, rtol=0, atol=price * abs(expected).max())


@pytest.mark.parametrize(("size", "first"), [(40, "newton"), (41, "cvxpy")])
def test_explain_names_the_backend_that_solve_takes(size, first):
    v = csl.Variable("v", size)
    problem = csl.Problem(csl.Minimize(csl.sum(v)), {"floor": v >= -1})
    assert f"Backend: {first}," in problem.explain()
    assert problem.solve().backend == first

"""A backend defined outside the package: it tries every point of a grid for one variable."""

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import Minimize, Problem
from cslmodel._compiler.judging import judge
from cslmodel.backends._interface import Backend, Outcome


class Grid(Backend):
    name = "grid"

    def refusal(self, program):
        return None if list(program.binding.parameters) == ["t"] else "it has unknowns other than t"

    def solve(self, program, run):
        points = [{"t": np.array(t)} for t in np.linspace(-5, 5, 21)]
        judged = [judge(program, point) for point in points]
        best = np.argmin([each.objective if each.feasible else np.inf for each in judged])
        return Outcome(points[best], multipliers=np.zeros(len(program.rows)), proved=True)


class TrustedGrid(Grid):
    proves = True


t = csl.Variable("t")
problem = Problem(Minimize(t**2), {"floor": t >= 3})


def test_it_solves_and_sweeps():
    solution = problem.solve(backend=Grid())
    assert (solution.value, solution.backend) == (9, "grid")
    sweep = problem.tradeoff(None, "floor", [1, 2], backend=Grid())
    assert [each.value for each in sweep.solutions] == [1, 4]


def test_its_proof_counts_only_if_it_declares_that_it_proves():
    assert problem.solve(backend=Grid()).status == "feasible"
    assert problem.solve(backend=TrustedGrid()).status == "optimal"


def test_the_judge_decides_whether_the_limits_hold():
    with pytest.warns(csl.CslWarning, match="must be <= 1"):
        assert Problem(Minimize(t**2), {"far": (t - 7) ** 2 <= 1}).solve(backend=Grid()).status == "violated"


def test_its_word_that_there_is_no_solution_is_no_proof():
    class Hasty(Grid):
        def solve(self, program, run):
            raise csl.UnboundedError("It keeps falling.")

    with pytest.raises(csl.BackendError, match="with no proof"):
        problem.solve(backend=Hasty())


def test_it_refuses_by_name():
    with pytest.raises(csl.BackendError, match="'grid' cannot take this problem, as it has unknowns"):
        Problem(Minimize(csl.Variable("u") ** 2)).solve(backend=Grid())

"""One run of a solver, and our own measure of how far from the optimum it ended."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.canonicalization import Canonicalization
from cvxpy.reductions.eliminate_pwl.canonicalizers import CANON_METHODS as KINKS

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import OPTIMALITY
from cslmodel._errors import BackendError

from .attempts import Attempt


@dataclass(frozen=True)
class Report:
    """CVXPY's status, or its reason for having none; and what the dual point proves, in the solver's units."""

    status: str
    gap: float = math.inf
    #: What the Lagrangian could still lose by its slope, if each variable moved by a unit or by its own size.
    residual: float = math.inf
    #: By variable's id, the share of its slopes that does not cancel, however small they are; empty if all do.
    doubts: Mapping[int, Array] = field(default_factory=dict)


def run_solver(problem: cp.Problem, attempt: Attempt, verbose: bool) -> Report:
    """Solve, and leave the answer in the problem's variables and constraints."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # Accuracy is judged afterwards, and hints on speed are not the user's to act on.
        warnings.simplefilter("ignore")
        try:
            if attempt.solver == cp.CLARABEL:
                data, raw = _solve(problem, attempt, verbose)
                return _measured(problem.status, data, raw)
            # For a solver that takes bounds, CVXPY infers some on the variables behind kinks, and can get them
            # wrong: [0, 0] for `abs(2 * (A @ v))`. With no solver in view it infers none.
            reduction = Canonicalization(canon_methods=KINKS)
            plain, inverse = reduction.apply(problem)
            _solve(plain, attempt, verbose)
            problem.unpack(reduction.invert(plain.solution, inverse))
        except (cp.SolverError, cp.DCPError, ValueError) as error:
            return Report(str(error).splitlines()[0])
        except TypeError as error:
            raise BackendError(
                f"{attempt.solver} refused its options: {error}. Check Cvxpy(options=...)."
            ) from error
    return Report(problem.status)


def _solve(problem: cp.Problem, attempt: Attempt, verbose: bool) -> tuple[Any, Any]:
    options = dict(attempt.options)
    data, chain, inverse = problem.get_problem_data(attempt.solver, solver_opts=options)
    raw = chain.solve_via_data(problem, data, verbose=verbose, solver_opts=options)
    # SCS and OSQP catch Ctrl-C themselves, and CVXPY would report it as a failure, to be tried again.
    info = raw.get("info") if isinstance(raw, dict) else getattr(raw, "info", None)
    if "interrupted" in str(info.get("status") if isinstance(info, dict) else getattr(info, "status", "")):
        raise KeyboardInterrupt
    problem.unpack_results(raw, chain, inverse)
    return data, raw


def _measured(status: str, data: Any, raw: Any) -> Report:
    """The problem is to minimise `x'Px / 2 + c'x` with `b - Ax` in a cone. Clarabel keeps `z` in the dual cone."""
    if status not in cp.settings.SOLUTION_PRESENT:
        return Report(status)
    x, z = np.array(raw.x), np.array(raw.z)
    bend = data["P"] @ x if "P" in data else 0
    residuals = np.abs(data["c"] + bend + data["A"].T @ z)
    gap = abs(z @ (data["b"] - data["A"] @ x))
    shares = np.nan_to_num(residuals / (np.abs(data["c"]) + np.abs(bend) + abs(data["A"]).T @ np.abs(z)))
    doubts = data[cp.settings.PARAM_PROB].split_solution(shares) if shares.max() > OPTIMALITY else {}
    return Report(status, float(gap), float(residuals @ np.maximum(np.abs(x), 1)), doubts)

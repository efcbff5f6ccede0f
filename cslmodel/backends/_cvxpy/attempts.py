"""Solver settings, from the quickest to the most careful."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from cslmodel._errors import BackendError, suggestion

#: The loosest relative gap and residual that a solver is asked to settle for.
ACCURACY = 1e-8

_TOLERANCES = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
#: Clarabel aims well past the accuracy, and its "almost solved" is redefined to mean that it got that far.
_CLARABEL = {
    **dict.fromkeys(_TOLERANCES, 1e-10),
    **{f"reduced_{name}": ACCURACY for name in _TOLERANCES},
    "reduced_tol_ktratio": 1e-6,
    "accept_unknown": True,
}
#: The first-order solvers stop at about 1e-4 unless told otherwise.
_TIGHT: Mapping[str, Mapping[str, Any]] = {
    "CLARABEL": _CLARABEL,
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 20_000},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 100_000},
}


@dataclass(frozen=True)
class Attempt:
    solver: str
    options: Mapping[str, Any]
    #: The objective and rows are multiplied by the table's length to this power. A mean gives each row's cone a
    #: multiplier of 1 / N, which some solvers take for 0.
    growth: float


def attempts(name: str | None, given: Mapping[str, Any]) -> list[Attempt]:
    solver = (name or "CLARABEL").upper()
    if name and solver not in cp.installed_solvers():
        raise BackendError(f"CVXPY has no solver {name!r} here. {suggestion(solver, cp.installed_solvers())}")
    tight = _TIGHT.get(solver, {})
    if solver != "CLARABEL":
        return [Attempt(solver, {**tight, **given}, growth) for growth in (1, 0)]
    # Exponential cones stall less with shorter steps, and each growth suits other problems.
    careful: list[tuple[dict[str, Any], float]] = [
        ({}, 0.5),
        ({"max_step_fraction": 0.9}, 1),
        ({"max_step_fraction": 0.8, "min_switch_step_length": 0.01}, 0),
    ]
    return [Attempt(solver, {**tight, **extra, **given}, growth) for extra, growth in careful]

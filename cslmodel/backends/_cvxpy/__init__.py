"""Convex problems through CVXPY."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cslmodel._errors import BackendError
from cslmodel.backends._interface import Backend, Outcome, Run

if TYPE_CHECKING:
    from cslmodel._compiler.program import Program


@dataclass(frozen=True, kw_only=True)
class Cvxpy(Backend):
    """Any convex problem, through CVXPY. `solver` is one of its names, and `options` go to that solver.

    >>> Cvxpy(solver="CLARABEL", options={"max_iter": 500}).solver
    'CLARABEL'
    """

    name = "cvxpy"
    merit = "it can prove the optimum of any convex problem"
    proves = True

    solver: str | None = None
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.solver, str | None) or not isinstance(self.options, Mapping | None):
            raise BackendError(
                "Cvxpy takes a solver's name and a dict, as in Cvxpy(solver='SCS', options={...})."
            )

    def refusal(self, program: Program) -> str | None:
        return program.not_convex and f"it is not known to be convex: {program.not_convex}"

    def solve(self, program: Program, run: Run) -> Outcome:
        from .solving import solve

        return solve(program, self.solver, self.options or {}, run)

"""Newton's method for linear models: exact on convex problems, and true to the counts on rates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cslmodel.backends._interface import Backend, Outcome, Run, check_options

if TYPE_CHECKING:
    from cslmodel._compiler.program import Program

#: The method gains on rows of data. With none, its dense matrices lose to a sparse solver from about this size.
_MANY = 40


@dataclass(frozen=True, kw_only=True)
class Newton(Backend):
    """Linear models, by Newton's method. `tol` is the relative duality gap at which it stops."""

    name = "newton"
    merit = "it is the fastest for linear models"
    proves = True

    tol: float | None = None
    max_iter: int | None = None

    def __post_init__(self) -> None:
        check_options(self, counts=("max_iter",), positives=("tol",))

    def refusal(self, program: Program) -> str | None:
        from .acceptance import refusal

        return refusal(program)

    def reluctance(self, program: Program) -> str | None:
        if program.averages or program.per_row:
            return None
        sizes = {
            "limits": len(program.rows),
            "variables": sum(map(np.size, program.binding.parameters.values())),
        }
        many = [name for name, size in sizes.items() if size > _MANY]
        return f"it is slow on over {_MANY} {many[0]} with no data" if many else None

    def solve(self, program: Program, run: Run) -> Outcome:
        from .solving import solve

        return solve(program, self, run)

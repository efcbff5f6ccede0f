"""Gradient boosting of the Lagrangian: LightGBM grows each tree, and the multipliers are steered between trees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cslmodel.backends._interface import Backend, Outcome, Run

from .options import for_lightgbm

if TYPE_CHECKING:
    from cslmodel._compiler.program import Program


@dataclass(frozen=True, kw_only=True)
class Boosting(Backend):
    """`Trees`, by boosting. `options` go to LightGBM, and may be any of those that shape a single tree.

    >>> Boosting(options={"max_depth": 4, "num_threads": 2}).options["max_depth"]
    4
    """

    name = "boosting"
    merit = "it grows trees, though it proves no optimum"
    overfits = True

    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for_lightgbm(self.options)

    def refusal(self, program: Program) -> str | None:
        from .acceptance import refusal

        return refusal(program)

    def solve(self, program: Program, run: Run) -> Outcome:
        from threadpoolctl import threadpool_limits

        from .solving import solve

        # Idle BLAS threads spin on the cores that LightGBM needs, which more than doubles the time.
        with threadpool_limits(1, user_api="blas"):
            return solve(program, for_lightgbm(self.options), run)

"""The record of a sweep over one constraint's limits, apart from how it is shown."""

import math
from dataclasses import dataclass

from .solution import Solution


@dataclass(frozen=True, eq=False)
class Point:
    """One solve of a sweep. Its figures are NaN where it has no solution."""

    #: None for the solve without the constraint.
    limit: float | None
    #: A solution's status, or "infeasible", "unbounded", "failed", or "unsolved" if nothing is left to solve for.
    status: str
    solution: Solution | None = None
    objective: float = math.nan
    #: The constraint's left side, at its worst group, entry or row.
    achieved: float = math.nan
    multiplier: float = math.nan
    holdout_objective: float = math.nan
    holdout_achieved: float = math.nan

    @property
    def is_met(self) -> bool:
        return self.status in ("optimal", "feasible")


@dataclass(frozen=True, eq=False)
class Sweep:
    constraint: str
    sense: str
    maximize: bool
    #: In the order of the limits as given.
    points: tuple[Point, ...]
    free: Point
    has_holdout: bool

    def price(self, point: Point) -> float:
        """How much worse the objective is than without the constraint. A broken limit has bought nothing."""
        if not (point.is_met and self.free.is_met):
            return math.nan
        return (
            self.free.objective - point.objective if self.maximize else point.objective - self.free.objective
        )

    def figures(self, point: Point) -> dict[str, float]:
        found = {
            "objective": point.objective,
            "price": self.price(point),
            "achieved": point.achieved,
            "multiplier": point.multiplier,
        }
        held = {"holdout_objective": point.holdout_objective, "holdout_achieved": point.holdout_achieved}
        return found | held if self.has_holdout else found

"""How far to tighten each limit, planned from the training rows alone.

A rung tightens a limit by the width that its held-out bound is predicted to have, by z standard errors of the
difference between the training and the held-out values, and by what a network is expected to overfit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Affine, Program
from cslmodel._compiler.quotients import row_unit
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.nodes import distributions
from cslmodel.bounds._claims.formulas import Rule
from cslmodel.bounds._claims.outlook import Outlook
from cslmodel.bounds._claims.reading import Claim
from cslmodel.bounds._claims.verdicts import described, rows_for
from cslmodel.bounds._report import Row

#: The z of each rung, tightest first. A network's rungs each cost a training run, so it gets fewer.
FINE, COARSE = np.linspace(3, -1, 9), np.linspace(3, -1, 3)
#: Even a linear model overfits the rates that it is trained on, and a failure at the first rung ends the search.
TALL = np.r_[5, 4, FINE]
# A limit this near to all that a statistic can do leaves a constant model, which is not worth certifying.
_MOST_OF_ROOM = 0.9


@dataclass(frozen=True)
class Forecast:
    """What the training rows predict for one row of the certificate."""

    claim: Claim
    outlook: Outlook
    #: Held-out rows per training row.
    growth: float
    optimism: float

    @staticmethod
    def of(claim: Claim, rule: Rule, delta: float, held: Mapping[str, int], optimism: float) -> "Forecast":
        tables = claim.reader.binding.tables
        growth = min(held[name] / len(tables[name]) for name in distributions([claim.reader.root]))
        return Forecast(claim, Outlook.of(claim.formula, claim.sides[0], delta, rule), growth, optimism)

    def tightenings(self, scores: Array) -> Array | None:
        """For each z; one that is out of reach takes the next that is not. None if none is in reach."""
        width = self.outlook.width(self.growth) + self.optimism
        steps = np.maximum(width + scores * self.outlook.error * math.sqrt(1 + 1 / self.growth), 0)
        reachable = steps[steps < _MOST_OF_ROOM * self.claim.room]
        return np.minimum(steps, reachable.max()) if len(reachable) and width < self.claim.room else None

    def untested(self, rule: Rule, margin: float, lead: str) -> Row:
        """The row of a certificate that was not earned, with the rows that would do if `margin` could be had."""
        growth = self.outlook.growth(max(margin, self.claim.margin))
        row = replace(described(self.claim, rule), estimate=math.nan, count=None)
        if growth <= self.growth:
            return replace(
                row, note="This model was not tested. These rows may be enough for this constraint alone."
            )
        needed, words = rows_for(self.claim, growth)
        return replace(row, rows_needed=needed, note=f"This model was not tested. {lead} {words}.")


def ladder(forecasts: Sequence[Forecast], scores: Array) -> list[Array]:
    """The distinct rungs, tightest first, each with a tightening for every forecast."""
    columns = [forecast.tightenings(scores) for forecast in forecasts]
    if any(column is None for column in columns):
        return []
    return [np.array(rung) for rung in dict.fromkeys(zip(*columns, strict=True))]


def tightened(program: Program, forecasts: Sequence[Forecast], rung: Array) -> Program:
    """The same program with tighter limits. A constraint's forecasts run over its groups, then its entries."""
    steps: dict[str, list[float]] = {}
    for forecast, step in zip(forecasts, rung, strict=True):
        steps.setdefault(forecast.claim.reader.name, []).append(step)
    evaluator = Evaluator(program.binding, forecasts[0].claim.reader.binding.parameters)
    constant = program.rows.constant.copy()
    for requirement in program.requirements:
        if requirement.name in steps:
            unit = row_unit(requirement.comparison, evaluator)
            constant[requirement.rows] += unit * np.tile(steps[requirement.name], requirement.layout[0])
    return replace(program, rows=Affine(program.rows.matrix, constant))

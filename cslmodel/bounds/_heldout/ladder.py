"""How far to tighten each limit, planned from the training rows alone.

A rung tightens a limit by the width that its held-out bound is predicted to have, by z standard errors of the
difference between the training and the held-out values, and by what the model is expected to overfit.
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

from .._claims.formulas import Mean, Rule
from .._claims.outlook import Outlook
from .._claims.reading import Claim
from .._claims.verdicts import described, rows_for
from .._intervals.means import Sample
from .._report import Row

#: The z of each rung, tightest first. At 3 a test almost never fails by chance, and at -1 it seldom passes.
#: A backend that overfits trains each rung afresh, and so gets fewer.
FINE, COARSE = np.linspace(3, -1, 9), np.linspace(3, -1, 3)
#: A gap between groups stays noisy as it nears 0, so the last tenth of its room buys little at a high price.
_MOST_OF_ROOM = 0.9


@dataclass(frozen=True)
class Forecast:
    """What the training rows predict for one row of the certificate."""

    claim: Claim
    outlook: Outlook
    #: Held-out rows per training row.
    growth: float
    #: How much worse the row is expected to be on new rows than in training.
    optimism: float = 0.0

    @staticmethod
    def of(claim: Claim, rule: Rule, level: float, held: Mapping[str, int]) -> "Forecast":
        tables = claim.reader.binding.tables
        growth = min(held[name] / len(tables[name]) for name in distributions([claim.reader.root]))
        return Forecast(claim, Outlook.of(claim.formula, claim.sides[0], level, rule), growth)

    @property
    def _sample(self) -> Sample | None:
        """The values behind a claim that is one bounded mean. Their variance vanishes as it nears its best."""
        formula = self.claim.formula
        if isinstance(formula, Mean) and isinstance(sample := formula.evidence, Sample):
            return sample if math.isfinite(sample.high - sample.low) else None
        return None

    def is_decidable(self, level: float) -> bool:
        """Whether the held-out rows are enough for any model to pass a test at this level."""
        if sample := self._sample:
            flawless = (sample.high - sample.low) * (1 - level ** (1 / (sample.count * self.growth)))
            return flawless <= self.claim.room
        return self.outlook.width(self.growth) < self.claim.room

    def tightenings(self, scores: Array) -> Array:
        """How far to tighten the limit for each z, up to the room that it has."""
        room, fast = self.claim.room, self.outlook.fast / self.growth
        slow = self.outlook.slow / math.sqrt(self.growth)
        slow += scores * self.outlook.error * math.sqrt(1 + 1 / self.growth)
        if self._sample and (distance := room - self.claim.margin) > 0:
            # At a distance u from its best the mean's variance is in proportion to u. Solve for the root of u.
            slope = slow / math.sqrt(distance)
            root = (np.sqrt(slope**2 + 4 * max(room - fast, 0)) - slope) / 2
            return np.clip(room - root**2 + self.optimism, 0, room)
        return np.clip(slow + fast + self.optimism, 0, _MOST_OF_ROOM * room)

    def is_likely(self, step: float) -> bool:
        """Whether a model that is tightened by `step` passes more often than not."""
        return self._sample is not None or step >= self.outlook.width(self.growth) + self.optimism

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

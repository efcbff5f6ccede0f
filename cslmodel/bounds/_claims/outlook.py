"""How a bound would narrow with more rows. All of this is planning: no verdict rests on it."""

import math
from dataclasses import dataclass, replace

from .._planning import POWER, z_score
from .formulas import Formula, Rule


@dataclass(frozen=True)
class Outlook:
    """The distance from an estimate to its bound, in two parts, and the estimate's standard error."""

    #: It shrinks as 1 / sqrt(n).
    slow: float
    #: It pays for values that were not seen, and shrinks as 1 / n.
    fast: float
    error: float

    @staticmethod
    def of(formula: Formula, side: int, level: float, rule: Rule) -> "Outlook":
        def width(level: float, *, approximate: bool) -> float:
            return side * (
                formula.bound(side, level, replace(rule, approximate=approximate)) - formula.estimate
            )

        slow, wider = width(level, approximate=True), width(level / 2, approximate=True)
        each = level / max(formula.tests(side), 1)
        error = (wider - slow) / (z_score(each / 2) - z_score(each))
        return Outlook(max(slow, 0.0), max(width(level, approximate=False) - slow, 0.0), error)

    def width(self, growth: float = 1) -> float:
        """Predict the distance from the estimate to its bound with `growth` times the rows."""
        return self.slow / math.sqrt(growth) + self.fast / growth

    def growth(self, margin: float) -> float:
        """How many times the rows bring the bound within `margin` of today's estimate, at `POWER`."""
        if not margin > 0:
            return math.inf
        slow = self.slow + z_score(1 - POWER) * self.error
        root = (slow + math.sqrt(slow * slow + 4 * self.fast * margin)) / (2 * margin)
        return root * root


def about(rows: float) -> int | None:
    """Round a number of rows up to three digits; None for more rows than anyone has."""
    if not rows < 1e15:
        return None
    unit = 10 ** max(len(str(math.ceil(rows))) - 3, 0)
    return math.ceil(rows / unit) * unit

"""A training statistic as a saved file holds it."""

import math
from dataclasses import dataclass

from cslmodel._data.disclosure import outward

from .evaluator import Summary


@dataclass(frozen=True, eq=False)
class RoundedSummary(Summary):
    """A summary whose extremes are rounded outward, or infinite if withheld. A withheld mean is NaN."""

    @property
    def reached(self) -> tuple[float, float]:
        """Some row was at most the first figure, and some row at least the second."""
        least, most = (
            outward(math.nextafter(end, inward * math.inf), inward) if math.isfinite(end) else math.nan
            for end, inward in zip(self.extremes, (1, -1), strict=True)
        )
        return least, most

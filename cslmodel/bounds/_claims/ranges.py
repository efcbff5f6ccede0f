"""The range of what a row averages: derived from the atoms, or declared by `loss_bound`, but never observed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cslmodel._atoms import ANYTHING, Interval
from cslmodel._display.notes import advised
from cslmodel._errors import DataError, ModelingError, suggestion
from cslmodel._evaluation.evaluator import RoundedSummary, Summary
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import describe

from .._arguments import is_number

#: The range of what a row averages, or just its top where the floor is known; or a dict of those by row name.
LossBound = float | tuple[float, float] | Mapping[str, float | tuple[float, float]] | None

#: A value may pass its range by this share of its size, as float64 sums of many terms do.
_ROUNDING = 1e-9


def declared_ranges(loss_bound: LossBound, constraints: Iterable[str]) -> dict[str, Interval]:
    """What the user declared for the objective and for each constraint."""
    names = ["objective", *constraints]
    if not isinstance(loss_bound, Mapping):
        return dict.fromkeys(names, _interval(loss_bound))
    for name in loss_bound:
        if name not in names:
            raise ModelingError(
                f"loss_bound names {name!r}, which is not a row here. {suggestion(name, names)}"
            )
    return {name: _interval(loss_bound.get(name)) for name in names}


def _interval(bound: Any) -> Interval:
    if bound is None:
        return ANYTHING
    ends = tuple(bound) if isinstance(bound, tuple | list) else (-math.inf, bound)
    if len(ends) != 2 or not all(map(is_number, ends)) or ends[0] >= ends[1]:
        raise ModelingError(
            f"loss_bound is {bound!r}. Pass the most that a row's value can be, a pair (low, high) with "
            "low < high, or a dict of those by row name."
        )
    return Interval(*ends)


@dataclass(frozen=True)
class Range:
    """Where one averaged value lies, in the report's row `name`."""

    name: str
    value: Node
    derived: Interval
    declared: Interval

    def __post_init__(self) -> None:
        if self.value.event:  # a bound on the losses says nothing of the rates beside them
            object.__setattr__(self, "declared", ANYTHING)

    @property
    def interval(self) -> Interval:
        return Interval(max(self.derived.low, self.declared.low), min(self.derived.high, self.declared.high))

    @property
    def assumption(self) -> str | None:
        if self.value.event or self.interval == ANYTHING:
            return None
        low, high = self.interval.low, self.interval.high
        where = f"at least {low:g}" if high == math.inf else f"in [{low:g}, {high:g}]"
        source = "derived" if self.interval == self.derived else "declared"
        return f"{source}: {describe(self.value, 70)} is always {where}."

    @property
    def remedy(self) -> str:
        """What to pass, for a range that is open."""
        needed = "high" if math.isfinite(self.interval.low) else "(low, high)"
        return advised(
            f"{describe(self.value, 70)} has no known bound, and so no number of rows bounds its mean.",
            f"Pass loss_bound={{{self.name!r}: {needed}}}, or clip it.",
        )

    def doubt(self, summary: Summary) -> bool:
        """Raise if the training rows refute the range, and say whether rounded extremes leave that open."""
        if not isinstance(summary, RoundedSummary):
            self.check(*summary.extremes)
            return False
        self.check(*summary.reached)
        least, most = summary.extremes
        return max(least, self.derived.low) < self.declared.low or (
            min(most, self.derived.high) > self.declared.high
        )

    def check(self, least: float, most: float) -> None:
        """Raise if what was seen lies outside. A bound that the data refute cannot be an assumption."""
        low, high = self.interval.low, self.interval.high
        for found, end, excess in ((most, high, most - high), (least, low, low - least)):
            if excess > _ROUNDING * max(abs(end), abs(most), abs(least)) or (
                excess > 0 and math.isinf(found)
            ):
                raise DataError(
                    f"In {self.name!r}, {describe(self.value)} reaches {found:.10g}, outside its range "
                    f"[{low:g}, {high:g}]. Pass a loss_bound that no row of the population can pass, or clip it. "
                    "A dict gives each row of the report its own bound."
                )

"""`Tradeoff`: the price of a requirement, across its limits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .solution import Solution
from .sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff:
    """What `Problem.tradeoff` gives: a solve at each limit of one constraint, and a solve without it.

    >>> import cslmodel as csl
    >>> t = csl.Variable("t")
    >>> sweep = csl.Problem(csl.Minimize(t**2), {"floor": t >= 1}).tradeoff(None, "floor", [1, 2, 3])
    >>> [round(solution.value, 5) for solution in sweep.solutions], round(sweep.baseline.value, 5)
    ([1.0, 4.0, 9.0], 0.0)
    """

    _sweep: Sweep

    @property
    def limits(self) -> list[float]:
        """The limits, in the order given."""
        return [point.limit for point in self._sweep.points if point.limit is not None]

    @property
    def solutions(self) -> list[Solution | None]:
        """One for each limit. It is None where the limit is infeasible, or the solve was unbounded or failed."""
        return [point.solution for point in self._sweep.points]

    @property
    def baseline(self) -> Solution | None:
        """The solution without the constraint, if there is one."""
        return self._sweep.free.solution

    def to_frame(self) -> pd.DataFrame:
        """A line for each limit, and a last one for the solve without the constraint, whose limit is NaN.

        The columns are limit, status, objective, price, achieved and multiplier; and with held-out rows,
        holdout_objective and holdout_achieved, which are estimates and no guarantee.
        """
        import pandas as pd

        sweep = self._sweep
        lines = [
            {"limit": each.limit, "status": each.status, **sweep.figures(each)}
            for each in (*sweep.points, sweep.free)
        ]
        return pd.DataFrame(lines).astype({"limit": float})

    def plot(self) -> Figure:
        """The objective against the limit, and beside it the value achieved, as a Matplotlib figure."""
        from .views.sweep_plot import plot

        return plot(self._sweep)

    def __repr__(self) -> str:
        from .views.sweep import as_text

        return as_text(self._sweep)

    def _repr_html_(self) -> str:
        from .views.sweep import as_html

        return as_html(self._sweep)

"""Models as they truly count, and the best of them so far."""

from dataclasses import dataclass

import numpy as np

from cslmodel.backends._engine.arrays import Array, Values, dense
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import Point, System

COUNTING = Smoothing(counting=True)
#: A count may pass its limit by this share, which is rounding and far less than a row.
_ROUNDING = 1e-13
#: Equal counts differ by rounding, which follows the order of the rows. They are compared on a grid this fine.
_GRID = 2.0**-36


def rounded(values: Values, size: Values = 1.0) -> Values:
    return np.round(values / (_GRID * size)) * (_GRID * size)


@dataclass(frozen=True, eq=False)
class Counted:
    """`values` are the forms at `theta`, whose ceilings are settled; `raw` are those before that."""

    theta: Array
    values: Array
    raw: Array
    excess: float
    objective: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.excess, self.objective


class Tally:
    """The models that have been counted. `sizes` are those of the system's forms."""

    def __init__(self, system: System, sizes: Array, tolerance: float = _ROUNDING) -> None:
        self.system, self.sizes, self._tolerance = system, sizes, tolerance
        self.tried: list[Counted] = []
        # A ceiling, such as t in `rate <= t`, is read by no function, and is best as low as its rows allow.
        # A floor that is maximised is a ceiling with the other sign.
        self._ceilings = []
        for index in np.flatnonzero(~system.is_read):
            column = dense(system.forms[:, [index]])[:, 0]
            sign = -1.0 if column[0] < 0 else 1.0
            if (sign * column).min() < 0 and not column[system.equal].any():
                self._ceilings.append((int(index), sign, sign * column))

    @property
    def best(self) -> Counted:
        return min(self.tried, key=lambda counted: counted.rank)

    def at(self, theta: Array) -> Counted:
        return self.count(Point(self.system, theta, COUNTING))

    def count(self, point: Point, *, headroom: float = 0.0) -> Counted:
        """`headroom` is how much of the objective to spend on keeping ceilings clear of their rows."""
        exact = point if point.smoothing.counting else Point(self.system, point.theta, COUNTING, point)
        raw, theta, values = exact.values, point.theta.copy(), exact.values[:, None].copy()
        for index, moves in self.settle(values, headroom).items():
            theta[index] += moves[0]
        exact.values = values[:, 0]
        misses = exact.misses(self.sizes, self._tolerance) / self.sizes
        excess = float(np.nan_to_num(misses, nan=1.0).sum())
        objective = float(rounded(np.nan_to_num(exact.values[0], nan=np.inf), self.sizes[0]))
        self.tried.append(Counted(theta, exact.values, raw, float(rounded(excess)) or excess, objective))
        return self.tried[-1]

    def settle(self, values: Array, headroom: float = 0.0) -> dict[int, Array]:
        """Lower the ceilings in place, in forms that have a column for each model. Gives each ceiling's moves."""
        moves = {}
        for index, sign, column in self._ceilings:
            below, rows = np.flatnonzero(column < 0), np.flatnonzero(column)
            move = np.max(values[below] / -column[below, None], axis=0)
            move[~np.isfinite(move)] = 0.0
            move += headroom / (column[0] * len(self._ceilings)) if column[0] else 0.0
            values[rows] += column[rows, None] * move
            moves[index] = sign * move
        return moves

"""Answers that are proved less sharply than the method aims for, kept in case it can do no better.

There are two kinds. Rounding may stop the steps short of `tol` but within what "optimal" promises. Or the
objective may be next to 0, where no relative gap can be had; but a tiny optimum looks the same at first,
and does have one, so the steps go on for as long as the objective keeps falling.
"""

import math

import numpy as np

from cslmodel._compiler.judging import OPTIMALITY
from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import TOLERANCE, Point

from ..rates.counting import Tally
from .descent import Descent
from .proof import prove

#: Steps without progress before the method gives up. Quasi-Newton updates can take a few to recover.
PATIENCE = 6
#: An objective next to 0 is followed for this many steps, or down to this share of `nil`: each step gains about e.
_MOST_STEPS, _DEEPEST = 60, 1e-40
#: On separable rows, this multiple of a model whose loss is `nil` leaves under this share of it.
_STRETCH, _VANISHED = 32.0, 1e-100
#: The share of its starting size that rounding may be, in an objective that has fallen to 0; and of its parts.
_NOISE, _ROUNDING = 1e-9, 1e-15


class Reserve:
    """The answers that are kept. `is_final` says that more steps are not worth taking."""

    def __init__(self, descent: Descent, floor: float, origin: Point) -> None:
        self._scales, self._costs, self._floor = descent.scales, descent.curvature.costs, floor
        self._system = descent.system
        # An objective next to 0 has no size, so its rounding is set against the size that it started at.
        self._noise = max(self._scales.nil, _NOISE * (origin.written_size or float(self._scales.forms[0])))
        self.is_final = False
        # The closest point within the promise. It is checked only if it comes to that.
        self._close: tuple[Array, Smoothing, Array] | None = None
        self._closest = OPTIMALITY
        self._nil: tuple[Array, Array] | None = None
        self._value = math.inf
        self._sizes: list[float] = []  # of the objective, at each step since it was proved next to 0

    def offer(self, point: Point, multipliers: Array, gap: float, blur: float) -> None:
        """Keep the point if it may be proved. The step foresees gaining `gap`, and the kinks' stand-ins hide `blur`."""
        size, nil = self._scales.objective(point), self._scales.nil
        if self._sizes or min(size, point.values[0] - self._floor) <= nil + blur:
            self._offer_nil(point, multipliers, gap + blur)
        if gap + blur <= 0.5 * self._closest * size and not point.misses(self._scales.forms).any():
            self._closest = (gap + blur) / size
            self._close = point.theta, point.smoothing, multipliers

    def answer(self) -> tuple[Array, Array] | None:
        """The parameters and the multipliers, if any can be proved."""
        if self._close:
            theta, smoothing, multipliers = self._close
            point = Point(self._system, theta, smoothing)
            if self._proves(OPTIMALITY * self._scales.objective(point), point, multipliers):
                return theta, multipliers
        return self._nil if self.is_final else None

    def is_at_floor(self, theta: Array) -> bool:
        """Whether the objective is next to a value that it is known never to be below, which needs no slopes."""
        return bool(self._tally().at(theta).values[0] - self._floor <= self._scales.nil)

    def _proves(self, allowed: float, point: Point, multipliers: Array, noise: float = 0.0) -> bool:
        is_feasible = not point.misses(self._scales.forms).any()
        return is_feasible and prove(allowed, point, multipliers, self._costs, noise) is not None

    def _offer_nil(self, point: Point, multipliers: Array, gap: float) -> None:
        nil, sizes = self._scales.nil, self._sizes
        # A ceiling that sat on losses of 1e-30 would be broken by their rounding.
        exact = self._tally().count(point, headroom=0.01 * nil)
        value = float(exact.values[0])
        if exact.excess == 0 and value < self._value:
            if value - self._floor <= nil and self._is_resolved(point):
                multipliers = np.zeros_like(multipliers)
                self.is_final = value == self._floor or self._reaches_floor(exact.theta)
            elif not sizes:
                is_small = max(gap, self._scales.objective(point)) <= nil
                if not (is_small and self._proves(nil, point, multipliers, self._noise)):
                    return
            self._nil, self._value = (exact.theta, multipliers), value
        if self._value < math.inf:
            sizes.append(self._scales.objective(point))
            is_level = len(sizes) > PATIENCE and min(sizes[-PATIENCE:]) > 0.5 * min(sizes[:-PATIENCE])
            self.is_final |= is_level or len(sizes) > _MOST_STEPS or sizes[-1] < _DEEPEST * nil

    def _is_resolved(self, point: Point) -> bool:
        """Whether a low objective is more than the rounding of large parts that cancel."""
        objective = 1.0 * (np.arange(len(point.values)) == 0)
        return _ROUNDING * point.gross_size(objective) <= self._noise

    def _reaches_floor(self, theta: Array) -> bool:
        """On separable rows a larger multiple of the model has no loss at all, so the optimum is truly 0."""
        far = self._tally().at(_STRETCH * theta)
        return far.excess == 0 and far.values[0] - self._floor <= _VANISHED * self._scales.nil

    def _tally(self) -> Tally:
        return Tally(self._system, self._scales.forms, TOLERANCE)

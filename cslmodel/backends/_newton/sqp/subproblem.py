"""The quadratic programme of one step, solved through its dual over the constraints that matter.

Primal: minimise g'd + d'Hd / 2 + sum(cap * violation), with each constraint linearised. The dual is a
quadratic in the multipliers over the box 0 <= multiplier <= cap, so it always has a solution. It is
written in the change from the last multipliers, so that rounding errors shrink as the method converges.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cslmodel.backends._engine.arrays import Array, Indices
from cslmodel.backends._engine.derivatives.system import Point

from .metric import Solver

_ALL_AT_ONCE = 24  # constraints; their gradients share one pass, so that many cost about as much as one
_ROUNDING = 1e-13  # of a constraint's size
#: Shares of the blocked variables that one move may carry to their walls.
_WALLS = (0, 0.1, 0.3, 0.6)
_PROXIMITY = 1e-12  # keeps the dual strictly convex when constraints are redundant


@dataclass(frozen=True)
class Proposal:
    """A step, with the multipliers, the linearised forms after it, and `direction' H direction`."""

    direction: Array
    multipliers: Array
    linearised: Array
    decrement: float


class Subproblem:
    """The programme at one point. It keeps its factors, so that solving for other values is cheap."""

    def __init__(self, point: Point, solve: Solver, multipliers: Array, caps: Array, sizes: Array) -> None:
        self._point, self._solve, self._caps, self._sizes = point, solve, caps, sizes
        self._start = np.clip(multipliers, -caps, caps)
        self._residual = point.gradient(self._start)
        self._newton = solve(self._residual[None])[0]
        self._forms = np.zeros(0, np.intp)
        self._gradients = self._solved = np.zeros((0, point.system.size))
        self._gram, self._change = np.zeros((0, 0)), np.zeros(0)
        wanted = (self._start != 0) | point.system.equal | (len(multipliers) <= _ALL_AT_ONCE)
        self._include(1 + np.flatnonzero(wanted[1:]))

    def solve(self, values: Array) -> Proposal:
        """The step for constraints that have these values now."""
        system = self._point.system
        while True:
            forms, start = self._forms, self._start[self._forms]
            lowest = np.where(system.equal[forms], -self._caps[forms], 0.0)
            self._change = minimise_in_box(
                self._gram,
                values[forms] - self._gradients @ self._newton,
                lowest - start,
                self._caps[forms] - start,
                self._change,
            )
            direction = -self._newton - self._change @ self._solved
            linearised = values + self._point.slopes(direction)
            missed = system.violations(linearised) / self._sizes
            missed[forms] = 0.0
            waiting = np.flatnonzero(missed > _ROUNDING)
            if not len(waiting):
                break
            self._include(waiting[np.argsort(-missed[waiting])[: max(_ALL_AT_ONCE, len(forms) // 2)]])
        multipliers = self._start.copy()
        multipliers[forms] = np.clip(start + self._change, lowest, self._caps[forms])
        decrement = -float((self._residual + self._change @ self._gradients) @ direction)
        return Proposal(direction, multipliers, linearised, abs(decrement))

    def _include(self, forms: Indices) -> None:
        if not len(forms):
            return
        gradients = self._point.gradients(forms)
        solved = self._solve(gradients)
        known = len(self._forms)
        self._forms = np.concatenate([self._forms, forms])
        self._gradients = np.vstack([self._gradients, gradients])
        self._solved = np.vstack([self._solved, solved])
        self._change = np.concatenate([self._change, np.zeros(len(forms))])
        gram = np.empty((len(self._forms),) * 2)
        gram[:known, :known] = self._gram
        gram[known:] = solved @ self._gradients.T
        gram[:known, known:] = gram[known:, :known].T
        self._gram = gram


def minimise_in_box(gram: Array, pull: Array, lower: Array, upper: Array, start: Array) -> Array:
    """Minimise `x' gram x / 2 - pull' x` between finite bounds, for a semidefinite `gram`, by active sets."""
    if not len(pull):
        return start
    diagonal = np.abs(gram.diagonal())
    # A constraint with no gradient gets just enough curvature to reach either bound.
    diagonal = np.where(diagonal > 0, diagonal, np.abs(pull) / (upper - lower) + 1e-100)
    root = np.sqrt(diagonal)
    matrix = gram / root / root[:, None]
    matrix.flat[:: len(root) + 1] += _PROXIMITY
    x = _active_sets(matrix, pull / root, lower * root, upper * root, start * root)
    return np.where(x <= lower * root, lower, np.where(x >= upper * root, upper, x / root))


def _active_sets(matrix: Array, pull: Array, lower: Array, upper: Array, x: Array) -> Array:
    settled = False
    free = (x > lower) & (x < upper)
    for _ in range(50 + 10 * len(x)):
        gradient = matrix @ x - pull
        if settled or not free.any():
            noise = 1e-15 * (np.abs(pull) + np.abs(x).sum())
            released = ~free & np.where(x <= lower, gradient < -noise, gradient > noise)
            if not released.any():
                break
            free |= released
        inside = np.flatnonzero(free)
        step = np.zeros_like(x)
        step[inside] = -_solve_definite(matrix[inside[:, None], inside], gradient[inside])
        target = x + step
        blocked = np.flatnonzero((target < lower) | (target > upper))
        settled = not len(blocked)
        if settled:
            x = target
            continue
        walls = np.where(step[blocked] < 0, lower[blocked], upper[blocked])
        room = (walls - x[blocked]) / step[blocked]
        # Stopping at the first wall always descends. Going further and clipping fixes many variables at once.
        lengths = np.unique(np.concatenate([[1.0], np.quantile(room, _WALLS, method="lower")]))
        moves = np.clip(x + lengths[:, None] * step, lower, upper) - x
        best = int(np.argmin(((0.5 * moves @ matrix + gradient) * moves).sum(axis=1)))
        reached = room <= lengths[best]
        x = x + moves[best]
        x[blocked[reached]] = walls[reached]
        free[blocked[reached]] = False
    return x


def _solve_definite(matrix: Array, right: Array) -> Array:
    shift = _PROXIMITY
    while True:
        _, solution, failed = linalg.lapack.dposv(matrix, right)
        if not failed or shift > 1:
            return solution
        shift *= 100
        matrix.flat[:: len(right) + 1] += shift

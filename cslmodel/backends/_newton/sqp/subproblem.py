"""The quadratic programme of one step, solved through its dual over the constraints that matter.

Primal: minimise g'd + d'Hd / 2 + sum(cap * violation), with each constraint linearised. The dual is a
quadratic in the multipliers over the box 0 <= multiplier <= cap, so it always has a solution. It is
written in the change from the last multipliers, so that rounding errors shrink as the method converges.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.system import Point

from .metric import Solver

_ALL_AT_ONCE = 24  # constraints; their gradients share one pass, so that many cost about as much as one
_ROUNDING = 1e-13  # of a constraint's size
_PROXIMITY = 1e-12  # keeps the dual strictly convex when constraints are redundant


@dataclass(frozen=True)
class Proposal:
    """A step, with the multipliers, the linearised forms after it, and `direction' H direction`."""

    direction: Array
    multipliers: Array
    linearised: Array
    decrement: float


def propose(
    point: Point, values: Array, solve: Solver, multipliers: Array, caps: Array, sizes: Array
) -> Proposal:
    """Find the step for forms that have these values. A constraint joins the dual once the step would break it."""
    system, start = point.system, np.clip(multipliers, -caps, caps)
    residual, lowest = point.gradient(start), np.where(system.equal, -caps, 0.0)
    newton = solve(residual[None])[0]
    forms, gram, change = np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros(0)
    gradients = solved = np.zeros((0, system.size))
    joining = 1 + np.flatnonzero(((start != 0) | system.equal | (len(start) <= _ALL_AT_ONCE))[1:])
    while True:
        if len(joining):
            more = solve(new := point.gradients(joining))
            forms, change = np.append(forms, joining), np.append(change, np.zeros(len(joining)))
            gradients, solved = np.vstack([gradients, new]), np.vstack([solved, more])
            crossed = more @ gradients.T
            gram = np.block([[gram, crossed[:, : len(gram)].T], [crossed]])
        pull = values[forms] - gradients @ newton
        change = minimise_in_box(gram, pull, (lowest - start)[forms], (caps - start)[forms], change)
        direction = -newton - change @ solved
        linearised = values + point.slopes(direction)
        missed = system.violations(linearised) / sizes
        missed[forms] = 0.0
        if not len(waiting := np.flatnonzero(missed > _ROUNDING)):
            break
        joining = waiting[np.argsort(-missed[waiting])[: max(_ALL_AT_ONCE, len(forms) // 2)]]
    start[forms] = np.clip(start[forms] + change, lowest[forms], caps[forms])
    return Proposal(direction, start, linearised, abs(float((residual + change @ gradients) @ direction)))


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
        lengths = np.array([room.min(), 1.0])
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

"""Checks of a solver's verdict along rays, by exact evaluation.

A solver stops when slopes are small in its own units. A slope that is small there can still lead far down.
"""

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import OPTIMALITY, Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._models.parameters import Parameters, arrays_of, as_parameters, as_vector, trained_arrays
from cslmodel.backends._interface import Outcome

from .scaling import Frame

#: Each axis costs some twenty evaluations, so only this many are searched, the most doubtful first.
_MOST_AXES = 48
#: Every power of ten at first, and then strides to the end of float64.
_LENGTHS = 10.0 ** np.r_[-2:25, 28:300:12]
#: Terms that have grown by this factor with no change in their sum cancel, as on a linear face.
_GROWN = 1e3
#: Where a ray must still be feasible and falling, in multiples of the step that it was drawn through.
_ENDLESS = (1e3, 1e9, 1e30, 1e100)
#: Under these shares, an entry of a direction is the solver's noise, and a miss along a face is rounding.
_NOISE, _ROUNDING = 1e-4, 1e-9


def _judge_at(program: Program, like: Parameters, vector: Array) -> Judgement:
    return judge(program, {**like, **as_parameters(vector, trained_arrays(program.statement.roots, like))})


def _vector(program: Program, parameters: Parameters) -> Array:
    return as_vector(trained_arrays(program.statement.roots, parameters))


def _lagrangian(program: Program, outcome: Outcome, at: Judgement) -> tuple[float, float]:
    """The Lagrangian's value, and the size of its terms."""
    used = outcome.multipliers != 0
    value = at.objective + outcome.multipliers[used] @ at.rows[used]
    size = objective_size(program, at) + abs(outcome.multipliers[used]) @ at.magnitudes[used]
    for name, duals in outcome.per_row.items():
        rows = at.per_row[name][0][duals != 0]
        value, size = value + duals[duals != 0] @ rows, size + duals[duals != 0] @ abs(rows)
    return float(value), float(size)


def falls_further(
    program: Program, outcome: Outcome, at: Judgement, frame: Frame, floor: float, doubts: Parameters
) -> bool:
    """Whether the Lagrangian, which the optimum minimises, is clearly lower along some ray from the answer.

    `doubts` has, for each parameter, the share of its slopes that the solver's dual point leaves uncancelled.
    """
    arrays = trained_arrays(program.statement.roots, outcome.parameters)
    point, doubt = as_vector(arrays), _vector(program, doubts)
    steps = np.concatenate(
        [
            np.full(part.size, frame.steps.get(name, 1.0))
            for name in arrays
            for part in arrays_of(arrays[name])
        ]
    )
    axes = [
        axis
        for axis in np.argsort(-doubt)[:_MOST_AXES]
        if len(point) <= _MOST_AXES or doubt[axis] > OPTIMALITY
    ]
    directions = [each for each in (point, point - _vector(program, frame.centre)) if each.any()]
    directions += [(np.arange(len(point)) == axis) * (abs(point[axis]) or steps[axis]) for axis in axes]
    value, size = _lagrangian(program, outcome, at)
    for direction in [sign * each for each in directions for sign in (1, -1)]:
        for length in _LENGTHS:
            with np.errstate(all="ignore"):
                moved = _judge_at(program, outcome.parameters, point + length * direction)
                there, size_there = _lagrangian(program, outcome, moved)
            clear = OPTIMALITY * max(size, size_there, floor)
            if there < value - clear:
                return True
            if not there <= value + clear or size_there > _GROWN * max(size, floor):
                break  # a convex function that has risen keeps rising
    return False


def is_endless(program: Program, near: Judgement, far: Judgement) -> bool:
    """Whether the ray through two points stays feasible, and keeps falling at least half as fast."""
    start, end = (_vector(program, each.evaluator.parameters) for each in (near, far))
    direction, fall = end - start, near.objective - far.objective

    def holds(step: Array, length: float) -> bool:
        at = _judge_at(program, near.evaluator.parameters, start + length * step)
        along_a_face = np.isfinite(at.rows) & (abs(at.rows) <= _ROUNDING * at.magnitudes)
        feasible = (at.met | along_a_face).all() and not at.per_row.keys() & set(at.missed)
        return feasible and at.objective <= near.objective - length * fall / 2 < near.objective

    # Noise in a small entry would leave the feasible set in the end.
    cleaned = np.where(abs(direction) < _NOISE * abs(direction).max(), 0, direction)
    return any(all(holds(step, length) for length in _ENDLESS) for step in (cleaned, direction))

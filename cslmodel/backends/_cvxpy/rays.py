"""Checks of a solver's verdict along rays, by exact evaluation.

A solver stops when slopes are small in its own units. A slope that is small there can still lead far down.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._language.models import owners
from cslmodel._models.parameters import Parameters, arrays_of, with_arrays
from cslmodel._models.protocol import Fitted
from cslmodel.backends._interface import Outcome

from .scaling import Frame

#: How near the optimum "optimal" is, relative to the size of the objective's terms.
OPTIMALITY = 1e-6
_MOST_AXES = 48
_LENGTHS = 10.0 ** np.r_[-2:25, 28:300:12]


def _trained(program: Program) -> list[str]:
    """Variables first, since there are few and each matters."""
    found = [owner.name for owner in owners(program.statement.roots) if owner.trainable]
    return sorted(found, key=lambda name: isinstance(program.binding.parameters[name], Fitted))


def _arrays(value: Array | Fitted) -> tuple[Array, ...]:
    """A linear model's intercept comes before its weights."""
    return arrays_of(value)[::-1]


def _vector(names: list[str], parameters: Parameters) -> Array:
    return np.concatenate([part.ravel() for name in names for part in _arrays(parameters[name])])


def _parameters(names: list[str], like: Parameters, vector: Array) -> Parameters:
    found, start = dict(like), 0
    for name in names:
        parts = [
            vector[start : (start := start + part.size)].reshape(part.shape) for part in _arrays(like[name])
        ]
        found[name] = with_arrays(like[name], parts[::-1])
    return found


def _lagrangian(program: Program, outcome: Outcome, at: Judgement) -> tuple[float, float]:
    """Its value, and the size of its terms."""
    used = outcome.multipliers != 0
    value = at.objective + outcome.multipliers[used] @ at.rows[used]
    size = objective_size(program, at) + abs(outcome.multipliers[used]) @ at.magnitudes[used]
    for name, duals in outcome.per_row.items():
        rows = at.per_row[name][0][duals != 0]
        value, size = value + duals[duals != 0] @ rows, size + duals[duals != 0] @ abs(rows)
    return float(value), float(size)


def _directions(point: Array, centre: Array, steps: Array) -> Iterator[Array]:
    yield from (each for each in (point, point - centre) if each.any())
    axes = np.arange(len(point))
    if len(point) > _MOST_AXES:  # the first few, and the rest evenly
        axes = np.unique(np.geomspace(1, len(point), _MOST_AXES).astype(int) - 1)
    for axis in axes:
        yield (np.arange(len(point)) == axis) * (abs(point[axis]) or steps[axis])


def falls_further(program: Program, outcome: Outcome, at: Judgement, frame: Frame, floor: float) -> bool:
    """Whether the Lagrangian, which the optimum minimises, is clearly lower along some ray from the answer."""
    names = _trained(program)
    point, centre = _vector(names, outcome.parameters), _vector(names, frame.centre)
    value, size = _lagrangian(program, outcome, at)
    for direction in _directions(point, centre, _steps(names, outcome.parameters, frame.steps)):
        for sign in (1, -1):
            for length in _LENGTHS:
                moved = _parameters(names, outcome.parameters, point + sign * length * direction)
                with np.errstate(all="ignore"):
                    there, size_there = _lagrangian(program, outcome, judge(program, moved))
                clear = OPTIMALITY * max(size, size_there, floor)
                if there < value - clear:
                    return True
                if not there <= value + clear:  # a convex function that has risen keeps rising
                    break
                if size_there > 1e3 * max(size, floor):  # its terms grow and cancel, as on a linear face
                    break
    return False


def _steps(names: list[str], like: Parameters, steps: Mapping[str, float]) -> Array:
    return np.concatenate([np.full(part.size, steps.get(n, 1.0)) for n in names for part in _arrays(like[n])])


def is_endless(program: Program, near: Judgement, far: Judgement) -> bool:
    """Whether the ray through two points stays feasible, and keeps falling as fast, out to 1e100 times as far."""
    names = _trained(program)
    start, end = (_vector(names, each.evaluator.parameters) for each in (near, far))
    direction, fall = end - start, near.objective - far.objective
    # The solver's noise in a small entry would leave the set in the end.
    cleaned = np.where(abs(direction) < 1e-4 * abs(direction).max(), 0, direction)
    return any(_stays_inside(program, near, each, fall) for each in (cleaned, direction))


def _stays_inside(program: Program, near: Judgement, direction: Array, fall: float) -> bool:
    names = _trained(program)
    start = _vector(names, near.evaluator.parameters)
    for length in (1e3, 1e9, 1e30, 1e100):
        at = judge(program, _parameters(names, near.evaluator.parameters, start + length * direction))
        along_a_face = np.isfinite(at.rows) & (abs(at.rows) <= 1e-9 * at.magnitudes)
        feasible = (at.met | along_a_face).all() and not at.per_row.keys() & set(at.missed)
        if not (feasible and at.objective <= near.objective - 0.5 * length * fall < near.objective):
            return False
    return True

"""The last step of a run, which lands on the limits.

Steering leaves each limit a little to one side. Given the trees, the scores are linear in their weights, so Newton's
method on the weights of the last few rounds, on the intercepts and on the variables closes what is left.
"""

from typing import NamedTuple

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel.backends._engine.derivatives.system import Point

from .descent import Descent
from .stand_ins import TRACE
from .steering import adjoints_of, corrected, deeper, steered

#: After the first few steps, each aims further inside a limit that stays broken, since counts move in jumps.
_STEPS, _PLAIN_STEPS = 20, 3
#: A round's weight stays positive, which keeps the model monotone; and small, since a tree is a noisy direction.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.0, 3.0
#: Of a limit's size: how far inside to aim, above the rounding of the scores; and how near an equality must come.
_INSIDE, _EQUAL = 1e-7, 1e-10
#: A landing is done once the slack that has a price is this share of the limits; for counts, which jump, a larger one.
_UNUSED, _UNUSED_COUNTS = 1e-4, 0.02
#: Of the curvature's diagonal, since consecutive trees are nearly alike.
_RIDGE = 0.01
#: The same for the limits' response. It must be slight, for an equality to be met in a few steps.
_SLIGHT = 1e-4
#: A landing may cost twice what the prices foretell, and this share of the objective. More rounds are cheaper.
_DEAR = 0.01
#: A step that makes things worse is tried again, this many times shorter: counts can outrun their stand-ins.
_DAMPING = 3


class Landing(NamedTuple):
    #: The total miss, with each limit in its own size; and the objective.
    rank: tuple[float, float]
    #: The share of the limits that have a price which is left unused.
    unused: float
    #: The change in the weight of each recent round, and then in each intercept.
    moves: Array
    point: Point


class _Moves:
    """The directions of a landing: each recent round's weight, and each intercept."""

    def __init__(self, descent: Descent) -> None:
        self._descent, changes, lines = descent, descent.changes, descent.space.lines
        jacobian = descent.space.jacobian(descent.point)
        #: How each direction moves the means.
        self.effects = np.column_stack(
            [*(jacobian @ each for each in changes), *(jacobian[:, line].sum(axis=1) for line in lines)]
        )
        curvatures = descent.derivatives(descent.point, descent.steering.prices)[1]
        metric = np.diag([0.0] * len(changes) + [curvatures[line].sum() for line in lines])
        for index, change in enumerate(changes):
            bent = curvatures * change
            metric[index] = metric[:, index] = [
                *map(bent.dot, changes),
                *(bent[line].sum() for line in lines),
            ]
        scale = np.sqrt(np.where(np.diag(metric) > 0, np.diag(metric), np.inf))
        scales = np.outer(scale, scale)
        #: The inverse of the Lagrangian's curvature along the directions.
        self.inverse = np.linalg.inv(metric / scales + _RIDGE * np.eye(len(scale))) / scales

    def apply(self, moves: Array) -> tuple[Array, Array]:
        """The moves as far as they are allowed, and the scores after them."""
        descent, count = self._descent, len(self._descent.changes)
        moves = np.append(np.clip(moves[:count], _LEAST_WEIGHT - 1, _MOST_WEIGHT - 1), moves[count:])
        scores = descent.scores.copy()
        for move, change in zip(moves[:count], descent.changes, strict=True):
            scores += move * change
        for move, line in zip(moves[count:], descent.space.lines, strict=True):
            scores[line] += move
        return moves, scores


def land(descent: Descent) -> Landing:
    """The best point found near the run's own, which is left as it is."""
    space, start, steering = descent.space, descent.point, descent.steering
    system, prices = space.system, steering.prices
    sizes, limits = _sizes(start)
    weights = np.where(system.equal, 0.0, prices)[1:]

    def judged(moves: Array, point: Point) -> Landing:
        unused = -float(weights @ point.values[1:] / (weights @ limits[1:] or np.inf))
        return Landing(_rank(point, sizes, space.system.counts), unused, moves, point)

    def is_dear(point: Point) -> bool:
        rises = point.values - start.values
        return not rises[0] <= 2 * np.abs(steering.prices * rises)[1:].sum() + _DEAR * sizes[0]

    best = latest = judged(np.zeros(len(descent.changes) + len(space.lines)), start)
    if len(prices) == 1:
        return best
    directions, margins, damping = _Moves(descent), np.where(system.equal, 0.0, _INSIDE * limits), 1.0
    for step in range(_STEPS):
        if best.rank[0] == 0 and best.unused <= (_UNUSED_COUNTS if system.steps else _UNUSED):
            break
        point, forms = latest.point, steered(latest.point, prices)
        if step >= _PLAIN_STEPS:
            margins = deeper(margins, point)
        adjoints = adjoints_of(point, forms)
        slopes, gaps = adjoints @ directions.effects, (point.values + margins)[forms]
        response = damping * slopes @ directions.inverse @ slopes.T
        found, change = corrected(
            point,
            prices,
            forms,
            gaps,
            response,
            adjoints[:, : system.size],
            steering.variable_curvature,
            _SLIGHT,
        )
        moves, scores = directions.apply(
            latest.moves - directions.inverse @ ((found - prices)[forms] @ slopes)
        )
        trial = judged(moves, space.point(scores, point.theta + change, point.smoothing))
        if not is_dear(trial.point):
            best = min(best, trial, key=lambda each: each.rank)
        if is_dear(trial.point) or trial.rank[0] > latest.rank[0]:
            damping *= _DAMPING
        else:
            latest, prices, damping = trial, found, max(damping / _DAMPING, 1.0)
    return best


def _sizes(point: Point) -> tuple[Array, Array]:
    """The size of what each form adds up, within rows too; and that of its limit, or a tenth of it for a limit of 0."""
    terms, constants = np.abs(point.z), np.abs(point.system.constants)
    for stage, evaluation in point.data_stages():
        terms[stage.span] = stage.output_sizes(evaluation)
    sizes = point.system.magnitudes @ np.nan_to_num(terms) + constants
    sizes[sizes == 0] = 1.0
    limits = np.where(constants > 0, constants, sizes / 10)
    return np.minimum(sizes, 10 * limits), limits


def _rank(point: Point, sizes: Array, counts: Array) -> tuple[float, float]:
    violations = point.system.violations(point.values)
    misses = np.where(counts & (violations <= 2 * TRACE), 0, violations / sizes)
    misses[point.system.equal & (misses <= _EQUAL)] = 0
    return float(np.nan_to_num(misses, nan=1.0).sum()), float(np.nan_to_num(point.values[0], nan=np.inf))

"""The last step of a run, which lands on the limits.

Steering leaves each limit a little to one side. Given the trees, the scores are linear in their weights, so Newton's
method on the weights of the last few rounds, on the intercepts and on the variables closes what is left.
"""

from typing import NamedTuple

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel.backends._newton.arrays import dense
from cslmodel.backends._newton.derivatives.system import Point

from .descent import Descent
from .stand_ins import TRACE
from .steering import corrected, steered

_STEPS = 20
#: A round's weight stays positive, which keeps the model monotone; and small, since a tree is a noisy direction.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.0, 3.0
#: Of a limit's size: how far inside to aim, above the rounding of the scores; and how near an equality must come.
_INSIDE, _EQUAL = 1e-7, 1e-10
#: A landing is done once the slack that has a price is this share of the limits; for counts, which jump, a larger one.
_UNUSED, _UNUSED_COUNTS = 1e-4, 0.02
#: Of the curvature's diagonal, since consecutive trees are nearly alike.
_RIDGE = 0.01
#: A landing may cost twice what the prices foretell, and this share of the objective. More rounds are cheaper.
_DEAR = 0.01
#: A step that makes things worse is tried again, this many times shorter.
_DAMPING = 3


class Landing(NamedTuple):
    #: The total miss, with each limit in its own size; and the objective.
    rank: tuple[float, float]
    #: The share of the limits that have a price which is left unused.
    unused: float
    #: The change in the weight of each recent round, and then in each intercept.
    moves: Array
    scores: Array
    point: Point


def land(descent: Descent) -> Landing:
    """The best point found near the run's own, which is left as it is."""
    space, start, prices = descent.space, descent.point, descent.steering.prices
    system, count = space.system, len(descent.changes)
    sizes, limits = _sizes(start)
    weights = np.where(system.equal, 0.0, prices)[1:]

    def judged(moves: Array, scores: Array, point: Point) -> Landing:
        unused = -float(weights @ point.values[1:] / (weights @ limits[1:] or np.inf))
        return Landing(_rank(point, sizes, space.counts), unused, moves, scores, point)

    best = latest = judged(np.zeros(count + len(space.lines)), descent.scores, start)
    if len(prices) == 1:
        return best
    curvatures = descent.derivatives(start, prices)[1]

    def along(vector: Array) -> list[float]:
        return [*(vector @ each for each in descent.changes), *(vector[line].sum() for line in space.lines)]

    jacobian = space.jacobian(start)
    effects = np.column_stack(
        [
            *(jacobian @ each for each in descent.changes),
            *(jacobian[:, line].sum(axis=1) for line in space.lines),
        ]
    )
    metric = np.diag([0.0] * count + [curvatures[line].sum() for line in space.lines])
    for index, each in enumerate(descent.changes):
        metric[index] = metric[:, index] = along(curvatures * each)
    scale = np.sqrt(np.where(np.diag(metric) > 0, np.diag(metric), np.inf))
    inverse = np.linalg.inv(metric / np.outer(scale, scale) + _RIDGE * np.eye(len(scale))) / np.outer(
        scale, scale
    )

    margins, damping = np.where(system.equal, 0.0, _INSIDE * limits), 1.0
    enough = _UNUSED_COUNTS if system.steps else _UNUSED
    for step in range(_STEPS):
        point = latest.point
        if best.rank[0] == 0 and best.unused <= enough:
            break
        if step > 2:  # counts move in jumps, so aim further inside a limit that stays broken
            margins += np.where(system.equal, 0.0, system.violations(point.values)) / 2
        forms = steered(point, prices)
        adjoints = point.adjoints(dense(system.forms[forms]))
        slopes, gaps = adjoints @ effects, (point.values + margins)[forms]
        found, change = corrected(
            point,
            prices,
            forms,
            gaps,
            slopes @ inverse @ slopes.T * damping,
            adjoints[:, : system.size],
            descent.steering.variable_curvature,
            point.gradient(prices),
        )
        moves = latest.moves - inverse @ ((found - prices)[forms] @ slopes)
        moves[:count] = np.clip(moves[:count], _LEAST_WEIGHT - 1, _MOST_WEIGHT - 1)
        scores = descent.scores.copy()
        for move, each in zip(moves, descent.changes, strict=False):
            scores += move * each
        for move, line in zip(moves[count:], space.lines, strict=True):
            scores[line] += move
        moved = space.point(scores, point.theta + change, point.smoothing)
        trial = judged(moves, scores, moved)
        rise = (
            trial.rank[1]
            - start.values[0]
            - 2 * np.abs(descent.steering.prices[1:] * (moved.values - start.values)[1:]).sum()
        )
        is_dear = not rise <= _DEAR * sizes[0]
        if not is_dear:
            best = min(best, trial, key=lambda each: each.rank)
        # Counts can answer far more sharply than their stand-ins foretell.
        if is_dear or (trial.rank[0] > latest.rank[0]):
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
    return np.where(constants > 0, np.minimum(sizes, 10 * constants), sizes), np.where(
        constants > 0, constants, sizes / 10
    )


def _rank(point: Point, sizes: Array, counts: Array) -> tuple[float, float]:
    violations = point.system.violations(point.values)
    misses = np.where(counts & (violations <= 2 * TRACE), 0, violations / sizes)
    misses[point.system.equal & (misses <= _EQUAL)] = 0
    return float(np.nan_to_num(misses, nan=1.0).sum()), float(np.nan_to_num(point.values[0], nan=np.inf))

"""The check behind "optimal": a bound on the duality gap, made apart from the steps that led to the point.

For any multipliers of the right sign, the least value of the Lagrangian is at most the optimum. The
objective here exceeds that least value by no more than the sum of

- the multipliers times the constraints' values (complementary slackness);
- what the kinks' stand-ins hide;
- what the Lagrangian could still lose.

The last is not read off a quadratic model, since curvature can vanish just past the point. A Newton step
from a fresh Hessian says how each row's slope must change for the gradient to cancel. If every row's
function really reaches that slope within `_STRIDES` steps, those slopes are a feasible point of the dual,
and by convexity the loss is at most `_STRIDES` times the Newton decrement.

A row that falls short of its slope, however slightly, leaves that much of the gradient uncancelled, times its
entries. A wild entry makes much of very little, so the shortfall is carried back to each parameter, where it must
be within the rounding of what the ordinary rows add up.

Along a direction with no curvature nothing cancels the gradient, so there it must be mere rounding. Whether such a
direction is truly flat is a question about the data, which `backends/_resolution.py` answers.
None of this changes with the units of a feature.
"""

from dataclasses import dataclass, replace

import numpy as np

from cslmodel.backends._engine.arrays import Array, Values, accumulate
from cslmodel.backends._engine.derivatives.formulas import Application
from cslmodel.backends._engine.derivatives.stages import Sampling
from cslmodel.backends._engine.derivatives.system import Point

from .hessian_policy import Costs
from .metric import Solver, assemble, damping_of, factorise

_STRIDES = 4.0  # a loss may flatten to a quarter of its curvature, at the price of four times the decrement
_ROUNDING = 2e-14  # of the terms that a gradient adds up
_FLAT_SHARE = 0.01  # of the allowance, which that much rounding may cost
_REFINEMENTS = 6  # of a solve; each gains several digits unless the direction is flat
_TRACE = 1e-3  # of the rounding; damping that holds up less of the gradient changes nothing
_NEGLIGIBLE = 1e-20  # of the allowance, in one row; no table has rows enough for that to add up
_LEAPS = 2
_LEAP = 20.0  # steps; each shrinks an exponential tail by e
#: A direction is flat if damping makes up more than this share of its curvature.
_DAMPED = 1e-4


@dataclass(frozen=True)
class Proof:
    """A bound on the duality gap that was met."""

    #: It took the slope along some direction with no curvature for 0.
    assumes_flat: bool


def smoothing_errors(point: Point, multipliers: Array) -> dict[Application, float]:
    """How much of the gap each kink's stand-in hides."""
    return {
        node: float(np.sum(weights * kink.error(point.arguments(node)[0], point.smoothing.widths[node])))
        for node, kink, weights in point.weighted_kinks(multipliers)
    }


def slackness(point: Point, multipliers: Array) -> float:
    return float(np.abs(multipliers[1:]) @ np.abs(point.values[1:]))


def prove(allowed: float, point: Point, multipliers: Array, costs: Costs, noise: float = 0.0) -> Proof | None:
    """A proof, if there is one, that the objective at a feasible point is at most `allowed` above the optimum.

    `noise` is the rounding that may be borne, if more than `allowed`.
    """
    if point.smoothing.duals:
        point = point.with_smoothing(replace(point.smoothing, duals={}))
    # Where large parts cancel, as in `1e12 * relu(u)`, their rounding would pass off any slope as 0.
    if not _ROUNDING * point.gross_size(multipliers) <= max(allowed, noise):
        return None
    wanted = float(multipliers @ point.values) + slackness(point, multipliers) - allowed  # as a lower bound
    for _ in range(1 + _LEAPS):
        hidden = sum(smoothing_errors(point, multipliers).values())
        budget = min(float(multipliers @ point.values) - wanted, allowed) - hidden
        rounding = _ROUNDING * point.gradient_sizes(multipliers)
        found = _cancelling_step(point, multipliers, costs, budget, rounding) if budget > 0 else None
        if found is None:
            return None
        step, proof = found
        if _slopes_are_reached(point, multipliers, step, _NEGLIGIBLE * allowed, rounding):
            return proof
        # A tail never reaches the slope 0. The least value can be bounded from anywhere, so go past the tail.
        point = Point(point.system, point.theta + _LEAP * step, point.smoothing)
    return None


def _cancelling_step(
    point: Point, multipliers: Array, costs: Costs, budget: float, rounding: Array
) -> tuple[Array, Proof] | None:
    """A Newton step that cancels the Lagrangian's gradient within the budget, if there is one."""
    gradient = point.gradient(multipliers)
    damping = np.maximum(rounding**2 / (_FLAT_SHARE * budget), 1e-200)
    if not np.isfinite(gradient + damping).all():
        return None
    # Each row adds a semidefinite part, so leaving rows out only raises the bound.
    cheap = min(costs.first_share, 2 * costs.one_pass / max(costs.grams, 1.0))
    for share in (cheap, 1.0) if cheap < 0.5 and not (point.system.kinks or point.system.cancels) else (1.0,):
        sampling = Sampling(share, below=True)
        blocks = [
            block
            for stage, evaluation, weights in point.weighted_stages(multipliers)
            for block in stage.hessian(evaluation, weights, sampling)
        ]
        hessian = assemble(point, blocks, as_sparse=costs.is_sparse)
        solve = factorise(hessian, damping, convex=True, exact=True)
        added = damping_of(hessian, damping)
        step, left = np.zeros_like(gradient), gradient
        # Damping, and rounding in the Hessian, may hold up part of the gradient. Only curvature counts.
        for _ in range(_REFINEMENTS):
            more = -solve(left[None])[0]
            step = step + more
            if not _STRIDES * abs(float(gradient @ step)) <= budget:
                break
            if np.all(added * np.abs(more) <= _TRACE * rounding):
                return step, Proof(_has_flat_direction(solve, added))
            left = left + point.hessian_product(multipliers, sampling, more)
            if np.all(np.abs(left) <= rounding):
                return step, Proof(_has_flat_direction(solve, added))
    return None


def _has_flat_direction(solve: Solver, damping: Array) -> bool:
    """Two rounds of inverse iteration from a random vector, which leave only what the damping alone holds."""
    root = np.sqrt(damping)
    vector = np.random.default_rng(0).normal(size=(1, len(root)))
    for _ in range(2):
        vector = root * solve(root * vector)
    return not np.abs(vector).max() < _DAMPED**2


def _slopes_are_reached(
    point: Point, multipliers: Array, step: Array, negligible: float, rounding: Array
) -> bool:
    moved = Point(point.system, point.theta + _STRIDES * step, point.smoothing)
    further = dict(zip(point.evaluations, moved.evaluations, strict=True))
    uncancelled = np.zeros_like(point.z)
    for stage, evaluation, weights in point.weighted_stages(multipliers):
        shortfalls: dict[int, Values] = {}
        for node, adjoint in evaluation.adjoints(stage.row_weights(weights)):
            foreseen, found, noise = evaluation.bending(node, further[evaluation])
            if not np.all(np.abs(adjoint) * (foreseen / _STRIDES - found - noise) <= negligible):
                return False
            if np.any(short := foreseen / _STRIDES > found - noise):
                for position, change in evaluation.slope_changes(node, further[evaluation]).items():
                    accumulate(shortfalls, position, short * adjoint * change / _STRIDES)
        stage.add_slopes(shortfalls, uncancelled)
    return bool(np.all(np.abs(point.adjoints(uncancelled[None])[0, : len(step)]) <= rounding))

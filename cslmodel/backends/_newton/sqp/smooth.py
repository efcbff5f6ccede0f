"""Problems without indicators: step until the optimality conditions hold, and prove them if it is convex."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cslmodel._compiler.judging import OPTIMALITY
from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import TOLERANCE, Point

from ..rates.counting import Tally
from .descent import Descent
from .fallback import PATIENCE, Reserve
from .proof import prove, slackness, smoothing_errors
from .scales import kink_sizes, measure
from .subproblem import Proposal

FIRST_KINK_WIDTH = 0.3  # of the typical distance from the kink
_NARROWING = 0.1  # at once; a narrower stand-in would leave the point outside its quadratic zone
_WIDE = 0.03  # of the largest error; kinks that hide less are not narrowed yet, which keeps steps long
_UNMET = (
    0.1  # of the violations; a step that plans to leave more, at no price, comes from a spoilt subproblem
)
_FIRMEST = 1e9  # times a multiplier's natural size; a limit that is not met at that price looks impossible
#: The steps aim at this share of `tol`, as multipliers are only as accurate as the square root of the gap.
_AIM = 1e-3
_PROGRESS = 0.8  # a gap within `tol` that falls by less than to this share has met its rounding
#: A step this many units long has run off, and a point this far out is past what float64 resolves.
_FAR, _ENDLESS = 1e3, 1e14


@dataclass(frozen=True)
class Task:
    """What to solve, and from where.

    Attributes:
        origin: Where a solve without a warm start begins, and sizes are measured.
        floor: A number that the objective is known never to be below.
        observe: Told the forms' values and the multipliers after each step. True stops the solve.
    """

    origin: Point
    start: Point
    multipliers: Array
    floor: float
    tol: float
    max_iter: int
    observe: Callable[[Array, Array], bool]


@dataclass(frozen=True)
class Result:
    theta: Array
    multipliers: Array
    proved: bool = False
    infeasible: bool = False
    note: str | None = None
    #: The proof may have taken the slope along a direction with no curvature for 0.
    assumes_flat: bool = True


def minimise(task: Task, *, convex: bool) -> Result:
    scales, tol = measure(task.origin), task.tol
    descent = Descent(task.start, task.multipliers, scales, convex=convex)
    if task.start.system.kinks:
        descent.resmooth(Smoothing(kink_sizes(task.origin, scales.units)).narrowed(FIRST_KINK_WIDTH))
    reserve = Reserve(descent, task.floor, task.origin)
    aim = _AIM * tol
    firmest = _FIRMEST * scales.distance**2  # the price of a far limit is that of a square
    least, stalls = np.inf, 0
    note = "Newton's method stopped at max_iter."
    for steps in range(task.max_iter + 1):
        proposal = _propose(descent, firmest)
        point, multipliers, costs = descent.point, proposal.multipliers, descent.curvature.costs
        size = scales.objective(point)
        decrement, slack = proposal.decrement / size, slackness(point, multipliers) / size
        errors = smoothing_errors(point, multipliers)
        gap, blur = decrement + slack, sum(errors.values()) / size
        is_sharp, is_capped = blur <= 0.5 * tol, descent.is_capped
        is_near = gap <= 0.1 * tol if stalls else decrement <= aim and slack <= 10 * aim
        if is_near and is_sharp and not point.misses(scales.forms).any():
            if convex and (proof := prove(min(tol, OPTIMALITY) * size, point, multipliers, costs)):
                return Result(point.theta, multipliers, proved=True, assumes_flat=proof.assumes_flat)
            if not convex:
                return Result(point.theta, multipliers)
            if tol > OPTIMALITY:
                return Result(point.theta, multipliers, note=f"A tol above {OPTIMALITY:g} proves no optimum.")
        if convex:
            reserve.offer(point, multipliers, gap * size, blur * size)
        elif (
            size <= scales.nil and (gap + blur) * size <= scales.nil and not point.misses(scales.forms).any()
        ):
            return Result(point.theta, multipliers)
        if is_capped and descent.firmness >= firmest and max(decrement, _AIM * blur) <= OPTIMALITY * slack:
            note = "The limits look impossible."
            break
        if reserve.is_final or steps == task.max_iter:
            break

        length = descent.advance(proposal, gap, aim)
        if task.observe(descent.point.values, multipliers):
            note = "The callback stopped the solve."
            break
        if is_capped:
            descent.firmness = min(10 * descent.firmness, firmest)
        if not is_sharp and (is_capped or gap <= blur or length == 0):
            widest = {node for node, error in errors.items() if error >= _WIDE * max(errors.values())}
            descent.resmooth(descent.point.smoothing.narrowed(max(_NARROWING, 0.3 * tol / blur), widest))
            least = np.inf
        is_stalled = length == 0 or _PROGRESS * least < gap <= tol
        least, stalls = min(least, gap), stalls + 1 if is_stalled else 0
        if np.any(np.abs(descent.point.theta) > _ENDLESS * scales.distance * scales.reach):
            note = "The objective seems to improve without end."
            break
        if stalls > PATIENCE:
            note = "Newton's method stalled before it could check the optimality conditions."
            reserve.is_final = True
            break
    if answer := reserve.answer():
        return Result(*answer, proved=True, assumes_flat=not reserve.is_at_floor(answer[0]))
    settled = Tally(descent.system, scales.forms).count(descent.point)
    return Result(
        settled.theta, descent.multipliers, infeasible=descent.is_capped and settled.excess > 0, note=note
    )


def _misses_its_limits(descent: Descent, proposal: Proposal) -> bool:
    """Whether rounding has spoilt the subproblem, as where log-sum-exp is flat along a direction that a limit fixes."""
    now, after = (
        float(np.max(descent.system.violations(values) / descent.scales.forms))
        for values in (descent.values, proposal.linearised)
    )
    return not descent.is_capped and after > max(_UNMET * now, TOLERANCE)


def _propose(descent: Descent, firmest: float) -> Proposal:
    """Propose a step. One that runs off while it pays for violations shows that they cost too little."""
    far = _FAR * np.maximum(descent.scales.units, np.abs(descent.point.theta))
    proposal = descent.propose()
    while _misses_its_limits(descent, proposal) and descent.curvature.stiffen():
        proposal = descent.propose()
    while descent.is_capped and descent.firmness < firmest and np.any(np.abs(proposal.direction) > far):
        descent.firmness *= 10
        proposal = descent.propose()
    return proposal

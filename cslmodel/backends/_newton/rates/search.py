"""Limits on rates, met as counted and not merely by the smooth stand-ins.

Each round takes one Newton step with a sigmoid in place of each indicator. It then counts the true rates,
and moves each stand-in's limit by part of the difference. The answer is the best model that was counted.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..arrays import Array, compact
from ..derivatives.formulas import Application, Input, Smoothing
from ..derivatives.functions import square
from ..derivatives.stages import Elementwise
from ..derivatives.system import Point, System
from ..sqp.descent import Descent
from ..sqp.scales import Scales, kink_sizes, measure
from ..sqp.smooth import FIRST_KINK_WIDTH, Result, Task
from ..sqp.subproblem import Proposal
from .counting import Counted, Tally

_ROUNDS = 60
_ANCHOR = 1e-3  # of the objective's size, for a move of one unit in a weight
_NARROWING = 0.65
# Narrowings for a problem of rates alone: wide sigmoids settle on a region, and only then is it refined.
_SHARPENINGS, _LATER_SHARPENINGS = 4, 6
_PASSES, _SHARPER, _LATER_ROUNDS = 2, 0.3, 20
_ROWS_PER_WEIGHT = 10  # with fewer on a sigmoid's slope, the weights would be fitted to single rows
_FEW_WEIGHTS = 20
_GAIN = 0.7


def meet_rates(task: Task) -> Result:
    start, system = task.start, task.start.system
    scales = measure(task.origin)
    tally = Tally(system, scales.forms)
    has_fit = _has_own_fit(system)
    if not has_fit:
        start = Point(_anchored(system, scales), start.theta, start.smoothing, start)
    kinks = Smoothing(kink_sizes(task.origin, scales.units)).narrowed(FIRST_KINK_WIDTH)
    free = _fit_without_rates(task.origin.with_smoothing(kinks), scales) if has_fit else None
    start = free if free and task.start is task.origin else start.with_smoothing(kinks)
    descent = Descent(start, task.multipliers, scales, convex=False)
    if not has_fit:
        descent.curvature.damping = 0.1  # every sigmoid is straight at zero, so nothing else bounds the step
    widths = _bandwidths(descent.point)
    descent.resmooth(replace(descent.point.smoothing, widths={**descent.point.smoothing.widths, **widths}))

    if task.start is not task.origin:  # a warm start may already be the answer
        tally.count(task.start)
    multipliers, stopped = _steer(descent, tally, task, 0 if has_fit else _SHARPENINGS)
    if free and not stopped:
        multipliers, stopped = _sharpen(descent, tally, task, free, multipliers)
    elif not stopped and (steps := task.max_iter - tally.rounds) > 0:
        multipliers, stopped = _steer(descent, tally, replace(task, max_iter=steps), _LATER_SHARPENINGS)
    if not stopped:
        moved = tally.move_thresholds() if tally.best.excess > 0 else []
        if free and _is_stuck(tally.best, system):
            tally.scatter(free.theta, scales.units)
        if not has_fit:
            tally.nudge_thresholds()
        tally.use_budget()
        for counted in [tally.best, *moved] if has_fit else ():
            tally.rescale(counted)
    if tally.best.excess > 0:  # zero weights meet many limits, but make a model of no use
        tally.count(task.origin)
    missed = tally.best.excess > 0
    note = "No model that Newton's method tried meets the limits on the rates." if missed else None
    return Result(tally.best.theta, multipliers, infeasible=missed, note=note)


def _sharpen(
    descent: Descent, tally: Tally, task: Task, free: Point, multipliers: Array
) -> tuple[Array, bool]:
    """Steer again with narrower sigmoids, which see clumps of rows that wide ones blur.

    They follow the counts more closely, so their multipliers are the better estimates. But they can also buy
    a lower loss with worse decisions, so their model is kept only if it overrules the `free` fit no more.
    """
    system, counted = descent.system, _counted_forms(descent.system)
    for _ in range(_PASSES):
        steps = min(task.max_iter - tally.rounds, _LATER_ROUNDS)
        smoothing = descent.point.smoothing.narrowed(_SHARPER, system.steps)
        is_thin = _rows_in_reach(free, smoothing) < _ROWS_PER_WEIGHT * system.size
        if steps <= 0 or is_thin or not multipliers[counted].any():
            break
        descent.resmooth(smoothing)
        sharper = Tally(system, descent.scales.forms)
        found, stopped = _steer(descent, sharper, replace(task, max_iter=steps), 0)
        tally.rounds += sharper.rounds
        if stopped:
            return multipliers, True
        if sharper.best.excess > 0:
            break
        multipliers = found if found[counted].any() else multipliers
        if tally.best.excess > 0 or _overruled(free, sharper.best.theta) <= _overruled(
            free, tally.best.theta
        ):
            tally.absorb(sharper)
    return multipliers, False


def _is_stuck(best: Counted, system: System) -> bool:
    """Whether a model small enough for a random search misses the limits, or makes one decision for all."""
    if system.size > _FEW_WEIGHTS:
        return False
    point = Point(system, best.theta, Smoothing())
    decisions = (step.exact(*point.arguments(node)) for node, step in system.steps.items())
    return best.excess > 0 or any(np.all(each) or not np.any(each) for each in decisions)


def _rows_in_reach(point: Point, smoothing: Smoothing) -> int:
    """The fewest rows that lie on the slope of any sigmoid."""
    return min(
        int(np.count_nonzero(np.abs(step.margin(*point.arguments(node))) < smoothing.widths[node]))
        for node, step in point.system.steps.items()
    )


def _overruled(free: Point, theta: Array) -> float:
    """The decisions of `free` that a model reverses, each weighed by how sure it was."""
    point, total = Point(free.system, theta, free.smoothing), 0.0
    for node, step in free.system.steps.items():
        margins = np.abs(step.margin(*free.arguments(node)))
        is_reversed = step.exact(*free.arguments(node)) != step.exact(*point.arguments(node))
        total += float(np.mean(margins * is_reversed) / (np.mean(margins) or 1.0))
    return total


def _steer(descent: Descent, tally: Tally, task: Task, sharpenings: int) -> tuple[Array, bool]:
    """Run the rounds. Gives the last multipliers that met the stand-ins, and whether it was stopped."""
    system, rounds = descent.system, min(task.max_iter, _ROUNDS)
    limits, multipliers = _Limits(descent), descent.multipliers
    calm, at_width, gap = 0, 0, np.inf  # rounds since the steps grew small, and since the last narrowing
    for round_ in range(rounds + 1):
        counted = tally.count(descent.point)
        if round_ and task.observe(counted.values, multipliers):
            return multipliers, True
        if (calm >= 4 and counted.excess == 0) or round_ == rounds:
            break
        limits.follow(counted.raw, first=not round_)
        if calm >= 2:
            limits.tighten(counted.values)
        at_width += 1
        if (sharpenings and gap < 1e-2) or ((sharpenings or calm >= 8) and at_width > 5):
            limits.resmooth(descent.point.smoothing.narrowed(_NARROWING))
            sharpenings, at_width = max(sharpenings - 1, 0), 0
        elif system.kinks and round_ < 12:
            limits.resmooth(descent.point.smoothing.narrowed(0.5, system.kinks))
        proposal = limits.propose()
        if not descent.is_capped:
            multipliers = proposal.multipliers
        gap = proposal.decrement / descent.scales.objective(descent.point)
        descent.advance(proposal, gap, 1e-6)
        tally.rounds += 1
        calm += not sharpenings and (gap < 1e-4 or at_width > 10 or calm >= 4)
    return multipliers, False


class _Limits:
    """Moves the stand-ins' limits until the counts meet the real ones."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        self._bias, self._margins, self._error = np.zeros((3, len(descent.shift)))
        self._gain = _GAIN

    def follow(self, counts: Array, *, first: bool) -> None:
        """Track each count minus its stand-in, more gently when the correction starts to swing."""
        change = np.nan_to_num(counts - self._descent.point.values - self._bias)
        error = change * np.sqrt(np.abs(self._descent.multipliers))
        error[0] = 0.0
        is_swinging = error @ self._error < 0
        self._gain = max(self._gain / 2, 0.15) if is_swinging else min(1.2 * self._gain, _GAIN)
        self._bias, self._error = self._bias + change * (1.0 if first else self._gain), error * (not first)

    def tighten(self, counts: Array) -> None:
        """Counts jump about, so aim inside each limit by what it is still missed."""
        system = self._descent.system
        self._margins += np.where(system.equal, 0.0, system.violations(np.nan_to_num(counts)))

    def resmooth(self, smoothing: Smoothing) -> None:
        before = self._descent.point.values
        self._descent.resmooth(smoothing)
        self._bias -= self._descent.point.values - before

    def propose(self) -> Proposal:
        descent = self._descent
        for _ in range(6):  # margins on both sides of a gap can leave no room between them
            descent.shift = self._bias + self._margins
            proposal = descent.propose()
            if not (descent.is_capped and self._margins.any()):
                break
            self._margins *= 0.3
        return proposal


def _counted_forms(system: System) -> NDArray[np.bool_]:
    return system.depend_on(lambda nodes: any(node in system.steps for node in nodes))


def _has_own_fit(system: System) -> bool:
    """Whether the problem without its rates is bounded, and decides the size of the scores."""
    counted = _counted_forms(system)
    losses = system.depend_on(
        lambda nodes: any(isinstance(node, Application) for node in nodes), per_row=True
    )
    has_variable = system.magnitudes @ (np.arange(system.forms.shape[1]) < system.size) > 0
    return not counted[0] and bool((losses & ~counted).any()) and not (has_variable & counted).any()


def _fit_without_rates(origin: Point, scales: Scales) -> Point:
    """A few steps, enough to learn how widely the scores spread and what they decide."""
    descent = Descent(origin, np.zeros(len(origin.values)), scales, convex=False)
    descent.ignored = _counted_forms(descent.system)
    for _ in range(20):
        proposal = descent.propose()
        gap = proposal.decrement / descent.scales.objective(descent.point)
        if descent.advance(proposal, gap, 1e-6) == 0 or gap < 0.05:
            break
    return descent.point


def _bandwidths(point: Point) -> dict[Application, float]:
    """A sigmoid's slope is a kernel density estimate of the scores, so its width falls as rows ** -0.2."""
    widths = {}
    for node, step in point.system.steps.items():
        margins = step.margin(*point.arguments(node))
        widths[node] = min(3 * np.size(margins) ** -0.2, 1.0) * float(np.std(margins)) or 1.0
    return widths


def _anchored(system: System, scales: Scales) -> System:
    """The system with a light ridge: counts ignore the size of the scores, which would else run away."""
    size, width = system.size, system.forms.shape[1]
    in_units = compact(sparse.diags_array(1 / scales.units))
    squares = Elementwise(
        Application(square, (Input(0),)), np.arange(size), [(in_units, np.zeros(size))], width
    )
    weights = _ANCHOR * scales.forms[0] * system.is_read
    ridge = sparse.csr_array((weights, (np.zeros(size, int), np.arange(size))), (len(system.constants), size))
    forms = compact(sparse.hstack([sparse.csr_array(system.forms), ridge]))
    return replace(system, stages=[*system.stages, squares], forms=forms)

"""Newton's method on sigmoids, steered by the counts.

Each round takes one step with a sigmoid in place of each indicator. It then counts the true rates, and moves each
stand-in's limit by part of the difference.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cslmodel.backends._engine.arrays import Array, compact
from cslmodel.backends._engine.derivatives.formulas import Application, Input
from cslmodel.backends._engine.derivatives.functions import square
from cslmodel.backends._engine.derivatives.stages import Elementwise
from cslmodel.backends._engine.derivatives.system import Point, System

from ..sqp.descent import Descent
from ..sqp.hessian_policy import Curvature
from ..sqp.scales import Scales
from ..sqp.smooth import Task
from ..sqp.subproblem import Proposal
from .counting import Counted, Tally, rounded

#: The most rounds of one run. On Adult a run settles in about ten.
_ROUNDS = 60
#: Each narrowing leaves this share of a sigmoid's width, which one or two steps can follow.
_NARROWING = 0.65
#: The most rounds at one width while narrowings remain, and the relative step at which it is left sooner.
_ROUNDS_AT_A_WIDTH, _ROUGH_STEP = 5, 1e-2
#: The steps have settled once one is this small, or after these many rounds at the last width.
_SETTLED_STEP, _UNSETTLED_ROUNDS = 1e-4, 10
#: Settled rounds after which it aims inside missed limits, may stop, and gives up on counts that still miss.
_TIGHTEN, _STOP, _GIVE_UP = 2, 4, 14
#: Kinks halve in width for these many rounds, which leaves less of them than the counts can tell.
_KINK_ROUNDS = 12
#: The share of the difference between count and stand-in that a round corrects; less when it swings.
_MOST_GAIN, _LEAST_GAIN = 0.7, 0.15
#: The ridge of a problem with no loss, in the objective's size for a move of one unit in a weight.
_ANCHOR = 1e-3
#: The first trust region of such a problem: a sigmoid is straight at its middle, so nothing else bounds a step.
_FIRST_DAMPING = 0.1
#: A parameter with no curvature needs this much damping, or the step's dual would be singular.
_FLAT_DAMPING, _LEAST_DAMPING = 1e-6, 1e-11
#: That makes the grid for models 2e-4 of a unit: far above magnified rounding, and below the narrowest sigmoid.
_COARSER = 2.0**24


@dataclass(frozen=True)
class Run:
    """What a run of rounds found.

    Attributes:
        multipliers: Those of the stand-ins once the steps settled, before any limit was tightened.
        promise: The objective of the first settled round, with its counts' distances from their limits priced in.
        iterates: The counted model of each round.
    """

    multipliers: Array
    promise: float
    iterates: list[Counted]
    stopped: bool = False


class Steering:
    """The state that passes from round to round. `anchored` adds a light ridge about the start.

    Counts ignore the size of the scores, which would run away in a problem with no loss to hold it.
    """

    def __init__(self, start: Point, multipliers: Array, scales: Scales, *, anchored: bool) -> None:
        if anchored:
            start = Point(_anchored(start, scales), start.theta, start.smoothing, start)
        self._descent = Descent(start, multipliers, scales, convex=False)
        self._descent.curvature = _Trust(start.system, scales, convex=False)
        if anchored:
            self._descent.curvature.damping = _FIRST_DAMPING
        self._bias, self._margins, self._error = np.zeros((3, len(multipliers)))
        self._gain = _MOST_GAIN
        # Without a loss, steps can magnify rounding a thousandfold, and the order of the rows would decide the answer.
        # So each model is put on a grid, unless some limit is smooth and has to be met more finely.
        self._origin = start.theta if anchored and start.system.counts[1:].all() else None

    @property
    def point(self) -> Point:
        return self._descent.point

    def run(self, tally: Tally, task: Task, narrowings: int) -> Run:
        descent, rounds = self._descent, min(task.max_iter, _ROUNDS)
        self._margins = np.zeros_like(self._margins)
        multipliers, promise, iterates = descent.multipliers, np.inf, []
        settled, at_width, step = 0, 0, np.inf  # rounds since the steps grew small, and since a narrowing
        for round_ in range(rounds + 1):
            iterates.append(counted := tally.count(descent.point))
            if round_ and task.observe(counted.values, multipliers):
                return Run(multipliers, promise, iterates, stopped=True)
            if settled <= _TIGHTEN:
                promise = float(multipliers @ counted.values)
            if settled >= (_STOP if counted.excess == 0 else _GIVE_UP) or round_ == rounds:
                break
            self._follow(counted.raw, first=not round_)
            if settled >= _TIGHTEN:  # counts jump about, so aim inside each limit by what it is still missed
                missed = descent.system.violations(np.nan_to_num(counted.values))
                self._margins += np.where(descent.system.equal, 0.0, missed)
            at_width += 1
            if narrowings and (at_width > _ROUNDS_AT_A_WIDTH or step < _ROUGH_STEP):
                self.narrow(_NARROWING)
                narrowings, at_width = max(narrowings - 1, 0), 0
            elif descent.system.kinks and round_ < _KINK_ROUNDS:
                self.narrow(0.5, descent.system.kinks)
            proposal = self._propose()
            if not descent.is_capped and (settled < _TIGHTEN or not multipliers[1:].any()):
                multipliers = proposal.multipliers
            step = proposal.decrement / descent.scales.forms[0]
            descent.advance(proposal, step, _SETTLED_STEP**1.5)
            if self._origin is not None:
                theta = self._origin + rounded(
                    self.point.theta - self._origin, _COARSER * descent.scales.units
                )
                descent.point = Point(descent.system, theta, self.point.smoothing)
            is_small = step < _SETTLED_STEP or at_width > _UNSETTLED_ROUNDS or settled >= _STOP
            settled += bool(is_small and not narrowings)
        return Run(multipliers, promise, iterates)

    def narrow(self, factor: float, only: Container[Application] | None = None) -> None:
        before = self.point.values
        self._descent.resmooth(self.point.smoothing.narrowed(factor, only))
        self._bias -= self.point.values - before

    def _follow(self, counts: Array, *, first: bool) -> None:
        """Track each count minus its stand-in, more gently when the correction starts to swing."""
        change = np.nan_to_num(counts - self.point.values - self._bias)
        error = rounded(change, self._descent.scales.forms) * np.sqrt(np.abs(self._descent.multipliers))
        error[0] = 0.0
        is_swinging = error @ self._error < 0
        self._gain = max(self._gain / 2, _LEAST_GAIN) if is_swinging else min(1.2 * self._gain, _MOST_GAIN)
        self._bias, self._error = self._bias + change * (1.0 if first else self._gain), error * (not first)

    def _propose(self) -> Proposal:
        descent = self._descent
        for _ in range(6):  # margins on both sides of a gap can leave no room between them
            descent.shift = self._bias + self._margins
            proposal = descent.propose()
            if not (descent.is_capped and self._margins.any()):
                break
            self._margins *= 0.3
        return proposal


class _Trust(Curvature):
    """A trust region in units of the margins' spread. The usual one grows with an intercept's distance from 0."""

    def _damping(self, point: Point, multipliers: Array, diagonal: Array) -> Array:
        damping = np.maximum(self.damping, np.where(diagonal == 0, _FLAT_DAMPING, _LEAST_DAMPING))
        return damping * (np.abs(multipliers) @ self._scales.forms) / self._scales.units**2


def _anchored(start: Point, scales: Scales) -> System:
    system = start.system
    size, width = system.size, system.forms.shape[1]
    distances = compact(sparse.diags_array(1 / scales.units)), -start.theta / scales.units
    squares = Elementwise(Application(square, (Input(0),)), np.arange(size), [distances], width)
    weights = _ANCHOR * scales.forms[0] * system.is_read
    ridge = sparse.csr_array((weights, (np.zeros(size, int), np.arange(size))), (len(system.constants), size))
    forms = compact(sparse.hstack([sparse.csr_array(system.forms), ridge]))
    return replace(system, stages=[*system.stages, squares], forms=forms)

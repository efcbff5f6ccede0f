"""Limits on rates, met as counted and not merely by the smooth stand-ins.

Two searches take turns. Steering moves all the weights, but sees the rows through sigmoids, which blur ties and tiny
groups. A search along lines sees every row exactly, but moves only a few parameters, such as an offset for each group.
The answer is the best model that either counted.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import Point

from ..sqp.smooth import Result, Task
from .choosing import choose
from .counting import COUNTING, Counted, Tally
from .lines import trace
from .margins import offsets
from .starting import bandwidths, centre, distinct_margins, kink_widths, plain_fit, scales_at, spread
from .steering import Run, Steering

#: The sigmoids' width under a loss, in bandwidths. Wider ones lose to mere offsets on the plain fit. Narrower ones
#: lower the loss by crowding rows beside the threshold, and on Adult they then err more on new rows.
_WIDTH = 0.5
#: The width of a second run, which starts from the best model and has to tell apart the rows of a tiny group.
_SECOND_WIDTH = 0.2
#: With no loss, wide sigmoids first settle on a region, and only a second run refines it. These are their narrowings.
_NARROWINGS = (4, 6)

# Objectives are compared in shares of the objective's size.
#: The sigmoids describe the problem well if the best count is no further above or below what they promise.
_ABOVE_PROMISE, _BELOW_PROMISE = 0.005, 0.1
#: A search along lines is repeated from its answer while it gains more than this, or foretold it no better.
_GAIN, _FORECAST_ERROR, _REPEATS = 1e-3, 1e-4, 3
#: A model that is further behind the best is not worth rescaling.
_BEHIND = 0.3

#: With no more distinct margins, whole clumps of rows change sides at once, and sigmoids can miss the best model.
_CLUMPS = 100
#: Random lines find something only among few parameters. This many take about as long as a run of steering.
_FEW_PARAMETERS, _RANDOM_LINES = 32, 20


def meet_rates(task: Task) -> Result:
    search = _Search(task)
    search.run()
    tally = search.tally
    if tally.best.excess > 0:  # zero weights meet many limits, but make a model of no use
        tally.count(task.origin)
    missed = tally.best.excess > 0
    note = "No model that Newton's method tried meets the limits on the rates." if missed else None
    return Result(tally.best.theta, search.multipliers, infeasible=missed, note=note)


class _Search:
    def __init__(self, task: Task) -> None:
        self._task, self._system = task, task.origin.system
        middle = centre(task.origin)
        fit = plain_fit(middle)
        self._has_loss, self._base = fit is not None, fit or middle
        self._scales = scales_at(self._base)
        self._size, self._counted = float(self._scales.forms[0]), self._system.counts
        self._steps_left, self._stopped = task.max_iter, False
        self.tally, self.multipliers = Tally(self._system, self._scales.forms), task.multipliers

    def run(self) -> None:
        task, tally = self._task, self.tally
        is_warm = task.start is not task.origin
        start = tally.count(task.start if is_warm else self._base)
        if not (is_warm or self._has_loss or self._counted[0]) and spread(self._base):
            # A miss of a rate is at most 1, so from outside the limits a linear objective would outrun any price.
            start = self._offset(start)
        run = self._steer(start, _WIDTH) if self._has_loss else self._steer(start, 1.0, _NARROWINGS)
        self.multipliers = run.multipliers
        is_slack = run.iterates[-1].excess == 0 and not run.multipliers[self._counted].any()
        if self._stopped or (self._has_loss and is_slack and start.excess == 0):
            return
        self._use_budget()
        is_smooth = (
            tally.best.excess == 0 and tally.best.objective <= run.promise + _ABOVE_PROMISE * self._size
        )
        self._rescale(tally.best)
        if is_warm and is_smooth:
            return
        self._offset(tally.count(self._base))
        self._along(tally.count(task.origin), self._in_spreads(self._offsets[0], self._base))  # the constants
        is_clumped = distinct_margins(self._point(tally.best)) <= _CLUMPS
        is_smooth &= tally.best.objective > run.promise - _BELOW_PROMISE * self._size
        if not (self._has_loss and is_smooth):
            self._offset(tally.best)
        if is_clumped or not is_smooth:
            self._look_further()

    def _look_further(self) -> None:
        """Search where the sigmoids have misled: with narrower ones from the best model, and along random lines."""
        tally = self.tally
        second = self._steer(tally.best, _SECOND_WIDTH)
        if self._stopped:
            return
        self._use_budget()
        self._offset(second.iterates[-1])
        if self._system.size <= _FEW_PARAMETERS:
            rng, units = np.random.default_rng(0), self._scales.units * self._system.is_read
            for counted in (tally.best, tally.count(self._base)):
                for _ in range(_RANDOM_LINES):
                    moved = rng.permutation(len(units)) < max(2, len(units) // 2)
                    direction = units * moved * rng.standard_normal(len(units)) / np.sqrt(len(units))
                    counted = self._along(counted, [direction], repeats=1)
                self._offset(counted)

    def _steer(self, start: Counted, width: float, narrowings: Sequence[int] = (0,)) -> Run:
        point = self._point(start)
        widths = {node: width * bandwidth for node, bandwidth in bandwidths(point).items()}
        point = point.with_smoothing(Smoothing({**kink_widths(self._base, self._scales), **widths}))
        steering = Steering(point, self.multipliers, self._scales, anchored=not self._has_loss)
        for count in narrowings:
            run = steering.run(self.tally, replace(self._task, max_iter=self._steps_left), count)
            self._steps_left, self._stopped = self._steps_left - (len(run.iterates) - 1), run.stopped
            if run.stopped:
                break
        return run

    def _use_budget(self) -> None:
        """Search the line from the best model to a better one that misses the limits most narrowly."""
        best = self.tally.best
        if better := [each for each in self.tally.tried if each.objective < best.objective]:
            beyond = min(better, key=lambda counted: counted.excess)
            self._along(best, [beyond.theta - best.theta], reach=1.0, repeats=1)

    @cached_property
    def _offsets(self) -> tuple[list[Array], list[list[Array]]]:
        return offsets(self._base, self._scales.units)

    def _offset(self, counted: Counted) -> Counted:
        """The best offsets for a model: by group where its features allow that, or else one for all rows."""
        shared, by_grouping = self._offsets
        point = self._point(counted)
        for directions in by_grouping or [shared]:
            counted = self._along(counted, self._in_spreads(directions, point))
        return self._rescale(counted)

    def _rescale(self, counted: Counted) -> Counted:
        """A multiple of the scores makes the same decisions. Sigmoids favour large ones, and a loss does not."""
        is_near = counted.excess == 0 and counted.objective < self.tally.best.objective + _BEHIND * self._size
        if self._has_loss and is_near:
            return self._along(counted, [counted.theta / 2], reach=1.9, repeats=1)
        return counted

    def _along(
        self, start: Counted, directions: Sequence[Array], reach: float = np.inf, repeats: int = _REPEATS
    ) -> Counted:
        """The best model that adds a multiple of each direction to `start`."""
        tally, found = self.tally, [start]
        for _ in range(repeats if directions else 0):
            point = self._point(before := found[-1])
            if not point.is_finite:
                break
            choice = choose(point, [trace(point, each, reach) for each in directions], tally)
            found.append(after := tally.at(choice.theta))
            error, is_met = abs(choice.objective - after.objective), choice.excess == 0
            is_foretold = is_met == (after.excess == 0) and error <= _FORECAST_ERROR * self._size
            has_gained = is_met and (
                before.excess > 0 or before.objective - after.objective > _GAIN * self._size
            )
            is_behind = tally.best.excess == 0 and choice.hope - error > tally.best.objective
            if is_behind or (is_foretold and not has_gained):
                break
        return min(found, key=lambda counted: counted.rank)

    def _point(self, counted: Counted) -> Point:
        return Point(self._system, counted.theta, COUNTING)

    @staticmethod
    def _in_spreads(directions: Sequence[Array], point: Point) -> list[Array]:
        size = spread(point) or 1.0
        return [size * direction for direction in directions]

"""One solve: translate, start, run the method that fits, and hand back the user's models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cslmodel._compiler.centres import starting_at, without_quantiles
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.conditioning import tamed
from cslmodel._compiler.domains import interior_problem
from cslmodel._compiler.judging import OPTIMALITY, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError
from cslmodel._models.parameters import Parameters, at_origin, zeroed
from cslmodel.backends import _resolution
from cslmodel.backends._engine.arrays import Array, Indices
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import Point, System
from cslmodel.backends._engine.translate.translation import Translation
from cslmodel.backends._interface import Outcome, Run, asks_to_stop

from .rates.search import meet_rates
from .sqp.smooth import Task, minimise

if TYPE_CHECKING:
    from . import Newton

#: The defaults of `tol` and `max_iter`. Smooth problems take some ten steps, and those with kinks under a hundred.
_TOLERANCE, _STEPS = 1e-8, 500
#: How often rows are added to an `always`. Each round adds this many, and two for each parameter.
_ROUNDS, _BATCH = 40, 100
_ROUNDING = 1e-15


def solve(program: Program, options: Newton, run: Run) -> Outcome:
    # A trial step may leave the domain of a logarithm or overflow an exponential, and is then refused.
    with np.errstate(all="ignore"):
        outcome = _Solver(program, options, run).solve()
        for second_try in (_from_clipped, _from_tails):
            with suppress(BackendError):
                if not outcome.stopped and (other := second_try(program, options, run)):
                    outcome = _better(program, outcome, other)
        return outcome


def _from_clipped(program: Program, options: Newton, run: Run) -> Outcome | None:
    """The answer with wild values clipped, carried on from there on the true ones.

    A wild row's curvature makes every step tiny, although at the optimum the row often costs nothing or has a slope
    that does not depend on how far out it is.
    """
    if (clipped := tamed(program)) is None:
        return None
    first = _Solver(clipped, options, run).solve()
    start = replace(first, proved=False, infeasible=False, notes=[])
    if first.stopped:
        return start
    warm = replace(run, warm=True, duals=first.duals(program))
    return _better(program, _Solver(program.starting_at(first.parameters), options, warm).solve(), start)


def _from_tails(program: Program, options: Newton, run: Run) -> Outcome | None:
    """The answer with a rate or a CVaR in place of each quantile, carried on from there on the quantiles."""
    if run.warm or (easier := without_quantiles(program.statement, program.binding.groups)) is None:
        return None
    found = _Solver(recompile(easier, program.binding), options, Run(run.seed)).solve().parameters
    parameters = {name: found.get(name, value) for name, value in program.binding.parameters.items()}
    warm = replace(program, binding=starting_at(program.centres, program.binding, parameters))
    last = _Solver(warm, options, replace(run, warm=True)).solve()
    return _better(
        program, last, replace(last, parameters=warm.binding.parameters, infeasible=False, notes=[])
    )


def _better(program: Program, first: Outcome, second: Outcome) -> Outcome:
    """The better of two answers. A proof passes to a point that is no worse, and falls if that is clearly better."""
    a, b = judge(program, first.parameters), judge(program, second.parameters)
    gain, size = a.objective - b.objective, objective_size(program, a)
    # A wild row's own loss may swamp the objective, so a tie within its rounding goes to the second.
    borne = OPTIMALITY / 2 if second.proved and not first.proved else _ROUNDING
    is_second = b.feasible and (not a.feasible or gain >= -borne * size)
    inherits = first.proved and a.feasible and gain <= OPTIMALITY * size
    best = replace(second, proved=second.proved or inherits) if is_second else first
    return replace(best, stopped=first.stopped or second.stopped, notes=[] if best.proved else best.notes)


class _Solver:
    def __init__(self, program: Program, options: Newton, run: Run) -> None:
        self._program, self._options, self._run = program, options, run
        self._tol, self._max_iter = options.tol or _TOLERANCE, options.max_iter or _STEPS
        self._translation = Translation(program)
        reached = program.facts[program.statement.objective].range
        self._floor = -reached.high if program.statement.maximize else reached.low
        self._rows = slice(1, 1 + len(program.rows))
        self._history: list[Mapping[str, Any]] = []
        self._stopped, self._assumes_flat = False, True

    def solve(self) -> Outcome:
        program, run = self._program, self._run
        if program.per_row:
            outcome = self.with_row_limits()
        else:
            outcome = self.attempt(program.binding.parameters, run.duals, [], is_warm=run.warm)
        if outcome.proved and self._assumes_flat and _resolution.hides_a_slope(program, outcome):
            return replace(outcome, proved=False, notes=[_resolution.COLLINEAR])
        return outcome

    def attempt(
        self, start: Parameters, duals: Mapping[str, Array], watched: Sequence[Indices], *, is_warm: bool
    ) -> Outcome:
        """Solve with only the `watched` rows of each `always`."""
        program, layout = self._program, self._translation.layout
        system, convex = self._translation.system(watched), program.not_convex is None
        given = layout.vector(start, system.size)
        # A product of scores has a saddle at zero, which the compiler's small random start avoids.
        from_zero = is_warm or convex or bool(system.steps)
        blank = layout.vector(
            zeroed(start) if convex else at_origin(program.statement.roots, start), system.size
        )
        origin = self._first_defined(system, [blank, given] if from_zero else [given])
        point = self._first_defined(system, [given, origin.theta]) if is_warm else origin

        multipliers = np.zeros(len(system.constants))
        for requirement in program.requirements:
            multipliers[self._rows][requirement.rows] = duals.get(requirement.name, 0.0)
        ends = self._rows.stop + np.cumsum([len(rows) for rows in watched], dtype=int)
        places = [(rows, slice(end - len(rows), end)) for rows, end in zip(watched, ends, strict=True)]
        for each, (rows, span) in zip(program.per_row, places, strict=True):
            multipliers[span] = duals[each.name][rows] if each.name in duals else 0.0

        steps = self._max_iter - len(self._history)
        task = Task(origin, point, multipliers, self._floor, self._tol, steps, self._observe)
        result = meet_rates(task) if system.steps else minimise(task, convex=convex)
        self._assumes_flat = result.assumes_flat
        per_row = {}
        for each, (rows, span) in zip(program.per_row, places, strict=True):
            per_row[each.name] = np.zeros(len(program.binding.tables[each.distribution]))
            per_row[each.name][rows] = result.multipliers[span]
        return Outcome(
            layout.parameters(result.theta),
            result.multipliers[self._rows],
            per_row,
            proved=result.proved,
            infeasible=result.infeasible,
            history=self._history,
            notes=[result.note] if result.note else [],
            stopped=self._stopped,
        )

    def with_row_limits(self) -> Outcome:
        """Add the rows that break their limit until none does: what is best with fewer limits is then best."""
        program = self._program
        start, duals, is_warm = program.binding.parameters, self._run.duals, self._run.warm
        batch = _BATCH + 2 * self._translation.layout.size
        watched = []
        for each in program.per_row:
            length = len(program.binding.tables[each.distribution])
            rows = np.arange(length) if each.mask is None else np.flatnonzero(each.mask)
            binding = np.flatnonzero(duals.get(each.name, np.zeros(0)))
            watched.append(np.union1d(rows[:: max(1, len(rows) // batch)], binding))
        for _ in range(_ROUNDS):
            outcome = self.attempt(start, duals, watched, is_warm=is_warm)
            found = judge(program, outcome.parameters).per_row
            fresh = [
                _worst_rows(*found[each.name], rows, batch)
                for each, rows in zip(program.per_row, watched, strict=True)
            ]
            is_spent = outcome.stopped or outcome.infeasible or len(self._history) >= self._max_iter
            if is_spent or not any(map(len, fresh)):
                break
            watched = [np.union1d(rows, more) for rows, more in zip(watched, fresh, strict=True)]
            if outcome.proved:  # otherwise too few limits may have let the model run off
                start, duals, is_warm = outcome.parameters, outcome.duals(program), True
        return replace(outcome, proved=outcome.proved and not any(map(len, fresh)))

    def _first_defined(self, system: System, candidates: list[Array]) -> Point:
        """Find a point at which all is finite: a candidate, or all ones, or one deep inside every domain."""

        def guesses() -> Iterator[Array]:
            yield from (*candidates, np.ones(system.size))
            if (interior := interior_problem(self._program)) is not None:
                found = _Solver(interior, type(self._options)(), Run()).solve().parameters
                yield self._translation.layout.vector(found, system.size)

        for theta in guesses():
            point = Point(system, theta, Smoothing())
            if point.is_finite and np.isfinite(point.gradient(np.ones(len(point.values)))).all():
                return point
        raise BackendError(
            "The backend 'newton' found no starting model at which the problem and its gradient are finite. Keep the "
            "arguments of log, sqrt and / in range, give a Variable a start, pass a warm_start, or use backend='auto'."
        )

    def _observe(self, values: Array, multipliers: Array) -> bool:
        rows, callback = self._rows, self._run.callback
        self._history.append(
            self._program.record(len(self._history) + 1, values[0], values[rows], multipliers[rows])
        )
        self._stopped = callback is not None and asks_to_stop(callback(self._history[-1]))
        return self._stopped


def _worst_rows(values: Array, tolerance: float, watched: Indices, most: int) -> Indices:
    broken = np.setdiff1d(np.flatnonzero(~(values <= tolerance)), watched)
    return broken[np.argsort(-values[broken])[:most]]

"""Solving through CVXPY. A solver's word is never final: each answer is evaluated exactly, and retried."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cslmodel._compiler.conditioning import extreme
from cslmodel._compiler.judging import OPTIMALITY, Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, UnboundedError
from cslmodel._models.parameters import zeroed
from cslmodel.backends._interface import Outcome, Run
from cslmodel.backends._newton import Newton
from cslmodel.backends._resolution import COLLINEAR, hides_a_slope

from .assembly import Assembly
from .attempts import ACCURACY, Attempt, attempts
from .rays import falls_further, is_endless
from .running import run_solver
from .scaling import Frame, frame_at

#: Solves at one setting. Units shrink by at most 1e-4 each time, so these reach the end of float64's digits.
_REFINEMENTS = 4
#: A residual that leaves a doubt vouches for little where the answer is this many units large.
_OUTGROWN = 1e3
#: New units are worth another solve only if they differ by this factor.
_RESIZED = 1e2
#: A margin is this many times the miss that it mends, as the next miss may be a little larger.
_MARGIN = 3
#: An objective this many units down suggests a ray, which is then sought through points at these two depths.
_RUNAWAY, _DEPTHS = 1e9, (1e3, 1e6)
#: A limit with this share of its size to spare does not bind, whatever trace of a multiplier the solver leaves on it.
_SLACK = 1e-3
#: An optimum under this share of `_Search._stand_in` is 0, as on Newton.
_NIL = 1e-10

_UNPROVED = "This is not proved optimal: the solver stopped short, or the objective may have no bound."


@dataclass(frozen=True)
class _Answer:
    outcome: Outcome
    judgement: Judgement

    @property
    def rank(self) -> tuple[bool, bool, float]:
        judged = self.judgement
        worst = np.max(judged.rows / np.maximum(judged.magnitudes, np.finfo(float).tiny), initial=0)
        merit = judged.objective if judged.feasible else float(worst)
        return not self.outcome.proved, not judged.feasible, merit if math.isfinite(merit) else math.inf


def solve(program: Program, solver: str | None, options: Mapping[str, Any], run: Run) -> Outcome:
    search, settings = _Search(program, bool(run.verbose)), attempts(solver, options)
    if (found := search.best(settings)) is None:
        return Outcome(search.first.centre, np.zeros(len(program.rows)), infeasible=True)
    outcome, judgement = replace(found.outcome, proved=True), found.judgement
    if not (judgement.feasible and search.is_optimal(found, settings[0])):
        outcome = replace(outcome, proved=False, notes=[_UNPROVED])
    elif hides_a_slope(program, outcome):
        outcome = replace(outcome, proved=False, notes=[COLLINEAR])
    sizes = np.maximum(
        judgement.magnitudes, _SLACK * search.first.rows
    )  # `t >= 0` has no size where it binds
    outcome.multipliers[outcome.proved & (judgement.rows < -_SLACK * sizes)] = 0
    entry = program.record(1, judgement.objective, judgement.rows, outcome.multipliers)
    if run.callback is not None:
        run.callback(entry)
    return replace(outcome, history=[entry])


class _Search:
    def __init__(self, program: Program, verbose: bool) -> None:
        self._program, self._verbose = program, verbose
        self.first = frame_at(program, judge(program, zeroed(program.binding.parameters)))
        # An optimum of 0 has no size, so an error there is set against a tenth of the size at the start, or of 1.
        self._stand_in = 0.1 * min(self.first.objective, 1)
        # A column's largest entries set the solver's unit, so its ordinary rows may need a move of that many units.
        self._reach = 1.0 if (far := extreme(program)) is None else far.ratio

    def best(self, settings: list[Attempt]) -> _Answer | None:
        """The best answer at any setting; None if the solver takes the problem to be infeasible."""
        first = start = self.first
        answers: list[_Answer] = []
        verdicts: list[str] = []
        for attempt in settings:
            for answer in self._refined(start, attempt):
                if isinstance(answer, str):
                    verdicts.append(answer)
                else:
                    answers.append(answer)
            if proved := [answer for answer in answers if answer.outcome.proved]:
                return proved[-1]
            ran_off = any(answer.judgement.objective < -_RUNAWAY * first.objective for answer in answers)
            if ran_off or (not answers and verdicts[-1].startswith(cp.UNBOUNDED)):
                answers += self._far_down(attempt)
            if not answers and verdicts[-1].startswith(cp.INFEASIBLE):
                # An objective that is huge wherever the limits are met can pass for infeasibility.
                answers += self._any_point(attempt, {})
            if not answers and verdicts[-1] == cp.INFEASIBLE:
                break
            # Where the solver stalls, the optimum is often far out, and it succeeds only in units taken near it.
            near = self._newton if attempt is settings[0] else None
            if near is None or not near.outcome.proved:
                near = min(answers, key=lambda each: each.rank, default=None)
            start = first if near is None else frame_at(self._program, near.judgement, first)
        if answers or any(verdict.startswith(cp.INFEASIBLE) for verdict in verdicts):
            return min(answers, key=lambda each: each.rank, default=None)
        raise BackendError(
            f"CVXPY found no solution at any setting (the last said: {verdicts[-1].rstrip('.')}). "
            "Use backend='auto', or bound the weights with a ridge or a norm."
        )

    def is_optimal(self, found: _Answer, attempt: Attempt) -> bool:
        """Whether the answer is optimal. Newton shares no translation with CVXPY, so can refute or supply a proof."""
        program, is_proved = self._program, found.outcome.proved
        other = None if is_proved and not (program.averages or program.per_row) else self._newton
        if attempt.solver != cp.CLARABEL and not (other and other.outcome.proved):
            try:  # only Clarabel's dual point is measured
                other = self.best(attempts(None, {}))
            except BackendError:
                return False
        if other is None or not other.judgement.feasible:
            return is_proved
        size, excess = (
            objective_size(program, found.judgement),
            found.judgement.objective - other.judgement.objective,
        )
        if objective_size(program, other.judgement) < (OPTIMALITY if is_proved else _NIL) * self._stand_in:
            size = max(size, self._stand_in)
        # A borrowed proof may have used half of the allowance itself.
        return (
            excess <= OPTIMALITY * size
            if is_proved
            else other.outcome.proved and excess <= OPTIMALITY * size / 2
        )

    @cached_property
    def _newton(self) -> _Answer | None:
        try:
            outcome = None if Newton().refusal(self._program) else Newton().solve(self._program, Run())
        except BackendError:
            return None
        return None if outcome is None else _Answer(outcome, judge(self._program, outcome.parameters))

    def _refined(self, frame: Frame, attempt: Attempt) -> Iterator[_Answer | str]:
        """Solve again about each answer, while new units or a margin may be what it lacks. Text says why none came."""
        program = self._program
        rows = max(map(len, program.binding.tables.values()), default=1)
        margins: dict[str, Any] = {}
        for _ in range(_REFINEMENTS):
            assembly = Assembly(program, frame, rows**attempt.growth, margins)
            problem = cp.Problem(cp.Minimize(assembly.objective), assembly.constraints)
            report = run_solver(problem, attempt, self._verbose)
            if report.status not in cp.settings.SOLUTION_PRESENT:
                yield "no room for a margin" if margins else report.status
                return
            outcome = Outcome(assembly.translation.solution(), *assembly.multipliers())
            at, unit = judge(program, outcome.parameters), frame.objective / assembly.gain
            size = objective_size(program, at)
            noise = 10 * ACCURACY * max(frame.objective, size)  # the gap and two residuals, with room
            agrees = abs(assembly.value(problem.solution.opt_val) - at.objective) <= noise
            accurate = report.status == cp.OPTIMAL or unit * (report.gap + report.residual) <= noise
            error = max(unit * (report.gap + self._reach * report.residual), ACCURACY * frame.objective)
            error += _price_of_slack(program, outcome, at, margins)
            floor = size if error <= OPTIMALITY * size else max(size, self._stand_in)
            proved = accurate and agrees and at.feasible and error <= OPTIMALITY * floor
            if proved and report.doubts:
                doubts = assembly.translation.by_parameter(report.doubts)
                proved = size <= _OUTGROWN * frame.objective and not falls_further(
                    program, outcome, at, frame, floor, doubts
                )
            yield _Answer(replace(outcome, proved=bool(proved)), at)
            resized = frame_at(program, at, frame)
            stalled = not accurate and 1 / _RESIZED < resized.objective / frame.objective < _RESIZED
            if stalled or (proved and floor == size):
                return
            frame, margins = resized, _margins(program, at, margins) if accurate and agrees else {}

    def _any_point(self, attempt: Attempt, margins: Mapping[str, Any], depth: float = 0) -> list[_Answer]:
        """A point that meets the constraints, and whose objective is `depth` units below 0, if the solver finds one."""
        program, assembly = self._program, Assembly(self._program, self.first, 1, margins)
        problem = cp.Problem(
            cp.Minimize(0), assembly.constraints + [assembly.objective <= -depth] * bool(depth)
        )
        if run_solver(problem, attempt, False).status not in cp.settings.SOLUTION_PRESENT:
            return []
        parameters = assembly.translation.solution()
        return [_Answer(Outcome(parameters, np.zeros(len(program.rows))), judge(program, parameters))]

    def _far_down(self, attempt: Attempt) -> list[_Answer]:
        """Test the solver's "unbounded" on the ray through two low points. If it fails, give those points."""
        program, found = self._program, list[_Answer]()
        for depth in _DEPTHS:
            # The second point keeps the first one's slack, or the ray through them would close on a limit.
            slack = np.maximum(-found[0].judgement.rows if found else 0, 0) * ~program.equality
            found += self._any_point(
                attempt, {each.name: slack[each.rows] for each in program.requirements}, depth
            )
        if len(found) == 2 and is_endless(program, found[0].judgement, found[1].judgement):
            raise UnboundedError(
                f"The objective can be made as {'large' if program.statement.maximize else 'small'} as one likes. "
                "Add the missing constraint or a ridge, and check the choice of Minimize or Maximize."
            )
        return found


def _price_of_slack(program: Program, outcome: Outcome, at: Judgement, margins: Mapping[str, Any]) -> float:
    """What the objective may have lost to the margins, or to limits that have a price and are not used up."""
    duals = outcome.duals(program)
    price = sum(np.sum(np.abs(duals[name]) * margins[name]) for name in margins)
    used = outcome.multipliers != 0
    return float(max(price, np.abs(outcome.multipliers[used] * at.rows[used]).sum()))


def _margins(program: Program, judgement: Judgement, margins: Mapping[str, Any]) -> dict[str, Any]:
    """Tighten the limits that the solver's own tolerance let it cross."""
    over = np.where(judgement.met | program.equality | program.tight, 0, judgement.rows)
    missed = {each.name: over[each.rows] for each in program.requirements}
    missed |= {name: np.max(values) for name, (values, _) in judgement.per_row.items()}
    more = {name: _MARGIN * np.nan_to_num(missed[name], posinf=0) for name in judgement.missed}
    return {name: margins.get(name, 0) + more.get(name, 0) for name in {*margins, *more}}

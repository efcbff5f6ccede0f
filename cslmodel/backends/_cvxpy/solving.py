"""A solver's word is never final: each answer is evaluated exactly, and retried."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from cslmodel._compiler.conditioning import extreme
from cslmodel._compiler.judging import Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, UnboundedError
from cslmodel.backends._interface import Outcome, Run
from cslmodel.backends._newton import Newton
from cslmodel.backends._resolution import hides_a_slope

from .assembly import Assembly
from .attempts import ACCURACY, Attempt, attempts
from .rays import OPTIMALITY, falls_further, is_endless
from .running import run_solver
from .scaling import Frame, frame_at, origin

if TYPE_CHECKING:
    from . import Cvxpy

_REFINEMENTS = 4


@dataclass(frozen=True)
class _Answer:
    outcome: Outcome
    judgement: Judgement
    #: The solver reached its accuracy; and the exact objective agrees with its own.
    accurate: bool
    agrees: bool
    #: How far the solver's objective can be above its optimum, by our own measure of its dual point.
    error: float = math.inf

    @property
    def rank(self) -> tuple[bool, bool, float]:
        judged = self.judgement
        worst = np.max(judged.rows / np.maximum(judged.magnitudes, 1e-300), initial=0)
        merit = judged.objective if judged.feasible else float(worst)
        return not self.outcome.proved, not judged.feasible, merit if math.isfinite(merit) else math.inf


def solve(program: Program, options: Cvxpy, run: Run) -> Outcome:
    first = frame_at(program, judge(program, origin(program)))
    newton = functools.cache(lambda: _by_newton(program))
    found = _search(program, options, first, newton, bool(run.verbose))
    if found is None:
        return Outcome(first.centre, np.zeros(len(program.rows)), infeasible=True)
    proved, has_rows = found.outcome.proved, bool(program.averages or program.per_row)
    if found.judgement.feasible and (has_rows or not proved):
        # Newton shares nothing with CVXPY's translation, so it can refute a proof as well as supply one.
        other = newton()
        if not proved and not (other and other.outcome.proved) and attempts(options)[0].solver != cp.CLARABEL:
            other = _by_clarabel(program, first, newton) or other
        if other is not None and other.judgement.feasible:
            excess = found.judgement.objective - other.judgement.objective
            size = objective_size(program, found.judgement)
            if proved:
                proved = excess <= OPTIMALITY * _floor(
                    size,
                    first,
                    is_nil=objective_size(program, other.judgement)
                    < OPTIMALITY * _floor(0, first, is_nil=True),
                )
            else:
                proved = other.outcome.proved and excess <= 0.5 * OPTIMALITY * _floor(
                    size, first, is_nil=size < 1e-4 * OPTIMALITY * _floor(0, first, is_nil=True)
                )
    note = (
        "This is not proved optimal: the solver stopped short, the objective may have no bound, or the inputs "
        "are almost collinear."
    )
    outcome = replace(found.outcome, proved=bool(proved), notes=[] if proved else [note])
    return _finished(program, outcome, found.judgement, first, run)


def _floor(size: float, first: Frame, *, is_nil: bool) -> float:
    """An optimum of 0 has no size, so there an error is set against the objective's size at the start, or 1."""
    return max(size, 0.1 * min(first.objective, 1)) if is_nil else size


def _by_newton(program: Program) -> _Answer | None:
    if Newton().refusal(program):
        return None
    try:
        outcome = Newton().solve(program, Run())
    except BackendError:
        return None
    return _Answer(outcome, judge(program, outcome.parameters), outcome.proved, True)


def _by_clarabel(program: Program, first: Frame, newton: Callable[[], _Answer | None]) -> _Answer | None:
    """A proved optimum to set another solver's answer against, since only Clarabel's dual point is measured."""
    try:
        found = _search(program, Cvxpy(), first, newton, False)
    except BackendError:
        return None
    return found if found is not None and found.outcome.proved else None


def _search(
    program: Program, options: Cvxpy, first: Frame, newton: Callable[[], _Answer | None], verbose: bool
) -> _Answer | None:
    """The best answer at any setting; None if the solver takes the problem to be infeasible."""
    start = first
    answers: list[_Answer] = []
    verdicts: list[str] = []
    for number, attempt in enumerate(attempts(options)):
        for answer in _refined(program, start, first, attempt, verbose):
            if isinstance(answer, str):
                verdicts.append(answer)
            else:
                answers.append(answer)
        if proved := [answer for answer in answers if answer.outcome.proved]:
            return proved[-1]
        ran_off = any(answer.judgement.objective < -1e9 * first.objective for answer in answers)
        if ran_off or (not answers and verdicts[-1].startswith(cp.UNBOUNDED)):
            answers += _far_down(program, first, attempt)
        if not answers and verdicts[-1].startswith(cp.INFEASIBLE):
            # An objective that is huge wherever the limits are met can pass for infeasibility.
            assembly = _assemble(program, first, replace(attempt, growth=0), {})
            answers += _any_point(program, assembly, attempt)
        if not answers and verdicts[-1] == cp.INFEASIBLE:
            break
        # Where the solver stalls, the optimum is often very far out, and it succeeds only in units taken near it.
        near = newton() if number == 0 else None
        if near is None or not near.outcome.proved:
            near = min(answers, key=lambda each: each.rank, default=None)
        start = first if near is None else frame_at(program, near.judgement, first)
    if answers:
        return min(answers, key=lambda each: each.rank)
    if any(verdict.startswith(cp.INFEASIBLE) for verdict in verdicts):
        return None
    raise BackendError(
        f"CVXPY found no solution at any setting (the last said: {verdicts[-1].rstrip('.')}). "
        "Use backend='auto', or bound the weights with a ridge or a norm."
    )


def _refined(
    program: Program, frame: Frame, first: Frame, attempt: Attempt, verbose: bool
) -> Iterator[_Answer | str]:
    """Solve again about each answer, for as long as new units or a margin may be what it lacks."""
    margins: dict[str, Any] = {}
    for _ in range(_REFINEMENTS):
        answer = _try(program, frame, attempt, margins, verbose)
        if isinstance(answer, str):
            yield "no room for a margin" if margins else answer
            return
        error, size = _error(program, answer, frame, margins), objective_size(program, answer.judgement)
        floor = _floor(size, first, is_nil=error > OPTIMALITY * size)
        # The solver's residuals are relative to its own answer, so they vouch for little if that dwarfs the units.
        proved = error <= OPTIMALITY * floor and size <= 1e3 * frame.objective
        proved = proved and not falls_further(program, answer.outcome, answer.judgement, frame, floor)
        proved = proved and not hides_a_slope(program, answer.outcome)
        yield replace(answer, outcome=replace(answer.outcome, proved=proved))
        resized = frame_at(program, answer.judgement, frame)
        stalled = not answer.accurate and 1e-2 < resized.objective / frame.objective < 1e2
        if stalled or (proved and floor == size):
            return
        near = answer.accurate and answer.agrees
        frame, margins = resized, _margins(program, answer.judgement, margins) if near else {}


def _assemble(program: Program, frame: Frame, attempt: Attempt, margins: Mapping[str, Any]) -> Assembly:
    rows = max((len(table) for table in program.binding.tables.values()), default=1)
    return Assembly(program, frame, rows**attempt.growth, margins)


def _try(
    program: Program, frame: Frame, attempt: Attempt, margins: Mapping[str, Any], verbose: bool
) -> _Answer | str:
    """An answer, or the solver's reason for having none."""
    assembly = _assemble(program, frame, attempt, margins)
    problem = cp.Problem(cp.Minimize(assembly.objective), assembly.constraints)
    report = run_solver(problem, attempt, verbose)
    if report.status not in cp.settings.SOLUTION_PRESENT:
        return report.status
    parameters = assembly.translation.solution()
    judgement = judge(program, parameters)
    size = max(frame.objective, objective_size(program, judgement))
    agrees = abs(assembly.value(problem.solution.opt_val) - judgement.objective) <= 10 * ACCURACY * size
    unit = frame.objective / assembly.gain
    accurate = report.status == cp.OPTIMAL or (report.gap + report.residual) * unit <= 10 * ACCURACY * size
    # A column's largest entries set the solver's unit, so its ordinary rows may need a move of that many units.
    reach = 1.0 if (far := extreme(program)) is None else far.ratio
    error = unit * (report.gap + reach * report.residual)
    return _Answer(Outcome(parameters, *assembly.multipliers()), judgement, accurate, bool(agrees), error)


def _error(program: Program, answer: _Answer, frame: Frame, margins: Mapping[str, Any]) -> float:
    """How far above the optimum the answer can be, by the solver's accuracy and the price of unused slack."""
    if not (answer.accurate and answer.agrees and answer.judgement.feasible):
        return math.inf
    duals = {each.name: answer.outcome.multipliers[each.rows] for each in program.requirements}
    duals |= answer.outcome.per_row
    price = sum(np.sum(np.abs(duals[name]) * margins[name]) for name in margins)
    used = answer.outcome.multipliers != 0
    unspent = np.abs(answer.outcome.multipliers[used] * answer.judgement.rows[used]).sum()
    return float(max(answer.error, ACCURACY * frame.objective) + max(price, unspent))


def _margins(program: Program, judgement: Judgement, margins: Mapping[str, Any]) -> dict[str, Any]:
    """Tighten the limits that the solver's own tolerance let it cross."""
    over = np.where(judgement.met | program.equality | program.tight, 0, judgement.rows)
    missed = {each.name: over[each.rows] for each in program.requirements}
    missed |= {name: np.max(values) for name, (values, _) in judgement.per_row.items()}
    more = {name: 3 * np.nan_to_num(missed[name], posinf=0) for name in judgement.missed}
    return {name: margins.get(name, 0) + more.get(name, 0) for name in {*margins, *more}}


def _any_point(program: Program, assembly: Assembly, attempt: Attempt, *more: cp.Constraint) -> list[_Answer]:
    """One that meets the constraints, if the solver finds one."""
    problem = cp.Problem(cp.Minimize(0), [*assembly.constraints, *more])
    if run_solver(problem, attempt, False).status not in cp.settings.SOLUTION_PRESENT:
        return []
    parameters = assembly.translation.solution()
    return [
        _Answer(Outcome(parameters, np.zeros(len(program.rows))), judge(program, parameters), False, False)
    ]


def _far_down(program: Program, frame: Frame, attempt: Attempt) -> list[_Answer]:
    """Test the solver's "unbounded" on the ray through two low points. If it fails, give those points."""
    found: list[_Answer] = []
    for depth in (1e3, 1e6):
        # The second point keeps the first one's slack, or the ray through them would close on a limit.
        slack = (
            np.maximum(-found[0].judgement.rows, 0) * ~program.equality
            if found
            else np.zeros(len(program.rows))
        )
        margins = {each.name: slack[each.rows] for each in program.requirements}
        assembly = _assemble(program, frame, replace(attempt, growth=0), margins)
        found += _any_point(program, assembly, attempt, assembly.objective <= -depth)
    if len(found) == 2 and is_endless(program, found[0].judgement, found[1].judgement):
        raise UnboundedError(
            f"The objective can be made as {'large' if program.statement.maximize else 'small'} as one likes. "
            "Add the missing constraint or a ridge, and check the choice of Minimize or Maximize."
        )
    return found


def _finished(program: Program, outcome: Outcome, judgement: Judgement, first: Frame, run: Run) -> Outcome:
    # An interior-point method leaves a trace of a multiplier on a limit that does not bind.
    sizes = np.maximum(judgement.magnitudes, 1e-3 * first.rows)  # `t >= 0` has no size where it binds
    outcome.multipliers[outcome.proved & (judgement.rows < -1e-3 * sizes)] = 0
    entry = program.record(1, judgement.objective, judgement.rows, outcome.multipliers)
    if run.callback is not None:
        run.callback(entry)
    return replace(outcome, history=[entry])

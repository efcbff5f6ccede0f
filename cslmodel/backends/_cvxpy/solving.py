"""A solver's word is never final: each answer is evaluated exactly, and retried."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cslmodel._compiler.judging import Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, UnboundedError
from cslmodel.backends import _newton
from cslmodel.backends._interface import Outcome, Run
from cslmodel.backends._options import Cvxpy, Newton

from .assembly import Assembly
from .attempts import ACCURACY, Attempt, attempts
from .rays import OPTIMALITY, falls_further, hides_a_slope, is_endless
from .scaling import Frame, frame_at, origin

_REFINEMENTS = 4


@dataclass(frozen=True)
class _Answer:
    outcome: Outcome
    judgement: Judgement
    #: The solver reached its accuracy; and the exact objective agrees with its own.
    accurate: bool
    agrees: bool

    @property
    def rank(self) -> tuple[bool, bool, float]:
        judged = self.judgement
        worst = np.max(judged.rows / np.maximum(judged.magnitudes, 1e-300), initial=0)
        merit = judged.objective if judged.feasible else float(worst)
        return not self.outcome.proved, not judged.feasible, merit if math.isfinite(merit) else math.inf


def solve(program: Program, options: Cvxpy, run: Run) -> Outcome:
    first = start = frame_at(program, judge(program, origin(program)))
    answers: list[_Answer] = []
    verdicts: list[str] = []
    for number, attempt in enumerate(attempts(options)):
        for answer in _refined(program, start, first, attempt, bool(run.verbose)):
            if isinstance(answer, str):
                verdicts.append(answer)
            else:
                answers.append(answer)
        if proved := [answer for answer in answers if answer.outcome.proved]:
            return _finished(program, proved[-1].outcome, proved[-1].judgement, first, run)
        ran_off = any(answer.judgement.objective < -1e9 * first.objective for answer in answers)
        if ran_off or (not answers and verdicts[-1].startswith(cp.UNBOUNDED)):
            answers += _far_down(program, first, attempt)
        if not answers and verdicts[-1].startswith(cp.INFEASIBLE):
            # An objective that is huge wherever the limits are met can pass for infeasibility.
            assembly = _assemble(program, first, replace(attempt, growth=0), {})
            answers += _any_point(program, assembly, attempt)
        if not answers and verdicts[-1] == cp.INFEASIBLE:
            break
        start = _nearer_start(program, first, answers, ask_newton=number == 0)
    if answers:
        best = min(answers, key=lambda each: each.rank)
        note = (
            "This is not proved optimal: the solver stopped short, the objective may have no bound, or the inputs "
            "are almost collinear."
        )
        return _finished(program, replace(best.outcome, notes=[note]), best.judgement, first, run)
    if any(verdict.startswith(cp.INFEASIBLE) for verdict in verdicts):
        return Outcome(first.centre, np.zeros(len(program.rows)), infeasible=True)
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
        # An optimum of 0 has no size. There the units shrink as far as the solver can follow, and what is left of
        # the error is set against the objective's size at the start, or 1.
        floor = size if error <= OPTIMALITY * size else max(size, 0.1 * min(first.objective, 1))
        # The solver's residuals are relative to its own answer, so they vouch for little if that dwarfs the units.
        proved = error <= OPTIMALITY * floor and size <= 1e3 * frame.objective
        proved = proved and not falls_further(program, answer.outcome, answer.judgement, frame, floor)
        proved = proved and not hides_a_slope(program, answer.outcome, answer.judgement, frame)
        yield replace(answer, outcome=replace(answer.outcome, proved=proved))
        resized = frame_at(program, answer.judgement, frame)
        stalled = not answer.accurate and 1e-2 < resized.objective / frame.objective < 1e2
        if stalled or (proved and floor == size):
            return
        near = answer.accurate and answer.agrees
        frame, margins = resized, _margins(program, answer.judgement, margins) if near else {}


def _nearer_start(program: Program, first: Frame, answers: Sequence[_Answer], *, ask_newton: bool) -> Frame:
    """Where the solver stalls, the optimum is often very far out, and it succeeds only in units taken near it."""
    if ask_newton and _newton.refusal(program) is None:
        with contextlib.suppress(BackendError):
            if (outcome := _newton.solve(program, Newton(), Run())).proved:
                return frame_at(program, judge(program, outcome.parameters), first)
    return frame_at(program, min(answers, key=lambda each: each.rank).judgement, first) if answers else first


def _run(problem: cp.Problem, attempt: Attempt, verbose: bool) -> str:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # Accuracy is judged afterwards, and hints on speed are not the user's to act on.
        warnings.simplefilter("ignore")
        try:
            problem.solve(solver=attempt.solver, verbose=verbose, **attempt.options)
        except (cp.SolverError, cp.DCPError, ValueError) as error:
            return str(error).splitlines()[0]
        except TypeError as error:
            raise BackendError(
                f"{attempt.solver} refused its options: {error}. Check Cvxpy(options=...)."
            ) from error
    return problem.status


def _assemble(program: Program, frame: Frame, attempt: Attempt, margins: Mapping[str, Any]) -> Assembly:
    rows = max((len(table) for table in program.binding.tables.values()), default=1)
    return Assembly(program, frame, rows**attempt.growth, margins)


def _try(
    program: Program, frame: Frame, attempt: Attempt, margins: Mapping[str, Any], verbose: bool
) -> _Answer | str:
    """An answer, or the solver's reason for having none."""
    assembly = _assemble(program, frame, attempt, margins)
    problem = cp.Problem(cp.Minimize(assembly.objective), assembly.constraints)
    status = _run(problem, attempt, verbose)
    if status not in cp.settings.SOLUTION_PRESENT:
        return status
    parameters = assembly.translation.solution()
    judgement = judge(program, parameters)
    size = max(frame.objective, objective_size(program, judgement))
    agrees = abs(assembly.value(problem.solution.opt_val) - judgement.objective) <= 10 * ACCURACY * size
    accurate = attempt.exacting and _reached_accuracy(problem, attempt)
    return _Answer(Outcome(parameters, *assembly.multipliers()), judgement, accurate, bool(agrees))


def _reached_accuracy(problem: cp.Problem, attempt: Attempt) -> bool:
    if attempt.solver != "CLARABEL" or problem.status == cp.OPTIMAL:
        return problem.status == cp.OPTIMAL
    # CVXPY calls both "almost solved" and "no progress" inaccurate, so ask Clarabel itself.
    solver = problem._solver_cache.get("CLARABEL")
    return solver is not None and str(solver.get_info().status) == "AlmostSolved"


def _error(program: Program, answer: _Answer, frame: Frame, margins: Mapping[str, Any]) -> float:
    """How far above the optimum the answer can be, by the solver's accuracy and the price of unused slack."""
    if not (answer.accurate and answer.agrees and answer.judgement.feasible):
        return math.inf
    duals = {each.name: answer.outcome.multipliers[each.rows] for each in program.requirements}
    duals |= answer.outcome.per_row
    price = sum(np.sum(np.abs(duals[name]) * margins[name]) for name in margins)
    used = answer.outcome.multipliers != 0
    unspent = np.abs(answer.outcome.multipliers[used] * answer.judgement.rows[used]).sum()
    return float(ACCURACY * frame.objective + max(price, unspent))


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
    if _run(problem, attempt, False) not in cp.settings.SOLUTION_PRESENT:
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

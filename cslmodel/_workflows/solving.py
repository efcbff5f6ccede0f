"""One solve: compile, start, run a backend, and wrap what the judge says of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from cslmodel._compiler.compile import compile_problem
from cslmodel._compiler.conditioning import wild_value
from cslmodel._compiler.judging import Judgement, is_clearly_better, judge
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, ModelingError, kind_of
from cslmodel._evaluation.fitting import is_sampler, sample, sources
from cslmodel._language.constraints import Statement
from cslmodel._results.solution import Solution
from cslmodel.backends._choice import candidates, checked, outcome_of
from cslmodel.backends._interface import Backend, Callback, Outcome, Run, Sampler
from cslmodel.bounds._arguments import check_seed

from .clearing import cleared
from .conclusion import conclude
from .conflicts import raise_if_infeasible
from .starting import started


@dataclass(frozen=True)
class Settings:
    """The arguments that every way of solving shares."""

    backend: str | Backend = "auto"
    seed: int = 0
    warm_start: Solution | None = None
    callback: Callback | None = None
    verbose: bool | None = None

    def __post_init__(self) -> None:
        checked(self.backend)
        check_seed(self.seed)
        object.__setattr__(self, "seed", int(self.seed))
        if not isinstance(self.warm_start, Solution | None):
            raise ModelingError(f"warm_start takes an earlier Solution, not {kind_of(self.warm_start)}.")
        if self.callback is not None and not callable(self.callback):
            raise ModelingError(f"callback takes a function of one argument, not {self.callback!r}.")

    def backend_of(self, solution: Solution) -> Backend:
        """The backend that found a solution with these settings."""
        backend = checked(self.backend) or checked(solution.backend)
        assert backend is not None
        return backend


def prepare(statement: Statement, data: Any, seed: int = 0) -> tuple[Program, Mapping[str, Sampler]]:
    """Compile a statement on the user's data. A sampler is drawn from once, to learn its columns."""
    given = sources(data, statement.all_roots, fitting=True)
    samplers = {name: source for name, source in given.items() if is_sampler(source)}
    tables = {name: sample(source) for name, source in given.items() if name not in samplers}
    if samplers:
        from cslmodel.backends._torch.samplers import first_draw

        tables |= first_draw(statement, samplers, seed)
    return compile_problem(statement, tables, seed), samplers


def solve(statement: Statement, data: Any, settings: Settings) -> Solution:
    program, samplers = prepare(statement, data, settings.seed)
    return solve_program(statement, program, settings, samplers)


def solve_program(
    statement: Statement,
    program: Program,
    settings: Settings,
    samplers: Mapping[str, Sampler] | None = None,
    *,
    quiet: bool = False,
    steps: int | None = None,
) -> Solution:
    """Solve the compiled form of `statement`.

    `quiet` is for the steps of a ladder or a sweep: no warnings, and infeasibility is proved but not explained.
    """
    earlier = settings.warm_start._trained if settings.warm_start else None
    program, duals = started(program, earlier)
    run = Run(
        settings.seed, earlier is not None, duals, settings.callback, settings.verbose, samplers or {}, steps
    )
    best: tuple[Backend, Outcome, Judgement] | None = None
    failure: BackendError | None = None
    for backend in candidates(checked(settings.backend), program, sampled=bool(samplers)):
        if not backend.proves and best is not None and (best[2].feasible or program.not_convex is None):
            break  # all that such a backend could add is a feasible point of a problem that is not convex
        try:
            outcome = outcome_of(backend, program, run)
        except BackendError as error:
            failure = error
            continue
        if outcome.interrupted and quiet:
            raise KeyboardInterrupt
        judgement = judge(outcome.program or program, outcome.parameters, tol=outcome.tol, seed=run.seed)
        if backend.proves and program.not_convex is None and not (judgement.feasible or outcome.stopped):
            outcome = raise_if_infeasible(statement, program, outcome, judgement, explain=not quiet)
            judgement = judge(program, outcome.parameters, tol=outcome.tol)
        outcome, judgement = cleared(program, outcome, judgement, backend, run)
        if best is not None and is_clearly_better(program, best[2], judgement):
            outcome = replace(outcome, proved=False)
        if best is None or _rank(outcome, judgement) < _rank(*best[1:]):
            best = backend, outcome, judgement
        if outcome.stopped or (outcome.proved and judgement.feasible):
            break
    if best is None:
        assert failure is not None
        raise failure
    backend, outcome, judgement = best
    is_proved = outcome.proved and judgement.feasible
    if backend.proves and not (is_proved or outcome.stopped) and (wild := wild_value(program)):
        outcome = replace(outcome, notes=[*(outcome.notes if program.not_convex else ()), wild])
    inherited = (*outcome.fingerprints, *(earlier.fingerprints if earlier else ()))
    outcome = replace(outcome, fingerprints=inherited)
    return Solution(conclude(statement, program, outcome, backend.name, run, judgement, quiet=quiet))


def _rank(outcome: Outcome, judgement: Judgement) -> tuple[float, ...]:
    """The better answer misses fewer constraints; then is proved; and then has the lower objective."""
    objective = judgement.objective if judgement.objective == judgement.objective else float("inf")
    return len(judgement.missed), not outcome.proved, objective if judgement.feasible else 0

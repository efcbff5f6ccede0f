"""Which backends to try on a program, and how far to believe them."""

from collections.abc import Iterator
from dataclasses import replace

from cslmodel._compiler.judging import Judgement, judge
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, InfeasibleError, UnboundedError, suggestion

from . import _BACKENDS
from ._interface import Backend, Outcome, Run


def checked(backend: object) -> Backend | None:
    """The backend that the argument `backend=` stands for; None for "auto"."""
    by_name = {"auto": None} | {each.name: each for each in _BACKENDS}
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, str) and backend in by_name:
        return by_name[backend]
    raise BackendError(
        f"There is no backend {backend!r}. {suggestion(backend, by_name)} "
        "Options go in an instance, such as backends.Torch(epochs=5)."
    )


def in_order(program: Program) -> list[Backend]:
    """Every backend, as "auto" considers them: those that prove come first, and the reluctant last among them."""
    return sorted(_BACKENDS, key=lambda each: (not each.proves, each.reluctance(program) is not None))


def refusal(backend: Backend, program: Program, *, sampled: bool) -> str | None:
    if sampled and not backend.takes_samplers:
        return "its rows come from a sampler"
    return backend.refusal(program)


def candidates(asked: Backend | None, program: Program, *, sampled: bool) -> Iterator[Backend]:
    """The backend asked for, which raises at once if it refuses; or, for "auto", each that takes the program."""
    if asked is None:
        return _takers(program, sampled=sampled)
    if reason := refusal(asked, program, sampled=sampled):
        raise BackendError(
            f"The backend {asked.name!r} cannot take this problem, as {reason}. Use backend='auto'."
        )
    return iter([asked])


def _takers(program: Program, *, sampled: bool) -> Iterator[Backend]:
    reasons = {}
    for backend in in_order(program):
        reasons[backend.name] = refusal(backend, program, sampled=sampled)
        if reasons[backend.name] is None:
            yield backend
    if all(reasons.values()):
        lines = "".join(f"\n  Not {name}, as {reason}." for name, reason in reasons.items())
        raise BackendError(f"No backend takes this problem.{lines}")


def outcome_of(backend: Backend, program: Program, run: Run) -> Outcome:
    """Solve, and drop every claim of a backend that does not declare that it proves."""
    if backend.proves:
        return backend.solve(program, run)
    try:
        return replace(backend.solve(program, run), proved=False, infeasible=False)
    except (InfeasibleError, UnboundedError) as error:
        raise BackendError(
            f"The backend {backend.name!r} gave up, with no proof. It said: {error}"
        ) from error


def proved_optimum(program: Program, run: Run) -> tuple[Outcome, Judgement] | None:
    """The first answer that a backend proves optimal and the judge finds feasible; None if there is none."""
    for backend in in_order(program):
        if program.not_convex or not backend.proves or backend.refusal(program):
            continue
        try:
            outcome = backend.solve(program, run)
        except (BackendError, UnboundedError):
            continue
        if outcome.proved and (judgement := judge(program, outcome.parameters)).feasible:
            return outcome, judgement
    return None

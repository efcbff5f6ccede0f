"""Which backends to try on a program, and why."""

import importlib
from collections.abc import Iterator
from types import ModuleType

from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError, suggestion

from ._options import Cvxpy, Newton, Options, Torch

_BY_NAME: dict[str, type[Options]] = {kind.name: kind for kind in (Cvxpy, Newton, Torch)}
_MANY_LIMITS = 1000


def checked(backend: object) -> Options | None:
    """The options that `backend` stands for; None for "auto"."""
    if isinstance(backend, Options):
        return backend
    if isinstance(backend, str) and backend in ("auto", *_BY_NAME):
        return None if backend == "auto" else _BY_NAME[backend]()
    raise BackendError(
        f"There is no backend {backend!r}. {suggestion(backend, ['auto', *_BY_NAME])} "
        "Options go in an instance, such as backends.Torch(epochs=5)."
    )


def implementation(options: Options) -> ModuleType:
    """Backends are imported when first used, since CVXPY and torch are slow to load."""
    return importlib.import_module(f"{__package__}._{options.name}")


def refusal(options: Options, program: Program, *, sampled: bool) -> str | None:
    if isinstance(options, Torch):
        return None
    if sampled:
        return "its rows come from a sampler"
    if isinstance(options, Cvxpy):
        return program.not_convex and f"it is not known to be convex: {program.not_convex}"
    return implementation(options).refusal(program)


def candidates(options: Options | None, program: Program, *, sampled: bool) -> Iterator[Options]:
    """The backend asked for; or, for "auto", each that takes the program, fastest first."""
    if options is not None:
        if reason := refusal(options, program, sampled=sampled):
            raise BackendError(
                f"The backend {options.name!r} cannot take this problem, as {reason}. Use backend='auto'."
            )
        yield options
        return
    # Newton gains on rows of data, and solves for the limits that bind with a dense matrix.
    is_all_limits = not (program.averages or program.per_row) and len(program.rows) > _MANY_LIMITS
    exact: list[Options] = [Cvxpy(), Newton()] if is_all_limits else [Newton(), Cvxpy()]
    for each in [*exact, Torch()]:
        if refusal(each, program, sampled=sampled) is None:
            yield each

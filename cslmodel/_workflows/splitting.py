"""The `holdout=` argument: a program on the training rows, and the rows that are kept from it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from cslmodel._compiler.compile import compile_problem
from cslmodel._compiler.program import Program
from cslmodel._data import Table
from cslmodel._errors import DataError, ModelingError
from cslmodel._evaluation.fitting import is_sampler, sample, sources
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import distributions
from cslmodel.backends._interface import Sampler
from cslmodel.bounds._heldout.holdout import Holdout

from .solving import Settings, prepare


def set_aside(
    statement: Statement, data: Any, holdout: Any, settings: Settings
) -> tuple[Program, Mapping[str, Sampler], Holdout]:
    """Split before anything is learnt, and check the held-out rows before any solve is spent."""
    roots = statement.all_roots
    if not distributions(statement.roots):
        raise ModelingError("The problem reads no rows, so there are none to hold out. Call solve.")
    if holdout is not None and not isinstance(holdout, Real | str):
        program, samplers = prepare(statement, data, settings.seed)
        held = Holdout.of(_tables(sources(holdout, statement.roots)), roots, declarations(roots, holdout))
    elif isinstance(holdout, Real) and 0 < float(holdout) < 1:
        given = _tables(sources(data, roots, fitting=True))
        read = {name: given[name] for name in distributions(statement.roots)}
        whole = Holdout.of(read, roots, declarations(roots, data))
        training, held = whole.split(roots, float(holdout), settings.seed)
        program, samplers = compile_problem(statement, {**given, **training}, settings.seed), {}
    else:
        raise ModelingError(
            f"holdout is {holdout!r}. Pass the share of the rows to set aside, such as 0.3, or a table of other rows."
        )
    held.require_apart(program)
    if settings.warm_start is not None:
        held.refuse(settings.warm_start._trained.fingerprints)
    return program, samplers, held


def _tables(given: Mapping[str, Any]) -> dict[str, Table]:
    if any(map(is_sampler, given.values())):
        raise DataError(
            "Held-out rows come from tables, not samplers. Call solve, and then certify with the sampler."
        )
    return {name: sample(source) for name, source in given.items()}

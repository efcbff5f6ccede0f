"""The whole way from what the user wrote to a `Program`."""

from collections.abc import Mapping

from cslmodel._data import Table
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.checks import check_no_leak
from cslmodel._evaluation.fitting import bind_training, extended
from cslmodel._evaluation.groups import require_rows
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations

from .program import Program
from .provenance import check_units
from .recognition.search import lower_as_convex
from .simplify import as_ratios, simplified


def compile_problem(statement: Statement, tables: Mapping[str, Table], seed: int = 0) -> Program:
    """Fit the encoders, check the statement against the tables, and lower it."""
    if not any(root.trainable for root in statement.roots):
        raise ModelingError(
            "There is nothing to solve for. Use a Linear, an MLP, a trainable Model or a Variable."
        )
    check_units(declarations(statement.roots), tables)
    written = simplified(statement)
    fixed_rows = written.rewritten(as_ratios)
    roots = [*written.roots, *fixed_rows.roots, *([written.predict] if written.predict else [])]
    binding = bind_training(roots, tables, seed)
    check_no_leak(binding, statement)
    require_rows(binding, fixed_rows.roots)
    return lower_as_convex(fixed_rows, binding)


def recompile(statement: Statement, binding: Binding) -> Program:
    """Another statement on the same tables and encoders, such as one with other limits."""
    written = simplified(statement)
    fixed_rows = written.rewritten(as_ratios)
    binding = extended(binding, [*written.roots, *fixed_rows.roots])
    require_rows(binding, fixed_rows.roots)
    return lower_as_convex(fixed_rows, binding)

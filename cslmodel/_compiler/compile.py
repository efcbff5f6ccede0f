"""The whole way from what the user wrote to a `Program`."""

from collections.abc import Mapping

from cslmodel._data import Table
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.checks import check_monotone, check_no_leak
from cslmodel._evaluation.fitting import bind_training, extended
from cslmodel._evaluation.groups import require_rows
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations

from .analysis import observed_facts
from .centres import centres_in, needs_centres, starting_at, with_centres
from .program import Program
from .provenance import check_units
from .recognition.search import lower_as_convex
from .recognition.variances import with_variances
from .simplify import as_ratios, simplified


def compile_problem(statement: Statement, tables: Mapping[str, Table], seed: int = 0) -> Program:
    """Fit the encoders, check the statement against the tables, and lower it."""
    if not any(root.trainable for root in statement.roots):
        raise ModelingError(
            "There is nothing to solve for. Use a Linear, an MLP, a trainable Model or a Variable."
        )
    check_units(declarations(statement.roots), tables)
    written = simplified(statement)
    binding = bind_training(written.all_roots, tables, seed)
    check_no_leak(binding, statement)
    check_monotone(binding, written.all_roots)
    return _lowered(written, binding)


def recompile(statement: Statement, binding: Binding) -> Program:
    """Another statement on the same tables and encoders, such as one with other limits."""
    written = simplified(statement)
    return _lowered(written, extended(binding, written.roots))


def _lowered(written: Statement, binding: Binding) -> Program:
    """Write a simplified statement in means over fixed rows, and lower that."""
    in_means = with_variances(written, binding)
    if needs_centres(in_means):
        binding = binding if in_means is written else extended(binding, in_means.roots)
        require_rows(binding, in_means.roots)
        in_means = simplified(with_centres(in_means, observed_facts(binding, in_means.roots), binding.groups))
        binding = starting_at(centres_in(in_means.roots), binding, binding.parameters)
    fixed_rows = in_means.rewritten(as_ratios)
    if fixed_rows.roots != written.roots:
        binding = extended(binding, [*written.roots, *fixed_rows.roots])
    require_rows(binding, fixed_rows.roots)
    return lower_as_convex(fixed_rows, binding)

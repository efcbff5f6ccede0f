"""What is known of how a table's rows were drawn, and the marks by which those rows are known again."""

from collections.abc import Mapping, Sequence

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._data import Fingerprint, Table, fingerprint, repeating_identifier, repeats
from cslmodel._errors import DataError
from cslmodel._language import ops
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import Node, find, walk

from .program import Program


def units_of(table: Table, draws: ops.Draws) -> tuple[Array, tuple[ops.Level, ...]]:
    """Each row's position among the table's sorted units, and those units."""
    assert draws.unit is not None
    codes, units = table.units(draws.unit)
    sizes = np.bincount(codes)
    if draws.unit_rows is not None and sizes.max() > draws.unit_rows:
        raise DataError(
            f"The unit {units[sizes.argmax()]!r} of column {draws.unit!r} has {sizes.max():,} rows, and unit_rows is "
            f"{draws.unit_rows:,}. Declare the most rows that any unit of the population can have."
        )
    return codes, units


def check_units(draws: Mapping[str, ops.Draws], tables: Mapping[str, Table]) -> None:
    """Raise for a table that lacks its unit's column, or that refutes `unit_rows`."""
    for name, table in tables.items():
        if name in draws and draws[name].unit is not None:
            units_of(table, draws[name])


def columns_in(roots: Sequence[Node], table: Table) -> list[ops.Name]:
    """Those of the table's columns that the roots may read. No encoder need be fitted yet."""
    reads = [each.op for each in find(roots, ops.Reads)]
    named = {op.name for op in reads if isinstance(op, ops.Column)}
    encodings = {op.encoding for op in reads if isinstance(op, ops.Features)}
    return [name for name in table.names if name in named or any(each.may_read(name) for each in encodings)]


def _categories(roots: Sequence[Node]) -> set[ops.Name]:
    """The columns that are listed as features or grouped by. Their author means their values to repeat."""
    found: set[ops.Name] = set()
    for each in walk(roots):
        if isinstance(each.op, ops.Features):
            found.update(filter(each.op.encoding.may_read, each.op.encoding.columns or ()))
        found.update(key.op.name for key in each.keys if isinstance(key.op, ops.Column))
    return found


def dependence(roots: Sequence[Node], table: Table, draws: ops.Draws) -> str | None:
    """Why the rows may not be the independent draws that they are taken for, as a sentence."""
    if draws.independent or draws.unit is not None:
        return None
    return repeats(table, columns_in(roots, table), meant=_categories(roots))


def fingerprints(program: Program, tables: Mapping[str, Table] | None = None) -> list[Fingerprint]:
    """Mark the program's tables, or these in their place, on the columns that training read."""
    memory, roots = program.binding.memory, program.statement.roots
    read = memory.columns_read(roots)
    inputs = memory.columns_read([arg for call in find(roots, ops.Call) for arg in call.args])
    for encoding, encoder in memory.encoders.items():
        for found in (read, inputs):
            found.setdefault(encoding.source, {}).update(dict.fromkeys(encoder.columns))
    declared, marks = declarations(program.statement.all_roots), []
    for name, table in (program.binding.tables if tables is None else tables).items():
        columns, features = tuple(read.get(name, ())), tuple(inputs.get(name, ()))
        draws = declared.get(name, ops.Draws())
        unit = draws.unit
        if unit is None and not draws.independent:
            # A thin sample of the same customers shows no repeats of its own.
            unit = repeating_identifier(table, meant=_categories(roots))
        if columns:
            marks.append(fingerprint(table, columns, features=features, unit=unit))
    return marks

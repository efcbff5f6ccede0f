"""What is known of how a table's rows were drawn, and the marks by which those rows are known again."""

from collections.abc import Mapping, Sequence

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._data import Fingerprint, Table, fingerprint, repeating_identifier, repeats, rosters
from cslmodel._data.identifiers import cuts_across, names_someone
from cslmodel._errors import DataError
from cslmodel._language import ops
from cslmodel._language.distributions import declarations
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, find, walk

from .program import Program

REMEDIES = (
    "If the rows were oversampled, split first and oversample only those for training, or use weights. If they "
    "come in units, such as customers, write Distribution(unit=column, unit_rows=most). If they repeat by chance, "
    "write Distribution(independent=True)."
)
FRESH_ROWS = "Pass held-out rows that played no part."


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
    wholes = {op for op in reads if isinstance(op, ops.Features | ops.Rows)}
    swept = {name for name in table.names if any(each.may_read(name) for each in wholes)}
    return [name for name in table.all_names if name in named or name in swept]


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
    if draws.independent or (draws.unit is not None and draws.unit_rows != 1):
        return None
    # Units of one row each do not explain copies, which were then numbered afresh.
    return repeats(
        table, columns_in(roots, table), meant=table.all_names if draws.unit_rows else _categories(roots)
    )


def unit_column(roots: Sequence[Node], table: Table, draws: ops.Draws) -> ops.Name | None:
    """The declared unit; or else an identifier that repeats, unless that is declared to be chance."""
    if draws.unit is not None or draws.independent:
        return draws.unit
    return repeating_identifier(table, meant=_categories(roots))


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
        # A thin sample of the same customers shows no repeats of its own.
        unit = unit_column(roots, table, draws := declared.get(name, ops.Draws()))
        if unit is None and not draws.independent:
            marks += rosters(table, table.all_names)
        if columns:
            marks.append(fingerprint(table, columns, features=features, unit=unit))
        if any(call.distribution == name and read.columns is None for call, read in _on_rows(roots)):
            marks.append(fingerprint(table, table.names, unit=unit))
    return marks


def recognition(
    seen: Fingerprint, table: Table, draws: ops.Draws, roots: Sequence[Node]
) -> tuple[str, str] | None:
    """How a table is related to a marked one, as a verb with its object to come, and what to do about it."""
    if seen.matches(table):
        return "has the same rows as", FRESH_ROWS
    if seen.overlaps(table, independent=draws.independent):
        return "shares many rows with", FRESH_ROWS
    if (
        seen.unit is not None
        and _must_differ(seen.unit, table, draws, roots)
        and seen.shares_units(table, seen.unit)
    ):
        remedy = "Split by that column, so that each unit is on one side."
        return f"shares values of {seen.unit!r} with", remedy + f" {REMEDIES}" * (draws.unit is None)
    return None


def _must_differ(name: ops.Name, table: Table, draws: ops.Draws, roots: Sequence[Node]) -> bool:
    """Whether an earlier table's identifier is one here too. A shop that many customers share is a category."""
    if name not in table.all_names or draws.independent:
        return False
    if name != draws.unit and name in _categories(roots):
        return False
    return (
        draws.unit not in table.all_names or names_someone(name) or not cuts_across(table, name, draws.unit)
    )


def in_sample(roots: Sequence[Node], table: Table, draws: ops.Draws) -> tuple[str, str] | None:
    """Say how a table is related to one that a frozen model was fitted on, and what to do about it."""
    for owner in (each for each in owners(roots) if each.origin is not None):
        # `.on` may have moved the model to a distribution with another unit.
        if any(read.draws.unit == draws.unit and owner in owners([call]) for call, read in _on_rows(roots)):
            owner.origin.add_unit(draws.unit, owner.name)
        found = [recognition(seen, table, draws, roots) for seen in owner.origin.marks]
        if any(found) or owner.origin.shares_rows(table, independent=draws.independent):
            fault, remedy = next(filter(None, found), ("shares rows with", FRESH_ROWS))
            return f"{fault} the one that the frozen model {owner.name!r} was fitted on", remedy
    return None


def frozen_assumptions(roots: Sequence[Node], rows: str) -> list[str]:
    """What a report on these `rows`, such as "held-out rows", rests on for each model that was fitted elsewhere."""
    models = dict.fromkeys(call.op.model for call, _ in _on_rows(roots) if isinstance(call.op, ops.Call))
    return [
        f"declared: The frozen model {model.name!r} was fitted and chosen without the {rows}. That was not checked."
        if model.origin is None
        else f"declared: The frozen model {model.name!r} was fitted and chosen on its stated training table alone. "
        f"The {rows} were checked against that."
        for model in models
    ]


def _on_rows(roots: Sequence[Node]) -> list[tuple[Node, ops.Rows]]:
    return [(call, read) for call in find(roots, ops.Call) if isinstance(read := call.args[0].op, ops.Rows)]

"""Gathering a certificate's `Evidence` from the rows that it was measured on."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cslmodel._atoms import Atom
from cslmodel._compiler.provenance import columns_in, units_of
from cslmodel._data.disclosure import FEWEST_ROWS, coarse
from cslmodel._data.hashing import table_sha256
from cslmodel._evaluation.evaluator import means_in
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._language.printing.text import describe

from .._claims.reading import Claim
from .._claims.subtraction import exposing, tells_of_few
from .._evidence import Breakdown, Evidence, Figure, HeldOutTable
from .._report import Report
from .decisions import decision_tables
from .measuring import MeasuredReader, Measurement

#: The most groups that are listed for one statistic or one key.
MOST_GROUPS = 100
_WIDEST = 200


def with_evidence(report: Report, claims: Sequence[Claim], label: Node | None = None) -> Report:
    """Add the figures behind these claims. `label` is the true outcome, if no constraint states it."""
    readers = [each for each in dict.fromkeys(c.reader for c in claims) if isinstance(each, MeasuredReader)]
    measurement = readers[0].measurement
    roots = [reader.root for reader in readers]
    counts = {mean: measurement.counts(mean) for mean in means_in(roots)}
    tables = list(decision_tables(measurement, roots, label, MOST_GROUPS))
    implied = {mean: rows for _, cells in tables for mean, rows in cells.items() if mean not in counts}
    exposed = exposing(implied | counts, {}) | set(filter(measurement.has_odd_row, counts))
    decisions = [
        table
        if exposed.isdisjoint(implied.keys() & cells.keys())
        else replace(table, tallies=tuple(replace(each, counts=()) for each in table.tallies))
        for table, cells in tables
    ]
    breakdowns = (_breakdown(reader, parts, exposed) for reader in readers if (parts := _parts(reader)))
    evidence = Evidence(
        tuple(_tables(measurement, [*roots, *filter(None, [label])])),
        tuple(breakdowns),
        tuple(decisions),
        tuple(reader.name for reader in readers if not exposed.isdisjoint(reader.means)),
    )
    return replace(report, _evidence=evidence)


def _tables(measurement: Measurement, roots: Sequence[Node]) -> Iterator[HeldOutTable]:
    for name, table in measurement.binding.tables.items():
        draws = measurement.declared[name]
        read = [each for each in columns_in(roots, table) if each != draws.unit]
        read += [] if draws.unit is None else [draws.unit]
        unit, units = None, len(table)
        if draws.unit is not None:
            unit, units = str(draws.unit), len(units_of(table, draws)[1])
        yield HeldOutTable(name, len(table), unit, units, table_sha256(table, read), len(read))


def _parts(reader: MeasuredReader) -> list[Node]:
    """The statistics that a constraint combines, each one number for a group; none if it is just one of them."""

    def is_arithmetic(each: Node) -> bool:
        return each.statistical and isinstance(each.op, Atom)

    leaves = walk([reader.root], lambda each: each.args if is_arithmetic(each) else ())
    leaves = [each for each in leaves if each.statistical and not is_arithmetic(each)]
    parts = dict.fromkeys(each.args[0] if isinstance(each.op, ops.AcrossGroups) else each for each in leaves)
    is_compound = len(parts) > 1 or list(parts) != leaves
    return [each for each in parts if is_compound and not reader.binding.shapes[each]]


def _breakdown(reader: MeasuredReader, parts: Sequence[Node], exposed: Collection[Node]) -> Breakdown:
    figures, omitted = [], 0
    for part in parts:
        means, text, found = means_in([part]), describe(part, _WIDEST), []
        counts = np.min(np.broadcast_arrays(*map(reader.measurement.counts, means)), axis=0)
        is_exposed = any(mean in exposed for mean in means) or tells_of_few(part, reader.measurement.counts)
        for index, (group, value) in enumerate(reader.estimates(part)):
            rows = int(counts[index] if part.keys else counts.min())
            shown = coarse(value) if is_exposed else value
            found.append(Figure(text, group, rows, None if 0 < rows < FEWEST_ROWS else shown))
        if len(found) > MOST_GROUPS:
            known = [each for each in found if each.value is not None and not math.isnan(each.value)]
            ranked, half = sorted(known, key=lambda each: each.value or 0), MOST_GROUPS // 2
            kept = ranked if len(ranked) <= MOST_GROUPS else ranked[:half] + ranked[-half:]
            found, omitted = kept, omitted + len(found) - len(kept)
        figures += found
    return Breakdown(reader.name, tuple(figures), omitted, reader.is_difference)

"""Fingerprints as files of format 1 hold them: sums of hashes, and a count sketch of the rows that occurred once."""

import math
import re
from dataclasses import dataclass

import numpy as np

from cslmodel._codecs import COUNT, NAME, TEXT, between, fields, listed, row

from .columns import Array, Name
from .filters import distinct_values, generous
from .hashing import CELL_BUDGET, MOST_COLUMNS, column_hashes, hash_rows, total
from .table import Table

_BUCKETS = 2048  # fixed by the format
# The sketch's count of shared rows is roughly normal. A table is refused once that count is this many standard
# deviations above the natural one, and is also this share of the smaller table.
_DEVIATIONS, _LEAST_SHARE = 6, 0.05


@dataclass(frozen=True)
class Sketch:
    rows: int
    # For each column: its name, its hashed cells, and the sum of its hashes or else short hashes of a few rows.
    hashed: tuple[tuple[Name, int, int, tuple[int, ...]], ...]
    total: int
    singles: int
    doubles: int
    sketch: tuple[int, ...]

    def matches(self, table: Table) -> bool:
        shared = [entry for entry in self.hashed if table.is_readable(entry[0])]
        if len(table) != self.rows or not shared:
            return False
        for name, cells, summed, probes in shared:
            hashes = column_hashes(table, name, cells)
            if not (np.isin(probes, (hashes >> 32).astype(int)).all() if probes else total(hashes) == summed):
                return False
        return len(shared) < len(self.hashed) or total(self._hashes(table)) == self.total

    def overlaps(self, table: Table) -> bool:
        if not self.sketch or not all(table.is_readable(n) for n, *_ in self.hashed):
            return False
        distinct = distinct_values(self._hashes(table))
        counts = np.bincount((distinct % (2 * _BUCKETS)).astype(np.intp), minlength=2 * _BUCKETS)
        repeated = float((counts[:_BUCKETS] - counts[_BUCKETS:]) @ np.array(self.sketch, float))
        natural = len(table) * 2 * generous(self.doubles) / self.rows
        variance = natural + (self.singles * len(distinct) + min(natural, self.singles) ** 2) / _BUCKETS
        noise = _DEVIATIONS * math.sqrt(variance) + 4
        return repeated - natural > max(noise, _LEAST_SHARE * min(self.rows, len(table)))

    def _hashes(self, table: Table) -> Array:
        return hash_rows(table, {name: cells for name, cells, _, probes in self.hashed if not probes})


_TOTAL = TEXT.where(re.compile("[0-9a-f]{16}").fullmatch, "it is no sum").converted(
    "{:016x}".format, lambda text: int(text, 16)
)
SKETCH = fields(
    columns=listed(NAME),
    rows=between(1, 2**53),
    hashed=listed(row(NAME, between(1, CELL_BUDGET), _TOTAL, listed(between(0, 2**32)))),
    total=_TOTAL,
    singles=COUNT,
    doubles=COUNT,
    sketch=listed(between(-(2**53), 2**53)),
).where(
    lambda saved: len(saved["sketch"]) in (0, _BUCKETS) and len(saved["hashed"]) <= MOST_COLUMNS,
    "it has the wrong size",
)

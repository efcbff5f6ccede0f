"""Fingerprints as files of format 1 hold them: sums of hashes, and a count sketch of the rows that occurred once."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import Array, Name
from .features.kinds import expect, is_list_of
from .filters import distinct_values, generous
from .hashing import CELL_BUDGET, MOST_COLUMNS, column_hashes, hash_rows, total
from .table import Table

_BUCKETS = 2048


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
        return repeated - natural > max(6 * math.sqrt(variance) + 4, 0.05 * min(self.rows, len(table)))

    def to_json(self) -> dict[str, Any]:
        return {
            "hashed": [[name, cells, f"{summed:016x}", list(p)] for name, cells, summed, p in self.hashed],
            "total": f"{self.total:016x}",
            "singles": self.singles,
            "doubles": self.doubles,
            "sketch": list(self.sketch),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Sketch":
        """Read the fields beside `columns` and `rows`, which the caller has checked."""
        rows = saved["rows"]
        singles, doubles = integers([saved.get("singles"), saved.get("doubles")], "singles", 0, rows)
        sketch = integers(saved.get("sketch"), "sketch", -rows, rows)
        check(len(sketch) in (0, _BUCKETS), "sketch")
        check(is_list_of(saved.get("hashed"), list) and len(saved["hashed"]) <= MOST_COLUMNS, "hashed")
        hashed = []
        for entry in saved["hashed"]:
            check(len(entry) == 4 and type(entry[0]) in (str, int) and entry[0] in saved["columns"], "hashed")
            (cells,) = integers([entry[1]], "hashed", 1, CELL_BUDGET)
            hashed.append((entry[0], cells, _total(entry[2]), integers(entry[3], "hashed", 0, 2**32)))
        return cls(rows, tuple(hashed), _total(saved.get("total")), singles, doubles, sketch)

    def _hashes(self, table: Table) -> Array:
        return hash_rows(table, {name: cells for name, cells, _, probes in self.hashed if not probes})


def check(condition: bool, field: str) -> None:
    expect(condition, "fingerprint", f"its field {field!r} is missing or malformed")


def integers(values: Any, field: str, low: int, high: int) -> tuple[int, ...]:
    check(is_list_of(values, int) and all(low <= value <= high for value in values), field)
    return tuple(values)


def _total(text: Any) -> int:
    check(isinstance(text, str) and len(text) == 16 and set(text) <= set("0123456789abcdef"), "total")
    return int(text, 16)

"""Recognising the rows that a model was trained on, without keeping them."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .checksums import Checksum, checksum
from .columns import Array, Name
from .features.kinds import is_list_of
from .filters import Filter, distinct_values
from .fingerprints_format_1 import Sketch, check, integers
from .hashing import CELL_BUDGET, MOST_COLUMNS, chosen_cells, column_hashes, hash_rows
from .identifiers import unit_hashes
from .overlap import Part, Seen, remember_rows
from .table import Table

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


@dataclass(frozen=True)
class Fingerprint:
    """Checksums and coarse filters, which depend neither on the order of columns nor on how they are stored.

    >>> from cslmodel._data import as_table
    >>> train = as_table({"x": np.arange(500) ** 0.5, "y": ["a", "b"] * 250})
    >>> mark = fingerprint(train, ["x", "y"], features=["x"])
    >>> mark.matches(train.take(slice(None, None, -1))), mark.overlaps(as_table({"x": np.arange(60) ** 0.5}))
    (True, True)
    """

    columns: tuple[Name, ...]
    rows: int
    hashed: tuple[tuple[Name, int, Checksum], ...] = ()  # each column, its hashed cells and their checksum
    whole: Checksum | None = None  # of those columns together
    seen: tuple[Seen, ...] = ()
    unit: Name | None = None
    units: Filter | None = None
    exact_units: Array | None = field(default=None, compare=False, repr=False)  # never saved
    format_1: Sketch | None = None  # what an older file holds instead

    def matches(self, table: Table, *, by_chance: bool = False) -> bool:
        """Whether the table has the same rows, on those of the hashed columns that it has.

        Two samples of a few discrete columns can have equal counts. Those match only if their rows are in one
        order too, or if `by_chance` is set, by a caller who expects the training table.
        """
        if self.format_1:
            return self.format_1.matches(table)
        shared = [entry for entry in self.hashed if table.is_readable(entry[0])]
        if len(table) != self.rows or not shared:
            return False
        pairs = [(kept, checksum(column_hashes(table, name, cells))) for name, cells, kept in shared]
        if self.whole and len(shared) == len(self.hashed):
            pairs.append((self.whole, checksum(hash_rows(table, {name: cells for name, cells, _ in shared}))))
        if any(kept.unordered != found.unordered for kept, found in pairs):
            return False
        return by_chance or _is_proved(pairs)

    def overlaps(self, table: Table, *, independent: bool = False) -> bool:
        """Whether the table has far more of these rows than a fresh sample would. False does not mean none.

        With `independent`, copies in the training table are taken for chance, which a fresh sample shares.
        """
        if self.format_1:
            return self.format_1.overlaps(table)
        return any(seen.overlaps(table, independent=independent) for seen in self.seen)

    def shares_units(self, table: Table, unit: Name) -> bool:
        """Whether the column `unit` has units that training had: any at all or, once saved, many."""
        if self.units is None or unit not in table.names:
            return False
        units = _units(table, unit)
        if self.exact_units is None:
            return self.units.holds_many(units, natural=0)
        return bool(np.isin(units, self.exact_units, assume_unique=True).any())

    def to_json(self) -> dict[str, Any]:
        common = {"columns": list(self.columns), "rows": self.rows}
        if self.format_1:
            return common | self.format_1.to_json()
        return common | {
            "checksums": [[name, cells, list(sums)] for name, cells, sums in self.hashed],
            "whole": list(self.whole or ()),
            "filters": [
                [list(map(list, seen.view)), _text(seen.filter), seen.natural, seen.natural_if_independent]
                for seen in self.seen
            ],
            "units": [[self.unit, _text(self.units)]] if self.units else [],
        }

    @classmethod
    def from_json(cls, saved: Any) -> "Fingerprint":
        check(isinstance(saved, dict) and is_list_of(saved.get("columns"), str, int), "columns")
        columns = tuple(saved["columns"])
        (rows,) = integers([saved.get("rows")], "rows", 1, 2**53)
        if "sketch" in saved:
            return cls(columns, rows, format_1=Sketch.from_json(saved))
        hashed = tuple(
            (*_column(name, cells, columns, "checksums"), _checksum(sums))
            for name, cells, sums in _entries(saved.get("checksums"), 3, "checksums")
        )
        seen = tuple(_seen(entry, columns) for entry in _entries(saved.get("filters"), 4, "filters"))
        unit, units = None, None
        for unit, text in _entries(saved.get("units"), 2, "units"):
            check(type(unit) in (str, int), "units")
            units = _filter(text, "units")
        return cls(columns, rows, hashed, _checksum(saved.get("whole")), seen, unit, units)


def fingerprint(
    table: Table, columns: Iterable[Name], *, features: Iterable[Name] = (), unit: Name | None = None
) -> Fingerprint:
    """Take the fingerprint of the columns that training read, of which `features` are the models' inputs."""
    inputs = sorted(set(features), key=str)
    names = sorted({*columns, *inputs}, key=str)
    table.require(names if unit is None else [*names, unit])

    def take() -> Fingerprint:
        cells = chosen_cells(table, names)
        hashed = tuple(
            (name, count, checksum(column_hashes(table, name, count))) for name, count in cells.items()
        )
        whole, seen = checksum(hash_rows(table, cells)), remember_rows(table, names, inputs, unit)
        if unit is None:
            return Fingerprint(tuple(names), len(table), hashed, whole, seen)
        units = _units(table, unit)
        return Fingerprint(tuple(names), len(table), hashed, whole, seen, unit, Filter.of(units), units)

    return table.remember(("fingerprint of", tuple(names), tuple(inputs), unit), take)


def _is_proved(pairs: list[tuple[Checksum, Checksum]]) -> bool:
    """Whether checksums with equal unordered sums agree by more than chance."""
    in_order = [kept.ordered == found.ordered for kept, found in pairs if kept.ordered is not None]
    return any(kept.is_telling for kept, _ in pairs) or (bool(in_order) and all(in_order))


def _units(table: Table, unit: Name) -> Array:
    hashes = distinct_values(unit_hashes(table, unit))
    return hashes[hashes != 0]


def _text(kept: Filter) -> str:
    return base64.b64encode(kept.bits).decode()


def _filter(text: Any, where: str) -> Filter:
    check(isinstance(text, str) and len(text) % 4 == 0 and bool(_BASE64.fullmatch(text)), where)
    return Filter(base64.b64decode(text))


def _entries(saved: Any, length: int, where: str) -> list[list[Any]]:
    check(is_list_of(saved, list) and len(saved) <= MOST_COLUMNS, where)
    check(all(len(entry) == length for entry in saved), where)
    return list(saved)


def _column(name: Any, cells: Any, columns: tuple[Name, ...], where: str) -> tuple[Name, int]:
    check(type(name) in (str, int) and name in columns, where)
    return name, integers([cells], where, 1, CELL_BUDGET)[0]


def _checksum(saved: Any) -> Checksum:
    check(isinstance(saved, list) and len(saved) == 3 and type(saved[1]) is bool, "checksums")
    integers([saved[0], 0 if saved[2] is None else saved[2]], "checksums", 0, 2**32)
    return Checksum(*saved)


def _seen(entry: list[Any], columns: tuple[Name, ...]) -> Seen:
    parts, text, *chances = entry
    check(is_list_of(chances, float, int) and all(0 < chance <= 1 for chance in chances), "filters")
    view = []
    for name, cells, decimals in _entries(parts, 3, "filters"):
        integers([0 if decimals is None else decimals], "filters", -30, 30)
        view.append(Part(*_column(name, cells, columns, "filters"), decimals))
    return Seen(tuple(view), _filter(text, "filters"), *chances)

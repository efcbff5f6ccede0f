"""Recognising the rows that a model was trained on, without keeping them."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cslmodel._codecs import (
    COUNT,
    FINITE,
    FLAG,
    NAME,
    SIZE,
    TEXT,
    Codec,
    Context,
    between,
    fields,
    listed,
    optional,
    row,
    typed,
)

from .checksums import Checksum, checksum
from .columns import Array, Name
from .filters import Filter, distinct_values
from .fingerprints_format_1 import SKETCH, Sketch
from .hashing import MOST_COLUMNS, chosen_cells, column_hashes, hash_rows
from .identifiers import is_roster, unit_hashes
from .overlap import MOST_DECIMALS, Part, Seen, remember_rows
from .table import Table
from .tallies import MOST_BUCKETS, is_too_alike, tally, telling_columns

_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")
#: Where a smaller share of the rows differ, too few occur once for the filters to know them again.
_DISTINCT_SHARE = 0.6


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
    tallied: tuple[int, ...] = ()  # the rows in each bucket, where they repeat by nature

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
        if any(seen.overlaps(table, independent=independent) for seen in self.seen):
            return True
        cells = {name: count for name, count, _ in self.hashed}
        if independent or not (self.tallied and all(map(table.is_readable, cells))):
            return False
        return is_too_alike(self.tallied, hash_rows(table, cells))

    def shares_units(self, table: Table, unit: Name) -> bool:
        """Whether the column `unit` has units that training had: any at all or, once saved, many."""
        if self.units is None or unit not in table.all_names:
            return False
        units = _units(table, unit)
        if self.exact_units is None:
            return self.units.holds_many(units, natural=0)
        return bool(np.isin(units, self.exact_units, assume_unique=True).any())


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
        hashes = hash_rows(table, cells)
        mark = Fingerprint(
            tuple(names), len(table), hashed, checksum(hashes), remember_rows(table, names, inputs, unit)
        )
        if len(distinct_values(hashes)) < _DISTINCT_SHARE * len(table):
            wider = [*cells, *telling_columns(table, names)]
            finer = remember_rows(table, names, wider, unit)[-1:] if len(wider) > len(cells) else ()
            mark = replace(mark, seen=(*mark.seen, *finer), tallied=tally(table, cells, hashes))
        if unit is None:
            return mark
        units = _units(table, unit)
        return replace(mark, unit=unit, units=Filter.of(units), exact_units=units)

    return table.remember(("fingerprint of", tuple(names), tuple(inputs), unit), take)


def rosters(table: Table, names: Iterable[Name]) -> list[Fingerprint]:
    """Mark each of these columns that names people. Two months' tables can share them, with no repeat in either."""
    return [
        Fingerprint((), len(table), unit=name, units=Filter.of(_units(table, name)))
        for name in names
        if is_roster(table, name)
    ]


def _is_proved(pairs: list[tuple[Checksum, Checksum]]) -> bool:
    """Whether checksums with equal unordered sums agree by more than chance."""
    in_order = [kept.ordered == found.ordered for kept, found in pairs if kept.ordered is not None]
    return any(kept.is_telling for kept, _ in pairs) or (bool(in_order) and all(in_order))


def _units(table: Table, unit: Name) -> Array:
    hashes = distinct_values(unit_hashes(table, unit))
    return hashes[hashes != 0]


def _fits(mark: Fingerprint) -> bool:
    entries: list[tuple[Any, ...]] = [*mark.hashed, *(mark.format_1.hashed if mark.format_1 else ())]
    is_small = max(len(mark.hashed), len(mark.seen), *(len(seen.view) for seen in mark.seen)) <= MOST_COLUMNS
    return (
        is_small
        and bool(mark.whole or not mark.hashed)
        and {entry[0] for entry in entries} <= set(mark.columns)
    )


def _as_fields(mark: Fingerprint) -> dict[str, Any]:
    units = [(mark.unit, mark.units)] if mark.units else []
    return vars(mark) | {"checksums": mark.hashed, "filters": mark.seen, "units": units}


def _as_fingerprint(saved: dict[str, Any]) -> Fingerprint:
    kept = (saved[name] for name in ("columns", "rows", "checksums", "whole", "filters"))
    mark = Fingerprint(*kept, *(saved["units"][0] if saved["units"] else ()))
    return replace(mark, tallied=saved["tallied"])


def _write(mark: Fingerprint, context: Context) -> Any:
    if mark.format_1:
        return SKETCH.write(vars(mark.format_1) | {"columns": mark.columns}, context)
    return _CURRENT.write(mark, context)


def _read(saved: Any, context: Context) -> Fingerprint:
    if "sketch" not in typed(saved, dict):
        return _CURRENT.read(saved, context)
    found = SKETCH.read(saved, context)
    return Fingerprint(found.pop("columns"), found["rows"], format_1=Sketch(**found))


_CHANCE = FINITE.where(lambda chance: 0 < chance <= 1, "it is no probability")
_CHECKSUM = row(between(0, 2**32), FLAG, optional(between(0, 2**32))).converted(tuple, Checksum._make)
_FILTER = TEXT.where(
    lambda text: len(text) % 4 == 0 and _BASE64.fullmatch(text), "it is not base64"
).converted(lambda kept: base64.b64encode(kept.bits).decode(), lambda text: Filter(base64.b64decode(text)))
_PART = row(NAME, SIZE, optional(between(-MOST_DECIMALS, MOST_DECIMALS))).converted(tuple, Part._make)
_SEEN = row(listed(_PART), _FILTER, _CHANCE, _CHANCE).converted(
    lambda seen: vars(seen).values(), lambda saved: Seen(*saved)
)
_CURRENT = fields(
    columns=listed(NAME),
    rows=between(1, 2**53),
    checksums=listed(row(NAME, SIZE, _CHECKSUM)),
    whole=optional(_CHECKSUM),
    filters=listed(_SEEN),
    units=listed(row(NAME, _FILTER)),
    tallied=listed(COUNT)
    .where(lambda counts: len(counts) <= MOST_BUCKETS and (any(counts) or not counts), "it is no tally")
    .omitting(()),
).converted(_as_fields, _as_fingerprint)
FINGERPRINT = Codec(_write, _read).where(_fits, "it has too many columns, or one that it does not list")

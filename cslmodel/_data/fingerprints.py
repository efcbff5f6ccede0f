"""Recognising the rows that a model was trained on, without keeping them."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cslmodel._errors import DataError

from .arrays import chunks
from .columns import Array, Levels, Name, Stored
from .features.kinds import expect, is_list_of
from .spelling import tidy
from .table import Table

# Saved solutions hold fingerprints, so the hash functions below are part of the file format.
_CELL_BUDGET = 1 << 22  # cells hashed in all, beyond the few that every row gets
_FEWEST_CELLS, _MOST_COLUMNS = 8, 64
_PROBES = 32
_BUCKETS = 2048
_CHUNK = 1 << 15


@dataclass(frozen=True)
class _Hashed:
    """What is kept of one column."""

    name: Name
    cells: int  # how many of a row's cells are hashed
    total: int  # the sum of its rows' hashes, or 0 for a probed column
    probes: tuple[int, ...] = ()  # for arrays left on disk, short hashes of a few rows instead


@dataclass(frozen=True)
class Fingerprint:
    """Sums of hashes, which depend on neither the order of rows and columns nor how they are stored.

    >>> from cslmodel._data import as_table
    >>> mark = fingerprint(as_table({"x": [1, 2, 3], "y": ["a", "b", "b"]}), ["x", "y"])
    >>> mark.matches(as_table({"y": ["b", "b", "a"], "x": [3.0, 2.0, 1.0]}))
    True
    >>> mark.matches(as_table({"x": [1, 2, 3], "y": ["b", "b", "a"]}))
    False
    """

    columns: tuple[Name, ...]
    rows: int
    hashed: tuple[_Hashed, ...]
    total: int  # the sum of the hashes of whole rows
    singles: int  # how many distinct rows occur once
    doubles: int  # and how many twice
    sketch: tuple[int, ...]  # a count sketch of those that occur once; empty if there is none

    def matches(self, table: Table) -> bool:
        """Whether the table has the same rows, on those of the hashed columns that it has.

        Few discrete columns can agree by chance: two samples of one size often have equally many ones. That
        counts as a match, since refusing fresh rows is safe and certifying on training rows is not.
        """
        shared = self._shared(table)
        if len(table) != self.rows or not shared:
            return False
        summed = [column for column in shared if not column.probes]
        totals, joint = _sums(table, ((column.name, column.cells) for column in summed))
        if totals != [column.total for column in summed]:
            return False
        if len(shared) == len(self.hashed) and _total(joint) != self.total:
            return False
        return all(
            np.isin(column.probes, _short(_column_hashes(table, column.name, column.cells))).all()
            for column in shared
            if column.probes
        )

    def overlaps(self, table: Table) -> bool:
        """Whether the table repeats far more of the fingerprinted rows than a fresh sample would.

        Only rows that occurred once are counted. By the Good-Turing estimate, a fresh row from the same
        population equals one of them with probability 2 * doubles / rows, so rows that repeat by nature raise
        no alarm. The count is the inner product of two count sketches. False does not mean disjoint.
        """
        if not self.sketch or len(self._shared(table)) < len(self.hashed):
            return False
        _, joint = _sums(table, ((column.name, column.cells) for column in self.hashed))
        distinct, _ = np.unique(joint, return_counts=True)  # with counts it sorts, which is the faster way
        repeated = float(_sketch(distinct) @ np.array(self.sketch, float))
        natural = _natural_repeats(self.rows, self.doubles, len(table))
        noise = (self.singles * len(distinct) + min(natural, self.singles) ** 2) / _BUCKETS
        return _is_clear(repeated - natural, natural + noise, min(self.rows, len(table)))

    def to_json(self) -> dict[str, Any]:
        # Totals are text because many JSON readers round integers beyond 2**53.
        return {
            "columns": list(self.columns),
            "rows": self.rows,
            "hashed": [[c.name, c.cells, f"{c.total:016x}", list(c.probes)] for c in self.hashed],
            "total": f"{self.total:016x}",
            "singles": self.singles,
            "doubles": self.doubles,
            "sketch": list(self.sketch),
        }

    @classmethod
    def from_json(cls, saved: Any) -> "Fingerprint":
        def check(condition: bool, field: str) -> None:
            expect(condition, "fingerprint", f"its field {field!r} is missing or malformed")

        def integers(values: Any, field: str, low: int, high: int) -> tuple[int, ...]:
            check(is_list_of(values, int) and all(low <= value <= high for value in values), field)
            return tuple(values)

        def total(text: Any) -> int:
            check(isinstance(text, str) and len(text) == 16 and set(text) <= set("0123456789abcdef"), "total")
            return int(text, 16)

        check(isinstance(saved, dict) and is_list_of(saved.get("columns"), str, int), "columns")
        (rows,) = integers([saved.get("rows")], "rows", 1, 2**53)
        singles, doubles = integers([saved.get("singles"), saved.get("doubles")], "singles", 0, rows)
        sketch = integers(saved.get("sketch"), "sketch", -rows, rows)
        check(len(sketch) in (0, _BUCKETS), "sketch")
        check(is_list_of(saved.get("hashed"), list) and len(saved["hashed"]) <= _MOST_COLUMNS, "hashed")
        hashed = []
        for entry in saved["hashed"]:
            check(len(entry) == 4 and type(entry[0]) in (str, int) and entry[0] in saved["columns"], "hashed")
            (cells,) = integers([entry[1]], "hashed", 1, _CELL_BUDGET)
            hashed.append(_Hashed(entry[0], cells, total(entry[2]), integers(entry[3], "hashed", 0, 2**32)))
        return cls(
            tuple(saved["columns"]), rows, tuple(hashed), total(saved.get("total")), singles, doubles, sketch
        )

    def _shared(self, table: Table) -> list[_Hashed]:
        names = set(table.names)
        return [column for column in self.hashed if column.name in names and _is_readable(table, column.name)]


def fingerprint(table: Table, columns: Iterable[Name]) -> Fingerprint:
    """Hash these columns of a table; of a large one, an evenly spread subset of them and of their cells."""
    names = sorted(set(columns), key=str)
    table.require(names)
    rows = len(table)
    budget = max(_FEWEST_CELLS, _CELL_BUDGET // max(1, rows))
    readable = [name for name in names if _is_readable(table, name)]
    chosen = [readable[index] for index in _spread(len(readable), min(budget, _MOST_COLUMNS))]
    widths = {name: math.prod(table.shape(name)) for name in chosen}
    allowance = max(_FEWEST_CELLS, budget // max(1, sum(width > 1 for width in widths.values())))
    cells = {name: max(1, min(width, allowance)) for name, width in widths.items()}
    probed = [name for name in chosen if isinstance(table.column(name), Stored)]
    summed = [name for name in chosen if name not in probed]

    totals, joint = _sums(table, ((name, cells[name]) for name in summed))
    hashed = [_Hashed(name, cells[name], total) for name, total in zip(summed, totals, strict=True)]
    sample = table.take(_spread(rows, _PROBES))
    for name in probed:
        probes = _short(_column_hashes(sample, name, cells[name]))
        hashed.append(_Hashed(name, cells[name], 0, tuple(sorted(probes.tolist()))))

    distinct, counts = np.unique(joint, return_counts=True)
    singles, doubles = distinct[counts == 1], int(np.sum(counts == 2))
    # Rows that agree outside a probed column may be different rows, so they are not sketched.
    sketch = () if probed or len(singles) < 20 else tuple(_sketch(singles).astype(int).tolist())
    return Fingerprint(tuple(names), rows, tuple(hashed), _total(joint), len(singles), doubles, sketch)


def share_rows(first: Table, second: Table, columns: Iterable[Name]) -> bool:
    """As `Fingerprint.overlaps`, on those of the columns that both have. With both at hand the count is exact."""
    names = [
        name for name in columns if all(name in t.names and _is_readable(t, name) for t in (first, second))
    ]
    if not names or any(first.shape(name) != second.shape(name) for name in names):
        return False
    hashed = [(name, _MOST_COLUMNS) for name in names]
    distinct, counts = np.unique(_sums(first, hashed)[1], return_counts=True)
    repeated = np.isin(distinct[counts == 1], _sums(second, hashed)[1]).sum()
    natural = _natural_repeats(len(first), int(np.sum(counts == 2)), len(second))
    return _is_clear(repeated - natural, natural, min(len(first), len(second)))


def _natural_repeats(rows: int, doubles: int, fresh: int) -> float:
    """A generous count of the `fresh` rows that would equal a row which occurred once."""
    return fresh * 2 * (doubles + 4 * math.sqrt(doubles) + 4) / rows


def _is_clear(excess: float, variance: float, rows: int) -> bool:
    return bool(excess > max(6 * math.sqrt(variance) + 4, 0.05 * rows))


def _is_readable(table: Table, name: Name) -> bool:
    try:
        table.column(name)
    except DataError:
        return False
    return True


def _spread(count: int, most: int) -> Array:
    """Up to `most` of `count` positions. Golden-ratio steps do not fall into line with an image's border."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(1, most + 1) * 0.6180339887498949 % 1 * count).astype(np.intp))


def _column_hashes(table: Table, name: Name, cells: int) -> Array:
    """A 64-bit hash of each row's value, different in each column."""
    salt = np.uint64(_text_hash(str(name)))
    column = table.column(name)
    if isinstance(column, Levels):
        if column.is_text:
            keys = np.array([*(_text_hash(tidy(str(level))) for level in column.levels), 0], np.uint64)
        else:
            keys = _bits(np.array([*column.levels, np.nan], float))
        return _mix(keys + salt).take(table.select(column.codes))
    width = math.prod(table.shape(name))
    places = _spread(width, cells)
    multipliers = _mix(places.astype(np.uint64)) | np.uint64(1)  # 1 for the first cell, as for a scalar
    hashes = np.empty(len(table), np.uint64)
    done = 0
    for piece in table.pieces() if isinstance(column, Stored) else [table]:
        values = piece.unchecked(name).reshape(len(piece), width)
        for rows in chunks(len(piece), len(places), _CHUNK):
            keys = _bits(values[rows, 0]) if width == 1 else _bits(values[rows, places]) @ multipliers
            hashes[done:][rows] = _mix(keys + salt)
        done += len(piece)
    return hashes


def _sums(table: Table, hashed: Iterable[tuple[Name, int]]) -> tuple[list[int], Array]:
    """The sum of each column's hashes, and a hash of each whole row."""
    totals, joint = [], np.zeros(len(table), np.uint64)
    for name, cells in hashed:
        hashes = _column_hashes(table, name, cells)
        totals.append(_total(hashes))
        joint += hashes
    for rows in chunks(len(joint), 1, _CHUNK):
        joint[rows] = _mix(joint[rows])
    return totals, joint


def _bits(values: Array) -> Array:
    """Numbers rounded to float32, so that a cast or a trip through a text file changes no hash."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    rounded += np.float32(0)  # turns -0.0 into 0.0
    return rounded.view(np.uint32).astype(np.uint64)


def _mix(keys: Array) -> Array:
    """The finaliser of SplitMix64: a bijection under which each input bit changes about half the output."""
    keys = keys ^ (keys >> np.uint64(30))
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


def _text_hash(text: str) -> int:
    return int.from_bytes(
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little"
    )


def _total(hashes: Array) -> int:
    return int(hashes.sum(dtype=np.uint64))


def _short(hashes: Array) -> Array:
    return (hashes >> np.uint64(32)).astype(np.int64)


def _sketch(hashes: Array) -> Array:
    """Each hash adds +1 or -1 to one bucket. A row leaves 12 bits at most, mixed with those of other rows."""
    counts = np.bincount((hashes & np.uint64(2 * _BUCKETS - 1)).astype(np.intp), minlength=2 * _BUCKETS)
    return (counts[:_BUCKETS] - counts[_BUCKETS:]).astype(float)

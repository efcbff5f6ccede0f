"""Hashes of cells and rows that depend on neither the container nor how a number is stored.

Saved solutions hold what is made of them, so these functions are part of the file format.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .arrays import chunks
from .columns import Array, Levels, Name, Sparse, Stored
from .spelling import tidy
from .table import Table

CELL_BUDGET = 1 << 22  # cells hashed in all, beyond the few that every row gets
FEWEST_CELLS, MOST_COLUMNS = 8, 64  # eight cells nearly always tell rows apart; more only cost time
_CHUNK = 1 << 15  # cells: the temporaries of `mix` stay in the processor's cache


def chosen_cells(table: Table, names: Iterable[Name]) -> dict[Name, int]:
    """Choose the columns to hash, and how many cells of each: of a large table, an evenly spread subset."""
    budget = max(FEWEST_CELLS, CELL_BUDGET // max(1, len(table)))
    readable = [name for name in sorted(set(names), key=str) if table.is_readable(name)]
    chosen = [readable[index] for index in spread(len(readable), min(budget, MOST_COLUMNS))]
    widths = {name: _width(table, name) for name in chosen}
    allowance = max(FEWEST_CELLS, budget // max(1, sum(width > 1 for width in widths.values())))
    # Any few cells of a sparse row are nearly all zeros, and all of them cost only those that are stored.
    return {
        name: max(1, width if table.is_sparse(name) else min(width, allowance))
        for name, width in widths.items()
    }


def spread(count: int, most: int) -> Array:
    """Pick up to `most` of `count` positions. Golden-ratio steps do not fall into line with an image's border."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(1, most + 1) * 0.6180339887498949 % 1 * count).astype(np.intp))


def cell_values(table: Table, name: Name, cells: int) -> Array:
    """Read up to `cells` numbers of each row, as a matrix. An array on disk is read once, in pieces."""
    if table.is_collated(name):
        return table.signatures(name)[:, None]
    width = _width(table, name)

    def read(piece: Table) -> Array:
        values = piece.unchecked(name).reshape(len(piece), width)
        return values if width <= cells else values[:, spread(width, cells)]

    if isinstance(column := table.column(name), Sparse):
        return table.select(column.matrix)[:, spread(width, cells)].toarray()
    if not isinstance(column, Stored):
        return read(table)
    return table.remember(("cells", name, cells), lambda: np.concatenate([read(p) for p in table.pieces()]))


def column_hashes(table: Table, name: Name, cells: int) -> Array:
    """Hash each row's value to 64 bits, differently in each column."""
    return table.remember(("hashes", name, cells), lambda: _column_hashes(table, name, cells))


def number_hashes(name: Name, values: Array, places: Array) -> Array:
    """Hash each row of a matrix, whose columns are the cells at these places."""
    salt = np.uint64(text_hash(str(name)))
    multipliers = _multipliers(places)
    hashes = np.empty(len(values), np.uint64)
    for rows in chunks(len(values), len(places), _CHUNK):
        bits = _bits(values[rows])
        hashes[rows] = mix((bits[:, 0] * multipliers if len(places) == 1 else bits @ multipliers) + salt)
    return hashes


def row_hashes(rows: int, columns: Iterable[Array]) -> Array:
    """Join the hashes of some columns into one for each row."""
    joint = np.zeros(rows, np.uint64)
    for hashes in columns:
        joint += hashes
    for part in chunks(rows, 1, _CHUNK):
        joint[part] = mix(joint[part])
    return joint


def hash_rows(table: Table, cells: dict[Name, int]) -> Array:
    """Hash each row on these columns, with so many cells of each."""
    columns = (column_hashes(table, name, count) for name, count in cells.items())
    return table.remember(("row hashes", *cells.items()), lambda: row_hashes(len(table), columns))


def digest(table: Table, columns: Iterable[Name]) -> int:
    """Hash a table to 64 bits, whatever the order of its rows and columns."""
    return total(hash_rows(table, chosen_cells(table, columns)))


def table_sha256(table: Table, columns: Iterable[Name]) -> str:
    """Hash every row on all these columns, in any order and from any container. Of a long array, some cells count."""

    def hashes(name: Name) -> Array:
        if table.is_readable(name):
            width = _width(table, name)
            return _column_hashes(table, name, width if table.is_sparse(name) else min(width, MOST_COLUMNS))
        printed = table.printed(name)
        return mix(_level_keys(printed) + np.uint64(text_hash(str(name)))).take(table.select(printed.codes))

    return hashlib.sha256(
        np.sort(row_hashes(len(table), map(hashes, columns))).astype("<u8").tobytes()
    ).hexdigest()


def mix(keys: Array) -> Array:
    """Apply the finaliser of SplitMix64: a bijection under which each input bit changes half the output."""
    keys = keys ^ (keys >> np.uint64(30))
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


def text_hash(text: str) -> int:
    return int.from_bytes(
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little"
    )


def total(hashes: Array) -> int:
    return int(hashes.sum(dtype=np.uint64))


def _width(table: Table, name: Name) -> int:
    return 1 if table.is_collated(name) else math.prod(table.shape(name))


def _column_hashes(table: Table, name: Name, cells: int) -> Array:
    column = table.column(name)
    if not isinstance(column, Levels):
        places = spread(_width(table, name), cells)
        if isinstance(column, Sparse):
            return _sparse_hashes(name, table.select(column.matrix), places)
        return number_hashes(name, cell_values(table, name, cells), places)
    keys = table.root.remember(("level hashes", name), lambda: _level_keys(column))
    return mix(keys + np.uint64(text_hash(str(name)))).take(table.select(column.codes))


def _sparse_hashes(name: Name, matrix: Any, places: Array) -> Array:
    """Give what `number_hashes` would of the dense rows, to which a zero adds nothing."""
    matrix = matrix if len(places) == matrix.shape[1] else matrix[:, places]
    terms = _bits(matrix.data) * _multipliers(places)[matrix.indices]
    sums = np.r_[np.zeros(1, np.uint64), np.cumsum(terms)]
    return mix(np.diff(sums[matrix.indptr]) + np.uint64(text_hash(str(name))))


def _multipliers(places: Array) -> Array:
    return mix(places.astype(np.uint64)) | np.uint64(1)  # 1 for the first cell, as for a scalar


def _level_keys(column: Levels) -> Array:
    if column.is_text:  # a hole hashes as among numbers, since a column of nothing else is read as numbers
        texts = [text_hash(tidy(str(level))) for level in column.levels]
        return np.r_[np.array(texts, np.uint64), _bits(np.array([np.nan]))]
    return _bits(np.array([*column.levels, np.nan], float))


def _bits(values: Array) -> Array:
    """Round numbers to float32, so that a cast or a trip through a text file changes no hash."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    rounded += np.float32(0)  # turns -0.0 into 0.0
    rounded[np.isnan(rounded)] = np.nan  # whatever its sign
    return rounded.view(np.uint32).astype(np.uint64)

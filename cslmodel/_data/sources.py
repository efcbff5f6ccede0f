"""Where a table's rows come from: containers of columns, and map-style data sets of rows."""

import copy
import math
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cslmodel._errors import DataError, kind_of, listing

from .columns import (
    Array,
    Column,
    Levels,
    Name,
    Sparse,
    Stored,
    as_array,
    as_sparse,
    is_instance,
    is_sparse,
    parse,
    plain,
    stack,
    usual_dtype,
)
from .matching import merged
from .records import ReadAhead, fetch, is_collated

_ACCEPTED = (
    "a pandas or Polars data frame, an Arrow table, a dict of columns, or a map-style data set of dicts"
)


class Source:
    """All the rows of one table, with what is known about them so far. Slices of the table share it."""

    def __init__(
        self, data: Any, names: Iterable[Any], length: int, lazy: bool = False, indexes: Iterable[Name] = ()
    ) -> None:
        self.data = data
        self.names = _checked_names(names)
        self.all_names = (*self.names, *indexes)
        self.name_set = frozenset(self.all_names)
        self.length = length
        self.lazy = lazy
        self.complete: set[Name] = set()  # columns found to have no missing or infinite value
        self.memo: dict[Hashable, Any] = {}
        self.parsed: dict[Name, Column] = {}
        self.written: dict[Name, Levels] = {}  # each column of plain text, before its spellings are merged
        self.numbers: Sequence[int] | Array = range(length)  # of the rows, in the table that the user gave
        if not self.names or not length:
            raise _empty("rows" if self.names else "columns")

    def column(self, name: Name) -> Column:
        if name not in self.parsed:
            column = self._parse(name)
            if isinstance(column, Levels) and not (column.declared or column.are_dates):
                self.written[name], column = column, merged(column)
            self.parsed[name] = column
        return self.parsed[name]

    def with_columns(self, columns: Mapping[Name, Levels]) -> "Source":
        """Copy the source, with these columns in place of its own."""
        other = copy.copy(self)
        other.parsed, other.memo = {**self.parsed, **columns}, {}
        return other

    def subset(self, rows: Array) -> "Source":
        """Copy some rows, in their own container and types. Messages go on numbering them as before."""
        other = open_source(_rows_of(self.data, rows))
        other.names, other.numbers = self.names, rows
        return other

    def cells(self, name: Name, rows: slice) -> Sequence[Any] | Array:
        """Fetch some values of a column, unparsed. Arrays of numbers are not read."""
        values = self.data[name]
        if len(getattr(values, "shape", ())) > 1:
            return [None] * len(range(self.length)[rows])
        if isinstance(values, list | tuple | range):
            return values[rows]
        if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
            return list(values[rows].to_pylist())
        return as_array(getattr(values, "iloc", values)[rows])

    def looks_numeric(self, name: Name) -> bool:
        """Whether the container's own type for a column is a number. Nothing is parsed."""
        return bool(
            re.match(r"(torch\.)?(u?int|float|bool)", str(getattr(self.data[name], "dtype", "")).lower())
        )

    def row_cells(self) -> int:
        """How many numbers a row has outside memory."""
        return sum(math.prod(values.shape[1:]) for values in self.data.values() if _is_mapped(values))

    def read(self, name: Name, rows: slice | Array, batch: dict[Hashable, Any]) -> Array:
        """Read some rows of a `Stored` column. `batch` lasts as long as the slice that asks."""
        return usual_dtype(np.asarray(self.data[name][rows]))

    def read_ahead(self, batches: Sequence[Array], workers: int, key: Sequence[int]) -> None:
        """Have worker processes fetch these batches, which will be read in this order, if fetching takes work."""

    def shape_classes(self) -> Array | None:
        """For each row a number, which rows share if they need no padding in one batch; None if all do."""
        return None

    def signatures(self, name: Name) -> Array:
        """For each row of a collated column, a whole number that stands for its cells without any padding."""
        raise NotImplementedError

    def _parse(self, name: Name) -> Column:
        values = self.data[name]
        if _is_mapped(values) and values.ndim > 1 and values.dtype.kind in "biuf":
            return Stored(values.shape[1:])
        return Sparse(values) if is_sparse(values) else parse(name, values)


class _Records(Source):
    """A map-style data set, where reading one cell costs as much as reading its row."""

    def __init__(self, data: Any) -> None:
        self.data = data
        if not len(data):
            raise _empty("rows")
        (first,) = self._fetch([0])
        super().__init__(data, first, len(data), lazy=True)
        self._shapes = {name: _cell_shape(first[name]) for name in self.names}
        self._is_collated = is_collated(data)
        self._scalars: dict[Name, list[Any]] = {}
        self._row_shapes: list[tuple[tuple[int, ...], ...]] = []
        self._ahead: ReadAhead | None = None

    def cells(self, name: Name, rows: slice) -> Sequence[Any] | Array:
        return ([None] * self.length if self._shapes[name] else self._scalar_cells(name))[rows]

    def row_cells(self) -> int:
        return sum(map(math.prod, self._shapes.values()))

    def read(self, name: Name, rows: slice | Array, batch: dict[Hashable, Any]) -> Array:
        numbers = range(self.length)[rows] if isinstance(rows, slice) else rows.tolist()
        if "records" not in batch:  # one fetch for all columns, so that a random augmentation is shared
            batch["records"] = (self._ahead and self._ahead.take(list(numbers))) or self._fetch(numbers)
            _check_records(numbers, batch["records"])
        shape = None if self._is_collated else self._shapes[name]
        return stack(name, [record.get(name) for record in batch["records"]], numbers, shape)

    def read_ahead(self, batches: Sequence[Array], workers: int, key: Sequence[int]) -> None:
        self._ahead = ReadAhead(self.data, [each.tolist() for each in batches], workers, key)

    def shape_classes(self) -> Array | None:
        if not self._is_collated:
            return None
        self._survey()
        numbers = {shapes: number for number, shapes in enumerate(sorted(set(self._row_shapes)))}
        return np.array([numbers[each] for each in self._row_shapes]) if len(numbers) > 1 else None

    def signatures(self, name: Name) -> Array:
        return np.array(self._scalar_cells(name), np.float32)

    def _parse(self, name: Name) -> Column:
        if self._shapes[name]:
            return Stored(self._shapes[name], self._is_collated)
        return parse(name, self._scalar_cells(name))

    def _scalar_cells(self, name: Name) -> list[Any]:
        self._survey()
        return self._scalars[name]

    def _survey(self) -> None:
        """Read every row alone, once: for its single values, and the shapes and signatures of collated arrays."""
        if self._scalars:
            return
        singles = [key for key in self.names if not self._shapes[key]]
        collated = [key for key in self.names if self._shapes[key] and self._is_collated]
        scalars: dict[Name, list[Any]] = {key: [] for key in (*singles, *collated)}
        shapes = []
        for row in range(self.length):
            (record,) = self._fetch([row])
            for key in singles:
                cell = record.get(key)  # a tensor's scalar may be a view that keeps a whole row alive
                scalars[key].append(as_array(cell)[()] if is_instance(cell, "torch", "Tensor") else cell)
            arrays = [stack(key, [record.get(key)], [row]) for key in collated]
            for key, array in zip(collated, arrays, strict=True):
                scalars[key].append(_signature(array))
            shapes.append(tuple(each.shape for each in arrays))
        self._scalars, self._row_shapes = scalars, shapes

    def _fetch(self, rows: Sequence[int]) -> list[Mapping[Any, Any]]:
        try:
            records = fetch(self.data, rows)
        except (KeyError, IndexError) as error:
            raise DataError(
                f"the {type(self.data).__name__} has length {len(self.data):,}, but reading a row raised "
                f"{error!r}. A data set must return a dict for each index from 0 to its length minus 1."
            ) from error
        _check_records(rows, records)
        return records


def recognised(data: object) -> bool:
    """Whether `data` is one of the containers that `open_source` reads, without reading it."""
    if isinstance(data, Mapping):
        return all(isinstance(key, str | int | np.integer) for key in data)
    if isinstance(data, list | tuple):
        return not data or isinstance(data[0], Mapping)
    return _is_frame(data) or _is_data_set(data)


def open_source(data: Any) -> Source:
    """Read the names and the length, and nothing else yet."""
    if is_instance(data, "narwhals", "DataFrame"):
        data = data.to_native()
    if is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_instance(data, "polars", "DataFrame"):
        return Source(data, data.columns, len(data))
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        # Arrow stores a pandas index as a column of this name; it is not one of the user's columns.
        names = [name for name in data.schema.names if not re.fullmatch(r"__index_level_\d+__", name)]
        return Source(data, names, len(data))
    if isinstance(data, Mapping):
        return _from_mapping(dict(data))
    if isinstance(data, list | tuple) and recognised(data):
        if not data:
            raise _empty("rows")
        _check_records(range(len(data)), data)
        names = list(dict.fromkeys(name for record in data for name in record))
        return _from_mapping({name: [record.get(name) for record in data] for name in names})
    if _is_data_set(data):
        return _Records(data)
    raise DataError(f"{kind_of(data)} is not a table. {_remedy(data)}")


def _rows_of(data: Any, rows: Array) -> Any:
    if isinstance(data, Mapping):
        return {name: _rows_of(values, rows) for name, values in data.items()}
    if isinstance(data, list | tuple | range):
        return [data[row] for row in rows.tolist()]
    if is_instance(data, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return data.take(rows)
    return getattr(data, "iloc", data)[rows]


def _from_pandas(given: Any) -> Source:
    """The named levels of the index can be read as columns, since `set_index` moves identifiers there."""
    frame, levels = given.copy(deep=False), list(given.index.names)
    indexes = [n for n in levels if isinstance(n, str) and levels.count(n) == 1 and n not in given.columns]
    with warnings.catch_warnings(action="ignore"):  # of a frame that is fragmented, or was sliced
        for name in indexes:
            frame[name] = given.index.get_level_values(name)
    return Source(frame, given.columns, len(given), indexes=indexes)


def _from_mapping(columns: dict[Any, Any]) -> Source:
    columns = {name: as_sparse(name, each) if is_sparse(each) else each for name, each in columns.items()}
    lengths = {name: _length(name, values) for name, values in columns.items()}
    usual = Counter(lengths.values()).most_common(1)[0][0] if lengths else 0
    for name, length in lengths.items():
        if length != usual:
            other = next(other for other in lengths if lengths[other] == usual)
            raise DataError(
                f"columns have unequal lengths: {other!r} has {usual:,} rows and {name!r} has {length:,}. "
                "Give every column one entry for each row."
            )
    indexed = [name for name in columns if is_instance(columns[name], "pandas", "Series", "DataFrame")]
    for name in indexed[1:]:
        if not columns[name].index.equals(columns[indexed[0]].index):
            raise DataError(
                f"columns {indexed[0]!r} and {name!r} have different pandas indexes, so their rows may not "
                "line up. Align them in one DataFrame, or pass .to_numpy() to pair them by position."
            )
    return Source(columns, columns, usual, lazy=any(map(_is_mapped, columns.values())))


def _length(name: object, values: Any) -> int:
    if is_sparse(values):
        return int(values.shape[0])
    ordered = hasattr(values, "__getitem__") and not isinstance(values, str | bytes | Mapping)
    if not ordered or not hasattr(values, "__len__") or getattr(values, "shape", None) == ():
        raise DataError(
            f"column {name!r} is {kind_of(values)}, but a column has one entry for each row. "
            "Pass a list, an array or a tensor; a single row is a list of one."
        )
    return len(values)


def _checked_names(names: Iterable[Any]) -> tuple[Name, ...]:
    checked: list[Name] = []
    for name in names:
        if isinstance(name, bool) or not isinstance(name, str | int | np.integer):
            raise DataError(f"a column is named {name!r}, but names must be text or integers. Rename it.")
        checked.append(str(name) if isinstance(name, str) else int(name))
    repeated = [name for name, count in Counter(map(str, checked)).items() if count > 1]
    if repeated:
        raise DataError(f"more than one column is named {listing(repeated)}. Rename or drop the duplicates.")
    return tuple(checked)


def _check_records(rows: Sequence[int], records: Sequence[Any]) -> None:
    for row, record in zip(rows, records, strict=True):
        if not isinstance(record, Mapping):
            raise DataError(
                f"row {row:,} of the data set is {kind_of(record)}, but columns go by name. "
                "Return a dict for each row, such as {'image': image, 'label': label}, or name a tuple's parts, "
                "as in Records(dataset, names=['image', 'label'])."
            )


def _signature(cells: Array) -> float:
    """A checksum of 29 bits, as a whole number that float32 holds exactly. Saved fingerprints rest on it."""
    bits = zlib.crc32(cells.astype("<f4").tobytes())
    return float((1 << 23 | bits % (1 << 23)) << (bits >> 26))


def _cell_shape(cell: Any) -> tuple[int, ...]:
    if isinstance(plain(cell), str | int | float | None):
        return ()
    try:
        return as_array(cell).shape
    except (ValueError, TypeError, RuntimeError):
        return (len(cell),)  # ragged: `stack` says so if the column is ever read


def _is_mapped(values: object) -> bool:
    # A plain view of a memory map still lives on disk, and a copy of one is a memmap that does not.
    while isinstance(values, np.ndarray):
        if isinstance(values, np.memmap) and values.filename is not None:
            return True
        values = values.base
    return False


def _is_frame(data: object) -> bool:
    return is_instance(data, "pyarrow", "Table", "RecordBatch") or any(
        is_instance(data, library, "DataFrame") for library in ("pandas", "polars", "narwhals")
    )


def _is_data_set(data: object) -> bool:
    if isinstance(data, str | bytes | list | tuple | range) or callable(data):
        return False
    kind = type(data)
    is_array = hasattr(kind, "__array__") or hasattr(kind, "toarray") or hasattr(kind, "collect")
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not is_array


def _empty(what: str) -> DataError:
    return DataError(f"the table is empty: it has no {what}. Check the filter or the file that it came from.")


def _remedy(data: object) -> str:
    if hasattr(type(data), "collect"):
        return "Call .collect() on it first."
    if is_instance(data, "torch.utils.data", "DataLoader"):
        return "Pass its .dataset; batches are drawn for you."
    if isinstance(data, str) or hasattr(type(data), "__fspath__"):
        return "Read the file first, for example with pandas.read_csv."
    if hasattr(type(data), "__array__") or is_sparse(data):
        return "Columns go by name, so pass a dict such as {'x': features, 'y': labels}."
    return f"Pass {_ACCEPTED}."

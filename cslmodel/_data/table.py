"""One view of every kind of table, which reads and checks a column when it is first asked for."""

import itertools
import math
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cslmodel._errors import DataError, listing

from . import matching
from .arrays import READ_CELLS, all_finite, chunks, first_not_finite, side_by_side
from .columns import (
    Array,
    Column,
    Level,
    Levels,
    Name,
    Numbers,
    Sparse,
    Stored,
    as_sparse,
    filled_in,
    printed,
)
from .levels import factorised, occurring
from .remedies import column_hint, missing_value
from .sources import Source, open_source, recognised
from .suspect_columns import text_as_numbers

T = TypeVar("T")

_ROW_OVERHEAD = 128  # a fetched record's Python objects take the memory of about this many numbers
_GLIMPSE = 32  # rows: enough to see what most of a column looks like


def is_table(data: object) -> bool:
    """Whether `data` is a kind of table. It may still be a faulty one, which `as_table` reports."""
    return isinstance(data, Table) or recognised(data)


def as_table(data: object) -> "Table":
    """Wrap a data frame, a dict of columns or a map-style data set, without copying it.

    >>> table = as_table({"age": [31, 45, 28], "sex": ["M", "F", "M"]})
    >>> table.isin("sex", ["M"]).tolist(), table.take(slice(1, 3)).numbers("age").tolist()
    ([True, False, True], [45, 28])
    """
    return data if isinstance(data, Table) else Table(open_source(data))


class Table:
    """Some or all of the rows of a source. The arrays that it returns are shared: do not write to them.

    Whether a column is sound is judged once, on all the source's rows, so that a slice is cheap and no choice
    of batches hides a fault. Only arrays left on disk are checked as their rows are read. Messages count
    rows from 0 in the source.
    """

    def __init__(self, source: Source, rows: range | Array | None = None) -> None:
        self._source = source
        self._rows = range(source.length) if rows is None else rows
        self._is_whole = rows is None
        self._cache: dict[Hashable, Any] = source.memo if rows is None else {}

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows: {listing(self.names)}>"

    @property
    def names(self) -> tuple[Name, ...]:
        return self._source.names

    @property
    def all_names(self) -> tuple[Name, ...]:
        """The columns, and then the named levels of a pandas index, which are read only when asked for by name."""
        return self._source.all_names

    @property
    def lazy(self) -> bool:
        """Whether array columns may not fit in memory, and so should be read through `take`."""
        return self._source.lazy

    @property
    def root(self) -> "Table":
        """The table that this one was taken from, with all its rows."""
        return self if self._is_whole else Table(self._source)

    @property
    def container(self) -> Any:
        """What the user gave, with all its rows. `index` picks this table's."""
        return self._source.data

    def cells(self, name: Name) -> Sequence[Any] | Array:
        """Fetch a column of single values, unparsed and with all the source's rows."""
        return self._source.cells(name, slice(None))

    def require(self, names: Iterable[Name]) -> None:
        missing = [name for name in names if name not in self._source.name_set]
        if missing:
            others = f" (nor {listing(missing[1:], 5)})" if missing[1:] else ""
            raise DataError(
                f"the table has no column {missing[0]!r}{others}. {column_hint(missing[0], self.names)}"
            )

    def take(self, rows: slice | Array | Sequence[int]) -> "Table":
        """The rows at these positions. Nothing is read until a column is asked for."""
        if isinstance(rows, slice):
            return Table(self._source, self._rows[rows])
        index = np.asarray(rows)
        index = np.arange(len(self))[index] if index.dtype == bool else index.astype(np.intp)
        if not isinstance(self._rows, range):
            return Table(self._source, self._rows[index])
        if index.size and not -len(self) <= index.min() <= index.max() < len(self):
            raise IndexError(f"a row number is outside a table of {len(self):,} rows")
        return Table(self._source, self._rows.start + self._rows.step * (index % max(1, len(self))))

    def spelled(self, known: Mapping[Name, tuple[Level, ...]]) -> "Table":
        """View the same rows with their text spelled as these levels are, which are training's."""
        source = self._source

        def respelled(name: Name) -> Levels | None:
            old, new = source.parsed[name], matching.merged(source.written[name], known[name])
            assert isinstance(old, Levels)
            is_same = (old.levels, old.declared) == (new.levels, new.declared)
            return None if is_same and np.array_equal(old.codes, new.codes) else new

        names = [name for name in known if self.is_readable(name) and name in source.written]
        found = {
            name: self.root.remember(("spelled", name, known[name]), partial(respelled, name))
            for name in names
        }
        if not (changed := {name: column for name, column in found.items() if column}):
            return self
        other = self.root.remember(("with", *changed.values()), lambda: source.with_columns(changed))
        return Table(other, None if self._is_whole else self._rows)

    def blank_rows(self) -> Array:
        """Mark the rows that have a hole in every column, as the empty lines of a spreadsheet do."""

        def find() -> Array:
            blank = np.full(len(root), not self.lazy)
            # Numbers cost nothing to parse, and one such column nearly always settles it.
            numeric = (name for name in self.names if not self.lazy and self._source.looks_numeric(name))
            for name in itertools.chain(numeric, self.names):
                if not blank.any():
                    break
                holes = root.holes(name) if self.is_readable(name) else self.printed(name).codes < 0
                blank &= holes.reshape(len(root), -1).all(axis=1)
            return blank

        root = self.root
        return self.select(root.remember("blank", find))

    def without_blank_rows(self) -> "Table":
        if not self._is_whole or not (blank := self.blank_rows()).any():
            return self
        if blank.all():
            raise DataError(
                "every row of the table is blank. Check the filter or the file that it came from."
            )
        return Table(self._source.subset(np.flatnonzero(~blank)))

    def row_number(self, row: int) -> int:
        """Number one of these rows as the user's own table does."""
        return int(self._source.numbers[self._rows[row]])

    def pieces(self) -> Iterator["Table"]:
        """Consecutive slices that are each small enough to read whole, or this table if it is in memory."""
        if not self.lazy:
            return iter([self])
        return map(self.take, chunks(len(self), max(_ROW_OVERHEAD, self._source.row_cells()), READ_CELLS))

    def shape_classes(self) -> Array | None:
        """For each row a number, which rows share if they need no padding in one batch; None if all do."""
        classes = self.root.remember("shape classes", self._source.shape_classes)
        return None if classes is None else self.select(classes)

    def is_collated(self, name: Name) -> bool:
        """Whether a collate function makes this column's arrays."""
        return isinstance(column := self.column(name), Stored) and column.is_collated

    def signatures(self, name: Name) -> Array:
        return self.select(self._source.signatures(name))

    def read_ahead(self, batches: Sequence[slice | Array], workers: int, key: Sequence[int] = ()) -> None:
        """Have worker processes fetch these rows of a data set, which `take` will ask for in this order."""
        if workers and batches:
            self._source.read_ahead([np.asarray(self.take(each)._rows) for each in batches], workers, key)

    def column(self, name: Name) -> Column:
        """The parsed but unchecked column, with all the source's rows."""
        if name not in self._source.name_set:
            self.require([name])
        return self._source.column(name)

    def is_readable(self, name: Name) -> bool:
        """Whether the table has this column, and `column` can parse it."""
        try:
            return name in self._source.name_set and self._source.column(name) is not None
        except DataError:
            return False

    def printed(self, name: Name) -> Levels:
        """Read any column as text, with all the source's rows: dates and objects too, which `column` refuses."""
        self.require([name])
        return self.root.remember(("printed", name), lambda: printed(self._source.cells(name, slice(None))))

    def glimpse(self, name: Name, count: int = _GLIMPSE) -> list[str]:
        """The values other than numbers in about `count` of the source's rows, as text. The column is not parsed."""
        column = self._source.parsed.get(name)
        rows = slice(None, None, max(1, self._source.length // count))
        if isinstance(column, Levels):
            cells: Iterable[object] = [
                column.levels[code] for code in column.codes[rows].tolist() if code >= 0
            ]
        else:
            cells = () if column else self._source.cells(name, rows)
        return [str(cell) for cell in cells if isinstance(cell, str | uuid.UUID) and cell]

    def is_unique_text(self, name: Name) -> bool:
        """Whether each of the source's rows has a text of its own. That is far quicker to see than to parse."""

        def check() -> bool:
            texts = self.glimpse(name)
            if not texts or len(set(texts)) < len(texts):
                return False
            return len(set(map(str, self._source.cells(name, slice(None))))) == self._source.length

        return self.root.remember(("unique", name), check)

    def is_text(self, name: Name) -> bool:
        column = self.column(name)
        return isinstance(column, Levels) and column.is_text

    def holes(self, name: Name) -> Array:
        """Mark the missing values of a column in memory."""
        column = self.column(name)
        if isinstance(column, Levels):
            return self.select(column.codes) < 0
        if isinstance(column, Numbers) and name not in self._source.complete:
            return np.isnan(self.select(column.values))
        return np.zeros(len(self), bool)

    def has_holes(self, name: Name) -> bool:
        """Whether any of the source's rows lacks a number. Infinity is no hole, and raises."""

        def check() -> bool:
            column = self.column(name)
            if isinstance(column, Sparse):
                self._check_complete(name)
            if isinstance(column, Sparse | Stored) or all_finite(values := self.root.unchecked(name)):
                return False
            self.root._check_finite(name, np.where(np.isnan(values), 0, values))
            return True

        return name not in self._source.complete and self.root.remember(("has holes", name), check)

    def values(self, name: Name) -> Array:
        """Copy a column out with its holes, for another table."""
        column = self.column(name)
        if isinstance(column, Levels) and column.is_text:
            return np.array([*column.levels, None], dtype=object)[self.select(column.codes)]
        return self.matrix(name) if isinstance(column, Sparse) else self.unchecked(name)

    def shape(self, name: Name) -> tuple[int, ...]:
        """The shape of one row's value."""
        column = self.column(name)
        if isinstance(column, Numbers):
            return column.values.shape[1:]
        if isinstance(column, Sparse):
            return column.matrix.shape[1:]
        return column.shape if isinstance(column, Stored) else ()

    def numbers(self, name: Name) -> Array:
        """Finite numbers of shape `(N, *shape)`, in their own dtype."""
        if isinstance(self.column(name), Stored):
            values = self.unchecked(name)
            self.remember(("finite", name), lambda: self._check_finite(name, values))
            return values
        self._check_complete(name)
        return self.remember(("numbers", name), lambda: self.unchecked(name))

    def is_sparse(self, name: Name) -> bool:
        return isinstance(self.column(name), Sparse)

    def matrix(self, name: Name) -> Any:
        """Read finite numbers as a `csr_array`, whether or not the column is sparse."""
        if not isinstance(column := self.column(name), Sparse):
            return as_sparse(name, self.numbers(name).reshape(len(self), math.prod(self.shape(name))))
        self._check_complete(name)
        return self.select(column.matrix)

    def unchecked(self, name: Name) -> Array:
        """The numbers with NaN and infinity left in."""
        column = self.column(name)
        if isinstance(column, Stored):
            return self.remember(("read", name), lambda: self._source.read(name, self.index, self._cache))
        if isinstance(column, Numbers):
            return self.select(column.values)
        if isinstance(column, Sparse):
            return filled_in(self.select(column.matrix))
        if column.is_text:
            if not column.levels:
                self._check_complete(name)
            raise text_as_numbers(name, column, self.root.row_number)
        values = np.array([*column.levels, np.nan] if column.codes.min() < 0 else column.levels)
        return values[self.select(column.codes)]

    def blocks(self, names: Sequence[Name]) -> list[tuple[list[Name], Array]]:
        """Read numeric columns as a few `(N, k)` matrices with their holes, each with the names of its columns.

        Columns that lie side by side in the user's memory share one matrix. An array column is flattened
        into a matrix of its own.
        """
        joined, others = self.root.remember(("blocks", *names), lambda: self._join(names))
        blocks = []
        for run, values in joined:
            if not self._source.complete.issuperset(run) and self.root.remember(
                ("finite", *run, None), partial(all_finite, values)
            ):
                self._source.complete.update(run)
            if ("block", *run) not in self._cache:
                self._cache["block", *run] = self.select(values)
            blocks.append((run, self._cache["block", *run]))
        for name in others:
            values = self.numbers(name) if isinstance(self.column(name), Stored) else self.unchecked(name)
            blocks.append(([name], values.reshape(len(self), math.prod(self.shape(name)))))
        return blocks

    def labels(self, name: Name) -> tuple[Array, tuple[Level, ...]]:
        """Give each row's position among the sorted values that occur in these rows, and those values."""
        column = self._levels(name)
        if self._is_whole:
            return column.codes, column.levels
        return self.remember(("labels", name), lambda: occurring(self.select(column.codes), column.levels))

    def key_labels(self, name: Name) -> tuple[Array, tuple[Level, ...]]:
        """Give the `labels` of a column that rows are grouped or compared by, where a level must mean one thing."""
        labels, column = self.labels(name), self._levels(name)
        for check in (matching.check_distinct, matching.check_no_printed_hole, matching.check_one_vocabulary):
            self.root.remember((check, name), partial(check, name, column))
        return labels

    def units(self, name: Name) -> tuple[Array, tuple[Level, ...]]:
        """Give the `labels` of a column of units, which may also hold dates, periods or UUIDs."""
        if self.is_readable(name):
            return self.key_labels(name)
        column = self.printed(name)
        if (missing := column.codes < 0).any():
            raise self.root._missing(name, int(missing.argmax()), int(missing.sum()), is_label=True)
        return self.remember(
            ("unit labels", name), lambda: occurring(self.select(column.codes), column.levels)
        )

    def declared(self, name: Name) -> tuple[Level, ...]:
        """List every category of a column with a categorical type, whether or not a row has it."""
        column = self.column(name)
        if isinstance(column, Levels) and column.declared:
            return tuple(sorted(column.levels + column.unused))
        return ()

    def isin(self, name: Name, values: Iterable[object], known: Iterable[Level] = ()) -> Array:
        """Mark the rows that equal one of `values`. `known` holds the levels that training had."""
        wanted = matching.plain_levels(name, values)
        column = self.column(name)
        if isinstance(column, Levels):
            self._check_complete(name)
            trained = tuple(known)
            chosen = self.root.remember(
                ("isin", name, wanted, trained),
                lambda: matching.matching_levels(name, column, wanted, trained),
            )
            return chosen[self.select(column.codes)]
        self._check_scalar(name)
        numbers = self.numbers(name).reshape(len(self))
        matching.check_comparable(name, numbers[:1].tolist() or [0], wanted)
        # A float32 column holds 0.1 as the nearest float32.
        return np.isin(numbers, np.array(wanted, dtype=numbers.dtype if numbers.dtype.kind == "f" else None))

    def codes(self, name: Name, levels: Iterable[object]) -> Array:
        """Find each row's position in `levels`, which must hold every value."""
        expected = matching.plain_levels(name, levels)
        self._check_complete(name)
        if not self.declared(name):
            expected = tuple(matching.spelled_as([level], self.levels(name).levels)[0] for level in expected)
        codes = self.positions(name, expected)
        if codes.size and codes.min() < 0:
            row = int(codes.argmin())
            value = self.take([row]).labels(name)[1][0]
            raise DataError(
                f"column {name!r} has {value!r} in row {self.row_number(row):,}, which is not among the levels "
                f"{listing(expected)}. Add it to them, or clean the column."
            )
        return codes

    def positions(self, name: Name, levels: tuple[Level, ...]) -> Array:
        """Find each row's position in `levels`, or -1 for a hole and for what is not even a near spelling of one."""
        column = self.levels(name)
        lookup = self.root.remember(
            ("positions", name, levels), lambda: np.r_[matching.positions(name, column, levels), -1]
        )
        return self.select(column.codes) if column.levels == levels else lookup[self.select(column.codes)]

    def levels(self, name: Name) -> Levels:
        """Read any column of single values as levels, with its holes and with all the source's rows."""
        column = self.column(name)
        if isinstance(column, Levels):
            return column
        self._check_scalar(name)
        root = self.root
        read = root.unchecked if self.has_holes(name) else root.numbers
        return root.remember(("levels", name), lambda: factorised(read(name).reshape(len(root))))

    def select(self, values: Any) -> Any:
        """This table's rows of an array that has all the source's rows."""
        return values if self._is_whole else values[self.index]

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute`, which runs once for these rows and this key."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @property
    def index(self) -> slice | Array:
        rows = self._rows
        if not isinstance(rows, range):
            return rows
        return slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step) if rows else slice(0)

    def _join(self, names: Sequence[Name]) -> tuple[list[tuple[list[Name], Array]], list[Name]]:
        columns = {name: self.column(name) for name in names}
        vectors = {n: c.values for n, c in columns.items() if isinstance(c, Numbers) and c.values.ndim == 1}
        order = list(vectors)
        joined = [([order[i] for i in run], values) for run, values in side_by_side(list(vectors.values()))]
        return joined, [name for name in names if name not in vectors]

    def _check_scalar(self, name: Name) -> None:
        if math.prod(self.shape(name)) != 1:
            raise DataError(
                f"column {name!r} holds an array of shape {self.shape(name)} in each row, but a label is one "
                "value. Use a column of labels."
            )

    def _levels(self, name: Name) -> Levels:
        column = self.levels(name)
        self._check_complete(name)
        return column

    def _check_complete(self, name: Name) -> None:
        if name in self._source.complete:
            return
        column = self.column(name)
        if isinstance(column, Numbers):
            self.root._check_finite(name, column.values)
        elif isinstance(column, Sparse) and (bad := first_not_finite(column.matrix.data)):
            row = self.root.row_number(int(np.searchsorted(column.matrix.indptr, bad[0], "right")) - 1)
            raise DataError(
                f"column {name!r} is a sparse matrix with {bad[1]} in row {row:,}. Store a number or 0."
            )
        elif isinstance(column, Levels) and column.codes.min() < 0:
            missing = column.codes < 0
            raise self.root._missing(name, int(missing.argmax()), int(missing.sum()), is_label=True)
        elif isinstance(column, Levels) and not column.is_text:
            self.root._check_finite(name, self.root.unchecked(name))
        self._source.complete.add(name)

    def _check_finite(self, name: Name, values: Array) -> None:
        if name in self._source.complete or all_finite(values):
            return
        row, value = first_not_finite(values) or (0, math.nan)
        if math.isnan(value):
            count = int(np.isnan(values).sum()) if values.ndim == 1 else 1
            raise self._missing(name, row, count, is_label=False)
        raise DataError(
            f"column {name!r} has an infinite value ({value}) in row {self.row_number(row):,}. "
            "Drop such rows, or clip the column to finite values."
        )

    def _missing(self, name: Name, row: int, count: int, *, is_label: bool) -> DataError:
        return missing_value(name, self.row_number(row), count, len(self), is_label=is_label)

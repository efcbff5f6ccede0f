"""One column from any container, parsed into numbers or levels."""

import datetime
import decimal
import enum
import math
import numbers
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cslmodel._errors import DataError

Name: TypeAlias = str | int
Level: TypeAlias = str | int | float | bool
Array: TypeAlias = NDArray[Any]

_DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
#: As many as a `.by` may have groups. More are times of events, and printing them would take long.
_MOST_DATES = 10_000
#: The most cells of a sparse matrix that are ever made dense at once: two gigabytes.
_MOST_FILLED = 1 << 28


@dataclass(frozen=True, eq=False)
class Numbers:
    """A number or an array for each row. NaN marks a missing value."""

    values: Array
    are_booleans: bool = False  # held as floats, for the sake of their holes


@dataclass(frozen=True, eq=False)
class Levels:
    """A column of labels: each row's position in the sorted `levels`, all of which occur, or -1 for a hole."""

    codes: Array
    levels: tuple[Level, ...]
    declared: bool = False  # the user chose a categorical type, so the values are meant as labels
    unused: tuple[Level, ...] = ()  # the categories of that type which no row has
    are_dates: bool = False  # printed, to serve as groups; they are no features

    @property
    def is_text(self) -> bool:
        return not self.levels or isinstance(self.levels[0], str)

    def counts(self) -> list[int]:
        """Count the rows of each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:].tolist()


@dataclass(frozen=True, eq=False)
class Sparse:
    """A row of a SciPy sparse matrix for each row: a `csr_array` of float64, with each entry stored once."""

    matrix: Any


@dataclass(frozen=True)
class Stored:
    """An array for each row, left in its memory map or data set until rows are asked for."""

    shape: tuple[int, ...]
    #: A collate function makes it, so that `shape` is only that of the first row, and padding depends on the batch.
    is_collated: bool = False


Column: TypeAlias = Numbers | Levels | Sparse | Stored


def is_sparse(values: object) -> bool:
    return is_instance(values, "scipy.sparse", "sparray", "spmatrix")


def as_sparse(name: Name, values: Any) -> Any:
    """Convert a matrix to the form that `Sparse` holds. The user's own is never changed."""
    from scipy.sparse import csr_array

    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise DataError(
            f"column {name!r} is a sparse array of shape {values.shape} and type {values.dtype}. Pass a matrix of "
            "real numbers, with one row for each of the table's."
        )
    matrix = csr_array(values, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def filled_in(matrix: Any) -> Array:
    """Make a sparse matrix dense, for an operation that needs it so, unless that would fill memory."""
    if math.prod(matrix.shape) > _MOST_FILLED:
        raise DataError(
            f"This would make a sparse matrix of shape {matrix.shape} dense. It stays sparse as the input of a "
            "Linear, an MLP or Trees, and on the left of @. To join it to other columns, use features([...])."
        )
    return matrix.toarray()


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without an import: a library that was never loaded has no instances."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in classes))


def parse(name: Name, values: Any) -> Numbers | Levels:
    """Read one column. Missing values are marked, and left for the table to report."""
    column = _parse(name, values)
    if isinstance(column, Levels) and not column.levels and not column.unused:
        return Numbers(
            np.full(len(column.codes), np.nan)
        )  # as most readers give a column of nothing but holes
    return column


def _parse(name: Name, values: Any) -> Numbers | Levels:
    if is_instance(values, "pandas", "Series", "Index", "Categorical") or is_instance(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        return _from_pandas(name, values)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(name, values)
    if is_instance(values, "polars", "Series"):
        return _from_narwhals(name, values)
    if is_instance(values, "narwhals", "Series"):
        return parse(name, values.to_native())
    if isinstance(values, list | tuple | range):
        # np.asarray would turn [1, "a"] into text without a word.
        return _from_objects(name, values)
    return _from_array(name, as_array(values))


def as_array(values: Any) -> Array:
    """A tensor or array-like as a NumPy array, sharing its memory where it can."""
    if is_instance(values, "torch", "Tensor"):
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16
        return values.to_dense().numpy(force=True)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        holder = float if values.dtype.kind in "biuf" else object
        return np.where(values.mask, np.nan, values.data.astype(holder))
    return np.asarray(values)


def usual_dtype(values: Array) -> Array:
    """Convert numbers to native booleans, integers, float32 or float64."""
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return values.astype(dtype, copy=False)


def plain(value: object) -> Any:
    """A scalar as its plain Python value, with None for every way of writing "missing"."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, str):
        return str(value) if value.strip() else None
    if isinstance(value, bytes):
        return plain(value.decode(errors="backslashreplace"))
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if is_instance(value, "pandas.api.typing", "NAType", "NaTType") or value is np.ma.masked:
        return None
    if isinstance(value, _DATES):  # before integers, since np.timedelta64 is one
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return None if value != value else float(value)
    if getattr(value, "shape", None) == () and not isinstance(value, np.generic):
        return plain(as_array(value)[()])
    return value


def number_levels(values: Array) -> tuple[Level, ...]:
    """Distinct numbers as levels whose names do not depend on storage: 1.0 is 1, and a float32 0.1 is 0.1."""
    if values.dtype == np.float32:
        values = np.where(values % 1 == 0, values, values.astype(str).astype(np.float64))
    return tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist())


def is_of_one_kind(levels: Sequence[Level]) -> bool:
    """Whether the levels are all text or all numbers, and so can be sorted."""
    return len({isinstance(level, str) for level in levels}) < 2


def recode(codes: Array, values: Sequence[Any], declared: bool = False) -> Levels:
    """Turn codes into any list of plain values into codes into the sorted values that occur."""
    used = set(values)
    if declared:  # only a categorical type can list values that no row has
        used = {values[code] for code in np.flatnonzero(np.bincount(codes + 1)[1:]).tolist()}
    levels = sorted(used - {None})
    position = {level: index for index, level in enumerate(levels)}
    lookup = np.array([*(position.get(value, -1) for value in values), -1], dtype=np.intp)
    return Levels(lookup.take(codes), tuple(levels), declared, tuple(sorted(set(values) - used - {None})))


def printed(cells: Sequence[Any] | Array) -> Levels:
    """Read values of any type as labels. One moment has one label, whichever library holds it."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        moments, codes = np.unique(cells, return_inverse=True)
        return recode(codes, [_printed(moment) for moment in moments])
    return recode(*_numbered([_printed(cell) for cell in cells]))


def _numbered(cells: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Give each cell's position among the distinct cells, and those."""
    position = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    return np.fromiter(map(position.__getitem__, cells), np.intp, len(cells)), list(position)


def _printed(cell: Any) -> str | None:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    cell = plain(cell)
    if isinstance(cell, datetime.datetime):
        cell = cell.astimezone(datetime.UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return str(cell).removesuffix(" 00:00:00")
    return None if cell is None else str(cell)


def _from_pandas(name: Name, column: Any) -> Numbers | Levels:
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        cells = np.asarray(column)
        if dtype.kind == "O" and pd.api.types.infer_dtype(cells) == "string":
            codes, values = pd.factorize(cells)
            return recode(codes, [plain(value) for value in values])
        return _from_array(name, cells)
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categories(array.codes.astype(np.intp), array.categories.tolist())
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(name, array.__arrow_array__())
    if isinstance(dtype, pd.StringDtype):
        codes, values = array.factorize()
        return recode(codes, [plain(value) for value in np.asarray(values, dtype=object)])
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # the nullable types
        if array.isna().any():
            return Numbers(array.to_numpy(float, na_value=np.nan), are_booleans=dtype.kind == "b")
        return Numbers(array.to_numpy(dtype.numpy_dtype))
    if isinstance(dtype, pd.IntervalDtype):
        codes, bands = array.factorize()
        return _from_categories(codes, list(bands))
    if isinstance(dtype, pd.PeriodDtype | pd.DatetimeTZDtype):
        return _from_dates(name, *array.factorize())
    return _from_array(name, np.asarray(array))


def _from_arrow(name: Name, column: Any) -> Numbers | Levels:
    import pyarrow as pa

    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    declared = pa.types.is_dictionary(column.type)
    if not declared and str(column.type) not in ("string", "large_string", "string_view"):
        return _from_narwhals(name, column)
    # Narwhals has no way to reach a dictionary's codes, and its levels may be numbers.
    merged = column.dictionary_encode().unify_dictionaries().combine_chunks()
    codes = merged.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    values = merged.dictionary.to_pylist()
    return _from_categories(codes, values) if declared else recode(codes, [plain(value) for value in values])


def _from_narwhals(name: Name, column: Any) -> Numbers | Levels:
    import narwhals.stable.v2 as nw

    series = nw.from_native(column, series_only=True)
    declared = series.dtype in (nw.Categorical, nw.Enum)
    if declared or series.dtype == nw.String:  # only Polars gets here with text
        listed = series.dtype.categories if isinstance(series.dtype, nw.Enum) else ()
        series = series.cast(nw.String).fill_null("")
        values = list(dict.fromkeys([*listed, *series.unique().to_list()]))
        codes = series.cast(nw.Enum(values)).to_native().to_physical().to_numpy()
        return recode(codes.astype(np.intp), [plain(value) for value in values], declared)
    if series.dtype in (nw.Struct, nw.Int128, nw.UInt128):
        return _from_objects(name, series.to_list())
    return _from_array(name, series.to_numpy())


def _from_categories(codes: Array, categories: list[Any]) -> Levels:
    values = [plain(category) for category in categories]
    if all(isinstance(value, int | float | None) for value in values):
        return recode(codes, number_levels(np.array(values, dtype=object)), declared=True)
    # Intervals from pandas.cut, periods and the like are labels by the user's choice: read them as printed.
    return recode(codes, [None if value is None else str(value) for value in values], declared=True)


def _from_array(name: Name, values: Array) -> Numbers | Levels:
    if values.dtype.kind in "biuf":
        return Numbers(usual_dtype(values))
    if values.dtype.kind in "mM":
        if values.size != len(values):
            raise _unreadable(name, values.flat[0], 0)
        moments, codes = np.unique(values.ravel(), return_inverse=True)
        return _from_dates(name, codes, moments)
    return _from_objects(name, (values[:, 0] if values.shape[1:] == (1,) else values).tolist())


def _from_dates(name: Name, codes: Array, moments: Any) -> Levels:
    if len(moments) > _MOST_DATES:
        raise _unreadable(name, moments[codes.max()], int(codes.argmax()))
    return replace(recode(codes, [_printed(moment) for moment in moments]), are_dates=True)


def _from_objects(name: Name, cells: Sequence[Any]) -> Numbers | Levels:
    types = set(map(type, cells))
    if len(types) == 1 and issubclass(next(iter(types)), int | float | np.number | np.bool_):
        values = np.asarray(cells)
        if values.dtype.kind in "biuf":
            return Numbers(usual_dtype(values))
    if types != {str}:
        cells = [plain(cell) for cell in cells]
        types = set(map(type, cells))
    if types <= {str, type(None)}:
        codes, texts = _numbered(cells)
        return recode(codes, [plain(text) for text in texts])
    if types <= {bool, int, float, type(None)}:
        values = np.asarray(cells)
        try:
            if values.dtype != object:
                return Numbers(values)
            return Numbers(values.astype(float), are_booleans=types == {bool, type(None)})
        except OverflowError:
            raise DataError(f"column {name!r} has a whole number beyond 1e308. Rescale it.") from None
    example = next(cell for cell in cells if cell is not None)
    if types <= {type(example), type(None)} and (
        _is_date(example) or is_instance(example, "pandas", "Interval")
    ):
        codes, distinct = _numbered(cells)
        return _from_dates(name, codes, distinct) if _is_date(example) else _from_categories(codes, distinct)
    for row, cell in enumerate(cells):
        if isinstance(cell, list | tuple) or getattr(cell, "shape", ()) != ():
            return Numbers(stack(name, cells, range(len(cells))))
        if not isinstance(cell, str | int | float | None):
            raise _unreadable(name, cell, row)
    text = next(row for row, cell in enumerate(cells) if isinstance(cell, str))
    number = next(row for row, cell in enumerate(cells) if isinstance(cell, int | float))
    raise DataError(
        f"column {name!r} mixes text ({cells[text]!r} in row {text:,}) with numbers ({cells[number]!r} in "
        f"row {number:,}). Convert it to one or the other."
    )


def stack(
    name: Name, cells: Sequence[Any], rows: Sequence[int], shape: tuple[int, ...] | None = None
) -> Array:
    """One array from an array for each row, all of one shape."""
    arrays = []
    for row, cell in zip(rows, cells, strict=True):
        if cell is None:
            raise DataError(
                f"column {name!r} has a missing value in row {row:,}. Drop the row or fill it in."
            )
        array = _cell_array(cell)
        if array is None:
            raise DataError(
                f"column {name!r} holds {repr(cell)[:60]} in row {row:,}, which is not a rectangular array "
                "of numbers. Convert it to one, or leave the column out."
            )
        shape = array.shape if shape is None else shape
        if array.shape != shape:
            raise DataError(
                f"column {name!r} holds an array of shape {array.shape} in row {row:,}, after one of shape "
                f"{shape}. Pad them to one shape, and add a mask column if the padding must not count."
            )
        arrays.append(array)
    return usual_dtype(np.stack(arrays)) if arrays else np.empty((0, *(shape or ())))


def _cell_array(cell: Any) -> Array | None:
    try:
        array = as_array(cell)
        if array.dtype == object and array.ndim:  # how Arrow and Polars hand over nested lists
            parts = [np.nan if part is None else _cell_array(part) for part in array]
            array = np.array(parts)
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _is_date(value: object) -> bool:
    return isinstance(value, _DATES) or is_instance(value, "pandas", "Period")


def _unreadable(name: Name, value: object, row: int) -> DataError:
    if _is_date(value):
        return DataError(
            f"column {name!r} holds dates or times, such as {value} in row {row:,}. Derive a number or a "
            "label from it (days since a start, the month), or leave it out with features(exclude=...)."
        )
    return DataError(
        f"column {name!r} holds {repr(value)[:60]} in row {row:,}, of type {type(value).__name__}. Convert "
        "it to real numbers or text, or leave it out with features(exclude=...)."
    )

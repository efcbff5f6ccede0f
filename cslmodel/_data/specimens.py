"""Made-up rows that look like a table's. By its scores for them, a saved file tells an estimator from others."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cslmodel._codecs import FLAG, LEVELS, NAME, SHAPE, choice, listed, record, row

from .columns import Array, Level, Name
from .disclosure import FEWEST_ROWS, coarse, common_among
from .frames import RawRows
from .hashing import mix
from .repeats import owners_of_rows
from .table import as_table

#: Rows enough to show a column's common values.
_SAMPLE = 2000
_QUANTILES = np.linspace(0.1, 0.9, 9)
#: How many rows are made up, at most and at least, and how many cells they may have between those.
_MOST_ROWS, _FEWEST_ROWS, _CELLS = 256, 16, 1 << 20
_TYPES: dict[str, Any] = {
    "float": float,
    "int": "int64",
    "bool": bool,
    "date": "datetime64[s]",
    "text": str,
    "category": "category",
}


class Sketch(NamedTuple):
    """One column: its type, one row's shape, and values that many rows share or that are rounded."""

    name: Name
    kind: str
    shape: tuple[int, ...]
    values: tuple[Level, ...]


@dataclass(frozen=True)
class Specimen:
    columns: tuple[Sketch, ...]
    is_polars: bool

    @staticmethod
    def of(rows: RawRows, units: Collection[Name | None]) -> Specimen:
        """Sketch the rows. Nothing is kept of the values in the columns of `units`."""
        chosen = slice(None, None, -(-len(rows) // _SAMPLE))
        sample = RawRows(rows.table.take(chosen), rows.columns)
        owners = owners_of_rows(rows.table, min(set(units) - {None}, key=str, default=None))
        owners = None if owners is None else owners[chosen]
        sketches = (
            _sketch(name, sample.values(name), owners, is_private=name in units) for name in rows.names
        )
        return Specimen(tuple(sketches), rows.is_polars)

    @property
    def categorical(self) -> list[Name]:
        return [each.name for each in self.columns if each.kind == "category"]

    def rows(self) -> RawRows:
        """Make up the rows. Saved files hold their scores, so this rule is part of the format."""
        import pandas as pd

        cells = sum(int(np.prod(each.shape)) for each in self.columns)
        count = max(_FEWEST_ROWS, min(_MOST_ROWS, _CELLS // cells))
        columns: dict[Name, Any] = {}
        for index, each in enumerate(self.columns):
            places = np.arange(count * int(np.prod(each.shape)), dtype=np.uint64) + np.uint64(index << 32)
            values = np.array(each.values or (0, 1))[mix(places) % np.uint64(len(each.values) or 2)]
            values = values.reshape(count, *each.shape)
            columns[each.name] = values if each.shape else pd.Series(values).astype(_TYPES[each.kind])
        return RawRows(as_table(columns), None)


def _sketch(name: Name, values: Any, owners: Array | None, *, is_private: bool) -> Sketch:
    import pandas as pd

    if values.ndim > 1:
        return Sketch(name, "float", tuple(values.shape[1:]), (0.0, 0.0, 0.1, 0.5, 1.0, 2.0))
    kinds = {"f": "float", "i": "int", "u": "int", "b": "bool", "M": "date"}
    kind = (
        "category" if isinstance(values.dtype, pd.CategoricalDtype) else kinds.get(values.dtype.kind, "text")
    )
    owners = None if owners is None else owners[values.notna().to_numpy()]
    values = values.dropna()
    if is_private or kind == "date" or len(values) < FEWEST_ROWS:
        return Sketch(name, kind, (), ())
    is_number = pd.api.types.is_numeric_dtype(values.dtype.categories if kind == "category" else values)
    levels, codes = np.unique(values.tolist() if is_number else list(map(str, values)), return_inverse=True)
    typical = common_among(levels.tolist(), codes, owners)
    if kind in ("float", "int") and not typical and len(values) >= FEWEST_ROWS * len(_QUANTILES):
        typical = tuple(map(coarse, np.quantile(values.to_numpy(float), _QUANTILES, method="lower")))
    return Sketch(name, kind, (), tuple(each for each in typical if each not in (np.inf, -np.inf)))


_SKETCH = row(NAME, choice("column type", *_TYPES), SHAPE, LEVELS).converted(tuple, Sketch._make)
SPECIMEN = record(Specimen, columns=listed(_SKETCH).where(len, "there are no columns"), is_polars=FLAG)

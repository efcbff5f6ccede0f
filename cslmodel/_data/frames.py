"""Raw rows for an estimator that was fitted elsewhere: the user's own values and types, with nothing cleaned."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from cslmodel._errors import DataError, suggestion

from .columns import Name, Stored, as_array, is_instance
from .table import Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class RawRows:
    """Some columns of a table, or all of them if `columns` is None."""

    table: Table
    columns: tuple[Name, ...] | None
    #: The columns that `assign` has set, each to one value or to one for each row.
    assigned: Mapping[Name, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.table.require([*self.names, *self.assigned])

    def __len__(self) -> int:
        return len(self.table)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def names(self) -> tuple[Name, ...]:
        return self.table.names if self.columns is None else self.columns

    @property
    def is_polars(self) -> bool:
        return is_instance(self.table.container, "polars", "DataFrame")

    def values(self, name: Name) -> Any:
        """Give a column as a pandas series, or as a matrix if each row holds an array."""
        own = _own_values(self.table, name)
        return _assigned(name, own, self.assigned[name]) if name in self.assigned else own

    def check_assigned(self, known: Mapping[Name, Collection[Any]]) -> None:
        """Refuse to assign a text that is neither in the column nor `known`, as an estimator may just ignore it."""
        for name, value in self.assigned.items():
            texts = {each for each in set(np.ravel(value).tolist()) if isinstance(each, str)} - {
                *known.get(name, ())
            }
            if texts and (strange := texts - (levels := _levels(_own_values(self.table.root, name)))):
                raise DataError(
                    f"assign sets column {name!r} to {min(strange)!r}, which no row has. "
                    f"{suggestion(min(strange), sorted(levels, key=str))}"
                )

    def frame(self, categorical: Collection[Name] = ()) -> pd.DataFrame:
        """Make a pandas frame, in which the `categorical` columns have that type whatever the table's is."""
        import pandas as pd

        if is_instance(self.table.container, "pandas", "DataFrame"):  # whole blocks at once, and the index
            frame = self.table.container[list(self.names)].iloc[self.table.index]
            for name in self.assigned:
                frame[name] = self.values(name).array
        else:
            columns = {name: self.values(name) for name in self.names}
            frame = pd.DataFrame(
                {name: each.array if each.ndim == 1 else list(each) for name, each in columns.items()}
            )
        return frame.astype({name: "category" for name in categorical if name in frame})

    def matrix(self) -> Any:
        """Put the columns side by side. A lone column of arrays stays as it is, and so may be sparse."""
        parts = [
            each.to_numpy()[:, None] if each.ndim == 1 else each for each in map(self.values, self.names)
        ]
        if len(parts) == 1:
            return parts[0].copy()
        return np.hstack([each.reshape(len(self), -1) for each in parts])


def _own_values(table: Table, name: Name) -> Any:
    import pandas as pd

    def whole() -> Any:
        values: Any = table.container[name] if not table.lazy else table.cells(name)
        if hasattr(values, "toarray"):
            return values.tocsr()
        if is_instance(values, "torch", "Tensor") or np.ndim(values[:1]) > 1:
            return as_array(values)
        return pd.Series(values.to_pandas() if hasattr(values, "to_pandas") else values)

    if table.lazy and table.is_readable(name) and isinstance(table.column(name), Stored):
        return table.unchecked(name)
    values = table.root.remember(("raw", name), whole)
    values = pd.Series(values) if values.ndim == 1 else values
    return getattr(values, "iloc", values)[table.index]


def _levels(values: Any) -> set[Any]:
    return {*getattr(values.dtype, "categories", values.dropna().unique())}


def _assigned(name: Name, own: Any, value: Any) -> Any:
    """Give the new values the column's type, as far as it can hold them."""
    import pandas as pd

    if own.ndim > 1:
        return np.broadcast_to(value, own.shape)
    new = pd.Series(np.broadcast_to(value, len(own)))
    is_categorical = isinstance(own.dtype, pd.CategoricalDtype)
    kind = own.dtype.categories.dtype if is_categorical else own.dtype
    is_text = pd.api.types.infer_dtype(new) == "string"
    if is_text == pd.api.types.is_numeric_dtype(kind) and not pd.api.types.is_object_dtype(kind):
        raise DataError(
            f"assign sets column {name!r}, of type {kind}, to {new.iloc[0]!r}. Give it a value of the column's kind."
        )
    is_whole = not is_text and bool((new == new.round()).all())
    if is_text or pd.api.types.is_float_dtype(kind) or (is_whole and (new.astype(kind) == new).all()):
        new = new.astype(kind)
    if not is_categorical:
        return new
    added = pd.Index(new.unique()).difference(own.dtype.categories)
    return new.astype(own.cat.add_categories(added).dtype)

"""The rows on which a model was fitted elsewhere, so that they are refused as evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from cslmodel._errors import DataError

from .columns import Name
from .filters import distinct_values
from .fingerprints import Fingerprint, fingerprint
from .hashing import chosen_cells, column_hashes, hash_rows
from .overlap import share_rows
from .repeats import repeating_identifier
from .table import Table
from .tallies import telling_columns

#: A column is a fine measurement if this share of its values differ, in a table of at least so many rows.
_FINE, _FEWEST_ROWS = 0.9, 50


class Origin:
    """While it has the table it counts shared rows exactly. A pickle or a file keeps only the fingerprints."""

    def __init__(
        self, table: Table | None, inputs: Iterable[Name] | None, marks: Iterable[Fingerprint] = ()
    ) -> None:
        self.table = table
        self._inputs = tuple(inputs or (table.names if table else ()))
        # A model that takes the whole row may not read the label, which a later table may have recoded.
        self._telling = self._inputs if inputs or table is None else tuple(telling_columns(table, ()))
        self._marks = dict.fromkeys(marks)
        self._mark(None)

    @property
    def marks(self) -> tuple[Fingerprint, ...]:
        return tuple(self._marks)

    def add_unit(self, unit: Name | None, model: str) -> None:
        """Remember the values of a unit's column too, or raise if the table had none."""
        self._mark(unit)
        if unit is not None and all(mark.unit != unit for mark in self._marks):
            raise DataError(
                f"trained_on has no column {unit!r}, so the units that {model!r} has seen would not be known again. "
                "Build the Frozen with its training rows, that column included."
            )

    def _mark(self, unit: Name | None) -> None:
        """Take the table's fingerprint with this unit, or else with any identifier that repeats in it."""
        if self.table is not None:
            unit = unit if unit in self.table.all_names else repeating_identifier(self.table)
            self._marks[fingerprint(self.table, self.table.names, features=self._telling, unit=unit)] = None

    def shares_rows(self, table: Table, *, independent: bool) -> bool:
        """Whether the table has more of these rows than chance explains, which for fine measurements is any."""
        if self.table is None:
            return False
        return (not independent and _share_a_unique_row(self.table, table, self._inputs)) or any(
            share_rows(self.table, table, columns, independent=independent)
            for columns in dict.fromkeys([self._telling, self.table.names])
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": None}


def _share_a_unique_row(first: Table, second: Table, columns: Iterable[Name]) -> bool:
    """Whether they share a row, though no row of `first` repeats and two of its columns are fine measurements."""
    names = [name for name in columns if first.is_readable(name) and second.is_readable(name)]
    cells = chosen_cells(first, [name for name in names if first.shape(name) == second.shape(name)])
    distinct = (len(distinct_values(column_hashes(first, name, count))) for name, count in cells.items())
    fine = (
        min(count, 2)
        for count, found in zip(cells.values(), distinct, strict=True)
        if found >= _FINE * len(first)
    )
    if len(first) < _FEWEST_ROWS or sum(fine) < 2:
        return False
    own = distinct_values(hash_rows(first, cells))
    return len(own) == len(first) and bool(np.isin(hash_rows(second, cells), own).any())

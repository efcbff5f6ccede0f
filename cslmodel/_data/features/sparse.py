"""A SciPy sparse matrix, which is taken as it is, since centring would fill it in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import NAME, SIZE
from cslmodel._errors import DataError

from ..columns import Name
from ..table import Table
from .base import FEATURES, Assigned, Feature, assigned_table
from .design import SparseBlock


@FEATURES.member("sparse", column=NAME, count=SIZE)
@dataclass(frozen=True)
class SparseColumns(Feature):
    """The columns of a sparse matrix, unscaled. A later table may hold them as a dense array."""

    column: Name
    count: int

    @classmethod
    def fit(cls, table: Table, name: Name) -> Self:
        return cls(name, table.matrix(name).shape[1])

    @property
    def width(self) -> int:
        return self.count

    def names(self) -> list[str]:
        return [f"{self.column}[{index}]" for index in range(self.count)]

    def encode(self, values: Array) -> Array:
        return values

    @classmethod
    def blocks(
        cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned
    ) -> Iterator[SparseBlock]:
        for feature, start in placed:
            name, source = feature.column, table
            if name in assigned:
                rows = np.broadcast_to(assigned[name], (len(table), feature.count))
                source = assigned_table(name, rows, len(table))
            if (width := math.prod(source.shape(name))) != feature.count:
                raise DataError(
                    f"column {name!r} had {feature.count:,} entries in each training row, but now has {width:,}. "
                    "Make it with the vectoriser that was fitted on the training rows."
                )
            yield SparseBlock(source.matrix(name), start)

"""The 0/1 feature that stands beside a number whose training rows had holes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import COUNT, NAME, SHAPE, expect, listed

from ..columns import Name
from ..table import Table
from .base import FEATURES, Assigned, Feature
from .design import NumericBlock
from .scaled import Scaled, entry_names


@FEATURES.member("missing", column=NAME, shape=SHAPE, entries=listed(COUNT))
@dataclass(frozen=True)
class Missing(Feature):
    """1 where a value is missing, for each entry of the column that had holes in training."""

    column: Name
    shape: tuple[int, ...]
    entries: tuple[int, ...]

    def __post_init__(self) -> None:
        expect(self.entries and max(self.entries) < math.prod(self.shape), "the holes do not fit the shape")

    @classmethod
    def fit(cls, number: Scaled) -> Self:
        return cls(number.column, number.shape, number.holes)

    def names(self) -> list[str]:
        names = entry_names(self.column, self.shape)
        return [f"{names[entry]} is missing" for entry in self.entries]

    def encode(self, values: Array) -> Array:
        return (values != values)[:, list(self.entries)]

    @classmethod
    def blocks(
        cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned
    ) -> Iterator[NumericBlock]:
        flags = [
            np.zeros((len(table), each.width), bool)
            # A column of another shape is left for its number to refuse.
            if each.column in assigned or math.prod(table.shape(each.column)) != math.prod(each.shape)
            else each.encode(table.unchecked(each.column).reshape(len(table), math.prod(each.shape)))
            for each, _ in placed
        ]
        positions = np.concatenate([start + np.arange(each.width) for each, start in placed])
        yield replace(NumericBlock.unscaled(np.hstack(flags)), positions=positions, are_flags=True)

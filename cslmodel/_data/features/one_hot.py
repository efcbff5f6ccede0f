"""A column of labels, as one 0/1 column for each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import LEVELS, NAME, expect
from cslmodel._errors import DataError, listing, suggestion, warn

from .. import matching, suspect_columns
from ..columns import Level, Levels, Name, is_of_one_kind
from ..table import Table
from .base import FEATURES, Assigned, Feature, assigned_table, beside
from .design import CategoricalBlock


@FEATURES.member("levels", column=NAME, levels=LEVELS)
@dataclass(frozen=True)
class OneHot(Feature):
    """One 0/1 column for each level that training had."""

    column: Name
    levels: tuple[Level, ...]

    def __post_init__(self) -> None:
        is_sound = is_of_one_kind(self.levels) and 0 < len(set(self.levels)) == len(self.levels)
        expect(is_sound, "a column has bad levels")

    @classmethod
    def fit(cls, table: Table, name: Name) -> Self:
        column = table.column(name)
        assert isinstance(column, Levels)
        if table.is_text(name) and column.codes.min() >= 0:  # otherwise `labels` reports the missing values
            suspect_columns.check_text(name, column)
        suspect_columns.check_level_count(name, column.levels)
        return cls(name, table.labels(name)[1])

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.column,)

    def names(self) -> list[str]:
        return [f"{self.column}={level}" for level in self.levels]

    def encode(self, values: Array) -> Array:
        return hits(values, self.levels)

    @classmethod
    def blocks(
        cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned
    ) -> Iterator[CategoricalBlock]:
        for feature, start in placed:
            if feature.column in assigned:
                codes = _assigned_codes(feature, assigned[feature.column], len(table))
            else:
                codes = _codes(feature, table)
            yield CategoricalBlock(codes, feature.width, start)


def hits(values: Array, levels: Sequence[Level]) -> Array:
    """Compare a column of numbers with each level. A float32 column holds 0.1 as the nearest float32."""
    if any(isinstance(level, str) for level in levels):
        raise DataError(
            f"The batch has numbers where training had text such as {levels[0]!r}. "
            "Give both the same kind of label."
        )
    return values == beside(values, levels, values.dtype if "float" in str(values.dtype) else None)


def _codes(feature: OneHot, table: Table) -> Array:
    name = feature.column
    codes = table.positions(name, feature.levels)
    if codes.min(initial=0) < 0:
        table.root.remember(("unseen", feature), lambda: _warn_unseen(feature, table.root))
    return codes


def _warn_unseen(feature: OneHot, table: Table) -> None:
    unseen = table.positions(feature.column, feature.levels) < 0
    levels = table.take(np.flatnonzero(unseen)).labels(feature.column)[1]
    warn(
        f"column {feature.column!r} has levels that training did not, in {unseen.sum():,} of {len(table):,} "
        f"rows: {listing(levels, 5)}. They are encoded as zeros."
    )


def _assigned_codes(feature: OneHot, value: Any, rows: int) -> Array:
    name = feature.column
    if np.ndim(value) == 0:
        codes, levels = np.zeros(1, np.intp), matching.plain_levels(name, [value])
    else:
        codes, levels = assigned_table(name, value, rows).labels(name)
    position = {level: index for index, level in enumerate(feature.levels)}
    for level in levels:
        if level not in position:
            raise DataError(
                f"cannot assign {level!r} to column {name!r}: no training row has that level. "
                f"{suggestion(level, feature.levels)}"
            )
    return np.broadcast_to(np.array([position[level] for level in levels], np.intp)[codes], rows)

"""A column of labels, as one 0/1 column for each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cslmodel._atoms.arrays import Array, namespace
from cslmodel._codecs import FINITE, FLAG, LEVELS, NAME, expect, listed
from cslmodel._errors import DataError, listing, suggestion, warn

from .. import matching, suspect_columns
from ..columns import Level, Levels, Name, is_of_one_kind
from ..disclosure import FEWEST_ROWS
from ..spelling import tidy
from ..table import Table
from .base import FEATURES, Assigned, Feature, assigned_table, beside, warn_of_new
from .design import CategoricalBlock

#: Text is free if so many of its levels occur once each. A fixed list has fewer: Adult's 42 countries give at most
#: about 15, in a sample of any size.
_FREE_SINGLES = 20


@FEATURES.member(
    "levels",
    column=NAME,
    levels=LEVELS,
    shares=listed(FINITE).omitting(()),
    pools=FLAG.omitting(False),
    has_holes=FLAG.omitting(False),
)
@dataclass(frozen=True)
class OneHot(Feature):
    """One 0/1 column for each level that training had, then one for its rare levels, and one for its holes.

    Attributes:
        shares: The training mean of each 0/1 column, which encodes a new level. Format 1 has none, and gives zeros.
        pools: Whether the column is free text, in which all rare and new levels are one.
    """

    column: Name
    levels: tuple[Level, ...]
    shares: tuple[float, ...] = ()
    pools: bool = False
    has_holes: bool = False

    def __post_init__(self) -> None:
        is_sound = is_of_one_kind(self.levels) and len(set(self.levels)) == len(self.levels)
        expect(is_sound and (self.levels or self.pools), "a column has bad levels")
        expect(len(self.shares) in (0, self.width), "the shares do not fit the levels")

    @classmethod
    def fit(cls, table: Table, name: Name) -> Self:
        column = table.levels(name)
        if column.is_text:
            suspect_columns.check_text(name, column, table.root.row_number)
        holes, *rows = np.bincount(table.select(column.codes) + 1, minlength=len(column.levels) + 1).tolist()
        counts = {level: count for level, count in zip(column.levels, rows, strict=True) if count}
        if pools := not column.declared and rows.count(1) >= _FREE_SINGLES:
            counts = _common(name, counts)
        else:
            matching.check_distinct(name, column)
        suspect_columns.check_level_count(name, list(counts))
        rare = len(table) - holes - sum(counts.values())
        shares = [count / len(table) for count in [*counts.values(), *[rare] * pools, *[holes] * (holes > 0)]]
        return cls(name, tuple(counts), tuple(shares), pools, holes > 0)

    @cached_property
    def width(self) -> int:
        return len(self.levels) + self.pools + self.has_holes

    @property
    def is_adaptive(self) -> bool:
        return self.pools

    def names(self) -> list[str]:
        others = [f"{self.column} is rare"] * self.pools + [f"{self.column} is missing"] * self.has_holes
        return [f"{self.column}={level}" for level in self.levels] + others

    def encode(self, values: Array) -> Array:
        xp = namespace(values)
        found = xp.hstack([hits(values, self.levels or ("",)), *[values != values] * self.has_holes])
        return xp.where(found.any(1)[:, None], found, beside(values, self._unseen))

    @classmethod
    def blocks(
        cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned
    ) -> Iterator[CategoricalBlock]:
        for feature, start in placed:
            if feature.column in assigned:
                codes = feature._assigned_codes(assigned[feature.column], len(table))
            elif (codes := feature._codes(table)).min(initial=0) < 0:
                table.root.remember(("unseen", feature), partial(feature._warn_of_unseen, table.root))
            yield CategoricalBlock(codes, feature.width, start, feature._unseen)

    @cached_property
    def _unseen(self) -> Array:
        return np.array(self.shares) if self.shares else np.zeros(self.width)

    def _codes(self, table: Table) -> Array:
        """Find each row's 0/1 column, or -1 for a level or a hole that training never had."""
        name = self.column
        if self.pools:
            column = table.levels(name)
            return table.root.remember(("pooled", self), lambda: self._pooled(column))[
                table.select(column.codes)
            ]
        codes = table.spelled({name: self.levels}).positions(name, self.levels)
        return np.where(table.holes(name).ravel(), self.width - 1, codes) if self.has_holes else codes

    def _pooled(self, column: Levels) -> Array:
        """Find the 0/1 column of each level of free text, and last that of a hole."""
        if not column.is_text:
            raise DataError(
                f"column {self.column!r} held text in training, but now holds {listing(column.levels, 3)}. "
                "Convert it to text."
            )
        position = {tidy(str(level)): index for index, level in enumerate(self.levels)}
        codes = [position.get(tidy(str(level)), len(self.levels)) for level in column.levels]
        return np.array([*codes, self.width - 1 if self.has_holes else -1])

    def _assigned_codes(self, value: Any, rows: int) -> Array:
        name = self.column
        table = assigned_table(name, value, rows) if np.ndim(value) else assigned_table(name, [value], 1)
        levels = table.spelled({name: self.levels}).labels(name)[1]
        for level in () if self.pools else set(levels).difference(self.levels):
            raise DataError(
                f"cannot assign {level!r} to column {name!r}: no training row has that level. "
                f"{suggestion(level, self.levels)}"
            )
        return np.broadcast_to(self._codes(table), rows)

    def _warn_of_unseen(self, table: Table) -> None:
        codes, column = self._codes(table), table.levels(self.column)
        new = np.unique(column.codes[codes < 0]).tolist()
        found = listing([column.levels[code] for code in new if code >= 0], 5)
        kinds = ["levels"] * bool(found) + ["missing values"] * (new[0] < 0)
        warn_of_new(
            table,
            codes < 0,
            f"column {self.column!r} has {' and '.join(kinds)} that training did not, in {np.sum(codes < 0):,} of "
            f"{len(table):,} rows{': ' * bool(found)}{found}. They are encoded as "
            f"{'the average level' if self.shares else 'zeros'}.",
        )


def hits(values: Array, levels: Sequence[Level]) -> Array:
    """Compare a column of numbers with each level. A float32 column holds 0.1 as the nearest float32."""
    if any(isinstance(level, str) for level in levels):
        raise DataError(
            f"The batch has numbers where training had text such as {levels[0]!r}. "
            "Give both the same kind of label."
        )
    return values == beside(values, levels, values.dtype if "float" in str(values.dtype) else None)


def _common(name: Name, counts: dict[Level, int]) -> dict[Level, int]:
    """Keep the levels of free text that so many rows share that they say nothing of any one.

    People type titles in any case and with any punctuation, so here even "RN" and "rn." are one level.
    """
    spellings: dict[str, list[Level]] = {}
    for level in counts:
        spellings.setdefault(tidy(str(level)), []).append(level)
    totals = {
        max(same, key=counts.__getitem__): sum(map(counts.__getitem__, same)) for same in spellings.values()
    }
    if not (common := {level: count for level, count in sorted(totals.items()) if count >= FEWEST_ROWS}):
        warn(
            f"column {name!r} is free text in which no level has {FEWEST_ROWS} rows, so its levels are all pooled. "
            "Leave it out or, to keep each level, give it a categorical type."
        )
    return common

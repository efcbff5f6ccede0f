"""The encoder behind `features`: fitted once on training rows, then applied to any table."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cslmodel._codecs import listed, record
from cslmodel._errors import DataError, listing, suggestion

from .. import suspect_columns
from ..columns import Level, Levels, Name, Numbers
from ..table import Table
from .base import FEATURES, Assigned, Basis, Derived, Feature, design_of, placed
from .design import Design
from .one_hot import OneHot
from .scaled import Scaled


@dataclass(frozen=True)
class Encoder:
    """Features side by side. It holds no rows.

    >>> from cslmodel._data import as_table
    >>> encoder = Encoder.fit(as_table({"age": [20, 40], "sex": ["F", "M"]}))
    >>> encoder.names
    ('age', 'sex=F', 'sex=M')
    >>> encoder.encode(as_table({"age": [50]}), {"sex": "M"}).dense().tolist()
    [[2.0, 0.0, 1.0]]
    """

    features: tuple[Feature, ...]

    @classmethod
    def fit(
        cls,
        table: Table,
        columns: Sequence[Name] | None = None,
        exclude: Sequence[Name] = (),
        standardize: bool = True,
        basis: Basis | None = None,
    ) -> "Encoder":
        """Learn the features of these rows, and of no others in their source."""
        names = _chosen(table, columns, exclude)
        fitted: dict[Name, Feature] = {
            name: OneHot.fit(table, name) for name in names if isinstance(table.column(name), Levels)
        }
        numeric = [name for name in names if name not in fitted]
        fitted |= {each.column: each for each in Scaled.fit(table, numeric, standardize)}
        for name in names if columns is None else ():  # a column that the user listed is there on purpose
            column = table.column(name)
            if isinstance(column, Numbers):
                suspect_columns.check_not_row_numbers(name, column.values, alone=len(names) == 1)
            elif isinstance(column, Levels):
                suspect_columns.check_not_all_distinct(name, column)
        plain = [fitted[name] for name in names]
        return cls(tuple(plain if basis is None else basis.features(table, plain)))

    @cached_property
    def columns(self) -> tuple[Name, ...]:
        """The source columns, in order."""
        return tuple(dict.fromkeys(name for feature in self.features for name in feature.columns))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each encoded column."""
        return tuple(name for feature in self.features for name in feature.names())

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def is_adaptive(self) -> bool:
        """Whether the training rows decided more than a scaling of any feature, such as knots."""
        return any(feature.is_adaptive for feature in self.features)

    @cached_property
    def levels(self) -> dict[Name, tuple[Level, ...]]:
        """The encoded levels of each column of labels."""
        return {each.column: each.levels for each in self._plain if isinstance(each, OneHot)}

    @cached_property
    def shapes(self) -> dict[Name, tuple[int, ...]]:
        """The shape of a row's value in each column of numbers."""
        return {each.column: each.shape for each in self._plain if isinstance(each, Scaled)}

    @property
    def _plain(self) -> list[Feature]:
        return [each for feature in self.features for each in feature.plain]

    def reading(self, column: Name) -> list[tuple[Feature, slice]]:
        """Find the features that read a column, each with its place among the encoded columns."""
        if column not in self.columns:
            raise DataError(
                f"column {column!r} is not among the features. {suggestion(column, self.columns)}"
            )
        return [(each, place) for each, place in self.places if column in each.columns]

    @cached_property
    def places(self) -> list[tuple[Feature, slice]]:
        return [(each, slice(start, start + each.width)) for each, start in placed(self.features)]

    def place(self, feature: Feature) -> slice:
        return self.places[self.features.index(feature)][1]

    def check_computable(self, column: Name) -> None:
        """Refuse to put a number that a model computes into a column of labels or of arrays."""
        if column in self.levels or math.prod(self.shapes.get(column, ())) != 1:
            raise DataError(
                f"column {column!r} holds {'labels' if column in self.levels else 'arrays'}, so it cannot take a "
                "number computed by a model. Assign it a fixed value or another column."
            )

    def encode(self, table: Table, assigned: Assigned | None = None) -> Design:
        """Encode a table, with each column in `assigned` set to one value or to one for each row."""
        table.require(name for name in self.columns if name not in (assigned or ()))
        return design_of(self.features, table, assigned)


def _repeats_no_column(features: Sequence[Feature]) -> bool:
    plain = [(type(each), each.columns) for each in features if not isinstance(each, Derived)]
    return bool(features) and len(set(plain)) == len(plain)


ENCODER = record(
    Encoder, features=listed(FEATURES.codec).where(_repeats_no_column, "it lists no column, or one twice")
)


def _chosen(table: Table, columns: Sequence[Name] | None, exclude: Sequence[Name]) -> list[Name]:
    table.require(exclude)
    excluded = set(exclude)
    names = [name for name in (table.names if columns is None else columns) if name not in excluded]
    table.require(names)
    if not len(table):
        raise DataError("there are no rows to fit the features on. Pass more rows.")
    if not names:
        raise DataError(
            f"features has no column left: the table has {listing(table.names)}. Exclude fewer, or add some."
        )
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"features lists {listing(repeated)} more than once. List each column once.")
    everything = frozenset(table.names)
    for name in names if columns is None else ():
        suspect_columns.check_not_duplicate(name, everything)
    return names

"""The encoder behind `features`: fitted once on training rows, then applied to any table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cslmodel._codecs import listed, record
from cslmodel._errors import DataError, listing, suggestion

from ..columns import Array, Level, Name
from ..table import Table
from .base import FEATURES, Assigned, Basis, Derived, Feature, design_of, placed
from .choice import chosen_columns, plain_features
from .design import Design
from .missing import Missing
from .one_hot import OneHot
from .scaled import Scaled
from .sparse import SparseColumns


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
        names = chosen_columns(table, columns, exclude)
        if not (plain := plain_features(table, names, standardize, swept=columns is None)):
            raise DataError(
                f"features has no column left: the table has {listing(table.names)}. Exclude fewer, or add some."
            )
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
    def is_sparse(self) -> bool:
        return any(isinstance(each, SparseColumns) for each in self.features)

    @cached_property
    def levels(self) -> dict[Name, tuple[Level, ...]]:
        """The levels of each column of labels that has them all encoded, and so none pooled."""
        return {
            each.column: each.levels for each in self.plain if isinstance(each, OneHot) and not each.pools
        }

    @cached_property
    def shapes(self) -> dict[Name, tuple[int, ...]]:
        """The shape of a row's value in each column of numbers."""
        sparse = {each.column: (each.count,) for each in self.plain if isinstance(each, SparseColumns)}
        return {each.column: each.shape for each in self.plain if isinstance(each, Scaled)} | sparse

    @property
    def plain(self) -> list[Feature]:
        """The features that read the table, as against those derived from them."""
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

    def positions(self, column: Name) -> list[int]:
        """Find the encoded positions of all the features of a column."""
        return [index for _, place in self.reading(column) for index in range(place.start, place.stop)]

    def monotone(self, column: Name) -> list[int]:
        """Find the encoded positions whose weights, if none is negative, make a score rise with this column."""
        reading = [(each, place) for each, place in self.reading(column) if not isinstance(each, Missing)]
        self.check_single_numbers(column, "no score is monotone in it. Name a column of single numbers")
        if not all(each.is_increasing for each, _ in reading):
            raise DataError(
                f"a score on this basis cannot be kept monotone in {column!r}. Use Splines(), or no basis."
            )
        return [index for _, place in reading for index in range(place.start, place.stop)]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """What was subtracted from each encoded column, and what it was then divided by."""
        mean, scale = np.zeros(self.width), np.ones(self.width)
        for feature, place in self.places:
            if isinstance(feature, Scaled):
                mean[place], scale[place] = feature.mean, feature.scale
        return mean, scale

    def place(self, feature: Feature) -> slice:
        return self.places[self.features.index(feature)][1]

    def check_single_numbers(self, column: Name, use: str) -> None:
        """Refuse a column of labels or of arrays, for a use that needs one number in each row."""
        if column not in self.shapes or math.prod(self.shapes[column]) != 1:
            raise DataError(
                f"column {column!r} holds {'arrays' if column in self.shapes else 'labels'}, so {use}."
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

"""What a feature is. A new kind is one file: a subclass of `Derived`, and a `Basis` that asks for it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cslmodel._atoms.arrays import Array, namespace
from cslmodel._codecs import Family
from cslmodel._errors import DataError, ModelingError, warn

from ..arrays import chunks
from ..columns import Name
from ..table import Table, as_table
from .design import Block, Design, NumericBlock

#: Chunks stay as tall as for this many columns, since a product with a tall matrix is the faster.
_WIDEST_CHUNK = 128
#: The columns that `assign` has set, each to one value or to one for each row.
Assigned = Mapping[Name, Any]
#: A kind can be saved once it joins its family, as in `@FEATURES.member("tag", field=CODEC)`.
FEATURES, BASES = Family(), Family()


class Feature(ABC):
    """Some encoded columns, and all that was learnt from the training rows to compute them.

    A subclass is a frozen dataclass with a class method `fit`. Several features may read one column.
    """

    #: The one column that it reads, unless it is derived.
    column: Name
    #: No encoded column ever falls as its input rises.
    is_increasing: ClassVar[bool] = False

    @property
    def columns(self) -> tuple[Name, ...]:
        """The table's columns that the feature reads."""
        return (self.column,)

    @property
    def is_adaptive(self) -> bool:
        """Whether the training rows decided more than a scaling, so that bounds from those rows must allow for it."""
        return False

    @abstractmethod
    def names(self) -> list[str]:
        """Name each encoded column."""

    @abstractmethod
    def encode(self, values: Array) -> Array:
        """Turn a matrix of the feature's inputs into its encoded columns, for NumPy and torch alike."""

    @classmethod
    @abstractmethod
    def blocks(cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned) -> Iterable[Block]:
        """Encode a table by several features of this kind, each with the position of its first column."""

    @cached_property
    def width(self) -> int:
        return len(self.names())

    @property
    def plain(self) -> tuple[Feature, ...]:
        """The features that read the table for this one: itself, unless it is derived."""
        return (self,)

    def substitute(self, values: Mapping[Name, Array], others: Callable[[Feature], Array]) -> Array:
        """Encode columns that are given as matrices, such as tensors. `others` encodes what reads none of them."""
        return self.encode(values[self.column]) if self.column in values else others(self)


class Derived(Feature):
    """A function of other features. `encode` gets their encoded columns, and so meets no text and no bad value."""

    sources: tuple[Feature, ...]
    is_adaptive = True

    @property
    def columns(self) -> tuple[Name, ...]:
        return tuple(dict.fromkeys(name for each in self.sources for name in each.columns))

    @property
    def plain(self) -> tuple[Feature, ...]:
        return tuple(plain for each in self.sources for plain in each.plain)

    @classmethod
    def blocks(cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned) -> Iterator[Block]:
        for feature, start in placed:
            inputs = design_of(feature.sources, table, assigned)
            values = np.empty((len(table), feature.width))
            for rows in chunks(len(table), min(max(feature.width, inputs.shape[1]), _WIDEST_CHUNK)):
                values[rows] = feature.encode(inputs.take(rows).dense())
            yield replace(NumericBlock.unscaled(values, start), is_derived=True)

    def substitute(self, values: Mapping[Name, Array], others: Callable[[Feature], Array]) -> Array:
        if values.keys().isdisjoint(self.columns):
            return others(self)
        parts = [each.substitute(values, others) for each in self.sources]
        return self.encode(namespace(parts[0]).hstack(parts))


class Basis(ABC):
    """The `basis` of `features`: a frozen dataclass that says which features to fit."""

    @abstractmethod
    def features(self, table: Table, plain: Sequence[Feature]) -> Iterable[Feature]:
        """Fit the features to use, on the training rows, given those that there would be without a basis."""

    def freedom(self, plain: Sequence[Feature]) -> float:
        """Bound what a choice among all of its possible fits adds to a linear score's VC dimension."""
        return math.inf


def placed(features: Iterable[Feature]) -> Iterator[tuple[Feature, int]]:
    """Pair each feature with the position of its first encoded column."""
    start = 0
    for feature in features:
        yield feature, start
        start += feature.width


def design_of(features: Sequence[Feature], table: Table, assigned: Assigned | None = None) -> Design:
    """Encode a table by these features, side by side."""
    kinds: dict[type[Feature], list[tuple[Feature, int]]] = {}
    for feature, start in placed(features):
        kinds.setdefault(type(feature), []).append((feature, start))
    blocks = [block for kind, own in kinds.items() for block in kind.blocks(own, table, assigned or {})]
    return Design.of((len(table), sum(each.width for each in features)), blocks)


def beside(values: Array, constant: Any, dtype: Any = None) -> Array:
    """Make a constant an array of the same library and device as `values`, in float64 unless told."""
    xp = namespace(values)
    array = xp.asarray(constant, dtype=dtype or xp.float64)
    return array if xp is np else array.to(values.device, non_blocking=True)


def check_whole_number(value: Any, name: str, *, least: int) -> int:
    """Check an argument of a basis. The most is what a saved file can hold."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value < 2**31:
        raise ModelingError(f"{name} is a whole number of at least {least}, not {value!r}.")
    return int(value)


def warn_of_new(table: Table, rows: Array, message: str) -> None:
    """Warn of what training never had in these rows. Blank rows get one warning, and not one for each column."""
    blank = table.blank_rows()
    if len(table.names) == 1 or np.any(rows & ~blank):
        warn(message)
    else:
        note = f"{blank.sum():,} of {len(table):,} rows are blank. Each feature counts as missing there."
        table.remember("warned of blank rows", lambda: warn(note))


def assigned_table(name: Name, values: Any, rows: int) -> Table:
    if len(values) != rows:
        raise DataError(
            f"cannot assign {len(values):,} values to column {name!r} in a table of {rows:,} rows. "
            "Assign one value, or one for each row."
        )
    return as_table({name: values})

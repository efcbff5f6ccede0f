"""A column of numbers, booleans or arrays, standardised or as it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cslmodel._atoms.arrays import Array, namespace
from cslmodel._codecs import COUNT, FINITE, NAME, SHAPE, expect, listed, optional
from cslmodel._errors import DataError

from ..columns import Name, Numbers, Stored
from ..table import Table
from .base import FEATURES, Assigned, Feature, assigned_table, beside, warn_of_new
from .design import NumericBlock
from .standardising import check_scalable, moments

_SCALE = optional(FINITE.where(lambda scale: scale > 0, "a scale is not positive")).converted(
    lambda scale: None if math.isinf(scale) else scale, lambda scale: scale or math.inf
)
_FIELDS = {
    "column": NAME,
    "shape": SHAPE,
    "mean": listed(FINITE),
    "scale": listed(_SCALE),
    "fill": listed(FINITE).omitting(()),
    "holes": listed(COUNT).omitting(()),
}


@FEATURES.member("number", **_FIELDS)
@dataclass(frozen=True)
class Scaled(Feature):
    """A number or a flattened array, encoded as `(value - mean) / scale`. The scale may be infinite.

    Attributes:
        fill: What a hole counts as, which is the training mean. Empty where that is `mean` itself.
        holes: The entries that had holes in training.
    """

    column: Name
    shape: tuple[int, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    fill: tuple[float, ...] = ()
    holes: tuple[int, ...] = ()
    is_increasing = True
    _content = "numbers"

    def __post_init__(self) -> None:
        sizes = {len(self.mean), len(self.scale), len(self.fill or self.mean)}
        expect(sizes == {self.width}, "the means and scales do not fit the shape")

    @staticmethod
    def fit(table: Table, names: Sequence[Name], standardize: bool) -> Iterator["Scaled"]:
        """Fit several columns at once, since those of one frame are read in one pass."""
        for name in names:
            if not math.prod(table.shape(name)):
                raise DataError(
                    f"column {name!r} holds empty arrays. Leave it out with features(exclude=...)."
                )
        unscaled = {name for name in names if not standardize or _is_boolean(table, name)}
        # An array on disk has no holes to fill, so it is not read for its mean alone.
        unread = {name for name in unscaled if isinstance(table.column(name), Stored)}
        found = {name: rest for name, *rest in moments(table, [name for name in names if name not in unread])}
        for name in names:
            shape, (mean, scale, holes) = table.shape(name), found.get(name, (np.zeros(0),) * 3)
            entries = tuple(np.flatnonzero(holes).tolist())
            if name in unscaled:
                kind, width = Boolean if _is_boolean(table, name) else Scaled, math.prod(shape)
                fill = tuple(np.nan_to_num(mean, posinf=0, neginf=0).tolist())
                yield kind(name, shape, (0.0,) * width, (1.0,) * width, fill, entries)
            else:
                check_scalable(name, scale)
                yield Scaled(name, shape, tuple(mean.tolist()), tuple(scale.tolist()), (), entries)

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    def names(self) -> list[str]:
        return entry_names(self.column, self.shape)

    def encode(self, values: Array) -> Array:
        mean, scale, fill = beside(values, self._moments)
        return (namespace(values).where(values != values, fill, values) - mean) / scale

    @classmethod
    def blocks(
        cls, placed: Sequence[tuple[Self, int]], table: Table, assigned: Assigned
    ) -> Iterator[NumericBlock]:
        """Leave the scaling to the design, so that the user's numbers are viewed and never copied."""
        places = {feature.column: (feature, start) for feature, start in placed}
        read = [name for name in places if name not in assigned]
        kinds = tuple((name, places[name][0].shape) for name in read)
        table.root.remember((cls, kinds), lambda: [places[name][0].check(table) for name in read])
        given = [
            ([name], _assigned_numbers(feature, assigned[name], len(table)))
            for name, (feature, _) in places.items()
            if name in assigned
        ]
        for run, values in table.blocks(read) + given:
            features, starts = zip(*(places[name] for name in run), strict=True)
            mean, scale, fill = np.hstack([each._moments for each in features])
            holes = None
            if any(name not in assigned and table.has_holes(name) for name in run):
                holes = np.isnan(values)
                values = np.where(holes, fill, values)
                for feature, own in zip(features, np.hsplit(holes.any(axis=0), len(run)), strict=True):
                    if not set(np.flatnonzero(own).tolist()) <= set(feature.holes):
                        table.root.remember(
                            ("new holes", feature.column), partial(_warn_of_holes, feature, table)
                        )
            yield NumericBlock(
                values, mean, scale, np.add.outer(starts, np.arange(features[0].width)).ravel(), holes
            )

    def check(self, table: Table) -> None:
        """Refuse a column that is of another kind than in training."""
        if table.is_text(self.column):
            levels = table.levels(self.column).levels
            odd = next((level for level in levels if not str(level).isdecimal()), levels[0])
            raise DataError(
                f"column {self.column!r} held {self._content} in training, but now holds text, such as "
                f"{odd!r}. Convert it as the training table was."
            )
        shape = table.shape(self.column)
        if shape != self.shape and not self.width == math.prod(shape) == 1:
            raise DataError(
                f"column {self.column!r} had shape {self.shape} in each training row, but now has shape "
                f"{shape}. Reshape it as the training table was."
            )

    @cached_property
    def _moments(self) -> Array:
        return np.array([self.mean, self.scale, self.fill or self.mean])


@FEATURES.member("boolean", **_FIELDS)
class Boolean(Scaled):
    """True and False as 1 and 0. Later tables may hold them as those numbers, and as no others."""

    _content = "booleans"

    def check(self, table: Table) -> None:
        super().check(table)
        if isinstance(table.column(self.column), Stored):
            return
        values = table.root.unchecked(self.column)
        if (
            values.dtype != bool
            and (others := values[(values != 0) & (values != 1) & (values == values)]).size
        ):
            raise DataError(
                f"column {self.column!r} held booleans in training, but now holds {others[0]}. "
                "Use True and False, or 1 and 0."
            )


def entry_names(column: Name, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [str(column)]
    return [f"{column}[{', '.join(map(str, index))}]" for index in np.ndindex(shape)]


def _warn_of_holes(feature: Scaled, table: Table) -> None:
    rows = table.root.holes(feature.column).reshape(len(table.root), -1).max(axis=1)
    fill = f"{(feature.fill or feature.mean)[0]:.6g}" if feature.width == 1 else "its entry's training mean"
    warn_of_new(
        table.root,
        rows,
        f"column {feature.column!r} has missing values in {rows.sum():,} of {len(rows):,} rows, where training "
        f"had none. Each counts as {fill}.",
    )


def _is_boolean(table: Table, name: Name) -> bool:
    column = table.column(name)
    values = column.values if isinstance(column, Numbers) else table.take(slice(1)).unchecked(name)
    return values.dtype == bool or (isinstance(column, Numbers) and column.are_booleans)


def _assigned_numbers(feature: Scaled, value: Any, rows: int) -> Array:
    name = feature.column
    values = np.asarray(value)
    # A scalar, or one row's array, serves all rows.
    is_shared = values.ndim == 0 or (values.shape == feature.shape and feature.width > 1) or len(values) == 1
    if is_shared and values.shape in ((), feature.shape):
        values = values[None]
    table = assigned_table(name, values, len(values) if is_shared else rows)
    if table.is_text(name) or math.prod(table.shape(name)) not in (1, feature.width):
        kind = f"arrays of shape {feature.shape}" if feature.shape else "numbers"
        raise DataError(
            f"cannot assign {repr(values[:1].tolist()[0])[:60]} to column {name!r}, which holds "
            f"{kind}. Assign a value of that kind."
        )
    numbers = table.numbers(name).reshape(len(table), -1)
    return np.broadcast_to(numbers, (rows, feature.width))

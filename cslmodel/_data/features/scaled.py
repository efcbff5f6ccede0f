"""A column of numbers, booleans or arrays, standardised or as it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import FINITE, NAME, SHAPE, expect, listed, optional
from cslmodel._errors import DataError

from ..columns import Name, Numbers, Stored
from ..table import Table
from .base import FEATURES, Assigned, Feature, assigned_table, beside
from .design import NumericBlock
from .standardising import standardised

_SCALE = optional(FINITE.where(lambda scale: scale > 0, "a scale is not positive")).converted(
    lambda scale: None if math.isinf(scale) else scale, lambda scale: scale or math.inf
)
_FIELDS = {"column": NAME, "shape": SHAPE, "mean": listed(FINITE), "scale": listed(_SCALE)}


@FEATURES.member("number", **_FIELDS)
@dataclass(frozen=True)
class Scaled(Feature):
    """A number or a flattened array, encoded as `(value - mean) / scale`. The scale may be infinite."""

    column: Name
    shape: tuple[int, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]

    def __post_init__(self) -> None:
        expect(len(self.mean) == len(self.scale) == self.width, "the means and scales do not fit the shape")

    @staticmethod
    def fit(table: Table, names: Sequence[Name], standardize: bool) -> Iterator["Scaled"]:
        """Fit several columns at once, since those of one frame are read in one pass."""
        varying = []
        for name in names:
            if not (width := math.prod(table.shape(name))):
                raise DataError(
                    f"column {name!r} holds empty arrays. Leave it out with features(exclude=...)."
                )
            if (is_boolean := _is_boolean(table, name)) or not standardize:
                yield (Boolean if is_boolean else Scaled)(
                    name, table.shape(name), (0.0,) * width, (1.0,) * width
                )
            else:
                varying.append(name)
        for name, mean, scale in standardised(table, varying):
            yield Scaled(name, table.shape(name), tuple(mean.tolist()), tuple(scale.tolist()))

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.column,)

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    def names(self) -> list[str]:
        if not self.shape:
            return [str(self.column)]
        return [f"{self.column}[{', '.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    def encode(self, values: Array) -> Array:
        return (values - beside(values, self._moments[0])) / beside(values, self._moments[1])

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
            mean, scale = np.hstack([each._moments for each in features])
            yield NumericBlock(
                values, mean, scale, np.add.outer(starts, np.arange(features[0].width)).ravel()
            )

    def check(self, table: Table) -> None:
        """Refuse a column that is of another kind than in training."""
        if table.is_text(self.column):
            levels = table.root.labels(self.column)[1]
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

    _content = "numbers"

    @cached_property
    def _moments(self) -> Array:
        return np.array([self.mean, self.scale])


@FEATURES.member("boolean", **_FIELDS)
class Boolean(Scaled):
    """True and False as 1 and 0. Later tables may hold them as those numbers, and as no others."""

    _content = "booleans"

    def check(self, table: Table) -> None:
        super().check(table)
        if isinstance(table.column(self.column), Stored):
            return
        values = table.root.numbers(self.column)
        if values.dtype != bool and (others := values[(values != 0) & (values != 1)]).size:
            raise DataError(
                f"column {self.column!r} held booleans in training, but now holds {others[0]}. "
                "Use True and False, or 1 and 0."
            )


def _is_boolean(table: Table, name: Name) -> bool:
    column = table.column(name)
    values = column.values if isinstance(column, Numbers) else table.take(slice(1)).unchecked(name)
    return values.dtype == bool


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

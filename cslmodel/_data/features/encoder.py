"""The encoder behind `features`: fitted once on training rows, then applied to any table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cslmodel._errors import DataError, listing, suggestion, warn

from .. import matching
from ..columns import Array, Name, Stored
from ..table import Table, as_table
from .design import CategoricalBlock, Design, NumericBlock
from .fitting import fit_features
from .kinds import Feature, OneHot, Scaled, expect, feature_from_json


@dataclass(frozen=True)
class Encoder:
    """One 0/1 column for each level of a label, and a standardised column for each number. It holds no rows.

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
    ) -> "Encoder":
        """Learn the levels, means and deviations of these rows, and of no others in their source."""
        return cls(fit_features(table, columns, exclude, standardize))

    @cached_property
    def columns(self) -> tuple[Name, ...]:
        """The source columns, in order."""
        return tuple(feature.column for feature in self.features)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each encoded column."""
        return tuple(name for feature in self.features for name in feature.names())

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def is_text(self, column: Name) -> bool:
        feature, _ = self._find(column)
        return isinstance(feature, OneHot) and isinstance(feature.levels[0], str)

    def locate(self, column: Name) -> tuple[int, float, float]:
        """The encoded position, mean and scale of a column that holds one number in each row."""
        feature, start = self._find(column)
        if isinstance(feature, OneHot) or feature.width != 1:
            kind = "labels" if isinstance(feature, OneHot) else "arrays"
            raise DataError(
                f"column {column!r} holds {kind}, so it cannot take a number computed by a model. "
                "Assign it a fixed value or another column."
            )
        return start, feature.mean[0], feature.scale[0]

    def encode(self, table: Table, assigned: Mapping[Name, Any] | None = None) -> Design:
        """Encode a table, with each column in `assigned` set to one value or to one for each row."""
        assigned = assigned or {}
        table.require(name for name in self.columns if name not in assigned)
        numeric, categorical, read = [], [], []
        for name, (feature, start) in self._places.items():
            if isinstance(feature, OneHot):
                codes = (
                    _assigned_codes(feature, assigned[name], len(table))
                    if name in assigned
                    else _codes(feature, table)
                )
                categorical.append(CategoricalBlock(codes, feature.width, start))
            elif name in assigned:
                numeric.append(self._block((name,), _assigned_numbers(feature, assigned[name], len(table))))
            else:
                read.append(feature)
        names = tuple(feature.column for feature in read)
        kinds = tuple((feature.shape, feature.boolean) for feature in read)
        table.root.remember(("kinds", names, kinds), lambda: _check_kinds(read, table))
        numeric += [self._block(tuple(run), values) for run, values in table.blocks(names)]
        numeric.sort(key=lambda block: block.positions[0])
        return Design((len(table), self.width), tuple(numeric), tuple(categorical))

    def to_json(self) -> dict[str, Any]:
        return {"features": [feature.to_json() for feature in self.features]}

    @classmethod
    def from_json(cls, saved: Any) -> "Encoder":
        sound = (
            isinstance(saved, dict) and isinstance(saved.get("features"), list) and bool(saved["features"])
        )
        expect(sound, "encoder", "it lists no columns")
        encoder = cls(tuple(map(feature_from_json, saved["features"])))
        expect(len(set(encoder.columns)) == len(encoder.columns), "encoder", "it lists a column twice")
        return encoder

    @cached_property
    def _places(self) -> dict[Name, tuple[Feature, int]]:
        starts = itertools.accumulate((feature.width for feature in self.features), initial=0)
        return {
            feature.column: (feature, start) for feature, start in zip(self.features, starts, strict=False)
        }

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The mean and scale of every encoded column."""
        mean, scale = np.zeros(self.width), np.ones(self.width)
        for feature, start in self._places.values():
            if isinstance(feature, Scaled):
                span = slice(start, start + feature.width)
                mean[span], scale[span] = feature.mean, feature.scale
        return mean, scale

    def _find(self, column: Name) -> tuple[Feature, int]:
        if column not in self._places:
            raise DataError(
                f"column {column!r} is not among the features. {suggestion(column, self.columns)}"
            )
        return self._places[column]

    def _block(self, run: tuple[Name, ...], values: Array) -> NumericBlock:
        _, start = self._places[run[0]]
        if len(run) == 1:
            positions = np.arange(start, start + values.shape[1])
        else:
            positions = np.array([self._places[name][1] for name in run])
        mean, scale = self._moments
        return NumericBlock(values, mean[positions], scale[positions], positions)


def _check_kinds(features: Sequence[Scaled], table: Table) -> None:
    for feature in features:
        name = feature.column
        trained = "booleans" if feature.boolean else "numbers"
        if table.is_text(name):
            raise DataError(
                f"column {name!r} held {trained} in training, but now holds text, such as "
                f"{_odd_text(table, name)!r}. Convert it as the training table was."
            )
        shape = table.shape(name)
        if shape != feature.shape and not feature.width == math.prod(shape) == 1:
            raise DataError(
                f"column {name!r} had shape {feature.shape} in each training row, but now has shape {shape}. "
                "Reshape it as the training table was."
            )
        if feature.boolean and not isinstance(table.column(name), Stored):
            _check_boolean(name, table.root.numbers(name))


def _odd_text(table: Table, name: Name) -> object:
    levels = table.root.labels(name)[1]
    return next((level for level in levels if not str(level).isdecimal()), levels[0])


def _check_boolean(name: Name, values: Array) -> None:
    if values.dtype != bool and (others := values[(values != 0) & (values != 1)]).size:
        raise DataError(
            f"column {name!r} held booleans in training, but now holds {others[0]}. "
            "Use True and False, or 1 and 0."
        )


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
        codes, levels = _assigned_table(name, value, rows).labels(name)
    position = {level: index for index, level in enumerate(feature.levels)}
    for level in levels:
        if level not in position:
            raise DataError(
                f"cannot assign {level!r} to column {name!r}: no training row has that level. "
                f"{suggestion(level, feature.levels)}"
            )
    return np.broadcast_to(np.array([position[level] for level in levels], np.intp)[codes], rows)


def _assigned_numbers(feature: Scaled, value: Any, rows: int) -> Array:
    name = feature.column
    values = np.asarray(value)
    # A scalar, or one row's array, serves all rows.
    is_shared = values.ndim == 0 or (values.shape == feature.shape and feature.width > 1) or len(values) == 1
    if is_shared and values.shape in ((), feature.shape):
        values = values[None]
    table = _assigned_table(name, values, len(values) if is_shared else rows)
    if table.is_text(name) or math.prod(table.shape(name)) not in (1, feature.width):
        kind = f"arrays of shape {feature.shape}" if feature.shape else "numbers"
        raise DataError(
            f"cannot assign {repr(values[:1].tolist()[0])[:60]} to column {name!r}, which holds "
            f"{kind}. Assign a value of that kind."
        )
    numbers = table.numbers(name).reshape(len(table), -1)
    return np.broadcast_to(numbers, (rows, feature.width))


def _assigned_table(name: Name, values: Any, rows: int) -> Table:
    if len(values) != rows:
        raise DataError(
            f"cannot assign {len(values):,} values to column {name!r} in a table of {rows:,} rows. "
            "Assign one value, or one for each row."
        )
    return as_table({name: values})

"""Choosing the columns behind `features`, and learning their levels, means and deviations."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cslmodel._errors import DataError, listing

from .. import suspect_columns
from ..arrays import Moments
from ..columns import Array, Levels, Name, Numbers, Stored
from ..disclosure import coarse
from ..table import Table
from .kinds import Feature, OneHot, Scaled
from .rare_values import discreet
from .usual import usual_sizes

#: What a few steps of arithmetic can leave in a float64, relative to its size.
_ROUNDING = 1e-13
#: A mean this many times the usual entry comes from a wild value, and subtracting it would round the others away.
_SWAMPING = 1e3
#: The usual entry of a column on disk is read from at most this many rows, and fewer if they are wide.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1024, 1 << 19


def fit_features(
    table: Table, columns: Sequence[Name] | None, exclude: Sequence[Name], standardize: bool
) -> tuple[Feature, ...]:
    names = _chosen(table, columns, exclude)
    features: dict[Name, Feature] = {}
    for name in names:
        column = table.column(name)
        if isinstance(column, Levels):
            features[name] = _one_hot(table, name, column)
        elif math.prod(table.shape(name)) == 0:
            raise DataError(f"column {name!r} holds empty arrays. Leave it out with features(exclude=...).")
        elif not standardize or _is_boolean(table, name):
            width = math.prod(table.shape(name))
            features[name] = Scaled(
                name, table.shape(name), (0.0,) * width, (1.0,) * width, _is_boolean(table, name)
            )
    for feature in _standardised(table, [name for name in names if name not in features]):
        features[feature.column] = discreet(table, feature)
    for name in names if columns is None else ():  # a column that the user listed is there on purpose
        column = table.column(name)
        if isinstance(column, Numbers):
            suspect_columns.check_not_row_numbers(name, column.values, alone=len(names) == 1)
        elif isinstance(column, Levels):
            suspect_columns.check_not_all_distinct(name, column)
    return tuple(features[name] for name in names)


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


def _one_hot(table: Table, name: Name, column: Levels) -> OneHot:
    if table.is_text(name) and column.codes.min() >= 0:  # otherwise `labels` reports the missing values
        suspect_columns.check_text(name, column)
    suspect_columns.check_level_count(name, column.levels)
    return OneHot(name, table.labels(name)[1])


def _is_boolean(table: Table, name: Name) -> bool:
    column = table.column(name)
    values = column.values if isinstance(column, Numbers) else table.take(slice(1)).unchecked(name)
    return values.dtype == bool


def _standardised(table: Table, names: list[Name]) -> Iterator[Scaled]:
    stored = [name for name in names if isinstance(table.column(name), Stored)]
    held = [name for name in names if name not in stored]
    for run, values in table.blocks(held, check=False):
        moments = Moments(values.shape[1])
        moments.add(values)
        yield from _scaled(table, run, *moments.result(), values)
    if stored:
        running = {name: Moments(math.prod(table.shape(name))) for name in stored}
        for piece in table.pieces():
            for (name,), values in piece.blocks(stored):
                running[name].add(values)
        for name in stored:
            rows = max(1, _SAMPLE_CELLS // math.prod(table.shape(name)))
            sample = table.take(slice(None, None, 1 + len(table) // min(rows, _SAMPLE_ROWS))).unchecked(name)
            yield from _scaled(table, [name], *running[name].result(), sample.reshape(len(sample), -1))


def _scaled(table: Table, run: list[Name], mean: Array, deviation: Array, values: Array) -> Iterator[Scaled]:
    finite = np.isfinite(deviation)
    if not finite.all():
        name = run[int(finite.argmin())] if len(run) > 1 else run[0]
        if not isinstance(table.column(name), Stored):
            table.numbers(name)  # raises for NaN and infinity, which leaves overflow
        raise DataError(f"column {name!r} has values too large to standardise (beyond 1e150). Rescale it.")
    table.vouch(run)
    size = np.maximum(np.abs(mean), deviation)
    if (tiny := (size > 0) & (size < 1e-150)).any():
        name = run[int(tiny.argmax())] if len(run) > 1 else run[0]
        raise DataError(f"column {name!r} has values too small to standardise (below 1e-150). Rescale it.")
    # A solver would fit rounding as readily as anything else, so a column that has no more encodes as zeros.
    rounding = max(_ROUNDING, float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0)
    scale = np.where(deviation > rounding * np.abs(mean), deviation, np.where(deviation > 0, np.inf, 1.0))
    usual = usual_sizes(values)
    swamped = (usual > 0) & (np.abs(mean) > _SWAMPING * usual)
    mean = np.where(swamped, 0.0, mean)
    scale[swamped] = [coarse(each) for each in scale[swamped]]  # in full it would give the wild value away
    means, scales = mean.reshape(len(run), -1).tolist(), scale.reshape(len(run), -1).tolist()
    for name, own_mean, own_scale in zip(run, means, scales, strict=True):
        yield Scaled(name, table.shape(name), tuple(own_mean), tuple(own_scale))

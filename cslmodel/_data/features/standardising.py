"""The mean and the scale of numeric columns: safe from wild values, and silent about any one row."""

import math
from collections.abc import Iterator

import numpy as np

from cslmodel._errors import DataError

from ..arrays import Moments
from ..columns import Array, Name, Stored
from ..disclosure import FEWEST_ROWS, coarse
from ..table import Table, as_table
from .usual import usual_sizes

#: What a few steps of arithmetic can leave in a float64, relative to its size.
_ROUNDING = 1e-13
#: A mean this many times the usual entry comes from a wild value, and subtracting it would round the others away.
_SWAMPING = 1e3
#: The usual entry of a column on disk is read from at most this many rows, and fewer if they are wide.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1024, 1 << 19
#: The square of anything smaller underflows.
_LEAST_SIZE = 1e-150
#: If all but a few rows agree, so do most of this many, and their median is the usual value.
_MAJORITY_ROWS = 2 * FEWEST_ROWS - 1


def moments(table: Table, names: list[Name]) -> Iterator[tuple[Name, Array, Array, Array]]:
    """Give each column with the mean and the scale of each of its entries, and whether the entry has holes."""
    stored = [name for name in names if isinstance(table.column(name), Stored)]
    for run, values in table.blocks([name for name in names if name not in stored]):
        mean, scale = _of_values(values)
        holes = (
            np.isnan(values).any(axis=0)
            if any(list(map(table.has_holes, run)))
            else np.zeros(len(mean), bool)
        )
        for entry in np.flatnonzero(holes):
            mean[entry], scale[entry] = _of_present(values[:, entry])
        for name, *own in zip(
            run, *(each.reshape(len(run), -1) for each in (mean, scale, holes)), strict=True
        ):
            _round_if_telling(table, name, own[0], own[1], ~own[2])
            yield name, own[0], own[1], own[2]
    running = {name: Moments(math.prod(table.shape(name))) for name in stored}
    for piece in table.pieces() if stored else ():
        for (name,), values in piece.blocks(stored):
            running[name].add(values)
    for name in stored:
        rows = max(1, _SAMPLE_CELLS // math.prod(table.shape(name)))
        sample = table.take(slice(None, None, 1 + len(table) // min(rows, _SAMPLE_ROWS))).unchecked(name)
        mean, scale = _tamed(*running[name].result(), sample.reshape(len(sample), -1))
        _round_if_telling(table, name, mean, scale, np.ones(len(mean), bool))
        yield name, mean, scale, np.zeros(len(mean), bool)


def check_scalable(name: Name, scale: Array) -> None:
    if np.isnan(scale).any():
        raise DataError(f"column {name!r} has values too large to standardise (beyond 1e150). Rescale it.")
    if not scale.all():
        raise DataError(f"column {name!r} has values too small to standardise (below 1e-150). Rescale it.")


def _of_values(values: Array) -> tuple[Array, Array]:
    running = Moments(values.shape[1])
    running.add(values)
    return _tamed(*running.result(), values)


def _of_present(values: Array) -> tuple[float, float]:
    """Find the mean and the scale of the values that are not missing. Those of a few rows are rounded."""
    present = values[~np.isnan(values)]
    if not len(present):
        return 0.0, math.inf
    if len(present) < FEWEST_ROWS:
        centre = coarse(float(present.mean()))
        return centre, coarse(float(np.sqrt(np.mean((present - centre) ** 2.0)))) or 1.0
    ((_, mean, scale, _),) = moments(as_table({"present": present}), ["present"])
    return mean[0], scale[0]


@np.errstate(all="ignore")
def _tamed(mean: Array, deviation: Array, values: Array) -> tuple[Array, Array]:
    """Turn deviations into scales. NaN marks values that are too large, and 0 those that are too small."""
    # A solver would fit rounding as readily as anything else, so a column that has no more encodes as zeros.
    rounding = max(_ROUNDING, float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0)
    scale = np.where(deviation > rounding * np.abs(mean), deviation, np.where(deviation > 0, np.inf, 1.0))
    usual = usual_sizes(values)
    swamped = (usual > 0) & (np.abs(mean) > _SWAMPING * usual)
    mean = np.where(swamped, 0.0, mean)
    scale[swamped] = [coarse(each) for each in scale[swamped]]  # in full it would give the wild value away
    size = np.maximum(np.abs(mean), deviation)
    scale[(size > 0) & (size < _LEAST_SIZE)] = 0
    return mean, np.where(np.isfinite(deviation), scale, np.nan)


def _round_if_telling(table: Table, name: Name, mean: Array, scale: Array, whole: Array) -> None:
    """Round in place the moments of an entry that is constant but for a few rows, since they reveal those."""
    rows = min(len(table), _MAJORITY_ROWS)
    sample = table.take(slice(_MAJORITY_ROWS)).unchecked(name).reshape(rows, -1)
    usual = np.sort(sample, axis=0)[rows // 2]
    # By the Cauchy-Schwarz inequality, a few rows cannot move the mean further than this.
    reach = scale * math.sqrt(FEWEST_ROWS / max(len(table) - FEWEST_ROWS, FEWEST_ROWS))
    is_suspect = (2 * (sample == usual).sum(0) > rows) & (np.abs(mean - usual) <= reach)
    suspects = np.flatnonzero(whole & is_suspect & (mean != usual) & np.isfinite(scale))
    if not suspects.size:
        return
    counts, odd = np.zeros(len(suspects), int), [set[float]() for _ in suspects]
    for piece in table.pieces():
        values = piece.unchecked(name).reshape(len(piece), -1)[:, suspects]
        differs = values != usual[suspects]
        counts += differs.sum(0)
        for index in np.flatnonzero(counts < FEWEST_ROWS):
            odd[index].update(values[differs[:, index], index].tolist())
    for entry, count, seen in zip(suspects, counts, odd, strict=True):
        if count < FEWEST_ROWS and any(value != coarse(value) for value in seen):
            mean[entry] = float(usual[entry]) + coarse(mean[entry] - float(usual[entry]))
            scale[entry] = coarse(scale[entry])

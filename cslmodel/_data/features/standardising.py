"""The mean and the scale of numeric columns: safe from wild values, and silent about any one row."""

import math
from collections.abc import Iterator

import numpy as np

from cslmodel._errors import DataError

from ..arrays import Moments
from ..columns import Array, Name, Stored
from ..disclosure import FEWEST_ROWS, coarse
from ..table import Table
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


def standardised(table: Table, names: list[Name]) -> Iterator[tuple[Name, Array, Array]]:
    """Give each column with the mean and the scale of each of its entries."""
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


def _scaled(
    table: Table, run: list[Name], mean: Array, deviation: Array, values: Array
) -> Iterator[tuple[Name, Array, Array]]:
    finite = np.isfinite(deviation)
    if not finite.all():
        name = run[int(finite.argmin())] if len(run) > 1 else run[0]
        if not isinstance(table.column(name), Stored):
            table.numbers(name)  # raises for NaN and infinity, which leaves overflow
        raise DataError(f"column {name!r} has values too large to standardise (beyond 1e150). Rescale it.")
    table.vouch(run)
    size = np.maximum(np.abs(mean), deviation)
    if (tiny := (size > 0) & (size < _LEAST_SIZE)).any():
        name = run[int(tiny.argmax())] if len(run) > 1 else run[0]
        raise DataError(f"column {name!r} has values too small to standardise (below 1e-150). Rescale it.")
    # A solver would fit rounding as readily as anything else, so a column that has no more encodes as zeros.
    rounding = max(_ROUNDING, float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0)
    scale = np.where(deviation > rounding * np.abs(mean), deviation, np.where(deviation > 0, np.inf, 1.0))
    usual = usual_sizes(values)
    swamped = (usual > 0) & (np.abs(mean) > _SWAMPING * usual)
    mean = np.where(swamped, 0.0, mean)
    scale[swamped] = [coarse(each) for each in scale[swamped]]  # in full it would give the wild value away
    for name, *own in zip(run, mean.reshape(len(run), -1), scale.reshape(len(run), -1), strict=True):
        _round_if_telling(table, name, *own)
        yield name, own[0], own[1]


def _round_if_telling(table: Table, name: Name, mean: Array, scale: Array) -> None:
    """Round in place the moments of an entry that is constant but for a few rows, since they reveal those."""
    rows = min(len(table), _MAJORITY_ROWS)
    sample = table.take(slice(_MAJORITY_ROWS)).unchecked(name).reshape(rows, -1)
    usual = np.sort(sample, axis=0)[rows // 2]
    # By the Cauchy-Schwarz inequality, a few rows cannot move the mean further than this.
    reach = scale * math.sqrt(FEWEST_ROWS / max(len(table) - FEWEST_ROWS, FEWEST_ROWS))
    is_suspect = (2 * (sample == usual).sum(0) > rows) & (np.abs(mean - usual) <= reach)
    suspects = np.flatnonzero(is_suspect & (mean != usual) & np.isfinite(scale))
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

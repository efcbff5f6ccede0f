"""The size of a column's ordinary entries, which a missing-value code does not move."""

import numpy as np

from ..arrays import chunks
from ..columns import Array

#: Only the order of magnitude matters, and a median of this many rows has it.
_SAMPLE_ROWS = 64
#: With fewer distinct values than this in the sample, its median could be the wild one.
_ENOUGH = 4


def usual_sizes(values: Array, centre: Array | float = 0.0) -> Array:
    """Find each column's median distance from `centre`, over the distinct distances other than 0, or else 0.

    A code counts once however many rows hold it. A column with few distinct values gets its least distance.

    >>> usual_sizes(np.array([[0, 1], [0, 2], [3, 3], [1e20, 4], [1e20, 1e20]])).tolist()
    [3.0, 3.0]
    """
    centre = np.broadcast_to(np.asarray(centre, dtype=float), values.shape[1])
    sample = np.sort(np.abs(values[:: max(len(values) // _SAMPLE_ROWS, 1)] - centre), axis=0)
    ranks = np.cumsum(np.diff(sample, axis=0, prepend=0) > 0, axis=0)
    sizes = sample[(2 * ranks >= ranks[-1]).argmax(axis=0), np.arange(len(centre))]
    if (few := np.flatnonzero(ranks[-1] < _ENOUGH)).size:
        least = np.full(len(few), np.inf)
        for rows in chunks(len(values), len(few)):
            distances = np.abs(values[rows][:, few] - centre[few])
            least = np.minimum(least, np.where(distances > 0, distances, np.inf).min(axis=0))
        sizes[few] = np.where(np.isfinite(least), least, 0)
    return sizes

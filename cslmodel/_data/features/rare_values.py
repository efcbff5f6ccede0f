"""Columns that are constant but for a few rows. Their exact mean and deviation would give those rows' values away."""

import math
from dataclasses import replace

import numpy as np

from ..disclosure import FEWEST_ROWS, coarse
from ..table import Table
from .kinds import Scaled

#: If all but a few rows agree, so do most of this many, and their median is the usual value.
_SAMPLE = 2 * FEWEST_ROWS - 1


def discreet(table: Table, feature: Scaled) -> Scaled:
    """Round the mean and scale of each such entry of a column. Any values near them standardise as well."""
    rows = min(len(table), _SAMPLE)
    mean, scale = np.array(feature.mean), np.array(feature.scale)
    sample = table.take(slice(_SAMPLE)).unchecked(feature.column).reshape(rows, -1)
    usual = np.sort(sample, axis=0)[rows // 2]
    # By the Cauchy-Schwarz inequality, a few rows cannot move the mean further than this.
    reach = scale * math.sqrt(FEWEST_ROWS / max(len(table) - FEWEST_ROWS, FEWEST_ROWS))
    is_suspect = (2 * (sample == usual).sum(0) > rows) & (np.abs(mean - usual) <= reach)
    suspects = np.flatnonzero(is_suspect & (mean != usual) & np.isfinite(scale))
    if not suspects.size:
        return feature
    counts, odd = np.zeros(len(suspects), int), [set[float]() for _ in suspects]
    for piece in table.pieces():
        values = piece.unchecked(feature.column).reshape(len(piece), -1)[:, suspects]
        differs = values != usual[suspects]
        counts += differs.sum(0)
        for index in np.flatnonzero(counts < FEWEST_ROWS):
            odd[index].update(values[differs[:, index], index].tolist())
    for entry, count, seen in zip(suspects, counts, odd, strict=True):
        if count < FEWEST_ROWS and any(value != coarse(value) for value in seen):
            mean[entry] = float(usual[entry]) + coarse(mean[entry] - float(usual[entry]))
            scale[entry] = coarse(scale[entry])
    return replace(feature, mean=tuple(mean.tolist()), scale=tuple(scale.tolist()))

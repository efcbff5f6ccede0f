"""Numbers read as levels, and the levels that some of the rows have."""

import numpy as np

from .columns import Array, Level, Levels, number_levels

_MOST_COUNTED = 1 << 16  # whole numbers below this are counted in an array, which beats sorting them


def factorised(values: Array) -> Levels:
    if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() < _MOST_COUNTED:
        small = values.astype(np.intp, copy=False)
        present = np.bincount(small) > 0
        return Levels(
            (np.cumsum(present) - 1)[small], number_levels(np.flatnonzero(present).astype(values.dtype))
        )
    distinct, codes = np.unique(values, return_inverse=True)
    if distinct[-1] != distinct[-1]:  # holes sort last, as one value
        distinct, codes = distinct[:-1], np.where(codes == len(distinct) - 1, -1, codes)
    return Levels(codes, number_levels(distinct))


def occurring(codes: Array, levels: tuple[Level, ...]) -> tuple[Array, tuple[Level, ...]]:
    present = np.bincount(codes, minlength=len(levels)) > 0
    if present.all():
        return codes, levels
    return (np.cumsum(present) - 1)[codes], tuple(levels[i] for i in np.flatnonzero(present))

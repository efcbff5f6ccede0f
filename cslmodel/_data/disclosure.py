"""How much a figure or a level may say about the rows behind it, once it leaves memory."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from .columns import Array, Level

#: No figure of fewer rows is written down. Statistical offices commonly suppress cells at this size.
FEWEST_ROWS = 10
#: A figure that could give a row away keeps this many significant digits.
DIGITS = 2
#: A column with more distinct values is taken for an identifier or a measurement.
_MOST_TEXTS, _MOST_NUMBERS = 100, 32


def coarse(value: float) -> float:
    """Round to the nearest coarse figure."""
    return float(f"{value:.{DIGITS}g}")


def outward(value: float, side: int) -> float:
    """Round up to a coarse figure where `side` is 1, and down where it is -1.

    >>> outward(987654, 1), outward(987654, -1), outward(-0.123, -1), outward(0.1, 1)
    (990000.0, 980000.0, -0.13, 0.1)
    """
    if not math.isfinite(value):
        return value
    rounding = ROUND_CEILING if side > 0 else ROUND_FLOOR
    return float(Context(DIGITS, rounding).create_decimal(repr(float(value))))


def common_among(levels: Sequence[Level], codes: Array, owners: Array | None) -> tuple[Level, ...]:
    """List the levels that many rows share. `codes` are the rows' positions among those that occur.

    Rows of one owner count once, since a name that stands in each of a patient's twenty visits is still one person's.
    """
    is_text = any(isinstance(level, str) for level in levels)
    is_measurement = any(isinstance(level, float) and not level.is_integer() for level in levels)
    if is_measurement or len(levels) > (_MOST_TEXTS if is_text else _MOST_NUMBERS):
        return ()
    if owners is not None:
        codes = np.unique(np.unique(owners, return_inverse=True)[1] * len(levels) + codes) % len(levels)
    counts = np.bincount(codes, minlength=len(levels))
    return tuple(level for level, count in zip(levels, counts, strict=True) if count >= FEWEST_ROWS)

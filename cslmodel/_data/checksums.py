"""Checksums that recognise a whole table or column again, and from which no row can be worked out."""

import math
from typing import NamedTuple

import numpy as np

from .columns import Array
from .filters import CHANCE, HANDFUL
from .hashing import mix, total

_FEWEST_CHANGES = 30  # from one row to the next, beyond those of a sorted table


class Checksum(NamedTuple):
    """Two sums of 32 bits over a column of hashes."""

    unordered: int
    is_telling: bool  # whether a fresh sample would hardly ever have the same values, as often each
    ordered: int | None  # None if a fresh sample might have them in the same order too


def checksum(hashes: Array) -> Checksum:
    hashes = hashes.astype(np.uint32)
    distinct, counts = np.unique(hashes, return_counts=True)
    is_rare = counts < HANDFUL
    if 0 < np.count_nonzero(is_rare) < HANDFUL:
        # A few unknown values could be found from their sum by trying them all, so they count as one.
        hashes = np.where(np.isin(hashes, distinct[is_rare]), np.uint32(0), hashes)
        counts = np.r_[counts[~is_rare], counts[is_rare].sum()]
    is_telling = np.count_nonzero(counts == 1) >= HANDFUL or _log_chance(counts) < math.log(CHANCE)
    ordered = None
    if not is_telling and np.count_nonzero(hashes[1:] != hashes[:-1]) >= len(counts) + _FEWEST_CHANGES:
        ordered = _in_order(hashes)
    return Checksum(int(hashes.sum(dtype=np.uint32)), bool(is_telling), ordered)


def _in_order(hashes: Array) -> int:
    return total(mix(hashes + (np.arange(len(hashes), dtype=np.uint64) << np.uint64(32)))) >> 32


def _log_chance(counts: Array) -> float:
    """Bound the chance of these counts under any distribution, by that under their own shares."""
    rows = int(counts.sum())
    sizes, often = np.unique(counts, return_counts=True)
    return math.lgamma(rows + 1) + sum(
        times * (size * math.log(size / rows) - math.lgamma(size + 1))
        for size, times in zip(sizes.tolist(), often.tolist(), strict=True)
    )

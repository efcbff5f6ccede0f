"""A Bloom filter so coarse that it recognises a crowd of rows and no single one."""

import math
from dataclasses import dataclass

import numpy as np

from .columns import Array

CHANCE = 1e-6  # how often, at most, one test may refuse a fresh table
HANDFUL = 10  # so many rows may repeat by accident in any table
_BITS = 2  # for each entry, so that two strangers in five pass too
# Of a fresh subgroup's distinct rows, more can equal a training row that occurred once than of the whole
# population's, but never more than 1/e on average. Shared rows must exceed one of these allowances.
_SUBGROUP_FACTOR, _SUBGROUP_SHARE = 3, 0.45


@dataclass(frozen=True)
class Filter:
    """A Bloom filter in which each entry sets the one bit that its hash chooses."""

    bits: bytes

    @classmethod
    def of(cls, hashes: Array) -> "Filter":
        flags = np.zeros(8 * max(1, math.ceil(_BITS * len(hashes) / 8)), bool)
        flags[hashes % np.uint64(len(flags))] = True
        return cls(np.packbits(flags).tobytes())

    def holds_many(self, distinct: Array, natural: float) -> bool:
        """Whether far more of these distinct hashes are entries than the `natural` number."""
        flags = np.unpackbits(np.frombuffer(self.bits, np.uint8))
        hits = np.count_nonzero(flags[distinct % np.uint64(len(flags))])
        return is_beyond_chance(int(hits), len(distinct), natural, fill=float(flags.mean()))


def is_beyond_chance(hits: int, trials: int, natural: float, fill: float = 0.0) -> bool:
    """Whether so many hits are too many, if `natural` are expected and other trials hit with chance `fill`.

    The test is Chernoff's bound on a binomial tail.
    """
    allowance = max(natural, min(_SUBGROUP_FACTOR * natural, _SUBGROUP_SHARE * trials), HANDFUL)
    if hits <= allowance + fill * (trials - allowance) or allowance >= trials:
        return False
    seen, expected = hits / trials, fill + (1 - fill) * natural / trials
    divergence = sum(p * math.log(p / q) for p, q in [(seen, expected), (1 - seen, 1 - expected)] if p and q)
    return trials * divergence > -math.log(CHANCE)


def distinct_values(hashes: Array) -> Array:
    return np.unique(hashes, return_counts=True)[0]  # with counts it sorts, which is the faster way


def generous(count: int) -> float:
    """Bound the mean of a Poisson count from above, by about four standard deviations."""
    return count + 4 * math.sqrt(count) + 4

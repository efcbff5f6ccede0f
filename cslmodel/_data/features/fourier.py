"""Random Fourier features, on which a linear model approaches a machine with a Gaussian kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from cslmodel._atoms.arrays import Array, namespace
from cslmodel._codecs import COUNT, FINITE, SIZE, expect, listed, optional
from cslmodel._errors import ModelingError

from ..disclosure import coarse
from ..hashing import mix, spread
from ..table import Table
from .base import BASES, FEATURES, Basis, Derived, Feature, beside, check_whole_number, design_of
from .sparse import SparseColumns

#: The bandwidth comes from the pairs among so many rows, whose median is good to the two digits that are kept.
_PAIRED_ROWS = 300
#: SplitMix64's step from one state to the next.
_STEP = np.uint64(0x9E3779B97F4A7C15)


@BASES.member("random_fourier", width=SIZE, bandwidth=optional(FINITE), seed=COUNT)
@dataclass(frozen=True)
class RandomFourier(Basis):
    """A basis for `features` that adds random waves over all the encoded columns, so that they can interact.

    A `Linear` model on it approaches a kernel machine as `width` grows, and stays a convex problem. Give it a ridge
    or a limit on the norm of its weights, as a kernel machine has: many waves are almost collinear.

    Attributes:
        width: How many waves to add to the encoded columns.
        bandwidth: The standard deviation of the Gaussian kernel, in encoded units. By default it is the median
            distance between two training rows.
        seed: Decides the waves. A wider basis with the same seed begins with the same ones.

    >>> import cslmodel as csl
    >>> x = csl.Distribution().features(exclude=["y"], basis=csl.RandomFourier(width=500))
    """

    width: int = 500
    bandwidth: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", check_whole_number(self.width, "width", least=1))
        object.__setattr__(self, "seed", check_whole_number(self.seed, "seed", least=0))
        if self.bandwidth is not None and not (
            isinstance(self.bandwidth, Real) and 0 < self.bandwidth < math.inf
        ):
            raise ModelingError(f"bandwidth is a positive number or None, not {self.bandwidth!r}.")

    def features(self, table: Table, plain: Sequence[Feature]) -> list[Feature]:
        if sparse := [each.column for each in plain if isinstance(each, SparseColumns)]:
            raise ModelingError(
                f"RandomFourier would make the sparse column {sparse[0]!r} dense. Give it features of its own, "
                "and add the scores of two models."
            )
        return [*plain, Waves.fit(table, tuple(plain), self)]


@FEATURES.member("waves", sources=listed(FEATURES.codec), count=SIZE, bandwidth=FINITE, seed=COUNT)
@dataclass(frozen=True)
class Waves(Derived):
    """`sqrt(2 / count) * cos(x @ frequencies + phases)`, whose products estimate the kernel (Rahimi and Recht)."""

    sources: tuple[Feature, ...]
    count: int
    bandwidth: float
    seed: int

    def __post_init__(self) -> None:
        expect(self.sources and self.bandwidth > 0, "the waves have no inputs or no bandwidth")

    @classmethod
    def fit(cls, table: Table, sources: tuple[Feature, ...], basis: RandomFourier) -> Self:
        from scipy.spatial.distance import pdist

        if (bandwidth := basis.bandwidth) is None:
            distances = pdist(design_of(sources, table.take(spread(len(table), _PAIRED_ROWS))).dense())
            bandwidth = coarse(np.median(distances[distances > 0])) if distances.any() else 1.0
        return cls(sources, basis.width, float(bandwidth), basis.seed)

    def names(self) -> list[str]:
        return [f"wave {index}" for index in range(1, self.count + 1)]

    def encode(self, values: Array) -> Array:
        frequencies, phases = (beside(values, each) for each in self._waves)
        return math.sqrt(2 / self.count) * namespace(values).cos(values @ frequencies + phases)

    @cached_property
    def _waves(self) -> tuple[Array, Array]:
        """Draw the frequencies and the phases. A file holds only the seed, so this is part of its format.

        NumPy's generators may change their streams between releases, and this one cannot.
        """
        inputs = sum(each.width for each in self.sources)
        states = np.arange(1, self.count * (2 * inputs + 1) + 1, dtype=np.uint64) * _STEP
        bits = mix(states + mix(np.array([self.seed], np.uint64))) >> np.uint64(11)
        uniform = ((bits + 0.5) / 2.0**53).reshape(self.count, -1).T
        normal = np.sqrt(-2 * np.log(uniform[:inputs])) * np.cos(2 * np.pi * uniform[inputs:-1])
        return normal / self.bandwidth, 2 * np.pi * uniform[-1]

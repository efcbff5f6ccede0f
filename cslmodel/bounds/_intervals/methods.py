"""The methods that bound the mean of a sample. A new one is a subclass of `Method` and an entry in `METHODS`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cslmodel._display.notes import advised

from .gaffke import SMALLEST_LEVEL, Floats

if TYPE_CHECKING:
    from .means import Ratio, Sample


@dataclass(frozen=True)
class Credit:
    """What a report says of a bound: a name for `Row.method`, and any note on its standing."""

    name: str
    note: str = ""


CLOPPER_PEARSON = Credit("Clopper-Pearson")
GAFFKE = Credit(
    "Gaffke",
    advised(
        "Gaffke's bound is proved in a 2026 preprint by Vlassis and Thomas.",
        "certify has method='hoeffding' too.",
        ";",
    ),
)


class Method:
    """A way to bound a mean from above, given independent draws and their range."""

    for_rates: Credit
    for_means: Credit
    #: Whether several means are combined by the union bound alone, and never by a tighter joint argument.
    is_textbook = True

    def upper(self, sample: "Sample", levels: Floats) -> Floats:
        """Bound the mean at each level. The sample's top is finite, and some value lies under it."""
        raise NotImplementedError

    def roughly(self, evidence: "Sample | Ratio", levels: Floats) -> Floats:
        """Give the part of the bound that shrinks as 1 / sqrt(n)."""
        return evidence.upper(levels)


class Hoeffding(Method):
    """Hoeffding's inequality, which reads only the mean and the range."""

    for_rates = for_means = Credit("Hoeffding")

    def upper(self, sample: "Sample", levels: Floats) -> Floats:
        widths = (sample.high - sample.low) * np.sqrt(-np.log(levels) / (2 * sample.count))
        return np.where(np.isinf(widths), widths, np.minimum(sample.mean + widths, sample.high))


class Gaffke(Method):
    """Gaffke's bound. On two values, the upper one the top of the range, it is Clopper and Pearson's."""

    for_rates, for_means = CLOPPER_PEARSON, GAFFKE
    is_textbook = False

    def upper(self, sample: "Sample", levels: Floats) -> Floats:
        least, below = sample.values[0], int(np.searchsorted(sample.values, sample.high))
        if sample.values[below - 1] == least:
            return least + (sample.high - least) * clopper_pearson(sample.count - below, sample.count, levels)
        if levels.min() < SMALLEST_LEVEL:
            return Hoeffding().upper(sample, levels)
        return np.minimum(sample.dirichlet_mean.exceeded_with(levels), sample.high)

    def roughly(self, evidence: "Sample | Ratio", levels: Floats) -> Floats:
        from scipy.special import ndtri

        return evidence.mean - evidence.error * ndtri(levels)


#: By the name that `certify` takes.
METHODS: dict[str, Method] = {"auto": Gaffke(), "hoeffding": Hoeffding()}
AUTO = METHODS["auto"]


def clopper_pearson(events: int, count: int, levels: Floats) -> Floats:
    """Bound a rate from above. Each bound is wrong with at most its level's probability."""
    from scipy.special import betainccinv

    return np.ones_like(levels) if events == count else betainccinv(events + 1, count - events, levels)

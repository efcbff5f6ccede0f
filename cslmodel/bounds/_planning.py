"""How many held-out rows a verdict takes."""

import math
from statistics import NormalDist

import numpy as np

from cslmodel._errors import ModelingError

from ._arguments import check_probability, is_number

#: Plans aim at a verdict nine times in ten, as is usual for sample sizes.
POWER = 0.9
# Past this many events the saw-tooth moves the answer by under 1%, and its teeth are too many to scan.
_MOST_EVENTS = 200_000


def z_score(level: float) -> float:
    """The point that a standard normal exceeds with this probability."""
    return -NormalDist().inv_cdf(level)


def holdout_size(*, rate: float, limit: float, delta: float = 0.05, power: float = POWER) -> int:
    """The held-out rows with which a true `rate` is certified under `limit`, with probability `power`.

    The exact power rises in a saw-tooth, so this is the size from which it *stays* at `power` or more. For a
    conditional rate it counts the rows that meet the condition. For a lower limit, pass one minus each rate.

    >>> holdout_size(rate=0.04, limit=0.05)
    3871
    >>> holdout_size(rate=0, limit=0.05)
    59
    """
    from scipy.special import rel_entr
    from scipy.stats import binom, nbinom

    check_probability("limit", limit)
    check_probability("delta", delta)
    check_probability("power", power, usual=POWER)
    if not (is_number(rate) and 0 <= rate < limit):
        raise ModelingError(
            f"rate is {rate!r}, but rows can only certify a rate from 0 to just below its limit, {limit}. "
            "For a lower limit, pass 1 - rate and 1 - limit."
        )

    # By Chernoff's bound at any threshold between the two rates, the power holds from `safe` rows on.
    between = np.linspace(rate, limit, 34)[1:-1]
    with np.errstate(divide="ignore"):
        sizes = [
            -math.log(risk) / np.abs(rel_entr(between, mean) + rel_entr(1 - between, 1 - mean))
            for risk, mean in ((delta, limit), (1 - power, rate))
        ]
    safe = np.maximum(*sizes).min()
    if safe * limit > _MOST_EVENTS:
        under_limit, under_rate = (math.sqrt(mean * (1 - mean)) for mean in (limit, rate))
        margin = z_score(delta) * under_limit + z_score(1 - power) * under_rate
        return math.ceil((margin / (limit - rate)) ** 2 + 2 / (limit - rate))

    # A tooth starts at the first size that can afford k events; the power is least just before.
    events = np.arange(math.ceil(safe * limit) + 2)
    starts = events + 1 + nbinom.isf(delta, events + 1, limit)
    falls_short = binom.cdf(events - 1, starts - 1, rate) < power
    return int(starts[falls_short].max())

"""The hypergeometric VC bound of Leboeuf, LeBlanc and Marchand, for a rate of one threshold on one linear score.

It holds for every such classifier at once. Beside the n rows stands a ghost sample of m more. If a classifier has
K events in all n + m, the number among the n is hypergeometric, and the class labels them in at most tau ways.
"""

import math
from functools import lru_cache

import numpy as np

from .._theory.search import first_true

#: Ghost rows for each real one. More make the ghost's rate nearer the truth, but raise tau; the least is flat.
_GHOSTS = 8
#: Probabilities are summed in logarithms, whose rounding on up to 1e8 rows is under this.
_ROUNDING = 1e-5
#: So many of a tail's largest terms are summed, and each of the others counts as the last of those.
_TERMS = 2000


@lru_cache(256)
def upper_bound(events: int, rows: int, parameters: int, level: float) -> float:
    """Bound the rate from above, where the score has so many parameters, a constant among them.

    >>> upper_bound(50, 1000, 3, 0.05)
    0.109625
    """
    from scipy.special import logsumexp

    ghosts = _GHOSTS * rows
    total, counts = rows + ghosts, np.arange(max(events - _TERMS, 0), events + 1)
    # Cover's count of the ways in which hyperplanes through the origin can divide the points.
    log_tau = math.log(2) + logsumexp(_log_choose(total - 1, np.arange(min(parameters, total))))
    allowed = math.log(level / 4) - log_tau - _ROUNDING + _log_choose(total, np.array(rows))

    def is_refuted(marked: int) -> bool:
        if marked > ghosts + events or events * total >= rows * marked:  # no tail; or one past the mean
            return marked > ghosts + events
        seen = counts[rows - counts <= total - marked]
        terms = _log_choose(marked, seen) + _log_choose(total - marked, rows - seen)
        return (
            np.logaddexp(logsumexp(terms), terms[0] + math.log(counts[0]) if counts[0] else -math.inf)
            <= allowed
        )

    return max(1, first_true(is_refuted, events + 1) - 1 - events) / ghosts


def _log_choose(total: int, chosen: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln

    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)

"""The exact chance that a bound on two rates misses, summed over every outcome of small groups."""

from itertools import product

import numpy as np
from scipy.stats import binom

from cslmodel._atoms import ANYTHING
from cslmodel.bounds._intervals.part_and_whole import PartAndWhole
from cslmodel.bounds._intervals.two_rates import axis, upper_bound

from .simulation import DELTA


def of_two_rates(function, first, second):
    """Find the largest chance of a miss, over a grid of true rates."""
    grid = np.linspace(0.001, 0.999, 250)
    ones = [axis(k, first, True, DELTA) for k in range(first + 1)]
    others = [axis(k, second, False, DELTA) for k in range(second + 1)]
    bounds = np.array([[upper_bound(function, one, other, ANYTHING) for other in others] for one in ones])
    masses = binom.pmf(np.arange(second + 1), second, grid[:, None])
    return max(
        np.sum(
            masses
            * (binom.pmf(np.arange(first + 1), first, p) @ (bounds < function(p, grid)[:, None, None])),
            1,
        ).max()
        for p in grid
    )


def against_the_whole(function, multiple, rows):
    """The group's size is random too. The function rises with the whole's rate."""
    a, b, share = np.meshgrid(*[np.linspace(0.01, 0.99, 50)] * 3, sparse=True)
    truth, misses = function(a, share * a + (1 - share) * b), 0
    for size in range(rows + 1):
        for i, j in product(range(size + 1), range(rows - size + 1)):
            bound = PartAndWhole(function, multiple, True, (i, size), (j, rows - size), DELTA).upper_bound(
                ANYTHING
            )
            misses += (
                binom.pmf(size, rows, share)
                * binom.pmf(i, size, a)
                * binom.pmf(j, rows - size, b)
                * (bound < truth)
            )
    return misses.max()


CASES = [
    ("Difference, groups of 30 and 30", of_two_rates, np.subtract, 30, 30),
    ("Difference, 5 and 100", of_two_rates, np.subtract, 5, 100),
    ("Ratio, 20 and 40", of_two_rates, np.divide, 20, 40),
    ("Four-fifths rule, 40 and 15", of_two_rates, lambda high, low: 0.8 * high - low, 40, 15),
    ("0.8 of the whole minus a group, 18 rows", against_the_whole, lambda a, w: 0.8 * w - a, 0.8, 18),
    ("Twice the whole minus a group, 18 rows", against_the_whole, lambda a, w: 2 * w - a, 2, 18),
    ("The whole over a group, 18 rows", against_the_whole, lambda a, w: w / a, None, 18),
]


def coverage():
    yield "Bound", "Largest chance of a miss"
    for name, worst, *arguments in CASES:
        with np.errstate(all="ignore"):
            chance = worst(*arguments)
        yield name, f"{chance:.2%}"
        assert chance <= DELTA, f"{name} misses too often."

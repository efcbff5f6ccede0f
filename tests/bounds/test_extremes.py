"""Certificates of `lowest` and `highest`, against bounds computed by hand for every ordered pair of groups."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import beta

import cslmodel as csl
from cslmodel import E, P, highest, lowest
from cslmodel._atoms import ANYTHING
from cslmodel.bounds._intervals.two_rates import axis, upper_bound

D = csl.Distribution()
hit, group = D["hit"] > 0, D["group"]
rates = P[hit].by(group)
#: The small group c is at neither extreme, yet its bounds decide.
GROUPS = {"a": (500, 1000), "b": (460, 1000), "c": (24, 50)}


@pytest.fixture(scope="module")
def solution():
    return csl.Problem(csl.Minimize(csl.Variable("t") ** 2)).solve()


def only(solution, constraint, groups=GROUPS, **options):
    table = {
        "group": [name for name, (_, rows) in groups.items() for _ in range(rows)],
        "hit": np.concatenate([np.arange(rows) < events for events, rows in groups.values()]) * 1,
    }
    return solution.certify(table, {"it": constraint}, **options)["it"]


def upper(events, rows, level):
    return beta.isf(level, events + 1, rows - events)


def lower(events, rows, level):
    return beta.ppf(level, events, rows - events + 1)


def exact(function, one, other, level):
    """The bound on one pair, which test_two_rates.py checks."""
    with np.errstate(all="ignore"):
        return upper_bound(function, axis(*one, True, level), axis(*other, False, level), ANYTHING)


@pytest.mark.parametrize(
    ("statistic", "compare"),
    [
        (lowest(rates) - 0.8 * highest(rates), lambda low, high: low - 0.8 * high),
        (100 * lowest(rates) - 80 * highest(rates), lambda low, high: 100 * low - 80 * high),
        (lowest(rates) / highest(rates), lambda low, high: low / high),
        (100 * lowest(rates) / highest(rates), lambda low, high: 100 * low / high),
        (-(highest(rates) / lowest(rates)), lambda low, high: -high / low),
        (lowest(rates) - highest(rates), lambda low, high: low - high),
        (-csl.spread(rates), lambda low, high: low - high),
    ],
)
def test_every_ordered_pair_is_bounded_at_delta_and_the_other_side_shares_it(solution, statistic, compare):
    groups = GROUPS | {"a": (600, 1000)}
    row, pairs = only(solution, statistic >= 0, groups), list(permutations(groups.values(), 2))
    assert row.estimate == pytest.approx(compare(0.46, 0.6))
    assert row.lower == pytest.approx(-max(exact(lambda b, a: -compare(a, b), *pair, 0.05) for pair in pairs))
    assert row.upper == pytest.approx(min(exact(compare, *pair, 0.05 / 6) for pair in pairs))


@pytest.mark.parametrize(
    "rule", [lowest(rates) >= 0.8 * highest(rates), lowest(rates) / highest(rates) >= 0.8]
)
def test_the_four_fifths_rule(solution, rule):
    assert only(solution, rule, {"a": GROUPS["a"], "b": GROUPS["b"]}).verdict == "holds"
    assert only(solution, rule).verdict == "undetermined"
    assert only(solution, rule, {"a": (500, 1000)}).verdict == "undetermined"
    # Each of these is above four fifths of the overall rate.
    assert only(solution, rule, {"a": (8400, 20000), "b": (12000, 20000)}).verdict == "violated"


def test_a_claim_about_every_group_has_all_of_delta_and_one_about_some_group_shares_it(solution):
    top, bottom = only(solution, highest(rates) <= 0.7), only(solution, lowest(rates) <= 0.499)
    assert top.upper == pytest.approx(upper(24, 50, 0.05))
    assert top.lower == pytest.approx(lower(500, 1000, 0.05 / 3))
    assert bottom.lower == pytest.approx(lower(24, 50, 0.05))
    assert bottom.upper == pytest.approx(upper(460, 1000, 0.05 / 3))
    assert (top.verdict, bottom.verdict) == ("holds", "holds")
    assert only(solution, lowest(rates) <= 0.49).verdict == "undetermined"  # it would pass at all of delta


def test_an_extreme_beside_other_means_is_bounded_group_by_group(solution):
    row = only(solution, lowest(rates) >= 0.8 * P[hit])
    assert row.lower == pytest.approx(only(solution, P[hit].given(group == "c") >= 0.8 * P[hit]).lower)
    pairwise = only(solution, lowest(rates) >= 0.8 * highest(rates)).lower
    assert only(solution, rates >= 0.8 * highest(rates)).lower == pytest.approx(pairwise)


def test_two_statistics_of_one_group_are_one_mean(solution):
    one = {"a": (300, 1000)}
    row = only(solution, lowest(P[~hit].by(group)) >= highest(rates), one)
    assert row.lower == pytest.approx(only(solution, P[~hit] >= P[hit], one).lower)


def test_a_ratio_of_means_that_may_be_negative_is_not_read_as_pairs(solution):
    means = E[csl.clip(2 * D["hit"] - 1, -1, 1)].by(group)
    row = only(solution, lowest(means) / highest(means) >= 0.8, {"a": (200, 2000), "b": (600, 2000)})
    assert row.lower < row.estimate == pytest.approx(2) and row.upper > 2


def test_hoeffding_shares_delta_between_the_two_groups(solution):
    row = only(solution, lowest(rates) >= 0.8 * highest(rates), method="hoeffding")
    small, large = (np.sqrt(np.log(40) / (2 * rows)) for rows in (50, 1000))
    assert row.lower == pytest.approx(0.48 - small - 0.8 * (0.5 + large))

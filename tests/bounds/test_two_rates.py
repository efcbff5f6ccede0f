"""The exact bounds on two rates and on a group against the whole: known values, brute force, and coverage."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import beta, binom, norm

import cslmodel as csl
from cslmodel import E, P, highest, lowest
from cslmodel._atoms import ANYTHING, Interval
from cslmodel.bounds._intervals import part_and_whole, two_rates
from cslmodel.bounds._intervals.two_rates import axis, upper_bound

pytestmark = pytest.mark.usefixtures("quiet_arithmetic")

D = csl.Distribution(independent=True)
hit, group = D["hit"] > 0, D["group"]
rates, a, b = P[hit].by(group), P[hit].given(group == "a"), P[hit].given(group == "b")
SMALL = {"a": (30, 100), "b": (10, 80)}


@pytest.fixture
def quiet_arithmetic():
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        yield


@pytest.fixture(scope="module")
def solution():
    return csl.Problem(csl.Minimize(csl.Variable("t") ** 2)).solve()


def certified(solution, constraint, groups=SMALL, **options):
    table = {
        "group": np.repeat(list(groups), [rows for _, rows in groups.values()]),
        "hit": np.concatenate([np.arange(rows) < events for events, rows in groups.values()]) * 1,
    }
    return solution.certify(table, {"it": constraint}, **options)


def only(*args, **options):
    return certified(*args, **options)["it"]


def exact(f, one, other, level=0.05, window=ANYTHING):
    return upper_bound(f, axis(*one, True, level), axis(*other, False, level), window)


def box(events, rows, tail, cells):
    low = beta.ppf(tail, events, rows - events + 1) if events else 0
    return np.linspace(low, beta.isf(tail, events + 1, rows - events) if events < rows else 1, cells + 1)


def p_value(f, one, other, first_rates, second_rates, level):
    """Sum over every outcome, with nothing left out and no use of monotonicity."""

    def wilson(k, n, z):
        return np.clip((k + z**2 / 2 + z * np.sqrt(k * (n - k) / n + z**2 / 4)) / (n + z**2), 0, 1)

    z, angles = norm.isf(level), np.linspace(0, np.pi / 2, 17)[:, None, None]
    k1, k2 = np.arange(one[1] + 1)[:, None], np.arange(other[1] + 1)
    order = np.nanmax(f(wilson(k1, one[1], z * np.cos(angles)), wilson(k2, other[1], -z * np.sin(angles))), 0)
    counted = order <= order[one[0], other[0]] + 1e-12
    return binom.pmf(k1, one[1], first_rates).T @ counted @ binom.pmf(k2[:, None], other[1], second_rates)


def by_brute_force(f, one, other, level=0.05):
    first, second = (box(*each, level / 200, 400) for each in (one, other))
    kept = p_value(f, one, other, first[:-1], second[1:], level) > 0.98 * level
    return f(first[1:, None], second[:-1])[kept].max()


def test_the_known_value(solution):
    row = only(solution, a - b <= 0.3)
    assert row.upper == pytest.approx(0.275304, abs=5e-7)
    assert (row.verdict, row.method) == ("holds", "Clopper-Pearson, Buehler")


@pytest.mark.parametrize(
    "groups", [SMALL, {"a": (0, 25), "b": (3, 40)}, {"a": (700, 900), "b": (29, 30)}], ids=str
)
@pytest.mark.parametrize(
    ("statistic", "f"),
    [
        (a - b, np.subtract),
        (80 * a - 100 * b + 3, lambda a, b: 80 * a - 100 * b + 3),
        (a / b, np.divide),
        (csl.sqrt(a) - b**2, lambda a, b: np.sqrt(a) - b**2),
    ],
    ids=["difference", "scaled", "ratio", "roots"],
)
def test_both_sides_agree_with_brute_force(solution, statistic, f, groups):
    row, (one, other) = only(solution, statistic <= 0, groups), groups.values()
    assert row.upper == pytest.approx(by_brute_force(f, one, other), abs=1e-9)
    assert row.lower == pytest.approx(-by_brute_force(lambda b, a: -f(a, b), other, one), abs=1e-9)


def test_a_sum_of_two_rates_is_a_difference_from_the_complement(solution):
    assert only(solution, a + b <= 1).upper == pytest.approx(1 + exact(np.subtract, (30, 100), (70, 80)))


@pytest.mark.parametrize(
    ("f", "sizes"), [(np.subtract, (12, 20)), (np.subtract, (3, 30)), (np.divide, (10, 14))], ids=str
)
def test_coverage_by_enumeration(f, sizes):
    counts = [np.arange(size + 1) for size in sizes]
    bounds = np.array([[exact(f, (i, sizes[0]), (j, sizes[1])) for j in counts[1]] for i in counts[0]])
    grid = np.linspace(0.002, 0.998, 167)
    first, second = (binom.pmf(k, size, grid[:, None]) for k, size in zip(counts, sizes, strict=True))
    misses = [
        (second * (mass @ (bounds < f(p, grid)[:, None, None]))).sum(1)
        for p, mass in zip(grid, first, strict=True)
    ]
    assert 0.04 < np.max(misses) <= 0.05


def test_a_bound_that_stops_early_is_never_narrower():
    one, other = (3000, 10_000), (500, 5000)
    tight = exact(np.subtract, one, other)
    found = {
        exact(np.subtract, one, other, window=Interval(tight + gap, 1)) for gap in (1e-6, 1.5e-3, 8e-3, 0.5)
    }
    assert len(found) == 4
    assert min(found) == tight < exact(np.subtract, one, other, window=Interval(0, 0.1))


def test_a_spread_is_the_largest_bound_of_any_pair_and_computes_few_in_full(solution, monkeypatch):
    rng = np.random.default_rng(0)
    groups = {f"g{i}": (rng.binomial(rows, 0.3), rows) for i, rows in enumerate(rng.integers(20, 200, 8))}
    widest = max(exact(np.subtract, *pair) for pair in permutations(groups.values(), 2))
    resolutions, p_values = [], two_rates.p_values
    monkeypatch.setattr(two_rates, "p_values", lambda *args: resolutions.append(args[-1]) or p_values(*args))
    assert only(solution, csl.spread(rates) <= 0.9, groups).upper == pytest.approx(widest)
    assert resolutions.count(two_rates.FINE) <= 4


def test_a_ratio_to_the_highest_group_is_the_least_ratio_to_any(solution):
    report = certified(solution, rates / highest(rates) >= 0.8, SMALL | {"c": (12, 50)})
    least = min(-exact(lambda high, low: -low / high, other, (10, 80)) for other in [(30, 100), (12, 50)])
    assert report["it", "b"].lower == pytest.approx(least)
    assert report["it", "a"].estimate == report["it", "a"].upper == 1
    assert only(solution, rates / highest(rates) >= 0.8, {"a": (30, 100)}).verdict == "undetermined"


@pytest.mark.parametrize(
    ("statistic", "options", "method"),
    [
        (a - b, {"method": "hoeffding"}, "Hoeffding, union"),
        (a - E[csl.clip(D["hit"], 0, 1)].given(group == "b"), {}, "Clopper-Pearson, Gaffke, disc"),
        (csl.sqrt(a - b), {}, "Clopper-Pearson, disc"),
        (b - P[hit & (group == "a")], {}, "Clopper-Pearson, union"),
        (b - P[hit].given(group.isin(["a", "b"])) * b, {}, "Clopper-Pearson, union"),
    ],
)
def test_other_statistics_keep_their_methods(solution, statistic, options, method):
    assert only(solution, statistic <= 1, **options).method == method


def test_very_many_groups_take_the_disc(solution):
    row = only(solution, csl.spread(rates) <= 1, dict.fromkeys(range(101), (3, 9)))
    assert row.method == "Clopper-Pearson, disc"


@pytest.mark.parametrize(
    ("constraint", "slopes", "margin"),
    [
        (a - b <= 0.11, (1, 1), 0.01),
        (csl.spread(rates) <= 0.11, (1, 1), 0.01),
        (abs(a - b) <= 0.09, None, 0.01),
    ],
)
def test_the_rows_needed_are_the_normal_plans(solution, constraint, slopes, margin):
    """A verdict of "violated" shares delta between the two signs."""
    row = only(solution, constraint, {"a": (200, 500), "b": (150, 500)})
    z = norm.isf(0.05 if slopes else 0.025) + norm.isf(0.1)
    assert row.rows_needed == pytest.approx(2 * (0.24 + 0.21) * (z / margin) ** 2, rel=0.03)


# A group against the whole


def test_the_known_value_against_the_whole(solution, monkeypatch):
    report = certified(solution, 0.8 * P[hit] - b <= 0.2)
    assert 0.1204 < report["it"].upper < 0.1236
    assert report["it"].method == "Clopper-Pearson, Buehler-Stouffer"
    assert any("own derivation" in note for note in report.notes)
    monkeypatch.setattr(part_and_whole, "SHARE_CELLS", 40)
    assert only(solution, 0.8 * P[hit] - b <= 0.2).upper == pytest.approx(0.1236, abs=5e-4)


def at_points(f, multiple, sign, part, rest, level=0.05):
    """The largest value at the points of a grid that pass the test. `sign` is 1 if f rises with the whole."""
    inside, rows = part[1], part[1] + rest[1]
    pa, pb, share = (box(*each, level / 300, 80) for each in (part, rest, (inside, rows)))
    seen = inside / rows
    if sign > 0:
        g = p_value(lambda b, a: f(a, seen * a + (1 - seen) * b), rest, part, pb, pa, level).T
    else:
        g = p_value(lambda a, b: f(a, seen * a + (1 - seen) * b), part, rest, pa, pb, level)
    pa, pb = pa[:, None, None], pb[:, None]
    whole = share * pa + (1 - share) * pb
    c = multiple or pa / whole
    variance = (1 - c * share) ** 2 * pa * (1 - pa) / share + c**2 * (1 - share) * pb * (1 - pb)
    tau = np.minimum(c * abs(pa - pb) * np.sqrt(share * (1 - share) / variance), 3)
    of_share = np.where(
        sign * (pa - pb) > 0, binom.cdf(inside, rows, share), binom.sf(inside - 1, rows, share)
    )
    passes = norm.isf(np.minimum(g, 1))[:, :, None] + tau * norm.isf(of_share) <= norm.isf(
        0.98 * level
    ) * np.hypot(1, tau)
    return f(pa, whole)[passes].max()


@pytest.mark.parametrize("groups", [SMALL, {"a": (40, 400), "b": (180, 200)}], ids=str)
@pytest.mark.parametrize(
    ("statistic", "f", "multiple"),
    [
        (b - 0.8 * P[hit], lambda a, w: a - 0.8 * w, 0.8),
        (b - 1.25 * P[hit], lambda a, w: a - 1.25 * w, 1.25),
        (b / P[hit], np.divide, None),
    ],
    ids=["four fifths", "five quarters", "ratio"],
)
def test_the_bound_against_the_whole_is_just_outside_its_confidence_set(
    solution, statistic, f, multiple, groups
):
    row, (rest, part) = only(solution, statistic <= 0, groups), groups.values()
    upper = at_points(f, multiple, -1, part, rest)
    lower = -at_points(lambda a, w: -f(a, w), multiple, 1, part, rest)
    assert 1 <= (row.upper - row.estimate) / (upper - row.estimate) < 1.08
    assert 1 <= (row.lower - row.estimate) / (lower - row.estimate) < 1.08


def test_the_forms_of_the_four_fifths_rule_against_the_whole(solution):
    difference, ratio = only(solution, b - 0.8 * P[hit] >= 0).lower, only(solution, b / P[hit] >= 0).lower
    assert only(solution, rates >= 0.8 * P[hit]).lower == pytest.approx(difference)
    assert only(solution, lowest(rates) >= 0.8 * P[hit]).lower == pytest.approx(difference)
    assert only(solution, lowest(rates) / P[hit] >= 0.8).lower == pytest.approx(ratio)
    assert only(solution, 100 * b / P[hit] >= 80).lower == pytest.approx(100 * ratio)
    assert only(solution, P[hit] / b <= 1.25).upper == pytest.approx(1 / ratio)


def test_the_whole_may_have_a_condition_that_the_group_shares(solution):
    eligible, groups = group != "c", SMALL | {"c": (90, 100)}
    whole = P[hit].given(eligible)
    row = only(solution, 0.8 * whole - P[hit].given(eligible & (group == "b")) <= 0, groups)
    assert row.upper == pytest.approx(only(solution, 0.8 * P[hit] - b <= 0).upper)
    assert "union" in only(solution, whole - P[hit].given(group != "a") <= 0, groups).method


none = P[hit].given(D["hit"] > 5)


@pytest.mark.parametrize(
    "statistic",
    [
        none - P[hit].given(D["hit"] <= 5),
        none / P[hit],
        none - P[hit].given(D["hit"] > 5).given(group == "a"),
    ],
)
def test_a_group_without_rows_is_undetermined(solution, statistic):
    row = only(solution, statistic <= 0.5)
    assert (row.verdict, "Buehler" in row.method) == ("undetermined", True)
    assert "No held-out row" in row.note


@pytest.mark.parametrize("statistic", [a - b, b / P[hit], csl.spread(rates)])
def test_the_bounds_widen_as_delta_falls(solution, statistic):
    uppers = [only(solution, statistic <= 1, delta=delta).upper for delta in (0.9999, 0.5, 0.05, 1e-6, 1e-30)]
    assert uppers == sorted(set(uppers))

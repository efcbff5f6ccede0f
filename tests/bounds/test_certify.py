"""`Solution.certify` against bounds computed by hand from the same rows."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import beta, binom, norm

import cslmodel as csl
from cslmodel import E, P

D, T = csl.Distribution(), csl.Distribution("target")
hit, group, value = D["hit"] > 0, D["group"], D["value"]
t = csl.Variable("t")
first, second = (P[hit].given(group == level) for level in "ab")
# The same numbers as means that are not known to be rates, which the disc and the union bound.
share = E[csl.clip(D["hit"], 0, 1)]


@pytest.fixture(scope="module")
def solution():
    """t = 1, from rows of the groups a, b and c."""
    problem = csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2]), {"cap": E[t * D["x"]].by(group) <= 5})
    return problem.solve({"x": [0.0, 1.0, 2.0], "group": list("abc")})


def counts(**groups):
    """A table in which each group has (events, rows)."""
    return {
        "group": [name for name, (_, rows) in groups.items() for _ in range(rows)],
        "hit": np.concatenate([np.arange(rows) < events for events, rows in groups.values()]) * 1,
    }


def upper(events, rows, level=0.05):
    return beta.isf(level, events + 1, rows - events)


def lower(events, rows, level=0.05):
    return beta.ppf(level, events, rows - events + 1)


def disc(combine, a, b, radius=2.056785):
    angles = np.linspace(0, np.pi / 2, 129)
    tops, bottoms = upper(*a, norm.sf(radius * np.cos(angles))), lower(*b, norm.sf(radius * np.sin(angles)))
    return np.max(combine(tops[:-1], bottoms[1:]))


def dirichlet_quantile(values, end, level):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), size=100_000)
    return np.quantile(weights @ np.append(values, end), level)


def only(solution, table, constraint, **options):
    return solution.certify(table, {"it": constraint}, **options)["it"]


def test_a_rate(solution):
    row = only(solution, counts(a=(50, 1000)), P[hit] <= 0.07)
    assert (row.estimate, row.limit, row.count) == (0.05, 0.07, 1000)
    assert (row.lower, row.upper) == pytest.approx((lower(50, 1000), 0.0628634), abs=1e-7)
    assert (row.verdict, row.method, row.rows_needed) == ("holds", "Clopper-Pearson", None)


@pytest.mark.parametrize(
    ("constraint", "verdict"),
    [
        (P[hit] <= 0.0629, "holds"),
        (P[hit] <= 0.0628, "undetermined"),
        (P[hit] <= 0.0392, "undetermined"),
        (P[hit] <= 0.0391, "violated"),
        (P[hit] >= 0.0391, "holds"),
        (P[hit] >= 0.0629, "violated"),
        (1 - 2 * P[hit] >= 1 - 2 * 0.0629, "holds"),
        (1 - 2 * P[hit] >= 1 - 2 * 0.0628, "undetermined"),
        (P[hit] <= 0.0629 * t, "holds"),
        (0.0628 * t >= P[hit], "undetermined"),
        (csl.log(P[hit]) <= math.log(0.0629), "holds"),
        (csl.log(P[hit]) <= math.log(0.0628), "undetermined"),
        (P[hit] == 0.05, "undetermined"),
        (P[hit] == 0.1, "violated"),
    ],
)
def test_verdicts_turn_at_the_bounds(solution, constraint, verdict):
    assert solution.certify(counts(a=(50, 1000)), [constraint]).verdict == verdict


def test_no_errors_in_58_rows_is_not_enough(solution):
    short = only(solution, counts(a=(0, 58)), P[hit] <= 0.05)
    assert (short.verdict, short.rows_needed) == ("undetermined", 59)
    assert only(solution, counts(a=(0, 59)), P[hit] <= 0.05).verdict == "holds"


def test_a_condition_counts_its_own_rows_and_plans_for_the_whole_table(solution):
    row = only(solution, counts(a=(4, 100), b=(300, 300)), first <= 0.05)
    assert (row.count, row.upper) == (100, pytest.approx(upper(4, 100)))
    assert row.rows_needed == pytest.approx(4 * 3871, rel=0.01)


def test_precision_is_a_rate_among_the_flagged(solution):
    table = counts(a=(80, 100), b=(5, 500)) | {"x": np.repeat([2.0, 0.0], [100, 500])}
    row = only(solution, table, P[hit].given(D["x"] > t) >= 0.7)
    assert (row.verdict, row.count, row.lower) == ("holds", 100, pytest.approx(lower(80, 100)))
    assert only(solution, table, P[hit].given(D["x"] > 5 * t) >= 0).verdict == "undetermined"


def test_a_difference_and_a_ratio_of_disjoint_groups(solution):
    first, second = (share.given(group == level) for level in "ab")
    table = counts(a=(30, 100), b=(10, 80))
    difference = only(solution, table, first <= second)
    assert (difference.limit, difference.estimate) == (0, pytest.approx(0.175))
    assert difference.upper == pytest.approx(0.305118, abs=1e-6)
    assert difference.lower == pytest.approx(-disc(np.subtract, (10, 80), (30, 100)), abs=1e-5)
    assert only(solution, table, first / second <= 9).upper == pytest.approx(
        disc(np.divide, (30, 100), (10, 80)), rel=1e-4
    )


def test_a_denominator_that_may_be_zero_decides_nothing(solution):
    table = counts(a=(30, 100), b=(0, 80))
    assert solution.certify(table, [first / second <= 1e9, first / second >= 0.1]).verdict == "undetermined"


@pytest.mark.parametrize(
    ("one", "other", "method"),
    [
        (group == "a", group != "a", "Buehler"),
        (group.isin(["a", "b"]), group == "c", "Buehler"),
        ((group == "a") & (value > 0), (value > 0) & (group == "b"), "Buehler"),
        (group == "a", ~((group == "a") | (value > 5)), "Buehler"),
        (group == "a", ~group.isin(["a", "b"]), "Buehler"),
        (value < 3, value >= 3, "Buehler"),
        (value <= 3, ~(value < 4), "Buehler"),
        (value <= 3, value >= 3, "union"),
        (~(value > 3), ~(value < 3), "union"),
        (group != "a", group != "b", "union"),
        (group.isin(["a", "b"]), group != "a", "union"),
        (group.isin(["a", "b"]), group.isin(["b", "c"]), "union"),
        (group == "a", value > 100 - 75, "union"),  # disjoint in these rows, but not provably
    ],
)
def test_a_joint_bound_needs_provably_exclusive_conditions(solution, one, other, method):
    table = counts(a=(3, 10), b=(3, 10), c=(3, 10)) | {"value": np.arange(30.0)}
    assert only(solution, table, P[hit].given(one) <= P[hit].given(other)).method.endswith(method)


def test_overlapping_means_share_delta(solution):
    row = solution.certify(counts(a=(30, 100), b=(10, 80), c=(5, 20)), [share.by(group) >= 0.8 * share])[
        "c0", "a"
    ]
    assert row.lower == pytest.approx(lower(30, 100, 0.025) - 0.8 * upper(45, 200, 0.025))


def test_two_distributions(solution):
    shift = P[hit] - P[hit].on(T) <= 1
    assert only(solution, {D: counts(a=(30, 100)), T: counts(a=(10, 80))}, shift).upper == pytest.approx(
        0.275304, abs=1e-6
    )
    twice = counts(a=(30, 100))
    assert only(solution, {D: twice, T: twice}, shift).method.endswith("union")


def test_spread_is_the_widest_pair(solution):
    groups = {"a": (30, 100), "b": (2, 12), "c": (200, 400), "d": (10, 80)}
    row = only(solution, counts(**groups), csl.spread(share.by(group)) <= 0.6)
    pairs = [(groups[a], groups[b]) for a in groups for b in groups if a != b]
    assert row.estimate == 0.375
    assert row.upper == pytest.approx(max(disc(np.subtract, *pair) for pair in pairs), abs=1e-5)
    # 3.0013 is the disc's radius at 0.05 / 12.
    assert row.lower == pytest.approx(max(-disc(np.subtract, *pair, 3.0013) for pair in pairs), abs=2e-3)


def test_abs_and_spread_agree_on_two_groups(solution):
    table = counts(a=(10, 80), b=(30, 100))
    two = csl.spread(P[hit].given(group.isin(["a", "b"])).by(group))
    report = solution.certify(table, [abs(first - second) <= 0.31, two <= 0.31, two >= 0.01])
    assert report["c0"].upper == pytest.approx(0.275304, abs=1e-6) == report["c1"].upper
    assert report["c0"].lower == pytest.approx(report["c1"].lower)
    assert report.verdict == "holds"


def test_violated_shares_delta_and_holds_does_not(solution):
    table = counts(a=(50, 1000))
    broken, kept = P[hit] <= 0.039, P[hit] <= 0.063
    assert solution.certify(table, [broken]).verdict == "violated"
    assert solution.certify(table, [broken] + [kept] * 9).verdict == "undetermined"
    assert solution.certify(table, [kept] * 10).verdict == "holds"


def test_groups_of_training_and_of_the_held_out_rows_are_all_covered(solution):
    report = solution.certify(counts(a=(0, 500), b=(0, 500), new=(9, 50)), {"rate": P[hit].by(group) <= 1})
    assert [(row.group, row.verdict) for row in report.rows[1:]] == [
        ("a", "holds"),
        ("b", "holds"),
        ("c", "undetermined"),
        ("new", "holds"),
    ]
    assert report["rate"].group == "c"
    assert "no held-out row" in report["rate"].note
    assert (
        only(solution, counts(a=(0, 500), b=(0, 500)), csl.spread(P[hit].by(group)) <= 1).verdict
        == "undetermined"
    )


def test_a_single_group_has_no_spread(solution):
    row = only(solution, counts(a=(0, 500)) | {"site": ["x"] * 500}, csl.spread(P[hit].by(D["site"])) <= 0.1)
    assert (row.verdict, "one group" in row.note) == ("undetermined", True)


def test_a_bounded_mean(solution):
    table = {"value": np.arange(1, 10) / 10}
    derived = only(solution, table, E[csl.clip(value, 0, 1)] <= 0.7)
    declared = only(solution, table, E[value] <= 0.7, loss_bound=(0, 1))
    assert derived.upper == declared.upper == pytest.approx(0.692698, abs=1e-6)
    assert (derived.verdict, derived.method) == ("holds", "Gaffke")
    assert derived.assumptions[0].startswith("derived")
    assert declared.assumptions[0].startswith("declared")
    textbook = only(solution, table, E[value] <= 0.7, loss_bound={"it": (0, 1)}, method="hoeffding")
    assert textbook.upper == pytest.approx(0.5 + math.sqrt(math.log(20) / 18))


def test_a_missing_bound_costs_only_its_own_row(solution):
    table = counts(a=(0, 100)) | {"value": np.zeros(100)}
    report = solution.certify(
        table, {"rate": P[hit] <= 0.5, "square": E[value**2] <= 9, "raw": E[value] <= 9}
    )
    assert [report[name].verdict for name in ("rate", "square", "raw")] == [
        "holds",
        "undetermined",
        "undetermined",
    ]
    assert (report["square"].estimate, report["square"].upper, report["square"].rows_needed) == (
        0,
        math.inf,
        None,
    )
    assert "loss_bound={'square': high}" in report["square"].note
    assert "(low, high)" in report["raw"].note
    assert only(solution, table, E[value] <= 9, loss_bound=5, method="hoeffding").verdict == "undetermined"


def test_a_loss_bound_does_not_narrow_a_rate(solution):
    assert only(solution, counts(a=(0, 20)), P[hit] <= 0.05, loss_bound=0.1).verdict == "undetermined"


def test_means_on_the_same_rows_are_paired(solution):
    rng = np.random.default_rng(0)
    old = rng.random(60)
    new = (old + rng.normal(0, 0.02, 60)).clip(0, 1)
    row = only(solution, {"new": new, "old": old}, E[D["new"]] <= E[D["old"]], loss_bound=(0, 1))
    assert row.upper == pytest.approx(dirichlet_quantile(new - old, 1, 0.95), rel=0.02)


def test_a_weighted_mean(solution):
    table = counts(a=(20, 60)) | {"value": np.random.default_rng(0).uniform(1, 2, 60)}
    weight = csl.clip(value, 1, 2)
    row = only(solution, table, E[weight * hit] / E[weight] <= 1)
    assert row.estimate == pytest.approx(np.average(table["hit"], weights=table["value"]))
    excess = table["value"] * (table["hit"] - row.upper)
    assert dirichlet_quantile(excess, 2 - row.upper, 0.95) == pytest.approx(0, abs=2e-3)


def test_a_formula_that_is_not_monotone_gets_both_sides(solution):
    row = only(solution, counts(a=(45, 100)), (P[hit] - 0.5) ** 2 <= 1)
    assert (row.lower, row.upper) == (0, pytest.approx((0.5 - lower(45, 100, 0.025)) ** 2))


def test_arrays_have_a_row_for_each_entry(solution):
    table = {"value": np.stack([np.arange(100) < 10, np.arange(100) < 40], axis=1) * 1.0}
    shares = E[value > 0]
    report = solution.certify(
        table, {"each": shares <= csl.constant([0.2, 0.45]), "top": csl.norm(shares, "inf") <= 0.5}
    )
    assert [report["each", entry].verdict for entry in (0, 1)] == ["holds", "undetermined"]
    assert report["top"].upper == pytest.approx(upper(40, 100))


def test_an_unknown_function_of_means_is_undetermined(solution):
    assert only(solution, counts(a=(5, 10)), csl.apply(torch.sin, P[hit]) <= 2).verdict == "undetermined"


def test_parameters_alone_are_exact(solution):
    report = solution.certify(counts(a=(0, 9)), [t <= 1, t == 1, t >= 1.001])
    assert [(row.verdict, row.method) for row in report.rows[1:]] == [
        ("holds", "exact"),
        ("holds", "exact"),
        ("violated", "exact"),
    ]


def test_the_objective_has_an_interval_and_no_say(solution):
    table = {"x": np.tile([0.0, 1.0, 3.0], 50), "group": list("abc") * 50}
    report = solution.certify(table, loss_bound={"objective": 4.1, "cap": (0, 4)})
    objective = report["objective"]
    assert (objective.verdict, objective.limit, report.verdict) == (None, None, "holds")
    assert (
        objective.lower < objective.estimate == pytest.approx(5 / 3)
        and objective.estimate < objective.upper < 2
    )
    assert solution.certify(table, loss_bound={"cap": (0, 4)}).verdict == "holds"


def test_always_gives_the_chance_of_a_violation_and_never_holds(solution):
    table = {"value": np.linspace(0, 0.9, 1000)}
    kept = only(solution, table, csl.always(value <= t))
    assert (kept.verdict, kept.upper, kept.rows_needed) == (
        "undetermined",
        pytest.approx(upper(0, 1000)),
        None,
    )
    assert only(solution, table, csl.always(value <= 0.8999 * t)).verdict == "violated"
    assert only(solution, table, csl.always(value <= 0.5).given(value < 0.45)).count == 500


def test_noise_is_averaged_over_and_fresh_for_each_table(solution):
    noisy = P[D.noise(()) > t] <= 0.2
    rows = [only(solution, {"id": np.arange(4000) + shift}, noisy) for shift in (0, 0, 1)]
    assert rows[0] == rows[1] != rows[2]
    assert rows[0].estimate == pytest.approx(norm.sf(1), abs=0.02)


def test_a_sampler_is_drawn_with_the_trained_model(solution):
    def sampler(modules, rng):
        return {"value": rng.normal(modules["t"].value.item(), size=4000)}

    assert only(solution, sampler, P[value > 0] >= 0.8).estimate == pytest.approx(norm.cdf(1), abs=0.02)


def test_row_order_changes_nothing(solution):
    rng = np.random.default_rng(1)
    table = {"value": rng.beta(0.3, 2, 900), "group": rng.choice(list("abc"), 900)}
    order = np.argsort(table["value"])
    constraints = [csl.spread(E[value].by(group)) <= 0.1, E[value**2] / E[value] <= 1]
    reports = [
        solution.certify(rows, constraints, loss_bound=(0, 1))
        for rows in (table, {name: column[order] for name, column in table.items()})
    ]
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("rates", "limit", "verdict"), [((0.3, 0.32), 0.05, "holds"), ((0.3, 0.37), 0.05, "violated")]
)
def test_the_rows_needed_do_decide_it(solution, rates, limit, verdict):
    constraint = abs(first - second) <= limit
    row = only(solution, counts(a=(round(500 * rates[0]), 500), b=(round(1500 * rates[1]), 1500)), constraint)
    assert row.verdict == "undetermined"
    rng = np.random.default_rng(0)

    def share_decided(rows):
        sizes = (rows // 4, 3 * rows // 4)
        draws = (
            {g: (binom.rvs(n, p, random_state=rng), n) for g, n, p in zip("ab", sizes, rates, strict=True)}
            for _ in range(40)
        )
        return np.mean([only(solution, counts(**draw), constraint).verdict == verdict for draw in draws])

    assert share_decided(row.rows_needed) >= 0.75 > share_decided(row.rows_needed // 3)


def test_an_estimate_on_the_limit_cannot_be_decided(solution):
    row = only(solution, counts(a=(50, 1000)), P[hit] <= 0.05)
    assert (row.verdict, row.rows_needed, "no number of rows" in row.note) == ("undetermined", None, True)


def test_a_long_sum_does_not_recurse(solution):
    total = sum(P[hit] * (index + 1) for index in range(1500)) / (1500 * 1501 / 2)
    assert only(solution, counts(a=(50, 1000)), total <= 1).upper == pytest.approx(0.0628634, abs=1e-7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"delta": 0}, csl.ModelingError, "delta is 0"),
        ({"delta": 5}, csl.ModelingError, "delta is 5"),
        ({"method": "normal"}, csl.ModelingError, "no method 'normal'"),
        ({"loss_bound": (1, 0)}, csl.ModelingError, "low < high"),
        ({"loss_bound": "big"}, csl.ModelingError, "loss_bound is 'big'"),
        ({"loss_bound": {"itt": 1}}, csl.ModelingError, "Did you mean 'it'"),
        ({"loss_bound": 2.9}, csl.DataError, "reaches 3, outside"),
        ({"loss_bound": (1.5, 9)}, csl.DataError, "reaches 1, outside"),
    ],
)
def test_bad_arguments(solution, options, error, message):
    with pytest.raises(error, match=message):
        only(solution, {"value": [1.0, 2.0, 3.0]}, E[value] <= 9, **options)


@pytest.mark.parametrize(
    "constraint", [P[csl.log(value) > 0] <= 1, P[hit].given(csl.log(t * value) > 0) <= 1]
)
def test_an_undefined_row_is_an_error(solution, constraint):
    with pytest.raises(csl.DataError, match="NaN"):
        only(solution, {"value": [-1.0, 2.0, 3.0], "hit": [0, 0, 1]}, constraint)

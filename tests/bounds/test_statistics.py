"""Certificates of statistics that are not means."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import cslmodel as csl
from benchmarks.audit import statistics
from benchmarks.audit.cases import fixed_model
from benchmarks.audit.simulation import simulate
from cslmodel._atoms import Interval
from cslmodel._language.row_statistics import CVaR, Variance
from cslmodel.bounds._intervals.methods import AUTO
from cslmodel.bounds._intervals.statistics import LeastCost, Rows

D = csl.Distribution(independent=True)
value, label = D["value"], D["label"]


@pytest.fixture(scope="module")
def certify():
    solution = fixed_model()
    return lambda table, limit, **options: solution.certify(table, {"limit": limit}, **options)["limit"]


def test_a_quantile_is_bounded_by_order_statistics(certify):
    row = certify({"value": np.arange(1, 101)}, csl.quantile(value, 0.9) <= 96)
    lower = max(k for k in range(1, 101) if binom.sf(k - 1, 100, 0.9) >= 0.95)
    assert (row.lower, row.estimate, row.upper, row.verdict) == (lower, 90, 96, "holds")
    assert certify({"value": np.arange(1, 101)}, csl.quantile(value, 0.9) <= 95.9).rows_needed > 100
    assert certify({"value": np.arange(1, 101)}, csl.quantile(value, 0.9) <= 80).verdict == "violated"


def test_too_few_rows_bound_no_quantile(certify):
    few, enough = (certify({"value": np.arange(n)}, csl.quantile(value, 0.9) <= 100) for n in (28, 29))
    assert (few.verdict, few.upper) == ("undetermined", np.inf) and "at least 29" in few.note
    assert (enough.verdict, enough.upper) == ("holds", 28)


@pytest.mark.parametrize(
    ("statistic", "steps", "centre", "bound"),
    [(CVaR(0.8), 100, 0.8, 0.948306), (Variance(), 10, 0.5, 0.126571)],
)
def test_the_bound_at_a_given_centre(statistic, steps, centre, bound):
    rows = Rows(np.arange(1, steps) / steps, Interval(0, 1), AUTO)
    assert LeastCost(statistic, rows, (0,)).at(centre).upper(np.array([0.05])) == pytest.approx(
        bound, abs=1e-6
    )


@pytest.mark.parametrize("units", [None, np.arange(200) % 50])
def test_the_rows_that_choose_the_centre_are_not_tested(monkeypatch, units):
    values, seen = np.linspace(0, 1, 200), {}
    monkeypatch.setattr(Variance, "centre", lambda self, sample: seen.setdefault("chose", sample).mean())
    monkeypatch.setattr(LeastCost, "at", lambda self, centre, chosen: chosen)
    tested = LeastCost(Variance(), Rows(values, Interval(0, 1), AUTO, units, 4), (0,))._above
    assert sorted([*seen["chose"], *values[tested]]) == list(values) and tested.sum() > 100
    assert units is None or set(units[tested]).isdisjoint(units[~tested])


def test_the_auc_of_separated_classes(certify):
    row = certify(
        {"value": np.arange(40), "label": np.arange(40) >= 20}, csl.auc(value, label) >= 0.85, loss_bound=1
    )
    assert (row.estimate, row.verdict) == (1, "holds") and row.lower == pytest.approx(0.860892, abs=1e-6)


def test_what_cannot_be_bounded_says_why(certify):
    table = {"value": np.linspace(0, 1, 60), "label": np.arange(60) % 2, "unit": np.arange(60) // 3}
    known, unknown = (
        csl.Distribution("panel", unit="unit", unit_rows=3),
        csl.Distribution("panel", unit="unit"),
    )
    for limit, reason in [
        (csl.cvar(value, 0.9) <= 2, "loss_bound"),
        (csl.auc(value, label).given(label) >= 0.1, "No held-out row"),
        (csl.auc(known["value"], known["label"]) >= 0.1, "one row of each unit"),
        (csl.quantile(unknown["value"], 0.5) <= 2, "unit_rows"),
        (csl.variance(value).given(value > 2) <= 2, "No held-out row"),
    ]:
        row = certify(table, limit)
        assert row.verdict == "undetermined" and reason in row.note
    with pytest.raises(csl.DataError, match="outside its range"):
        certify(table, csl.cvar(value, 0.9) <= 2, loss_bound=(0, 0.5))


def test_the_order_of_the_rows_changes_nothing(certify):
    rng = np.random.default_rng(0)
    table, order = {"value": rng.random(300), "label": rng.random(300) < 0.3}, rng.permutation(300)
    for statistic in (csl.cvar(value, 0.8), csl.std(value), csl.auc(value, label)):
        tables = table, {name: column[order] for name, column in table.items()}
        first, second = (certify(each, statistic <= 1, loss_bound=(0, 1)) for each in tables)
        assert first.lower < first.estimate < first.upper
        assert (first.lower, first.upper) == (second.lower, second.upper)


@pytest.mark.parametrize(
    "case", [each for each in statistics.CASES if "units" not in each.name], ids=lambda case: case.name
)
def test_few_false_verdicts(case):
    """So few draws catch only a gross fault, such as a bound on the wrong side or a wrong truth."""
    assert simulate(fixed_model(), case, 5).is_sound


def test_copies_within_a_unit_count_once(certify):
    panel, values = csl.Distribution("panel", unit="unit", unit_rows=3), np.arange(1, 101) / 100
    table = {"value": np.repeat(values, 3), "unit": np.repeat(np.arange(100), 3)}
    assert certify(table, csl.quantile(panel["value"], 0.9) <= 1).upper == 0.96
    copied = Rows(table["value"], Interval(0, 1), AUTO, table["unit"], 3)
    in_units, once = (
        LeastCost(CVaR(0.5), rows, (0,)) for rows in (copied, Rows(values, Interval(0, 1), AUTO))
    )
    level = np.array([0.05])
    assert in_units.upper(level) == pytest.approx(once.upper(level), abs=1e-4)
    assert in_units.negated.upper(level) == pytest.approx(once.negated.upper(level), abs=1e-4)


def test_a_limit_well_inside_the_truth_is_violated():
    case = next(each for each in statistics.CASES if each.name.startswith("CVaR at"))
    assert simulate(fixed_model(), replace(case, truth=case.truth - 0.02), 3).false_violated == 3

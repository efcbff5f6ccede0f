"""A quick part of `make audit`, and proof that the audit can fail."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.audit import training_rows, units
from benchmarks.audit.cases import CASES, TWO_RATES, fixed_model
from benchmarks.audit.simulation import generator, simulate
from cslmodel import Distribution, P, Problem
from cslmodel.bounds._claims import pairs
from cslmodel.bounds._intervals import means

BY_NAME = {case.name: case for case in [*CASES, *TWO_RATES]}


@pytest.fixture(scope="module")
def solution():
    return fixed_model()


@pytest.mark.parametrize("case", BY_NAME.values(), ids=BY_NAME)
def test_few_false_verdicts(solution, case):
    """So few draws catch only a gross fault, such as a bound on the wrong side or a wrong truth."""
    assert simulate(solution, case, 12).is_sound


@pytest.mark.parametrize("case", units.CASES, ids=lambda case: case.name)
def test_few_false_verdicts_on_units(solution, case):
    assert simulate(solution, case, 8).is_sound


def test_the_audit_catches_units_taken_for_rows(solution):
    naive = P[Distribution(independent=True)["event"]]
    assert not simulate(solution, replace(units.CASES[0], statistic=naive), 200).is_sound


def test_the_audit_catches_a_narrowed_interval(solution, monkeypatch):
    case, valid = BY_NAME["Rate, from below"], means.Sample.upper
    assert simulate(solution, case, 400).is_sound
    monkeypatch.setattr(
        means.Sample, "upper", lambda self, levels: 0.35 * self.mean + 0.65 * valid(self, levels)
    )
    assert not simulate(solution, case, 400).is_sound


def test_the_audit_catches_the_normal_interval_on_a_rare_large_loss(solution, monkeypatch):
    monkeypatch.setattr(means.Sample, "upper", means.Sample.roughly)
    assert not simulate(solution, BY_NAME["Rare large loss, 400 rows"], 800).is_sound


def test_the_audit_catches_an_unshared_delta(solution, monkeypatch):
    monkeypatch.setattr(pairs.Spread, "tests", lambda self, side: 1)
    tally = simulate(solution, BY_NAME["`spread` of 20 equal groups"], 20)
    assert not tally.is_sound
    assert np.isfinite(tally.width)


def test_the_bounds_from_training_rows_cover_a_model_that_overfits():
    population = replace(training_rows.POPULATIONS[1], rows=400)
    missed, _ = training_rows.misses_in_one_draw(population, generator("overfitting"))
    assert missed["Training rows taken as held out"]
    assert not (missed["Hypergeometric"] or missed["Anchored"])


def test_the_audit_knows_the_truth_of_a_linear_model():
    population, rng = training_rows.POPULATIONS[0], generator("truth")
    found = Problem(training_rows.RIDGE).solve(replace(population, rows=30).draw(rng))
    many = replace(population, rows=400_000).draw(rng)
    statistics = training_rows.AUDITED | {"against all": training_rows.AGAINST_ALL}
    measured = {name: found.evaluate(each, many) for name, each in statistics.items()}
    assert population.truths(found) == pytest.approx(measured, abs=0.006)

"""A quick part of `make audit`, and proof that the audit can fail."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.audit import units
from benchmarks.audit.cases import CASES, fixed_model
from benchmarks.audit.simulation import simulate
from cslmodel import Distribution, P
from cslmodel.bounds._claims import pairs
from cslmodel.bounds._intervals import means

BY_NAME = {case.name: case for case in CASES}


@pytest.fixture(scope="module")
def solution():
    return fixed_model()


@pytest.mark.parametrize("case", CASES, ids=BY_NAME)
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

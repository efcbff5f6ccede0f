"""A few of the suite's problems. `python -m benchmarks.suite` and its `extremes` run the rest."""

import pytest

from benchmarks.suite import extremes


@pytest.fixture(scope="module")
def cases():
    return dict(extremes.adult_cases())


@pytest.mark.parametrize("number", [4, 7, 8, 9])
def test_the_defaults_pass(cases, number):
    passed, falsely_feasible, line = extremes.run(cases[number], seed=0)
    assert passed and not falsely_feasible, line

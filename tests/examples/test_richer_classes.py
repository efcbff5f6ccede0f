"""The example of bases shows the trade that it says it does."""

import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "richer_classes.py"


def test_approximation_improves_and_the_sampling_term_grows():
    statuses, excesses, sampling = zip(*runpy.run_path(str(EXAMPLE))["results"], strict=True)
    assert set(statuses) == {"optimal"}
    assert list(excesses[:4]) == sorted(excesses[:4], reverse=True) and excesses[3] < 0.1 * excesses[0]
    assert list(sampling) == sorted(sampling) and sampling[-1] > 2 * sampling[0]

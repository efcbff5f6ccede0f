"""The claims example is certified, and its curve rises with mileage."""

import runpy
from pathlib import Path

import numpy as np

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "claim_frequency.py"))


def test_the_limit_holds_on_new_policies_and_the_curve_never_falls():
    solution = EXAMPLE["main"](rows=8_000)
    assert solution.certificate.verdict == "holds"
    new = EXAMPLE["simulate"](20_000, np.random.default_rng(1))
    frequency = solution.predict(new)
    assert (frequency[new["age"] < 25] > 0.4).mean() <= 0.2
    assert np.corrcoef(frequency, EXAMPLE["true_frequency"](new))[0, 1] > 0.8
    assert (solution.predict(new.assign(mileage=1.1 * new["mileage"])) >= frequency - 1e-12).all()

"""A statistic defined outside the package, as a reformulation in existing atoms."""

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel._language.printing.text import statement_text
from cslmodel._language.reformulations.naming import named, per_row


def covariance(a, b):
    a, b = per_row("covariance", a), per_row("covariance", b)
    return named("covariance", [a, b], E[a * b] - E[a] * E[b])


D, f = csl.Distribution(), csl.Linear()
score = f(D["x"])


def test_it_prints_by_its_name():
    statistic = covariance(score, D["z"]).given(D["y"] > 0).by(D["site"])
    assert repr(statistic) == "covariance(model(x), z given y > 0).by(site)"
    with pytest.raises(csl.ModelingError, match="covariance takes a value per row"):
        covariance(score, f.intercept)


def test_it_is_solved_by_group_and_saved(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = {"x": x, "y": 3 * x, "z": x + noise, "site": np.arange(200) % 2}
    limit = covariance(score, D["z"]).by(D["site"]) <= 0.5
    solution = Problem(Minimize(E[(score - D["y"]) ** 2]), limit).solve(data)
    largest = max(np.cov(x[site::2], data["z"][site::2], ddof=0)[0, 1] for site in (0, 1))
    assert solution.status == "optimal"
    assert solution.evaluate(f.weights) == pytest.approx(0.5 / largest)
    solution.save(tmp_path / "model.csl")
    assert "covariance(model(x), z).by(site) <= 0.5" in statement_text(
        csl.load(tmp_path / "model.csl")._trained.statement
    )

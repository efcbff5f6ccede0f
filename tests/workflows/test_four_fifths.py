"""Training under `lowest` and `highest`, and the manual's recipes against fairlearn's definitions."""

import numpy as np
import pytest
from fairlearn import metrics
from scipy.special import expit

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem, highest, lowest, spread

D = csl.Distribution()
score, y, group = csl.Linear()(D["x"]), D["y"], D["group"]
objective, rate = Minimize(E[csl.cross_entropy(score, y)]), P[score > 0]
rates = rate.by(group)
ratio = lowest(rates) / highest(rates)


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=rows)
    x = rng.normal(size=(rows, 3)) + np.outer(groups, [0.4, 0, 0.8])
    return {"x": x, "group": groups, "y": rng.random(rows) < expit(1.5 * x[:, 0] + x[:, 1] - 0.6)}


def impact_ratio(solution, table):
    selected = solution.evaluate(score > 0, table)
    return metrics.demographic_parity_ratio(table["y"], selected, sensitive_features=table["group"])


def test_the_recipes_are_fairlearns_metrics():
    table = people(600)
    solution = Problem(objective).solve(table)
    selected = solution.evaluate(score > 0, table)
    for metric, recipe in [
        (metrics.demographic_parity_difference, spread(rates)),
        (metrics.demographic_parity_ratio, ratio),
        (metrics.equal_opportunity_difference, spread(rate.given(y).by(group))),
        (metrics.equalized_odds_difference, csl.maximum(*(spread(rate.given(c).by(group)) for c in (y, ~y)))),
    ]:
        expected = metric(table["y"], selected, sensitive_features=table["group"])
        assert solution.evaluate(recipe, table) == pytest.approx(expected)


def test_every_way_of_writing_the_rule_trains_one_model(tmp_path):
    table = people(1500)
    rules = [lowest(rates) >= 0.8 * highest(rates), ratio >= 0.8, highest(rates) / lowest(rates) <= 1.25]
    solutions = [Problem(objective, [rule]).solve(table) for rule in rules]
    for solution in solutions:
        assert solution.status == "feasible" and 0.8 <= impact_ratio(solution, table) < 0.82
        assert solution.value == pytest.approx(solutions[0].value, rel=0.01)
    solutions[1].save(tmp_path / "model.csl")
    loaded = csl.load(tmp_path / "model.csl")
    assert loaded.certify(people(500, 1))["c0"].estimate == pytest.approx(
        impact_ratio(loaded, people(500, 1))
    )


def test_a_ratio_is_not_met_by_selecting_nobody():
    t = csl.Variable("t")
    nobody = P[D["x"] + 0 * t > 5].by(group)
    table = {"x": np.zeros(40), "group": np.arange(40) % 2}
    with pytest.warns(csl.CslWarning):
        solution = Problem(Minimize(t**2), [lowest(nobody) / highest(nobody) >= 0.8]).solve(
            table, backend="newton"
        )
    assert solution.status == "violated"


def test_the_multiplier_of_a_ratio_is_the_price_of_its_limit():
    chances, table = E[csl.sigmoid(score)].by(group), people(600)
    tight, middle, loose = (
        Problem(objective, [lowest(chances) / highest(chances) >= limit]).solve(table)
        for limit in (0.91, 0.9, 0.89)
    )
    assert middle.multipliers["c0"] == pytest.approx((tight.value - loose.value) / 0.02, rel=0.02)


@pytest.mark.parametrize("rule", [lowest(rates) >= 0.8 * highest(rates), ratio >= 0.8])
def test_a_certified_model_meets_the_rule_on_new_people(rule):
    solution = Problem(objective, [rule]).solve_certified(people(12_000))
    assert solution.certificate.verdict == "holds"
    assert 0.8 < impact_ratio(solution, people(30_000, 1)) < 0.93

"""The demo makes its point."""

import pytest

from examples import fair_income


def test_the_network_keeps_its_accuracy_and_stops_reacting_to_sex():
    table, certificate = fair_income.network()
    changes = table.loc["test decisions that change with sex"]
    assert table.constrained["test accuracy"] >= 0.852
    assert 0.9e-3 <= table.constrained["training KL"] <= 1e-3
    assert changes.constrained <= 0.012 < 0.04 < changes.unconstrained
    assert certificate.verdict == "holds"


def test_the_backends_agree_on_the_convex_version():
    table, solution = fair_income.convex()
    assert table.loc["status"].tolist() == ["optimal", "feasible", "optimal"]
    assert table.newton.objective == pytest.approx(table.cvxpy.objective, abs=2e-6)
    assert table.torch.objective == pytest.approx(table.cvxpy.objective, rel=0.01)
    bounds = fair_income.guarantees(solution)
    assert bounds["with the table"]["duality gap"] < 0.035 < 1 < bounds["by the theorem"]["duality gap"]
    assert bounds["with the table"]["fairness"] < 1.05 * fair_income.LIMIT

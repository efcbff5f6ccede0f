"""`Solution.bounds`: the theorem's constants come from the solved problem."""

import dataclasses
import itertools
import math

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import E, P, bounds
from cslmodel._models.layers import Layers
from cslmodel.bounds._theory.capacity import network_dimension

D, ROWS = csl.Distribution(), 5000
x, y, f = D["x"], D["y"] == 1, csl.Linear()
score = f(x)
loss = csl.cross_entropy(score, y)
QUICK = csl.backends.Torch(epochs=1)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(ROWS, 3))
    return {
        "x": inputs,
        "y": (inputs[:, 0] + rng.logistic(size=ROWS) > 0) * 1,
        "group": rng.integers(2, size=ROWS),
    }


@pytest.fixture(scope="module")
def convex(table):
    return csl.Problem(csl.Minimize(E[loss]), {"other": E[csl.cross_entropy(score, ~y)] <= 0.8}).solve(table)


def solved(table, constraints, objective=None, **options):
    return csl.Problem(csl.Minimize(E[loss] if objective is None else objective), constraints).solve(
        table, **options
    )


def test_a_linear_model_needs_only_the_loss_bound(convex):
    report = convex.bounds(loss_bound=9)
    given = {"n": ROWS, "d_vc": 5, "loss_bound": 9}
    multiplier = convex.multipliers["other"]
    assert multiplier > 0.1
    for theorem in ("2020", "2023"):
        expected = bounds.duality_gap(**given, nu=0, lambda_norm=multiplier, lipschitz=1, theorem=theorem)
        assert report[f"duality_gap_{theorem}"].upper == pytest.approx(expected)
    assert report["other"].upper == pytest.approx(0.8 + bounds.feasibility(**given))
    assert any(each.startswith("derived: nu = 0") for each in report.assumptions)
    assert any(each.startswith("estimated: The multipliers") for each in report.assumptions)
    assert "Vacuous" in report["duality_gap_2023"].note
    assert "certify" in str(report)


@pytest.mark.parametrize("declared", [{}, {"lipschitz": 3}, {"lambda_norm": 7, "d_vc": 2, "delta": 0.01}])
def test_declared_constants_override_derived_ones(convex, declared):
    given = {"d_vc": 5, "lipschitz": 1, "lambda_norm": convex.multipliers["other"]} | declared
    found = convex.bounds(nu=0.01, loss_bound=9, **declared)["duality_gap_2023"]
    assert found.upper == pytest.approx(bounds.duality_gap(n=ROWS, nu=0.01, loss_bound=9, **given))
    assert f"Approximation {(1 + given['lambda_norm']) * given['lipschitz'] * 0.01:.4g}" in found.note


def test_an_unbounded_loss_says_what_to_pass(convex):
    report = convex.bounds()
    assert {(row.verdict, row.upper) for row in report.rows} == {("undetermined", math.inf)}
    assert "loss_bound" in report["other"].note


def test_a_training_loss_past_the_declared_bound_raises(convex, table):
    most = convex.evaluate(loss, table).max()
    convex.bounds(loss_bound={"objective": most})
    with pytest.raises(csl.DataError, match=f"reaches {most:.10g}"):
        convex.bounds(loss_bound={"objective": 0.99 * most})


def test_groups_have_their_own_rows_and_share_delta(table):
    rates = E[csl.sigmoid(score)].by(D["group"])
    solution = solved(table, {"rate": rates <= 0.9, "gap": csl.spread(rates) <= 0.1})
    report, measured = solution.bounds(), solution.evaluate(rates, table)
    sizes = np.bincount(table["group"])
    epsilons = [bounds.feasibility(n=n, d_vc=5, loss_bound=1, constraints=2) for n in sizes]
    assert report["rate", 1].upper == pytest.approx(measured[1] + epsilons[1])
    assert report["gap"].upper == pytest.approx(abs(measured[0] - measured[1]) + sum(epsilons))
    assert (report["rate"].verdict, report["gap"].verdict) == ("holds", "undetermined")


def test_a_constraint_is_bounded_from_its_measured_value():
    """At lambda = 1 every t minimises the Lagrangian of 1 - t subject to t <= 1/2, the infeasible ones too."""
    t = csl.Variable("t")
    value = E[csl.clip(t * D["one"], 0, 1)]
    start = csl.Problem(csl.Minimize((t - 0.99) ** 2)).solve()
    with pytest.warns(csl.CslWarning):
        solution = csl.Problem(csl.Minimize(1 - value), {"half": value <= 0.5}).solve(
            {"one": np.ones(10_000)},
            warm_start=start,
            callback=lambda _: True,
            backend=csl.backends.Torch(lr=1e-9),
        )
    row = solution.bounds()["half"]
    assert row.estimate > 0.9
    assert row.upper == pytest.approx(row.estimate + bounds.feasibility(n=10_000, d_vc=2, loss_bound=1))
    assert row.verdict == "violated"


@pytest.mark.parametrize(
    ("value", "dimension"),
    [
        (csl.sigmoid(score), 5),
        (csl.hinge_loss(score, y) * D["group"], 5),
        ((score > 0) != y, 5),
        (score.assign({"x": 2 * x}) - score, 5),
        ((score - D["y"]) ** 2, 10),
        (abs(score), 10),
        ((score > 0) != (score.assign({"x": -x}) > 0), 10),
        (csl.worst_case(loss, over=x, radius=0.1), 6),
        (csl.sigmoid(score) + csl.softplus(-score), None),
        (csl.kl_logits(score, score.assign({"x": -x})), None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Rates run from 0 to 1")
def test_the_dimension_belongs_to_the_loss(table, value, dimension):
    row = solved(table, [E[value] <= 50], backend=QUICK).bounds(loss_bound=(-99, 99))["c0"]
    if dimension is None:
        assert (row.upper, "Pass d_vc" in row.note) == (math.inf, True)
    else:
        assert f"derived: d_vc = {dimension} for" in row.assumptions[-1]


def test_a_network(table):
    deep = csl.MLP([32])(x)
    pair = csl.kl_logits(deep, deep.assign({"x": -x}))
    solution = solved(table, {"same": E[pair] <= 9}, E[csl.cross_entropy(deep, y)], backend=QUICK)
    assert "Pass nu" in solution.bounds(loss_bound=20)["duality_gap_2023"].note
    assert "Pass lipschitz" in solution.bounds(nu=0.01, loss_bound=20)["duality_gap_2023"].note
    report = solution.bounds(nu=0.01, loss_bound=20, lipschitz=2)
    assert "convex" in report["duality_gap_2020"].note
    assert 20 < report["duality_gap_2023"].upper < math.inf
    assert "Vacuous" in report["same"].note


def test_a_parameter_count_is_no_dimension_for_other_networks(table):
    smooth = csl.sigmoid(csl.MLP([2], activation="tanh")(x))
    solution = solved(table, [E[smooth] <= 0.9], E[smooth], backend=QUICK)
    assert "Pass d_vc" in solution.bounds()["c0"].note
    assert solution.bounds(d_vc=30)["c0"].upper < 0.9


@pytest.mark.parametrize("widths", [(3, 4, 1), (107, 64, 1), (10, 20, 20, 1)])
def test_the_network_dimension_is_between_the_weights_and_the_closed_form(widths):
    shapes = [(after, before) for before, after in itertools.pairwise(widths)]
    layers = Layers(tuple(map(np.zeros, shapes)), tuple(np.zeros(after) for after, _ in shapes))
    up_to = np.cumsum([after * (before + 1) for after, before in shapes])
    units = sum(depth * after for depth, (after, _) in enumerate(shapes, 1))
    closed = len(shapes) + up_to.sum() * math.log2(4 * math.e * units * math.log2(2 * math.e * units))
    assert up_to[-1] < network_dimension([(layers.capacity(), 1)], int(up_to[-1]), 1) <= closed


def test_what_the_theorem_does_not_cover(table):
    solution = solved(table, {"precision": P[y].given(score > 0) >= 0.1})
    assert "condition that the model decides" in solution.bounds(loss_bound=9)["precision"].note
    report = solved(table, {"each": csl.always(score <= 2)}).bounds(loss_bound=9)
    assert report["each"].upper == pytest.approx(bounds.feasibility(n=ROWS, d_vc=5, loss_bound=1))
    assert {row.verdict for row in report.rows} == {"undetermined"}


def test_a_sampler_voids_the_theorem():
    t = csl.Variable("t")
    problem = csl.Problem(csl.Minimize(E[(t - D["z"]) ** 2]), [E[csl.sigmoid(t * D["z"])] <= 0.99])
    solution = problem.solve(lambda modules, rng: {"z": rng.random(50)}, backend=QUICK)
    assert "sampler" in solution.bounds(loss_bound=9)["c0"].note


@pytest.mark.parametrize("wrong", [{"nu": -1}, {"delta": 1.5}, {"d_vc": "many"}, {"lambda_norm": math.nan}])
def test_bad_arguments_are_named(convex, wrong):
    with pytest.raises(csl.ModelingError, match=f"^{next(iter(wrong))} is"):
        convex.bounds(**wrong)


def limits_with(room):
    """Limits that can be met only exactly where `room` is 0."""
    t, mean, rates = csl.Variable("t", 2), E[score], E[score].by(D["group"])
    return {
        "opposite": [mean <= 0.2 + room, mean >= 0.2],
        "scaled": [3 * mean <= 0.3 + room, E[-2 * score] <= -0.2],
        "in a circle": [mean <= t[0] + room, t[0] <= 0.1, E[score] >= 0.1, t[0] >= 0.1 - room],
        "complements": [P[score > 0] <= 0.5 + room, P[~(score > 0)] <= 0.5],
        "parameters": [t >= 0, csl.sum(t) <= room],
        "divergence": [E[csl.kl_logits(score, score.assign({"x": -x}))] <= room],
        "spread": [csl.spread(rates) <= room],
        "extremes": [csl.lowest(rates) >= csl.highest(rates) - room],
        "abs": [abs(mean - 0.1) <= room],
        "certainty": [P[score < 9] >= 1 - room],
    }


@pytest.mark.parametrize("room", [0, 0.01])
@pytest.mark.parametrize("name", limits_with(0))
@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_the_gap_needs_room_to_spare(table, name, room):
    few = {column: values[:200] for column, values in table.items()}
    solution = solved(few, limits_with(room)[name], backend=QUICK if name == "divergence" else "auto")
    # As if the solver had met them, so that the limits alone decide.
    standings = {
        key: dataclasses.replace(each, met=True) for key, each in solution._trained.standings.items()
    }
    solution = csl.Solution(dataclasses.replace(solution._trained, standings=standings))
    row = solution.bounds(loss_bound=(-50, 50), nu=0, d_vc=5)["duality_gap_2023"]
    assert (row.verdict, "only exactly" in row.note) == ((None, False) if room else ("undetermined", True))


@pytest.mark.parametrize(
    ("limit", "reason"), [(E[score] == 0.2, "is an equality"), (E[csl.sigmoid(score)] <= -1, "breaks 'c0'")]
)
@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_an_equality_or_a_broken_limit_leaves_no_room(table, limit, reason):
    report = solved(table, [limit], backend=QUICK).bounds(loss_bound=(-50, 50), nu=0)
    for row in (report["duality_gap_2020"], report["duality_gap_2023"]):
        assert (row.verdict, row.upper) == ("undetermined", math.inf)
        assert reason in row.note or "breaks" in row.note

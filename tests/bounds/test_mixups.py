"""Honest mix-ups that could earn a false verdict. Each is refused, left undetermined, or comes out right."""

import numpy as np
import pytest
import torch

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D, T, f = csl.Distribution(), csl.Distribution("target"), csl.Linear()
y = D["y"] == 1


def fit(score, *constraints):
    return Problem(Minimize(E[csl.cross_entropy(score, y)] + 1e-2 * csl.sum_squares(f.weights)), constraints)


def rows(count, seed, races=("a", "b")):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    return {"x": x, "race": rng.choice(races, count), "sex": rng.choice(["f", "m"], count), "y": (x > 0) * 1}


def net(weight):
    module = torch.nn.utils.skip_init(torch.nn.Linear, 1, 1)
    module.load_state_dict({"weight": torch.tensor([[weight]]), "bias": torch.zeros(1)})
    return module


@pytest.fixture(scope="module")
def plain():
    return fit(f(D["x"])).solve(rows(500, 0))


@pytest.mark.parametrize(
    "chosen", [np.arange(0, 600, 2), np.arange(600)[::-1]], ids=["subgroup", "reordered"]
)
def test_rows_shared_between_distributions_do_not_cross_the_split(chosen):
    table = rows(600, 0)
    data = {D: table, T: {name: column[chosen] for name, column in table.items()}}
    problem = fit(f(D["x"]), P[(f(D["x"]) > 0) != y].on(T) <= 0.3)
    with pytest.raises(csl.DataError, match="among the training rows"):
        problem.solve_certified(data)
    with pytest.raises(csl.DataError, match="among the training rows"):
        problem.tradeoff(data, "c0", [0.3], holdout=0.3)
    for target in (table, rows(500, 1)):
        assert problem.solve_certified({D: table, T: target}).certificate.verdict == "holds"


def test_a_small_holdout_from_the_training_rows():
    table = rows(30_000, 0)
    with pytest.raises(csl.DataError, match="shaped the model"):
        fit(f(D["x"]), P[f(D["x"]) > 0] <= 0.9).solve_certified(
            table, holdout={name: column[:100] for name, column in table.items()}
        )


def test_a_namesake_is_not_taken_for_the_model():
    def churn(model):
        return [P[(f(D["x"]) > 0) != (model(D["x"]) > 0)] <= 0.1]

    def frozen(weight, name):
        return csl.Model(net(weight), name=name, trainable=False)

    solution, test = fit(f(D["x"]), *churn(frozen(1.0, "old"))).solve(rows(500, 0)), rows(500, 1)
    assert solution.certify(test, churn(frozen(1.0, "old"))).verdict == "holds"
    assert solution.certify(test, churn(frozen(-1.0, "other"))).verdict == "violated"
    with pytest.raises(csl.ModelingError, match="other weights"):
        solution.certify(test, churn(frozen(-1.0, "old")))
    with pytest.raises(csl.ModelingError, match="Two different"):
        solution.certify(test, churn(csl.Linear()))
    with pytest.raises(csl.ModelingError, match="Two different"):
        solution.evaluate(f(D["x"]) - csl.Linear()(D["x"]), test)


@pytest.mark.parametrize("keys", [[D["race"]], [D["sex"], D["race"]], [D["race"] == "c"]], ids=str)
def test_a_group_that_only_training_had(keys):
    score = f(D.features(["x", "race"]))
    solution = fit(score).solve(rows(500, 0, ("a", "b", "c")))
    limit = [P[(score > 0) != y].by(*keys) <= 0.3]
    assert solution.certify(rows(800, 1), limit).verdict == "undetermined"
    assert solution.certify(rows(800, 1, ("a", "b", "c")), limit).verdict == "holds"


def test_groups_of_a_column_that_training_lacked_are_not_claimed(plain):
    held = rows(800, 1) | {"site": np.arange(800) % 2}
    report = plain.certify(held, [P[(f(D["x"]) > 0) != y].by(D["site"]) <= 0.3])
    assert any("left no record of site" in line for line in report.assumptions)
    assert not any("those of the training" in line for line in report.assumptions)


@pytest.mark.parametrize("recode", [lambda labels: labels + 1, lambda labels: np.r_[-1, labels[1:]]])
def test_labels_recoded_since_training(plain, recode):
    test = rows(500, 1)
    with pytest.raises(csl.DataError, match="had only 0, 1 in training"):
        plain.certify(test | {"y": recode(test["y"])}, [P[(f(D["x"]) > 0) != y] <= 0.2])


def test_a_certified_model_says_that_its_limits_were_tighter():
    problem = fit(f(D["x"]), P[f(D["x"]) > 0] <= 0.3)
    assert "limits tighter than these" in str(problem.solve_certified(rows(2000, 0)))
    drifted = rows(1000, 1)
    failed = problem.solve_certified(rows(2000, 0), holdout=drifted | {"x": drifted["x"] + 2})
    assert failed.certificate.verdict == "violated" and failed.certificate["c0"].estimate > 0.75


def test_two_distributions_without_names():
    with pytest.raises(csl.ModelingError, match="without names are all one"):
        P[y].on(csl.Distribution())


def test_two_samplers_have_their_own_streams(plain):
    drawn = []

    def sampler(modules, rng):
        drawn.append(torch.randn(50).numpy())
        return {"x": drawn[-1]}

    rate = P[f(D["x"]) > 0]
    plain.certify({D: sampler, T: sampler}, [rate - rate.on(T) <= 0.5])
    assert not np.array_equal(*drawn[-2:])


@pytest.mark.parametrize("scale", [1, 50, 1e6])
def test_an_attack_is_not_blinded_by_large_scores(scale):
    score = csl.Model(net(float(scale)), name="given", trainable=False)(D["x"])
    solution, test = fit(f(D["x"])).solve(rows(100, 0)), rows(500, 1)
    flipped = P[csl.worst_case((score > 0) != y, over=D["x"], radius=0.5)]
    assert solution.evaluate(flipped, test) == np.mean(abs(test["x"]) <= 0.5)


def test_verdicts_that_a_stronger_attack_could_overturn(tmp_path):
    wrong = csl.worst_case((f(D["x"]) > 0) != y, over=D["x"], radius=0.5, clip=(-9, 9))
    solution, test = fit(f(D["x"]), P[wrong] <= 0.9).solve(rows(200, 0)), rows(500, 1)
    cases = [  # about 38% of the rows can be flipped
        (P[wrong] <= 0.6, "holds", True),
        (P[~wrong] >= 0.4, "holds", True),
        (P[wrong] >= 0.1, "holds", False),
        (P[wrong] <= 0.1, "violated", False),
        (1 - P[wrong] >= 0.9, "violated", False),
        (P[wrong] >= 0.9, "undetermined", True),
        (-P[wrong] <= -0.9, "undetermined", True),
    ]
    for constraint, verdict, qualified in cases:
        row = solution.certify(test, [constraint])["c0"]
        assert (row.verdict, "stated attack" in row.note) == (verdict, qualified), constraint
    report = solution.report(tmp_path / "page.html", test)
    assert any("stated attack" in line for line in report.assumptions)
    assert "hold against the stated attack" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_attack_without_a_gradient_still_moves(plain):
    band = csl.sum(f(D["x"]) > csl.constant([-1, 1])) == 1
    test = rows(500, 1)
    clean, attacked = (
        plain.evaluate(P[e], test) for e in (band, csl.worst_case(band, over=D["x"], radius=1))
    )
    assert attacked > clean + 0.1

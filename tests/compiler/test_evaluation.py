"""Statistics against pandas, and the canonical form against the statistics as written."""

import numpy as np
import pandas as pd
import pytest

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._compiler.judging import judge
from cslmodel._workflows.solving import prepare

D, f, t = csl.Distribution(), csl.Linear(), csl.Variable("t")
score, y, sex, race = (
    f(D.features(["age", "sex", "hours-per-week"])),
    D["income"] == ">50K",
    D["sex"],
    D["race"],
)
loss, decision = csl.cross_entropy(score, y), score > -0.5


@pytest.fixture(scope="module")
def solved(adult):
    solution = Problem(
        Minimize(E[loss] + 1e-3 * csl.sum_squares(f.weights) + (t - 0.3) ** 2), predict=score
    ).solve(adult[0])
    test = adult[1]
    scores = solution.predict(test)
    return solution, test.assign(score=scores, decision=scores > -0.5, y=test.income == ">50K")


def test_statistics(solved):
    solution, frame = solved
    rates = frame.groupby("race", observed=True).decision.mean()
    for statistic, expected in [
        (P[decision].by(race), rates.to_dict()),
        (csl.spread(P[decision].by(race)), rates.max() - rates.min()),
        (csl.lowest(P[decision].by(race)) / csl.highest(P[decision].by(race)), rates.min() / rates.max()),
        (P[decision].by(race).given(race != "Other"), rates.drop("Other").to_dict()),
        (E[score].by(sex, y), frame.groupby(["sex", "y"], observed=True).score.mean().to_dict()),
        (P[y].given(decision), frame.y[frame.decision].mean()),
        (
            P[y].given(decision & (D["age"] > 50)).by(sex),
            frame[frame.decision & (frame.age > 50)].groupby("sex").y.mean().to_dict(),
        ),
        (E[D["age"] * score] / E[D["age"]], np.average(frame.score, weights=frame.age)),
        (E[score**2] - E[score] ** 2, frame.score.var(ddof=0)),
        (
            P[race.isin(["Black", "Other"]) | (decision == y)],
            (frame.race.isin(["Black", "Other"]) | (frame.decision == frame.y)).mean(),
        ),
        (P[decision].assign({"age": 0, "hours-per-week": 0}), 0),
    ]:
        assert solution.evaluate(statistic, frame) == pytest.approx(expected, rel=1e-12), statistic


def test_types_of_values(solved):
    solution, frame = solved
    assert solution.evaluate(decision, frame).dtype == bool
    assert solution.evaluate(csl.argmax(csl.concat(0, score)), frame).tolist() == (frame.score > 0).tolist()
    assert solution.evaluate(f.weights).tolist() == list(solution.coefficients(f).values())
    assert list(solution.coefficients(f)) == ["age", "sex=Female", "sex=Male", "hours-per-week"]
    assert type(solution.evaluate(t)) is float


def test_many_chunks_give_the_same_means(solved):
    solution, frame = solved
    repeated = pd.concat([frame[["age", "sex", "hours-per-week", "income", "race"]]] * 17)
    statistic = E[loss].given(decision).by(race)
    assert solution.evaluate(statistic, repeated) == pytest.approx(
        solution.evaluate(statistic, frame), rel=1e-11
    )


def test_noise_is_fresh_unless_seeded(solved):
    solution, frame = solved
    noise = D.noise(2)
    first, second = (solution.evaluate(noise, frame) for _ in range(2))
    assert first.shape == (len(frame), 2) and abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.06
    np.testing.assert_array_equal(*(solution.evaluate(noise, frame, seed=1) for _ in range(2)))
    assert solution.evaluate(E[abs(noise - noise)[0]], frame) == 0


@pytest.mark.parametrize(
    "excess",
    [
        csl.spread(P[decision].by(race)) - 0.1,
        0.8 * P[decision] - P[decision].by(sex, y),
        0.8 * csl.highest(P[decision].by(race)) - csl.lowest(P[decision].by(race)),
        2 * csl.highest(abs(E[score].by(race) - E[score])) - P[decision].by(sex),
        csl.lowest(E[loss].by(race)) - 3 * csl.lowest(E[csl.concat(score, loss)].by(sex)),
        abs(E[score].by(sex) - E[score]) + 2 * abs(t - 1) - csl.minimum(E[loss], 0.2, t),
        csl.maximum(csl.spread(E[loss].by(race) / 2), abs(E[score]) - 1) - t,
        1 - abs(E[score]),
        0.7 - P[y].given(decision).by(sex),
        csl.spread(P[y].given(decision).by(sex)) + csl.spread(E[score].by(race)),
        (E[D["age"] * loss] / E[D["age"]]).by(race) - P[y],
        abs(E[csl.concat(score, loss)].by(sex) - csl.constant([1, 2])),
        csl.spread(E[csl.concat(score, loss)].by(race)) - abs(f.weights[:2]),
        csl.sum([abs(E[score].given(D["age"] > age)) for age in range(20, 32)]),
    ],
    ids=lambda each: repr(each)[:40],
)
def test_the_largest_signed_row_is_the_constraint_as_written(solved, excess):
    solution, _ = solved
    program, _ = prepare(Problem(Minimize(E[loss] + t), [excess <= 0])._statement, csl.datasets.adult()[0])
    (requirement,) = program.requirements
    rows = judge(program, solution._trained.parameters).rows.reshape(requirement.layout).max(0)
    written = solution.evaluate(excess, csl.datasets.adult()[0])
    expected = np.array(list(written.values()) if isinstance(written, dict) else written)
    np.testing.assert_allclose(rows.ravel(), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("norm", ["inf", 2])
@pytest.mark.parametrize(
    "body",
    [
        loss,
        csl.hinge_loss(score, y),
        (score - D["age"]) ** 2,
        -score,
        decision != y,
        csl.clip(loss, 0, 1),
        csl.sigmoid(score),
    ],
    ids=repr,
)
def test_worst_case_of_a_linear_score(solved, body, norm):
    """The score's extremes lie along the weights, so two moved copies of the rows give the truth."""
    solution, frame = solved
    x, frame = D.features(["age", "sex", "hours-per-week"]), frame.iloc[:300]
    weights = solution.evaluate(f.weights)
    step = 0.3 * (np.sign(weights) if norm == "inf" else weights / np.linalg.norm(weights))
    swap = csl._language.nodes.substitute
    ends = [csl.Expr(swap(body._node, x._node, (x + csl.constant(sign * step))._node)) for sign in (1, -1)]
    expected = np.maximum(*(solution.evaluate(end, frame) for end in ends))
    np.testing.assert_allclose(
        solution.evaluate(csl.worst_case(body, over=x, radius=0.3, norm=norm), frame), expected
    )


def test_worst_case_over_a_column_reaches_the_features(solved):
    solution, frame = solved
    found = solution.evaluate(csl.worst_case(score + D["age"], over=D["age"], radius=2), frame.iloc[:50])
    older = frame.iloc[:50].assign(age=frame.age.iloc[:50] + 2)
    np.testing.assert_allclose(found, solution.predict(older) + older.age)


def test_one_forward_pass_serves_every_constraint(adult):
    import torch

    calls = []
    module = torch.nn.Linear(1, 1)
    module.register_forward_hook(lambda _, inputs, output: calls.append(len(output)))
    s = csl.Model(module)(D["age"])
    limits = [E[s].by(sex) <= 1, P[s > 0].given(y) >= 0.5, E[csl.sigmoid(s)] <= 0.3]
    program, _ = prepare(Problem(Minimize(E[s**2]), limits)._statement, adult[1].iloc[:500])
    calls.clear()
    judge(program, program.binding.parameters)
    assert calls == [500]


def test_worst_case_with_a_probability_as_the_label():
    rng = np.random.default_rng(0)
    data, g = {"v": rng.normal(size=50), "p": rng.random(50)}, csl.Linear(name="soft")
    population = csl.Distribution()
    loss = csl.cross_entropy(g(population["v"]), csl.clip(population["p"], 0, 1))
    solution = csl.Problem(csl.Minimize(csl.E[(g(population["v"]) - 2 * population["v"]) ** 2])).solve(data)
    scores = 2 * (data["v"] + np.linspace(-0.5, 0.5, 101)[:, None])
    found = solution.evaluate(csl.worst_case(loss, over=population["v"], radius=0.5), data)
    np.testing.assert_allclose(found, (np.logaddexp(0, scores) - data["p"] * scores).max(0), atol=1e-6)

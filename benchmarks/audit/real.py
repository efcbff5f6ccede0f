"""Audits of the solves that promise something: on problems with known answers, and with Adult as the population."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import cslmodel as csl
from cslmodel import E, P

from .simulation import DELTA, allowance, generator

# Some parts draw from Adult with replacement.
D = csl.Distribution(independent=True)
x, rich, sex = D.features(exclude=["income"]), D["income"] == ">50K", D["sex"]
linear = csl.Linear()
score = linear(x)
loss, decision = csl.cross_entropy(score, rich), score > 0
Z = norm.isf(DELTA)


def ridge_problem():
    objective = E[loss] + 1e-4 * csl.sum_squares(linear.weights)
    return csl.Problem(csl.Minimize(objective), {"positives": E[loss].given(rich) <= 0.5})


def widths():
    """Beside the normal interval, which is not valid but is as narrow as a valid one could hope to be."""
    train, test = csl.datasets.adult()
    solution = ridge_problem().solve(train)
    men, women = (P[decision].given(sex == level) for level in ("Male", "Female"))
    clipped = csl.clip(loss, 0, 10)
    decisions, is_man = solution.evaluate(decision, test), (test["sex"] == "Male").to_numpy()
    cases = {
        "Error rate": (P[decision != rich], [solution.evaluate(decision != rich, test)]),
        "Cross-entropy clipped at 10": (E[clipped], [solution.evaluate(clipped, test)]),
        "Difference of two rates": (men - women, [decisions[is_man], decisions[~is_man]]),
        # To first order the statistic is a mean over all the rows, of each one's influence.
        "A group against the whole": (
            0.8 * P[decision] - women,
            [0.8 * decisions - ~is_man * (decisions - decisions[~is_man].mean()) / np.mean(~is_man)],
        ),
    }
    yield "Statistic", "Normal", "Ours", "Ratio", 'Ours, `method="hoeffding"`'
    for name, (statistic, samples) in cases.items():
        normal = Z * np.sqrt(sum(values.var() / len(values) for values in samples))
        rows = [
            solution.certify(test, [statistic <= 1], method=method)["c0"] for method in ("auto", "hoeffding")
        ]
        ours, textbook = (row.upper - row.estimate for row in rows)
        yield name, f"{normal:.4f}", f"{ours:.4f}", f"{ours / normal:.3f}", f"{textbook:.4f}"


def _ladder_table(outcomes):
    """Each outcome is (certified, the true false-positive rate, the true recall, the plain solve's true rate)."""
    certified, rate, recall, plain = np.array(outcomes).T
    falsely = int(np.sum((certified > 0) & (rate > 0.05)))
    yield "Draws", "Certified", "Falsely", "Mean recall", "A plain solve breaks the limit"
    yield len(rate), int(certified.sum()), falsely, f"{recall.mean():.4f}", int(np.sum(plain > 0.05))
    assert falsely <= allowance(len(rate)), "Too many false certificates."


def ladder_on_adult(draws):
    """Draw 48,842 rows with replacement from the whole file, and score on the whole file."""
    population = pd.concat(csl.datasets.adult(), ignore_index=True)
    labels = (population["income"] == ">50K").to_numpy()
    misses = csl.Minimize(P[~decision].given(rich))
    problem = csl.Problem(misses, {"false positives": P[decision].given(~rich) <= 0.05}, predict=decision)
    rng, outcomes = generator("ladder on Adult"), []
    for seed in range(draws):
        table = population.iloc[rng.integers(len(population), size=len(population))]
        solution = problem.solve_certified(table, seed=seed)
        flags, plain = solution.predict(population), problem.solve(table).predict(population)
        holds = solution.certificate.verdict == "holds"
        outcomes.append((holds, flags[~labels].mean(), flags[labels].mean(), plain[~labels].mean()))
    yield from _ladder_table(outcomes)


def ladder_on_trees(draws):
    """The same draws of Adult, for default trees with the least cross-entropy under a limit on a rate or on a gap."""
    population = pd.concat(csl.datasets.adult(), ignore_index=True)
    labels, men = (population["income"] == ">50K").to_numpy(), (population["sex"] == "Male").to_numpy()
    trees = csl.Trees()(D.features(exclude=["income", "sex"]))
    limits = {
        "False positives <= 0.03": (P[trees > 0].given(~rich), 0.03, lambda flags: flags[~labels].mean()),
        "Parity gap <= 0.05": (
            csl.spread(P[trees > 0].by(sex)),
            0.05,
            lambda flags: abs(flags[men].mean() - flags[~men].mean()),
        ),
    }
    yield "Limit", "Draws", "Certified", "Falsely", "Mean true value", "Mean error"
    for name, (statistic, limit, truth) in limits.items():
        objective = csl.Minimize(E[csl.cross_entropy(trees, rich)])
        problem, rng, outcomes = (
            csl.Problem(objective, [statistic <= limit], predict=trees > 0),
            generator(name),
            [],
        )
        for seed in range(draws):
            table = population.iloc[rng.integers(len(population), size=len(population))]
            solution = problem.solve_certified(table, seed=seed, verbose=False)
            flags = solution.predict(population)
            outcomes.append((solution.certificate.verdict == "holds", truth(flags), np.mean(flags != labels)))
        certified, value, error = np.array(outcomes).T
        falsely = int(certified @ (value > limit))
        yield name, draws, int(certified.sum()), falsely, f"{value.mean():.4f}", f"{error.mean():.4f}"
        assert falsely <= allowance(draws), "Too many false certificates."


def ladder_on_gaussians(draws, rows=4000):
    """With x given y ~ N(2y, 1), a threshold t flags exactly 1 - Phi(t) of the negatives."""
    t, label = csl.Variable("t"), D["y"] == 1
    flagged = D["x"] > t
    problem = csl.Problem(csl.Minimize(P[~flagged].given(label)), [P[flagged].given(~label) <= 0.05])
    rng, outcomes = generator("ladder on Gaussians"), []
    for seed in range(draws):
        labels = rng.integers(2, size=rows)
        table = {"y": labels, "x": rng.normal(2 * labels)}
        solution = problem.solve_certified(table, seed=seed)
        found, plain = solution.evaluate(t), problem.solve(table).evaluate(t)
        outcomes.append(
            (solution.certificate.verdict == "holds", norm.sf(found), norm.sf(found - 2), norm.sf(plain))
        )
    yield from _ladder_table(outcomes)


def optimum_on_coins(draws, rows=500):
    """Y ~ Bernoulli(0.8), Z ~ Bernoulli(0.1): the least E(t - Y)^2 with E(t - Z)^2 <= 0.18 is 0.32, at t = 0.4."""
    t, rng = csl.Variable("t"), generator("optimum on coins")
    problem = csl.Problem(csl.Minimize(E[(t - D["y"]) ** 2]), [E[(t - D["z"]) ** 2] <= 0.18, t >= 0, t <= 1])

    def coins(count):
        return {"y": (rng.random(count) < 0.8) * 1.0, "z": (rng.random(count) < 0.1) * 1.0}

    solution = problem.solve(coins(20_000))
    lowers = np.array([solution.optimality(coins(rows), loss_bound=1)["optimum"].lower for _ in range(draws)])
    misses = int(np.sum(lowers > 0.32))
    yield "Draws", "Bounds above the optimum", "Expected at most", "Median bound"
    yield draws, misses, f"{draws * DELTA / 2:g}", f"{np.median(lowers):.4f}"
    assert misses <= allowance(draws, DELTA / 2), "The bound on the optimum misses too often."


def gap_on_adult(draws):
    train, test = csl.datasets.adult()
    solution = ridge_problem().solve(train)
    gaps = [solution.optimality(test, loss_bound=15, seed=seed)["gap"].upper for seed in range(draws)]
    theorem = solution.bounds(loss_bound=15)["duality_gap_2023"].upper
    yield "Seeds", "Gap with the default seed", "Least", "Most", "The theorem's duality gap"
    yield draws, f"{gaps[0]:.4f}", f"{min(gaps):.4f}", f"{max(gaps):.4f}", f"{theorem:.2f}"


def counterfactual():
    """The paper's network, certified on the share of decisions that change with sex."""
    train, test = csl.datasets.adult()
    network = csl.MLP([64])(x)
    as_man, as_woman = (network.assign({"sex": level}) for level in ("Male", "Female"))
    fairness = E[csl.kl_logits(as_man, as_woman)] <= 1e-3
    solution = csl.Problem(csl.Minimize(E[csl.cross_entropy(network, rich)]), [fairness]).solve(train)
    row = solution.certify(test, [P[(as_man > 0) != (as_woman > 0)] <= 0.02])["c0"]
    yield "Decisions that change", "Upper bound", "Limit", "Verdict"
    yield f"{row.estimate:.4f}", f"{row.upper:.4f}", row.limit, row.verdict


def too_few_rows(path):
    """ProPublica's two-year COMPAS file, on its two largest groups."""
    if path is None or not Path(path).exists():
        yield ("Skipped: pass --compas with the path of the COMPAS file.",)
        return
    table = pd.read_csv(path).query("race in ['African-American', 'Caucasian']")
    risk, label = linear(D.features(exclude=["two_year_recid", "race"])), D["two_year_recid"] == 1
    gap = csl.spread(P[risk > 0].given(~label).by(D["race"]))
    with warnings.catch_warnings(action="ignore", category=csl.CslWarning):
        solution = csl.Problem(
            csl.Minimize(E[csl.cross_entropy(risk, label)]), [gap <= 0.03]
        ).solve_certified(table)
    yield "Rows", "Verdict", "Note"
    yield len(table), solution.certificate.verdict, solution.certificate["c0"].note

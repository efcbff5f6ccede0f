"""Audits of `Solution.bounds`: its widths on Adult, and its misses where the truth is known and the model overfits."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.stats import beta, norm

import cslmodel as csl
from cslmodel import E, P

from . import real
from .simulation import DELTA, allowance, generator

SEEDS = range(10)

D, f = csl.Distribution(independent=True), csl.Linear()
score, label, group = f(D.features(["x"])), D["y"] == 1, D["group"]
loss, decision = csl.cross_entropy(score, label), score > 0
CLIP, SHARE, SHIFT = 3, 0.3, 0.7
AUDITED = {
    "errors": P[decision != label],
    "parity": csl.spread(P[decision].by(group)),
    "loss": E[csl.clip(loss, 0, CLIP)],
    "chance": E[csl.sigmoid(score)].given(~label),
}
AGAINST_ALL = 0.8 * P[decision] - P[decision].given(group == 0)
RIDGE = csl.Minimize(E[loss] + 1e-4 * csl.sum_squares(f.weights))


@dataclass(frozen=True)
class Gaussians:
    """Standard normal inputs, of which the first moves with the label and the group. A linear score is then normal."""

    name: str
    rows: int
    inputs: int
    signal: float
    objective: object = RIDGE

    def draw(self, rng):
        y, groups = rng.integers(2, size=self.rows), (rng.random(self.rows) < SHARE) * 1
        x = rng.normal(size=(self.rows, self.inputs))
        x[:, 0] += self.signal * (2 * y - 1) + SHIFT * groups
        return {"x": x, "y": y, "group": groups}

    def truths(self, solution):
        intercept, *others = solution.evaluate(score, {"x": np.eye(self.inputs + 1, self.inputs, -1)})
        weights = np.array(others) - intercept
        deviation, noise = np.linalg.norm(weights), norm.ppf((np.arange(4000) + 0.5) / 4000)
        found, rates = dict.fromkeys(["errors", "loss", "chance"], 0.0), np.zeros(2)
        for y, g in product((0, 1), repeat=2):
            centre, sign = intercept + weights[0] * (self.signal * (2 * y - 1) + SHIFT * g), 2 * y - 1
            share, scores = (SHARE if g else 1 - SHARE) / 2, centre + deviation * noise
            rates[g] += norm.cdf(centre / deviation) / 2
            found["errors"] += share * norm.cdf(-sign * centre / deviation)
            found["loss"] += share * np.minimum(np.logaddexp(0, -sign * scores), CLIP).mean()
            found["chance"] += 2 * share * (1 - y) * np.exp(-np.logaddexp(0, -scores)).mean()
        against_all = 0.8 * rates @ [1 - SHARE, SHARE] - rates[0]
        return found | {"parity": abs(rates[1] - rates[0]), "against all": against_all}


POPULATIONS = [
    Gaussians("2 inputs, 4,000 rows", 4000, 2, 1.0),
    Gaussians("60 inputs, 2,000 rows", 2000, 60, 0.5),
    Gaussians(
        "10 inputs of noise, 1,000 rows, fewest errors", 1000, 10, 0.0, csl.Minimize(AUDITED["errors"])
    ),
]


def misses_in_one_draw(population, rng):
    """Say whether each kind of bound missed, on either side. The last takes training rows for held-out ones."""
    table = population.draw(rng)
    limits = {name: each <= (CLIP if name == "loss" else 1) for name, each in AUDITED.items()}
    solution = csl.Problem(population.objective, limits).solve(table)
    truths, theorem, anchored = population.truths(solution), solution.bounds(), solution.bounds(table)
    held = solution.certify(
        population.draw(rng), {"parity": limits["parity"], "against all": AGAINST_ALL <= 1}
    )
    errors = round(theorem["errors"].estimate * population.rows)
    return {
        "Hypergeometric": any(
            not theorem[n].lower <= truths[n] <= theorem[n].upper for n in ("errors", "parity")
        ),
        "Anchored": any(not anchored[n].lower <= truths[n] <= anchored[n].upper for n in AUDITED),
        "Two rates, held out": held["parity"].upper < truths["parity"],
        "Against the whole, held out": held["against all"].upper < truths["against all"],
        "Training rows taken as held out": beta.isf(DELTA, errors + 1, population.rows - errors)
        < truths["errors"],
    }, anchored["errors"].upper - truths["errors"]


def overfitting(draws):
    for index, population in enumerate(POPULATIONS):
        rng = generator(population.name)
        outcomes, slacks = zip(*(misses_in_one_draw(population, rng) for _ in range(draws)), strict=True)
        counts = [sum(each[kind] for each in outcomes) for kind in outcomes[0]]
        if index == 0:
            yield "Model", *outcomes[0], "Anchored error bound minus the truth, median"
        yield population.name, *counts, f"{np.median(slacks):.3f}"
        assert max(counts[:-1]) <= allowance(draws), "A bound misses too often."


def brackets(draws):
    """Count the draws in which the training optimum is farther from the population's than the bound says."""
    t = csl.Variable("t")

    def coins(rng):
        return {"y": (rng.random(1000) < 0.8) * 1.0, "z": (rng.random(1000) < 0.1) * 1.0}

    def noise(rng):
        return {"x": rng.choice([-1.0, 1.0], size=(600, 30)), "y": rng.integers(2, size=600)}

    nearest = csl.Problem(csl.Minimize(E[(t - D["y"]) ** 2]), [E[(t - D["z"]) ** 2] <= 0.18, t >= 0, t <= 1])
    cases = {
        "Coins, 1,000 rows": (nearest, coins, 0.32, 1),
        "Logistic, 30 inputs of noise, 600 rows": (csl.Problem(RIDGE), noise, np.log(2), 6),
    }
    yield "Problem", "Bounded", "Misses", "Median true gap", "Median bound"
    for name, (problem, draw, optimum, loss_bound) in cases.items():
        rng, found = generator(name), []
        for table in (draw(rng) for _ in range(draws)):
            solution = problem.solve(table)
            found.append(
                (
                    abs(solution.value - optimum),
                    solution.bounds(table, loss_bound=loss_bound)["duality_gap"].upper,
                )
            )
        gaps, bounds = np.array(found).T
        misses = int(np.sum(bounds < gaps))
        yield (
            name,
            int(np.isfinite(bounds).sum()),
            misses,
            f"{np.median(gaps):.3f}",
            f"{np.median(bounds):.3f}",
        )
        assert misses <= allowance(draws), "The duality gap's bound misses too often."


def widths_on_adult():
    """Give each bound minus its training value, for a logistic model, over the seeds that halve the table."""
    train, _ = csl.datasets.adult()
    objective = csl.Minimize(E[real.loss] + 1e-4 * csl.sum_squares(real.linear.weights))
    parity = csl.spread(P[real.decision].by(real.sex))
    # Each has its limit, and its targets without the table and with it. Only the last limit binds.
    cases = {
        "Error rate": (P[real.decision != real.rich] <= 0.2, 0.11, 0.035),
        "Parity gap": (parity <= 0.3, "", 0.065),
        "Cross-entropy clipped at 10": (E[csl.clip(real.loss, 0, 10)] <= 1, "", ""),
        "Parity gap, trained to 0.05": (parity <= 0.05, "", ""),
    }

    def over_seeds(values):
        return f"{values[0]:.4f}", f"{min(values):.4f} to {max(values):.4f}"

    yield "Bound", "The theorem", "No table", "Target", "With the table", f"{len(SEEDS)} seeds", "Target"
    for name, (constraint, without, target) in cases.items():
        solution = csl.Problem(objective, [constraint]).solve(train)
        rows = [
            solution.bounds(d_vc=109),
            solution.bounds(),
            *(solution.bounds(train, seed=seed) for seed in SEEDS),
        ]
        theorem, alone, *widths = (each["c0"].upper - each["c0"].estimate for each in rows)
        yield name, f"{theorem:.3f}", f"{alone:.3f}", without, *over_seeds(widths), target
    solution = real.ridge_problem().solve(train)
    reports = [solution.bounds(train, loss_bound=15, seed=seed) for seed in SEEDS]
    theorem = f"{reports[0]['duality_gap_2023'].upper:.2f}"
    yield (
        "Duality gap, in nats",
        theorem,
        theorem,
        "",
        *over_seeds([each["duality_gap"].upper for each in reports]),
        0.035,
    )

"""Whether `solve_certified` serves a network as well as a linear model, with Adult as the population."""

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, P

from ..suite.runs import MODELS
from .simulation import allowance, generator

ROWS = 4000
#: A network must be certified in this share of the draws where a linear model is.
TARGET = 0.9

D = csl.Distribution(independent=True)
x, rich = D.features(exclude=["income"]), D["income"] == ">50K"

#: Each limit's bound, and its statistic of the decisions: in the language, and recounted from flags, labels and sexes.
LIMITS = {
    "False positives": (0.05, lambda flag: P[flag].given(~rich), lambda f, y, men: f[~y].mean()),
    "Misses": (0.2, lambda flag: P[~flag].given(rich), lambda f, y, men: 1 - f[y].mean()),
    "Parity gap": (
        0.12,
        lambda flag: csl.spread(P[flag].by(D["sex"])),
        lambda f, y, men: abs(f[men].mean() - f[~men].mean()),
    ),
}


def ladder_on_networks(draws):
    """Each draw is `ROWS` rows with replacement, and a certificate is false if all of Adult breaks its limit."""
    population = pd.concat(csl.datasets.adult(), ignore_index=True)
    labels, men = (population["income"] == ">50K").to_numpy(), (population["sex"] == "Male").to_numpy()
    yield (
        "Limit",
        "Linear certified",
        "Network too",
        "Network certified",
        "Falsely",
        "Accuracy: linear",
        "Network",
    )
    totals = np.zeros(3, dtype=int)
    for name, (bound, written, recounted) in LIMITS.items():
        rng, outcomes = generator(f"ladder on networks: {name}"), []
        for seed in range(draws):
            table = population.iloc[rng.integers(len(population), size=ROWS)]
            for f, penalty in MODELS["linear"](), MODELS["mlp"]():
                score = f(x)
                objective = csl.Minimize(E[csl.cross_entropy(score, rich)] + penalty)
                problem = csl.Problem(objective, [written(score > 0) <= bound], predict=score)
                solution = problem.solve_certified(table, seed=seed)
                flags, holds = solution.predict(population) > 0, solution.certificate.verdict == "holds"
                outcomes.append(
                    (holds, holds and recounted(flags, labels, men) > bound, np.mean(flags == labels))
                )
        (by_line, _, line_accuracy), (by_network, falsely, accuracy) = (
            np.array(outcomes[k::2]).T for k in (0, 1)
        )
        counts = [int(each.sum()) for each in (by_line, by_line * by_network, by_network, falsely)]
        totals += counts[0], counts[1], counts[3]
        yield f"{name} <= {bound}", *counts, f"{line_accuracy.mean():.3f}", f"{accuracy.mean():.3f}"
    assert totals[2] <= allowance(draws * len(LIMITS)), "Too many false certificates."
    assert totals[1] >= TARGET * totals[0], "Networks are certified too seldom."

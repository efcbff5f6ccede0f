"""A mean-CVaR portfolio: the highest mean return whose worst 5% of months lose at most 5% on average."""

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, Maximize, Problem

LIMIT, SHARE = 0.05, 0.95
#: The most that an asset moves in a month. A portfolio with no short sales moves no further.
CAP = 0.25
ASSETS = ["bills", "bonds", "credit", "property", "shares", "small firms"]

D, w = csl.Distribution(), csl.Variable("weights", len(ASSETS))
gain = D["returns"] @ w
shortfall = csl.cvar(-gain, SHARE)


def scenarios(rng, months):
    """Independent simulated months, with heavy tails and one market factor."""
    means = np.array([0.1, 0.3, 0.4, 0.6, 0.8, 1.0]) / 100
    exposures, own = np.array([[0, 0.2, 0.8, 2, 3, 3.5], [0.1, 1.2, 1.2, 2.5, 1.5, 3]]) / 100
    market, shocks = rng.standard_t(4, (months, 1)), rng.standard_t(4, (months, len(ASSETS)))
    return {"returns": np.clip(means + exposures * market + own * shocks, -CAP, CAP)}


def main(seed=0, months=20_000):
    rng = np.random.default_rng(seed)
    known, future = scenarios(rng, months), scenarios(rng, 200_000)
    rules = {"budget": csl.sum(w) == 1, "long": w >= 0}
    problem = Problem(Maximize(E[gain]), rules | {"shortfall": shortfall <= LIMIT})
    solutions = {
        "unconstrained": Problem(Maximize(E[gain]), rules).solve(known),
        "at the limit": problem.solve(known),
        "certified": problem.solve_certified(known, holdout=0.5, loss_bound=(-CAP, CAP)),
    }
    figures = {"mean return": E[gain], "CVaR": shortfall, "value at risk": csl.quantile(-gain, SHARE)}
    table = pd.DataFrame(
        {
            name: {row: each.evaluate(figure, future) for row, figure in figures.items()}
            | dict(zip(ASSETS, each.evaluate(w), strict=True))
            for name, each in solutions.items()
        }
    )
    certificate = solutions["certified"].certificate
    print(table.round(4), certificate, sep="\n\n")
    return table, certificate


if __name__ == "__main__":
    main()

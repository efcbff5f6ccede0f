"""Stock under a service level: the least mean order that covers a shop's demand on 95% of days."""

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

SERVICE = 0.95

D = csl.Distribution()
order, demand = csl.Linear()(D.features(exclude=["demand"])), D["demand"]


def days(rng, count):
    """Independent simulated days. Demand is skewed, and varies more when it is high."""
    price, warmth = rng.uniform(2, 4, count), rng.normal(15, 7, count)
    day = rng.choice(["weekday", "weekend"], count, p=[5 / 7, 2 / 7])
    usual = 220 - 40 * price + 2 * warmth + 45 * (day == "weekend")
    return pd.DataFrame(
        {"price": price, "warmth": warmth, "day": day, "demand": usual * rng.gamma(60, 1 / 60, count)}
    )


def main(seed=0, count=6000):
    rng = np.random.default_rng(seed)
    known, future = days(rng, count), days(rng, 100_000)
    problem = Problem(Minimize(E[order]), {"service": P[order >= demand] >= SERVICE}, predict=order)
    solutions = {
        "mean forecast": Problem(Minimize(E[(order - demand) ** 2])).solve(known),
        "at the limit": problem.solve(known),
        "certified": problem.solve_certified(known, holdout=0.4),
    }
    figures = {"mean order": E[order], "days covered": P[order >= demand]}
    table = pd.DataFrame(
        {
            name: {row: s.evaluate(each, future) for row, each in figures.items()}
            for name, s in solutions.items()
        }
    )
    fixed = solutions["certified"].evaluate(csl.quantile(demand, SERVICE), known)
    table.insert(0, "one fixed order", [fixed, (future["demand"] <= fixed).mean()])
    certificate = solutions["certified"].certificate
    print(table.round(3), certificate, sep="\n\n")
    return table, certificate


if __name__ == "__main__":
    main()

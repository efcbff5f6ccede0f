"""Price simulated motor policies, with a frequency that never falls with mileage and a limit on who is priced out."""

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem


def true_frequency(policies):
    """Claims a year. Risk falls quickly with age, and levels off with mileage."""
    youth = np.exp(-(policies["age"] - 18) / 6)
    return np.exp(-2.6 + 1.3 * youth + 0.9 * np.tanh(policies["mileage"] / 12_000) + 0.3 * policies["urban"])


def simulate(rows, rng):
    policies = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, rows),
            "mileage": rng.lognormal(9.2, 0.7, rows),
            "urban": rng.random(rows) < 0.4,
            "years": rng.uniform(0.1, 1, rows),
        }
    )
    return policies.assign(claims=rng.poisson(policies["years"] * true_frequency(policies)))


def state():
    D, f = csl.Distribution(), csl.Linear(monotone={"mileage": +1})
    score = f(D.features(["age", "mileage", "urban"], basis=csl.Splines(knots=6)))
    deviance = csl.tweedie_loss(score, D["claims"], 1, exposure=D["years"])
    return Problem(
        Minimize(E[deviance] + 1e-4 * csl.sum_squares(f.weights)),
        {"young and dear": P[score > np.log(0.4)].given(D["age"] < 25) <= 0.2},
        predict=csl.exp(score),
    )


def main(rows=30_000):
    rng = np.random.default_rng(0)
    train, test = simulate(rows, rng), simulate(rows, rng)
    solution = state().solve_certified(train, holdout=test)
    print(solution, end="\n\n")

    drivers = pd.DataFrame({"age": 45.0, "mileage": np.arange(5_000.0, 60_001, 5_000), "urban": False})
    curves = {"true": true_frequency(drivers), "fitted": solution.predict(drivers)}
    print(drivers[["mileage"]].assign(**curves).round(3).to_string(index=False))
    return solution


if __name__ == "__main__":
    main()

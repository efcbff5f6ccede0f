"""Predict income on the Adult census data, with a model that barely reacts to a person's recorded sex.

This is the example of Chamon, Paternain, Calvo-Fullana and Ribeiro, "The empirical duality gap of constrained
statistical learning" (ICASSP 2020).
"""

import pandas as pd

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

LIMIT = 1e-3

train, test = csl.datasets.adult()
D = csl.Distribution()
x, y = D.features(exclude=["income"]), D["income"] == ">50K"


def both_ways(score):
    return score.assign({"sex": "Male"}), score.assign({"sex": "Female"})


def network():
    score = csl.MLP([64])(x)
    as_man, as_woman = both_ways(score)
    objective, divergence = Minimize(E[csl.cross_entropy(score, y)]), E[csl.kl_logits(as_man, as_woman)]
    changes = P[(as_man > 0) != (as_woman > 0)]

    problem = Problem(objective, {"fairness": divergence <= LIMIT})
    print(problem, end="\n\n")
    free, fair = Problem(objective).solve(train), problem.solve(train)

    figures = {
        "training KL": (divergence, train),
        "test accuracy": (P[(score > 0) == y], test),
        "test decisions that change with sex": (changes, test),
        "test selection rate, men": (P[score > 0].given(D["sex"] == "Male"), test),
        "test selection rate, women": (P[score > 0].given(D["sex"] == "Female"), test),
    }
    table = pd.DataFrame(
        {
            name: {row: solution.evaluate(*figure) for row, figure in figures.items()}
            for name, solution in {"unconstrained": free, "constrained": fair}.items()
        }
    )
    print(table.to_string(float_format="{:.5f}".format))
    print("\nThis is not equal selection rates: other columns still carry differences between men and women.")
    print("For that, limit spread(P[score > 0].by(D['sex'])).")

    price = fair.multipliers["fairness"]
    print(f"\nThe status is {fair.status!r} and the multiplier {price:.3g}:")
    print(f"loosening the limit by 0.0001 would lower the training loss by about {price * 1e-4:.2g}.\n")
    # Declared for scores within 20 of 0, where the KL's slopes in its two scores are at most 10 and 1.
    print(fair.bounds(nu=0.01, loss_bound=20, lipschitz=11), end="\n\n")
    certificate = fair.certify(test, {"same decision": changes <= 0.02})
    print(certificate, end="\n\n")
    return table, certificate


def convex():
    """A linear model, and (a - b)^2 / 8, which is convex and never below the KL."""
    f = csl.Linear()
    as_man, as_woman = both_ways(f(x))
    problem = Problem(
        Minimize(E[csl.cross_entropy(f(x), y)] + 1e-4 * csl.sum_squares(f.weights)),
        {"fairness": E[(as_man - as_woman) ** 2 / 8] <= LIMIT},
    )
    solutions = {name: problem.solve(train, backend=name) for name in ("cvxpy", "torch", "newton")}
    table = pd.DataFrame(
        {
            name: {
                "status": solution.status,
                "objective": round(solution.value, 6),
                "multiplier": round(solution.multipliers["fairness"], 3),
                "test accuracy": round(solution.evaluate(P[(f(x) > 0) == y], test), 4),
            }
            for name, solution in solutions.items()
        }
    )
    print("The convex version, a linear model, on each backend:", table.to_string(), sep="\n", end="\n\n")
    return table, solutions["newton"]


def guarantees(solution):
    """What the training rows alone promise about the population: by the theorem, and with the rows at hand."""
    # Declared: no person's loss is above 15 nats. Sex moves every linear score by the same amount, so each person's
    # (a - b)^2 / 8 is the mean, and twice the limit bounds it.
    declared = {"objective": 15, "fairness": 2 * LIMIT}
    theorem, report = solution.bounds(loss_bound=declared), solution.bounds(train, loss_bound=declared)
    print(report, end="\n\n")
    table = pd.DataFrame(
        {
            "in training": [report["fairness"].estimate, report["objective"].estimate, None],
            "by the theorem": [theorem["fairness"].upper, None, theorem["duality_gap_2023"].upper],
            "with the table": [report[name].upper for name in ("fairness", "objective", "duality_gap")],
        },
        index=["fairness", "objective", "duality gap"],
    )
    print("Upper bounds for the population, from the training rows alone:")
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    return table


if __name__ == "__main__":
    network()
    guarantees(convex()[1])

"""Unbalanced data: digits with few threes and eights, which the mean loss all but gives up on."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

RARE, KEPT, LIMIT = [3, 8], 0.15, 0.5

D = csl.Distribution()
f, y = csl.Linear(10), D["digit"]
score = f(D["image"])
loss, ridge = csl.cross_entropy(score, y), 1e-3 * csl.sum_squares(f.weights)


def main(seed=0):
    images, digits = load_digits(return_X_y=True)
    seen, unseen = train_test_split(np.arange(len(digits)), test_size=0.4, stratify=digits, random_state=seed)
    seen = seen[~np.isin(digits[seen], RARE) | (np.random.default_rng(seed).random(len(seen)) < KEPT)]
    train, test = ({"image": images[rows] / 16, "digit": digits[rows]} for rows in (seen, unseen))

    problems = {
        "mean loss": Problem(Minimize(E[loss] + ridge)),
        "a cap on each digit": Problem(Minimize(E[loss] + ridge), {"cap": E[loss].by(y) <= LIMIT}),
        "the worst digit": Problem(Minimize(csl.highest(E[loss].by(y)) + ridge)),
    }
    table = pd.DataFrame(
        {name: figures(p.solve(train, seed=seed), train, test) for name, p in problems.items()}
    )
    print(table.round(3))
    return table


def figures(solution, train, test):
    right = P[csl.argmax(score) == y]
    return {
        "training loss, worst digit": max(solution.evaluate(E[loss].by(y), train).values()),
        "test loss, worst digit": max(solution.evaluate(E[loss].by(y), test).values()),
        "test accuracy, worst digit": min(solution.evaluate(right.by(y), test).values()),
        "test accuracy": solution.evaluate(right, test),
    }


if __name__ == "__main__":
    main()

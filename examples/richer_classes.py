"""The theory's trade: a richer class comes closer to the best function and needs more rows, and stays convex."""

import numpy as np

import cslmodel as csl
from cslmodel import E, Minimize, Problem


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, rows)
    odds = 3 * np.sin(20 * x**2)
    return {"x": x, "y": rng.logistic(size=rows) < odds, "true log-odds": odds}


train, test = draw(3000, seed=0), draw(50_000, seed=1)
D, f = csl.Distribution(), csl.Linear()
best = E[csl.cross_entropy(D["true log-odds"], D["y"])]

results = []
print("knots  weights  status   held-out loss above the best  sampling term")
for knots in (None, 4, 8, 16, 64):
    loss = csl.cross_entropy(f(D.features(["x"], basis=knots and csl.Splines(knots))), D["y"])
    limits = {"positives": E[loss].given(D["y"]) <= 0.5, "norm": csl.norm(f.weights) <= 40}
    solution = Problem(Minimize(E[loss]), limits).solve(train)
    excess = solution.evaluate(E[loss] - best, test)
    row = solution.bounds(loss_bound=20)["positives"]
    sampling, weights = row.upper - row.estimate, len(solution.coefficients(f))
    results.append((solution.status, excess, sampling))
    print(f"{knots or '-':>5}  {weights:7}  {solution.status}  {excess:28.3f}  {sampling:13.2f}")

"""Time and memory of `certify` as the held-out rows grow."""

import time
import tracemalloc

import numpy as np

import cslmodel as csl
from cslmodel import E, P

from .cases import event, fixed_model, group, rates
from .simulation import generator


def spread_of_many_groups(rows=1_000_000, groups=20):
    """Equal groups are the hardest case, since any pair of them may be the widest."""
    solution, table = fixed_model(), rates(rows, [0.3] * groups)(generator("spread"))
    start = time.process_time()
    row = solution.certify(table, [csl.spread(P[event].by(group)) <= 0.005])["c0"]
    yield "Rows", "Groups", "Method", "CPU seconds", "Target"
    yield f"{rows:,}", groups, row.method, f"{time.process_time() - start:.2f}", 5


def scaling(sizes=(100_000, 1_000_000)):
    rng, D = generator("scaling"), csl.Distribution()

    def table(rows):
        x = rng.normal(size=(rows, 10))
        return {
            "x": x,
            "y": (x.sum(1) + rng.logistic(size=rows) > 0) * 1,
            "group": rng.integers(5, size=rows),
        }

    score, y = csl.Linear()(D["x"]), D["y"] == 1
    loss, decision = csl.cross_entropy(score, y), score > 0
    solution = csl.Problem(csl.Minimize(E[loss])).solve(table(5000))
    constraints = [
        P[decision].given(~y) <= 0.2,
        P[y].given(decision) >= 0.8,
        csl.spread(P[decision].by(D["group"])) <= 0.05,
        E[csl.clip(loss, 0, 10)].by(D["group"]) <= 0.5,
    ]

    def cost(rows):
        held_out, seconds = table(rows), []
        for _ in range(5):
            start = time.process_time()
            solution.certify(held_out, constraints, loss_bound=50)
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        solution.certify(held_out, constraints, loss_bound=50)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([min(seconds), peak / 1e6])

    costs = [cost(rows) for rows in sizes]
    yield "Rows", "CPU seconds", "Peak MB", "Time against the first", "Memory against the first"
    for rows, each in zip(sizes, costs, strict=True):
        yield f"{rows:,}", f"{each[0]:.2f}", f"{each[1]:.0f}", *(f"{ratio:.1f}" for ratio in each / costs[0])

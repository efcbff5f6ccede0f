"""The problems behind the golden files, which other tests of saving use too.

`python tests/golden/recipes.py` writes the folder of today's format. Once a release has that format, its files stand
for the ones that users have, and are never written again: a new format gets a new folder.
"""

import json
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import cslmodel as csl
from cslmodel import E, Expr, P, _atoms
from cslmodel._language.nodes import node
from cslmodel._results.storage.document import FORMAT

D, T = csl.Distribution(), csl.Distribution("target")


def table(rows, seed):
    rng = np.random.default_rng(seed)
    age, hours = rng.integers(18, 80, rows), rng.normal(40, 9, rows).round(1)
    sex, town = rng.choice(["F", "M"], rows), rng.choice(["Zürich", "東京", "Lima"], rows)
    rich = rng.logistic(size=rows) < (age - 48) / 8 + (hours - 40) / 6 + (sex == "M") - 0.5
    columns = {
        "age": age,
        "hours": hours,
        "sex": sex,
        "town": town,
        "rich": rich,
        "owner": rng.random(rows) < 0.4,
    }
    return {name: values.tolist() for name, values in columns.items()}


def data_for(name, rows):
    return {D: rows, T: rows} if name == "network" else untidy(rows) if name == "raw" else rows


def untidy(rows):
    """The table with holes, free text and a sparse matrix, all made from its own columns."""
    ages, hours = np.array(rows["age"]), np.array(rows["hours"])
    return rows | {
        "savings": np.where(ages % 5 == 0, np.nan, ages * hours),
        "title": [
            " CLERK" if age % 2 else f"job {age} {each}" for age, each in zip(ages, hours, strict=True)
        ],
        "words": sparse.csr_array(np.eye(3)[ages % 3]),
    }


def linear():
    f = csl.Linear()
    score, y = f(D.features(exclude=["rich"])), D["rich"]
    loss = csl.cross_entropy(score, y)
    constraints = {
        "false positives": P[score > 0].given(~y) <= 0.45,
        "errors": P[(score > 0) != y].by(D["sex"]) <= 0.45,
        "loss": E[csl.clip(loss, 0, 3)] <= 1.5,
    }
    objective = csl.Minimize(E[loss] + 0.01 * csl.sum_squares(f.weights))
    return csl.Problem(objective, constraints, predict=csl.sigmoid(score))


def network():
    """It has every operation but `apply`, each under a limit that is far away."""
    x = D.features(["age", "hours", "sex", "owner"])
    f, g = csl.MLP([3], 3, activation="tanh"), csl.Linear(name="side")
    critic, t = csl.Linear(intercept=False, name="critic"), csl.Variable("t", 2)
    scores, s, y, town = f(x), g(x), D["rich"], D["town"].codes(["Zürich", "東京", "Lima"])
    other = scores.assign({"sex": "F", "age": D["age"] + 1})
    hours = (D["hours"] - 40) / 10
    values = {
        "arithmetic": E[-(s**2) / 3 + abs(s) * hours - csl.exp(-s * s)],
        "functions": E[
            csl.log(1 + csl.softplus(s)) + csl.logit(csl.clip(csl.sigmoid(s), 0.1, 0.8)) + csl.relu(s)
        ],
        "extremes": E[csl.maximum(s, hours) - 2 * csl.minimum(s, 0.1) + csl.huber(s - hours, 0.5)],
        "losses": E[csl.hinge_loss(s, y) + csl.pinball_loss(s, 0.2, 0.3) + csl.entropy_logits(scores)],
        "divergence": E[csl.kl_logits(scores, other)],
        "logic": P[((s > 0) & ~y) | ((hours <= 0) != D["town"].isin(["Lima", "東京"]))],
        "classes": P[csl.argmax(scores) == town] + 2 * P[csl.argmax(scores) == csl.argmax(other)],
        "position": E[csl.where(y, csl.argmax(scores), hours.assign({"hours": 45}))],
        "vectors": E[
            csl.sum(csl.softmax(scores)[::2]) + csl.mean(csl.concat(scores, s)) + csl.norm(scores, 1)
        ],
        "product": E[scores[:2] @ (t + csl.constant([0.5, -1]))] + g.intercept + csl.norm(f.weights, "inf"),
        "made by rewriting": E[
            sum(Expr(node(op(), scores._node)) for op in (_atoms.Largest, _atoms.LogSumExp))
        ],
        "entry of a mean": E[scores][1],
        "groups": csl.spread(E[s].by(D["town"], D["age"] > 45)),
        "shift": E[s.on(T)].given((D["sex"] == "M").on(T)),
        "noise": E[0 * csl.sum(D.noise(2)) + s],
        "attack": E[csl.worst_case(scores[0], over=x, radius=0.0001, norm=2, clip=(-5, 5), steps=1)],
        "game": csl.sup(E[csl.sigmoid(critic(x))], over=critic),
    }
    constraints = {name: value <= 100 for name, value in values.items()}
    constraints |= {
        "by town": E[scores].by(D["town"]) >= -100,
        "every row": csl.always(s <= 100).given(y),
        "equality": csl.sum(t) == 0,
    }
    gain = -E[csl.cross_entropy(scores, town) + csl.cross_entropy(s, y)] - csl.sum_squares(t)
    return csl.Problem(csl.Maximize(gain), constraints, predict=csl.softmax(scores))


def households(rows, seed):
    """Two rows a household. One row is alone in its town, and one has a rare trade."""
    columns = table(rows, seed)
    columns["town"][0] = "Vaduz"
    return columns | {
        "household": [f"h{seed}.{row // 2}" for row in range(rows)],
        "trade": ["falconer", *["clerk", "baker"] * rows][:rows],
    }


def units():
    """It has what format 2 added: units, the lowest and highest group, and figures and levels that are withheld."""
    homes = csl.Distribution(unit="household", unit_rows=2)
    score = csl.Linear()(homes.features(["age", "hours"]))
    rates = P[score > 0].by(homes["sex"])
    constraints = {
        "ratio": csl.lowest(rates) >= 0.2 * csl.highest(rates),
        "towns": E[csl.sigmoid(score)].by(homes["town"]) <= 1,
        "clerks": E[score].given(homes["trade"] == "clerk") <= 100,
    }
    return csl.Problem(csl.Minimize(E[csl.cross_entropy(score, homes["rich"])]), constraints, predict=score)


def module():
    import torch
    from torch import nn

    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1))


def code():
    return {"net": module(), "halved": halved}


def seniority(rows):
    return (rows["age"] - 48) / 20


def halved(x):
    return x / 2


def user_code():
    score = csl.apply(halved, csl.Model(module(), name="net")(D.features(["age", "hours"])))
    loss = csl.cross_entropy(score, D["rich"])
    return csl.Problem(csl.Minimize(E[loss]), {"flagged": P[score > 0] <= 0.9}, predict=score)


def trees():
    """Its trees split on a number and on levels."""
    model = csl.Trees(rounds=4, leaves=5, learning_rate=0.5, monotone={"age": +1})
    score = model(D.features(["age", "sex", "town"]))
    loss = csl.cross_entropy(score, D["rich"])
    return csl.Problem(csl.Minimize(E[loss]), {"flagged": P[score > 0] <= 0.9}, predict=score)


def raw():
    """It has the features and the operations that format 2 added, each under a limit that is far away."""
    f, g, y = csl.Linear(monotone={"age": +1}), csl.Linear(2, name="waves"), D["rich"]
    x = D.features(["age", "savings", "title", "words"], basis=csl.Splines(knots=3))
    score = csl.Frozen(seniority, columns=["age"])(D) + f(x)
    pair = g(D.features(["hours"], basis=csl.RandomFourier(width=3)))
    shares = csl.softmax(pair)
    values = {
        "variance": csl.variance(score) + csl.cvar(score, 0.8),
        "quantile": csl.quantile(score, 0.5),
        "vectors": E[
            csl.sum(csl.xlogx(shares)) + csl.geometric_mean(shares) + csl.quad_form(pair, np.eye(2))
        ],
        "entries": E[csl.maximum(pair) - csl.minimum(pair) + csl.sum(pair[[1, 0, 1]])],
        "weights": csl.sum(csl.sum(g.weights.T, axis=0)) + csl.sum(f.weights["title"]),
        "losses": E[
            csl.tweedie_loss(pair[0], D["age"] / 50, 1.5, weights=D["hours"] / 40)
            + csl.cross_entropy(pair, csl.concat(y, D["owner"]), multilabel=True)
        ],
    }
    objective = csl.Minimize(E[csl.cross_entropy(score, y)] + csl.sum_squares(f.weights))
    constraints = {name: value <= 100 for name, value in values.items()}
    return csl.Problem(objective, constraints, predict=score)


def measurements(solution, data):
    """The objective, and the left side of every constraint, as flat lists."""
    statement = solution._trained.statement
    roots = {"objective": statement.objective} | {
        name: each.left for name, each in statement.constraints.items()
    }
    values = {name: solution.evaluate(Expr(root), data, seed=0) for name, root in roots.items()}
    return {
        name: np.ravel(list(v.values()) if isinstance(v, dict) else v).tolist() for name, v in values.items()
    }


def write(folder):
    folder.mkdir(exist_ok=True)
    training, new = table(80, 0), table(60, 1)
    homes = {"training": households(80, 0), "new": households(60, 1)}
    quick = csl.backends.Torch(epochs=3)
    small_leaves = csl.backends.Boosting(options={"min_data_in_leaf": 8, "min_data_per_group": 8})
    solutions = {
        "linear": linear().solve_certified(training, holdout=table(400, 2)),
        "network": network().solve(data_for("network", training), backend=quick, seed=7),
        "user_code": user_code().solve(training, backend=quick),
        "trees": trees().solve(training, backend=small_leaves),
        "raw": raw().solve(data_for("raw", training), backend=quick),
        "units": units().solve(homes["training"]),
    }
    expected = {"training": training, "new": new, "households": homes}
    for name, solution in solutions.items():
        solution.save(folder / f"{name}.csl")
        rows = homes["new"] if name == "units" else new
        expected[name] = {
            "status": solution.status,
            "value": solution.value,
            "predictions": solution.predict(untidy(rows) if name == "raw" else rows).tolist(),
            "measurements": measurements(solution, data_for(name, rows)),
            "certificate": None if solution.certificate is None else solution.certificate.to_dict(),
        }
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", csl.CslWarning)
    write(Path(__file__).parent / f"format_{FORMAT}")

"""What the search under limits on rates promises of any table, against brute force and simple rivals."""

import itertools

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D = csl.Distribution()
y, group, target = D["y"], D["group"], D["target"]
score, upper, radius = csl.Linear()(D["x"]), csl.Linear(name="upper")(D["x"]), csl.Variable("radius")

#: Each limit as written, and as a test on the groups' rates among all, the positive and the negative rows.
LIMITS = {
    "parity": (
        lambda flag: [csl.spread(P[flag].by(group)) <= 0.04],
        lambda rates: np.ptp(rates[0], axis=0) <= 0.04,
    ),
    "four fifths": (
        lambda flag: [csl.lowest(P[flag].by(group)) >= 0.8 * csl.highest(P[flag].by(group))],
        lambda rates: rates[0].min(axis=0) >= 0.8 * rates[0].max(axis=0),
    ),
    "odds": (
        lambda flag: [csl.spread(P[flag].given(rows).by(group)) <= 0.08 for rows in (y, ~y)],
        lambda rates: np.ptp(rates[1:], axis=1).max(axis=0) <= 0.08,
    ),
}
#: Each objective, its limit, and the powers of the target's unit and offset in its value.
CHANCES = {
    "service": (E[score], P[score >= target] >= 0.95, 1, 1),
    "overstock": (E[csl.relu(score - target)], P[score >= target] >= 0.9, 1, 0),
    "interval": (E[upper - score], P[(score <= target) & (target <= upper)] >= 0.9, 1, 0),
    "radius": (radius, P[abs(score - target) <= radius] >= 0.8, 1, 0),
    "squares": (E[(score - target) ** 2], P[score >= target] >= 0.8, 2, 0),
}


def table(seed, shares=(0.6, 0.4), rows=600):
    rng = np.random.default_rng(seed)
    groups = rng.choice(len(shares), rows, p=shares)
    x = rng.normal(size=(rows, 2)) + 0.6 * groups[:, None]
    signal = x @ [1.2, 0.6] - 0.8
    return {
        "x": np.column_stack([x, np.eye(len(shares))[groups, 1:]]),
        "group": groups,
        "y": rng.random(rows) < expit(signal),
        "target": 5 + signal + np.exp(0.3 * x[:, 0]) * rng.standard_t(5, rows),
        "band": np.ceil(5 * expit(signal)),
    }


def shuffled(data):
    order = np.random.default_rng(0).permutation(len(data["y"]))
    return {name: column[order] for name, column in data.items()}


def value(objective, constraints, data):
    solution = Problem(Minimize(objective), constraints).solve(data, backend="newton")
    assert solution.status == "feasible"
    return solution.value


def log_loss(scores, labels):
    return np.logaddexp(0, scores) - labels * scores


def best_offsets(scores, offsets, data, limit, loss):
    """The least mean loss over every choice of one of `offsets` for each group."""
    labels, costs, rates = data["y"], [], []
    for rows in (data["group"] == each for each in np.unique(data["group"])):
        moved = scores[rows] + offsets[:, None]
        costs.append(loss(moved, labels[rows]).sum(axis=1) / len(scores))
        rates.append(
            [(moved > 0)[:, part].mean(axis=1) for part in (slice(None), labels[rows], ~labels[rows])]
        )
    choices = np.array(list(itertools.product(range(len(offsets)), repeat=len(costs)))).T
    chosen = np.stack([np.array(own)[:, picks] for own, picks in zip(rates, choices, strict=True)], axis=1)
    totals = sum(cost[picks] for cost, picks in zip(costs, choices, strict=True))
    return totals[LIMITS[limit][1](chosen)].min()


@pytest.mark.parametrize("seed, name", list(enumerate(CHANCES)))
def test_order_units_and_offset_do_not_matter(seed, name):
    (objective, limit, power, shifts), data = CHANCES[name], table(seed)
    first = value(objective, [limit], data) - 5 * shifts
    for unit, offset in [(1e3, 1e6), (1e-3, -1)]:
        moved = shuffled({**data, "target": unit * data["target"] + offset})
        found = (value(objective, [limit], moved) - offset * shifts) / unit**power - 5 * shifts
        assert found == pytest.approx(first, rel=0.01)


@pytest.mark.parametrize("seed, name", list(enumerate(["service", "interval", "squares"])))
def test_it_is_no_worse_than_the_best_constant(seed, name):
    data = table(seed)
    data["x"] = np.random.default_rng(seed).integers(2, size=(600, 1))  # next to nothing to learn
    ordered = np.sort(data["target"])
    constant = {
        "service": ordered[569],
        "interval": (ordered[539:] - ordered[:61]).min(),
        "squares": np.mean((ordered[479] - ordered) ** 2),
    }
    assert value(CHANCES[name][0], [CHANCES[name][1]], data) <= constant[name] * (1 + 1e-4)


@pytest.mark.parametrize("seed, limit", list(enumerate(LIMITS)))
@pytest.mark.parametrize("shares", [(0.6, 0.4), (0.6, 0.38, 0.02)], ids=["two", "tiny"])
def test_it_is_no_worse_than_the_plain_fit_with_offsets_in_any_order(seed, limit, shares):
    data = table(seed, shares)
    data["y"][np.flatnonzero(data["group"] == len(shares) - 1)[:2]] = True, False
    plain = LogisticRegression(C=1e6).fit(data["x"], data["y"]).decision_function(data["x"])
    offsets = np.append(np.linspace(-3, 3, 200 if len(shares) == 2 else 40), [-20, 20])
    problem = E[csl.cross_entropy(score, y)], LIMITS[limit][0](score > 0)
    found = value(*problem, data)
    assert found <= best_offsets(plain, offsets, data, limit, log_loss) + 1e-4
    assert value(*problem, shuffled(data)) == pytest.approx(found, rel=0.01)


@pytest.mark.parametrize("seed, limit", list(enumerate(LIMITS)))
def test_a_correction_of_fixed_scores_is_no_worse_than_offsets(seed, limit):
    data = table(seed)
    data["old"] = data["x"][:, :2] @ [1.2, 0.6] - 0.8
    repaired = D["old"] + csl.Linear()(D.features(["group"]))
    found = value(E[csl.cross_entropy(repaired, y)], LIMITS[limit][0](repaired > 0), data)
    assert found <= best_offsets(data["old"], np.linspace(-3, 3, 200), data, limit, log_loss) + 1e-4


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("seed, groups", list(enumerate([2, 3, 4])))
def test_thresholds_on_tied_scores_match_brute_force(seed, groups, limit):
    data = table(seed, np.full(groups, 1 / groups))
    thresholds = sum(csl.where(group == each, csl.Variable(f"t{each}"), 0) for each in range(groups))
    flag = D["band"] > thresholds
    least = best_offsets(data["band"], -0.5 - np.arange(6), data, limit, lambda s, labels: (s > 0) != labels)
    assert value(P[flag != y], LIMITS[limit][0](flag), data) == pytest.approx(least, abs=1e-9)

"""The defaults on rows that training never saw: early stopping, fine-tuning, and the start as a floor."""

import copy

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

import cslmodel as csl
from benchmarks.suite import runs
from cslmodel import E, Maximize, Minimize, P, Problem
from cslmodel._workflows.solving import prepare
from cslmodel.backends import Torch
from cslmodel.backends._torch.batches.slicing import validation_rows
from cslmodel.backends._torch.pretrained import pretrained

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D = csl.Distribution()
x, y = D["x"], D["y"]
score = csl.MLP([64])(x)
loss = E[csl.cross_entropy(score, y)]


def table(rows, signal=1.0, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rows, 20))
    return {"x": inputs, "y": rng.random(rows) < expit(signal * (inputs[:, 0] - inputs[:, 1]))}


@pytest.mark.parametrize(("job", "limit"), [("adult_500", "odds"), ("adult_2000", "misses")])
def test_a_network_is_as_good_as_a_linear_model_on_new_rows(job, limit):
    result = runs.run(job, limit)
    assert result.feasible and not result.falsely_feasible and result.good, result


def test_labels_of_pure_noise_are_not_memorised():
    solution = Problem(Minimize(loss)).solve(table(400, signal=0))
    assert solution.evaluate(loss, table(5000, signal=0, seed=1)) < 1.02 * np.log(2)


def test_oversampled_rows_do_not_hide_overfitting():
    rows, data = np.random.default_rng(0).integers(300, size=1500), table(300)
    solution = Problem(Minimize(loss)).solve({name: cells[rows] for name, cells in data.items()})
    assert solution.evaluate(loss, table(5000, seed=1)) < np.log(2)


def test_the_figures_are_of_all_rows_and_a_checkpoint_resumes_in_either_stage(tmp_path):
    data, problem = table(300), Problem(Minimize(loss), [P[score > 0] <= 0.3], predict=score)
    whole = problem.solve(data)
    scores, end = whole.predict(data), whole.history[-1]["step"]
    assert whole.status == "feasible" and np.mean(scores > 0) <= 0.3 and end < 1500
    assert whole.value == pytest.approx(np.mean(np.logaddexp(0, scores) - data["y"] * scores))
    backend = Torch(checkpoint=tmp_path / "run.ckpt")
    for stop in (32, end - 64):
        problem.solve(data, backend=backend, callback=lambda entry, stop=stop: entry["step"] >= stop)
    np.testing.assert_array_equal(problem.solve(data, backend=backend).predict(data), scores)


def test_explicit_epochs_are_all_run():
    solution = Problem(Minimize(loss)).solve(table(200, signal=0), backend=Torch(epochs=400))
    assert solution.history[-1]["step"] == 400 and solution.value < 0.1


def sliced(data, groupings=(), **declared):
    d = csl.Distribution(**declared)
    problem = Problem(Minimize(E[csl.cross_entropy(csl.MLP([2])(d["x"]), d["y"])]))
    return validation_rows(prepare(problem._statement, data)[0], "data", list(groupings), 0)


@pytest.mark.parametrize(("column", "declared"), [("home", {"unit": "home"}), ("customer_id", {})])
def test_the_slice_keeps_units_whole(column, declared):
    units = np.random.default_rng(0).permutation(1000) // 5
    held = sliced(table(1000) | {column: units}, **declared)
    assert held.sum() == 200 and not set(units[held]) & set(units[~held])


def test_the_slice_takes_at_most_a_fifth_of_a_rare_group():
    groups = np.repeat([0, 1, 2], [4, 12, 984])
    assert np.bincount(groups, sliced(table(1000), [groups])).tolist() == [0, 2, 196]


def test_inputs_that_repeat_by_nature_fall_on_both_sides():
    rng = np.random.default_rng(0)
    data = {"x": rng.integers(2, size=(1000, 2)), "y": rng.random(1000) < 0.5}
    cells, held = data["x"] @ [1, 2] + 4 * data["y"], sliced(data)
    assert set(cells[held]) == set(cells[~held]) == set(range(8))


def encoder():
    return nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())


@pytest.fixture(scope="module")
def trained():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = nn.Sequential(encoder(), nn.Linear(32, 1))
        optimizer = torch.optim.Adam(net.parameters(), 3e-3)
        for _ in range(300):
            rows = torch.randn(256, 20)
            optimizer.zero_grad()
            (net(rows)[:, 0] - rows[:, 0] * rows[:, 1]).square().mean().backward()
            optimizer.step()
        return nn.Sequential(net[0], nn.Linear(32, 1))


def test_only_trained_parts_are_taken_for_pretrained(trained):
    assert pretrained(trained, trained).tensors == set(trained[0].parameters())
    torch.manual_seed(0)
    others = (
        nn.Conv2d(3, 8, 3),
        nn.LSTM(4, 300),
        nn.Embedding(50, 2, 0),
        nn.TransformerEncoderLayer(16, 2),
        encoder(),
    )
    for fresh in (*others, *(nn.Linear(m, n) for m in (1, 2, 5, 30) for n in (1, 3, 10, 100))):
        assert pretrained(fresh, fresh) is None


def test_a_pretrained_encoder_is_fine_tuned_and_not_overwritten(trained):
    def products(rows, seed):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(rows, 20))
        return {"x": inputs, "y": rng.random(rows) < expit(3 * inputs[:, 0] * inputs[:, 1])}

    def fit(backend):
        f = csl.Model(copy.deepcopy(trained))
        objective = E[csl.cross_entropy(f(x), y)]
        solution = Problem(Minimize(objective)).solve(products(200, 0), backend=backend)
        before, after = trained[0][0].weight.detach(), solution.module(f)[0][0].weight.detach()
        return solution.evaluate(objective, products(5000, 1)), (after - before).norm() / before.norm()

    held_out, moved = fit("auto")
    assert held_out < 0.56 and 0 < moved < 0.15  # no linear model beats 0.69
    assert fit(Torch(lr=0.02, epochs=30))[1] > 0.3


def test_a_product_does_not_run_away_from_its_limits():
    """The largest box of these proportions has a floor of 10 and walls of 100, so its volume is 20 sqrt(15)."""
    sides = csl.Variable("sides", 3) + 1
    h, w, d = sides[0], sides[1], sides[2]
    limits = [
        2 * h * (w + d) <= 100,
        w * d <= 10,
        h / w >= 0.5,
        h / w <= 2,
        d / w >= 0.5,
        d / w <= 2,
        sides >= 0.1,
    ]
    solution = Problem(Maximize(h * w * d), limits).solve(backend="torch")
    assert solution.status == "feasible" and solution.value == pytest.approx(20 * 15**0.5, rel=1e-3)


def test_a_feasible_start_is_never_made_worse():
    data, line = table(300), csl.Linear()(x)
    problem = Problem(Minimize(E[csl.cross_entropy(line, y)]), [E[line**2] <= 0.5])
    best = problem.solve(data)
    wrecked = problem.solve(data, backend=Torch(lr=5, epochs=5), warm_start=best)
    assert wrecked.status == "feasible" and wrecked.value <= best.value + 1e-9

"""A solve from the outside: watching it, stopping it, starting it again, and what it leaves alone."""

import copy
import random

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel._workflows.solving import prepare
from cslmodel.backends import Torch
from cslmodel.backends._interface import Run
from cslmodel.backends._torch.solving import solve

D = csl.Distribution()
SHORT = Torch(epochs=10, batch_size=50)  # 120 steps
pytestmark = pytest.mark.filterwarnings("ignore:The model is no better than a constant")


def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 4))
    return {"x": x, "y": rng.random(600) < expit(x @ [2, -1, 0, 0] + 1)}


def problem_of(model=None, limit=0.5):
    score = (model or csl.MLP([8]))(D["x"])
    objective = Minimize(E[csl.cross_entropy(score, D["y"])])
    return Problem(objective, {"rate": E[csl.sigmoid(score)] <= limit}, predict=score)


def test_the_progress_bar_shows_only_when_asked(capsys):
    problem_of().solve(table(), backend=SHORT, verbose=True)
    shown = capsys.readouterr().err
    assert "120/120" in shown and "objective=" in shown and "slack=" in shown
    for verbose in (False, None):  # the captured stream is no terminal
        problem_of().solve(table(), backend=SHORT, verbose=verbose)
        assert capsys.readouterr() == ("", "")


def test_the_callback_sees_the_history_and_only_true_stops_it():
    seen = []
    solution = problem_of().solve(table(), backend=SHORT, callback=lambda entry: seen.append(entry) or 17)
    assert seen == list(solution.history)
    assert [entry["step"] for entry in seen] == list(range(10, 121, 10))
    assert seen[-1]["objective"] == pytest.approx(solution.value, rel=0.1)


def stop(entry):
    return entry["step"] >= 20


def interrupt(entry):
    if stop(entry):
        raise KeyboardInterrupt


@pytest.mark.parametrize("callback", [stop, interrupt])
def test_stopping_gives_the_solution_so_far_with_a_true_status(callback):
    data = table()
    with pytest.warns(csl.CslWarning, match="stopped early"):
        missed = problem_of(limit=0.05).solve(data, backend=SHORT, callback=callback)
    met = problem_of(limit=0.99).solve(data, backend=SHORT, callback=callback)
    assert (missed.status, met.status) == ("violated", "feasible")
    assert expit(missed.predict(data)).mean() > 0.05
    assert missed.history[-1]["step"] == 20 and "20 of 120 steps" in str(met)
    scores = met.predict(data)
    assert met.value == pytest.approx(np.mean(np.logaddexp(0, scores) - data["y"] * scores))


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
@pytest.mark.parametrize("training", [True, False], ids=["in a step", "in restoration"])
def test_an_interrupt_inside_the_model(training):
    data, steps = table(), []

    def hook(module, inputs):
        if module.training == training and steps and steps[-1] == (60 if training else 120):
            steps.append(None)
            raise KeyboardInterrupt

    module = nn.Linear(4, 1)
    module.register_forward_pre_hook(hook)
    problem = problem_of(csl.Model(module))
    solution = problem.solve(data, backend=SHORT, callback=lambda entry: steps.append(entry["step"]))
    assert steps[-1] is None
    assert (solution.status == "feasible") == (expit(solution.predict(data)).mean() <= 0.5)


@pytest.mark.parametrize(
    ("callback", "expected"), [(None, (False, False)), (stop, (True, False)), (interrupt, (True, True))]
)
def test_the_outcome_tells_an_interrupt_from_a_stop(callback, expected):
    program, _ = prepare(problem_of()._statement, table())
    outcome = solve(program, SHORT, Run(callback=callback))
    assert (outcome.stopped, outcome.interrupted) == expected


def test_a_warm_start_carries_on_with_the_weights_and_the_multipliers():
    data, problem = table(), problem_of()
    first = problem.solve(data, backend=Torch(epochs=50, batch_size=50))
    before = first.predict(data)
    again = problem.solve(data, backend=SHORT, warm_start=first)
    cold = problem.solve(data, backend=SHORT)
    assert again.history[0]["objective"] < 0.85 * cold.history[0]["objective"]
    assert again.history[0]["multipliers"]["rate"] == pytest.approx(first.multipliers["rate"], rel=0.4)
    assert again.value == pytest.approx(first.value, rel=0.02)
    np.testing.assert_array_equal(first.predict(data), before)


def test_a_warm_start_keeps_the_units_of_the_targets():
    data, f = table(), csl.MLP([8])
    data["y"] = 1e4 + np.abs(data["x"][:, 0])
    problem = Problem(Minimize(E[(f(D["x"]) - D["y"]) ** 2]))
    first = problem.solve(data, backend=Torch(epochs=40, batch_size=50))
    again = problem.solve(data, backend=SHORT, warm_start=first)
    assert again.value < first.value < 0.5 * data["y"].var()
    assert max(entry["objective"] for entry in again.history) < data["y"].var()


def test_a_loss_that_turns_nan_is_named():
    f = csl.MLP([8])
    problem = Problem(Minimize(E[csl.log(f(D["x"]) + 2)]))
    with pytest.raises(csl.BackendError, match=r"log\(.*turned NaN or infinite by step \d+\. Keep"):
        problem.solve(table(), backend="torch")


@pytest.mark.parametrize("device", ["tpu", "meta", "cuda:99", 1.5])
def test_an_unknown_device(device):
    with pytest.raises(csl.BackendError, match=r"The device .*'cpu'"):
        problem_of().solve(table(), backend=Torch(device=device))


def test_nothing_to_train():
    with pytest.raises(csl.CslError, match="nothing to"):
        problem_of(csl.Model(nn.Linear(4, 1).requires_grad_(False))).solve(table(), backend=SHORT)


def test_the_users_optimizer_and_step_size_are_used():
    built = []

    def optimizer(parameters, lr):
        built.append(lr)
        return torch.optim.SGD(parameters, lr=lr)

    data, problem = table(), problem_of(csl.Linear())
    solution = problem.solve(data, backend=Torch(epochs=40, batch_size=50, optimizer=optimizer, lr=0.3))
    assert built == [0.3] and solution.status == "feasible"
    assert solution.value == pytest.approx(problem.solve(data, backend="newton").value, rel=0.01)


def noisy_module():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 1))


def test_one_seed_gives_one_answer():
    data, problem = table(), problem_of(csl.Model(noisy_module()))

    def answer(seed):
        torch.rand(3)  # the global generator is elsewhere each time
        return problem.solve(data, backend=SHORT, seed=seed).predict(data)

    np.testing.assert_array_equal(answer(1), answer(1))
    assert not np.allclose(answer(1), answer(2))


def test_a_solve_changes_nothing_of_the_users():
    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    module = noisy_module()
    module[0] = nn.Sequential(nn.ReLU(inplace=True), module[0])  # it writes to its input
    data = table()
    data["x"] = torch.tensor(data["x"], dtype=torch.float32)
    kept, weights, states = copy.deepcopy(data), copy.deepcopy(module.state_dict()), generators()
    with torch.no_grad():
        problem_of(csl.Model(module)).solve(data, backend=SHORT)
        assert not torch.is_grad_enabled()
    assert generators() == states
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert all(part.training for part in module.modules()) and all(
        p.grad is None for p in module.parameters()
    )
    assert torch.equal(data["x"], kept["x"]) and np.array_equal(data["y"], kept["y"])

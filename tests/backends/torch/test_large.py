"""What a large module needs, shown on tiny ones by counting rows, passes and copies."""

import os
import pickle
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel._models import module_values
from cslmodel.backends import Torch
from cslmodel.torch import Lagrangian

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
D = csl.Distribution(independent=True)
IDS = torch.randint(20, (64, 5), generator=torch.Generator().manual_seed(0))
TEXT = {"ids": IDS}
_rng = np.random.default_rng(0)
DATA = {"x": _rng.normal(size=(240, 3)), "group": np.arange(240) % 8 == 0}
DATA["y"] = DATA["x"] @ [1, -1, 0.5] + DATA["group"] * DATA["x"][:, 0]
CALLS = []


class Adapted(nn.Module):
    """A frozen base, with an adapter that starts at no change."""

    def __init__(self, base_seed=0, seed=0):
        super().__init__()
        torch.manual_seed(base_seed)
        self.embedding, self.head = nn.Embedding(20, 300), nn.Linear(300, 20)
        self.requires_grad_(False)
        torch.manual_seed(seed)
        self.down, self.up = nn.Parameter(torch.randn(300, 2) / 20), nn.Parameter(torch.zeros(2, 20))

    def forward(self, ids):
        # The address of the base's memory, read without ending its sharing.
        CALLS.append((len(ids), torch.is_grad_enabled(), torch._C._data_address(self.head.weight)))
        return self.head(states := self.embedding(ids)) + states @ self.down @ self.up


def tuning(net, limit=0.05):
    now, start = csl.Model(net)(D["ids"]), csl.Model(net, name="start", trainable=False)(D["ids"])
    loss = csl.mean(csl.cross_entropy(now, D["ids"]))
    return Problem(Minimize(E[loss]), {"kl": E[csl.mean(csl.kl_logits(now, start))] <= limit}, predict=loss)


def regression(net):
    loss = (csl.Model(net)(D["x"]) - D["y"]) ** 2
    return Problem(Minimize(E[loss]), {"rare": E[loss].given(D["group"]) <= 0.4})


@pytest.fixture(scope="module")
def tuned():
    CALLS.clear()
    net = Adapted()
    return net, tuning(net).solve(TEXT, backend=Torch(epochs=6, batch_size=8, lr=0.02)), list(CALLS)


def test_batches_keep_their_size_and_frozen_weights_their_memory(tuned):
    net, solution, calls = tuned
    assert max(rows for rows, _, _ in calls) == 8
    assert {address for _, _, address in calls} == {torch._C._data_address(net.head.weight)}
    p, q = (torch.distributions.Categorical(logits=each(IDS)) for each in (solution.module("model"), net))
    assert solution.status == "feasible"
    assert 0.025 < torch.distributions.kl_divergence(p, q).mean() <= 0.05 + 1e-6
    for options, size in [({}, 8), ({"batch_size": 5, "device": "cpu"}, 5)]:
        CALLS.clear()
        solution.predict(TEXT, **options)
        solution.certify({"ids": IDS.flip(1)}, **options)
        assert max(rows for rows, _, _ in CALLS) == size
    with pytest.raises(csl.BackendError, match="cuda:99"):
        solution.predict(TEXT, device="cuda:99")


def test_a_large_module_is_judged_in_one_pass(monkeypatch):
    monkeypatch.setattr(module_values, "_LARGE", 100)
    table, after = {"ids": IDS.repeat(10, 1)}, []
    backend = Torch(epochs=1, batch_size=32, lr=0.02)
    tuning(Adapted(), 100).solve(table, backend=backend, callback=lambda _: after.append(len(CALLS)))
    assert (
        2 * 640 <= sum(rows for rows, _, _ in CALLS[after[-1] :]) < 2.5 * 640
    )  # the model and its reference


@pytest.mark.parametrize("is_mapped", [False, True], ids=["torch's memory", "NumPy's memory"])
def test_a_solution_outlives_any_change_to_the_module(is_mapped):
    net = Adapted()
    cells = net.head.weight.numpy() if is_mapped else net.head.weight.data
    CALLS.clear()
    solution = tuning(net).solve(TEXT, backend=Torch(epochs=1))
    assert len({address for _, _, address in CALLS}) == 1
    before = solution.predict(TEXT)
    cells *= 0
    del net.up
    solution.module("model").embedding.weight.zero_()
    np.testing.assert_array_equal(solution.predict(TEXT), before)


def test_a_file_can_leave_out_frozen_weights(tuned, tmp_path):
    solution, whole, small = tuned[1], tmp_path / "whole.csl", tmp_path / "small.csl"
    solution.save(whole)
    solution.save(small, frozen_weights=False)
    assert small.stat().st_size < whole.stat().st_size - 2 * 4 * 12_000 * 0.8
    loaded = csl.load(small, modules=dict.fromkeys(["model", "start"], Adapted(seed=1)))
    for each in (loaded, pickle.loads(pickle.dumps(solution))):
        np.testing.assert_array_equal(each.predict(TEXT), solution.predict(TEXT))
    nearly = Adapted()
    nearly.head.bias[3] += 1e-6
    with pytest.raises(csl.ModelingError, match=r"another 'head\.bias'"):
        csl.load(small, modules={"model": nearly})


def test_a_frozen_weight_that_training_changed_is_saved(tmp_path):
    net = Adapted()
    lagrangian = Lagrangian(tuning(net), TEXT)
    net.head.bias.add_(torch.arange(20))
    (solution := lagrangian.solution(TEXT)).save(tmp_path / "model.csl", frozen_weights=False)
    loaded = csl.load(tmp_path / "model.csl", modules={"model": Adapted()})
    np.testing.assert_array_equal(loaded.predict(TEXT), solution.predict(TEXT))


def test_accumulated_batches_train_as_one_large_batch():
    torch.manual_seed(0)
    sizes, net = Counter(), nn.Linear(3, 1).double()
    problem = Problem(Minimize(E[(csl.Model(net)(D["x"]) - D["y"]) ** 2]))
    options = {"epochs": 3, "optimizer": torch.optim.SGD, "lr": 0.05}
    whole = problem.solve(DATA, backend=Torch(batch_size=40, **options))
    net.register_forward_hook(lambda _, __, output: sizes.update([len(output)]))
    parts = problem.solve(DATA, backend=Torch(batch_size=10, accumulate=4, **options))
    assert max(sizes) == 10 and parts.value == pytest.approx(whole.value, rel=1e-9)


@pytest.mark.parametrize("precision", ["bfloat16", torch.float16])
def test_mixed_precision_trains_and_is_judged_in_full(precision):
    torch.manual_seed(0)
    seen, net = set(), nn.Linear(3, 1)
    net.register_forward_hook(lambda _, __, output: seen.add((torch.is_grad_enabled(), str(output.dtype))))
    solution = regression(net).solve(DATA, backend=Torch(epochs=150, precision=precision))
    errors = (
        solution.module("model")(torch.tensor(DATA["x"]).float())[:, 0].detach().numpy() - DATA["y"]
    ) ** 2
    assert (True, f"torch.{Torch(precision=precision).precision}") in seen
    assert {dtype for has_gradient, dtype in seen if not has_gradient} == {"torch.float32"}
    assert solution.status == "feasible" and 0.38 < errors[DATA["group"]].mean() <= 0.4
    assert solution.value == pytest.approx(errors.mean(), rel=1e-6)


@pytest.mark.parametrize("option", [{"precision": "int8"}, {"accumulate": 0}, {"workers": -1}])
def test_bad_options_are_refused(option):
    with pytest.raises(csl.BackendError, match=next(iter(option))):
        Torch(**option)


class Marked:
    """Each row says whether another process read it."""

    def __init__(self):
        self.home = os.getpid()

    def __len__(self):
        return 240

    def __getitem__(self, row):
        return np.append(DATA["x"][row], os.getpid() != self.home), DATA["y"][row]


class Reader(nn.Linear):
    def forward(self, x):
        CALLS.append(bool(x[0, 3]))
        return super().forward(x[:, :3])


def test_workers_read_the_batches_and_change_nothing():
    problem, values = Problem(Minimize(E[(csl.Model(Reader(3, 1))(D["x"]) - D["y"]) ** 2])), []
    for workers in (0, 1):
        CALLS.clear()
        backend = Torch(epochs=1, batch_size=12, workers=workers, optimizer=torch.optim.SGD)
        values.append(problem.solve(csl.Records(Marked(), names=["x", "y"]), backend=backend).value)
        assert sum(CALLS) == workers * 3 * 20  # the steps, and the judgements of the start and the end
    assert values[0] == values[1]


def test_a_compiled_module_trains_as_the_plain_one():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    plain, compiled = (
        regression(each).solve(DATA, backend=Torch(epochs=12)).history[-1]["objective"]
        for each in (net, torch.compile(net, backend="aot_eager"))
    )
    assert compiled == pytest.approx(plain, rel=1e-4)


def test_a_loop_takes_batches_of_any_length_but_no_other_rank():
    lagrangian = Lagrangian(tuning(Adapted()), TEXT)
    assert lagrangian({"ids": IDS[:8, :3]}).isfinite()
    with pytest.raises(csl.DataError, match="has shape"):
        lagrangian({"ids": IDS[:8, :, None]})


@pytest.mark.parametrize("fused", [False, True])
def test_a_forgotten_step_is_noticed_and_accumulation_is_not(fused):
    lagrangian = Lagrangian(regression(nn.Linear(3, 1)), DATA)
    optimizer = torch.optim.Adam(lagrangian.parameters(), fused=fused)
    with warnings.catch_warnings(action="error"):
        for _ in range(35):
            lagrangian(DATA).backward()
    with pytest.warns(csl.CslWarning, match=r"step\(\) is not being called"):
        for _ in range(31):
            optimizer.step()
            optimizer.zero_grad()
            lagrangian(DATA).backward()

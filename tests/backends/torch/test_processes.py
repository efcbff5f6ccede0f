"""Two processes on loopback, against one. Run as a script, this file is one of them."""

import os
import pickle
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import cslmodel as csl
from cslmodel import E, Minimize, Problem
from cslmodel.backends import Torch
from cslmodel.torch import Lagrangian

D = csl.Distribution()
x, y, group = D["x"], D["y"], D["group"]
STEPS = 400


def table(rare=40):
    """The rows of the rare group come last."""
    rng = np.random.default_rng(0)
    inputs, is_rare = rng.normal(size=(320, 3)), np.arange(320) >= 320 - rare
    targets = inputs @ [1, -1, 0.5] + is_rare * 1.5 * inputs[:, 0] + is_rare / rare + rng.normal(size=320)
    return {"x": inputs + is_rare[:, None] * 0.3, "y": targets, "group": np.where(is_rare, "rare", "usual")}


def problem(f):
    loss = (f(x) - y) ** 2
    return Problem(Minimize(E[loss]), {"groups": E[loss].by(group) <= 1.8}, predict=f(x))


def network(seed, *middle):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(3, 4), *middle, nn.Linear(4, 1)).double()


def shard(step, rank):
    """The first process never sees the rare group, and has thrice the rows. None stands for both processes."""
    rng, data = np.random.default_rng(step), table()
    shards = [rng.choice(240, 96, replace=False), 240 + rng.choice(80, 32, replace=False)]
    return {
        name: cells[np.concatenate(shards) if rank is None else shards[rank]] for name, cells in data.items()
    }


def own_loop(rank, wrapping="bare", steps=STEPS, middle=()):
    f = csl.Model(network(rank or 0, *middle))  # the processes start apart
    lagrangian = call = Lagrangian(problem(f), table())
    options = {}
    if wrapping == "network":
        options["modules"] = {f: DistributedDataParallel(f.module)}
    elif wrapping == "plain wrapper":
        options["modules"] = {f: nn.Sequential(f.module)}
    elif wrapping == "whole":
        call = DistributedDataParallel(lagrangian)
    optimizer = torch.optim.Adam(lagrangian.parameters(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        optimizer.zero_grad()
        call(shard(step, rank), **options).backward()
        optimizer.step()
        schedule.step()
        lagrangian.step()
    state = {name: value.clone() for name, value in lagrangian.state_dict().items()}
    return state, summary(lagrangian.solution(table(), restore=True))


def overflowed(rank):
    """The multipliers after each step. In the third, the gradient of one process is not finite."""
    lagrangian, found = Lagrangian(problem(csl.Model(network(0))), table()), []
    call = DistributedDataParallel(lagrangian)
    for step in range(4):
        (call(shard(step, rank)) * (torch.inf if (step, rank) == (2, 1) else 1)).backward()
        lagrangian.step()
        found.append(lagrangian.multipliers["groups"])
    return found


def solved(rank, data=None, **options):
    backend = Torch(**{"epochs": 100, "batch_size": 64} | options)
    return summary(problem(csl.Model(network(rank))).solve(data or table(), backend=backend))


class Counting(nn.Linear):
    judged = 0

    def forward(self, inputs):
        Counting.judged += len(inputs) * (not torch.is_grad_enabled())
        return super().forward(inputs)


def judged_rows():
    """How many rows this process scores without gradients: in a solve, and in a loop's collective solution."""
    torch.manual_seed(0)
    loose = Problem(Minimize(E[(csl.Model(Counting(3, 1))(x) - y) ** 2]))
    Counting.judged = 0
    loose.solve(table(), backend=Torch(epochs=1, optimizer=torch.optim.SGD))
    in_solve, lagrangian = Counting.judged, Lagrangian(loose, table())
    Counting.judged = 0
    value = lagrangian.solution(table(), collective=True).value
    return in_solve, Counting.judged, value


def summary(solution):
    return solution.status, solution.value, solution.multipliers["groups"], solution.predict(table()).tolist()


def stopped_and_resumed(rank, path):
    backend = Torch(epochs=10, batch_size=64, checkpoint=path)
    problem(csl.Model(network(rank))).solve(table(), backend=backend, callback=lambda _: rank == 1)
    return solved(rank, epochs=10, checkpoint=path), solved(rank, epochs=10)


def interrupted(rank):
    """Ctrl-C reaches one process only."""

    def press(entry):
        if rank == 1 and entry["step"] > 20:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
    backend = Torch(epochs=100, batch_size=64)
    solution = problem(csl.Model(network(rank))).solve(table(), backend=backend, callback=press)
    return solution.history[-1]["step"], summary(solution)


def refusal(action):
    with pytest.raises(csl.CslError) as caught:
        action()
    return str(caught.value)


def in_a_group(rank, folder):
    """One start of the processes serves every test, since it costs more than they do."""
    distributed.init_process_group("gloo", f"file://{folder / 'meeting'}", rank=rank, world_size=2)
    own_table = table(40 + rank)
    found = {
        "solve": solved(rank),
        "one rare row": solved(rank, table(1), batch_size=320, epochs=300),
        "resumed": stopped_and_resumed(rank, folder / "run.ckpt"),
        "interrupted": interrupted(rank),
        "MLP": Problem(Minimize(E[(csl.MLP([4])(x) - y) ** 2]))
        .solve(table(), backend=Torch(epochs=30))
        .value,
        "judged": judged_rows(),
        "overflow": overflowed(rank),
        "network": own_loop(rank, "network"),
        **{wrapping: own_loop(rank, wrapping, 40) for wrapping in ("bare", "whole", "plain wrapper")},
        "BatchNorm": own_loop(rank, steps=20, middle=[nn.BatchNorm1d(4)]),
        "refusals": [
            refusal(lambda: solved(rank, own_table)),
            refusal(lambda: Lagrangian(problem(csl.Linear()), own_table)(own_table)),
            refusal(lambda: Lagrangian(problem(csl.Model(DistributedDataParallel(network(0)))), table())),
        ],
    }
    distributed.destroy_process_group()
    return found


def under_torchrun(rank, _):
    return solved(rank), distributed.get_world_size()


def launch(commands, folder):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["PYTHONPATH"] = str(Path(csl.__file__).parent.parent)
    children = [
        subprocess.Popen([sys.executable, *each], env=environment | extra) for each, extra in commands
    ]
    try:
        assert [child.wait(240) for child in children] == [0] * len(children)
    finally:
        for child in children:
            child.terminate()
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(2)]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    return launch([([__file__, "in_a_group", folder], {"RANK": str(rank)}) for rank in range(2)], folder)


@pytest.fixture(scope="module")
def alone():
    return solved(0)


def assert_near(found, expected):
    assert found[:2] == ("feasible", pytest.approx(expected[1], rel=0.02))
    assert found[2]["rare"] == pytest.approx(expected[2]["rare"], rel=0.2)


def test_solve_agrees_across_processes_and_with_one(ranks, alone):
    assert ranks[0]["solve"] == ranks[1]["solve"] and ranks[0]["MLP"] == ranks[1]["MLP"]
    assert_near(ranks[0]["solve"], alone)
    assert alone[1] == pytest.approx(problem(csl.Linear()).solve(table()).value, rel=0.02)
    assert alone[2]["rare"] > 0.01


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_solve_with_a_group_that_one_process_never_sees(ranks):
    """A group of one row, in a table that is one batch, falls to the same process at every step."""
    expected = problem(csl.Linear()).solve(table(1))
    assert expected.multipliers["groups"]["rare"] > 0
    assert ranks[0]["one rare row"] == ranks[1]["one rare row"]
    assert ranks[0]["one rare row"][:2] == ("feasible", pytest.approx(expected.value, rel=0.02))


@pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
def test_the_processes_share_the_judging(ranks):
    """Alone, a solve judges 320 rows at its start and at its end, and a loop's solution judges them once."""
    in_solve, in_loop, value = judged_rows()
    assert [each["judged"] for each in ranks] == [(in_solve - 320, in_loop - 160, pytest.approx(value))] * 2


def test_one_process_stops_both_and_both_resume(ranks):
    (resumed, whole), other = ranks[0]["resumed"], ranks[1]["resumed"]
    assert resumed == whole == other[0]


@pytest.mark.parametrize("wrapping", ["network", "bare", "whole", "plain wrapper"])
def test_unequal_shards_train_as_their_union_does(ranks, alone, wrapping):
    """A mean of the processes' means would weigh the rare group twice as much."""
    (state, outcome), (other_state, other_outcome) = (each[wrapping] for each in ranks)
    torch.testing.assert_close(state, other_state, rtol=0, atol=0)
    assert outcome == other_outcome
    with warnings.catch_warnings(action="ignore", category=csl.CslWarning):
        expected, _ = own_loop(None, steps=STEPS if wrapping == "network" else 40)
    torch.testing.assert_close(state, expected, rtol=1e-6, atol=1e-8)
    if wrapping == "network":
        assert_near(outcome, alone)


def test_ctrl_c_in_one_process_stops_both(ranks):
    assert ranks[0]["interrupted"] == ranks[1]["interrupted"]
    assert ranks[0]["interrupted"][0] < 50


def test_an_overflow_in_one_process_holds_the_multipliers_of_both(ranks):
    first, second, skipped, last = found = ranks[0]["overflow"]
    assert first != second == skipped != last
    assert found == ranks[1]["overflow"]


def test_running_statistics_agree_too(ranks):
    torch.testing.assert_close(ranks[0]["BatchNorm"][0], ranks[1]["BatchNorm"][0], rtol=0, atol=0)


def test_every_process_refuses_a_faulty_setup(ranks):
    for each in ranks:
        solve, lagrangian, wrapped = each["refusals"]
        assert "Process 1 has another table" in solve
        assert "Process 1 has another table" in lagrangian
        assert "modules={f: wrapped}" in wrapped


def test_solve_joins_a_torchrun_job_by_itself(ranks, tmp_path):
    options = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    found = launch(
        [(["-m", "torch.distributed.run", *options, __file__, "under_torchrun", tmp_path], {})], tmp_path
    )
    assert found == [(ranks[0]["solve"], 2)] * 2


if __name__ == "__main__":
    warnings.simplefilter("ignore", csl.CslWarning)
    own_rank, own_folder = int(os.environ["RANK"]), Path(sys.argv[2])
    (own_folder / str(own_rank)).write_bytes(pickle.dumps(globals()[sys.argv[1]](own_rank, own_folder)))

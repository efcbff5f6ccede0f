"""distilgpt2 with LoRA under a limit on its KL divergence from the start, beside a hand-written loop.

Each contender has a process of its own, whose peak resident memory is the figure. Loading the model is not timed.
"""

import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import cslmodel as csl

from .table import Check, Row, within
from .timing import Stopwatch, Timed

MODEL = "distilbert/distilgpt2"
ROWS, TOKENS, BATCH, EPOCHS, LR, LIMIT = 128, 16, 8, 3, 3e-3, 0.1
_PHRASES = (
    ("The committee", "Our auditor", "The night shift", "A supplier"),
    ("approved", "rejected", "postponed", "reopened"),
    ("the invoice", "the repair", "the contract", "the claim"),
    ("on Monday", "after lunch", "without comment", "by telephone"),
    (
        "and filed a short note about it with the office in Leeds.",
        "but told nobody else about it until the end of May.",
    ),
)


@dataclass(frozen=True)
class Result:
    seconds: float
    peak: int
    #: On all the rows, by `_measured`.
    loss: float
    kl: float
    status: str = ""
    file_size: int = 0
    is_same_when_loaded: bool = False


def beside_a_loop(watch: Stopwatch) -> Iterator[Row]:
    ours, theirs = (_apart(each, watch.clock) for each in (_by_cslmodel, _by_hand))
    work, peer = "distilgpt2, LoRA, KL limit", "a hand-written loop"
    check = Check(
        ours.status == "feasible" and ours.kl <= LIMIT * (1 + 1e-4),
        f"loss {ours.loss:.3f} and {theirs.loss:.3f}; KL {ours.kl:.3f} and {theirs.kl:.3f}, of {LIMIT}",
    )
    yield within(work, Timed("ours", ours.seconds, None), Timed(peer, theirs.seconds, None), check, times=1.5)
    ratio = ours.peak / theirs.peak
    sizes = f"{ours.peak / 1e6:,.0f} MB", f"{theirs.peak / 1e6:,.0f} MB, {peer}"
    yield Row(
        f"{work}: peak memory",
        *sizes,
        f"{ratio:.2f} x the memory",
        check,
        "<= 1.5 x the memory",
        ratio <= 1.5,
    )
    check = Check(ours.is_same_when_loaded, "loaded onto a new copy of the base, it gives the same losses")
    size = ours.file_size / 1e6
    yield Row(f"{work}: file without frozen weights", f"{size:.2f} MB", "", "", check, "< 5 MB", size < 5)


def _apart(contender: Callable[..., Result], clock: Callable[[], float]) -> Result:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(contender, clock).result()


def _network(seed: int = 0) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    base = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False)
    return get_peft_model(base, LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)).train()


def _sentences() -> torch.Tensor:
    from transformers import AutoTokenizer

    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(each) for each in _PHRASES) for _ in range(ROWS)]
    return torch.tensor(
        AutoTokenizer.from_pretrained(MODEL)(texts, max_length=TOKENS, truncation=True).input_ids
    )


def _losses(network: Any, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    training = network.training
    with torch.no_grad(), network.disable_adapter():
        start = network.eval()(ids).logits.log_softmax(-1)
    now = network.train(training)(ids).logits.log_softmax(-1)
    loss = functional.nll_loss(now[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    return loss, (now.exp() * (now - start)).sum(-1).mean()


@torch.no_grad()
def _measured(network: Any, ids: torch.Tensor) -> list[float]:
    return torch.tensor([_losses(network.eval(), each) for each in ids.split(BATCH)]).mean(0).tolist()


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _by_hand(clock: Callable[[], float]) -> Result:
    network, ids, multiplier = _network(), _sentences(), 1.0
    began = clock()
    optimizer = torch.optim.Adam([each for each in network.parameters() if each.requires_grad], LR)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * ROWS // BATCH)
    for _ in range(EPOCHS):
        for batch in ids[torch.randperm(ROWS)].split(BATCH):
            loss, kl = _losses(network, batch)
            optimizer.zero_grad()
            (loss + multiplier * kl).backward()
            optimizer.step()
            schedule.step()
            multiplier = max(0.0, multiplier + 0.2 * (kl.item() / LIMIT - 1))
    figures = _measured(network, ids)
    return Result(clock() - began, _peak(), *figures)


def _by_cslmodel(clock: Callable[[], float]) -> Result:
    warnings.simplefilter("ignore", csl.CslWarning)
    network, ids, D = _network(), _sentences(), csl.Distribution(independent=True)
    began = clock()
    now = csl.Model(network)(D["ids"])
    start = csl.Model(network, name="start", trainable=False)(D["ids"])
    loss = csl.mean(csl.cross_entropy(now[:-1], D["ids"][1:]))
    problem = csl.Problem(
        csl.Minimize(csl.E[loss]), [csl.E[csl.mean(csl.kl_logits(now, start))] <= LIMIT], predict=loss
    )
    solution = problem.solve({"ids": ids}, backend=csl.backends.Torch(epochs=EPOCHS, batch_size=BATCH, lr=LR))
    seconds, peak = clock() - began, _peak()
    with tempfile.TemporaryDirectory() as folder:
        solution.save(path := Path(folder) / "model.csl", frozen_weights=False)
        size, loaded = (
            path.stat().st_size,
            csl.load(path, modules=dict.fromkeys(["model", "start"], _network(1))),
        )
    is_same = np.array_equal(*(each.predict({"ids": ids[:BATCH]}) for each in (solution, loaded)))
    return Result(seconds, peak, *_measured(solution.module("model"), ids), solution.status, size, is_same)

"""The torch backend from start to end: train, watch, save, and finish."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm.auto import tqdm

from cslmodel._compiler.judging import judge
from cslmodel._compiler.program import Program
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._models.torch_modules import from_modules
from cslmodel.backends._interface import Outcome, Run, asks_to_stop

from . import defaults
from .checkpoint import Checkpoint
from .interrupts import Interrupts
from .processes import Processes
from .randomness import private_randomness, reseed
from .restore.finishing import STOPPED_EARLY, finish, multipliers
from .samplers import carried
from .training import Training

if TYPE_CHECKING:
    from . import Torch

_RECORDS = 100  # in a history: enough for a plot
#: In steps. A record waits for the device, and a request to stop waits for a record.
_SHORTEST_ROUND, _LONGEST_ROUND = 10, 200
#: If a row were as likely to have got worse as better, all of these samples would improve one time in a thousand.
_SAMPLES, _SAMPLE_ROWS = 10, 2
_KEPT_START = (
    "Training found no feasible model better than the one that it started from, which is returned as it was."
)


def solve(program: Program, options: Torch, run: Run) -> Outcome:
    Processes.join(cuda=defaults.device(options.device).type == "cuda")
    device = defaults.device(options.device)
    with private_randomness(run.seed, device), torch.inference_mode(False), torch.enable_grad():
        training = Training(program, options, run, device)
        program = training.program
        checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint, training)
        history = checkpoint.resume() if checkpoint else []
        interrupts, interrupted = Interrupts(training.processes), False
        try:
            with interrupts.deferred():
                while not (stopped := _train(training, history, checkpoint, interrupts)):
                    ending = finish(training)
                    # The limits come before the validation slice.
                    if ending.settled or not (training.stopping and training.stopping.retry()):
                        break
                interrupts.check()
        except KeyboardInterrupt:
            stopped = interrupted = True
        stepper, last = training.stepper, None
        prices = multipliers(stepper)
        if training.draws:
            reseed(device, run.seed)  # so that every process judges the same rows
            last = training.draws.last()
            prices = carried(prices, program, last)
        outcome = Outcome(
            from_modules(training.models, program.binding.parameters),
            prices,
            stepper.prices_by_row(),
            history=history,
            tol=stepper.tol,
            notes=[f"Training was stopped after {stepper.done:,} of {stepper.schedule.steps:,} steps."]
            * stopped,
            reasons=[STOPPED_EARLY] if stopped else ending.reasons,
            stopped=stopped,
            interrupted=interrupted,
            program=last,
        )
        # Against a sampler or an adversary, the two objectives would be those of different problems.
        if stopped or training.draws or program.adversaries:
            return outcome
        if _start_is_better(training, outcome):
            return replace(outcome, parameters=program.binding.parameters, notes=[_KEPT_START])
        return outcome


def _start_is_better(training: Training, outcome: Outcome) -> bool:
    """The processes judge together, which leaves each with the passes that the status needs."""
    program, agreed = training.program, training.processes.by_first
    judged = partial(judge, program, tol=outcome.tol, seed=training.run.seed, final=True)
    end = judged(outcome.parameters)
    if training.plan.is_costly and agreed(lambda: end.feasible and _has_clearly_improved(program, outcome)):
        return False
    start = judged(program.binding.parameters)
    is_rival = start.feasible and math.isfinite(start.objective)
    return agreed(lambda: is_rival and not (end.feasible and end.objective <= start.objective))


def _has_clearly_improved(program: Program, outcome: Outcome) -> bool:
    """Whether the objective has fallen on each of several small samples, which saves a large module a whole pass."""
    binding, rng = program.binding, np.random.default_rng(0)
    for _ in range(_SAMPLES):
        sample = binding.on({
            name: table.take(rng.integers(len(table), size=_SAMPLE_ROWS)) for name, table in binding.tables.items()
        })  # fmt: skip
        start, end = (
            Evaluator(sample, each).values([program.statement.objective])[0].item()
            for each in (binding.parameters, outcome.parameters)
        )
        if not (end > start if program.statement.maximize else end < start):
            return False
    return True


def _train(
    training: Training, history: list[dict[str, Any]], checkpoint: Checkpoint | None, interrupts: Interrupts
) -> bool:
    """Step to the end, in rounds that each add an entry to the history. Returns whether the callback stopped it."""
    stepper, run, processes, steps = training.stepper, training.run, training.processes, training.length.steps
    stride = min(max(math.ceil(steps / _RECORDS), min(steps, _SHORTEST_ROUND)), _LONGEST_ROUND)
    stride += -stride % stepper.schedule.span(steps)  # so that a checkpoint leaves no step unanswered
    # With verbose=None, tqdm draws only on a terminal or in a notebook.
    hidden = True if processes.rank else None if run.verbose is None else not run.verbose
    with tqdm(total=steps, initial=stepper.done, disable=hidden, leave=bool(run.verbose), unit="step") as bar:
        while training.remaining:
            reseed(training.device, run.seed, stepper.done, processes.rank)
            for _ in range(stride):
                if training.stopping:
                    training.stopping.check()
                if training.remaining:
                    training.step()
                    bar.total = stepper.schedule.steps
                    bar.update()
            training.synchronise()
            history.append(entry := training.record())
            if not bar.disable:
                least = {"slack": min(entry["slack"].values())} if entry["slack"] else {}
                bar.set_postfix({"objective": entry["objective"], **least}, refresh=False)
            stop = run.callback is not None and any(processes.gather(asks_to_stop(run.callback(entry))))
            if checkpoint:
                checkpoint.write(history, now=stop or not training.remaining)
            interrupts.check()
            if stop:
                return True
    return False

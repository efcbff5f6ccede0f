"""The choices that `solve` makes where the user made none."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import find
from cslmodel._models.torch_modules import Holder
from cslmodel.backends._interface import Run

from .batches.plan import Plan, is_shallow
from .initialisation import output_layer
from .pretrained import Pretrained
from .step.primal import USUAL_SIZE, StepSize, Unit
from .step.schedule import USUAL_STEPS, WIDEST, Schedule

if TYPE_CHECKING:
    from . import Torch

LR = 3e-3  # of a small network on standardised data
_LAYER_SHARE = 0.06  # of a layer's first weights: wide layers start with small ones, and need steps to match
_LINEAR_LR = 0.03  # a linear model has further to go
_PLAYER_LR = 0.005  # of a linear model that an adversary must outpace
#: The least and the greatest step, as shares of the entries' size, for the tensors that set the scale of an output.
_VARIABLE_SHARES, _LINEAR_SHARES, _HEAD_SHARES = (0.02, 0.02), (0.03, 0.03), (0.01, 0.1)
_BESIDE_PRETRAINED = 1e-3  # the greatest rate of a new head or adapter, whose noise reaches the trained parts
_WARM_UP = (
    32  # steps, or a tenth of the run: Adam's first steps move every weight fully, however noisy its gradient
)
_EPOCHS, _MOST_STEPS, _DRAWS = 20, 10 * USUAL_STEPS, 1000
#: A linear model's step costs little more on a larger batch, and a network's small table needs the noise of ten.
_LINEAR_BATCH, _LARGEST_BATCH, _SMALLEST_BATCH, _BATCHES = 512, 256, 64, 10
_BULK = 1 << 25  # scores in a batch: a loss and its gradient then take about a GiB in float32
_WIDE_GROUP = 250  # rows: a group with no more gets the widest surrogate


@dataclass(frozen=True)
class Length:
    steps: int
    batch_size: int
    #: Every step sees every row.
    whole: bool


def length(plan: Plan, options: Torch, run: Run) -> Length:
    program = plan.program
    tables = [len(program.binding.tables[name]) for name in plan.averages if name not in run.samplers]
    rows = max(tables, default=1)
    usual = min(max(rows // _BATCHES, _SMALLEST_BATCH), _LARGEST_BATCH)
    usual = _LINEAR_BATCH if is_shallow(program) else usual if rows > _LARGEST_BATCH else _LARGEST_BATCH
    batch_size = (options.batch_size or min(usual, max(_BULK // max(plan.bulk, 1), 1))) * (
        options.accumulate or 1
    )
    batches = 1 if run.samplers else math.ceil(rows / batch_size)
    if options.epochs:
        steps = options.epochs * batches
    elif run.steps:
        steps = run.steps
    elif run.samplers:
        steps = _DRAWS
    else:
        roots = program.statement.roots
        costly = any(owner.user_code and owner.trainable for owner in owners(roots))
        fewest = USUAL_STEPS // (
            2 if (costly or find(roots, ops.WorstCase)) and not program.adversaries else 1
        )
        steps = max(min(_EPOCHS * batches, _MOST_STEPS), fewest, batches) // (2 if run.warm else 1)
    return Length(steps, batch_size, rows <= batch_size and not run.samplers and not plan.random)


def rows_in_a_pass(plan: Plan, length: Length, options: Torch) -> int | None:
    """The most rows that a module gets at once, where its memory may be what decided the size of a batch."""
    is_bound = options.accumulate or (plan.calls_modules and (options.batch_size or plan.bulk))
    return length.batch_size // (options.accumulate or 1) if is_bound else None


def stops_early(program: Program, modules: Mapping[str, nn.Module], options: Torch, run: Run) -> bool:
    """Whether the data decide the length. A last layer alone has an optimum to reach, and a game has no loss."""
    layers = (
        sum(any(each.requires_grad for each in part.parameters(recurse=False)) for part in module.modules())
        for module in modules.values()
    )
    return max(layers) > 1 and not (options.epochs or run.steps or run.samplers or program.adversaries)


def schedule(program: Program, length: Length, options: Torch, run: Run, *, fine_tunes: bool) -> Schedule:
    noisy = not (length.whole or run.samplers or program.adversaries)
    # A narrow surrogate is nearer the true rate, but needs rows of every group within its width.
    fewest = min((each.counts.min() for each in program.averages if each.value.stepped), default=1)
    width = WIDEST * min(max(math.sqrt(_WIDE_GROUP / max(fewest, 1)), 0.5), 1)
    warm_up = min(_WARM_UP, length.steps // 10) if fine_tunes else 0
    return Schedule(length.steps, options.dual_lr, noisy, width, warm_up)


def device(wanted: object) -> torch.device:
    """The device asked for; or CUDA where there is one, and the CPU otherwise."""
    if wanted is None:
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(wanted)  # type: ignore[call-overload]
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise BackendError(
            f"The device {wanted!r} is not one that solve can use. Choose 'cpu', 'cuda' or 'cuda:1'."
        )
    if chosen.type == "cpu":
        return torch.device("cpu")
    if (chosen.index or 0) >= torch.cuda.device_count():
        raise BackendError(
            f"The device {wanted!r} is not available: torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use device='cpu', or install a build of torch with CUDA."
        )
    return torch.device("cuda", torch.cuda.current_device() if chosen.index is None else chosen.index)


def step_sizes(
    program: Program,
    modules: Mapping[str, nn.Module],
    run: Run,
    units: Mapping[Tensor, Unit],
    policies: Collection[str],
    trained: Mapping[str, Pretrained],
) -> dict[Tensor, StepSize]:
    """A step size for each tensor."""
    found: dict[Tensor, StepSize] = {}
    adversaries = {name for each in program.adversaries for name in each.names}
    for name, module in modules.items():
        # Steps that grow with the scores would make a policy greedy before the multipliers have had their say.
        policy = name in policies
        head = output_layer(module)
        own = set(head.parameters(recurse=False)) if head else set()
        tensors = [each for each in module.parameters() if each.requires_grad]
        for tensor in tensors:
            unit = units.get(tensor, Unit())
            step = StepSize(tensor, _network_lr(tensor / unit.size))
            if program.adversaries and own.issuperset(tensors):
                # An adversary often settles at 0, so its steps must not shrink with its size, and it must outpace
                # the player. Its intercept often cancels, and steps that grew on rounding errors would overflow.
                lr = _LINEAR_LR if name in adversaries else _PLAYER_LR
                idle = name in adversaries and tensor is getattr(head, "bias", None)
                step = StepSize(tensor, lr, (0 if idle else lr, math.inf))
            elif isinstance(module, Holder):
                step = StepSize(tensor, LR, _VARIABLE_SHARES)
            elif own.issuperset(tensors):
                step = replace(step, lr=_LINEAR_LR, shares=(0, math.inf) if policy else _LINEAR_SHARES)
            elif program.adversaries:
                step = replace(step, lr=step.lr * (1 if name in adversaries else 1 / 3))
            elif tensor in own and not policy:
                step = replace(step, lr=LR, shares=_HEAD_SHARES)
            if name in trained and tensor in trained[name].tensors and not own.issuperset(tensors):
                step = StepSize(tensor, trained[name].lr)
            elif name in trained and tensor not in own:
                step = replace(step, lr=min(step.lr, _BESIDE_PRETRAINED))
            if unit.idle:
                # Its gradient is only rounding error, on which steps that grow would overflow.
                step = replace(step, lr=LR, shares=(0, math.inf))
            found[tensor] = replace(step, unit=unit, guess=0.0 if run.warm else USUAL_SIZE)
    return found


def optimizer_lr(trained: Mapping[str, Pretrained]) -> float:
    """The one rate that the user's optimizer gets."""
    return min((each.lr if each.tensors else _BESIDE_PRETRAINED for each in trained.values()), default=LR)


def _network_lr(tensor: Tensor) -> float:
    size = float(tensor.detach().float().square().mean().sqrt()) if tensor.ndim > 1 else 0
    return min(max(_LAYER_SHARE * size, LR / 10), LR) if size else LR

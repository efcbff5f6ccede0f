"""The choices that `solve` makes where the user made none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cslmodel._atoms import Exp
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError
from cslmodel._language import ops
from cslmodel._language.models import Model, owners
from cslmodel._language.nodes import find
from cslmodel._models.torch_modules import Holder
from cslmodel.backends._interface import Run
from cslmodel.backends._options import Torch

from .batches.plan import Plan, is_shallow
from .initialisation import output_layer
from .step.primal import USUAL_SIZE, Pace, Unit
from .step.schedule import USUAL_STEPS, WIDEST, Schedule

LR = 3e-3
_EPOCHS = 20
_DRAWS = 1000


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
    # A linear model's step costs little more on a larger batch, and a network's small table needs its noise.
    usual = 512 if is_shallow(program) else 256 if rows <= 256 else min(max(rows // 10, 64), 256)
    batch_size = options.batch_size or usual
    batches = 1 if run.samplers else math.ceil(rows / batch_size)
    if options.epochs:
        steps = options.epochs * batches
    elif run.samplers:
        steps = _DRAWS
    else:
        roots = program.statement.roots
        costly = any(isinstance(owner, Model) and owner.trainable for owner in owners(roots))
        fewest = USUAL_STEPS // (
            2 if (costly or find(roots, ops.WorstCase)) and not program.adversaries else 1
        )
        steps = max(min(_EPOCHS * batches, 10 * USUAL_STEPS), fewest, batches) // (2 if run.warm else 1)
    return Length(steps, batch_size, rows <= batch_size and not run.samplers and not plan.random)


def schedule(program: Program, length: Length, options: Torch, run: Run) -> Schedule:
    # A dual step costs as much as a small network's own, and on noisy batches it is smoothed over ten steps anyway.
    patient = not (length.whole or run.samplers or program.adversaries)
    span = next((each for each in (8, 4, 2) if patient and length.steps >= 320 * each), 1)
    # A narrow surrogate is nearer the true rate, but needs rows of every group within its width.
    fewest = min((each.counts.min() for each in program.averages if each.value.stepped), default=1)
    width = WIDEST * min(max(math.sqrt(250 / max(fewest, 1)), 0.5), 1)
    return Schedule(length.steps, options.dual_lr, span, width)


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


def paces(
    program: Program, modules: Mapping[str, nn.Module], run: Run, units: Mapping[Tensor, Unit]
) -> dict[Tensor, Pace]:
    """A step size for each tensor."""
    found: dict[Tensor, Pace] = {}
    adversaries = {name for each in program.adversaries for name in each.names}
    # Steps that grow with the scores would make a policy greedy before the multipliers have had their say.
    policy = bool(run.samplers) and any(each.trainable for each in find(program.statement.roots, Exp))
    for name, module in modules.items():
        head = output_layer(module)
        own = set(head.parameters(recurse=False)) if head else set()
        tensors = [each for each in module.parameters() if each.requires_grad]
        for tensor in tensors:
            unit = units.get(tensor, Unit())
            pace = Pace(tensor, _network_lr(tensor / unit.size), growth=1.25 if tensor.ndim == 1 else 1.1)
            if program.adversaries and own.issuperset(tensors):
                # An adversary often settles at 0, so its steps must not shrink with its size, and it must outpace
                # the player. Its intercept often cancels, and steps that grew on rounding errors would overflow.
                lr = 0.03 if name in adversaries else 0.005
                idle = name in adversaries and tensor is getattr(head, "bias", None)
                pace = Pace(tensor, lr, (0 if idle else lr, math.inf))
            elif isinstance(module, Holder):
                pace = Pace(tensor, LR, (0.02, 0.02))
            elif own.issuperset(tensors):
                pace = replace(pace, lr=0.03, shares=(0, math.inf) if policy else (0.03, 0.03))
            elif program.adversaries:
                pace = replace(pace, lr=pace.lr * (1 if name in adversaries else 1 / 3))
            elif tensor in own and not policy:
                pace = replace(pace, lr=LR, shares=(0.01, 0.1))
            if unit.idle:
                # Its gradient is only rounding error, on which steps that grow would overflow.
                pace = replace(pace, lr=LR, shares=(0, math.inf))
            found[tensor] = replace(pace, unit=unit, guess=0.0 if run.warm else USUAL_SIZE)
    return found


def _network_lr(tensor: Tensor) -> float:
    """Wide layers start with small weights, and need steps to match."""
    size = float(tensor.detach().float().square().mean().sqrt()) if tensor.ndim > 1 else 0
    return min(max(0.06 * size, LR / 10), LR) if size else LR

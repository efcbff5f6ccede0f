"""One run of primal-dual steps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError
from cslmodel._language.models import differentiable
from cslmodel._language.printing.text import describe
from cslmodel._models.parameters import placed
from cslmodel._models.torch_modules import Holder, to_module
from cslmodel.backends._interface import Run

from . import defaults
from .batches.feed import Feed
from .batches.plan import Plan, working_dtype
from .batches.rows import Batch, Source, in_parts
from .batches.slicing import validation_rows
from .identity import require_agreement, signature
from .initialisation import measure_units
from .pretrained import pretrained
from .processes import Processes
from .samplers import Draws
from .state import TINY, State
from .step.closed_form import MOST_ROWS, ClosedForms
from .step.precision import Precision
from .step.primal import GAME_MOMENTUM, MOMENTUM, Adam, StepSize, Unit, UserOptimizer, flat
from .step.stepper import MEMORY, TOLERANCE, Stepper, tensors_of
from .stopping import EarlyStopping

if TYPE_CHECKING:
    from . import Torch

_NUDGE = (0.005, 0.015)  # a few steps long, and unequal, to part symmetric entries
_GRACE = 16  # steps in which an average may be NaN, in case training finds its way back


class Training(State):
    """Copies of the models, with everything that steps them. Its `state_dict` is the whole state of the run."""

    def __init__(self, program: Program, options: Torch, run: Run, device: torch.device) -> None:
        super().__init__()
        self.program, self.run, self.device, self._options = program, run, device, options
        self.processes = Processes.current()
        self.plan = plan = Plan(program, working_dtype(program, handed_out=bool(run.samplers)))
        self.length = length = defaults.length(plan, options, run)
        most = defaults.rows_in_a_pass(plan, length, options)
        #: Rows in a pass that takes no step.
        self.chunk = most or length.batch_size * (8 if plan.dtype == torch.float64 else 4)
        #: Rows in a pass of this process in a step. Rare groups add rows to a batch, which then takes several.
        self._most = most and math.ceil(most / self.processes.size)
        self.precision = Precision(options.precision, device)
        self.program = program = _placed(program, device, most, self.processes, options.workers or 0)
        self.plan = plan = Plan(program, plan.dtype)
        self.models = copies(program, plan.dtype, device)
        self.registered = nn.ModuleList(self.models.values())
        self.tensors = tensors_of(self.models)
        if not self.tensors:
            raise BackendError(
                "No parameter of the models has requires_grad=True, so there is nothing to train."
            )
        if self.processes.size > 1:
            require_agreement(self.signature(), self.processes)
        # The user's own module is read, since the copy may hold a warm start.
        self._pretrained = {
            name: found
            for name, owner in differentiable(program.statement.roots).items()
            if owner.trainable
            and owner.module is not None
            and (found := pretrained(owner.module, self.models[name]))
        }
        self.stepper = Stepper(
            plan,
            defaults.schedule(program, length, options, run, fine_tunes=bool(self._pretrained)),
            tol=options.tol or TOLERANCE,
            memory=1.0 if length.whole else MEMORY,
            seed=run.seed,
        ).to(device)
        fixed = [name for name in plan.averages if name not in run.samplers]
        self.sources = {name: Source(plan, program.binding, name, device) for name in fixed}
        self._feeds = {
            name: Feed(
                source,
                name,
                length.batch_size,
                run.seed,
                partial(self._prices, name) if plan.per_row[name] else None,
            )
            for name, source in self.sources.items()
        }
        self.feeds = nn.ModuleList(self._feeds.values())
        self.draws = Draws(self.stepper, run, self.models) if run.samplers else None
        self.optimizer = self._optimizer(options)
        self.closed_forms = self._closed_forms()
        self.synchronise()
        self.stopping = self._stopping() if defaults.stops_early(program, self.models, options, run) else None

    @property
    def remaining(self) -> int:
        """The steps to go, as things stand."""
        return (self.stepper.schedule.steps or 0) - self.stepper.done

    def batch(self, step: int) -> Batch:
        batch = {name: feed.rows(step, self.processes) for name, feed in self._feeds.items()}
        return batch | self.draws.rows(step) if self.draws else batch

    def parts(self, step: int) -> list[Batch]:
        return in_parts(self.batch(step), self._most)

    def gradient(self, parts: Sequence[Batch], tensors: Sequence[Tensor], **options: Any) -> Tensor:
        """The Lagrangian's gradient on a batch, from all processes. The options are those of `Stepper.loss`."""
        loss = partial(self.stepper.loss, modules=self.models, **options)
        return self._mean(parts, lambda part: self.precision.gradient(partial(loss, part), tensors))

    def step(self) -> None:
        stepper, schedule, done = self.stepper, self.stepper.schedule, self.stepper.done
        parts = self.parts(done)
        stepper.begin(parts[0], self.models, start=self.run.duals)
        if closed := self.closed_forms:
            gradient = self._mean(parts, lambda part: stepper.gradient(part, self.models, closed))
        else:
            gradient = self.gradient(parts, self.tensors)
        self.optimizer.step(gradient, done - schedule.start, schedule.primal(done))
        stepper.step(self.models)

    def record(self) -> dict[str, Any]:
        """An entry of the history, from the running estimates. It waits for the device."""
        self._check_finite()
        stepper, mean = self.stepper, self.stepper.estimator.mean
        rows, multipliers = stepper.rows(mean).cpu().numpy(), stepper.multipliers.settled.cpu().numpy()
        entry = self.program.record(stepper.done, float(stepper.objective(mean)), rows, multipliers)
        for each, row_multipliers in zip(self.program.per_row, stepper.row_multipliers, strict=True):
            entry["slack"][each.name] = -float(row_multipliers.worst)
            entry["multipliers"][each.name] = float(row_multipliers.value.sum())
        return entry

    def signature(self) -> dict[str, str]:
        return signature(
            self.program,
            sampled=self.run.samplers,
            model=[tuple(each.shape) for each in self.tensors],
            seed=self.run.seed,
            number_of_epochs_or_batch_size=self.length,
            optimizer=getattr(self._options.optimizer, "__name__", None),
            learning_rate=(self._options.lr, self._options.dual_lr),
            tol=self._options.tol,
            **({"precision": self._options.precision} if self._options.precision else {}),
        )

    def synchronise(self) -> None:
        """Give every process the first one's weights, and the mean of their running statistics."""
        for tensor in self.tensors:
            self.processes.share(tensor)
        for buffer in self.registered.buffers() if self.processes.size > 1 else ():
            if buffer.is_floating_point():
                self.processes.mean(buffer)

    def _mean(self, parts: Sequence[Batch], gradient: Callable[[Batch], Tensor]) -> Tensor:
        total = reduce(operator.add, map(gradient, parts))
        return self.processes.mean(total if len(parts) == 1 else total / len(parts))

    def _closed_forms(self) -> ClosedForms | None:
        """None where autograd takes the whole step: NumPy would wait for a device, and needs tables that stay."""
        rows = min(self.length.batch_size, max((each.length for each in self.sources.values()), default=0))
        is_plain = self.device.type == "cpu" and not self._options.precision and rows <= MOST_ROWS
        if not is_plain or self.draws or self.program.adversaries:
            return None
        # The user's optimizer may give a parameter new memory.
        modules = self.models if isinstance(self.optimizer, Adam) else {}
        found = ClosedForms(
            self.plan, self.sources, self.stepper.estimator.constants(), self.tensors, modules
        )
        return found if found.formulas else None

    def _stopping(self) -> EarlyStopping | None:
        slices = {
            name: validation_rows(self.program, name, source.groupings, self.run.seed)
            for name, source in self.sources.items()
        }
        if not any(each.any() for each in slices.values()):
            return None
        return EarlyStopping(self.stepper, self.models, self._feeds, slices, self.chunk)

    def _prices(self, name: str) -> Array:
        pairs = zip(self.program.per_row, self.stepper.row_multipliers, strict=True)
        values = [multipliers.value for each, multipliers in pairs if each.distribution == name]
        return torch.stack([each / each.sum().clamp(min=TINY) for each in values]).sum(0).cpu().numpy()

    def _optimizer(self, options: Torch) -> Adam | UserOptimizer:
        if options.optimizer is not None:
            lr = options.lr or defaults.optimizer_lr(self._pretrained)
            return UserOptimizer(self.tensors, partial(options.optimizer, lr=lr))
        if not self.run.warm:
            self._nudge_variables()
        policies = self.draws.policies if self.draws else ()
        step_sizes = defaults.step_sizes(
            self.program, self.models, self.run, self._units(), policies, self._pretrained
        )
        chosen = [
            StepSize(t, options.lr, unit=step_sizes[t].unit) if options.lr else step_sizes[t]
            for t in self.tensors
        ]
        return Adam(chosen, GAME_MOMENTUM if self.program.adversaries else MOMENTUM)

    def _nudge_variables(self) -> None:
        """Move the variables off 0, where log and sqrt have no slope and a product has a saddle."""
        rng = np.random.default_rng(self.run.seed)
        for module in self.models.values():
            if isinstance(module, Holder):
                module.value.detach().add_(
                    torch.as_tensor(rng.uniform(*_NUDGE, module.value.shape)).to(self.device)
                    * (module.value == 0)
                )

    def _units(self) -> Mapping[Tensor, Unit]:
        if self.draws or self.program.adversaries:
            return {}
        whole = {name: feed.rows(0, Processes()) for name, feed in self._feeds.items()}
        batch = in_parts(whole, self._most)[0]
        return measure_units(
            self.stepper, batch, self.models, move=not self.run.warm, trained=self._pretrained
        )

    def _check_finite(self) -> None:
        finite = self.stepper.estimator.finite.cpu().numpy()
        # The log of a negative number has a finite slope, so the weights alone would not show it.
        lost = any(self.stepper.done - finite[each.span].min() > _GRACE for each in self.program.averages)
        if flat(self.tensors).isfinite().all() and finite.min(initial=math.inf) > 0 and not lost:
            return
        culprits = [b.node for b in self.program.blocks if finite[b.span].min() == finite.min()]
        culprits = culprits or [each.value for each in self.program.per_row]
        more = (
            ", or its gradient,"
            if len(culprits) == 1
            else f", another of {len(culprits)} parts, or a gradient"
        )
        step = int(finite.min(initial=self.stepper.done)) + 1
        raise BackendError(
            f"{describe(culprits[0])}{more} turned NaN or infinite by step {step}. "
            "Keep the arguments of log, sqrt, ** and / inside their domains, as in log(e + 1e-9); "
            "if it overflowed, lower lr or scale the inputs."
        )


def _placed(
    program: Program, device: torch.device, rows: int | None, processes: Processes, workers: int
) -> Program:
    """The program with users' modules where training runs, and with its passes over the tables shared out."""
    parameters = placed(program.binding.parameters, device, rows)
    return replace(
        program, binding=replace(program.binding, parameters=parameters, team=processes.team(workers))
    )


def copies(program: Program, dtype: torch.dtype, device: torch.device) -> dict[str, nn.Module]:
    """A module for each model and variable, ready to train."""
    found = {}
    for name, owner in differentiable(program.statement.roots).items():
        module = found[name] = to_module(program.binding.parameters[name], dtype, device).train()
        if not owner.trainable:
            module.eval().requires_grad_(False)
        elif owner.module is not None and owner.module.training:
            # Parts that the user put in evaluation mode, such as a frozen BatchNorm, stay so.
            for part, original in zip(module.modules(), owner.module.modules(), strict=False):
                part.training = original.training
    return found

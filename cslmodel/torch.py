"""Constrained learning inside your own training loop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle, unserializable_hook

from cslmodel._codecs import listed
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.judging import judge
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import fingerprints
from cslmodel._data import FINGERPRINT, Fingerprint
from cslmodel._errors import DataError, ModelingError, kind_of, suggestion, warn
from cslmodel._evaluation.fitting import bind_trained, sources, tables_for
from cslmodel._language.distributions import Distribution
from cslmodel._language.models import Predictor, Variable, differentiable
from cslmodel._models.devices import for_float64
from cslmodel._models.parameters import placed
from cslmodel._models.torch_modules import from_modules, to_module
from cslmodel._problem import Problem
from cslmodel._results.queries import as_user_value
from cslmodel._results.solution import Solution
from cslmodel._workflows.conclusion import conclude
from cslmodel._workflows.solving import Settings, prepare
from cslmodel.backends import Torch
from cslmodel.backends._interface import Outcome, Run
from cslmodel.backends._torch.batches import reading
from cslmodel.backends._torch.batches.feed import Feed
from cslmodel.backends._torch.batches.outside import OutsideRows
from cslmodel.backends._torch.batches.plan import Plan, working_dtype
from cslmodel.backends._torch.batches.rows import Batch, Source, in_parts
from cslmodel.backends._torch.identity import require_agreement, signature, table_digest
from cslmodel.backends._torch.processes import Processes, alone
from cslmodel.backends._torch.restore.finishing import multipliers, restored
from cslmodel.backends._torch.step.estimator import Modules
from cslmodel.backends._torch.step.primal import widened
from cslmodel.backends._torch.step.schedule import Schedule
from cslmodel.backends._torch.step.stepper import Stepper, tensors_of

__all__ = ["Lagrangian"]

_CALIBRATION_ROWS = 64  # few, since the user's batches may be small for want of memory
#: Updates of the weights with no `step` between, after which it is taken to be forgotten. L-BFGS makes up to 25.
_MOST_UPDATES = 30
_FORGOTTEN = (
    "The weights are being trained, but Lagrangian.step() is not being called, so the multipliers stay where they "
    "started and the limits are not enforced. Call lagrangian.step() after each optimizer.step()."
)
_WANDERING = (
    "Stochastic steps end on either side of a limit. If the miss is small, solution(data, restore=True) moves the "
    "weights inside; if not, training stopped early or the limits are impossible."
)


class Lagrangian(nn.Module):
    """A problem's objective plus its priced constraints, as a loss for any optimizer.

    It trains a `Model`'s own module in place. `parameters()` also has those of each `Linear`, `MLP` and `Variable`,
    and the multipliers are buffers, so `state_dict()` resumes a run exactly.

    Args:
        data: The whole training table, or a dict of them by `Distribution`. It fits the encoders and gives each
            group's share; batches are taken to be uniform samples of it.
        dual_lr: How far a multiplier's logarithm may move in a step. The default suits any scale.
        seed: For the first weights of each `Linear` and `MLP`, and for `noise`.

    >>> import cslmodel as csl
    >>> D, f = csl.Distribution(), csl.Linear()
    >>> data = {"x": [0.0, 1.0, 2.0], "y": [0.0, 1.0, 2.0]}
    >>> problem = csl.Problem(csl.Minimize(csl.E[(f(D["x"]) - D["y"]) ** 2]), {"low": csl.E[f(D["x"])] <= 0.5})
    >>> lagrangian = Lagrangian(problem, data)
    >>> optimizer = torch.optim.SGD(lagrangian.parameters(), lr=0.05)
    >>> for _ in range(1000):
    ...     optimizer.zero_grad()
    ...     lagrangian(data).backward()
    ...     optimizer.step()
    ...     lagrangian.step()
    >>> round(lagrangian.multipliers["low"], 1), lagrangian.solution(data, restore=True).status
    (1.0, 'feasible')
    """

    def __init__(self, problem: Problem, data: Any, *, dual_lr: float | None = None, seed: int = 0) -> None:
        super().__init__()
        if not isinstance(problem, Problem):
            raise ModelingError(f"Lagrangian takes a Problem, not {kind_of(problem)}.")
        schedule, seed = Schedule(None, Torch(dual_lr=dual_lr).dual_lr), Settings(seed=seed).seed
        self._statement = statement = problem._statement
        tables_for(data, statement.roots)  # refuses a sampler
        program, _ = prepare(statement, data, seed)
        if reason := Torch().refusal(program):
            raise ModelingError(f"Lagrangian cannot take this problem, as {reason}. Call solve.")
        self._plan = Plan(program, working_dtype(program, handed_out=True))
        owners = differentiable(program.statement.roots)
        theirs = {
            name: each.module for name, each in owners.items() if each.module is not None and each.trainable
        }
        if any(map(_averages_gradients, theirs.values())):
            raise ModelingError(
                "Give Model the network itself, and pass its DistributedDataParallel with each batch, "
                "as in lagrangian(batch, modules={f: wrapped})."
            )
        device = next((each.device for each in tensors_of(theirs)), torch.device("cpu"))
        self._models = {
            name: theirs[name]
            if name in theirs
            else to_module(program.binding.parameters[name], self._plan.dtype, device)
            for name in owners
        }
        self._frozen = [name for name, each in owners.items() if not each.trainable]
        for name in self._frozen:
            self._models[name].eval().requires_grad_(False)
        self._trained = nn.ModuleList(
            module for name, module in self._models.items() if name not in self._frozen
        )
        if not tensors_of(self._models):
            raise ModelingError(
                "No parameter of the models has requires_grad=True, so there is nothing to train."
            )
        self._stepper = Stepper(self._plan, schedule, seed=seed).to(device)
        self._balanced: Batch | None = None
        self._home: torch.device | None = device
        self._hooks: list[RemovableHandle] = []
        self._joined = False
        #: The most rows that a training batch has had, which the modules are known to have room for.
        self._batch_size: int | None = None
        #: How often the weights were updated since the last step, and their versions at the last look.
        self._updates, self._versions = 0, 0
        #: The sum of all gradients since the last step. A GradScaler skips the step when that is not finite.
        self._gradient_sum: Tensor | None = None
        #: Of the training tables, and of those behind every state that was loaded.
        self._fingerprints = fingerprints(program)
        self._outside = {
            name: OutsideRows(table, mark)
            for name, table in program.binding.tables.items()
            for mark in fingerprints(program, {name: table})
        }

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        batch: Any = None,
        *,
        index: Any = None,
        modules: Mapping[Predictor | str, nn.Module] | None = None,
    ) -> Tensor:
        """The loss on a batch. In training mode and with gradients on, its statistics are kept for `step`.

        Args:
            batch: A table, or a dict of them by `Distribution`.
            index: For `always`, the rows' numbers in the training table; or a dict of those by `Distribution`.
            modules: Wrapped networks to call instead, such as `{f: DistributedDataParallel(net)}`.
        """
        stepper, keep = self._stepper, self.training and torch.is_grad_enabled()
        models = self._substituted(modules or {})
        rows = self._read(batch, index, models, keep)
        if keep:
            if not self._joined:
                self._batch_size = max([self._batch_size or 1, *map(len, rows.values())])
            if stepper.waiting:
                self._watch_for_updates()
            else:
                self._begin_step(rows, models)
        loss = stepper.loss(rows, models, keep=keep)
        if keep and (processes := Processes.current()).size > 1:
            # Gradients are averaged over processes, so each must count for as many rows as it has.
            count = torch.full_like(loss, sum(map(len, rows.values())), dtype=torch.float64)
            loss = torch.lerp(loss.detach(), loss, (count / processes.mean(count.clone())).to(loss.dtype))
        constant = stepper.objective.constant[0] + stepper.multipliers.value @ stepper.rows.constant
        return loss + constant.to(loss.dtype)

    def step(self) -> None:
        """Move the multipliers, by the statistics of all batches since the last call, from all processes.

        Nothing moves if a value or a gradient of those batches was not finite, as in a step that a GradScaler skips.
        """
        if not self._stepper.waiting:
            raise ModelingError(
                "There is nothing to step by. Call lagrangian(batch) first, in training mode and with gradients on."
            )
        self._stepper.step(self._models, self._gradient_sum)
        self._stop_watching()
        if (processes := Processes.current()).size > 1:
            processes.level(_running_statistics(self._trained))

    @property
    def multipliers(self) -> dict[str, Any]:
        """The multipliers by constraint, as in `Solution.multipliers`. Reading them waits for the device.

        For a limit on `lowest / highest`, it is the multiplier of `lowest >= limit * highest`.
        """
        program, values = self._plan.program, multipliers(self._stepper)
        found = {
            each.name: as_user_value(
                values[each.rows].reshape(each.layout).sum(0).reshape(each.layout[1], *each.shape),
                each.groups,
            )
            for each in program.requirements
        } | self._stepper.prices_by_row()
        return {name: found[name] for name in self._statement.constraints}

    def network(self, f: Predictor | Variable | str) -> nn.Module:
        """The live module of a model or a variable, not a copy."""
        return self._models[self._name(f)]

    def solution(
        self, data: Any, *, restore: bool = False, batch_size: int | None = None, collective: bool = False
    ) -> Solution:
        """A copy of the present weights, judged on all the training rows.

        With `restore`, weights that miss a limit are first moved, in place, by the least step that meets them all.
        A `Model` is judged on its own device, `batch_size` rows at a time: by default, as many as it was trained on.
        Any one process may make the call, and all that do get the same answer. With `collective`, all must make it,
        and they share the work.
        """
        if self._stepper.waiting and not self._stepper.done and self._was_updated():
            warn(_FORGOTTEN)
        options = Torch(batch_size=batch_size or (self._batch_size if self._plan.calls_modules else None))
        with contextlib.nullcontext() if collective else alone():
            return self._solution(self._program_on(data, options.batch_size), options, restore=restore)

    def _solution(self, program: Program, options: Torch, *, restore: bool) -> Solution:
        stepper = self._stepper
        reasons: Sequence[str] = [_WANDERING]
        if restore and table_digest(program) != table_digest(self._plan.program):
            raise DataError(
                "restore=True trains on the rows that it is given, and these are not the training rows. "
                "Pass the table that the Lagrangian was built with."
            )
        if restore and not judge(program, program.binding.parameters, tol=stepper.tol, final=True).feasible:
            moved, reasons = restored(program, stepper, options)
            for name, module in moved.items():
                for own, new in zip(self._models[name].parameters(), module.parameters(), strict=True):
                    if own.requires_grad:
                        own.detach().copy_(new)
        outcome = Outcome(
            from_modules(self._models, program.binding.parameters) if restore else program.binding.parameters,
            multipliers(stepper),
            stepper.prices_by_row(),
            tol=stepper.tol,
            reasons=reasons,
            fingerprints=self._trained_on(),
        )
        return Solution(conclude(self._statement, program, outcome, Torch.name, Run()))

    def get_extra_state(self) -> Tensor:
        """The tables' fingerprints travel with the weights, as bytes, since some formats hold only tensors."""
        text = listed(FINGERPRINT).dumps(self._trained_on())
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        loaded = listed(FINGERPRINT).loads(state.to("cpu", torch.uint8).numpy().tobytes())
        self._fingerprints = list(dict.fromkeys([*self._fingerprints, *loaded]))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # A state that names no table, as in the first release, is of this one.
        state_dict.setdefault(prefix + "_extra_state", self.get_extra_state())
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Frozen models are not submodules, so that no optimizer gets them and `train()` leaves them alone.
        for name in self._frozen:
            self._models[name]._apply(fn)
        self._balanced = self._home = None
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _trained_on(self) -> list[Fingerprint]:
        return [
            *self._fingerprints,
            *(mark for rows in self._outside.values() for mark in rows.fingerprints()),
        ]

    def _name(self, key: Predictor | Variable | str) -> str:
        name = key if isinstance(key, str) else getattr(key, "name", repr(key))
        if name not in self._models:
            raise ModelingError(f"The problem has no model {name!r}. {suggestion(name, self._models)}")
        return name

    def _substituted(self, wrappers: Mapping[Predictor | str, nn.Module]) -> Modules:
        models = dict(self._models)
        for key, wrapper in wrappers.items():
            name = self._name(key)
            if not isinstance(wrapper, nn.Module) or not set(models[name].parameters()) <= set(
                wrapper.parameters()
            ):
                raise ModelingError(
                    f"modules= gives {name!r} something with other parameters than the Lagrangian trains. "
                    f"Wrap lagrangian.network({name!r}) itself, not a copy."
                )
            models[name] = wrapper
        return models

    def _read(self, batch: Any, index: Any, models: Mapping[str, nn.Module], trains: bool) -> Batch:
        plan, device = self._plan, self._device()
        values = [each.value for each in plan.program.averages] + [
            each.value for each in plan.program.per_row
        ]
        tables = sources(batch, values)
        found = {name: reading.read(plan, name, table, models, device) for name, table in tables.items()}
        for name, table in tables.items():
            if trains and name in self._outside and not reading.stays_in_torch(table):
                self._outside[name].note(table)
        for each in plan.program.per_row:
            name = each.distribution
            given = index.get(Distribution(name)) if isinstance(index, Mapping) else index
            numbers = _row_numbers(each.name, given, len(found[name]), len(plan.program.binding.tables[name]))
            found[name] = replace(found[name], index=numbers.to(device, non_blocking=numbers.is_cpu))
        return found

    def _device(self) -> torch.device:
        """The statistics' device. All follows the weights, if the user has moved only their network."""
        device = next(self._trained.parameters()).device
        if self._home != device:
            self.to(device)
            self._home = device
        return for_float64(device)

    def _begin_step(self, rows: Batch, models: Mapping[str, nn.Module]) -> None:
        processes = Processes.current()
        self._stop_watching()
        if processes.size > 1 and not self._joined:
            require_agreement(signature(self._plan.program), processes)
            for tensor in tensors_of(self._models):
                processes.share(tensor)
            self._batch_size = min(processes.gather(self._batch_size or 1))  # so that all find one solution
            self._joined = True
        self._stepper.begin(rows, self._models, balanced=self._balanced_batch)
        self._updates, self._versions = 0, sum(each._version for each in tensors_of(self._models))
        # Hooks see the gradients even if the loop clears them before `step`.
        self._hooks = [each.register_hook(self._watch) for each in tensors_of(self._models)]
        if processes.size > 1 and not _inside_data_parallel():
            bare = {
                name: module for name, module in self._models.items() if not _averages_gradients(models[name])
            }
            self._hooks += [
                each.register_hook(lambda g: processes.mean(g.clone())) for each in tensors_of(bare)
            ]

    def _watch_for_updates(self) -> None:
        if self._was_updated():
            self._updates += 1
            if self._updates == _MOST_UPDATES:
                warn(_FORGOTTEN)

    def _was_updated(self) -> bool:
        """Whether an optimizer has stepped since the last look. A fused one shows only by clearing the gradients."""
        tensors = tensors_of(self._models)
        before, self._versions = self._versions, sum(each._version for each in tensors)
        is_cleared = self._gradient_sum is not None and all(each.grad is None for each in tensors)
        return is_cleared or before != self._versions

    @unserializable_hook  # type: ignore[untyped-decorator]
    def _watch(self, gradient: Tensor) -> None:
        total = widened(gradient.detach()).sum().to(self._stepper.goal.device)
        self._gradient_sum = total if self._gradient_sum is None else total + self._gradient_sum

    def _stop_watching(self) -> None:
        self._gradient_sum = None
        while self._hooks:
            self._hooks.pop().remove()

    def _balanced_batch(self) -> Batch:
        """Rows of our own choosing, which hold every group however the user's batches are cut and shared out."""
        if self._balanced is None:
            plan, device = self._plan, self._stepper.goal.device
            tables = {
                name: Source(plan, plan.program.binding, name, device, once=True) for name in plan.averages
            }
            most = self._batch_size if plan.is_costly or plan.bulk else None
            size = min(most or _CALIBRATION_ROWS, _CALIBRATION_ROWS)
            batch = {name: Feed(table, name, size, 0).rows(0, Processes()) for name, table in tables.items()}
            self._balanced = in_parts(batch, most)[0]
        return self._balanced

    def _program_on(self, data: Any, batch_size: int | None) -> Program:
        """The program on these tables, with the fitted encoders and the present weights."""
        own = self._plan.program
        roots = own.statement.roots
        parameters = placed(from_modules(self._models, own.binding.parameters), None, batch_size)
        binding = bind_trained(roots, tables_for(data, roots), own.binding.memory, parameters)
        program = recompile(self._statement, replace(binding, team=Processes.current().team()))
        lengths = [{len(p.binding.tables[each.distribution]) for p in (own, program)} for each in own.per_row]
        if program.rows.matrix.shape != own.rows.matrix.shape or any(len(each) > 1 for each in lengths):
            raise DataError(
                "This table has other groups or rows than the multipliers belong to. Pass the training table; "
                "for other rows, use the solution's evaluate or certify."
            )
        return program


def _inside_data_parallel() -> bool:
    """Whether a `DistributedDataParallel` around the Lagrangian already averages the gradients."""
    return getattr(DistributedDataParallel, "_active_ddp_module", None) is not None


def _averages_gradients(module: nn.Module) -> bool:
    return any(isinstance(part, DistributedDataParallel) for part in module.modules())


def _running_statistics(module: nn.Module) -> list[Tensor]:
    norms = [
        part for part in module.modules() if part.training and getattr(part, "track_running_stats", False)
    ]
    return [each for part in norms for each in part.buffers(recurse=False) if each.is_floating_point()]


def _row_numbers(constraint: str, index: Any, rows: int, length: int) -> Tensor:
    if index is None:
        raise ModelingError(
            f"The constraint {constraint!r} has a multiplier for each training row. "
            "Pass the batch's row numbers, as in lagrangian(batch, index=numbers)."
        )
    numbers = index
    if not isinstance(index, Tensor):
        listed = np.asarray(index)
        numbers = torch.from_numpy(listed.astype(np.int64)) if listed.dtype.kind in "iu" else torch.empty(0)
    sound = numbers.shape == (rows,) and not numbers.is_floating_point() and numbers.dtype != torch.bool
    if not sound or (numbers.device.type == "cpu" and not 0 <= numbers.min() <= numbers.max() < length):
        raise DataError(
            f"index must hold {rows:,} whole numbers from 0 to {length - 1:,}: "
            "each row's position in the training table."
        )
    return numbers.long()

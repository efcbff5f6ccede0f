"""A program's quantities from batches: gradients from each batch, and values from running estimates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cslmodel._compiler.program import Program
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.torch_values import Setting, as_tensor
from cslmodel._language.nodes import Node

from ..batches.plan import Plan
from ..batches.rows import Batch, Rows
from ..processes import Processes
from ..state import State, compounded
from .closed_form import ClosedForms, Sweep

Modules = Mapping[str, nn.Module]

_LEAST_SQUARE = 1e-24  # of a margin, so that no surrogate has a width of 0
_PRIOR_ROWS = 8  # how many rows the running mean square of a margin counts for, beside a batch's own
_OFFSET_MEMORY = 0.15  # the weight in `offset` of one comparison, which is of one noisy batch
_TRACE = 0.01  # of the surrogates, which keeps a ratio such as precision defined while nobody is flagged


class Sample(NamedTuple):
    """What a pass saw of one distribution: a line for each row, and a column for each averaged value."""

    true: Tensor
    soft: Tensor
    slots: Tensor
    weights: Tensor
    mass: float


@dataclass
class Evidence:
    """What the running estimates need of a pass. It holds no graph, so it can wait to be added up with others.

    Attributes:
        samples: By distribution.
        margins: The mean square of each event's margin.
        terms: The terms' true values.
        checksums: Sums of what else the pass computed, which are finite unless something overflowed.
    """

    samples: dict[str, Sample] = field(default_factory=dict)
    margins: dict[Node, Tensor] = field(default_factory=dict)
    terms: Tensor | None = None
    checksums: list[Tensor] = field(default_factory=list)


@dataclass
class Pass:
    """One forward pass over a batch.

    Attributes:
        columns: For each distribution, the averaged values with their surrogates.
        sweeps: The same, for the distributions that were computed by closed forms, and so have no graph.
        per_row: For each `always`, its true and its surrogate value in each row.
        terms: The terms' values, at the `point` that is the best present estimate of the averages.
    """

    batch: Batch
    evidence: Evidence = field(default_factory=Evidence)
    columns: dict[str, Tensor] = field(default_factory=dict)
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    per_row: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)
    terms: Tensor | None = None
    point: Tensor | None = None


class Estimator(State):
    """Running estimates of the quantities.

    Sums are divided by a group's count in the whole table, never in the batch, which would bias them.
    """

    mean: Tensor
    soft_mean: Tensor
    #: What evaluation mode adds to each average, through dropout and BatchNorm.
    offset: Tensor
    margins: Tensor
    #: For how many steps each quantity was finite. The least shows where a NaN began.
    finite: Tensor
    inverse_counts: Tensor
    term_slots: Tensor
    term_mass: Tensor

    def __init__(self, plan: Plan, memory: float) -> None:
        """`memory` is a new batch's weight in the running estimates."""
        super().__init__()
        self.plan, self._memory = plan, memory
        program = plan.program
        self._size = program.size
        self._padding = max(map(plan.entries, program.averages), default=1)
        self._zeros(program.size, "mean", "soft_mean", "offset", "finite")
        self._zeros(len(plan.events), "margins")
        self.margins.fill_(_LEAST_SQUARE)
        self._event_numbers = {node: number for number, node in enumerate(plan.events)}
        is_term = np.zeros(program.size, dtype=bool)
        for term in program.terms:
            is_term[term.span] = True
        self._constants(
            term_slots=torch.tensor(np.flatnonzero(is_term)), term_mass=torch.tensor(1.0 * is_term)
        )
        for number, averages in enumerate(plan.averages.values()):
            owned = torch.zeros(program.size, dtype=torch.float64)
            for each in averages:
                owned[each.span] = 1
            widths = [plan.entries(each) for each in averages]
            self._constants(**{
                f"owned_{number}": owned,
                f"block_{number}": torch.tensor(np.repeat(np.arange(len(widths)), widths)),
                f"entry_{number}": torch.tensor([entry for width in widths for entry in range(width)]),
            })  # fmt: skip
        #: Likelihood ratios, by the averaged node that each is a factor of.
        self.ratios: dict[Node, Node] = {}
        self.read_constants(program)
        self.count([each.counts for each in program.averages])

    def read_constants(self, program: Program) -> None:
        values = Evaluator(program.binding).values(self.plan.constants)
        for number, value in enumerate(values):
            self._constants(**{f"constant_{number}": as_tensor(value, self.plan.dtype, self.mean.device)})

    def count(self, counts: list[np.ndarray]) -> None:
        """Set how many rows each group of each average has."""
        inverse = np.ones(self._size)
        for average, rows in zip(self.plan.program.averages, counts, strict=True):
            inverse[average.span] = np.repeat(1 / np.maximum(rows, 1), self.plan.entries(average))
        self._constants(inverse_counts=torch.tensor(inverse, device=self.mean.device))

    def setting(
        self, modules: Modules, rows: Mapping[str, int], width: float, seed: int, margins: dict[Node, Tensor]
    ) -> Setting:
        """Build the interpreter's setting, which records the events' mean square margins in `margins`."""

        def temperature(event: Node, margin: Tensor) -> Tensor:
            # A decision does not change when its margin is scaled, so neither may its surrogate: the width
            # follows the margin, gradient and all. The running estimate steadies it on small batches.
            entries, (prior, own) = margin.reshape(-1), _shares(len(margin), width)
            total = torch.dot(entries, entries)
            margins[event] = total.detach() / len(entries)
            usual = (prior * self.margins[self._event_numbers[event]]).to(total.dtype)
            return usual.add(total, alpha=own / len(entries)).sqrt()

        device = self.mean.device
        noisy = self.plan.random and device.type != "meta"
        generator = torch.Generator(device).manual_seed(seed) if noisy else None
        return Setting(modules, self.plan.dtype, device, rows, generator, temperature)

    def constants(self) -> dict[Node, Tensor]:
        return {node: getattr(self, f"constant_{number}") for number, node in enumerate(self.plan.constants)}

    def measure(
        self,
        batch: Batch,
        modules: Modules,
        *,
        done: int,
        width: float,
        seed: int,
        closed: ClosedForms | None = None,
    ) -> Pass:
        plan, found = self.plan, Pass(batch)
        interpreter = closed.rest if closed else plan.rows
        true = soft = dict[Node, Tensor]()
        if interpreter or plan.program.terms:
            lengths = {name: len(rows) for name, rows in batch.items()}
            setting = self.setting(modules, lengths, width, seed, found.evidence.margins)
        if interpreter:
            inputs = {e: batch[e.distribution].inputs[e] for e in interpreter.inputs if e.distribution}
            true, soft = interpreter(self.constants() | inputs, setting)
        if self.ratios:
            self._subtract_baselines(soft)
        for number, (name, averages) in enumerate(plan.averages.items()):
            rows = batch[name]
            if closed and name in closed.formulas:
                sweep = closed.formulas[name].run(rows, true, soft, partial(self._blend, width))
                self._add_sweep(found, number, name, sweep)
                continue
            found.per_row |= {each.name: (true[each.value], soft[each.value]) for each in plan.per_row[name]}
            if averages:
                self._add(found, number, name, [each.value for each in averages], true, soft)
        if plan.program.terms:
            self._add_terms(found, setting, done)
        return found

    def by_slot(self, coefficients: Tensor) -> Tensor:
        """What one row weighs in `coefficients @ quantities`, for each slot."""
        return functional.pad(coefficients * self.inverse_counts, (0, self._padding))

    def weighted(self, found: Pass, coefficients: Tensor) -> Tensor:
        """A number whose gradient estimates that of `coefficients @ quantities`."""
        return self.total(self.priced(found, coefficients, self.by_slot(coefficients)))

    def total(self, parts: Sequence[Tensor]) -> Tensor:
        return sum(parts[1:], parts[0]) if parts else self.mean.new_zeros((), dtype=self.plan.dtype)

    def priced(self, found: Pass, coefficients: Tensor, by_slot: Tensor) -> list[Tensor]:
        """The parts of `weighted` that have a graph. A sweep has none, and is given its prices instead."""
        parts = []
        if found.terms is not None:
            parts.append((found.terms * coefficients[self.term_slots].to(found.terms.dtype)).sum())
            if found.point is not None and found.point.requires_grad and parts[0].requires_grad:
                (chain,) = torch.autograd.grad(
                    parts[0], found.point, retain_graph=True, materialize_grads=True
                )
                by_slot = self.by_slot(coefficients + chain.nan_to_num(0, 0, 0))
                parts[0] = (parts[0] - chain @ found.point.detach()).nan_to_num(0, 0, 0)
        for name, (_, _, slots, weights, mass) in found.evidence.samples.items():
            weights = weights if mass == 1 else weights / mass
            if name in found.sweeps:
                found.sweeps[name].prices += list(by_slot.numpy()[slots.numpy().T] * weights.numpy())
            else:
                values = found.columns[name]
                parts.append((values * (by_slot.take(slots) * weights[:, None]).to(values.dtype)).sum())
        return parts

    def start(self, found: Pass) -> None:
        """Take the events' margins from the first pass of a run."""
        for number, event in enumerate(self.plan.events):
            self.margins[number] = found.evidence.margins.get(event, 1.0)
        self.margins.clamp_(min=_LEAST_SQUARE)

    def estimate(
        self, passes: Sequence[Evidence], modules: Modules, processes: Processes, done: int, span: int
    ) -> Tensor:
        """An estimate of the true quantities that does not lag, from `span` steps. It moves the running ones."""
        sums, mass = self._totals(passes)
        zero = self.margins.new_zeros(())
        squares = [each.margins.get(event, zero) for each in passes for event in self.plan.events]
        margins = torch.stack(squares).view(len(passes), -1).double().mean(0) if squares else self.margins
        if processes.size > 1:
            parts = [sums.view(-1), mass, margins / processes.size]
            summed, mass, margins = processes.total(torch.cat(parts)).split([len(part) for part in parts])
            sums = summed.view_as(sums)
        memory = self._weight(done, span)
        estimate = self._centred(sums[0], sums[1], mass, self.mean).add_(self.offset)
        if squares:
            self.margins.lerp_(margins.nan_to_num(0, 0, 0).clamp_(min=_LEAST_SQUARE), memory)
        if self.plan.inner:
            soft = self._centred(sums[2], sums[1], mass, self.soft_mean).nan_to_num(0, 0, 0)
            setting = self.setting(modules, {}, 1.0, 0, {})
            before = self._terms(self.mean.lerp(self.soft_mean, _TRACE), setting)[0]
            moved = self.mean.lerp(estimate, memory).lerp(self.soft_mean.lerp_(soft, memory), _TRACE)
            after = self._terms(moved, setting)[0]
            # A term of the running estimates lags. Its change, scaled up, is its linear response to this batch.
            estimate[self.term_slots] = (
                after if memory == 1 else before + (after - before) / memory
            ).double()
        finite = estimate.isfinite()
        self.finite.add_(finite, alpha=span)
        estimate = torch.where(finite, estimate, self.mean)
        self.mean.lerp_(estimate, memory)
        return estimate

    def all_finite(self, passes: Sequence[Evidence], processes: Processes) -> Tensor:
        """Whether every value that counts in these passes is finite, in every process."""
        sums = [self.mean.new_zeros(())]
        for name in self.plan.averages:
            if samples := [each.samples[name] for each in passes if name in each.samples]:
                counts = _chained([each.slots for each in samples]) < self._size
                sums.append(_chained([each.true for each in samples]).where(counts, 0).sum())
        sums += [value for each in passes for value in (*each.margins.values(), *each.checksums)]
        return processes.total(torch.stack(sums).sum()).isfinite()

    def compare(self, training: Evidence, evaluation: Evidence, processes: Processes) -> None:
        """Learn the offset from two passes over one batch."""
        (before, mass), (after, _) = self._totals([training]), self._totals([evaluation])
        change = (after[0] - before[0])[: self._size] * self.inverse_counts / mass
        self.offset.lerp_(processes.mean(change.nan_to_num(0, 0, 0) * (1 - self.term_mass)), _OFFSET_MEMORY)

    def alone(self, found: Pass) -> Tensor:
        """The quantities as this one pass has them."""
        sums = self._totals([found.evidence])[0]
        return (sums[0] / sums[1])[: self._size].nan_to_num(0, 0, 0)

    def over(self, batches: Iterable[Batch], modules: Modules) -> Tensor:
        """The quantities on these rows alone, always with the same noise. A group that they lack has NaN."""
        passes = (
            self.measure(each, modules, done=0, width=1.0, seed=seed) for seed, each in enumerate(batches)
        )
        sums = torch.stack([self._totals([each.evidence])[0] for each in passes]).sum(0)
        means = (sums[0] / sums[1])[: self._size]
        if self.plan.inner:
            means[self.term_slots] = self._terms(means, self.setting(modules, {}, 1.0, 0, {}))[0].double()
        return means

    def terms_at(self, point: Tensor, setting: Setting) -> Tensor:
        """The terms, differentiable in the parameters and in the averages of `point`."""
        return self._terms(point, setting)[1]

    def _weight(self, done: int, span: int = 1) -> float:
        return max(compounded(self._memory, span), span / (done + 1))

    def _totals(self, passes: Sequence[Evidence]) -> tuple[Tensor, Tensor]:
        """Weighted sums by quantity, and for each quantity the share of a whole table that they stand for.

        The sums are of the true values, of 1, and if terms need them, of the surrogates.
        """
        sums = self.mean.new_zeros(2 + bool(self.plan.inner), self._size + self._padding)
        mass = self.term_mass * len(passes)
        for number, name in enumerate(self.plan.averages):
            if samples := [each.samples[name] for each in passes if name in each.samples]:
                trues, softs, slots, weights, masses = zip(*samples, strict=True)
                true = _chained(trues)
                kinds = [true, torch.ones_like(true), *([_chained(softs)] if self.plan.inner else [])]
                weighted = torch.stack(kinds) * _chained(weights)[:, None]
                sums.index_add_(1, _chained(slots).view(-1), weighted.flatten(1))
                mass = mass.add(getattr(self, f"owned_{number}"), alpha=sum(masses))
        if terms := [each.terms for each in passes if each.terms is not None]:
            sums[0].index_copy_(0, self.term_slots, torch.stack(terms).sum(0, dtype=torch.float64))
            sums[1].index_fill_(0, self.term_slots, len(terms))
        return sums, mass

    def _centred(self, total: Tensor, presence: Tensor, mass: Tensor, mean: Tensor) -> Tensor:
        """Estimate by deviations from the running mean, so that chance in a group's count is no change."""
        deviation = torch.addcmul(total[: self._size], presence[: self._size], mean, value=-1)
        return torch.addcdiv(mean, deviation.mul_(self.inverse_counts), mass)

    def _add(
        self, found: Pass, number: int, name: str, nodes: list[Node], true: Mapping[Node, Tensor],
        soft: Mapping[Node, Tensor],
    ) -> None:  # fmt: skip
        rows = found.batch[name]
        join = _joiner(len(rows), [soft[each] for each in nodes])
        values = join([soft[each] for each in nodes])
        plain = values.detach()
        exact = join([true[each].detach() for each in nodes]) if self.plan.events or self.ratios else plain
        found.columns[name] = values
        found.evidence.samples[name] = self._sample(number, rows, exact, plain)

    def _add_sweep(self, found: Pass, number: int, name: str, sweep: Sweep) -> None:
        found.sweeps[name], true, soft = sweep, sweep.true, sweep.soft
        found.evidence.margins |= sweep.margins
        if limits := self.plan.per_row[name]:
            for column, each in enumerate(limits, -len(limits)):
                found.per_row[each.name] = true[:, column], soft[:, column]
            true, soft = true[:, : -len(limits)], soft[:, : -len(limits)]
        if self.plan.averages[name]:
            found.evidence.samples[name] = self._sample(number, found.batch[name], true, soft)

    def _sample(self, number: int, rows: Rows, true: Tensor, soft: Tensor) -> Sample:
        slots = rows.slots
        if soft.shape != slots.shape:
            slots = slots[:, getattr(self, f"block_{number}")] + getattr(self, f"entry_{number}")
        return Sample(true, soft, slots, rows.weights, rows.mass)

    def _blend(self, width: float, event: Node, rows: int) -> tuple[float, float]:
        prior, own = _shares(rows, width)
        return prior * self.margins.tolist()[self._event_numbers[event]], own

    def _add_terms(self, found: Pass, setting: Setting, done: int) -> None:
        point = self.mean
        if self.plan.inner:
            (sums, mass), memory = self._totals([found.evidence]), self._weight(done)
            true = point.lerp(self._centred(sums[0], sums[1], mass, point), memory)
            soft = self.soft_mean.lerp(self._centred(sums[2], sums[1], mass, self.soft_mean), memory)
            point = found.point = true.lerp(soft, _TRACE).requires_grad_(torch.is_grad_enabled())
        exact, found.terms = self._terms(point, setting)
        found.evidence.terms = exact.detach()

    def _terms(self, point: Tensor, setting: Setting) -> tuple[Tensor, Tensor]:
        program = self.plan.program
        given = self.constants()
        for each in self.plan.inner:
            given[each.node] = point[each.span].view(len(each.counts), *program.binding.shapes[each.node])
        true, soft = self.plan.terms(given, setting)
        values = torch.cat([soft[each.node].reshape(-1) for each in program.terms])
        if not any(each.node.stepped for each in program.terms):
            return values, values
        return torch.cat([true[each.node].reshape(-1) for each in program.terms]), values

    def _subtract_baselines(self, soft: dict[Node, Tensor]) -> None:
        """Take off a multiple of each likelihood ratio's gradient, which has mean 0, to remove noise."""
        for value, ratio in self.ratios.items():
            baseline = soft[value].detach().mean()
            soft[value] = soft[value] - baseline * (soft[ratio] - soft[ratio].detach())


def _shares(rows: int, width: float) -> tuple[float, float]:
    """The weights in a surrogate's squared width of its margin's mean squares: the running one, and the batch's."""
    share = _PRIOR_ROWS / (_PRIOR_ROWS + rows)
    return share * width**2, (1 - share) * width**2


def _chained(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _joiner(rows: int, values: list[Tensor]) -> Callable[[list[Tensor]], Tensor]:
    """How to lay values side by side, as a matrix with a line for each row."""
    if all(each.shape == (rows,) for each in values):
        return lambda parts: torch.stack(parts, 1)
    return lambda parts: torch.cat([each.reshape(len(each), -1).expand(rows, -1) for each in parts], 1)

"""Exact values and whole-table gradients of a program, for restoration."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import Judgement, judge
from cslmodel._compiler.rounding import room
from cslmodel._evaluation.torch_values import Interpreter
from cslmodel._language.nodes import Node
from cslmodel._models.torch_modules import evaluating, from_modules

from ..batches.rows import Source
from ..processes import Processes
from ..step.estimator import Modules
from ..step.primal import assign, flat, gradient_of
from ..step.stepper import Stepper, tensors_of

Mask = NDArray[np.bool_]

_GRADIENT_CELLS, _MOST_GRADIENTS = 1 << 25, 400  # the Jacobian fits in 256 MB, and its Gram matrix is cheap
_MOST_PASSES = 24  # over a table, for one linearisation
#: A slope from this many rows is good enough to aim by; values always come from all of them.
_SAMPLE = 1 << 16
_COSTLY_SAMPLE = 256  # the same for a large module


@dataclass(frozen=True)
class Reading:
    """The exact values at a point. Arrays have an entry for each row of the program, then for each `always` row."""

    point: Tensor
    quantities: Array
    objective: float
    excess: Array
    tolerance: Array
    scale: Array
    equality: Mask

    @property
    def misses(self) -> Array:
        """By what share of its scale each row is outside its tolerance."""
        size = np.where(self.equality, np.abs(self.excess), self.excess)
        return np.where(size <= self.tolerance, 0, np.nan_to_num(size / self.scale, nan=1e6, posinf=1e6))

    @property
    def feasible(self) -> bool:
        return not self.misses.any()


class Linearisation:
    """The values and gradients of the rows: the program's own, and then every table row of each `always`."""

    def __init__(
        self, stepper: Stepper, modules: Modules, sources: Mapping[str, Source], *, seed: int, chunk: int
    ) -> None:
        self._stepper, self._modules, self._sources = stepper, modules, sources
        self._seed, self._chunk = seed, chunk
        self._program = program = stepper.program
        #: Whether a reading costs too much to be spent on a small gain in the objective.
        self.is_costly = stepper.estimator.plan.is_costly
        self._tensors, self._processes = tensors_of(modules), Processes.current()
        self._interpreters: dict[Node, Interpreter] = {}
        lengths = [sources[each.distribution].length for each in program.per_row]
        self._starts = np.cumsum([len(program.rows), *lengths])
        sizes = [each.rows.stop - each.rows.start for each in program.requirements] + lengths
        #: The requirement that each row belongs to, as a number.
        self.requirement = np.repeat(np.arange(len(sizes)), sizes)
        stepped = np.array([not each.value.smooth for each in program.per_row], dtype=bool)
        self.counted = np.concatenate([program.counted, np.repeat(stepped, lengths)])
        self._equality = np.concatenate([program.equality, np.zeros(sum(lengths), dtype=bool)])

    def point(self) -> Tensor:
        return flat(self._tensors).detach()

    def read(self, point: Tensor) -> Reading:
        assign(self._tensors, point)
        values = self._values()  # the processes share the passes, and then all go by one's arithmetic
        return Reading(point, *self._processes.by_first(lambda: values), self._equality)

    def _values(self) -> tuple[Array, float, Array, Array, Array]:
        program = self._program
        parameters = from_modules(self._modules, program.binding.parameters)
        found = judge(program, parameters, tol=self._stepper.tol, seed=self._seed, final=True)
        excess, tolerance, scale = [found.rows], [found.tolerances], [self._scale(found)]
        for each, multipliers in zip(program.per_row, self._stepper.row_multipliers, strict=True):
            values, allowed = found.per_row[each.name]
            excess.append(values + room(program, each, found.evaluator))
            tolerance.append(np.full(len(values), allowed))
            scale.append(np.full(len(values), float(multipliers.scale) or 1.0))
        joined = [np.concatenate(parts) for parts in (excess, tolerance, scale)]
        return found.quantities, found.objective, joined[0], joined[1], joined[2]

    def _scale(self, found: Judgement) -> Array:
        rows = self._program.rows
        limit, weights = np.abs(rows.constant), abs(rows.matrix)
        parts = np.maximum(weights @ np.abs(np.nan_to_num(found.quantities)), 10 * found.tolerances)
        return np.where(limit > 0, limit, np.where(parts > 1e-12 * weights.sum(axis=1), parts, 1.0))

    def linearise(self, reading: Reading, rows: NDArray[np.intp], width: float) -> tuple[Array, Tensor]:
        """Give factors `A` and `J` of the gradients `A @ J` of as many of the first `rows` as can be afforded."""
        assign(self._tensors, reading.point)
        matrix, ordinary = self._program.rows.matrix, len(self._program.rows)
        budget = min(max(_GRADIENT_CELLS // len(reading.point), 4), _MOST_GRADIENTS)
        if len(singles := np.flatnonzero(rows >= ordinary)) > budget // 2:
            rows = rows[: singles[budget // 2]]
        # Thousands of rows of a spread share a few quantities, whose gradients cost one pass in all.
        used = np.unique(matrix[rows[rows < ordinary]].indices)
        by_quantity = len(used) <= min(budget, 2 * int(np.count_nonzero(rows < ordinary)))
        if not by_quantity and len(shared := np.flatnonzero(rows < ordinary)) > min(budget, _MOST_PASSES):
            rows = rows[: shared[min(budget, _MOST_PASSES)]]
        chosen = matrix[rows[rows < ordinary]]
        directions = (np.eye(1, matrix.shape[1], k)[0] for k in used) if by_quantity else chosen.toarray()
        width *= self._stepper.schedule.width(self._stepper.done)
        with evaluating(self._modules.values()), torch.enable_grad():
            gradients = [self._gradient(direction, reading.quantities, width) for direction in directions]
            count = len(gradients)
            gradients += [self._row_gradient(int(row), width) for row in rows[rows >= ordinary]]
        combination = np.zeros((len(rows), len(gradients)))
        combination[rows < ordinary, :count] = chosen[:, used].toarray() if by_quantity else np.eye(count)
        combination[rows >= ordinary, count:] = np.eye(len(gradients) - count)
        jacobian = torch.stack(gradients) if gradients else reading.point.new_zeros(0, len(reading.point))
        return combination, self._processes.total(jacobian)

    def _gradient(self, direction: Array, quantities: Array, width: float) -> Tensor:
        """This process's share of the gradient of `direction @ quantities`."""
        estimator, total = self._stepper.estimator, torch.zeros_like(self.point())
        if any(direction[each.span].any() for each in self._program.terms):
            # An average of 0 may be the denominator of a ratio, which then has no slope to follow.
            point = estimator.mean.new_tensor(np.where(quantities == 0, 1e-6, quantities), requires_grad=True)
            terms = estimator.terms_at(point, estimator.setting(self._modules, {}, width, 0, {}))
            mixed = (terms * estimator.mean.new_tensor(direction)[estimator.term_slots]).sum()
            total += gradient_of(mixed, self._tensors, keep=True) / self._processes.size
            direction = direction + gradient_of(mixed, [point]).nan_to_num(0, 0, 0).cpu().numpy()
        weighing: dict[Node, tuple[str, Array]] = {}
        for each in self._program.averages:
            if direction[each.span].any():
                by_group = direction[each.span].reshape(len(each.counts), -1) / each.counts[:, None]
                length = self._sources[each.distribution].length
                groups = np.zeros(length, dtype=np.intp) if each.members is None else each.members
                table = np.concatenate([by_group, np.zeros_like(by_group[:1])])
                if table.shape[1] > 1:
                    rows = np.flatnonzero(np.any(table, axis=1)[groups])
                    total += self._over_rows(each.value, each.distribution, rows, table, groups[rows], width)
                else:
                    # Averages of one value share a pass.
                    earlier = weighing.get(each.value, ("", 0))[1]
                    weighing[each.value] = each.distribution, earlier + table[groups]
        for value, (name, weights) in weighing.items():
            rows = np.flatnonzero(weights)
            total += self._over_rows(value, name, rows, weights, rows, width)
        return total

    def _row_gradient(self, row: int, width: float) -> Tensor:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        each, rows = self._program.per_row[number], np.array([row - self._starts[number]])
        return self._over_rows(
            each.value, each.distribution, rows, np.ones((1, 1)), np.zeros(1, dtype=int), width
        )

    def _over_rows(
        self, value: Node, name: str, rows: Array, table: Array, lines: Array, width: float
    ) -> Tensor:
        """The gradient of the sum of `value` over these rows, each weighted by its line of `table`."""
        estimator, source, processes = self._stepper.estimator, self._sources[name], self._processes
        if value not in self._interpreters:
            self._interpreters[value] = estimator.plan.interpreter(value)
        order = np.random.default_rng(self._seed).permutation(len(rows))[
            : _COSTLY_SAMPLE if self.is_costly else _SAMPLE
        ]
        total, mine = torch.zeros_like(self.point()), order[processes.rank :: processes.size]
        for start in range(0, len(mine), self._chunk):
            part = np.sort(mine[start : start + self._chunk])
            index = torch.from_numpy(rows[part]).to(source.index_device)
            interpreter, taken = self._interpreters[value], source.take(index, index).inputs
            inputs = estimator.constants() | {
                each: taken[each] for each in interpreter.inputs if each.distribution
            }
            setting = estimator.setting(self._modules, {name: len(part)}, width, self._seed + start, {})
            soft = interpreter(inputs, setting)[1][value]
            weights = torch.from_numpy(table[lines[part]]).to(soft.device)
            total += gradient_of((soft.reshape(len(soft), -1) * weights).sum(), self._tensors)
        return total * (len(rows) / max(len(order), 1))

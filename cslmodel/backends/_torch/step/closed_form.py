"""A step's gradient from closed forms in NumPy, for `solve` on the CPU.

On a small batch, torch spends its time in dispatching operations and not in arithmetic. So the values that are
averaged are written once as forms, which each step runs on a tape, and our own small models run in NumPy too. Torch
computes the leaves that are left, such as a user's module, and autograd takes over from the slopes in those.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk

from ..batches.counterfactuals import SharingInterpreter
from ..batches.plan import Plan
from ..batches.rows import Rows, Source
from .dense import Stack, is_small_stack
from .primal import gradient_of
from .tape import Tape
from .writing import Entry, Writing, is_narrow

#: In a batch. A tape works in float64 on one thread, so its lead falls as torch's threads get work.
MOST_ROWS = 2048

#: From an event and the number of rows: the a and b for which its surrogate's squared width is a + b * mean square.
Blend = Callable[[Node, int], tuple[float, float]]
#: For some entries of a leaf, the position of each and its register on the tape.
_Reads = list[tuple[int, int]]


class ClosedForms:
    """The formulas of the tables that have one, and the interpreter of all that is left to torch."""

    def __init__(
        self,
        plan: Plan,
        sources: Mapping[str, Source],
        constants: Mapping[Node, Tensor],
        tensors: Sequence[Tensor],
        modules: Mapping[str, nn.Module],
    ) -> None:
        """`tensors` are all that is trained. NumPy may run those `modules`, which must only ever change in place."""
        self._tensors, self._dtype = tensors, np.float64 if plan.dtype == torch.float64 else np.float32
        ends = [0, *accumulate(each.numel() for each in tensors)]
        places = {each: slice(*span) for each, span in zip(tensors, pairwise(ends), strict=True)}
        self._size, self.formulas = ends[-1], dict[str, Formula]()
        left: list[Node] = []
        for name, averages in plan.averages.items():
            values = [each.value for each in averages] + [each.value for each in plan.per_row[name]]
            resident, shapes = sources[name].resident, plan.program.binding.shapes
            if resident and all(is_narrow(shapes[each.node]) for each in averages):
                data = {**constants, **resident.inputs}
                formula = self.formulas[name] = Formula(Writing(plan, values, data), self._dtype)
                formula.run_directly(modules, data, places)
                values = [leaf for leaf, _ in formula.leaves]
            left += values
        self.rest = (
            SharingInterpreter(left, plan.program.binding.memory.encoders, plan.streamed) if left else None
        )

    def gradient(self, parts: Sequence[Tensor], sweeps: Iterable["Sweep"]) -> Tensor:
        """The flat gradient of the sum of these parts, and of these sweeps' values at their prices."""
        gradient, parts = np.zeros(self._size, self._dtype), list(parts)
        with np.errstate(all="ignore"):
            for sweep in sweeps:
                parts += sweep.formula.pull(sweep, gradient)
        total = torch.from_numpy(gradient)
        return total.add_(gradient_of(sum(parts[1:], parts[0]), self._tensors)) if parts else total


@dataclass
class Sweep:
    """A formula on one batch. `true` and `soft` have a column for each averaged value, and then for each `always`."""

    formula: "Formula"
    true: Tensor
    soft: Tensor
    #: The mean square of each event's margin.
    margins: dict[Node, Tensor]
    #: What the way back needs: the tape's registers and slopes, each stack's layers, and the leaves with a gradient.
    trace: tuple[Any, Any]
    layers: list[list[Array]]
    leaves: list[tuple[Tensor, _Reads]]
    #: For each column, every row's weight in the Lagrangian. The caller fills it in.
    prices: list[Array] = field(default_factory=list)


class Formula:
    """The values in each row of one table, as a function of their leaves."""

    def __init__(self, writing: Writing, dtype: Any) -> None:
        self._sharpness, self._dtype, self._width = writing.sharpness, dtype, len(writing.soft)
        self._stepped = writing.true != writing.soft
        self._tape = Tape(writing.soft + writing.true * self._stepped, dtype)
        #: Those that torch computes, each with whether it is softened.
        self.leaves: dict[tuple[Node, bool], _Reads] = {}
        for entry, register in self._tape.given.items():
            assert isinstance(entry, Entry)
            self.leaves.setdefault((entry.leaf, entry.soft), []).append((entry.position, register))
        #: With the entries that are read of each of its calls.
        self._stacks: list[tuple[Stack, list[_Reads]]] = []

    def run_directly(
        self, modules: Mapping[str, nn.Module], data: Mapping[Node, Tensor], places: Mapping[Tensor, slice]
    ) -> None:
        """Take from torch the calls of our own small models on dense data, but for those that it needs itself."""
        needed = set(walk(arg for leaf, _ in self.leaves for arg in leaf.args))
        calls: dict[str, list[Node]] = {}
        for leaf, _ in self.leaves:
            if isinstance(leaf.op, ops.Call) and leaf.distribution and not leaf.op.model.user_code:
                name, inputs = leaf.op.model.name, data.get(leaf.args[0])
                if (
                    name in modules
                    and is_small_stack(modules[name])
                    and inputs is not None
                    and not inputs.is_sparse
                ):
                    calls.setdefault(name, []).append(leaf)
        for name, own in calls.items():
            if not needed.isdisjoint(own):
                continue
            stack = Stack(modules[name], [data[each.args[0]] for each in own], places)
            self._stacks.append((stack, [self.leaves.pop((each, False)) for each in own]))

    def run(
        self, rows: Rows, true: Mapping[Node, Tensor], soft: Mapping[Node, Tensor], blend: Blend
    ) -> Sweep:
        """Compute the values in some rows of the table, given torch's true and softened leaves."""
        assert rows.index is not None
        index, scores, leaves = rows.index.numpy(), dict[int, Array](), []
        length = len(index)
        for (leaf, is_soft), reads in self.leaves.items():
            tensor = (soft if is_soft else true)[leaf]
            entries = tensor.numpy(force=True).reshape(tensor.shape[0], -1)
            _read(entries if len(entries) == length else entries.repeat(length, axis=0), reads, scores)
            if tensor.requires_grad and is_soft == leaf.stepped:
                leaves.append((tensor, reads))
        for event, sharpness in self._sharpness.items():
            sharpness.blend = blend(event, length)
        with np.errstate(all="ignore"):  # as in torch, a NaN is carried along, and dealt with later
            layers = [stack.forward(index) for stack, _ in self._stacks]
            for seen, (_, calls) in zip(layers, self._stacks, strict=True):
                for number, reads in enumerate(calls):
                    _read(seen[-1][number * length : (number + 1) * length], reads, scores)
            trace = self._tape.run(scores, index)
        columns = np.empty((length, len(self._tape.outputs)))
        for column, register in enumerate(self._tape.outputs):
            columns[:, column] = trace[0][register]
        softs = torch.from_numpy(columns[:, : self._width])
        trues = torch.from_numpy(columns[:, self._width :]) if self._stepped else softs
        margins = {event: torch.from_numpy(np.array(each.square)) for event, each in self._sharpness.items()}
        return Sweep(self, trues, softs, margins, trace, layers, leaves)

    def pull(self, sweep: Sweep, gradient: Array) -> list[Tensor]:
        """Add the stacks' gradient of `(soft * prices).sum()`. Returns numbers whose gradients are the rest of it."""
        pulled, length, parts = self._tape.pull(*sweep.trace, sweep.prices), len(sweep.prices[0]), []
        for seen, (stack, calls) in zip(sweep.layers, self._stacks, strict=True):
            slopes = np.zeros(seen[-1].shape, self._dtype)
            for number, reads in enumerate(calls):
                _write(slopes[number * length : (number + 1) * length], reads, pulled)
            stack.backward(seen, slopes, gradient)
        for leaf, reads in sweep.leaves:
            slopes = np.zeros((length, leaf.numel() // leaf.shape[0]), self._dtype)
            _write(slopes, reads, pulled)
            # A leaf that all rows share is broadcast, and so gets the sum of their slopes.
            parts.append((leaf * torch.from_numpy(slopes if leaf.ndim > 1 else slopes[:, 0])).sum())
        return parts


def _read(entries: Array, reads: _Reads, scores: dict[int, Array]) -> None:
    for position, register in reads:
        scores[register] = entries[:, position].astype(float)


def _write(entries: Array, reads: _Reads, slopes: Mapping[int, Array]) -> None:
    for position, register in reads:
        entries[:, position] = slopes.get(register, 0)

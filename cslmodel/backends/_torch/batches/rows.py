"""Rows of a table as tensors, with each row's place among the quantities."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import PerRow
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.groups import members
from cslmodel._evaluation.torch_values import as_tensor
from cslmodel._language.nodes import Node

from .plan import Plan

_RESIDENT_CELLS = 1 << 28  # a GiB in float32
UNCOVERED = -1e100  # the excess of a row that an `always` does not cover


@dataclass(frozen=True)
class Rows:
    """Some rows of one distribution.

    Attributes:
        slots: For each row and each average, the first quantity that the row adds to, or `program.size` for none.
        weights: `weights @ values / mass` is an unbiased estimate of the sum of `values` over the whole table.
        index: The rows' numbers in the training table, where they are known.
    """

    inputs: Mapping[Node, Tensor]
    slots: Tensor
    weights: Tensor
    mass: float = 1.0
    index: Tensor | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def part(self, number: int, count: int) -> "Rows":
        """One of `count` parts, which stands for the table as the whole does. Too few rows to part stay whole."""
        if count == 1 or len(self) < count:
            return self
        chosen = torch.arange(number, len(self), count, device=self.weights.device)
        return Rows(
            {node: values.index_select(0, chosen) for node, values in self.inputs.items()},
            self.slots[number::count].contiguous(),
            self.weights[number::count],
            self.mass / count,
            None if self.index is None else self.index[number::count],
        )


#: By distribution.
Batch = Mapping[str, Rows]


def in_parts(batch: Batch, most: int | None) -> list[Batch]:
    """The batch in even parts of at most so many rows. A part keeps two, as BatchNorm needs, unless `most` is 1."""
    if most is None:
        return [batch]
    rows = max(map(len, batch.values()), default=1)
    count = max(1, min(math.ceil(rows / most), rows // min(most, 2)))
    return [{name: each.part(number, count) for name, each in batch.items()} for number in range(count)]


class _Taken(Mapping[Node, Tensor]):
    """Some rows of a table's inputs. Each is gathered when it is first read, since a step may not need it."""

    def __init__(self, whole: Mapping[Node, Tensor], index: Tensor) -> None:
        self._whole, self._index = whole, index
        self._gathered: dict[Node, Tensor] = {}

    def __getitem__(self, node: Node) -> Tensor:
        if node not in self._gathered:
            self._gathered[node] = self._whole[node].index_select(0, self._index)
        return self._gathered[node]

    def __iter__(self) -> Iterator[Node]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


class Source:
    """One table. It stays on the device if it fits, and is otherwise read a batch at a time."""

    def __init__(self, plan: Plan, binding: Binding, name: str, device: torch.device, *, once: bool = False):
        """`once` says that it will be read too seldom to be worth keeping."""
        self._plan, self._binding, self._name, self._device = plan, binding, name, device
        self.length = len(binding.tables[name])
        self._members = [members(binding, each.node) for each in plan.averages[name]]
        cells = sum(math.prod(binding.shapes.get(each, ())) for each in plan.inputs[name]) + len(
            self._members
        )
        keep = not once and not binding.tables[name].lazy and cells * self.length <= _RESIDENT_CELLS
        self.resident = self.whole() if keep else None
        #: Where `take` wants its row numbers, so that reading them does not wait for the device.
        self.index_device = device if keep else torch.device("cpu")

    @property
    def groupings(self) -> list[Array]:
        """The distinct ways in which the statistics divide the rows."""
        masks = [each.mask for each in self._plan.per_row[self._name] if each.mask is not None]
        distinct = {id(each): each for each in self._members if each is not None}
        return [*(each.astype(np.int64) for each in distinct.values()), *(mask - 1 for mask in masks)]

    def read_ahead(self, batches: Sequence[Tensor], key: Sequence[int]) -> None:
        """Say which rows `take` will be asked for, in order, so that loader workers can fetch them."""
        if (workers := self._binding.team.workers) and self.resident is None:
            self._binding.tables[self._name].read_ahead([each.numpy() for each in batches], workers, key)

    def whole(self) -> Rows:
        return self._read(None)

    def at(self, rows: Array) -> Rows:
        """These rows, with equal weights."""
        index = torch.from_numpy(np.ascontiguousarray(rows)).to(self.index_device)
        return self.take(index, torch.ones_like(index, dtype=torch.float64))

    def take(self, index: Tensor, weights: Tensor, mass: float = 1.0) -> Rows:
        if (resident := self.resident) is None:
            rows = self._read(index.numpy())
            return replace(rows, weights=self._send(weights), mass=mass, index=self._send(index))
        return Rows(
            _Taken(resident.inputs, index), resident.slots.index_select(0, index), weights, mass, index
        )

    def _read(self, index: Array | None) -> Rows:
        plan, nodes = self._plan, self._plan.inputs[self._name]
        length = self.length if index is None else len(index)
        slots = np.empty((length, len(self._members)), dtype=np.int64)
        for column, (average, groups) in enumerate(
            zip(plan.averages[self._name], self._members, strict=True)
        ):
            chosen = 0 if groups is None else (groups if index is None else groups[index]).astype(np.int64)
            slots[:, column] = plan.slot(average, chosen)
        values = self._binding.inputs(nodes, index) if nodes else []
        return Rows(
            {
                node: self._send(as_tensor(value, plan.dtype))
                for node, value in zip(nodes, values, strict=True)
            },
            self._send(torch.from_numpy(slots)),
            torch.ones(length, dtype=torch.float64, device=self._device),
        )

    def _send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device, non_blocking=True)


def covered(each: PerRow, rows: Rows, values: Tensor) -> Tensor:
    """The values of an `always` in float64, and far inside the limit in rows that it does not cover."""
    values = values.detach().double().nan_to_num(UNCOVERED, 1e30, UNCOVERED).expand(len(rows))
    condition = each.comparison.condition
    return values if condition is None else torch.where(rows.inputs[condition] > 0, values, UNCOVERED)

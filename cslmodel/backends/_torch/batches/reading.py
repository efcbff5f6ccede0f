"""The user's own batches, as `Rows`.

Tensors that are on a GPU, or that carry a gradient, are read where they lie. That skips the checks for NaN and
for wrong labels, which would wait for the device. Everything else is read and checked as any table is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import flat, squeezed
from cslmodel._compiler.program import Average
from cslmodel._data import Feature, as_table
from cslmodel._data.features.base import design_of
from cslmodel._data.features.one_hot import hits
from cslmodel._errors import DataError, suggestion
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.groups import partition
from cslmodel._evaluation.torch_values import Interpreter, Setting, as_tensor
from cslmodel._evaluation.values import dense
from cslmodel._language import ops
from cslmodel._language.conditions import split_condition
from cslmodel._language.nodes import Node, mean_parts, walk
from cslmodel._language.printing.text import describe

from ..step.estimator import Modules
from .plan import Plan
from .rows import Rows, Source


def read(plan: Plan, name: str, batch: Any, modules: Modules, device: torch.device) -> Rows:
    """A batch of the distribution `name`, taken to be a uniform sample of its training table."""
    binding = plan.program.binding
    if stays_in_torch(batch):
        rows = _TensorBatch(plan, name, batch, modules, device).rows()
    else:
        rows = Source(plan, binding.on({name: as_table(batch)}), name, device, once=True).whole()
    for node, values in rows.inputs.items():
        if node in binding.shapes:
            _require_shape(describe(node, 70), values, binding.shapes[node], node in plan.flexible)
    return replace(rows, mass=len(rows) / len(binding.tables[name]))


def _require_shape(subject: str, values: Tensor, shape: tuple[int, ...], may_vary: bool = False) -> None:
    found = squeezed(values).shape[1:]
    if found != (() if shape == (1,) else shape) and not (may_vary and values.ndim == 1 + len(shape)):
        raise DataError(
            f"In this batch {subject} has shape {tuple(values.shape[1:])} in each row, but in training it had "
            f"{shape}. Give batches the columns of the training table."
        )


def stays_in_torch(batch: Any) -> bool:
    """Whether the batch has tensors that must be read where they lie."""
    return isinstance(batch, Mapping) and any(map(_stays, batch.values()))


def _stays(column: object) -> bool:
    return isinstance(column, Tensor) and (column.requires_grad or column.device.type != "cpu")


class _TensorBatch:
    def __init__(
        self, plan: Plan, name: str, batch: Mapping[Any, Any], modules: Modules, device: torch.device
    ):
        self._plan, self._name, self._device, self._batch = plan, name, device, batch
        self._tensors = {column: values for column, values in batch.items() if _stays(values)}
        self._length = len(next(iter(self._tensors.values())))
        others = {column: values for column, values in batch.items() if column not in self._tensors}
        # A column of zeros stands in for each tensor, so that the table knows every name and the length.
        blanks = {column: np.zeros(len(values)) for column, values in self._tensors.items()}
        self._table = as_table(blanks | others)
        self._host: Binding = plan.program.binding.on({name: self._table})
        self._setting = Setting(modules, plan.dtype, device, {name: self._length})
        self._values: dict[Node, Tensor] = {}

    def rows(self) -> Rows:
        plan = self._plan
        slots = [plan.slot(each, self._groups(each)) for each in plan.averages[self._name]]
        return Rows(
            {each: self._value(each) for each in plan.inputs[self._name]},
            torch.stack(slots, 1)
            if slots
            else torch.zeros(self._length, 0, dtype=torch.int64, device=self._device),
            torch.ones(self._length, dtype=torch.float64, device=self._device),
        )

    def _reads_tensors(self, of: Node) -> bool:
        encoders = self._host.memory.encoders
        return any(
            (isinstance(each.op, ops.Column) and each.op.name in self._tensors)
            or (isinstance(each.op, ops.Rows) and any(map(each.op.may_read, self._tensors)))
            or (
                isinstance(each.op, ops.Features)
                and not self._tensors.keys().isdisjoint(encoders[each.op.encoding].columns)
            )
            for each in walk([of])
        )

    def _value(self, of: Node) -> Tensor:
        if of not in self._values:
            self._values[of] = self._compute(of)
        return self._values[of]

    def _compute(self, of: Node) -> Tensor:
        op, encoders = of.op, self._host.memory.encoders
        if not self._reads_tensors(of):
            return self._send(self._host.static(of))
        if isinstance(op, ops.Column):
            values = squeezed(self._tensors[op.name].to(self._device))
            _require_shape(
                f"the column {op.name!r}", values, self._host.shapes[of], of in self._plan.flexible
            )
            return (
                values.to(self._plan.dtype)
                if values.is_floating_point() or values.dtype == torch.bool
                else values
            )
        if isinstance(op, ops.Features):
            return self._features(of, op)
        if isinstance(op, ops.InGroup):
            return squeezed(self._inside(of.args, op.groups).to(self._plan.dtype))
        if isinstance(op, ops.Rows):
            raise DataError(
                "A frozen estimator cannot read tensors that are on a device or have gradients. "
                "Score the table once, and give the scores to each batch as a column."
            )
        if isinstance(op, ops.Codes):
            return hits(self._value(of.args[0])[:, None], op.levels).byte().argmax(1)
        interpreter = Interpreter([of], encoders, computed=[of])
        return interpreter({each: self._value(each) for each in interpreter.inputs}, self._setting)[0][of]

    def _features(self, of: Node, op: ops.Features) -> Tensor:
        encoder, assigned = (
            self._host.memory.encoders[op.encoding],
            dict(zip(op.assigned, of.args, strict=True)),
        )
        tensors, given = {}, {}
        for column in encoder.columns:
            if (arg := assigned.get(column)) is not None and self._reads_tensors(arg):
                tensors[column] = flat(self._value(arg))
            elif arg is not None:
                given[column] = dense(self._host.static(arg))[slice(None) if arg.distribution else 0]
            elif column in self._tensors:
                _require_shape(
                    f"the column {column!r}", self._tensors[column], encoder.shapes.get(column, ())
                )
                tensors[column] = flat(self._tensors[column].to(self._device))
            elif column not in self._batch:
                raise DataError(f"The batch has no column {column!r}. {suggestion(column, self._batch)}")

        def on_host(feature: Feature) -> Tensor:
            return flat(self._send(design_of([feature], self._table, given)))

        parts = [feature.substitute(tensors, on_host).to(self._plan.dtype) for feature in encoder.features]
        return squeezed(torch.cat(parts, 1))

    def _groups(self, average: Average) -> Tensor:
        """Each row's group number, or -1."""
        _, condition, keys = mean_parts(average.node)
        inside = self._inside(keys, self._host.groups.get(average.node, [None]))
        if (fixed := split_condition(condition)[0]) is not None:
            inside &= self._value(fixed)[:, None] > 0
        return torch.where(inside.any(1), inside.byte().argmax(1), -1)

    def _inside(self, keys: Sequence[Node], groups: Sequence[Any]) -> Tensor:
        """Whether each row is in each group."""
        inside = torch.ones(self._length, len(groups), dtype=torch.bool, device=self._device)
        for position, key in enumerate(keys):
            levels = [group[position] if len(keys) > 1 else group for group in groups]
            if self._reads_tensors(key):
                raw = self._tensors[key.op.name] if isinstance(key.op, ops.Column) else self._value(key)
                inside &= hits(raw.to(self._device).reshape(-1, 1), levels)
            else:
                codes, present = partition(self._host, (key,))
                inside &= (
                    self._send(np.array([[one == level for level in levels] for one in present])[codes]) > 0
                )
        return inside

    def _send(self, value: Any) -> Tensor:
        return as_tensor(value, self._plan.dtype).to(self._device, non_blocking=True)

"""Whether users' code and data still give what they gave when a checkpoint was written.

Code has no digest that sees its constants and ignores its spelling, so it is run, at the checkpoint's weights, and a
sketch of what comes out is compared. A sketch is a few weighted sums, so a tolerance can allow for rounding.
"""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from cslmodel._codecs import listed
from cslmodel._data import ENCODER, Table
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.groups import members
from cslmodel._evaluation.torch_values import Setting, as_tensor
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, find
from cslmodel._language.printing.text import describe
from cslmodel._models.torch_modules import evaluating, to_module

from .randomness import repeatable
from .samplers import draw
from .step.primal import gradient_of, shaped, widened
from .step.stepper import tensors_of
from .training import Training

#: By the name of what was sketched, as a message gives it.
Sketches = dict[str, Tensor]

_BUCKETS = 64  # sums in a sketch; with this many, the distance between two random ones varies by about 10%
_BATCHES = 64  # of rows that the code is run on at each write: the cost of about 20 steps
_GLANCE = 64  # rows that are read twice, to see whether a data set augments them
_REPEATS = 4  # runs that show how much a sketch varies by itself, where a generator is out of our reach
_NOISE_MARGIN = 2  # times the largest of those variations
#: Relative tolerances: for data and for computed values on the same kind of machine, and for both on another.
_READ, _COMPUTED, _ELSEWHERE = 1e-12, 1e-5, 1e-2


class Probe:
    """It leaves the run, and the global random generators, as they were."""

    def __init__(self, training: Training) -> None:
        self._training, self._program = training, training.program
        device = training.device
        chip = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
        self._machine = f"{torch.__version__} {chip} {torch.backends.cpu.get_cpu_capability()}"
        self._constants = [each.cpu() for each in training.stepper.estimator.constants().values()]
        #: These can depend on a random reading of the data, so a comparison uses the checkpoint's own.
        self._fitted = {
            "encoders": listed(ENCODER).dumps(self._program.binding.memory.encoders.values()),
            "constants": self._constants,
        }

    def record(self) -> dict[str, Any]:
        """What `difference` needs, at the present weights."""
        outputs = self._outputs(self._fitted)
        return {"machine": self._machine, "fitted": self._fitted, "data": self._data, "outputs": outputs}

    def difference(self, record: Mapping[str, Any]) -> str | None:
        """The name of something that has changed. The run must have the weights that it had for `record`."""
        same = record["machine"] == self._machine
        if changed := _changed(record["data"], self._data, self._read_data, _READ if same else _COMPUTED):
            return changed
        tensors = (each for each in self._training.registered.parameters() if each.is_floating_point())
        tolerance = max(_COMPUTED if same else _ELSEWHERE, *(torch.finfo(each.dtype).eps for each in tensors))
        outputs = partial(self._outputs, record["fitted"])
        return _changed(record["outputs"], outputs(), outputs, tolerance)

    @cached_property
    def _data(self) -> Sketches:
        return self._read_data()

    def _read_data(self) -> Sketches:
        """Every cell of the tables, on disk or not."""
        with repeatable(self._training.device):
            tables = self._program.binding.tables
            return self._columns({name: tables[name] for name in self._training.sources}, "table")

    def _columns(self, tables: Mapping[str, Table], kind: str) -> Sketches:
        read = self._program.binding.memory.columns_read(self._program.statement.roots)
        found: Sketches = defaultdict(int)  # type: ignore[arg-type]
        for name, table in tables.items():
            columns, start = [each for each in read.get(name, ()) if not table.is_text(each)], 0
            for piece in table.pieces():
                for column in columns:
                    is_sparse = table.is_sparse(column)
                    cells = (
                        np.column_stack(scipy.sparse.find(piece.matrix(column)))
                        if is_sparse
                        else piece.unchecked(column)
                    )
                    values = as_tensor(
                        np.nan_to_num(cells) if table.has_holes(column) else cells, torch.float64
                    )
                    found[f"{kind}: the column {column!r} of {name!r} differs"] += _sketch(values, start)
                start += len(piece)
        return dict(found)

    def _outputs(self, fitted: Mapping[str, Any]) -> Sketches:
        """What samplers, functions and modules give, and the gradient through them in training mode."""
        training, program = self._training, self._program
        roots, samplers = program.statement.roots, training.run.samplers
        if not samplers and not _has_code(*roots):
            return {}
        with repeatable(training.device):
            models = {name: self._copy(name) for name in training.models}
            drawn = {name: draw(name, sampler, models, [0]) for name, sampler in samplers.items()}
            found = self._columns(drawn, "sampler") | self._folded()
            saved = listed(ENCODER).loads(fitted["encoders"])
            encoders = dict(zip(program.binding.memory.encoders, saved, strict=True))
            binding = replace(
                program.binding.on(drawn), memory=replace(program.binding.memory, encoders=encoders)
            )
            batches = list(self._batches(binding))
            parts = defaultdict(list)
            with evaluating(models.values()), torch.no_grad():
                for batch in batches:
                    for node, values in self._values(batch, models, fitted).items():
                        parts[f"function or module: {describe(node, 70)} gives other values"].append(
                            _sketch(values)
                        )
            found |= {name: torch.cat(sketches) for name, sketches in parts.items()}
            # BatchNorm rests, since its synchronised form would wait for the other processes.
            norms = (
                p for each in models.values() for p in each.modules() if hasattr(p, "track_running_stats")
            )
            with evaluating(norms):
                outputs = self._values(batches[0], models, fitted).values()
                total = sum((widened(each).sin().mean() for each in outputs), torch.zeros(()))
                pieces = shaped(gradient_of(total, tensors := tensors_of(models)), tensors)
                gradient = _sketch(torch.stack([widened(each).norm() for each in pieces]))
        # Each kind of device draws its own masks.
        return found | {
            f"function or module: its gradient in training differs on {training.device.type}": gradient
        }

    def _copy(self, name: str) -> nn.Module:
        """A model with the present weights and no other trace of training, as it is after a resumption."""
        training, live = self._training, self._training.models[name]
        if not tensors_of({name: live}):
            return live
        module = to_module(self._program.binding.parameters[name], training.plan.dtype, training.device)
        module.load_state_dict(live.state_dict())
        for part, original in zip(module.modules(), live.modules(), strict=False):
            part.training = original.training
        return module

    def _folded(self) -> Sketches:
        """What the compiler worked out from the data, where another reading cannot change it."""
        program, binding = self._program, self._program.binding
        once, twice = (
            self._columns(
                {name: table.take(slice(_GLANCE)) for name, table in binding.tables.items()}, "table"
            )
            for _ in range(2)
        )
        if self._training.run.samplers or any(not once[name].equal(twice[name]) for name in once):
            return {}
        arrays = [
            *(
                each
                for part in (program.rows, program.objective)
                for each in (part.constant, part.matrix.data)
            ),
            *(members(binding, each.node) for each in program.averages),
        ]
        values = [as_tensor(each, torch.float64) for each in arrays if each is not None and each.size]
        return {
            f"function or module: a limit, a condition or a group differs (part {number})": _sketch(each)
            for number, each in enumerate([*values, *self._constants], 1)
        }

    def _batches(self, binding: Binding) -> Iterator[Binding]:
        """Rows from all over each table, and all the rows of a small one."""
        size = self._training.length.batch_size
        tables = {name: binding.tables[name] for name in self._training.plan.averages}
        count = min(_BATCHES, max((-(-len(table) // size) for table in tables.values()), default=1))
        for number in range(count):
            yield binding.on({
                name: table.take(np.linspace(0, len(table) - 1, count * size).astype(int)[number::count])
                for name, table in tables.items()
            })  # fmt: skip

    def _values(
        self, batch: Binding, models: Mapping[str, nn.Module], fitted: Mapping[str, Any]
    ) -> dict[Node, Tensor]:
        """The values that come straight from users' code."""
        plan, device = self._training.plan, self._training.device
        given = {
            node: value.to(device) for node, value in zip(plan.constants, fitted["constants"], strict=True)
        }
        for nodes in filter(None, plan.inputs.values()):
            given.update(
                zip(nodes, (as_tensor(each, plan.dtype) for each in batch.inputs(nodes)), strict=True)
            )
        for each in plan.inner:
            means = self._training.stepper.estimator.mean[each.span]
            given[each.node] = means.view(len(each.counts), *batch.shapes[each.node])
        given = {node: value.to(device, copy=True) for node, value in given.items()}
        setting = Setting(
            models, plan.dtype, device, {name: len(batch.tables[name]) for name in plan.averages}
        )
        values = plan.rows(given, setting)[1] | plan.terms(given, setting)[1]
        return {
            node: value
            for node, value in values.items()
            if (
                isinstance(node.op, ops.Apply | ops.Call | ops.WorstCase)
                or (node.static and node.distribution)
            )
            and _has_code(node)
        }


def _has_code(*roots: Node) -> bool:
    return bool(find(roots, ops.Apply)) or any(each.module is not None for each in owners(roots))


def _sketch(values: Tensor, start: int = 0) -> Tensor:
    """Sums of the cells under weights with no pattern. Rows count from `start`, so a table's pieces add up."""
    cells = values.detach().to("cpu", torch.float64).nan_to_num(0.5, 1e30, -1e30).reshape(len(values), -1)
    rows, columns = torch.arange(start, start + len(cells)), torch.arange(cells.shape[1])
    sums = (cells @ (columns.double() ** 2).cos()) * (rows.double() ** 2).cos()
    return sums.new_zeros(_BUCKETS).index_add_(0, rows % _BUCKETS, sums)


def _changed(saved: Sketches, now: Sketches, again: Callable[[], Sketches], tolerance: float) -> str | None:
    """The first sketch that is further from the saved one than rounding and its own randomness explain."""
    gaps = {
        name: _distance(saved[name], now[name]) - tolerance * float(now[name].norm())
        for name in now
        if name in saved
    }
    suspects = [name for name in gaps if gaps[name] > 0]
    for _ in range(_REPEATS):
        if suspects:
            other = again()
            suspects = [n for n in suspects if gaps[n] > _NOISE_MARGIN * _distance(other[n], now[n])]
    return next(iter(suspects), None)


def _distance(one: Tensor, other: Tensor) -> float:
    """A sampler's draws may differ in length, so the shorter sketch is padded."""
    return float(nn.utils.rnn.pad_sequence([one, other]).diff().norm())

"""The units of a model's inputs and outputs, so that its start and its steps suit data of any size.

Left to gradient steps, a target near 1e5 drags all the weights up with the intercept, and they never recover; one
near 1e-5 is drowned by the first step. Measuring the weights in these units is like standardising the data.
"""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel._compiler.program import Program
from cslmodel._evaluation.passes import calls_module, is_bulky
from cslmodel._evaluation.torch_values import Interpreter
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, walk
from cslmodel._models.torch_modules import evaluating

from .batches.rows import Batch
from .step.estimator import Estimator, Modules
from .step.primal import Unit, gradient_of
from .step.stepper import Stepper

#: Sizes between these need no unit of their own.
_ORDINARY_INPUTS, _ORDINARY_OUTPUTS = (0.05, 5), (0.1, 10)
_SMALLEST, _LARGEST = 1e-15, 1e15  # of an output; squares of these fit in float32
#: A model keeps its output layer if a new one would have this many times its loss. Where the outputs need no unit,
#: a new layer is worth little, and must halve the loss.
_LEARNT, _LEARNT_ORDINARY = 1.5, 0.5

Loss = Callable[[], Tensor]


def output_layer(module: nn.Module) -> nn.Module | None:
    """The last part with parameters of its own, which in most networks sets the scale of the output."""
    parts = [
        part for part in module.modules() if any(p.requires_grad for p in part.parameters(recurse=False))
    ]
    return parts[-1] if parts else None


@torch.no_grad()
def measure_units(
    stepper: Stepper, batch: Batch, modules: Modules, *, move: bool, trained: Collection[str]
) -> dict[Tensor, Unit]:
    """The units of the tensors that need one. With `move`, the models' starting weights are put in them.

    The models named in `trained` keep their output layer, unless a new one is better.
    """
    estimator = stepper.estimator
    found: dict[Tensor, Unit] = {}
    for name, inputs in _raw_inputs(estimator, batch).items():
        weight = next(modules[name].parameters())
        found[weight] = Unit(_input_units(inputs).to(weight))
        if move:
            weight.mul_(found[weight].size)
    waiting = dict(modules)
    with evaluating(modules.values()):
        for name, loss in _losses(estimator, batch, modules):
            layer = output_layer(waiting[name]) if name in waiting else None
            if isinstance(layer, nn.Linear) and (best := _best_constant(layer, loss)):
                del waiting[name]
                for tensor, unit in _output_units(
                    layer, loss, *best, move=move, trained=name in trained
                ).items():
                    found[tensor] = Unit(unit.size * found.get(tensor, Unit()).size, unit.origin)
        for bias in _cancelling(stepper, batch, modules) - found.keys():
            found[bias] = Unit(idle=True)
    return found


def _cancelling(stepper: Stepper, batch: Batch, modules: Modules) -> set[Tensor]:
    """The intercepts that drop out of the whole problem, as when it reads only differences of scores."""
    heads = [layer for layer in map(output_layer, modules.values()) if isinstance(layer, nn.Linear)]
    heads = [
        each
        for each in heads
        if each.bias is not None and each.bias.requires_grad and each.weight.requires_grad
    ]
    if stepper.program.per_row or not heads:
        return set()
    mixture = stepper.goal.new_tensor(np.random.default_rng(0).uniform(1, 2, len(stepper.program.rows)))
    with torch.enable_grad():
        loss = stepper.estimator.weighted(
            stepper.measure(batch, modules), stepper.rows.pull(mixture, stepper.goal)
        )
        slopes = [
            [gradient_of(loss, [t], keep=True).norm() for t in (each.bias, each.weight)] for each in heads
        ]
    return {
        head.bias
        for head, (bias, weight) in zip(heads, slopes, strict=True)
        if bias < 100 * torch.finfo(bias.dtype).eps * weight
    }


def _raw_inputs(estimator: Estimator, batch: Batch) -> dict[str, Tensor]:
    """The inputs, by model, of those of our models that read data which nothing has standardised."""
    inputs = {node: values for rows in batch.values() for node, values in rows.inputs.items()}
    found: dict[str, Tensor] = {}
    for call in find(estimator.plan.program.statement.roots, ops.Call):
        assert isinstance(call.op, ops.Call)
        standard = any(
            isinstance(each.op, ops.Features) and each.op.encoding.standardize for each in walk(call.args)
        )
        if not call.op.model.user_code and call.args[0] in inputs and not standard:
            found.setdefault(call.op.model.name, inputs[call.args[0]])
    return found


def _input_units(inputs: Tensor) -> Tensor:
    columns = (inputs if inputs.is_sparse else inputs.reshape(len(inputs), -1)).double()
    # Zeros are left out, or a rare indicator would look like a small number.
    squares, counts = (each.sum(0).to_dense() for each in (columns * columns, columns.sign().abs()))
    sizes = (squares / counts).sqrt()
    return torch.where((sizes < _ORDINARY_INPUTS[0]) | (sizes > _ORDINARY_INPUTS[1]), 1 / sizes, 1)


def _losses(estimator: Estimator, batch: Batch, modules: Modules) -> Iterator[tuple[str, Loss]]:
    """The averages that compare one model's output with data, those of the objective first."""
    program = estimator.plan.program
    goal = program.objective.matrix.toarray()[0]
    for average in sorted(program.averages, key=lambda each: not goal[each.span].any()):
        name = _judged_model(average.value)
        # Scores of a whole vocabulary or image have no one unit, and the search would take dozens of passes.
        if name is None or average.distribution not in batch or _has_bulk(program, average.value, name):
            continue
        rows = batch[average.distribution]
        column = estimator.plan.averages[average.distribution].index(average)
        weights = rows.weights * (rows.slots[:, column] < program.size)
        interpreter = estimator.plan.interpreter(average.value)

        def loss(
            node: Node = average.value, run: Interpreter = interpreter, weights: Tensor = weights
        ) -> Tensor:
            inputs = estimator.constants() | {k: v for each in batch.values() for k, v in each.inputs.items()}
            setting = estimator.setting(modules, {n: len(each) for n, each in batch.items()}, 1.0, 0, {})
            values = run(inputs, setting)[0][node]
            return (values.reshape(len(values), -1).sum(1) * weights).sum()

        yield name, loss


def _has_bulk(program: Program, value: Node, name: str) -> bool:
    calls = (
        each
        for each in find([value], ops.Call)
        if isinstance(each.op, ops.Call) and each.op.model.name == name
    )
    return any(calls_module(each) and is_bulky(program.binding.shapes[each]) for each in calls)


def _judged_model(value: Node) -> str | None:
    """The one trained model whose output `value` reads, if it also reads a target."""
    outside = walk([value], lambda each: () if isinstance(each.op, ops.Call) or each.static else each.args)
    names = {
        each.op.model.name for each in outside if isinstance(each.op, ops.Call) and each.op.model.trainable
    }
    targets = any(each.distribution and not each.trainable for each in outside)
    return names.pop() if len(names) == 1 and targets and value.smooth else None


def _best_constant(layer: nn.Linear, loss: Loss) -> tuple[Tensor, float] | None:
    """The best constant output, and how far from it the loss doubles. A loss that only fades away has neither."""
    bias = layer.bias
    if bias is None or not (bias.requires_grad and layer.weight.requires_grad):
        return None

    def at(constant: Tensor) -> float:
        bias.copy_(constant)
        return math.inf if math.isnan(value := float(loss())) else value

    weights, biases = layer.weight.clone(), bias.clone()
    layer.weight.zero_()
    centre = _bisected(bias, loss)
    floor, low, high = at(centre), _SMALLEST, _LARGEST
    for _ in range(10):
        width = math.sqrt(low * high)
        low, high = (width, high) if at(centre - width) + at(centre + width) < 4 * floor else (low, width)
    bracketed = 0 < floor < min(at(centre - high), at(centre + high)) and _SMALLEST < low < high < _LARGEST
    for side in (-1, 1):
        # The loss must rise on both sides of every entry: behind a sigmoid, one may have run off to the flat.
        bias.copy_(centre + side * high)
        with torch.enable_grad():
            bracketed = bracketed and not bool((side * gradient_of(loss(), [bias]) <= 0).any())
    layer.weight.copy_(weights)
    bias.copy_(biases)
    return (centre, high) if bracketed else None


def _bisected(bias: Tensor, loss: Loss) -> Tensor:
    """Bisect on the sign of each entry's slope, first for its order of magnitude and then for its digits."""
    position, reach = torch.zeros_like(bias, dtype=torch.float64), math.asinh(_LARGEST / _SMALLEST)
    for halvings in range(1, 31):
        bias.copy_(_SMALLEST * position.sinh())
        with torch.enable_grad():
            slope = gradient_of(loss(), [bias])
        # Where the loss overflows, turn back.
        position -= reach / 2**halvings * torch.where(slope.isfinite(), slope, position).sign()
    return bias.detach().clone()


def _output_units(
    layer: nn.Linear, loss: Loss, centre: Tensor, width: float, *, move: bool, trained: bool
) -> dict[Tensor, Unit]:
    size = 1.0 if _ORDINARY_OUTPUTS[0] <= width <= _ORDINARY_OUTPUTS[1] else width
    weights, biases, before = layer.weight.clone(), layer.bias.clone(), float(loss())
    layer.weight.mul_(size)
    layer.bias.copy_(centre)
    if not move or float(loss()) > before * (_LEARNT_ORDINARY if size == 1 else 1 if trained else _LEARNT):
        layer.weight.copy_(weights)
        layer.bias.copy_(biases)
    near = (layer.bias - centre).norm() < layer.bias.norm() / 2
    return {layer.weight: Unit(size), layer.bias: Unit(size, centre if near else 0.0)}

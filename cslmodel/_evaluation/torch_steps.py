"""The steps of exact evaluation that only torch can take: users' modules and functions, and attacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from cslmodel._atoms.arrays import Array, squeezed
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node
from cslmodel._models import torch_calls
from cslmodel._models.torch_modules import evaluating, to_module, weights_of

from .torch_values import Interpreter, Setting, as_tensor
from .values import dense, operands

if TYPE_CHECKING:
    from .numpy_values import Scope

_BATCH = 1024
_CPU = torch.device("cpu")


def exact_step(of: Node, args: Sequence[Array], scope: Scope) -> Array:
    # A module may draw random numbers, if only to fill a lazy layer. The caller's generator stays as it was.
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(int(scope.rng.integers(2**62)))
        if isinstance(of.op, ops.Weights):
            return _array(squeezed(weights_of(scope.parameters[of.op.model.name], matrix=False)[None]))
        if isinstance(of.op, ops.Apply):
            return _array(torch_calls.apply(of, [as_tensor(np.array(arg), torch.float64) for arg in args]))
        if isinstance(of.op, ops.Call):
            return _scores(of, scope.parameters[of.op.model.name], args)
        return _attacked(of, args, scope)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().to(_CPU, torch.float64).numpy()


def _batches(args: Sequence[Array]) -> list[list[Array]]:
    rows = max(map(len, args))
    return [
        [arg[start : start + _BATCH] if len(arg) == rows else arg for arg in args]
        for start in range(0, rows, _BATCH)
    ]


def _scores(of: Node, module: nn.Module, args: Sequence[Array]) -> Array:
    device = next((value.device for value in module.parameters()), _CPU)
    parts = []
    with evaluating([module]):
        for batch in _batches(args):
            rows = max(map(len, batch))
            # Copies, since a module may write to its input.
            copies = [np.broadcast_to(arg, (rows, *arg.shape[1:])).copy() for arg in batch]
            parts.append(
                _array(torch_calls.call(of, module, [as_tensor(x, torch.float64, device) for x in copies]))
            )
    return np.concatenate(parts)


def _attacked(of: Node, args: Sequence[Array], scope: Scope) -> Array:
    known = dict(zip(operands(of), args, strict=True))
    plan = Interpreter([of], scope.encoders, [each for each in known if not each.static], computed=[of])
    extra = [each for each in plan.inputs if each not in known]
    known.update(zip(extra, map(dense, scope.run(extra, known)), strict=True))
    known = {each: value for each, value in known.items() if value.dtype != object}
    modules = {owner.name: to_module(scope.parameters[owner.name], torch.float64) for owner in owners([of])}
    parts = []
    with evaluating(modules.values()):
        for batch in _batches(list(known.values())):
            values = {each: as_tensor(value, torch.float64) for each, value in zip(known, batch, strict=True)}
            rows = {str(of.distribution): max(map(len, batch))}
            parts.append(_array(plan(values, Setting(modules, torch.float64, _CPU, rows))[0][of]))
    return np.concatenate(parts)

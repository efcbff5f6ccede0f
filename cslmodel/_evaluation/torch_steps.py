"""The steps of exact evaluation that only torch can take: users' functions, and attacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from cslmodel._atoms.arrays import Array
from cslmodel._language import ops
from cslmodel._language.models import differentiable
from cslmodel._language.nodes import Node
from cslmodel._models import torch_calls
from cslmodel._models.protocol import as_array
from cslmodel._models.torch_modules import batches, evaluating, exactly, to_module

from .torch_values import Interpreter, Setting, as_tensor
from .values import dense, operands

if TYPE_CHECKING:
    from .numpy_values import Scope


def exact_step(of: Node, args: Sequence[Array], scope: Scope) -> Array:
    with exactly(scope.rng):
        if isinstance(of.op, ops.Apply):
            return as_array(torch_calls.apply(of, [as_tensor(np.array(arg), torch.float64) for arg in args]))
        return _attacked(of, args, scope)


def _attacked(of: Node, args: Sequence[Array], scope: Scope) -> Array:
    known = dict(zip(operands(of), args, strict=True))
    plan = Interpreter([of], scope.encoders, [each for each in known if not each.static], computed=[of])
    extra = [each for each in plan.inputs if each not in known]
    known.update(zip(extra, map(dense, scope.run(extra, known)), strict=True))
    known = {each: value for each, value in known.items() if value.dtype != object}
    modules = {name: to_module(scope.parameters[name], torch.float64) for name in differentiable([of])}
    parts = []
    with evaluating(modules.values()):
        for batch in batches(list(known.values())):
            values = {each: as_tensor(value, torch.float64) for each, value in zip(known, batch, strict=True)}
            rows = {str(of.distribution): max(map(len, batch))}
            parts.append(
                as_array(plan(values, Setting(modules, torch.float64, torch.device("cpu"), rows))[0][of])
            )
    return np.concatenate(parts)

"""The steps of exact evaluation that only torch can take: users' functions, attacks, and atoms of bulky scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from cslmodel._atoms import Atom
from cslmodel._atoms.arrays import Array
from cslmodel._language import ops
from cslmodel._language.models import differentiable
from cslmodel._language.nodes import Node
from cslmodel._models import torch_calls
from cslmodel._models.devices import HOST, device_of, for_float64, full_precision
from cslmodel._models.protocol import Fitted, as_array
from cslmodel._models.torch_modules import batches, evaluating, exactly, to_module

from .torch_values import Interpreter, Setting, as_tensor
from .values import dense, is_tensor, operands

if TYPE_CHECKING:
    from .numpy_values import Scope

_ATTACKED_ROWS = 1024  # at once, where the user has named no number
_CELLS = 1 << 21  # of an argument that are widened at once, since an atom makes several arrays of that size


def exact_atom(op: Atom, args: Sequence[Array]) -> torch.Tensor:
    """An atom in float64 on the device of its bulky arguments."""
    device = for_float64(next(filter(is_tensor, args)).device)
    tensors = [(each if is_tensor(each) else as_tensor(each, torch.float64)).to(device) for each in args]
    with torch.no_grad():
        if op.rearranges and len(args) == 1:
            return op(*tensors)
        size = max(1, _CELLS // max(each[0].numel() for each in tensors))
        return torch.cat([op(*(each.double() for each in batch)) for batch in batches(tensors, size)])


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
    fitted = {name: scope.parameters[name] for name in differentiable([of])}
    theirs = {name: each.module for name, each in fitted.items() if hasattr(each, "module")}
    home = next(map(device_of, theirs.values()), HOST)
    device = for_float64(home)
    modules = {
        name: to_module(each, torch.float64, device) for name, each in fitted.items() if name not in theirs
    }
    modules |= {
        name: to_module(fitted[name], torch.float64, device_of(each)) for name, each in theirs.items()
    }
    sizes = [each.batch_size for each in fitted.values() if isinstance(each, Fitted) and each.batch_size]
    parts = []
    with evaluating(modules.values()), full_precision(home):
        for batch in batches(list(known.values()), min(sizes, default=_ATTACKED_ROWS)):
            values = {
                each: as_tensor(value, torch.float64, device)
                for each, value in zip(known, batch, strict=True)
            }
            rows = {str(of.distribution): max(map(len, batch))}
            parts.append(as_array(plan(values, Setting(modules, torch.float64, device, rows))[0][of]))
    return np.concatenate(parts)

"""A small stack of dense layers, forward and back in NumPy, on the memory of its torch parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array

from .primal import FEW_WEIGHTS

#: For each activation that NumPy is quick at: itself in place, and its slope from its value.
_ACTIVATIONS: dict[type, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    nn.ReLU: (lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
    nn.Tanh: (lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
}


def _parts(module: nn.Module) -> list[Any]:
    return list(module) if type(module) is nn.Sequential else [module]


def is_small_stack(module: nn.Module) -> bool:
    parts, tensors = _parts(module), list(module.parameters())
    return (
        len(parts) % 2 == 1
        and all(type(each) is nn.Linear for each in parts[::2])
        and all(type(each) in _ACTIVATIONS for each in parts[1::2])
        and all(each.requires_grad for each in tensors)
        and sum(each.numel() for each in tensors) <= FEW_WEIGHTS
    )


class Stack:
    """One model on several tables of inputs, such as the counterfactuals of a table, in one pass."""

    def __init__(self, module: nn.Module, inputs: Sequence[Tensor], places: Mapping[Tensor, slice]) -> None:
        """`places` says where each parameter lies in the flat gradient."""
        parts = _parts(module)
        self._activations = [_ACTIVATIONS[type(each)] for each in parts[1::2]]
        self._weights = [(each.weight.detach().numpy(), places[each.weight]) for each in parts[::2]]
        self._biases = [
            None if each.bias is None else (each.bias.detach().numpy(), places[each.bias])
            for each in parts[::2]
        ]
        self._inputs = [each.reshape(len(each), -1).to(parts[0].weight.dtype).numpy() for each in inputs]

    def forward(self, rows: Array) -> list[Array]:
        """What each layer reads, and then the scores. Each has the rows of one table after those of another."""
        tables = [each.take(rows, axis=0) for each in self._inputs]
        seen = [tables[0] if len(tables) == 1 else np.concatenate(tables)]
        for depth, ((weights, _), bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            x = seen[-1].dot(weights.T)
            if bias is not None:
                x += bias[0]
            seen.append(self._activations[depth][0](x) if depth < len(self._activations) else x)
        return seen

    def backward(self, seen: Sequence[Array], slopes: Array, gradient: Array) -> None:
        """Add to `gradient` what these slopes in the scores make of it."""
        ones = np.ones(len(slopes), slopes.dtype)
        for depth in reversed(range(len(self._weights))):
            weights, place = self._weights[depth]
            gradient[place] += slopes.T.dot(seen[depth]).ravel()
            if (bias := self._biases[depth]) is not None:
                gradient[bias[1]] += ones.dot(slopes)
            if depth:
                slopes = slopes * weights if len(weights) == 1 else slopes.dot(weights)
                slopes *= self._activations[depth - 1][1](seen[depth])

"""A small stack of dense layers, forward and back in NumPy, on the memory of its torch parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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


class _Layer(NamedTuple):
    """Views of a layer's parameters, and their places in the flat gradient."""

    weights: Array
    biases: Array | None
    weights_place: slice
    biases_place: slice | None


class Stack:
    """One model on several variants of a table's inputs, in one pass.

    Counterfactuals differ in a few columns. So the first layer reads the first variant whole, and of the others
    only how they differ from it.
    """

    def __init__(self, module: nn.Module, variants: Sequence[Tensor], places: Mapping[Tensor, slice]) -> None:
        """`places` says where each parameter lies in the flat gradient."""
        parts = _parts(module)
        self._activations = [_ACTIVATIONS[type(each)] for each in parts[1::2]]
        self._layers = [
            _Layer(
                each.weight.detach().numpy(),
                None if each.bias is None else each.bias.detach().numpy(),
                places[each.weight],
                places.get(each.bias),
            )
            for each in parts[::2]
        ]
        tables = [each.reshape(len(each), -1).to(parts[0].weight.dtype).numpy() for each in variants]
        self._table, self._count = np.ascontiguousarray(tables[0]), len(tables)
        self._columns = np.flatnonzero(np.any([(each != tables[0]).any(0) for each in tables[1:]], axis=0))
        own = np.stack([each[:, self._columns] for each in tables])
        self._changes = np.ascontiguousarray(own - own[0])  # or `take` would copy it whole

    def forward(self, rows: Array) -> list[Array]:
        """The inputs, their changes, and each layer's values: those of one variant after those of another."""
        first, *later = self._layers
        seen: list[Array] = [self._table.take(rows, axis=0), None]
        x = _affine(first, seen[0])
        if self._count > 1:
            seen[1] = self._changes.take(rows, axis=1).reshape(self._count * len(rows), -1)
            shared, x = x, seen[1].dot(first.weights[:, self._columns].T)
            by_variant = x.reshape(self._count, *shared.shape)
            by_variant += shared
        for layer, (activation, _) in zip(later, self._activations, strict=True):
            seen.append(activation(x))
            x = _affine(layer, seen[-1])
        return [*seen, x]

    def backward(self, seen: Sequence[Array], slopes: Array, gradient: Array) -> None:
        """Add to `gradient` what these slopes in the scores make of it."""
        (first, *later), (inputs, changes, *hidden, _) = self._layers, seen
        for layer, (_, slope), x in zip(later[::-1], self._activations[::-1], hidden[::-1], strict=True):
            _add_gradient(layer, x, slopes, gradient)
            slopes = slopes * layer.weights if len(layer.weights) == 1 else slopes.dot(layer.weights)
            slopes *= slope(x)
        if self._count > 1:
            gradient[first.weights_place].reshape(first.weights.shape)[:, self._columns] += slopes.T.dot(
                changes
            )
            slopes = slopes.reshape(self._count, len(inputs), -1).sum(0)
        _add_gradient(first, inputs, slopes, gradient)


def _affine(layer: _Layer, x: Array) -> Array:
    y = x.dot(layer.weights.T)
    if layer.biases is not None:
        y += layer.biases
    return y


def _add_gradient(layer: _Layer, x: Array, slopes: Array, gradient: Array) -> None:
    gradient[layer.weights_place] += slopes.T.dot(x).ravel()
    if layer.biases_place:
        gradient[layer.biases_place] += np.ones(len(slopes), slopes.dtype).dot(slopes)

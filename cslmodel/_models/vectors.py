"""The trained variables and layers as one vector, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node

from .parameters import Layers, Parameters


def trained_arrays(roots: Sequence[Node], parameters: Parameters) -> Parameters:
    """The parameters that the roots read, without users' modules."""
    values = {owner.name: parameters[owner.name] for owner in owners(roots)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray | Layers)}


def as_vector(parameters: Parameters) -> Array:
    parts = [np.zeros(0)]
    for value in parameters.values():
        arrays = (*value.weights, *value.biases) if isinstance(value, Layers) else (value,)
        parts += [np.ravel(each) for each in arrays if each is not None]
    return np.concatenate(parts)


def as_parameters(vector: Array, like: Parameters) -> dict[str, Any]:
    """The inverse of `as_vector`, with the names and shapes of `like`."""
    end = 0

    def take(old: Array | None) -> Array | None:
        nonlocal end
        if old is None:
            return None
        end += old.size
        return vector[end - old.size : end].reshape(old.shape).copy()

    return {
        name: replace(value, weights=tuple(map(take, value.weights)), biases=tuple(map(take, value.biases)))
        if isinstance(value, Layers)
        else take(value)
        for name, value in like.items()
    }

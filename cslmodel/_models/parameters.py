"""The values of all the models and variables of a problem."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node
from cslmodel._language.owners import Owner

from .protocol import Fitted

#: By name: a `Fitted` for a model, and an array for a variable.
Parameters = Mapping[str, Any]


def initial(owner: Owner, inputs: int, seed: int) -> Any:
    """Where training starts. Each name has its own stream, so adding a model leaves the others' start alone."""
    return owner.initial(inputs, np.random.default_rng([seed, zlib.crc32(owner.name.encode())]))


def placed(parameters: Parameters, device: Any, batch_size: int | None) -> dict[str, Any]:
    """The same values, with users' modules on this device and scored so many rows at a time."""
    return {
        name: each.placed(device, batch_size) if isinstance(each, Fitted) else each
        for name, each in parameters.items()
    }


def arrays_of(value: Fitted | Array) -> tuple[Array, ...]:
    return value.arrays() if isinstance(value, Fitted) else (value,)


def with_arrays(value: Fitted | Array, arrays: Sequence[Array]) -> Any:
    return value.with_arrays(arrays) if isinstance(value, Fitted) else arrays[0]


def trained_arrays(roots: Sequence[Node], parameters: Parameters) -> Parameters:
    """The values that the roots read and that a vector can hold, which leaves out users' modules."""
    values = {owner.name: parameters[owner.name] for owner in owners(roots) if owner.trainable}
    return {name: value for name, value in values.items() if arrays_of(value)}


def as_vector(parameters: Parameters) -> Array:
    return np.concatenate(
        [np.zeros(0), *(np.ravel(each) for value in parameters.values() for each in arrays_of(value))]
    )


def as_parameters(vector: Array, like: Parameters) -> dict[str, Any]:
    """The inverse of `as_vector`, with the names and shapes of `like`."""
    found, end = {}, 0
    for name, value in like.items():
        parts = [vector[end : (end := end + old.size)].reshape(old.shape).copy() for old in arrays_of(value)]
        found[name] = with_arrays(value, parts)
    return found


def zeroed(parameters: Parameters) -> dict[str, Any]:
    """The same models and variables, with 0 in all their arrays."""
    return as_parameters(np.zeros_like(as_vector(parameters)), parameters)


def at_origin(roots: Sequence[Node], parameters: Parameters) -> dict[str, Any]:
    """The same, except that the variables which the roots read are at their `start`."""
    variables = [owner for owner in owners(roots) if not isinstance(parameters[owner.name], Fitted)]
    return zeroed(parameters) | {owner.name: initial(owner, 0, 0) for owner in variables}

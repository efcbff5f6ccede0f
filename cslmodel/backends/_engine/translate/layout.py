"""Where each model and variable lies in the parameter vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cslmodel._language import ops
from cslmodel._language.nodes import Node
from cslmodel._models.parameters import Parameters
from cslmodel._models.protocol import Fitted

from ..arrays import Array, Indices


class Layout:
    """The `places` of a model have a row for each output: its weights, and then its intercept."""

    def __init__(self, nodes: Sequence[Node], parameters: Parameters) -> None:
        self._parameters = parameters
        self.places: dict[str, Indices] = {}
        self.size = 0
        for node in nodes:
            if isinstance(node.op, ops.Parameter | ops.OfModel):
                owner = node.op.variable if isinstance(node.op, ops.Parameter) else node.op.model
                if owner.linear and (name := owner.name) not in self.places:
                    values = as_matrix(parameters[name])
                    self.places[name] = self.size + np.arange(values.size).reshape(values.shape)
                    self.size += values.size

    def vector(self, parameters: Parameters, size: int) -> Array:
        """The parameters in their places, padded with zeros."""
        theta = np.zeros(size)
        for name, places in self.places.items():
            theta[places] = as_matrix(parameters[name])
        return theta

    def parameters(self, theta: Array) -> Parameters:
        found = {
            name: with_matrix(self._parameters[name], theta[places]) for name, places in self.places.items()
        }
        return {**self._parameters, **found}


def as_matrix(value: Any) -> Array:
    """A variable's values; or a row for each output of a linear model, with its weights and then its intercept."""
    return np.column_stack(value.arrays()) if isinstance(value, Fitted) else np.asarray(value, dtype=float)


def with_matrix(old: Any, matrix: Array) -> Any:
    """The inverse of `as_matrix`, for values like `old`."""
    if not isinstance(old, Fitted):
        return np.array(matrix)
    parts = [matrix[:, :-1], matrix[:, -1]] if len(old.arrays()) > 1 else [matrix]
    return old.with_arrays([each.copy() for each in parts])

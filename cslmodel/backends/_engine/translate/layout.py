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
                    values = _as_array(parameters[name])
                    self.places[name] = self.size + np.arange(values.size).reshape(values.shape)
                    self.size += values.size

    def vector(self, parameters: Parameters, size: int) -> Array:
        """The parameters in their places, padded with zeros."""
        theta = np.zeros(size)
        for name, places in self.places.items():
            theta[places] = _as_array(parameters[name])
        return theta

    def parameters(self, theta: Array) -> Parameters:
        found = dict(self._parameters)
        for name, places in self.places.items():
            values, old = np.array(theta[places]), found[name]
            if isinstance(old, Fitted):
                weights, *intercept = old.arrays()
                parts = [values[:, : weights.shape[1]], *(values[:, -1] for _ in intercept)]
                found[name] = old.with_arrays([each.copy() for each in parts])
            else:
                found[name] = values
        return found


def _as_array(value: Any) -> Array:
    return np.column_stack(value.arrays()) if isinstance(value, Fitted) else np.asarray(value, dtype=float)

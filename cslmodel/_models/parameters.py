"""Values for models and variables."""

import copy
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array, sigmoid
from cslmodel._data import Design
from cslmodel._language import ops
from cslmodel._language.models import Layered, Model, Owner

#: By name: an array for a `Variable`, `Layers` for a `Linear` or an `MLP`, and a torch module for a `Model`.
Parameters = Mapping[str, Any]


def _gelu(x: Array) -> Array:
    from scipy.special import ndtr

    return x * ndtr(x)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "gelu": _gelu,
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


@dataclass(frozen=True, eq=False)
class Layers:
    """Each layer's weights, of shape (outputs, inputs), and its biases. A `Linear` is one layer."""

    weights: tuple[Array, ...]
    biases: tuple[Array | None, ...]
    activation: str = "relu"

    def __call__(self, x: Array | Design) -> Array:
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (_ACTIVATIONS[self.activation](x) if depth else x) @ weights.T
            if biases is not None:
                x += biases
        return x

    @property
    def inputs(self) -> int:
        return self.weights[0].shape[1]

    def fits(self, model: Layered) -> bool:
        """Whether these are values for that architecture."""
        return (
            tuple(len(weights) for weights in self.weights) == (*model.hidden, model.outputs)
            and (self.biases[0] is not None) == model._biased
            and (self.activation == model.activation or not model.hidden)
        )


def copied(module: Any) -> Any:
    """A deep copy of a torch module, with what torch alone refuses to copy.

    That is a lazy layer's buffers before its first call, and the weights that `weight_norm` and pruning compute.
    """
    from torch import Tensor
    from torch.nn.parameter import UninitializedBuffer

    kind: Any = UninitializedBuffer
    ready = {id(b): kind(device=b.device, dtype=b.dtype) for b in module.buffers() if isinstance(b, kind)}
    for part in module.modules():
        computed = (each for each in vars(part).values() if isinstance(each, Tensor) and not each.is_leaf)
        ready |= {id(each): each.detach().clone() for each in computed}
    return copy.deepcopy(module, ready)


def initial(owner: Owner, inputs: int, seed: int) -> Any:
    """Where training starts. Each name has its own stream, so adding a model leaves the others' start alone."""
    if isinstance(owner, ops.Unknown):
        return np.zeros(owner.shape)
    if isinstance(owner, Model):
        return copied(owner.module).eval()
    assert isinstance(owner, Layered)
    rng = np.random.default_rng([seed, zlib.crc32(owner.name.encode())])
    weights, biases = [], []
    for fan_in, fan_out in pairwise((inputs, *owner.hidden, owner.outputs)):
        # torch's own rule; a linear model starts near 0 instead, but off the saddle that a product has there.
        reach = (1 if owner.hidden else 0.01) / math.sqrt(fan_in)
        weights.append(rng.uniform(-reach, reach, (fan_out, fan_in)))
        biases.append(rng.uniform(-reach, reach, fan_out) if owner._biased else None)
    return Layers(tuple(weights), tuple(biases), owner.activation)


def compatible(owner: Owner, value: Any) -> bool:
    """Whether `value` can stand for this model or variable."""
    if isinstance(owner, ops.Unknown):
        return isinstance(value, np.ndarray) and value.shape == owner.shape
    if isinstance(owner, Layered):
        return isinstance(value, Layers) and value.fits(owner)
    assert isinstance(owner, Model)
    return not isinstance(value, np.ndarray | Layers) and (
        not hasattr(value, "state_dict") or value.state_dict().keys() == owner.module.state_dict().keys()
    )


def differ(module: Any, value: Any) -> bool:
    """Whether `value` is a module with other weights or buffers."""
    if not hasattr(value, "state_dict"):
        return False
    own, other = module.state_dict(), value.state_dict()
    tensors = [name for name in own if hasattr(own[name], "cpu")]
    return own.keys() != other.keys() or not all(
        own[name].cpu().equal(other[name].to("cpu", own[name].dtype)) for name in tensors
    )

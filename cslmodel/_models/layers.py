"""`Linear` and `MLP`: stacks of dense layers, held as NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cslmodel._atoms import Take
from cslmodel._atoms.arrays import Array, sigmoid
from cslmodel._codecs import (
    FLAG,
    FLOATS,
    INTEGER,
    NAME,
    SIZE,
    TEXT,
    choice,
    fields,
    listed,
    mapping,
    optional,
    record,
)
from cslmodel._errors import ModelingError, suggestion
from cslmodel._language import ops
from cslmodel._language.constraints import Constraint
from cslmodel._language.expressions import Expr
from cslmodel._language.models import Predictor
from cslmodel._language.monotone import checked_monotone
from cslmodel._language.nodes import Node, node
from cslmodel._language.operands import as_count, as_name

from .protocol import MODELS, VALUES, Fitted, LayerSize

if TYPE_CHECKING:
    import torch

#: Of torch's range for first weights. A linear model starts near 0, but off the saddle that a product has there.
_LINEAR_START = 0.01


class _Activation(NamedTuple):
    function: Callable[[Array], Array]
    #: Its class in `torch.nn`.
    layer: str
    has_two_linear_pieces: bool = False


def _gelu(x: Array) -> Array:
    from scipy.special import ndtr

    return x * ndtr(x)


ACTIVATIONS = {
    "relu": _Activation(lambda x: np.maximum(x, 0), "ReLU", True),
    "leaky_relu": _Activation(lambda x: np.maximum(x, 0.01 * x), "LeakyReLU", True),
    "elu": _Activation(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), "ELU"),
    "gelu": _Activation(_gelu, "GELU"),
    "silu": _Activation(lambda x: x * sigmoid(x), "SiLU"),
    "sigmoid": _Activation(sigmoid, "Sigmoid"),
    "tanh": _Activation(np.tanh, "Tanh"),
}


class _Layered(Predictor):
    """A model whose input size is read from the data."""

    differentiable = True
    outputs: int
    activation: str = "relu"
    _biased: bool = True

    def initial(self, inputs: int, rng: np.random.Generator) -> Layers:
        weights, biases = [], []
        for fan_in, fan_out in pairwise((inputs, *self.hidden, self.outputs)):
            reach = (_LINEAR_START if self.linear else 1) / math.sqrt(fan_in)  # torch's own rule
            weights.append(rng.uniform(-reach, reach, (fan_out, fan_in)))
            biases.append(rng.uniform(-reach, reach, fan_out) if self._biased else None)
        return Layers(tuple(weights), tuple(biases), self.activation)

    def fits(self, values: Any) -> bool:
        return (
            isinstance(values, Layers)
            and tuple(map(len, values.weights)) == (*self.hidden, self.outputs)
            and (values.biases[0] is not None) == self._biased
            and (values.activation == self.activation or self.linear)
        )


class Linear(_Layered):
    """`weights @ x + intercept`. The weights are a vector, or a matrix with a row for each output.

    `monotone={"income": +1, "debt": -1}` keeps every score rising or falling in those columns, also on splines.
    It adds a constraint on their weights to any problem that trains the model.

    >>> from cslmodel import Distribution
    >>> Linear()(Distribution().features())
    model(x)
    """

    linear = True
    description = "a linear model"

    def __init__(
        self,
        outputs: int = 1,
        *,
        intercept: bool = True,
        monotone: Mapping[Any, int] | None = None,
        name: str = "model",
    ) -> None:
        self.monotone = checked_monotone(monotone)
        self.outputs = as_count(outputs, "outputs")
        self.name = as_name(name, "a model")
        self.has_intercept = self._biased = bool(intercept)

    @property
    def intercept(self) -> Expr:
        if not self.has_intercept:
            raise ModelingError(f"The model {self.name!r} has no intercept. Build it with intercept=True.")
        return Expr(node(ops.Intercept(self)))

    def requirements(self) -> dict[str, Constraint]:
        found = {}
        for column, direction in self.monotone.items():
            weights = Expr(
                node(Take(), node(ops.Weights(self)), node(ops.Places(self.name, (column,), True)))
            )
            verb, limit = ("rises", weights >= 0) if direction > 0 else ("falls", weights <= 0)
            found[f"{self.name} {verb} with {column}"] = limit
        return found

    def __repr__(self) -> str:
        options = ("" if self._biased else ", intercept=False") + f", monotone={self.monotone}" * bool(
            self.monotone
        )
        return f"Linear({self.outputs}{options}, name={self.name!r})"


class MLP(_Layered):
    """A fully connected network with these hidden widths. Its `weights` are one flat vector.

    >>> MLP([64, 64], outputs=10)
    MLP([64, 64], 10, activation='relu', name='model')
    """

    def __init__(
        self, hidden: Iterable[int], outputs: int = 1, *, activation: str = "relu", name: str = "model"
    ) -> None:
        widths = hidden if isinstance(hidden, Iterable) else [hidden]
        self.hidden = tuple(as_count(width, "A hidden width") for width in widths)
        if not self.hidden:
            raise ModelingError("An MLP needs a hidden layer, as in MLP([64]). For none, use Linear().")
        if not isinstance(activation, str) or activation not in ACTIVATIONS:
            raise ModelingError(
                f"There is no activation {activation!r}. {suggestion(activation, ACTIVATIONS)}"
            )
        self.outputs = as_count(outputs, "outputs")
        self.activation = activation
        self.name = as_name(name, "a model")

    @property
    def description(self) -> str:
        return f"a network with hidden layers of width {', '.join(map(str, self.hidden))}"

    def __repr__(self) -> str:
        return f"MLP({list(self.hidden)}, {self.outputs}, activation={self.activation!r}, name={self.name!r})"


@dataclass(frozen=True, eq=False)
class Layers(Fitted):
    """Each layer's weights, of shape (outputs, inputs), and its biases. A `Linear` is one layer."""

    weights: tuple[Array, ...]
    biases: tuple[Array | None, ...]
    activation: str = "relu"

    @property
    def is_slow(self) -> bool:
        return len(self.weights) > 1

    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        return self._forward(inputs[0])

    def _forward(self, x: Any) -> Array:
        for depth, (weights, biases) in enumerate(self._pairs):
            x = (ACTIVATIONS[self.activation].function(x) if depth else x) @ weights.T
            if biases is not None:
                x += biases
        return x

    @property
    def _pairs(self) -> list[tuple[Array, Array | None]]:
        return list(zip(self.weights, self.biases, strict=True))

    def weight_array(self) -> Array:
        if len(self.weights) == 1 and len(self.weights[0]) > 1:
            return self.weights[0]
        return np.concatenate([weights.ravel() for weights in self.weights])

    def arrays(self) -> tuple[Array, ...]:
        return tuple(each for pair in self._pairs for each in pair if each is not None)

    def with_arrays(self, arrays: Sequence[Array]) -> Self:
        rest = iter(arrays)
        pairs = [(next(rest), None if biases is None else next(rest)) for biases in self.biases]
        weights, biases = zip(*pairs, strict=True)
        return replace(self, weights=weights, biases=biases)

    def to_module(self, dtype: torch.dtype, device: torch.device | str) -> torch.nn.Module:
        import torch
        from torch import nn

        stack: list[nn.Module] = []
        for weights, biases in self._pairs:
            layer = nn.Linear(weights.shape[1], len(weights), bias=biases is not None, device="meta")
            layer.weight = nn.Parameter(torch.tensor(weights, dtype=dtype, device=device))
            if biases is not None:
                layer.bias = nn.Parameter(torch.tensor(biases, dtype=dtype, device=device))
            stack += [layer, getattr(nn, ACTIVATIONS[self.activation].layer)()]
        return stack[0] if len(self.weights) == 1 else nn.Sequential(*stack[:-1])

    @property
    def inputs(self) -> int:
        return self.weights[0].shape[1]

    def reordered(self, places: Sequence[int]) -> Self:
        padded = np.pad(self.weights[0], [(0, 0), (0, 1)])
        return replace(self, weights=(padded[:, places], *self.weights[1:]))

    def capacity(self) -> tuple[LayerSize, ...] | None:
        if len(self.weights) > 1 and not ACTIVATIONS[self.activation].has_two_linear_pieces:
            return None
        return tuple(LayerSize(len(w), w.size + (0 if b is None else b.size)) for w, b in self._pairs)

    def term_sizes(self, x: Array) -> Array:
        return self.with_arrays([np.abs(each) for each in self.arrays()])._forward(abs(x.astype(float)))

    def shifted(self, step: float) -> Self:
        """Each output moves by its own multiple of `step`, so that ties between outputs break too."""
        weights, biases = self._pairs[-1]
        steps = step * np.arange(1, len(weights) + 1)
        if biases is not None:
            return replace(self, biases=(*self.biases[:-1], biases + steps))
        tilt = np.random.default_rng(0).uniform(0.5, 1.5, weights.shape)
        return replace(self, weights=(*self.weights[:-1], weights + steps[:, None] * tilt))


def _is_stack(layers: Layers) -> bool:
    weights, biases = layers.weights, layers.biases
    return (
        0 < len(weights) == len(biases)
        and all(each.ndim == 2 and each.size for each in weights)
        and all(len(first) == second.shape[1] for first, second in pairwise(weights))
        and all(b is None or b.shape == w.shape[:1] for w, b in zip(weights, biases, strict=True))
    )


_ACTIVATION = choice("activation", *ACTIVATIONS)
_LINEAR = fields(
    name=TEXT, outputs=SIZE, intercept=FLAG, monotone=mapping(NAME, INTEGER).omitting({})
).converted(
    lambda model: {
        "name": model.name,
        "outputs": model.outputs,
        "intercept": model.has_intercept,
        "monotone": model.monotone,
    },
    lambda saved: Linear(**saved),
)
_LAYERS = record(Layers, weights=listed(FLOATS), biases=listed(optional(FLOATS)), activation=_ACTIVATION)
MODELS.add("linear", _LINEAR, Linear)
MODELS.add("mlp", record(MLP, name=TEXT, hidden=listed(SIZE), outputs=SIZE, activation=_ACTIVATION), MLP)
VALUES.add("layers", _LAYERS.where(_is_stack, "the layers do not fit together"), Layers)

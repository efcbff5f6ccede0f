"""Models and variables in a saved file. A kind has a line in `DECLARATIONS`, and its values one in `VALUES`."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from cslmodel._codecs import (
    ARRAY,
    FLAG,
    FLOATS,
    PLAIN,
    SHAPE,
    SIZE,
    TEXT,
    Codec,
    Refusal,
    choice,
    expect,
    fields,
    listed,
    mapping,
    optional,
    record,
    tagged,
)
from cslmodel._language import ops
from cslmodel._language.owners import Owner
from cslmodel._models.layers import ACTIVATIONS, MLP, Layers, Linear
from cslmodel._models.module_values import TENSOR_TYPES, SavedModule, SavedTensor
from cslmodel._models.modules import Model, loaded_model
from cslmodel._models.parameters import Parameters


def _around_code(build: Any, /, **codecs: Codec) -> Codec:
    """A model with `user_code` is read as a function of its values and of its entry in `load(modules=)`."""
    return record(lambda **saved: partial(build, **saved), **codecs)


def _is_stack(layers: Layers) -> bool:
    weights, biases = layers.weights, layers.biases
    return (
        0 < len(weights) == len(biases)
        and all(each.ndim == 2 and each.size for each in weights)
        and all(len(first) == second.shape[1] for first, second in pairwise(weights))
        and all(b is None or b.shape == w.shape[:1] for w, b in zip(weights, biases, strict=True))
    )


_ACTIVATION = choice("activation", *ACTIVATIONS)
_VARIABLE = record(ops.Unknown, name=TEXT, shape=SHAPE)
_LINEAR = fields(name=TEXT, outputs=SIZE, intercept=FLAG).converted(
    lambda model: {"name": model.name, "outputs": model.outputs, "intercept": model.has_intercept},
    lambda saved: Linear(**saved),
)
_MLP = record(MLP, name=TEXT, hidden=listed(SIZE), outputs=SIZE, activation=_ACTIVATION)
_MODEL = _around_code(loaded_model, name=TEXT, trainable=FLAG, tokens=FLAG.omitting(None))

_ARRAY = fields(values=FLOATS).converted(lambda array: {"values": array}, lambda saved: saved["values"])
_LAYERS = record(
    Layers, weights=listed(FLOATS), biases=listed(optional(FLOATS)), activation=_ACTIVATION
).where(_is_stack, "the layers do not fit together")
_TENSOR = record(SavedTensor, dtype=choice("tensor type", *TENSOR_TYPES), values=ARRAY).where(
    lambda tensor: tensor.values.dtype == TENSOR_TYPES[tensor.dtype], "a tensor is not of its stated type"
)
_MODULE = record(
    SavedModule,
    name=TEXT,
    classes=mapping(TEXT, TEXT),
    tensors=mapping(TEXT, _TENSOR),
    extras=mapping(TEXT, PLAIN),
)

#: By the tag in the file: a class, and its codec.
DECLARATIONS = {
    "variable": (ops.Unknown, _VARIABLE),
    "linear": (Linear, _LINEAR),
    "mlp": (MLP, _MLP),
    "module": (Model, _MODEL),
}
VALUES = {
    "array": (np.ndarray | np.generic, _ARRAY),
    "layers": (Layers, _LAYERS),
    "module": (SavedModule, _MODULE),
}


def _one_of(kinds: Mapping[str, tuple[Any, Codec]]) -> Codec:
    def tag_of(value: Any) -> str:
        for tag, (kind, _) in kinds.items():
            if isinstance(value, kind):
                return tag
        raise Refusal(
            f"would hold a model of the kind {type(value).__name__}, which has no tag in the file format."
        )

    return tagged("kind", tag_of, {tag: codec for tag, (_, codec) in kinds.items()})


OWNER = _one_of(DECLARATIONS)
PARAMETERS = mapping(TEXT, _one_of(VALUES)).where(
    lambda values: all(getattr(value, "name", name) == name for name, value in values.items()),
    "a module is kept under another's name",
)


def completed(read: Owner | partial[Any], parameters: Parameters, given: Mapping[str, Any]) -> Owner:
    """The model or variable that `OWNER` read, checked against its values."""
    if isinstance(read, Owner):
        expect(read.fits(parameters.get(read.name)), f"the values of {read.name!r} do not fit it")
        return read
    name = read.keywords["name"]
    owner = read(parameters.get(name), given.get(name))
    expect(owner, f"there are no weights for {name!r}")
    return owner

"""Models and variables in a saved file: what they are, and the values that training gave them."""

from collections.abc import Mapping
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
from cslmodel._language.models import ACTIVATIONS, MLP, Linear, Model, Owner
from cslmodel._models.parameters import Layers, Parameters, compatible

from .user_code import TENSOR_TYPES, AbsentModel, SavedModule, SavedTensor

_ACTIVATION = choice("activation", *ACTIVATIONS)


def _owner_kind(owner: Owner) -> str:
    kinds = {"variable": ops.Unknown, "linear": Linear, "mlp": MLP, "module": Model}
    return next(tag for tag, kind in kinds.items() if isinstance(owner, kind))


#: A `Model` is read as a dict, which `with_code` completes once the modules are known.
OWNER = tagged(
    "kind",
    _owner_kind,
    {
        "variable": record(ops.Unknown, name=TEXT, shape=SHAPE),
        "linear": fields(name=TEXT, outputs=SIZE, intercept=FLAG).converted(
            lambda model: {"name": model.name, "outputs": model.outputs, "intercept": model._biased},
            lambda saved: Linear(**saved),
        ),
        "mlp": record(MLP, name=TEXT, hidden=listed(SIZE), outputs=SIZE, activation=_ACTIVATION),
        "module": record(dict, name=TEXT, trainable=FLAG),
    },
)


def with_code(owner: Owner | Mapping[str, Any], parameters: Parameters) -> Owner:
    """The model or variable that `OWNER` read, checked against its values."""
    if not isinstance(owner, Mapping):
        expect(compatible(owner, parameters.get(owner.name)), f"the values of {owner.name!r} do not fit it")
        return owner
    module = parameters.get(owner["name"])
    expect(not isinstance(module, np.ndarray | Layers | None), f"there are no weights for {owner['name']!r}")
    if isinstance(module, SavedModule):
        return AbsentModel(module, owner["trainable"])
    return Model(module, **owner)  # type: ignore[arg-type]


def _is_stack(layers: Layers) -> bool:
    weights, biases = layers.weights, layers.biases
    return (
        0 < len(weights) == len(biases)
        and all(each.ndim == 2 and each.size for each in weights)
        and all(len(first) == second.shape[1] for first, second in pairwise(weights))
        and all(b is None or b.shape == w.shape[:1] for w, b in zip(weights, biases, strict=True))
    )


def _value_kind(value: Any) -> str:
    return "layers" if isinstance(value, Layers) else "module" if isinstance(value, SavedModule) else "array"


_TENSOR = record(SavedTensor, dtype=choice("tensor type", *TENSOR_TYPES), values=ARRAY).where(
    lambda tensor: tensor.values.dtype == TENSOR_TYPES[tensor.dtype], "a tensor is not of its stated type"
)
_VALUE = tagged(
    "kind",
    _value_kind,
    {
        "array": fields(values=FLOATS).converted(
            lambda array: {"values": array}, lambda saved: saved["values"]
        ),
        "layers": record(
            Layers, weights=listed(FLOATS), biases=listed(optional(FLOATS)), activation=_ACTIVATION
        ).where(_is_stack, "the layers do not fit together"),
        "module": record(
            SavedModule,
            name=TEXT,
            classes=mapping(TEXT, TEXT),
            tensors=mapping(TEXT, _TENSOR),
            extras=mapping(TEXT, PLAIN),
        ),
    },
)
PARAMETERS = mapping(TEXT, _VALUE).where(
    lambda values: all(getattr(value, "name", name) == name for name, value in values.items()),
    "a module is kept under another's name",
)

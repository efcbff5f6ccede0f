"""Models and variables: the things that `solve` finds values for. They hold no trained values themselves."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cslmodel._atoms import Concat
from cslmodel._errors import ModelingError, suggestion

from . import ops
from .expressions import Expr
from .nodes import Node, node, walk
from .operands import as_count, as_name, as_node, as_shape

if TYPE_CHECKING:
    import torch

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh")


class Predictor:
    """What `Linear`, `MLP` and `Model` share."""

    name: str
    trainable: bool = True

    def __call__(self, *inputs: Expr) -> Expr:
        """The model's raw scores for each row."""
        args = [as_node(each) for each in inputs]
        if all(arg.distribution is None for arg in args):
            raise ModelingError(
                f"The model {self.name!r} needs an input per row, such as D.features() or D[column]."
            )
        if len(args) > 1 and isinstance(self, Layered):
            args = [node(Concat(), *args)]
        return Expr(node(ops.Call(self), *args))

    @property
    def weights(self) -> Expr:
        """The weights, without intercepts and biases."""
        return Expr(node(ops.Weights(self)))


class Layered(Predictor):
    """A model of our own, whose input size is read from the data. Several inputs are joined."""

    hidden: tuple[int, ...] = ()
    outputs: int
    activation: str = "relu"
    _biased: bool = True


class Linear(Layered):
    """`weights @ x + intercept`. The weights are a vector, or a matrix with a row for each output.

    >>> from cslmodel import Distribution
    >>> Linear()(Distribution().features())
    model(x)
    """

    def __init__(self, outputs: int = 1, *, intercept: bool = True, name: str = "model") -> None:
        self.outputs = as_count(outputs, "outputs")
        self.name = as_name(name, "a model")
        self._biased = bool(intercept)

    @property
    def intercept(self) -> Expr:
        if not self._biased:
            raise ModelingError(f"The model {self.name!r} has no intercept. Build it with intercept=True.")
        return Expr(node(ops.Intercept(self)))

    def __repr__(self) -> str:
        return f"Linear({self.outputs}{'' if self._biased else ', intercept=False'}, name={self.name!r})"


class MLP(Layered):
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
        if activation not in ACTIVATIONS:
            raise ModelingError(
                f"There is no activation {activation!r}. {suggestion(activation, ACTIVATIONS)}"
            )
        self.outputs = as_count(outputs, "outputs")
        self.activation = activation
        self.name = as_name(name, "a model")

    def __repr__(self) -> str:
        return f"MLP({list(self.hidden)}, {self.outputs}, activation={self.activation!r}, name={self.name!r})"


class Model(Predictor):
    """Any torch module that maps a batch of rows to a batch of scores. `solve` trains a copy.

    >>> import torch
    >>> Model(torch.nn.Linear(3, 1), name="old", trainable=False)
    Model(Linear, name='old', trainable=False)
    """

    def __init__(self, module: torch.nn.Module, *, name: str = "model", trainable: bool = True) -> None:
        if "torch" not in sys.modules or not isinstance(module, sys.modules["torch"].nn.Module):
            raise ModelingError(
                f"Model takes an instance of torch.nn.Module, but got {module!r}. For a plain function use apply."
            )
        self.module = module
        self.name = as_name(name, "a model")
        self.trainable = bool(trainable)

    def __repr__(self) -> str:
        return f"Model({type(self.module).__name__}, name={self.name!r}, trainable={self.trainable})"


class Variable(Expr):
    """A number or an array to solve for, shared by all rows.

    >>> Variable("t") >= 0
    t >= 0
    """

    def __init__(self, name: str, shape: int | tuple[int, ...] = ()) -> None:
        self.name, self.shape = as_name(name, "a variable"), as_shape(shape)
        super().__init__(node(ops.Parameter(ops.Unknown(self.name, self.shape))))


Owner = Predictor | ops.Unknown


def owners(roots: Iterable[Node]) -> list[Owner]:
    """The models and variables that the roots read."""
    found: dict[Owner, None] = {}
    for each in walk(roots):
        if isinstance(each.op, ops.OfModel | ops.Parameter):
            found[each.op.model if isinstance(each.op, ops.OfModel) else each.op.variable] = None
    return list(found)


def by_name(roots: Iterable[Node]) -> dict[str, Owner]:
    named: dict[str, Owner] = {}
    for owner in owners(roots):
        if named.setdefault(owner.name, owner) is not owner:
            raise ModelingError(
                f"Two different models or variables are named {owner.name!r}. "
                "Give each its own name=, or use one object in both places."
            )
    return named

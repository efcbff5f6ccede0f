"""Models and variables: the things that `solve` finds values for. They hold no trained values themselves."""

from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from cslmodel._atoms import Concat
from cslmodel._errors import ModelingError

from . import ops
from .constraints import Constraint
from .expressions import Expr
from .nodes import Node, node, walk
from .operands import as_array, as_name, as_node, as_shape
from .owners import Owner


class Predictor(Owner):
    """The base of every kind of model. `_models/protocol.py` says what a kind must provide."""

    def requirements(self) -> Mapping[str, Constraint]:
        """The constraints that its declaration implies, by name, which join any problem that trains it."""
        return {}

    def __call__(self, *inputs: Expr) -> Expr:
        """The model's raw scores for each row. A model of our own joins several inputs into one."""
        return self._called(ops.Call(self), inputs)

    def _called(self, call: ops.Call, inputs: Iterable[Expr]) -> Expr:
        args = [as_node(each) for each in inputs]
        if all(arg.distribution is None for arg in args):
            raise ModelingError(
                f"The model {self.name!r} needs an input per row, such as D.features() or D[column]."
            )
        if len(args) > 1 and not self.user_code:
            args = [node(Concat(), *args)]
        return Expr(node(call, *args))

    @property
    def weights(self) -> Expr:
        """The weights, without intercepts and biases."""
        return Expr(node(ops.Weights(self)))


class Variable(Expr):
    """A number or an array to solve for, shared by all rows.

    A solve begins at `start`, which is a number or an array of that shape. It decides which local optimum of a problem
    that is not convex is found, and can put a logarithm or a quotient inside its domain.

    >>> Variable("t") >= 0
    t >= 0
    """

    def __init__(self, name: str, shape: int | tuple[int, ...] = (), *, start: ArrayLike = 0) -> None:
        self.name, self.shape = as_name(name, "a variable"), as_shape(shape)
        values = as_array(start, f"The start of {name!r}")
        if values.size > 1 and values.shape != self.shape:
            raise ModelingError(
                f"The start of {name!r} has shape {values.shape}, but the variable has {self.shape}. "
                "Give one number, or one for each entry."
            )
        unknown = ops.Unknown(self.name, self.shape, values if values.size > 1 else values.item())
        super().__init__(node(ops.Parameter(unknown)))


def owners(roots: Iterable[Node]) -> list[Owner]:
    """The models and variables that the roots read."""
    found = (each.op for each in walk(roots) if isinstance(each.op, ops.OfModel | ops.Parameter))
    return list(dict.fromkeys(op.model if isinstance(op, ops.OfModel) else op.variable for op in found))


def by_name(roots: Iterable[Node]) -> dict[str, Owner]:
    named: dict[str, Owner] = {}
    for owner in owners(roots):
        if named.setdefault(owner.name, owner) is not owner:
            raise ModelingError(
                f"Two different models or variables are named {owner.name!r}. "
                "Give each its own name=, or use one object in both places."
            )
    return named


def differentiable(roots: Iterable[Node]) -> dict[str, Owner]:
    """By name, the models and variables that torch has a module for. Any other must be data to it."""
    return {name: owner for name, owner in by_name(roots).items() if owner.differentiable}

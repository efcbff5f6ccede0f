"""Models and variables: the things that `solve` finds values for. They hold no trained values themselves."""

from collections.abc import Iterable

from cslmodel._atoms import Concat
from cslmodel._errors import ModelingError

from . import ops
from .expressions import Expr
from .nodes import Node, node, walk
from .operands import as_name, as_node, as_shape
from .owners import Owner


class Predictor(Owner):
    """The base of every kind of model. `_models/protocol.py` says what a kind must provide."""

    def __call__(self, *inputs: Expr) -> Expr:
        """The model's raw scores for each row. A model of our own joins several inputs into one."""
        args = [as_node(each) for each in inputs]
        if all(arg.distribution is None for arg in args):
            raise ModelingError(
                f"The model {self.name!r} needs an input per row, such as D.features() or D[column]."
            )
        if len(args) > 1 and not self.user_code:
            args = [node(Concat(), *args)]
        return Expr(node(ops.Call(self), *args))

    @property
    def weights(self) -> Expr:
        """The weights, without intercepts and biases."""
        return Expr(node(ops.Weights(self)))


class Variable(Expr):
    """A number or an array to solve for, shared by all rows.

    >>> Variable("t") >= 0
    t >= 0
    """

    def __init__(self, name: str, shape: int | tuple[int, ...] = ()) -> None:
        self.name, self.shape = as_name(name, "a variable"), as_shape(shape)
        super().__init__(node(ops.Parameter(ops.Unknown(self.name, self.shape))))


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


def differentiable(roots: Iterable[Node]) -> dict[str, Owner]:
    """By name, the models and variables that torch has a module for. Any other must be data to it."""
    return {name: owner for name, owner in by_name(roots).items() if owner.differentiable}

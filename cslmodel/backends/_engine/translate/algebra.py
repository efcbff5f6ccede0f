"""Scalar expressions as affine forms over leaves, the common currency of rules and stages.

A leaf is a parameter (its index), a `Projection`, one group of an `Average`, or a `Call` of a nonlinear function.
A coefficient or an offset is a number, or an array with one for each row.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays import Indices, Values, accumulate, times
from ..derivatives.design_products import Columns
from ..derivatives.formulas import Application, Smoothing
from ..derivatives.functions import Function, identity, product, reciprocal, square

#: A longer sum gets a stage of its own. Inside a function, its Hessian would have an entry for each pair of leaves.
_MANY_LEAVES = 8


class Call:
    """A nonlinear function of forms. `depth` counts the stages up to its own."""

    __slots__ = ("arguments", "depth", "function", "per_row")

    def __init__(self, function: Function, arguments: tuple["Form", ...]) -> None:
        self.function, self.arguments = function, arguments
        self.per_row: bool = any(argument.per_row for argument in arguments)
        self.depth: int = max(argument.depth for argument in arguments) + (not self.per_row)


@dataclass(frozen=True, eq=False)
class Average:
    """The mean of a form over each of `count` groups of the `length` rows of a table."""

    form: "Form"
    table: str
    length: int
    codes: Indices | None
    count: int


class Projection:
    """Each row of a design matrix times a vector of leaves of the whole population; or scores that are `given`."""

    __slots__ = ("columns", "depth", "given", "weights")

    def __init__(self, columns: Columns, weights: Sequence["Leaf"], given: Hashable = None) -> None:
        self.columns, self.weights, self.given = columns, weights, given
        self.depth: int = max(map(depth_of, weights), default=0)


class Group(NamedTuple):
    average: Average
    position: int


Leaf: TypeAlias = int | Projection | Call | Group


class Form:
    """The affine form `offset + sum(coefficient * leaf)`. It is never changed once made."""

    __slots__ = ("offset", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: dict[Leaf, Values], offset: Values = 0.0) -> None:
        self.terms, self.offset = terms, offset

    @property
    def per_row(self) -> bool:
        return not isinstance(self.offset, float) or any(
            is_per_row(leaf) or not isinstance(coefficient, float) for leaf, coefficient in self.terms.items()
        )

    @property
    def depth(self) -> int:
        return max(map(depth_of, self.terms), default=0)

    def __add__(self, other: "Form | Values") -> "Form":
        return total([self, as_form(other)])

    def __sub__(self, other: "Form | Values") -> "Form":
        return self + -as_form(other)

    def __rsub__(self, other: Values) -> "Form":
        return -self + other

    def __neg__(self) -> "Form":
        return self._scaled(-1.0)

    def __mul__(self, other: "Form | Values") -> "Form":
        other = as_form(other)
        if not other.terms:
            return self._scaled(other.offset)
        if not self.terms:
            return other._scaled(self.offset)
        return call(square, self) if other is self else call(product, self, other)

    def __truediv__(self, other: "Form") -> "Form":
        return self * call(reciprocal, other)

    __radd__, __rmul__ = __add__, __mul__

    def _scaled(self, factor: Values) -> "Form":
        terms = {leaf: times(coefficient, factor) for leaf, coefficient in self.terms.items()}
        return Form(terms, 0.0 if _is_zero(self.offset) else times(self.offset, factor))


def as_form(value: Form | Values) -> Form:
    if isinstance(value, Form):
        return value
    return Form({}, float(value) if np.ndim(value) == 0 else np.asarray(value, dtype=float))


def leaf_form(leaf: Leaf) -> Form:
    return Form({leaf: 1.0})


def total(forms: Iterable[Form]) -> Form:
    terms: dict[Leaf, Values] = {}
    offset = 0.0
    for form in forms:
        if not terms:
            terms.update(form.terms)
        else:
            for leaf, coefficient in form.terms.items():
                accumulate(terms, leaf, coefficient)
        if not _is_zero(form.offset):
            offset = form.offset if _is_zero(offset) else offset + form.offset
    return Form(terms, offset)


def call(function: Function, *arguments: Form) -> Form:
    """A function of forms. A long sum becomes one leaf first, which keeps the function's Hessian small."""
    if not any(argument.terms for argument in arguments):
        return as_form(_constant_value(function, [np.asarray(argument.offset) for argument in arguments]))
    return leaf_form(Call(function, tuple(map(shortened, arguments))))


def as_leaf(form: Form) -> Leaf:
    """A form of the whole population, as a single leaf."""
    if form.offset == 0.0 and list(form.terms.values()) == [1.0]:
        return next(iter(form.terms))
    return Call(identity, (form,))


def shortened(form: Form) -> Form:
    return leaf_form(as_leaf(form)) if len(form.terms) > _MANY_LEAVES and not form.per_row else form


def is_per_row(leaf: Leaf) -> bool:
    return isinstance(leaf, Projection) or (isinstance(leaf, Call) and leaf.per_row)


def depth_of(leaf: Leaf) -> int:
    if isinstance(leaf, int):
        return 0
    if isinstance(leaf, Group):
        return leaf.average.form.depth + 1
    return leaf.depth


def _is_zero(value: Values) -> bool:
    return isinstance(value, float) and value == 0.0


def _constant_value(function: Function, arguments: list[Values]) -> Values:
    return Smoothing(counting=True).expand(Application(function, ()), arguments).value

"""The atoms as users call them. Each acts within a row, or on a population value."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cslmodel import _atoms as atoms
from cslmodel._atoms.quadratic import definiteness
from cslmodel._errors import ModelingError

from . import nodes, ops
from .expressions import Expr
from .operands import as_array, as_event, as_name, as_node, finite, is_text

Operand = Expr | float


def call(atom: atoms.Atom, *args: Operand) -> Expr:
    return Expr(nodes.node(atom, *map(as_node, args)))


def constant(array: ArrayLike) -> Expr:
    """An array that every row shares. As one side of a constraint, an infinite entry is no limit.

    >>> constant([1, 2]) * 3
    [1, 2] * 3
    """
    return Expr(nodes.constant(as_array(array, "A constant", infinite=True)))


def apply(fn: Callable[..., Any], *args: Operand, name: str | None = None) -> Expr:
    """Any torch function. It gets tensors whose first axis is the rows, and must treat each row alone.

    Its curvature and range are unknown. `name` is how it prints, and its key in `load(modules=...)`.

    >>> import torch
    >>> from cslmodel import Variable
    >>> apply(torch.tanh, Variable("t"))
    tanh(t)
    """
    if not callable(fn) or not args:
        raise ModelingError("apply takes a function and then its arguments: apply(torch.tanh, score).")
    own = getattr(fn, "__name__", "function").strip("<>")
    return Expr(
        nodes.node(ops.Apply(fn, own if name is None else as_name(name, "a function")), *map(as_node, args))
    )


def exp(e: Operand) -> Expr:
    """The exponential of each entry."""
    return call(atoms.Exp(), e)


def log(e: Operand) -> Expr:
    """The natural logarithm of each entry."""
    return call(atoms.Log(), e)


def sqrt(e: Operand) -> Expr:
    """The square root of each entry."""
    return call(atoms.Power(0.5), e)


def sigmoid(e: Operand) -> Expr:
    """1 / (1 + exp(-e)): the probability that a binary score stands for."""
    return call(atoms.Sigmoid(), e)


def logit(e: Operand) -> Expr:
    """log(e / (1 - e)): the score that a probability stands for."""
    return call(atoms.Logit(), e)


def softmax(e: Operand) -> Expr:
    """The probabilities that a vector of scores stands for."""
    return call(atoms.Softmax(), e)


def softplus(e: Operand) -> Expr:
    """log(1 + exp(e))."""
    return call(atoms.Softplus(), e)


def relu(e: Operand) -> Expr:
    """The positive part of each entry."""
    return call(atoms.Relu(), e)


def argmax(e: Operand) -> Expr:
    """The class with the largest score. `argmax(scores) != label` is the event of a multiclass error.

    Scores of shape (steps, classes) give a class for each step.
    """
    inner = as_node(e)
    return Expr(nodes.node(atoms.Argmax(), inner.args[0] if isinstance(inner.op, atoms.Softmax) else inner))


def maximum(a: Operand | Sequence[Operand], *more: Operand) -> Expr:
    """The largest argument, entry by entry; of one argument, its largest entry within a row."""
    return _extreme(atoms.Maximum(), atoms.LargestEntry(), a, more)


def minimum(a: Operand | Sequence[Operand], *more: Operand) -> Expr:
    """The smallest argument, entry by entry; of one argument, its smallest entry within a row."""
    return _extreme(atoms.Minimum(), atoms.SmallestEntry(), a, more)


def _extreme(of_two: atoms.Atom, of_entries: atoms.Atom, first: Any, more: Sequence[Operand]) -> Expr:
    if more:
        return _tree(of_two, [first, *more])
    return (
        Expr(as_node(_tree(of_two, first)))
        if isinstance(first, list | tuple) and first
        else call(of_entries, first)
    )


def _tree(atom: atoms.Atom, args: Sequence[Any]) -> Expr:
    """Build a balanced tree, so that many arguments stay shallow."""
    half = len(args) // 2
    return call(atom, _tree(atom, args[:half]), _tree(atom, args[half:])) if half else args[0]


def clip(e: Operand, low: Operand | None = None, high: Operand | None = None) -> Expr:
    """Each entry, held between `low` and `high`. A clipped loss has the range that a certificate needs."""
    if isinstance(low, Expr) or isinstance(high, Expr):
        floored = e if low is None else maximum(e, low)
        return Expr(as_node(floored if high is None else minimum(floored, high)))
    bottom = -math.inf if low is None or low == -math.inf else finite(low, "The low end of clip")
    top = math.inf if high is None or high == math.inf else finite(high, "The high end of clip")
    if bottom > top:
        raise ModelingError(f"clip needs low <= high, but got {low!r} and {high!r}.")
    return call(atoms.Clip(bottom, top), e)


def where(event: Expr, a: Operand | str, b: Operand | str) -> Expr:
    """`a` in the rows where the event is true, and `b` elsewhere. Both may be text, for `assign` and `.by`."""
    result = nodes.node(atoms.Where(), as_event(event, "where"), as_node(a, text=True), as_node(b, text=True))
    if is_text(result) and not result.static:
        raise ModelingError(
            "where can choose between texts on the data alone. Use numbers for a model's choice."
        )
    return Expr(result)


def concat(*parts: Operand | Sequence[Operand]) -> Expr:
    """Join scalars and vectors within a row. It takes them one by one, or as a list."""
    joined: Sequence[Any] = parts[0] if len(parts) == 1 and isinstance(parts[0], list | tuple) else parts
    if not joined:
        raise ModelingError("concat needs at least one expression.")
    return call(atoms.Concat(), *joined)


def sum(e: Operand | Sequence[Operand], axis: int | None = None) -> Expr:
    """The sum of the entries within a row, or along one axis, or of a list of expressions. For rows use `E`."""
    is_list = isinstance(e, Sequence) and not isinstance(e, str)
    if axis is not None and (is_list or isinstance(axis, bool) or not isinstance(axis, numbers.Integral)):
        raise ModelingError(
            f"The axis of sum is one whole number, and goes with one expression, but it is {axis!r}."
        )
    if isinstance(e, Sequence) and not isinstance(e, str):
        return Expr(as_node(functools.reduce(operator.add, e) if e else 0))
    return call(atoms.Sum() if axis is None else atoms.SumAlong(int(axis)), e)


def mean(e: Operand) -> Expr:
    """The mean of the entries within a row. For a mean over rows use `E`."""
    return call(atoms.MeanOfEntries(), e)


def sum_squares(e: Operand) -> Expr:
    """The sum of the squared entries within a row."""
    return call(atoms.SumSquares(), e)


def norm(e: Operand, p: float | str = 2) -> Expr:
    """The p-norm of all the entries within a row, for any `p` of at least 1, or "inf"."""
    if p != "inf" and not (isinstance(p, numbers.Real) and float(p) >= 1):
        raise ModelingError(
            f"The p of norm is a number of at least 1, or 'inf', not {p!r}. Below 1 it is no norm."
        )
    return call(atoms.Norm(float(p)), e)


def logsumexp(e: Operand) -> Expr:
    """log(sum(exp(e))) over the entries within a row, without overflow: a smooth maximum."""
    return call(atoms.LogSumExp(), e)


def xlogx(e: Operand) -> Expr:
    """e * log(e) for each entry, and 0 at 0. The entropy of probabilities p is `-sum(xlogx(p))`."""
    return call(atoms.XLogX(), e)


def geometric_mean(e: Operand, weights: ArrayLike | None = None) -> Expr:
    """The geometric mean of the nonnegative entries within a row. `weights` are scaled to add up to 1.

    >>> from cslmodel import Variable
    >>> geometric_mean(Variable("x", 2), [3, 1])
    geometric_mean(x, [0.75, 0.25])
    """
    if weights is None:
        return call(atoms.GeometricMean(), e)
    values = as_array(weights, "The weights of geometric_mean")
    if values.ndim != 1 or values.min() < 0 or not values.any():
        raise ModelingError(
            f"The weights of geometric_mean are a list, none negative and not all 0: {weights!r}."
        )
    return call(atoms.GeometricMean(tuple((values / values.sum()).tolist())), e)


def quad_form(e: Operand, matrix: ArrayLike | Expr) -> Expr:
    """`e @ matrix @ e`, for a square array. It is convex if the array's symmetric part is positive semidefinite.

    >>> from cslmodel import Variable
    >>> quad_form(Variable("w", 2), [[2, 1], [1, 2]])
    quad_form(w, constant[2, 2])
    """
    values = np.atleast_2d(as_array(matrix, "The matrix of quad_form"))
    if values.shape != (len(values), len(values)):
        raise ModelingError(f"The matrix of quad_form must be square, but has shape {values.shape}.")
    return call(atoms.QuadForm(definiteness(values)), e, constant(values))


def huber(e: Operand, threshold: float = 1.0) -> Expr:
    """e^2 / 2 where abs(e) <= threshold, continued by straight lines. This is half of CVXPY's `huber`."""
    if finite(threshold, "The threshold of huber") <= 0:
        raise ModelingError(f"The threshold of huber must be positive, but is {threshold!r}.")
    return call(atoms.Huber(float(threshold)), e)

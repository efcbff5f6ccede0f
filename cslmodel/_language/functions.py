"""The atoms as users call them. Each acts within a row, or on a population value."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cslmodel import _atoms as atoms
from cslmodel._errors import ModelingError

from . import nodes, ops
from .expressions import Expr
from .operands import as_event, as_name, as_node, finite, is_text
from .printing.text import describe

Operand = Expr | float


def call(atom: atoms.Atom, *args: Operand) -> Expr:
    return Expr(nodes.node(atom, *map(as_node, args)))


def _scores(name: str, *scores: Operand) -> None:
    for score in scores:
        inner = as_node(score)
        while isinstance(inner.op, atoms.Index | atoms.Clip):
            inner = inner.args[0]
        if inner.event or inner.op.probability:
            raise ModelingError(
                f"{name} takes raw scores, but {describe(inner)} is {'an event' if inner.event else 'a probability'}. "
                "Pass the model's output itself, before any label."
            )


def constant(array: ArrayLike) -> Expr:
    """An array that every row shares.

    >>> constant([1, 2]) * 3
    [1, 2] * 3
    """
    try:
        values = np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelingError(f"constant takes an array of numbers, which this is not: {error}") from error
    if not values.size or not np.isfinite(values).all():
        raise ModelingError("constant takes finite numbers, and at least one. Remove NaN and infinity.")
    return Expr(nodes.constant(values))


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
    """The class with the largest score. `argmax(scores) != label` is the event of a multiclass error."""
    inner = as_node(e)
    return Expr(nodes.node(atoms.Argmax(), inner.args[0] if isinstance(inner.op, atoms.Softmax) else inner))


def maximum(a: Operand, b: Operand, *more: Operand) -> Expr:
    """The largest argument, entry by entry."""
    return _tree(atoms.Maximum(), [a, b, *more])


def minimum(a: Operand, b: Operand, *more: Operand) -> Expr:
    """The smallest argument, entry by entry."""
    return _tree(atoms.Minimum(), [a, b, *more])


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


def sum(e: Operand | Sequence[Operand]) -> Expr:
    """The sum of the entries within a row, or of a list of expressions. For a mean over rows use `E`."""
    if isinstance(e, Sequence) and not isinstance(e, str):
        return Expr(as_node(functools.reduce(operator.add, e) if e else 0))
    return call(atoms.Sum(), e)


def mean(e: Operand) -> Expr:
    """The mean of the entries within a row. For a mean over rows use `E`."""
    return call(atoms.MeanOfEntries(), e)


def sum_squares(e: Operand) -> Expr:
    """The sum of the squared entries within a row."""
    return call(atoms.SumSquares(), e)


def norm(e: Operand, p: float | str = 2) -> Expr:
    """The norm of the entries within a row, for `p` of 1, 2 or "inf"."""
    if p not in (1, 2, "inf", math.inf):
        raise ModelingError(f"norm takes p = 1, 2 or 'inf', not {p!r}. For another, write sum(abs(e) ** p).")
    return call(atoms.Norm(float(p)), e)


def huber(e: Operand, threshold: float = 1.0) -> Expr:
    """e^2 / 2 where abs(e) <= threshold, continued by straight lines. This is half of CVXPY's `huber`."""
    if finite(threshold, "The threshold of huber") <= 0:
        raise ModelingError(f"The threshold of huber must be positive, but is {threshold!r}.")
    return call(atoms.Huber(float(threshold)), e)


def hinge_loss(score: Operand, label: Operand) -> Expr:
    """The hinge loss. The label is an event, or 0 or 1, for one score; a class number for a vector of them."""
    _scores("hinge_loss", score)
    return call(atoms.Hinge(), score, label)


def pinball_loss(prediction: Operand, target: Operand, quantile: float = 0.5) -> Expr:
    """The loss of quantile regression: `quantile` per unit too low, and `1 - quantile` per unit too high."""
    if not 0 < finite(quantile, "quantile") < 1:
        raise ModelingError(f"quantile must lie strictly between 0 and 1, but is {quantile!r}.")
    return call(atoms.Pinball(float(quantile)), prediction, target)


def cross_entropy(score: Operand, label: Operand) -> Expr:
    """The log loss, in nats.

    For one score the label is an event or a probability. For a vector of scores it is a class number, as from
    `.codes(levels)`, or a vector of probabilities. A sequence, such as an episode or a sentence, has scores of
    shape (steps, classes) and a class number for each step, and gets a loss for each step.

    >>> import cslmodel as csl
    >>> D = csl.Distribution()
    >>> cross_entropy(csl.Linear()(D.features(exclude=["y"])), D["y"] == "yes")
    cross_entropy(model(x), y == 'yes')
    """
    _scores("cross_entropy", score)
    return call(atoms.CrossEntropy(), score, label)


def kl_logits(a: Operand, b: Operand) -> Expr:
    """KL(p_a || p_b), between the distributions that two scores stand for."""
    _scores("kl_logits", a, b)
    return call(atoms.KullbackLeibler(), a, b)


def entropy_logits(score: Operand) -> Expr:
    """The entropy of the distribution that a score stands for, in nats."""
    _scores("entropy_logits", score)
    return call(atoms.Entropy(), score)

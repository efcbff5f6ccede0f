"""Comparisons and logic. An event is held as the number 0 or 1, so the same formulas serve its surrogate."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array, aligned, flat, indicator, namespace, one_hot, picked, sigmoid, softmax, unless_nan
from .base import Atom, ShapeError
from .facts import UNIT, Curvature, Facts, Interval, Shape

#: The label of a step that does not count, as in torch and transformers.
IGNORED = -100

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class _Event(Atom):
    event, span = True, UNIT


@dataclass(frozen=True)
class Compare(_Event):
    relation: str
    name, text, precedence, step = "compare", "{0} {self.relation} {1}", 1, True

    def value(self, a: Array, b: Array) -> Array:
        return unless_nan(indicator(_RELATIONS[self.relation](a, b), a), a, b)

    def surrogate(self, temperature: Array, a: Array, b: Array) -> Array:
        if self.relation == "==":
            return self.value(a, b)
        return sigmoid((a - b if ">" in self.relation else b - a) / temperature)


class AsEvent(_Event):
    """A column used as an event, which it is once its values are checked."""

    name, text, label = "event", "{0}", 0

    def value(self, x: Array) -> Array:
        return x

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        remedy = "An event is true or false, 1 or 0. Write a comparison, such as D[column] == 1."
        return (labels != 0) & (labels != 1), remedy


class Not(_Event):
    name, text, precedence = "not", "~{0}", 7

    def value(self, a: Array) -> Array:
        return 1 - a

    def baseline(self, labels: Array, shape: Shape) -> float:
        return float(1 - class_shares(labels, shape).max())


class And(_Event):
    name, text, precedence = "and", "{0} & {1}", 4

    def value(self, a: Array, b: Array) -> Array:
        return a * b


class Or(_Event):
    name, text, precedence = "or", "{0} | {1}", 3

    def value(self, a: Array, b: Array) -> Array:
        return a + b - a * b


class Xor(_Event):
    name, text, precedence = "differ", "{0} != {1}", 1
    distance = True

    def value(self, a: Array, b: Array) -> Array:
        return a + b - 2 * a * b

    def baseline(self, labels: Array, shape: Shape) -> float:
        return float(1 - class_shares(labels, shape).max())


class Where(Atom):
    """A choice in each row. CVXPY's backend builds each branch on its own rows, lest its domain bind the others."""

    name, direction = "where", 1

    def value(self, condition: Array, a: Array, b: Array) -> Array:
        return unless_nan(namespace(a).where(condition > 0, a, b), condition)

    def surrogate(self, temperature: Array, condition: Array, a: Array, b: Array) -> Array:
        return condition * a + (1 - condition) * b

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.AFFINE if facts[0].constant else Curvature.UNKNOWN

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[1].range | facts[2].range

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return math.inf, 1, 1


class Argmax(Atom):
    """The position of the largest score, at each step of a sequence; the first, in a tie."""

    name, elementwise, step = "argmax", False, True
    classifies, ranks = True, True

    def check(self, shapes: Sequence[Shape]) -> None:
        if len(shapes[0]) not in (1, 2):
            raise ShapeError(
                "argmax takes a vector of scores, or a sequence of them; for a single score write score > 0"
            )

    def value(self, scores: Array) -> Array:
        xp = namespace(scores)
        return unless_nan(xp.zeros_like(scores[..., 0]) + scores.argmax(-1), xp.amax(scores, -1))

    def range(self, facts: Sequence[Facts]) -> Interval:
        return Interval(0, facts[0].shape[-1] - 1)


def class_shares(labels: Array, shape: Shape) -> Array:
    """The share of the rows in each class, of which a single score has two."""
    if shape:
        return np.bincount(labels.astype(int)) / len(labels)
    return np.array([labels.mean(), 1 - labels.mean()])


def wrong_classes(labels: Array, scores: Shape) -> tuple[Array, str]:
    classes = scores[-1]
    remedy = f"With {classes} scores a label is a whole number from 0 to {classes - 1}; use .codes(levels)."
    wrong = (labels != np.round(labels)) | (labels < 0) | (labels >= classes)
    if len(scores) == 1:
        return wrong, remedy
    return wrong & (labels != IGNORED), f"{remedy} A step that does not count has the label {IGNORED}."


def check_steps(scores: Shape, label: Shape) -> None:
    if (label or (1,)) != scores[:1]:
        raise ShapeError("a sequence of scores is steps by classes, with one label for each step")


class Top(_Event):
    """`argmax(scores) == label`."""

    name, text, precedence, elementwise, step, label = "top", "argmax({0}) == {1}", 1, False, True, 1
    loss, classifies, ranks = True, True, True

    def check(self, shapes: Sequence[Shape]) -> None:
        Argmax().check(shapes)
        if len(shapes[0]) == 2:
            check_steps(*shapes)
        elif shapes[1]:
            raise ShapeError("compare argmax with one class number per row")

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        return wrong_classes(labels, shapes[0])

    def value(self, scores: Array, label: Array) -> Array:
        return Compare("==").value(*aligned(Argmax().value(scores), label))

    def surrogate(self, temperature: Array, scores: Array, label: Array) -> Array:
        if scores.ndim == 3:
            return picked(softmax(scores / temperature), label) * (flat(label) != IGNORED)
        return (softmax(scores / temperature) * one_hot(label, scores)).sum(1)


class SameTop(_Event):
    """`argmax(a) == argmax(b)`."""

    name, text, precedence, elementwise, step = "same_top", "argmax({0}) == argmax({1})", 1, False, True
    ranks = True

    def check(self, shapes: Sequence[Shape]) -> None:
        Argmax().check(shapes)
        if shapes[0] != shapes[1]:
            raise ShapeError("both models must score the same classes")

    def value(self, a: Array, b: Array) -> Array:
        return Top().value(a, Argmax().value(b))

    def surrogate(self, temperature: Array, a: Array, b: Array) -> Array:
        return (softmax(a / temperature) * softmax(b / temperature)).sum(-1)

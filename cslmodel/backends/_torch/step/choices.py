"""Forms for the atoms that choose, where the engine's own would not do.

It writes a maximum as a sum, so that it can be smoothed, but a sum rounds away a tie or a tiny floor. And here a
surrogate's width has a slope of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel.backends._engine.arrays import Values
from cslmodel.backends._engine.derivatives.functions import Expansion, sigmoid
from cslmodel.backends._engine.translate.algebra import Form, as_form, call, total
from cslmodel.backends._engine.translate.rules import Forms, apply_rule, as_forms

STEPS = (atoms.Compare, atoms.Top, atoms.SameTop)


def _larger(a: Values, b: Values) -> Expansion:
    share = 0.5 + 0.5 * np.sign(a - b)
    return Expansion(np.maximum(a, b), (share, 1 - share), dict)


def _branch(condition: Values, a: Values, b: Values) -> Expansion:
    return Expansion(np.where(condition > 0, a, b) + 0 * condition, (0.0, condition, 1 - condition), dict)


def largest(*forms: Form) -> Form:
    return reduce(lambda a, b: call(_larger, a, b), forms)


def smallest(*forms: Form) -> Form:
    return -largest(*(-each for each in forms))


def branch(condition: Form, a: Form, b: Form) -> Form:
    return call(_branch, condition, a, b)


class Sharpness:
    """One over the width of an event's surrogate, as a function of its margins in all the rows of a batch."""

    #: The squared width is the first number, plus the second times `square`.
    blend = (1.0, 0.0)
    #: The mean square of the latest margins.
    square = 0.0

    def __call__(self, *margins: Values) -> Expansion:
        (floor, share), count = self.blend, len(margins)
        self.square = sum(np.dot(each, each) / each.size for each in margins) / count
        value = 1 / np.sqrt(floor + share * self.square)
        factor = -share * value**3 / count
        return Expansion(value, [factor / each.size * each for each in margins], dict)


@dataclass(frozen=True)
class _Decision:
    """An atom's own value, from the entries of its arguments: first `classes` scores, if it ranks any."""

    atom: atoms.Atom
    classes: int = 0

    def __call__(self, *entries: Values) -> Expansion:
        slopes = [0.0] * len(entries)
        if self.classes:
            table = np.stack(np.broadcast_arrays(*entries), -1).reshape(-1, len(entries))
            rest = table[:, self.classes :]
            entries = table[:, : self.classes], rest if isinstance(self.atom, atoms.SameTop) else rest[:, 0]
        return Expansion(self.atom.value(*entries), slopes, dict)


def counted(atom: atoms.Atom, arguments: Sequence[Forms]) -> Forms:
    if isinstance(atom, atoms.Compare):
        pairs = np.broadcast(*arguments)
        return as_forms([call(_Decision(atom), *pair) for pair in pairs], pairs.shape)
    scores, other = arguments
    return as_forms([call(_Decision(atom, len(scores)), *scores, *other.flat)], ())


def softened(atom: atoms.Atom, arguments: Sequence[Forms], sharpness: Sharpness) -> Forms:
    if isinstance(atom, atoms.Compare):
        pairs = np.broadcast(*arguments)
        margins = [a - b if ">" in atom.relation else b - a for a, b in pairs]
        factor = call(sharpness, *margins)
        return as_forms([call(sigmoid, each * factor) for each in margins], pairs.shape)
    scores, other = arguments
    mean = total(scores) * (1 / math.prod(scores.shape))
    factor = call(sharpness, *(each - mean for each in scores))

    def shares(of: Forms) -> Sequence[Form]:
        return list(apply_rule(atoms.Softmax(), [as_forms([each * factor for each in of], of.shape)]))

    if isinstance(atom, atoms.SameTop):
        rivals = shares(other)
    else:
        rivals = [as_form(other.item().offset == label) for label in range(len(scores))]
    return as_forms([total(map(Form.__mul__, shares(scores), rivals))], ())

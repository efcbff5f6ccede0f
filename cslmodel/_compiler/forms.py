"""Arrays of affine forms, and reading an expression as a linear combination."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._errors import DataError
from cslmodel._language.nodes import Node, walk
from cslmodel._language.printing.text import describe


def combination(root: Node, numbers: Mapping[Node, Array], factor: Array = 1.0) -> dict[Node, Array]:
    """The weight of each leaf in `factor * root`, where `numbers` are the nodes whose values are known.

    Weights flow down from the root, so shared parts are visited once.
    """
    order = walk([root], lambda each: [arg for arg, _ in _summands(each, numbers)])
    weights: dict[Node, Array] = {root: factor}
    for each in reversed(order):
        if summands := _summands(each, numbers):
            weight = weights.pop(each)
            for arg, coefficient in summands:
                weights[arg] = weights.get(arg, 0) + weight * coefficient
    return {each: weights[each] for each in order if each in weights}


def _summands(of: Node, numbers: Mapping[Node, Array]) -> Sequence[tuple[Node, Array]]:
    """The arguments and coefficients of a node that is linear in them; none if it is not."""
    kind, args = type(of.op), of.args
    if of in numbers:
        return ()
    if kind in (atoms.Add, atoms.Subtract):
        return (args[0], 1), (args[1], 1 if kind is atoms.Add else -1)
    if kind is atoms.Negate:
        return ((args[0], -1),)
    if kind is atoms.Multiply and (args[0] in numbers or args[1] in numbers):
        known, other = args if args[0] in numbers else args[::-1]
        return ((other, numbers[known]),)
    if kind is atoms.Divide and args[1] in numbers:
        if not np.all(numbers[args[1]]):
            raise DataError(f"{describe(of)} divides by 0. Check {describe(args[1])} against the table.")
        return ((args[0], 1 / numbers[args[1]]),)
    return ()


@dataclass(frozen=True)
class Form:
    """sum(weight * quantity[index]) + constant, over the axes (alternatives, groups, entries[, summands])."""

    index: Array
    weight: Array
    constant: Array

    @staticmethod
    def of(index: Array, weight: Array, constant: Array) -> Form:
        layout = np.broadcast_shapes(index.shape[:3], weight.shape[:3], constant.shape)
        full = (*layout, index.shape[3])
        return Form(
            np.broadcast_to(index, full), np.broadcast_to(weight, full), np.broadcast_to(constant, layout)
        )

    @staticmethod
    def number(value: Array) -> Form:
        return Form.of(np.zeros((1, 1, 1, 0), dtype=np.intp), np.zeros((1, 1, 1, 0)), value[None])

    def times(self, factor: Array) -> Form:
        return Form.of(self.index, self.weight * factor[..., None], self.constant * factor)

    def pick(self, choice: Array) -> Form:
        return Form(self.index[choice], self.weight[choice], self.constant[choice])

    def any_group(self) -> Form:
        """The same forms, with each group's as alternatives of a single group."""
        layout = (math.prod(self.constant.shape[:2]), 1, self.constant.shape[2])
        full = (*layout, self.index.shape[3])
        return Form(self.index.reshape(full), self.weight.reshape(full), self.constant.reshape(layout))

    def padded(self, layout: Sequence[int], summands: int) -> Form:
        extra = [(0, 0)] * 3 + [(0, summands - self.index.shape[3])]
        constant = np.broadcast_to(self.constant, (len(self.constant), *layout))
        return Form.of(np.pad(self.index, extra), np.pad(self.weight, extra), constant)


def added(forms: Sequence[Form]) -> Form:
    """Entry by entry. The forms have the same alternatives, or just one."""
    layout = np.broadcast_shapes(*{form.constant.shape for form in forms})

    def joined(parts: list[Array]) -> Array:
        return np.concatenate([np.broadcast_to(part, (*layout, part.shape[3])) for part in parts], axis=3)

    constant = sum((form.constant for form in forms), np.zeros(layout))
    return Form(joined([form.index for form in forms]), joined([form.weight for form in forms]), constant)


def every_sum(forms: Sequence[Form]) -> Form:
    """A sum of maxima is the maximum over every choice of one alternative from each."""
    split = [form for form in forms if len(form.constant) > 1]
    choices: Array = (
        np.indices([len(form.constant) for form in split]).reshape(len(split), -1) if split else []
    )
    whole = [form for form in forms if len(form.constant) == 1]
    return added(whole + [form.pick(choice) for form, choice in zip(split, choices, strict=True)])


def either(forms: Sequence[Form]) -> Form:
    layout = np.broadcast_shapes(*(form.constant.shape[1:] for form in forms))
    full = [form.padded(layout, max(form.index.shape[3] for form in forms)) for form in forms]
    return Form(
        *(np.concatenate([getattr(form, part) for form in full]) for part in ("index", "weight", "constant"))
    )

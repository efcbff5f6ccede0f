"""Values in each row, written as forms of their leaves by the rules of the engine of derivatives.

A leaf is a model's scores, a variable, or anything else that has no closed form.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cslmodel import _atoms as atoms
from cslmodel._language.nodes import Node, walk
from cslmodel.backends._engine.derivatives.design_products import Columns
from cslmodel.backends._engine.derivatives.functions import sigmoid, softplus
from cslmodel.backends._engine.translate.algebra import Form, Projection, as_form, call, leaf_form, total
from cslmodel.backends._engine.translate.rules import Forms, apply_rule, as_forms, has_rule

from ..batches.plan import Plan
from .choices import STEPS, Sharpness, branch, counted, largest, smallest, softened

_MOST_ENTRIES = 12  # in a row: each has a form of its own, so with more torch is as quick
#: Training may leave their domains, and only torch has the gradient that leads back.
_GUARDED = (atoms.XLogX, atoms.GeometricMean, atoms.Nonnegative)
_NO_COLUMNS = Columns.of_array(np.zeros((0, 0)), intercept=False)


class Entry(NamedTuple):
    """The name of a given score: one entry of a leaf, whose own steps, if it has any, may be softened."""

    leaf: Node
    soft: bool
    position: int


class Writing:
    """The forms of every entry of some values: as they are, and with their steps softened."""

    def __init__(self, plan: Plan, roots: Sequence[Node], data: Mapping[Node, Tensor]) -> None:
        """`data` has the whole table's inputs, and the constants."""
        self._plan, self._data, self._shapes = plan, data, plan.program.binding.shapes
        #: By event.
        self.sharpness: dict[Node, Sharpness] = {}
        self._true: dict[Node, Forms] = {}
        self._soft: dict[Node, Forms] = {}
        for node in walk(roots, self._operands):
            self._true[node] = self._soft[node] = self._write(node, self._true)
            if node.stepped:
                self._soft[node] = self._write(node, self._soft)
        self.true: list[Form] = [form for root in roots for form in self._true[root].flat]
        self.soft: list[Form] = [form for root in roots for form in self._soft[root].flat]

    def _operands(self, node: Node) -> Sequence[Node]:
        if node in self._data or not is_narrow(self._shapes.get(node, ())):
            return ()
        if node in self._plan.rows.choices:
            return self._plan.rows.choices[node].variants
        # The rules read labels and other data as numbers, which a leaf has not.
        fits = all(
            is_narrow(self._shapes.get(arg, ()))
            and (arg in self._data or not (arg.static or at == node.op.label))
            for at, arg in enumerate(node.args)
        )
        return node.args if fits and node.distribution and _has_closed_form(node) else ()

    def _write(self, node: Node, known: Mapping[Node, Forms]) -> Forms:
        """The forms of a node, from those of its operands, which are all true or all softened."""
        op, shape, soft = node.op, self._shapes.get(node, ()), known is self._soft
        arguments = [known[each] for each in self._operands(node)]
        if node in self._data:
            values = self._data[node].to_dense().double().numpy()
            columns = values.reshape(len(values), -1).T
            return as_forms([as_form(each if len(each) > 1 else each[0]) for each in columns], shape)
        if not arguments:
            names = (Entry(node, soft, position) for position in range(math.prod(shape)))
            return as_forms([leaf_form(Projection(_NO_COLUMNS, [], name)) for name in names], shape)
        if not isinstance(op, atoms.Atom):
            return self._chosen(node, arguments)
        if op.step and soft:
            return softened(op, arguments, self.sharpness.setdefault(node, Sharpness()))
        if op.step:
            return counted(op, arguments)
        if isinstance(op, atoms.Largest):
            return as_forms([largest(*arguments[0].flat)], ())
        if isinstance(op, atoms.KullbackLeibler) and not arguments[0].ndim:
            return as_forms([_divergence(*(each.item() for each in arguments))], ())
        if rule := self._own_rule(op, is_blended=soft and node.args[0].stepped):
            return np.asarray(np.frompyfunc(rule, len(arguments), 1)(*arguments))
        return apply_rule(op, arguments)

    def _own_rule(self, op: atoms.Atom, *, is_blended: bool) -> Callable[..., Form] | None:
        """The form of one entry, where the engine's rule would differ from torch."""
        match op:
            case atoms.Maximum():
                return largest
            case atoms.Minimum():
                return smallest
            case atoms.Clip(low, high):
                ends = torch.tensor(
                    [low, high], dtype=self._plan.dtype
                ).tolist()  # rounded, as thresholds are
                return lambda x: smallest(largest(x, as_form(ends[0])), as_form(ends[1]))
            case atoms.Where() if not is_blended:
                return branch
            case atoms.Xor():
                return op.value
        return None

    def _chosen(self, node: Node, variants: Sequence[Forms]) -> Forms:
        """A model's scores, as those of the counterfactual that each row really is."""
        start = self._plan.rows.choices[node].start
        own = self._data[node.args[0]][:, start : start + len(variants) - 1].numpy().T > 0
        shares = [as_form(each) for each in (*own, ~own.any(0))]
        entries = zip(*(each.flat for each in variants), strict=True)
        return as_forms([total(map(Form.__mul__, each, shares)) for each in entries], variants[0].shape)


def _divergence(a: Form, b: Form) -> Form:
    """Of two single scores. The engine's form keeps more digits of a tiny value, and takes twice as long."""
    return largest(call(sigmoid, a) * (a - b) - call(softplus, a) + call(softplus, b), as_form(0.0))


def is_narrow(shape: atoms.Shape) -> bool:
    return len(shape) <= 1 and math.prod(shape) <= _MOST_ENTRIES


def _has_closed_form(node: Node) -> bool:
    """Whether a node is an atom whose form has the value and the slope that torch would give it."""
    op = node.op
    if not isinstance(op, atoms.Atom) or isinstance(op, _GUARDED) or not has_rule(node):
        return False
    if isinstance(op, atoms.Norm):
        return op.p in (1, 2, math.inf)  # any other has no slope at 0
    return not op.step or type(op) in STEPS

"""The roots and logarithms of `_compiler/sums.py`, as norms and log-sum-exps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._atoms.quadratic import factor
from cslmodel._compiler.forms import combination
from cslmodel._language import ops
from cslmodel._language.nodes import Node

from .matrices import Expression, spread_out

if TYPE_CHECKING:
    from .translation import Translation


class OfSum:
    """Takes the root or the logarithm of each term, and combines those as it would have combined their sum.

    A term's root keeps any sign that it has while it is affine, since only its size counts.
    """

    def __init__(self, translation: Translation, outer: Node, unit: float) -> None:
        self._translation, self._outer, self._unit = translation, outer, unit
        #: Of the norm; None for a logarithm.
        self._order = round(1 / outer.op.exponent, 14) if isinstance(outer.op, atoms.Power) else None

    def build(self, rows: Array | None) -> Expression:
        built = self._of(self._outer.args[0], rows)
        return cp.abs(built) if self._order and built.is_affine() else built

    def _of(self, node: Node, rows: Array | None) -> Expression:
        build, op, args = self._translation.build, node.op, node.args
        if node.static:
            return build(node, rows) ** (1 / self._order) if self._order else np.log(build(node, rows))
        match op:
            case atoms.Add():
                terms = [
                    self._scaled(self._of(each, rows), count) for each, count in combination(node, {}).items()
                ]
                return self._of_terms(terms)
            case atoms.Multiply() | atoms.Divide():
                weight, term = args if args[0].static else args[::-1]
                return self._scaled(self._of(term, rows), build(weight, rows) ** (-1 if op.singular else 1))
            case atoms.Sum() | atoms.MeanOfEntries():
                entries = self._of(args[0], rows)
                return self._of_entries(
                    entries if op == atoms.Sum() else self._scaled(entries, 1 / entries.shape[1])
                )
            case ops.Mean():
                return cp.vstack(
                    [self._of_rows(args[0], group) for group in self._translation.group_rows(node)]
                )
            case atoms.QuadForm():
                x = build(args[0], rows)
                return self._of_entries(x @ factor(build(args[1]).reshape(x.shape[1], -1)).T)
        base = build(args[0], rows)
        base = cp.abs(base) if self._order and not base.is_affine() else base
        return base if op.elementwise else self._of_entries(base)  # type: ignore[attr-defined]

    def _of_rows(self, value: Node, rows: Array | None) -> Expression:
        terms = self._of(value, rows)
        return self._of_entries(self._scaled(terms, 1 / terms.shape[0]).T).T

    def _of_terms(self, terms: Sequence[Expression]) -> Expression:
        shape = np.broadcast_shapes(*(term.shape for term in terms))
        columns = [cp.reshape(spread_out(term, shape), (-1, 1), order="C") for term in terms]
        if self._order and not all(column.is_affine() for column in columns):
            columns = [cp.abs(column) if column.is_affine() else column for column in columns]
        return cp.reshape(self._of_entries(cp.hstack(columns)), shape, order="C")

    def _of_entries(self, terms: Expression) -> Expression:
        if self._order is None:
            return cp.log_sum_exp(terms, axis=1, keepdims=True)
        return self._unit * atoms.Norm(self._order).cvxpy(cp, [terms / self._unit], [])

    def _scaled(self, term: Expression, weight: Any) -> Expression:
        if np.ndim(weight):
            term = spread_out(term, np.broadcast_shapes(term.shape, weight.shape))
            weight = np.broadcast_to(weight, term.shape)
        if self._order is None:
            return term + np.log(weight)
        root = weight ** (1 / self._order)
        return term * root if isinstance(term, np.ndarray) else cp.multiply(root, term)

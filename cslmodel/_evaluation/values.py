"""What NumPy's and torch's evaluation share: a node's operands, and the forms that a value takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array, squeezed
from cslmodel._data import Design
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk

Value = Any  # an array, or a `Design` for features


def operands(of: Node) -> Sequence[Node]:
    """The nodes whose values `step` needs."""
    if isinstance(of.op, ops.IsIn | ops.Codes) and isinstance(of.args[0].op, ops.Column):
        return ()  # the table compares its own levels, and knows about near spellings
    if isinstance(of.op, ops.InGroup):
        return [key for key in of.args if not isinstance(key.op, ops.Column)]
    if isinstance(of.op, ops.WorstCase):
        inside = walk(of.args, lambda each: each.args if each.perturbed else ())
        return [each for each in inside if not each.perturbed]
    return of.args


def static_inputs(roots: Sequence[Node], given: Sequence[Node] = ()) -> list[Node]:
    """The largest parts of the roots that the data alone decide."""
    stops = set(given)
    reached = walk(roots, lambda each: () if each.static or each in stops else operands(each))
    return [each for each in reached if each.static and each not in stops]


def shape_of(value: Value) -> tuple[int, ...]:
    return () if value.shape[1:] == (1,) else tuple(value.shape[1:])


def take(value: Value, rows: slice | Array) -> Value:
    return value.take(rows) if isinstance(value, Design) else value[rows]


def dense(value: Value) -> Array:
    return squeezed(value.dense()) if isinstance(value, Design) else value


def floats(value: Value) -> Array:
    return np.asarray(dense(value), dtype=np.float64)

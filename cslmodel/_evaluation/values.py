"""What NumPy's and torch's evaluation share: a node's operands, and the forms that a value takes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array, squeezed
from cslmodel._data import Design
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._models.protocol import as_array

Value = Any  # an array, a `Design` for features, or a tensor for a module's bulky output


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


def static_inputs(
    roots: Sequence[Node], given: Collection[Node] = (), computed: Collection[Node] = ()
) -> list[Node]:
    """The largest parts of the roots that the data alone decide, other than those that are `computed` from theirs."""
    stops = set(given)

    def is_input(node: Node) -> bool:
        return node.static and node not in computed and node not in stops

    reached = walk(roots, lambda each: () if is_input(each) or each in stops else operands(each))
    return list(filter(is_input, reached))


def shape_of(value: Value) -> tuple[int, ...]:
    return () if value.shape[1:] == (1,) else tuple(value.shape[1:])


def take(value: Value, rows: slice | Array) -> Value:
    return value.take(rows) if isinstance(value, Design) else value[rows]


def dense(value: Value) -> Array:
    return squeezed(value.dense()) if isinstance(value, Design) else value


def is_tensor(value: Value) -> bool:
    return hasattr(value, "is_cuda")


def on_host(value: Value) -> Value:
    return as_array(value) if is_tensor(value) else value


def floats(value: Value) -> Array:
    return np.asarray(dense(value), dtype=np.float64)

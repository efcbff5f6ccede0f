"""Logarithms and high roots of sums, where the sum itself is too large or too small for a float.

`log(E[exp(e)])` is an ordinary number at e = -900, although its mean rounds to 0. Such a sum is added up again in
logarithms, so that no limit is met, or missed, by an overflow.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, aligned, flat
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk

from .values import Value, floats, is_tensor

#: Terms round to 0 from 1e-308 down, which a sum of this size does not notice.
_SMALLEST = 1e-280
#: The powers under a lower root than this overflow only for values beyond 1e70.
_HIGH_ROOT = 0.25


def summed(node: Node) -> Sequence[Node]:
    """List the terms and weights of a weighted sum; none for any other node."""
    op, args = node.op, node.args
    if isinstance(op, ops.Mean):
        return args[:1]
    is_scaled = (op == atoms.Multiply() and args[0].static) or (
        op in (atoms.Multiply(), atoms.Divide()) and args[1].static
    )
    return args if is_scaled or isinstance(op, atoms.Add | atoms.Sum | atoms.MeanOfEntries) else ()


def is_strained(of: Node, args: Sequence[Value]) -> bool:
    """Whether a logarithm or a high root reads a value that may have left the range of floats."""
    op = of.op
    if not (isinstance(op, atoms.Log) or (isinstance(op, atoms.Power) and 0 < op.exponent < _HIGH_ROOT)):
        return False
    return not is_tensor(args[0]) and bool(_is_extreme(floats(args[0])).any())


def steadied(of: Node, value: Callable[[Node], Value], log_of_mean: Callable[[Node], Array]) -> Array:
    """Compute such a node from the logarithms of its terms. `value` evaluates any node plainly."""
    logs: dict[Node, Array] = {}
    for each in walk(of.args, lambda part: () if isinstance(part.op, ops.Mean) else summed(part)):
        op = each.op
        if isinstance(op, ops.Mean):
            logs[each] = log_of_mean(each)
        elif summed(each):
            logs[each] = _of_sum(op, aligned(*(logs[arg] for arg in each.args)))
        elif isinstance(op, atoms.Exp):
            logs[each] = floats(value(each.args[0]))
        elif isinstance(op, atoms.Power):
            base = floats(value(each.args[0]))
            logs[each] = op.exponent * np.log(np.abs(base) if op.even else base)
        else:
            logs[each] = np.log(floats(value(each)))
    found = logs[of.args[0]]
    found = np.exp(of.op.exponent * found) if isinstance(of.op, atoms.Power) else found
    # A negative term has no logarithm, and then the plain value is all there is.
    return np.where(_is_extreme(floats(value(of.args[0]))) & ~np.isnan(found), found, floats(value(of)))


def log_mean_exp(logs: Array) -> Array:
    """The logarithm of a mean over the first axis, from those of its terms."""
    return np.logaddexp.reduce(logs, axis=0) - np.log(len(logs))


def _of_sum(op: atoms.Op, logs: Sequence[Array]) -> Array:
    match op:
        case atoms.Add():
            return np.logaddexp(*logs)
        case atoms.Multiply():
            return logs[0] + logs[1]
        case atoms.Divide():
            return logs[0] - logs[1]
        case atoms.Sum():
            return np.logaddexp.reduce(flat(logs[0]), axis=1)
    return log_mean_exp(flat(logs[0]).T)


def _is_extreme(values: Array) -> Array:
    return (np.abs(values) < _SMALLEST) | ~np.isfinite(values)

"""Roots and logarithms that are convex, although the rules of composition cannot tell.

The p-th root of a sum of p-th powers is a norm, and the logarithm of a sum of exponentials is a log-sum-exp. The sum
may run over terms, entries and rows, with any weights that are not negative.
"""

import math
from collections.abc import Mapping

from cslmodel import _atoms as atoms
from cslmodel._atoms import Facts
from cslmodel._evaluation.logarithms import summed
from cslmodel._language.nodes import Node, walk


def is_convex_of_sum(node: Node, facts: Mapping[Node, Facts]) -> bool:
    """Whether a node is such a root or logarithm. It needs the facts of all that the node reads."""
    op = node.op
    is_root = isinstance(op, atoms.Power) and 0 < op.exponent < 1
    if node.static or not (is_root or isinstance(op, atoms.Log)) or not facts[node.args[0]].curvature.convex:
        return False
    for each in walk(node.args, lambda part: () if part.static else summed(part)):
        if each.static:
            # A weight of 0 has no logarithm.
            fits = facts[each].range.low >= 0 if is_root else facts[each].range.low > 0
        elif isinstance(op, atoms.Power):
            fits = bool(summed(each)) or _is_power(each, 1 / op.exponent, facts)
        else:
            fits = bool(summed(each)) or isinstance(each.op, atoms.Exp)
        if not fits:
            return False
    return True


def _is_power(node: Node, order: float, facts: Mapping[Node, Facts]) -> bool:
    op = node.op
    if isinstance(op, atoms.Power):
        is_positive = op.even or facts[node.args[0]].range.sign > 0
        return is_positive and math.isclose(op.exponent, order, rel_tol=1e-15)
    return order == 2 and op in (atoms.SumSquares(), atoms.QuadForm(1))

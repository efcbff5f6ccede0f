"""Limits on a ratio of groups' extremes, such as lowest / highest >= 0.8, which train with the divisor multiplied out.

That gives one affine row for each pair of groups. A ratio of two maxima has a single multiplier, which
chases whichever groups are at the extremes, and does not settle.
"""

import numpy as np

from cslmodel._atoms import Divide
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node, walk

from .analysis import population_facts
from .forms import combination


def limited_quotient(comparison: Comparison, binding: Binding) -> Node | None:
    """Find the ratio that an inequality limits, if it divides by an extreme that is never negative."""
    excess = comparison.excess
    if comparison.sense == "==" or excess.keys or binding.shapes[excess]:
        return None
    known = {each: np.ones(()) for each in walk([excess]) if each.static}
    leaves = [leaf for leaf in combination(excess, known) if not leaf.static]
    if len(leaves) != 1 or not isinstance(leaves[0].op, Divide):
        return None
    divisor = leaves[0].args[1]
    if not isinstance(divisor.op, ops.Highest | ops.Lowest):
        return None
    return leaves[0] if population_facts(binding, [divisor], fixed=False)[divisor].range.low >= 0 else None


def row_unit(comparison: Comparison, evaluator: Evaluator) -> float:
    """Say how far a constraint's rows move when its limit moves by 1: the divisor, if that was multiplied out."""
    quotient = limited_quotient(comparison, evaluator.binding)
    return 1.0 if quotient is None else float(np.nan_to_num(evaluator.values([quotient.args[1]])[0].item()))

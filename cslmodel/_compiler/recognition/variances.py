"""A variance that is written as a difference of means."""

from cslmodel._atoms import Power, Subtract
from cslmodel._evaluation.binding import Binding
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import Node, find, node, rewrite
from cslmodel._language.row_statistics import Variance

from ..analysis import observed_facts
from .search import is_hopeful


def with_variances(statement: Statement, binding: Binding) -> Statement:
    """Write each `E[e**2] - E[e]**2` of an affine e as its variance, which is convex under a root and at any size."""
    means = {each: mean for each in find(statement.roots, Subtract) if (mean := _mean_of_variance(each))}
    if not means or not is_hopeful(statement):
        return statement
    facts = observed_facts(binding, list(means.values()))
    found = {each: node(Variance(), mean) for each, mean in means.items() if facts[mean].curvature.affine}
    return statement.rewritten(lambda roots: rewrite(roots, lambda old, _: found.get(old)))


def _mean_of_variance(difference: Node) -> Node | None:
    first, second = difference.args
    if difference.static or second.op != Power(2) or not isinstance((mean := second.args[0]).op, ops.Mean):
        return None
    value, *rows = mean.args
    return mean if first is node(mean.op, node(Power(2), value), *rows) else None

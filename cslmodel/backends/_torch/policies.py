"""Likelihood ratios, which make the models that they read into policies.

A likelihood ratio is `exp(log_probability - recorded)`, where the sampler recorded the log-probability of what it
drew. It is told from any other exponential by being 1 in every row of a fresh draw.
"""

from collections.abc import Collection

import numpy as np

from cslmodel._atoms import Add, Exp, Multiply, Subtract
from cslmodel._compiler.program import Program
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, walk

#: A sampler may sum a long episode's log-probabilities in float32, and in another order.
_ROUNDING = 1e-2


def candidates(program: Program, sampled: Collection[str]) -> list[Node]:
    """Find the trained exponentials of a difference, with one value for each sampled row."""

    def has_difference(root: Node) -> bool:
        outside = walk([root], lambda each: () if each.static or isinstance(each.op, ops.Call) else each.args)
        return any(each.trainable and isinstance(each.op, Add | Subtract | ops.Apply) for each in outside)

    return [
        each
        for each in find(program.statement.roots, Exp)
        if each.distribution in sampled and not program.binding.shapes[each] and has_difference(each)
    ]


def likelihood_ratios(nodes: list[Node], fresh: Binding) -> list[Node]:
    """Keep the nodes that are 1 in every row of tables that were drawn with the binding's own parameters."""
    return [node for node in nodes if np.all(abs(Evaluator(fresh).rows([node])[0] - 1) < _ROUNDING)]


def baselines(program: Program, ratios: Collection[Node]) -> dict[Node, Node]:
    """Map each product that is averaged over all rows to the ratio among its factors."""
    conditioned = {each.value for each in program.averages if each.members is not None}
    return {
        each.value: factor
        for each in program.averages
        if each.value not in conditioned and not program.binding.shapes[each.value]
        for factor in walk([each.value], lambda node: node.args if isinstance(node.op, Multiply) else ())
        if factor in ratios
    }

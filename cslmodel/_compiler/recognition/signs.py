"""The ranges that values keep wherever the constraints hold."""

from collections import defaultdict
from dataclasses import replace
from math import inf

from cslmodel._atoms import ANYTHING, Facts, Interval, Subtract
from cslmodel._language.nodes import Node, node, walk

from ..analysis import node_facts
from ..program import Program


def feasible_ranges(program: Program) -> dict[Node, Interval]:
    """Carry each constraint's limit on one of its sides, or on their difference, up to all that reads it.

    These ranges are false elsewhere, so they must never become the program's facts.
    """
    limits: dict[Node, Interval] = defaultdict(lambda: ANYTHING)
    for each in program.statement.constraints.values():
        low, high = each.excess.args
        for small, large in ((low, high), (high, low))[: 1 + (each.sense == "==")] * (each.condition is None):
            limits[node(Subtract(), large, small)] &= Interval(0, inf)
            limits[node(Subtract(), small, large)] &= Interval(-inf, 0)
            if small.static:
                limits[large] &= Interval(program.facts[small].range.low, inf)
            if large.static:
                limits[small] &= Interval(-inf, program.facts[large].range.high)
    facts: dict[Node, Facts] = {}
    for part in walk(program.statement.roots):
        facts[part] = found = program.facts[part]
        if not part.static:
            inside = node_facts(program.binding.shapes, part, facts, scores_affine=False).range
            facts[part] = replace(found, range=inside & limits[part])
    return {part: found.range for part, found in facts.items()}

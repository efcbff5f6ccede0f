"""Curvature, ranges and Lipschitz constants, from the atoms' own rules."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cslmodel._atoms import ANYTHING, Atom, Curvature, Facts, Interval, Shape
from cslmodel._atoms.facts import UNIT, times
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.nodes import Node, mean_parts, walk
from cslmodel._language.printing.text import describe
from cslmodel._language.row_statistics import OverRows

from .sums import is_convex_of_sum


def observed_facts(binding: Binding, roots: Sequence[Node]) -> dict[Node, Facts]:
    """Facts on these rows, for any parameters. A weight column that is nonnegative keeps a loss convex."""
    order = walk(roots, lambda each: () if each.static else each.args)
    read = {arg for each in order if isinstance(each.op, Atom) and not each.static for arg in each.args}
    measured = [each for each in order if each.static and each in read]
    shared = [each for each in measured if each.distribution is None]
    ranges = dict(zip(shared, map(_range_of, Evaluator(binding).values(shared)), strict=True))
    for each in measured:
        # Arrays on disk, sparse matrices and encoded features, are not worth a pass for the sake of a sign.
        if each.distribution and not each.event and not isinstance(each.op, ops.Features):
            table = binding.tables[each.distribution]
            is_sparse = isinstance(each.op, ops.Column) and table.is_sparse(each.op.name)
            small = not (is_sparse or (table.lazy and binding.shapes[each]) or binding.streamed([each]))
            ranges[each] = _range_of(binding.static(each)) if small else ANYTHING
    facts: dict[Node, Facts] = {}
    for each in walk(roots):
        if each.static:
            known = UNIT if each.event else ANYTHING
            facts[each] = Facts(binding.shapes[each], Curvature.CONSTANT, ranges.get(each, known))
        else:
            facts[each] = node_facts(binding.shapes, each, facts, scores_affine=False)
    return facts


def population_facts(
    binding: Binding, roots: Sequence[Node], *, fixed: bool = True, scores_affine: bool = False
) -> dict[Node, Facts]:
    """Facts that hold for rows never seen: nothing is taken from the tables but shapes.

    With `fixed`, expressions of the parameters alone have the range of their value in the binding. With
    `scores_affine`, curvature is in the models' outputs, and not in their parameters.
    """
    facts: dict[Node, Facts] = {}
    evaluator = Evaluator(binding)
    for each in walk(roots):
        found = node_facts(binding.shapes, each, facts, scores_affine)
        if fixed and isinstance(each.op, ops.Parameter | ops.Weights | ops.Intercept):
            found = Facts(found.shape, found.curvature, _range_of(evaluator.values([each])[0]))
        if not binding.varying.isdisjoint(each.args):
            found = replace(found, range=_at_any_length(each, facts, binding.varying))
        facts[each] = found
    return facts


def _at_any_length(node: Node, facts: Mapping[Node, Facts], varying: Collection[Node]) -> Interval:
    """The range on rows of any length. An end that moves with the length, as that of a sum does, is infinite."""

    def longer(arg: Node) -> Facts:
        steps, *others = facts[arg].shape or (1,)
        return replace(facts[arg], shape=(2 * steps, *others)) if arg in varying else facts[arg]

    now, then = _range(node, [facts[arg] for arg in node.args]), _range(node, list(map(longer, node.args)))
    return Interval(
        now.low if now.low == then.low else -math.inf, now.high if now.high == then.high else math.inf
    )


def _range_of(value: object) -> Interval:
    array = floats(value)
    return Interval(np.min(array), np.max(array))


def node_facts(
    shapes: Mapping[Node, Shape], of: Node, facts: Mapping[Node, Facts], scores_affine: bool
) -> Facts:
    args = [facts[arg] for arg in of.args]
    curvature = Curvature.CONSTANT if of.static else _curvature(of, args, scores_affine)
    if curvature is Curvature.UNKNOWN and is_convex_of_sum(of, facts):
        curvature = Curvature.CONVEX
    return Facts(shapes[of], curvature, _range(of, args))


def _range(of: Node, args: Sequence[Facts]) -> Interval:
    match op := of.op:
        case Atom():
            return op.range(args)
        case ops.Constant():
            return _range_of(op.array)
        case ops.IsIn():
            return UNIT
        case ops.Codes(levels):
            return Interval(0, len(levels) - 1)
        case ops.Mean() | ops.Assigned() | ops.WorstCase() | ops.Sup() | ops.Highest() | ops.Lowest():
            return args[0].range
        case OverRows():
            return op.range(args[0].range)
        case ops.Spread():
            return Interval(0, args[0].range.width)
    return ANYTHING


def _curvature(of: Node, args: Sequence[Facts], scores_affine: bool) -> Curvature:
    match op := of.op:
        case Atom():
            return op.curvature(args)
        case ops.Parameter():
            return Curvature.AFFINE
        case ops.OfModel(model):
            linear = model.linear and all(arg.constant for arg in args)
            return Curvature.AFFINE if linear or scores_affine else Curvature.UNKNOWN
        case ops.Mean() if (condition := mean_parts(of)[1]) is None or condition.static:
            return args[0].curvature
        case ops.Spread() if args[0].curvature.affine:
            return Curvature.CONVEX
        case ops.Highest() if args[0].curvature.convex:
            return Curvature.CONVEX
        case ops.Lowest() if args[0].curvature.concave:
            return Curvature.CONCAVE
    return Curvature.UNKNOWN


def lipschitz(root: Node, facts: Mapping[Node, Facts]) -> float:
    """How far a per-row value can move when each trained model's output moves by 1, in the 2-norm."""
    constants: dict[Node, float] = {}
    for each in walk([root]):
        if isinstance(each.op, ops.Call) and each.op.model.trainable:
            nested = any(constants[arg] for arg in each.args)
            constants[each] = math.inf if nested else 1.0
        elif isinstance(each.op, Atom):
            args = [facts[arg] for arg in each.args]
            repeats = [facts[each].size / arg.size if each.op.elementwise else 1 for arg in args]
            parts = zip(each.op.lipschitz(args), each.args, repeats, strict=True)
            constants[each] = sum(
                times(own, constants[arg]) * math.sqrt(repeat) for own, arg, repeat in parts
            )
        elif isinstance(each.op, ops.WorstCase):
            constants[each] = constants[each.args[0]]
        else:
            constants[each] = math.inf if any(constants[arg] for arg in each.args) else 0.0
    return constants[root]


def first_unknown(root: Node, facts: Mapping[Node, Facts]) -> str:
    """Why the curvature of `root` is unknown, naming the innermost part at fault."""
    inside = walk([root], lambda each: () if each.static else each.args)
    part = next(each for each in inside if facts[each].curvature is Curvature.UNKNOWN)
    if isinstance(part.op, ops.OfModel):
        return f"{describe(part)} is not linear in the parameters"
    if part.op.step:
        return f"{describe(part)} is a step in the parameters"
    if isinstance(part.op, Atom) and part.op.advice:
        return f"{describe(part)} {part.op.advice}"
    if isinstance(part.op, ops.Noise | ops.Apply | ops.Perturbed | ops.Sup):
        return f"{describe(part)} has no known curvature"
    return f"{describe(part)} is neither convex nor concave by the rules of composition"

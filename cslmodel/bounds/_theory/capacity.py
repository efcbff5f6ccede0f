"""Upper bounds on the VC dimension of a loss class.

Whether a loss exceeds a threshold is often decided by the signs of a few *scores*: values that are affine in
the models' outputs, with coefficients that may differ from row to row. Counting the sign patterns that the
parameters can give those scores bounds the class's growth function, and so its dimension.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cslmodel import _atoms as atoms
from cslmodel._atoms import Curvature, Facts
from cslmodel._evaluation.binding import Memory
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._models.parameters import Parameters
from cslmodel._models.protocol import LayerSize

from .search import first_true


@dataclass(frozen=True)
class Capacity:
    dimension: int
    #: False where the loss is of no known form: the dimension is then that of its scores alone.
    covers_loss: bool


def capacity(
    value: Node, facts: Mapping[Node, Facts], parameters: Parameters, freedom: float
) -> Capacity | None:
    """Bound the capacity of a per-row value; None for models with no known bound. `freedom` is that of its features."""
    if not value.trainable:
        return None if freedom else Capacity(0, True)
    order = walk([value], lambda each: each.args if each.trainable and each.distribution else ())
    # A function of the parameters alone, such as a norm, counts as one more free parameter.
    free = sum(facts[each].size for each in order if each.trainable and not each.distribution)
    calls: dict[str, int] = {}
    for each in order:
        if isinstance(each.op, ops.Call) and each.trainable:
            if any(arg.trainable for arg in each.args):
                return None
            calls[each.op.model.name] = calls.get(each.op.model.name, 0) + 1
    models = [(parameters[name].capacity(), count) for name, count in calls.items()]
    if any(layers is None for layers, _ in models):
        return None
    weights = free + sum(layer.parameters for layers, _ in models for layer in layers)
    signs = _signs_needed(order, facts)
    known = math.isfinite(signs)
    if all(len(layers) == 1 for layers, _ in models):
        # n hyperplanes cut p dimensions into at most n^p cells, and the threshold is one more dimension.
        # Several signs per row multiply n, which doubling the exponent more than covers.
        return Capacity((weights + int(freedom) + 1) * (2 if known and signs > 1 else 1), known)
    return None if freedom else Capacity(network_dimension(models, weights, signs if known else 1) + 1, known)


def freedom_of_features(root: Node, memory: Memory) -> float:
    """Bound what the rows' choice of features, such as knots, adds to a linear score's dimension."""
    total = 0.0
    for op in (each.op for each in walk([root])):
        if isinstance(op, ops.Features) and (encoder := memory.encoders[op.encoding]).is_adaptive:
            basis, is_plain = op.encoding.basis, not any(each.is_adaptive for each in encoder.plain)
            total += basis.freedom(encoder.plain) if basis and is_plain else math.inf
    return total


def network_dimension(models: Sequence[tuple[Sequence[LayerSize], int]], weights: int, signs: float) -> int:
    """The most rows that ReLU networks, each called so many times, can shatter through `signs` scores a row.

    This is the count behind the bound of Bartlett, Harvey, Liaw and Mehrabian (2019), solved numerically in
    place of their closed form. Once the earlier units' signs are fixed, a unit in layer i is a polynomial of
    degree i in the W parameters up to it, and n >= W such polynomials take at most 2 (2 e n i / W)^W patterns.
    """
    stages = [(signs, max(len(layers) for layers, _ in models), weights)]
    for layers, calls in models:
        for depth, layer in enumerate(layers[:-1], 1):
            stages.append((calls * layer.units, depth, sum(each.parameters for each in layers[:depth])))

    def is_too_many(rows: int) -> bool:
        bits = sum(
            1 + size * math.log2(2 * math.e * rows * units * degree / size) for units, degree, size in stages
        )
        return rows > bits

    return first_true(is_too_many, weights) - 1


def _signs_needed(order: Sequence[Node], facts: Mapping[Node, Facts]) -> float:
    """How many signs of scores decide whether the last node exceeds a number; infinite if no rule says."""
    local: dict[Node, Facts] = {}
    signs: dict[Node, float] = {}
    for each in order:
        if not each.trainable:
            curvature, signs[each] = Curvature.CONSTANT, 0
        elif isinstance(each.op, ops.Call) or not each.distribution:
            curvature, signs[each] = Curvature.AFFINE, 1
        elif isinstance(each.op, atoms.Atom):
            args = [local[arg] for arg in each.args]
            curvature = each.op.curvature(args)
            signs[each] = 1 if curvature.affine else _through(each.op, each.args, args, signs)
        else:
            curvature, signs[each] = Curvature.UNKNOWN, math.inf
        local[each] = replace(facts[each], curvature=curvature)
    return signs[order[-1]]


def _through(
    atom: atoms.Atom, args: Sequence[Node], facts: Sequence[Facts], signs: Mapping[Node, float]
) -> float:
    moving = [index for index, arg in enumerate(args) if arg.trainable]
    total = sum(signs[arg] for arg in args)
    are_scores = all(each.curvature.affine for each in facts)
    if any(facts[index].shape for index in moving):
        return sum(facts[index].size for index in moving) ** 2 if atom.ranks and are_scores else math.inf
    continuous = [index for index in moving if not args[index].event]
    if not continuous or isinstance(atom, atoms.Where | atoms.Maximum | atoms.Minimum):
        return total
    if isinstance(atom, atoms.Compare) and (are_scores or len(continuous) == 1):
        return (1 if are_scores else total) * (2 if atom.relation == "==" else 1)
    if len(continuous) > 1:
        return math.inf
    (index,) = continuous
    total *= len(moving)  # beside an event, the other argument has a threshold for each of its values
    labelled = isinstance(atom, atoms.Hinge) or (isinstance(atom, atoms.CrossEntropy) and args[1].event)
    scaled = isinstance(atom, atoms.Multiply) or (isinstance(atom, atoms.Divide) and index == 0)
    # A negative power turns round at 0, so its direction is not taken on trust.
    if labelled or scaled or (atom.directions(facts)[index] and not isinstance(atom, atoms.Power)):
        return total
    bend = atom.own_curvature(facts)
    return 2 * total if bend.convex or bend.concave or isinstance(atom, atoms.Entropy) else math.inf

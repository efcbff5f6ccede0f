"""Reading what a mean averages as a function of one score, which is affine in the parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from cslmodel import _atoms as atoms
from cslmodel._atoms import ANYTHING, Curvature, Facts
from cslmodel._evaluation.binding import Binding, Memory
from cslmodel._language import ops
from cslmodel._language.nodes import Node, encodings, node, number, walk

from .._claims.attacks import trends


@dataclass(frozen=True)
class Scored:
    """A value for each row, which the parameters reach through `score` alone."""

    score: Node
    #: The value without the clips that end it.
    core: Node
    #: The comparison of the score with 0, if the value reads nothing else of it.
    decision: Node | None = None
    #: The core's shape as a function of the score, over all real numbers.
    curvature: Curvature = Curvature.UNKNOWN
    is_monotone: bool = False


def scored(value: Node, facts: Mapping[Node, Facts]) -> Scored | None:
    """Find the one score of a value that is trained; None if it has several, or one that is not affine."""
    order = _down_to(value, leaves(value))
    if value.random or facts[value].shape or not all(map(_is_understood, order)):
        return None
    local = _facts_in(leaves(value), order, facts)
    scalars = [each for each in reversed(order) if each.trainable and not facts[each].shape]
    for cut in (each for each in scalars if _is_only_way(value, each)):
        is_threshold = isinstance(cut.op, atoms.Compare) and cut.op.relation != "=="
        if is_threshold and all(local[arg].curvature.affine for arg in cut.args):
            return Scored(node(atoms.Subtract(), *cut.args), value, decision=cut)
        if local[cut].curvature.affine and cut.distribution:
            return _through(cut, value, facts)
    return None


def leaves(root: Node) -> list[Node]:
    """List where the parameters enter a per-row value: calls of models, and functions of the parameters alone."""

    def is_leaf(each: Node) -> bool:
        return each.trainable and (isinstance(each.op, ops.Call) or not each.distribution)

    reached = walk([root], lambda each: each.args if each.trainable and not is_leaf(each) else ())
    return list(filter(is_leaf, reached))


def halfspace_parameters(value: Node, facts: Mapping[Node, Facts], binding: Binding) -> int | None:
    """Count the parameters of an event that is one threshold on one linear score, with no offset from the row.

    A constant is always counted. It absorbs the threshold and the centring of features, and lets ties be broken.
    """
    found = scored(value, facts) if value.event and value.trainable else None
    if found is None or found.decision is None or reads_fitted_features([value], binding.memory):
        return None
    ends = leaves(found.decision)
    sources = [each for each in _down_to(found.decision, ends) if each.distribution]
    match [each for each in sources if each in ends or not each.trainable]:
        case [call] if isinstance(call.op, ops.Call) and call.trainable and not facts[call].shape:
            return binding.parameters[call.op.model.name].inputs + 1
    return None


def reads_fitted_features(roots: Sequence[Node], memory: Memory) -> bool:
    """Whether the training rows shaped these nodes in a way that no weights of a linear model can undo."""
    return any(memory.encoders[each].is_adaptive for each in encodings(roots)) or any(
        isinstance(arg.op, ops.Features) and not (isinstance(each.op, ops.Call) and each.op.model.trainable)
        for each in walk(roots)
        for arg in each.args
    )


def _through(score: Node, value: Node, facts: Mapping[Node, Facts]) -> Scored:
    core = value
    while core is not score and (
        isinstance(core.op, atoms.Clip)
        or (isinstance(core.op, atoms.Minimum) and any(number(arg) is not None for arg in core.args))
    ):
        core = next(arg for arg in core.args if arg.trainable)
    order = _down_to(core, [score])
    local, ways = _facts_in([score], order, facts), {score: {1}}
    for each in (each for each in order if each.trainable and each is not score):
        pairs = zip(each.args, trends(each, local), strict=True)
        ways[each] = {trend * way for arg, trend in pairs for way in ways.get(arg, ())}
    # Any function of one event that is monotone is monotone too, though its direction may differ by row.
    is_monotone = any(
        way in ({1}, {-1}) and (each is core or (each.event and _is_only_way(core, each)))
        for each, way in ways.items()
    )
    return Scored(score, core, None, local[core].curvature, is_monotone)


def _down_to(root: Node, ends: Collection[Node]) -> list[Node]:
    return walk([root], lambda each: each.args if each.trainable and each not in ends else ())


def _is_only_way(root: Node, cut: Node) -> bool:
    """Whether every path from the parameters to the root passes through this node."""
    ends = leaves(root)
    return all(each is cut or each not in ends for each in _down_to(root, [cut, *ends]))


def _is_understood(each: Node) -> bool:
    if isinstance(each.op, ops.Call) and each.trainable:
        return each.op.model.linear and all(arg.static for arg in each.args)
    return each.static or not each.distribution or isinstance(each.op, atoms.Atom)


def _facts_in(
    free: Collection[Node], order: Sequence[Node], facts: Mapping[Node, Facts]
) -> dict[Node, Facts]:
    """Derive each node's facts as a function of the free nodes, which may take any real values."""
    local: dict[Node, Facts] = {}
    for each in order:
        if each in free:
            local[each] = Facts(facts[each].shape, Curvature.AFFINE, ANYTHING)
        elif each.trainable and isinstance(each.op, atoms.Atom):
            args = [local[arg] for arg in each.args]
            local[each] = Facts(facts[each].shape, each.op.curvature(args), each.op.range(args))
        else:
            local[each] = facts[each]
    return local

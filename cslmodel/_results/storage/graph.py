"""The expression graph as a table in which each node refers to earlier ones."""

from collections.abc import Sequence
from typing import Any

from cslmodel._atoms import Op
from cslmodel._codecs import Codec, Context, expect, listed, reference, typed, within
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, node, walk
from cslmodel._language.row_statistics import OverRows

from .archive import limit
from .operations import ARITIES, OPERATIONS

#: Limits far above any real problem, which bound the work that a damaged file can cause.
MAX_NODES, _MOST_KEYS = 500_000, 64


def _place(root: Node, context: Context) -> int:
    known = context.positions["nodes"]
    for each in walk([root], lambda other: () if other in known else other.args):
        known.setdefault(each, len(known))
    return known[root]


NODE = Codec(_place, reference("nodes").read)
NODES = listed(NODE)


def write_nodes(context: Context) -> list[Any]:
    """Write every node that has been referred to."""
    known = context.positions["nodes"]
    return [
        OPERATIONS.codec.write(each.op, context) | {"args": [known[arg] for arg in each.args]}
        for each in known
    ]


def read_nodes(saved: Any, context: Context) -> None:
    limit(len(typed(saved, list)), MAX_NODES, "nodes")
    nodes, revisited = context.tables["nodes"], 0
    for index, entry in enumerate(saved):
        nodes.append(each := within(index, _read_node, entry, context))
        # Building a mean walks its keys, and simplifying an attack its body. That could take quadratic time.
        parts = each.keys if isinstance(each.op, ops.Mean) else ()
        revisited += sum(
            len(walk([part])) for part in (each.args if isinstance(each.op, ops.WorstCase) else parts)
        )
        limit(revisited, MAX_NODES, "nodes inside the keys of .by and inside worst_case")


def _read_node(saved: Any, context: Context) -> Node:
    rest = dict(typed(saved, dict))
    args = NODES.read(rest.pop("args", None), context)
    op = OPERATIONS.codec.read(rest, context)
    fewest, most = ARITIES[type(op)]
    expect(fewest <= len(args) <= most and _fits(op, args), "an operation has the wrong arguments")
    return node(op, *args)


def _fits(op: Op, args: Sequence[Node]) -> bool:
    """Check what the language guarantees of the nodes that it builds, and the evaluator relies on."""
    if any(isinstance(arg.op, ops.Rows) for arg in args) and not isinstance(op, ops.Call):
        return False
    match op:
        case ops.Features(assigned=assigned) | ops.Rows(assigned=assigned):
            return len(set(assigned)) == len(assigned) == len(args)
        case ops.Mean(conditional):
            return conditional < len(args) <= _MOST_KEYS and all(arg.distribution for arg in args)
        case ops.Call(model) if model.user_code and not model.differentiable:
            return len(args) == 1 and isinstance(args[0].op, ops.Rows)
        case ops.Call(model, keywords):
            is_sound = len(keywords) <= len(args) and (len(args) == 1 or model.user_code)
            return is_sound and any(arg.distribution is not None for arg in args)
        case ops.Intercept(model):
            return model.has_intercept
        case ops.IsIn() | ops.Codes() | ops.Perturbed():
            return args[0].distribution is not None
        case OverRows():
            return all(isinstance(arg.op, ops.Mean) for arg in args)
        case ops.AcrossGroups():
            return bool(args[0].keys)
        case ops.WorstCase():
            return (
                isinstance(args[1].op, ops.Perturbed) and args[0].perturbed and not find(args, ops.WorstCase)
            )
    return True

"""Identities that leave every value as it is, but show convexity, avoid overflow or give a better surrogate."""

import math
from collections.abc import Sequence

from cslmodel import _atoms as atoms
from cslmodel._language import ops
from cslmodel._language.conditions import split_condition
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import Node, constant, mean, mean_parts, node, number, rewrite

from .worst_case import exact_worst_case

_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def simplify(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, _simplest)


def simplified(statement: Statement) -> Statement:
    return statement.rewritten(simplify)


def _simplest(old: Node, args: tuple[Node, ...]) -> Node | None:
    match old.op:
        case atoms.Named():
            return args[0]
        case atoms.Log():
            return _logarithm(args[0])
        case atoms.Multiply() if type(old.op) is atoms.Multiply and args[0] is args[1]:
            return node(atoms.Power(2), args[0])
        case atoms.Power(0.5) if isinstance(args[0].op, atoms.SumSquares):
            return node(atoms.Norm(2), *args[0].args)
        case atoms.Power(2) if args[0].op == atoms.Norm(2):
            return node(atoms.SumSquares(), *args[0].args)
        case atoms.Sum() if args[0].op == atoms.Power(2):
            return node(atoms.SumSquares(), *args[0].args)
        case atoms.Sum() if isinstance(args[0].op, atoms.Abs):
            return node(atoms.Norm(1), *args[0].args)
        case atoms.Logit() if isinstance(args[0].op, atoms.Sigmoid):
            return args[0].args[0]
        case atoms.Compare(relation) if relation in _FLIPPED:
            return _threshold(args[0], relation, args[1]) or _threshold(args[1], _FLIPPED[relation], args[0])
        case atoms.Index() if isinstance(args[0].op, ops.Mean) and not args[0].keys:
            value, condition, keys = mean_parts(args[0])
            return mean(node(old.op, value), condition, keys)
        case ops.WorstCase():
            return exact_worst_case(old.op, *args)
    return None


def _beside_one(of: Node) -> Node | None:
    """Find the e of 1 + e or e + 1."""
    if isinstance(of.op, atoms.Add):
        for one, other in (of.args, of.args[::-1]):
            if number(one) == 1:
                return other
    return None


def _logarithm(inner: Node) -> Node | None:
    op, args = inner.op, inner.args
    if (other := _beside_one(inner)) and isinstance(other.op, atoms.Exp):
        return node(atoms.Softplus(), *other.args)
    if isinstance(op, atoms.Exp):
        return args[0]
    if isinstance(op, atoms.Sigmoid):
        return node(atoms.Negate(), node(atoms.Softplus(), node(atoms.Negate(), *args)))
    if isinstance(op, atoms.Subtract) and number(args[0]) == 1 and isinstance(args[1].op, atoms.Sigmoid):
        return node(atoms.Negate(), node(atoms.Softplus(), *args[1].args))
    if isinstance(op, atoms.Sum) and isinstance(args[0].op, atoms.Exp):
        return node(atoms.LogSumExp(), *args[0].args)
    return None


def _threshold(value: Node, relation: str, limit: Node) -> Node | None:
    """Write sigmoid(s) > p as s > logit(p), whose surrogate does not saturate twice."""
    p = number(limit)
    if isinstance(value.op, atoms.Sigmoid) and value.trainable and p is not None and 0 < p < 1:
        return node(atoms.Compare(relation), value.args[0], constant(math.log(p / (1 - p))))
    return None


def as_ratios(roots: Sequence[Node]) -> list[Node]:
    """Write E[v given c] as E[v c] / E[c] wherever the model decides c, so that each mean has fixed rows."""

    def rule(old: Node, _: tuple[Node, ...]) -> Node | None:
        if not isinstance(old.op, ops.Mean):
            return None
        value, condition, keys = mean_parts(old)
        fixed, moving = split_condition(condition)
        if moving is None:
            return None
        both = node(atoms.And() if value.event else atoms.Multiply(), value, moving)
        return node(atoms.Divide(), mean(both, fixed, keys), mean(moving, fixed, keys))

    return rewrite(roots, rule)

"""Identities that leave every value as it is, but show convexity, avoid overflow or give a better surrogate."""

import math
from collections.abc import Sequence
from dataclasses import replace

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
    constraints = {name: each.without_infinities() for name, each in statement.constraints.items()}
    return replace(statement, constraints=constraints).rewritten(simplify)


def _simplest(old: Node, args: tuple[Node, ...]) -> Node | None:
    match old.op:
        case atoms.Named() | atoms.Nonnegative() | atoms.Quadratic():
            return args[0]
        case atoms.Log():
            return _logarithm(args[0])
        case atoms.Multiply() if type(old.op) is atoms.Multiply:
            return node(atoms.Power(2), args[0]) if args[0] is args[1] else _product(*args)
        case atoms.Divide() if (inverse := _raised_exponential(args[1], -1)) is not None:
            return _product(args[0], inverse) or node(atoms.Multiply(), args[0], inverse)
        case atoms.Power(exponent) if isinstance(args[0].op, atoms.Exp):
            return _raised_exponential(args[0], exponent)
        case atoms.Exp() if args[0].op == atoms.MeanOfEntries() and args[0].args[0].op == atoms.Log():
            return node(atoms.GeometricMean(), *args[0].args[0].args)
        case atoms.SmallestEntry():
            return node(atoms.Negate(), node(atoms.LargestEntry(), node(atoms.Negate(), *args)))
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
        case atoms.Index() | atoms.SumAlong() | atoms.Transpose() if (
            isinstance(args[0].op, ops.Mean) and not args[0].keys
        ):
            value, condition, keys = mean_parts(args[0])
            return mean(node(old.op, value), condition, keys)
        case ops.WorstCase():
            return exact_worst_case(old.op, *args)
    return None


def split_factor(product: Node) -> tuple[Node | None, Node]:
    """Write a trained value as a factor that the data decide, or None for 1, times the rest."""
    factor = None
    while not product.static:
        op, args = product.op, product.args
        if op == atoms.Negate():
            part, product = constant(-1), args[0]
        elif op == atoms.Multiply() and (args[0].static or args[1].static):
            part, product = args if args[0].static else args[::-1]
        elif op == atoms.Divide() and args[1].static:
            part, product = node(op, constant(1), args[1]), args[0]
        else:
            break
        factor = scaled(factor, part)
    return factor, product


def scaled(factor: Node | None, value: Node) -> Node:
    return node(atoms.Multiply(), factor, value) if factor else value


def _product(a: Node, b: Node) -> Node | None:
    """Recognise x x, exp(x) exp(y) and x log(x), with any factors that the data decide."""
    if a.static or b.static:
        return None
    parts = [split_factor(a), split_factor(b)]
    for (first, x), (second, other) in (parts, parts[::-1]):
        if x is other:
            return scaled(first, scaled(second, node(atoms.Power(2), x)))
        if x.op == other.op == atoms.Exp():
            return scaled(first, scaled(second, node(x.op, node(atoms.Add(), *x.args, *other.args))))
        if other.op == atoms.Log() and (inner := split_factor(*other.args))[1] is x:
            entropy = node(atoms.XLogX(), *other.args)
            return scaled(
                first, scaled(second, node(atoms.Divide(), entropy, inner[0]) if inner[0] else entropy)
            )
    return None


def _raised_exponential(value: Node, exponent: float) -> Node | None:
    """Write (c exp(s)) ** p as c ** p exp(p s), which is convex where s is affine."""
    factor, core = split_factor(value)
    if core.static or core.op != atoms.Exp():
        return None
    return scaled(
        factor and node(atoms.Power(exponent), factor), node(core.op, scaled(constant(exponent), *core.args))
    )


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
    if (parts := split_factor(inner))[0] and parts[1].op == atoms.Exp():
        return node(atoms.Add(), node(atoms.Log(), parts[0]), *parts[1].args)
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

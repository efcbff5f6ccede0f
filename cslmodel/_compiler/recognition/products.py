"""Products, quotients and powers that are convex or concave for the shapes or the signs that they turn out to have."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms import Curvature
from cslmodel._atoms.quadratic import definiteness
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import Node, constant, node, rewrite, walk

from ..program import Program
from ..simplify import scaled, simplify, split_factor
from .signs import feasible_ranges

#: Thirds and tenths add up to 1 only within a few epsilons.
_ROUNDING = 1e-15


def with_known_products(program: Program) -> Statement:
    return program.statement.rewritten(_Products(program).rewrite)


class _Products:
    def __init__(self, program: Program) -> None:
        self._binding, self._facts, self._ranges = program.binding, program.facts, feasible_ranges(program)
        self._new: dict[Node, Node] = {}

    def rewrite(self, roots: Sequence[Node]) -> list[Node]:
        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            is_unknown = old in self._facts and self._facts[old].curvature is Curvature.UNKNOWN
            found = is_unknown and (self._dot(old) or self._monomial(old) or self._signed(old, args))
            self._new[old] = found or node(old.op, *args)
            return self._new[old]

        return rewrite(roots, rule)

    def _dot(self, product: Node) -> Node | None:
        """Write `x @ (M @ x)` as a quadratic form, and any other product of trained vectors entry by entry."""
        if not isinstance(product.op, atoms.MatMul) or any(arg.static for arg in product.args):
            return None
        if any(len(self._binding.shapes[arg]) > 1 for arg in product.args):
            return None
        parts = [self._bare(arg) for arg in product.args]
        for (first, x), (second, image) in (parts, parts[::-1]):
            for matrix, inner in (image.args, image.args[::-1]) if isinstance(image.op, atoms.MatMul) else ():
                more, same = self._bare(inner)
                if same is x and matrix.static and not (matrix.distribution or matrix.keys):
                    size = math.prod(self._binding.shapes[x])
                    values = Evaluator(self._binding).values([matrix])[0].reshape(size, size)
                    form = node(atoms.QuadForm(definiteness(values)), self._new[x], matrix)
                    return scaled(first, scaled(second, scaled(more, form)))
        entries = node(atoms.Multiply(), *(scaled(factor, self._new[x]) for factor, x in parts))
        return simplify([node(atoms.Sum(), entries) if self._binding.shapes[parts[0][1]] else entries])[0]

    def _bare(self, vector: Node) -> tuple[Node | None, Node]:
        """Take off a vector its scalar factor and any `.T`, which does nothing to it."""
        factor, core = split_factor(vector)
        if any(self._binding.shapes[each] for each in walk([vector], _factors) if each.static):
            factor, core = None, vector
        while isinstance(core.op, atoms.Transpose):
            core = core.args[0]
        return factor, core

    def _monomial(self, product: Node) -> Node | None:
        """Write a product of powers of nonnegative values as a power of their geometric mean."""
        shape, powers = self._binding.shapes[product], self._powers(product, 1.0)
        bases = {base: power for base, power in (powers or {}).items() if not base.static}
        total = sum(bases.values())
        if not powers or len(bases) < 2 or len(shape) > 1 or total > 1 + _ROUNDING:
            return None
        if any(power * total <= 0 for power in bases.values()):
            return None
        atom = atoms.GeometricMean(tuple(power / total for power in bases.values()))

        def entry(base: Node, position: int) -> Node:
            new = self._new[base]
            return node(atoms.Index((position,)), new) if self._binding.shapes[base] else new

        means = [
            node(atom, node(atoms.Concat(), *(entry(base, position) for base in bases)))
            for position in range(math.prod(shape))
        ]
        factors = [_raised(base, power) for base, power in powers.items() if base.static]
        core = _raised(node(atoms.Concat(), *means) if shape else means[0], total)
        return functools.reduce(lambda inner, factor: scaled(factor, inner), factors, core)

    def _powers(self, part: Node, power: float, *, is_raised: bool = False) -> dict[Node, float] | None:
        """Find the exponent of each factor of `part ** power`; None unless the trained ones are nonnegative."""
        op = part.op
        if part.static:
            return {part: power} if not is_raised or self._ranges[part].sign > 0 else None
        if isinstance(op, atoms.Power):
            inner = self._powers(part.args[0], power * op.exponent, is_raised=True)
            # A fractional power is undefined below 0, which is as good as a constraint.
            return inner or ({part.args[0]: power * op.exponent} if op.exponent % 1 else None)
        if op not in (atoms.Multiply(), atoms.Divide()):
            return {part: power} if self._ranges[part].sign > 0 else None
        first = self._powers(part.args[0], power, is_raised=is_raised)
        second = self._powers(part.args[1], power if op == atoms.Multiply() else -power, is_raised=is_raised)
        if first is None or second is None:
            return None
        return {base: first.get(base, 0) + second.get(base, 0) for base in first | second}

    def _signed(self, old: Node, args: tuple[Node, ...]) -> Node | None:
        """Mark a denominator, or the base of a whole power, whose sign only the constraints give."""
        op = old.op
        is_whole = isinstance(op, atoms.Power) and not (op.even or op.exponent % 1)
        if not (is_whole or (op == atoms.Divide() and args[0].static)):
            return None
        if not (sign := self._ranges[old.args[-1]].sign) or self._facts[old.args[-1]].range.sign > 0:
            return None
        base = args[-1] if sign > 0 else node(atoms.Negate(), args[-1])
        marked = node(op, *args[:-1], node(atoms.Nonnegative(op.singular), base))
        return marked if np.power(sign, abs(op.degree or 1)) > 0 else node(atoms.Negate(), marked)


def _factors(part: Node) -> Sequence[Node]:
    return part.args if not part.static and split_factor(part)[0] else ()


def _raised(base: Node, power: float) -> Node:
    if abs(power - 1) <= _ROUNDING:
        return base
    return node(atoms.Power(power), base) if power else constant(1)

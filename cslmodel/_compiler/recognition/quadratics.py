"""Sums of products of affine values, which are convex if the matrix of the whole sum is positive semidefinite."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._atoms.quadratic import definiteness
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.groups import counts, members
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.models import Predictor, owners
from cslmodel._language.nodes import Node, chained, constant, node, walk
from cslmodel._models.parameters import as_parameters, as_vector, trained_arrays

from ..forms import combination
from ..program import Program

#: The numbers held at once, 400 MB; and the products made, a few seconds' worth. A larger sum is left as it is.
_MOST_CELLS, _MOST_PRODUCTS = 5e7, 5e10
#: A slope is read over so long a step that no offset is left in it, and a power of 2 divides out exactly.
_STEP = 2.0**200


def with_quadratics(program: Program) -> Statement:
    """Gather the quadratic terms of each sum in the objective and the inequalities, where they are semidefinite."""
    statement, marker = program.statement, _Marker(program)
    constraints = dict(statement.constraints)
    for name, each in constraints.items():
        if not each.per_row and each.sense != "==" and (new := marker.marked(each.excess)) is not each.excess:
            constraints[name] = Comparison(new, "<=", constant(0))
    return Statement(marker.marked(statement.objective), statement.maximize, constraints, statement.predict)


@dataclass(frozen=True)
class _Product:
    """The sum of `weight * left * right` over all rows and entries. With no `right` it is linear."""

    weight: Array
    left: Node
    right: Node | None = None


class _Marker:
    def __init__(self, program: Program) -> None:
        self._binding, self._facts = program.binding, program.facts
        self._quadratic: set[Node] = set()
        for each in walk(program.statement.roots):
            if self._is_quadratic(each):
                self._quadratic.add(each)
        self._marked: dict[Node, Node] = {}

    def marked(self, root: Node) -> Node:
        """Rewrite a population node, and the sums inside each of its other terms."""
        if root.static or not root.args or (isinstance(root.op, ops.Mean) and root not in self._quadratic):
            return root
        if root not in self._marked:
            self._marked[root] = self._sum(root)
        return self._marked[root]

    def _sum(self, root: Node) -> Node:
        terms = self._terms(root)
        products = {leaf: weight for leaf, weight in terms.items() if leaf in self._quadratic}
        mark = None if self._is_plain(products) else self._mark(_joined(products), products)
        others = {
            leaf: leaf if leaf in products or isinstance(leaf.op, ops.Mean) else self._inside(leaf)
            for leaf in terms
        }
        if mark is None and all(new is old for old, new in others.items()):
            return root
        kept = [(others[leaf], weight) for leaf, weight in terms.items() if not (mark and leaf in products)]
        return _joined(dict([(mark, 1.0), *kept] if mark else kept))

    def _inside(self, leaf: Node) -> Node:
        return leaf if leaf.static else node(leaf.op, *map(self.marked, leaf.args))

    def _terms(self, root: Node) -> dict[Node, float]:
        """Split a sum into terms whose weights are plain numbers."""
        reached = walk([root], lambda each: () if each.static or isinstance(each.op, ops.Mean) else each.args)
        scalars = [each for each in reached if each.static and not (each.keys or self._binding.shapes[each])]
        numbers = dict(
            zip(scalars, map(np.ndarray.item, Evaluator(self._binding).values(scalars)), strict=True)
        )
        return combination(root, numbers)

    def _is_plain(self, products: Mapping[Node, float]) -> bool:
        """Whether the rules of composition already give the sum a curvature."""
        bends = [(self._facts[leaf].curvature, weight) for leaf, weight in products.items()]
        return any(
            all(bend.convex if side * weight > 0 else bend.concave for bend, weight in bends)
            for side in (1, -1)
        )

    def _is_quadratic(self, part: Node) -> bool:
        op, args = part.op, part.args[:1] if isinstance(part.op, ops.Mean) else part.args
        moving = [arg for arg in args if not arg.static]
        if self._facts[part].curvature.affine or not moving:
            return False
        is_dot = isinstance(op, atoms.MatMul) and all(len(self._binding.shapes[arg]) < 2 for arg in args)
        if all(self._facts[arg].curvature.affine for arg in moving):
            return op in (atoms.Multiply(), atoms.Power(2), atoms.SumSquares()) or isinstance(
                op, atoms.QuadForm
            )
        is_scaled = len(moving) == 1 and (
            is_dot or op == atoms.Multiply() or (op == atoms.Divide() and args[1].static)
        )
        is_sum = isinstance(op, ops.Mean | atoms.Add | atoms.Subtract | atoms.Negate)
        return (is_scaled or is_sum or isinstance(op, atoms.Sum | atoms.MeanOfEntries | atoms.Index)) and all(
            arg in self._quadratic or self._facts[arg].curvature.affine for arg in moving
        )

    def _mark(self, written: Node, terms: Mapping[Node, float]) -> Node | None:
        layout = np.broadcast_shapes(*map(self._layout, terms))
        unknowns = trained_arrays([written], self._binding.parameters)
        size, outputs = len(as_vector(unknowns)), math.prod(layout)

        def products(output: int) -> list[_Product]:
            seed = (np.arange(outputs) == output).reshape(layout)
            return [each for leaf, weight in terms.items() for each in self._products(leaf, weight * seed)]

        factors = list(dict.fromkeys(arg for each in products(0) for arg in (each.left, each.right) if arg))
        cells = size * sum(math.prod(self._layout(each)) for each in factors)
        if cells + outputs * size**2 > _MOST_CELLS or outputs * size * (cells + size**2) > _MOST_PRODUCTS:
            return None
        offsets = self._values(factors, as_parameters(np.zeros(size), unknowns))
        slopes = {each: np.empty((size, *offsets[each].shape)) for each in factors}
        for position in range(size):
            moved = self._values(factors, as_parameters(_STEP * (np.arange(size) == position), unknowns))
            for each in factors:
                slopes[each][position] = (moved[each] - offsets[each]) / _STEP
        expansions = [_expansion(products(output), slopes, offsets) for output in range(outputs)]
        matrices, gradients, signs = map(np.array, zip(*expansions, strict=True))
        if not signs[0] or (signs != signs[0]).any():
            return None
        parts = [part for owner in owners([written]) if owner.name in unknowns for part in _parts(owner)]
        return node(atoms.Quadratic(matrices, gradients, int(signs[0])), written, *parts)

    def _products(self, root: Node, weight: Array) -> Iterator[_Product]:
        """Pass a weight on each row and entry down to the products of affine values."""
        reached = walk([root], lambda each: each.args if each in self._quadratic else ())
        scales = [each for each in reached if each in self._quadratic and isinstance(each.op, atoms.Atom)]
        numbers = self._values([arg for each in scales for arg in each.args if arg.static], {})
        for leaf, full in combination(root, numbers, self._fitted(weight, root)).items():
            op, args, own = leaf.op, leaf.args, self._fitted(full, leaf)
            if leaf.static:
                continue
            if leaf not in self._quadratic:
                yield _Product(own, leaf)
            elif isinstance(op, ops.Mean):
                group, shares = members(self._binding, leaf), own / counts(self._binding, leaf)[:, None]
                if group is None:
                    group = np.zeros(self._layout(args[0])[0], dtype=int)
                yield from self._products(args[0], shares[group] * (group >= 0)[:, None])
            elif isinstance(op, atoms.Index):
                spread = np.zeros(self._layout(args[0]))
                np.add.at(spread.T, op.positions(self._binding.shapes[args[0]]).ravel(), own.T)
                yield from self._products(args[0], spread)
            elif isinstance(op, atoms.QuadForm):
                yield _Product(own, args[0], node(atoms.MatMul(), args[1], args[0]))
            elif not any(arg in self._quadratic for arg in args):
                yield _Product(own, args[0], args[-1])
            else:  # a sum or a mean of entries, or a dot product with data
                (inner,) = (arg for arg in args if not arg.static)
                entries = np.ones((1, self._layout(inner)[1]))
                factor = numbers[args[args[0] is inner]] if len(args) > 1 else entries
                yield from self._products(
                    inner, own * factor / (entries.size if op == atoms.MeanOfEntries() else 1)
                )

    def _layout(self, part: Node) -> tuple[int, int]:
        """The lengths of a value's hidden axis and of its flattened entries."""
        binding = self._binding
        if part not in binding.shapes:  # a quadratic form's matrix times its vector
            part = part.args[1]
        length = binding.tables[part.distribution] if part.distribution else binding.groups.get(part, [None])
        return len(length), math.prod(binding.shapes[part])

    def _fitted(self, weight: Array, part: Node) -> Array:
        """Add a weight up along the axes on which the value was repeated."""
        repeated = tuple(axis for axis, length in enumerate(self._layout(part)) if length == 1)
        return weight.sum(repeated, keepdims=True)

    def _values(self, parts: Sequence[Node], unknowns: Mapping[str, object]) -> dict[Node, Array]:
        evaluator = Evaluator(self._binding, {**self._binding.parameters, **unknowns})
        return {each: flat(floats(evaluator.value(each))) for each in parts}


def _expansion(
    products: Sequence[_Product], slopes: Mapping[Node, Array], offsets: Mapping[Node, Array]
) -> tuple[Array, Array, int]:
    """Compute the matrix of a sum of products, its gradient at 0, and the matrix's definiteness."""
    size = len(slopes[products[0].left])
    matrix, gradient, gross, longest = np.zeros((size, size)), np.zeros(size), np.zeros(size), 1
    for each in products:
        if each.right is None:
            gradient += flat(slopes[each.left] * each.weight).sum(1)
            continue
        left, right = np.broadcast_arrays(slopes[each.left] * each.weight, slopes[each.right])
        gradient += flat(left * offsets[each.right] + right * (each.weight * offsets[each.left])).sum(1)
        matrix += flat(left) @ flat(right).T
        gross += np.abs(flat(left * right)).sum(1)
        longest = max(longest, left[0].size)
    matrix = (matrix + matrix.T) / 2
    return matrix, gradient, definiteness(matrix, gross, longest)


def _parts(owner: object) -> list[Node]:
    """List the nodes that hold a variable's or a linear model's parameters, in the order of `as_vector`."""
    if isinstance(owner, ops.Unknown):
        return [node(ops.Parameter(owner))]
    assert isinstance(owner, Predictor)
    return [node(ops.Weights(owner)), *[node(ops.Intercept(owner))] * owner.has_intercept]


def _joined(terms: Mapping[Node, float]) -> Node:
    scaled = (
        leaf if weight == 1 else node(atoms.Multiply(), constant(weight), leaf)
        for leaf, weight in terms.items()
    )
    return chained(atoms.Add(), scaled)

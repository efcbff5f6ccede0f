"""Atoms that combine the entries within a row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arithmetic import Multiply, Power, is_simple
from .arrays import Array, flat, log_softmax, mirrored, namespace, softmax
from .base import Atom, ShapeError
from .facts import UNIT, Curvature, Facts, Interval, Shape, times


class _Reduction(Atom):
    elementwise, reduces, direction, steepest = False, True, 1, 1

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range


class Sum(_Reduction):
    name, bend = "sum", Curvature.AFFINE

    def value(self, x: Array) -> Array:
        return flat(x).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.sum(args[0], axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.scaled(facts[0].size)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [math.sqrt(facts[0].size)]


@dataclass(frozen=True)
class SumAlong(_Reduction):
    axis: int
    name, bend, text = "sum_along", Curvature.AFFINE, "sum({0}, axis={self.axis})"

    def check(self, shapes: Sequence[Shape]) -> None:
        if not -len(shapes[0]) <= self.axis < len(shapes[0]):
            raise ShapeError("it has no such axis; axes count within a row, and a mean over rows is E[...]")

    def value(self, x: Array) -> Array:
        return x.sum(self.axis + (self.axis >= 0))

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        from scipy import sparse

        places = np.moveaxis(np.arange(facts[0].size).reshape(facts[0].shape), self.axis, -1)
        sums = np.arange(places.size) // places.shape[-1]
        return args[0] @ sparse.csc_array((np.ones(places.size), (places.ravel(), sums)))

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.scaled(self._length(facts))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [math.sqrt(self._length(facts))]

    def _length(self, facts: Sequence[Facts]) -> int:
        return facts[0].shape[self.axis] if facts[0].shape else 1


class MeanOfEntries(_Reduction):
    name, bend = "mean", Curvature.AFFINE

    def value(self, x: Array) -> Array:
        return flat(x).mean(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return Sum().cvxpy(cp, args, facts) / facts[0].size

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [1 / math.sqrt(facts[0].size)]


class Largest(_Reduction):
    name, bend, degree, ranks = "max", Curvature.CONVEX, 1, True
    reduces = False  # every `always` takes its largest entry, even of one

    def value(self, x: Array) -> Array:
        return namespace(x).amax(flat(x), 1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.max(args[0], axis=1, keepdims=True)


class LargestEntry(Largest):
    """The largest entry as users ask for it, where one number alone is a mistake."""

    name, formula, reduces = "maximum", "max({0})", True


class SmallestEntry(_Reduction):
    """The smallest entry, which simplification writes as -maximum(-x)."""

    name, formula = "minimum", "min({0})"

    def value(self, x: Array) -> Array:
        return namespace(x).amin(flat(x), 1)


class LogSumExp(_Reduction):
    name, bend = "logsumexp", Curvature.CONVEX

    def value(self, x: Array) -> Array:
        return Largest().value(x) - Largest().value(log_softmax(flat(x)))

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.log_sum_exp(args[0], axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.through(lambda x: x + math.log(facts[0].size))


class _Size(_Reduction):
    """A convex function that grows with the size of each entry."""

    bend, distance = Curvature.CONVEX, True

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return [facts[0].range.sign]


class SumSquares(_Size):
    name, formula, degree = "sum_squares", r"\Vert {0} \Vert ^2", 2

    def value(self, x: Array) -> Array:
        return flat(x * x).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        if args[0].shape[0] == 1:
            return cp.reshape(cp.sum_squares(args[0]), (1, 1), order="C")
        return cp.sum(cp.square(args[0]), axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return Power(2).range(facts).scaled(facts[0].size)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [2 * math.sqrt(self.range(facts).high)]


@dataclass(frozen=True)
class Norm(_Size):
    """The p-norm of all the entries, for any p from 1 to infinity."""

    p: float
    name, text, degree = "norm", "norm({0}, {self.p:g})", 1
    formula = r"\Vert {0} \Vert _{self.p:g}"

    def value(self, x: Array) -> Array:
        xp = namespace(x)
        if self.p in (1, 2, math.inf):
            return xp.linalg.vector_norm(flat(x), ord=self.p, axis=1)
        largest = xp.amax(abs(flat(x)), 1)  # a high power of anything else would overflow
        unit = xp.where(largest > 0, largest, 1)
        return unit * xp.linalg.vector_norm(flat(x) / unit[:, None], ord=self.p, axis=1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        if self.p == 2:
            return cp.reshape(cp.norm(args[0], 2, axis=1), (args[0].shape[0], 1), order="C")
        if self.p not in (1, math.inf):
            return each_row(cp, lambda row: cp.pnorm(row, self.p, approx=is_simple(self.p)), args[0])
        return (cp.sum if self.p == 1 else cp.max)(cp.abs(args[0]), axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return abs(facts[0].range).scaled(facts[0].size ** (1 / self.p))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [facts[0].size ** max(1 / self.p - 0.5, 0)]


@dataclass(frozen=True)
class GeometricMean(_Reduction):
    """The product of the entries, each to the power of its share. Without `shares`, all have the same."""

    shares: tuple[float, ...] | None = None
    name, bend, text = "geometric_mean", Curvature.CONCAVE, "geometric_mean({0}{self.written})"
    degree, singular = 1, True

    @property
    def written(self) -> str:
        return f", [{', '.join(f'{share:g}' for share in self.shares)}]" if self.shares else ""

    def exponents(self, size: int) -> Array:
        return np.array(self.shares or [1 / size] * size)

    def check(self, shapes: Sequence[Shape]) -> None:
        if self.shares and (len(shapes[0]) > 1 or math.prod(shapes[0]) != len(self.shares)):
            raise ShapeError(f"there are {len(self.shares)} weights, and each entry of a vector needs one")

    def value(self, x: Array) -> Array:
        xp, shares = namespace(x), self.exponents(math.prod(x.shape[1:]))
        used = np.flatnonzero(shares).tolist()
        weights = shares[used] if xp is np else x.new_tensor(shares[used])
        return xp.exp(xp.log(mirrored(flat(x)[:, used])) @ weights)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        shares = self.exponents(facts[0].size)
        used, simple = np.flatnonzero(shares), not self.shares or is_simple(*shares)
        if len(used) == 1:
            return args[0][:, used]
        weights = shares[used] if self.shares else None
        return each_row(cp, lambda row: cp.geo_mean(row[used], weights, approx=simple), args[0])

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.through(lambda x: np.maximum(x, 0))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        inside = facts[0].range
        return [inside.high / inside.low if inside.low > 0 else math.inf]


def each_row(cp: Any, function: Callable[[Any], Any], x: Any) -> Any:
    """Apply to each row one of CVXPY's functions that take no axis."""
    return cp.reshape(cp.hstack([function(x[row]) for row in range(x.shape[0])]), (x.shape[0], 1), order="C")


class Softmax(Atom):
    name, elementwise, probability, span, steepest = "softmax", False, True, UNIT, 0.5

    def check(self, shapes: Sequence[Shape]) -> None:
        if not shapes[0]:
            raise ShapeError(
                "softmax of a single score is always 1; use sigmoid, or give the model more outputs"
            )

    def value(self, x: Array) -> Array:
        return softmax(x)


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    return (1, 1, *a)[-2:], (*b, 1, 1)[:2]


class MatMul(Multiply):
    name, text, elementwise = "matmul", "{0} @ {1}", False

    def check(self, shapes: Sequence[Shape]) -> None:
        a, b = _as_matrices(*shapes)
        if max(map(len, shapes)) > 2 or a[1] != b[0]:
            raise ShapeError("@ takes vectors and matrices whose inner lengths agree")

    def value(self, a: Array, b: Array) -> Array:
        left, right = _as_matrices(a.shape[1:], b.shape[1:])
        outer = a.shape[1:-1] + b.shape[2:]
        if len(a) == 1 < len(b) and right[1] == 1:
            return (b.reshape(len(b), -1) @ a.reshape(left).T).reshape(len(b), *outer)
        if len(b) == 1:
            return (a.reshape(-1, left[1]) @ b.reshape(right)).reshape(len(a), *outer)
        return (a.reshape(-1, *left) @ b.reshape(-1, *right)).reshape(len(b), *outer)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        from scipy import sparse

        (m, k), (_, n) = _as_matrices(facts[0].shape, facts[1].shape)
        a, b = args
        if len(facts[0].shape) == 2 and facts[0].constant and len(a) == 1:
            return b @ sparse.kron(a.reshape(m, k).T, sparse.eye(n), format="csc")
        if facts[1].constant and len(b) == 1:
            return a @ sparse.kron(sparse.eye(m), b.reshape(k, n), format="csc")
        # Entry (i, j) sums a[i, l] b[l, j] over l: lay out every product, then add them up by a 0/1 matrix.
        i, j, inner = np.indices((m, n, k)).reshape(3, -1)
        products = cp.multiply(a[:, i * k + inner], b[:, inner * n + j])
        return products @ sparse.kron(sparse.eye(m * n), np.ones((k, 1)), format="csc")

    def range(self, facts: Sequence[Facts]) -> Interval:
        return super().range(facts).scaled((1, *facts[0].shape)[-1])

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [times(other.range.size, math.sqrt(other.size)) for other in reversed(facts)]

"""Atoms that combine the entries within a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arithmetic import Multiply, Power
from .arrays import Array, flat, log_softmax, namespace, softmax
from .base import Atom, ShapeError
from .facts import UNIT, Curvature, Facts, Interval, Shape, times


class _Reduction(Atom):
    elementwise, reduces, direction = False, True, 1

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [1] * len(facts)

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


class LogSumExp(_Reduction):
    name, bend, text = "log_sum_exp", Curvature.CONVEX, "log(sum(exp({0})))"
    reduces = False

    def value(self, x: Array) -> Array:
        return Largest().value(x) - Largest().value(log_softmax(flat(x)))

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.log_sum_exp(args[0], axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range.through(lambda x: x + math.log(facts[0].size))


class SumSquares(_Reduction):
    name, bend, formula = "sum_squares", Curvature.CONVEX, r"\Vert {0} \Vert ^2"
    degree, distance = 2, True

    def value(self, x: Array) -> Array:
        return flat(x * x).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        if args[0].shape[0] == 1:
            return cp.reshape(cp.sum_squares(args[0]), (1, 1), order="C")
        return cp.sum(cp.square(args[0]), axis=1, keepdims=True)

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return [facts[0].range.sign]

    def range(self, facts: Sequence[Facts]) -> Interval:
        return Power(2).range(facts).scaled(facts[0].size)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [2 * math.sqrt(self.range(facts).high)]


@dataclass(frozen=True)
class Norm(_Reduction):
    """The 1-, 2- or infinity-norm of all the entries."""

    p: float
    name, bend, text = "norm", Curvature.CONVEX, "norm({0}, {self.p:g})"
    formula = r"\Vert {0} \Vert _{self.p:g}"
    degree, distance = 1, True

    def value(self, x: Array) -> Array:
        return namespace(x).linalg.vector_norm(flat(x), ord=self.p, axis=1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        if self.p == 2:
            return cp.reshape(cp.norm(args[0], 2, axis=1), (args[0].shape[0], 1), order="C")
        return (cp.sum if self.p == 1 else cp.max)(cp.abs(args[0]), axis=1, keepdims=True)

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        return [facts[0].range.sign]

    def range(self, facts: Sequence[Facts]) -> Interval:
        return abs(facts[0].range).scaled(facts[0].size ** (1 / self.p))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [math.sqrt(facts[0].size) if self.p == 1 else 1]


class Softmax(Atom):
    name, elementwise, probability = "softmax", False, True

    def check(self, shapes: Sequence[Shape]) -> None:
        if not shapes[0]:
            raise ShapeError(
                "softmax of a single score is always 1; use sigmoid, or give the model more outputs"
            )

    def value(self, x: Array) -> Array:
        return softmax(x)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return UNIT

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [0.5]


#: A position, or a slice as (start, stop, step), which unlike a slice can be hashed and saved.
Key = int | tuple[int | None, int | None, int | None]


@dataclass(frozen=True)
class Index(_Reduction):
    key: tuple[Key, ...]
    name, bend, text, formula = "index", Curvature.AFFINE, "{0}[{self.written}]", "{0} _{self.written}"
    rearranges = True

    @property
    def written(self) -> str:
        def part(key: Key) -> str:
            if isinstance(key, int):
                return str(key)
            return ":".join("" if end is None else str(end) for end in (key if key[2] else key[:2]))

        return ", ".join(map(part, self.key))

    def positions(self, shape: Shape) -> Array:
        """Find where the chosen entries lie in the flattened row."""
        return self.value(np.arange(math.prod(shape)).reshape(1, *shape))[0]

    def check(self, shapes: Sequence[Shape]) -> None:
        try:
            chosen = self.positions(shapes[0]).size
        except IndexError:
            chosen = 0
        if not chosen:
            raise ShapeError("there is no such entry; an index counts within a row, never across rows")

    def value(self, x: Array) -> Array:
        key = tuple(part if isinstance(part, int) else slice(*part) for part in self.key)
        return (x if x.ndim > 1 else x[:, None])[(slice(None), *key)]

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return args[0][:, self.positions(facts[0].shape).ravel()]


class Concat(_Reduction):
    """Join along the first axis of a row; a scalar counts as one entry."""

    name, bend, rearranges, reduces = "concat", Curvature.AFFINE, True, False

    def check(self, shapes: Sequence[Shape]) -> None:
        if len({shape[1:] for shape in shapes}) > 1:
            raise ShapeError("all axes but the first must match")

    def value(self, *parts: Array) -> Array:
        xp, rows = namespace(parts[0]), max(len(part) for part in parts)
        columns = [part[:, None] if part.ndim == 1 else part for part in parts]
        return xp.concatenate([xp.broadcast_to(part, (rows, *part.shape[1:])) for part in columns], axis=1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.hstack(args)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return Interval(min(arg.range.low for arg in facts), max(arg.range.high for arg in facts))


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
        if len(b) == 1:
            return (a.reshape(-1, left[1]) @ b.reshape(right)).reshape(len(a), *outer)
        return (a.reshape(-1, *left) @ b.reshape(-1, *right)).reshape(len(b), *outer)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        from scipy import sparse

        (m, k), (_, n) = _as_matrices(facts[0].shape, facts[1].shape)
        a, b = args
        # Entry (i, j) sums a[i, l] b[l, j] over l: lay out every product, then add them up by a 0/1 matrix.
        i, j, inner = np.indices((m, n, k)).reshape(3, -1)
        products = cp.multiply(a[:, i * k + inner], b[:, inner * n + j])
        return products @ sparse.kron(sparse.eye(m * n), np.ones((k, 1)), format="csc")

    def range(self, facts: Sequence[Facts]) -> Interval:
        return super().range(facts).scaled((1, *facts[0].shape)[-1])

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [times(other.range.size, math.sqrt(other.size)) for other in reversed(facts)]

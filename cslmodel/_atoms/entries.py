"""Atoms that pick, join or turn the entries within a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, namespace
from .base import Atom, ShapeError
from .facts import Curvature, Facts, Interval, Shape


class _Rearrangement(Atom):
    elementwise, rearranges, bend, direction, steepest = False, True, Curvature.AFFINE, 1, 1

    def positions(self, shape: Shape) -> Array:
        """Find where the entries of the value lie in the flattened argument."""
        return self.value(np.arange(math.prod(shape)).reshape(1, *shape))[0]

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return args[0][:, self.positions(facts[0].shape).ravel()]

    def range(self, facts: Sequence[Facts]) -> Interval:
        return facts[0].range


@dataclass(frozen=True)
class Listed:
    """Several positions along one axis."""

    positions: tuple[int, ...]


#: A slice is held as (start, stop, step), which unlike a slice can be hashed and saved.
Key = int | Listed | tuple[int | None, int | None, int | None]


def _as_index(part: Key) -> int | slice | list[int]:
    if isinstance(part, Listed):
        return list(part.positions)
    return slice(*part) if isinstance(part, tuple) else part


@dataclass(frozen=True)
class Index(_Rearrangement):
    key: tuple[Key, ...]
    #: The shape that the argument must have, where the key was made from another array of that shape.
    shape: Shape | None = None
    name, text, formula, reduces = "index", "{0}[{self.written}]", "{0} _{self.written}", True

    @property
    def written(self) -> str:
        def part(key: Key) -> str:
            if isinstance(key, tuple):
                return ":".join("" if end is None else str(end) for end in (key if key[2] else key[:2]))
            return str(_as_index(key))

        return ", ".join(map(part, self.key))

    def check(self, shapes: Sequence[Shape]) -> None:
        if self.shape not in (None, shapes[0]):
            raise ShapeError(f"its bounds have the shape {self.shape}")
        try:
            chosen = self.positions(shapes[0]).size
        except IndexError:
            chosen = 0
        if not chosen:
            raise ShapeError("there is no such entry; an index counts within a row, never across rows")

    def value(self, x: Array) -> Array:
        x = x if x.ndim > 1 else x[:, None]
        key = tuple(map(_as_index, self.key))
        if not any(isinstance(part, Listed) for part in self.key):
            return x[(slice(None), *key)]
        # Lists on axes that are apart would move in front of the rows, so the key is applied to one row's positions.
        places = np.arange(math.prod(x.shape[1:])).reshape(x.shape[1:])[key]
        return x.reshape(len(x), -1)[:, places.ravel().tolist()].reshape(len(x), *places.shape)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [math.sqrt(np.bincount(self.positions(facts[0].shape).ravel()).max())]


class Take(_Rearrangement):
    """The entries along the last axis at positions that are only known with the data, such as a column's weights."""

    name, text = "take", "{0}[{1}]"

    def value(self, x: Array, positions: Array) -> Array:
        chosen = [int(each) for each in positions.reshape(-1).tolist()]
        return (x if x.ndim > 1 else x[:, None])[..., chosen if len(chosen) > 1 else chosen[0]]

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        places = np.arange(facts[0].size).reshape(1, *facts[0].shape)
        return args[0][:, self.value(places, args[1]).ravel()]


class Transpose(_Rearrangement):
    name, text, formula = "transpose", "{0}.T", "{0} ^T"

    def value(self, x: Array) -> Array:
        return namespace(x).moveaxis(x, tuple(range(1, x.ndim)), tuple(range(x.ndim - 1, 0, -1)))


class Concat(_Rearrangement):
    """Join along the first axis of a row; a scalar counts as one entry."""

    name = "concat"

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

"""Constraints and objectives, and the statement that gathers them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from cslmodel._atoms import Index, Largest, Subtract
from cslmodel._atoms.entries import Listed
from cslmodel._errors import ModelingError

from .nodes import Node, constant, node
from .ops import Constant
from .printing.text import texts


@dataclass(frozen=True)
class Constraint:
    """What `<=`, `>=` or `==` between population expressions gives. Pass it to a `Problem` or to `certify`.

    >>> import cslmodel as csl
    >>> csl.E[csl.Distribution()["age"]] <= 40
    E[age] <= 40
    """

    _comparison: Comparison

    def __bool__(self) -> NoReturn:
        raise ModelingError(
            "A constraint has no truth value until it is solved. A chain such as 0.4 <= e <= 0.6, `and` and `or` "
            "would each drop a side: list the constraints separately."
        )

    def __repr__(self) -> str:
        return str(self._comparison)


@dataclass(frozen=True)
class Comparison:
    """A constraint as the compiler reads it. It is per row, from `always`, if either side is."""

    left: Node
    sense: str
    right: Node
    #: For `always`, the rows that it covers.
    condition: Node | None = None
    #: Once its infinite limits are dropped, the positions that the other entries were written at.
    entries: tuple[int, ...] | None = None

    @property
    def per_row(self) -> bool:
        return self.left.distribution is not None or self.right.distribution is not None

    @property
    def excess(self) -> Node:
        """The difference of the sides that must be at most 0, or exactly 0 for `==`."""
        sides = (self.right, self.left) if self.sense == ">=" else (self.left, self.right)
        return node(Subtract(), *sides)

    @property
    def worst_entry(self) -> Node:
        return node(Largest(), self.excess)

    @property
    def roots(self) -> list[Node]:
        extra = [self.worst_entry, *([self.condition] if self.condition else [])] if self.per_row else []
        return [self.left, self.right, self.excess, *extra]

    @property
    def finite(self) -> NDArray[np.bool_] | None:
        """Which entries have a limit, if one side is a constant that is infinite in the others."""
        for side in (self.left, self.right):
            if isinstance(side.op, Constant) and not (mask := np.isfinite(side.op.array)).all():
                return np.asarray(mask)
        return None

    def without_infinities(self) -> Comparison:
        """The same constraint on the entries that have a limit."""
        if (finite := self.finite) is None:
            return self
        if not finite.any():
            return Comparison(constant(0), self.sense, constant(1 if self.sense == "<=" else -1), entries=())
        pick = Index(tuple(Listed(tuple(axis.tolist())) for axis in np.nonzero(finite)), finite.shape)
        left, right = (
            constant(side.op.array[finite]) if isinstance(side.op, Constant) else node(pick, side)
            for side in (self.left, self.right)
        )
        return replace(self, left=left, right=right, entries=tuple(np.flatnonzero(finite).tolist()))

    @property
    def written(self) -> list[Node]:
        return [self.left, self.right, *([self.condition] if self.condition else [])]

    def text(self, known: Mapping[Node, str]) -> str:
        """Write the constraint, given the text of each part of it."""
        line = f"{known[self.left]} {self.sense} {known[self.right]}"
        where = f" given {known[self.condition]}" if self.condition else ""
        return f"always({line}){where}" if self.per_row else line

    def __str__(self) -> str:
        return self.text(dict(zip(self.written, texts(self.written), strict=True)))


@dataclass(frozen=True)
class Statement:
    """A whole problem, in nodes."""

    objective: Node
    maximize: bool
    constraints: Mapping[str, Comparison]
    predict: Node | None = None

    @property
    def roots(self) -> list[Node]:
        """The nodes that training evaluates."""
        return [self.objective, *(root for each in self.constraints.values() for root in each.roots)]

    @property
    def all_roots(self) -> list[Node]:
        """The nodes that training and `predict` evaluate."""
        return [*self.roots, *([self.predict] if self.predict else [])]

    @property
    def written(self) -> list[Node]:
        """The expressions that the user wrote, in the order in which they are printed."""
        sides = [side for each in self.constraints.values() for side in each.written]
        return [self.objective, *sides, *([self.predict] if self.predict else [])]

    def rewritten(self, change: Callable[[Sequence[Node]], Sequence[Node]]) -> Statement:
        """Pass all the nodes through `change` at once, so that what they share is visited once."""
        old = self.all_roots
        new = dict(zip(old, change(old), strict=True))
        constraints = {
            name: replace(
                each,
                left=new[each.left],
                right=new[each.right],
                condition=each.condition and new[each.condition],
            )
            for name, each in self.constraints.items()
        }
        predict = self.predict and new[self.predict]
        return replace(self, objective=new[self.objective], constraints=constraints, predict=predict)

"""The canonical form: an objective and rows that are affine in one vector of quantities.

A quantity is a sample mean (`Average`), or a function of the parameters and of such means (`Term`). Each block of
them fills its `span` of the vector, group by group and then entry by entry.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cslmodel._atoms import Add, Curvature, Facts, Index, Negate, Shape, Sigmoid, Take, Transpose
from cslmodel._atoms.arrays import Array
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import Node, node, number
from cslmodel._language.printing.text import describe
from cslmodel._models.parameters import Parameters

from .analysis import first_unknown, observed_facts
from .centres import Centre, centres_in
from .forms import combination

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Average:
    """The mean of `value` over the rows of each group."""

    node: Node
    span: slice
    value: Node
    distribution: str
    #: Each row's group number, or -1 outside the condition; None for all rows in one group.
    members: Array | None
    counts: Array


@dataclass(frozen=True, eq=False)
class Term:
    """A function of the parameters alone, or, if `averages` has any, one that is not affine in them."""

    node: Node
    span: slice
    averages: tuple[Average, ...]


@dataclass(frozen=True, eq=False)
class Affine:
    matrix: csr_array
    constant: Array

    def __call__(self, quantities: Array) -> Array:
        return self.matrix @ quantities + self.constant

    def __len__(self) -> int:
        return len(self.constant)


@dataclass(frozen=True, eq=False)
class Requirement:
    """The way back from rows to one of the user's constraints."""

    name: str
    comparison: Comparison
    rows: slice
    #: Its rows as (signed alternatives, groups, entries): `abs`, `spread` and `maximum` give several alternatives.
    layout: tuple[int, int, int]
    groups: tuple[Group, ...] | None
    shape: Shape


@dataclass(frozen=True, eq=False)
class PerRow:
    """An `always`: `value` is at most 0 in each row of `mask`, which is None for all rows."""

    name: str
    comparison: Comparison
    value: Node
    distribution: str
    mask: Array | None

    @property
    def bars(self) -> bool:
        """Whether it bars a decision, by setting a model's score or probability against a fixed threshold."""
        sides = self.comparison.left, self.comparison.right
        for score, threshold in (sides, sides[::-1]):
            while isinstance(score.op, Sigmoid | Index | Negate):
                score = score.args[0]
            if isinstance(score.op, ops.Call) and number(threshold) is not None:
                return True
        return False


@dataclass(frozen=True, eq=False)
class Adversary:
    """A `sup`: these parameters maximise `gain`, which the objective or the rows already hold."""

    names: tuple[str, ...]
    gain: Affine


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise `objective` subject to `rows` <= 0, or == 0 where `equality`."""

    statement: Statement
    binding: Binding
    size: int
    averages: tuple[Average, ...]
    terms: tuple[Term, ...]
    objective: Affine
    rows: Affine
    equality: Array
    requirements: tuple[Requirement, ...]
    per_row: tuple[PerRow, ...]
    adversaries: tuple[Adversary, ...]
    #: The statement before it was put in a convex form, which may rest on all its constraints; None if it was not.
    source: Statement | None = None
    #: Why it is not convex even in the best form that was found for it.
    obstacle: str | None = None

    @property
    def blocks(self) -> tuple[Average | Term, ...]:
        return (*self.averages, *self.terms)

    @cached_property
    def facts(self) -> Mapping[Node, Facts]:
        """The facts of every node that training evaluates, on the training rows."""
        return observed_facts(self.binding, self.statement.roots)

    @cached_property
    def centres(self) -> Mapping[str, Centre]:
        """The variables that the compiler added, by name."""
        return centres_in(self.statement.roots)

    def marked(self, test: Any) -> Array:
        """Which quantities' nodes pass `test`."""
        found = np.zeros(self.size, dtype=bool)
        for block in self.blocks:
            found[block.span] = test(block.node)
        return found

    def reading(self, test: Any) -> Array:
        """Which rows read a quantity whose node passes `test`."""
        return abs(self.rows.matrix) @ self.marked(test).astype(float) > 0

    def starting_at(self, parameters: Parameters) -> Program:
        return replace(self, binding=replace(self.binding, parameters=parameters))

    @cached_property
    def counted(self) -> Array:
        """The rows that only count: they are piecewise constant in the parameters."""
        return ~self.reading(lambda node: node.smooth)

    @cached_property
    def tight(self) -> Array:
        """The rows of constraints such as `E[kl] <= 0`, whose limit is 0 and which nothing can meet with slack."""
        found = np.zeros(len(self.rows), dtype=bool)
        for each in self.requirements:
            found[each.rows] = self.is_tight(each.comparison)
        return found & ~self.equality

    @cached_property
    def signs(self) -> Array:
        """The inequalities on the parameters alone whose limit is 0, such as `w >= 0` or `a <= b`."""
        reads_rows = self.reading(lambda node: node.statistical)
        return (self.rows.constant == 0) & ~(reads_rows | self.equality | self.tight)

    @cached_property
    def bounds(self) -> Array:
        """The rows that limit one entry of a variable, or one weight, by a number."""
        return self.reading(picks_entries) & (np.diff(self.rows.matrix.indptr) == 1)

    def is_pinned(self, row: PerRow) -> bool:
        """Whether an `always` is an equality: nothing can beat its limit, or another `always` is its opposite."""
        own = row.comparison
        others = (each.comparison for each in self.per_row if each.comparison.condition is own.condition)
        is_paired = not row.bars and any(_cancel(own.excess, other.excess) for other in others)
        return is_paired or self.is_tight(own)

    def is_tight(self, comparison: Comparison) -> bool:
        low, high = (self.facts[side].range for side in comparison.excess.args)
        return low.low == 0 == high.high

    @cached_property
    def not_convex(self) -> str | None:
        """Why the problem is not known to be convex; None if it is."""
        if self.obstacle:
            return self.obstacle
        if self.adversaries:
            return "it has a sup, and so is a game"
        parts = [("the objective", self.objective.matrix, False)]
        parts += [
            (f"the constraint {each.name!r}", self.rows.matrix[each.rows], each.comparison.sense == "==")
            for each in self.requirements
        ]
        convex = self.marked(lambda node: self.facts[node].curvature.convex)
        concave = self.marked(lambda node: self.facts[node].curvature.concave)
        for where, matrix, equal in parts:
            columns, signs = matrix.indices, matrix.data
            wrong = (((signs > 0) | equal) & ~convex[columns]) | (((signs < 0) | equal) & ~concave[columns])
            if wrong.any():
                column = columns[wrong.argmax()]
                block = next(block for block in self.blocks if block.span.start <= column < block.span.stop)
                return f"in {where}, {self._fault(block.node, equal)}"
        for row in self.per_row:
            if not self.facts[row.value].curvature.convex:
                return f"in the constraint {row.name!r}, {self._fault(row.value, False)}"
        return None

    def _fault(self, of: Node, equal: bool) -> str:
        curvature = self.facts[of].curvature
        if curvature is Curvature.UNKNOWN:
            return first_unknown(of, self.facts)
        if equal:
            return f"{describe(of)} is {curvature.value}, and an equality must be affine"
        return f"{describe(of)} is {curvature.value}, but is pushed {'up' if curvature.convex else 'down'}"

    def record(self, step: int, objective: float, rows: Array, multipliers: Array) -> dict[str, Any]:
        """An entry of `Solution.history`, from the minimised objective and the rows' values and multipliers."""
        excess: Array = np.where(self.equality, np.abs(rows), rows)
        written = [each for each in self.requirements if each.name not in self.centres]
        return {
            "step": int(step),
            "objective": float(-objective if self.statement.maximize else objective),
            "slack": {each.name: -float(excess[each.rows].max()) for each in written},
            "multipliers": {each.name: float(multipliers[each.rows].sum()) for each in written},
        }


def picks_entries(term: Node) -> bool:
    """Whether a term only picks out entries of a variable, or of the weights of a model of our own."""
    while isinstance(term.op, Index | Take | Transpose):
        term = term.args[0]
    if isinstance(term.op, ops.Weights | ops.Intercept):
        return not term.op.model.user_code
    return isinstance(term.op, ops.Parameter)


def _cancel(one: Node, other: Node) -> bool:
    """Whether two expressions add up to 0, term by term."""
    weights = combination(node(Add(), one, other), {})
    numbers = {leaf: value for leaf in weights if (value := number(leaf)) is not None}
    offset = sum(weights.pop(leaf) * value for leaf, value in numbers.items())
    return not offset and not any(weights.values())

"""The per-row Lagrangian of a convex problem on held-out rows, and its minimum under random row weights."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cslmodel._atoms import Add, Interval, Multiply
from cslmodel._atoms.arrays import Array, flat
from cslmodel._compiler.analysis import population_facts
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.forms import combination
from cslmodel._compiler.judging import LEAST_SIZE, OPTIMALITY
from cslmodel._compiler.provenance import units_of
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._data import as_table, digest
from cslmodel._display.notes import advised
from cslmodel._errors import listing
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.groups import members
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import (
    Node,
    chained,
    constant,
    distributions,
    mean,
    mean_parts,
    node,
    walk,
)
from cslmodel.backends._choice import proved_optimum
from cslmodel.backends._interface import Run

from .._claims.ranges import Range


@dataclass(frozen=True)
class _Sum:
    """A population expression as a constant, multiples of means, and multiples of anything else."""

    constant: float
    means: Mapping[Node, float]
    others: Mapping[Node, float]


def _as_sum(trained: Trained, root: Node, sign: float = 1) -> _Sum | None:
    """Read a population expression as a sum; None if it is an array."""
    reached = walk([root], lambda each: () if isinstance(each.op, ops.Mean) else each.args)
    fixed = [each for each in reached if each.static and not each.statistical]
    values = Evaluator(Binding({}, trained.memory, trained.parameters)).values(fixed)
    numbers = dict(zip(fixed, map(flat, values), strict=True))
    if root in trained.shapes:
        return None
    weights = {leaf: float(np.ravel(weight)[0]) for leaf, weight in combination(root, numbers, sign).items()}
    means = {leaf: weight for leaf, weight in weights.items() if isinstance(leaf.op, ops.Mean)}
    others = {leaf: weight for leaf, weight in weights.items() if leaf not in means and leaf not in numbers}
    return _Sum(
        sum(weights[leaf] * numbers[leaf].item() for leaf in weights if leaf in numbers), means, others
    )


def objective_sum(trained: Trained) -> _Sum:
    found = _as_sum(trained, simplified(trained.statement).objective, -1 if trained.statement.maximize else 1)
    assert found is not None
    return found


def refusal(trained: Trained) -> str | None:
    """Why no bound on the optimum can be had."""
    if not trained.convex:
        return "The problem is not known to be convex, so no minimum can be proved. Only such a problem has a bound."
    objective = objective_sum(trained)
    # A training share cannot stand in for a population share, which is what a conditional objective would need.
    is_plain = (
        all(len(each.args) == 1 for each in objective.means) and len(distributions(objective.means)) == 1
    )
    if not is_plain or any(each.statistical for each in objective.others):
        return (
            "The objective must be a plain mean over one distribution, with no condition, plus a regulariser."
        )
    return None


@dataclass(frozen=True)
class _Part:
    """`prices[row] * (sum of multiples of values + constant)`, which is at least `floor` in any row."""

    form: _Sum
    prices: Array
    floor: float


class RowLagrangian:
    """The per-row Lagrangian of a problem with no `refusal`. The binding holds the objective's table."""

    def __init__(
        self, trained: Trained, binding: Binding, draws: ops.Draws, declared: Mapping[str, Interval]
    ) -> None:
        self._trained, self._binding, self._declared = trained, binding, declared
        ((self._distribution, self._table),) = binding.tables.items()
        self._objective, self._draws = objective_sum(trained), draws
        self.assumptions: tuple[str, ...] = ()
        self.obstacle = (
            "A minimum could not be proved; it may be unbounded on these rows. A ridge term helps."
        )
        floor = self._floor("objective", self._objective)
        if floor == -math.inf:
            self.obstacle = advised(
                "The objective's loss has no known floor.", "Pass loss_bound=(low, high)."
            )
        self._parts = [_Part(self._objective, np.ones(len(self._table)), floor)]
        self._domain: dict[str, Comparison] = {}
        unpriced = []
        for name, comparison in simplified(trained.statement).constraints.items():
            if not comparison.per_row and not comparison.excess.statistical:
                self._domain[name] = comparison
            elif part := self._priced(name, comparison):
                self._parts.append(part)
            else:
                unpriced.append(name)
        looser = f"The multiplier of {listing(unpriced)} is taken as 0, which is sound but looser."
        self.notes = [looser] if unpriced else []

    def minima(self, draws: int, seed: int) -> Iterator[float]:
        """Draw values of V, the weighted minimum. One that is not proved is minus infinity."""
        floor = sum(part.floor for part in self._parts)
        columns, names = self._columns()
        statement = self._statement(names)
        ranks = self._ranks()
        # The table joins the seed, since weights that never change are not random ones.
        rng = np.random.default_rng([seed, digest(self._table, columns)])
        for _ in range(draws):
            shares = rng.dirichlet(np.ones(ranks.max() + 2))
            weights = np.append(shares[0] * (self._draws.unit_rows or 1), shares[1:][ranks])
            weights /= weights.sum()
            spare, weighted = weights[0], [weights[1:] * part.prices for part in self._parts]
            offset = sum(
                each.sum() * part.form.constant for each, part in zip(weighted, self._parts, strict=True)
            )
            table = columns | {name: len(ranks) * each for name, each in zip(names, weighted, strict=True)}
            yield spare * floor + offset + self._minimum(statement, table) if floor > -math.inf else floor

    def _priced(self, name: str, comparison: Comparison) -> _Part | None:
        """Price a constraint. E[h given A] <= 0 is exactly E[1_A h] <= 0, so its multiplier may be scaled at will."""
        form = None if comparison.per_row else _as_sum(self._trained, comparison.excess)
        if form is None or form.others or distributions(form.means) != [self._distribution]:
            return None
        first, *rest = form.means
        if any(each not in self._trained.statistics for each in form.means):  # as in an older saved file
            return None
        if any(mean_parts(each)[1:] != mean_parts(first)[1:] for each in rest):
            return None
        multiplier = self._trained.standings[name].multiplier
        by_group = multiplier if first.keys else {None: multiplier}
        shares = self._trained.statistics[first].count / self._trained.rows[self._distribution]
        prices = {
            group: value / share for (group, value), share in zip(by_group.items(), shares, strict=True)
        }
        if min(prices.values()) < 0 or (floor := self._floor(name, form)) == -math.inf:
            return None
        number = members(self._binding, first)
        if number is None:
            return _Part(form, np.full(len(self._table), prices[None]), prices[None] * floor)
        lookup = np.array([*(prices.get(group, 0) for group in self._binding.groups.get(first, [None])), 0])
        return _Part(form, lookup[number], max(prices.values()) * min(floor, 0))

    def _floor(self, name: str, form: _Sum) -> float:
        """Find the least that a row can give for any model of the class, since the optimum is unknown."""
        facts = population_facts(self._binding, list(form.means), fixed=False)
        total = Interval(form.constant, form.constant)
        for each, weight in form.means.items():
            known = Range(name, each.args[0], facts[each].range, self._declared[name])
            total += known.interval.scaled(weight)
            if known.interval.scaled(weight).low > known.derived.scaled(weight).low:
                known.doubt(self._trained.statistics[each])
                self.assumptions += (f"declared: The loss_bound of {name!r} holds for the best model too.",)
        return total.low

    def _columns(self) -> tuple[dict[ops.Name, Array], list[str]]:
        """The columns that are read, and an unused name for each part's weights."""
        roots = [each for part in self._parts for each in part.form.means]
        read = self._binding.memory.columns_read(roots)[self._distribution]
        columns = {name: self._table.values(name) for name in read}
        stem = "weight" + "_" * max((len(str(name)) for name in columns), default=0)
        return columns, [f"{stem}{index}" for index in range(len(self._parts))]

    def _statement(self, names: list[str]) -> Statement:
        terms = dict(self._objective.others)
        for name, part in zip(names, self._parts, strict=True):
            weights = node(ops.Column(self._distribution, name))
            terms |= {mean(node(Multiply(), weights, each.args[0])): w for each, w in part.form.means.items()}
        scaled = (node(Multiply(), constant(weight), term) for term, weight in terms.items())
        return Statement(chained(Add(), scaled), False, self._domain)

    def _ranks(self) -> Array:
        """Number each row's draw, in a way that does not depend on the order of the table."""
        if self._draws.unit is not None:
            return units_of(self._table, self._draws)[0].astype(np.intp)
        values = [each.args[0] for part in self._parts for each in part.form.means]
        keys = [*Evaluator(self._binding).rows(values), *(part.prices for part in self._parts)]
        return np.argsort(np.lexsort(np.round(keys, 10)))

    def _minimum(self, statement: Statement, columns: Mapping[ops.Name, Array]) -> float:
        program = recompile(
            statement, self._trained.bind(statement.roots, {self._distribution: as_table(columns)})
        )
        if (found := proved_optimum(program, Run(warm=True, verbose=False))) is None:
            return -math.inf
        return found[1].objective - OPTIMALITY * max(np.abs(found[1].quantities).max(), LEAST_SIZE)

"""The means of a statement, measured on held-out rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._atoms.arrays import Array, flat
from cslmodel._atoms.facts import UNIT
from cslmodel._compiler.provenance import columns_in, units_of
from cslmodel._data import digest, share_rows
from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._display.notes import advised
from cslmodel._errors import DataError
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._evaluation.groups import members, rows_of_groups
from cslmodel._language import ops
from cslmodel._language.conditions import row_operands, split_condition
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node, find, mean_parts
from cslmodel._language.printing.text import describe
from cslmodel._language.row_statistics import Inf, Quantile

from .._claims.exclusion import Scope, are_exclusive
from .._claims.formulas import Formula, Mean, Within
from .._claims.reading import Place, Reader, Terms
from .._claims.verdicts import NO_UNIT_ROWS
from .._intervals.gaffke import Floats
from .._intervals.means import Evidence, Rate, Ratio, Sample
from .._intervals.methods import Method
from .._intervals.statistics import Blocks, LeastCost, OrderStatistic, Rows
from .holdout import STREAM

#: The exact bounds cost milliseconds for each group, or each pair. Among more groups the disc and the union serve.
_MOST_EXACT_GROUPS = 100
_APART = "estimated: No unit has rows in two of the groups that are compared, as none of these has."
_AUC_IN_UNITS = advised(
    "No bound is known on an AUC of rows that come in units.", "Certify a table with one row of each unit."
)


class Measurement:
    """What each mean averages, row by row, from one pass over each table."""

    def __init__(
        self, binding: Binding, declared: Mapping[str, ops.Draws], roots: Sequence[Node], method: Method
    ) -> None:
        self.binding, self.declared, self.method = binding, declared, method
        #: What the bounds have taken from these rows to hold of the population.
        self.assumed: set[str] = set()
        self._units = {
            name: units_of(table, declared[name])
            for name, table in binding.tables.items()
            if name in declared and declared[name].unit is not None
        }
        self._roots, self._digests = roots, dict[str, int]()
        self._scopes: dict[Scope, Array | slice] = {}
        self._values: dict[Node, Array] = {}
        self._rows: dict[tuple[object, ...], list[Array | slice]] = {}
        wanted: dict[str | None, dict[Node, None]] = {}
        for mean in means_in(roots):
            wanted.setdefault(mean.args[0].distribution, {}).update(dict.fromkeys(row_operands(mean)))
        # Noise must be as fresh as the rows are, yet one call must give one answer.
        random = find(roots, ops.Noise | ops.WorstCase)
        marks = [digest(table, table.names) for table in binding.tables.values() if random]
        evaluator = Evaluator(binding, seed=STREAM + sum(marks))
        for nodes in map(list, wanted.values()):
            self._values.update(zip(nodes, map(flat, evaluator.rows(nodes)), strict=True))

    def has(self, value: Node) -> bool:
        return value in self._values

    def column(self, value: Node) -> Array:
        """Give any per-row number, from the pass that was made if it is among those."""
        return self._values[value][:, 0] if self.has(value) else Evaluator(self.binding).rows([value])[0]

    def counts(self, mean: Node) -> Array:
        """Count the rows in each group of a mean."""
        length = len(self.binding.table_of(mean.args[0]))
        return np.array([length if isinstance(rows, slice) else len(rows) for rows in self.partition(mean)])

    def has_odd_row(self, mean: Node) -> bool:
        """Whether all the rows of some group agree but one, whose value their mean then gives."""
        parts = (
            () if mean.args[0].event else (self._values[mean.args[0]][rows] for rows in self.partition(mean))
        )
        return any(
            (np.count_nonzero(values != usual, axis=0) == 1).any()
            for values in parts
            if len(values) >= FEWEST_ROWS
            for usual in values[:2]
        )

    def draws(self, place: Place) -> Floats:
        """The values in the rows that count towards this mean, in the table's order."""
        value = place.node.args[0]
        rows = self.partition(place.node)[place.group]
        return _defined(value, np.asarray(self._values[value][rows, place.entry], dtype=np.float64))

    def scope(self, place: Place) -> Scope:
        value, condition, keys = mean_parts(place.node)
        assert value.distribution is not None
        group = self.binding.groups.get(place.node, [None])[place.group]
        scope = Scope(value.distribution, condition, keys, group)
        self._scopes[scope] = self.partition(place.node)[place.group]
        return scope

    def are_independent(self, a: Scope, b: Scope) -> bool:
        if a.distribution == b.distribution:
            return are_exclusive(a, b) and self.are_apart([self._scopes[a], self._scopes[b]], a.distribution)
        # Tables of one length may be the same rows twice, or one a changed copy of the other.
        first, second = (self.binding.tables[each.distribution] for each in (a, b))
        units = [set(self._units.get(each.distribution, ((), ()))[1]) for each in (a, b)]
        return (
            len(first) != len(second)
            and units[0].isdisjoint(units[1])
            and not share_rows(first, second, first.names)
        )

    def are_apart(self, parts: Sequence[Array | slice], distribution: str) -> bool:
        """Whether these disjoint sets of rows share no unit either."""
        if distribution not in self._units:
            return True
        present = np.concatenate([np.unique(self._units[distribution][0][rows]) for rows in parts])
        if apart := len(np.unique(present)) == len(present):
            self.assumed.add(_APART)
        return apart

    def by_draw(self, scope: Scope, *columns: Floats) -> list[Array]:
        """Values in a scope's rows, summed over each unit that has some there."""
        if scope.distribution not in self._units:
            return list(columns)
        codes = self._units[scope.distribution][0][self._scopes[scope]]
        present = np.bincount(codes) > 0
        return [np.bincount(codes, values)[present] for values in columns]

    def rows(self, place: Place, span: Interval) -> Rows:
        """The values that a mean would average, for a statistic of another kind."""
        values, name = self.draws(place), str(place.node.args[0].distribution)
        if name not in self._units:
            return Rows(np.sort(values), span, self.method)
        codes, order = self._units[name][0][self.partition(place.node)[place.group]], np.argsort(values)
        units = np.unique(codes, return_inverse=True)[1][order]
        return Rows(values[order], span, self.method, units, self.declared[name].unit_rows or math.inf)

    def seed(self, distribution: str) -> tuple[int, int]:
        """A seed for shuffling sorted rows. It follows from the table, as one fixed shuffle is not a random one."""
        if distribution not in self._digests:
            table = self.binding.tables[distribution]
            self._digests[distribution] = digest(table, columns_in(self._roots, table))
        return STREAM, self._digests[distribution]

    def partition(self, mean: Node) -> list[Array | slice]:
        """The rows of each group."""
        value, condition, keys = mean_parts(mean)
        groups = self.binding.groups.get(mean, (None,))
        key = (value.distribution, condition, keys, id(groups))
        if key not in self._rows:
            number, moving = members(self.binding, mean), split_condition(condition)[1]
            if moving is not None:
                met = _defined(moving, self._values[moving][:, 0]) > 0
                number = np.where(met, np.int16(0) if number is None else number, np.int16(-1))
            self._rows[key] = rows_of_groups(number, len(groups))
        return self._rows[key]


def _defined(of: Node, values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise DataError(
            f"{describe(of)} is NaN or infinite in {np.sum(~np.isfinite(values)):,} of the rows, so its mean has "
            "no bound. Keep the arguments of log, sqrt and / in their domains."
        )
    return values


class MeasuredReader(Reader):
    """Formulas whose means are samples. Means over the same rows become one, which keeps their correlation."""

    def __init__(
        self, measurement: Measurement, name: str, subject: Comparison | Node, declared: Interval
    ) -> None:
        super().__init__(measurement.binding, name, subject, declared)
        self.measurement = measurement
        self._means: dict[Place, Mean] = {}
        self._apart: dict[Node, bool] = {}

    def groups(self, of: Node) -> Sequence[Group]:
        return self.binding.groups[of]

    def total(self, terms: Terms) -> list[tuple[float, Formula]]:
        by_scope: dict[Scope, Terms] = {}
        for weight, place in terms:
            by_scope.setdefault(self.measurement.scope(place), []).append((weight, place))
        total: list[tuple[float, Formula]] = []
        for scope, shared in by_scope.items():
            (weight, place), *others = shared
            if others:
                total.append((1, self._mean(shared, scope)))
            else:
                if place not in self._means:
                    self._means[place] = self._mean([(1, place)], scope)
                total.append((weight, self._means[place]))
        return total

    def ratio(self, top: Terms, bottom: Terms) -> Formula | None:
        scopes = {self.measurement.scope(place) for _, place in top + bottom}
        if len(scopes) != 1 or not (top and bottom) or self.measurement.method.is_textbook:
            return None
        (above, above_range), (below, below_range) = self._summed(top), self._summed(bottom)
        if below_range.low < 0:
            return None
        scope = scopes.pop()
        return Mean(
            self._ratio(scope, above, below, above_range, below_range),
            scope,
            self.measurement.method.for_means,
        )

    def statistic(self, place: Place, means: Sequence[Place]) -> Formula:
        op, measurement = place.node.op, self.measurement
        scope = measurement.scope(min(means, key=lambda each: len(measurement.draws(each))))
        known, draws, method = (
            self.ranges[means[0].node],
            measurement.declared[scope.distribution],
            measurement.method,
        )
        rows = measurement.rows(means[0], known.interval)
        if len(rows.values):
            known.check(rows.values[0], rows.values[-1])
        if rows.most_rows == math.inf:
            self.hindrance = NO_UNIT_ROWS
        evidence: Evidence
        if isinstance(op, Quantile):
            evidence = OrderStatistic.of(rows, op.share)
            credit = method.for_rates if draws.unit is None else method.for_means
            name = f"order statistic by {credit.name}"
        elif isinstance(op, Inf):
            evidence, credit = LeastCost(op, rows, measurement.seed(scope.distribution)), method.for_means
            name = f"{credit.name} about a centre"
        else:
            evidence = Blocks.of(
                rows.values, measurement.draws(means[1]), method, measurement.seed(scope.distribution)
            )
            credit, name = method.for_means, f"{method.for_means.name} on blocks"
            if draws.unit is not None:
                self.hindrance = _AUC_IN_UNITS
                return Within(UNIT, evidence.mean)
        return Mean(evidence, scope, replace(credit, name=name + " on units" * (draws.unit is not None)))

    def _mean(self, terms: Terms, scope: Scope) -> Mean:
        values, span = self._summed(terms)
        mean, method = terms[0][1].node, self.measurement.method
        if self.measurement.declared[scope.distribution].unit is not None:
            # The mean over rows is the units' mean total over their mean number of rows.
            ratio = self._ratio(scope, values, np.ones(len(values)), span, Interval(1, 1))
            if mean not in self._apart:
                parts = self.measurement.partition(mean)
                self._apart[mean] = len(parts) == 1 or self.measurement.are_apart(parts, scope.distribution)
            evidence = replace(ratio, suits_disc=self._apart[mean] and not method.is_textbook)
            return Mean(evidence, scope, replace(method.for_means, name=f"{method.for_means.name} on units"))
        is_rate = len(terms) == 1 and mean.args[0].event
        is_exact = is_rate and span == Interval(0, 1) and not method.is_textbook
        if is_exact and len(self.measurement.partition(mean)) <= _MOST_EXACT_GROUPS:
            return Mean(
                Rate(values, 0, 1, method, (mean.args[0], terms[0][1].entry)), scope, method.for_rates
            )
        return Mean(
            Sample(values, span.low, span.high, method),
            scope,
            method.for_rates if is_rate else method.for_means,
        )

    def _ratio(
        self, scope: Scope, top: Floats, bottom: Floats, top_range: Interval, bottom_range: Interval
    ) -> Ratio:
        draws = self.measurement.declared[scope.distribution]
        most_rows = 1 if draws.unit is None else draws.unit_rows or math.inf
        above, below = self.measurement.by_draw(scope, top, bottom)
        return Ratio(above, below, top_range, bottom_range, len(top), most_rows, self.measurement.method)

    def _summed(self, terms: Terms) -> tuple[Floats, Interval]:
        total: Any = 0.0
        span = Interval(0, 0)
        for weight, place in terms:
            values, known = self.measurement.draws(place), self.ranges[place.node]
            if len(values):
                known.check(values.min(), values.max())
            total, span = total + weight * values, span + known.interval.scaled(weight)
        return total.clip(span.low, span.high), span  # the clip only undoes rounding

"""The exact value of any expression on whole tables, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms import Log
from cslmodel._atoms.arrays import Array, aligned, flat
from cslmodel._data import Table
from cslmodel._data.disclosure import outward
from cslmodel._errors import DataError
from cslmodel._language import ops
from cslmodel._language.conditions import row_operands
from cslmodel._language.nodes import Node, node, walk
from cslmodel._language.printing.text import describe
from cslmodel._language.row_statistics import OverRows
from cslmodel._models.parameters import Parameters

from .binding import Binding
from .groups import members, rows_of_groups
from .logarithms import log_mean_exp
from .passes import KEPT_CELLS, KEPT_WIDTH, Kept, Rows, assembled, calls_module
from .values import dense, floats, operands, static_inputs

#: Sets noise apart from the data of a user who made it with the same seed.
_STREAM = 0x6E6F6973


@dataclass(frozen=True, eq=False)
class Summary:
    """A mean in each group, with the rows that it rests on and the mean absolute value, which gives its scale."""

    mean: Array
    count: Array
    size: Array
    #: The least and the most that it averaged, in any group.
    extremes: tuple[float, float]


@dataclass(frozen=True, eq=False)
class RoundedSummary(Summary):
    """A saved summary, whose extremes are rounded outward, or infinite if withheld. A withheld mean is NaN."""

    @property
    def reached(self) -> tuple[float, float]:
        """Some row was at most the first figure, and some row at least the second."""
        least, most = (
            outward(math.nextafter(end, inward * math.inf), inward) if math.isfinite(end) else math.nan
            for end, inward in zip(self.extremes, (1, -1), strict=True)
        )
        return least, most


def means_in(roots: Sequence[Node]) -> list[Node]:
    """The means that population nodes read."""
    reached = walk(
        roots, lambda each: each.args if each.statistical and not isinstance(each.op, ops.Mean) else ()
    )
    return [each for each in reached if isinstance(each.op, ops.Mean)]


class Evaluator:
    """Values at one setting of the parameters, with models in evaluation mode. It remembers each mean.

    The seed fixes the noise; None draws it afresh.
    """

    def __init__(self, binding: Binding, parameters: Parameters | None = None, seed: int | None = 0) -> None:
        self.binding = binding
        self.parameters = binding.parameters if parameters is None else parameters
        self.summaries: dict[Node, Summary] = {}
        self._statistics: dict[Node, Array] = {}
        self._rng = np.random.default_rng(None if seed is None else [seed, _STREAM])

    def value(self, node: Node) -> Array:
        """Evaluate any one node, whether it has a value for each row or for the population."""
        return (self.rows if node.distribution else self.values)([node])[0]

    def values(self, nodes: Sequence[Node]) -> list[Array]:
        """Evaluate population nodes, each of shape (groups or 1, ...)."""
        self.summarise(means := means_in(nodes))
        known = {each: self.summaries[each].mean for each in means}
        for each in walk(nodes, lambda other: other.args if other.statistical and other not in known else ()):
            if isinstance(each.op, OverRows):
                if each not in self._statistics:
                    self._statistics[each] = self.in_each_group(each.op.value, each.args)
                known[each] = self._statistics[each]
        return self.binding.scope(None, self.parameters, self._rng).run(nodes, known, self._log_of_mean)

    def _log_of_mean(self, of: Node) -> Array:
        logs, twin = node(of.op, node(Log(), of.args[0]), *of.args[1:]), copy(self)
        twin.binding = replace(self.binding, groups={logs: self.binding.groups[of]} if of.keys else {})
        return twin.in_each_group(log_mean_exp, [logs])

    def in_each_group(self, function: Callable[..., Array], means: Sequence[Node]) -> Array:
        """A function of the values that the means average, for each group; NaN for a group that lacks some."""
        reads = list(dict.fromkeys(read for each in means for read in row_operands(each)))
        length, samples = len(self.binding.groups.get(means[0], [None])), []
        with np.errstate(all="ignore"):
            found = dict(zip(reads, self.rows(reads), strict=True))
            for each in means:
                values, number = _chosen(members(self.binding, each), *map(found.get, row_operands(each)))
                samples.append([values[rows] for rows in rows_of_groups(number, length)])
            blank = np.full(values.shape[1:], np.nan)
            return np.stack(
                [function(*each) if all(map(len, each)) else blank for each in zip(*samples, strict=True)]
            )

    def rows(self, nodes: Sequence[Node]) -> list[Array]:
        """Evaluate per-row nodes of one distribution, each of shape (rows, ...), in one pass."""
        return _assembled(list(self.chunks(nodes)))

    def chunks(self, nodes: Sequence[Node]) -> Iterator[tuple[Rows, list[Array]]]:
        """Evaluate per-row nodes of one distribution, a part of the rows at a time.

        A few numbers a row from a slow model are kept for the next evaluator, and the team shares that pass.
        """
        table = self.binding.tables[next(each.distribution for each in nodes if each.distribution)]
        parts = list(self.binding.chunks(nodes, self.parameters))
        calls = [each for each in walk(nodes, operands) if self._is_slow(each)]
        # A data set may augment its arrays at random, so a score belongs with the rest of its own reading.
        scores = [each for each in calls if not (table.lazy or each.static) and self._can_keep(each)]
        cells = len(table) * sum(math.prod(self.binding.shapes.get(each, ())) for each in nodes)
        if calls and cells <= KEPT_CELLS and all(map(self._can_keep, nodes)):
            known = self._kept(table, nodes, scores, parts)
            yield slice(0, len(table)), [known[each] for each in nodes]
        else:
            yield from self._stream(
                table, nodes, parts, self._kept(table, scores, (), parts) if scores else {}
            )

    def _kept(
        self, table: Table, nodes: Sequence[Node], on_the_way: Sequence[Node], parts: Sequence[Rows]
    ) -> dict[Node, Array]:
        """The nodes' values in every row, from an earlier pass or from a new one."""
        team, kept = self.binding.team, self.binding.cache.setdefault(Kept, Kept())
        wanted = list(dict.fromkeys([*nodes, *on_the_way]))
        known = kept.find(wanted, self.parameters)
        if any(team.gather(any(each not in known for each in nodes))):
            pieces = team.joined(
                lambda: list(self._stream(table, wanted, parts[team.rank :: team.size], known))
            )
            known = dict(zip(wanted, _assembled(pieces), strict=True))
            for each, values in known.items():
                kept.add(each, self.parameters, values)
        return known

    def _is_slow(self, node: Node) -> bool:
        if isinstance(node.op, ops.WorstCase):
            return any(map(calls_module, walk([node])))
        if isinstance(node.op, ops.Call) and not node.static and self.parameters[node.op.model.name].is_slow:
            return True
        return calls_module(node)

    def _can_keep(self, node: Node) -> bool:
        is_narrow = math.prod(self.binding.shapes.get(node, ())) <= KEPT_WIDTH
        return is_narrow and not (node.random or node.perturbed or node in self.binding.varying)

    def _stream(
        self, table: Table, nodes: Sequence[Node], parts: Sequence[Rows], whole: Mapping[Node, Array]
    ) -> Iterator[tuple[Rows, list[Array]]]:
        """Evaluate the nodes a chunk of rows at a time. `whole` has some nodes' values in every row."""
        binding = self.binding
        inputs = static_inputs(nodes, whole, binding.streamed(nodes))
        reached = walk(nodes, lambda each: operands(each) if each.distribution and not each.static else ())
        shared = [each for each in reached if each.distribution is None and not each.static]
        known = dict(zip(shared, self.values(shared), strict=True))
        table.read_ahead(parts, binding.team.workers * any(map(binding.shapes.get, walk(inputs))))
        for rows in parts:
            known.update(zip(inputs, binding.inputs(inputs, rows), strict=True))
            known.update((each, values[rows]) for each, values in whole.items())
            values = binding.scope(part := table.take(rows), self.parameters, self._rng).run(nodes, known)
            yield rows, [np.broadcast_to(each, (len(part), *each.shape[1:])) for each in map(dense, values)]

    def summarise(self, means: Sequence[Node]) -> None:
        """Compute the means not yet known, with one pass over each table."""
        by_table: dict[str | None, list[Node]] = {}
        for each in dict.fromkeys(means):
            if each not in self.summaries:
                by_table.setdefault(each.args[0].distribution, []).append(each)
        for wanted in by_table.values():
            sums = [_Sums(self.binding, each) for each in wanted]
            nodes = list(dict.fromkeys(each for total in sums for each in total.reads))
            with np.errstate(all="ignore"):
                for rows, values in self.chunks(nodes):
                    found = dict(zip(nodes, values, strict=True))
                    for total in sums:
                        total.add(rows, *(found[each] for each in total.reads))
                self.summaries.update(zip(wanted, (total.summary() for total in sums), strict=True))


def _assembled(pieces: Sequence[tuple[Rows, list[Array]]]) -> list[Array]:
    count = len(pieces[0][1])
    return [assembled([(rows, values[index]) for rows, values in pieces]) for index in range(count)]


def _chosen(number: Array | None, values: Array, moving: Array | None = None) -> tuple[Array, Array | None]:
    """A mean's values and each row's group, which is -1 also where the model's part of the condition fails."""
    if moving is None:
        return floats(values), number
    spoilt = np.multiply(
        *aligned(floats(values), moving)
    )  # where the condition is undefined, so is the value
    return spoilt, np.where(moving == 0, -1, 0 if number is None else number)


class _Sums:
    def __init__(self, binding: Binding, of: Node) -> None:
        self.reads = row_operands(of)
        self.members = members(binding, of)
        self.shape = (len(binding.groups.get(of, [None])), *binding.shapes[of.args[0]])
        self.count = np.zeros(self.shape[0])
        self.total, self.size = np.zeros(self.shape), np.zeros(self.shape)
        self.least, self.most = np.inf, -np.inf

    def add(self, rows: Rows, values: Array, moving: Array | None = None) -> None:
        if values.dtype == object:
            raise DataError(f"{describe(self.reads[0])} is text, which has no mean. Compare it with a level.")
        values, number = _chosen(None if self.members is None else self.members[rows], values, moving)
        chosen = values if number is None else values[number >= 0]
        self.least, self.most = chosen.min(initial=self.least), chosen.max(initial=self.most)
        if len(self.count) == 1:
            self.count += len(chosen)
            self.total += chosen.sum(0)
            self.size += np.abs(chosen).sum(0)
            return
        assert number is not None
        bins, length = number.astype(np.intp) + 1, len(self.count) + 1
        self.count += np.bincount(bins, minlength=length)[1:]
        for column, total, size in zip(flat(values).T, flat(self.total).T, flat(self.size).T, strict=True):
            total += np.bincount(bins, column, length)[1:]
            size += np.bincount(bins, np.abs(column), length)[1:]

    def summary(self) -> Summary:
        count = aligned(self.count, self.total)[0]
        extremes = float(self.least), float(self.most)
        return Summary(self.total / count, self.count.astype(np.int64), self.size / count, extremes)

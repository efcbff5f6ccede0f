"""Tables bound to distributions, with what was learnt from the training rows besides the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cslmodel._atoms import Atom, MatMul, Shape
from cslmodel._atoms.arrays import Array
from cslmodel._data import Encoder, Table
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, ops_in, walk
from cslmodel._models.parameters import Parameters

from .census import Census
from .inputs import Inputs
from .numpy_values import Scope
from .passes import Rows, Team, assembled, calls_module, is_bulky
from .values import Value, dense, operands, take

#: A level, or a tuple of levels for several keys.
Group = Any
#: How many numbers one pass over a chunk of rows may hold.
_CHUNK_CELLS = 1 << 23


@dataclass(frozen=True)
class Memory:
    """What the training rows taught: enough to read new tables the same way, and to miss a group in them."""

    encoders: Mapping[ops.Encoding, Encoder] = field(default_factory=dict)
    #: The levels of the columns that are encoded, compared or grouped by.
    levels: Mapping[ops.Name, tuple[ops.Level, ...]] = field(default_factory=dict)
    #: The groups that training had, by the keys of a `.by`, as in `Node.keys`.
    groups: Mapping[tuple[Node, ...], tuple[Group, ...]] = field(default_factory=dict)
    #: Of `levels`, those that so many rows share that a saved file may hold them.
    common: Mapping[ops.Name, tuple[ops.Level, ...]] = field(default_factory=dict)
    #: How many more levels training had in a column than `levels` lists, as a saved file withholds the rare ones.
    unlisted: Mapping[ops.Name, int] = field(default_factory=dict)
    #: By distribution: the groups that its table had, in any columns.
    censuses: Mapping[str, Census] = field(default_factory=dict)
    #: By model: what it was first called on, which names its weights.
    inputs: Mapping[str, Node] = field(default_factory=dict)

    def inputs_of(self, model: str, width: int) -> Inputs:
        return Inputs(self.inputs[model], self.encoders, width)

    def known_levels(self, name: ops.Name) -> tuple[ops.Level, ...]:
        """List the levels that a column is known to have had in training, read or not."""
        counted = (level for census in self.censuses.values() for level in census.levels(name))
        return tuple(dict.fromkeys([*self.levels.get(name, ()), *counted]))

    def spelled(self, tables: Mapping[str, Table], roots: Sequence[Node]) -> dict[str, Table]:
        """Spell the text that the roots compare or group by as training did. Features see to their own."""
        found = dict(tables)
        for op in ops_in(roots, ops.Column):
            table = found.get(op.distribution)
            if table is not None and table.is_readable(op.name) and table.is_text(op.name):
                found[op.distribution] = table.spelled({op.name: self.known_levels(op.name)})
        return found

    def columns_read(self, roots: Sequence[Node]) -> dict[str, dict[ops.Name, None]]:
        """List the columns that the roots read, by distribution and in order."""
        read: dict[str, dict[ops.Name, None]] = {}
        for op in (each.op for each in walk(roots)):
            if isinstance(op, ops.Column):
                read.setdefault(op.distribution, {})[op.name] = None
            elif isinstance(op, ops.Features):
                names = (name for name in self.encoders[op.encoding].columns if name not in op.assigned)
                read.setdefault(op.distribution, {}).update(dict.fromkeys(names))
            elif isinstance(op, ops.Rows):
                read.setdefault(op.distribution, {}).update(dict.fromkeys(op.columns or ()))
        return read


@dataclass(frozen=True)
class Binding:
    """A graph's tables, encoders, shapes and groups. It evaluates whatever the data alone decide, once."""

    tables: Mapping[str, Table]
    memory: Memory
    #: Where training starts, or the trained values. Frozen models are read from here.
    parameters: Parameters
    #: The shape within a row of every node that was bound.
    shapes: Mapping[Node, Shape] = field(default_factory=dict)
    #: The groups of every grouped node.
    groups: Mapping[Node, tuple[Group, ...]] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    #: The nodes whose shape differs from row to row. `shapes` has that of one batch.
    varying: frozenset[Node] = frozenset()
    team: Team = field(default_factory=Team)

    def on(self, tables: Mapping[str, Table]) -> Binding:
        """The same encoders and groups on other rows, such as a batch. Empty and unknown groups pass."""
        spelled = {name: table.spelled(self.memory.levels) for name, table in tables.items()}
        return replace(self, tables={**self.tables, **spelled}, cache={}, team=Team())

    def table_of(self, node: Node) -> Table:
        """The table that a value per row is read on."""
        return self.tables[str(node.distribution)]

    def scope(self, table: Table | None, parameters: Parameters, rng: np.random.Generator) -> Scope:
        return Scope(table, parameters, self.memory.encoders, self.memory.levels, rng, self.memory.inputs)

    def inputs(self, nodes: Sequence[Node], rows: slice | Array | None = None) -> list[Value]:
        """Evaluate static nodes of one distribution, or of none, on these rows. A lazy table reads those rows alone."""
        name = next((each.distribution for each in nodes if each.distribution), None)
        if name is not None and rows is not None and self.tables[name].lazy:
            return self._compute(nodes, self.tables[name].take(rows), {})
        if missing := [each for each in nodes if each not in self.cache]:
            table = None if name is None else self.tables[name]
            is_lazy = table is not None and table.lazy
            pieced = [each for each in missing if each.distribution and (is_lazy or self.streamed([each]))]
            if table is not None and pieced:
                parts = [(rows, self._compute(pieced, table.take(rows), {})) for rows in self.chunks(pieced)]
                for index, each in enumerate(pieced):
                    self.cache[each] = assembled([(rows, dense(values[index])) for rows, values in parts])
            self.cache.update(zip(missing, self._compute(missing, table, self.cache), strict=True))
        return [
            self.cache[each] if rows is None or not each.distribution else take(self.cache[each], rows)
            for each in nodes
        ]

    def static(self, of: Node) -> Value:
        return self.inputs([of])[0]

    def streamed(self, nodes: Sequence[Node]) -> set[Node]:
        """The static nodes that follow from a frozen module's bulky output, and so are computed with each batch."""
        found: set[Node] = set()
        for each in walk(nodes):
            is_source = calls_module(each) and is_bulky(self.shapes.get(each, ()))
            follows = isinstance(each.op, Atom | ops.Apply | ops.Call) and not found.isdisjoint(each.args)
            if each.static and (is_source or follows):
                found.add(each)
        return found

    def chunks(self, nodes: Sequence[Node], parameters: Parameters | None = None) -> Iterator[Rows]:
        """Parts of the nodes' table that are small enough to evaluate them on.

        Rows of different lengths go into different parts. None is then padded, so no value depends on the batch.
        """
        table = self.tables[next(each.distribution for each in nodes if each.distribution)]
        streamed = self.streamed(nodes)
        reached = walk(
            nodes, lambda each: operands(each) if table.lazy or not each.static or each in streamed else ()
        )
        cells = sum(self._cells(each, table) for each in reached if each.distribution)
        calls = list(filter(calls_module, reached))
        has_bulk = any(is_bulky(self.shapes.get(each, ())) for each in calls)
        size = max(1 if has_bulk else 64, min(_CHUNK_CELLS // max(cells, 1), 4096 if table.lazy else 1 << 17))
        if has_bulk or table.lazy:
            named = ((parameters or self.parameters)[each.name] for each in owners(calls))
            size = min(filter(None, (getattr(each, "batch_size", None) for each in named)), default=size)
        if calls:
            size = min(size, math.ceil(len(table) / self.team.size))
        if self.varying.isdisjoint(reached) or (classes := table.shape_classes()) is None:
            return (slice(start, min(start + size, len(table))) for start in range(0, len(table), size))
        alike = np.split(
            order := np.argsort(classes, kind="stable"), np.flatnonzero(np.diff(classes[order])) + 1
        )
        return (rows[start : start + size] for rows in alike for start in range(0, len(rows), size))

    def _cells(self, of: Node, table: Table) -> int:
        if self._is_sparse(of, table) and not table.lazy:
            return 0
        if isinstance(of.op, ops.Features) and not table.lazy:
            return len(self.memory.encoders[of.op.encoding].columns) // 8  # views, until an atom reads them
        hidden = of.op.model.hidden if isinstance(of.op, ops.Call) else ()
        is_product = isinstance(of.op, MatMul) or (isinstance(of.op, ops.Call) and not of.op.model.user_code)
        filled = [] if is_product else [arg for arg in of.args if self._is_sparse(arg, table)]
        return sum(math.prod(self.shapes.get(each, ())) for each in [of, *filled]) + 2 * sum(hidden)

    def _is_sparse(self, node: Node, table: Table) -> bool:
        if isinstance(node.op, ops.Features):
            return self.memory.encoders[node.op.encoding].is_sparse
        return isinstance(node.op, ops.Column) and table.is_sparse(node.op.name)

    def _compute(
        self, nodes: Sequence[Node], table: Table | None, known: Mapping[Node, Value]
    ) -> list[Value]:
        reached = walk(nodes, lambda each: () if each in known else operands(each))
        scope = self.scope(table, self.parameters, np.random.default_rng(0))
        return scope.run(nodes, {each: known[each] for each in reached if each in known})

"""Held-out rows: refusing those that shaped the model, and measuring each mean on the rest."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._atoms.arrays import Array, flat
from cslmodel._compiler.trained import Trained
from cslmodel._data import Fingerprint, Table, as_table, fingerprint
from cslmodel._errors import DataError
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._evaluation.fitting import is_sampler, sources
from cslmodel._evaluation.groups import members
from cslmodel._language import ops
from cslmodel._language.conditions import split_condition
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node, find, mean_parts
from cslmodel._language.printing.text import describe

from .._claims.exclusion import Scope, are_exclusive
from .._claims.formulas import Formula, Mean
from .._claims.reading import Place, Reader, Terms
from .._intervals.gaffke import Floats
from .._intervals.means import Ratio, Sample

# Sets the random streams of a certificate apart from those of training.
_STREAM = 0xCE27


def fresh_tables(trained: Trained, data: Any, roots: Sequence[Node]) -> dict[str, Table]:
    """The tables that the roots read. A sampler is drawn from once, with the trained models."""
    tables = {
        name: _drawn(trained, name, source) if is_sampler(source) else as_table(source)
        for name, source in sources(data, roots).items()
    }
    refuse_seen(trained.fingerprints, tables)
    return tables


def _drawn(trained: Trained, name: str, sampler: Any) -> Table:
    import torch

    from cslmodel._models.torch_modules import to_module
    from cslmodel.backends._torch.randomness import private_randomness
    from cslmodel.backends._torch.samplers import draw

    modules = {key: to_module(value, torch.get_default_dtype()) for key, value in trained.parameters.items()}
    with private_randomness(trained.seed + _STREAM + zlib.crc32(name.encode()), torch.device("cpu")):
        return draw(name, sampler, modules, [trained.seed, _STREAM, _STREAM, _STREAM])


def refuse_seen(fingerprints: Sequence[Fingerprint], tables: Mapping[str, Table]) -> None:
    for name, table in tables.items():
        for seen in fingerprints:
            if (is_same := seen.matches(table)) or seen.overlaps(table):
                which = f"The table for {name!r}" if len(tables) > 1 else "This table"
                raise DataError(
                    f"{which} {'has the same rows as' if is_same else 'shares many rows with'} one that shaped "
                    "the model, in training or in choosing a limit, so it cannot vouch for the model. "
                    "Pass held-out rows that played no part."
                )


class Measurement:
    """What each mean averages, row by row, from one pass over each table."""

    def __init__(self, binding: Binding, roots: Sequence[Node], *, use_hoeffding: bool = False) -> None:
        self.binding, self.use_hoeffding = binding, use_hoeffding
        self._values: dict[Node, Array] = {}
        self._rows: dict[tuple[object, ...], list[Array | slice]] = {}
        wanted: dict[str | None, dict[Node, None]] = {}
        for mean in means_in(roots):
            value, condition, _ = mean_parts(mean)
            reads = filter(None, (value, split_condition(condition)[1]))
            wanted.setdefault(value.distribution, {}).update(dict.fromkeys(reads))
        # Noise must be as fresh as the rows are, yet one call must give one answer.
        random = find(roots, ops.Noise | ops.WorstCase)
        marks = [fingerprint(table, table.names).total for table in binding.tables.values() if random]
        evaluator = Evaluator(binding, seed=_STREAM + sum(marks))
        for nodes in map(list, wanted.values()):
            self._values.update(zip(nodes, map(flat, evaluator.rows(nodes)), strict=True))

    def draws(self, place: Place) -> Floats:
        """The values in the rows that count towards this mean, in the table's order."""
        value = place.node.args[0]
        rows = self._partition(place.node)[place.group]
        return _defined(value, np.asarray(self._values[value][rows, place.entry], dtype=np.float64))

    def scope(self, place: Place) -> Scope:
        value, condition, keys = mean_parts(place.node)
        assert value.distribution is not None
        return Scope(
            value.distribution, condition, keys, self.binding.groups.get(place.node, [None])[place.group]
        )

    def are_independent(self, a: Scope, b: Scope) -> bool:
        if a.distribution == b.distribution:
            return are_exclusive(a, b)
        # Tables of one length may be the same rows twice, or one a changed copy of the other.
        return len(self.binding.tables[a.distribution]) != len(self.binding.tables[b.distribution])

    def _partition(self, mean: Node) -> list[Array | slice]:
        """The rows of each group."""
        value, condition, keys = mean_parts(mean)
        groups = self.binding.groups.get(mean, (None,))
        key = (value.distribution, condition, keys, id(groups))
        if key not in self._rows:
            number, moving = members(self.binding, mean), split_condition(condition)[1]
            if moving is not None:
                met = _defined(moving, self._values[moving][:, 0]) > 0
                number = np.where(met, np.int16(0) if number is None else number, np.int16(-1))
            if number is None:
                self._rows[key] = [slice(None)]
            else:
                order = np.argsort(number, kind="stable")  # a radix sort, so linear
                starts = np.searchsorted(number[order], np.arange(len(groups) + 1))
                self._rows[key] = [order[start:stop] for start, stop in pairwise(starts)]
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
        if len(scopes) != 1 or not (top and bottom) or self.measurement.use_hoeffding:
            return None
        (above, above_range), (below, below_range) = self._summed(top), self._summed(bottom)
        if below_range.low < 0:
            return None
        return Mean(Ratio(above, below, above_range, below_range), scopes.pop(), "Gaffke")

    def _mean(self, terms: Terms, scope: Scope) -> Mean:
        values, span = self._summed(terms)
        is_rate = len(terms) == 1 and terms[0][1].node.args[0].event
        use_hoeffding = self.measurement.use_hoeffding
        method = "Hoeffding" if use_hoeffding else "Clopper-Pearson" if is_rate else "Gaffke"
        return Mean(Sample(values, span.low, span.high, use_hoeffding), scope, method)

    def _summed(self, terms: Terms) -> tuple[Floats, Interval]:
        total: Any = 0.0
        span = Interval(0, 0)
        for weight, place in terms:
            values, known = self.measurement.draws(place), self.ranges[place.node]
            if len(values):
                known.check(values.min(), values.max())
            total, span = total + weight * values, span + known.interval.scaled(weight)
        return total.clip(span.low, span.high), span  # the clip only undoes rounding

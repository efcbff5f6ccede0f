"""Held-out rows: setting them aside, refusing those that are no evidence, and spending them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import (
    FRESH_ROWS,
    REMEDIES,
    check_units,
    columns_in,
    dependence,
    fingerprints,
    in_sample,
    recognition,
    units_of,
)
from cslmodel._compiler.trained import Trained
from cslmodel._data import Fingerprint, Table, digest, share_rows
from cslmodel._errors import DataError
from cslmodel._evaluation.fitting import is_sampler, sample, sources
from cslmodel._language.distributions import declarations
from cslmodel._language.models import differentiable
from cslmodel._language.nodes import Node
from cslmodel._language.ops import Draws

Tables = Mapping[str, Table]

#: Sets the random streams of a certificate apart from those of training.
STREAM = 0xCE27


@dataclass(frozen=True)
class Holdout:
    """Tables whose rows, or units, can be taken for independent draws from their distributions."""

    tables: Tables
    draws: Mapping[str, Draws]
    #: What will be measured on them, which tells categories from identifiers.
    roots: Sequence[Node] = ()
    #: The tables that these were split from; none if the user set them aside.
    whole: Tables = field(default_factory=dict)

    @staticmethod
    def of(tables: Tables, roots: Sequence[Node], draws: Mapping[str, Draws]) -> Holdout:
        """Take rows that the user set aside."""
        check_units(draws, tables)
        for name, table in tables.items():
            if found := in_sample(roots, table, draws[name]):
                raise DataError(
                    f"{_which(name, tables)} {found[0]}, so it cannot vouch for the model. {found[1]}"
                )
            if reason := dependence(roots, table, draws[name]):
                raise DataError(f"{_which(name, tables)} may not hold independent rows. {reason} {REMEDIES}")
        return Holdout(tables, draws, roots)

    @staticmethod
    def fresh(trained: Trained, data: Any, roots: Sequence[Node]) -> Holdout:
        """Take the tables that the roots read, if they played no part in training. A sampler is drawn from once."""
        written = [*trained.statement.all_roots, *roots]
        tables = {
            name: _drawn(trained, name, source) if is_sampler(source) else sample(source)
            for name, source in sources(data, roots).items()
        }
        draws = declarations(written, data)
        Holdout(tables, draws, written).refuse(trained.fingerprints)
        return Holdout.of(tables, written, draws)

    def split(self, roots: Sequence[Node], share: float, seed: int) -> tuple[Tables, Holdout]:
        """Set this share of the draws aside at random, and give the rest too."""
        kept, held = {}, {}
        for name, (ranks, count) in _shuffled(self.tables, self.draws, roots, seed).items():
            aside = ranks < round(share * count)
            if aside.all() or not aside.any():
                kind = "rows" if self.draws[name].unit is None else "units"
                raise DataError(
                    f"Setting aside {share:g} of {count:,} {kind} leaves one side empty. Supply more {kind}."
                )
            kept[name], held[name] = self.tables[name].take(~aside), self.tables[name].take(aside)
        return kept, Holdout(held, self.draws, self.roots, self.tables)

    def refuse(self, marks: Iterable[Fingerprint]) -> None:
        """Raise if these rows, or the tables that they were split from, are among those marked."""
        for seen, tables in product(marks, (self.tables, self.whole)):
            for name, table in tables.items():
                if found := recognition(seen, table, self.draws[name], self.roots):
                    raise DataError(
                        f"{_which(name, tables)} {found[0]} one that shaped the model, in training or in choosing a "
                        f"limit, so it cannot vouch for the model. {found[1]}"
                    )

    def require_apart(self, program: Program) -> None:
        """Refuse rows that are in a training table. A split keeps them out of their own, but not of the others."""
        binding, remedy = program.binding, FRESH_ROWS
        read = binding.memory.columns_read(program.statement.roots)
        for name, columns in read.items():
            self.tables[name].require(columns)
        if self.whole:
            remedy = "Write a subgroup as a condition, with .given, or split the tables yourself and pass holdout=."
        else:
            self.refuse(fingerprints(program))
        for (trained, columns), (name, table) in product(read.items(), self.tables.items()):
            if self.whole and trained == name:
                continue
            if share_rows(binding.tables[trained], table, columns, independent=self.draws[name].independent):
                raise DataError(
                    f"Many held-out rows of {name!r} are among the training rows of {trained!r}, which shaped the "
                    f"model, so they cannot vouch for it. {remedy}"
                )

    def spent(self, program: Program) -> list[Fingerprint]:
        """Mark these rows. Whoever picks a model by its figures on them has let them shape it."""
        return [*fingerprints(program, self.tables), *fingerprints(program, self.whole)]

    @property
    def assumptions(self) -> list[str]:
        """What a report on these rows takes for granted."""
        drawn = {name: self.draws[name] for name in self.tables}
        found = []
        if not drawn or any(draws.unit is None for draws in drawn.values()):
            found.append(
                "The held-out rows are independent draws from the population that the model will meet."
            )
        for name, draws in drawn.items():
            where = f" of {name!r}" if len(drawn) > 1 else ""
            if draws.independent:
                found.append(f"Rows and identifiers{where} that repeat do so by chance.")
            elif draws.unit is not None:
                count = len(units_of(self.tables[name], draws)[1])
                found.append(
                    f"The {count:,} held-out units{where}, by {draws.unit!r}, are independent draws from the "
                    "population that the model will meet."
                )
                if draws.unit_rows:
                    found.append(f"No unit{where} in the population has more than {draws.unit_rows:,} rows.")
        found.append("The model, the limits and the method were fixed before those rows were seen.")
        return [f"declared: {each}" for each in found]


def training_part(trained: Trained, tables: Tables) -> Tables:
    """The rows that a split of these tables would have left for training. The caller checks that they were."""
    roots, parts = trained.statement.all_roots, {}
    for name, (ranks, _) in _shuffled(tables, declarations(roots), roots, trained.seed).items():
        parts[name] = tables[name].take(ranks >= np.sort(ranks)[-trained.rows[name] :][0])
    return parts


def _shuffled(
    tables: Tables, draws: Mapping[str, Draws], roots: Sequence[Node], seed: int
) -> dict[str, tuple[Array, int]]:
    """Put the draws in a random order. Gives each row's rank in it, and the number of draws, for each table.

    Tables of one length or of one unit share an order, so that a draw given twice cannot land on both sides.
    """
    alike: dict[object, list[str]] = {}
    for name, table in tables.items():
        alike.setdefault(len(table) if draws[name].unit is None else ("unit", draws[name].unit), []).append(
            name
        )
    found: dict[str, tuple[Array, int]] = {}
    for kind, names in alike.items():
        if isinstance(kind, int):
            places, count = dict.fromkeys(names, np.arange(kind)), kind
        else:
            numbers: dict[object, int] = {}
            places = {}
            for name in names:
                codes, units = units_of(tables[name], draws[name])
                places[name] = np.array([numbers.setdefault(unit, len(numbers)) for unit in units])[codes]
            count = len(numbers)
        # One fixed permutation of a sorted table is not a random one, so the tables join the seed.
        digests = {digest(tables[name], columns_in(roots, tables[name])) for name in names}
        order = np.random.default_rng([seed, *sorted(digests)]).permutation(count)
        found |= {name: (order[places[name]], count) for name in names}
    return found


def _which(name: str, tables: Tables) -> str:
    return f"The table for {name!r}" if len(tables) > 1 else "This table"


def _drawn(trained: Trained, name: str, sampler: Any) -> Table:
    import torch

    from cslmodel._models.torch_modules import to_module
    from cslmodel.backends._torch.randomness import private_randomness
    from cslmodel.backends._torch.samplers import draw

    modules = {
        key: to_module(trained.parameters[key], torch.get_default_dtype())
        for key in differentiable(trained.statement.all_roots)
    }
    with private_randomness(trained.seed + STREAM + zlib.crc32(name.encode()), torch.device("cpu")):
        return draw(name, sampler, modules, [trained.seed, STREAM, STREAM, STREAM])

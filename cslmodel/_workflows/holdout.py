"""Setting the held-out rows aside, before anything is learnt."""

from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from cslmodel._compiler.program import Program
from cslmodel._data import Table, as_table, share_rows
from cslmodel._errors import DataError, ModelingError
from cslmodel._evaluation.fitting import is_sampler, sources
from cslmodel._language.nodes import Node, distributions

Tables = dict[str, Table]


def separated(roots: Sequence[Node], data: Any, holdout: Any, seed: int) -> tuple[Tables, Tables, Tables]:
    """The tables given, those to train on, and those to test on."""
    given = _tables(sources(data, roots, fitting=True))
    if not given:
        raise ModelingError("The problem reads no rows, so there is nothing to certify. Call solve.")
    if holdout is not None and not isinstance(holdout, Real | str):
        return given, given, _tables(sources(holdout, roots))
    if not isinstance(holdout, Real) or not 0 < float(holdout) < 1:
        raise ModelingError(
            f"holdout is {holdout!r}. Pass the share of the rows to set aside, such as 0.3, or a table of other rows."
        )
    training, held = split({name: given[name] for name in distributions(roots)}, float(holdout), seed)
    return given, given | training, held


def split(tables: Mapping[str, Table], share: float, seed: int) -> tuple[Tables, Tables]:
    """Tables of one length are split alike, so that a row given twice cannot land on both sides."""
    kept, held = {}, {}
    for name, table in tables.items():
        count = round(share * len(table))
        if not 0 < count < len(table):
            raise DataError(
                f"Setting aside {share:g} of {len(table):,} rows leaves one side empty. Supply more rows."
            )
        order = np.random.default_rng([seed, len(table)]).permutation(len(table))
        kept[name], held[name] = table.take(np.sort(order[count:])), table.take(np.sort(order[:count]))
    return kept, held


def require_apart(program: Program, held: Mapping[str, Table], *, own_split: bool) -> None:
    """Refuse held-out rows that are in a training table. A split keeps them out of their own, but not of others."""
    binding = program.binding
    read = binding.memory.columns_read(program.statement.roots)
    for (trained, columns), (name, table) in product(read.items(), held.items()):
        if not (own_split and trained == name) and share_rows(binding.tables[trained], table, columns):
            remedy = (
                "Write a subgroup as a condition, with .given, or split the tables yourself and pass holdout=."
                if own_split
                else "Pass held-out rows that played no part."
            )
            raise DataError(
                f"Many held-out rows of {name!r} are among the training rows of {trained!r}, which shaped the "
                f"model, so they cannot vouch for it. {remedy}"
            )


def _tables(given: Mapping[str, Any]) -> Tables:
    if any(map(is_sampler, given.values())):
        raise DataError(
            "solve_certified takes tables, not samplers. Call solve, and then certify with the sampler."
        )
    return {name: as_table(source) for name, source in given.items()}

"""Which rows of a training table are set aside to tell when to stop."""

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import unit_column
from cslmodel._data.hashing import chosen_cells, hash_rows
from cslmodel._language import ops
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import find

_STREAM = 0x511CE  # a table may itself have been drawn with the same seed
_SHARE = 0.2
_MOST_ROWS = 4000  # the difference between two checks is then known to about 0.5% of a log-loss
_FEWEST_DRAWS = 8  # a smaller slice says nothing
#: Equal rows are taken for copies where there are this many distinct inputs, and this share of them have one label.
_VARIED_INPUTS, _ONE_LABEL = 100, 0.8


def validation_rows(program: Program, name: str, groupings: list[Array], seed: int) -> Array:
    """Mark about a fifth of a table's draws, or none of a tiny table's.

    The draws are sorted by the rarest group that they have a row in. Each group gives its share, rounded down, so
    that training keeps four fifths of a rare group, and all of one with under five draws.
    """
    draws = _draws(program, name)
    count = int(draws.max()) + 1
    cells = np.zeros(len(draws), dtype=np.int64)
    for groups in groupings:
        cells = np.unique(cells * (groups.max() + 2) + groups + 1, return_inverse=True)[1]
    rarity = np.argsort(np.argsort(np.bincount(cells), kind="stable"))[cells]
    strata = np.full(count, rarity.max())
    np.minimum.at(strata, draws, rarity)
    order = np.lexsort((np.random.default_rng([_STREAM, seed]).random(count), strata))
    sizes = np.bincount(strata)
    places = np.empty(count, dtype=np.int64)
    places[order] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    chosen = places < np.floor(min(_SHARE, _MOST_ROWS / len(draws)) * sizes)[strata]
    return chosen[draws] & (chosen.sum() >= _FEWEST_DRAWS)


def _draws(program: Program, name: str) -> Array:
    """Number the rows so that those of one unit, or the copies of one row, share a number."""
    table, roots = program.binding.tables[name], program.statement.roots
    declared = declarations(roots).get(name, ops.Draws())
    if (unit := unit_column(roots, table, declared)) is not None:
        return np.unique(table.units(unit)[0], return_inverse=True)[1]
    inputs = [arg for call in find(roots, ops.Call) for arg in call.args]
    rows, features = (
        hash_rows(table, chosen_cells(table, program.binding.memory.columns_read(nodes).get(name, ())))
        for nodes in (roots, inputs)
    )
    numbers, distinct = np.unique(rows, return_inverse=True)[1], len(np.unique(features))
    # Where inputs repeat by nature, holding out all of one input's positives would only mislead.
    are_copies = not declared.independent and distinct >= max(_VARIED_INPUTS, _ONE_LABEL * numbers.max())
    return numbers if are_copies else np.arange(len(table))

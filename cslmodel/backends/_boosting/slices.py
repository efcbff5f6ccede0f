"""Which rows to hold back from the trees, such that those that remain say nothing about them."""

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.provenance import units_of
from cslmodel._language.distributions import declarations

from .scores import Scores
from .stand_ins import StandIns

#: Up to this many rows with the same inputs stay together. They may be copies, and are too few for a leaf.
_FEW = 20
#: So does up to this share of the table if the target is the same too, as after oversampling. More rows than that
#: are a cell of the population, which trees may learn.
_CELL = 0.005


def places(space: Scores, seed: int) -> Array:
    """A random place in [0, 1) for each score, which is the same throughout a row, its copies and its unit."""
    program, rng = space.program, np.random.default_rng(seed)
    theta = space.layout.vector(program.binding.parameters, space.system.size)
    # At the start every score is the same, so a row's slope stands for its target.
    start = space.point(space.start(), theta, StandIns())
    slopes = space.derivatives(start, np.ones(len(space.system.constants)))[0]
    by_table = {}
    for (call, _), span in space.spans.items():
        if (name := str(call.distribution)) not in by_table:
            draws = declarations(program.statement.roots)[name]
            if draws.unit is None:
                units = _copies(space.marks[call], slopes[span])
            else:
                units = units_of(program.binding.tables[name], draws)[0]
            units = np.unique(units, return_inverse=True)[1]
            by_table[name] = (rng.permutation(units.max() + 1) / (units.max() + 1))[units]
    return np.concatenate([by_table[str(call.distribution)] for call, _ in space.spans])


def _copies(marks: Array, targets: Array) -> Array:
    """A number for each row, which it shares only with its copies. Rows with the same inputs have the same mark."""
    _, first, cells, counts = np.unique(marks, return_index=True, return_inverse=True, return_counts=True)
    is_alike = np.bincount(cells, targets != targets[first[cells]]) == 0
    together = (counts <= _FEW) | (is_alike & (counts <= _CELL * len(marks)))
    return np.where(together[cells], first[cells], np.arange(len(marks)))

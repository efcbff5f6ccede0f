"""Wild values: entries so far from the rest of their column that they set its scale.

No proof rests on where the line is drawn here. It decides only what is tried next, and what the user is told.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms.arrays import Array, flat
from cslmodel._data import Design
from cslmodel._data.features.usual import usual_sizes
from cslmodel._display.notes import advised
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._language.printing.text import describe

from .program import Program

#: Times the usual entry. The largest of a million log-normal values with a sigma of 2 is a sixth of this.
_WILD = 1e5
#: A wild entry is clipped to this many usual ones: still far out, but within what a solver resolves.
_TAME = 1e3


@dataclass(frozen=True)
class Extreme:
    """The entry of one column that is furthest from 0, and how many usual entries it is worth."""

    column: str
    value: float
    ratio: float


def extreme(program: Program, least: float = 1.0) -> Extreme | None:
    """The most extreme entry of the inputs, labels and weights, if its ratio is above `least`."""
    found = None
    for source, data in _data(program):
        blocks = (
            [(b.values, b.positions) for b in data.numeric if not b.is_derived]
            if isinstance(data, Design)
            else [(flat(data), None)]
        )
        for values, positions in blocks:
            if values.dtype.kind not in "fiu" or not values.size:
                continue
            usual = usual_sizes(values)
            usual[~(usual > 0)] = np.inf
            # The whole block's range is much the quicker to find, and nearly always settles it.
            if max(float(values.max()), -float(values.min())) <= least * usual.min():
                continue
            ends = np.stack([values.min(0), values.max(0)]).astype(float)
            ratios = np.abs(np.nan_to_num(ends, posinf=0, neginf=0)) / usual
            end, index = np.unravel_index(ratios.argmax(), ratios.shape)
            if ratios[end, index] > least:
                least = float(ratios[end, index])
                column = describe(source, 60) + f"[{index}]" * (values.shape[1] > 1)
                if positions is not None and isinstance(source.op, ops.Features):
                    column = repr(program.binding.memory.encoders[source.op.encoding].names[positions[index]])
                found = Extreme(column, float(ends[end, index]), least)
    return found


def wild_value(program: Program) -> str | None:
    """A note that names a wild value, if there is one. Notes are saved, so it gives one digit."""
    if (found := extreme(program, _WILD)) is None:
        return None
    return advised(
        f"The column {found.column} has an entry of about {found.value:.0e}, so far from the rest that it may hide "
        "them from the solver.",
        "If it stands for a missing value, replace it; otherwise clip the column or take its logarithm.",
    )


def tamed(program: Program) -> Program | None:
    """The program with its wild values clipped, whose answer is often the original's; None if it has none."""
    if extreme(program, _WILD) is None:
        return None
    cache = dict(program.binding.cache)
    for source, data in _data(program):
        if isinstance(data, Design):
            blocks = tuple(
                block if block.is_derived else replace(block, values=_clipped(block.values))
                for block in data.numeric
            )
            cache[source] = replace(data, numeric=blocks)
        elif data.dtype.kind in "fiu":
            cache[source] = _clipped(flat(data)).reshape(data.shape)
    return replace(program, binding=replace(program.binding, cache=cache))


def _clipped(values: Array) -> Array:
    usual = usual_sizes(values)
    wild = np.abs(values) > _WILD * usual
    return np.where(wild, np.sign(values) * _TAME * usual, values) if wild.any() else values


def _data(program: Program) -> Iterator[tuple[Node, Array | Design]]:
    """What the rows bring to the parts of the problem that depend on the parameters."""
    moving = (
        each for each in walk(program.statement.roots) if not (each.static or isinstance(each.op, ops.Mean))
    )
    for source in dict.fromkeys(
        arg for each in moving for arg in each.args if arg.static and arg.distribution
    ):
        yield source, program.binding.static(source)

"""The best choice of one model on each of several lines, such as an offset for each group.

Lines that move different rows add their changes to the means, so a choice is judged without reading a row. Limits
between groups hold only where the groups' rates are alike, and no single line can travel along that ridge. So a
beam search starts from choices that align the rates at every level, which is where a tiny group's few rates lie.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel.backends._engine.arrays import Array, Indices, dense
from cslmodel.backends._engine.derivatives.stages import Elementwise
from cslmodel.backends._engine.derivatives.system import TOLERANCE, Point

from .counting import COUNTING, Tally, rounded
from .lines import Line

#: A staircase is a running sum, whose rounding is above a mean's.
_ROUNDING = 2e-11
#: Of the objective's size: among equal counts, the threshold midway between two rows is preferred.
_EDGE_COST = 1e-9
#: Aligned choices lie at these many evenly spaced rates, and at each rate of a line that has no more.
_LEVELS = 50
#: The moves of one line, in models: every near one, and far ones at widening steps.
_MOVES = np.unique(np.round(np.outer([-1, 1], [0, *np.geomspace(1, 1000, 18)]))).astype(np.intp)
#: Prices of a violation, in the objective's size for a form's. Low ones let the beam pass through near misses.
_PRICES = np.array([0.3, 3.0, 30.0])
#: The choices kept at each price, and the most sweeps over the lines. Tied scores settle in two or three.
_BEAM, _SWEEPS = 20, 6
#: A line's next stretch between crossings is at most this many models away.
_STRETCH = 5


@dataclass(frozen=True)
class Choice:
    """The best parameters on the lines, with the excess and the objective that the lines foretell.

    `hope` is the objective with each line moved to the next crossing, which bounds what thinning a line has hidden.
    """

    theta: Array
    excess: float
    objective: float
    hope: float


def choose(point: Point, lines: Sequence[Line], tally: Tally) -> Choice:
    forecast = _Forecast(point, lines, tally)
    if len(lines) == 1:
        choices = np.arange(len(lines[0].lengths))[None]
        excess, objective = forecast.of(forecast.changes(choices), choices)
    else:
        choices, excess, objective = _beam_search(forecast, lines)
    best = np.lexsort((objective, excess))[0]
    moves = (line.lengths[k] * line.direction for line, k in zip(lines, choices[:, best], strict=True))
    nearby = (forecast.neighbours(choices[:, [best]], number)[2] for number in range(len(lines)))
    gain = sum(objective[best] - objectives[np.abs(_MOVES) <= _STRETCH].min() for objectives in nearby)
    return Choice(point.theta + sum(moves), excess[best], objective[best], objective[best] - gain)


class _Forecast:
    """The forms of many choices at once. It works on only the entries of `z` that the lines change."""

    def __init__(self, point: Point, lines: Sequence[Line], tally: Tally) -> None:
        system, self._point, self._lines, self._tally = point.system, point, lines, tally
        self.size = float(tally.sizes[0])
        # Parameters that only scores read have had their say through the means.
        is_used = np.ones(len(system.constants)) @ system.magnitudes > 0
        stages = [stage for stage in system.stages if isinstance(stage, Elementwise)]
        for stage in stages:
            is_used[stage.reads] = True
        is_live = np.zeros(len(point.z), dtype=bool)
        for line in lines:
            is_live[: system.size] |= line.direction != 0
            is_live[line.places] |= line.changes.any(axis=1)
        is_live &= is_used
        live = np.flatnonzero(is_live)
        parameters, means = live[live < system.size], is_live[lines[0].places]
        self._tables = [
            np.vstack([np.outer(line.direction[parameters], line.lengths), line.changes[means]])
            for line in lines
        ]
        self._stages = []
        for stage in stages:
            slots = np.flatnonzero(np.isin(live, stage.reads))
            maps = [dense(matrix[:, np.searchsorted(stage.reads, live[slots])]) for matrix, _ in stage.maps]
            rows = np.flatnonzero(np.any([matrix.any(axis=1) for matrix in maps], axis=0))
            starts = [values[rows, None] for values in stage.inputs(point.z)]
            places = stage.span.start + rows
            self._stages.append((stage.node, slots, [matrix[rows] for matrix in maps], starts, places))
            live = np.append(live, places)
        self._forms, self._base = system.forms[:, live], system.forms @ point.z + system.constants

    def changes(self, choices: Indices) -> Array:
        return sum((table[:, picks] for table, picks in zip(self._tables, choices, strict=True)), np.zeros(1))

    def of(self, changes: Array, choices: Indices) -> tuple[Array, Array]:
        """The excess and the objective of each choice."""
        point, sizes = self._point, self._tally.sizes
        for node, slots, maps, starts, places in self._stages:
            arguments = [start + matrix @ changes[slots] for start, matrix in zip(starts, maps, strict=True)]
            changes = np.vstack([changes, COUNTING.expand(node, arguments).value - point.z[places, None]])
        values = self._forms @ changes + self._base[:, None]
        self._tally.settle(values)
        limits, equal = values[1:] / sizes[1:, None], point.system.equal[1:]
        limits[equal] = np.abs(limits[equal]) - TOLERANCE
        excess = rounded(np.where(limits <= _ROUNDING, 0.0, limits).sum(axis=0))
        edges = sum(line.is_edge[picks] for line, picks in zip(self._lines, choices, strict=True))
        objective = rounded(values[0], self.size) + _EDGE_COST * self.size * edges
        is_defined = np.isfinite(excess + objective)
        return np.where(is_defined, excess, np.inf), np.where(is_defined, objective, np.inf)

    def neighbours(self, choices: Indices, number: int) -> tuple[Indices, Array, Array]:
        """Each choice with every move of one line, in runs of `_MOVES`."""
        table, others = self._tables[number], self.changes(choices)
        moved = np.repeat(choices, len(_MOVES), axis=1)
        moved[number] = np.clip(choices[number][:, None] + _MOVES, 0, table.shape[1] - 1).ravel()
        changes = np.repeat(others - table[:, choices[number]], len(_MOVES), axis=1) + table[:, moved[number]]
        return moved, *self.of(changes, moved)


def _beam_search(forecast: _Forecast, lines: Sequence[Line]) -> tuple[Indices, Array, Array]:
    choices = _aligned(lines)
    for number in range(len(lines)):  # each start first finds its own best, so that none is dropped too soon
        moved, excess, objective = forecast.neighbours(choices, number)
        merit = objective + _PRICES[-1] * forecast.size * excess
        picks = merit.reshape(-1, len(_MOVES)).argmin(axis=1) + len(_MOVES) * np.arange(choices.shape[1])
        choices, excess, objective = moved[:, picks], excess[picks], objective[picks]
    for _ in range(_SWEEPS):
        before = min(zip(excess, objective, strict=True))
        for number in range(len(lines)):
            choices = choices[:, _survivors(excess, objective, forecast.size)]
            choices, excess, objective = forecast.neighbours(choices, number)
        best = np.lexsort((objective, excess))[0]
        if (excess[best], objective[best] + 1e-9 * forecast.size) >= before:
            break
    return choices, excess, objective


def _survivors(excess: Array, objective: Array, size: float) -> Indices:
    """The best choices at each price, and by the final ranking. Equal counts would crowd out all others."""
    _, distinct = np.unique(objective + np.pi * size * excess, return_index=True)
    excess, objective = excess[distinct], objective[distinct]
    orders = [np.lexsort((objective, excess)), *(np.argsort(objective + p * size * excess) for p in _PRICES)]
    return distinct[np.unique([order[:_BEAM] for order in orders])]


def _aligned(lines: Sequence[Line]) -> Indices:
    """The point itself, and for each rate and level the choice that brings every line nearest to that level."""
    found = [np.array([[np.abs(line.lengths).argmin()] for line in lines])]
    for rate in range(len(lines[0].progress)):
        curves = [rounded(line.progress[rate]) for line in lines]
        coarse = [levels for levels in map(np.unique, curves) if len(levels) <= _LEVELS]
        levels = np.unique(np.concatenate([np.linspace(0, 1, _LEVELS), *coarse]))
        picks = []
        for line, curve in zip(lines, curves, strict=True):
            # Of the models at the nearest level, the one that moves least.
            distances = np.abs(curve - levels[:, None]) + 1e-9 * np.tanh(np.abs(line.lengths))
            picks.append(distances.argmin(axis=1))
        found.append(np.array(picks))
    return np.unique(np.hstack(found), axis=1)

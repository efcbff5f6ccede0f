"""Every mean of the problem along a line of models, from one sort of the rows.

Along `theta + t * direction` a mean is a staircase plus a continuous part. The stairs are exact: each row crosses
its threshold at a known `t`, and changes the mean by a known amount. The continuous part, such as a loss, is
interpolated between a few passes over the rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel.backends._engine.arrays import Array, Indices, Values
from cslmodel.backends._engine.derivatives.formulas import Application, Evaluation, in_order
from cslmodel.backends._engine.derivatives.functions import Winner
from cslmodel.backends._engine.derivatives.stages import Means
from cslmodel.backends._engine.derivatives.system import Point

from .counting import COUNTING

# Lengths are multiples of the direction, which should move the margins by about their spread.
#: A model stops this short of a crossing: clear of rounding, at a cost that no one would notice.
_CLEARANCE = 1e-5
#: A row is read this far to each side of its crossing.
_STRADDLE = 1e-6
#: A row that moves at less than this share of the fastest is moved by rounding in the direction, and never crosses.
_STILL = 1e-5
#: Where a margin curves along the line, the secant method finds its crossing in about this many steps.
_SECANT_STEPS = 6
#: The most passes on each side for the continuous part. They are closest near 0, where the answer ends up.
_NODES, _NODE_SPACING = 8, 0.9
#: Models between the nodes, for where the continuous part is least.
_BETWEEN_NODES = 12
#: The most models on a line. Those far from 0 are thinned, and a search from the best of them fills the gaps.
_MOST_MODELS = 1500


@dataclass(frozen=True, eq=False)
class Line:
    """The models worth considering along a direction, in order.

    Attributes:
        lengths: Each model's `t`.
        places: The entries of `z` that the means occupy.
        changes: What each model adds to them, with a column for each model.
        is_edge: Which models lie right beside a crossing.
        progress: For each rate, the share of its stairs that each model has climbed.
    """

    direction: Array
    lengths: Array
    places: Indices
    changes: Array
    is_edge: Array
    progress: Array


@dataclass(frozen=True, eq=False)
class _Stairs:
    """The sorted crossings of one stage, and for each of its rates the group and the height of each."""

    crossings: Array
    rates: dict[int, tuple[Indices, Array]]

    def climbed(self, stage: Means, lengths: Array) -> tuple[Array, Array]:
        """The stage's staircases at these sorted lengths, and each rate's progress."""
        passed, count = np.searchsorted(lengths, self.crossings, side="right"), len(lengths) + 1
        heights, progress = [np.zeros((mean.count, len(lengths))) for mean in stage.means], []
        for number, (codes, rises) in self.rates.items():
            table = np.bincount(codes * count + passed, rises, stage.means[number].count * count)
            heights[number] = table.reshape(-1, count).cumsum(axis=1)[:, :-1]
            distance = np.bincount(passed, np.abs(rises), count).cumsum()
            progress.append(distance[:-1] / (distance[-1] or 1.0))
        return np.vstack(heights), np.reshape(progress, (-1, len(lengths)))


def trace(point: Point, direction: Array, reach: float = np.inf) -> Line:
    """The line through a counted point, up to `reach` times the direction on each side."""
    system = point.system
    ahead = Point(system, point.theta + direction, COUNTING)
    passes = [
        _Pass(stage, here, there)
        for (stage, here), (_, there) in zip(point.data_stages(), ahead.data_stages(), strict=True)
    ]
    stairs = [
        each.stairs([node for node in each.stage.nodes if node in system.steps], reach) for each in passes
    ]
    crossings = np.sort(np.concatenate([np.zeros(0), *(each.crossings for each in stairs)]), kind="stable")
    low, high = max(crossings.min(initial=0) - 2, -reach), min(crossings.max(initial=0) + 2, reach)
    nodes = _nodes(low, high)
    lengths, is_edge = _lengths(crossings, nodes)

    changes, progress = [np.zeros((0, len(lengths)))], [np.zeros((0, len(lengths)))]
    for each, steps in zip(passes, stairs, strict=True):
        heights, shares = steps.climbed(each.stage, lengths)
        continuous = np.column_stack([each.means(t) for t in nodes]) - steps.climbed(each.stage, nodes)[0]
        changes.append(heights + _interpolated(nodes, continuous, lengths) - point.z[each.stage.span, None])
        progress.append(shares)
    spans = (np.arange(each.stage.span.start, each.stage.span.stop) for each in passes)
    places = np.concatenate([np.zeros(0, np.intp), *spans])
    return Line(direction, lengths, places, np.vstack(changes), is_edge, np.vstack(progress))


class _Pass:
    """One stage's rows along the line."""

    def __init__(self, stage: Means, here: Evaluation, there: Evaluation) -> None:
        self.stage, self._here, self._there = stage, here, there
        self._moves = [after - before for before, after in zip(here.inputs, there.inputs, strict=True)]

    def means(self, length: float) -> Array:
        return self.stage.outputs(Evaluation(self.stage.nodes, self._inputs(length), COUNTING))

    def stairs(self, steps: Sequence[Application], reach: float) -> _Stairs:
        stage = self.stage
        rates = {n: m for n, m in enumerate(stage.means) if set(steps).intersection(in_order([m.output]))}
        nodes = in_order([mean.output for mean in rates.values()])
        seen: list[Array] = []
        crossings = [np.zeros(0)]
        parts = {number: ([np.zeros(0, np.intp)], [np.zeros(0)]) for number in rates}
        for crossing in (each for step in steps for each in self._crossings(step)):
            is_new = np.abs(crossing) < reach
            for earlier in seen:  # as `score > 0` and `score <= 0` cross together
                is_new &= ~(np.abs(crossing - earlier) < _STRADDLE)
            if not is_new.any():
                continue
            seen.append(crossing)
            rows = np.flatnonzero(is_new)
            before, after = (
                Evaluation(nodes, self._inputs(crossing + side), COUNTING) for side in (-_STRADDLE, _STRADDLE)
            )
            crossings.append(crossing[rows])
            for number, mean in rates.items():
                rises = (after.values[mean.output] - before.values[mean.output]) * mean.row_weights(
                    np.ones(mean.count)
                )
                codes = (
                    np.zeros(len(rows), np.intp) if mean.codes is None else np.maximum(mean.codes[rows], 0)
                )
                parts[number][0].append(codes)
                parts[number][1].append(rises[rows])
        everywhere = np.concatenate(crossings)
        order = np.argsort(everywhere)
        ordered = {n: (np.concatenate(c)[order], np.concatenate(r)[order]) for n, (c, r) in parts.items()}
        return _Stairs(everywhere[order], ordered)

    def _inputs(self, lengths: Values) -> list[Array]:
        return [start + lengths * move for start, move in zip(self._here.inputs, self._moves, strict=True)]

    def _crossings(self, step: Application) -> Iterator[Array]:
        """Where each row changes sides; not finite if it never does."""
        here, there = (
            np.array([np.broadcast_to(evaluation.values[u], self.stage.length) for u in step.arguments])
            for evaluation in (self._here, self._there)
        )
        if isinstance(step.function, Winner):  # the first class to overtake the winner, on each side
            top = here.argmax(axis=0)[None]
            here, there = (np.take_along_axis(scores, top, 0) - scores for scores in (here, there))
            for side in (1, -1):
                closing = side * (here - there)
                yield side * np.where(closing > 0, here / closing, np.inf).min(axis=0)
            return
        (margin,), nodes = step.arguments, in_order(step.arguments)
        last, last_value = np.zeros(self.stage.length), here[0]
        closing = here[0] - there[0]
        crossing = here[0] / np.where(np.abs(closing) > _STILL * np.abs(closing).max(), closing, np.nan)
        for _ in range(_SECANT_STEPS if any(isinstance(node, Application) for node in nodes) else 0):
            value = Evaluation(nodes, self._inputs(crossing), COUNTING).values[margin]
            move = value * (crossing - last) / (last_value - value)
            last, last_value, crossing = crossing, value, crossing + np.where(np.isfinite(move), move, 0.0)
        yield crossing


def _nodes(low: float, high: float) -> Array:
    """Lengths from `low` to `high` that widen away from 0. They miss 0 itself, where tied rows may cross."""
    sides = []
    for end in (-low, high):
        top = np.arcsinh(2 * end)
        count = int(np.clip(np.ceil(top / _NODE_SPACING), 2, _NODES))
        sides.append(np.sinh(np.linspace(0, top, count + 1)[1:]) / 2)
    return np.concatenate([-sides[0][::-1], [0.0], sides[1]]) + 0.3 * _CLEARANCE


def _lengths(crossings: Array, nodes: Array) -> tuple[Array, Array]:
    """Both ends and the middle of each stretch between crossings, with a grid for the long stretches."""
    ends = np.concatenate([nodes[:1], crossings, nodes[-1:]])
    stretches = np.flatnonzero(np.diff(ends) > 2 * _CLEARANCE)
    if 3 * len(stretches) > _MOST_MODELS:
        nearest, ranks = np.searchsorted(ends[stretches], 0.0), np.arange(_MOST_MODELS // 6)
        spaced = np.linspace(0, len(stretches) - 1, len(ranks)).astype(np.intp)
        near = np.clip(nearest + ranks - len(ranks) // 2, 0, len(stretches) - 1)
        stretches = stretches[np.union1d(spaced, near)]
    starts, stops = ends[stretches], ends[stretches + 1]
    grid = np.interp(np.arange(0, len(nodes) - 1, 1 / _BETWEEN_NODES), np.arange(len(nodes)), nodes)
    above = np.clip(np.searchsorted(ends, grid), 1, len(ends) - 1)
    grid = grid[np.minimum(ends[above] - grid, grid - ends[above - 1]) > _CLEARANCE]
    edges = np.concatenate([starts + _CLEARANCE, stops - _CLEARANCE])
    lengths = np.concatenate([(starts + stops) / 2, grid, edges])
    order = np.argsort(lengths)
    return lengths[order], (order >= len(starts)).astype(float)


def _interpolated(nodes: Array, values: Array, lengths: Array) -> Array:
    """The cubic through the four nearest nodes, so that a node with no value spoils only its neighbourhood."""
    first = np.clip(np.searchsorted(nodes, lengths) - 2, 0, len(nodes) - 4)
    centre = values[:, [int(np.abs(nodes).argmin())]]
    differences = values - centre
    differences[np.abs(differences) < 1e-13 * np.abs(values).max(axis=1, keepdims=True)] = 0.0
    total = np.repeat(centre, len(lengths), axis=1)
    moving = np.flatnonzero(differences.any(axis=1))
    for own in range(4):
        others = [nodes[first + other] for other in range(4) if other != own]
        weights = np.prod([(lengths - node) / (nodes[first + own] - node) for node in others], axis=0)
        total[moving] += weights * differences[moving][:, first + own]
    return total

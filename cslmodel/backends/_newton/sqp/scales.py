"""Natural sizes of the parameters and the forms, so that no decision depends on the user's units."""

from dataclasses import dataclass

import numpy as np

from cslmodel.backends._engine.arrays import Array, root_mean_square
from cslmodel.backends._engine.derivatives.formulas import Application
from cslmodel.backends._engine.derivatives.functions import is_scale_free
from cslmodel.backends._engine.derivatives.system import Point

#: Many forms are many groups or pairs of groups, and this many stand for the rest.
_FORMS_READ = 400
#: Of its starting size, or of 1: an objective under this is 0. Sums of many rows round at about a hundredth of it.
_NIL = 1e-11


@dataclass(frozen=True)
class Scales:
    """Sizes read off the origin, where they come from the data alone.

    Attributes:
        units: A change in each parameter that is enough to matter somewhere.
        reach: A change in each parameter that is enough to matter everywhere that it appears.
        forms: The size of the objective and of each constraint.
        distance: How many units away the furthest limit is met, by its slope; at least 1.
    """

    units: Array
    reach: Array
    forms: Array
    distance: float

    @property
    def nil(self) -> float:
        """The objective that may be taken for 0, as an optimum of 0 has no size to measure a gap against."""
        return _NIL * min(float(self.forms[0]), 1.0)

    def objective(self, point: Point) -> float:
        """The size of the objective's terms, which the duality gap is measured against."""
        return point.written_size or self.nil


def measure(point: Point, *, exact: bool = False) -> Scales:
    """With `exact`, the columns' sizes come from every row and not a sample."""
    units = _score_units(point, exact)
    reach = units.copy()
    forms = np.unique(np.linspace(0, len(point.values) - 1, _FORMS_READ).astype(np.intp))
    slopes = np.abs(point.gradients(forms))
    sizes = point.magnitudes[forms] + np.linalg.norm(slopes * units, axis=1)
    for variable in np.flatnonzero(units == 0):
        telling = (slopes[:, variable] > 0) & (sizes > 0)
        ratios = sizes[telling] / slopes[telling, variable] if telling.any() else np.ones(1)
        # An objective's size at the start says little: that of `t` is 0.
        ordered = np.sort(ratios[int(telling[0] and len(ratios) > 1) :])
        # Among many limits, a few are close to the start by chance.
        units[variable], reach[variable] = ordered[(len(ordered) - 1) // 4], ratios.max()

    moves = np.zeros(len(point.values))
    if len(forms) < len(moves):
        moves = np.hypot(point.slopes(scattered(units)), point.slopes(units) / np.sqrt(len(units)))
    moves[forms] = np.linalg.norm(slopes * units, axis=1)
    sizes = point.magnitudes + moves
    distances = point.system.violations(point.values)[moves > 0] / moves[moves > 0]
    return Scales(units, reach, np.where(sizes > 0, sizes, 1.0), min(distances.max(initial=1.0), 1e40))


def kink_sizes(point: Point, units: Array) -> dict[Application, float]:
    """A typical distance from each kink, in the units of its argument."""
    sizes = {}
    nudged = None
    for node, kink in point.system.kinks.items():
        sizes[node] = root_mean_square(kink.size(*point.arguments(node)))
        if sizes[node] == 0:  # as the weights are in a norm, at the start
            nudged = nudged or Point(
                point.system, point.theta + scattered(units) / np.sqrt(len(units)), point.smoothing
            )
            sizes[node] = root_mean_square(kink.size(*nudged.arguments(node)))
    return {node: size if size > 0 else 1.0 for node, size in sizes.items()}


def scattered(units: Array) -> Array:
    """A move of one unit in each parameter, with signs that follow no pattern so that slopes do not cancel."""
    return np.where(np.sin(np.arange(1, len(units) + 1) ** 2) > 0, units, -units)


def _score_units(point: Point, exact: bool) -> Array:
    """For each weight, the change that moves its score by a typical amount; 0 for other parameters."""
    units = np.zeros(len(point.z))
    for stage, evaluation in point.data_stages():
        typical = np.zeros(len(stage.scores))
        calls = [node for node in stage.nodes if isinstance(node, Application)]
        for node, argument in [(call, argument) for call in calls for argument in call.arguments]:
            size = root_mean_square(evaluation.values[argument]) or 1.0
            if not is_scale_free(node.function):
                size = max(size, 1.0)
            for position, slope in evaluation.gradients[argument].items():
                if steepness := root_mean_square(slope):
                    typical[position] = max(typical[position], size / steepness)
        for score, size in zip(stage.scores, typical, strict=True):
            entries = score.columns.exact_sizes if exact else score.columns.sizes
            units[score.index] = np.maximum(units[score.index], (size or 1.0) / entries)
    return units[: point.system.size]

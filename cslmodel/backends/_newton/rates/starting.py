"""Where the search starts, and the sizes that it works in. Neither depends on the data's units or offsets."""

from dataclasses import replace

import numpy as np

from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.formulas import Application, Smoothing
from cslmodel.backends._engine.derivatives.system import Point

from ..sqp.descent import Descent
from ..sqp.scales import Scales, kink_sizes, measure, scattered
from ..sqp.smooth import FIRST_KINK_WIDTH
from .margins import centring

#: A fit is near enough once a step foretells this relative gain: the step itself then leaves about its square.
_NEAR_FIT, _MOST_STEPS = 1e-2, 30
#: The centre is found in full, so that it is the same from an origin that an offset has put far away.
_NEAR_CENTRE = 1e-12
#: A fit that sheds this share of the loss by taking every row to one side has only run from the threshold.
_RUNAWAY = 0.9
#: A sigmoid is wide enough to have this share of the rows within two widths, however far off they all lie.
_IN_REACH = 0.02


def centre(origin: Point) -> Point:
    """The model with the least squared margins: for `order >= demand`, the least-squares fit of demand."""
    squares = Point(centring(origin.system), origin.theta, Smoothing(), origin)
    if squares.values[0] == 0:
        return origin
    found = Point(origin.system, _without_rates(squares, _NEAR_CENTRE).theta, Smoothing())
    return found if found.is_finite else origin


def plain_fit(start: Point) -> Point | None:
    """The best model without the limits on rates, if a loss decides one. Often only the rates bound the objective."""
    system, counted = start.system, start.system.counts
    losses = system.depend_on(lambda nodes: any(isinstance(n, Application) for n in nodes), per_row=True)
    has_variable = system.magnitudes @ (np.arange(system.forms.shape[1]) < system.size) > 0
    if counted[0] or not (losses & ~counted).any() or (has_variable & counted).any():
        return None
    fit = _without_rates(start, _NEAR_FIT).with_smoothing(Smoothing())
    decisions = (step.exact(*fit.arguments(node)) for node, step in system.steps.items())
    is_one_sided = any(np.all(each) or not np.any(each) for each in decisions)
    has_run_away = is_one_sided and start.values[0] - fit.values[0] > _RUNAWAY * start.written_size
    return None if has_run_away and spread(start) else fit


def scales_at(point: Point) -> Scales:
    """The usual sizes, but the objective's is at most what a move of one unit changes in it."""
    point = point.with_smoothing(Smoothing(bandwidths(point)))
    scales, system = measure(point, exact=True), point.system
    move = scattered(scales.units) * system.is_read / np.sqrt(system.is_read.sum())
    ends = [Point(system, point.theta + side * move, point.smoothing).values[0] for side in (1, -1)]
    slope = np.linalg.norm(point.gradients(np.zeros(1, np.intp))[0] * scales.units)
    size, forms = slope + abs(sum(ends) - 2 * point.values[0]), scales.forms.copy()
    if 0 < size < forms[0] and not system.counts[0]:
        forms[0] = size
    return replace(scales, forms=forms)


def spread(point: Point) -> float:
    """The standard deviation of the margins; the largest, if there are several kinds."""
    return max(float(np.std(margins)) for margins in _margins(point).values())


def bandwidths(point: Point) -> dict[Application, float]:
    """Choose the sigmoids' widths. Each slope is a kernel density estimate, so its width falls as rows ** -0.2."""
    widths = {}
    for node, margins in _margins(point).items():
        width = min(3 * np.size(margins) ** -0.2, 1.0) * float(np.std(margins))
        widths[node] = max(width, float(np.quantile(np.abs(margins), _IN_REACH)) / 2) or 1.0
    return widths


def distinct_margins(point: Point) -> int:
    return min(len(np.unique(margins)) for margins in _margins(point).values())


def kink_widths(point: Point, scales: Scales) -> dict[Application, float]:
    return {node: FIRST_KINK_WIDTH * size for node, size in kink_sizes(point, scales.units).items()}


def _margins(point: Point) -> dict[Application, Array]:
    return {node: step.margin(*point.arguments(node)) for node, step in point.system.steps.items()}


def _without_rates(start: Point, near: float) -> Point:
    scales = measure(start, exact=True)
    descent = Descent(start, np.zeros(len(start.values)), scales, convex=False)
    descent.ignored = start.system.counts
    for _ in range(_MOST_STEPS):
        if start.system.kinks:
            descent.resmooth(Smoothing(kink_widths(descent.point, scales)))
        proposal = descent.propose()
        gain = proposal.decrement / scales.objective(descent.point)
        if descent.advance(proposal, gain, near**2) == 0 or gain < near:
            break
    return descent.point

"""Steps and kinks as boosting reads them: their values are exact, and their slopes are those of smooth stand-ins."""

from collections.abc import Sequence

import numpy as np

from cslmodel.backends._engine.arrays import Array, Values, root_mean_square
from cslmodel.backends._engine.derivatives.formulas import Application, Smoothing
from cslmodel.backends._engine.derivatives.functions import Absolute, Expansion, Step
from cslmodel.backends._engine.derivatives.system import Point

#: A sigmoid's width, in units of the scores. A narrower one would fit the few rows at the threshold.
_STEP_WIDTH = 0.15
#: It widens, up to tenfold, until this share of the rows on its costly side is within two widths. Otherwise a
#: multiplier would grow by pushing the near rows ever further, while the far ones felt nothing.
_IN_REACH, _WIDEST = 0.05, 10
#: A sigmoid's curvature is at most its slope over its width, and about this share of that where the slope is large.
_STEP_BEND = 0.4
#: A kink's width, as a share of the upper quartile of the distances from it. A wider one would bias a quantile.
_KINK_WIDTH = 0.05
#: Its curvature is that of a kink this many times as wide, or the rows that sit on it would stall every tree.
_KINK_BEND = 10
#: The price of a limit that is broken and has none yet: enough to say which side of a step is costly.
_TOKEN = 1e-9
#: A step's value keeps this trace of its stand-in, so that a ratio of rates has a value before any row counts.
TRACE = 1e-12
#: In widths: beyond this a sigmoid would round to 0 or 1, and a logistic loss's slope no longer changes.
_FAR = 15
_SAMPLE = 4096


class StandIns(Smoothing):
    """A step with a dual is read as a logistic loss, which has a slope however far a row is on its costly side.

    The dual says for each row whether that is the side where the step is 1.
    """

    def expand(self, node: Application, arguments: Sequence[Values]) -> Expansion:
        function, width = node.function, self.widths.get(node, 1.0)
        if isinstance(function, Step):
            if node in self.duals:
                top = np.max(arguments, axis=0) if len(arguments) > 1 else 0.0
                smooth = function.expand([np.clip((u - top) / width, -_FAR, _FAR) for u in arguments], 1.0)
                factor = 1 / (width * np.where(self.duals[node], 1 - smooth.value, smooth.value))
            else:  # a stand-in is only a guide, and float32 is several times as fast
                smooth = function.expand([np.float32(u / width) for u in arguments], 1.0)
                factor = np.float64(1 / width)
            slopes, bend = [each * factor for each in smooth.slopes], _STEP_BEND / width
            value = function.exact(*arguments) + np.float64(TRACE) * smooth.value
            return Expansion(value, slopes, lambda: {(a, a): bend * each for a, each in enumerate(slopes)})
        if isinstance(function, Absolute):
            # With a dual of 0 the curvature is that of reweighted least squares, which never overshoots.
            narrow, wider = (
                function.expand(arguments[0], each * width, np.zeros(())) for each in (1, _KINK_BEND)
            )
            return Expansion(function.exact(arguments[0]).value, narrow.slopes, wider.curvatures)
        return super().expand(node, arguments)


def stand_ins(point: Point, unit: float, prices: Array, *, convex: bool) -> StandIns:
    """Stand-ins that suit the scores at a point. `unit` is a move of a score that the loss would notice."""
    widths, sides = {}, {}
    for stage, evaluation, weights in point.weighted_stages(prices + _TOKEN * (point.values > 0)):
        for node, adjoint in evaluation.adjoints(stage.row_weights(weights)):
            if isinstance(node.function, Step) and convex:
                sides[node] = adjoint >= 0
            elif isinstance(node.function, Step):
                costs = _sample(np.maximum(adjoint * (2 * evaluation.values[node] - 1), 0))
                margins = np.abs(_sample(node.function.margin(*point.arguments(node))))
                if costs.any():
                    widths[node] = np.quantile(margins, _IN_REACH, weights=costs, method="inverted_cdf") / 2
    for node in point.system.steps:
        evaluation = next(each for each in point.evaluations if node in each.values)
        # A margin may be a probability, or in other units than the score.
        slopes = [
            root_mean_square(_sample(each)) for each in evaluation.gradients[node.arguments[0]].values()
        ]
        least = _STEP_WIDTH * unit * (max(slopes, default=0.0) or 1.0)
        widths[node] = float(np.clip(widths.get(node, 0.0), least, _WIDEST * least))
    for node, kink in point.system.kinks.items():
        sizes = np.abs(_sample(kink.size(*point.arguments(node))))
        clear = sizes[sizes > (2 * TRACE if point.system.steps else 0)]
        widths[node] = _KINK_WIDTH * (float(np.quantile(clear, 0.75)) if len(clear) else 1.0)
    return StandIns(widths, sides)


def _sample(values: Values) -> Values:
    values = np.ravel(values)[:: np.size(values) // _SAMPLE + 1]
    return np.where(np.isfinite(values), values, 0.0)

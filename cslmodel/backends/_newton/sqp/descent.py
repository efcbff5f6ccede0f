"""One step of sequential quadratic programming: a subproblem, then a search on an exact penalty."""

from dataclasses import replace

import numpy as np

from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import Point

from .hessian_policy import Curvature
from .scales import Scales
from .subproblem import Proposal, propose

#: Armijo's share of the foreseen decrease, and his limits on how much one backtrack shortens the step.
_SUFFICIENT, _SHORTENING = 1e-4, (0.1, 0.5)
_BACKTRACKS = 25  # enough to shorten a step to 1e-8 or less
_ROUNDING = 2e-15  # of the terms that the merit adds up
#: A step under this share of the proposal shows that the quadratic model is poor.
SHORT = 0.1
#: Damping moves by factors of ten. It falls as far as the first, and restarts at the second, where it begins to tell.
_LEAST_DAMPING, _RESTART, _MOST_DAMPING = 1e-50, 1e-11, 1e3
#: Multipliers may at first be this many times their natural size, which is enough for nearly all limits.
_FIRST_CEILING = 100.0
#: An exact penalty must exceed its multiplier.
_PENALTY = 1.5
#: Curvature's weights start at this share of their natural size, and lose the second at each full step.
#: Without either, the worst group's loss on the suite's tables takes up to twice the steps.
_FIRST_WEIGHT, _FADE = 0.3, 0.95


class Descent:
    """The state that passes from step to step.

    Attributes:
        shift: Added to the forms' values, which moves the constraints' limits.
        ignored: The constraints that are left out for now.
        firmness: The most that a multiplier may be, in units of the objective's size over its constraint's.
    """

    def __init__(self, point: Point, multipliers: Array, scales: Scales, *, convex: bool) -> None:
        self.point, self.scales, self.system = point, scales, point.system
        self.curvature = Curvature(self.system, scales, convex=convex)
        self.shift = np.zeros(len(point.values))
        self.ignored = np.zeros(len(point.values), dtype=bool)
        self._natural = scales.forms[0] / scales.forms
        self.multipliers = np.where(self.system.equal, multipliers, np.maximum(multipliers, 0.0))
        self.multipliers[0] = 1.0
        self.firmness = max(_FIRST_CEILING, 10 * float(np.abs(self.multipliers / self._natural).max()))
        self._penalties = np.zeros(len(point.values))
        # The multipliers that weigh the Hessian. They start above zero and fall slowly, so that a
        # constraint's curvature is felt before the constraint binds.
        self._weights = np.where(
            self.system.equal | (not convex), 0.0, _FIRST_WEIGHT * self._natural / len(self.shift)
        )
        self._weights = np.maximum(self._weights, self.multipliers)
        self._weights[0] = 1.0

    @property
    def values(self) -> Array:
        return self.point.values + self.shift

    @property
    def caps(self) -> Array:
        caps = np.where(self.ignored, 1e-100, self.firmness * self._natural)
        caps[0] = 1.0
        return caps

    @property
    def is_capped(self) -> bool:
        """Whether the last subproblem chose to pay for a violation."""
        return bool(np.any(np.abs(self.multipliers[1:]) >= (1 - 1e-9) * self.firmness * self._natural[1:]))

    def propose(self) -> Proposal:
        metric = self.curvature.metric(self.point, self._weights)
        proposal = propose(
            self.point, self.values, metric.solve, self.multipliers, self.caps, self.scales.forms
        )
        self.multipliers = proposal.multipliers
        return proposal

    def advance(self, proposal: Proposal, gap: float, aim: float) -> float:
        """Move along a proposal. Returns the share of it taken, which is 0 if no progress was possible."""
        before = self.point
        needed = np.minimum(_PENALTY * np.abs(proposal.multipliers), self.caps)
        self._penalties = np.maximum(needed, 0.5 * (self._penalties + needed))
        self.point, length = self._search(proposal)
        fading = np.where(self.system.equal, -np.inf, (1 - _FADE * length) * self._weights)
        self._weights = np.maximum(proposal.multipliers, fading)

        curvature = self.curvature
        if length > 0:
            curvature.record(before, self.point, proposal.multipliers, gap, aim)
        is_long = np.any(
            np.abs(proposal.direction) > np.maximum(self.scales.units, SHORT * np.abs(before.theta))
        )
        if length < SHORT:
            curvature.renew(more_rows=True)
        if length < SHORT and is_long:
            curvature.damping = min(
                max(curvature.damping * 10, _RESTART) / max(length, SHORT**3) ** 0.5, _MOST_DAMPING
            )
        elif length == 1 or not is_long:
            curvature.damping = max(curvature.damping / 10, _LEAST_DAMPING)
        return length

    def resmooth(self, smoothing: Smoothing) -> None:
        self.point = self.point.with_smoothing(smoothing)

    def _merit(self, values: Array) -> float:
        return float(values[0] + self._penalties @ self.system.violations(values))

    def _search(self, proposal: Proposal) -> tuple[Point, float]:
        start, direction = self.point, proposal.direction
        merit = self._merit(self.values)
        slope = min(self._merit(proposal.linearised) - merit, 0.0)
        rounding = _ROUNDING * float(start.magnitudes[0] + self._penalties @ start.magnitudes)

        def rise(trial: Point, length: float) -> float:
            """How far the trial is from a sufficient decrease: acceptable at 0 or less."""
            reached = self._merit(trial.values + self.shift) if trial.is_finite else np.inf
            return reached - merit - _SUFFICIENT * length * slope - rounding

        trial = Point(self.system, start.theta + direction, start.smoothing)
        smoothing = self._with_next_duals(trial)
        if (excess := rise(trial, 1.0)) <= 0:
            return (trial if smoothing is start.smoothing else trial.with_smoothing(smoothing)), 1.0

        length = 1.0
        for _ in range(_BACKTRACKS):
            # The minimum of the parabola through the start and the last trial, kept within reason.
            length *= float(np.clip(-0.5 * slope * length / (excess - slope * length), *_SHORTENING))
            trial = Point(self.system, start.theta + length * direction, smoothing)
            if (excess := rise(trial, length)) <= 0:
                return trial, length
        return start.with_smoothing(smoothing), 0.0

    def _with_next_duals(self, trial: Point) -> Smoothing:
        smoothing = self.point.smoothing
        if not self.system.kinks or not trial.is_finite:
            return smoothing
        duals = {}
        for node, kink in self.system.kinks.items():
            (before,), (after,) = self.point.arguments(node), trial.arguments(node)
            duals[node] = kink.next_dual(before, after, smoothing.widths[node], smoothing.duals.get(node))
        return replace(smoothing, duals=duals)

"""One run of boosting: descent on the Lagrangian in the space of functions, a tree at a time."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cslmodel._atoms.arrays import Array
from cslmodel._errors import BackendError
from cslmodel._models.forests import Grove
from cslmodel._models.parameters import Parameters
from cslmodel.backends._engine.arrays import root_mean_square
from cslmodel.backends._engine.derivatives.system import Point

from .growing import Grower, constant_step
from .scores import Scores
from .stand_ins import StandIns, stand_ins
from .steering import Steering, finite

#: No row's own Newton step counts as longer than this many typical ones, since a loss can be flat far from its least.
_LONGEST_STEP = 8
#: Of the mean curvature: what a row is taken to have besides its own, when the limits' response is measured.
_SHARED_CURVATURE = 0.25
#: The share of its Newton step that an intercept takes in each round. It cannot overfit, and many a limit on a rate
#: is met mostly by moving the threshold.
_INTERCEPT_RATE = 0.5
#: The stand-ins and the response are measured again once the rounds have grown by this factor.
_STALE = 1.4
#: The fewest and the most of the last rounds whose weights the landing may change. Between them it has two a limit.
RECENT, _MOST_RECENT = 8, 24
#: An objective of rates has no scale of its own, and with this one its sigmoids are as wide as a logistic loss.
_UNIT_OF_RATES = 6.0
#: Multipliers that still move after this many rounds are those of limits that cannot be met.
_LONGEST_SETTLING = 300
_HALVINGS, _CONSTANT_STEPS = 30, 30
#: The search for the best constant ends with a step that gains less than this share of the objective.
_SMALL_GAIN = 1e-4


class Size(NamedTuple):
    """Of one model's trees."""

    leaves: int
    learning_rate: float


class Descent:
    """`held` marks scores that no tree may learn from, on which each round's gain is measured."""

    def __init__(self, space: Scores, sizes: list[Size], prices: Array, held: Array | None = None) -> None:
        self.space, self.held, system = space, held, space.system
        self._growers = [
            Grower(part.nursery, part.model.outputs or 1, size.leaves, len(part.calls))
            for part, size in zip(space.parts, sizes, strict=True)
        ]
        self._rates = [size.learning_rate for size in sizes]
        #: For each round, the trees of each model; and for the recent ones, what they add to the scores.
        self.rounds: list[list[Grove]] = []
        self.changes: deque[Array] = deque(maxlen=min(max(2 * len(prices) - 2, RECENT), _MOST_RECENT))
        #: How far the Lagrangian has fallen on the held scores, before the first round and after each.
        self.gains = [0.0]
        #: The last round in which the multipliers were still on their way.
        self.settled = 0
        self.shifts, self.scores = np.zeros(len(space.lines)), space.start()
        has_loss = system.depend_on(lambda nodes: system.steps.keys().isdisjoint(nodes), per_row=True)[0]
        counts = space.system.counts & ~has_loss
        #: Whether steps are read as logistic losses. Sigmoids alone would let an objective of rates saturate.
        self.is_convex, self._unit = bool(counts[0]), _UNIT_OF_RATES
        theta = space.layout.vector(space.program.binding.parameters, system.size)
        self.point = space.point(self.scores, theta, StandIns())
        if not prices[1:].any():
            # With no loss to set the scores going, the limits start with a say: those on rates, or under a ceiling.
            first = counts if counts[0] else np.full(len(prices), not system.reads_rows[0])
            prices = np.append(1.0, first[1:] / max(first[1:].sum(), 1))
        self._prices, self.steering = prices, Steering(prices)
        self._due, self._held_slopes, self._mean_prices = 0, np.zeros(0), prices
        if not counts[0]:
            self._start_at_the_best_constant()
        if not np.isfinite(self.point.values[0]):
            raise BackendError(
                "The objective is not finite at the constant score where boosting starts. "
                "Keep the arguments of log, sqrt and / in range, as by exp(score) or softplus(score)."
            )

    def step(self) -> None:
        """Add a round of trees."""
        space = self.space
        if len(self.rounds) >= self._due:
            self._measure()
        elif self.is_convex:  # a row's costly side changes with the prices
            self._resmooth()
        self._prices, move = self.steering.steer(self.point)
        if self.steering.is_moving and len(self.rounds) < _LONGEST_SETTLING:
            self.settled = len(self.rounds)
        slopes, curvatures = self.derivatives(self.point, self._prices)
        if self.held is not None:
            self._note_gain(self.held, slopes)
            slopes[self.held] = curvatures[self.held] = 0
        groves, change = [], np.empty(space.size)
        for part, grower, rate in zip(space.parts, self._growers, self._rates, strict=True):
            grove, moved = grower.grow(part.of(slopes), part.of(curvatures))
            shifts = max(_INTERCEPT_RATE - rate, 0) * constant_step(part.of(slopes), part.of(curvatures))
            groves.append(grove._replace(values=rate * grove.values + np.repeat(shifts, grove.sizes)))
            np.add(rate * moved, shifts[:, None], out=part.of(change))
        for _ in range(_HALVINGS):  # a step may leave the domain of a logarithm
            point = space.point(scores := self.scores + change, self.point.theta + move, self.point.smoothing)
            if (np.isfinite(point.values) >= np.isfinite(self.point.values)).all():
                break
            groves, change, move = [grove.scaled(0.5) for grove in groves], change / 2, move / 2
        self.scores, self.point = scores, point
        self.rounds.append(groves)
        self.changes.append(change)

    def derivatives(self, point: Point, prices: Array) -> tuple[Array, Array]:
        """The Lagrangian's slope in each score, and a curvature that keeps the Newton step within reach."""
        slopes, curvatures = self.space.derivatives(point, prices)
        sizes = np.abs(slopes)
        if not np.isfinite(curvatures.sum() + sizes.sum()):
            undefined = ~np.isfinite(sizes + curvatures)
            slopes[undefined] = sizes[undefined] = curvatures[undefined] = 0
        total = curvatures.sum()
        sizes *= total / (_LONGEST_STEP * sizes.sum()) if total > 0 and sizes.any() else 1.0
        return slopes, np.maximum(curvatures, sizes, out=curvatures)

    def parameters(self, moves: Array | None = None, theta: Array | None = None) -> Parameters:
        """The models and variables as they stand; or after a landing's `moves`, with its variables."""
        rounds, shifts = list(self.rounds), self.shifts
        if moves is not None:
            recent, shifts = moves[: -len(shifts)], shifts + moves[-len(shifts) :]
            for index, move in enumerate(recent, len(rounds) - len(recent)):
                rounds[index] = [grove.scaled(1 + move) for grove in rounds[index]]
        found = dict(self.space.layout.parameters(self.point.theta if theta is None else theta))
        for index, part in enumerate(self.space.parts):
            own, shifts = np.split(shifts, [part.model.outputs or 1])
            groves = [each[index] for each in rounds]
            found[part.model.name] = found[part.model.name].grown(own, groves, part.growth.monotone)
        return found

    def _note_gain(self, held: Array, slopes: Array) -> None:
        """Add the last round's gain on the held scores, by the trapezoid rule.

        It is taken at the mean prices since they settled. At each round's own, a price that swings to and fro would
        show a gain on every swing.
        """
        prices, rounds = self.steering.prices, len(self.rounds) + 1 - self.settled
        self._mean_prices = self._mean_prices + (prices - self._mean_prices) / rounds
        if self._mean_prices[1:].any():
            slopes = finite(self.space.derivatives(self.point, self._mean_prices)[0])
        before, self._held_slopes = self._held_slopes, slopes[held]
        if self.changes:
            self.gains.append(self.gains[-1] - (before + self._held_slopes) @ self.changes[-1][held] / 2)

    def _resmooth(self) -> None:
        if self.space.system.steps or self.space.system.kinks:
            smoothing = stand_ins(self.point, self._unit, self._prices, convex=self.is_convex)
            self.point = self.space.point(self.scores, self.point.theta, smoothing)

    def _measure(self) -> None:
        self._due = int(_STALE * len(self.rounds)) + 1
        self._resmooth()
        slopes, curvatures = self.derivatives(self.point, self._prices)
        mobility = 1 / (curvatures + (_SHARED_CURVATURE * curvatures.mean() or 1 / len(curvatures)))
        for part, rate in zip(self.space.parts, self._rates, strict=True):
            mobility[part.span] *= rate
        jacobian = self.space.jacobian(self.point)
        gram = (jacobian * mobility).tocsr() @ jacobian.T
        for line in self.space.lines:
            effect = sparse.csr_array(jacobian[:, line].sum(axis=1)[:, None])
            gram += effect @ effect.T * (_INTERCEPT_RATE / (curvatures[line].sum() or np.inf))
        self.steering.measure(self.point, self._prices, gram, float(np.sqrt(slopes**2 @ mobility)))

    def _start_at_the_best_constant(self) -> None:
        """Newton's method on the intercepts, since trees at a small learning rate would take long to get there."""
        space, prices = self.space, self._prices
        priced = prices != 0
        for _ in range(_CONSTANT_STEPS):
            if space.system.kinks:
                self._resmooth()
            slopes, curvatures = space.derivatives(self.point, prices)
            if curvatures.any() and slopes.any():
                self._unit = root_mean_square(slopes) / curvatures.mean()
            step = np.array([-slopes[line].sum() / curvatures[line].sum() for line in space.lines])
            step[~np.isfinite(step)] = 0
            before = prices[priced] @ self.point.values[priced]
            for _ in range(_HALVINGS if step.any() else 0):
                scores = self.scores + np.repeat(step, [line.stop - line.start for line in space.lines])
                point = space.point(scores, self.point.theta, self.point.smoothing)
                if (gain := before - prices[priced] @ point.values[priced]) >= 0:
                    self.scores, self.point, self.shifts = scores, point, self.shifts + step
                    break
                step /= 2
            else:
                return
            if gain <= _SMALL_GAIN * abs(before):
                return

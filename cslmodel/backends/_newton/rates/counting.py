"""Models as they truly count, and the best of them so far."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array, dense
from ..derivatives.formulas import Smoothing
from ..derivatives.system import Point, System

_COUNTING = Smoothing(counting=True)
_BISECTIONS = 8
_NEAREST = 3
_SHIFTS = 14
_GENERATIONS, _BROOD = 15, 60
_NUDGES = np.geomspace(0.004, 0.15, 6)  # of the deviation of the scores


@dataclass(frozen=True)
class Counted:
    """`values` are the forms at `theta`, whose ceilings are settled; `raw` are those before that."""

    theta: Array
    values: Array
    raw: Array
    excess: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.excess, float(np.nan_to_num(self.values[0], nan=np.inf))


class Tally:
    def __init__(self, system: System, sizes: Array, tolerance: float = 1e-13) -> None:
        self._system, self._sizes, self._tolerance = system, sizes, tolerance
        self._tried: list[Counted] = []
        self.rounds = 0
        # A ceiling, such as t in `rate <= t`, is read by no function, and is best as low as its rows allow.
        columns = (
            (index, dense(system.forms[:, [index]])[:, 0]) for index in np.flatnonzero(~system.is_read)
        )
        self._ceilings = [
            (index, column)
            for index, column in columns
            if column[0] >= 0 and column.min() < 0 and not column[system.equal].any()
        ]

    @property
    def best(self) -> Counted:
        return min(self._tried, key=lambda counted: counted.rank)

    def count(self, point: Point, *, headroom: float = 0.0) -> Counted:
        """`headroom` is how much of the objective to spend on keeping ceilings clear of their rows."""
        exact = point if point.smoothing.counting else Point(self._system, point.theta, _COUNTING, point)
        raw, theta = exact.values, point.theta.copy()
        for index, column in self._ceilings:
            below = column < 0
            move = np.nan_to_num(np.max(exact.values[below] / -column[below]))
            move += headroom / (column[0] * len(self._ceilings)) if column[0] else 0.0
            theta[index] += move
            exact.values = exact.values + move * column
        misses = exact.misses(self._sizes, self._tolerance) / self._sizes
        self._tried.append(Counted(theta, exact.values, raw, float(np.nan_to_num(misses, nan=1.0).sum())))
        return self._tried[-1]

    def absorb(self, other: "Tally") -> None:
        self._tried += other._tried

    def move_thresholds(self) -> list[Counted]:
        """Try other intercepts for the nearest misses, and give the best for each way that one can move.

        The furthest moves make every decision the same, which meets any limit on a gap between groups.
        """
        found: dict[tuple[int, float], list[Counted]] = {}
        for counted in sorted(self._tried, key=lambda counted: counted.rank)[:_NEAREST]:
            for index, scores in _intercepts(Point(self._system, counted.theta, _COUNTING)).items():
                shifts = np.geomspace(
                    0.01 * (scores.std() or 1.0), 1.1 * (np.abs(scores).max() or 1.0), _SHIFTS
                )
                for shift in (*shifts, *-shifts):
                    found.setdefault((index, np.sign(shift)), []).append(self._shifted(counted, index, shift))
        return [min(tried, key=lambda counted: counted.rank) for tried in found.values()]

    def nudge_thresholds(self) -> None:
        """A sigmoid blurs the rows nearest to the threshold, so try it a little to each side of the best."""
        best = self.best
        for index, scores in _intercepts(Point(self._system, best.theta, _COUNTING)).items():
            shifts = _NUDGES * scores.std()
            for shift in (*shifts, *-shifts):
                self._shifted(best, index, shift)

    def scatter(self, centre: Array, spread: Array) -> None:
        """A random search on the counts, for clumps of tied rows, which change sides with no slope to see."""
        rng = np.random.default_rng(0)
        for _ in range(_GENERATIONS):
            thetas = centre + spread * rng.standard_normal((_BROOD, len(centre)))
            brood = sorted(map(self.at, thetas), key=lambda c: c.rank[1] / self._sizes[0] + c.excess)
            fittest = np.array([counted.theta for counted in brood[: _BROOD // 6]])
            spread = np.sqrt(0.5 * spread**2 + 0.5 * np.mean((fittest - centre) ** 2, axis=0))
            centre = fittest.mean(axis=0)

    def use_budget(self) -> None:
        """Move from the best model towards a better one that narrowly misses, while the limits hold."""
        best = self.best
        better = [counted for counted in self._tried if counted.rank[1] < best.rank[1]]
        if best.excess > 0 or not better:
            return
        beyond = min(better, key=lambda counted: counted.excess)
        for _ in range(_BISECTIONS):
            middle = self.at((best.theta + beyond.theta) / 2)
            best, beyond = (middle, beyond) if middle.rank <= best.rank else (best, middle)

    def rescale(self, middle: Counted) -> None:
        """Stand-ins change with the size of the scores and decisions do not, so let the loss choose it."""
        factors = np.array([0.8, 1.0, 1.25])
        counts = [self.at(factors[0] * middle.theta), middle, self.at(factors[2] * middle.theta)]
        for _ in range(8):
            losses = np.array([counted.rank[1] for counted in counts])
            if any(counted.excess > 0 for counted in counts) or not np.isfinite(losses).all():
                return
            bend, slope, _ = np.polyfit(factors, losses, 2)
            lowest = factors[losses.argmin()]
            factor = np.clip(-slope / (2 * bend), lowest / 2, 2 * lowest) if bend > 0 else lowest
            if np.abs(factors / factor - 1).min() < 0.01:
                return
            worst = int(losses.argmax())
            factors[worst], counts[worst] = factor, self.at(factor * middle.theta)

    def _shifted(self, counted: Counted, index: int, shift: float) -> Counted:
        theta = counted.theta.copy()
        theta[index] += shift
        return self.at(theta)

    def at(self, theta: Array) -> Counted:
        return self.count(Point(self._system, theta, _COUNTING))


def _intercepts(point: Point) -> dict[int, Array]:
    """The place of each intercept among the parameters, with the scores that it shifts."""
    return {
        int(score.index[-1]): values
        for stage, evaluation in point.data_stages()
        for score, values in zip(stage.scores, evaluation.inputs, strict=True)
        if score.columns.has_intercept and score.columns.width > 1
    }

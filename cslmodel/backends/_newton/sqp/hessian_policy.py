"""When to build a Hessian, and from how many rows.

Exact Hessians give the fewest steps, but one can cost as much as fifty passes over wide data. The choice
rests on counts of operations, never on the clock, so one problem gives one answer.
"""

import math
from dataclasses import dataclass

import numpy as np

from cslmodel._errors import BackendError
from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.design_products import Block
from cslmodel.backends._engine.derivatives.stages import Means, Sampling
from cslmodel.backends._engine.derivatives.system import Point, System

from .metric import Hessian, Metric, assemble, factorise
from .scales import Scales

_ROWS_PER_COLUMN = 100  # a Hessian from this many rows for each column is right to about a fifth
_DEAR = 15.0  # passes; quasi-Newton steps usually converge in about as many
#: The least damping: above a Hessian's rounding where there is curvature, and enough to solve the dual where not.
_CURVED_DAMPING, _FLAT_DAMPING = 1e-13, 1e-6
_FIRST_DAMPING = 1e-9  # next to none, as most problems need none
_SPARSE_FROM = 600  # weights; under that, a dense factorisation is quicker than SciPy's overhead
_NEAR = 1e-4  # a gap from which a sampled Hessian's error, and not the distance, slows the steps
_SHRUNK = 1e3  # losses must fall by this factor before the damping follows them down
_MOST_DENSE = 12_000  # a Hessian of this order takes about a gigabyte


@dataclass(frozen=True)
class Costs:
    """Rough nanoseconds of work, and what follows from them."""

    one_pass: float
    grams: float
    factorisation: float
    first_share: float
    is_sparse: bool

    def passes(self, share: float) -> float:
        """What a factorised Hessian from a share of the rows costs, in passes over the data."""
        return (self.grams * min(1.5 * share, 1.0) + self.factorisation) / self.one_pass


def estimate_costs(system: System) -> Costs:
    """The coefficients are nanoseconds for each row, entry or product on one core. Only their ratios matter."""
    one_pass, grams, share, is_wide = 5e5, 0.0, 0.0, False
    is_level = np.zeros(system.forms.shape[1], dtype=bool)
    for stage in system.stages:
        if not isinstance(stage, Means):
            continue
        for score in stage.scores:
            columns = score.columns
            numbers, bundles = columns.numeric_width, columns.bundle_count
            one_pass += stage.length * (25 + 0.9 * numbers + 4 * bundles) + 2 * columns.stored
            is_wide |= columns.is_wide
            if columns.is_wide and not system.kinks.keys().isdisjoint(stage.nodes):
                raise BackendError(
                    "The backend 'newton' takes only smooth losses on a wide sparse matrix, as iteration cannot "
                    "resolve a kink in each row. Use a smooth loss, or backend='cvxpy'."
                )
            by_code = 1.5 * bundles * (bundles + numbers)
            grams += stage.length * (len(stage.scores) + 1) / 2 * (0.028 * numbers**2 + 2 * numbers + by_code)
            # A sample would miss rare levels, whose products are cheap anyway.
            share = max(
                share, 1.0 if by_code > 0.01 * numbers**2 else _ROWS_PER_COLUMN * numbers / stage.length
            )
            is_level[score.index[columns.many_levels]] = True
    # A step also solves for the limits that bind, which may be one for each parameter.
    one_pass += 0.05 * system.size * min(len(system.constants), system.size) ** 2 / 4
    crowded = system.size - int(is_level.sum())
    if crowded > _MOST_DENSE:
        raise BackendError(
            f"The backend 'newton' takes at most {_MOST_DENSE:,} weights besides those of columns with many "
            f"levels, and this problem has {crowded:,}. Use fewer features, or backend='torch'."
        )
    is_sparse = system.size > _SPARSE_FROM and crowded < system.size / 2
    factorisation = (
        3e3 * system.size + 0.03 * system.size * crowded**2 if is_sparse else 0.012 * system.size**3
    )
    if (
        is_wide and is_sparse
    ):  # nothing is factorised, and an old Hessian takes as long to solve with as a new one
        return Costs(one_pass, 0.0, 0.0, 1.0, is_sparse)
    share = max(share, one_pass / (3 * grams)) if grams else 1.0
    return Costs(one_pass, grams, factorisation, share if share < 0.5 else 1.0, is_sparse)


class Curvature:
    """Supplies each step's metric, and decides when the last one has gone stale."""

    def __init__(self, system: System, scales: Scales, *, convex: bool) -> None:
        self._system, self._scales, self._convex = system, scales, convex
        self.costs = estimate_costs(system)
        self._kinks = set(system.kinks)
        self._share = self.costs.first_share if convex and not system.cancels else 1.0
        self._metric: Metric | None = None
        self._kept: dict[Means, list[Block]] = {}
        self._gaps: list[float] = []  # relative, one for each step since the last Hessian
        self._stale = True
        self.damping, self._least_damping = _FIRST_DAMPING, 0.0

    def metric(self, point: Point, multipliers: Array) -> Metric:
        if self._metric is None and not self._kinks and self.costs.passes(self._share) > _DEAR:
            self._metric = self._rough(point, multipliers)
        elif self._metric is None or self._stale or self._kinks:
            hessian = self._hessian(point, multipliers)
            damping = self._damping(point, multipliers, hessian.matrix.diagonal())
            self._metric = Metric(factorise(hessian, damping, convex=self._convex))
        if self._stale:
            self._stale, self._gaps = False, []
        return self._metric

    def record(self, before: Point, after: Point, multipliers: Array, gap: float, aim: float) -> None:
        """Learn from a step whose predicted relative gap was `gap`."""
        self._gaps.append(max(gap, 1e-300))
        if self._is_worth_renewing(aim):
            self.renew(more_rows=gap < _NEAR and len(self._gaps) > 1)
        elif self._metric is not None and not self._kinks:
            change = after.gradient(multipliers) - before.gradient(multipliers)
            self._metric.learn(after.theta - before.theta, change)

    def renew(self, *, more_rows: bool = False) -> None:
        self._stale = True
        if more_rows:
            self._share = 4 * self._share if self._share < 0.15 else 1.0

    def stiffen(self) -> bool:
        """Damp more from now on, as for a flat direction along no axis. False if the damping is that large already."""
        if (damping := max(self.damping, self._least_damping, _CURVED_DAMPING)) >= _FLAT_DAMPING:
            return False
        self._least_damping = min(100 * damping, _FLAT_DAMPING)
        self.renew()
        return True

    def _is_worth_renewing(self, aim: float) -> bool:
        gaps, cost = self._gaps, self.costs.passes(self._share)
        if not self._convex or self._kinks:
            return len(gaps) >= cost / 4
        if len(gaps) < min(cost, _DEAR):
            return False
        if len(gaps) == 1:  # the Hessian has changed by about the square root of the gap
            rate = 30 * gaps[0]
        else:
            span = min(len(gaps) - 1, max(1, int(cost / 4)))
            rate = (gaps[-1] / gaps[-1 - span]) ** (1 / span)
        remaining = math.log(aim / gaps[-1]) / math.log(rate) if rate < 1 else math.inf
        # Far from the optimum a new Hessian soon goes stale too, so first spend what it would cost.
        return remaining > cost + 1.5 and (len(gaps) >= cost or remaining > 6 * cost)

    def _hessian(self, point: Point, multipliers: Array) -> Hessian:
        blocks: list[Block] = []
        for stage, evaluation, weights in point.weighted_stages(multipliers):
            if not isinstance(stage, Means) or self._kinks.intersection(stage.nodes):
                blocks += stage.hessian(evaluation, weights, Sampling())
                continue
            if self._stale or stage not in self._kept:
                share = 1.0 if self._kinks else self._share
                self._kept[stage] = list(stage.hessian(evaluation, weights, Sampling(share)))
            blocks += self._kept[stage]
        return assemble(point, blocks, as_sparse=self.costs.is_sparse)

    def _rough(self, point: Point, multipliers: Array) -> Metric:
        diagonal = np.zeros(len(point.z))
        for stage, evaluation, weights in point.weighted_stages(multipliers):
            stage.diagonal(evaluation, weights, diagonal)
        diagonal = diagonal[: self._system.size]
        diagonal = diagonal + self._damping(point, multipliers, diagonal)
        return Metric(lambda rows: rows / diagonal, rough=True)

    def _damping(self, point: Point, multipliers: Array, diagonal: Array) -> Array:
        """The damping of each parameter, which acts as a trust region. Those with no curvature get more."""
        scales = self._scales
        weights = np.abs(multipliers)
        at_origin, now = weights @ scales.forms, weights @ point.magnitudes
        # Losses shrink by many orders where the targets have a large mean, and a bound on them does too.
        shrinkage = float(np.clip(_SHRUNK * now / at_origin, 1e-12, 1.0)) if now else 1.0
        # A loss that is a difference keeps its rounding, which less damping would turn into a drift.
        gross = point.gross_size(weights) if shrinkage < 1 else at_origin
        least = _CURVED_DAMPING * float(np.clip(_SHRUNK * gross / at_origin, 1e-36, 1.0))
        curved = max(self.damping, least, self._least_damping) * max(at_origin, now)
        curved /= np.maximum(scales.units, np.abs(point.theta)) ** 2
        sizes = np.maximum(shrinkage * scales.units, np.abs(point.theta))
        flat = max(self.damping, _FLAT_DAMPING) * max(shrinkage * at_origin, now) / sizes**2
        return np.where(diagonal == 0, flat, curved)

"""The multipliers of each round, and the step of the variables beside the trees.

Raising the multipliers by d lowers the limited values by about `response @ d` in the next round. So each round solves
for the multipliers that would close part of every gap, and a slower average of them carries the lasting price: this is
proportional-integral control. The response is what it would be if each row moved alone. A tree moves rows together
and so does less, by a factor that is learnt for each limit.
"""

import numpy as np
from scipy import linalg, optimize, sparse

from cslmodel._atoms.arrays import Array
from cslmodel.backends._engine.arrays import Indices, dense
from cslmodel.backends._engine.derivatives.stages import Sampling
from cslmodel.backends._engine.derivatives.system import Point

#: The share of a gap that a round aims to close, and the share of its correction that lasts.
_CLOSED, _LASTING = 0.5, 0.25
#: A limit's gain rises while its gap stays open on one side, and falls when it changes sides.
_RISE, _FALL, _MOST_GAIN = 1.15, 0.6, 1e3
#: A gap stays open if it keeps this share of its size from one round to the next.
_STAYS_OPEN = 0.9
#: No rise in the prices may move the scores by more than this share of the Lagrangian's own step. A gap that takes many
#: rounds to close would otherwise wind the multipliers up.
_TRUST = 0.3
#: The prices have settled once their change over this many rounds moves the scores by this share of that step.
_MEMORY, _SETTLED = 10, 0.3
#: A price falls in proportion if its limit's slope grows by more than this factor in a round.
_JUMP = 4
#: Of the response's diagonal. The limits of a spread depend on each other, and would make it singular.
_RIDGE = 0.02
#: A variable that no curvature holds, such as a ceiling, moves this many times as freely as the trees.
_FREEDOM = 100
#: The share of its Newton step that a variable takes, as the trees move at the same time.
_VARIABLE_RATE = 0.5
#: Limits that are steered at once: those with a price, and then the nearest to being broken.
_MOST_STEERED = 300


class Steering:
    """Vectors over forms have the objective first, at a price of 1."""

    def __init__(self, prices: Array) -> None:
        self.prices = prices
        #: How far inside each limit to aim.
        self.margins = np.zeros(len(prices))
        self._gains, self._pushes = np.ones(len(prices)), np.zeros(len(prices))
        #: The recent change in the prices in a round, and whether it is large enough to matter to the trees.
        self._drift, self.is_moving = np.zeros(len(prices)), False
        self._norms = np.full(len(prices), np.inf)
        self._gram: sparse.csr_array
        self.variable_curvature: Array

    def measure(self, point: Point, prices: Array, gram: sparse.csr_array, stride: float) -> None:
        """Take the means' response to their prices and the length of a round's step, and measure the variables."""
        self._gram, self._stride = gram, stride
        system = point.system
        self.variable_curvature = np.zeros((system.size, system.size))
        for index in np.flatnonzero(system.is_read):
            direction = 1.0 * (np.arange(system.size) == index)
            self.variable_curvature[index] = point.hessian_product(prices, Sampling(), direction)
        self.variable_curvature = finite(self.variable_curvature)

    def aim_deeper(self, point: Point) -> None:
        self.margins = deeper(self.margins, point)

    def steer(self, point: Point) -> tuple[Array, Array]:
        """The prices for the next trees, and the variables' step."""
        forms = steered(point, self.prices)
        if not (len(forms) or point.system.size):
            return self.prices, point.theta
        adjoints = adjoints_of(point, forms)
        response, roots = adjoints @ (self._gram @ adjoints.T), np.sqrt(self._gains[forms] * _CLOSED)
        # The slope of a ratio soars as its denominator nears 0, and the old price would then swamp the objective.
        norms = np.sqrt(np.diag(response))
        shares = np.where(norms > 0, np.fmin(_JUMP * self._norms[forms] / norms, 1), 1)
        self.prices, self._norms[forms] = self.prices.copy(), np.where(norms > 0, norms, np.inf)
        self.prices[forms] *= shares
        gaps, slopes = (point.values + self.margins)[forms], adjoints[:, : point.system.size]
        felt = response / np.outer(roots, roots)
        prices, step = corrected(point, self.prices, forms, gaps, felt, slopes, self.variable_curvature)
        change = ((prices - self.prices) * (np.abs(prices) > np.abs(self.prices)))[forms]
        excess = np.sqrt(change @ response @ change) / (_TRUST * self._stride)
        if is_held_back := 1 < excess < np.inf:
            prices, step = corrected(
                point, self.prices, forms, gaps, felt * excess, slopes, self.variable_curvature
            )
        pushes = np.zeros(len(prices))
        pushes[forms] = np.where(prices[forms] != 0, gaps + slopes @ step, 0)
        agreement = pushes * self._pushes
        if not is_held_back:
            self._gains[(agreement > 0) & (np.abs(pushes) > _STAYS_OPEN * np.abs(self._pushes))] *= _RISE
        self._gains[agreement < 0] *= _FALL
        self._gains, self._pushes = np.clip(self._gains, 1 / _MOST_GAIN**0.5, _MOST_GAIN), pushes
        self._drift += (_LASTING * (prices - self.prices) - self._drift) / _MEMORY
        drift = _MEMORY * self._drift[forms]
        self.is_moving = bool(drift @ response @ drift > (_SETTLED * self._stride) ** 2)
        self.prices = self.prices + _LASTING * (prices - self.prices)
        return prices, step


def steered(point: Point, prices: Array) -> Indices:
    """The limits to steer now."""
    if len(prices) <= _MOST_STEERED:
        return np.arange(1, len(prices))
    with np.errstate(all="ignore"):
        urgency = point.values / point.magnitudes + (prices != 0) + point.system.equal
    return np.sort(np.argsort(-urgency[1:], kind="stable")[:_MOST_STEERED] + 1)


def adjoints_of(point: Point, forms: Indices) -> Array:
    """The slopes of some forms in the variables and the means."""
    return finite(point.adjoints(dense(point.system.forms[forms])))


def deeper(margins: Array, point: Point) -> Array:
    """Margins that add half of each miss. They leave half of a limit, which may be the width of a narrow band."""
    system = point.system
    most = np.where(system.equal, 0.0, np.where(system.constants != 0, np.abs(system.constants) / 2, np.inf))
    return np.minimum(margins + finite(system.violations(point.values)) / 2, most)


def finite(values: Array) -> Array:
    """A derivative that does not exist, as that of a standard deviation of 0, is taken as 0."""
    return np.where(np.isfinite(values), values, 0.0)


def corrected(
    point: Point,
    prices: Array,
    forms: Indices,
    gaps: Array,
    response: Array,
    slopes: Array,
    curvature: Array,
    ridge: float = _RIDGE,
) -> tuple[Array, Array]:
    """The prices that close the `gaps` of `forms`, and the step of the variables that goes with them.

    The variables have `slopes` in those forms, and the Lagrangian has `curvature` in them.
    """
    reach, pull = np.diag(response), finite(point.gradient(prices)) if len(curvature) else np.zeros(0)
    freedom = _freedom(slopes, reach, curvature)
    matrix = response + np.diag(ridge * reach) + slopes @ freedom @ slopes.T
    gaps = gaps - slopes @ freedom @ pull
    live = np.flatnonzero((np.diag(matrix) > 0) & np.isfinite(gaps) & np.isfinite(np.diag(matrix)))
    found, places = prices.copy(), forms[live]
    if len(live):
        found[places] = _best_prices(
            matrix[np.ix_(live, live)], gaps[live], prices[places], point.system.equal[places]
        )
    return found, -freedom @ (pull + (found - prices)[places] @ slopes[live])


def _freedom(slopes: Array, reach: Array, curvature: Array) -> Array:
    """How far a unit of slope moves the variables: the inverse of their curvature, made positive."""
    if not len(curvature):
        return curvature
    rivals = _FREEDOM * (reach @ (slopes != 0))
    damping = finite((slopes**2).sum(axis=0) / rivals)
    damping[(damping == 0) & (np.diag(curvature) == 0)] = 1
    scale = np.sqrt(np.abs(np.diag(curvature)) / _VARIABLE_RATE + damping)
    values, vectors = np.linalg.eigh((curvature / _VARIABLE_RATE + np.diag(damping)) / np.outer(scale, scale))
    vectors = vectors / scale[:, None]
    return vectors / np.maximum(np.abs(values), _RIDGE) @ vectors.T


def _best_prices(matrix: Array, gaps: Array, prices: Array, equal: Array) -> Array:
    """Maximise `gaps @ d - d @ matrix @ d / 2`, where `prices + d` is at least 0 for each inequality."""
    scale = np.sqrt(np.diag(matrix))
    root = np.linalg.cholesky(matrix / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))).T
    target = root @ (prices * scale) + linalg.solve_triangular(
        root, gaps / scale, trans="T", check_finite=False
    )
    parts = optimize.nnls(np.hstack([root, -root[:, equal]]), target, maxiter=30 * len(scale))[0]
    found = parts[: len(scale)]
    found[equal] -= parts[len(scale) :]
    return found / scale

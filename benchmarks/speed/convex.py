"""Problem A and its variants: as we state them, as the peers do, and in NumPy to judge the answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

import cslmodel as csl
from cslmodel import E, Minimize, Problem

from .data import Sample, encode
from .table import Check

RIDGE = 1e-4
LASSO, BOX, BALL = 1e-3, 1.2, 3.0


@dataclass(frozen=True)
class Variant:
    """The defaults are problem A."""

    hinge: bool = False
    #: An L1 penalty in place of the ridge, with the weights inside a box and a ball.
    lasso: bool = False
    #: The limit on the mean loss of women who earn over 50K, or of each group in the column `by`.
    cap: float = 0.6
    by: str | None = None
    #: The limit on the difference between men's and women's mean scores.
    gap: float = 1.0
    basis: csl.Splines | None = None

    def capped(self, sample: Sample) -> np.ndarray:
        """The number of each row's capped group, or -1."""
        if self.by:
            return sample.frame[self.by].to_numpy()
        return np.where(sample.rich & sample.female, 0, -1)


A = Variant()


@dataclass(frozen=True)
class Fit:
    """A linear model, with the multipliers of the caps and of the gap."""

    weights: dict[str, float]
    intercept: float
    caps: np.ndarray
    gap: float


def solve(sample: Sample, variant: Variant = A) -> csl.Solution:
    D, f = csl.Distribution(), csl.Linear()
    score, y = f(D.features(exclude=sample.excluded, basis=variant.basis)), D["income"] == ">50K"
    loss = csl.hinge_loss(score, y) if variant.hinge else csl.cross_entropy(score, y)
    female = D["sex"] == "Female"
    capped = E[loss].by(D[variant.by]) if variant.by else E[loss].given(y & female)
    constraints = {
        "cap": capped <= variant.cap,
        "gap": abs(E[score].given(~female) - E[score].given(female)) <= variant.gap,
    }
    penalty = RIDGE * csl.sum_squares(f.weights)
    if variant.lasso:
        penalty = LASSO * csl.norm(f.weights, 1)
        constraints |= {"box": csl.norm(f.weights, "inf") <= BOX, "ball": csl.norm(f.weights, 2) <= BALL}
    return Problem(Minimize(E[loss] + penalty), constraints, predict=score).solve(sample.frame, verbose=False)


def fit_of(solution: csl.Solution) -> Fit:
    caps = solution.multipliers["cap"]
    return Fit(
        solution.coefficients("model"),
        float(np.squeeze(solution.evaluate(csl.Linear().intercept))),
        np.array([caps[group] for group in sorted(caps)] if isinstance(caps, dict) else [caps]),
        solution.multipliers["gap"],
    )


def contrast(female: np.ndarray) -> np.ndarray:
    """Row weights that give men's mean less women's."""
    return ~female / np.sum(~female) - female / np.sum(female)


@dataclass(frozen=True)
class Referee:
    """Evaluates anyone's weights, without cslmodel."""

    sample: Sample
    variant: Variant = A

    @cached_property
    def _encoded(self):
        return encode(self.sample.features, dense=False)

    def _read(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        x, encoding = self._encoded
        weights = np.array([fit.weights[name] for name in encoding.names])
        return weights, x @ weights + fit.intercept

    def values(self, fit: Fit) -> tuple[float, np.ndarray]:
        """The objective, and each constraint's left side less its limit: the caps, the gap, then any norms."""
        variant, (weights, scores) = self.variant, self._read(fit)
        margins = np.where(self.sample.rich, scores, -scores)
        losses = np.maximum(1 - margins, 0) if variant.hinge else np.logaddexp(0, -margins)
        groups = variant.capped(self.sample) + 1
        means = np.bincount(groups, losses)[1:] / np.bincount(groups)[1:]
        excess = [*(means - variant.cap), abs(contrast(self.sample.female) @ scores) - variant.gap]
        if variant.lasso:
            excess += [np.abs(weights).max() - BOX, np.linalg.norm(weights) - BALL]
        penalty = LASSO * np.abs(weights).sum() if variant.lasso else RIDGE * weights @ weights
        return losses.mean() + penalty, np.array(excess)

    def stationarity(self, fit: Fit) -> float:
        """The largest entry of the Lagrangian's gradient, for the smooth variants."""
        (x, _), (weights, scores) = self._encoded, self._read(fit)
        groups, sexes = self.variant.capped(self.sample) + 1, contrast(self.sample.female)
        prices = np.append(0, fit.caps / np.bincount(groups)[1:])[groups]
        slopes = (1 / len(scores) + prices) * (expit(scores) - self.sample.rich)
        slopes += fit.gap * np.sign(sexes @ scores) * sexes
        return float(np.abs(np.append(x.T @ slopes + 2 * RIDGE * weights, slopes.sum())).max())

    def optimal(self, fit: Fit) -> Check:
        """The KKT conditions, which prove an optimum of a convex problem."""
        multipliers, (_, excess) = np.append(fit.caps, fit.gap), self.values(fit)
        failures = [self.stationarity(fit), *excess, *-multipliers, *np.abs(multipliers * excess)]
        residual = np.max(failures)
        return Check(residual <= 1e-6, f"KKT residual {residual:.0e}, {_binding(excess)}")

    def agree(self, ours: Fit, theirs: Fit, *, tolerance: float) -> Check:
        """Both are feasible, with the same objective."""
        (value, excess), (their_value, their_excess) = self.values(ours), self.values(theirs)
        difference, feasible = value - their_value, excess.max() <= 1e-7 and their_excess.max() <= 1e-6
        text = f"optimum {value:.9f}, {difference:+.0e} from the peer's, {_binding(excess)}"
        return Check(feasible and abs(difference) <= tolerance, text + ("" if feasible else ", NOT FEASIBLE"))


def same_multipliers(ours: Fit, theirs: Fit, *, tolerance: float) -> Check:
    difference = np.abs(np.append(ours.caps - theirs.caps, ours.gap - theirs.gap)).max()
    return Check(difference <= tolerance, f"multipliers {difference:.0e} apart")


def proved(solution: csl.Solution) -> Check:
    return Check(solution.status == "optimal", f"{solution.status} by {solution.backend}")


def _binding(excess: np.ndarray) -> str:
    return f"{np.sum(excess > -1e-6)} of {len(excess)} limits bind"

"""The linear problems in CVXPY, scikit-learn and fairlearn, each from the data frame to the fitted model."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from .convex import BALL, BOX, LASSO, RIDGE, A, Fit, Variant, contrast
from .data import Encoding, Sample, encode

#: The chance of a positive decision for each row.
Classifier = Callable[[Sample], np.ndarray]


def clarabel(sample: Sample, variant: Variant = A) -> Fit:
    """Sparse matrices, and one cone for each row, in the form logistic(-margin) on which Clarabel is stable."""
    x, encoding = encode(sample.features, dense=False)
    rows, groups = x.shape[0], variant.capped(sample)
    weights, intercept = cp.Variable(x.shape[1]), cp.Variable()
    losses = _losses(x, sample.rich, weights, intercept, hinge=variant.hinge)
    inside, counts = groups >= 0, np.bincount(groups[groups >= 0])
    averaging = sparse.csr_array((1 / counts[groups[inside]], (groups[inside], np.arange(inside.sum()))))
    means, constraints = averaging @ losses(inside), []
    if inside.all():
        # The objective reads the groups' means too. Without a variable for them every cone would be built twice.
        bounds = cp.Variable(len(counts))
        constraints.append(means <= bounds)
        means, objective = bounds, counts @ bounds / rows
    else:
        objective = (counts @ means + cp.sum(losses(~inside))) / rows
    if variant.lasso:
        objective += LASSO * cp.norm1(weights)
        constraints += [weights <= BOX, weights >= -BOX, cp.norm2(weights) <= BALL]
    else:
        objective += RIDGE * cp.sum_squares(weights)
    cap, gap = means <= variant.cap, cp.abs((contrast(sample.female) @ x) @ weights) <= variant.gap
    cp.Problem(cp.Minimize(objective), [cap, gap, *constraints]).solve(solver=cp.CLARABEL)
    return Fit(_named(encoding, weights.value), float(intercept.value), cap.dual_value, float(gap.dual_value))


def hinge_bound(sample: Sample, limit: float) -> Classifier:
    """Fewest misses under a limit on false positives, with the hinge loss bounding both rates to make it convex."""
    (x, encoding), rich = encode(sample.features, dense=False), sample.rich
    weights, intercept = cp.Variable(x.shape[1]), cp.Variable()
    losses = _losses(x, rich, weights, intercept, hinge=True)
    misses, false_positives = (cp.sum(losses(rows)) / rows.sum() for rows in (rich, ~rich))
    cp.Problem(cp.Minimize(misses), [false_positives <= limit]).solve(solver=cp.CLARABEL)
    return lambda new: encoding.transform(new.features) @ weights.value + intercept.value > 0


def _losses(
    x: sparse.csr_array, labels: np.ndarray, weights: cp.Variable, intercept: cp.Variable, *, hinge: bool
) -> Callable[[np.ndarray], cp.Expression]:
    signs = np.where(labels, -1.0, 1.0)
    signed = sparse.diags_array(signs) @ x

    def on(rows: np.ndarray) -> cp.Expression:
        wrongness = signed[rows] @ weights + signs[rows] * intercept
        return cp.pos(1 + wrongness) if hinge else cp.logistic(wrongness)

    return on


def logistic(sample: Sample, solver: str, *, dense: bool) -> Fit:
    """Problem A without its constraints."""
    x, encoding = encode(sample.features, dense=dense)
    model = _estimator(x.shape[0], solver=solver, tol=1e-8, max_iter=10_000).fit(x, sample.rich)
    return Fit(_named(encoding, model.coef_[0]), float(model.intercept_[0]), np.zeros(1), 0.0)


def thresholded(sample: Sample, limit: float) -> Classifier:
    """A logistic fit, cut where its false positives reach the limit."""
    (x, encoding), rich = encode(sample.features, dense=False), sample.rich
    model = _estimator(len(rich), solver="newton-cholesky").fit(x, rich)
    negatives = np.sort(model.decision_function(x[~rich]))[::-1]
    # The margin keeps rounding from flagging the row at the cut.
    cut = negatives[int(limit * len(negatives))] + 1e-9
    return lambda new: model.decision_function(encoding.transform(new.features)) > cut


def fairlearn(sample: Sample, limit: float, *, odds: bool, solver: str = "newton-cholesky") -> Classifier:
    """The reduction around a logistic regression. It takes only dense input."""
    x, encoding = encode(sample.features, dense=True)
    expected = mixture(_estimator(len(x), solver=solver), x, sample, limit, odds=odds)
    return lambda new: expected(encoding.transform(new.features))


def mixture(
    estimator: Any, x: Any, sample: Sample, limit: float, *, odds: bool
) -> Callable[[Any], np.ndarray]:
    """The expected decisions of fairlearn's reduction, at the loosest bound that keeps each gap within `limit`.

    Its bound is on a group's distance from the overall rate. For the smaller of two groups, that is the gap times
    the larger one's share.
    """
    rich, female = sample.rich, sample.female
    shares = [female[rich].mean(), female[~rich].mean()] if odds else [female.mean()]
    bound = limit * min(max(share, 1 - share) for share in shares)
    moment = (EqualizedOdds if odds else DemographicParity)(difference_bound=bound)
    found = ExponentiatedGradient(estimator, moment)
    found.fit(x, rich.astype(int), sensitive_features=female)
    return lambda new: sum(
        share * found.predictors_[key].predict(new) for key, share in found.weights_.items()
    )


def _estimator(rows: int, **options: object) -> LogisticRegression:
    # scikit-learn minimises C * sum(loss) + sum_squares(weights) / 2.
    return LogisticRegression(C=1 / (2 * RIDGE * rows), **options)


def _named(encoding: Encoding, weights: np.ndarray) -> dict[str, float]:
    return dict(zip(encoding.names, weights, strict=True))

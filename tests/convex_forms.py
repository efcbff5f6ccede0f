"""Convex functions of a portfolio, each as people write it and as raw CVXPY needs it."""

import warnings

import cvxpy as cp
import numpy as np

import cslmodel as csl
from cslmodel import E, exp, log, sqrt

rng = np.random.default_rng(3)
ROWS = 60
R = rng.normal([0.1, 0.3, 0.5, 0.9], [0.4, 0.7, 1.0, 1.5], (ROWS, 4))
Y, GROUP = rng.uniform(0.5, 2, ROWS), np.arange(ROWS) % 2
DATA = {"r": R, "y": Y, "group": GROUP}
S, SHARES = np.cov(R.T), np.array([0.4, 0.3, 0.2, 0.1])

D, w, v = csl.Distribution(), csl.Variable("w", 4), cp.Variable(4)
r, y, u, matrix = D["r"] @ w, D["y"], R @ v, csl.constant(S)
halves = [u[GROUP == group] for group in (0, 1)]


def variance(values):
    return cp.sum_squares(values - cp.mean(values)) / values.size


FORMS = {
    "root mean square": (sqrt(E[r**2]), cp.norm(u) / ROWS**0.5),
    "weighted root mean square": (sqrt(E[y * r**2] / E[y]), cp.norm(cp.multiply((Y / Y.sum()) ** 0.5, u))),
    "root of squares": (
        sqrt(w[3] ** 2 + 2 * (w[1] + 1) ** 2 + 0.1),
        cp.norm(cp.hstack([v[3], 2**0.5 * (v[1] + 1), 0.1**0.5])),
    ),
    "variance": (E[r**2] - E[r] ** 2, variance(u)),
    "highest variance": (
        csl.highest((E[r * r] - E[r] * E[r]).by(D["group"])),
        cp.maximum(*map(variance, halves)),
    ),
    "deviation": (sqrt(E[r**2] - E[r] ** 2), cp.std(u)),
    "covariances by group": (
        csl.highest((E[r * (r + y)] - E[r] ** 2).by(D["group"])),
        cp.maximum(
            *(variance(half) + Y[GROUP == group] @ half / half.size for group, half in enumerate(halves))
        ),
    ),
    "log mean exp": (log(E[exp(-r)]), cp.log_sum_exp(-u) - np.log(ROWS)),
    "log of exponentials": (
        log(exp(w[3]) + 2 * exp(-w[0]) + 1),
        cp.log_sum_exp(cp.hstack([v[3], np.log(2) - v[0], 0])),
    ),
    "logsumexp": (csl.logsumexp(3 * w), cp.log_sum_exp(3 * v)),
    "w @ w": (0.5 * w @ w, cp.sum_squares(v) / 2),
    "w @ (S @ w)": (w @ (matrix @ w), cp.quad_form(v, S)),
    "volatility": (sqrt(w.T @ matrix @ w), cp.norm(np.linalg.cholesky(S).T @ v)),
    "quad_form": (csl.quad_form(w - csl.constant(SHARES), S), cp.quad_form(v - SHARES, S)),
    "cross terms": (
        csl.sum_squares(w) + w[0] * w[1] - 1.5 * w[2] * w[3] + w[0],
        cp.quad_form(v, np.array([[1, 0.5, 0, 0], [0.5, 1, 0, 0], [0, 0, 1, -0.75], [0, 0, -0.75, 1]]))
        + v[0],
    ),
    "mean of a product": (E[r * (r - y)], (cp.sum_squares(u) - Y @ u) / ROWS),
    "w log w": (csl.sum(w * log(w)), -cp.sum(cp.entr(v))),
    "relative entropy": (w @ log(w / csl.constant(SHARES)), cp.sum(cp.rel_entr(v, SHARES))),
    "binary entropy": (csl.sum(csl.xlogx(w) + (1 - w) * log(1 - w)), -cp.sum(cp.entr(v) + cp.entr(1 - v))),
    "1 / w": (csl.sum(1 / w), cp.sum(cp.inv_pos(v))),
    "1 / (w - 2)": (-csl.sum(1 / (w - 2)), cp.sum(cp.inv_pos(2 - v))),
    "w ** 3": (csl.sum(w**3), cp.sum(v**3)),
    "y / exp(s)": (E[y / exp(r) + 2 * r], (Y @ cp.exp(-u) + 2 * cp.sum(u)) / ROWS),
    "3-norm": (csl.norm(w, 3), cp.pnorm(v, 3)),
    "1.5-norm by hand": (E[abs(r) ** 1.5] ** (1 / 1.5), cp.pnorm(u, 1.5) / ROWS ** (1 / 1.5)),
    "geometric_mean": (-csl.geometric_mean(w, [4, 3, 2, 1]), -cp.geo_mean(v, [4, 3, 2, 1])),
    "Cobb-Douglas": (-2 * w[0] ** 0.3 * sqrt(w[1] * w[2]) ** 0.5, -2 * cp.geo_mean(v[:3], [6, 5, 5]) ** 0.8),
    "largest less smallest": (csl.maximum(w) - 2 * csl.minimum(w[[0, 2]]), cp.max(v) - 2 * cp.min(v[[0, 2]])),
    "tweedie": (
        E[csl.tweedie_loss(r, y, 1.5)],
        (4 * Y @ cp.exp(-u / 2) + 4 * cp.sum(cp.exp(u / 2))) / ROWS - 8 * np.mean(Y**0.5),
    ),
    "multilabel": (
        E[csl.cross_entropy(D["r"] * w, D["r"] > 1, multilabel=True)] + 2 * w[3],
        cp.sum(cp.logistic(cp.multiply(np.where(R > 1, -R, R), v[None]))) / ROWS + 2 * v[3],
    ),
}


def limits(x, mean, total):
    """The constraints on a portfolio, in either language. Without `mean`, its return is free."""
    found = {"budget": total == 1, "floor": x >= 0.02, "cap": x <= 0.9}
    return found if mean is None else found | {"return": mean >= 0.65}


def raw_optimum(objective, constraints):
    """Raw CVXPY's value, and its multipliers by name."""
    problem = cp.Problem(objective, list(constraints.values()))
    with warnings.catch_warnings(action="ignore"):  # it aims past what it can always reach
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value, {name: each.dual_value for name, each in constraints.items()}

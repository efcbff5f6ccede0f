"""Quadratic forms, and the test of whether a matrix makes one convex."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, flat, namespace
from .base import Atom, ShapeError
from .facts import ANYTHING, Curvature, Facts, Interval, Shape
from .vectors import each_row

#: Of the norm of a matrix with 1 on its diagonal. A singular covariance matrix gets eigenvalues down to about minus
#: one epsilon from rounding alone, and nothing lower passes.
_ROUNDING = 4 * np.finfo(float).eps
#: What cancellation leaves of a diagonal entry must be 0 or this many errors, or the sign is too close to call.
_CLEAR = 1e6


def definiteness(matrix: Array, gross: Array | None = None, terms: int = 1) -> int:
    """1 if the symmetric part is positive semidefinite, -1 if it is negative semidefinite, and otherwise 0.

    Each row and column is first scaled by its diagonal entry, so the answer does not depend on the variables' units.
    For a computed matrix, `gross` is what the diagonal would be if none of its `terms` cancelled, which sets its error.
    """
    symmetric = (matrix + matrix.T) / 2
    gross = np.abs(symmetric.diagonal()) if gross is None else gross
    if symmetric[gross == 0].any() or not np.isfinite(symmetric).all():
        return 0
    roots = np.sqrt(gross[gross > 0])
    scaled = symmetric[np.ix_(gross > 0, gross > 0)] / roots / roots[:, None]
    error = _ROUNDING * math.sqrt(terms) * np.abs(scaled).sum(1).max(initial=1)
    left = np.abs(scaled.diagonal())
    if ((error < left) & (left < _CLEAR * error)).any():
        return 0
    sign = -1 if scaled.trace() < 0 else 1
    try:
        np.linalg.cholesky(sign * scaled + error * np.eye(len(roots)))
    except np.linalg.LinAlgError:
        return 0
    return sign


def factor(matrix: Array) -> Array:
    """Find F with `F.T @ F` equal to the symmetric part of a positive semidefinite matrix."""
    roots = np.sqrt(matrix.diagonal())
    units = np.where(roots > 0, roots, 1)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / units / units[:, None])
    kept = values >= _ROUNDING * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * roots


def cvxpy_quadratic(cp: Any, x: Any, matrix: Array, sign: int) -> Any:
    """Write the form of a semidefinite matrix in each row of `x`."""
    if x.shape[0] > 1:
        return sign * cp.sum(cp.square(x @ factor(sign * matrix).T), axis=1, keepdims=True)
    # CVXPY can hand this to the solver as it is, with no factorisation.
    size = np.abs(matrix).max() or 1
    symmetric = cp.psd_wrap(sign * (matrix + matrix.T) / (2 * size))
    return sign * size * each_row(cp, lambda row: cp.quad_form(row, symmetric), x)


@dataclass(frozen=True)
class QuadForm(Atom):
    """`x @ matrix @ x`, where the matrix is a constant whose `definiteness` is `sign`."""

    sign: int
    name, elementwise, distance, degree = "quad_form", False, True, 3
    advice = "is not convex: it needs an affine argument and a positive semidefinite matrix"

    def check(self, shapes: Sequence[Shape]) -> None:
        vector, matrix = shapes
        if len(vector) > 1 or math.prod(matrix) != math.prod(vector) ** 2:
            raise ShapeError("it takes a vector, and a matrix with a row and a column for each entry")

    def value(self, x: Array, matrix: Array) -> Array:
        x = flat(x)
        form = ((x @ matrix.reshape(x.shape[1], -1)) * x).sum(1)
        # Rounding must not give a root something negative.
        return self.sign * namespace(x).clip(self.sign * form, 0, None) if self.sign else form

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.of(convex=self.sign > 0, concave=self.sign < 0)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cvxpy_quadratic(cp, args[0], args[1][0].reshape(facts[0].size, -1), self.sign)

    def range(self, facts: Sequence[Facts]) -> Interval:
        x, matrix = facts
        terms = (x.range * x.range * matrix.range).scaled(matrix.size)
        return terms & (Interval(0, math.inf).scaled(self.sign) if self.sign else ANYTHING)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        x, matrix = facts
        return (x.range * matrix.range).size * 2 * x.size**1.5, math.inf

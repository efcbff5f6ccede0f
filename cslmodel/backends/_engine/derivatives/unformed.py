"""Gram matrices of wide sparse data, which are never formed: they would be far larger than the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from cslmodel._data.features.design import as_slice

from ..arrays import Array, Indices, Matrix

Map: TypeAlias = Callable[[Array], Array]

#: Conjugate gradients stop at this residual, relative to the start. A proof needs all that rounding allows. A step
#: gains little from more than a few digits, since its Hessian is that of the last point.
_EXACT, _ROUGH = 1e-11, 1e-2
_DRIFT = 100
#: Either is enough for a condition number of about 1e4, once the columns are scaled.
_MOST_EXACT, _MOST_ROUGH = 2000, 300


@dataclass(frozen=True, eq=False)
class Product:
    """The matrix `left.T @ middle @ right` of three sparse ones."""

    left: Matrix
    middle: Matrix
    right: Matrix

    @property
    def T(self) -> "Product":
        return Product(self.right, self.middle.T, self.left)

    def formed(self) -> Matrix:
        return self.left.T @ (self.middle @ self.right)


@dataclass(frozen=True, eq=False)
class Unformed:
    """A symmetric matrix: a sparse part, plus products that each lie at the crossing of some rows and columns."""

    explicit: Matrix
    products: Sequence[tuple[Indices, Indices, Product]]

    def diagonal(self) -> Array:
        return self.explicit.diagonal() + self.pinched.diagonal()

    @cached_property
    def pinched(self) -> Matrix:
        """The entries of the products that pair a column with itself, for one score or for two."""
        total = sparse.csr_array(self.explicit.shape)
        for rows, columns, each in self.products:
            if each.left is each.right:
                entries = each.left.multiply(each.middle @ each.right).sum(axis=0)
                total += sparse.csr_array((entries, (rows, columns)), total.shape)
        return total

    @property
    def narrow(self) -> Indices:
        """The variables that no product touches, such as intercepts, among which the matrix is explicit."""
        is_wide = np.zeros(self.explicit.shape[0], bool)
        for rows, _, _ in self.products:
            is_wide[rows] = True
        return np.flatnonzero(~is_wide)

    def solver(self, damping: Array, roughly: Map, *, exact: bool) -> Map:
        """Solve with the matrix plus a diagonal, given a rough inverse. Where `exact` cannot be met, give NaN."""
        parts = [
            (as_slice(rows), as_slice(columns), each.left.T, each.middle, each.right)
            for rows, columns, each in self.products
        ]

        def times(vector: Array) -> Array:
            total = self.explicit @ vector + damping * vector
            for rows, columns, transposed, middle, right in parts:
                total[rows] += transposed @ (middle @ (right @ vector[columns]))
            return total

        return lambda rows: np.array(
            [_conjugate_gradients(times, row, roughly, exact=exact) for row in rows]
        ).reshape(rows.shape)


def _conjugate_gradients(times: Map, target: Array, roughly: Map, *, exact: bool) -> Array:
    """Solve a linear system. Unlike SciPy's method, this stops at negative curvature and is free of units."""
    found, residual = np.zeros_like(target), target.copy()
    direction = roughly(residual)
    size = float(residual @ direction)
    enough = size * (_EXACT if exact else _ROUGH) ** 2
    for _ in range(_MOST_EXACT if exact else _MOST_ROUGH):
        if size <= enough:
            # The residual is only ever updated, and in a badly conditioned system it drifts from the true one.
            if exact and not (left := target - times(found)) @ roughly(left) <= _DRIFT**2 * enough:
                break
            return found
        image = times(direction)
        if not (curvature := float(direction @ image)) > 0:
            break
        found += size / curvature * direction
        residual -= size / curvature * image
        scaled = roughly(residual)
        size, before = float(residual @ scaled), size
        direction = scaled + size / before * direction
    if exact:
        return np.full_like(target, np.nan)
    return found if found.any() else roughly(target)

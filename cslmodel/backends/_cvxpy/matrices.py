"""Sums and broadcasts of CVXPY matrices."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

Expression = Any  # a CVXPY expression, or a NumPy array where it is constant


def total(parts: Sequence[Expression]) -> Expression:
    """A sum in one step; `+` would copy the list of terms each time."""
    terms = [cp.Constant(x) if isinstance(x, np.ndarray) else x for x in parts]
    return terms[0] if len(terms) == 1 else AddExpression(terms)


def spread_out(x: Expression, shape: tuple[int, ...]) -> Expression:
    """Broadcast by products with ones, which keep the curvature and the sign."""
    if isinstance(x, np.ndarray):
        return np.broadcast_to(x, shape)
    if x.shape[1] != shape[1]:
        x = x @ np.ones((1, shape[1]))
    return x if x.shape[0] == shape[0] else np.ones((shape[0], 1)) @ x

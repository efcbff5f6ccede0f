"""The shortest step that meets linear constraints."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from cslmodel._atoms.arrays import Array

_RIDGE = 1e-4  # on the multipliers of rows of norm 1; it keeps them finite where rows conflict
_ENTERING, _ROUNDS = 64, 50  # rows that join the working set at once, since a spread has thousands; how often


def shortest_step(slopes: Array, excess: Array, equality: NDArray[np.bool_]) -> Array:
    """Find the z of least norm with `excess + slopes @ z <= 0`, and `== 0` where `equality` is set.

    Where rows conflict, z comes closest in squared distance. The dual problem is non-negative least squares.

    >>> shortest_step(np.array([[1.0, 1.0], [1.0, 0.0]]), np.array([2.0, -5.0]), np.zeros(2, bool)).round(6)
    array([-1., -1.])
    """
    slopes, excess = np.vstack([slopes, -slopes[equality]]), np.concatenate([excess, -excess[equality]])
    movable = (norms := np.linalg.norm(slopes, axis=1)) > 0
    slopes, excess = slopes[movable] / norms[movable, None], excess[movable] / norms[movable]
    z, working = np.zeros(slopes.shape[1]), np.zeros(0, dtype=np.intp)
    for _ in range(_ROUNDS):
        violation = excess + slopes @ z
        violation[working] = 0
        if not (count := np.count_nonzero(violation > _RIDGE**2 * excess.max(initial=0))):
            break
        working = np.concatenate([working, np.argsort(-violation)[: min(count, _ENTERING)]])
        matrix = np.vstack([slopes[working].T, _RIDGE * np.eye(len(working))])
        target = np.concatenate([np.zeros_like(z), excess[working] / _RIDGE])
        multipliers = nnls(matrix, target, maxiter=100 * len(working))[0]
        z, working = -multipliers @ slopes[working], working[multipliers > 0]
    return z

"""The shortest step that meets linear constraints."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_SOFTNESS = 1e-8


def shortest_step(slopes: Array, excess: Array, equality: NDArray[np.bool_]) -> Array:
    """The z of least norm with `excess + slopes @ z <= 0`, and `== 0` where `equality` is set.

    Where rows conflict, it is the z that comes closest in squared distance, so there is always an answer.
    Newton's method minimises softness |z|^2 + |violation|^2, which is piecewise quadratic.

    >>> shortest_step(np.array([[1.0, 1.0], [1.0, 0.0]]), np.array([2.0, -5.0]), np.zeros(2, bool)).round(6)
    array([-1., -1.])
    """
    norms = np.linalg.norm(slopes, axis=1)
    movable = norms > 0
    slopes, excess = slopes[movable] / norms[movable, None], excess[movable] / norms[movable]
    equality = equality[movable]

    def violation(z: Array) -> Array:
        residual = excess + slopes @ z
        return np.where(equality, residual, np.maximum(residual, 0))

    z = np.zeros(slopes.shape[1])
    # A soft problem is easy and nearly picks the active rows of the next, where Newton alone would zigzag.
    for softness in (1e-2, 1e-5, _SOFTNESS):
        for _ in range(30):
            residual = violation(z)
            active = slopes[equality | (residual > 0)]
            gradient = softness * z + slopes.T @ residual
            direction = np.linalg.solve(active.T @ active + softness * np.eye(len(z)), -gradient)
            cost, descent = softness * z @ z + residual @ residual, gradient @ direction
            if -descent <= 1e-12 * cost:
                break
            for length in 0.5 ** np.arange(30):
                trial = z + length * direction
                if (
                    softness * trial @ trial + np.square(violation(trial)).sum()
                    <= cost + 0.1 * length * descent
                ):
                    break
            z = trial
    return z

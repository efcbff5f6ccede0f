"""Array types, and the few operations that treat dense and sparse matrices alike."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Values: TypeAlias = Any  # one float for all rows, or an `Array` with one for each
Matrix: TypeAlias = Any  # a two-dimensional `Array`, or a SciPy sparse array

# Below this many cells a dense product takes less time than SciPy's dispatch of a sparse one.
_SMALL = 30_000


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def compact(matrix: Matrix) -> Matrix:
    """The matrix in whichever storage multiplies faster."""
    return dense(matrix) if matrix.shape[0] * matrix.shape[1] <= _SMALL else sparse.csr_array(matrix)


def times(a: Values, b: Values) -> Values:
    """`a * b`, without a pass over the rows where a factor is the number 1."""
    if isinstance(a, float) and a == 1.0:
        return b
    if isinstance(b, float) and b == 1.0:
        return a
    return a * b


def accumulate(totals: dict[Any, Values], key: object, amount: Values) -> None:
    """Add to an entry, never in place: the first amount may be shared with its source."""
    totals[key] = totals[key] + amount if key in totals else amount


def root_mean_square(values: Values) -> float:
    flat = np.ravel(values)
    return float(np.sqrt(flat @ flat / flat.size))

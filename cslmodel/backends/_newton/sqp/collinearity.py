"""Finding a direction in which columns almost cancel, though not to within the rounding of each row."""

import numpy as np

from cslmodel.backends._engine.arrays import Array
from cslmodel.backends._engine.derivatives.design_products import Columns

from .metric import Hessian, factorise, sum_blocks

#: Of the Gram matrix's diagonal. With `_ROUNDS`, it clears singular values down to about 1e-6 of the columns' size.
_DAMPING = 2e-14
_ROUNDS = 10
#: The vector has vanished once under this share of its start.
_VANISHED = 1e-8
_ROUNDING = 4 * np.finfo(float).eps


def faint_direction(columns: Columns) -> Array | None:
    """Weights that the Gram matrix cannot tell from 0 and that give scores of about 1; None if there are none.

    A random vector is stripped of all that the Gram matrix resolves. If the rest moves any row, it is the answer.
    It is NaN where the Gram matrix is too wide to factorise, and iterating does not settle the question.
    """
    is_sparse = len(columns.many_levels) > columns.width / 2
    blocks = columns.gram(columns, np.ones(columns.length), slice(None))
    gram = sum_blocks(blocks, columns.width, as_sparse=is_sparse)
    solve = factorise(
        Hessian(gram), np.where(gram.diagonal() > 0, _DAMPING * gram.diagonal(), 1.0), convex=True, exact=True
    )
    # Levels start small, so that their exact collinearity does not drown a faint one among the numbers.
    sizes = columns.ordinary_sizes * np.where(columns.is_measured, 1, 100)
    direction = np.random.default_rng(0).normal(size=columns.width) / sizes
    moves = columns.product(direction)
    for _ in range(_ROUNDS):
        direction = direction - solve(columns.weighted_sums(moves[None]))[0]
        moves, left = columns.product(direction), np.abs(direction * columns.ordinary_sizes).max()
        if np.isnan(left):
            return direction
        if left < _VANISHED or np.all(np.abs(moves) <= _ROUNDING * (columns.gross_product(direction) + left)):
            return None
    return direction / np.median(np.abs(moves[moves != 0]))

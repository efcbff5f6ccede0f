"""A linear model's weights, moved from one encoder of some columns to another that has seen more rows."""

import numpy as np

from cslmodel._data import Encoder, Table
from cslmodel._data.arrays import chunks
from cslmodel._errors import DataError

from .._intervals.gaffke import Floats

#: The two models must give each row's score to this share of the largest. Unscaled numbers round by nearly that.
_AGREEMENT = 1e-6
#: A column's 0/1 features sum to 1, which leaves their covariance an eigenvalue that is 0 but for rounding.
_DEPENDENT = 1e-11


def in_encoding(
    weights: Floats, intercept: Floats, source: Encoder, target: Encoder, table: Table
) -> tuple[Floats, Floats]:
    """Find weights and an intercept that give the same scores. `target` was fitted on the table.

    Each column is matched on its own, so the scores agree on any combination of the table's levels and on any numbers.
    Of the weights that would do, these have the least norm.
    """
    old, new = source.encode(table), target.encode(table)
    matrix, found, shift = new.sparse().tocsc(), np.zeros((target.width, len(weights))), intercept.copy()
    for column in (name for name in source.columns if name in target.columns):
        own = np.zeros_like(weights.T)
        for _, place in source.reading(column):
            own[place] = weights.T[place]
        positions = np.r_[tuple(place for _, place in target.reading(column))]
        block, part = matrix[:, positions].tocsr(), old @ own
        centre = np.ravel(block.mean(axis=0))
        both = np.zeros((len(positions), len(positions) + len(weights)))
        for rows in chunks(len(table), len(positions)):
            centred = block[rows].toarray() - centre  # first, since a mean may dwarf the deviation
            both += centred.T @ np.hstack([centred, part[rows] - part[0]])
        covariance, moments = np.hsplit(both, [len(positions)])
        found[positions] = np.linalg.lstsq(covariance, moments, rcond=_DEPENDENT)[0]
        shift += part.mean(axis=0) - centre @ found[positions]
    scores = old @ weights.T + intercept
    if not np.abs(new @ found + shift - scores).max() <= _AGREEMENT * np.abs(scores).max():
        raise DataError("the model of half of the rows has no equal in the encoding of all of them.")
    return found.T, shift

"""Array functions that take NumPy arrays and torch tensors alike, so that an atom's value is written once.

Axis 0 is always the hidden one: rows, groups, or length 1 for a value that all rows share.
"""

import sys
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a torch tensor


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def aligned(*arrays: Array) -> list[Array]:
    """Give scalars trailing axes, so that they broadcast within a row and never across rows."""
    ndim = max(x.ndim for x in arrays)
    return [x if x.ndim == ndim else x.reshape(x.shape + (1,) * (ndim - x.ndim)) for x in arrays]


def squeezed(x: Array) -> Array:
    """One entry per row is a scalar."""
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x


def flat(x: Array) -> Array:
    return x.reshape(x.shape[0], -1)


def indicator(condition: Array, like: Array) -> Array:
    return condition.astype(np.float64) if namespace(like) is np else condition.to(like.dtype)


def picked(x: Array, label: Array) -> Array:
    """The entry along the last axis at each label. A label that is negative or NaN picks the first."""
    xp = namespace(x)
    places = xp.where(label > 0, label, 0).reshape(len(label), *x.shape[1:-1], 1)
    if xp is np:
        return np.take_along_axis(x, places.astype(np.intp), -1)[..., 0]
    rows = max(len(x), len(places))
    return x.expand(rows, *x.shape[1:]).gather(-1, places.long().expand(rows, *places.shape[1:]))[..., 0]


def one_hot(label: Array, like: Array) -> Array:
    """A row of the identity for each label, as wide as `like`."""
    xp = namespace(like)
    return indicator(label[:, None] == xp.arange(like.shape[1], device=like.device), like)


def sigmoid(x: Array) -> Array:
    if namespace(x) is not np:
        return x.sigmoid()
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1.0, small) / (1 + small)


def softplus(x: Array) -> Array:
    if namespace(x) is not np:
        return -namespace(x).nn.functional.logsigmoid(-x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log_softmax(x: Array) -> Array:
    if namespace(x) is not np:
        return x.log_softmax(-1)
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softmax(x: Array) -> Array:
    return namespace(x).exp(log_softmax(x))


def mirrored(x: Array, most: float | None = None) -> Array:
    """Read a tensor's negative entries as their sizes, up to `most`, with the gradient left as it is.

    A gradient step may leave the domain of a function that is steep near 0, and is then pushed back and does not end
    in NaN. NumPy's values are those that are judged, so they stay as they are.
    """
    if namespace(x) is np or not x.requires_grad:
        return x
    return x + ((-x).clamp(0, most) - x.clamp(max=0)).detach()


def unless_nan(result: Array, *sources: Array) -> Array:
    """Carry NaN through a comparison, which would otherwise count a broken score as a decision."""
    xp = namespace(result)
    for source in sources:
        result = xp.where(xp.isnan(source), xp.nan, result)
    return result

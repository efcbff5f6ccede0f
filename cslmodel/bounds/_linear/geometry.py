"""The coordinates in which the shipped score is compared with the anchor's. Only the first half decides them.

A score is a linear function of some numbers of its row: the models' inputs, a constant for each, and any offset. The
coordinates are those of the space that the first half's rows span, in which a weighted second moment is the identity.
That space and that moment are the same however the inputs were scaled, centred or filled in. So they can be computed
from the shipped encoding, although all the rows fitted it. A row outside the space, as one with a level that the first
half lacks, is *novel*.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cslmodel._errors import DataError
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.values import floats, static_inputs
from cslmodel._language import ops
from cslmodel._language.nodes import Node

from .._intervals.gaffke import Floats
from .scores import leaves

#: The work grows as the square of the numbers in a row. With more than these, few tables would give a useful bound.
MOST_INPUTS = 2000
_CHUNK_ROWS = 4096
#: A direction with a smaller singular value, against the largest, is rounding. So is this much of a row outside the
#: space, times a hundred.
_NEGLIGIBLE = 1e-10
#: The coordinates must give each score to this share of the largest.
_AGREEMENT = 1e-7


@dataclass(frozen=True)
class Geometry:
    """Two scores as weights in coordinates where M is the identity, and each row of the second half in them."""

    shipped: Floats
    anchor: Floats
    radii: Floats
    is_novel: np.ndarray

    @staticmethod
    def of(binding: Binding, score: Node, both: Floats, weights: Floats) -> "Geometry":
        """`both` has the shipped and the anchor's score of every row. `weights` are those of the first half in M."""
        first, roots = len(weights), np.sqrt(weights / len(weights))[:, None]
        triangle = np.empty((0, 0))
        for rows in _chunks(0, first):
            block = roots[rows] * np.hstack([_inputs(binding, score, rows), both[rows]])
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]) if rows.start else block, "r"))
        sizes = np.linalg.norm(triangle[:, :-2], axis=0)
        sizes[sizes == 0] = math.sqrt(weights.mean())
        left, singular, right = np.linalg.svd(triangle[:, :-2] / sizes)
        rank = int(np.sum(singular > _NEGLIGIBLE * singular[0]))
        found = left[:, :rank].T @ triangle[:, -2:]
        radii, is_novel = [], []
        for rows in _chunks(first, len(both)):
            turned = _inputs(binding, score, rows) / sizes @ right.T
            outside, whole = np.linalg.norm(turned[:, rank:], axis=1), np.linalg.norm(turned, axis=1)
            inside = turned[:, :rank] / singular[:rank]
            radii.append(np.linalg.norm(inside, axis=1))
            is_novel.append(outside > 100 * _NEGLIGIBLE * whole)
            errors = np.abs(inside @ found - both[rows])[~is_novel[-1], 0]
            if not np.all(errors <= _AGREEMENT * np.abs(both[:, 0]).max()):
                raise DataError("its inputs are too nearly collinear to express the score. Standardise them.")
        return Geometry(found[:, 0], found[:, 1], np.concatenate(radii), np.concatenate(is_novel))


def count_inputs(binding: Binding, score: Node) -> int:
    """Count the parameters that a score reads."""
    sizes = {}
    for leaf in leaves(score):
        inputs = math.prod(binding.shapes[leaf.args[0]]) + 1 if isinstance(leaf.op, ops.Call) else 1
        sizes[_owner(leaf)] = inputs * math.prod(binding.shapes[leaf])
    return sum(sizes.values())


def _chunks(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + _CHUNK_ROWS, stop)) for first in range(start, stop, _CHUNK_ROWS))


def _owner(leaf: Node) -> object:
    """Calls of one model share its parameters."""
    return leaf.op.model.name if isinstance(leaf.op, ops.Call) else leaf


def _inputs(binding: Binding, score: Node, rows: slice) -> Floats:
    """Give the numbers that the score is a linear function of. Each leaf's multiple is read off by setting it to 1."""
    ends, length = leaves(score), rows.stop - rows.start
    fixed = static_inputs([score], ends)
    known = dict(zip(fixed, binding.inputs(fixed, rows), strict=True))
    known |= {leaf: np.zeros((1, *binding.shapes[leaf])) for leaf in ends}
    scope = binding.scope(None, binding.parameters, np.random.default_rng(0))

    def run(changes: dict[Node, Floats]) -> Floats:
        return np.broadcast_to(floats(scope.run([score], known | changes)[0]), length)[:, None]

    offset = run({})
    blocks: dict[tuple[object, int], Floats] = {}
    for leaf in ends:
        inputs = np.ones((length, 1))
        if isinstance(leaf.op, ops.Call):
            inputs = np.hstack([inputs, floats(binding.inputs(leaf.args, rows)[0]).reshape(length, -1)])
        for entry, unit in enumerate(np.eye(known[leaf].size)):
            part = (run({leaf: unit.reshape(known[leaf].shape)}) - offset) * inputs
            blocks[_owner(leaf), entry] = blocks.get((_owner(leaf), entry), 0) + part
    return np.hstack([offset, *blocks.values()])

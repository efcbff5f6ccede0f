"""Passes of users' modules over a table, which can cost as much as an epoch: which to keep, and who makes them."""

import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cslmodel._atoms import Shape
from cslmodel._atoms.arrays import Array
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node
from cslmodel._models.parameters import Parameters
from cslmodel._models.protocol import Fitted

Rows = slice | Array
#: Numbers in a row of the widest usual embedding. More, or a second axis, is a vocabulary or an image.
_WIDEST_VECTOR = 2048
#: The most numbers that are kept of one row's value, and in all.
KEPT_WIDTH, KEPT_CELLS = 64, 1 << 24


def is_bulky(shape: Shape) -> bool:
    """Whether a module's output is too large to hold for every row, or to move from its device."""
    return len(shape) > 1 or math.prod(shape) > _WIDEST_VECTOR


def calls_module(node: Node) -> bool:
    return isinstance(node.op, ops.Call) and node.op.model.user_code and node.op.model.differentiable


def _alone(value: Any) -> list[Any]:
    return [value]


@dataclass(frozen=True)
class Team:
    """The processes that make every pass together, and the loader workers of each."""

    rank: int = 0
    size: int = 1
    #: It gives each process the values of all, in order.
    gather: Callable[[Any], list[Any]] = _alone
    workers: int = 0

    def joined(self, work: Callable[[], list[Any]]) -> list[Any]:
        """The lists of all processes. If one raises, all do, or the others would wait for ever."""
        if self.size == 1:
            return work()
        found: list[Any] | Exception
        try:
            found = work()
        except Exception as error:
            found = error
        lists = self.gather(found)
        if failure := next((each for each in lists if isinstance(each, Exception)), None):
            raise failure
        return [item for each in lists for item in each]


class Kept:
    """The values of some nodes in every row, at the latest settings of the parameters that they read."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Array] = {}

    def find(self, nodes: Sequence[Node], parameters: Parameters) -> dict[Node, Array]:
        found = {each: self._values.get(_key(each, parameters)) for each in nodes}
        return {each: values for each, values in found.items() if values is not None}

    def add(self, node: Node, parameters: Parameters, values: Array) -> None:
        self._values[_key(node, parameters)] = values
        while sum(each.size for each in self._values.values()) > KEPT_CELLS:
            del self._values[next(iter(self._values))]


def _key(node: Node, parameters: Parameters) -> Hashable:
    values = (parameters[each.name] for each in owners([node]) if each.trainable or each.differentiable)
    return node, *(
        each.identity if isinstance(each, Fitted) else hashlib.sha256(np.asarray(each).tobytes()).digest()
        for each in values
    )


def assembled(pieces: Sequence[tuple[Rows, Array]]) -> Array:
    """One array from pieces that cover a table in any order; an array of arrays if their rows differ in shape."""
    if all(isinstance(rows, slice) for rows, _ in pieces):
        return np.concatenate([values for _, values in sorted(pieces, key=lambda each: each[0].start)])
    order = np.argsort(np.concatenate([rows for rows, _ in pieces]))
    if len({values.shape[1:] for _, values in pieces}) == 1:
        return np.concatenate([values for _, values in pieces])[order]
    return np.fromiter((np.atleast_1d(row) for _, values in pieces for row in values), object)[order]

"""Pickling a record that holds many nodes of one graph.

A node pickles its whole subgraph, so a thousand constraints on one large expression would each repeat it. Here the
graph is written once, and the record refers to positions in it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from cslmodel._compiler.trained import Trained
from cslmodel._evaluation.binding import Memory
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import Flat, Node, flatten, unflatten


@dataclass(frozen=True)
class _Position:
    index: int


@dataclass(frozen=True, eq=False)
class _Parts:
    """A dataclass taken apart."""

    kind: type
    values: Mapping[str, Any]


def packed(record: Any) -> tuple[Any, Flat, list[int]]:
    roots: dict[Node, _Position] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, Node):
            return roots.setdefault(value, _Position(len(roots)))
        if is_dataclass(value) and (
            value is record or isinstance(value, Trained | Memory | Statement | Comparison)
        ):
            return _Parts(
                type(value), {field.name: pack(getattr(value, field.name)) for field in fields(value)}
            )
        return _through(value, pack)

    return pack(record), *flatten(list(roots))


def unpacked(parts: Any, flat: Flat, roots: list[int]) -> Any:
    nodes = unflatten(flat)

    def unpack(value: Any) -> Any:
        if isinstance(value, _Position):
            return nodes[roots[value.index]]
        if isinstance(value, _Parts):
            return value.kind(**unpack(value.values))
        return _through(value, unpack)

    return unpack(parts)


def _through(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {change(key): change(item) for key, item in value.items()}
    return tuple(map(change, value)) if type(value) is tuple else value

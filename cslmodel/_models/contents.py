"""A digest of what an object holds, which a copy, a pickle and another process all share.

The digest of a pickle would not do: it depends on which equal parts are one object, and on the padding in records.
"""

import hashlib
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

#: Fields that say when and by what an estimator was fitted, and not what it computes.
_INCIDENTAL = ("_sklearn_version", "cv_results_", "refit_time_")


def content_digest(value: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    if isinstance(value, str | bytes | bytearray | int | float | complex | np.generic | np.dtype | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OVT":
        yield f"{value.dtype.name} {value.shape}".encode()
        yield value.tobytes()
    elif id(value) not in within:
        yield type(value).__name__.encode()
        for member in _members(value):
            yield from _parts(member, (*within, id(value)))


def _members(value: Any) -> list[Any]:
    match value:
        case type() | types.ModuleType() | np.ufunc():
            return [value.__name__]
        case np.ndarray():
            return [value[name] for name in value.dtype.names] if value.dtype.names else [value.tolist()]
        case Mapping():
            return [[key, value[key]] for key in sorted(value, key=repr) if key not in _INCIDENTAL]
        case set() | frozenset():
            return sorted(value, key=repr)
        case list() | tuple():
            return list(value)
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.FunctionType():
            return [value.__code__, value.__defaults__, value.__kwdefaults__, _surroundings(value)]
    try:
        if hasattr(value, "__array__"):
            return [np.asarray(value), list(getattr(value, "index", ()))]
        reduced = value.__reduce_ex__(4)
    except Exception:  # a handle or a connection, of which only the type is known
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(each) if isinstance(each, Iterator) else each for each in reduced[1:]]


def _surroundings(function: types.FunctionType) -> list[Any]:
    """The values that a function reads from outside. Another module's functions go by their names."""
    names = [name for name in function.__code__.co_names if name in function.__globals__]
    found = [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *map(function.__globals__.get, names),
    ]
    return [
        each.__qualname__
        if isinstance(each, types.FunctionType) and each.__module__ != function.__module__
        else each
        for each in found
    ]

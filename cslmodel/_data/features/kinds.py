"""How one source column is encoded, and how that is written to and read from JSON."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cslmodel._errors import DataError

from ..columns import Level, Name


@dataclass(frozen=True)
class Scaled:
    """A number, boolean or flattened array, encoded as `(value - mean) / scale`. The scale may be infinite."""

    column: Name
    shape: tuple[int, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    boolean: bool = False

    @property
    def width(self) -> int:
        return len(self.mean)

    def names(self) -> list[str]:
        if not self.shape:
            return [str(self.column)]
        return [f"{self.column}[{', '.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    def to_json(self) -> dict[str, Any]:
        return {
            "column": self.column,
            "kind": "boolean" if self.boolean else "number",
            "shape": list(self.shape),
            "mean": list(self.mean),
            "scale": [None if math.isinf(scale) else scale for scale in self.scale],
        }


@dataclass(frozen=True)
class OneHot:
    """A label, encoded as one 0/1 column for each level seen in training."""

    column: Name
    levels: tuple[Level, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def names(self) -> list[str]:
        return [f"{self.column}={level}" for level in self.levels]

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "kind": "levels", "levels": list(self.levels)}


Feature: TypeAlias = Scaled | OneHot
_FIELDS = {"levels": ("levels",), **dict.fromkeys(("number", "boolean"), ("shape", "mean", "scale"))}


def feature_from_json(saved: Any) -> Feature:
    """Rebuild a feature from a file that may be damaged."""
    expect(
        isinstance(saved, dict) and type(saved.get("column")) in (str, int), "encoder", "a column has no name"
    )
    name, kind = saved["column"], saved.get("kind")
    expect(isinstance(kind, str) and kind in _FIELDS, "encoder", f"column {name!r} is of an unknown kind")
    # A later release may add a field that changes the encoding, so to skip one would be to misread.
    expect(
        saved.keys() <= {"column", "kind", *_FIELDS[kind]}, "encoder", f"column {name!r} has an unknown field"
    )
    if kind == "levels":
        levels = saved.get("levels")
        sound = is_list_of(levels, str) or is_list_of(levels, bool) or _are_finite(levels)
        expect(sound and 0 < len(set(levels)) == len(levels), "encoder", f"column {name!r} has bad levels")
        return OneHot(name, tuple(levels))
    shape, mean, scale = saved.get("shape"), saved.get("mean"), saved.get("scale")
    sound = is_list_of(shape, int) and len(shape) < 32 and all(0 < size < 2**31 for size in shape)
    expect(sound, "encoder", f"column {name!r} has a bad shape")
    given = [1 if each is None else each for each in scale] if isinstance(scale, list) else []
    sound = _are_finite(mean) and _are_finite(given) and len(mean) == len(given) == math.prod(shape)
    expect(sound and min(given) > 0, "encoder", f"column {name!r} has a bad mean or scale")
    scale = [math.inf if each is None else each for each in scale]
    return Scaled(name, tuple(shape), tuple(map(float, mean)), tuple(map(float, scale)), kind == "boolean")


def expect(condition: bool, subject: str, fault: str) -> None:
    if not condition:
        raise DataError(f"the saved {subject} is damaged: {fault}. Save the solution again.")


def is_list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and all(type(item) in types for item in value)


def _are_finite(value: Any) -> bool:
    # Compared, not converted: JSON integers can be too large for a float.
    return is_list_of(value, int, float) and all(abs(item) <= 1.7976931348623157e308 for item in value)

"""The `monotone` argument of a model."""

import numbers
from collections.abc import Mapping
from typing import Any

from cslmodel._errors import ModelingError

from . import ops
from .operands import as_column_name


def checked_monotone(monotone: Any) -> dict[ops.Name, int]:
    """Map each column to 1 if the score must never fall as it grows, and to -1 if it must never rise."""
    if monotone is None:
        return {}
    if not isinstance(monotone, Mapping):
        raise ModelingError(
            f"monotone is a dict from column to direction, such as {{'income': +1, 'debt': -1}}, not {monotone!r}."
        )
    for column, direction in monotone.items():
        if (
            isinstance(direction, bool)
            or not isinstance(direction, numbers.Real)
            or direction not in (1, 0, -1)
        ):
            raise ModelingError(
                f"monotone gives {column!r} the direction {direction!r}. Use +1 for a score that rises with it, "
                "-1 for one that falls, and 0 for either."
            )
    return {as_column_name(column): int(direction) for column, direction in monotone.items() if direction}

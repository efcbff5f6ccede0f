"""Checks on what users pass where an expression, an event, a level or a name is expected."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cslmodel._atoms import Argmax, AsEvent, Compare, Index, Not, SameTop, Top, Where, Xor
from cslmodel._errors import ModelingError, kind_of

from . import ops
from .constraints import Constraint
from .nodes import Node, constant, node, number
from .printing.text import describe


def as_node(value: Any, *, text: bool = False) -> Node:
    """The node of an expression or of a plain number; with `text`, of a string too."""
    found = getattr(value, "_node", None)
    if isinstance(found, Node):
        if is_text(found) and not text:
            raise ModelingError(
                f"{describe(found)} is text. Compare it with == or .isin, or use .codes(levels)."
            )
        if isinstance(found.op, ops.Constant) and not np.isfinite(found.op.array).all():
            raise ModelingError(
                f"{describe(found)} has infinite entries, which can only stand for no limit, as one side of a "
                "constraint on parameters or statistics: w <= constant([1, inf]). Elsewhere use finite numbers."
            )
        return found
    if isinstance(value, str) and text:
        return node(ops.Text(str(value)))
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, numbers.Real | np.bool_):
        return constant(finite(float(value), "A number in an expression"))
    if isinstance(value, Constraint):
        raise ModelingError(f"{value} is a constraint, not a value. Pass it to Problem, in a list or a dict.")
    if isinstance(value, str):
        raise ModelingError(
            f"The text {value!r} is not a number. For the column of that name write D[{value!r}]."
        )
    if callable(value):
        raise ModelingError(f"{value!r} is not an expression. If it is a model, call it on its input: f(x).")
    raise ModelingError(
        f"An expression cannot hold {kind_of(value)}, since that would not follow the rows of another "
        "table. Put it in the table and write D[column], or wrap an array that all rows share in constant(...)."
    )


def as_limit(value: Any, direction: int) -> Node | None:
    """The node of a constant with infinite entries, which must all lie in `direction`; None for anything else."""
    found = constant(value) if isinstance(value, float) else getattr(value, "_node", None)
    if not (
        isinstance(found, Node) and isinstance(found.op, ops.Constant) and np.isinf(found.op.array).any()
    ):
        return None
    if (found.op.array == -direction * math.inf).any():
        raise ModelingError(
            f"No number meets the limit {describe(found)}. For no upper limit write inf, and for no lower one -inf."
        )
    return found


def is_text(of: Node) -> bool:
    """It is text whatever the table holds."""
    if isinstance(of.op, Where | ops.Assigned):
        return any(is_text(arg) for arg in of.args)
    return isinstance(of.op, ops.Text)


def as_event(value: Any, use: str) -> Node:
    """The node of an event. A bare column passes, and is checked to be 0 or 1 when there are data."""
    found = value if isinstance(value, Node) else getattr(value, "_node", None)
    if isinstance(found, Node) and found.event:
        return found
    if isinstance(found, Node) and _is_column(found):
        return node(AsEvent(), found)
    raise ModelingError(
        f"{use} takes events, such as score > 0 or D['sex'] == 'Female', but got "
        f"{describe(found) if isinstance(found, Node) else repr(value)}. "
        "Python binds & and | before comparisons, so bracket each one: (score > 0) & y."
    )


def _is_column(of: Node) -> bool:
    return (
        _is_column(of.args[0]) if isinstance(of.op, Index) else isinstance(of.op, ops.Column | ops.Assigned)
    )


def equal(a: Node, b: Node) -> Node:
    """The event `a == b`, in the form whose surrogate has a gradient."""
    if (b.event and not a.event) or isinstance(b.op, Argmax):
        a, b = b, a
    if isinstance(a.op, Argmax):
        return node(SameTop(), *a.args, *b.args) if isinstance(b.op, Argmax) else node(Top(), *a.args, b)
    if a.event:
        if number(b) in (0, 1):
            return a if number(b) else negation(a)
        return negation(node(Xor(), a, as_event(b, "Comparing with an event")))
    return node(Compare("=="), a, b)


def negation(event: Node) -> Node:
    return event.args[0] if isinstance(event.op, Not) else node(Not(), event)


def as_levels(values: Any, use: str) -> tuple[ops.Level, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ModelingError(f"{use} takes a list of values, but got {values!r}. Write [{values!r}].")
    levels = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
    for level in levels:
        if not isinstance(level, str | int | float) or level != level:
            raise ModelingError(
                f"{use} takes text and numbers, but got {level!r}. Give such rows a level of their own."
            )
    if not levels:
        raise ModelingError(f"{use} needs at least one value.")
    return tuple(sorted(levels, key=repr)) if isinstance(values, set | frozenset) else levels


def as_column_name(name: Any) -> ops.Name:
    op = getattr(getattr(name, "_node", None), "op", None)
    if isinstance(op, ops.Column):
        return op.name
    if isinstance(name, str):
        return str(name)
    if isinstance(name, numbers.Integral) and not isinstance(name, bool):
        return int(name)
    raise ModelingError(
        f"A column's name is text or a whole number, not {name!r}. For several columns use D.features([...])."
    )


def as_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise ModelingError(f"The name of {what} must be text, and not empty, but is {name!r}.")
    return name


def as_count(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ModelingError(f"{what} must be a whole number of at least 1, but is {value!r}.")
    return int(value)


def as_shape(shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    checked = tuple(as_count(length, "A length in a shape") for length in lengths)
    return () if checked == (1,) else checked


def as_array(value: Any, what: str, *, infinite: bool = False) -> NDArray[np.float64]:
    """Copy an array of numbers, or take them out of a `constant`."""
    op = getattr(getattr(value, "_node", None), "op", None)
    try:
        values = np.asarray(op.array if isinstance(op, ops.Constant) else value, dtype=np.float64).copy()
    except (TypeError, ValueError, RuntimeError, ModelingError) as error:
        raise ModelingError(f"{what} must be an array of numbers, which this is not: {error}") from error
    if not values.size or (np.isnan(values) if infinite else ~np.isfinite(values)).any():
        raise ModelingError(
            f"{what} needs at least one number, and no NaN{'' if infinite else ' or infinity'}."
        )
    return values


def finite(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ModelingError(f"{what} must be a finite number, but is {value!r}.")
    return float(value)

"""Reading values out of a trained model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._compiler.simplify import simplify
from cslmodel._compiler.trained import Trained
from cslmodel._errors import DataError, ModelingError
from cslmodel._evaluation.binding import Group
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.fitting import tables_for
from cslmodel._evaluation.groups import require_rows
from cslmodel._language.models import by_name
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import describe


def evaluate(trained: Trained, expression: Node, data: Any, seed: int | None) -> Any:
    by_name([expression])
    (root,) = simplify([expression])
    binding = trained.bind([root], tables_for(data, [root], every_row=root.distribution is not None))
    evaluator = Evaluator(binding, seed=seed)
    if root.distribution is not None:
        (values,) = evaluator.rows([root])
        if root in binding.varying and values.dtype == object:
            return [_typed(root, each) for each in values]
        return _typed(root, values)
    if not root.keys:
        require_rows(binding, [root])
    (values,) = evaluator.values([root])
    # A group that only training had has no value here, and nor has one with no row under the condition.
    return as_user_value(values, binding.groups.get(root))


def _typed(root: Node, values: Any) -> Any:
    if not (root.event or isinstance(root.op, atoms.Argmax)):
        return values
    if np.isnan(values).any():
        row = int(np.argwhere(np.isnan(values))[0, 0])
        raise DataError(
            f"{describe(root)} is undefined in row {row:,}, where it compares NaN. Look at that row."
        )
    return values.astype(bool if root.event else np.int64)


def as_user_value(values: Any, groups: Sequence[Group] | None) -> Any:
    """A population value without its hidden axis: a float or an array, or a dict of those by group."""
    each = [float(value) if value.ndim == 0 else np.array(value) for value in values]
    return each[0] if groups is None else dict(zip(groups, each, strict=True))


def coefficients(trained: Trained, name: str, units: str = "encoded") -> dict[str, Any]:
    """List a linear model's weights by name. Raw ones undo the encoder's scaling, and end with the intercept."""
    if units not in ("encoded", "raw"):
        raise ModelingError(f"units is 'encoded' or 'raw', not {units!r}.")
    weights, *intercept = trained.parameters[name].arrays()
    inputs = trained.memory.inputs_of(name, weights.shape[1])
    names = inputs.names
    if len(set(names)) < len(names):
        raise ModelingError(
            f"Two inputs of {name!r} have one name. Read its weights with evaluate(f.weights)."
        )
    if units == "raw":
        mean, scale = inputs.moments
        weights = np.column_stack([weights / scale, sum(intercept) - weights @ (mean / scale)])
        names.append("(intercept)" if "intercept" in names else "intercept")
    return {
        key: float(column[0]) if len(column) == 1 else column.copy()
        for key, column in zip(names, weights.T, strict=True)
    }

"""Reading values out of a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._compiler.simplify import simplify
from cslmodel._compiler.trained import Trained
from cslmodel._errors import DataError, ModelingError
from cslmodel._evaluation.binding import Group, Memory
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.fitting import tables_for
from cslmodel._evaluation.groups import require_rows
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.models import by_name
from cslmodel._language.nodes import Node, find
from cslmodel._language.printing.text import describe


def evaluate(trained: Trained, expression: Node, data: Any, seed: int | None) -> Any:
    by_name([expression])
    (root,) = simplify([expression])
    binding = trained.bind([root], tables_for(data, [root]))
    evaluator = Evaluator(binding, seed=seed)
    if root.distribution is not None:
        return _typed(root, evaluator.rows([root])[0])
    if not root.keys:
        require_rows(binding, [root])
    (values,) = evaluator.values([root])
    if not root.keys:
        return as_user_value(values, None)
    # A group that only training had has no value here, and nor has one with no row under the condition.
    return as_user_value(values, binding.groups[root])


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


def coefficients(trained: Trained, name: str) -> dict[str, Any]:
    weights = trained.parameters[name].arrays()[0]
    names = input_names(trained.statement, trained.memory, name, weights.shape[1])
    if len(set(names)) < len(names):
        raise ModelingError(
            f"Two inputs of {name!r} have one name. Read its weights with evaluate(f.weights)."
        )
    return {
        key: float(column[0]) if len(column) == 1 else column.copy()
        for key, column in zip(names, weights.T, strict=True)
    }


def input_names(statement: Statement, memory: Memory, name: str, width: int) -> list[str]:
    """A name for each number that a model takes."""
    calls = find(statement.roots, ops.Call)
    source = next(
        each.args[0] for each in calls if isinstance(each.op, ops.Call) and each.op.model.name == name
    )
    while isinstance(source.op, ops.Perturbed):
        source = source.args[0]
    parts = source.args if isinstance(source.op, atoms.Concat) else (source,)
    names = [each for part in parts for each in _names(part, memory.encoders)]
    return names if len(names) == width else [f"{describe(source, 60)}[{index}]" for index in range(width)]


def _names(part: Node, encoders: Mapping[ops.Encoding, Any]) -> Sequence[str]:
    if isinstance(part.op, ops.Features):
        return encoders[part.op.encoding].names
    return [str(part.op.name) if isinstance(part.op, ops.Column | ops.Assigned) else describe(part, 60)]

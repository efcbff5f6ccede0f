"""Almost collinear inputs, along which a slope is lost in the rounding of a gradient.

Every proof takes such a slope for 0. That is right if the direction moves no row's score by more than that row's
own rounding, as with one-hot columns beside an intercept, or if a penalty or a limit keeps the weights from going
far along it. Otherwise there is no proof. Each row is its own yardstick, so a wild row hides nothing.
"""

from collections.abc import Iterator

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import Judgement, judge, objective_size
from cslmodel._compiler.program import Program
from cslmodel._data import Design
from cslmodel._display.notes import advised
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._models.protocol import Fitted

from ._engine.derivatives.design_products import Columns
from ._engine.translate.layout import as_matrix, with_matrix
from ._interface import Outcome
from ._newton.sqp.collinearity import faint_direction

COLLINEAR = advised(
    "Some inputs are almost collinear, which hides a slope from the proof.",
    "Drop one of them, or add a ridge.",
)
#: A direction is held if moving the scores by `_NUDGE` along it costs `_FIRM` of the objective in penalties. With a
#: ridge that firm, a slope of 1 gains under 1e-6.
_NUDGE, _FIRM = 1e-4, 1e-2


def hides_a_slope(program: Program, outcome: Outcome) -> bool:
    """Whether the weights are free to move in a direction that looks flat, though it is not."""
    for (name, source), rows in _inputs(program).items():
        value, x = outcome.parameters[name], program.binding.inputs([source], rows)[0]
        biased = isinstance(value, Fitted) and len(value.arrays()) > 1
        columns = Columns.of_array(x if isinstance(x, Design) else floats(x), intercept=biased)
        if (direction := faint_direction(columns)) is None:
            continue
        if np.isnan(direction).any():
            return True
        at = judge(program, outcome.parameters)
        for moved in _nudged(value, columns, direction):
            with np.errstate(all="ignore"):
                if not _is_held(program, outcome, at, judge(program, {**outcome.parameters, name: moved})):
                    return True
    return False


def _nudged(value: Array | Fitted, columns: Columns, direction: Array) -> Iterator[Array | Fitted]:
    """The parameters after a small move of the first output, each way."""
    table = as_matrix(value) if isinstance(value, Fitted) else value.reshape(len(direction), -1).T
    size = float(np.median(np.abs(columns.product(table[0])))) or 1.0
    for sign in (1, -1):
        moved = table + sign * _NUDGE * size * np.outer(np.arange(len(table)) == 0, direction)
        yield with_matrix(value, moved) if isinstance(value, Fitted) else moved.T.reshape(value.shape)


def _is_held(program: Program, outcome: Outcome, at: Judgement, there: Judgement) -> bool:
    """Whether a term resists the move. Only those of the parameters alone count: a loss's rounding would pass."""
    change = np.zeros(program.size)
    for term in program.terms:
        if not term.averages:
            change[term.span] = there.quantities[term.span] - at.quantities[term.span]
    rises, size = program.rows.matrix @ change, objective_size(program, at)
    if np.any(
        at.rows + rises > np.maximum(at.magnitudes, at.tolerances) * 10
    ):  # far past a limit on the weights
        return True
    return bool((program.objective.matrix @ change)[0] + outcome.multipliers @ rises > _FIRM * size)


def _inputs(program: Program) -> dict[tuple[str, Node], Array | None]:
    """What each linear model is called on, and each variable multiplies, with the rows that count; None for all."""
    averages = [*program.averages, *(each for term in program.terms for each in term.averages)]
    readers = [(each.value, None if each.members is None else each.members >= 0) for each in averages]
    found: dict[tuple[str, Node], Array] = {}
    for root, mask in [*readers, *((each.value, each.mask) for each in program.per_row)]:
        for each in walk([root]):
            for key in _products(program, each):
                found[key] = found.get(key, np.False_) | (np.True_ if mask is None else mask)
    return {key: None if mask.all() else np.flatnonzero(mask) for key, mask in found.items() if mask.any()}


def _products(program: Program, node: Node) -> Iterator[tuple[str, Node]]:
    for source in () if node.static else node.args:
        if source.static and source.distribution:
            if isinstance(node.op, ops.Call):
                yield node.op.model.name, source
            elif isinstance(node.op, atoms.MatMul) and len(program.binding.shapes[source]) == 1:
                yield from (
                    (arg.op.variable.name, source) for arg in node.args if isinstance(arg.op, ops.Parameter)
                )

"""A `Program` as a CVXPY problem for the user to read and extend: in their units, and with their names."""

import math

import cvxpy as cp
import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.judging import judge
from cslmodel._compiler.program import Program
from cslmodel._errors import BackendError
from cslmodel._language.nodes import Node
from cslmodel._models.protocol import Fitted

from .assembly import Quantities
from .matrices import Expression, total
from .scaling import frame_at
from .translation import Translation


def exported(program: Program) -> cp.Problem:
    if program.not_convex:
        raise BackendError(
            f"CVXPY takes only convex problems, and this one is not known to be: {program.not_convex}. Use solve."
        )
    translation = _Unscaled(program, frame_at(program, judge(program, program.binding.parameters)))
    quantities = Quantities(program, translation)
    limits: dict[str, cp.Constraint] = {}
    for each in program.requirements:
        rows = quantities.rows(program.rows.matrix[each.rows]) + program.rows.constant[each.rows]
        limits[each.name] = rows == 0 if each.comparison.sense == "==" else rows <= 0
    for row in program.per_row:
        excess = translation.build(row.value, None if row.mask is None else np.flatnonzero(row.mask))
        limits[row.name] = cp.vec(total([excess]), order="C") <= 0
    goal = quantities.weighted(program.objective.matrix.toarray()[0]) + program.objective.constant[0]
    named = [limits[name].set_label(name) for name in program.statement.constraints]
    return cp.Problem(
        cp.Maximize(-goal) if program.statement.maximize else cp.Minimize(goal),
        named + quantities.definitions,
    )


class _Unscaled(Translation):
    """A translation in which every unit is 1, and nothing is relaxed, as no judge will see the answer."""

    def _unit(self, of: Node, rows: Array | None) -> float:
        return 1.0

    def _flat_rows(self, of: Node, rows: Array | None) -> Array:
        return np.zeros(0, dtype=bool)

    def _new_unknown(self, name: str, centre: Array | Fitted) -> tuple[Expression, Expression | None]:
        if not isinstance(centre, Fitted):
            return _variable(name, centre.shape, 1), None
        weights, *intercept = centre.arrays()
        outputs = () if len(weights) == 1 else (len(weights),)
        matrix = _variable(f"{name}.weights", (*outputs, weights.shape[1]), len(weights))
        return matrix.T, _variable(f"{name}.intercept", outputs, 1) if intercept else None


def _variable(name: str, shape: tuple[int, ...], rows: int) -> Expression:
    """A variable of the user's shape, seen as a matrix of so many rows."""
    return cp.reshape(cp.Variable(shape, name=name), (rows, math.prod(shape) // rows), order="C")

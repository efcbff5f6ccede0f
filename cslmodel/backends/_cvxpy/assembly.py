"""A `Program` as a CVXPY problem, and the way back to its multipliers."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Average, Program, Term

from .matrices import Expression, total
from .scaling import Frame, typical
from .translation import Translation

#: A quantity that appears in more rows than this, as in a spread, gets a variable, so that it is expanded once.
_REPEATED = 4


class Quantities:
    """Affine maps of a program's quantities, as CVXPY expressions."""

    def __init__(self, program: Program, translation: Translation) -> None:
        self._program, self._translation = program, translation
        #: Of the variables that stand for repeated quantities.
        self.definitions: list[cp.Constraint] = []

    def weighted(self, weights: Array) -> Expression:
        """`weights @ quantities`, term by term, so that CVXPY can keep a quadratic objective quadratic."""
        blocks = [block for block in self._program.blocks if weights[block.span].any()]
        return total([weights[block.span] @ self._vector(block) for block in blocks] or [np.zeros(())])

    def rows(self, matrix: Any) -> Expression:
        """`matrix @ quantities`. CVXPY gives a vector one curvature, so each curvature has its own vector."""
        used = np.zeros(self._program.size, dtype=bool)
        used[matrix.indices] = True
        alike: dict[object, list[Average | Term]] = {}
        for block in self._program.blocks:
            if used[block.span].any():
                alike.setdefault(self._program.facts[block.node].curvature, []).append(block)
        parts = []
        for blocks in alike.values():
            columns = matrix[
                :, np.concatenate([np.arange(each.span.start, each.span.stop) for each in blocks])
            ]
            vector = cp.hstack([self._vector(block) for block in blocks])
            if vector.is_affine() and columns.nnz > _REPEATED * vector.size:
                named = cp.Variable(vector.size)
                self.definitions.append(named == vector)
                vector = named
            parts.append(columns @ vector)
        return total(parts or [np.zeros(matrix.shape[0])])

    def _vector(self, block: Average | Term) -> Expression:
        return cp.vec(self._translation.build(block.node), order="C")


class Assembly:
    """What the solver sees: every row is in its frame's units, times `gain`, and tightened by its margin."""

    def __init__(self, program: Program, frame: Frame, gain: float, margins: Mapping[str, Any]) -> None:
        self.program, self.frame, self.gain = program, frame, gain
        self.translation = Translation(program, frame)
        self.constraints: list[cp.Constraint] = []
        self._duals: list[tuple[Array, cp.Constraint]] = []
        self._row_duals: dict[str, tuple[Array, float, cp.Constraint]] = {}
        quantities = Quantities(program, self.translation)
        self.objective = quantities.weighted(program.objective.matrix.toarray()[0] * gain / frame.objective)
        constant = program.rows.constant.copy()
        for each in program.requirements:
            constant[each.rows] += margins.get(each.name, 0)
        matrix = sparse.diags_array(gain / frame.rows) @ program.rows.matrix
        for equal in (False, True):
            if (chosen := np.flatnonzero(program.equality == equal)).size:
                rows = quantities.rows(matrix[chosen]) + (gain * constant / frame.rows)[chosen]
                self.constraints.append(rows == 0 if equal else rows <= 0)
                self._duals.append((chosen, self.constraints[-1]))
        self.constraints += quantities.definitions
        for row in program.per_row:
            values, _ = frame.judgement.per_row[row.name]
            inside = np.arange(len(values)) if row.mask is None else np.flatnonzero(row.mask)
            unit = typical(values) or 1
            excess = self.translation.build(row.value, None if row.mask is None else inside)
            self.constraints.append(total([excess / unit]) + margins.get(row.name, 0) / unit <= 0)
            self._row_duals[row.name] = inside, unit, self.constraints[-1]

    def value(self, solved: float) -> float:
        """The program's objective, from the solver's."""
        return solved * self.frame.objective / self.gain + float(self.program.objective.constant[0])

    def multipliers(self) -> tuple[Array, dict[str, Array]]:
        found = np.zeros(len(self.program.rows))
        for chosen, constraint in self._duals:
            if constraint.dual_value is not None:
                found[chosen] = constraint.dual_value * self.frame.objective / self.frame.rows[chosen]
        per_row = {}
        for name, (inside, unit, constraint) in self._row_duals.items():
            per_row[name] = np.zeros(len(self.frame.judgement.per_row[name][0]))
            if constraint.dual_value is not None:
                per_row[name][inside] = (
                    np.ravel(constraint.dual_value) * self.frame.objective / (self.gain * unit)
                )
        return found, per_row

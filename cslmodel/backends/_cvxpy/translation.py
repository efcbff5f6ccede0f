"""Nodes as CVXPY expressions. Each is a matrix of rows (or groups, or 1) by flattened entries."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._atoms.quadratic import cvxpy_quadratic
from cslmodel._compiler.forms import combination
from cslmodel._compiler.program import Average, Program
from cslmodel._compiler.sums import is_convex_of_sum
from cslmodel._data import Design
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, walk
from cslmodel._models.parameters import Parameters, arrays_of, with_arrays, zeroed
from cslmodel._models.protocol import Fitted

from .matrices import Expression, spread_out, total
from .scaling import Frame, column_sizes, typical
from .sums import OfSum

#: A logistic loss below this is as good as 0.
_FLAT = 1e-8
#: Up to this many groups, a mean square is one cone for each. CVXPY is slow to compile more expressions than that.
_FEW_GROUPS = 100
#: A unit is at least this share of a step, or a value that nearly vanishes at the centre would be blown up.
_LEAST_UNIT = 1e-6


class Translation:
    def __init__(self, program: Program, frame: Frame) -> None:
        self.program, self.frame = program, frame
        self._averages = {average.node: average for average in program.averages}
        self._built: dict[bytes | None, dict[Node, Expression]] = {}
        self._unknowns: dict[str, tuple[Expression, Expression | None]] = {}
        self._variables: dict[str, list[cp.Variable]] = {}

    def solution(self) -> Parameters:
        """The values that the solver left in the variables."""
        for variable in (each for variables in self._variables.values() for each in variables):
            if variable.value is None:  # nothing in the problem reads it
                variable.value = np.zeros(variable.shape)
        values = {
            name: [each.value for each in parts if each is not None] for name, parts in self._unknowns.items()
        }
        return self._laid_out(values, self.frame.centre)

    def by_parameter(self, by_id: Mapping[int, Array]) -> Parameters:
        """Numbers for each of the solver's variables, in the places of the parameters that they move."""
        values = {
            name: [by_id.get(each.id, np.zeros(each.shape)) for each in variables]
            for name, variables in self._variables.items()
        }
        return self._laid_out(values, zeroed(self.frame.centre))

    def _laid_out(self, values: Mapping[str, list[Array]], like: Parameters) -> Parameters:
        found = dict(like)
        for name, parts in values.items():
            pairs = zip(parts, arrays_of(like[name]), strict=True)
            found[name] = with_arrays(like[name], [new.T.reshape(old.shape).copy() for new, old in pairs])
        return found

    def build(self, root: Node, rows: Array | None = None) -> Expression:
        """Build `root` on these rows of its table; on all of them by default."""
        built = self._built.setdefault(None if rows is None or not root.distribution else rows.tobytes(), {})
        for each in walk([root], lambda other: () if other in built else self._children(other)):
            if each not in built:
                built[each] = self._signed(each, self._build(each, rows, built), rows)
        return built[root]

    def _children(self, of: Node) -> Sequence[Node]:
        if of.static or isinstance(of.op, ops.Mean | ops.Call | atoms.Where) or self._is_projection(of):
            return ()
        if isinstance(of.op, atoms.Quadratic) or is_convex_of_sum(of, self.program.facts):
            return of.args[1:]
        return list(combination(of, {})) if isinstance(of.op, atoms.Add | atoms.Subtract) else of.args

    def _is_projection(self, of: Node) -> bool:
        """Whether the node is `x @ w`, which can keep sparse features sparse."""
        if not isinstance(of.op, atoms.MatMul):
            return False
        x, w = of.args
        return x.static and len(self.program.binding.shapes[x]) == 1 and not w.distribution and not w.keys

    def _build(self, of: Node, rows: Array | None, built: dict[Node, Expression]) -> Expression:
        if of.static:
            return flat(floats(self._static(of, rows)))
        match op := of.op:
            case ops.Mean():
                return self._mean(self._averages[of])
            case ops.Parameter(variable):
                return self._unknown(variable.name)[0]
            case ops.OfModel(model):
                weights, biases = self._unknown(model.name)
                if isinstance(op, ops.Call):
                    scores = self._matrix(of.args[0], rows) @ weights
                    return scores if biases is None else scores + spread_out(biases, scores.shape)
                return (
                    biases
                    if isinstance(op, ops.Intercept)
                    else cp.reshape(weights.T, (1, weights.size), order="C")
                )
            case ops.AcrossGroups():
                unit = self._unit(of.args[0], None)
                inner = built[of.args[0]] / unit
                ends = [w * side * cp.max(side * inner, axis=0, keepdims=True) for w, side in op.extremes]
                return unit * total(ends)
            case atoms.Add() | atoms.Subtract():
                weights = combination(of, {})
                shape = np.broadcast_shapes(*{built[each].shape for each in weights})
                return total([spread_out(weight * built[each], shape) for each, weight in weights.items()])
            case atoms.Where():
                return self._where(of, rows)
            case atoms.Quadratic():
                return self._quadratic(of, op, cp.hstack([built[arg] for arg in of.args[1:]]))
        if is_convex_of_sum(of, self.program.facts):
            return OfSum(self, of, self._unit(of, rows)).build(rows)
        if self._is_projection(of):
            x = self._matrix(of.args[0], rows)
            return x @ cp.reshape(self.build(of.args[1]), (x.shape[1], -1), order="C")
        return self._atom(of, [built[arg] for arg in of.args], rows)

    def _atom(self, of: Node, args: list[Expression], rows: Array | None) -> Expression:
        op = of.op
        assert isinstance(op, atoms.Atom)
        length, width = np.max([arg.shape for arg in args], axis=0)
        args = [spread_out(arg, (length, width if op.elementwise else arg.shape[1])) for arg in args]
        facts = [self.program.facts[arg] for arg in of.args]
        if isinstance(op, atoms.Softplus | atoms.CrossEntropy) and of.distribution and not facts[0].shape:
            return self._logistic(of, args, rows)
        # Each of these brings variables of the solver's own, which must be near 1 like the rest.
        if op.degree is not None:
            unit = max(self._unit(arg, rows) for arg in of.args if not arg.static or op.loss)
            return unit**op.degree * op.cvxpy(cp, [arg / unit for arg in args], facts)
        if isinstance(op, atoms.Log):
            unit = self._unit(of.args[0], rows)
            return math.log(unit) + op.cvxpy(cp, [args[0] / unit], facts)
        if isinstance(op, atoms.Divide) and not of.args[1].static:
            unit = self._unit(of.args[1], rows)
            return op.cvxpy(cp, [arg / unit for arg in args], facts)
        if isinstance(op, atoms.XLogX):
            unit = self._unit(of.args[0], rows)
            return unit * op.cvxpy(cp, [args[0] / unit], facts) + math.log(unit) * args[0]
        if isinstance(op, atoms.Huber):
            unit = min(self._unit(of.args[0], rows), op.threshold)
            return unit**2 * atoms.Huber(op.threshold / unit).cvxpy(cp, [args[0] / unit], facts)
        return op.cvxpy(cp, args, facts)

    def _quadratic(self, of: Node, op: atoms.Quadratic, theta: Expression) -> Expression:
        """Expand about the frame's centre, where the value is taken from the sum as it was written."""
        value, *parts = map(flat, self.frame.judgement.evaluator.values(of.args))
        centre, unit = np.hstack(parts), max(self._unit(arg, None) for arg in of.args[1:])
        step = theta - centre
        forms = [
            cvxpy_quadratic(cp, step / unit, unit**2 * matrix, op.sign)
            + step @ (2 * centre @ matrix + slope).T
            for matrix, slope in zip(op.matrices, op.slopes, strict=True)
        ]
        return value + cp.reshape(cp.hstack(forms), value.shape, order="C")

    def group_rows(self, mean: Node) -> list[Array | None]:
        """List the rows of each group of a mean; None stands for all."""
        members, counts = self._averages[mean].members, self._averages[mean].counts
        return (
            [None] if members is None else [np.flatnonzero(members == group) for group in range(len(counts))]
        )

    def _logistic(self, of: Node, args: list[Expression], rows: Array | None) -> Expression:
        """Build a logistic loss, with no cone for rows far out on its flat side, where cones stall.

        Rows that are there at the frame's centre get the asymptote. That is a relaxation, so its optimum is the
        true one whenever the exact evaluation agrees with it.
        """
        assert isinstance(of.op, atoms.Atom)
        facts = [self.program.facts[arg] for arg in of.args]
        if not (far := self._flat_rows(of, rows)).any():
            return of.op.cvxpy(cp, args, facts)
        margin = args[0][far] if len(args) == 1 else cp.multiply(1 - 2 * args[1][far], args[0][far])
        place = sparse.eye_array(len(far), format="csc")
        curved = [] if far.all() else [place[:, ~far] @ of.op.cvxpy(cp, [arg[~far] for arg in args], facts)]
        return total([place[:, far] @ cp.pos(margin), *curved])

    def _flat_rows(self, of: Node, rows: Array | None) -> Array:
        return self.frame.judgement.evaluator.rows([of])[0][slice(None) if rows is None else rows] < _FLAT

    def _unit(self, of: Node, rows: Array | None) -> float:
        """A node's size at the frame's centre, or that of a step where it vanishes there."""
        values = self.frame.judgement.evaluator.value(of)
        size = typical(values if rows is None or not of.distribution else values[rows])
        step = max((self.frame.steps.get(owner.name, 1) for owner in owners([of])), default=0)
        return max(size, _LEAST_UNIT * step) if size > 0 else step

    def _signed(self, of: Node, built: Expression, rows: Array | None) -> Expression:
        """Tell CVXPY the sign that our ranges prove, where its own rules need it and cannot see it."""
        if of.static or built.is_affine():
            return built
        sign = self.program.facts[of].range.sign
        turned = sign * built
        if not sign or not turned.is_convex() or turned.is_nonneg():
            return built
        unit = self._unit(of, rows)
        return sign * unit * cp.pos(turned / unit)

    def _static(self, of: Node, rows: Array | None) -> Any:
        if of.distribution is None:
            return self.frame.judgement.evaluator.values([of])[0]
        return self.program.binding.inputs([of], rows)[0]

    def _matrix(self, of: Node, rows: Array | None) -> Any:
        x = self._static(of, rows)
        return x.sparse() if isinstance(x, Design) else flat(floats(x))

    def _unknown(self, name: str) -> tuple[Expression, Expression | None]:
        """A variable's values; or a linear model's weights, inputs by outputs, and its intercept."""
        if name not in self._unknowns:
            self._unknowns[name] = self._new_unknown(name, self.frame.centre[name])
        return self._unknowns[name]

    def _new_unknown(self, name: str, centre: Array | Fitted) -> tuple[Expression, Expression | None]:
        step = self.frame.steps.get(name, 1)
        if not isinstance(centre, Fitted):
            self._variables[name] = [cp.Variable((1, centre.size))]
            return centre.reshape(1, -1) + step * self._variables[name][0], None
        weights, *intercept = (each.T for each in centre.arrays())
        scale = column_sizes(self.program, name, len(weights))
        free = self._variables[name] = [
            cp.Variable(np.atleast_2d(each).shape) for each in (weights, *intercept)
        ]
        move = cp.multiply(np.broadcast_to(step / scale[:, None], weights.shape), free[0])
        return weights + move, intercept[0][None] + step * free[1] if intercept else None

    def _mean(self, average: Average) -> Expression:
        value, members, counts = average.value, average.members, average.counts
        rows = None if members is None or (members >= 0).all() else np.flatnonzero(members >= 0)
        if (
            value.op == atoms.Power(2)
            and not self.program.binding.shapes[value]
            and len(counts) <= _FEW_GROUPS
        ):
            unit = self._unit(value.args[0], rows)
            parts = [self.build(value.args[0], group) for group in self.group_rows(average.node)]
            means = [unit**2 * cp.sum_squares(part / (unit * math.sqrt(part.size))) for part in parts]
            return cp.reshape(means[0] if len(means) == 1 else cp.hstack(means), (len(means), 1), order="C")
        values = self.build(value, rows)
        group = np.zeros(values.shape[0], dtype=int) if members is None else members[members >= 0]
        shares = sparse.csr_array(
            (1 / counts[group], (group, np.arange(len(group)))), (len(counts), len(group))
        )
        return shares @ values

    def _where(self, of: Node, rows: Array | None) -> Expression:
        everyone = np.arange(len(self.program.binding.table_of(of))) if rows is None else rows
        shape = (len(everyone), math.prod(self.program.binding.shapes[of]))
        condition = np.broadcast_to(flat(self._static(of.args[0], rows)) > 0, shape)
        parts = []
        for branch, chosen in zip(of.args[1:], (condition, ~condition), strict=True):
            if (inside := np.flatnonzero(chosen.any(1))).size:
                values = spread_out(self.build(branch, everyone[inside]), (len(inside), shape[1]))
                values = (
                    np.where(chosen[inside], values, 0)
                    if branch.static
                    else cp.multiply(chosen[inside] * 1.0, values)
                )
                parts.append(sparse.eye_array(shape[0], format="csc")[:, inside] @ values)
        return total(parts)

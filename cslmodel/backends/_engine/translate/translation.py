"""From the compiler's program to a `System`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from cslmodel import _atoms as atoms
from cslmodel._compiler.program import PerRow, Program
from cslmodel._compiler.sums import is_convex_of_sum
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.groups import members
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.conditions import row_operands
from cslmodel._language.nodes import Node, walk

from ..arrays import Array, Indices, compact
from ..derivatives.design_products import Columns
from ..derivatives.formulas import Combination
from ..derivatives.functions import Length
from ..derivatives.stages import Mean
from ..derivatives.system import System
from .algebra import (
    Average,
    Form,
    Group,
    Projection,
    as_form,
    as_leaf,
    call,
    is_per_row,
    leaf_form,
    shortened,
    total,
)
from .layout import Layout
from .rules import Forms, apply_rule, as_forms, largest
from .staging import Staging


def moving_nodes(program: Program) -> list[Node]:
    """The nodes that depend on the parameters, each after those it reads."""
    roots = [*(block.node for block in program.blocks), *(each.value for each in program.per_row)]
    return [node for node in walk(roots, _operands) if not node.static]


def _operands(node: Node) -> Sequence[Node]:
    if node.static:
        return ()
    return row_operands(node) if isinstance(node.op, ops.Mean) else node.args


class Translation:
    """A program's nodes as forms.

    A node's value is a list of arrays of forms: one array for each group, or a single one.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._binding = program, program.binding
        nodes = moving_nodes(program)
        self.layout = Layout(nodes, program.binding.parameters)
        self._size = self.layout.size
        self._values: dict[Node, list[Forms]] = {}
        self._columns: dict[tuple[Node, bool], Columns] = {}
        self._own_rows: list[Form] = []
        self._stated = stated = sparse.vstack([program.objective.matrix, program.rows.matrix], format="csr")
        equal = np.repeat(np.append(False, program.equality), np.diff(stated.indptr))
        inner = {operand for node in nodes for operand in _operands(node)}
        #: The terms that are only ever pushed one way, with 1 for down and -1 for up.
        self._pushed: set[tuple[Node, int]] = set()
        for way in (1, -1):
            opposed = np.zeros(program.size, dtype=bool)
            opposed[stated.indices[(way * stated.data < 0) | equal]] = True
            self._pushed |= {
                (t.node, way) for t in program.terms if t.node not in inner and not opposed[t.span].any()
            }
        self._of_sums = {
            node for node in nodes if not program.not_convex and is_convex_of_sum(node, program.facts)
        }
        self._cancels = any(
            node.statistical and (node in self._of_sums or isinstance(node.op, atoms.Quadratic))
            for node in nodes
        )
        for node in nodes:
            self._values[node] = self._translate(node)

    def system(self, watched: Sequence[Indices]) -> System:
        """The objective, the program's rows, these rows of each `always`, and then the ceilings' rows."""
        program = self._program
        blocks = sorted(program.blocks, key=lambda block: block.span.start)
        quantities = [form for block in blocks for forms in self._value(block.node) for form in forms.flat]
        extra = [
            form
            for each, rows in zip(program.per_row, watched, strict=True)
            for form in self._rows(each, rows)
        ]
        extra += self._own_rows
        staging = Staging(self._size, [*quantities, *extra])
        matrix, offsets = staging.matrix(quantities)
        forms = self._stated @ matrix
        used, weights = program.objective.matrix.indices, program.objective.matrix.data
        terms = compact(sparse.diags_array(weights) @ matrix[used]), weights * offsets[used]
        constants = np.concatenate([program.objective(offsets), program.rows(offsets)])
        if extra:
            matrix, offsets = staging.matrix(extra)
            forms, constants = sparse.vstack([forms, matrix]), np.concatenate([constants, offsets])
        equal = np.concatenate([[False], program.equality, np.zeros(len(extra), dtype=bool)])
        return System(self._size, staging.stages, compact(forms), constants, equal, terms, self._cancels)

    def _rows(self, limit: PerRow, rows: Indices) -> list[Form]:
        """Each row as a group of its own. What all rows share stays outside, where its size can be seen."""
        form: Form = self._value(limit.value)[0].item()
        length = len(self._binding.tables[limit.distribution])
        shared = {leaf: c for leaf, c in form.terms.items() if isinstance(c, float) and not is_per_row(leaf)}
        own = Form({leaf: c for leaf, c in form.terms.items() if leaf not in shared})
        codes = np.full(length, -1)
        codes[rows] = np.arange(len(rows))
        means = _means(own, limit.distribution, length, codes, len(rows))
        offsets = np.broadcast_to(form.offset, length)[rows].tolist()
        return [mean + Form(shared, offset) for mean, offset in zip(means, offsets, strict=True)]

    def _value(self, node: Node) -> list[Forms]:
        if node not in self._values:  # the data alone decide it
            if node.distribution is None:
                self._values[node] = [
                    _constants(group) for group in Evaluator(self._binding).values([node])[0]
                ]
            else:
                values = floats(self._binding.static(node))
                entries = [as_form(column) for column in values.reshape(len(values), -1).T]
                self._values[node] = [as_forms(entries, values.shape[1:])]
        return self._values[node]

    def _translate(self, node: Node) -> list[Forms]:
        op, shape = node.op, self._binding.shapes.get(node, ())
        match op:
            case ops.Parameter(variable):
                return [_parameters(self.layout.places[variable.name], shape)]
            case ops.Call(model) if not model.linear:  # its scores are given, by call and output
                rows = len(self._binding.table_of(node))
                none = Columns.of_array(np.zeros((rows, 0)), intercept=False)
                outputs = range(math.prod(shape))
                return [as_forms([leaf_form(Projection(none, [], (node, k))) for k in outputs], shape)]
            case ops.OfModel(model):
                places = self.layout.places[model.name]
                if isinstance(op, ops.Call):
                    columns = self._design(node.args[0], intercept=model.has_intercept)
                    return [as_forms([leaf_form(Projection(columns, row.tolist())) for row in places], shape)]
                weights = places[:, :-1] if model.has_intercept else places
                return [_parameters(weights if isinstance(op, ops.Weights) else places[:, -1], shape)]
            case ops.Mean():
                return self._mean(node)
            case ops.AcrossGroups():
                entries = zip(*(group.flat for group in self._value(node.args[0])), strict=True)
                return [as_forms([self._across(node, op, groups) for groups in entries], shape)]
            case ops.Assigned():
                return self._value(node.args[0])
            case atoms.MatMul() if (product := self._projected(node)) is not None:
                return [product]
        assert isinstance(op, atoms.Atom)
        if isinstance(op, atoms.Clip):  # an end that is never reached would make the stand-in non-convex
            reached = self._program.facts[node.args[0]].range
            op = atoms.Clip(
                op.low if reached.low < op.low else -math.inf, op.high if reached.high > op.high else math.inf
            )
        return [self._apply(node, op, arguments) for arguments in self._by_group(node)]

    def _by_group(self, node: Node) -> Iterator[list[Forms]]:
        values = [self._value(argument) for argument in node.args]
        for position, argument in enumerate(node.args):
            if node.distribution is not None and argument.distribution is None:
                (shared,) = values[position]
                values[position] = [as_forms([shortened(form) for form in shared.flat], shared.shape)]
        for group in range(max(map(len, values))):
            yield [value[group if len(value) > 1 else 0] for value in values]

    def _apply(self, node: Node, op: atoms.Atom, arguments: Sequence[Forms]) -> Forms:
        if (node, 1) in self._pushed and not self._binding.shapes[node]:
            entries = [form for argument in arguments for form in argument.flat]
            if isinstance(op, atoms.Abs) or op == atoms.Norm(math.inf):
                return as_forms([self._largest(node, [*entries, *(-form for form in entries)])], ())
            if isinstance(op, atoms.Largest | atoms.Maximum):
                return as_forms([self._largest(node, entries)], ())
        if node in self._of_sums and op == atoms.Power(0.5):  # a norm, whose kink is at the zero vector
            return as_forms([call(Length(), form) for form in arguments[0].flat], arguments[0].shape)
        return apply_rule(op, arguments)

    def _across(self, node: Node, op: ops.AcrossGroups, groups: Sequence[Form]) -> Form:
        return total(
            self._largest(node, [form * side for form in groups], weight * side) * (weight * side)
            for weight, side in op.extremes
        )

    def _largest(self, node: Node, forms: Sequence[Form], sign: int = 1) -> Form:
        """Where it is only ever pushed down, a maximum is a new parameter above each form, which is exact.

        `sign` is the one with which the maximum enters the node.
        """
        if (node, sign) not in self._pushed:
            return largest(forms)
        ceiling = leaf_form(self._size)
        self._size += 1
        self._own_rows += [form - ceiling for form in forms]
        return ceiling

    def _design(self, node: Node, *, intercept: bool) -> Columns:
        if (node, intercept) not in self._columns:
            self._columns[node, intercept] = Columns.of_array(self._binding.static(node), intercept=intercept)
        return self._columns[node, intercept]

    def _projected(self, node: Node) -> Forms | None:
        """A vector of data in each row times parameters, as a model's scores are."""
        for data, other in (node.args, node.args[::-1]):
            if (
                data.static
                and data.distribution
                and len(self._binding.shapes[data]) == 1
                and not other.distribution
            ):
                (weights,) = self._value(other)
                vectors = np.atleast_2d(weights.T if data is node.args[0] else weights)
                columns = self._design(data, intercept=False)
                scores = [leaf_form(Projection(columns, [as_leaf(form) for form in v])) for v in vectors]
                return as_forms(scores, self._binding.shapes[node])
        return None

    def _mean(self, node: Node) -> list[Forms]:
        table = str(node.args[0].distribution)
        length, count = len(self._binding.tables[table]), len(self._binding.groups.get(node, [None]))
        numbers = members(self._binding, node)
        codes = None if numbers is None else numbers.astype(np.intp)

        means = partial(_means, table=table, length=length, codes=codes, count=count)
        (values,), *moving = (self._value(operand) for operand in _operands(node))
        if moving:  # a condition that the model decides: E[v | c] = E[v c] / E[c]
            condition = moving[0][0].item()
            shares = means(condition)
            entries = [
                [a / b for a, b in zip(means(v * condition), shares, strict=True)] for v in values.flat
            ]
        else:
            entries = [means(form) for form in values.flat]
        return [as_forms(group, values.shape) for group in zip(*entries, strict=True)]


def _means(form: Form, table: str, length: int, codes: Indices | None, count: int) -> list[Form]:
    if not form.terms:
        constant = Mean(Combination((), (), form.offset), codes, count, length)
        return [as_form(value) for value in constant.of(form.offset)]
    average = Average(form, table, length, codes, count)
    return [leaf_form(Group(average, group)) for group in range(count)]


def _parameters(places: Indices, shape: tuple[int, ...]) -> Forms:
    return as_forms([leaf_form(place) for place in np.ravel(places).tolist()], shape)


def _constants(values: Array) -> Forms:
    return as_forms([Form({}, value) for value in np.ravel(values).astype(float).tolist()], np.shape(values))

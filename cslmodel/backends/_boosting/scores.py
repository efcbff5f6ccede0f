"""The problem as a function of the trees' scores, which all lie in one vector.

A model's part of the vector has a line for each output. Along a line lie the rows of each call of the model in turn,
so another table, or the same one under `assign`, is only more rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cslmodel._atoms.arrays import Array, flat
from cslmodel._compiler.program import Program
from cslmodel._data import Design
from cslmodel._errors import ModelingError
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language import ops
from cslmodel._language.nodes import Node
from cslmodel._language.owners import Growth, Owner
from cslmodel._models.forests import native
from cslmodel.backends._engine.derivatives.formulas import Smoothing
from cslmodel.backends._engine.derivatives.system import Point
from cslmodel.backends._engine.translate.translation import Translation, moving_nodes

from .growing import Nursery
from .steering import finite


@dataclass(frozen=True, eq=False)
class Part:
    """One model's part of the vector."""

    model: Owner
    growth: Growth
    calls: Sequence[Node]
    span: slice
    nursery: Nursery

    def of(self, vector: Array) -> Array:
        """A view, of shape (outputs, rows)."""
        return vector[self.span].reshape(self.model.outputs or 1, -1)


class Scores:
    """The program's forms, and their derivatives, at any value of that vector and of the variables."""

    def __init__(self, program: Program, options: Mapping[str, Any], seed: int) -> None:
        self.program, translation = program, Translation(program)
        self.layout, self.system = translation.layout, translation.system([])
        self.parts: list[Part] = []
        #: For each call, a number for each row that tells its inputs from other rows'.
        self.marks: dict[Node, Array] = {}
        #: By call and output.
        self.spans: dict[Any, slice] = {}
        self.size = 0
        calls: dict[Owner, list[Node]] = {}
        for node in moving_nodes(program):
            if isinstance(node.op, ops.Call):
                calls.setdefault(node.op.model, []).append(node)
        for model, own in calls.items():
            assert model.growth is not None
            start = self.size
            for key in ((call, output) for output in range(model.outputs or 1) for call in own):
                self.spans[key] = slice(self.size, self.size + self._rows(key[0]))
                self.size = self.spans[key].stop
            nursery = Nursery(*_inputs(program, model, own), options, seed)
            ends = np.cumsum([self._rows(call) for call in own])
            self.marks |= zip(own, np.split(nursery.marks, ends[:-1]), strict=True)
            self.parts.append(Part(model, model.growth, own, slice(start, self.size), nursery))
        #: Each output of each model, which one intercept moves.
        self.lines = [line for part in self.parts for line in _lines(part)]
        self.rows = max(self._rows(call) for part in self.parts for call in part.calls)

    def _rows(self, call: Node) -> int:
        return len(self.program.binding.table_of(call))

    def start(self) -> Array:
        evaluator = Evaluator(self.program.binding)
        by_model = [
            np.concatenate([flat(evaluator.rows([call])[0]) for call in part.calls]) for part in self.parts
        ]
        return np.concatenate([each.T.ravel() for each in by_model])

    def point(self, scores: Array, theta: Array, smoothing: Smoothing) -> Point:
        return Point(
            self.system, theta, smoothing, given={key: scores[span] for key, span in self.spans.items()}
        )

    def derivatives(self, point: Point, prices: Array) -> tuple[Array, Array]:
        """The slope of `prices @ point.values` in each score, and a bound on its curvature there."""
        slopes, curvatures = np.zeros(self.size), np.zeros(self.size)
        weights = finite(point.lagrangian_adjoints(prices))
        for stage, evaluation in point.data_stages():
            for key, slope, curvature in stage.in_given(evaluation, weights[stage.span]):
                slopes[self.spans[key]] += slope
                curvatures[self.spans[key]] += curvature
        return slopes, curvatures

    def jacobian(self, point: Point) -> sparse.csr_array:
        """The derivatives in the scores of the means that limits may read, with a row for each element of `z`."""
        wanted = self.system.magnitudes[1:].sum(axis=0)
        for stage in self.system.stages:
            wanted[stage.reads] = 1
        parts = [each for stage, at in point.data_stages() for each in stage.given_jacobian(at, wanted)]
        if not parts:
            return sparse.csr_array((len(point.z), self.size))
        places, entries = (np.concatenate([part[index] for part in parts]) for index in (1, 3))
        columns = np.concatenate([self.spans[key].start + rows for key, _, rows, _ in parts])
        return sparse.csr_array((entries, (places, columns)), shape=(len(point.z), self.size))


def _lines(part: Part) -> list[slice]:
    length = (part.span.stop - part.span.start) // (part.model.outputs or 1)
    return [slice(start, start + length) for start in range(part.span.start, part.span.stop, length)]


def _inputs(program: Program, model: Owner, calls: Sequence[Node]) -> tuple[Any, Array, Array]:
    """The rows of all a model's calls, which of their columns hold levels, and the way in which each is monotone."""
    inputs = [program.binding.static(call.args[0]) for call in calls]
    inputs = [x if isinstance(x, Design) else flat(x) for x in inputs]
    layouts = [
        x.native_columns() if isinstance(x, Design) else [(k, 0) for k in range(x.shape[1])] for x in inputs
    ]
    if any(list(layout) != list(layouts[0]) for layout in layouts):
        raise ModelingError(
            f"The model {model.name!r} is called on features with different columns. Call it on one D.features(...), "
            "and use .on(...) or .assign(...) for other rows."
        )
    positions, levels = np.array(layouts[0]).T
    matrices = [native(x) for x in inputs]
    if len(matrices) > 1:
        is_dense = isinstance(matrices[0], np.ndarray)
        matrices = [np.concatenate(matrices) if is_dense else sparse.vstack(matrices, format="csc")]
    return matrices[0], levels > 0, _signs(program, model, inputs[0].shape[1])[positions]


def _signs(program: Program, model: Owner, width: int) -> Array:
    """For each encoded input: 1 if the scores may only rise with it, -1 if they may only fall, and otherwise 0."""
    assert model.growth is not None
    signs, inputs = np.zeros(width, int), program.binding.memory.inputs_of(model.name, width)
    for column, sign in model.growth.monotone.items():
        signs[inputs.monotone(column)] = sign
    return signs

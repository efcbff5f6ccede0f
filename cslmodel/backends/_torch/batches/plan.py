"""What must be computed on a batch to estimate a program's quantities."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cslmodel._atoms import Atom
from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Average, Program
from cslmodel._evaluation.passes import calls_module, is_bulky
from cslmodel._evaluation.torch_values import Interpreter
from cslmodel._language import ops
from cslmodel._language.models import by_name, owners
from cslmodel._language.nodes import Node, find, walk

from .counterfactuals import SharingInterpreter


class Plan:
    """The interpreters and inputs that a program's batches need. Dicts are by distribution."""

    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        self.program, self.dtype = program, dtype
        names = list(dict.fromkeys(each.distribution for each in _row_blocks(program)))
        self.averages = {n: [each for each in program.averages if each.distribution == n] for n in names}
        self.per_row = {n: [each for each in program.per_row if each.distribution == n] for n in names}
        encoders = program.binding.memory.encoders
        values = [each.value for each in _row_blocks(program)]
        conditions = [each.comparison.condition for each in program.per_row if each.comparison.condition]
        #: What follows from a frozen module's bulky output, which is computed in each pass and never kept.
        self.streamed = program.binding.streamed(values) - set(conditions)
        self.rows = SharingInterpreter([*values, *conditions], encoders, self.streamed)
        #: The averages that terms read, and so whose gradients need running estimates.
        self.inner = list(dict.fromkeys(each for term in program.terms for each in term.averages))
        self.terms = Interpreter(
            [each.node for each in program.terms], encoders, [e.node for e in self.inner]
        )
        self.inputs = {n: [each for each in self.rows.inputs if each.distribution == n] for n in names}
        self.constants = [
            each
            for each in dict.fromkeys([*self.rows.inputs, *self.terms.inputs])
            if each.distribution is None
        ]
        reached = walk([*values, *(each.node for each in program.terms)])
        #: The nodes that get a surrogate.
        self.events = [
            each for each in reached if isinstance(each.op, Atom) and each.op.step and each.stepped
        ]
        self.random = any(each.random for each in values)
        #: Whether a trained model may differ in evaluation mode.
        self.has_modes = any(
            each.module is not None and each.trainable for each in owners(program.statement.roots)
        )

        calls = list(filter(calls_module, walk(values)))
        self.calls_modules = bool(calls)
        #: The most numbers that a module gives for a row, if they are bulky, and otherwise 0.
        self.bulk = max(
            map(math.prod, filter(is_bulky, (program.binding.shapes[each] for each in calls))), default=0
        )
        #: Whether a pass over a table costs so much that each must be needed.
        self.is_costly = any(
            program.binding.parameters[each.name].is_large
            for each in owners(calls)
            if each.module is not None
        )

    @cached_property
    def flexible(self) -> set[Node]:
        """The inputs that each batch may pad anew: a user's module takes any length, and no weight or mean does."""
        shapes, values = self.program.binding.shapes, [each.value for each in _row_blocks(self.program)]
        ours = [each.args[0] for each in find(values, ops.Call) if not calls_module(each)]
        rigid = walk(
            [*values, *ours], lambda each: each.args if shapes[each] and not calls_module(each) else ()
        )
        arrays = {each for each in walk(values) if shapes[each] and not isinstance(each.op, ops.Features)}
        return arrays - set(rigid) if self.calls_modules else set()

    def interpreter(self, value: Node) -> Interpreter:
        """An interpreter of one of the averaged values, from the same inputs as `rows`."""
        return Interpreter([value], self.program.binding.memory.encoders, computed=self.streamed)

    def entries(self, average: Average) -> int:
        return math.prod(self.program.binding.shapes[average.node])

    def slot(self, average: Average, group: Array) -> Array:
        """The first quantity of each group, in NumPy or torch; past the end for the group -1."""
        return (group >= 0) * (average.span.start + group * self.entries(average)) + (
            group < 0
        ) * self.program.size


def _row_blocks(program: Program) -> Iterable[Any]:
    return (*program.averages, *program.per_row)


def is_shallow(program: Program) -> bool:
    """Whether only linear models and variables are trained."""
    return all(owner.linear or not owner.trainable for owner in owners(program.statement.roots))


def working_dtype(program: Program, *, handed_out: bool) -> torch.dtype:
    """Choose float64 where the user did, or where it is cheap and no code of the user's expects otherwise."""
    roots = program.statement.roots
    theirs = [owner.module for owner in by_name(roots).values() if owner.module is not None]
    if any(tensor.dtype == torch.float64 for module in theirs for tensor in module.parameters()):
        return torch.float64
    if is_shallow(program) and not handed_out and not find(roots, ops.Apply):
        return torch.float64
    return torch.promote_types(torch.get_default_dtype(), torch.float32)


def contested(program: Program) -> Array:
    """Which rows hold a `sup`."""
    rows = np.zeros(len(program.rows), dtype=bool)
    for each in program.requirements:
        rows[each.rows] = bool(find([each.comparison.excess], ops.Sup))
    return rows

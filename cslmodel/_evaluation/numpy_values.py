"""The exact value of one node from the values of its operands, in NumPy and float64.

Every value has a leading axis: the rows of a table, the groups of a `.by`, or length 1. A module's bulky output
stays a tensor on its device until atoms have reduced it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, aligned, flat, squeezed
from cslmodel._data import CategoricalBlock, Design, Encoder, Table, as_table
from cslmodel._data.frames import RawRows
from cslmodel._data.spelling import respellings
from cslmodel._errors import DataError, ModelingError, listing
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._language.printing.text import describe
from cslmodel._models.parameters import Parameters
from cslmodel._models.protocol import Fitted

from .inputs import Inputs
from .logarithms import is_strained, steadied
from .passes import is_bulky
from .values import Value, dense, floats, is_tensor, on_host, operands, shape_of


@dataclass(frozen=True)
class Scope:
    """Everything but a node's operands that its value can depend on."""

    table: Table | None
    parameters: Parameters
    encoders: Mapping[ops.Encoding, Encoder]
    levels: Mapping[ops.Name, tuple[ops.Level, ...]]
    rng: np.random.Generator
    inputs: Mapping[str, Node] = field(default_factory=dict)

    def run(
        self,
        roots: Sequence[Node],
        known: Mapping[Node, Value],
        log_of_mean: Callable[[Node], Array] | None = None,
    ) -> list[Value]:
        """Evaluate the roots. `log_of_mean` serves where a known mean has left the range of floats."""
        values = dict(known)

        def value(of: Node) -> Value:
            return on_host(values[of]) if of in values else self.run([of], values)[0]

        with np.errstate(all="ignore"):
            for each in walk(roots, lambda other: () if other in known else operands(other)):
                if each not in known:
                    values[each] = self.advance(each, args := [values[operand] for operand in operands(each)])
                    if is_strained(each, args):
                        values[each] = steadied(
                            each, value, log_of_mean or (lambda of: np.log(floats(value(of))))
                        )
        return [on_host(values[root]) for root in roots]

    def step(self, of: Node, args: Sequence[Value]) -> Value:
        return on_host(self.advance(of, args))

    def advance(self, of: Node, args: Sequence[Value]) -> Value:
        """A step that takes and gives bulky values as tensors."""
        value = self._value(of, args if isinstance(of.op, atoms.Atom) else list(map(on_host, args)))
        return value if is_tensor(value) and is_bulky(shape_of(value)) else on_host(value)

    def _value(self, of: Node, args: Sequence[Value]) -> Value:
        op = of.op
        if isinstance(op, ops.Reads | ops.IsIn | ops.Codes):
            assert self.table is not None
            return self._read(of, args, self.table)
        if isinstance(op, ops.InGroup):
            assert self.table is not None
            return _in_group(of, op, args, self.table)
        if any(_is_text(arg) for arg in args):
            return self._with_text(of, args)
        match op:
            case atoms.Atom():
                return _atom(of, op, args)
            case ops.Constant():
                return op.array[None]
            case ops.Text(text):
                return np.array([text], dtype=object)
            case ops.Parameter(variable):
                return np.asarray(self.parameters[variable.name], dtype=np.float64)[None]
            case ops.Call(model):
                fitted = self.parameters[model.name]
                is_ours = not model.user_code
                inputs = [_matrix(of, fitted, args[0])] if is_ours else list(map(self._input, of.args, args))
                return squeezed(fitted.scores(inputs, of, self.rng))
            case ops.Weights(model):
                return squeezed(self.parameters[model.name].weight_array()[None])
            case ops.Intercept(model):
                return squeezed(self.parameters[model.name].arrays()[1][None])
            case ops.Places(name, names, monotone):
                taken = Inputs(self.inputs[name], self.encoders, self.parameters[name].arrays()[0].shape[1])
                look_up = taken.monotone if monotone else taken.positions
                return squeezed(np.array([[place for each in names for place in look_up(each)]]))
            case ops.AcrossGroups():
                return sum(w * side * (side * args[0]).max(0, keepdims=True) for w, side in op.extremes)
            case ops.Sup() | ops.Perturbed():
                return args[0]
        from .torch_steps import exact_step

        return exact_step(of, [dense(arg) for arg in args], self)

    def _input(self, source: Node, value: Value) -> Value:
        """A user's module's input. A sequence that happens to have one step keeps its axis."""
        value, op = dense(value), source.op
        is_sequence = isinstance(op, ops.Column) and self.table and self.table.is_collated(op.name)
        return value[:, None] if is_sequence and value.ndim == 1 else value

    def _read(self, of: Node, args: Sequence[Value], table: Table) -> Value:
        match op := of.op:
            case ops.Column(name=name):
                if table.is_sparse(name):
                    return Design.of_matrix(table.matrix(name))
                if not table.is_text(name):
                    return squeezed(table.numbers(name))
                codes, levels = table.labels(name)
                return np.array(levels, dtype=object)[codes]
            case ops.Assigned():
                value = dense(args[0])
                return np.broadcast_to(value, (len(table), *value.shape[1:]))
            case ops.Noise(shape=shape):
                return self.rng.standard_normal((len(table), *shape))
            case ops.Features(assigned=assigned) | ops.Rows(assigned=assigned):
                values = [
                    dense(value) if arg.distribution else value[0]
                    for arg, value in zip(of.args, args, strict=True)
                ]
                changes = dict(zip(assigned, values, strict=True))
                if isinstance(op, ops.Rows):
                    return RawRows(table, op.columns, changes)
                return self.encoders[op.encoding].encode(table, changes)
            case ops.IsIn(wanted) | ops.Codes(wanted) if args:
                return _match(of, dense(args[0]), wanted)
        column = of.args[0].op
        assert isinstance(column, ops.Column) and isinstance(op, ops.IsIn | ops.Codes)
        if isinstance(op, ops.Codes):
            return table.codes(column.name, op.levels)
        return table.isin(column.name, op.values, self.levels.get(column.name, ())).astype(np.float64)

    def _with_text(self, of: Node, args: Sequence[Value]) -> Value:
        if isinstance(of.op, atoms.Where) and _is_text(args[1]) and _is_text(args[2]):
            return np.where(args[0] > 0, args[1], args[2])
        if of.op == atoms.Compare("==") and all(map(_is_text, args)):
            return _same_text(of, *args)
        text = next(arg for arg, value in zip(operands(of), args, strict=True) if _is_text(value))
        if isinstance(text.op, ops.Column) and self.table is not None:
            self.table.numbers(text.op.name)  # raises, with a value and the remedy
        raise DataError(
            f"{describe(of)} needs numbers, but {describe(text)} is text. Compare it, or use .codes."
        )


def _in_group(of: Node, op: ops.InGroup, args: Sequence[Value], table: Table) -> Design:
    """One-hot columns, which are never formed. A row of any other group has only zeros."""
    computed, number = dict(zip(operands(of), args, strict=True)), np.zeros(len(table), dtype=np.intp)
    cells: list[tuple[ops.Level, ...]] = [()]
    for key in of.args:
        if isinstance(key.op, ops.Column):
            codes, levels = table.key_labels(key.op.name)
        else:
            codes, levels = as_table({"key": dense(computed[key])}).key_labels("key")
        pairs, number = np.unique(number * len(levels) + codes, return_inverse=True)
        cells = [(*cells[pair // len(levels)], levels[pair % len(levels)]) for pair in pairs.tolist()]
    places = {group if len(of.args) > 1 else (group,): place for place, group in enumerate(op.groups)}
    block = CategoricalBlock(
        np.array([places.get(cell, -1) for cell in cells])[number], len(places), 0, np.zeros(len(places))
    )
    return Design.of((len(table), len(places)), [block])


def _is_text(value: Value) -> bool:
    return not isinstance(value, Design | RawRows) and value.dtype == object


def _same_text(of: Node, a: Array, b: Array) -> Array:
    # One column of both sides' values, so that the table merges or refuses two spellings of one level.
    codes, _ = as_table({describe(of): np.concatenate([a, b])}).key_labels(describe(of))
    return (codes[: len(a)] == codes[len(a) :]).astype(np.float64)


def _match(of: Node, values: Array, wanted: tuple[ops.Level, ...]) -> Array:
    if values.ndim > 1 or any(isinstance(level, str) != _is_text(values) for level in wanted):
        raise DataError(
            f"{describe(of)} compares values such as {values[0]!r} with {listing(wanted)}. Match their kinds."
        )
    if _is_text(values):
        found = dict.fromkeys(values.tolist(), 1)
        spelled = respellings(found, [str(level) for level in wanted])
        values = np.array([spelled[value] for value in values.tolist()], dtype=object)
    hits = np.stack([values == level for level in wanted], axis=1)
    if isinstance(of.op, ops.IsIn):
        return atoms.arrays.unless_nan(
            hits.any(1).astype(np.float64), *([] if _is_text(values) else [values])
        )
    if not hits.any(1).all():
        raise DataError(
            f"{describe(of)} meets {values[~hits.any(1)][0]!r}, which is not a level. Add it to them."
        )
    return hits.argmax(1)


def _matrix(call: Node, model: Fitted, value: Value) -> Value:
    """The input of a model of our own: features as they are, and anything else with a row's numbers flat."""
    x = value if isinstance(value, Design) else flat(value)
    if model.inputs not in (None, x.shape[1]):
        raise ModelingError(
            f"{describe(call)} gives the model {x.shape[1]} numbers per row, but it takes {model.inputs}. "
            "Call a model on inputs of one size, or use a second model."
        )
    return x


def _atom(of: Node, op: atoms.Atom, args: Sequence[Value]) -> Array:
    shapes = [shape_of(arg) for arg in args]
    try:
        op.check(shapes)
    except atoms.ShapeError as error:
        found = " and ".join(str(shape) if shape else "scalar" for shape in shapes)
        raise ModelingError(f"In {describe(of)}, the shapes within a row are {found}, but {error}.") from None
    if (
        isinstance(op, atoms.MatMul)
        and isinstance(args[0], Design)
        and shapes[0]
        and not of.args[1].distribution
    ):
        return squeezed(args[0] @ args[1][0])
    if any(map(is_tensor, args)):
        from .torch_steps import exact_atom

        if op.label is not None:
            check_labels(of, floats(on_host(args[op.label])), shapes)
        return exact_atom(op, [dense(arg) for arg in args])
    # Picking and joining keep whole numbers whole, for the sake of embeddings.
    values = [dense(arg) if op.rearranges else floats(arg) for arg in args]
    if isinstance(op, atoms.Compare):
        # A float32 column holds 0.1 as the nearest float32, which must count as 0.1 for <= as it does for ==.
        for column, limit in ((0, 1), (1, 0)):
            if isinstance(of.args[limit].op, ops.Constant) and dense(args[column]).dtype.char in "ef":
                values[limit] = floats(values[limit].astype(dense(args[column]).dtype))
    if op.label is not None:
        check_labels(of, values[op.label], shapes)
    return op(*values)


def check_labels(of: Node, labels: Array, shapes: Sequence[tuple[int, ...]]) -> None:
    assert isinstance(of.op, atoms.Atom) and of.op.label is not None
    source = of.args[of.op.label]
    if source.event and not shapes[0]:
        return
    wrong, remedy = of.op.wrong_labels(labels, shapes)
    wrong = aligned(wrong, labels)[0] & ~np.isnan(labels)
    if wrong.any():
        place = (
            ""
            if isinstance(of.op, atoms.AsEvent | atoms.AsWeight)
            else f", the label in {describe(of, 100)},"
        )
        raise DataError(f"{describe(source)}{place} takes the value {labels[wrong][0]:g}. {remedy}")

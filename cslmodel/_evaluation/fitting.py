"""Binding tables to a graph: the schema first, then encoders, shapes, starting values and groups."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms import Shape
from cslmodel._data import Encoder, Table, as_table, is_table
from cslmodel._data.frames import RawRows
from cslmodel._errors import DataError, ModelingError, listing, suggestion
from cslmodel._language import ops
from cslmodel._language.distributions import Distribution, declarations
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, distributions, encodings, find, mean_parts, ops_in, walk
from cslmodel._language.owners import Owner
from cslmodel._language.printing.text import describe, encoding_text
from cslmodel._language.row_statistics import Auc, OverRows
from cslmodel._models.parameters import Parameters, initial

from .binding import Binding, Memory
from .census import Census
from .checks import check_label_domains, check_reductions, checked_levels, shared_levels
from .faults import listing_every_fault
from .groups import find_groups, in_order, partition
from .inputs import first_inputs
from .values import Value, dense, operands, shape_of

_PROBE_ROWS = 4


def sources(data: Any, roots: Sequence[Node], *, fitting: bool = False) -> dict[str, Any]:
    """The user's table or sampler for each distribution that the roots read, or whose encoder must be fitted."""
    needed = distributions(roots)
    if fitting:
        needed = list(dict.fromkeys(needed + [each.source for each in encodings(roots)]))
    if isinstance(data, Mapping) and any(isinstance(key, Distribution) for key in data):
        if not all(isinstance(key, Distribution) for key in data):
            raise DataError("The data mix distributions and columns as keys. Write {D: table, T: table}.")
        declarations(roots, data)  # raises for a key that declares another unit
        given = {key.name: value for key, value in data.items()}
        if missing := [name for name in needed if name not in given]:
            raise DataError(
                f"There is no table for the distribution {missing[0]!r}. Add it to the dict of tables."
            )
        return {name: given[name] for name in needed}
    if needed and data is None:
        raise DataError(f"This reads rows of the distribution {needed[0]!r}, so it needs data. Pass a table.")
    if len(needed) > 1:
        raise DataError(
            f"This reads the distributions {listing(needed)}, so one table will not do. "
            "Pass a dict from each Distribution to its table."
        )
    return dict.fromkeys(needed, data)


def is_sampler(source: Any) -> bool:
    return callable(source) and not is_table(source)


def sample(source: Any) -> Table:
    """Read a table as draws from a distribution. A wholly blank row is none."""
    return as_table(source).without_blank_rows()


def tables_for(
    data: Any, roots: Sequence[Node], *, fitting: bool = False, every_row: bool = False
) -> dict[str, Table]:
    found = sources(data, roots, fitting=fitting)
    if any(map(is_sampler, found.values())):
        raise DataError("This call takes tables, not samplers. Draw one first, as in sampler(modules, rng).")
    return {name: (as_table if every_row else sample)(source) for name, source in found.items()}


def bind_training(roots: Sequence[Node], tables: Mapping[str, Table], seed: int = 0) -> Binding:
    """Fit the encoders on these tables, and draw the starting parameters."""
    with listing_every_fault(roots, tables):
        return _bind_training(roots, _spelled_alike(roots, tables), seed)


def _spelled_alike(roots: Sequence[Node], tables: Mapping[str, Table]) -> dict[str, Table]:
    """Give each level the spelling of the first table that has it."""
    found, known = dict(tables), dict[ops.Name, tuple[ops.Level, ...]]()
    for op in ops_in(roots, ops.Column) if len(tables) > 1 else ():
        if found[op.distribution].is_readable(op.name) and found[op.distribution].is_text(op.name):
            table = found[op.distribution] = found[op.distribution].spelled(known)
            known[op.name] = (*known.get(op.name, ()), *table.levels(op.name).levels)
    return found


def _bind_training(roots: Sequence[Node], tables: Mapping[str, Table], seed: int) -> Binding:
    _check_schema(roots, tables)
    encoders = {
        each: Encoder.fit(tables[each.source], each.columns, each.exclude, each.standardize, each.basis)
        for each in encodings(roots)
    }
    levels = {name: own for encoder in encoders.values() for name, own in encoder.levels.items()}
    levels = checked_levels(roots, tables, Memory()) | levels
    binding = extended(Binding(tables, Memory(encoders, levels, inputs=first_inputs(roots)), {}), roots, seed)
    groups: dict[tuple[Node, ...], tuple[Any, ...]] = {}
    for each in find(roots, ops.Mean):
        if each.keys:
            groups[each.keys] = in_order(
                (*groups.get(each.keys, ()), *partition(binding, mean_parts(each)[2])[1])
            )
    for keys, found in groups.items():
        if len(keys) == 1 and isinstance(keys[0].op, ops.Column):
            levels[keys[0].op.name] = in_order((*levels.get(keys[0].op.name, ()), *found))
    censuses = {name: Census.of(tables[name], draws.unit) for name, draws in declarations(roots).items()}
    memory = replace(binding.memory, groups=groups, common=shared_levels(roots, tables), censuses=censuses)
    return replace(binding, memory=memory)


def bind_trained(
    roots: Sequence[Node],
    tables: Mapping[str, Table],
    memory: Memory,
    parameters: Parameters,
    own: Collection[Owner] = (),
) -> Binding:
    """Read new tables as the training tables were read. Models and variables are matched by name.

    The values are known to be those of the models in `own`, whatever the user has since done to their modules.
    """
    for encoding in encodings(roots):
        if encoding not in memory.encoders:
            fitted = "; ".join(map(encoding_text, memory.encoders)) or "none"
            raise ModelingError(
                f"The features ({encoding_text(encoding)}) were not in the solved problem, so they have no "
                f"encoder. Use the ones that it had ({fitted}), with .on(...) for another distribution."
            )
    for owner in owners(roots):
        if owner.name not in parameters and not owner.trainable:
            continue  # it brings its own values
        if owner.name not in parameters:
            raise ModelingError(
                f"The solution has no values for {owner.name!r}. {suggestion(owner.name, parameters)}"
            )
        if owner not in own and not owner.fits(parameters[owner.name]):
            raise ModelingError(
                f"The solution's {owner.name!r} has another architecture or shape than this one. "
                "Use the model that was in the problem, or give a new frozen model its own name."
            )
    tables = memory.spelled(tables, roots)
    with listing_every_fault(roots, tables, memory):
        _check_schema(roots, tables)
        checked_levels(roots, tables, memory)
        return extended(Binding(tables, memory, parameters), roots)


def extended(binding: Binding, roots: Sequence[Node], seed: int = 0) -> Binding:
    """The binding with shapes and groups for these nodes too, and starting values for any new parameters."""
    shapes, parameters = _probe(binding, roots, seed)
    binding = replace(binding, shapes={**binding.shapes, **shapes}, parameters=parameters)
    binding = replace(binding, varying=binding.varying | _varying(binding, roots))
    check_reductions(binding, roots)
    check_label_domains(binding, roots)
    return replace(binding, groups={**binding.groups, **find_groups(binding, roots)})


def _varying(binding: Binding, roots: Sequence[Node]) -> set[Node]:
    """Find the nodes whose shape follows a row's length, by trying the shortest rows and the longest."""
    found: set[Node] = set()
    for name, table in binding.tables.items():
        for row in () if (classes := table.shape_classes()) is None else (classes.argmin(), classes.argmax()):
            shapes = _probe(binding.on({name: table.take(np.full(2, row))}), roots, 0)[0]
            found.update(each for each, shape in shapes.items() if shape != binding.shapes[each])
    if spoilt := next((each for each in find(roots, ops.Mean) if each.args[0] in found), None):
        raise ModelingError(
            f"{describe(spoilt.args[0])} differs in length from row to row, so it has no mean. Reduce it to a number "
            "for each row first, as in sum(mask * value) / sum(mask)."
        )
    return found


def _check_schema(roots: Sequence[Node], tables: Mapping[str, Table]) -> None:
    for op in ops_in(roots, ops.Column):
        try:
            tables[op.distribution].require([op.name])
        except DataError as error:
            if len(tables) == 1:
                raise
            raise DataError(f"For the distribution {op.distribution!r}, {error}") from None


def _probe(binding: Binding, roots: Sequence[Node], seed: int) -> tuple[dict[Node, Shape], Parameters]:
    """Find every shape by evaluating a few rows, which works for users' modules and functions too."""
    parameters = dict(binding.parameters)
    rng = np.random.default_rng(seed)
    scopes = {
        name: binding.scope(table.take(slice(_PROBE_ROWS)), parameters, rng)
        for name, table in binding.tables.items()
    }
    population = binding.scope(None, parameters, rng)
    values: dict[Node, Value] = {}
    # Calls come first, since they fix the size of the weights.
    for each in walk([*find(roots, ops.Call), *roots]):
        op = each.op
        args = [values[arg] for arg in (each.args if isinstance(op, ops.WorstCase) else operands(each))]
        if isinstance(op, ops.OfModel | ops.Parameter):
            owner = op.model if isinstance(op, ops.OfModel) else op.variable
            if owner.name not in parameters:
                if isinstance(op, ops.OfModel) and not (args or owner.user_code):
                    raise ModelingError(
                        f"The model {owner.name!r} is never called, so its size is unknown. Use f(x)."
                    )
                start = initial(owner, math.prod(shape_of(args[0])) if args else 0, seed)
                if args and isinstance(read := each.args[0].op, ops.Rows):
                    start = start.prepared(RawRows(binding.tables[read.distribution], read.columns))
                parameters[owner.name] = start
        if isinstance(op, ops.Mean):
            values[each] = _probe_mean(each, args)
        elif isinstance(op, OverRows):
            if isinstance(op, Auc) and shape_of(args[0]):
                raise ModelingError(
                    f"auc takes one score per row, but {describe(each.args[0].args[0])} has more. Pick one class's, "
                    "as in auc(softmax(scores)[k], label == k)."
                )
            values[each] = args[0]
        elif isinstance(op, ops.WorstCase):
            if shape_of(args[0]):
                raise ModelingError(
                    f"worst_case takes one number per row, but {describe(each.args[0])} has more."
                )
            values[each] = args[0]
        else:
            scope = scopes[each.distribution] if each.distribution else population
            with np.errstate(all="ignore"):
                values[each] = scope.advance(each, args)
                if isinstance(op, ops.Apply) and each.distribution:
                    fewer = [
                        dense(v)[:2] if arg.distribution else v
                        for arg, v in zip(each.args, args, strict=True)
                    ]
                    _check_rowwise(each, values[each][:2], scope.step(each, fewer))
    return {each: shape_of(value) for each, value in values.items()}, parameters


def _probe_mean(of: Node, args: Sequence[Value]) -> Value:
    value, condition, _ = mean_parts(of)
    if condition is not None and shape_of(args[1]):
        raise ModelingError(
            f"A condition is one event per row, but {describe(condition)} has shape {shape_of(args[1])}."
        )
    if dense(args[0]).dtype == object:
        raise DataError(
            f"{describe(value)} is text, such as {args[0][0]!r}, which has no mean. "
            "Compare it with a level, or convert the column to numbers."
        )
    return np.zeros((1, *shape_of(args[0])))


def _check_rowwise(of: Node, among_more: Value, alone: Value) -> None:
    if among_more.shape != alone.shape or not np.allclose(
        among_more, alone, rtol=1e-4, atol=1e-6, equal_nan=True
    ):
        raise ModelingError(
            f"{describe(of)} gave a row different values in different batches. The function must treat each row "
            "alone, along the first axis, and take any randomness from D.noise."
        )

"""Checks that a statement means, on these tables, what its author thought."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._data import Table, owners_of_rows
from cslmodel._data.disclosure import FEWEST_ROWS, common_among
from cslmodel._data.features.one_hot import OneHot
from cslmodel._data.matching import spelled_as
from cslmodel._data.spelling import tidy
from cslmodel._errors import DataError, ModelingError, listing, suggestion
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import Node, find, walk
from cslmodel._language.printing.text import describe

from .binding import Binding, Memory
from .numpy_values import check_labels
from .values import floats

#: More levels than this are as good as rows, and are not remembered.
_MOST_TEXTS, _MOST_NUMBERS = 1000, 32


def named_levels(roots: Sequence[Node]) -> Iterator[tuple[ops.Column | ops.Assigned, tuple[ops.Level, ...]]]:
    """The levels that the roots compare each column with, or assign to it."""
    for each in walk(roots):
        if isinstance(each.op, ops.IsIn) and isinstance(each.args[0].op, ops.Column | ops.Assigned):
            yield each.args[0].op, each.op.values
        elif isinstance(each.op, ops.Assigned) and (texts := _texts(each.args)):
            yield each.op, texts


def _texts(values: Sequence[Node]) -> tuple[str, ...]:
    """The texts that these assigned values spell out, as themselves or in the branches of a `where`."""
    choices = walk(values, lambda each: each.args[1:] if isinstance(each.op, atoms.Where) else ())
    return tuple(each.op.text for each in choices if isinstance(each.op, ops.Text))


def _check_not_pooled(roots: Sequence[Node], memory: Memory) -> None:
    """Free text encodes all unknown levels alike, so two misspelt ones would never change a decision."""
    for each in find(roots, ops.Features):
        assert isinstance(each.op, ops.Features)
        features = memory.encoders[each.op.encoding].features
        pooled = {one.column: one.levels for one in features if isinstance(one, OneHot) and one.pools}
        for name, value in zip(each.op.assigned, each.args, strict=True):
            known = {tidy(str(level)) for level in pooled.get(name, ())}
            for text in (text for text in _texts([value]) if name in pooled and tidy(text) not in known):
                raise DataError(
                    f"cannot assign {text!r} to column {name!r}: fewer than {FEWEST_ROWS} training rows have that "
                    f"level, so the model does not know it. {suggestion(text, pooled[name])}"
                )


def checked_levels(
    roots: Sequence[Node], tables: Mapping[str, Table], memory: Memory
) -> dict[ops.Name, tuple[ops.Level, ...]]:
    """Raise for a level that no row has. Gives the levels of the compared columns, to remember."""
    present: dict[ops.Name, dict[ops.Level, None]] = {}
    wanted: dict[ops.Name, set[ops.Level]] = {}
    statistical = any(root.statistical for root in roots)
    named = [
        pair
        for pair in dict.fromkeys(named_levels(roots))
        if pair[0].name in tables[pair[0].distribution].all_names
    ]
    for index, (column, values) in enumerate(named):
        table, known = tables[column.distribution], memory.levels.get(column.name, ())
        table.isin(column.name, values, known)  # a near spelling gets the table's own message
        levels = table.labels(column.name)[1]
        values = spelled_as(values, (*table.levels(column.name).levels, *memory.known_levels(column.name)))
        named[index] = column, values
        present.setdefault(column.name, {}).update(dict.fromkeys(levels))
        wanted.setdefault(column.name, set()).update(values)
        gone = [value for value in values if value in known and value not in levels]
        if statistical and gone:
            _check_not_renamed(column.name, gone, [level for level in levels if level not in known], memory)
    for name in present if statistical else ():
        _check_still_binary(name, present[name], wanted[name], memory)
    for column, values in named:
        # A condition may leave out a group that only training had, or that the column's type declares.
        had = [*memory.known_levels(column.name), *tables[column.distribution].declared(column.name)]
        occurring = present[column.name] | dict.fromkeys(had)
        for value in values:
            meant = isinstance(value, str) or (
                statistical and len(values) == 1 and isinstance(column, ops.Column)
            )
            if meant and value not in occurring and not _is_inexact(value):
                raise DataError(
                    f"No row of column {column.name!r} equals {value!r}. {suggestion(value, occurring)}"
                )
    return {name: _worth_keeping(tuple(levels), wanted[name]) for name, levels in present.items()}


def shared_levels(
    roots: Sequence[Node], tables: Mapping[str, Table]
) -> dict[ops.Name, tuple[ops.Level, ...]]:
    """List, for each compared column, the levels that so many rows share that a saved file may hold them."""
    columns = dict.fromkeys((column.distribution, column.name) for column, _ in named_levels(roots))
    draws, found = declarations(roots), {}
    for source, name in columns:
        if name in tables[source].all_names:
            codes, levels = tables[source].labels(name)
            unit = draws.get(source, ops.Draws()).unit
            found[name] = common_among(levels, codes, owners_of_rows(tables[source], unit))
    return found


def _check_not_renamed(
    name: ops.Name, gone: Sequence[ops.Level], new: Sequence[ops.Level], memory: Memory
) -> None:
    """Raise if a level that the problem names is gone, and a new one may stand for it."""
    unlisted = memory.unlisted.get(name, 0)
    # Rare levels come and go, and a saved file has only counted those that the problem does not name.
    if not new or (len(new) <= unlisted and set(gone).isdisjoint(memory.common.get(name, ()))):
        return
    raise DataError(
        f"No row of column {name!r} equals {gone[0]!r}, as some did in training, while it now has "
        f"{listing(new, 5)}, which training had not{', or only rarely' * bool(unlisted)}. "
        "Spell the levels as the training table did."
    )


def _check_still_binary(
    name: ops.Name, levels: Collection[ops.Level], wanted: set[ops.Level], memory: Memory
) -> None:
    """Where training had two levels, "not this one" meant the other. A third would pass for it."""
    known, unlisted = memory.levels.get(name, ()), memory.unlisted.get(name, 0)
    new = [level for level in levels if level not in known and level not in wanted]
    if len(known) + unlisted != 2 or len(new) <= unlisted or len(levels) > _MOST_NUMBERS:
        return
    is_feature = any(name in encoder.columns for encoder in memory.encoders.values())
    is_key = any(
        key.op.name == name for keys in memory.groups for key in keys if isinstance(key.op, ops.Column)
    )
    if not (is_feature or is_key) or not set(known) <= set(levels):
        had = "two levels" if unlisted else listing(known)
        raise DataError(
            f"Column {name!r} had only {had} in training, and now has {listing(new, 5)}, which a "
            "comparison would count as the other level. Spell the levels as the training table did, or drop those rows."
        )


def _is_inexact(value: ops.Level) -> bool:
    """A float32 column holds such a number as a neighbour, so its levels cannot vouch for it."""
    return isinstance(value, float) and float(np.float32(value)) != value


def _worth_keeping(levels: tuple[ops.Level, ...], wanted: set[ops.Level]) -> tuple[ops.Level, ...]:
    most = _MOST_TEXTS if isinstance(levels[0], str) else _MOST_NUMBERS
    return levels if len(levels) <= most else tuple(level for level in levels if level in wanted)


def check_reductions(binding: Binding, roots: Sequence[Node]) -> None:
    """Reducing a single number changes nothing, and its author meant the hidden axis."""
    for each in walk(roots):
        if not each.op.reduces or binding.shapes[inner := each.args[0]]:
            continue
        if inner.keys:
            raise ModelingError(
                f"{describe(each)} would act within each group, never across groups, and each has one number. "
                "Use lowest or highest, or write each group with .given(key == level) and combine those."
            )
        column = isinstance(each.op, atoms.Sum) and inner.static and not find([inner], ops.Features)
        if inner.distribution and (
            column or isinstance(each.op, atoms.MeanOfEntries | atoms.LargestEntry | atoms.GeometricMean)
        ):
            raise ModelingError(
                f"{describe(each)} would act within each row, and each has one number. "
                "For a mean over rows use E[...], and for a limit on every row, always(...)."
            )


def check_label_domains(binding: Binding, roots: Sequence[Node]) -> None:
    """Look at every label, and every level that is assigned, before training does."""
    _check_not_pooled(roots, binding.memory)
    for each in walk(roots):
        label = None if each.op.label is None else each.args[each.op.label]
        if label is not None and label.static:
            shapes = [binding.shapes[arg] for arg in each.args]
            for rows in binding.chunks([label]) if label.distribution else [None]:
                check_labels(each, floats(binding.inputs([label], rows)[0]), shapes)


def check_monotone(binding: Binding, roots: Sequence[Node]) -> None:
    """A model's first call says which inputs are monotone, so its other calls must agree with that one."""
    for call in find(roots, ops.Call):
        assert isinstance(call.op, ops.Call)
        model = call.op.model
        for column in model.monotone if model.trainable else ():
            width = math.prod(binding.shapes[call.args[0]])
            binding.memory.inputs_of(model.name, width).check_alike(call.args[0], column)


def check_no_leak(binding: Binding, statement: Statement) -> None:
    """Raise if a model is scored against a label that is among its features."""
    in_objective = set(walk([statement.objective]))
    for each in walk(statement.roots, lambda other: () if isinstance(other.op, ops.Sup) else other.args):
        for score, label in _scored(each, each in in_objective):
            columns = {
                column.op.name for column in find([label], ops.Column) if isinstance(column.op, ops.Column)
            }
            for features in _own_features(score):
                encoded = set(binding.memory.encoders[features.encoding].columns) - set(features.assigned)
                if columns and columns <= encoded:
                    raise ModelingError(
                        f"The label {describe(label)} is among the features of {describe(score)}, so the model would "
                        f"read off the answer. Write D.features(exclude=[{listing(sorted(columns, key=str))}])."
                    )


def _scored(of: Node, in_objective: bool) -> Iterator[tuple[Node, Node]]:
    """Pairs of a prediction and its label. In a constraint, a difference may rightly be from a feature."""
    is_distance = in_objective and of.op.distance
    pair = of.args[:2] if of.op.loss or is_distance else ()
    if is_distance and isinstance(of.args[0].op, atoms.Subtract):
        pair = of.args[0].args
    for score, label in (pair, pair[::-1]) if len(pair) == 2 else ():
        if score.trainable and label.static:
            yield from (
                (score, each) for each in (label.args if isinstance(label.op, atoms.Concat) else [label])
            )


def _own_features(score: Node) -> list[ops.Features]:
    """The features that the last model before the score reads."""

    def children(each: Node) -> Sequence[Node]:
        inner = [arg for arg in each.args if not (isinstance(each.op, ops.Call) and arg.trainable)]
        return () if each.static and not isinstance(each.op, atoms.Concat) else inner

    return [each.op for each in walk([score], children) if isinstance(each.op, ops.Features)]

"""Counting a classifier's right and wrong decisions in each group that its constraints name."""

from collections.abc import Iterator, Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import means_in
from cslmodel._evaluation.groups import partition
from cslmodel._language import ops
from cslmodel._language.conditions import split_condition
from cslmodel._language.nodes import Node, constant, find, mean, mean_parts, node, walk
from cslmodel._language.printing.text import describe

from .._claims.subtraction import are_few
from .._evidence import Decisions, Tally
from .measuring import Measurement

_TWO_CLASSES = ("True positives", "False positives", "False negatives", "True negatives")
#: Sums those four into all rows, those with each label, and those with each decision.
_MARGINS = np.array([[1, 1, 0, 1, 0], [1, 0, 1, 1, 0], [1, 1, 0, 0, 1], [1, 0, 1, 0, 1]])
_MORE_CLASSES = ("Right", "Wrong")
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MOST_KEYS = 4
#: The size of a withheld cell, in the search for cells that nearly equal another.
_UNSEEN = -(10**12)


def decision_tables(
    measurement: Measurement, roots: Sequence[Node], stated: Node | None, most_groups: int
) -> Iterator[tuple[Decisions, dict[Node, Array]]]:
    """Give a table for each key, with the means that a reader could compute from it and the rows of each."""
    binding = measurement.binding
    decision, label = _outcome(binding, roots, stated)
    is_binary = decision is None or decision.event
    classes = range(-1, 2) if decision is None or is_binary else range(binding.shapes[decision.args[0]][0])
    truth = None if label is None or binding.shapes.get(label) else measurement.column(label)
    # The label of a loss may also be soft, or a vector.
    if truth is None or truth.dtype == object or not np.isin(truth, classes).all():
        if stated is not None:
            raise ModelingError(
                f"label is {describe(stated)}, which is not each row's class. Write an event, as in "
                "D['default'] == 'yes', or for more classes D['class'].codes(levels)."
            )
        return
    if decision is None or label is None or decision.distribution != label.distribution:
        return
    said = _decided(measurement, decision)
    cell = 2 * (said <= 0) + (truth <= 0) if is_binary else (said != truth).astype(np.intp)
    headings = _TWO_CLASSES if is_binary else _MORE_CLASSES
    means = [each for each in means_in(roots) if each.args[0].distribution == label.distribution]
    keys = [key for key in _keys(means, label) if len(partition(binding, (key,))[1]) <= most_groups]
    for key in [*keys[:_MOST_KEYS], *[None] * (not keys)]:
        codes, groups = (np.zeros(len(cell), np.intp), (None,)) if key is None else partition(binding, (key,))
        counts = np.bincount(
            codes.astype(np.intp) * len(headings) + cell, minlength=len(groups) * len(headings)
        )
        counts = counts.reshape(len(groups), -1)
        # Each count is a figure of the group's rows with one label, and of those with one decision.
        margins = counts @ _MARGINS if is_binary else counts.sum(1, keepdims=True)
        hidden = _withheld(margins)
        tallies = [
            Tally(group, sum(own), () if is_hidden else tuple(own))
            for group, own, is_hidden in zip(groups, counts.tolist(), hidden, strict=True)
        ]
        table = Decisions(
            describe(decision, 200),
            describe(label, 200),
            None if key is None else describe(key, 80),
            headings,
            tuple(tallies),
        )
        yield table, _implied(decision, label, key, np.where(hidden[:, None], _UNSEEN, margins))


def _withheld(margins: Array) -> Array:
    """Mark the groups with a small margin, and more of the smallest until no total gives those away."""
    hidden = are_few(margins).any(axis=1)
    for group in np.argsort(margins[:, 0], kind="stable"):
        if not hidden.any() or not (
            are_few(margins[hidden].sum(0)).any() or margins[hidden, 0].sum() < FEWEST_ROWS
        ):
            break
        hidden[group] = True
    return hidden


def _implied(decision: Node, label: Node, key: Node | None, margins: Array) -> dict[Node, Array]:
    keys = [key] if key else []
    if not decision.event:
        return {mean(node(atoms.Top(), *decision.args, label), None, keys): margins[:, 0]}
    found = {
        mean(value, None, keys): margins[:, 0]
        for value in (decision, label, node(atoms.Xor(), decision, label))
    }
    conditions = {label: margins[:, 1], node(atoms.Not(), label): margins[:, 2]} if label.event else {}
    return found | {mean(decision, condition, keys): rows for condition, rows in conditions.items()}


def _keys(means: Sequence[Node], label: Node) -> list[Node]:
    """The keys of every `.by`, one at a time; or, if there is none, the conditions that pick out groups."""
    conditions = (split_condition(mean_parts(each)[1])[0] for each in means)
    events = [part for each in conditions if each for part in _clauses(each)]
    outcome = set(find([label], ops.Column))
    for found in ([key for each in means for key in mean_parts(each)[2]], events):
        if keys := [key for key in dict.fromkeys(found) if outcome.isdisjoint(find([key], ops.Column))]:
            return keys
    return []


def _clauses(condition: Node) -> list[Node]:
    parts = walk([condition], lambda each: each.args if isinstance(each.op, atoms.And | atoms.Not) else ())
    return [each for each in parts if not isinstance(each.op, atoms.And | atoms.Not)]


def _outcome(binding: Binding, roots: Sequence[Node], label: Node | None) -> tuple[Node | None, Node | None]:
    """Find the decision and the label: from a loss, from an error rate, or from what a frozen classifier predicts."""
    plain = _as_observed(binding, roots)
    for each in plain if label is None else ():
        if isinstance(each.op, atoms.CrossEntropy | atoms.Hinge | atoms.Top) and _is_label(each.args[1]):
            return _decision(binding, plain, each.args[0]), each.args[1]
    for each in plain if label is None else ():
        for decision, truth in (each.args, each.args[::-1]) if isinstance(each.op, atoms.Xor) else ():
            if _is_label(truth) and (_is_scored(decision) or _is_threshold(decision) > _is_threshold(truth)):
                return decision, truth
    score = next((each for each in plain if isinstance(each.op, ops.Call)), None)
    if score is None:  # a column of scores
        thresholds = (each.args[0] for each in means_in(roots) if each.args[0] in plain)
        return next((_rising(each, each.args[0]) for each in thresholds if _is_threshold(each)), None), label
    return _decision(binding, plain, score), label or _predicted_column(binding, roots, score)


def _as_observed(binding: Binding, roots: Sequence[Node]) -> list[Node]:
    """The per-row nodes that read rows as they are: with no noise, attack or assignment. Each event is one a row."""
    changed: set[Node] = set()
    for each in (order := walk(roots)):
        is_assigned = isinstance(each.op, ops.Assigned) or bool(getattr(each.op, "assigned", ()))
        if is_assigned or each.random or each.perturbed or not changed.isdisjoint(each.args):
            changed.add(each)
    found = (each for each in order if each.distribution and each not in changed)
    return [each for each in found if not (each.event and binding.shapes[each])]


def _is_label(value: Node) -> bool:
    return value.distribution is not None and not _is_scored(value)


def _is_scored(value: Node) -> bool:
    return value.trainable or bool(find([value], ops.Call))


def _is_threshold(event: Node) -> bool:
    return isinstance(event.op, atoms.Compare) and event.op.relation in _OPPOSITES


def _decision(binding: Binding, nodes: Sequence[Node], score: Node) -> Node | None:
    """The class that the scores predict: by the first threshold that the constraints put on them, or else by 0."""
    if shape := binding.shapes[score]:
        return node(atoms.Argmax(), score) if len(shape) == 1 else None
    for each in filter(_is_threshold, nodes):
        for side in each.args:
            if score in walk([side], _rises_with):
                return _rising(each, side)
    return node(atoms.Compare(">"), score, constant(0.0))


def _rises_with(value: Node) -> Sequence[Node]:
    if isinstance(value.op, atoms.Subtract):
        return value.args[:1]
    return value.args if isinstance(value.op, atoms.Add | atoms.Sigmoid) else ()


def _rising(threshold: Node, side: Node) -> Node:
    """The threshold or its opposite, whichever is true where this side is large."""
    assert isinstance(threshold.op, atoms.Compare)
    if (">" in threshold.op.relation) == (side is threshold.args[0]):
        return threshold
    return _opposite(threshold)


def _opposite(threshold: Node) -> Node:
    assert isinstance(threshold.op, atoms.Compare)
    return node(atoms.Compare(_OPPOSITES[threshold.op.relation]), *threshold.args)


def _decided(measurement: Measurement, decision: Node) -> Array:
    """Each row's decision, without running the model again if its opposite was measured."""
    if _is_threshold(decision) and measurement.has(_opposite(decision)):
        return 1 - measurement.column(_opposite(decision))
    return measurement.column(decision)


def _predicted_column(binding: Binding, roots: Sequence[Node], call: Node) -> Node | None:
    """The label, if the conditions read just one column that holds a frozen classifier's classes and is no input."""
    assert isinstance(call.op, ops.Call)
    classes, read, found = call.op.model.classes, call.args[0].op, []
    means = [each for each in means_in(roots) if each.keys]
    conditions = [condition for each in means if (condition := mean_parts(each)[1])]
    for column in find(conditions, ops.Column) if classes and isinstance(read, ops.Rows) else ():
        assert isinstance(column.op, ops.Column) and isinstance(read, ops.Rows) and classes
        table, name = binding.tables[column.op.distribution], column.op.name
        is_other = (
            read.may_read(name) or any(column in mean_parts(each)[2] for each in means) or table.shape(name)
        )
        if not is_other and set(table.labels(name)[1]) == set(classes):
            found.append(node(ops.IsIn(classes[1:]) if len(classes) == 2 else ops.Codes(classes), column))
    return found[0] if len(found) == 1 else None

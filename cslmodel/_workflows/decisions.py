"""Whether a model makes one decision for all the rows, or all but a few, when it could have done better."""

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import Node, find, mean_parts, number, walk
from cslmodel._language.printing.text import describe

#: "All but a few" leaves out at most this share of the rows: the size of the gaps that limits commonly allow.
FEW = 0.02
#: Where the other labels have no more than this share, even a good model may find few rows likely to have them.
_RARE = 0.2
#: A limit on a rate this near to 0 or 1 asks for one-sided decisions.
_EXTREME = 0.1
#: Another threshold on the same scores does clearly better if it saves this share of the errors, beyond chance.
_CLEAR_GAIN = 0.1

#: What lies between a score and its threshold. A margin with anything else, such as `abs`, describes an error.
_MONOTONE = (
    *(atoms.Add, atoms.Subtract, atoms.Negate, atoms.Multiply, atoms.Divide, atoms.MatMul, atoms.Where),
    *(atoms.Sigmoid, atoms.Softmax, atoms.Index, ops.Call, ops.Parameter, ops.Assigned),
)


def one_sided_decisions(statement: Statement, evaluator: Evaluator) -> str | None:
    """Describe the first such decision that a rate counts, or that `predict` makes under limits."""
    rates = [root for root in statement.roots if root.distribution is None and root.stepped]
    shipped = [statement.predict] if statement.predict and statement.constraints else []
    counted = set(walk(rates))
    for decision in walk([*rates, *shipped]):
        if not (decision.trainable and decision.distribution) or decision.perturbed or decision.random:
            continue
        may_be_few = decision not in counted or _is_asked_for(decision, statement)
        if isinstance(decision.op, atoms.Compare) and decision.op.relation != "==":
            found = _of_threshold(decision, statement, evaluator, may_be_few=may_be_few)
        elif isinstance(decision.op, atoms.Argmax | atoms.Top | atoms.SameTop):
            found = _of_classes(decision, statement, evaluator, may_be_few=may_be_few)
        else:
            continue
        if found:
            return found
    return None


def _of_threshold(
    decision: Node, statement: Statement, evaluator: Evaluator, *, may_be_few: bool
) -> str | None:
    moving = [
        each
        for each in walk(decision.args, lambda each: () if isinstance(each.op, ops.Call) else each.args)
        if each.trainable
    ]
    calls = [each for each in moving if isinstance(each.op, ops.Call)]
    if (
        evaluator.binding.shapes[decision]
        or len(calls) > 1
        or not all(isinstance(n.op, _MONOTONE) for n in moving)
    ):
        return None
    labels = _labels(decision, statement, evaluator, classes=2)
    threshold = next((number(arg) for arg in decision.args if number(arg) is not None), None)
    # A limit that asks for `sigmoid(score) > 0.99` to be seldom true is about confidence, and no row need meet it.
    if calls and threshold != 0 and _is_asked_for(decision, statement):
        return None
    # With no labels, `order >= demand` in every row is a service level that is met, and no decision.
    is_plain = threshold is not None and any(arg in calls for arg in decision.args)
    is_compared = not calls and decision in walk(find(statement.roots, ops.AcrossGroups))
    if not (is_plain or is_compared or labels is not None):
        return None
    # A prediction of an amount may well be past some level in few rows.
    may_be_few |= labels is None and is_plain and threshold != 0
    decisions = evaluator.value(decision)
    if FEW < decisions.mean() < 1 - FEW:
        return None
    left, right = (evaluator.value(side).ravel() for side in decision.args)
    margins = left - right
    if labels is not None and np.mean(margins * (labels - labels.mean())) < 0:
        margins = -margins
    where = _where(np.column_stack([0 * margins, margins]), decisions, labels, may_be_few=may_be_few)
    return where and f"{describe(decision, 100)} is {'true' if decisions.mean() > 0.5 else 'false'} {where}"


def _of_classes(
    decision: Node, statement: Statement, evaluator: Evaluator, *, may_be_few: bool
) -> str | None:
    for node in decision.args:
        if node.trainable and len(shape := evaluator.binding.shapes[node]) == 1:
            scores = evaluator.rows([node])[0]
            labels, classes = _labels(decision, statement, evaluator, shape[0]), scores.argmax(axis=1)
            if where := _where(scores, classes, labels, may_be_few=may_be_few):
                return f"argmax({describe(node, 100)}) is {np.bincount(classes).argmax()} {where}"
    return None


def _where(scores: Array, decisions: Array, labels: Array | None, *, may_be_few: bool) -> str | None:
    """In which rows the decisions are the same, if that is a fault."""
    others = len(decisions) - int(np.unique(decisions, return_counts=True)[1].max())
    if others > (0 if may_be_few else FEW * len(decisions)) or not np.isfinite(scores).all():
        return None
    if labels is not None and _suits_a_rare_class(scores, labels):
        return None
    return f"in all but {others:,} of {len(decisions):,} training rows" if others else "in every training row"


def _suits_a_rare_class(scores: Array, labels: Array) -> bool:
    """Whether the model picks the label that most rows have, and no threshold on its scores would clearly err less."""
    picks = scores.argmax(axis=1)
    usual = np.bincount(picks).argmax()
    if np.mean(labels != usual) > _RARE:
        return False
    rivals = np.where(np.arange(scores.shape[1]) == usual, -np.inf, scores)
    leads = scores[:, usual] - rivals.max(axis=1)
    order = np.argsort(leads)
    gains = np.cumsum((1.0 * (rivals.argmax(axis=1) == labels) - (labels == usual))[order])
    ends = np.append(np.diff(leads[order]) > 0, True)  # a threshold cannot part tied rows
    errors, least = np.sum(picks != labels), np.sum(labels != usual) - gains[ends].max(initial=0)
    return bool(np.ptp(leads) > 0 and errors - least <= max(_CLEAR_GAIN * errors, np.sqrt(errors)))


def _is_asked_for(decision: Node, statement: Statement) -> bool:
    """Whether a limit such as `P[flag] <= 0.01` or `recall >= 0.99` reads the decision."""
    for comparison in statement.constraints.values():
        for side, other in ((comparison.left, comparison.right), (comparison.right, comparison.left)):
            limit = number(other)
            is_extreme = limit is not None and min(abs(limit), abs(1 - limit)) <= _EXTREME + 1e-9
            is_level = len(means_in([side])) == 1 and not find([side], ops.Spread)
            if is_extreme and is_level and decision in walk([side]):
                return True
    return False


def _labels(decision: Node, statement: Statement, evaluator: Evaluator, classes: int) -> Array | None:
    """The classes that the decision or its scores are judged against, if the statement has any."""
    binding, owners = evaluator.binding, {each for each in walk([decision]) if each.trainable}

    def judges(first: Node, second: Node | None) -> list[Node]:
        pairs = ((first, second), (second, first)) if second else ()
        return [label for label, judged in pairs if label.static and owners.intersection(walk([judged]))]

    losses = find(statement.roots, atoms.CrossEntropy | atoms.Hinge | atoms.Top | atoms.Xor)
    found = [label for loss in losses for label in judges(*loss.args)]
    # An objective may also count the kinds of error: `P[flag & ~y]`, or `P[flag].given(y)`.
    found += [label for both in find([statement.objective], atoms.And) for label in judges(*both.args)]
    found += [label for mean in means_in([statement.objective]) for label in judges(*mean_parts(mean)[:2])]
    for label in found:
        if label.distribution == decision.distribution and not binding.shapes[label]:
            values = floats(binding.static(label))
            if np.isin(values, np.arange(classes)).all():
                return values
    return None

"""What deserves a warning about a solution, although it is no error."""

from collections.abc import Mapping

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._compiler.trained import Standing
from cslmodel._display.notes import advised, sentences
from cslmodel._display.text import digits_apart
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._evaluation.passes import is_bulky
from cslmodel._evaluation.values import floats, take
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, find, mean_parts
from cslmodel._language.printing.text import describe

from .decisions import FEW, one_sided_decisions

#: A mean of fewer rows has a standard error above a tenth of their deviation.
_ENOUGH_ROWS = 100
#: A network can learn several hundred rows by heart.
_ENOUGH_FOR_A_NETWORK = 500
_PROBE_ROWS = 16
_TOO_TIGHT = advised("A constraint may leave no better choice.", "try a looser limit.", ";")
#: Of a constant's loss: a gain that is only the solver's tolerance, and one that a few rows can give by chance.
_NO_GAIN, _SLIGHT_GAIN = 1e-4, 0.05


def miss(name: str, comparison: Comparison, standing: Standing) -> str:
    where = " in its worst row" if comparison.per_row else ""
    if standing.group is not None:
        where = f" in the group {standing.group!r}"
    left, right = standing.left, standing.right
    if np.isnan(left) or np.isnan(right):
        return f"{name!r} is undefined{where}, as 0 / 0 is when no row meets a condition."
    digits = digits_apart(left, right)
    return f"{name!r} is {left:.{digits}g}{where}, and must be {comparison.sense} {right:.{digits}g}."


def cautions(statement: Statement, evaluator: Evaluator, standings: Mapping[str, Standing]) -> list[str]:
    """List the warnings that a solution deserves. The evaluator must have summarised every mean of the statement."""
    found = [
        _few_rows(statement, evaluator, standings),
        like_a_constant(statement, evaluator),
        _unsteady(statement, evaluator),
    ]
    return [message for message in found if message]


def _few_rows(statement: Statement, evaluator: Evaluator, standings: Mapping[str, Standing]) -> str | None:
    trained = [owner for owner in owners(statement.roots) if owner.trainable]
    enough = _ENOUGH_ROWS if all(model.linear for model in trained) else _ENOUGH_FOR_A_NETWORK
    thin = []
    for name, standing in standings.items():
        comparison = statement.constraints[name]
        if standing.rows is not None and standing.rows < enough and not comparison.per_row:
            mean = min(means_in([comparison.excess]), key=lambda each: evaluator.summaries[each].count.min())
            groups = evaluator.binding.groups.get(mean)
            where = f" in the group {groups[evaluator.summaries[mean].count.argmin()]!r}" if groups else ""
            thin.append(f"{name!r} rests on {standing.rows} training row{'s' * (standing.rows != 1)}{where}")
    if not thin:
        return None
    more = f"; and {len(thin) - 3:,} more on few" if len(thin) > 3 else ""
    return advised(
        f"The constraint {'; '.join(thin[:3])}{more}. A limit that is met on so few can be far off on new rows.",
        "check it with certify, or merge small groups.",
        ":",
    )


def _unsteady(statement: Statement, evaluator: Evaluator) -> str | None:
    """Say so if a user's module gives a row one score and then another, as then no status describes it."""
    binding, rng = evaluator.binding, np.random.default_rng(0)
    for call in find(statement.roots, ops.Call):
        assert isinstance(call.op, ops.Call) and call.distribution is not None
        if call.op.model.module is None or call.perturbed:
            continue
        rows = min(_PROBE_ROWS, evaluator.parameters[call.op.model.name].batch_size or _PROBE_ROWS)
        table = binding.tables[call.distribution].take(slice(2 if is_bulky(binding.shapes[call]) else rows))
        scope = binding.scope(table, evaluator.parameters, rng)
        inputs, half = scope.run(call.args, {}), slice((len(table) + 1) // 2)
        among_more, alone = scope.step(call, inputs)[half], scope.step(call, [take(x, half) for x in inputs])
        if np.abs(among_more - alone).max() > 1e-2 * np.abs(among_more).max():
            return advised(
                f"The model {call.op.model.name!r} gives a row different scores from call to call in evaluation mode, "
                "so the figures are for one draw and one batching.",
                "Pass training=self.training to dropout, let BatchNorm track running statistics, and take any other "
                "randomness from D.noise.",
            )
    return None


def like_a_constant(statement: Statement, evaluator: Evaluator) -> str | None:
    """Say so if a plain loss in the objective is no lower than a constant's, or if one decision fits all."""
    for mean in means_in([statement.objective]):
        value, condition, keys = mean_parts(mean)
        fit = None if condition or keys or statement.maximize else _best_constant(value, evaluator.binding)
        if fit is None:
            continue
        (score, best), loss = fit, evaluator.summaries[mean].mean.item()
        if best == 0:
            return f"The target of {describe(mean, 100)} is the same in every training row, so a constant fits it."
        figures = f"{describe(mean, 100)} is {loss:.4g}, and a constant gives {best:.4g}"
        if loss >= best * (1 - _NO_GAIN):
            return sentences(f"The model is no better than a constant: {figures}.", _TOO_TIGHT)
        is_slight = loss >= best * (1 - _SLIGHT_GAIN) and not (score.event or score.perturbed)
        if is_slight and (share := _common_share(score, evaluator)) >= 1 - FEW:
            return sentences(
                f"The model is no better than a constant, which it is in {share:.1%} of the training rows: "
                f"{figures}.",
                _TOO_TIGHT,
            )
    found = one_sided_decisions(statement, evaluator)
    return found and sentences(f"The model's decisions are no better than a constant: {found}.", _TOO_TIGHT)


def _common_share(score: Node, evaluator: Evaluator) -> float:
    """The share of the rows that have the median score, to rounding."""
    scores = evaluator.rows([score])[0]
    scores = scores.reshape(len(scores), -1)
    return float(np.isclose(scores, np.median(scores, axis=0), rtol=1e-9, atol=0).all(axis=1).mean())


def _best_constant(loss: Node, binding: Binding) -> tuple[Node, float] | None:
    """The prediction in a familiar loss, and the least mean of the loss over constant predictions."""
    op, pair = loss.op, loss.args
    if len(pair) == 1:  # a distance of a residual, or the opposite of a right decision
        inner = pair[0].op
        is_loss = (
            isinstance(inner, atoms.Subtract) if op.distance else op.event and inner.event and inner.loss
        )
        pair = pair[0].args
    else:
        is_loss = op.loss or op.distance
    if not (is_loss and isinstance(op, atoms.Atom) and len(pair) == 2):
        return None
    score, label = sorted(pair, key=lambda each: each.static)
    per_row = score.distribution and label.distribution
    if not (per_row and score.trainable and label.static) or binding.shapes[label] or binding.shapes[loss]:
        return None
    least = op.baseline(floats(binding.static(label)), binding.shapes[score])
    return None if least is None else (score, least)

"""How far rounding can move a row's value, when its scores are summed in another order or in float32."""

import math
from collections.abc import Iterator

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._data import Design
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, node, walk

from .analysis import lipschitz
from .program import PerRow, Program

#: Of the sum of the absolute terms of a score. The input, the weight and the addition each round by half an epsilon.
_FLOAT32 = 1.5 * float(np.finfo(np.float32).eps)
#: Of a typical value, for sums in float64: hundreds of epsilons, as their terms are not known and may cancel.
_FLOAT64 = 1e-13
#: A user's module hides its terms, so they are taken to add up to this many typical scores.
_HIDDEN_TERMS = 10
#: Only rows within this share of a typical gap are measured, and the nearest few in any case.
_NEAR, _FEWEST = 1e-3, 32
#: Rows that are encoded densely at once.
_BATCH = 1024


def room(program: Program, row: PerRow, evaluator: Evaluator) -> Array:
    """Each row of an `always` must stay this far inside its limit for rounding not to carry it over."""
    (values,) = evaluator.rows([row.value])
    if not row.value.smooth or program.is_pinned(row):
        return np.zeros(len(values))
    size = typical(values)
    gaps = np.where(True if row.mask is None else row.mask, -values, np.inf)
    return _FLOAT64 * size + _errors(program, row.value, evaluator, gaps, size)


def ties(program: Program, evaluator: Evaluator) -> Array:
    """The rounding error of each training row whose decision that error could reverse."""
    found = [np.zeros(0)]
    for margin in dict.fromkeys(_margins(program)):
        values = flat(evaluator.rows([margin])[0])
        if values.shape[1] > 1 and not isinstance(margin.op, atoms.Subtract):
            gaps = np.diff(np.sort(values, axis=1)[:, -2:])[:, 0] / 2
        else:
            gaps = np.abs(values).min(axis=1)
        errors = _errors(program, margin, evaluator, gaps, typical(values))
        found.append(errors[gaps < errors])
    return np.concatenate(found)


def _margins(program: Program) -> Iterator[Node]:
    """The values that decide: a difference or one score by its sign, and several scores by the largest."""
    for each in walk(program.statement.all_roots):
        if not (each.distribution and each.trainable) or each.random or each.perturbed:
            continue
        if isinstance(each.op, atoms.Compare) and each.op.relation != "==":
            margin = node(atoms.Subtract(), *each.args)
        elif each.op.classifies:
            margin = each.args[0]
        else:
            continue
        models = [call.op.model for call in find([margin], ops.Call) if isinstance(call.op, ops.Call)]
        trained = [model for model in models if model.trainable]
        is_ours = all(model.differentiable and not model.user_code for model in trained)
        if trained and is_ours and margin.smooth and not find([margin], ops.WorstCase):
            yield margin


def typical(values: Array) -> float:
    """The mean size of the finite values; 0 if there are none."""
    finite = np.abs(values[np.isfinite(values)])
    return float(finite.mean()) if finite.size else 0.0


def _errors(program: Program, value: Node, evaluator: Evaluator, gaps: Array, size: float) -> Array:
    """The error that float32 scores leave in `value`, in the rows with small `gaps`, and 0 in the rest."""
    errors = np.zeros(len(gaps))
    calls = [each for each in find([value], ops.Call) if each.trainable and not each.perturbed]
    # A value that only `predict` reads has no facts, and is a score set against a threshold.
    is_known = all(each in program.facts for each in walk([value]))
    gain = lipschitz(value, program.facts) if is_known else 1.0
    if not calls or not math.isfinite(gain) or value.statistical:
        return errors
    fewest = min(_FEWEST, len(gaps)) - 1
    near = np.flatnonzero((gaps <= max(_NEAR * size, np.partition(gaps, fewest)[fewest])) & (gaps < np.inf))
    binding, name = evaluator.binding, str(value.distribution)
    for start in range(0, len(near), _BATCH):
        rows = near[start : start + _BATCH]
        part = Evaluator(binding.on({name: binding.tables[name].take(rows)}), evaluator.parameters)
        errors[rows] = gain * _FLOAT32 * np.max([_terms(call, part, size / (gain or 1)) for call in calls], 0)
    return errors


def _terms(call: Node, evaluator: Evaluator, size: float) -> Array:
    """The sum of the absolute terms of each row's score."""
    assert isinstance(call.op, ops.Call)
    if call.op.model.differentiable and not call.op.model.user_code:
        source = call.args[0]
        x = evaluator.binding.static(source) if source.static and source.distribution else None
        x = x.sparse() if isinstance(x, Design) and x.matrices else flat(evaluator.rows([source])[0])
        if (sizes := evaluator.parameters[call.op.model.name].term_sizes(x)) is not None:
            return flat(sizes).max(axis=1)
    return _HIDDEN_TERMS * (np.abs(flat(evaluator.rows([call])[0])).max(axis=1) + size)

"""Atoms as forms. A smooth atom of each entry brings its own `derivatives`, and needs nothing here.

The rules below write the others, which have kinks, steps or several entries, in those few functions that the method
knows how to smooth. A rule takes the atom and its arguments for one row or group, as NumPy arrays of forms.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cslmodel import _atoms as atoms
from cslmodel._language.nodes import Node

from ..derivatives import functions
from ..derivatives.functions import Absolute, Huber, Length, OfAtom, Step, Winner
from .algebra import Form, as_form, call, total

Forms: TypeAlias = NDArray[Any]  # of `Form` objects


def has_rule(node: Node) -> bool:
    """Whether an atom can be translated with these arguments."""
    atom, others = node.op, node.args[1:]
    assert isinstance(atom, atoms.Atom)
    is_written = atom.rearranges or type(atom) in _ENTRYWISE or type(atom) in _WHOLE
    if isinstance(atom, atoms.Top) or not is_written:
        is_smooth = atom.elementwise and atom.differentiable
        return (is_written or is_smooth) and all(arg.static for arg in others)
    return atom != atoms.Compare("==")


def apply_rule(atom: atoms.Atom, arguments: Sequence[Forms]) -> Forms:
    if not atom.elementwise:
        result = _WHOLE.get(type(atom), _rearranged)(atom, *arguments)
        forms = as_forms([result], ()) if isinstance(result, Form) else result
        return forms.reshape(()) if forms.shape == (1,) else forms
    rule, entries = _ENTRYWISE.get(type(atom), _smooth), np.broadcast(*arguments)
    rows = entries if len(arguments) > 1 else ((form,) for form in arguments[0].flat)
    return as_forms([rule(atom, *row) for row in rows], entries.shape)


def as_forms(forms: Sequence[Form], shape: tuple[int, ...]) -> Forms:
    return np.fromiter(forms, object, len(forms)).reshape(shape)


def _absolute(u: Form) -> Form:
    return call(Absolute(), u)


def _larger(a: Form, b: Form) -> Form:
    return 0.5 * (a + b + _absolute(a - b))


def _smaller(a: Form, b: Form) -> Form:
    return 0.5 * (a + b - _absolute(a - b))


def _relu(u: Form) -> Form:
    return 0.5 * (u + _absolute(u))


def largest(forms: Sequence[Form]) -> Form:
    half = len(forms) // 2
    return _larger(largest(forms[:half]), largest(forms[half:])) if half else forms[0]


def _clip(atom: atoms.Clip, u: Form) -> Form:
    below = _relu(atom.low - u) if math.isfinite(atom.low) else 0.0
    above = _relu(u - atom.high) if math.isfinite(atom.high) else 0.0
    return u + below - above


def _power(atom: atoms.Power, u: Form) -> Form:
    return u * u if atom.exponent == 2 else call(OfAtom(atom), u)


def _where(_: atoms.Where, condition: Form, a: Form, b: Form) -> Form:
    def part(weight: Form, form: Form) -> Form:
        if weight.terms:
            return weight * form
        # The branch that is not taken may hold NaN.
        return weight * Form(form.terms, as_form(np.where(weight.offset > 0, form.offset, 0.0)).offset)

    return part(condition, a) + part(1 - condition, b)


def _compare(atom: atoms.Compare, a: Form, b: Form) -> Form:
    return call(Step(strict="=" not in atom.relation), a - b if ">" in atom.relation else b - a)


def _differ(atom: atoms.Xor, a: Form, b: Form) -> Form:
    # Equal to a + b - 2ab on 0 and 1, but unlike that its stand-in vanishes where the two scores agree.
    return _absolute(a - b) if a.terms and b.terms else atom.value(a, b)


def _pinball(atom: atoms.Pinball, prediction: Form, target: Form) -> Form:
    under = target - prediction
    return (atom.quantile - 0.5) * under + 0.5 * _absolute(under)


def _dot(a: Sequence[Form], b: Sequence[Form]) -> Form:
    return total(left * right for left, right in zip(a, b, strict=True))


def _sum_squares(x: Forms) -> Form:
    return total(form * form for form in x.flat)


def _norm(atom: atoms.Norm, x: Forms) -> Form:
    if atom.p == 2 and x.size > 1:
        return call(Length(), _sum_squares(x))
    sizes = [_absolute(form) for form in x.flat]
    if atom.p == math.inf or x.size == 1:
        return largest(sizes)
    if atom.p == 1:
        return total(sizes)
    return _smooth(atoms.Power(1 / atom.p), total(_smooth(atoms.Power(atom.p), size) for size in sizes))


def _geometric_mean(atom: atoms.GeometricMean, x: Forms) -> Form:
    shares = zip(atom.exponents(x.size).tolist(), x.flat, strict=True)
    return _smooth(atoms.Exp(), total(share * _smooth(atoms.Log(), form) for share, form in shares if share))


def _quadratic_form(_: atoms.QuadForm, x: Forms, matrix: Forms) -> Form:
    entries = list(x.flat)
    return _dot(entries, [_dot(list(row), entries) for row in matrix.reshape(x.size, x.size)])


def _sum_along(atom: atoms.SumAlong, x: Forms) -> Forms:
    lines = np.moveaxis(x, atom.axis, -1)
    return as_forms([total(line) for line in lines.reshape(-1, lines.shape[-1])], lines.shape[:-1])


def _take(atom: atoms.Take, x: Forms, positions: Forms) -> Forms:
    return atom.value(x[None], np.array([form.offset for form in positions.flat]))[0, ...]


def _targets(label: Forms, classes: int) -> list[Form]:
    """Make class probabilities, from class numbers or as they are."""
    return list(label) if label.ndim else [as_form(label.item().offset == k) for k in range(classes)]


def _log_probabilities(scores: Forms) -> list[Form]:
    if not scores.ndim:
        return [-call(functions.softplus, scores.item()), -call(functions.softplus, -scores.item())]
    normaliser = call(functions.log_sum_exp, *scores)
    return [score - normaliser for score in scores]


def _exponentials(forms: Sequence[Form]) -> list[Form]:
    return [call(OfAtom(atoms.Exp()), form) for form in forms]


def _cross_entropy(atom: atoms.CrossEntropy, scores: Forms, labels: Forms) -> Form | Forms:
    if scores.ndim == 2:  # a sequence: steps by classes
        steps = zip(scores, labels.flat, strict=True)
        losses = [apply_rule(atom, [step, as_forms([label], ())]).item() for step, label in steps]
        return as_forms(losses, (len(losses),))
    if scores.ndim:
        return call(functions.log_sum_exp, *scores) - _dot(list(scores), _targets(labels, len(scores)))
    return _binary_loss(scores.item(), labels.item())


def _binary_loss(score: Form, label: Form) -> Form:
    if label.terms:
        return call(functions.softplus, score) - label * score
    # softplus(s) - y s would cancel away the small loss of a row that is fitted well.
    nearest = 1.0 * (label.offset > 0.5)
    loss, softness = call(functions.softplus, score * (1 - 2 * nearest)), nearest - label.offset
    return loss + score * softness if np.any(softness) else loss


def _hinge(_: atoms.Hinge, scores: Forms, labels: Forms) -> Form:
    if not scores.ndim:
        return _relu(1 - scores.item() * (2 * labels.item() - 1))
    right = _targets(labels, len(scores))
    rivals = [score + (1 - hit) for score, hit in zip(scores, right, strict=True)]
    return largest(rivals) - _dot(list(scores), right)


def _divergence(_: atoms.KullbackLeibler, a: Forms, b: Forms) -> Form:
    log_p, log_q = _log_probabilities(a), _log_probabilities(b)
    return _dot(_exponentials(log_p), [p - q for p, q in zip(log_p, log_q, strict=True)])


def _entropy(atom: atoms.Entropy, scores: Forms) -> Form:
    log_p = _log_probabilities(scores)
    return -_dot(_exponentials(log_p), log_p)


def _softmax(_: atoms.Softmax, scores: Forms) -> Forms:
    rows = scores.reshape(-1, scores.shape[-1])
    return as_forms([form for row in rows for form in _exponentials(_log_probabilities(row))], scores.shape)


def _same_top(_: atoms.SameTop, a: Forms, b: Forms) -> Form:
    for fixed, moving in ((a, b), (b, a)):
        if not any(form.terms for form in fixed):
            label = np.argmax(np.broadcast_arrays(*(form.offset for form in fixed)), axis=0)
            return call(Winner(True, label), *moving)
    changes = (call(Winner(True, k), *a) - call(Winner(True, k), *b) for k in range(len(a)))
    return 1 - 0.5 * total(map(_absolute, changes))


def _matrix_product(_: atoms.MatMul, a: Forms, b: Forms) -> Forms:
    left, right = a.reshape((1, 1, *a.shape)[-2:]), b.reshape((*b.shape, 1, 1)[:2])
    return as_forms([_dot(row, column) for row in left for column in right.T], a.shape[:-1] + b.shape[1:])


def _rearranged(atom: atoms.Atom, *arguments: Forms) -> Forms:
    return atom.value(*(argument[None] for argument in arguments))[0, ...]


def _arithmetic(atom: atoms.Atom, *arguments: Form) -> Form:
    return atom.value(*arguments)


def _smooth(atom: atoms.Atom, *arguments: Form) -> Form:
    return call(OfAtom(atom), *arguments)


_OPERATORS = (atoms.Add, atoms.Subtract, atoms.Negate, atoms.Multiply, atoms.Divide)
_LOGIC = (atoms.Not, atoms.And, atoms.Or)

_ENTRYWISE: dict[type, Callable[..., Form]] = {
    **dict.fromkeys((*_OPERATORS, *_LOGIC), _arithmetic),
    atoms.Power: _power,
    atoms.Abs: lambda _, u: _absolute(u),
    atoms.Relu: lambda _, u: _relu(u),
    atoms.Maximum: lambda _, a, b: _larger(a, b),
    atoms.Minimum: lambda _, a, b: _smaller(a, b),
    atoms.Nonnegative: lambda atom, u: call(functions.positive_side, u) if atom.is_pole else _relu(u),
    atoms.Clip: _clip,
    atoms.Huber: lambda atom, u: call(Huber(atom.threshold), u),
    atoms.Pinball: _pinball,
    atoms.Where: _where,
    atoms.Compare: _compare,
    atoms.Xor: _differ,
}

_WHOLE: dict[type, Callable[..., Any]] = {
    atoms.Sum: lambda _, x: total(x.flat),
    atoms.MeanOfEntries: lambda _, x: total(x.flat) * (1 / x.size),
    atoms.SumSquares: lambda _, x: _sum_squares(x),
    atoms.SumAlong: _sum_along,
    **dict.fromkeys((atoms.Largest, atoms.LargestEntry), lambda _, x: largest(list(x.flat))),
    atoms.GeometricMean: _geometric_mean,
    atoms.QuadForm: _quadratic_form,
    atoms.Quadratic: lambda _, written, *parts: written,
    atoms.Take: _take,
    atoms.LogSumExp: lambda _, x: call(functions.log_sum_exp, *x.flat),
    atoms.Norm: _norm,
    atoms.Softmax: _softmax,
    atoms.MatMul: _matrix_product,
    atoms.CrossEntropy: _cross_entropy,
    atoms.MultilabelCrossEntropy: lambda _, x, y: total(map(_binary_loss, x.flat, y.flat)),
    atoms.Hinge: _hinge,
    atoms.KullbackLeibler: _divergence,
    atoms.Entropy: _entropy,
    atoms.Top: lambda _, scores, label: call(Winner(True, label.item().offset), *scores),
    atoms.SameTop: _same_top,
}

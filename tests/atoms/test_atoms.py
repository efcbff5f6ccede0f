"""Atoms against SymPy, SciPy and torch's own losses."""

import numpy as np
import pytest
import sympy
import torch
from scipy import special, stats
from torch.nn import functional

from cslmodel import _atoms as atoms

x = sympy.Symbol("x", real=True)
p = 1 / (1 + sympy.exp(-x))
POINTS = np.array([0.13, 0.41, 0.77])
FORMULAS = [
    (atoms.Exp(), (), sympy.exp(x), 3),
    (atoms.Log(), (), sympy.log(x), 0),
    (atoms.Logit(), (), sympy.log(x / (1 - x)), 0),
    (atoms.Sigmoid(), (), p, 5),
    (atoms.Softplus(), (), sympy.log(1 + sympy.exp(x)), 5),
    (atoms.Power(2), (), x**2, 3),
    (atoms.Power(0.5), (), sympy.sqrt(x), 0),
    (atoms.Power(-3), (), x**-3, 3),
    (atoms.Abs(), (), sympy.Piecewise((x, x > 0), (-x, True)), 3),
    (atoms.Relu(), (), sympy.Piecewise((x, x > 0), (0, True)), 3),
    (atoms.Clip(-1, 0.5), (), sympy.Piecewise((-1, x < -1), (x, x < 0.5), (0.5, True)), 3),
    (
        atoms.Huber(0.5),
        (),
        sympy.Piecewise((-x / 2 - 0.125, x < -0.5), (x**2 / 2, x < 0.5), (x / 2 - 0.125, True)),
        3,
    ),
    (atoms.CrossEntropy(), (0.3,), -0.3 * sympy.log(p) - 0.7 * sympy.log(1 - p), 5),
    (atoms.Hinge(), (0.0,), sympy.Piecewise((1 + x, x > -1), (0, True)), 3),
    (atoms.Pinball(0.2), (0.5,), sympy.Piecewise((0.8 * (x - 0.5), x > 0.5), (0.2 * (0.5 - x), True)), 3),
    (atoms.Entropy(), (), -p * sympy.log(p) - (1 - p) * sympy.log(1 - p), 5),
]


@pytest.mark.parametrize(
    ("atom", "others", "formula", "reach"), FORMULAS, ids=lambda value: getattr(value, "name", "")
)
def test_value_and_derivatives(atom, others, formula, reach):
    points = np.concatenate([POINTS, -reach * POINTS]) if reach else POINTS
    args = [points, *(np.full_like(points, other) for other in others)]
    for order, found in [
        (0, atom(*args)),
        *enumerate(atom.derivatives(*args) if atom.differentiable else ()),
    ]:
        expected = [float(formula.diff(x, order).subs(x, point)) for point in points]
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_multiclass_losses():
    rng = np.random.default_rng(0)
    a, b, labels = rng.normal(size=(9, 4)) * 3, rng.normal(size=(9, 4)) * 3, rng.integers(4, size=9)
    expected = functional.cross_entropy(torch.tensor(a), torch.tensor(labels), reduction="none")
    np.testing.assert_allclose(atoms.CrossEntropy()(a, labels * 1.0), expected)
    pa, pb = special.softmax(a, 1), special.softmax(b, 1)
    np.testing.assert_allclose(atoms.KullbackLeibler()(a, b), stats.entropy(pa, pb, axis=1))
    np.testing.assert_allclose(atoms.Entropy()(a), stats.entropy(pa, axis=1))
    rivals = [max(np.delete(row, label)) - row[label] for row, label in zip(a, labels, strict=True)]
    np.testing.assert_allclose(atoms.Hinge()(a, labels * 1.0), np.maximum(0, 1 + np.array(rivals)))


def test_extreme_scores_stay_finite_and_exact():
    scores = np.array([-1e4, -40.0, 40.0, 1e4])
    np.testing.assert_allclose(atoms.CrossEntropy()(scores, np.ones(4)), [1e4, 40, np.exp(-40), 0])
    np.testing.assert_allclose(atoms.KullbackLeibler()(scores, -scores), abs(scores))
    np.testing.assert_allclose(atoms.KullbackLeibler()(np.zeros(1), np.full(1, 1e-6)), 1e-12 / 8, rtol=1e-6)
    tensor = torch.tensor(scores, dtype=torch.float32, requires_grad=True)
    (atoms.KullbackLeibler()(tensor, -tensor) + atoms.Entropy()(tensor)).sum().backward()
    assert tensor.grad.isfinite().all()


@pytest.mark.parametrize("relation", ["<", "<=", ">", ">=", "=="])
def test_a_comparison_with_nan_is_neither_true_nor_false(relation):
    assert np.isnan(atoms.Compare(relation)(np.array([np.nan, 1.0]), np.zeros(1))).tolist() == [True, False]

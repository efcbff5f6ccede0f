"""One definition per atom: value, derivatives, CVXPY form, curvature, range and Lipschitz constant."""

from .arithmetic import Add, Divide, Multiply, Negate, Power, Subtract
from .base import Atom, Op, ShapeError
from .entries import Concat, Index, Take, Transpose
from .events import And, Argmax, AsEvent, Compare, Not, Or, SameTop, Top, Where, Xor
from .facts import ANYTHING, Curvature, Facts, Interval, Shape
from .functions import Abs, Clip, Exp, Huber, Log, Logit, Maximum, Minimum, Relu, Sigmoid, Softplus, XLogX
from .losses import CrossEntropy, Entropy, Hinge, KullbackLeibler, MultilabelCrossEntropy, Pinball
from .marks import Named, Nonnegative, Quadratic
from .quadratic import QuadForm
from .tweedie import AsWeight, Tweedie
from .vectors import (
    GeometricMean,
    Largest,
    LargestEntry,
    LogSumExp,
    MatMul,
    MeanOfEntries,
    Norm,
    SmallestEntry,
    Softmax,
    Sum,
    SumAlong,
    SumSquares,
)

__all__ = [
    "ANYTHING", "Abs", "Add", "And", "Argmax", "AsEvent", "AsWeight", "Atom", "Clip", "Compare", "Concat",
    "CrossEntropy", "Curvature", "Divide", "Entropy", "Exp", "Facts", "GeometricMean", "Hinge", "Huber", "Index",
    "Interval", "KullbackLeibler", "Largest", "LargestEntry", "Log", "LogSumExp", "Logit", "MatMul", "Maximum",
    "MeanOfEntries", "Minimum", "MultilabelCrossEntropy", "Multiply", "Named", "Negate", "Nonnegative", "Norm",
    "Not", "Op", "Or", "Pinball", "Power", "QuadForm", "Quadratic", "Relu", "SameTop", "Shape", "ShapeError",
    "Sigmoid", "SmallestEntry", "Softmax", "Softplus", "Subtract", "Sum", "SumAlong", "SumSquares", "Take", "Top",
    "Transpose", "Tweedie", "Where", "XLogX", "Xor",
]  # fmt: skip

"""One definition per atom: value, derivatives, CVXPY form, curvature, range and Lipschitz constant."""

from .arithmetic import Add, Divide, Multiply, Negate, Power, Subtract
from .base import Atom, Op, ShapeError
from .events import And, Argmax, AsEvent, Compare, Not, Or, SameTop, Top, Where, Xor
from .facts import ANYTHING, Curvature, Facts, Interval, Shape
from .functions import Abs, Clip, Exp, Huber, Log, Logit, Maximum, Minimum, Relu, Sigmoid, Softplus
from .losses import CrossEntropy, Entropy, Hinge, KullbackLeibler, Pinball
from .named import Named
from .vectors import Concat, Index, Largest, LogSumExp, MatMul, MeanOfEntries, Norm, Softmax, Sum, SumSquares

__all__ = [
    "ANYTHING", "Abs", "Add", "And", "Argmax", "AsEvent", "Atom", "Clip", "Compare", "Concat", "CrossEntropy",
    "Curvature", "Divide", "Entropy", "Exp", "Facts", "Hinge", "Huber", "Index", "Interval", "KullbackLeibler",
    "Largest", "Log", "LogSumExp", "Logit", "MatMul", "Maximum", "MeanOfEntries", "Minimum", "Multiply", "Named",
    "Negate", "Norm", "Not", "Op", "Or", "Pinball", "Power", "Relu", "SameTop", "Shape", "ShapeError", "Sigmoid",
    "Softmax", "Softplus", "Subtract", "Sum", "SumSquares", "Top", "Where", "Xor",
]  # fmt: skip

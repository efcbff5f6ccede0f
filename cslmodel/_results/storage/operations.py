"""The tag, arguments and fields of every operation in a saved file.

Tags and field names are released for ever. Add a line for a new operation; never change or reuse one.
"""

import math
from typing import Any

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.entries import Listed
from cslmodel._codecs import (
    FINITE,
    FLAG,
    FLOATS,
    INTEGER,
    LEVEL,
    LEVELS,
    NAME,
    NUMBER,
    SHAPE,
    SIZE,
    TEXT,
    Codec,
    Family,
    choice,
    fields,
    listed,
    optional,
    record,
    reference,
    row,
)
from cslmodel._data.features.base import BASES
from cslmodel._language import ops, row_statistics
from cslmodel._language.models import Predictor

OPERATIONS = Family("op")
#: The fewest and the most arguments of each operation.
ARITIES: dict[type[atoms.Op], tuple[int, float]] = {}


def register(tag: str, kind: type[atoms.Op], arguments: int, most: float = 0, **codecs: Codec) -> None:
    """Give an operation its tag, the fewest arguments and any `most`, and a codec for each of its fields."""
    OPERATIONS.add(tag, record(kind, **codecs), kind)
    ARITIES[kind] = arguments, most or arguments


def _key_codec(part: Any) -> Codec:
    if isinstance(part, tuple | list):
        return _SLICE
    return _LISTED if isinstance(part, Listed | dict) else _POSITION


ENCODING = record(
    ops.Encoding,
    source=TEXT,
    columns=optional(listed(NAME)),
    exclude=listed(NAME),
    standardize=FLAG,
    basis=BASES.codec.omitting(None),
)

_READS: dict[str, Any] = {
    "distribution": TEXT,
    "draws": record(ops.Draws, unit=optional(NAME), unit_rows=optional(SIZE), independent=FLAG),
}
_POSITION = INTEGER.where(lambda n: abs(n) < 2**63, "an index is out of range")
_SLICE = row(*[optional(_POSITION)] * 3).where(lambda ends: ends[2] != 0, "a slice has a step of 0")
_LISTED = record(Listed, positions=listed(_POSITION))
_KEY = Codec(
    lambda part, context: _key_codec(part).write(part, context),
    lambda part, context: _key_codec(part).read(part, context),
)
_SOME_LEVELS = LEVELS.where(len, "there are no levels")
_NOT_NEGATIVE = FINITE.where(lambda value: value >= 0, "a number is negative")
_SHARE = FINITE.where(lambda value: 0 < value < 1, "a share is not between 0 and 1")
_MODEL = reference("models").where(
    lambda owner: isinstance(owner, Predictor), "a variable stands for a model"
)
_VARIABLE = reference("models").where(
    lambda owner: isinstance(owner, ops.Unknown), "a model stands for a variable"
)
_CONSTANT = fields(value=FLOATS.where(np.size, "a constant is empty")).converted(
    lambda op: {"value": op.array}, lambda saved: ops.Constant.of(saved["value"])
)
_APPLY = fields(function=reference("functions")).converted(
    lambda op: {"function": op}, lambda saved: saved["function"]
)
_ANY = math.inf

# These two are not saved as their fields.
OPERATIONS.add("constant", _CONSTANT, ops.Constant)
OPERATIONS.add("apply", _APPLY, ops.Apply)
ARITIES |= {ops.Constant: (0, 0), ops.Apply: (1, _ANY)}
# Data
register("text", ops.Text, 0, text=TEXT)
register("column", ops.Column, 0, **_READS, name=NAME)
register("assigned", ops.Assigned, 1, **_READS, name=NAME)
register("features", ops.Features, 0, _ANY, **_READS, encoding=ENCODING, assigned=listed(NAME))
register("rows", ops.Rows, 0, _ANY, **_READS, columns=optional(listed(NAME)), assigned=listed(NAME))
register("noise", ops.Noise, 0, **_READS, shape=SHAPE, identity=TEXT)
register("is_in", ops.IsIn, 1, values=_SOME_LEVELS)
register("codes", ops.Codes, 1, levels=_SOME_LEVELS)
# Parameters and the user's code
register("variable", ops.Parameter, 0, variable=_VARIABLE)
register(
    "call",
    ops.Call,
    1,
    _ANY,
    model=_MODEL,
    keywords=listed(TEXT).omitting(()),
    options=listed(row(TEXT, optional(LEVEL))).omitting(()),
)
register("weights", ops.Weights, 0, model=_MODEL)
register("intercept", ops.Intercept, 0, model=_MODEL)
register("places", ops.Places, 0, model=TEXT, names=listed(NAME), monotone=FLAG)
# Statistics and adversaries
register("expectation", ops.Mean, 1, _ANY, conditional=FLAG)
register("spread", ops.Spread, 1)
register("lowest", ops.Lowest, 1)
register("highest", ops.Highest, 1)
register("named", atoms.Named, 2, _ANY, title=TEXT, settings=listed(FINITE))
register("variance", row_statistics.Variance, 1)
register("quantile", row_statistics.Quantile, 1, share=_SHARE)
register("cvar", row_statistics.CVaR, 1, share=_SHARE)
register("auc", row_statistics.Auc, 2)
register("perturbed", ops.Perturbed, 1)
register(
    "worst_case",
    ops.WorstCase,
    2,
    radius=_NOT_NEGATIVE,
    norm=NUMBER.where(lambda p: p in (2, math.inf), "a norm is of an unknown order"),
    clip=optional(row(NUMBER, NUMBER)),
    steps=SIZE,
)
register("sup", ops.Sup, 1, over=listed(TEXT))
# Arithmetic
register("add", atoms.Add, 2)
register("subtract", atoms.Subtract, 2)
register("negate", atoms.Negate, 1)
register("multiply", atoms.Multiply, 2)
register("divide", atoms.Divide, 2)
register("power", atoms.Power, 1, exponent=FINITE)
# Events
register("compare", atoms.Compare, 2, relation=choice("relation", "<", "<=", ">", ">=", "=="))
register("as_event", atoms.AsEvent, 1)
register("not", atoms.Not, 1)
register("and", atoms.And, 2)
register("or", atoms.Or, 2)
register("xor", atoms.Xor, 2)
register("where", atoms.Where, 3)
register("argmax", atoms.Argmax, 1)
register("top", atoms.Top, 2)
register("same_top", atoms.SameTop, 2)
# Functions of each entry
register("abs", atoms.Abs, 1)
register("clip", atoms.Clip, 1, low=NUMBER, high=NUMBER)
register("exp", atoms.Exp, 1)
register("huber", atoms.Huber, 1, threshold=_NOT_NEGATIVE)
register("log", atoms.Log, 1)
register("logit", atoms.Logit, 1)
register("maximum", atoms.Maximum, 2)
register("minimum", atoms.Minimum, 2)
register("relu", atoms.Relu, 1)
register("sigmoid", atoms.Sigmoid, 1)
register("softplus", atoms.Softplus, 1)
register("xlogx", atoms.XLogX, 1)
# Losses
register("as_weight", atoms.AsWeight, 1, is_exposure=FLAG)
register("multilabel_cross_entropy", atoms.MultilabelCrossEntropy, 2)
register("tweedie_loss", atoms.Tweedie, 3, power=FINITE.where(lambda power: power >= 1, "a power is below 1"))
register("cross_entropy", atoms.CrossEntropy, 2)
register("entropy_logits", atoms.Entropy, 1)
register("hinge_loss", atoms.Hinge, 2)
register("kl_logits", atoms.KullbackLeibler, 2)
register("pinball_loss", atoms.Pinball, 2, quantile=_NOT_NEGATIVE)
# Functions of a row's entries together
register("concat", atoms.Concat, 1, _ANY)
register("index", atoms.Index, 1, key=listed(_KEY), shape=optional(SHAPE).omitting(None))
register("take", atoms.Take, 2)
register("transpose", atoms.Transpose, 1)
register("geometric_mean", atoms.GeometricMean, 1, shares=optional(listed(_NOT_NEGATIVE)))
register("largest_entry", atoms.LargestEntry, 1)
register("smallest_entry", atoms.SmallestEntry, 1)
register("quad_form", atoms.QuadForm, 2, sign=INTEGER.where(lambda sign: abs(sign) <= 1, "it is no sign"))
register("sum_along", atoms.SumAlong, 1, axis=_POSITION)
register("largest", atoms.Largest, 1)
register("log_sum_exp", atoms.LogSumExp, 1)
register("matmul", atoms.MatMul, 2)
register("mean", atoms.MeanOfEntries, 1)
register("norm", atoms.Norm, 1, p=NUMBER.where(lambda p: p >= 1, "a norm is of an unknown order"))
register("softmax", atoms.Softmax, 1)
register("sum", atoms.Sum, 1)
register("sum_squares", atoms.SumSquares, 1)

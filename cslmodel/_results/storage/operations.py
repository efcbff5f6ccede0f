"""The tag, arguments and fields of every operation in a saved file.

Tags and field names are released for ever. Add a line for a new operation; never change or reuse one.
"""

import math
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Operation:
    kind: type[atoms.Op]
    #: The fewest and the most arguments.
    arity: tuple[int, float]
    codec: Codec


def _operation(kind: type[atoms.Op], fewest: int, most: float | None = None, /, **codecs: Codec) -> Operation:
    return Operation(kind, (fewest, fewest if most is None else most), record(kind, **codecs))


def _key_codec(part: Any) -> Codec:
    return (
        _SLICE
        if isinstance(part, tuple | list)
        else _LISTED
        if isinstance(part, Listed | dict)
        else _POSITION
    )


def _among(*options: float) -> Codec:
    return NUMBER.where(options.__contains__, "a norm is of an unknown order")


ENCODING = record(
    ops.Encoding,
    source=TEXT,
    columns=optional(listed(NAME)),
    exclude=listed(NAME),
    standardize=FLAG,
    basis=BASES.codec.omitting(None),
)

_READS = {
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

OPERATIONS: dict[str, Operation] = {
    # Data
    "constant": Operation(ops.Constant, (0, 0), _CONSTANT),
    "text": _operation(ops.Text, 0, text=TEXT),
    "column": _operation(ops.Column, 0, **_READS, name=NAME),
    "assigned": _operation(ops.Assigned, 1, **_READS, name=NAME),
    "features": _operation(ops.Features, 0, _ANY, **_READS, encoding=ENCODING, assigned=listed(NAME)),
    "rows": _operation(ops.Rows, 0, _ANY, **_READS, columns=optional(listed(NAME)), assigned=listed(NAME)),
    "noise": _operation(ops.Noise, 0, **_READS, shape=SHAPE, identity=TEXT),
    "is_in": _operation(ops.IsIn, 1, values=_SOME_LEVELS),
    "codes": _operation(ops.Codes, 1, levels=_SOME_LEVELS),
    # Parameters and the user's code
    "variable": _operation(ops.Parameter, 0, variable=_VARIABLE),
    "call": _operation(
        ops.Call,
        1,
        _ANY,
        model=_MODEL,
        keywords=listed(TEXT).omitting(()),
        options=listed(row(TEXT, optional(LEVEL))).omitting(()),
    ),
    "weights": _operation(ops.Weights, 0, model=_MODEL),
    "intercept": _operation(ops.Intercept, 0, model=_MODEL),
    "places": _operation(ops.Places, 0, model=TEXT, names=listed(NAME), monotone=FLAG),
    "apply": Operation(ops.Apply, (1, _ANY), _APPLY),
    # Statistics and adversaries
    "expectation": _operation(ops.Mean, 1, _ANY, conditional=FLAG),
    "spread": _operation(ops.Spread, 1),
    "lowest": _operation(ops.Lowest, 1),
    "highest": _operation(ops.Highest, 1),
    "named": _operation(atoms.Named, 2, _ANY, title=TEXT, settings=listed(FINITE)),
    "variance": _operation(row_statistics.Variance, 1),
    "quantile": _operation(row_statistics.Quantile, 1, share=_SHARE),
    "cvar": _operation(row_statistics.CVaR, 1, share=_SHARE),
    "auc": _operation(row_statistics.Auc, 2),
    "perturbed": _operation(ops.Perturbed, 1),
    "worst_case": _operation(
        ops.WorstCase,
        2,
        radius=_NOT_NEGATIVE,
        norm=_among(2, math.inf),
        clip=optional(row(NUMBER, NUMBER)),
        steps=SIZE,
    ),
    "sup": _operation(ops.Sup, 1, over=listed(TEXT)),
    # Arithmetic
    "add": _operation(atoms.Add, 2),
    "subtract": _operation(atoms.Subtract, 2),
    "negate": _operation(atoms.Negate, 1),
    "multiply": _operation(atoms.Multiply, 2),
    "divide": _operation(atoms.Divide, 2),
    "power": _operation(atoms.Power, 1, exponent=FINITE),
    # Events
    "compare": _operation(atoms.Compare, 2, relation=choice("relation", "<", "<=", ">", ">=", "==")),
    "as_event": _operation(atoms.AsEvent, 1),
    "not": _operation(atoms.Not, 1),
    "and": _operation(atoms.And, 2),
    "or": _operation(atoms.Or, 2),
    "xor": _operation(atoms.Xor, 2),
    "where": _operation(atoms.Where, 3),
    "argmax": _operation(atoms.Argmax, 1),
    "top": _operation(atoms.Top, 2),
    "same_top": _operation(atoms.SameTop, 2),
    # Functions of each entry
    "abs": _operation(atoms.Abs, 1),
    "clip": _operation(atoms.Clip, 1, low=NUMBER, high=NUMBER),
    "exp": _operation(atoms.Exp, 1),
    "huber": _operation(atoms.Huber, 1, threshold=_NOT_NEGATIVE),
    "log": _operation(atoms.Log, 1),
    "logit": _operation(atoms.Logit, 1),
    "maximum": _operation(atoms.Maximum, 2),
    "minimum": _operation(atoms.Minimum, 2),
    "relu": _operation(atoms.Relu, 1),
    "sigmoid": _operation(atoms.Sigmoid, 1),
    "softplus": _operation(atoms.Softplus, 1),
    "xlogx": _operation(atoms.XLogX, 1),
    # Losses
    "as_weight": _operation(atoms.AsWeight, 1, is_exposure=FLAG),
    "multilabel_cross_entropy": _operation(atoms.MultilabelCrossEntropy, 2),
    "tweedie_loss": _operation(
        atoms.Tweedie, 3, power=FINITE.where(lambda power: power >= 1, "a power is below 1")
    ),
    "cross_entropy": _operation(atoms.CrossEntropy, 2),
    "entropy_logits": _operation(atoms.Entropy, 1),
    "hinge_loss": _operation(atoms.Hinge, 2),
    "kl_logits": _operation(atoms.KullbackLeibler, 2),
    "pinball_loss": _operation(atoms.Pinball, 2, quantile=_NOT_NEGATIVE),
    # Functions of a row's entries together
    "concat": _operation(atoms.Concat, 1, _ANY),
    "index": _operation(atoms.Index, 1, key=listed(_KEY), shape=optional(SHAPE).omitting(None)),
    "take": _operation(atoms.Take, 2),
    "transpose": _operation(atoms.Transpose, 1),
    "geometric_mean": _operation(atoms.GeometricMean, 1, shares=optional(listed(_NOT_NEGATIVE))),
    "largest_entry": _operation(atoms.LargestEntry, 1),
    "smallest_entry": _operation(atoms.SmallestEntry, 1),
    "quad_form": _operation(
        atoms.QuadForm, 2, sign=INTEGER.where(lambda sign: abs(sign) <= 1, "it is no sign")
    ),
    "sum_along": _operation(atoms.SumAlong, 1, axis=_POSITION),
    "largest": _operation(atoms.Largest, 1),
    "log_sum_exp": _operation(atoms.LogSumExp, 1),
    "matmul": _operation(atoms.MatMul, 2),
    "mean": _operation(atoms.MeanOfEntries, 1),
    "norm": _operation(atoms.Norm, 1, p=NUMBER.where(lambda p: p >= 1, "a norm is of an unknown order")),
    "softmax": _operation(atoms.Softmax, 1),
    "sum": _operation(atoms.Sum, 1),
    "sum_squares": _operation(atoms.SumSquares, 1),
}

TAGS: dict[type[atoms.Op], str] = {operation.kind: tag for tag, operation in OPERATIONS.items()}
CODECS: dict[str, Codec] = {tag: operation.codec for tag, operation in OPERATIONS.items()}


def register(tag: str, kind: type[atoms.Op], arguments: int, **codecs: Codec) -> None:
    """Give a tag to an atom that is defined outside this package, with a codec for each of its fields."""
    OPERATIONS[tag] = _operation(kind, arguments, **codecs)
    TAGS[kind], CODECS[tag] = tag, OPERATIONS[tag].codec

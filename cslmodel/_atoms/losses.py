"""Losses of raw scores. A scalar score is binary, and a vector holds one score per class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array, aligned, flat, log_softmax, namespace, one_hot, picked, softplus, unless_nan
from .base import Atom, ShapeError
from .events import IGNORED, check_steps, class_shares, wrong_classes
from .facts import Curvature, Facts, Interval, Shape, times

_BINARY = "A binary label is an event, or 0 or 1. Write a comparison, such as D[column] == 1."


class _Classification(Atom):
    elementwise, label, loss, classifies = False, 1, True, True

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.CONVEX if facts[1].constant else Curvature.UNKNOWN

    def check(self, shapes: Sequence[Shape]) -> None:
        score, label = shapes
        if len(score) > 1 or label:
            raise ShapeError("it takes one score or a vector of scores, and one label, per row")

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return math.sqrt(2) if facts[0].shape else 1, math.inf


def _targets(score: Array, label: Array) -> Array:
    """Make class probabilities from class numbers or from probabilities."""
    return label if label.ndim == 2 else one_hot(label, score)


def _constant_targets(score: Any, label: Array) -> Array:
    return label if label.shape[1] > 1 else np.eye(score.shape[1])[label[:, 0].astype(int)]


class CrossEntropy(_Classification):
    name = "cross_entropy"

    def check(self, shapes: Sequence[Shape]) -> None:
        score, label = shapes
        if len(score) != 2:
            super().check([score, () if label == score else label])
        else:
            check_steps(score, label)

    def baseline(self, labels: Array, shape: Shape) -> float:
        shares = class_shares(labels, shape)
        return float(-(shares[shares > 0] * np.log(shares[shares > 0])).sum())

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        # The convex backends have no form for a sequence.
        return Curvature.UNKNOWN if len(facts[0].shape) == 2 else super().own_curvature(facts)

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        score, label = shapes
        if not score:
            return (labels < 0) | (labels > 1), f"{_BINARY} For more classes, give the model more outputs."
        if label != score:
            return wrong_classes(labels, score)
        wrong = (labels < 0).any(1) | (abs(labels.sum(1) - 1) > 1e-5)
        return wrong, (
            "A vector label holds class probabilities: none negative, and 1 in all. "
            "Where a row can have several labels, pass multilabel=True."
        )

    def value(self, score: Array, label: Array) -> Array:
        if score.ndim == 1:
            xp = namespace(score)
            if xp is not np and score.dtype.itemsize < 8 and score.shape == label.shape:
                # One kernel for training. It loses the digits of a tiny loss, so exact evaluation avoids it.
                return xp.nn.functional.binary_cross_entropy_with_logits(score, label, reduction="none")
            return softplus(-score) * label + softplus(score) * (1 - label)
        if score.ndim == 3:
            steps = flat(label)
            losses = namespace(score).where(steps == IGNORED, 0, -picked(log_softmax(score), steps))
            return unless_nan(losses, steps)
        return -(log_softmax(score) * _targets(score, label)).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        score, label = args
        if facts[0].shape:
            chosen = cp.sum(cp.multiply(_constant_targets(score, label), score), axis=1, keepdims=True)
            return cp.log_sum_exp(score - chosen @ np.ones((1, score.shape[1])), axis=1, keepdims=True)
        # softplus(s) - y s is the same number, but interior-point solvers stall on its cancellation.
        sign = np.where(label > 0.5, -1.0, 1.0)
        loss, soft = cp.logistic(cp.multiply(sign, score)), (label > 0.5) - label
        return loss + cp.multiply(soft, score) if soft.any() else loss

    def range(self, facts: Sequence[Facts]) -> Interval:
        score = facts[0]
        if score.shape:
            return Interval(0, score.range.width + math.log(score.size))
        return Interval(0, float(softplus(np.float64(score.range.size))))


class MultilabelCrossEntropy(_Classification):
    """The sum of the binary log losses of several scores, each against its own label."""

    name, text, classifies = "multilabel_cross_entropy", "cross_entropy({0}, {1}, multilabel=True)", False

    def check(self, shapes: Sequence[Shape]) -> None:
        if shapes[0] != shapes[1]:
            raise ShapeError("it takes one label for each score; join columns of labels with concat")

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        return (labels < 0) | (labels > 1), _BINARY

    def value(self, scores: Array, labels: Array) -> Array:
        return flat(softplus(-scores) * labels + softplus(scores) * (1 - labels)).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        return cp.sum(CrossEntropy().cvxpy(cp, args, [replace(facts[0], shape=())]), axis=1, keepdims=True)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return CrossEntropy().range([replace(facts[0], shape=())]).scaled(facts[0].size)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return math.sqrt(facts[0].size), math.inf


class Hinge(_Classification):
    """The hinge loss, in Crammer and Singer's form for several classes."""

    name, ranks = "hinge_loss", True

    def baseline(self, labels: Array, shape: Shape) -> float:
        return min(2 * float(1 - class_shares(labels, shape).max()), 1)

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        return wrong_classes(labels, shapes[0]) if shapes[0] else ((labels != 0) & (labels != 1), _BINARY)

    def value(self, score: Array, label: Array) -> Array:
        xp = namespace(score)
        if score.ndim == 1:
            return xp.clip(1 - (2 * label - 1) * score, 0, None)
        right = one_hot(label, score)
        return xp.amax(score + (1 - right), 1) - (score * right).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        score, label = args
        if not facts[0].shape:
            return cp.pos(1 - cp.multiply(2 * label - 1, score))
        right = _constant_targets(score, label)
        chosen = cp.sum(cp.multiply(right, score), axis=1, keepdims=True)
        return cp.max(score + (1 - right), axis=1, keepdims=True) - chosen

    def range(self, facts: Sequence[Facts]) -> Interval:
        score = facts[0]
        return Interval(0, 1 + (score.range.width if score.shape else score.range.size))


@dataclass(frozen=True)
class Pinball(Atom):
    """The loss whose minimiser is a quantile of the target."""

    quantile: float
    name, text, bend = "pinball_loss", "pinball_loss({0}, {1}, {self.quantile:g})", Curvature.CONVEX
    loss, degree = True, 1

    def value(self, prediction: Array, target: Array) -> Array:
        under = target - prediction
        return namespace(under).maximum(self.quantile * under, (self.quantile - 1) * under)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        under = args[1] - args[0]
        return cp.maximum(self.quantile * under, (self.quantile - 1) * under)

    def range(self, facts: Sequence[Facts]) -> Interval:
        under = facts[1].range - facts[0].range
        return Interval(0, max(times(self.quantile, under.high), times(self.quantile - 1, under.low)))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        return [max(self.quantile, 1 - self.quantile)] * 2


def _log_probabilities(score: Array) -> Array:
    if score.ndim > 1:
        return log_softmax(score)
    return -softplus(namespace(score).stack([score, -score], 1))


class KullbackLeibler(Atom):
    """KL(p_a || p_b) from two scores. It is convex in the second alone."""

    name, elementwise = "kl_logits", False
    formula = r"KL({0} \Vert {1})"
    advice = "is not convex in the scores a and b, though its upper bound (a - b)**2 / 8 is"

    def check(self, shapes: Sequence[Shape]) -> None:
        if shapes[0] != shapes[1] or len(shapes[0]) > 2:
            raise ShapeError(
                "it takes two scores, two vectors of scores, or two sequences of those, of one shape"
            )

    def value(self, a: Array, b: Array) -> Array:
        xp = namespace(a)
        log_p, log_q = _log_probabilities(a), _log_probabilities(b)
        if a.ndim == 3:
            # Steps by vocabulary fill the memory, and this form has a third of the temporaries of the one below.
            return xp.clip((xp.exp(log_p) * (log_p - log_q)).sum(2), 0, None)
        gap = log_q - log_p
        # p log(p / q) - p + q: each class's part is nonnegative, so nothing cancels when a is near b.
        near = xp.exp(log_p) * (xp.expm1(xp.clip(gap, None, 1)) - gap)
        return xp.where(gap < 1, near, xp.exp(log_q) - xp.exp(log_p) * (1 + gap)).sum(1)

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        a = args[0] if facts[0].shape else args[0][:, 0]
        p = np.exp(_log_probabilities(a))
        surprise = CrossEntropy().cvxpy(cp, [args[1], p if facts[0].shape else p[:, 1:]], facts)
        return surprise - aligned(Entropy().value(a), p)[0]

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return Curvature.CONVEX if facts[0].constant and len(facts[0].shape) < 2 else Curvature.UNKNOWN

    def range(self, facts: Sequence[Facts]) -> Interval:
        gap = facts[0].range - facts[1].range
        return Interval(0, gap.width if facts[0].shape else gap.size)

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        gap = facts[0].range - facts[1].range
        return (gap.width, math.sqrt(2)) if facts[0].shape else (gap.size / 4, 1)


class Entropy(Atom):
    name, elementwise, formula = "entropy_logits", False, "H({0})"

    def check(self, shapes: Sequence[Shape]) -> None:
        if len(shapes[0]) > 2:
            raise ShapeError("it takes one score, a vector of scores, or a sequence of those, per row")

    def value(self, score: Array) -> Array:
        log_p = _log_probabilities(score)
        return -(namespace(score).exp(log_p) * log_p).sum(-1)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return Interval(0, math.log(max((2, *facts[0].shape[-1:]))))

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        # The gradient is -p_i (log p_i + H), whose 1-norm is at most 2 H. With one score it peaks at 0.2239.
        return [2 * self.range(facts).high if facts[0].shape else 0.224]

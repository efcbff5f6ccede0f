"""The anchored bound on a row of the report: a held-out bound for the anchor, plus the drift from it.

The two share the level. The shipped model has seen every row, so which of several options is the largest is
itself random: unlike in a certificate, all the options of a maximum share the level.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._display.notes import advised
from cslmodel._errors import DataError
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.fitting import bind_trained
from cslmodel._evaluation.groups import members
from cslmodel._evaluation.values import floats, static_inputs
from cslmodel._language.nodes import Node, mean_parts
from cslmodel._language.printing.text import describe

from .._claims.exclusion import Scope, are_exclusive
from .._claims.formulas import Combination, Formula, Largest, Mean, Rule, edge
from .._claims.pairs import Spread
from .._intervals.gaffke import Floats
from .._intervals.means import Rate, Sample
from .._intervals.methods import AUTO, Credit
from .._theory.uniform import UniformReader
from .drift import Drift, Rows, Settings
from .geometry import MOST_INPUTS, Geometry, count_inputs
from .halves import Halves
from .scores import Scored, reads_fitted_features, scored

ANCHORED = Credit(
    "anchored PAC-Bayes",
    advised(
        "The anchored bounds compare the model with one trained on half of the rows, on the other half. They are this "
        "project's own derivation, and are not peer reviewed.",
        "To sign off, certify held-out rows.",
    ),
)
#: A pair pays one KL where its groups would pay one each, but there are many more pairs than groups.
_MOST_GROUPS_IN_PAIRS = 6
#: No row weighs less in M than this share of the mean, so that the noise stays finite where a loss is flat.
_LEAST_WEIGHT = 0.02
#: Scores are scaled to this median size before the logistic curvature weighs them. A good classifier has about it.
_MEDIAN_SCORE = 2.5
#: A loss's slope and curvature are taken over this share of the scores' deviation, which smooths a kink.
_DIFFERENCE = 0.25
_RULE = Rule(are_exclusive)

Bounder = Callable[[Drift], float]
#: The part of a level that the drift spends. For a rate it pays little for a small level, and the anchor's bound much.
_FOR_THE_DRIFT: dict[Bounder, float] = {
    Drift.of_steps: 0.2,
    Drift.of_monotone_values: 0.2,
    Drift.of_convex_values: 0.5,
}


def refusal(reader: UniformReader, sides: Mapping[Node, set[int]]) -> str | None:
    """Say why a row has no anchored bound. `sides` are those from which each mean must be bounded."""
    if reader.is_game or reader.hindrance:
        return "it is not a function of means"
    for mean, needed in sides.items():
        value, condition, _ = mean_parts(mean)
        if reads_fitted_features([mean], reader.binding.memory):
            return "it reads features that the rows decided, such as knots or pooled levels"
        if condition is not None and not condition.static:
            return "the model decides its condition"
        if value.static and not reader.facts[value].shape:
            continue
        if (found := scored(value, reader.facts)) is None:
            return f"{describe(value, 50)} is not one number that follows from one linear score"
        if not all(_bounder(found, side) for side in needed):
            return f"{describe(value, 50)} is neither monotone in the score nor bent the way that its limit needs"
    return None


def _bounder(found: Scored, side: int) -> Bounder | None:
    if found.decision:
        return Drift.of_steps
    if found.curvature.convex if side > 0 else found.curvature.concave:
        return Drift.of_convex_values
    return Drift.of_monotone_values if found.is_monotone else None


@dataclass(frozen=True)
class _Term:
    """One group's mean, on the second half."""

    found: Scored | None
    #: Positions within the second half.
    rows: np.ndarray
    span: Interval
    anchor: Floats
    mean: Mean


class Anchored:
    """The bounds on the formulas of one reader, which has no `refusal`."""

    def __init__(self, reader: UniformReader, halves: Halves) -> None:
        self._reader, self._halves = reader, halves
        trained = (mean for mean in reader.means if mean.trainable)
        self._scored = {mean: found for mean in trained if (found := scored(mean.args[0], reader.facts))}
        self._scores = list(dict.fromkeys(found.score for found in self._scored.values()))
        self._binding = halves.trained.bind(
            [*reader.means, *self._scores], {halves.distribution: halves.table}
        )
        if any(count_inputs(self._binding, score) > MOST_INPUTS for score in self._scores):
            raise DataError(f"its score has more than {MOST_INPUTS:,} parameters.")
        self._terms: dict[Mean, _Term] = {}
        self._geometries: dict[tuple[Node, Node | None], Geometry] = {}

    def bound(self, formula: Formula, side: int, level: float) -> float:
        """Find a number that the shipped model's value passes, on this side, with probability at most `level`."""
        if self._reader.has_trained_weights:  # the multiples of a sum must not depend on the rows
            return self._over_boxes(formula, side, level)
        match formula:
            case Mean():
                return side * self._of_sum([(side, formula)], level)
            case Combination(constant, ((factor, term),)):
                return constant + factor * self.bound(term, side if factor > 0 else -side, level)
            case Combination(constant, terms) if terms and all(isinstance(term, Mean) for _, term in terms):
                means = [(side * factor, term) for factor, term in terms if isinstance(term, Mean)]
                return constant + side * self._of_sum(means, level)
            case Largest(options):
                level /= max(sum(bool(option.directions) for option in options), 1)
                return max(self.bound(option, side, level) for option in options)
            case Spread(groups, high, low) if len(groups) <= _MOST_GROUPS_IN_PAIRS:
                pairs = (Combination(0, ((high, a), (-low, b))) for a, b in permutations(groups, 2))
                return self.bound(Largest(tuple(pairs)), side, level)
        return self._over_boxes(formula, side, level)

    def _over_boxes(self, formula: Formula, side: int, level: float) -> float:
        """Bound each mean at a share of the level, and the formula by interval arithmetic."""
        level /= max(sum(1 if trend else 2 for trend in formula.directions.values()), 1)
        boxes = {}
        for mean, trend in formula.directions.items():
            low, high = (
                end * (self._of_sum([(end, mean)], level) if end * side * trend >= 0 else math.inf)
                for end in (-1, 1)
            )
            boxes[mean] = Interval(
                *np.clip([low, high], self._term(mean).span.low, self._term(mean).span.high)
            )
        return edge(formula.enclosure(boxes), side)

    def _of_sum(self, means: list[tuple[float, Mean]], level: float) -> float:
        """Bound a sum of multiples of means from above. Disjoint groups of one kind share a drift."""
        terms = [(factor, self._term(mean)) for factor, mean in means]
        families: list[tuple[Bounder, Geometry, list[tuple[float, _Term]]]] = []
        for factor, term in terms:
            if term.found is None or not term.span.width:
                continue
            if not (bounder := _bounder(term.found, 1 if factor > 0 else -1)) or not len(term.rows):
                return math.inf
            geometry = self._geometry(term.found, is_loss=bounder is Drift.of_convex_values)
            for kind, shared, family in families:
                is_apart = all(are_exclusive(term.mean.scope, other.mean.scope) for _, other in family)
                if kind is bounder and shared is geometry and is_apart:
                    family.append((factor, term))
                    break
            else:
                families.append((bounder, geometry, [(factor, term)]))
        anchor = Combination(0, tuple((factor, term.mean) for factor, term in terms))
        share = max((_FOR_THE_DRIFT[kind] for kind, *_ in families), default=0)
        drifts = (self._drift(*family, share * level / len(families)) for family in families)
        return anchor.bound(1, (1 - share) * level, _RULE) + sum(drifts)

    def _drift(
        self, bounder: Bounder, geometry: Geometry, terms: list[tuple[float, _Term]], level: float
    ) -> float:
        shipped, anchor = geometry.shipped, geometry.anchor
        # A positive multiple of a score makes the same decisions, so the nearest to the anchor may stand for it.
        is_free = bounder is Drift.of_steps and shipped @ anchor > 0
        scale = float(shipped @ anchor / (shipped @ shipped)) if is_free else 1.0
        groups = [self._rows(factor, term, geometry, scale) for factor, term in terms]
        distance = float(np.sum((scale * shipped - anchor) ** 2))
        found = bounder(
            Drift(groups, len(anchor), distance, Settings.for_rows(len(self._halves.table)), level)
        )
        return math.inf if math.isnan(found) else found

    def _rows(self, factor: float, term: _Term, geometry: Geometry, scale: float) -> Rows:
        """Turn a term so that it is bounded from above, and scale its range to [0, 1]."""
        assert term.found
        rows, width = term.rows + self._halves.middle, term.span.width
        value, floor = self._curve(term.found, rows), edge(term.span, -1 if factor > 0 else 1)

        def scaled(values: Floats) -> Floats:
            return (values - floor) / math.copysign(width, factor)

        scores = scale * self._both[term.found.score][rows, 0]
        radii, is_novel = geometry.radii[term.rows], geometry.is_novel[term.rows]
        return Rows(
            abs(factor) * width, scores, radii, is_novel, scaled(term.anchor), lambda s: scaled(value(s))
        )

    def _term(self, mean: Mean) -> _Term:
        if mean not in self._terms:
            node, middle = self._reader.uniforms[mean].node, self._halves.middle
            value, condition, keys = mean_parts(node)
            index, number = mean.scope.group, members(self._binding, node)
            assert isinstance(index, int)
            rows = np.arange(len(self._halves.table) - middle)
            rows = rows if number is None else rows[number[middle:] == index]
            if found := self._scored.get(node):
                values = self._curve(found, rows + middle)(self._both[found.score][rows + middle, 1])
            else:
                values = floats(self._binding.inputs([value], rows + middle)[0])
            span = self._reader.ranges[node].interval
            values = np.where(np.isnan(values), span.high, values.clip(span.low, span.high))
            evidence = Rate(values, 0, 1, AUTO, value) if value.event else Sample(values, span.low, span.high)
            group = self._binding.groups.get(node, [None])[index]
            scope = Scope(self._halves.distribution, condition, keys, group)
            self._terms[mean] = _Term(found, rows, span, values, Mean(evidence, scope, ANCHORED))
        return self._terms[mean]

    @cached_property
    def _both(self) -> dict[Node, Floats]:
        """Each score on every row: the shipped model's, beside the anchor's."""
        fit = self._halves.anchor
        anchor = bind_trained(
            self._scores, self._binding.tables, fit.program.binding.memory, fit.outcome.parameters
        )
        both = zip(*(Evaluator(each).rows(self._scores) for each in (self._binding, anchor)), strict=True)
        found = dict(zip(self._scores, map(np.column_stack, both), strict=True))
        if not all(np.isfinite(each).all() for each in found.values()):
            raise DataError("its score is not finite on every row.")
        return found

    def _curve(self, found: Scored, rows: np.ndarray) -> Callable[[Floats], Floats]:
        """Give these rows' values, before any clip, as a function of their scores."""
        binding, cut = self._binding, found.decision or found.score
        fixed = static_inputs([found.core], [cut])
        known = dict(zip(fixed, binding.inputs(fixed, rows), strict=True))
        scope = binding.scope(None, binding.parameters, np.random.default_rng(0))

        def value(scores: Floats) -> Floats:
            given = scope.step(cut, [scores, np.zeros(1)]) if found.decision else scores
            return floats(scope.run([found.core], known | {cut: given})[0])

        return value

    def _geometry(self, found: Scored, *, is_loss: bool) -> Geometry:
        key = found.score, found.core if is_loss else None
        if key not in self._geometries:
            both, first = self._both[found.score], np.arange(self._halves.middle)
            scores = both[first, 1]
            weights = _curvatures(self._curve(found, first), scores) if is_loss else _near_threshold(scores)
            weights = np.where(np.isfinite(weights), weights, 0)
            weights = np.maximum(weights, _LEAST_WEIGHT * weights.mean() or 1 / (np.mean(scores**2) or 1))
            self._geometries[key] = Geometry.of(self._binding, found.score, both, weights)
        return self._geometries[key]


def _near_threshold(scores: Floats) -> Floats:
    """Weigh the anchor's rows as a logistic loss's Hessian does, whatever the units of the scores."""
    unit = np.median(np.abs(scores)) / _MEDIAN_SCORE
    return 1 / (2 * unit * np.cosh(scores / unit / 2)) ** 2


def _curvatures(value: Callable[[Floats], Floats], scores: Floats) -> Floats:
    """Weigh the anchor's rows as the loss's Hessian does, in the units where it equals the slopes' second moment."""
    step = _DIFFERENCE * (scores.std() or np.abs(scores).max())
    below, at, above = (value(scores + each) for each in (-step, 0, step))
    bends, slopes = np.abs(above - 2 * at + below) / step**2, (above - below) / (2 * step)
    is_bent = bends * step > 1e-9 * np.abs(slopes)  # a straight line is bent by rounding alone
    return is_bent * bends * np.nanmean(bends) / np.nanmean(slopes**2)

"""Reading a population expression, as written, as a formula in means."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms import ANYTHING, Interval
from cslmodel._atoms.arrays import Array, flat
from cslmodel._compiler.analysis import population_facts
from cslmodel._compiler.forms import combination
from cslmodel._display.notes import advised
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node, find, node, walk
from cslmodel._language.printing.text import describe
from cslmodel._language.row_statistics import Auc, OverRows, Quantile

from .._report import Sense
from .attacks import reachable_sides
from .formulas import Applied, Combination, Formula, Largest, Mean, Within, edge, unscaled
from .pairs import Quotient, Spread
from .ranges import Range


@dataclass(frozen=True)
class Place:
    """One number of a node: that of one group, and of one entry if the node is an array."""

    node: Node
    group: int
    entry: int


Terms = list[tuple[float, Place]]
#: A sum with `lowest` or `highest` in it is bounded group by group up to this many choices, and past it as a whole.
_MOST_CHOICES = 2500


@dataclass(frozen=True)
class Claim:
    """One row of a report, before it is bounded. The objective has no sense and no limit."""

    reader: "Reader"
    group: Group
    formula: Formula
    sense: Sense | None
    limit: float | None

    @property
    def sides(self) -> tuple[int, ...]:
        """The bounds that must be within the limit."""
        return {"<=": (1,), ">=": (-1,)}.get(self.sense or "==", (1, -1))

    @property
    def margin(self) -> float:
        """How far the estimate is inside an inequality's limit."""
        return self.sides[0] * ((self.limit or 0) - self.formula.estimate)

    @property
    def room(self) -> float:
        """The most that the margin could be, for any model."""
        return self.sides[0] * ((self.limit or 0) - edge(self.formula.enclosure({}), -self.sides[0]))


class Reader:
    """The formulas of one constraint, or of the objective. A subclass says what is known of each mean."""

    #: Whether ranges need only hold at the trained parameters, and not for every model of the class.
    is_fixed = True

    def __init__(self, binding: Binding, name: str, subject: Comparison | Node, declared: Interval) -> None:
        self.binding, self.name = binding, name
        self.sense = cast(Sense, subject.sense) if isinstance(subject, Comparison) else None
        self._limit, self._entries = None, subject.entries if isinstance(subject, Comparison) else None
        if isinstance(subject, Node):
            self.root = subject
        elif subject.right.statistical:
            self.root = node(atoms.Subtract(), subject.left, subject.right)
        else:
            self.root, self._limit = subject.left, subject.right
        self.is_difference = self.sense is not None and self._limit is None
        self.means = means_in([self.root])
        self.facts = facts = population_facts(
            binding, [mean.args[0] for mean in self.means], fixed=self.is_fixed
        )
        # A statistic of ranks needs no range, so `loss_bound` says nothing of its values.
        summed = set(walk([self.root], lambda each: () if isinstance(each.op, Quantile | Auc) else each.args))
        self.ranges = {
            mean: Range(
                name, mean.args[0], facts[mean.args[0]].range, declared if mean in summed else ANYTHING
            )
            for mean in self.means
        }
        #: Why one of its statistics has no bound on these rows, if a subclass finds that.
        self.hindrance: str | None = None
        self.assumptions = tuple(
            dict.fromkeys(filter(None, (each.assumption for each in self.ranges.values())))
        )
        self.is_game = bool(find([self.root], ops.Sup))
        # Simplifying has replaced every worst case that is exact.
        self.attack_sides = reachable_sides(binding, self.root)
        self.is_attacked = bool(self.attack_sides)
        self._formulas: dict[Place, Formula] = {}
        self._weights: dict[Node, dict[Node, Array]] = {}

    def groups(self, of: Node) -> Sequence[Group]:
        """List the groups of a grouped node."""
        raise NotImplementedError

    def total(self, terms: Terms) -> list[tuple[float, Formula]]:
        """Read a sum of multiples of means as multiples of formulas."""
        raise NotImplementedError

    def ratio(self, top: Terms, bottom: Terms) -> Formula | None:
        """Read the ratio of two sums of means as one formula, if that is tighter than bounding each."""
        return None

    def statistic(self, place: Place, means: Sequence[Place]) -> Formula:
        """Read a statistic that is not a mean, of the values that these means average."""
        self.hindrance = advised(
            f"No bound is known on {describe(place.node, 70)} from the training rows.", "Use certify."
        )
        return Within(ANYTHING)

    def claims(self) -> list[Claim]:
        """Make one claim for each group and each entry."""
        if self._entries == ():  # every limit is infinite
            return []
        limits = self._numbers[self._limit].ravel() if self._limit else np.zeros(1)
        entries = max(self._size(self.root), len(limits))
        claims = []
        for index, group in enumerate(self.groups(self.root) if self.root.keys else [None]):
            for entry in range(entries):
                written = self._entries[entry] if self._entries else entry
                is_single = entries == 1 and not self._entries
                label = group if is_single else written if group is None else (*_parts(group), written)
                limit = _pick(limits, entry) if self.sense else None
                claims.append(Claim(self, label, self._formula(self.root, index, entry), self.sense, limit))
        return claims

    def estimates(self, part: Node) -> list[tuple[Group, float]]:
        """Give the value in each group of a statistic that is one number there."""
        groups = self.groups(part) if part.keys else [None]
        return [(group, float(self._formula(part, index, 0).estimate)) for index, group in enumerate(groups)]

    @cached_property
    def _numbers(self) -> dict[Node, Array]:
        """The values of the parts that read no rows. Unlike in training, a mean of the data alone is not one."""
        roots = [self.root, *([self._limit] if self._limit else [])]
        reached = walk(roots, lambda each: each.args if each.statistical and each not in self.ranges else ())
        fixed = [each for each in reached if not each.statistical]
        return dict(zip(fixed, map(flat, Evaluator(self.binding).values(fixed)), strict=True))

    def _size(self, of: Node) -> int:
        return math.prod(self.binding.shapes[of])

    def _place(self, of: Node, group: int, entry: int) -> Place:
        return Place(of, group if of.keys else 0, entry if self._size(of) > 1 else 0)

    def _summands(self, place: Place) -> tuple[float, Terms, Terms]:
        """Split a sum into a constant, the multiples of means, and the multiples of everything else."""
        if place.node not in self._weights:
            self._weights[place.node] = combination(place.node, self._numbers)
        constant, means, others = 0.0, Terms(), Terms()
        for leaf, weights in self._weights[place.node].items():
            weight = _pick(weights, place.entry)
            if leaf in self._numbers:
                constant += weight * _pick(self._numbers[leaf], place.entry)
            elif weight:
                (means if leaf in self.ranges else others).append(
                    (weight, self._place(leaf, place.group, place.entry))
                )
        return constant, means, others

    def _formula(self, of: Node, group: int, entry: int) -> Formula:
        place = self._place(of, group, entry)
        if place not in self._formulas:
            copies = len(self.groups(of)) if of.keys else 1
            self._formulas[place] = self._added(*self._summands(place), _MOST_CHOICES // copies)
        return self._formulas[place]

    def _added(self, constant: float, means: Terms, others: Terms, choices: int) -> Formula:
        """The formula of a sum, as `_summands` gives it."""
        if not all(map(math.isfinite, [constant, *(weight for weight, _ in means + others)])):
            return Within(ANYTHING)
        extremes = [term for term in others if _side(term[1])]
        counts = [len(self.groups(place.node.args[0])) for _, place in extremes]
        if not means and (gap := self._gap(others)):
            terms = [gap]
        elif extremes and len(means + others) > 1 and math.prod(counts) <= choices:
            weight, place = extremes[0]
            rest, options = [term for term in others if term != extremes[0]], []
            for group in range(counts[0]):
                more = self._summands(self._place(place.node.args[0], group, place.entry))
                parts = _merged(means, weight, more[1]), _merged(rest, weight, more[2])
                options.append(self._added(constant + weight * more[0], *parts, choices // counts[0]))
            return _extreme(options, weight * _side(place))
        else:
            terms = self.total(means) + [(weight, self._nonlinear(leaf)) for weight, leaf in others]
        is_bare = constant == 0 and len(terms) == 1 and terms[0][0] == 1
        return terms[0][1] if is_bare else Combination(constant, tuple(terms))

    def _each_group(self, across: Place) -> tuple[Formula, ...]:
        statistic = across.node.args[0]
        return tuple(
            self._formula(statistic, group, across.entry) for group in range(len(self.groups(statistic)))
        )

    def _gap(self, terms: Terms) -> tuple[float, Formula] | None:
        """The sum as a multiple of one formula, if it weighs a statistic's highest group against its lowest."""
        if not _are_opposite(terms) or terms[0][0] * terms[1][0] > 0:
            return None
        (high, place), (low, _) = sorted(terms, key=lambda term: -_side(term[1]))
        factor, groups = math.copysign(max(abs(high), abs(low)), high), self._each_group(place)
        return factor, Spread(groups, high / factor, -low / factor) if len(groups) > 1 else Within(ANYTHING)

    def _quotient(self, top: Terms, bottom: Terms) -> Formula | None:
        """One extreme of a statistic over its other one, if no group's value can be negative."""
        if not (top and bottom and _are_opposite(top + bottom)):
            return None
        groups, side = self._each_group(top[0][1]), _side(top[0][1])
        if len(groups) < 2:
            return Within(ANYTHING)
        if any(group.enclosure({}).low < 0 for group in groups):
            return None
        return _sum([Quotient(groups, inverted=side < 0)], side * top[0][0] / bottom[0][0])

    def _nonlinear(self, place: Place) -> Formula:
        op, args = place.node.op, place.node.args
        if isinstance(op, ops.AcrossGroups):
            groups = self._each_group(place)
            if side := _side(place):
                return _extreme(groups, side)
            return Spread(groups) if len(groups) > 1 else Within(Interval(0, math.inf))
        if isinstance(op, ops.Sup):
            unfound = Within(Interval(0, math.inf), nominal=0)  # what a better adversary would add
            return _sum([self._formula(args[0], place.group, place.entry), unfound])
        if isinstance(op, OverRows):
            return self.statistic(place, [self._place(arg, place.group, place.entry) for arg in args])
        if not isinstance(op, atoms.Atom):
            return Within(ANYTHING)
        if not op.elementwise:
            return self._of_array(op, place)
        if isinstance(op, atoms.Divide):
            top, bottom = (self._summands(self._place(arg, place.group, place.entry)) for arg in args)
            if not any(top[::2] + bottom[::2]) and (ratio := self.ratio(top[1], bottom[1])):
                return ratio
            if not any(top[:2] + bottom[:2]) and (ratio := self._quotient(top[2], bottom[2])):
                return ratio
        parts = tuple(self._formula(arg, place.group, place.entry) for arg in args)
        match op:
            case atoms.Divide():
                copies = len(self.groups(place.node)) if place.node.keys else 1
                return _divided(*parts, choices=_MOST_CHOICES // copies)
            case atoms.Abs():
                return _largest_size(parts)
            case atoms.Maximum():
                return Largest(parts)
            case atoms.Relu():
                return Largest((*parts, Combination(0)))
            case atoms.Minimum():
                return _extreme(parts, -1)
        return Applied(op, parts)

    def _of_array(self, op: atoms.Atom, place: Place) -> Formula:
        array = place.node.args[0]
        entries = tuple(self._formula(array, place.group, entry) for entry in range(self._size(array)))
        match op:
            case atoms.Index():
                return entries[op.positions(self.binding.shapes[array]).ravel()[place.entry]]
            case atoms.Sum() | atoms.MeanOfEntries():
                return _sum(entries, 1 if isinstance(op, atoms.Sum) else 1 / len(entries))
            case atoms.Largest():
                return Largest(entries)
            case atoms.Norm(math.inf):
                return _largest_size(entries)
            case atoms.Norm(1):
                return _sum([_largest_size([entry]) for entry in entries])
            case atoms.Norm(p):
                sizes = entries if p == 2 else [_largest_size([entry]) for entry in entries]
                return Applied(
                    atoms.Power(1 / p), (_sum([Applied(atoms.Power(p), (size,)) for size in sizes]),)
                )
            case atoms.SumSquares():
                return _sum([Applied(atoms.Power(2), (entry,)) for entry in entries])
            case atoms.LogSumExp():
                return Applied(atoms.Log(), (_sum([Applied(atoms.Exp(), (entry,)) for entry in entries]),))
        return Within(ANYTHING)


def _pick(values: Array, entry: int) -> float:
    return float(np.ravel(values)[entry if np.size(values) > 1 else 0])


def _parts(group: Group) -> tuple[Group, ...]:
    return group if isinstance(group, tuple) else (group,)


def _sum(terms: Sequence[Formula], factor: float = 1) -> Formula:
    return Combination(0, tuple((factor, term) for term in terms))


def _negated(formula: Formula) -> Formula:
    return _sum([formula], -1)


def _extreme(options: Sequence[Formula], side: float) -> Formula:
    """The largest of the options if the side is positive, and otherwise the smallest."""
    return Largest(tuple(options)) if side > 0 else _negated(Largest(tuple(map(_negated, options))))


def _divided(top: Formula, bottom: Formula, *, choices: int) -> Formula:
    """Read a ratio. That of a mean and an extreme, neither ever negative, is the extreme of the groups' ratios."""
    (above, one), (below, other) = unscaled(top), unscaled(bottom)
    if min(top.enclosure({}).low, bottom.enclosure({}).low) >= 0 and below:
        if isinstance(one, Largest) and isinstance(other, Mean) and 1 < len(one.options) <= choices:
            return _extreme([_divided(_sum([each], above), bottom, choices=0) for each in one.options], above)
        if isinstance(one, Mean) and isinstance(other, Largest) and 1 < len(other.options) <= choices:
            groups = [_sum([each], below) for each in other.options]
            if all(group.enclosure({}).low >= 0 for group in groups):
                return _extreme([_divided(top, group, choices=0) for group in groups], -below)
        if one is other and one.estimate:
            return Combination(above / below)
    return Applied(atoms.Divide(), (top, bottom))


def _side(place: Place) -> int:
    """1 for a `highest`, -1 for a `lowest`, and 0 for anything else."""
    return isinstance(place.node.op, ops.Highest) - isinstance(place.node.op, ops.Lowest)


def _are_opposite(terms: Terms) -> bool:
    """Whether the terms are just the two extremes of one statistic."""
    sides = sorted(_side(place) for _, place in terms)
    return sides == [-1, 1] and len({(place.node.args, place.entry) for _, place in terms}) == 1


def _merged(terms: Terms, factor: float, more: Terms) -> Terms:
    """`terms + factor * more`, with each place once."""
    weights = {place: weight for weight, place in terms}
    for weight, place in more:
        weights[place] = weights.get(place, 0) + factor * weight
    return [(weight, place) for place, weight in weights.items() if weight]


def _largest_size(entries: Sequence[Formula]) -> Formula:
    return Largest((*entries, *map(_negated, entries), Combination(0)))

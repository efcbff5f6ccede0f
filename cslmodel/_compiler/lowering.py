"""From population expressions to signed rows that are affine in quantities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._errors import DataError, ModelingError
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._evaluation.groups import counts, mask, members
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import Node, find, walk
from cslmodel._language.printing.text import describe

from .forms import Form, added, combination, either, every_sum
from .program import Adversary, Affine, Average, PerRow, Program, Requirement, Term
from .quotients import limited_quotient

MAX_SPREAD_GROUPS = 300
#: Past this many signed rows for one constraint, its `abs`, `maximum` and groups' extremes stay whole, as terms.
_MAX_ALTERNATIVES = 256


def lower(statement: Statement, binding: Binding) -> Program:
    """The canonical form of a simplified statement. Statistics of the data alone become numbers."""
    return _Lowering(statement, binding).program()


_ONE = np.ones((1, 1))


class _Lowering:
    def __init__(self, statement: Statement, binding: Binding) -> None:
        self.statement, self.binding = statement, binding
        self.blocks: dict[Node, Average | Term] = {}
        self.size = 0
        self.games: dict[Node, Form] = {}
        shared = [root for root in statement.roots if root.distribution is None]
        reached = walk(shared, lambda each: () if each.static or isinstance(each.op, ops.Mean) else each.args)
        known = [each for each in reached if each.static]
        self.numbers = dict(zip(known, map(flat, Evaluator(binding).values(known)), strict=True))
        for each, value in self.numbers.items():
            if not np.isfinite(value).all():
                raise DataError(
                    f"{describe(each)} is not finite. Keep the arguments of log, sqrt and / in range."
                )

    def program(self) -> Program:
        goal = self.statement.objective
        if self.binding.shapes[goal]:
            raise ModelingError(
                f"An objective is one number, but {describe(goal)} has shape {self.binding.shapes[goal]}. "
                "Reduce it with sum, mean or norm."
            )
        objective = self.form(goal, -_ONE if self.statement.maximize else _ONE, split=False)
        forms, requirements, per_row, start = [], [], [], 0
        for name, comparison in self.statement.constraints.items():
            if comparison.per_row:
                per_row.append(self._per_row(name, comparison))
                continue
            excess, equal = comparison.excess, comparison.sense == "=="
            if equal and find([excess], ops.Sup):
                raise ModelingError(
                    f"The constraint {name!r} holds a sup, which can only be limited from above."
                )
            groups, shape = self.binding.groups.get(excess), self.binding.shapes[excess]
            quotient = limited_quotient(comparison, self.binding)
            form = (
                self._multiplied_out(excess, quotient)
                if quotient
                else self.form(excess, _ONE, split=not equal)
            )
            form = form.padded((len(groups or [None]), math.prod(shape)), form.index.shape[3])
            rows = slice(start, start := start + form.constant.size)
            forms.append(form)
            requirements.append(Requirement(name, comparison, rows, form.constant.shape, groups, shape))
        equality = np.zeros(start, dtype=bool)
        for each in requirements:
            equality[each.rows] = each.comparison.sense == "=="
        return Program(
            self.statement,
            self.binding,
            self.size,
            tuple(block for block in self.blocks.values() if isinstance(block, Average)),
            tuple(block for block in self.blocks.values() if isinstance(block, Term)),
            self._affine([objective]),
            self._affine(forms),
            equality,
            tuple(requirements),
            tuple(per_row),
            tuple(Adversary(game.op.over, self._affine([form])) for game, form in self.games.items()),  # type: ignore[attr-defined]
        )

    def _per_row(self, name: str, comparison: Comparison) -> PerRow:
        value = comparison.excess
        if comparison.condition is not None and self.binding.shapes[comparison.condition]:
            raise ModelingError(
                f"A condition is one event per row, but that of the constraint {name!r} is several."
            )
        chosen = None if comparison.condition is None else mask(self.binding, comparison.condition)
        if chosen is not None and not chosen.any():
            raise DataError(
                f"No row meets the condition of the constraint {name!r}. Check it against the table."
            )
        worst = comparison.worst_entry if self.binding.shapes[value] else value
        return PerRow(name, comparison, worst, str(value.distribution), chosen)

    def form(self, root: Node, factor: Array, *, split: bool) -> Form:
        """`factor * root`. With `split`, as the largest of several affine alternatives."""
        return self._weighted(combination(root, self.numbers, factor), split=split)

    def _multiplied_out(self, excess: Node, quotient: Node) -> Form:
        """`weight * top / bottom + offset` as `weight * top + offset * bottom`, and a row that 0 / 0 fails."""
        terms = combination(excess, self.numbers, _ONE)
        weight = terms.pop(quotient)
        offset = sum((factor * self.numbers[leaf] for leaf, factor in terms.items()), 0 * _ONE)
        weights = combination(quotient.args[0], self.numbers, weight)
        weights[quotient.args[1]] = weights.get(quotient.args[1], 0) + offset
        # The limit as written, made so loose that it never binds while the ratio has a value.
        defined = added([self.form(excess, _ONE, split=False), Form.number(-abs(weight) - abs(offset))])
        return either([self._weighted(weights, split=True), defined])

    def _weighted(self, weights: Mapping[Node, Array], *, split: bool) -> Form:
        splits = [leaf for leaf, weight in weights.items() if split and self._splits(leaf, weight)]
        # A lowest against a highest has a row for each pair of groups, as a spread has.
        is_pair = len(splits) == 2 and all(isinstance(leaf.op, ops.Highest | ops.Lowest) for leaf in splits)
        if len(splits) > 1 and not is_pair and math.prod(map(self._alternatives, splits)) > _MAX_ALTERNATIVES:
            splits = []
        forms = [Form.number(np.zeros((1, 1)))]
        for leaf, weight in weights.items():
            if leaf in self.numbers:
                forms.append(Form.number(weight * self.numbers[leaf]))
            elif leaf in splits:
                forms.append(self._split(leaf, weight))
            elif isinstance(leaf.op, ops.Sup):
                forms.append(self._game(leaf, weight))
            else:
                span = self._block(leaf).span
                index = np.arange(span.start, span.stop).reshape(1, self._groups(leaf), -1, 1)
                forms.append(Form.of(index, weight[None, ..., None], np.zeros((1, 1, 1))))
        return every_sum(forms)

    def _splits(self, leaf: Node, weight: Array) -> bool:
        if leaf in self.numbers:
            return False
        if isinstance(leaf.op, ops.Highest | ops.Lowest) and self._alternatives(leaf) > MAX_SPREAD_GROUPS:
            return False
        if isinstance(leaf.op, atoms.Minimum | ops.Lowest):
            return bool((weight < 0).all())
        is_largest = isinstance(leaf.op, atoms.Abs | atoms.Maximum | ops.Spread | ops.Highest)
        return is_largest and bool((weight > 0).all())

    def _alternatives(self, leaf: Node) -> int:
        groups = self._groups(leaf.args[0])
        if isinstance(leaf.op, ops.Spread):
            return groups * (groups - 1)
        return groups if isinstance(leaf.op, ops.AcrossGroups) else 2

    def _split(self, leaf: Node, weight: Array) -> Form:
        if isinstance(leaf.op, atoms.Maximum | atoms.Minimum):
            return either([self.form(arg, weight, split=True) for arg in leaf.args])
        if isinstance(leaf.op, atoms.Abs):
            return either([self.form(leaf.args[0], sign * weight, split=False) for sign in (1, -1)])
        groups = self._groups(leaf.args[0])
        if not isinstance(leaf.op, ops.Spread):
            sign = np.full((groups, 1), 1.0 if isinstance(leaf.op, ops.Highest) else -1.0)
            return self.form(leaf.args[0], sign, split=True).any_group().times(abs(weight))
        if not 2 <= groups <= MAX_SPREAD_GROUPS:
            raise DataError(
                f"{describe(leaf)} compares {groups:,} group{'s' * (groups > 1)}, and it takes from 2 to "
                f"{MAX_SPREAD_GROUPS}. Check the key; for more, limit abs(statistic.by(key) - statistic)."
            )
        each = self.form(leaf.args[0], np.ones((groups, 1)), split=False).any_group()
        higher, lower = np.nonzero(~np.eye(groups, dtype=bool))
        return added([each.pick(higher), each.pick(lower).times(-_ONE)]).times(weight)

    def _game(self, leaf: Node, weight: Array) -> Form:
        if (weight <= 0).any() or self.binding.shapes[leaf]:
            raise ModelingError(
                f"{describe(leaf)} must be one number that is minimised, or limited from above."
            )
        self.games[leaf] = self.form(leaf.args[0], _ONE, split=False)
        return self.games[leaf].times(weight)

    def _groups(self, of: Node) -> int:
        return len(self.binding.groups.get(of, [None]))

    def _block(self, of: Node) -> Average | Term:
        if of not in self.blocks:
            is_mean = isinstance(of.op, ops.Mean)
            if not is_mean and find([of], ops.Sup):
                raise ModelingError(f"A sup can be scaled and added to, but not used as in {describe(of)}.")
            inner = [] if is_mean else [self._block(each) for each in means_in([of])]
            span = slice(self.size, self.size + self._groups(of) * math.prod(self.binding.shapes[of]))
            self.size = span.stop
            if is_mean:
                value, found = of.args[0], (members(self.binding, of), counts(self.binding, of))
                self.blocks[of] = Average(of, span, value, str(value.distribution), *found)
            else:
                self.blocks[of] = Term(of, span, tuple(each for each in inner if isinstance(each, Average)))
        return self.blocks[of]

    def _affine(self, forms: Sequence[Form]) -> Affine:
        from scipy.sparse import csr_array

        def joined(parts: list[Array], dtype: type) -> Array:
            return np.concatenate([np.zeros(0, dtype), *(part.ravel() for part in parts)])

        constant = joined([form.constant for form in forms], float)
        lengths = joined([np.full(form.constant.size, form.index.shape[3]) for form in forms], int)
        pointers = np.concatenate([[0], np.cumsum(lengths)])
        entries = (
            joined([form.weight for form in forms], float),
            joined([form.index for form in forms], int),
            pointers,
        )
        matrix = csr_array(entries, shape=(len(constant), self.size))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return Affine(matrix, constant)

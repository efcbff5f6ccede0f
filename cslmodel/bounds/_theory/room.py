"""Whether the constraints can leave room to spare, which the duality gap assumes (Slater's condition).

Every mean, and every other part that is not affine, is let range freely within what is known of it. If even then no
values meet all the limits with slack, no model does.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms import ANYTHING, Interval
from cslmodel._compiler.analysis import population_facts
from cslmodel._compiler.forms import combination
from cslmodel._errors import listing
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node, walk

from .._claims.formulas import Combination, Formula, Largest, Mean
from .._claims.pairs import Spread
from .._claims.reading import Claim
from .uniform import UniformReader

#: A smaller slack, as a share of each limit, is rounding.
_LEAST_SLACK = 1e-9
#: The keys of a form's constant and of the slack that all the limits share.
_ONE, _SLACK = "one", "slack"

#: An affine form, as pairs of an unknown and its coefficient.
_Form = list[tuple[Hashable, float]]


def lack_of_room(
    readings: Sequence[tuple[UniformReader, Claim]], constraints: Mapping[str, Comparison]
) -> str | None:
    """Say why no model meets every constraint with slack, where that can be shown."""
    if equalities := [name for name, each in constraints.items() if each.sense == "=="]:
        return f"{equalities[0]!r} is an equality"
    relaxation = _Relaxation()
    for reader, same in itertools.groupby(readings, lambda reading: reading[0]):
        for entry, (_, claim) in enumerate(same):
            if claim.limit is not None:
                relaxation.require(reader, claim, constraints[reader.name], entry)
    if names := relaxation.without_slack():
        return f"{listing(names, 4)} can{' together' * (len(names) > 1)} be met only exactly"
    return None


class _Relaxation:
    """A linear program for the largest slack that all the limits can have at once."""

    def __init__(self) -> None:
        #: Forms that are at most 0, each with the constraint that it states, if any.
        self.rows: list[tuple[_Form, str | None]] = []
        self.ranges: dict[Hashable, Interval] = {_ONE: Interval(1, 1), _SLACK: Interval(-math.inf, 1)}

    def require(self, reader: UniformReader, claim: Claim, comparison: Comparison, entry: int) -> None:
        (side,), limit = claim.sides, claim.limit or 0
        if reader.means:
            excess = [*self._of_formula(reader, claim.formula, side), (_ONE, -side * limit)]
        else:
            excess = self._of_node(reader, comparison.excess, entry, None, 1)
        size = abs(sum(weight for key, weight in excess if key == _ONE)) or 1
        self.rows.append(([*excess, (_SLACK, size)], reader.name))

    def without_slack(self) -> list[str]:
        """Name the constraints that leave each other no slack; none if they may have some."""
        from scipy.optimize import linprog
        from scipy.sparse import coo_array

        if not self.rows:
            return []
        column = {key: index for index, key in enumerate(self.ranges)}
        cells = [(row, column[key], w) for row, (form, _) in enumerate(self.rows) for key, w in form]
        rows, columns, weights = zip(*cells, strict=True)
        if not np.isfinite(weights).all():
            return []
        found = linprog(
            [-float(key == _SLACK) for key in column],
            coo_array((weights, (rows, columns)), shape=(len(self.rows), len(column))),
            np.zeros(len(self.rows)),
            bounds=[(each.low, each.high) for each in self.ranges.values()],
        )
        if not found.success or -found.fun > _LEAST_SLACK:
            return []
        priced = zip(self.rows, found.ineqlin.marginals, strict=True)
        return list(dict.fromkeys(name for (_, name), price in priced if name and price))

    def _unknown(self, within: Interval = ANYTHING, key: Hashable = None) -> Hashable:
        key = object() if key is None else key
        self.ranges[key] = within
        return key

    def _above(self, forms: Sequence[_Form]) -> Hashable:
        """Add an unknown that is at least each of these."""
        top = self._unknown()
        self.rows += [([*form, (top, -1)], None) for form in forms]
        return top

    def _of_formula(self, reader: UniformReader, formula: Formula, factor: float) -> _Form:
        """Express `factor * formula`, for a row that holds it down."""
        match formula:
            case Mean():
                uniform = reader.uniforms[formula]
                value = self._of_node(reader, uniform.node.args[0], uniform.entry, formula.scope, 1)
                mean = self._unknown(reader.possible(formula))
                self.rows += [(_times([*value, (mean, -1)], sign), None) for sign in (1, -1)]
                return [(mean, factor)]
            case Combination(constant, terms):
                parts = (self._of_formula(reader, term, factor * weight) for weight, term in terms)
                return [(_ONE, factor * constant), *itertools.chain(*parts)]
            case Largest(options) if factor > 0:
                return [(self._above([self._of_formula(reader, each, 1) for each in options]), factor)]
            case Spread(groups, high, low) if factor > 0:
                ends = (
                    [self._of_formula(reader, each, weight) for each in groups] for weight in (high, -low)
                )
                return [(self._above(forms), factor) for forms in ends]
        return [(self._unknown(reader.possible(formula)), factor)]

    def _of_node(
        self, reader: UniformReader, root: Node, entry: int, scope: Hashable, factor: float
    ) -> _Form:
        """Express one entry of `factor * root`, averaged over the scope's rows if it reads any."""
        shapes = reader.binding.shapes
        fixed = [each for each in walk([root]) if each.static and not (each.distribution or each.statistical)]
        numbers = dict(zip(fixed, map(np.ravel, Evaluator(reader.binding).values(fixed)), strict=True))
        facts = population_facts(reader.binding, [root], fixed=False)
        form: _Form = []
        for leaf, weights in combination(root, numbers, factor).items():
            weight, own = float(np.ravel(weights)[entry % np.size(weights)]), entry % math.prod(shapes[leaf])
            if leaf in numbers:
                form.append((_ONE, weight * float(numbers[leaf][own])))
            elif isinstance(leaf.op, atoms.Not):
                form += [(_ONE, weight), *self._of_node(reader, leaf.args[0], own, scope, -weight)]
            elif isinstance(leaf.op, atoms.Index):
                chosen = int(leaf.op.positions(shapes[leaf.args[0]]).ravel()[own])
                form += self._of_node(reader, leaf.args[0], chosen, scope, weight)
            elif isinstance(leaf.op, atoms.Sum):
                for each in range(math.prod(shapes[leaf.args[0]])):
                    form += self._of_node(reader, leaf.args[0], each, scope, weight)
            else:
                key = leaf, own, scope if leaf.distribution else None
                form.append((self._unknown(facts[leaf].range, key), weight))
        return form


def _times(form: _Form, factor: float) -> _Form:
    return [(key, factor * weight) for key, weight in form]

"""Statistics that are not means, written as means with one more variable: a centre for each group.

A variance or a CVaR is the least mean of a cost over its centre, so where it is pushed down the solver may as well
choose the centre. A quantile is its own centre, held in place by a limit on a rate. No backend knows of either.
The judge moves each centre to its exact place, so that a status is about the statistics as written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms import Facts, Shape
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.expressions import Expr
from cslmodel._language.functions import relu
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, constant, find, mean, mean_parts, node, number, walk
from cslmodel._language.operands import as_node
from cslmodel._language.printing.text import describe
from cslmodel._language.row_statistics import Auc, CVaR, Inf, OverRows, Quantile, Variance
from cslmodel._models.parameters import Parameters

#: A share of the rows that is less than one of them, and more than a search's rounding. It makes `<=` strict.
_STRICTLY = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class Centre(ops.Unknown):
    """The variable that the compiler adds for a statistic. A limit that holds it in place has the same name."""

    statistic: Node


def centres_in(roots: Sequence[Node]) -> dict[str, Centre]:
    return {owner.name: owner for owner in owners(roots) if isinstance(owner, Centre)}


def recentred(
    centres: Mapping[str, Centre], binding: Binding, parameters: Parameters, seed: int = 0
) -> Parameters:
    """The parameters with each centre where the rows put it. It is NaN where its statistic has no value."""
    moved, evaluator = dict(parameters), Evaluator(binding, parameters, seed)
    for name, centre in centres.items():
        op, (source,) = centre.statistic.op, centre.statistic.args
        assert isinstance(op, Inf | Quantile)
        moved[name] = evaluator.in_each_group(op.centre, [source]).reshape(centre.shape)
    return moved


def starting_at(centres: Mapping[str, Centre], binding: Binding, parameters: Parameters) -> Binding:
    """The binding with a solver's start: these parameters, and each centre in its place, or at 0 if it has none."""
    moved = recentred(centres, binding, parameters)
    finite = {name: np.nan_to_num(moved[name], posinf=0, neginf=0) for name in centres}
    return replace(binding, parameters={**moved, **finite})


def needs_centres(statement: Statement) -> bool:
    """Whether a statistic that is not a mean is trained. It raises for one that cannot be."""
    if find(statement.roots, Auc):
        raise ModelingError(
            "solve cannot train on auc, which is only for evaluate and certify. Minimise a loss such as "
            "cross_entropy, and then call solution.certify(holdout, {'ranking': auc(score, label) >= limit})."
        )
    return any(not each.static for each in find(statement.roots, OverRows))


def with_centres(
    statement: Statement, facts: Mapping[Node, Facts], groups: Mapping[Node, tuple[Group, ...]]
) -> Statement:
    """The same simplified statement in means alone, except for statistics of the data, which are numbers."""
    writer = _Writer(statement, facts, groups)
    constraints = dict(statement.constraints)
    for name, each in constraints.items():
        side = {"<=": 1, ">=": -1, "==": 0}[each.sense]
        constraints[name] = replace(
            each, left=writer.bound(each.left, side), right=writer.bound(each.right, -side)
        )
    objective = writer.bound(statement.objective, -1 if statement.maximize else 1)
    written = replace(statement, objective=objective, constraints=constraints)
    for left in find(written.roots, OverRows):
        if not left.static:
            raise ModelingError(
                f"{describe(left)} can be minimised or limited from above, and here it is not. For the lowest values "
                "of e, limit cvar(-e, q) from above; to compare groups, give each the same limit with .by."
                if isinstance(left.op, Inf)
                else f"{describe(left)} can be pushed down or up, but here it may go either way, as in an equality. "
                "Give it a limit on each side."
            )
    held = {name: writer.limits[name] for name in centres_in(written.roots) if name in writer.limits}
    return replace(written, constraints=constraints | held)


def without_quantiles(statement: Statement, groups: Mapping[Node, tuple[Group, ...]]) -> Statement | None:
    """An easier form of a statement from `with_centres`, whose answer is a good start; None if it has no quantile.

    A quantile that is only set against a number becomes the rate at that number. Any other is held by the mean of
    its tail, which is stricter, and convex where a rate has many local optima.
    """
    constraints = dict(statement.constraints)
    for name, centre in centres_in(statement.roots).items():
        if not isinstance(op := centre.statistic.op, Quantile):
            continue
        held, (value, condition, keys) = constraints.pop(name), mean_parts(centre.statistic.args[0])
        own, side = _for_groups(centre, groups), 1 if held.sense == ">=" else -1
        readers = [key for key, each in constraints.items() if name in centres_in(each.roots)]
        limit = constraints[readers[0]] if len(readers) == 1 else None
        is_plain = limit and limit.left is own and number(limit.right) is not None
        if limit and is_plain and name not in centres_in([statement.objective]):
            rate = mean(node(atoms.Compare("<=" if side > 0 else "<"), value, limit.right), condition, keys)
            constraints[readers[0]] = replace(held, left=rate)
        else:
            share = op.share if side > 0 else 1 - op.share
            tail = node(CVaR(share), mean(as_node(side * Expr(value)), condition, keys))
            constraints[name] = Comparison(tail, "<=", as_node(side * Expr(own)))
    return None if constraints == statement.constraints else replace(statement, constraints=constraints)


def _for_rows(centre: Centre, groups: Mapping[Node, tuple[Group, ...]]) -> Node:
    """A centre's value for a row."""
    variable, own = node(ops.Parameter(centre)), groups.get(centre.statistic, ())
    if not own:
        return variable
    membership = node(ops.InGroup(own), *mean_parts(centre.statistic.args[0])[2])
    return node(atoms.MatMul() if len(own) > 1 else atoms.Multiply(), membership, variable)


def _for_groups(centre: Centre, groups: Mapping[Node, tuple[Group, ...]]) -> Node:
    """A centre as a value of the population, with its statistic's groups."""
    place = _for_rows(centre, groups)
    return mean(place, *mean_parts(centre.statistic.args[0])[1:]) if place.distribution else place


class _Writer:
    """Writes a node, for a side of 1, as one that is never less for any centres; for -1, never more; for 0, equal.

    A statistic that has no such form stays as it is.
    """

    def __init__(
        self, statement: Statement, facts: Mapping[Node, Facts], groups: Mapping[Node, tuple[Group, ...]]
    ) -> None:
        self._facts, self._groups = facts, groups
        self._taken = {*statement.constraints, *(owner.name for owner in owners(statement.roots))}
        self._forms: dict[tuple[Node, int], Node] = {}
        self.limits: dict[str, Comparison] = {}
        for each in walk(statement.roots):
            if isinstance(each.op, OverRows) and not each.static:
                self._forms.update(((each, side), form) for side, form in self._statistic(each).items())
            elif any((arg, 0) in self._forms for arg in each.args):
                self._forms.update(((each, side), self._function(each, side)) for side in (0, 1, -1))

    def bound(self, root: Node, side: int) -> Node:
        return self._forms.get((root, side), root)

    def _function(self, of: Node, side: int) -> Node:
        op, first = of.op, of.args[0]
        if side > 0 and isinstance(op, atoms.Abs | ops.Spread) and find([self.bound(first, 0)], Quantile):
            over, under = self.bound(first, 1), self.bound(first, -1)
            if isinstance(op, atoms.Abs):
                return node(atoms.Maximum(), over, node(atoms.Negate(), under))
            return node(atoms.Subtract(), node(ops.Highest(), over), node(ops.Lowest(), under))
        if isinstance(op, atoms.Atom):
            trends = op.directions([self._facts[arg] for arg in of.args])
        else:
            trends = [int(isinstance(op, ops.Sup | ops.Highest | ops.Lowest))] * len(of.args)
        return node(op, *(self.bound(arg, side * trend) for arg, trend in zip(of.args, trends, strict=True)))

    def _statistic(self, of: Node) -> dict[int, Node]:
        op, (value, condition, keys) = of.op, mean_parts(of.args[0])

        def averaged(rows: Any) -> Node:
            return mean(as_node(rows), condition, keys)

        forms = dict.fromkeys((0, 1, -1), of)
        if isinstance(op, Inf):
            centre = Expr(_for_rows(self._centre(of), self._groups))
            forms[1] = averaged(op.cost(Expr(value), centre, relu))
            if isinstance(op, Variance):  # this is exact for any centre, and loses no digits near the mean
                forms[0] = forms[-1] = as_node(Expr(forms[1]) - Expr(averaged(Expr(value) - centre)) ** 2)
        elif isinstance(op, Quantile):
            for side, relation, sense, share in (
                (1, "<=", ">=", op.share),
                (-1, "<", "<=", op.share - _STRICTLY),
            ):
                own = self._centre(of)
                rate = averaged(Expr(node(atoms.Compare(relation), value, _for_rows(own, self._groups))))
                self.limits[own.name] = Comparison(rate, sense, constant(share))
                forms[side] = _for_groups(own, self._groups)
        return forms

    def _centre(self, of: Node) -> Centre:
        name = f"centre of {describe(of, 60)}"
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        shape: Shape = self._facts[of].shape
        groups = self._groups.get(of, ())
        if len(groups) > 1 and len(shape) > 1:
            raise ModelingError(
                f"{describe(of)} has a matrix in each row. With .by, limit one row of it at a time."
            )
        return Centre(name, (len(groups), *shape) if len(groups) > 1 else shape, statistic=of)

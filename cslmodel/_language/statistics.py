"""From rows to the population: means, rates, groups' extremes, and the requirements on every row or every attack."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cslmodel._atoms import And, Compare
from cslmodel._errors import ModelingError

from . import ops
from .constraints import Comparison, Constraint
from .expressions import Expr
from .models import Predictor, Variable, owners
from .nodes import Node, find, mean, node, rewrite, substitute, walk
from .operands import as_count, as_event, as_node, finite
from .printing.text import describe


class _Expectation:
    """`E[e]`: the mean of a value per row. Narrow it with `.given(event)` and `.by(*keys)`."""

    def __getitem__(self, value: Expr) -> Expr:
        inner = as_node(value)
        if inner.distribution is None:
            raise ModelingError(
                f"E[...] takes a value per row, which {describe(inner)} is not. Use it as it is."
            )
        return Expr(mean(inner))

    def __call__(self, *_: object) -> Expr:
        raise ModelingError(f"{self} takes square brackets: {self}[...].")

    def __repr__(self) -> str:
        return "E"


class _Probability(_Expectation):
    """`P[event]`: the share of rows where the event is true."""

    def __getitem__(self, event: Expr) -> Expr:
        return Expr(mean(as_event(event, "P[...]")))

    def __repr__(self) -> str:
        return "P"


E = _Expectation()
P = _Probability()


def spread(statistic: Expr) -> Expr:
    """The largest group's value minus the smallest's.

    >>> from cslmodel import Distribution
    >>> D = Distribution()
    >>> spread(P[D["score"] > 0].by(D["sex"])) <= 0.02
    spread(P[score > 0].by(sex)) <= 0.02
    """
    return _across_groups(ops.Spread(), statistic)


def lowest(statistic: Expr) -> Expr:
    """The smallest of the groups' values. With `highest` it states the four-fifths rule.

    >>> from cslmodel import Distribution
    >>> D = Distribution()
    >>> rates = P[D["score"] > 0].by(D["sex"])
    >>> lowest(rates) >= 0.8 * highest(rates)
    lowest(P[score > 0].by(sex)) >= 0.8 * highest(P[score > 0].by(sex))
    """
    return _across_groups(ops.Lowest(), statistic)


def highest(statistic: Expr) -> Expr:
    """The largest of the groups' values.

    >>> from cslmodel import Distribution, Minimize
    >>> D = Distribution()
    >>> Minimize(highest(E[D["loss"]].by(D["site"])))
    Minimize(highest(E[loss].by(site)))
    """
    return _across_groups(ops.Highest(), statistic)


def _across_groups(op: ops.AcrossGroups, statistic: Expr) -> Expr:
    inner, name = as_node(statistic), type(op).__name__.lower()
    if not inner.keys:
        raise ModelingError(
            f"{name} compares groups, but {describe(inner)} has none. Write {name}(E[...].by(key))."
        )
    return Expr(node(op, inner))


@dataclass(frozen=True, repr=False)
class Always(Constraint):
    """A constraint on every row."""

    def given(self, event: Expr) -> Always:
        """The same constraint, on the rows where `event` is true."""
        condition = as_event(event, ".given")
        if not condition.static:
            raise ModelingError(
                "The rows that always covers cannot depend on the model or on noise. "
                "Put the condition inside: always(where(event, e, 0) <= limit)."
            )
        own = self._comparison
        node(And(), condition, own.excess)  # raises if the distributions differ
        return Always(
            replace(own, condition=node(And(), own.condition, condition) if own.condition else condition)
        )


def always(comparison: Expr) -> Always:
    """One constraint for each row, each with its own multiplier.

    >>> from cslmodel import Distribution
    >>> always(Distribution()["loss"] <= 3)
    always(loss <= 3)
    """
    if isinstance(comparison, Constraint):
        raise ModelingError(f"{comparison} is already a constraint on the population. Use it without always.")
    inner = as_node(comparison)
    if not isinstance(inner.op, Compare) or inner.op.relation not in ("<=", ">="):
        raise ModelingError(
            f"always takes one comparison by <= or >=, such as loss <= 3, but got {describe(inner)}. "
            "For any other event write P[~event] <= 0."
        )
    return Always(Comparison(inner.args[0], inner.op.relation, inner.args[1]))


def worst_case(
    e: Expr,
    *,
    over: Expr,
    radius: float,
    norm: str | float = "inf",
    clip: tuple[float, float] | None = None,
    steps: int = 10,
) -> Expr:
    """The largest value of `e` in each row when `over` moves by at most `radius`, and stays inside `clip`.

    It is exact for the usual losses and decisions of a `Linear` score. Otherwise it is what `steps` of projected
    gradient ascent find, which a stronger attack may exceed.

    >>> import cslmodel as csl
    >>> x = csl.Distribution().features()
    >>> worst_case(csl.MLP([8])(x), over=x, radius=0.1)
    worst_case(model(x + delta) over norm(delta, inf) <= 0.1)
    """
    source = as_node(over)
    body = _exposing(as_node(e), source)
    if source.distribution is None or source not in walk([body]):
        raise ModelingError(
            f"worst_case moves an input per row, but {describe(body)} never reads {describe(source)}."
        )
    if find([body], ops.WorstCase):
        raise ModelingError(
            "One worst_case cannot hold another. Move both inputs at once, as one array column."
        )
    if norm not in ("inf", math.inf, 2):
        raise ModelingError(f"The norm of worst_case is 'inf' or 2, not {norm!r}.")
    if finite(radius, "radius") < 0:
        raise ModelingError(f"radius cannot be negative, but is {radius!r}.")
    if clip is not None:
        if (
            not isinstance(clip, tuple | list)
            or len(clip) != 2
            or finite(clip[0], "clip") >= finite(clip[1], "clip")
        ):
            raise ModelingError(f"clip is a pair (low, high) with low < high, not {clip!r}.")
        clip = (float(clip[0]), float(clip[1]))
    moving = node(ops.Perturbed(), source)
    op = ops.WorstCase(float(radius), float(norm), clip, as_count(steps, "steps"))
    attacked = substitute(body, source, moving)
    for call in find([attacked], ops.Call):
        if isinstance(call.op, ops.Call) and call.perturbed and not call.op.model.differentiable:
            raise ModelingError(
                f"worst_case follows gradients, and the model {call.op.model.name!r} has none. "
                "Test the changes that matter with .assign instead."
            )
    return Expr(node(op, attacked, moving))


def _exposing(body: Node, source: Node) -> Node:
    """The same expression, with `source` as an argument of every set of features that reads it."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node | None:
        op, moved = old.op, source.op
        if (
            not isinstance(op, ops.Features | ops.Rows)
            or old is source
            or old.distribution != source.distribution
        ):
            return None
        is_same = (
            isinstance(moved, ops.Features) and isinstance(op, ops.Features) and moved.encoding == op.encoding
        )
        if is_same and old not in inside:
            raise ModelingError(
                f"worst_case would move {describe(source)} and leave {describe(old)} where it is. "
                "Take the worst case of each part, and assign afterwards."
            )
        if isinstance(moved, ops.Column) and op.may_read(moved.name) and moved.name not in op.assigned:
            return node(replace(op, assigned=(*op.assigned, moved.name)), *args, source)
        return None

    inside = walk([source])
    return rewrite([body], rule)[0]


def sup(statistic: Expr, *, over: Predictor | Variable | Iterable[Predictor | Variable]) -> Expr:
    """The statistic, maximised over an adversary: a model, a variable, or a list of them.

    >>> import cslmodel as csl
    >>> D, critic = csl.Distribution(), csl.MLP([8], name="critic")
    >>> sup(E[critic(D["real"])] - E[critic(D["made"])], over=critic)
    sup(E[critic(real)] - E[critic(made)] over critic)
    """
    inner = as_node(statistic)
    if inner.distribution is not None or inner.keys:
        raise ModelingError(
            f"sup takes one statistic, not a value per row or per group, as {describe(inner)} is."
        )
    if find([inner], ops.Sup):
        raise ModelingError("One sup cannot hold another. List both adversaries: over=[a, b].")
    adversaries = list(over) if isinstance(over, list | tuple) else [over]
    trained = {owner.name for owner in owners([inner]) if owner.trainable}
    names = []
    for adversary in adversaries or [None]:
        if not isinstance(adversary, Predictor | Variable) or adversary.name not in trained:
            raise ModelingError(
                f"sup is over a trainable model or variable that it reads, which {adversary!r} is not."
            )
        names.append(adversary.name)
    return Expr(node(ops.Sup(tuple(sorted(names))), inner))

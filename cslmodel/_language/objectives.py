"""Objectives, and the checks that turn what users pass to `Problem` into a `Statement`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cslmodel._errors import ModelingError

from . import ops
from .constraints import Comparison, Constraint, Statement
from .distributions import declarations
from .expressions import Expr
from .models import Predictor, by_name, owners
from .nodes import find, walk
from .operands import as_name, as_node
from .printing.text import describe

Constraints = Constraint | Iterable[Constraint] | Mapping[str, Constraint | Iterable[Constraint]]


class Objective:
    """One number for the whole population, and which way to push it."""

    def __init__(self, expression: Expr | float) -> None:
        self._goal = goal = as_node(expression)
        if goal.distribution is not None:
            raise ModelingError(
                f"An objective is one number, but {describe(goal)} has one per row. Wrap it in E[...]."
            )
        if goal.keys:
            raise ModelingError(
                f"An objective is one number, but {describe(goal)} has one per group. For the worst group, "
                "write Minimize(highest(...)) or Maximize(lowest(...))."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe(self._goal, 1200)})"


class Minimize(Objective):
    """Make a population expression as small as possible.

    >>> from cslmodel import Variable
    >>> Minimize(Variable("t") ** 2)
    Minimize(t ** 2)
    """


class Maximize(Objective):
    """Make a population expression as large as possible."""


def named_constraints(constraints: Any) -> dict[str, Comparison]:
    """Name a list c0, c1, ...; name the members of a list in a dict `name[0]`, `name[1]`, ..."""
    pairs: list[tuple[str, Any]] = []
    if isinstance(constraints, Mapping):
        for name, value in constraints.items():
            as_name(name, "a constraint")
            if isinstance(value, list | tuple) and value:
                pairs += [(f"{name}[{index}]", each) for index, each in enumerate(value)]
            else:
                pairs.append((name, value))
    else:
        single = isinstance(constraints, Expr | str) or not isinstance(constraints, Iterable)
        pairs = [(f"c{index}", each) for index, each in enumerate([constraints] if single else constraints)]
    named: dict[str, Comparison] = {}
    for name, constraint in pairs:
        if name == "objective" or name in named:
            raise ModelingError(f"The name {name!r} is taken. Give the constraint another.")
        named[name] = _comparison(name, constraint)
    return named


def _comparison(name: str, constraint: Any) -> Comparison:
    if isinstance(constraint, Constraint):
        return constraint._comparison
    if isinstance(constraint, Expr) and constraint._node.event:
        raise ModelingError(
            f"The constraint {name!r}, {constraint}, is an event: true in some rows and false in others. "
            "Limit how often it fails with P[~(...)] <= limit, or require it of every row with always(...)."
        )
    nested = " Unpack the inner list with *." if isinstance(constraint, list | tuple) and constraint else ""
    raise ModelingError(
        f"The constraint {name!r} is {constraint!r}, not a comparison such as E[loss] <= 0.4.{nested}"
    )


def statement(objective: Any, constraints: Any, predict: Any) -> Statement:
    if not isinstance(objective, Objective):
        raise ModelingError(f"The objective must be Minimize(...) or Maximize(...), but is {objective!r}.")
    output = None if predict is None else as_node(predict, text=True)
    if output is not None and output.distribution is None:
        raise ModelingError(
            f"predict is a value per row, such as sigmoid(score), which {describe(output)} is not."
        )
    result = Statement(
        objective._goal, isinstance(objective, Maximize), named_constraints(constraints), output
    )
    trained = by_name(result.roots)
    result = replace(result, constraints=_with_requirements(result.constraints, trained.values()))
    for name, owner in by_name([*result.roots, *([output] if output else [])]).items():
        if name not in trained and owner.trainable:
            raise ModelingError(
                f"predict reads {name!r}, which nothing trains. Use it in the objective or a constraint."
            )
    _check_adversaries(result)
    declarations(result.all_roots)
    return result


def _with_requirements(written: Mapping[str, Comparison], trained: Iterable[object]) -> dict[str, Comparison]:
    """Add the constraints that the models bring with them."""
    found = dict(written)
    for model in (each for each in trained if isinstance(each, Predictor)):
        for name, constraint in model.requirements().items():
            if found.setdefault(name, constraint._comparison) != constraint._comparison:
                raise ModelingError(f"The name {name!r} is taken by monotone. Give the constraint another.")
    return found


def _check_adversaries(problem: Statement) -> None:
    """An adversary serves one `sup`; anywhere else it would be pulled two ways."""
    for each in find(problem.roots, ops.Sup):
        assert isinstance(each.op, ops.Sup)
        outside = walk(problem.roots, lambda other, inside=each: () if other is inside else other.args)  # type: ignore[misc]
        direct = [other for other in outside if isinstance(other.op, ops.OfModel | ops.Parameter)]
        for owner in owners(direct):
            if owner.name in each.op.over:
                raise ModelingError(
                    f"The adversary {owner.name!r} is also used outside its sup. Give each sup a model of its own."
                )

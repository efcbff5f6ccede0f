"""Sweeping the limit of one constraint: `Problem.tradeoff`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cslmodel._compiler.compile import recompile
from cslmodel._compiler.simplify import simplified
from cslmodel._data import Fingerprint
from cslmodel._errors import (
    BackendError,
    InfeasibleError,
    ModelingError,
    UnboundedError,
    listing,
    suggestion,
    warn,
)
from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._evaluation.fitting import bind_trained
from cslmodel._evaluation.groups import mask
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import constant, distributions, number
from cslmodel._language.operands import finite
from cslmodel._language.printing.text import describe
from cslmodel._results.solution import Solution
from cslmodel._results.sweep import Point, Sweep
from cslmodel._results.tradeoff import Tradeoff
from cslmodel._results.views.wording import total
from cslmodel.backends._choice import candidates, checked
from cslmodel.backends._interface import Sampler

from .solving import Settings, prepare, solve_program
from .splitting import set_aside


def tradeoff(
    statement: Statement,
    data: Any,
    constraint: str,
    limits: Iterable[float],
    holdout: Any,
    settings: Settings,
) -> Tradeoff:
    names, wanted = _swept(statement, constraint), _limits(limits)
    asked = checked(settings.backend)
    if asked is not None and asked.anew() is not asked:
        raise ModelingError("A checkpoint holds one solve, and tradeoff makes several. Leave checkpoint out.")
    sense = statement.constraints[names[0]].sense
    if holdout is None:
        (program, samplers), held, spent = prepare(statement, data, settings.seed), None, []
    else:
        program, samplers, aside = set_aside(statement, data, holdout, settings)
        memory, parameters = program.binding.memory, program.binding.parameters
        held, spent = (
            bind_trained(simplified(statement).roots, aside.tables, memory, parameters),
            aside.spent(program),
        )
    candidates(asked, program, sampled=bool(samplers))  # raises if it is refused
    solver = _Solver(statement, names, program.binding, samplers, held, spent, [])

    found: dict[float, Point] = {}
    start = settings
    impossible = False
    # From the loosest limit on, so that each solve starts near its answer, and one proof covers all tighter limits.
    for limit in sorted(set(wanted), reverse=sense == "<="):
        found[limit] = point = Point(limit, "infeasible") if impossible else solver.at(limit, start)
        impossible = point.status == "infeasible" and sense != "=="
        if point.solution and point.is_met and _has_settled(point.solution, settings):
            start = replace(settings, warm_start=point.solution)
    if all(point.status == "failed" for point in found.values()):
        raise solver.failures[0]
    free = solver.at(None, settings)
    _warn_of_gaps([*found.values(), free], solver.failures)
    points = tuple(found[limit] for limit in wanted)
    return Tradeoff(Sweep(constraint, sense, statement.maximize, points, free, held is not None))


def _has_settled(solution: Solution, settings: Settings) -> bool:
    """Whether more training would change nothing, so that the next solve may start from this one.

    Otherwise each limit would have had more training than the last, and that would pass for its price.
    """
    return not settings.backend_of(solution).overfits or solution._trained.convex


def _swept(statement: Statement, constraint: object) -> list[str]:
    """The constraint of that name, or all those of a list given under it, which then share each limit."""
    known = statement.constraints
    if not isinstance(constraint, str):
        raise ModelingError(
            f"tradeoff takes the name of a constraint, not {constraint!r:.80}. {suggestion('', known)}"
        )
    family = [name for name in known if re.fullmatch(rf"{re.escape(constraint)}\[\d+\]", name)]
    names = [constraint] if constraint in known else family
    if not names:
        raise ModelingError(f"The problem has no constraint {constraint!r}. {suggestion(constraint, known)}")
    for name in names:
        if number(known[name].right) is None:
            raise ModelingError(
                f"The constraint {name!r} has {describe(known[name].right)} on its right, so it has no limit to sweep. "
                "Write it with a plain number there, as in a - b <= 0 or a / b >= 0.8."
            )
    if len({known[name].sense for name in names}) > 1:
        raise ModelingError(
            f"The constraints {listing(names)} point different ways, so they cannot share a limit. Name one of them."
        )
    return names


def _limits(limits: Any) -> list[float]:
    values = limits.tolist() if hasattr(limits, "tolist") else limits
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ModelingError(f"limits is a list of numbers, such as [0.01, 0.02, 0.05], not {limits!r:.80}.")
    if not (found := [finite(limit, "Each limit") for limit in values]):
        raise ModelingError("limits is empty. Give at least one, such as [0.01, 0.02, 0.05].")
    return found


def _warn_of_gaps(points: Sequence[Point], failures: Sequence[BackendError]) -> None:
    for status in ("violated", "failed"):
        if limits := [point.limit for point in points if point.status == status]:
            why = (
                failures[0]
                if status == "failed"
                else "Those models break a constraint, so they have no price."
            )
            warn(f"The trade-off's status is {status!r} where the limit is {listing(limits, 6)}. {why}")


@dataclass(frozen=True)
class _Solver:
    """A solver for any limit, on tables that are read and encoded once."""

    statement: Statement
    names: Sequence[str]
    binding: Binding
    samplers: Mapping[str, Sampler]
    holdout: Binding | None
    spent: Sequence[Fingerprint]
    failures: list[BackendError]

    def at(self, limit: float | None, settings: Settings) -> Point:
        """Solve at one limit; or, for None, without the constraint."""
        constraints = dict(self.statement.constraints)
        for name in self.names:
            if limit is None:
                del constraints[name]
            else:
                constraints[name] = replace(constraints[name], right=constant(limit))
        statement = replace(self.statement, constraints=constraints)
        if not any(root.trainable for root in statement.roots):
            return Point(limit, "unsolved")
        try:
            solution = solve_program(
                statement, recompile(statement, self.binding), settings, self.samplers, quiet=True
            )
        except InfeasibleError:
            return Point(limit, "infeasible")
        except UnboundedError:
            return Point(limit, "unbounded")
        except BackendError as error:
            self.failures.append(error)
            return Point(limit, "failed")
        return self._measured(limit, solution)

    def _measured(self, limit: float | None, solution: Solution) -> Point:
        trained, written = solution._trained, simplified(self.statement)
        comparisons = [written.constraints[name] for name in self.names]
        sense = comparisons[0].sense
        # Without the constraint, an equality is measured by how far it is from the limit as written.
        target = number(comparisons[0].right) or 0.0 if limit is None else limit

        def achieved(evaluator: Evaluator) -> float:
            return _worst(
                np.concatenate([_left_side(evaluator, each) for each in comparisons]), sense, target
            )

        if limit is not None:
            standings = [trained.standings[name] for name in self.names]
            value = _worst(np.array([each.left for each in standings]), sense, target)
            multiplier = sum(total(each.multiplier) for each in standings)
        else:
            # A sampler's rows followed the model that drew them, and only the first draw is at hand.
            stale = self.samplers.keys() & distributions(each.left for each in comparisons)
            value = math.nan if stale else achieved(Evaluator(self.binding, trained.parameters, trained.seed))
            multiplier = 0.0
        point = Point(limit, solution.status, solution, solution.value, value, multiplier)
        if self.holdout is None:
            return point
        evaluator = Evaluator(self.holdout, trained.parameters, trained.seed)
        return replace(
            point,
            solution=replace(solution, _trained=trained.marked(self.spent)),
            holdout_objective=float(evaluator.values([written.objective])[0][0]),
            holdout_achieved=achieved(evaluator),
        )


def _left_side(evaluator: Evaluator, comparison: Comparison) -> Any:
    if not comparison.per_row:
        return evaluator.values([comparison.left])[0].ravel()
    (values,) = evaluator.rows([comparison.left])
    return (values[mask(evaluator.binding, comparison.condition)] if comparison.condition else values).ravel()


def _worst(values: Any, sense: str, limit: float) -> float:
    """The value that is furthest on the wrong side. It is NaN if any is, as for a group with no rows."""
    badness = {"<=": values, ">=": -values, "==": np.abs(values - limit)}[sense]
    return float(values[np.argmax(badness)]) if len(values) else math.nan

"""Proving that a convex problem is infeasible, and saying why.

Each limit is loosened by a slack, and the total slack is minimised. That problem always has a solution, and a
proved positive optimum is a certificate that the original has none.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms import Abs, Add, Multiply
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.judging import TOLERANCE, Judgement
from cslmodel._compiler.program import Program
from cslmodel._errors import InfeasibleError, listing
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import chained, constant, node
from cslmodel._models.parameters import Parameters
from cslmodel.backends._choice import proved_optimum
from cslmodel.backends._interface import Outcome, Run

#: A miss counts once it is this large beside its constraint: a hundred times what the solvers can get wrong.
_CLEAR = 100 * TOLERANCE
#: A slack that is used has a price of 1. A price this low is a solver's residue, and no part of the proof.
_LEAST_PRICE = 10 * TOLERANCE
#: A message lists at most this many constraints, and a larger conflict is not searched for a smaller one elsewhere.
_LISTED = 12
#: How many solves the search for a smaller conflict may spend.
_BUDGET = 30


@dataclass(frozen=True)
class _Loosened:
    parameters: Parameters
    slacks: Mapping[str, float]
    #: The constraints that carry the proof; empty if they can all hold.
    culprits: tuple[str, ...]


def raise_if_infeasible(
    statement: Statement, program: Program, outcome: Outcome, judgement: Judgement, *, explain: bool
) -> Outcome:
    """Raise `InfeasibleError` if that can be proved. Otherwise give the outcome, or one that misses by less."""
    units = {name: size or 1 for name, size in _sizes(program, judgement).items()}
    found = _loosen(program, units)
    if found is None:
        return outcome
    if not found.culprits:
        parameters = {name: found.parameters[name] for name in outcome.parameters}
        return replace(outcome, parameters=parameters, proved=False) if outcome.infeasible else outcome
    if not explain:
        raise InfeasibleError("The constraints cannot all hold on the training rows.", found.culprits)
    conflict = _smallest(program, units, found.culprits)
    # The least total is in the units written, so that the user can add it to the limits.
    common = max(units.values())
    least = _loosen(program, dict.fromkeys(units, common)) if min(units.values()) < common else found
    slacks = (least if least is not None and least.culprits else found).slacks
    loosening = {
        name: slack
        for name, slack in slacks.items()
        if slack > _CLEAR * min(units[name], max(slacks.values()))
    }
    lines = "".join(f"\n  {name}: {statement.constraints[name]}" for name in conflict[:_LISTED])
    amounts = ", ".join(
        f"{name!r} by {_rounded_up(slack)}" for name, slack in list(loosening.items())[:_LISTED]
    )
    raise InfeasibleError(
        f"No model meets {listing(conflict)}{' together' * (len(conflict) > 1)} on the training rows:{lines}\n"
        f"Loosening by {_rounded_up(sum(loosening.values()))} in all would do: {amounts}"
        f"{', ...' * (len(loosening) > _LISTED)}.",
        conflict,
        loosening,
    )


def _rounded_up(amount: float) -> str:
    """Four digits, rounded up so that the amount as printed is enough."""
    step = 10.0 ** (math.floor(math.log10(amount)) - 3)
    return f"{math.ceil(amount / step - 1e-4) * step:.4g}"


def _sizes(program: Program, judgement: Judgement) -> dict[str, float]:
    """The size of what each constraint compares, which is the unit of its slack."""
    sizes = {each.name: float(judgement.magnitudes[each.rows].max()) for each in program.requirements}
    for name, (values, _) in judgement.per_row.items():
        sizes[name] = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return {name: sizes[name] for name in program.statement.constraints if name in sizes}


def _loosen(program: Program, units: Mapping[str, float]) -> _Loosened | None:
    """The least total slack for these constraints, each in its own unit; None if that is not proved."""
    slacks = {name: node(ops.Parameter(ops.Unknown(f"slack of {name}", ()))) for name in units}
    constraints = {}
    for name, slack in slacks.items():
        each = (program.source or program.statement).constraints[name]
        excess = node(Abs(), each.excess) if each.sense == "==" else each.excess
        allowed = node(Multiply(), constant(units[name]), slack)
        constraints[name] = Comparison(excess, "<=", allowed, each.condition)
    floors = {f"floor of {name}": Comparison(slack, ">=", constant(0)) for name, slack in slacks.items()}
    objective = chained(Add(), slacks.values())
    elastic = recompile(Statement(objective, False, floors | constraints), program.binding)
    if (found := proved_optimum(elastic, Run())) is None:
        return None
    outcome, judgement = found
    amounts = {name: max(float(outcome.parameters[f"slack of {name}"]), 0) * units[name] for name in units}
    sizes = _sizes(elastic, judgement)
    clear = any(amounts[name] > _CLEAR * max(units[name], sizes[name]) for name in units)
    duals = outcome.duals(elastic)
    culprits = tuple(name for name in units if clear and duals[name].sum() * units[name] > _LEAST_PRICE)
    return _Loosened(outcome.parameters, amounts, culprits)


def _smallest(program: Program, units: Mapping[str, float], culprits: Sequence[str]) -> tuple[str, ...]:
    """Drop constraints while the rest still conflict, and then look for a smaller set elsewhere."""

    @functools.cache
    def conflicts(names: tuple[str, ...]) -> bool:
        found = _loosen(program, {name: units[name] for name in names}) if names else None
        return found is not None and bool(found.culprits)

    conflict = tuple(culprits) if len(culprits) == len(units) or conflicts(tuple(culprits)) else tuple(units)
    for name in conflict[:_BUDGET]:
        if conflicts(rest := tuple(other for other in conflict if other != name)):
            conflict = rest
    smaller = (names for size in range(1, len(conflict)) for names in itertools.combinations(units, size))
    elsewhere = (names for names in smaller if not set(names) <= set(conflict))
    return next(
        filter(conflicts, itertools.islice(elsewhere, _BUDGET * (len(conflict) <= _LISTED))), conflict
    )

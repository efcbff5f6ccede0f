"""A held-out bound on the best objective that any feasible model has in the population: `Solution.optimality`.

Fix multipliers from training, and let L be the per-row Lagrangian, which is never below a floor a. Draw
Dirichlet weights D over the held-out rows and one more slot, and let

    V = D_0 a + min over the parameters of (sum of D_i L_i + the regulariser).

At the population's optimum the mean of L, plus the regulariser, is at most P* by weak duality; and V is no
more than Gaffke's weighted mean there. So the k-th smallest of R draws exceeds P* with probability at most
k / (R + 1). The derivation is this project's own.

Rows in units share their unit's weight. The spare slot then stands for a unit of the most rows, all at the floor,
and the weights are scaled to sum to 1, which is the same argument for a ratio of two means.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cslmodel._compiler.provenance import frozen_assumptions
from cslmodel._compiler.trained import Trained
from cslmodel._errors import ModelingError
from cslmodel._language.nodes import distributions

from .._arguments import check_probability, check_seed
from .._claims.ranges import LossBound, declared_ranges
from .._claims.verdicts import Levels, judged
from .._intervals.methods import GAFFKE
from .._report import Report, Row, gathered
from .certify import as_tested, measured, roots_of
from .holdout import Holdout
from .lagrangian import RowLagrangian, refusal

_TITLE = "Distance from the best model"
_METHOD = "Gaffke on the dual"
# At the usual delta that gives the second smallest, which varies far less from seed to seed than the smallest.
_FEWEST_DRAWS, _MOST_DRAWS = 79, 9_999
_MEANING = (
    "The optimum is the best objective of any model of this class that meets the constraints in the population. "
    "The gap is how much worse this model is. Whether it meets them itself takes a certificate."
)


def optimality(trained: Trained, data: Any, *, delta: float, loss_bound: LossBound, seed: int) -> Report:
    check_probability("delta", delta)
    check_seed(seed)
    draws = draws_for(delta)
    subjects = as_tested(trained, None)
    declared = declared_ranges(loss_bound, trained.statement.constraints)
    if reason := refusal(trained):
        return _undetermined(reason, delta)

    # Constraints on other distributions get no multiplier, so their tables are not read.
    own = distributions([trained.statement.objective])
    roots = roots_of(
        {name: each for name, each in subjects.items() if distributions(roots_of({name: each})) in (own, [])}
    )
    held = Holdout.fresh(trained, data, roots)
    binding, drawn = trained.bind(roots, held.tables), held.draws[own[0]]
    (claim,), rule = measured(binding, held.draws, {"objective": subjects["objective"]}, declared)
    objective = judged(claim, rule, Levels(delta / 2, delta / 2, delta / 2), tolerance=0)

    if drawn.unit is not None and drawn.unit_rows is None:
        return _undetermined(objective.note, delta)

    lagrangian = RowLagrangian(trained, binding, drawn, declared)
    least = least_of(lagrangian.minima(draws, int(seed)), delta / 2)
    optimum = Row(name="optimum", method=_METHOD, count=objective.count, assumptions=lagrangian.assumptions)
    if trained.statement.maximize:
        optimum, worst = replace(optimum, upper=-least), -objective.lower
    else:
        optimum, worst = replace(optimum, lower=least), objective.upper
    if least == -math.inf:
        optimum = replace(optimum, verdict="undetermined", note=lagrangian.obstacle)
    gap = replace(optimum, name="gap", lower=-math.inf, upper=worst - least)
    if worst == math.inf:
        gap = replace(gap, verdict="undetermined", note=objective.note)
    notes = [
        _MEANING,
        "Each of the two bounds behind the gap spends half of delta.",
        *lagrangian.notes,
        GAFFKE.note,
    ]
    assumed = [*held.assumptions, *frozen_assumptions(roots, "held-out rows")]
    return gathered(_TITLE, delta, [objective, optimum, gap], assumed, notes)


def draws_for(delta: float) -> int:
    """Count the minima that a bound at half of delta takes."""
    draws = max(math.ceil(2 / delta - 1e-9) - 1, _FEWEST_DRAWS)
    if draws > _MOST_DRAWS:
        raise ModelingError(f"delta is {delta:g}, which takes {draws:,} solves. Pass at least 0.0002.")
    return draws


def least_of(minima: Iterable[float], level: float) -> float:
    """Pick the largest of the minima that exceeds the optimum with at most this probability."""
    values = sorted(minima)
    return values[math.floor((len(values) + 1) * level + 1e-9) - 1]


def _undetermined(reason: str, delta: float) -> Report:
    rows = [Row(name=name, verdict="undetermined", note=reason) for name in ("optimum", "gap")]
    return gathered(_TITLE, delta, rows, (), ())

"""`certify`: a held-out test of a model that exists already, with nothing to train."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

from cslmodel._compiler.trained import Trained
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Memory
from cslmodel._evaluation.census import Census
from cslmodel._language import ops
from cslmodel._language.constraints import Constraint, Statement
from cslmodel._language.distributions import declarations
from cslmodel._language.expressions import Expr
from cslmodel._language.models import by_name, owners
from cslmodel._language.nodes import Node, constant, distributions, find
from cslmodel._language.objectives import Constraints, named_constraints
from cslmodel._language.operands import as_node
from cslmodel._language.printing.text import describe
from cslmodel._results.views.subject import About
from cslmodel.bounds import Report
from cslmodel.bounds._claims.ranges import LossBound, declared_ranges
from cslmodel.bounds._heldout.certify import Selection, as_tested, certificate, check_test, measured, roots_of
from cslmodel.bounds._heldout.evidence import with_evidence
from cslmodel.bounds._heldout.holdout import Holdout
from cslmodel.bounds._intervals.methods import METHODS


def certify(
    data: Any,
    constraints: Constraints,
    *,
    delta: float = 0.05,
    loss_bound: LossBound = None,
    method: str = "auto",
    label: Expr | None = None,
    device: Any = None,
    batch_size: int | None = None,
) -> Report:
    """Test limits on a `Frozen` model, or on a column of scores, with rows that played no part in making it.

    The chance that the verdict is "holds" while the population breaks a constraint is at most `delta`.
    `label` is the true outcome that a high score predicts. With it the page counts right and wrong decisions.
    A frozen `Model` runs on `device`, by default its own, `batch_size` rows at a time.

    >>> import cslmodel as csl
    >>> D = csl.Distribution(independent=True)
    >>> certify({"score": [700, 500, 650, 720] * 100}, {"declined": csl.P[D["score"] < 600] <= 0.3}).verdict
    'holds'
    """
    check_test(delta, method)
    if _are_constraints(data):
        raise ModelingError("certify takes the table first, and then the constraints.")
    statement = Statement(constant(0.0), False, named := named_constraints(constraints))
    truth = _checked_label(label, statement)
    _check_nothing_to_fit(statement)
    blank = _untrained(statement).placed(statement.roots, device, batch_size)
    subjects = {name: each for name, each in as_tested(blank, named).items() if name != "objective"}
    declared = declared_ranges(loss_bound, named)
    roots = [*roots_of(subjects), *filter(None, [truth])]
    held = Holdout.fresh(blank, data, roots)
    binding = blank.bind(roots, held.tables)
    claims, rule = measured(binding, held.draws, subjects, declared, METHODS[method])
    report = with_evidence(certificate(blank, named, held, claims, rule, delta, Selection()), claims, truth)
    return replace(report, _subject=About(replace(blank, parameters=binding.parameters)))


def _are_constraints(data: Any) -> bool:
    values = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else [data]
    return any(isinstance(each, Expr | Constraint) for each in islice(values, 1))


def _checked_label(label: Expr | None, statement: Statement) -> Node | None:
    if label is None:
        return None
    truth = as_node(label) if isinstance(label, Expr) else None
    if (
        truth is None
        or truth.distribution not in distributions(statement.roots)
        or owners([truth])
        or truth.random
    ):
        raise ModelingError(
            f"label is each row's true outcome, such as D['default'] == 1 or D['class'].codes(levels), not {label!r}."
        )
    return truth


def _check_nothing_to_fit(statement: Statement) -> None:
    if not distributions(statement.roots):
        raise ModelingError("certify needs a constraint on some rows, such as P[score > 0] <= 0.1.")
    if trained := [name for name, each in by_name(statement.roots).items() if each.trainable]:
        raise ModelingError(
            f"csl.certify trains nothing, and {trained[0]!r} has no values yet. Solve for it, and then call "
            "solution.certify(data, constraints)."
        )
    if features := find(statement.roots, ops.Features):
        raise ModelingError(
            f"csl.certify fits nothing, and the features {describe(features[0])} need an encoder. Give the model "
            "its columns as they are, as in f(D['x']) or f(concat(D['age'], D['hours']))."
        )


def _untrained(statement: Statement) -> Trained:
    """A record in which nothing was learnt, but for the groups that a frozen model's training table had."""
    known = (each.origin.table for each in owners(statement.roots) if each.origin and each.origin.table)
    censuses = {
        name: Census.of(table, draws.unit)
        for table in islice(known, 1)
        for name, draws in islice(declarations(statement.roots).items(), 1)
    }
    return Trained(
        statement=statement, parameters={}, memory=Memory(censuses=censuses), status="feasible", value=math.nan,
        standings={}, statistics={}, shapes={}, rows={}, fingerprints=(), dependence={}, sampled=(), convex=False,
        backend="none", seed=0, history=(), notes=(),
    )  # fmt: skip

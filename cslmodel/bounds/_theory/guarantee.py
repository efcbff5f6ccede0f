"""The theorem applied to a solved problem: `Solution.bounds`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._compiler.provenance import frozen_assumptions
from cslmodel._compiler.trained import Trained
from cslmodel._errors import ModelingError
from cslmodel._evaluation.evaluator import Summary, means_in
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node

from .._arguments import check_at_least, check_probability
from .._claims.formulas import Rule, edge
from .._claims.ranges import LossBound, declared_ranges
from .._claims.reading import Claim
from .._claims.verdicts import ALWAYS, Levels, bounded, described, settled
from .._heldout.certify import ATTACKED, as_tested, roots_of
from .._report import Report, Row, gathered
from .gap import Gap
from .remeasuring import remeasured
from .theorem import THEOREMS
from .uniform import PASS_THE_TABLE, VC_BOUND, Setting, UniformReader

_RULE = Rule(lambda *_: False)
_ASSUMED = (
    "declared: The training rows are independent draws from the population that the model will meet.",
    "declared: The model class and the losses were chosen without looking at them.",
)
_WITHHELD = f"The saved file withholds a mean that would give a few rows away. {PASS_THE_TABLE}"
_VACUOUS = "A vacuous bound is true, and of no use. For a tight one, call certify on held-out rows."


def guarantee(
    trained: Trained,
    data: Any,
    *,
    nu: float | None,
    delta: float,
    d_vc: float | None,
    loss_bound: LossBound,
    lipschitz: float | None,
    lambda_norm: float | None,
) -> Report:
    check_probability("delta", delta)
    given = {"nu": nu, "d_vc": d_vc, "lipschitz": lipschitz, "lambda_norm": lambda_norm}
    check_at_least(0, **{name: value for name, value in given.items() if value is not None})
    if data is not None:
        trained = remeasured(trained, data)
    subjects = as_tested(trained, None)
    declared = declared_ranges(loss_bound, trained.statement.constraints)
    statistics = {**trained.statistics, **_violations(trained, subjects)}
    if any(mean not in statistics for mean in means_in(roots_of(subjects))):
        raise ModelingError(
            f"An earlier release saved this solution, without a statistic that these bounds read. {PASS_THE_TABLE}"
        )
    constraints = {name: each for name, each in subjects.items() if name != "objective"}
    shares = sum(statistics[mean].mean.size for mean in means_in(roots_of(constraints)))
    setting = Setting(trained, statistics, delta, max(shares, 1), d_vc)
    readers = [UniformReader(setting, name, each, declared[name]) for name, each in subjects.items()]
    readings = [(reader, claim) for reader in readers for claim in reader.claims()]
    gap = Gap(trained, readings, nu, lipschitz, lambda_norm)
    rows = [*map(gap.row, THEOREMS), *(_feasibility(trained, *each) for each in readings[1:])]
    notes = [_VACUOUS] if any(row.vacuous for row in rows) else []
    assumed = [*_ASSUMED, *([ATTACKED] if any(reader.is_attacked for reader in readers) else [])]
    assumed += frozen_assumptions(trained.statement.roots, "training rows")
    return gathered("Bounds from the training rows", delta, rows, assumed, notes)


def _violations(trained: Trained, subjects: dict[str, Comparison | Node]) -> dict[Node, Summary]:
    """For each `always`, the share of the training rows that break it, which is only known where it is 0."""
    found = {}
    for name, written in trained.statement.constraints.items():
        subject, standing = subjects[name], trained.standings[name]
        if written.per_row and isinstance(subject, Comparison):
            share = np.array([0 if standing.met else math.nan])
            found[subject.left] = Summary(share, np.array([standing.rows]), share, (0, 0))
    return found


def _feasibility(trained: Trained, reader: UniformReader, claim: Claim) -> Row:
    """The measured value plus epsilon. The limit plus epsilon would be wrong for a model that misses it."""
    row, formula, standing = described(claim, _RULE), claim.formula, trained.standings[reader.name]
    assert claim.limit is not None
    is_always = trained.statement.constraints[reader.name].per_row
    if is_always and not standing.met:
        return replace(row, verdict="violated", note="A training row breaks it.")
    lacks = (
        [reader.hindrance]
        if reader.hindrance
        else [*reader.lacks, *([_WITHHELD] if reader.is_withheld(formula) else [])]
    )
    if lacks or math.isnan(row.estimate):
        return replace(row, note=" ".join(dict.fromkeys(lacks)) or "No bound is known. Use certify.")
    delta = reader.setting.delta
    row = bounded(claim, _RULE, delta)
    if formula.directions:  # the epsilons hold together, so no way of combining them is named
        row = replace(row, method=VC_BOUND.name)
    if final := settled(row, claim, _RULE, Levels(delta, delta, delta), standing.tolerance):
        return final
    (side,) = claim.sides
    bound = row.upper if side > 0 else row.lower
    vacuity = ""
    if side * bound >= side * edge(reader.possible(formula), side):
        vacuity = "Vacuous: it allows every value."
    elif abs(bound - row.estimate) > max(abs(claim.limit), abs(row.estimate)) > 0:
        vacuity = "Vacuous in practice: epsilon is larger than the limit itself."
    return replace(row, note=f"{ALWAYS if is_always else ''} {vacuity}".strip(), vacuous=bool(vacuity))

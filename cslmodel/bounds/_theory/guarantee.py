"""Bounds from the training rows: `Solution.bounds`. The theorem gives them, or with the table the anchored bound."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._compiler.provenance import frozen_assumptions
from cslmodel._compiler.trained import Trained
from cslmodel._display.notes import advised, sentences
from cslmodel._errors import ModelingError
from cslmodel._evaluation.evaluator import Summary, means_in
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node

from .._arguments import check_at_least, check_probability, check_seed
from .._claims.ranges import LossBound, declared_ranges
from .._heldout.certify import ATTACKED, as_tested, roots_of
from .._linear.anchored import ANCHORED
from .._linear.from_table import FromTable, is_linear
from .._report import Report, gathered
from .gap import Gap, Reading
from .remeasuring import remeasured
from .rows import by_the_anchor, by_the_theorem
from .theorem import THEOREMS
from .uniform import PASS_THE_TABLE, Setting, UniformReader

_ASSUMED = (
    "declared: The training rows are independent draws from the population that the model will meet.",
    "declared: The model class and the losses were chosen without looking at them.",
)
_VACUOUS = advised(
    "A vacuous bound is true, and of no use.", "For a tight one, call certify on held-out rows."
)
_WITH_THE_TABLE = advised(
    "A linear model has far tighter bounds from the same rows.",
    "Pass the training table, as in bounds(train).",
)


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
    seed: int,
    verbose: bool | None,
) -> Report:
    check_probability("delta", delta)
    check_seed(seed)
    given = {"nu": nu, "d_vc": d_vc, "lipschitz": lipschitz, "lambda_norm": lambda_norm}
    check_at_least(0, **{name: value for name, value in given.items() if value is not None})
    trained, tables = (trained, None) if data is None else remeasured(trained, data)
    subjects = as_tested(trained, None)
    declared = declared_ranges(loss_bound, trained.statement.constraints)
    statistics = {**trained.statistics, **_violations(trained, subjects)}
    if any(mean not in statistics for mean in means_in(roots_of(subjects))):
        raise ModelingError(
            f"An earlier release saved this solution, without a statistic that these bounds read. {PASS_THE_TABLE}"
        )

    def read(names: Iterable[str], shares: int) -> list[Reading]:
        setting = Setting(trained, statistics, delta, max(shares, 1), d_vc, _one_sided(subjects))
        readers = (UniformReader(setting, name, subjects[name], declared[name]) for name in names)
        return [(reader, claim) for reader in readers for claim in reader.claims()]

    def count_means(names: Iterable[str]) -> int:
        return sum(
            statistics[mean].mean.size
            for mean in means_in(roots_of({name: subjects[name] for name in names}))
        )

    readings = read(subjects, count_means(trained.standings))
    readers = {reader for reader, _ in readings}
    gap = Gap(trained, readings, nu, lipschitz, lambda_norm)
    rows, notes = [*map(gap.row, THEOREMS)], list[str]()
    if tables is None:
        rows += [by_the_theorem(*each) for each in readings[1:]]
        notes += [_WITH_THE_TABLE] * (is_linear(trained) and bool(trained.rows) and not trained.sampled)
    else:
        halves = FromTable(trained, tables, readings, int(seed), verbose)
        # Which limit the trained model breaks is itself random, so all the rows of constraints share delta.
        others = [name for name in trained.standings if name in halves.refusals]
        shares = count_means(others) + sum(
            len(claim.sides) for reader, claim in readings[1:] if reader.name not in others
        )
        by_theorem = iter(read(others, shares))
        for reader, claim in halves.progress([*readings[1:], readings[0]]):
            if (reason := halves.refusals.get(reader.name)) is None:
                rows.append(by_the_anchor(halves, reader, claim, delta / shares if claim.sense else delta))
            else:
                row = by_the_theorem(*(next(by_theorem) if claim.sense else (reader, claim)))
                rows.append(replace(row, note=sentences(row.note, reason)))
        rows.append(halves.duality_gap(readings[0][1].formula.estimate, declared, delta))
        notes += [ANCHORED.note] * halves.has_bounded
    notes += [_VACUOUS] * any(row.vacuous for row in rows)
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


def _one_sided(subjects: Mapping[str, Comparison | Node]) -> set[Node]:
    """Find the means that are the whole of one inequality, and are in no other constraint."""
    limits = [each for each in subjects.values() if isinstance(each, Comparison)]
    uses = Counter(mean for each in limits for mean in means_in(each.roots))
    return {
        each.left
        for each in limits
        if each.sense != "==" and not each.right.statistical and uses[each.left] == 1
    }

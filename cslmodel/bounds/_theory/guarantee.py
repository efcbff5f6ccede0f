"""Bounds from the training rows: `Solution.bounds`. The theorem gives them, or with the table the anchored bound."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._compiler.provenance import frozen_assumptions
from cslmodel._compiler.trained import Trained
from cslmodel._errors import CslError, ModelingError
from cslmodel._evaluation.evaluator import Summary, means_in
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node

from .._arguments import check_at_least, check_probability, check_seed
from .._claims.formulas import Rule, Within, edge
from .._claims.ranges import LossBound, declared_ranges
from .._claims.reading import Claim
from .._claims.verdicts import ALWAYS, Levels, described, settled
from .._heldout.certify import ATTACKED, as_tested, roots_of
from .._linear.anchored import ANCHORED
from .._linear.from_table import FromTable, is_linear
from .._report import Report, Row, gathered
from .gap import Gap, Reading
from .remeasuring import remeasured
from .theorem import THEOREMS
from .uniform import HYPERGEOMETRIC, PASS_THE_TABLE, Setting, UniformReader

_RULE = Rule(lambda *_: False)
_ASSUMED = (
    "declared: The training rows are independent draws from the population that the model will meet.",
    "declared: The model class and the losses were chosen without looking at them.",
)
_WITHHELD = f"The saved file withholds a mean that would give a few rows away. {PASS_THE_TABLE}"
_VACUOUS = "A vacuous bound is true, and of no use. For a tight one, call certify on held-out rows."
_WITH_THE_TABLE = (
    "A linear model has far tighter bounds from the same rows. Pass the training table, as in bounds(train)."
)
#: A bound on rates that is this far from its estimate is of no use, whatever the limit is.
_WIDEST_FOR_RATES = 0.25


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
    rows, notes = [*map(gap.row, THEOREMS)], []
    if tables is None:
        rows += [_by_the_theorem(*each) for each in readings[1:]]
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
                rows.append(_anchored(halves, reader, claim, delta / shares if claim.sense else delta))
            else:
                row = _by_the_theorem(*(next(by_theorem) if claim.sense else (reader, claim)))
                rows.append(replace(row, note=f"{row.note} {reason}".strip()))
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


def _by_the_theorem(reader: UniformReader, claim: Claim) -> Row:
    """Bound the measured value. The limit plus epsilon would be wrong for a model that misses its limit."""
    row, formula = described(claim, _RULE), claim.formula
    lacks = [*reader.lacks, *([_WITHHELD] if reader.is_withheld(formula) else [])]
    lacks = [reader.hindrance] if reader.hindrance else lacks
    if lacks or math.isnan(row.estimate):
        return _unless_broken(
            reader, replace(row, note=" ".join(dict.fromkeys(lacks)) or "No bound is known. Use certify.")
        )
    credits = {mean.credit for mean in formula.directions}
    if credits:  # the means' bounds hold together, so no way of combining them is named
        row = replace(row, method=", ".join(sorted(credit.name for credit in credits)))
    bounds = Interval(*(formula.bound(side, reader.setting.delta, _RULE) for side in (-1, 1)))
    return _judged(reader, claim, row, bounds, is_of_rates=credits == {HYPERGEOMETRIC})


def _anchored(halves: FromTable, reader: UniformReader, claim: Claim, level: float) -> Row:
    row = replace(described(claim, _RULE), method=ANCHORED.name, assumptions=halves.assumptions(reader))
    try:
        bounds = halves.bounds(reader, claim, level)
    except CslError as error:
        note = f"Half of the rows gave no model to compare with: {error} Use certify."
        return _unless_broken(reader, replace(row, method="none", note=note, assumptions=()))
    return _judged(reader, claim, row, bounds, is_of_rates=all(mean.args[0].event for mean in reader.means))


def _unless_broken(reader: UniformReader, row: Row) -> Row:
    """An `always` that a training row breaks is violated, whatever else is known."""
    trained = reader.setting.trained
    if _is_always(reader) and not trained.standings[reader.name].met:
        return replace(row, verdict="violated", note="A training row breaks it.")
    return row


def _is_always(reader: UniformReader) -> bool:
    return bool(reader.sense) and reader.setting.trained.statement.constraints[reader.name].per_row


def _judged(reader: UniformReader, claim: Claim, row: Row, bounds: Interval, *, is_of_rates: bool) -> Row:
    """Give the row its bounds, and a verdict where they decide one. An `always` has none from them."""
    row, trained = replace(row, lower=bounds.low, upper=bounds.high), reader.setting.trained
    if claim.sense and not _is_always(reader):
        known, levels = (
            replace(claim, formula=Within(bounds, row.estimate)),
            Levels(*[reader.setting.delta] * 3),
        )
        if final := settled(row, known, _RULE, levels, trained.standings[reader.name].tolerance):
            return final
    side = claim.sides[0] if claim.sense else -1 if trained.statement.maximize else 1
    possible, width = reader.possible(claim.formula), abs(edge(bounds, side) - row.estimate)
    size = (
        _WIDEST_FOR_RATES * min(possible.width, 1)
        if is_of_rates
        else max(abs(claim.limit or 0), abs(row.estimate))
    )
    vacuity = ""
    if reader.means and side * edge(bounds, side) >= side * edge(possible, side):
        vacuity = "Vacuous: it allows every value."
    elif width > size > 0:
        vacuity = f"Vacuous in practice: the bound is {width:.2g} from the training value."
    note = f"{ALWAYS if _is_always(reader) else ''} {vacuity}".strip()
    return _unless_broken(reader, replace(row, note=note, vacuous=bool(vacuity)))

"""`Problem.solve_certified`: candidates with ever looser limits, tested in that order on held-out rows.

Testing stops at the first failure. A false certificate then needs the first violating candidate to pass its own
test, so the tests need not share their part of delta.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import fingerprints
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._errors import BackendError, DataError, InfeasibleError, listing, warn
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.constraints import Statement
from cslmodel._results.solution import Solution
from cslmodel.backends._options import Torch
from cslmodel.bounds._arguments import check_probability
from cslmodel.bounds._claims.formulas import Rule
from cslmodel.bounds._claims.outlook import Outlook
from cslmodel.bounds._claims.ranges import LossBound, declared_ranges
from cslmodel.bounds._claims.reading import Claim
from cslmodel.bounds._claims.verdicts import described, never_holds, obstacle
from cslmodel.bounds._heldout.certify import TITLE, Selection, as_tested, certificate, measured, roots_of
from cslmodel.bounds._heldout.holdout import Holdout
from cslmodel.bounds._report import Report, gathered

from .cautions import cautions
from .ladder import COARSE, FINE, TALL, Forecast, ladder, tightened
from .solving import Settings, solve_program
from .splitting import set_aside

# The share of the training rows on which a network's overfitting is measured.
_SLICE = 0.2
_TIGHTENED = (
    "It was trained to limits tighter than these, to pass the test. The multipliers are those limits' own."
)


def solve_certified(
    statement: Statement, data: Any, settings: Settings, *, holdout: Any, delta: float, loss_bound: LossBound
) -> Solution:
    check_probability("delta", delta)
    declared_ranges(loss_bound, statement.constraints)  # before any training is spent
    program, samplers, held = set_aside(statement, data, holdout, settings)
    if samplers:
        raise DataError(
            "solve_certified takes tables, not samplers. Call solve, and then certify with the sampler."
        )
    search = _Search(statement, program, settings, held, delta, loss_bound)
    held.refuse(set(search.plain.fingerprints) - set(fingerprints(program)))  # those of a checkpoint
    trained, report = search.run()
    if search.has_looked or held.whole:
        trained = trained.marked(held.spent(program))
    _warn_about(trained, program, report)
    return Solution(trained, report)


class _Search:
    """Only `_test` and `_untested` read the held-out tables; all else sees their lengths alone."""

    def __init__(
        self,
        statement: Statement,
        program: Program,
        settings: Settings,
        held: Holdout,
        delta: float,
        loss_bound: LossBound,
    ) -> None:
        self.statement, self.program, self.held, self.delta = statement, program, held, delta
        try:
            self.plain = solve_program(statement, program, settings, quiet=True)._trained
        except InfeasibleError:
            self.plain = solve_program(statement, program, settings)._trained  # again, for the explanation
        self.is_network = self.plain.backend == "torch"
        self.settings = replace(settings, backend=self._backend(settings))
        self.subjects = as_tested(self.plain, None)
        self.declared = declared_ranges(loss_bound, statement.constraints)
        self.has_looked = False

    def run(self) -> tuple[Trained, Report]:
        claims, rule = self._measure(self.plain, self.program.binding.tables)
        hopeless = {claim.reader.name for claim in claims if self._hindrance(claim, rule)}
        claims_to_earn = [c for c in claims if c.sense and c.reader.means and c.reader.name not in hopeless]
        if not claims_to_earn:
            return self.plain, self._test(self.plain, Selection())
        optimism = self._optimism() if self.is_network else {}
        lengths = {name: len(table) for name, table in self.held.tables.items()}
        forecasts = [
            Forecast.of(claim, rule, self.delta, lengths, optimism.get(_key(claim), 0))
            for claim in claims_to_earn
        ]
        rungs = ladder(forecasts, COARSE if self.is_network else FINE if self.plain.convex else TALL)
        earning = {claim.reader.name for claim in claims_to_earn}
        passed, failed, failure = None, None, None
        for rung, candidate in self._candidates(forecasts, rungs):
            report = self._test(candidate, Selection(len(rungs), earning))
            if any(row.verdict != "holds" for row in report.rows if row.name in earning):
                failed, failure = rung, report
                break
            passed = candidate, replace(report, notes=(*report.notes, _how_chosen(len(rungs))))
        if passed:
            return passed
        return self.plain, self._untested(
            claims, forecasts, rule, rungs[-1] if rungs and failed is None else failed, failure
        )

    def _backend(self, settings: Settings) -> Any:
        """The plain solve's backend, so that a rung out of reach does not fall through to a slower one."""
        if isinstance(settings.backend, Torch):
            return replace(settings.backend, checkpoint=None)  # the file is the plain solve's
        return self.plain.backend if settings.backend == "auto" else settings.backend

    def _measure(self, trained: Trained, tables: Mapping[str, Table]) -> tuple[list[Claim], Rule]:
        binding = trained.bind(roots_of(self.subjects), tables)
        return measured(binding, self.held.draws, self.subjects, self.declared)

    def _hindrance(self, claim: Claim, rule: Rule) -> str | None:
        """Why no tightening can make the claim hold."""
        written = self.statement.constraints.get(claim.reader.name)
        if written is not None and written.per_row:
            return "No number of rows proves an always. Certify P[...] <= a small limit."
        return never_holds(claim) or obstacle(claim, rule, self.delta)

    def _optimism(self) -> dict[tuple[str, object], float]:
        """How much worse each row is on a slice of the training rows than on the rest, beyond chance."""
        try:
            training = {name: self.program.binding.tables[name] for name in self.held.tables}
            rest, aside = Holdout(training, self.held.draws).split(
                self.statement.roots, _SLICE, self.settings.seed
            )
            parts = rest, aside.tables
            program = recompile(self.statement, self.program.binding.on(parts[0]))
            trained = solve_program(self.statement, program, self.settings, quiet=True)._trained
            (fitted, _), (unseen, rule) = (self._measure(trained, tables) for tables in parts)
        except (DataError, InfeasibleError):  # the slice took all of a small group
            return {}
        margins = {_key(claim): claim.margin for claim in fitted if claim.sense}
        found = {}
        for claim in unseen:
            if _key(claim) in margins and not self._hindrance(claim, rule):
                chance = Outlook.of(claim.formula, claim.sides[0], self.delta, rule).error
                found[_key(claim)] = max(0.0, margins[_key(claim)] - claim.margin - chance)
        return found

    def _candidates(
        self, forecasts: Sequence[Forecast], rungs: Sequence[Array]
    ) -> Iterator[tuple[Array, Trained]]:
        """Each rung that the training rows allow. They are solved as they are asked for, which changes none."""
        start = self.plain
        for rung in rungs:
            if all(each.claim.margin >= step for each, step in zip(forecasts, rung, strict=True)):
                yield rung, self.plain  # it already meets this rung, and so every later one
                return
            program, settings = (
                tightened(self.program, forecasts, rung),
                replace(self.settings, warm_start=Solution(start)),
            )
            try:
                found = solve_program(self.statement, program, settings, quiet=True)._trained
            except (InfeasibleError, BackendError):
                continue
            if found.status != "violated":
                # Tighter limits imply the written ones, but an optimum for them is not one for those.
                yield rung, replace(found, status="feasible", notes=(_TIGHTENED, *found.notes))
                start = self.plain if self.is_network else found  # a network would overfit more at each rung

    def _test(self, candidate: Trained, selection: Selection) -> Report:
        self.has_looked = True
        claims, rule = self._measure(candidate, self.held.tables)
        return certificate(candidate, None, self.held, claims, rule, self.delta, selection)

    def _untested(
        self,
        claims: Sequence[Claim],
        forecasts: Sequence[Forecast],
        rule: Rule,
        rung: Array | None,
        failure: Report | None,
    ) -> Report:
        """The plain solve's certificate. `rung` is the one that failed or was infeasible; None if there was none."""
        planned = {}
        for index, forecast in enumerate(forecasts):
            if rung is None:
                row = forecast.untested(rule, forecast.claim.room, "Even at best it would take")
            else:
                row = forecast.untested(
                    rule, rung[index] / 2, "With half the safety margin, a model would need"
                )
            planned[_key(forecast.claim)] = row
        rows = [
            planned.get(_key(claim))
            or replace(
                described(claim, rule), estimate=math.nan, count=None, note=self._hindrance(claim, rule) or ""
            )
            for claim in claims
        ]
        if failure is not None:
            cause = f"The most cautious candidate failed on the held-out rows, which are now spent: {_misses(failure)}."
        elif rung is None:
            cause = "The held-out rows are too few: a bound would be wider than its limit leaves room for."
        else:
            cause = "No limits tight enough to pass could be met on the training rows."
        return gathered(
            TITLE,
            self.delta,
            rows,
            self.held.assumptions,
            [f"{cause} The model is the plain solve, untested."],
        )


def _key(claim: Claim) -> tuple[str, object]:
    return claim.reader.name, claim.group


def _misses(failure: Report) -> str:
    rows = [
        row
        for name in failure
        if (row := failure[name]).verdict not in (None, "holds") and (row.count or 0) >= FEWEST_ROWS
    ]
    return "; ".join(
        f"{row.name!r} was {row.estimate:.4g}, between {row.lower:.4g} and {row.upper:.4g}"
        for row in rows[:3]
    )


def _how_chosen(candidates: int) -> str:
    if candidates == 1:
        return "The model was tested on rows that were set aside before training."
    return (
        f"The model is the loosest that passed, of up to {candidates} tested in a fixed order. The tests spend nine "
        "tenths of delta, and the bounds share the rest. A bound that equals its limit is the test's own."
    )


def _warn_about(trained: Trained, program: Program, report: Report) -> None:
    """What `solve` would say of this model, and that it is not certified, if it is not."""
    evaluator = Evaluator(program.binding, trained.parameters, trained.seed)
    evaluator.summaries.update(trained.statistics)
    if trained.status == "violated":
        warn(trained.notes[0])
    for message in cautions(simplified(trained.statement), evaluator, trained.standings):
        warn(message)
    if open_rows := [report[name] for name in report if report[name].verdict not in (None, "holds")]:
        first = max(open_rows, key=lambda row: row.rows_needed or 0)
        cause = report.notes[0] if math.isnan(first.estimate) and first.count is None else ""
        parts = [f"The solution is not certified for {listing(row.name for row in open_rows)}.", cause]
        warn(" ".join(filter(None, [*parts, first.note and f"{first.name!r}: {first.note}"])))

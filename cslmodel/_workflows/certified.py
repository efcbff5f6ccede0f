"""`Problem.solve_certified`: candidates with ever looser limits, tested in that order on held-out rows.

Testing stops at the first failure. A false certificate then needs the first violating candidate to pass its own
test, so the tests need not share their part of delta.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import fingerprints
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._display.notes import advised
from cslmodel._errors import BackendError, DataError, InfeasibleError, listing, warn
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.constraints import Statement
from cslmodel._results.solution import Solution
from cslmodel.bounds._arguments import check_probability
from cslmodel.bounds._claims.formulas import Rule
from cslmodel.bounds._claims.ranges import LossBound, declared_ranges
from cslmodel.bounds._claims.reading import Claim
from cslmodel.bounds._claims.verdicts import described, never_holds, obstacle, rows_for
from cslmodel.bounds._heldout.certify import (
    FOR_THE_TESTS,
    TITLE,
    Selection,
    as_tested,
    certificate,
    measured,
    roots_of,
)
from cslmodel.bounds._heldout.evidence import with_evidence
from cslmodel.bounds._heldout.holdout import Holdout
from cslmodel.bounds._heldout.ladder import COARSE, FINE, Forecast, ladder, tightened
from cslmodel.bounds._report import Report, gathered

from .cautions import cautions, like_a_constant
from .solving import Settings, solve_program
from .splitting import set_aside

#: Overfitting shrinks at least as 1 / sqrt(n), and is measured on half of the rows.
_TO_ALL_ROWS = math.sqrt(0.5)
#: The share of that overfitting to expect of a brief run. On Adult it was a third to a half.
_WHEN_BRIEF = 0.5
_FAILED = "The most cautious candidate, which is this model, failed on the held-out rows. They are now spent."
_TIGHTENED = (
    "It was trained to limits tighter than these, to pass the test. The multipliers are those limits' own."
)


class _Plan(NamedTuple):
    """How to train one candidate: each limit's tightening, and the steps of a brief run."""

    rung: Array
    steps: int | None = None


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
    if search.has_looked:
        report = with_evidence(report, search.measure(trained, held.tables)[0])
    if search.has_looked or held.whole:
        trained = trained.marked(held.spent(program))
    _warn_about(trained, program, report, has_failed=search.has_failed)
    return Solution(trained, report)


class _Search:
    """The search for a model that passes. Only `_test` reads the held-out rows; all else sees their lengths."""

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
            plain = solve_program(statement, program, settings, quiet=True)
        except InfeasibleError:
            plain = solve_program(statement, program, settings)  # again, for the explanation
        # Every rung takes the plain solve's backend, so that one out of reach does not fall through to a slower.
        self.plain, self.backend = plain._trained, settings.backend_of(plain).anew()
        self.settings = replace(settings, backend=self.backend)
        self.subjects = as_tested(self.plain, None)
        self.declared = declared_ranges(loss_bound, statement.constraints)
        self.has_looked = self.has_failed = False

    def run(self) -> tuple[Trained, Report]:
        claims, rule = self.measure(self.plain, self.program.binding.tables)
        hindrances = {
            c.reader.name: reason for c in claims if c.sense and (reason := self._hindrance(c, rule))
        }
        lengths = {name: len(table) for name, table in self.held.tables.items()}
        level = FOR_THE_TESTS * self.delta
        forecasts = [
            Forecast.of(claim, rule, level, lengths)
            for claim in claims
            if claim.sense and claim.reader.means and claim.reader.name not in hindrances
        ]
        for name, reason in list(hindrances.items())[:1]:
            warn(f"The held-out rows are about to be spent, and cannot show that {name!r} holds. {reason}")
        if not forecasts:
            return self.plain, self._test(self.plain, Selection())
        if not all(each.is_decidable(self.delta) for each in forecasts):
            return self.plain, self._untested(claims, forecasts, rule, None)
        optimism = self._optimism()
        forecasts = [replace(each, optimism=optimism.get(_key(each.claim), 0)) for each in forecasts]
        rungs = ladder(forecasts, COARSE if self.backend.overfits else FINE)
        plans = [_Plan(rung) for rung in rungs]
        if steps := self.backend.brief_steps(self.plain.history):
            # A network can meet any limit by memorising its rows, so a tighter one alone is not more cautious.
            lessened = [replace(each, optimism=_WHEN_BRIEF * each.optimism) for each in forecasts]
            plans.insert(0, _Plan(ladder(lessened, COARSE)[0], steps))
        # A single test has the whole of delta, which the smallest holdouts need.
        tests = len(plans) if all(each.is_decidable(level) for each in forecasts) else 1
        found = self._climb(forecasts, plans, tests)
        return found or (self.plain, self._untested(claims, forecasts, rule, rungs[-1]))

    def _climb(
        self, forecasts: Sequence[Forecast], plans: Sequence[_Plan], tests: int
    ) -> tuple[Trained, Report] | None:
        """Give the last candidate to pass, or else the first, which failed. None if there was no candidate."""
        selection = Selection(tests, {each.claim.reader.name for each in forecasts})
        passed = None
        for rung, candidate in islice(self._candidates(forecasts, plans), tests):
            if not self.has_looked:
                _warn_of_long_odds(forecasts, rung)
            report = self._test(candidate, selection)
            if any(row.verdict != "holds" for row in report.rows if row.name in selection.deciding):
                self.has_failed = passed is None
                return passed or (candidate, replace(report, notes=(_FAILED, *report.notes)))
            passed = candidate, replace(report, notes=(*report.notes, _how_chosen(tests)))
        return passed

    def measure(self, trained: Trained, tables: Mapping[str, Table]) -> tuple[list[Claim], Rule]:
        binding = trained.bind(roots_of(self.subjects), tables)
        return measured(binding, self.held.draws, self.subjects, self.declared)

    def _hindrance(self, claim: Claim, rule: Rule) -> str | None:
        """Why no tightening can make the claim hold."""
        written = self.statement.constraints.get(claim.reader.name)
        if written is not None and written.per_row:
            return advised("No number of rows proves an always.", "Certify P[...] <= a small limit.")
        return never_holds(claim) or obstacle(claim, rule, self.delta)

    def _optimism(self) -> dict[tuple[str, object], float]:
        """Estimate how much worse each row is on new rows, by training on each half and measuring on the other.

        Where one half is luckier than the other, the two differences are off in opposite ways, so their mean is
        far steadier than either.
        """
        training = {name: self.program.binding.tables[name] for name in self.held.tables}
        found: dict[tuple[str, object], float] = {}
        try:
            rest, aside = Holdout(training, self.held.draws).split(
                self.statement.roots, 0.5, self.settings.seed
            )
            for halves in ((rest, aside.tables), (aside.tables, rest)):
                program = recompile(self.statement, self.program.binding.on(halves[0]))
                trained = solve_program(self.statement, program, self.settings, quiet=True)._trained
                for sign, tables in zip((1, -1), halves, strict=True):
                    for claim in self.measure(trained, tables)[0]:
                        found[_key(claim)] = found.get(_key(claim), 0) + sign * claim.margin / 2
        except (DataError, InfeasibleError, BackendError):  # a half lacks a small group
            return {}
        return {key: _TO_ALL_ROWS * excess for key, excess in found.items() if excess > 0}

    def _candidates(
        self, forecasts: Sequence[Forecast], plans: Sequence[_Plan]
    ) -> Iterator[tuple[Array, Trained]]:
        """Each rung that the training rows allow, with its model. No model depends on an earlier one's test."""
        # A model that overfits is trained afresh, as it was when its overfitting was measured.
        start = self.settings.warm_start if self.backend.overfits else Solution(self.plain)
        for rung, steps in plans:
            if all(each.claim.margin >= step for each, step in zip(forecasts, rung, strict=True)):
                if steps:
                    continue
                yield rung, self.plain  # it already meets this rung, and so every later one
                return
            program, settings = (
                tightened(self.program, forecasts, rung),
                replace(self.settings, warm_start=start),
            )
            try:
                found = solve_program(self.statement, program, settings, quiet=True, steps=steps)._trained
            except (InfeasibleError, BackendError):
                continue
            if found.status != "violated" and (not self._is_constant(found) or self._is_constant(self.plain)):
                # Tighter limits imply the written ones, but an optimum for them is not one for those.
                yield rung, replace(found, status="feasible", notes=(_TIGHTENED, *found.notes))
                start = start if self.backend.overfits else Solution(found)

    def _is_constant(self, trained: Trained) -> bool:
        """Whether the model is no better than a constant, and so not worth a certificate."""
        return like_a_constant(simplified(self.statement), _evaluator(trained, self.program)) is not None

    def _test(self, candidate: Trained, selection: Selection) -> Report:
        self.has_looked = True
        claims, rule = self.measure(candidate, self.held.tables)
        return certificate(candidate, None, self.held, claims, rule, self.delta, selection)

    def _untested(
        self,
        claims: Sequence[Claim],
        forecasts: Sequence[Forecast],
        rule: Rule,
        rung: Array | None,
    ) -> Report:
        """The plain solve's certificate. `rung` is the loosest, out of reach; None if the rows are too few."""
        if rung is None:
            cause = "The held-out rows are too few: a bound would be wider than its limit leaves room for."
            margins, lead = [each.claim.room for each in forecasts], "Even at best it would take"
        else:
            cause = "No limits tight enough to pass could be met on the training rows."
            margins, lead = list(rung / 2), "With half the safety margin, a model would need"
        planned = {
            _key(each.claim): each.untested(rule, margin, lead)
            for each, margin in zip(forecasts, margins, strict=True)
        }
        rows = [
            planned.get(_key(claim))
            or replace(
                described(claim, rule), estimate=math.nan, count=None, note=self._hindrance(claim, rule) or ""
            )
            for claim in claims
        ]
        note = f"{cause} The model is the plain solve, untested."
        return gathered(TITLE, self.delta, rows, self.held.assumptions, [note])


def _key(claim: Claim) -> tuple[str, object]:
    return claim.reader.name, claim.group


def _warn_of_long_odds(forecasts: Sequence[Forecast], rung: Array) -> None:
    """Say so before the held-out rows are read, if the most cautious candidate is unlikely to pass."""
    for forecast, step in zip(forecasts, rung, strict=True):
        if not forecast.is_likely(margin := max(step, forecast.claim.margin)):
            _, needed = rows_for(forecast.claim, forecast.outlook.growth(margin - forecast.optimism))
            warn(
                f"The held-out rows are about to be spent, and are unlikely to decide {forecast.claim.reader.name!r}: "
                f"that would take {needed}. Supply more rows, or loosen the limit."
            )
            return


def _how_chosen(candidates: int) -> str:
    if candidates == 1:
        return "The model was tested on rows that were set aside before training."
    return (
        f"The model is the loosest that passed, of up to {candidates} tested in a fixed order. The tests spend nine "
        "tenths of delta, and the bounds share the rest. A bound that equals its limit is the test's own."
    )


def _evaluator(trained: Trained, program: Program) -> Evaluator:
    evaluator = Evaluator(program.binding, trained.parameters, trained.seed)
    evaluator.summaries.update(trained.statistics)
    return evaluator


def _warn_about(trained: Trained, program: Program, report: Report, *, has_failed: bool) -> None:
    """Give the warnings that `solve` would give for this model, and another if it is not certified."""
    if trained.status == "violated":
        warn(trained.notes[0])
    for message in cautions(simplified(trained.statement), _evaluator(trained, program), trained.standings):
        warn(message)
    if open_rows := [report[name] for name in report if report[name].verdict not in (None, "holds")]:
        first = max(open_rows, key=lambda row: row.rows_needed or 0)
        cause = report.notes[0] if first.count is None or has_failed else ""
        parts = [f"The solution is not certified for {listing(row.name for row in open_rows)}.", cause]
        warn(" ".join(filter(None, [*parts, first.note and f"{first.name!r}: {first.note}"])))

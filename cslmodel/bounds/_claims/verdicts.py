"""From a claim on held-out rows to its row of the report: bounds, verdict, and what an open verdict lacks."""

import math
from dataclasses import dataclass, replace
from itertools import product

from cslmodel._display.notes import advice, advised, sentences
from cslmodel._language import ops
from cslmodel._language.nodes import distributions, find
from cslmodel._language.printing.text import describe

from .._intervals.means import Ratio
from .._intervals.methods import CLOPPER_PEARSON
from .._intervals.statistics import OrderStatistic
from .._planning import holdout_size
from .._report import Row
from .formulas import Mean, Rule
from .outlook import Outlook, about
from .reading import Claim

# With more events than this the normal approximation plans as well as the exact power, and sooner.
_FEW_EVENTS = 400
ALWAYS = "The numbers are the probability that a row breaks it."
ATTACK = "This is for the stated attack only; a stronger one may find worse."
_WEAK_ATTACK = advised(
    "It fails under the stated attack, but a stronger one may meet it.", "Raise the steps of worst_case."
)
NO_UNIT_ROWS = advised(
    "One unit with very many rows could outweigh the rest.",
    "Declare the most that any unit of the population has, with Distribution(unit=..., unit_rows=...).",
)
_GAME = "The adversary as trained only bounds a sup from below, so no number of rows shows that it holds."


@dataclass(frozen=True)
class Levels:
    """The chances of error that one row may spend."""

    holds: float
    #: For each signed row, since any one of them can call the whole report violated.
    violated: float
    #: For each bound that is shown.
    shown: float


def described(claim: Claim, rule: Rule) -> Row:
    """The row with all that is known before any bound is computed."""
    means = claim.formula.directions
    names = [*sorted({mean.credit.name for mean in means}), claim.formula.joint(rule).value.name]
    return Row(
        name=claim.reader.name,
        group=claim.group,
        estimate=claim.formula.estimate,
        sense=claim.sense,
        limit=claim.limit,
        verdict="undetermined" if claim.sense else None,
        method=", ".join(filter(None, names)) or ("none" if claim.reader.means else "exact"),
        count=min((mean.evidence.count for mean in means), default=None),
        assumptions=claim.reader.assumptions,
    )


def bounded(claim: Claim, rule: Rule, level: float) -> Row:
    lower, upper = (claim.formula.bound(side, level, rule) for side in (-1, 1))
    return replace(described(claim, rule), lower=lower, upper=upper)


def judged(claim: Claim, rule: Rule, levels: Levels, tolerance: float) -> Row:
    row = bounded(claim, rule, levels.shown)
    if reason := obstacle(claim, rule, levels.holds):
        return replace(row, note=reason)
    if claim.limit is None:
        return replace(row, note=_GAME) if claim.reader.is_game else _with_caveat(row, claim)
    return settled(row, claim, rule, levels, tolerance) or _with_rows_needed(row, claim, rule, levels)


def settled(row: Row, claim: Claim, rule: Rule, levels: Levels, tolerance: float) -> Row | None:
    """The row with its verdict; None where only narrower bounds are wanting.

    `tolerance` is for a claim about the parameters alone, which is met as it is in training.
    """
    formula, slack = claim.formula, 0 if claim.reader.means else tolerance
    allowed = {side: side * (claim.limit or 0) + slack for side in claim.sides}
    for side, most in allowed.items():
        level = levels.violated * max(formula.tests(-side), 1)
        if side * formula.estimate > most and side * formula.bound(-side, level, rule) > most:
            if -side in claim.reader.attack_sides:
                return replace(row, note=_WEAK_ATTACK)
            return replace(row, verdict="violated")
    if reason := never_holds(claim):
        return replace(row, note=reason)
    if all(side * formula.bound(side, levels.holds, rule) <= most for side, most in allowed.items()):
        if claim.reader.means:  # the test is a bound too, and may be nearer than the one shown
            row = replace(
                row,
                lower=max(row.lower, -allowed.get(-1, math.inf)),
                upper=min(row.upper, allowed.get(1, math.inf)),
            )
        return _with_caveat(replace(row, verdict="holds"), claim)
    return None


def _with_caveat(row: Row, claim: Claim) -> Row:
    is_attacked = bool(claim.reader.attack_sides & {*claim.sides})
    return replace(row, against_attack=True, note=ATTACK) if is_attacked else row


def never_holds(claim: Claim) -> str | None:
    """Why no sample can show that the claim holds, though one might show that it is violated."""
    if claim.reader.is_game:
        return _GAME
    if claim.sense == "==" and claim.reader.means:
        return advised("No number of rows proves an equality.", "Certify abs(left - right) <= a tolerance.")
    return None


def obstacle(claim: Claim, rule: Rule, level: float) -> str | None:
    """Why the claim cannot be put to the test at all."""
    formula, reader = claim.formula, claim.reader
    if empty := [mean.scope for mean in formula.directions if mean.evidence.count == 0]:
        where = "" if not empty[0].keys else f" in the group {empty[0].group!r}"
        if empty[0].condition is None:
            return sentences(
                f"There is no held-out row{where}.",
                advice("Supply some, or leave the group out with .given."),
                "A categorical type's unused categories count as groups.",
            )
        return advised(f"No held-out row{where} has {describe(empty[0].condition, 70)}.", "Supply some.")
    if any(
        isinstance(mean.evidence, Ratio) and mean.evidence.most_rows == math.inf
        for mean in formula.directions
    ):
        return NO_UNIT_ROWS
    if reader.hindrance:
        return reader.hindrance
    for (mean, trend), side in product(formula.directions.items(), claim.sides):
        end, quantile = side * trend, mean.evidence
        if isinstance(quantile, OrderStatistic) and end and end * mean.bound(end, level, rule) == math.inf:
            fewest = math.ceil(math.log(level) / math.log(quantile.share if end > 0 else 1 - quantile.share))
            return advised(
                f"A bound on this quantile takes at least {fewest:,} independent draws.", "Supply more rows."
            )
    unbounded = [known for known in reader.ranges.values() if not known.interval.bounded]
    if (
        unbounded
        and not reader.is_game
        and any(side * formula.bound(side, level, rule) == math.inf for side in claim.sides)
    ):
        return unbounded[0].remedy
    if math.isnan(formula.estimate):
        if any(len(reader.groups(each.args[0])) < 2 for each in find([reader.root], ops.AcrossGroups)):
            return advised("There is only one group to compare.", "Supply rows of the others.")
        return (
            "It divides by 0 on these rows, or applies a function to its means for which no bound is known."
        )
    return None


def _with_rows_needed(row: Row, claim: Claim, rule: Rule, levels: Levels) -> Row:
    formula, (side,) = claim.formula, claim.sides
    margin, room = claim.margin, claim.room
    outlook = Outlook.of(formula, side, levels.holds, rule)
    if margin >= 0:
        growth = _exact_growth(claim, levels.holds, outlook.growth(margin))
    else:
        level = levels.violated * max(formula.tests(-side), 1)
        growth = Outlook.of(formula, -side, level, rule).growth(-margin)
    needed, words = rows_for(claim, growth)
    if room <= 0 <= margin or (needed is None and math.isfinite(outlook.width())):
        return replace(
            row,
            note=advised(
                "The estimate is on the limit, so no number of rows would decide it.", "Leave a margin."
            ),
        )
    if needed is None:
        return replace(row, note=advised("These rows do not keep its denominator from 0.", "Supply more."))
    note = (
        f"If the estimate is right, {words} would show that it {'holds' if margin >= 0 else 'is violated'}."
    )
    if 0 < room < outlook.width() and margin < 0:
        note += f" For any such model to hold takes {rows_for(claim, outlook.growth(room))[1]}, or more."
    return replace(row, rows_needed=needed, note=note)


def _exact_growth(claim: Claim, delta: float, roughly: float) -> float:
    """Replace the rough growth by that of `holdout_size`, for one rate with few events."""
    formula, limit = claim.formula, claim.limit
    if not isinstance(formula, Mean) or formula.credit is not CLOPPER_PEARSON or limit is None:
        return roughly
    rate, limit = (formula.estimate, limit) if claim.sense == "<=" else (1 - formula.estimate, 1 - limit)
    if not (rate < limit < 1 and roughly * formula.evidence.count * limit < _FEW_EVENTS):
        return roughly
    return holdout_size(rate=rate, limit=limit, delta=delta) / formula.evidence.count


def rows_for(claim: Claim, growth: float) -> tuple[int | None, str]:
    """Count `growth` times the held-out rows, as a number and in words."""
    tables = claim.reader.binding.tables
    total = sum(len(tables[name]) for name in distributions([claim.reader.root]))
    counts = [mean.evidence.count for mean in claim.formula.directions]
    growth *= 1 - 1e-12  # so that rounding cannot add a row to an exact count
    needed, fewest = (about(growth * rows) for rows in (total, min(counts, default=total)))
    if needed is None or fewest is None:
        return None, "more rows than any table has"
    if fewest == needed:
        return needed, f"about {needed:,} held-out rows"
    where = "in its smallest group" if len(counts) > 1 else "that count towards it"
    return needed, f"about {needed:,} held-out rows ({fewest:,} {where})"

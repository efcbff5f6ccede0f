"""From a claim on the training rows to its row of the report: bounds, verdict, and whether it is vacuous."""

import math
from dataclasses import replace

from cslmodel._atoms import Interval
from cslmodel._display.notes import advised, sentences
from cslmodel._errors import CslError

from .._claims.formulas import Rule, Within, edge
from .._claims.reading import Claim
from .._claims.verdicts import ALWAYS, Levels, described, settled
from .._linear.anchored import ANCHORED
from .._linear.from_table import FromTable
from .._report import BECAUSE, Row
from .uniform import HYPERGEOMETRIC, PASS_THE_TABLE, UniformReader

_RULE = Rule(lambda *_: False)
_WITHHELD = advised("The saved file withholds a mean that would give a few rows away.", PASS_THE_TABLE)
#: A bound on rates that is this far from its estimate is of no use, whatever the limit is.
_WIDEST_FOR_RATES = 0.25


def by_the_theorem(reader: UniformReader, claim: Claim) -> Row:
    """Bound the measured value. The limit plus epsilon would be wrong for a model that misses its limit."""
    row, formula = described(claim, _RULE), claim.formula
    lacks = [*reader.lacks, *([_WITHHELD] if reader.is_withheld(formula) else [])]
    lacks = [reader.hindrance] if reader.hindrance else lacks
    if lacks or math.isnan(row.estimate):
        note = sentences(*dict.fromkeys(lacks)) or advised("No bound is known.", "Use certify.")
        return _unless_broken(reader, replace(row, note=note))
    credits = {mean.credit for mean in formula.directions}
    if credits:  # the means' bounds hold together, so no way of combining them is named
        row = replace(row, method=", ".join(sorted(credit.name for credit in credits)))
    bounds = Interval(*(formula.bound(side, reader.setting.delta, _RULE) for side in (-1, 1)))
    return _judged(reader, claim, row, bounds, is_of_rates=credits == {HYPERGEOMETRIC})


def by_the_anchor(halves: FromTable, reader: UniformReader, claim: Claim, level: float) -> Row:
    """Bound the measured value from the training table, at this level on each side."""
    row = replace(described(claim, _RULE), method=ANCHORED.name, assumptions=halves.assumptions(reader))
    try:
        bounds = halves.bounds(reader, claim, level)
    except CslError as error:
        note = advised("Half of the rows gave no model to compare with.", f"Use certify.{BECAUSE}{error}")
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
        known = replace(claim, formula=Within(bounds, row.estimate))
        levels = Levels(*[reader.setting.delta] * 3)  # they are spent already, and a range ignores them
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

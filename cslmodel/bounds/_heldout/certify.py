"""Held-out certificates: `Solution.certify`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cslmodel._atoms import Compare, Interval
from cslmodel._compiler.judging import TOLERANCE
from cslmodel._compiler.provenance import frozen_assumptions
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._display.notes import advised, sentences
from cslmodel._errors import DataError, ModelingError, suggestion
from cslmodel._evaluation.binding import Binding, Memory
from cslmodel._evaluation.coverage import is_recorded, with_absent_groups
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.models import by_name
from cslmodel._language.nodes import Node, constant, find, mean, node
from cslmodel._language.printing.text import describe

from .._arguments import check_probability
from .._claims.formulas import Rule
from .._claims.ranges import LossBound, declared_ranges
from .._claims.reading import Claim
from .._claims.verdicts import ALWAYS, Levels, judged
from .._intervals.methods import AUTO, METHODS, Method
from .._report import BECAUSE, Report, Row, gathered
from .evidence import with_evidence
from .holdout import Holdout
from .measuring import MeasuredReader, Measurement

TITLE = "Held-out certificate"
ATTACKED = (
    "declared: The stated attack finds each row's worst case. It gives only a lower bound on that, "
    "so a stronger attack may overturn a verdict."
)
_PROMISE = "'holds' and 'violated' are each wrong with probability at most delta. Bounds hold one at a time."


#: The part of delta that a ladder's tests spend. The bounds on its candidates share the rest.
FOR_THE_TESTS = 0.9


@dataclass(frozen=True)
class Selection:
    """How the held-out rows chose the model: among how many candidates, by passing which constraints in turn."""

    candidates: int = 1
    deciding: Collection[str] = ()

    def levels(self, name: str, delta: float, signed_rows: int) -> Levels:
        """A passed test bounds its row by the limit. With the bound shown it spends delta, so the nearer may stand."""
        shown = delta if self.candidates == 1 else (1 - FOR_THE_TESTS) * delta / self.candidates
        holds = FOR_THE_TESTS * delta if self.candidates > 1 and name in self.deciding else shown
        return Levels(holds, shown / max(signed_rows, 1), shown)


def certify(
    trained: Trained,
    data: Any,
    named: Mapping[str, Comparison] | None,
    *,
    delta: float,
    loss_bound: LossBound,
    method: str,
) -> Report:
    """Test the problem's own constraints, or those in `named`, on rows that did not shape the model."""
    check_test(delta, method)
    by_name([root for each in (named or {}).values() for root in each.roots])
    subjects = as_tested(trained, named)
    # A dict that was written for the problem also serves when other constraints are tested.
    declared = declared_ranges(loss_bound, [*trained.statement.constraints, *(named or ())])

    def bound() -> tuple[Holdout, Binding]:
        roots = roots_of(subjects)
        held = Holdout.fresh(trained, data, roots)
        return held, trained.bind(roots, held.tables)

    unread = []
    try:
        held, binding = bound()
    except (DataError, ModelingError) as error:
        # The objective may read labels that other constraints' data lack, or code that a loaded solution lacks.
        if len(subjects) == 1 or (named is None and isinstance(error, DataError)):
            raise
        unread.append(Row(name="objective", note=f"Not measured on these rows.{BECAUSE}{error}"))
        del subjects["objective"]
    if unread:
        held, binding = bound()
    claims, rule = measured(binding, held.draws, subjects, declared, METHODS[method])
    report = certificate(trained, named, held, claims, rule, delta, Selection())
    return with_evidence(replace(report, rows=(*unread, *report.rows)), claims)


def check_test(delta: float, method: str) -> None:
    check_probability("delta", delta)
    if not isinstance(method, str) or method not in METHODS:
        raise ModelingError(f"There is no method {method!r}. {suggestion(method, METHODS)}")


def as_tested(trained: Trained, named: Mapping[str, Comparison] | None) -> dict[str, Comparison | Node]:
    """The objective and the constraints, simplified. An `always` becomes the probability that a row breaks it."""
    written = trained.statement
    statement = simplified(
        Statement(written.objective, False, written.constraints if named is None else named)
    )
    subjects: dict[str, Comparison | Node] = {"objective": statement.objective}
    for name, comparison in statement.constraints.items():
        if comparison.per_row:
            breaks = node(Compare(">"), comparison.worst_entry, constant(0.0))
            comparison = Comparison(mean(breaks, comparison.condition), "<=", constant(0.0))
        subjects[name] = comparison
    return subjects


def roots_of(subjects: Mapping[str, Comparison | Node]) -> list[Node]:
    return [root for subject in subjects.values() for root in _roots(subject)]


def _roots(subject: Comparison | Node) -> list[Node]:
    if isinstance(subject, Node):
        return [subject]
    # A report reads left minus right, whatever the sense.
    return [*subject.roots, replace(subject, sense="<=").excess]


def measured(
    binding: Binding,
    draws: Mapping[str, ops.Draws],
    subjects: Mapping[str, Comparison | Node],
    declared: Mapping[str, Interval],
    method: Method = AUTO,
) -> tuple[list[Claim], Rule]:
    """Every row of a report as a claim about the binding's tables."""
    binding = with_absent_groups(binding, roots_of(subjects))
    measurement = Measurement(binding, draws, roots_of(subjects), method)
    readers = [MeasuredReader(measurement, name, each, declared[name]) for name, each in subjects.items()]
    return [claim for reader in readers for claim in reader.claims()], Rule(measurement.are_independent)


def certificate(
    trained: Trained,
    named: Mapping[str, Comparison] | None,
    held: Holdout,
    claims: Sequence[Claim],
    rule: Rule,
    delta: float,
    selection: Selection,
) -> Report:
    """Judge each claim, and gather the report.

    "Holds" needs every row to pass, so if any is false, passing that one alone has probability at most delta.
    """
    signed_rows = sum(claim.formula.tests(-side) for claim in claims if claim.sense for side in claim.sides)
    written = trained.statement.constraints if named is None else named
    rows = []
    for claim in claims:
        name = claim.reader.name
        if named is None and name in written:
            tolerance = trained.standings[name].tolerance
        else:
            tolerance = TOLERANCE * (abs(claim.limit or 0) or 1)
        row = judged(claim, rule, selection.levels(name, delta, signed_rows), tolerance)
        rows.append(_as_always(row) if name in written and written[name].per_row else row)
    credits = [mean.credit for claim in claims for mean in claim.formula.directions]
    credits += [claim.formula.joint(rule).value for claim in claims]
    notes = [_PROMISE, *dict.fromkeys(credit.note for credit in credits if credit.note)]
    return gathered(TITLE, delta, rows, [*held.assumptions, *_circumstances(trained, claims)], notes)


def _as_always(row: Row) -> Row:
    if row.verdict == "violated" or not row.count:
        return replace(row, note=sentences(ALWAYS, row.note))
    return replace(
        row, note=advised(f"{ALWAYS} No number of rows proves 0.", "certify P[...] <= a small limit.", ":")
    )


def _circumstances(trained: Trained, claims: Sequence[Claim]) -> list[str]:
    readers = {claim.reader for claim in claims}
    roots = [reader.root for reader in readers]
    tables = {name for reader in readers for name in reader.binding.tables}
    found = [
        f"declared: The rows of {name!r} were drawn afresh, with the final model in its sampler."
        for name in trained.sampled
        if name in tables
    ]
    found += frozen_assumptions(roots, "held-out rows")
    if len(tables) > 1:
        found.append("declared: Tables of different lengths are independent of each other.")
    keyings = dict.fromkeys(each.keys for each in find(roots, ops.Mean) if each.keys)
    found += dict.fromkeys(_groups_covered(trained.memory, keys) for keys in keyings)
    found += [
        each
        for reader in readers
        if isinstance(reader, MeasuredReader)
        for each in reader.measurement.assumed
    ]
    if any(reader.is_attacked for reader in readers):
        found.append(ATTACKED)
    if find(roots, ops.Noise):
        found.append("derived: Each row has its own draw of the noise, so the means are over the noise too.")
    return found


def _groups_covered(memory: Memory, keys: tuple[Node, ...]) -> str:
    if is_recorded(memory, keys):
        return "derived: The groups are those of the training and the held-out rows; no other is covered."
    return (
        f"derived: Training left no record of {' and '.join(map(describe, keys))}, so a group that the held-out rows "
        "lack is not covered."
    )

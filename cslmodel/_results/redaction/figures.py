"""A solution's figures, rounded or withheld wherever they would give a row away. Doing it twice changes nothing."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import aligned
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Standing, Trained
from cslmodel._data.disclosure import FEWEST_ROWS, coarse, outward
from cslmodel._display.notes import rewritten, sentences
from cslmodel._evaluation.evaluator import RoundedSummary, Summary, means_in
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import statement_text
from cslmodel.bounds._claims.subtraction import are_few, exposing, summands, tells_of_few
from cslmodel.bounds._report import BECAUSE, Report, Row

from .levels import redacted_memory
from .notes import redacted_note

_TOO_FEW = f"Its figures are withheld, as they rest on fewer than {FEWEST_ROWS} rows."
_ROUNDED = "Its figures are rounded, so that those of a few rows cannot be had by subtraction."


def redacted(trained: Trained) -> Trained:
    """Make the record that a saved file holds and a page shows."""
    statement = simplified(trained.statement)
    exposed = exposing({mean: each.count for mean, each in trained.statistics.items()}, _totals(trained))
    statistics = {
        mean: _summary(mean, each, is_exposed=mean in exposed) for mean, each in trained.statistics.items()
    }
    withheld = {mean for mean, each in statistics.items() if np.isnan(each.mean[each.count > 0]).any()}

    def is_withheld(root: Node) -> bool:
        return not withheld.isdisjoint(means_in([root])) or tells_of_few(
            root, lambda mean: statistics[mean].count
        )

    def blanked(value: float, root: Node, group: int = 0) -> float:
        counts = (statistics[each].count for each in withheld.intersection(means_in([root])))
        is_few = any(are_few(each[group] if root.keys and len(each) > 1 else each).any() for each in counts)
        return math.nan if is_few else value

    standings, private = {}, set()
    for name, standing in trained.standings.items():
        each = statement.constraints[name]
        if each.per_row:
            total = np.array([standing.duals.sum()])
            standing = replace(rounded_row(each, standing), multiplier=total, duals=total)
            private.add(name)
        elif is_withheld(each.excess):
            group = 0 if standing.group is None else list(standing.multiplier).index(standing.group)
            left, right = blanked(standing.left, each.left, group), blanked(standing.right, each.right, group)
            standing = _rounded(replace(standing, left=left, right=right), each, is_withheld)
            private.add(name)
        if standing.rows:  # the tolerance is then a multiple of a mean absolute value
            standing = replace(standing, tolerance=coarse(standing.tolerance))
        standings[name] = standing
    shows_objective = not is_withheld(statement.objective)
    value = trained.value if shows_objective else coarse(blanked(trained.value, statement.objective))
    public = replace(
        trained,
        memory=redacted_memory(trained.memory, trained.statement),
        value=value,
        standings=standings,
        statistics=statistics,
        history=tuple(_entry(each, private, shows_objective=shows_objective) for each in trained.history),
    )
    kept = _figures(public)
    problem = (
        f"{statement_text(trained.statement)} {[*trained.memory.groups.values()]}" if trained.notes else ""
    )
    hidden = _figures(trained) - kept
    notes = (
        rewritten(note, lambda text: redacted_note(text, kept, hidden, problem)) for note in trained.notes
    )
    return replace(public, notes=tuple(notes))


def _totals(trained: Trained) -> dict[Node, int]:
    """Find the averaged values whose mean over the whole table follows from an encoder's means."""
    encoded = {column for encoder in trained.memory.encoders.values() for column in encoder.columns}

    def follows(node: Node) -> bool:
        if isinstance(node.op, ops.Call):
            return node.op.model.linear and follows(node.args[0])
        if isinstance(node.op, ops.IsIn):  # an encoder keeps the share of each level
            return follows(node.args[0])
        return isinstance(node.op, ops.Features) or (
            isinstance(node.op, ops.Column) and node.op.name in encoded
        )

    parts = {part for mean in trained.statistics for part in summands(mean.args[0])}
    return {part: trained.rows[str(part.distribution)] for part in parts if follows(part)}


def _summary(mean: Node, summary: Summary, *, is_exposed: bool) -> RoundedSummary:
    count = aligned(summary.count, summary.mean)[0]
    least, most = summary.extremes
    hidden = are_few(count) | is_exposed
    if not (isinstance(summary, RoundedSummary) or mean.args[0].event) and least < most:
        # Where all rows but one agree, the mean gives that one's value.
        with np.errstate(all="ignore"):
            for usual, odd in ((least, most), (most, least)):
                hidden = hidden | np.isclose(count * (summary.mean - usual), odd - usual, rtol=1e-9, atol=0)
    if are_few(summary.count.sum()):
        least, most = -math.inf, math.inf
    extremes = outward(least, -1), outward(most, 1)
    size = np.full(summary.mean.shape, math.nan)
    return RoundedSummary(np.where(hidden, math.nan, summary.mean), summary.count, size, extremes)


def rounded_row(comparison: Comparison, standing: Standing) -> Standing:
    """Round the sides of an `always` that read its worst row."""
    return _rounded(standing, comparison, lambda side: side.distribution is not None)


def _rounded(standing: Standing, comparison: Comparison, is_private: Callable[[Node], bool]) -> Standing:
    """Round the private sides towards breaking the limit, but never so far that one which is met looks broken."""
    side = -1 if comparison.sense == ">=" else 1
    reads_left, reads_right = is_private(comparison.left), is_private(comparison.right)
    left = outward(standing.left, side) if reads_left else standing.left
    right = outward(standing.right, -side) if reads_right else standing.right
    if standing.met and side * (left - right) > 0:
        left, right = (right, right) if reads_left else (left, left)
    return replace(standing, left=left, right=right)


def _entry(entry: Mapping[str, Any], private: Collection[str], *, shows_objective: bool) -> dict[str, Any]:
    public = {key: value for key, value in entry.items() if shows_objective or key != "objective"}
    if isinstance(slacks := entry.get("slack"), Mapping):
        public["slack"] = {name: slack for name, slack in slacks.items() if name not in private}
    return public


def _figures(trained: Trained) -> set[float]:
    """Collect the figures that a note may quote."""
    sides = (side for each in trained.standings.values() for side in (each.left, each.right))
    means = (each.mean.item() for each in trained.statistics.values() if each.mean.size == 1)
    return {each for each in (trained.value, *sides, *means) if math.isfinite(each)}


def redacted_certificate(certificate: Report, trained: Trained, *, is_held_out: bool = True) -> Report:
    """Make the certificate that a saved file holds and a page shows. Its verdicts stay."""
    statement = simplified(trained.statement)
    roots = {"objective": statement.objective} | {
        name: each.excess for name, each in statement.constraints.items() if not each.per_row
    }
    means = {name: means_in([root]) for name, root in roots.items()}
    held: dict[str, list[int]] = {}
    for row in certificate.rows:
        if row.count is not None and row.name in means:
            held.setdefault(row.name, []).append(row.count)
    # A row counts its smallest group, which says nothing of the other means that it reads.
    counts = {
        mean: np.array(found if len(means[name]) == 1 or (mean.keys and roots[name].keys) else [0])
        for name, found in sorted(held.items(), key=lambda pair: len(means[pair[0]]), reverse=True)
        for mean in means[name]
    }
    exposed = exposing(counts, {})
    if not is_held_out:  # its figures are the training rows' own
        exposed |= {
            mean for mean, each in trained.statistics.items() if np.isnan(each.mean[each.count > 0]).any()
        }
    rounded = () if certificate._evidence is None else certificate._evidence.rounded

    def is_exposed(row: Row) -> bool:
        return row.name in rounded or (
            row.name in roots
            and (
                not exposed.isdisjoint(means[row.name])
                or tells_of_few(roots[row.name], lambda _: np.array([row.count or 0]))
            )
        )

    rows = (_row(row, is_exposed=is_exposed(row)) for row in certificate.rows)
    return replace(certificate, rows=tuple(rows))


def _row(row: Row, *, is_exposed: bool) -> Row:
    row = replace(row, note=rewritten(row.note, lambda text: text.partition(BECAUSE)[0]))
    if row.count and row.count < FEWEST_ROWS:
        # The rows that an open verdict needs are a function of the estimate, and its note quotes them.
        note = row.note if row.rows_needed is None else ""
        note = note if note.endswith(_TOO_FEW) else sentences(note, _TOO_FEW)
        return replace(row, estimate=math.nan, lower=-math.inf, upper=math.inf, rows_needed=None, note=note)
    if not (is_exposed and row.count) or row.note.endswith(_ROUNDED):
        return row
    lower, upper = outward(row.lower, -1), outward(row.upper, 1)
    if row.limit is not None:  # no bound is rounded across the limit
        lower = max(lower, row.limit) if row.lower >= row.limit else lower
        upper = min(upper, row.limit) if row.upper <= row.limit else upper
    estimate = float(np.clip(coarse(row.estimate), lower, upper))
    return replace(row, estimate=estimate, lower=lower, upper=upper, note=sentences(row.note, _ROUNDED))

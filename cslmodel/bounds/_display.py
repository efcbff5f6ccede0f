"""A report as text that fits a screen, and as HTML for notebooks."""

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from cslmodel._display.markup import bullets, element, notebook_table, notebook_view
from cslmodel._display.text import digits_apart, first, text_table, wrapped

if TYPE_CHECKING:
    from ._report import Report, Row

#: The most letters in a cell, and the most notes and assumptions that are listed: a report fits a screen.
_WIDEST, _MOST_NOTES, _MOST_ASSUMPTIONS = 40, 6, 10
_COLUMNS = ("", "estimate", "lower", "upper", "limit", "verdict", "rows", "method")
_COLOURS = {"holds": "#1a7f37", "violated": "#cf222e", "undetermined": "#9a6700"}


def group_text(group: Hashable) -> str:
    return ", ".join(map(str, group if isinstance(group, tuple) else (group,)))


def label(row: "Row") -> str:
    return row.name if row.group is None else f"{row.name} [{group_text(row.group)}]"


def number(value: float, limit: float | None = None) -> str:
    """Four digits, or as many as tell the value from its limit."""
    return f"{value + 0.0:.{digits_apart(value, limit)}g}" if math.isfinite(value) else "-"


def figures(row: "Row") -> tuple[str, ...]:
    """Write the estimate, the two bounds and the limit."""
    limit = "" if row.limit is None else f"{row.sense} {row.limit + 0.0:.6g}"
    # An estimate decides nothing, so one that a solver put on its limit needs no digits to tell the two apart.
    estimate = number(row.estimate, None if math.isclose(row.estimate, row.limit or 0) else row.limit)
    return estimate, number(row.lower, row.limit), number(row.upper, row.limit), limit


def as_text(report: "Report", shown: Sequence["Row"]) -> str:
    lines = [
        _heading(report),
        *text_table(_COLUMNS, (_cells(row, row.verdict or "") for row in shown), _WIDEST),
    ]
    for heading, items in _sections(report, shown):
        lines += [heading, *(line for item in items for line in wrapped(f"- {item}", "  "))]
    return "\n".join(lines)


def as_html(report: "Report", shown: Sequence["Row"]) -> str:
    def coloured(verdict: str | None) -> str:
        return element("b", verdict, style=f"color:{_COLOURS[verdict]}") if verdict else ""

    table = notebook_table(_COLUMNS, (_cells(row, coloured(row.verdict)) for row in shown))
    sections = (
        part for title, items in _sections(report, shown) for part in (element("p", title), bullets(items))
    )
    return notebook_view(element("p", element("strong", _heading(report))), table, *sections)


def _heading(report: "Report") -> str:
    verdict = f": {report.verdict}" if any(row.verdict for row in report.rows) else ""
    return f"{report.title}{verdict} (delta = {report.delta:g})"


def _cells(row: "Row", verdict: str) -> tuple[str, ...]:
    return label(row), *figures(row), verdict, "" if row.count is None else f"{row.count:,}", row.method


def _sections(report: "Report", shown: Sequence["Row"]) -> list[tuple[str, list[str]]]:
    labels: dict[str, list[str]] = {}
    for row in shown:
        if row.note:
            labels.setdefault(row.note, []).append(label(row))
    notes = [f"{', '.join(names)}: {note}" for note, names in labels.items()]
    notes = first(notes, _MOST_NOTES, "{} more are in .to_frame().")
    if hidden := len(report.rows) - len(shown):
        notes.insert(0, f"The worst rows are shown; .to_frame() has the other {hidden:,}.")
    sections = [
        ("Notes", [*notes, *report.notes]),
        ("Assumptions", first(report.assumptions, _MOST_ASSUMPTIONS, "{} more are in .assumptions.")),
    ]
    return [(heading, items) for heading, items in sections if items]


def overhang(row: "Row") -> str:
    """Why a row of `solve_certified` can hold while a bound is past its limit; nothing for any other row."""
    if row.verdict != "holds" or row.limit is None or row.count is None:
        return ""
    if row.upper <= row.limit if row.sense == "<=" else row.lower >= row.limit:
        return ""
    return (
        "The bounds shown cover every candidate model, so they are wider than the test that this one passed."
    )

"""A report as text that fits a screen, and as HTML for notebooks."""

import math
import textwrap
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._report import Report, Row

_WIDTH = 110
_COLUMNS = ("", "estimate", "lower", "upper", "limit", "verdict", "rows", "method")
_COLOURS = {"holds": "#1a7f37", "violated": "#cf222e", "undetermined": "#9a6700"}


def label(row: "Row") -> str:
    if row.group is None:
        return row.name
    keys = row.group if isinstance(row.group, tuple) else (row.group,)
    return f"{row.name} [{', '.join(map(str, keys))}]"


def number(value: float, limit: float | None = None) -> str:
    """Four digits, or as many as tell the value from its limit."""
    if not math.isfinite(value):
        return "-"
    digits = 4
    while (
        limit is not None
        and value != limit
        and digits < 17
        and f"{value:.{digits}g}" == f"{limit:.{digits}g}"
    ):
        digits += 1
    return f"{value + 0.0:.{digits}g}"


def as_text(report: "Report", shown: Sequence["Row"]) -> str:
    table = [
        [_shortened(" ".join(cell.split())) for cell in line] for line in (_COLUMNS, *map(_cells, shown))
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [_heading(report)]
    lines += ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    for heading, items in _sections(report, shown):
        lines += [heading] + [
            textwrap.fill(item, _WIDTH, initial_indent="  - ", subsequent_indent="    ") for item in items
        ]
    return "\n".join(lines)


def as_html(report: "Report", shown: Sequence["Row"]) -> str:
    def cell(text: str, is_verdict: bool = False) -> str:
        colour = f";font-weight:600;color:{_COLOURS[text]}" if is_verdict and text in _COLOURS else ""
        return f'<td style="text-align:left{colour}">{escape(text)}</td>'

    head = "".join(f'<th style="text-align:left">{name}</th>' for name in _COLUMNS)
    body = "".join(
        f"<tr>{''.join(map(cell, _cells(row), (name == 'verdict' for name in _COLUMNS)))}</tr>"
        for row in shown
    )
    sections = "".join(
        f"<p>{heading}</p><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"
        for heading, items in _sections(report, shown)
    )
    return (
        f"<div><p><strong>{escape(_heading(report))}</strong></p>"
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{sections}</div>"
    )


def _heading(report: "Report") -> str:
    verdict = f": {report.verdict}" if any(row.verdict for row in report.rows) else ""
    return f"{report.title}{verdict} (delta = {report.delta:g})"


def _cells(row: "Row") -> tuple[str, ...]:
    return (
        label(row),
        *(number(value, row.limit) for value in (row.estimate, row.lower, row.upper)),
        "" if row.limit is None else f"{row.sense} {row.limit + 0.0:.6g}",
        row.verdict or "",
        "" if row.count is None else f"{row.count:,}",
        row.method,
    )


def _sections(report: "Report", shown: Sequence["Row"]) -> list[tuple[str, list[str]]]:
    labels: dict[str, list[str]] = {}
    for row in shown:
        if row.note:
            labels.setdefault(row.note, []).append(label(row))
    notes = _first([f"{', '.join(names)}: {note}" for note, names in labels.items()], 6, ".to_frame()")
    if hidden := len(report.rows) - len(shown):
        notes.insert(0, f"The worst rows are shown; .to_frame() has the other {hidden:,}.")
    sections = [
        ("Notes", [*notes, *report.notes]),
        ("Assumptions", _first(report.assumptions, 10, ".assumptions")),
    ]
    return [(heading, items) for heading, items in sections if items]


def _first(items: Sequence[str], most: int, where: str) -> list[str]:
    rest = [f"{len(items) - most:,} more are in {where}."] if len(items) > most else []
    return [*items[:most], *rest]


def _shortened(text: str, most: int = 40) -> str:
    """Cut in the middle, since a long label ends with its group."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[1 - most // 2 :]}"

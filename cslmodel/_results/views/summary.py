"""A solution on one screen, as text and for notebooks."""

from cslmodel._compiler.trained import Trained
from cslmodel._display.markup import bullets, element, notebook_table, notebook_view
from cslmodel._display.page import counted
from cslmodel._display.text import WIDTH, first, one_line, text_table, wrapped
from cslmodel.bounds import Report, _display
from cslmodel.bounds._display import overhang
from cslmodel.bounds._report import Row, worst_first

from ..redaction import rounded_row
from . import wording

_MOST_CONSTRAINTS, _MOST_CERTIFIED, _MOST_NOTES = 10, 5, 4
_HEADER = ("constraint", "value", "limit", "in training", "multiplier", "")
_CERTIFIED_HEADER = ("constraint", "estimate", "lower", "upper", "limit", "on held-out rows")


def as_text(trained: Trained, certificate: Report | None) -> str:
    lines = wrapped(_heading(trained))
    lines += text_table(_HEADER, _standings(trained))
    lines += [line for note in _notes(trained) for line in wrapped(f"- {note}", "  ")]
    lines += wrapped(_certificate_heading(trained, certificate))
    if certificate is not None:
        lines += text_table(_CERTIFIED_HEADER, _certified(certificate))
        lines += wrapped(_overhang(certificate))
    return "\n".join(lines)


def as_html(trained: Trained, certificate: Report | None) -> str:
    parts = [element("p", element("strong", _heading(trained)))]
    if trained.standings:
        parts.append(notebook_table(_HEADER, _standings(trained)))
    parts += [bullets(_notes(trained)), element("p", _certificate_heading(trained, certificate))]
    if certificate is not None:
        parts.append(notebook_table(_CERTIFIED_HEADER, _certified(certificate)))
        parts.append(element("p", _overhang(certificate)))
    return notebook_view(*parts)


def _heading(trained: Trained) -> str:
    goal = "maximum" if trained.statement.maximize else "minimum"
    label = goal if trained.status == "optimal" else "objective"
    rows = one_line(wording.rows_text(trained.rows), 80)
    backend = one_line(trained.backend, 20)
    return (
        f"Solution: {trained.status}, {label} {wording.objective_text(trained)} ({backend} backend, {rows})"
    )


def _standings(trained: Trained) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name in wording.most_telling(trained, _MOST_CONSTRAINTS):
        standing, comparison = trained.standings[name], trained.statement.constraints[name]
        standing = rounded_row(comparison, standing) if comparison.per_row else standing
        rows.append(
            (
                one_line(name, 24),
                wording.value_text(standing),
                wording.limit_text(comparison.sense, standing),
                wording.met_text(comparison.sense, standing),
                wording.figure(wording.total(standing.multiplier)),
                one_line(wording.worst_part(comparison, standing), 60),
            )
        )
    return rows


def _notes(trained: Trained) -> list[str]:
    notes = [one_line(note, 3 * WIDTH - 30) for note in trained.notes]
    notes = first(notes, _MOST_NOTES, "{} more notes are in .report(path).")
    if (hidden := len(trained.standings) - _MOST_CONSTRAINTS) > 0:
        broken = sum(not each.met for each in trained.standings.values()) - _MOST_CONSTRAINTS
        state = f"{broken:,} of them violated" if broken > 0 else "all met"
        notes.insert(0, f"Not shown: {counted(hidden, 'more constraint')}, {state}. See .report(path).")
    return notes


def _certificate_heading(trained: Trained, certificate: Report | None) -> str:
    if certificate is not None:
        return f"Certificate: {certificate.verdict} (delta = {certificate.delta:g}). All of it is in .certificate."
    if trained.standings and trained.rows:
        return "No certificate: these are training figures. Test new rows with .certify(holdout)."
    return ""


def _overhang(certificate: Report) -> str:
    return max(map(overhang, certificate.rows), default="")


def _certified(certificate: Report) -> list[tuple[str, ...]]:
    """The worst group of each of the worst constraints."""
    judged = [row for name in certificate if (row := certificate[name]).verdict is not None]
    kept = {row.name for row in worst_first(judged)[:_MOST_CERTIFIED]}
    rows = [_certified_row(row) for row in judged if row.name in kept]
    if hidden := len(judged) - len(kept):
        rows.append((f"and {hidden:,} more", "", "", "", "", "no worse"))
    return rows


def _certified_row(row: Row) -> tuple[str, ...]:
    return one_line(_display.label(row), 60), *_display.figures(row), str(row.verdict)

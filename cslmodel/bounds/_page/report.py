"""The page of `Report.to_html`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cslmodel._display.markup import Markup
from cslmodel._display.page import document, section, terms
from cslmodel._display.versions import versions, versions_text

from . import evidence, verdicts

if TYPE_CHECKING:
    from .._report import Report

_MEANINGS = {
    "holds": ("The limits hold", "Every bound below that has a limit is within it."),
    "violated": ("A limit is violated", "Some bound below is on the wrong side of its limit."),
    "undetermined": ("No verdict", "The bounds below do not decide every limit. This is not a pass."),
}


@dataclass(frozen=True)
class Subject:
    """What a page says of the model behind a report. The layer that knows the model writes it."""

    #: The report, without the figures that would give a row away.
    report: Report
    is_certificate: bool = False
    #: The rows that its figures are from.
    source: str = "the report's rows"
    problem: tuple[Markup, ...] = ()
    coefficients: tuple[Markup, ...] = ()
    identity: tuple[tuple[str, str], ...] = ()

    def __call__(self, _: Report) -> Subject:
        """A pickled report keeps the finished text in place of the function that writes it."""
        return self


def page(subject: Subject) -> str:
    report, found = subject.report, subject.report._evidence
    outcome = (
        verdicts.outcome(report) if subject.is_certificate else (report.verdict, *_MEANINGS[report.verdict])
    )
    identity = [*(evidence.identity(found) if found else ()), *subject.identity]
    return document(
        report.title,
        verdicts.banner(*outcome),
        section("What was tested", subject.problem),
        section("Results", verdicts.rows(report, subject.source)),
        section("Right and wrong decisions", evidence.decisions(found) if found else ()),
        section("Coefficients", subject.coefficients),
        section("Assumptions", verdicts.assumptions(report, is_held_out=subject.is_certificate)),
        section("Identification", [terms([*identity, ("Reported with", versions_text(versions()))])]),
    )

"""A report's verdict, its rows and its assumptions."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from cslmodel._display.markup import Markup, bullets, element
from cslmodel._display.notes import fact_of
from cslmodel._display.page import aside, counted

from .._display import label, number, overhang
from . import evidence, intervals

if TYPE_CHECKING:
    from .._evidence import Breakdown
    from .._report import Report, Row

#: Of the groups of one constraint. The worst are drawn, and the rest are counted.
_MOST_GROUPS = 25


def banner(tone: str, title: str, *paragraphs: str) -> Markup:
    return element(
        "div", element("strong", title), *(element("p", each) for each in paragraphs), class_=f"banner {tone}"
    )


def outcome(certificate: Report) -> tuple[str, str, str]:
    """The tone, the title and the text of a held-out test's banner."""
    judged = [row for name in certificate if (row := certificate[name]).verdict is not None]
    if not judged:
        return (
            "undetermined",
            "No certificate",
            "There is no constraint to test, so this page gives no verdict.",
        )
    tone, chance = certificate.verdict, f"{100 * certificate.delta:.6g}%"
    count = f"{sum(row.verdict == tone for row in judged):,} of {counted(len(judged), 'constraint')}"
    title, text = {
        "holds": (
            "The constraints hold",
            f"The model passed a test of {count} on held-out rows. Under the assumptions below, a model that "
            f"breaks one in the population passes this test at most {chance} of the time.",
        ),
        "violated": (
            "A constraint is violated",
            f"Held-out rows show that the model breaks {count}. Under the assumptions below, a model that "
            f"meets them all in the population gets this verdict at most {chance} of the time.",
        ),
        "undetermined": (
            "Undetermined",
            f"The held-out rows cannot decide {count}, at a {chance} chance of error. This is not a pass.",
        ),
    }[tone]
    if tone == "holds" and any(row.verdict and row.against_attack for row in certificate.rows):
        title += " against the stated attack"
        text += " A stronger attack may break them."
    return tone, title, text


def rows(report: Report, source: str) -> list[Markup]:
    """Draw each row, and list beneath a constraint the statistics that it compares."""
    parts = [
        aside(
            f"These figures are from {source}. The dot is the estimate, the bar spans the bounds on the "
            "population's value, and the shaded side of the limit is allowed."
        )
    ]
    breakdowns = {each.name: each for each in report._evidence.breakdowns} if report._evidence else {}
    for name in sorted(report, key=lambda name: report[name].verdict is None):
        own, ranked = list(report._groups[name].values()), report._ranked(name)
        shown = own if len(own) <= _MOST_GROUPS else ranked[:_MOST_GROUPS]
        axis = intervals.scale(shown)
        parts += [_certified_row(row, axis, breakdowns.get(name)) for row in shown]
        if rest := ranked[_MOST_GROUPS:]:
            tally = ", ".join(
                f"{len(list(same)):,} {verdict}"
                for verdict, same in itertools.groupby(row.verdict for row in rest)
            )
            parts.append(aside(f"The worst groups of {name} are shown. The others: {tally}."))
        if name in breakdowns:
            parts.append(evidence.breakdown(breakdowns[name]))
    return [*parts, bullets(filter(None, map(fact_of, report.notes)))]


def _certified_row(row: Row, axis: tuple[float, float], parts: Breakdown | None) -> Markup:
    estimate, lower, upper = (number(value, row.limit) for value in (row.estimate, row.lower, row.upper))
    bounds = {
        (True, True): f"bounds {lower} to {upper}",
        (True, False): f"lower bound {lower}",
        (False, True): f"upper bound {upper}",
        (False, False): "no bounds",
    }[math.isfinite(row.lower), math.isfinite(row.upper)]
    figures = f"{'No estimate' if math.isnan(row.estimate) else f'Estimate {estimate}'}, {bounds}"
    details = [
        "" if row.method == "none" else f"Method: {row.method}.",
        ""
        if row.count is None
        else f"From {counted(row.count, 'row')}{' in its smallest part' * bool(parts)}.",
        "The figures are for the left side less the right." if parts and parts.is_difference else "",
        fact_of(row.note),
        overhang(row),
        ""
        if not row.rows_needed or f"{row.rows_needed:,}" in row.note
        else f"It needs about {row.rows_needed:,} rows.",
    ]
    badge = element("span", row.verdict, class_="badge") if row.verdict else ""
    return element(
        "div",
        element("div", element("b", label(row)), badge, element("p", figures, class_="figures")),
        intervals.drawing(row, *axis),
        element(
            "small", " ".join(filter(None, details)), *(element("div", each) for each in row.assumptions)
        ),
        class_=f"row {row.verdict or ''}".strip(),
    )


def assumptions(report: Report, *, is_held_out: bool = True) -> list[Markup]:
    voided = (
        "A verdict is void if its held-out rows helped to choose the model, its features or its limits, or if the "
        "population changes."
    )
    return [bullets(report.assumptions), element("p", voided) if is_held_out else Markup()]

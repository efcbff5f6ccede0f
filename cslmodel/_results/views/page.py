"""One self-contained HTML page about a solution, for a reviewer to file."""

from collections.abc import Mapping

import numpy as np

from cslmodel._compiler.trained import Trained
from cslmodel._display.markup import Markup, bullets, element, joined
from cslmodel._display.notes import fact_of
from cslmodel._display.page import aside, document, section, table, terms
from cslmodel._display.versions import versions, versions_text
from cslmodel.bounds import Report
from cslmodel.bounds._page import evidence, intervals, verdicts

from ..redaction import redacted, redacted_certificate
from . import subject, wording

_UNTESTED = (
    "The model was not tested on held-out rows. Every figure below comes from the rows that it was trained on, "
    "and none is a guarantee about new data."
)


def page(
    trained: Trained, certificate: Report | None, *, stored: bool, trained_with: Mapping[str, str]
) -> str:
    """Write a solution's page. `stored` says that the certificate came with it, and was not computed for the page."""
    trained = redacted(trained)
    certificate = None if certificate is None else redacted_certificate(certificate, trained)
    source = f"the rows {'set aside when the model was solved for' if stored else 'given for this page'}"
    found = None if certificate is None else certificate._evidence
    provenance = [*(evidence.identity(found) if found else ()), *_provenance(trained, trained_with)]
    return document(
        "Model report",
        _banner(trained, certificate),
        section("The problem", subject.problem(trained)),
        section(
            "On held-out rows",
            [element("p", "Nothing was tested.")]
            if certificate is None
            else verdicts.rows(certificate, source),
        ),
        section("Right and wrong decisions", evidence.decisions(found) if found else ()),
        section("On the training rows", _training(trained)),
        section("What each constraint costs", _prices(trained)),
        section("Coefficients", subject.coefficient_tables(trained)),
        section("Assumptions", [] if certificate is None else verdicts.assumptions(certificate)),
        section("Identification", [terms(provenance)]),
    )


def _banner(trained: Trained, certificate: Report | None) -> Markup:
    broken = [wording.STATUSES["violated"]] if trained.status == "violated" else []
    if certificate is None:
        return verdicts.banner("violated" if broken else "undetermined", "No certificate", _UNTESTED, *broken)
    return verdicts.banner(*verdicts.outcome(certificate), *broken)


def _training(trained: Trained) -> list[Markup]:
    status = wording.STATUSES[trained.status]
    parts = [
        aside("The model was fitted to these rows, so these figures are no guarantee."),
        element(
            "p",
            "The status is ",
            element("b", trained.status),
            f". {status} The objective is {wording.objective_text(trained)}.",
        ),
    ]
    header = ("Constraint", "Value", "Limit", "In training", "Fewest rows")
    rows = []
    for name, standing in trained.standings.items():
        comparison = trained.statement.constraints[name]
        sense = comparison.sense
        cells = (
            joined([name, element("small", wording.worst_part(comparison, standing))]),
            wording.value_text(standing),
            wording.limit_text(sense, standing).replace(sense, intervals.SIGNS[sense]),
            wording.met_text(sense, standing)
            if standing.met
            else element("span", "violated", class_="badge violated"),
            "" if standing.rows is None else f"{standing.rows:,}",
        )
        rows.append(cells)
    if rows:
        parts.append(table(header, rows))
    return [*parts, bullets(filter(None, map(fact_of, trained.notes)))]


def _prices(trained: Trained) -> list[Markup]:
    if not trained.standings:
        return []
    exactness = (
        "It is a slope on the training rows, so it describes small changes only."
        if trained.status == "optimal"
        else "This solution is not proved optimal, so take each as a rough guide."
    )
    prices = [
        joined(
            [
                element("b", name),
                f": multiplier {wording.figure(wording.total(standing.multiplier))}",
                "" if np.isscalar(standing.multiplier) else " in all",
                f". {wording.multiplier_text(trained, name)}",
            ]
        )
        for name, standing in trained.standings.items()
    ]
    meaning = f"A multiplier is the gain in the objective per unit by which a limit is loosened. {exactness}"
    return [aside(meaning), bullets(prices)]


def _provenance(trained: Trained, trained_with: Mapping[str, str]) -> list[tuple[str, str]]:
    sampled = f" ({', '.join(trained.sampled)} from a sampler)" if trained.sampled else ""
    return [
        ("Model digest", subject.digest(trained)),
        ("Trained on", wording.rows_text(trained.rows) + sampled),
        ("Backend", trained.backend),
        ("Seed", str(trained.seed)),
        ("Trained with", versions_text(trained_with)),
        ("Reported with", versions_text(versions())),
    ]

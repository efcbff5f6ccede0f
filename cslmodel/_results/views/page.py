"""One self-contained HTML page about a solution, for a reviewer to file."""

import datetime
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

import numpy as np

from cslmodel._compiler.trained import Trained
from cslmodel._display.markup import Markup, bullets, element, joined
from cslmodel._display.text import first
from cslmodel._language.models import owners
from cslmodel._language.ops import Encoding
from cslmodel._language.printing.mathml import MathML
from cslmodel._language.printing.notation import Field, Phrase, feature_letter
from cslmodel._language.printing.text import statement_text
from cslmodel.bounds import Report
from cslmodel.bounds._display import label, number
from cslmodel.bounds._report import Row, worst_first

from ..redaction import redacted, redacted_certificate
from ..versions import versions
from . import intervals, wording

#: Of the groups of one constraint. The worst are drawn, and the rest are counted.
_MOST_GROUPS = 25
_MOST_COLUMNS = 100
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(
    trained: Trained, certificate: Report | None, *, stored: bool, trained_with: Mapping[str, str]
) -> str:
    """`stored` says that the certificate came with the solution, and was not computed for this page."""
    trained = redacted(trained)
    certificate = None if certificate is None else redacted_certificate(certificate, trained)
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    today = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")
    body = element(
        "main",
        element("h1", "Model report"),
        element("p", f"Written by cslmodel on {today}", class_="aside"),
        _banner(trained, certificate),
        _section("The problem", _problem(trained)),
        _section("On held-out rows", _held_out(certificate, stored)),
        _section("On the training rows", _training(trained)),
        _section("What each constraint costs", _prices(trained)),
        _section("Assumptions", [] if certificate is None else _assumptions(certificate)),
        _section("How it was made", [_provenance(trained, trained_with)]),
    )
    head = element("head", _HEAD, element("title", "Model report"), element("style", Markup(style)))
    return f"<!doctype html>\n{element('html', head, element('body', body), lang='en')}\n"


def _section(title: str, parts: Sequence[Markup]) -> Markup:
    return element("section", element("h2", title), *parts) if parts else Markup()


def _terms(pairs: Iterable[tuple[str, str]]) -> Markup:
    return element("dl", *(joined([element("dt", term), element("dd", meaning)]) for term, meaning in pairs))


def _banner(trained: Trained, certificate: Report | None) -> Markup:
    judged = [] if certificate is None else [certificate[name] for name in certificate]
    judged = [row for row in judged if row.verdict is not None]
    if certificate is None or not judged:
        tone, title = "undetermined", "No certificate"
        text = (
            "The model was not tested on held-out rows. Every figure below comes from the rows that it was "
            "trained on, and none is a guarantee about new data."
            if certificate is None
            else "There is no constraint to test, so this page gives no verdict."
        )
    else:
        tone, chance = certificate.verdict, f"{100 * certificate.delta:.6g}%"
        count = (
            f"{sum(row.verdict == tone for row in judged):,} of {wording.counted(len(judged), 'constraint')}"
        )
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
    broken = [element("p", wording.STATUSES["violated"])] if trained.status == "violated" else []
    tone = "violated" if broken and certificate is None else tone
    return element("div", element("strong", title), element("p", text), *broken, class_=f"banner {tone}")


def _problem(trained: Trained) -> list[Markup]:
    statement = trained.statement
    roots = statement.written
    mathml = MathML(roots)

    def typeset(field: Field) -> Markup:
        return element("span", Markup(mathml(field)), class_="formula")

    lines = [("maximize" if statement.maximize else "minimize", typeset(statement.objective))]
    for index, (name, each) in enumerate(statement.constraints.items()):
        scope = ", in every row" if each.per_row else ", in every group" if each.excess.keys else ""
        text = f"{{0}} {each.sense} {{1}}" + (" {2} {3}" if each.condition else "")
        where = "\N{EM SPACE}where\N{EN SPACE}"
        formula = typeset(Phrase(text, [each.left, each.right, where, each.condition or []]))
        lines.append(("" if index else "subject to", joined([formula, element("small", name + scope)])))
    if statement.predict:
        lines.append(("predict", typeset(statement.predict)))
    legend: list[str] = [
        joined([Markup(mathml(feature_letter(name))), _features_text(encoding, trained)])
        for encoding, name in mathml.features.items()
    ]
    described = [f"{each.name} is {each.description}" for each in owners(roots)]
    legend += first(described, 20, "and {} more models and variables")
    lines.append(("where", joined(element("div", entry) for entry in legend)))
    as_text = element("details", element("summary", "As text"), element("pre", statement_text(statement)))
    return [_terms(lines), as_text]


def _features_text(encoding: Encoding, trained: Trained) -> str:
    """The columns that were found, since "all but the label" does not tell a reviewer what the model reads."""
    columns = [str(name) for name in trained.memory.encoders[encoding].columns]
    listed = ", ".join(first(columns, _MOST_COLUMNS, "and {} more"))
    manner = ", unscaled" * (not encoding.standardize) + (f", by {encoding.basis}" if encoding.basis else "")
    return f" encodes {wording.counted(len(columns), 'column')}{manner}: {listed}"


def _held_out(certificate: Report | None, stored: bool) -> list[Markup]:
    if certificate is None:
        remedy = "To test the model, pass rows that it has never seen: solution.report(path, holdout)."
        return [element("p", f"Nothing was tested. {remedy}")]
    source = "set aside when the model was solved for" if stored else "given for this page"
    parts = [
        element(
            "p",
            f"These figures are from the rows {source}. The dot is the estimate, the bar spans the bounds on the "
            "population's value, and the shaded side of the limit is allowed.",
            class_="aside",
        )
    ]
    by_name: dict[str, list[Row]] = {}
    for row in sorted(certificate.rows, key=lambda row: row.verdict is None):
        by_name.setdefault(row.name, []).append(row)
    for name, rows in by_name.items():
        ranked = worst_first(rows)
        shown = rows if len(rows) <= _MOST_GROUPS else ranked[:_MOST_GROUPS]
        axis = intervals.scale(shown)
        parts += [_certified_row(row, axis) for row in shown]
        if rest := ranked[_MOST_GROUPS:]:
            tally = ", ".join(
                f"{len(list(same)):,} {verdict}"
                for verdict, same in itertools.groupby(row.verdict for row in rest)
            )
            parts.append(
                element("p", f"The worst groups of {name} are shown. The others: {tally}.", class_="aside")
            )
    return [*parts, bullets(certificate.notes)]


def _certified_row(row: Row, axis: tuple[float, float]) -> Markup:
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
        "" if row.count is None else f"From {wording.counted(row.count, 'row')}.",
        row.note,
        wording.overhang(row),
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


def _training(trained: Trained) -> list[Markup]:
    status = wording.STATUSES[trained.status]
    parts = [
        element(
            "p", "The model was fitted to these rows, so these figures are no guarantee.", class_="aside"
        ),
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
        rows.append(
            element(
                "tr",
                *(element("td", cell, data_label=title) for cell, title in zip(cells, header, strict=True)),
            )
        )
    if rows:
        titles = element("tr", *(element("th", title) for title in header))
        parts.append(element("table", element("thead", titles), element("tbody", *rows)))
    return [*parts, bullets(trained.notes)]


def _prices(trained: Trained) -> list[Markup]:
    if not trained.standings:
        return []
    exactness = (
        "It is a slope on the training rows, so it describes small changes only."
        if trained.status == "optimal"
        else "This solution is not proved optimal, so take each as a rough guide, and Problem.tradeoff as the measure."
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
    return [element("p", meaning, class_="aside"), bullets(prices)]


def _assumptions(certificate: Report) -> list[Markup]:
    voided = (
        "A verdict is void if its held-out rows helped to choose the model, its features or its limits, or if the "
        "population changes."
    )
    return [bullets(certificate.assumptions), element("p", voided)]


def _provenance(trained: Trained, trained_with: Mapping[str, str]) -> Markup:
    def listed(found: Mapping[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in found.items())

    sampled = f" ({', '.join(trained.sampled)} from a sampler)" if trained.sampled else ""
    return _terms(
        [
            ("Trained on", wording.rows_text(trained.rows) + sampled),
            ("Backend", trained.backend),
            ("Seed", str(trained.seed)),
            ("Trained with", listed(trained_with)),
            ("Reported with", listed(versions())),
        ]
    )

"""What a page says of a model: the problem, the coefficients, and a digest."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cslmodel._codecs import Context
from cslmodel._compiler.trained import Trained
from cslmodel._data import ENCODER
from cslmodel._display.markup import Markup, element, joined
from cslmodel._display.page import aside, counted, table, terms
from cslmodel._display.text import first
from cslmodel._errors import ModelingError
from cslmodel._language.constraints import Comparison
from cslmodel._language.models import by_name, owners
from cslmodel._language.nodes import encodings
from cslmodel._language.ops import Encoding
from cslmodel._language.printing.mathml import MathML
from cslmodel._language.printing.notation import Field, Phrase, feature_letter
from cslmodel._language.printing.text import statement_text
from cslmodel._models.parameters import initial
from cslmodel._models.protocol import Fitted
from cslmodel.bounds import Report
from cslmodel.bounds._page.report import Subject

from ..queries import coefficients
from ..redaction import redacted, redacted_certificate

_MOST_COLUMNS = 100
#: The most weights that are listed for one model, the most outputs, and the most models.
_MOST_WEIGHTS, _MOST_OUTPUTS, _MOST_MODELS = 300, 10, 20


@dataclass(frozen=True)
class About:
    """Writes a report's `Subject` when a page is asked for, so that a report that is only read costs nothing."""

    trained: Trained = field(repr=False)
    #: What the report tested in place of the problem's own constraints.
    named: Mapping[str, Comparison] | None = field(default=None, repr=False)
    is_certificate: bool = True
    is_held_out: bool = True

    def __call__(self, report: Report) -> Subject:
        public = tested = redacted(self.trained)
        if self.named is not None:
            tested = replace(public, statement=replace(public.statement, constraints=self.named))
        has_model = bool(owners(tested.statement.all_roots))
        return Subject(
            replace(redacted_certificate(report, tested, is_held_out=self.is_held_out), _subject=None),
            self.is_certificate,
            "held-out rows" if self.is_held_out else "the training rows",
            tuple(problem(tested, is_audit=self.is_certificate and "objective" not in report)),
            tuple(coefficient_tables(public)),
            (("Model digest", digest(tested)),) if has_model else (),
        )


def problem(trained: Trained, *, is_audit: bool = False) -> list[Markup]:
    """Set the statement as mathematics. An audit has no objective."""
    statement = trained.statement
    roots = statement.written
    mathml = MathML(roots)

    def typeset(field: Field) -> Markup:
        return element("span", Markup(mathml(field)), class_="formula")

    lines = [("maximize" if statement.maximize else "minimize", typeset(statement.objective))]
    lines, heading = ([], "limits") if is_audit else (lines, "subject to")
    for index, (name, each) in enumerate(statement.constraints.items()):
        scope = ", in every row" if each.per_row else ", in every group" if each.excess.keys else ""
        text = f"{{0}} {each.sense} {{1}}" + (" {2} {3}" if each.condition else "")
        where = "\N{EM SPACE}where\N{EN SPACE}"
        formula = typeset(Phrase(text, [each.left, each.right, where, each.condition or []]))
        lines.append(("" if index else heading, joined([formula, element("small", name + scope)])))
    if statement.predict:
        lines.append(("predict", typeset(statement.predict)))
    legend: list[str] = [
        joined([Markup(mathml(feature_letter(name))), _features_text(encoding, trained)])
        for encoding, name in mathml.features.items()
    ]
    described = [f"{each.name} is {each.description}" for each in owners(roots)]
    legend += first(described, 20, "and {} more models and variables")
    lines += [("where", joined(element("div", entry) for entry in legend))] if legend else []
    text = statement_text(statement).partition("\n")[2] if is_audit else statement_text(statement)
    as_text = element("details", element("summary", "As text"), element("pre", text))
    return [terms(lines), as_text]


def _features_text(encoding: Encoding, trained: Trained) -> str:
    """The columns that were found, since "all but the label" does not tell a reviewer what the model reads."""
    columns = [str(name) for name in trained.memory.encoders[encoding].columns]
    listed = ", ".join(first(columns, _MOST_COLUMNS, "and {} more"))
    manner = ", unscaled" * (not encoding.standardize) + (f", by {encoding.basis}" if encoding.basis else "")
    return f" encodes {counted(len(columns), 'column')}{manner}: {listed}"


def coefficient_tables(trained: Trained) -> list[Markup]:
    """List each linear model's weights in the columns' own units, and the variables."""
    parts: list[Markup] = []
    variables = []
    for name, owner in by_name(trained.statement.all_roots).items():
        if not isinstance(value := trained.parameters[name], Fitted):
            entries = first([f"{each:.6g}" for each in np.ravel(value)], _MOST_OUTPUTS, "and {} more")
            variables.append((name, ", ".join(entries)))
        elif owner.linear and len(parts) < _MOST_MODELS:
            parts.append(_weights(trained, name))
    meaning = (
        "A score is the intercept plus each coefficient times its input. A number is in its column's own units, and "
        "a level counts 1 in the rows that have it."
    )
    listed = [table(("Variable", "Value"), variables[:_MOST_WEIGHTS], "slim")] if variables else []
    return [aside(meaning), *parts, *listed] if parts else listed


def _weights(trained: Trained, name: str) -> Markup:
    try:
        found = {key: np.ravel(each) for key, each in coefficients(trained, name, "raw").items()}
    except ModelingError:
        return aside(f"The inputs of {name} have no names of their own, so its coefficients are not listed.")
    *weights, intercept = found.items()
    outputs = min(len(intercept[1]), _MOST_OUTPUTS)
    rows = [
        (key, *(f"{x:.6g}" for x in each[:outputs])) for key, each in [intercept, *weights[:_MOST_WEIGHTS]]
    ]
    header = ["Coefficient"] if outputs == 1 else [f"Score {index}" for index in range(outputs)]
    listed = table((f"Input of {name}", *header), rows, "slim" if outputs == 1 else "counts")
    is_whole = len(weights) <= _MOST_WEIGHTS and outputs == len(intercept[1])
    sizes = counted(len(weights), "input"), counted(len(intercept[1]), "score")
    rest = f"The model has {sizes[0]} and {sizes[1]}. The first are listed."
    return listed if is_whole else joined([listed, aside(rest)])


def digest(trained: Trained) -> Markup:
    """Hash all that turns a row into scores: each model's values, and the encoders. Saving changes none of it."""
    roots, found, context = trained.statement.all_roots, hashlib.sha256(), Context()
    encoders = [ENCODER.write(trained.memory.encoders[each], context) for each in encodings(roots)]
    found.update(json.dumps(encoders).encode())
    try:
        for name, owner in sorted(by_name(roots).items()):
            value = trained.parameters[name] if name in trained.parameters else initial(owner, 0, 0)
            for array in value.state() if isinstance(value, Fitted) else [value]:
                found.update(f"{np.shape(array)}".encode() + np.asarray(array, "<f8").tobytes())
    except ModelingError:
        return joined(["Not known, as this page was written without the model's code"])
    for array in context.arrays:
        found.update(np.asarray(array, "<f8").tobytes())
    return joined(
        [
            element("code", found.hexdigest()),
            element("small", "SHA-256 of the fitted values and the encoding"),
        ]
    )

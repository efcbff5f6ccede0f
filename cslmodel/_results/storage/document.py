"""A whole solution to a file and back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from cslmodel._codecs import (
    AS_IT_IS,
    TEXT,
    Context,
    Damage,
    Refusal,
    expect,
    fields,
    listed,
    mapping,
    optional,
    record,
    within,
)
from cslmodel._compiler.trained import Trained
from cslmodel._display.notes import Note, fact_of
from cslmodel._errors import DataError, ModelingError, kind_of, listing, suggestion, warn
from cslmodel._files import PathLike, as_path, replacing
from cslmodel._language import ops
from cslmodel._language.printing.text import describe
from cslmodel._models.protocol import CodeMissing, Fitted
from cslmodel.bounds import Report
from cslmodel.bounds._evidence import EVIDENCE

from ..redaction import redacted, redacted_certificate
from . import archive
from .graph import read_nodes, write_nodes
from .migrations import from_format_1
from .parameters import OWNER, PARAMETERS, completed
from .probes import PROBE, Probe, changed, probed
from .report import REPORT
from .training import STATEMENT, TRAINING, as_trained, training_fields
from .user_code import SavedFunction, restored_function, saved_functions

KIND, FORMAT = "cslmodel solution", 2

_DOCUMENT = fields(
    kind=AS_IT_IS,
    format=AS_IT_IS,
    versions=mapping(TEXT, TEXT),
    certificate=optional(REPORT),
    evidence=EVIDENCE.omitting(None),
    facts=mapping(TEXT, TEXT).omitting({}),
    problem=AS_IT_IS,
    nodes=AS_IT_IS,
    models=listed(OWNER),
    functions=listed(record(SavedFunction, name=TEXT, key=TEXT, use=TEXT)),
    parameters=PARAMETERS,
    training=AS_IT_IS,
    probes=AS_IT_IS,
)


@dataclass(frozen=True)
class Contents:
    trained: Trained
    certificate: Report | None
    versions: Mapping[str, str]
    #: The probes of the file that the solution was loaded from. They stay even if the code was not given.
    probes: tuple[Probe, ...]


def save(contents: Contents, path: PathLike, *, frozen_weights: bool = True) -> None:
    try:
        context = Context()
        document = _write(contents, context, frozen_weights)
        # Reading it back here means that no file is ever written that `load` would refuse.
        _read(document, Context(fetch=context.arrays.__getitem__), {})
        with replacing(path) as file:
            archive.write(file, document, context.arrays)
    except Refusal as refusal:
        raise ModelingError(f"The solution cannot be saved, since its file {refusal}") from None


def load(path: PathLike, modules: Mapping[str, Any] | None) -> Contents:
    if not isinstance(modules, Mapping | None):
        raise ModelingError(
            f"modules is a dict from names to your modules and functions, not {kind_of(modules)}. "
            "Write modules={'model': module}."
        )
    try:
        with archive.opened(as_path(path)) as file:
            return _read(file.document(), Context(fetch=file.array), modules or {})
    except Refusal as refusal:
        remedy = " Copy or save it again." if isinstance(refusal, Damage) else ""
        raise DataError(f"The file {os.fspath(path)!r} {refusal}{remedy}") from None


def _write(contents: Contents, context: Context, frozen_weights: bool) -> dict[str, Any]:
    trained, report, positions = redacted(contents.trained), contents.certificate, context.positions
    parameters = {
        name: value.without_code(name, frozen_weights=frozen_weights) if isinstance(value, Fitted) else value
        for name, value in trained.parameters.items()
    }
    problem = STATEMENT.write(trained.statement, context)
    training = TRAINING.write(training_fields(trained), context)
    probes = listed(PROBE).write(probed(trained, contents.probes), context)
    nodes = write_nodes(context)
    calls = [each for each in positions["nodes"] if isinstance(each.op, ops.Apply)]
    functions = saved_functions(
        calls, [name for name in parameters if isinstance(parameters[name], CodeMissing)]
    )
    certificate = None if report is None else redacted_certificate(report, trained)
    notes = [*trained.notes]
    if certificate is not None:
        notes += [*certificate.notes, *(row.note for row in certificate.rows)]
    parts = {
        "kind": KIND,
        "format": FORMAT,
        "versions": contents.versions,
        "certificate": certificate,
        "evidence": None if report is None else report._evidence,
        "facts": {note: fact_of(note) for note in notes if fact_of(note) != note},
        "problem": problem,
        "nodes": nodes,
        "models": positions["models"],
        "functions": [functions[op] for op in positions["functions"]],
        "parameters": parameters,
        "training": training,
        "probes": probes,
    }
    return _DOCUMENT.write(parts, context)


def _read(document: Any, context: Context, given: Mapping[str, Any]) -> Contents:
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise Refusal(f"is not a saved solution: another program wrote its {archive.DOCUMENT}.")
    expect(type(number := document.get("format")) is int and number >= 1, "it has no format number")
    if document["format"] > FORMAT:
        raise Refusal(
            f"is in format {number!s:.20}, and this release reads up to format {FORMAT}. Upgrade cslmodel."
        )
    parts = _DOCUMENT.read(from_format_1(document) if number == 1 else document, context)
    _check_keys(given, parts["parameters"], parts["functions"])
    parameters = {
        name: value.with_code(given[name]) if isinstance(value, CodeMissing) and name in given else value
        for name, value in parts["parameters"].items()
    }
    context.tables["functions"] = [restored_function(each, given) for each in parts["functions"]]
    context.tables["models"] = models = [
        within("models", completed, each, parameters, given) for each in parts["models"]
    ]
    expect(len({each.name for each in models}) == len(models), "two models have one name")
    within("nodes", read_nodes, parts["nodes"], context)
    statement = within("problem", STATEMENT.read, parts["problem"], context)
    training = within("training", TRAINING.read, parts["training"], context)
    encodings = {each.op.encoding for each in context.tables["nodes"] if isinstance(each.op, ops.Features)}
    expect(encodings <= training["encoders"].keys(), "some features have no encoder")
    trained = within("training", as_trained, statement, parameters, training)
    probes = within("probes", listed(PROBE).read, parts["probes"], context)

    def noted(text: str) -> Note:
        return Note.of(text, parts["facts"].get(text, text))

    if (report := parts["certificate"]) is not None:
        rows = tuple(replace(row, note=noted(row.note)) for row in report.rows)
        report = replace(
            report, rows=rows, notes=tuple(map(noted, report.notes)), _evidence=parts["evidence"]
        )
    contents = Contents(
        replace(trained, notes=tuple(map(noted, trained.notes))), report, parts["versions"], probes
    )
    _check_code(contents)
    return contents


def _check_code(contents: Contents) -> None:
    """Refuse to put a certificate beside other code than was tested."""
    if call := next(changed(contents.probes, contents.trained), None):
        fault = (
            f"The code given for {describe(call, 70)} computes something else than the code that was saved"
        )
        if contents.certificate is not None:
            raise ModelingError(f"{fault}, so the certificate is not for it. Pass the code that was trained.")
        warn(
            f"{fault}, so the training figures are not for it. Pass the code that was trained, or solve again."
        )


def _check_keys(
    given: Mapping[str, Any], parameters: Mapping[str, Any], functions: list[SavedFunction]
) -> None:
    keys = [name for name, value in parameters.items() if isinstance(value, CodeMissing)]
    keys += [each.key for each in functions]
    expect(len(known := set(keys)) == len(keys), "two pieces of code have one key")
    for key in given:
        if key in known:
            continue
        if namesakes := [f"{each.key} for {each.use}" for each in functions if each.name == key]:
            raise ModelingError(
                f"Several functions are named {key!r}, so each has a numbered key: {listing(namesakes, 6)}."
            )
        if key in parameters:
            raise ModelingError(f"{key!r} is rebuilt from the file alone. Leave it out of modules.")
        raise ModelingError(f"The saved solution has no module or function {key!r}. {suggestion(key, keys)}")

"""Expressions as plain text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import ops
from ..nodes import Node, ops_in
from .notation import Field, Phrase, Renderer, feature_names, number_text

if TYPE_CHECKING:
    from ..constraints import Statement

_LONGEST = 1200


class _Text(Renderer[str]):
    def render(self, field: Field) -> str:
        match field:
            case Node():
                return self.rendered[field]
            case Phrase():
                return field.text.format(*map(self.render, field.fields), self=field.atom)
            case str():
                return field
            case int() | float():
                return number_text(field)
        return ", ".join(map(self.render, field))

    def shortened(self, node: Node, rendered: str) -> str:
        return _shorten(rendered, _LONGEST)


def describe(root: Node, longest: int = 200) -> str:
    """Write the expression, short enough for a message."""
    return _shorten(texts([root])[0], longest)


def encoding_text(encoding: ops.Encoding) -> str:
    chosen = "all columns" if encoding.columns is None else ", ".join(map(str, encoding.columns))
    left_out = f" but {', '.join(map(str, encoding.exclude))}" if encoding.exclude else ""
    manner = " without scaling" * (not encoding.standardize) + (
        f" by {encoding.basis}" if encoding.basis else ""
    )
    return _shorten(f"{chosen}{left_out}, encoded{manner}", 300)


def texts(roots: Sequence[Node]) -> list[str]:
    return list(map(_Text(roots).render, roots))


def _shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2 - 3]} ... {text[3 - longest // 2 :]}"


def statement_text(statement: "Statement") -> str:
    """Write the whole problem as it would be written on a board."""
    roots = statement.written
    text = dict(zip(roots, texts(roots), strict=True))
    lines = [("maximize" if statement.maximize else "minimize", text[statement.objective])]
    for index, (name, each) in enumerate(statement.constraints.items()):
        lines.append(("" if index else "subject to", f"{each.text(text)}    ({name})"))
    if statement.predict:
        lines.append(("predict", text[statement.predict]))
    legend = [f"{name} is {encoding_text(encoding)}" for encoding, name in feature_names(roots).items()]
    models = {op.model: None for op in ops_in(roots, ops.OfModel)}
    legend += [f"{model.name} is {model!r}" for model in models]
    lines += [("" if index else "where", entry) for index, entry in enumerate(legend)]
    return "\n".join(f"{head:<12}{body}" for head, body in lines)

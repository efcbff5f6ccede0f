"""Expressions as LaTeX."""

import re

from ..constraints import Statement
from .mathematics import SYMBOLS, Formula, Mathematics
from .notation import Field, Phrase

_LAYOUTS = {
    "_": "{{{0}}}_{{{1}}}",
    "^": "{{{0}}}^{{{1}}}",
    r"\under": r"\underset{{{1}}}{{{0}}}",
    r"\frac": r"\frac{{{0}}}{{{1}}}",
    r"\sqrt": r"\sqrt{{{0}}}",
}


class _Latex(Mathematics):
    longest = 1400

    def __call__(self, field: Field) -> str:
        return " ".join(self.render(field))

    def name(self, text: str) -> str:
        return text if re.fullmatch("[A-Za-z]", text) else escaped(text)

    def digits(self, text: str) -> str:
        return text

    def symbol(self, token: str, *, infix: bool) -> Formula:
        return [SYMBOLS[token][0] if token in SYMBOLS else token]

    def layout(self, kind: str, *parts: Formula) -> Formula:
        return [_LAYOUTS[kind].format(*map(" ".join, parts))]


def escaped(text: object) -> str:
    """Set a user's name or level as text inside mathematics."""
    # MathJax knows no text commands for these marks, so they are set as mathematical symbols.
    symbols = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": "{<}", ">": "{>}"}
    parts = re.split(r"([#$%&_{}\\^~<>])", " ".join(str(text).splitlines()))
    return "".join(
        symbols.get(part, rf"\{part}") if index % 2 else rf"\text{{{part}}}"
        for index, part in enumerate(parts)
        if part
    )


def latex_lines(statement: Statement) -> list[tuple[str, str, str]]:
    """List the heading, the mathematics and the name of the objective and of each constraint."""
    set_in = _Latex(statement.written)
    lines = [("maximize" if statement.maximize else "minimize", set_in(statement.objective), "")]
    for index, (name, each) in enumerate(statement.constraints.items()):
        line = set_in(Phrase(f"{{0}} {each.sense} {{1}}", [each.left, each.right]))
        if each.per_row:
            line += r" \quad \text{in every row}" + (
                rf"\text{{ with }} {set_in(each.condition)}" if each.condition else ""
            )
        lines.append(("" if index else "subject to", line, name))
    return lines


def statement_latex(statement: Statement) -> str:
    rows = [
        rf"\text{{{head}}} & {body} & {f'({escaped(name)})' if name else ''}"
        for head, body, name in latex_lines(statement)
    ]
    return "\\begin{array}{lll}\n" + " \\\\\n".join(rows) + "\n\\end{array}"

"""Expressions as MathML, which browsers set without scripts or downloads, and in which names stay text."""

import itertools

from cslmodel._display.markup import element

from .mathematics import SYMBOLS, Formula, Mathematics
from .notation import Field

_TAGS = {"_": "msub", "^": "msup", r"\under": "munder", r"\frac": "mfrac", r"\sqrt": "msqrt"}
#: The piece that marks where a line may end.
_BREAK = ""


class MathML(Mathematics):
    longest = 12_000

    def __call__(self, field: Field) -> str:
        """Give safe HTML in several `math` elements, since a browser never breaks a line inside one."""
        runs = ("".join(run) for is_piece, run in itertools.groupby(self.render(field), bool) if is_piece)
        return "".join(f'<math displaystyle="true">{run}</math>' for run in runs)

    def name(self, text: str) -> str:
        return element("mi" if len(text) == 1 else "mtext", text)

    def digits(self, text: str) -> str:
        return element("mn", text)

    def symbol(self, token: str, *, infix: bool) -> Formula:
        text = SYMBOLS[token][1] if token in SYMBOLS else token
        if infix:
            return [element("mo", text, lspace="0em" if text == "," else "0.25em", rspace="0.25em"), _BREAK]
        if token.startswith("\\"):
            return [element("mi" if text.isalpha() else "mtext", text)]
        return [element("mo", text, stretchy="false", lspace=0, rspace=0)]

    def layout(self, kind: str, *parts: Formula) -> Formula:
        # A script goes on the last piece alone, so that the rest can still be broken.
        before = parts[0][:-1] if kind in ("_", "^") else []
        rows = "".join(f"<mrow>{''.join(part)}</mrow>" for part in (parts[0][len(before) :], *parts[1:]))
        return [*before, f"<{_TAGS[kind]}>{rows}</{_TAGS[kind]}>"]

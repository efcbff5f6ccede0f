r"""What LaTeX and MathML share: the reading of a formula's template.

A template holds fields, words and the symbols below. `_`, `^` and `\under` attach the next item to all that comes
before, `\frac` takes the next two items, and `\sqrt` the next one.
"""

import re
import string
from collections.abc import Iterator
from typing import ClassVar

from cslmodel import _atoms as atoms

from ..nodes import Node, number
from .notation import POWER, PRODUCT, SIGN, Field, Phrase, Renderer, number_text

#: A flat list of pieces, so that a long formula can be broken into lines.
Formula = list[str]

#: Each symbol in LaTeX and in Unicode. Any other stands for itself.
SYMBOLS = {
    "<=": (r"\leq", "\N{LESS-THAN OR EQUAL TO}"),
    ">=": (r"\geq", "\N{GREATER-THAN OR EQUAL TO}"),
    "==": ("=", "="),
    "!=": (r"\neq", "\N{NOT EQUAL TO}"),
    "-": ("-", "\N{MINUS SIGN}"),
    "*": (r"\cdot", "\N{DOT OPERATOR}"),
    "@": (r"\cdot", "\N{DOT OPERATOR}"),
    "&": (r"\wedge", "\N{LOGICAL AND}"),
    "|": (r"\vee", "\N{LOGICAL OR}"),
    "~": (r"\neg", "\N{NOT SIGN}"),
    "in": (r"\in", "\N{ELEMENT OF}"),
    "given": (r"\mid", "\N{DIVIDES}"),
    "(": (r"\left(", "("),
    ")": (r"\right)", ")"),
    "[": (r"\left[", "["),
    "]": (r"\right]", "]"),
    "{": (r"\left\{", "{"),
    "}": (r"\right\}", "}"),
    r"\vert": (r"\vert", "\N{DIVIDES}"),
    r"\Vert": (r"\Vert", "\N{DOUBLE VERTICAL LINE}"),
    r"\E": (r"\mathbb{E}", "\N{MATHEMATICAL DOUBLE-STRUCK CAPITAL E}"),
    r"\P": (r"\mathbb{P}", "\N{DOUBLE-STRUCK CAPITAL P}"),
    r"\cdots": (r"\cdots", "\N{MIDLINE HORIZONTAL ELLIPSIS}"),
    r"\delta": (r"\delta", "\N{GREEK SMALL LETTER DELTA}"),
    r"\infty": (r"\infty", "\N{INFINITY}"),
    r"\sigma": (r"\sigma", "\N{GREEK SMALL LETTER SIGMA}"),
    r"\varepsilon": (r"\varepsilon", "\N{GREEK SMALL LETTER EPSILON}"),
}
_TOKEN = re.compile(r"[\d.]+|\\?\w+|[<>=!:]=|\S")
_SCRIPTS, _OPERANDS = ("_", "^", r"\under"), {r"\frac": 2, r"\sqrt": 1}


class Mathematics(Renderer[Formula]):
    #: Past this many characters a part is shown as dots.
    longest: ClassVar[int]

    def name(self, text: str) -> str:
        raise NotImplementedError

    def digits(self, text: str) -> str:
        raise NotImplementedError

    def symbol(self, token: str, *, infix: bool) -> Formula:
        raise NotImplementedError

    def layout(self, kind: str, *parts: Formula) -> Formula:
        """A base and its script, a fraction or a root."""
        raise NotImplementedError

    def phrase(self, node: Node) -> Phrase:
        # Division by a number stays on the line, where it can be broken.
        if isinstance(node.op, atoms.Divide) and number(node.args[1]) is None:
            return Phrase(r"\frac {0} {1}", node.args, precedence=POWER)
        if node.op == atoms.Power(0.5):
            return Phrase(r"\sqrt {0}", node.args, precedence=POWER)
        if (value := number(node)) is not None and "e" in number_text(value):
            return Phrase("{0}", [value], precedence=PRODUCT)
        return super().phrase(node)

    def operand(self, atom: atoms.Atom, position: int, node: Node) -> Field:
        follows_sign = position and atom.precedence <= PRODUCT and atom.name != "compare"
        if follows_sign and self.phrases[node].precedence == SIGN and not node.event:
            return Phrase("({0})", [node])
        return super().operand(atom, position, node)

    def render(self, field: Field) -> Formula:
        match field:
            case Node():
                return self.rendered[field]
            case Phrase():
                return self._read(field)
            case str():
                return [self.name(field)]
            case int() | float():
                return self._number(field)
        comma = self.symbol(",", infix=True)
        return [piece for each in field for piece in (*comma, *self.render(each))][len(comma) :]

    def shortened(self, node: Node, rendered: Formula) -> Formula:
        if sum(map(len, rendered)) <= self.longest:
            return rendered
        dots = self.symbol(r"\cdots", infix=False)
        if not isinstance(node.op, atoms.Add | atoms.Subtract):
            return dots
        first = self.rendered[node.args[0]]
        return first if first[-1:] == dots else [*first, *self.symbol("+", infix=True), *dots]

    def _number(self, value: float) -> Formula:
        digits, _, exponent = number_text(abs(value)).partition("e")
        text = f"{digits} * {{0}}".removeprefix("1 * ") if exponent else digits.replace("inf", r"\infty")
        return self._read(Phrase("-" * (value < 0) + text, [Phrase("10 ^{0}", [int(exponent or 0)])]))

    def _read(self, phrase: Phrase) -> Formula:
        formula: Formula = []
        items = self._items(phrase)
        for item in items:
            if isinstance(item, list):
                formula += item
            elif item in _SCRIPTS:
                formula = self.layout(item, formula, list(next(items)))
            elif item in _OPERANDS:
                formula += self.layout(item, *(list(next(items)) for _ in range(_OPERANDS[item])))
            else:
                formula += self.symbol(item, infix=bool(formula) and item[0] not in "\\()[]{}")
        return formula

    def _items(self, phrase: Phrase) -> Iterator[str | Formula]:
        """Yield a template's symbols as they are written, and all else as it is set."""
        for literal, field, style, _ in string.Formatter().parse(phrase.formula or phrase.text):
            is_setting = field and not field.isdigit()
            setting = f"{{{field}:{style}}}".format(self=phrase.atom) if is_setting else ""
            for token in _TOKEN.findall(literal):
                if token in SYMBOLS or not token[0].isalnum():
                    yield token
                else:
                    yield [self.digits(token) if token[0].isdigit() else self.name(token)]
            if re.fullmatch(r"-?(inf|[\d.]+(e[-+]\d+)?)", setting):
                yield self._number(float(setting))
            elif setting:
                yield setting if re.fullmatch("[<>=]=?", setting) else [self.name(setting)]
            elif field and not is_setting:
                yield self.render(phrase.fields[int(field)])

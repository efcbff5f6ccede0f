"""Expressions as MathML, which browsers set without scripts or downloads, and in which names stay text."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence

from cslmodel import _atoms as atoms
from cslmodel._display.markup import Markup, element
from cslmodel._language import ops
from cslmodel._language.nodes import Node, mean_parts, walk
from cslmodel._language.printing.text import feature_names, needs_brackets, number_text, texts

#: A formula is a flat list of elements, so that a long one can be broken into lines.
Formula = list[Markup]

_LONGEST = 12_000
_BREAK = Markup()
_SYMBOLS = {
    "<=": "\N{LESS-THAN OR EQUAL TO}",
    ">=": "\N{GREATER-THAN OR EQUAL TO}",
    "==": "=",
    "!=": "\N{NOT EQUAL TO}",
    "-": "\N{MINUS SIGN}",
    "*": "\N{DOT OPERATOR}",
    "@": "\N{DOT OPERATOR}",
    "&": "\N{LOGICAL AND}",
    "|": "\N{LOGICAL OR}",
    "~": "\N{NOT SIGN}",
    "in": "\N{ELEMENT OF}",
    "given": "\N{DIVIDES}",
    "where": "\N{EM SPACE}where",
}
_FUNCTIONS = {
    "sigmoid": "\N{GREEK SMALL LETTER SIGMA}",
    "maximum": "max",
    "minimum": "min",
    "kl_logits": "KL",
}
_DELTA, _BARS = "\N{GREEK SMALL LETTER DELTA}", "\N{DOUBLE VERTICAL LINE}"


class Typesetter:
    """Sets the nodes of one problem, with the same letters for its features throughout."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.features = feature_names(roots)
        self._texts = dict(zip(roots, texts(roots), strict=True))
        self._formulas: dict[Node, Formula] = {}
        for each in walk(roots):
            if all(arg in self._formulas for arg in each.args):
                formula = _formula(each, [self._formulas[arg] for arg in each.args], self.features)
                if sum(map(len, formula)) <= _LONGEST:
                    self._formulas[each] = formula

    def __call__(self, *parts: Node | str) -> Markup:
        """Roots with relations between them. A root too long to read as mathematics is given as short text."""
        shown: list[Markup] = []
        for part in parts:
            if isinstance(part, Node) and part not in self._formulas:
                shown.append(element("code", self._texts[part]))
            else:
                shown += _pieces(self._formulas[part] if isinstance(part, Node) else _infix(part))
        return element("span", *shown, class_="formula")


def _pieces(formula: Formula) -> Iterable[Markup]:
    """A browser never breaks a line inside one `math` element."""
    piece: Formula = []
    for each in (*formula, _BREAK):
        if each:
            piece.append(each)
        elif piece:
            yield element("math", *piece, displaystyle="true")
            piece = []


def _infix(symbol: str) -> Formula:
    return [element("mo", _SYMBOLS.get(symbol, symbol), lspace="0.25em", rspace="0.25em"), _BREAK]


def _mark(symbol: str) -> Markup:
    return element("mo", _SYMBOLS.get(symbol, symbol), stretchy="false", lspace="0", rspace="0")


def _word(text: object) -> Markup:
    return element("mtext", str(text))


def _row(formula: Formula) -> Markup:
    return element("mrow", *formula)


def _fenced(left: str, formula: Formula, right: str) -> Formula:
    return [_mark(left), *formula, _mark(right)]


def _listed(formulas: Iterable[Formula]) -> Formula:
    comma = [element("mo", ",", lspace="0", rspace="0.25em"), _BREAK]
    return [part for formula in formulas for part in (*comma, *formula)][2:]


def _applied(function: Markup, args: Iterable[Formula]) -> Formula:
    return [function, *_fenced("(", _listed(args), ")")]


def _scripted(tag: str, base: Formula, *scripts: Formula) -> Formula:
    """The script goes on the last element alone, so that the rest can still be broken."""
    return [*base[:-1], element(tag, base[-1], *map(_row, scripts))]


def _number(value: float) -> Formula:
    digits, _, exponent = number_text(abs(value)).replace("inf", "\N{INFINITY}").partition("e")
    formula = [*([_mark("-")] if value < 0 else []), element("mn", digits)]
    if not exponent:
        return formula
    power = _scripted("msup", [element("mn", "10")], _number(int(exponent)))
    return [*formula[:-1], *power] if digits == "1" else [*formula, _infix("*")[0], *power]


def _level(level: ops.Level) -> Formula:
    if isinstance(level, str):
        return [_word(f"\N{LEFT DOUBLE QUOTATION MARK}{level}\N{RIGHT DOUBLE QUOTATION MARK}")]
    return _number(level) if isinstance(level, float) else [_word(level)]


def _norm(formula: Formula, *orders: float) -> Formula:
    bars = [_mark(_BARS), *formula, element("mtext", _BARS)]
    return _scripted("msub" if len(orders) == 1 else "msubsup", bars, *map(_number, orders))


def _is_fraction(of: Node) -> bool:
    """Division by a number stays on the line, where it can be broken."""
    return isinstance(of.op, atoms.Divide) and not isinstance(of.args[1].op, ops.Constant)


def _precedence(of: Node) -> int:
    if isinstance(of.op, atoms.Not) and isinstance(of.args[0].op, ops.IsIn):
        return 1
    if isinstance(of.op, atoms.Atom):
        return 8 if _is_fraction(of) else of.op.precedence
    if isinstance(of.op, ops.Constant) and not of.op.shape:
        return 7 if of.op.array < 0 else 6 if "e" in number_text(float(of.op.array)) else 9
    return 1 if isinstance(of.op, ops.IsIn) else 5 if isinstance(of.op, ops.Perturbed) else 9


def _formula(of: Node, args: Sequence[Formula], features: Mapping[ops.Encoding, str]) -> Formula:
    match op := of.op:
        case atoms.Atom():
            return _atom(of, op, args)
        case ops.Constant(shape=()):
            return _number(float(op.array))
        case ops.Constant(shape=shape) if len(shape) == 1 and shape[0] <= 6:
            return _fenced("[", _listed(map(_number, op.array)), "]")
        case ops.Constant(shape=shape):
            return _scripted(
                "msub", [_word("constant")], [_word(" \N{MULTIPLICATION SIGN} ".join(map(str, shape)))]
            )
        case ops.Text(text):
            return _level(text)
        case ops.Column(name=name):
            return [_word(name if isinstance(name, str) else f"column {name}")]
        case ops.Assigned():
            return _fenced("(", args[0], ")") if of.args[0].args else args[0]
        case ops.Features(encoding=encoding, assigned=assigned):
            changes = [
                [_word(name), *_infix(":="), *value] for name, value in zip(assigned, args, strict=True)
            ]
            return [
                feature_letter(features[encoding]),
                *(_fenced("[", _listed(changes), "]") if changes else []),
            ]
        case ops.Noise():
            return [element("mi", "\N{GREEK SMALL LETTER EPSILON}")]
        case ops.IsIn(values=(value,)):
            return [*args[0], *_infix("=="), *_level(value)]
        case ops.IsIn(values):
            return [*args[0], *_infix("in"), *_fenced("{", _listed(map(_level, values)), "}")]
        case ops.Parameter(variable):
            return [element("mi", variable.name)]
        case ops.Weights(model) | ops.Intercept(model):
            return _scripted(
                "msub", [element("mi", "w" if isinstance(op, ops.Weights) else "b")], [_word(model.name)]
            )
        case ops.Call(model):
            return _applied(_word(model.name), args)
        case ops.Apply(name=name):
            return _applied(_word(name), args)
        case ops.Mean():
            return _mean(of, args)
        case ops.Perturbed():
            return [*args[0], *_infix("+"), element("mi", _DELTA)]
        case ops.WorstCase(radius, norm):
            ball = [*_norm([element("mi", _DELTA)], norm), _mark("<="), *_number(radius)]
            return _applied(element("munder", _word("max"), _row(ball)), args[:1])
        case ops.Sup(over):
            return _applied(element("munder", _word("sup"), _word(", ".join(over))), args)
    return _applied(_word(type(op).__name__.lower()), args)


def feature_letter(name: str) -> Markup:
    """x, or x with its number below."""
    letter = element("mi", "x")
    return element("msub", letter, element("mn", name[1:])) if name[1:] else letter


def _mean(of: Node, args: Sequence[Formula]) -> Formula:
    value, _, _ = mean_parts(of)
    letter = "\N{DOUBLE-STRUCK CAPITAL P}" if value.event else "\N{MATHEMATICAL DOUBLE-STRUCK CAPITAL E}"
    sign = [element("mi", letter)]
    if value.distribution != "data":
        sign = _scripted("msub", sign, [_word(value.distribution)])
    return [
        *sign,
        *_fenced("[", [*args[0], *([*_infix("given"), *_listed(args[1:])] if args[1:] else [])], "]"),
    ]


def _atom(of: Node, op: atoms.Atom, plain: Sequence[Formula]) -> Formula:
    args = [
        _fenced("(", formula, ")") if needs_brackets(op, position, _precedence(arg)) else formula
        for position, (arg, formula) in enumerate(zip(of.args, plain, strict=True))
    ]
    match op:
        case atoms.Divide() if _is_fraction(of):
            return [element("mfrac", *map(_row, plain))]
        case atoms.Power(exponent):
            return _scripted("msup", args[0], _number(exponent))
        case atoms.Index():
            return _scripted("msub", args[0], [_word(op.written)])
        case atoms.Norm(p):
            return _norm(args[0], p)
        case atoms.SumSquares():
            return _norm(args[0], 2, 2)
        case atoms.Abs():
            return _fenced("\N{DIVIDES}", args[0], "\N{DIVIDES}")
        case atoms.Not() if isinstance(inner := of.args[0].op, ops.IsIn) and len(inner.values) == 1:
            column, level = plain[0][: -len(_level(inner.values[0])) - 2], _level(inner.values[0])
            return [*column, *_infix("!="), *level]
        case atoms.Negate() | atoms.Not():
            return [_mark("-" if isinstance(op, atoms.Negate) else "~"), *args[0]]
    if op.text is None:
        return _applied(_word(_FUNCTIONS.get(op.name, op.name)), args)
    return _from_template(op, op.text, args)


def _from_template(op: atoms.Atom, template: str, args: Sequence[Formula]) -> Formula:
    """Any other atom is set as it prints, so a new one needs nothing here."""
    formula: Formula = []
    for literal, field, style, _ in string.Formatter().parse(template):
        setting = f"{{{field}:{style}}}".format(self=op) if field and not field.isdigit() else ""
        for token in re.findall(r"[(),]|[^\s(),]+", f"{literal} {setting}"):
            if token == ",":
                formula += _listed([[], []])
            elif token in "()":
                formula.append(_mark(token))
            else:
                formula += [_word(token)] if re.search(r"\w", token) else _infix(token)
        formula += args[int(field)] if field and field.isdigit() else []
    return formula

"""Expressions as LaTeX. SymPy sets the arithmetic, and is told to leave it as written."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter

from cslmodel import _atoms as atoms

from .. import ops
from ..constraints import Statement
from ..nodes import Node, mean_parts, walk
from .text import feature_names, needs_brackets, number_text

_RELATIONS = {"<": "<", ">": ">", "<=": r"\leq", ">=": r"\geq", "==": "="}
#: Past this many characters a part is shown as dots, which also keeps a deeply shared graph small.
_LONGEST = 3000
_MOST_TERMS = 12


def escaped(text: object) -> str:
    """A user's name or level as text inside mathematics."""
    # MathJax knows no text commands for these marks, so they are set as mathematical symbols.
    symbols = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": "{<}", ">": "{>}"}
    parts = re.split(r"([#$%&_{}\\^~<>])", " ".join(str(text).splitlines()))
    return "".join(
        symbols.get(part, rf"\{part}") if index % 2 else rf"\text{{{part}}}"
        for index, part in enumerate(parts)
        if part
    )


def latex_lines(statement: Statement) -> list[tuple[str, str, str]]:
    """For the objective and each constraint: its heading, its mathematics, and its name."""
    sides = [
        side
        for each in statement.constraints.values()
        for side in (each.left, each.right, each.condition)
        if side
    ]
    set_in = _Setter([statement.objective, *sides])
    lines = [("maximize" if statement.maximize else "minimize", set_in(statement.objective), "")]
    for index, (name, each) in enumerate(statement.constraints.items()):
        line = f"{set_in(each.left)} {_RELATIONS[each.sense]} {set_in(each.right)}"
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


def _number(value: float) -> str:
    digits, _, exponent = number_text(value).replace("inf", r"\infty").partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}".removeprefix(r"1 \cdot ") if exponent else digits


def _level(level: ops.Level) -> str:
    return escaped(level) if isinstance(level, str | bool) else _number(level)


def _is_sum(of: Node) -> bool:
    return isinstance(of.op, atoms.Add | atoms.Subtract)


def _terms(of: Node) -> list[tuple[bool, Node]]:
    """The chain a + b - c + ... as (subtracted, term), without recursion."""
    terms = []
    while _is_sum(of):
        terms.append((isinstance(of.op, atoms.Subtract), of.args[1]))
        of = of.args[0]
    return [(False, of), *reversed(terms)]


def _shown(of: Node) -> Sequence[Node]:
    return [term for _, term in _terms(of)[:_MOST_TERMS]] if _is_sum(of) else of.args


class _Setter:
    def __init__(self, roots: Sequence[Node]) -> None:
        self.features = feature_names(roots)
        self.latex: dict[Node, str] = {}
        for each in walk(roots, _shown):
            text = self._arithmetic(each) or self._other(each, [self.latex[arg] for arg in each.args])
            self.latex[each] = text if len(text) <= _LONGEST else r"\cdots"

    def __call__(self, of: Node) -> str:
        return self.latex[of]

    def _operand(self, of: Node, names: dict[Any, str], *, bracket: bool = False) -> Any:
        """An opaque symbol, so that SymPy neither reorders nor simplifies."""
        text = self.latex[of]
        if of.event and not isinstance(of.op, atoms.AsEvent):
            text = rf"\mathbf{{1}}\left[{text}\right]"
        elif bracket or text.startswith("-"):
            text = rf"\left({text}\right)"
        names[symbol := sympy.Dummy()] = text
        return symbol

    def _arithmetic(self, of: Node) -> str | None:
        op, names = of.op, dict[Any, str]()

        def operand(position: int) -> Any:
            assert isinstance(op, atoms.Atom)
            return self._operand(
                of.args[position], names, bracket=needs_brackets(op, position, _precedence(of.args[position]))
            )

        if _is_sum(of):
            terms = _terms(of)
            signed = [
                (minus, self._operand(term, names, bracket=_is_sum(term)))
                for minus, term in terms[:_MOST_TERMS]
            ]
            parts = [-symbol if minus else symbol for minus, symbol in signed]
            if len(terms) > _MOST_TERMS:
                names[dots := sympy.Dummy()] = r"\cdots"
                parts.append(dots)
            built = sympy.Add(*parts, evaluate=False)
        elif isinstance(op, atoms.Negate):
            built = -operand(0)
        elif type(op) is atoms.Multiply:
            built = sympy.Mul(operand(0), operand(1), evaluate=False)
        elif isinstance(op, atoms.Divide):
            built = self._operand(of.args[0], names) / self._operand(of.args[1], names)
        elif op == atoms.Power(0.5):
            built = sympy.sqrt(self._operand(of.args[0], names))
        elif isinstance(op, atoms.Power):
            names[exponent := sympy.Dummy()] = _number(op.exponent)
            built = sympy.Pow(operand(0), exponent, evaluate=False)
        else:
            return None
        return _Printer(names).doprint(built)

    def _other(self, of: Node, args: Sequence[str]) -> str:
        match op := of.op:
            case atoms.Atom():
                return self._atom(of, op)
            case ops.Constant(shape=shape):
                size = r" \times ".join(map(str, shape))
                return f"c_{{{size}}}" if shape else _number(float(op.array))
            case ops.Text(text):
                return escaped(text)
            case ops.Column(name=name):
                return escaped(name if isinstance(name, str) else f"column {name}")
            case ops.Features(encoding=encoding, assigned=assigned):
                changes = ", ".join(
                    f"{escaped(name)} := {value}" for name, value in zip(assigned, args, strict=True)
                )
                number = self.features[encoding][1:]
                return (f"x_{{{number}}}" if number else "x") + (
                    rf"\left[{changes}\right]" if changes else ""
                )
            case ops.Noise():
                return r"\varepsilon"
            case ops.IsIn(values):
                listed = ", ".join(map(_level, values))
                return (
                    f"{args[0]} = {listed}"
                    if len(values) == 1
                    else rf"{args[0]} \in \left\{{{listed}\right\}}"
                )
            case ops.Parameter(variable):
                return variable.name if re.fullmatch("[A-Za-z]", variable.name) else escaped(variable.name)
            case ops.Weights(model) | ops.Intercept(model):
                return f"{'w' if isinstance(op, ops.Weights) else 'b'}_{{{escaped(model.name)}}}"
            case ops.Call(model):
                return _applied(escaped(model.name), args)
            case ops.Apply(name=name):
                return _applied(escaped(name), args)
            case ops.Mean():
                return self._mean(of)
            case ops.Perturbed():
                return rf"{args[0]} + \delta"
            case ops.WorstCase(radius, norm):
                ball = rf"\Vert\delta\Vert_{{{_number(norm)}}} \leq {_number(radius)}"
                return _applied(rf"\max_{{{ball}}}", args[:1])
            case ops.Sup(over):
                return _applied(rf"\sup_{{{', '.join(map(escaped, over))}}}", args)
            case ops.Assigned():
                return rf"\left({args[0]}\right)" if of.args[0].args else args[0]
        return _applied(escaped(type(op).__name__.lower()), args)

    def _atom(self, of: Node, op: atoms.Atom) -> str:
        args = [
            rf"\left({self.latex[arg]}\right)"
            if needs_brackets(op, position, _precedence(arg))
            else self.latex[arg]
            for position, arg in enumerate(of.args)
        ]
        if isinstance(op, atoms.Compare):
            return f"{args[0]} {_RELATIONS[op.relation]} {args[1]}"
        if op.latex is None:
            return _applied(escaped(op.name.replace("_", " ")), args)
        return op.latex.format(*args, self=op).replace("{inf}", r"{\infty}")

    def _mean(self, of: Node) -> str:
        value, condition, keys = mean_parts(of)
        given = [self.latex[each] for each in (*([condition] if condition else []), *keys)]
        where = "" if value.distribution == "data" else f"_{{{escaped(value.distribution)}}}"
        inside = self.latex[value] + (rf" \mid {', '.join(given)}" if given else "")
        return rf"\mathbb{{{'P' if value.event else 'E'}}}{where}\left[{inside}\right]"


def _applied(function: str, args: Sequence[str]) -> str:
    return rf"{function}\left({', '.join(args)}\right)"


def _precedence(of: Node) -> int:
    if isinstance(of.op, atoms.Atom):
        return of.op.precedence
    return 1 if isinstance(of.op, ops.IsIn) else 5 if isinstance(of.op, ops.Perturbed) else 9


class _Printer(LatexPrinter):  # type: ignore[misc]
    def __init__(self, names: Mapping[Any, str]) -> None:
        super().__init__({"order": "none", "mul_symbol": "dot", "parenthesize_super": False})
        self.names = names

    def _print_Dummy(self, symbol: Any) -> str:
        return f"{{{self.names[symbol]}}}"

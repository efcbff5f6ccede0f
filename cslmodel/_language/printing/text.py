"""Expressions as plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cslmodel._atoms import Atom, Compare, Index, Not, SameTop, Top, Xor

from .. import ops
from ..nodes import Node, find, mean_parts, walk

if TYPE_CHECKING:
    from ..constraints import Statement

_TIGHTEST = 9
#: The longest text of one node. A cap also keeps printing linear in the size of the graph.
_LONGEST = 1200

Printed = tuple[str, int]  # text, and the precedence of its outermost operator


def describe(root: Node, longest: int = 200) -> str:
    """The expression, short enough for a message."""
    return _shorten(texts([root])[0], longest)


def constraint_text(left: Node, sense: str, right: Node, condition: Node | None = None) -> str:
    a, b, *given = texts([left, right, *([condition] if condition else [])])
    return joined(a, sense, b, left.distribution is not None or right.distribution is not None, *given)


def joined(left: str, sense: str, right: str, per_row: bool, condition: str | None = None) -> str:
    where = f" given {condition}" if condition else ""
    return f"always({left} {sense} {right}){where}" if per_row else f"{left} {sense} {right}"


def feature_names(roots: Sequence[Node]) -> dict[ops.Encoding, str]:
    """x, x2, x3, ... for the distinct sets of features."""
    found = dict.fromkeys(
        each.op.encoding for each in find(roots, ops.Features) if isinstance(each.op, ops.Features)
    )
    return {encoding: f"x{index + 1}" if index else "x" for index, encoding in enumerate(found)}


def encoding_text(encoding: ops.Encoding) -> str:
    chosen = "all columns" if encoding.columns is None else ", ".join(map(str, encoding.columns))
    left_out = f" but {', '.join(map(str, encoding.exclude))}" if encoding.exclude else ""
    return _shorten(f"{chosen}{left_out}, encoded{'' if encoding.standardize else ' without scaling'}", 300)


def number_text(value: float) -> str:
    short = f"{value:g}"
    return short if float(short) == value else f"{value:.12g}"


def texts(roots: Sequence[Node]) -> list[str]:
    names = feature_names(roots)
    printed: dict[Node, Printed] = {}
    for each in walk(roots):
        text, precedence = _print(each, printed, names)
        printed[each] = _shorten(text, _LONGEST), precedence
    return [printed[root][0] for root in roots]


def _shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2 - 3]} ... {text[3 - longest // 2 :]}"


def _print(each: Node, printed: Mapping[Node, Printed], names: Mapping[ops.Encoding, str]) -> Printed:
    op = each.op
    if isinstance(op, Atom):
        return _atom(op, each, printed)
    args = [printed[arg][0] for arg in each.args]
    match op:
        case ops.Constant(shape=()):
            return number_text(float(op.array)), 7 if op.array < 0 else _TIGHTEST
        case ops.IsIn(values=(value,)):
            return f"{args[0]} == {value!r}", 1
        case ops.IsIn(values):
            return f"{args[0]} in {{{', '.join(map(repr, values))}}}", 1
        case ops.Perturbed():
            return f"{args[0]} + delta", 5
    return _call(each, args, names), _TIGHTEST


def _call(each: Node, args: list[str], names: Mapping[ops.Encoding, str]) -> str:
    match op := each.op:
        case ops.Constant(shape=shape):
            small = op.array.size <= 6 and len(shape) == 1
            return (
                f"[{', '.join(map(number_text, op.array))}]"
                if small
                else f"constant{np.array(shape).tolist()}"
            )
        case ops.Text(text):
            return repr(text)
        case ops.Column(name=name):
            return str(name) if str(name).isidentifier() else f"D[{name!r}]"
        case ops.Assigned():
            return f"({args[0]})" if each.args[0].args else args[0]
        case ops.Features(encoding=encoding, assigned=assigned):
            changes = ", ".join(f"{name} := {value}" for name, value in zip(assigned, args, strict=True))
            return names[encoding] + (f"[{changes}]" if changes else "")
        case ops.Noise(shape=shape):
            return f"noise({', '.join(map(str, shape))})"
        case ops.Codes():
            return f"codes({args[0]})"
        case ops.Parameter(variable):
            return variable.name
        case ops.Call(model):
            return f"{model.name}({', '.join(args)})"
        case ops.OfModel(model):
            return f"{model.name}.{type(op).__name__.lower()}"
        case ops.Apply(name=name):
            return f"{name}({', '.join(args)})"
        case ops.Mean(conditional):
            value, _, keys = mean_parts(each)
            where = "" if value.distribution == "data" else f"_{value.distribution}"
            inside = f"{args[0]} given {args[1]}" if conditional else args[0]
            by = f".by({', '.join(args[-len(keys) :])})" if keys else ""
            return f"{'P' if value.event else 'E'}{where}[{inside}]{by}"
        case ops.WorstCase(radius, norm):
            return f"worst_case({args[0]} over norm(delta, {norm:g}) <= {radius:g})"
        case ops.Sup(over):
            return f"sup({args[0]} over {', '.join(over)})"
    return f"{type(op).__name__.lower()}({', '.join(args)})"


def _atom(op: Atom, each: Node, printed: Mapping[Node, Printed]) -> Printed:
    if isinstance(op, Not) and (opposite := _opposite(each.args[0], printed)):
        return opposite, 1
    args = [
        f"({printed[arg][0]})" if needs_brackets(op, position, printed[arg][1]) else printed[arg][0]
        for position, arg in enumerate(each.args)
    ]
    text = op.text.format(*args, self=op) if op.text else f"{op.name}({', '.join(args)})"
    return text, op.precedence


def needs_brackets(op: Atom, position: int, inner: int) -> bool:
    if op.precedence == _TIGHTEST:
        return isinstance(op, Index) and inner < _TIGHTEST
    left_to_right = position == 0 and op.precedence in (3, 4, 5, 6)
    return inner < op.precedence or (inner == op.precedence and not left_to_right)


def _opposite(of: Node, printed: Mapping[Node, Printed]) -> str | None:
    """`a != b` for the negation of `a == b`, and the reverse."""
    text, op = printed[of][0], of.op
    if text.count(" == ") + text.count(" != ") != 1:
        return None
    if isinstance(op, Xor):
        return text.replace(" != ", " == ")
    single = isinstance(op, ops.IsIn) and len(op.values) == 1
    return (
        text.replace(" == ", " != ")
        if single or op == Compare("==") or isinstance(op, Top | SameTop)
        else None
    )


def statement_text(statement: "Statement") -> str:
    """The whole problem, as it would be written on a board."""
    comparisons = list(statement.constraints.items())
    sides = [side for _, each in comparisons for side in (each.left, each.right, each.condition) if side]
    roots = [statement.objective, *sides, *([statement.predict] if statement.predict else [])]
    text = dict(zip(roots, texts(roots), strict=True))
    lines = [("maximize" if statement.maximize else "minimize", text[statement.objective])]
    for index, (name, each) in enumerate(comparisons):
        condition = text[each.condition] if each.condition else None
        line = joined(text[each.left], each.sense, text[each.right], each.per_row, condition)
        lines.append(("" if index else "subject to", f"{line}    ({name})"))
    if statement.predict:
        lines.append(("predict", text[statement.predict]))
    legend = [f"{name} is {encoding_text(encoding)}" for encoding, name in feature_names(roots).items()]
    models = {each.op.model: None for each in walk(roots) if isinstance(each.op, ops.OfModel)}
    legend += [f"{model.name} is {model!r}" for model in models]
    lines += [("" if index else "where", entry) for index, entry in enumerate(legend)]
    return "\n".join(f"{head:<12}{body}" for head, body in lines)

"""How each operation is written, as templates that the text, LaTeX and MathML renderers fill in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

from cslmodel._atoms import Atom, Named, Not

from .. import ops
from ..nodes import Node, encodings, mean_parts, walk
from ..row_statistics import Inf, Quantile

#: The precedences, in Python's order, that operations other than atoms need.
COMPARISON, SUM, PRODUCT, SIGN, POWER, TIGHTEST = 1, 5, 6, 7, 8, 9
#: A longer constant is shown by its shape.
_MOST_ENTRIES = 6

#: A string is a name, which is never read as markup. The members of a list are separated by commas.
Field: TypeAlias = "Node | Phrase | str | float | Sequence[Field]"
Rendered = TypeVar("Rendered")


@dataclass(frozen=True)
class Phrase:
    """A format of its `fields` for text, and another for mathematics where that differs."""

    text: str
    fields: Sequence[Field] = ()
    formula: str | None = None
    precedence: int = TIGHTEST
    #: What `self` stands for in the formats.
    atom: Atom | None = None


def number_text(value: float) -> str:
    short = f"{value:g}"
    return short if float(short) == value else f"{value:.12g}"


def feature_names(roots: Sequence[Node]) -> dict[ops.Encoding, str]:
    """Name the distinct sets of features x, x2, x3 and so on."""
    return {encoding: f"x{index + 1}" if index else "x" for index, encoding in enumerate(encodings(roots))}


def feature_letter(name: str) -> Phrase:
    return Phrase("{0}", [name, name[1:]], "x _{1}" if name[1:] else "x")


class Renderer(Generic[Rendered]):
    """Renders each node of some roots once, with the same letters for their features throughout."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.features = feature_names(roots)
        self.phrases: dict[Node, Phrase] = {}
        self.rendered: dict[Node, Rendered] = {}
        for each in walk(roots):
            self.phrases[each] = self.phrase(each)
            self.rendered[each] = self.shortened(each, self.render(self.phrases[each]))

    def phrase(self, node: Node) -> Phrase:
        if not isinstance(atom := node.op, Atom) or isinstance(atom, Named):
            return _phrase(node, self.features)
        inner = self.phrases[node.args[0]]
        if isinstance(atom, Not) and inner.precedence == COMPARISON:
            for old, new in ((" == ", " != "), (" != ", " == ")):
                if old in (
                    text := inner.text.replace("{self.relation}", getattr(inner.atom, "relation", ""))
                ):
                    return replace(inner, text=text.replace(old, new))
        args = [self.operand(atom, position, arg) for position, arg in enumerate(node.args)]
        if atom.text is None:
            call = f"{atom.name}({', '.join(f'{{{position}}}' for position in range(len(args)))})"
            return Phrase(call, args, atom.formula, atom=atom)
        return Phrase(atom.text, args, atom.formula, atom.precedence, atom)

    def operand(self, atom: Atom, position: int, node: Node) -> Field:
        """An argument of an atom, in brackets if Python would need them."""
        inner = self.phrases[node].precedence
        if atom.precedence == TIGHTEST:
            is_bare = inner == TIGHTEST or not (atom.text or "").startswith(f"{{{position}}}")
        else:
            left_to_right = position == 0 and COMPARISON < atom.precedence <= PRODUCT
            is_bare = inner > atom.precedence or (inner == atom.precedence and left_to_right)
        return node if is_bare else Phrase("({0})", [node])

    def render(self, field: Field) -> Rendered:
        raise NotImplementedError

    def shortened(self, node: Node, rendered: Rendered) -> Rendered:
        """Cut what is too long to read, which also keeps the cost linear in the size of a shared graph."""
        raise NotImplementedError


def _phrase(node: Node, features: Mapping[ops.Encoding, str]) -> Phrase:
    args = node.args
    match op := node.op:
        case ops.Constant(shape=()):
            return Phrase("{0}", [float(op.array)], precedence=SIGN if op.array < 0 else TIGHTEST)
        case ops.Constant(shape=(length,)) if length <= _MOST_ENTRIES:
            return Phrase("[{0}]", [op.array.tolist()])
        case ops.Constant(shape=shape):
            return Phrase("constant[{0}]", [shape], "constant _{0}")
        case ops.Text(text):
            return _level(text)
        case ops.Column(name=name):
            text = str(name) if str(name).isidentifier() else f"D[{name!r}]"
            return Phrase("{0}", [text, name if isinstance(name, str) else f"column {name}"], "{1}")
        case ops.Assigned():
            return Phrase("({0})" if args[0].args else "{0}", args)
        case ops.Features(assigned=assigned) | ops.Rows(assigned=assigned):
            whole = feature_letter(features[op.encoding]) if isinstance(op, ops.Features) else "row"
            changes = [Phrase("{0} := {1}", pair) for pair in zip(map(str, assigned), args, strict=True)]
            return Phrase("{0}[{1}]" if changes else "{0}", [whole, changes])
        case ops.Noise(shape=shape):
            return Phrase("noise({0})", [shape], r"\varepsilon")
        case ops.IsIn(values):
            text = "{0} == {1}" if len(values) == 1 else "{0} in {{{1}}}"
            return Phrase(text, [args[0], list(map(_level, values))], precedence=COMPARISON)
        case ops.Parameter(variable):
            return Phrase("{0}", [variable.name])
        case ops.Call(model, keywords, options):
            first = len(args) - len(keywords)
            given: list[tuple[str, Field]] = [
                *zip(keywords, args[first:], strict=True),
                *((key, repr(each)) for key, each in options),
            ]
            return Phrase(
                "{0}({1})", [model.name, [*args[:first], *(Phrase("{0}={1}", each) for each in given)]]
            )
        case ops.Weights(model):
            return Phrase("{0}.weights", [model.name], "w _{0}")
        case ops.Intercept(model):
            return Phrase("{0}.intercept", [model.name], "b _{0}")
        case ops.Places(names=names):
            return Phrase("{0}" if len(names) == 1 else "[{0}]", [list(map(_level, names))])
        case ops.Apply(name=name):
            return Phrase("{0}({1})", [name, args])
        case ops.Mean():
            letter = "P" if args[0].event else "E"
            return _statistic(Phrase(letter, [], rf"\{letter}"), "[{0}]", args[0], node)
        case Named(title, settings):
            return _statistic(title, "({0})", [*(each.args[0] for each in args[1:]), *settings], args[1])
        case Inf() | Quantile():
            return _statistic(op.name, "({0})", [args[0].args[0], *vars(op).values()], args[0])
        case ops.Perturbed():
            return Phrase("{0} + delta", args, r"{0} + \delta", SUM)
        case ops.WorstCase(radius, norm):
            ball = Phrase("norm(delta, {0}) <= {1}", [norm, radius], r"\Vert \delta \Vert _{0} <= {1}")
            return Phrase("worst_case({0} over {1})", [args[0], ball], r"max \under {1} ({0})")
        case ops.Sup(over):
            return Phrase("sup({0} over {1})", [args[0], over], r"sup \under {1} ({0})")
    return Phrase("{0}({1})", [type(op).__name__.lower(), args])


def _level(level: ops.Level) -> Phrase:
    quoted = f"\N{LEFT DOUBLE QUOTATION MARK}{level}\N{RIGHT DOUBLE QUOTATION MARK}"
    shown = quoted if isinstance(level, str) else level if isinstance(level, float) else str(level)
    return Phrase("{0}", [repr(level), shown], "{1}")


def _statistic(head: Field, brackets: str, operands: Field, mean: Node) -> Phrase:
    """Write a statistic with the distribution, the condition and the keys of one of its means."""
    value, condition, keys = mean_parts(mean)
    if value.distribution != "data":
        head = Phrase("{0}_{1}", [head, str(value.distribution)], "{0} _{1}")
    text = brackets.format("{1} given {2}" if condition else "{1}") + (".by({3})" if keys else "")
    formula = brackets.format("{1} given {4}" if condition or keys else "{1}")
    return Phrase("{0}" + text, [head, operands, condition or [], keys, mean.args[1:]], "{0}" + formula)

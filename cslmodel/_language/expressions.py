"""`Expr`, the user's handle on a node, with its operators and methods."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.entries import Key, Listed
from cslmodel._errors import ModelingError, kind_of, listing, warn

from . import ops
from .constraints import Comparison, Constraint
from .nodes import (
    Node,
    chained,
    distributions,
    find,
    mean,
    mean_parts,
    moved,
    node,
    number,
    rewrite,
)
from .operands import as_column_name, as_event, as_levels, as_limit, as_node, equal, negation
from .printing.text import describe

if TYPE_CHECKING:
    from .distributions import Distribution

#: What an index can hold for one axis.
Part = int | slice | Sequence[int] | np.ndarray[Any, Any]


def _operator(atom: atoms.Atom, *, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        a, b = as_node(self), as_node(other)
        return Expr(node(atom, b, a) if reflected else node(atom, a, b))

    return method


def _logic(atom: atoms.Atom, symbol: str) -> Callable[[Expr, Expr], Expr]:
    def method(self: Expr, other: Expr) -> Expr:
        return Expr(node(atom, as_event(self, symbol), as_event(other, symbol)))

    return method


class Expr:
    """A value for each row, or for the whole population. It holds no data.

    Comparing values per row gives an event; comparing population values gives a `Constraint`.

    >>> import cslmodel as csl
    >>> D = csl.Distribution()
    >>> (D["age"] > 40) & (D["sex"] == "Female")
    (age > 40) & (sex == 'Female')
    """

    # NumPy and pandas then leave `array * e` to us, and do not build an array of expressions.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def __new__(cls, *_: Any, **__: Any) -> Any:
        # Python lets a subclass on the right answer first, which would turn `e == t` into `t == e` and flip the
        # multiplier's sign. So other expressions are siblings of `Variable`, and not its base.
        return super().__new__(_Composite if cls is Expr else cls)

    def __init__(self, _node: Node) -> None:
        self._node = _node

    def __repr__(self) -> str:
        return describe(self._node, 1200)

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> NoReturn:
        raise ModelingError(
            f"{describe(self._node)} has no truth value. Use &, | and ~ for `and`, `or` and `not`, bracket each "
            "comparison, as in (0.4 <= e) & (e <= 0.6), and use maximum and where for `max` and `if`."
        )

    def __iter__(self) -> NoReturn:
        raise ModelingError(
            "An expression cannot be iterated. Use cslmodel's sum(e) to add its entries, e[0] to pick one, "
            "and e.isin(values) for `in`."
        )

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        # Otherwise np.mean(e) and np.sum(e) would take e for one object, and hand it back.
        raise _not_a_number(f"numpy.{function.__name__}")

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], *_: Any, **__: Any) -> NoReturn:
        raise _not_a_number(f"torch's {getattr(function, '__name__', 'function')}")

    def __float__(self) -> NoReturn:
        raise _not_a_number("float, like the functions of math,")

    __add__, __radd__ = _operator(atoms.Add()), _operator(atoms.Add(), reflected=True)
    __sub__, __rsub__ = _operator(atoms.Subtract()), _operator(atoms.Subtract(), reflected=True)
    __mul__, __rmul__ = _operator(atoms.Multiply()), _operator(atoms.Multiply(), reflected=True)
    __truediv__, __rtruediv__ = _operator(atoms.Divide()), _operator(atoms.Divide(), reflected=True)
    __matmul__, __rmatmul__ = _operator(atoms.MatMul()), _operator(atoms.MatMul(), reflected=True)
    __and__ = __rand__ = _logic(atoms.And(), "&")
    __or__ = __ror__ = _logic(atoms.Or(), "|")

    def __invert__(self) -> Expr:
        return Expr(negation(as_event(self, "~")))

    def __neg__(self) -> Expr:
        return Expr(node(atoms.Negate(), as_node(self)))

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return Expr(node(atoms.Abs(), as_node(self)))

    def __pow__(self, exponent: float) -> Expr:
        power = number(as_node(exponent))
        if not power:
            raise ModelingError(
                "An exponent must be a plain number other than 0. For a ** b write exp(b * log(a))."
            )
        return self if power == 1 else Expr(node(atoms.Power(power), as_node(self)))

    def __rpow__(self, base: float) -> Expr:
        value = number(as_node(base))
        if value is None or value <= 0:
            raise ModelingError(f"The base of a power must be a positive number, but is {base!r}.")
        return Expr(node(atoms.Exp(), as_node(math.log(value) * self)))

    def __getitem__(self, key: Part | tuple[Part, ...] | str | Sequence[str]) -> Expr:
        names, op = [key] if isinstance(key, str) else key, self._node.op
        is_named = isinstance(names, list) and names and all(isinstance(each, str) for each in names)
        if is_named and isinstance(names, list) and isinstance(op, ops.Weights) and op.model.linear:
            return Expr(
                node(atoms.Take(), self._node, node(ops.Places(op.model.name, tuple(map(str, names)))))
            )
        parts = key if isinstance(key, tuple) else (key,)
        return Expr(node(atoms.Index(tuple(map(_index_part, parts))), as_node(self)))

    @property
    def T(self) -> Expr:
        """The transpose within a row. As in NumPy, it leaves a vector as it is."""
        return Expr(node(atoms.Transpose(), as_node(self)))

    # A comparison is an `Expr` per row and a `Constraint` otherwise, which no annotation can say.
    def __le__(self, other: Expr | float) -> Any:
        return self._compare("<=", other)

    def __ge__(self, other: Expr | float) -> Any:
        return self._compare(">=", other)

    def __lt__(self, other: Expr | float) -> Expr:
        return self._compare("<", other)

    def __gt__(self, other: Expr | float) -> Expr:
        return self._compare(">", other)

    def __eq__(self, other: object) -> Any:
        plain = isinstance(other, str) or (
            isinstance(other, numbers.Real) and isinstance(self._node.op, ops.Column)
        )
        return self.isin([other]) if plain else self._compare("==", other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        same = self == other
        return self._compare("!=", other) if isinstance(same, Constraint) else ~same

    def _compare(self, relation: str, other: object) -> Any:
        text = relation == "=="
        per_row = any(isinstance(side, Expr) and side._node.distribution for side in (self, other))
        upwards = 0 if per_row else {"<=": 1, ">=": -1}.get(relation, 0)
        a, b = (
            (as_limit(side, way) if way else None) or as_node(side, text=text)
            for side, way in ((self, -upwards), (other, upwards))
        )
        if a.distribution is not None or b.distribution is not None:
            return Expr(equal(a, b) if relation == "==" else node(atoms.Compare(relation), a, b))
        if relation not in ("<=", ">=", "=="):
            raise ModelingError(
                f"A constraint cannot use {relation}, since no solver can honour it at the limit. Use <=, >= or ==."
            )
        node(atoms.Subtract(), a, b)  # raises here, at the user's line, if the sides are grouped differently
        if (limit := number(b) or 0) > 1 and limit < math.inf and _is_rate(a):
            warn(f"Rates run from 0 to 1, but the limit is {limit:g}. For {limit:g}% write {limit / 100:g}.")
        return Constraint(Comparison(a, relation, b))

    def isin(self, values: Iterable[Any]) -> Expr:
        """The event that the value is one of `values`."""
        levels = as_levels(values, "A comparison")
        inner = self._per_row("isin, or == with text,")
        if inner.static:
            return Expr(node(ops.IsIn(levels), inner))
        return Expr(chained(atoms.Or(), (equal(inner, as_node(level)) for level in levels)))

    def codes(self, levels: Iterable[Any]) -> Expr:
        """The position of each row's value in `levels`: the class number that a multiclass loss takes."""
        checked = as_levels(levels, "codes")
        if len(set(checked)) < len(checked) or isinstance(levels, set | frozenset):
            raise ModelingError(
                f"codes takes a list that has each level once, in order, but got {listing(checked)}."
            )
        inner = self._per_row("codes")
        if not inner.static:
            raise ModelingError("codes applies to data. For a model's class use argmax(scores).")
        return Expr(node(ops.Codes(checked), inner))

    def on(self, distribution: Distribution) -> Expr:
        """The same expression on another distribution's rows, with the same model and encoders."""
        if not isinstance(getattr(distribution, "_draws", None), ops.Draws):
            raise ModelingError(
                f".on takes a Distribution, not {kind_of(distribution)}. "
                "Write T = Distribution('target') and e.on(T), and give solve the table: {D: source, T: target}."
            )
        read = distributions([self._node])
        if len(read) != 1:
            raise ModelingError(f".on needs an expression of one distribution, but {self} reads {len(read)}.")
        if read == [distribution.name] == [type(distribution)().name]:
            raise ModelingError(
                f"{self} is on the distribution {distribution.name!r} already, so .on would change nothing. "
                "Distributions without names are all one: write Distribution('source') and Distribution('target')."
            )
        return Expr(moved(self._node, distribution.name, distribution._draws))

    def assign(self, values: Mapping[Any, Expr | float | str]) -> Expr:
        """The expression as it would be if these columns held these values. It acts before encoding."""
        if not isinstance(values, Mapping) or not values:
            raise ModelingError("assign takes a dict from column to value, such as {'sex': 'Female'}.")
        changes = {as_column_name(name): as_node(value, text=True) for name, value in values.items()}
        return Expr(_assigned(self._node, changes))

    def given(self, event: Expr) -> Expr:
        """The statistic over the rows where `event` is true."""
        condition = as_event(event, ".given")

        def narrow(value: Node, old: Node | None, keys: tuple[Node, ...]) -> Node:
            return mean(value, node(atoms.And(), old, condition) if old else condition, keys)

        return self._each_mean("given", narrow)

    def by(self, *keys: Expr | Sequence[Expr]) -> Expr:
        """The statistic in each group. Keys are columns or events, and several keys intersect."""
        listed = keys[0] if len(keys) == 1 and isinstance(keys[0], list | tuple) else keys
        added = tuple(as_node(key, text=True) for key in listed)
        if not added or any(key.distribution is None for key in added):
            raise ModelingError(".by takes columns or events, such as D['sex'].")
        if not all(key.static for key in added):
            raise ModelingError(
                "The groups of .by cannot depend on the model or on noise. "
                "Write .given(event) and .given(~event) instead."
            )
        if find([self._node], ops.AcrossGroups | ops.Sup):
            raise ModelingError(
                ".by cannot follow lowest, highest, spread or sup. Write one constraint per group, with .given."
            )
        return self._each_mean("by", lambda value, condition, old: mean(value, condition, old + added))

    def _each_mean(self, method: str, change: Callable[[Node, Node | None, tuple[Node, ...]], Node]) -> Expr:
        if not self._node.statistical:
            raise ModelingError(
                f".{method} applies to a statistic, which {self} is not. Write E[...].{method}(...)."
            )

        def rule(old: Node, _: tuple[Node, ...]) -> Node | None:
            return change(*mean_parts(old)) if isinstance(old.op, ops.Mean) else None

        return Expr(rewrite([self._node], rule)[0])

    def _per_row(self, use: str) -> Node:
        if self._node.distribution is None:
            raise ModelingError(f"{use} applies to a value per row, which {self} is not.")
        return self._node


class _Composite(Expr):
    """Any expression but a bare `Variable`."""


def _not_a_number(function: str) -> ModelingError:
    return ModelingError(
        f"An expression holds no numbers, so {function} cannot take it. Use E[...] for a mean over rows, cslmodel's "
        "own atoms, or apply(fn, e) for a torch function. An array that all rows share goes in constant(...), and "
        "values come from solution.evaluate(e, data)."
    )


def _is_rate(of: Node) -> bool:
    """Whether the node is a rate, or a gap between rates."""
    inner = of.args[0] if isinstance(of.op, ops.AcrossGroups | atoms.Abs) else of
    parts = inner.args if isinstance(inner.op, atoms.Subtract) else (inner,)
    return all(isinstance(part.op, ops.Mean) and part.args[0].event for part in parts)


def _index_part(part: object) -> Key:
    if isinstance(part, numbers.Integral) and not isinstance(part, bool):
        return int(part)
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        if all(end is None or isinstance(end, numbers.Integral) for end in ends) and (
            part.step is None or part.step > 0
        ):
            start, stop, step = (None if end is None else int(end) for end in ends)
            return start, stop, step
    listed = part.tolist() if isinstance(part, np.ndarray) else part
    if isinstance(listed, list | range) and listed:
        positions = [_index_part(each) for each in listed]
        if len(whole := tuple(each for each in positions if isinstance(each, int))) == len(positions):
            return Listed(whole)
    raise ModelingError(
        f"An index picks entries within a row by whole numbers, lists of them and forward slices, not by {part!r}. "
        "To pick rows use .given(event). Only a Linear model's weights can be picked by name."
    )


def _assigned(root: Node, changes: Mapping[ops.Name, Node]) -> Node:
    used: set[ops.Name] = set()
    read = distributions([root])

    def value(name: ops.Name, op: ops.Reads) -> Node:
        used.add(name)
        # A statistic of several distributions takes the value from each one's own rows.
        new = changes[name]
        return moved(new, op.distribution, op.draws) if new.distribution in read else new

    def rule(old: Node, args: tuple[Node, ...]) -> Node | None:
        op = old.op
        if isinstance(op, ops.Column) and op.name in changes:
            return node(ops.Assigned(op.distribution, op.name, draws=op.draws), value(op.name, op))
        if isinstance(op, ops.Features | ops.Rows):
            fresh = [name for name in changes if op.may_read(name) and name not in op.assigned]
            values = dict(zip(op.assigned, args, strict=True)) | {name: value(name, op) for name in fresh}
            names = tuple(sorted(values, key=repr))
            return node(replace(op, assigned=names), *(values[name] for name in names))
        return None

    result = rewrite([root], rule)[0]
    if unread := [name for name in changes if name not in used]:
        raise ModelingError(
            f"assign would change nothing: {describe(root)} never reads {listing(unread)}. "
            "Check the spelling, and that the column is among the features."
        )
    return result

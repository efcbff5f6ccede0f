"""The expression graph. Nodes are immutable and interned, so equal subexpressions are one object.

A sum of 10,000 terms is 10,000 nodes deep, so `walk` and `rewrite` do not recurse.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import attrgetter
from typing import Any, TypeVar

from cslmodel._atoms import Add, And, Index, Op, Or, Subtract, Transpose
from cslmodel._errors import ModelingError

from . import ops

MAX_NESTING = 100
Kind = TypeVar("Kind", bound=Op)


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Node:
    """Build one with `node`. The fields after `args` follow from those two."""

    op: Op
    args: tuple[Node, ...] = field(repr=False)
    #: Whose rows it has one value for; None for a value of the whole population.
    distribution: str | None
    #: The keys of its `.by`, with their distribution blanked; empty if it is not grouped.
    keys: tuple[Node, ...] = field(repr=False)
    statistical: bool
    trainable: bool
    random: bool
    perturbed: bool
    #: It depends on trained parameters through a differentiable path, and through a step.
    smooth: bool
    stepped: bool
    event: bool
    nesting: int

    @property
    def static(self) -> bool:
        """The data alone decide it."""
        return not (self.trainable or self.random or self.perturbed)

    def __reduce__(self) -> tuple[Any, ...]:
        return _last, (flatten([self])[0],)

    def __deepcopy__(self, memo: object) -> Node:
        return self


_interned: weakref.WeakValueDictionary[tuple[Op, tuple[Node, ...]], Node] = weakref.WeakValueDictionary()


def node(op: Op, *args: Node) -> Node:
    """Give the one node that applies `op` to `args`."""
    found = _interned.get((op, args))
    return found if found is not None else _interned.setdefault((op, args), _build(op, args))


def constant(value: Any) -> Node:
    return node(ops.Constant.of(value))


def chained(op: Op, terms: Iterable[Node]) -> Node:
    """Join one or more terms by a binary operation, from the left."""
    return reduce(partial(node, op), terms)


def number(of: Node) -> float | None:
    """The value of a scalar constant."""
    return float(of.op.array) if isinstance(of.op, ops.Constant) and not of.op.shape else None


def mean(value: Node, condition: Node | None = None, keys: Sequence[Node] = ()) -> Node:
    return node(ops.Mean(condition is not None), value, *([condition] if condition else []), *keys)


def mean_parts(of: Node) -> tuple[Node, Node | None, tuple[Node, ...]]:
    """The value, the condition and the keys of a mean."""
    assert isinstance(of.op, ops.Mean)
    return (of.args[0], of.args[1], of.args[2:]) if of.op.conditional else (of.args[0], None, of.args[1:])


def _build(op: Op, args: tuple[Node, ...]) -> Node:
    is_mean = isinstance(op, ops.Mean)
    distribution = _distribution(op, args)
    own = isinstance(op, ops.Parameter) or (isinstance(op, ops.OfModel) and op.model.trainable)
    trainable = own or any(arg.trainable for arg in args)
    step = isinstance(op, ops.IsIn | ops.Codes) or op.step
    inherits_event = isinstance(op, Index | Transpose | ops.WorstCase | ops.Assigned) and args[0].event
    # Long chains of sums and of logic are walked in a loop, so they do not count as nesting.
    chain = (
        (Add, Subtract) if isinstance(op, Add | Subtract) else type(op) if isinstance(op, And | Or) else ()
    )
    nesting = max((arg.nesting + (not isinstance(arg.op, chain)) for arg in args), default=0)
    if nesting > MAX_NESTING:
        raise ModelingError(
            f"The expression is nested more than {MAX_NESTING} deep (sums do not count). "
            "Move the repeated step into a torch function and call it through apply or Model."
        )
    return Node(
        op,
        args,
        distribution=None if is_mean else distribution,
        keys=_keys(op, args),
        statistical=is_mean or any(arg.statistical for arg in args),
        trainable=trainable,
        random=isinstance(op, ops.Noise) or any(arg.random for arg in args),
        perturbed=isinstance(op, ops.Perturbed)
        or (not isinstance(op, ops.WorstCase) and any(arg.perturbed for arg in args)),
        smooth=own or (not step and any(arg.smooth for arg in args)),
        stepped=any(arg.stepped or (step and (arg.trainable or arg.perturbed)) for arg in args),
        event=isinstance(op, ops.IsIn) or op.event or inherits_event,
        nesting=nesting,
    )


def _distribution(op: Op, args: tuple[Node, ...]) -> str | None:
    names = {arg.distribution for arg in args if arg.distribution is not None}
    if isinstance(op, ops.Reads):
        names.add(op.distribution)
    if len(names) > 1:
        first, second = sorted(names)[:2]
        raise ModelingError(
            f"This mixes rows of the distributions {first!r} and {second!r}, which do not line up. "
            "Move both parts to one with .on(...), or take E[...] of each before combining them."
        )
    if names and any(arg.statistical for arg in args):
        raise ModelingError(
            "This mixes a statistic with a value per row. Take E[...] of the row value first: "
            "for instance, E[(a - E[a]) * b] is E[a * b] - E[a] * E[b]."
        )
    return names.pop() if names else None


def _keys(op: Op, args: tuple[Node, ...]) -> tuple[Node, ...]:
    if isinstance(op, ops.Mean):
        return tuple(moved(key, "", ops.Draws()) for key in args[1 + op.conditional :])
    found = {arg.keys for arg in args if arg.keys}
    if len(found) > 1:
        raise ModelingError(
            "This combines statistics that are grouped by different keys. "
            "Give both the same .by(...), in the same order, or write separate constraints."
        )
    return found.pop() if found and not isinstance(op, ops.AcrossGroups) else ()


def walk(
    roots: Iterable[Node], children: Callable[[Node], Sequence[Node]] = attrgetter("args")
) -> list[Node]:
    """Every node reached from the roots, once, each after its children."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            stack.extend((child, False) for child in reversed(children(current)))
    return order


def find(roots: Iterable[Node], kind: Any) -> list[Node]:
    """The nodes whose operation is of this kind."""
    return [each for each in walk(roots) if isinstance(each.op, kind)]


def ops_in(roots: Iterable[Node], kind: type[Kind]) -> list[Kind]:
    """The distinct operations of this kind that the roots reach, in order."""
    return list(dict.fromkeys(each.op for each in walk(roots) if isinstance(each.op, kind)))


def encodings(roots: Iterable[Node]) -> list[ops.Encoding]:
    return list(dict.fromkeys(op.encoding for op in ops_in(roots, ops.Features)))


def rewrite(roots: Sequence[Node], rule: Callable[[Node, tuple[Node, ...]], Node | None]) -> list[Node]:
    """Rebuild the roots from the leaves up. `rule(old, new_args)` gives a replacement, or None to keep the op."""
    new: dict[Node, Node] = {}
    for old in walk(roots):
        args = tuple(new[arg] for arg in old.args)
        new[old] = rule(old, args) or (old if args == old.args else node(old.op, *args))
    return [new[root] for root in roots]


def substitute(root: Node, old: Node, new: Node) -> Node:
    return rewrite([root], lambda each, _: new if each is old else None)[0]


def moved(root: Node, distribution: str, draws: ops.Draws) -> Node:
    """Move an expression to another distribution's rows."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node | None:
        if isinstance(old.op, ops.Reads):
            return node(replace(old.op, distribution=distribution, draws=draws), *args)
        return None

    return rewrite([root], rule)[0]


def distributions(roots: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(each.distribution for each in walk(roots) if each.distribution is not None))


Flat = list[tuple[Op, tuple[int, ...]]]


def flatten(roots: Sequence[Node]) -> tuple[Flat, list[int]]:
    """The graph as a list whose arguments are earlier positions, and where the roots lie in it."""
    position = {each: index for index, each in enumerate(walk(roots))}
    flat = [(each.op, tuple(position[arg] for arg in each.args)) for each in position]
    return flat, [position[root] for root in roots]


def unflatten(flat: Flat) -> list[Node]:
    built: list[Node] = []
    for op, args in flat:
        built.append(node(op, *(built[index] for index in args)))
    return built


def _last(flat: Flat) -> Node:
    return unflatten(flat)[-1]

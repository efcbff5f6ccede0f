"""`worst_case` in closed form, for functions of one linear score.

Over a ball of radius r, a linear score s covers [s - m, s + m], where m is r times the dual norm of the weights.
A convex function of s, or any function of one threshold on s, is largest at an end.
"""

import math
from dataclasses import dataclass

from cslmodel import _atoms as atoms
from cslmodel._language import ops
from cslmodel._language.nodes import Node, constant, node, number, substitute, walk


def exact_worst_case(op: ops.WorstCase, body: Node, moving: Node) -> Node | None:
    """An equal expression with no attack in it, if there is one."""
    if op.radius == 0:
        return substitute(body, moving, moving.args[0])
    readers = [each for each in walk([body]) if moving in each.args]
    if op.clip is not None or len(readers) != 1:
        return None
    score = readers[0]
    if not isinstance(score.op, ops.Call) or not score.op.model.linear or score.op.model.outputs != 1:
        return None
    dual = atoms.Norm(1 if op.norm == math.inf else 2)
    reach = node(atoms.Multiply(), constant(op.radius), node(dual, node(ops.Weights(score.op.model))))
    span = _Span(score, node(score.op, moving.args[0]), reach)
    return span.convex_form(body) or span.either_end(body)


@dataclass(frozen=True)
class _Span:
    """The attacked `score`, which lies within `reach` of its `clean` value."""

    score: Node
    clean: Node
    reach: Node

    def convex_form(self, body: Node) -> Node | None:
        """Margins and the usual losses, spelled so that the composition rules see their convexity."""
        op, args, inner = body.op, body.args, _only_moved(body)
        if reach := self._reach_of(body):
            return node(atoms.Add(), self._at_rest(body), reach)
        if inner is None:
            return None
        if isinstance(op, atoms.CrossEntropy | atoms.Hinge) and inner is args[0]:
            return self._classification(body)
        if op.even and (reach := self._reach_of(inner)):
            return node(op, node(atoms.Add(), node(atoms.Abs(), self._at_rest(inner)), reach))
        if _rises_with(body, inner) and (worst := self.convex_form(inner)):
            return node(op, *(worst if arg is inner else arg for arg in args))
        return None

    def either_end(self, body: Node) -> Node | None:
        """For a function of one comparison. With an array of thresholds, the worst might lie between two."""
        reached = walk([body], lambda each: () if each is self.score else each.args)
        moved = [each for each in reached if each.perturbed and each is not self.score]
        tests = [each for each in moved if isinstance(each.op, atoms.Compare) and self._is_threshold(each)]
        if not tests or not all(isinstance(each.op, atoms.Atom) and each.op.elementwise for each in moved):
            return None
        if substitute(body, tests[0], constant(0)).perturbed:
            return None
        return node(atoms.Or() if body.event else atoms.Maximum(), *self._at_ends(body))

    def _at_ends(self, body: Node) -> list[Node]:
        ends = (node(step, self.clean, self.reach) for step in (atoms.Add(), atoms.Subtract()))
        return [substitute(body, self.score, end) for end in ends]

    def _is_threshold(self, test: Node) -> bool:
        side = _only_moved(test)
        return test.op != atoms.Compare("==") and side is not None and self._reach_of(side) is not None

    def _classification(self, loss: Node) -> Node | None:
        score, label = loss.args
        if not (reach := self._reach_of(score)):
            return None
        if not (label.event or isinstance(label.op, ops.Column | ops.Assigned | atoms.Index)):
            # A computed label may be a probability. Then neither end is known to be the worse.
            return node(atoms.Maximum(), *self._at_ends(loss))
        label, clean = label if label.event else node(atoms.AsEvent(), label), self._at_rest(score)
        against = node(atoms.Add(), node(atoms.Where(), label, node(atoms.Negate(), clean), clean), reach)
        if isinstance(loss.op, atoms.CrossEntropy):
            return node(atoms.Softplus(), against)
        return node(atoms.Relu(), node(atoms.Add(), constant(1), against))

    def _reach_of(self, value: Node) -> Node | None:
        """How far the attack can move a value that is affine in the score; None for any other."""
        if value is self.score:
            return self.reach
        inner = _only_moved(value)
        if inner is None or not (reach := self._reach_of(inner)):
            return None
        if isinstance(value.op, atoms.Add | atoms.Subtract | atoms.Negate):
            return reach
        if isinstance(value.op, atoms.Multiply) or (
            isinstance(value.op, atoms.Divide) and inner is value.args[0]
        ):
            return node(value.op, reach, node(atoms.Abs(), _other(value, inner)))
        return None

    def _at_rest(self, value: Node) -> Node:
        return substitute(value, self.score, self.clean)


def _only_moved(of: Node) -> Node | None:
    """The argument that the attack moves, if there is just one."""
    moved = [arg for arg in of.args if arg.perturbed]
    return moved[0] if len(moved) == 1 else None


def _other(of: Node, one: Node) -> Node:
    return of.args[of.args[0] is one]


def _rises_with(of: Node, inner: Node) -> bool:
    if isinstance(of.op, atoms.Multiply):
        return (number(_other(of, inner)) or 0) > 0
    if isinstance(of.op, atoms.Subtract):
        return inner is of.args[0]
    return isinstance(of.op, atoms.Atom) and of.op.elementwise and of.op.direction > 0 and not of.op.singular

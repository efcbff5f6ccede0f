"""Lowering a statement in the form in which it is convex, if one is found."""

from dataclasses import replace

from cslmodel._evaluation.binding import Binding
from cslmodel._evaluation.fitting import extended
from cslmodel._language.constraints import Statement
from cslmodel._language.models import owners

from ..lowering import lower
from ..program import Program
from .products import with_known_products
from .quadratics import with_quadratics


def lower_as_convex(statement: Statement, binding: Binding) -> Program:
    """Lower a simplified statement. It is rewritten only if that makes it convex, and keeps its feasible values."""
    written = program = lower(statement, binding)
    for rewrite in (with_known_products, with_quadratics) if is_hopeful(statement) else ():
        if program.not_convex and (better := rewrite(program)).roots != program.statement.roots:
            program = lower(better, extended(program.binding, better.roots))
    if program is written:
        return written
    return (
        replace(written, obstacle=program.not_convex)
        if program.not_convex
        else replace(program, source=statement)
    )


def is_hopeful(statement: Statement) -> bool:
    """Whether it is free of steps and of nonlinear models, which no rewriting makes convex."""
    roots = statement.roots
    return not any(root.stepped for root in roots) and all(
        each.linear for each in owners(roots) if each.trainable
    )

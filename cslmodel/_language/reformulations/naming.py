"""Giving a definition the name under which it prints."""

from collections.abc import Sequence

from cslmodel._atoms import Named
from cslmodel._errors import ModelingError

from ..expressions import Expr
from ..nodes import mean, node
from ..operands import as_node
from ..printing.text import describe


def per_row(title: str, operand: Expr) -> Expr:
    """Check that a statistic's operand has a value in each row."""
    if (inner := as_node(operand)).distribution is None:
        raise ModelingError(f"{title} takes a value per row, which {describe(inner)} is not.")
    return operand


def named(title: str, operands: Sequence[Expr], definition: Expr, *settings: float) -> Expr:
    """Make a statistic that means `definition` and prints as `title(*operands, *settings)`."""
    means = [mean(as_node(each)) for each in operands]
    return Expr(node(Named(title, tuple(map(float, settings))), as_node(definition), *means))

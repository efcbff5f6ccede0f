"""How widely a value varies over the rows: `variance` and `std`."""

from ..expressions import Expr
from ..nodes import mean, node
from ..operands import as_node
from ..row_statistics import Variance
from .naming import named, per_row


def variance(e: Expr) -> Expr:
    """The mean squared distance of `e` from its mean, divided by n. It is convex if `e` is affine.

    >>> from cslmodel import Distribution
    >>> D = Distribution()
    >>> variance(D["wait"]).by(D["site"]) <= 4
    variance(wait).by(site) <= 4
    """
    return named("variance", [e], _variance(per_row("variance", e)))


def std(e: Expr) -> Expr:
    """The square root of `variance(e)`. It is convex if `e` is affine.

    >>> from cslmodel import Distribution
    >>> std(Distribution()["wait"]) <= 2
    std(wait) <= 2
    """
    return named("std", [e], _variance(per_row("std", e)) ** 0.5)


def _variance(e: Expr) -> Expr:
    return Expr(node(Variance(), mean(as_node(e))))

"""The upper tail of a value over the rows: `quantile` and `cvar`."""

from cslmodel._errors import ModelingError

from ..expressions import Expr
from ..nodes import mean, node
from ..operands import as_node, finite
from ..row_statistics import CVaR, Quantile
from .naming import named, per_row


def quantile(e: Expr, q: float) -> Expr:
    """The least value at or under which a share `q` of the rows lies. It is never interpolated.

    A limit on it is a rate: `quantile(e, q) <= c` means `P[e <= c] >= q`.

    >>> from cslmodel import Distribution
    >>> quantile(Distribution()["wait"], 0.95) <= 30
    quantile(wait, 0.95) <= 30
    """
    return _of_tail(Quantile, e, q)


def cvar(e: Expr, q: float) -> Expr:
    """The mean of the largest `1 - q` share of the values of `e`. It is convex if `e` is.

    >>> from cslmodel import Distribution
    >>> cvar(-Distribution()["gain"], 0.95) <= 0.1
    cvar(-gain, 0.95) <= 0.1
    """
    return _of_tail(CVaR, e, q)


def _of_tail(kind: type[Quantile | CVaR], e: Expr, q: float) -> Expr:
    if not 0 < (share := float(finite(q, f"The q of {kind.name}"))) < 1:
        advice = f"For {share:g}% write {share / 100:g}." if 1 < share < 100 else "For every row use always."
        raise ModelingError(f"The q of {kind.name} is a share above 0 and below 1, not {q!r}. {advice}")
    return named(kind.name, [e], Expr(node(kind(share), mean(as_node(per_row(kind.name, e))))), share)

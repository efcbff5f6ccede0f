"""How well a score ranks the rows: `auc`."""

from ..expressions import Expr
from ..nodes import mean, node
from ..operands import as_event, as_node, negation
from ..row_statistics import Auc
from .naming import named, per_row


def auc(score: Expr, label: Expr) -> Expr:
    """The chance that a row where `label` is true has a higher `score` than one where it is false.

    A tie counts a half. It is for `evaluate` and `certify`, and `solve` refuses it.

    >>> from cslmodel import Distribution
    >>> D = Distribution()
    >>> auc(D["score"], D["status"] == "late") >= 0.8
    auc(score, status == 'late') >= 0.8
    """
    scores, event = as_node(per_row("auc", score)), as_event(per_row("auc", label), "The label of auc")
    definition = Expr(node(Auc(), mean(scores, event), mean(scores, negation(event))))
    return named("auc", [score, Expr(event)], definition)

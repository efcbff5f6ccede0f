"""A solution's figures in words, shared by every view of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cslmodel._compiler.trained import Standing, Trained
from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._display.page import counted
from cslmodel._evaluation.evaluator import RoundedSummary
from cslmodel._language.constraints import Comparison
from cslmodel.bounds._display import group_text, number
from cslmodel.bounds._page.evidence import WITHHELD

STATUSES = {
    "optimal": "It meets the constraints on the training rows, and is proved the best that does.",
    "feasible": "It meets the constraints on the training rows. It is not proved the best that does.",
    "violated": "It breaks at least one constraint on the training rows.",
}


def figure(value: float, limit: float | None = None) -> str:
    """Four digits, or as many as tell the value from its limit."""
    return number(value, limit) if math.isfinite(value) else "undefined" if math.isnan(value) else str(value)


def rows_text(rows: Mapping[str, int]) -> str:
    if len(rows) == 1:
        return counted(sum(rows.values()), "row")
    return ", ".join(f"{counted(count, 'row')} of {name}" for name, count in rows.items()) or "no data"


def excess(sense: str, standing: Standing) -> float:
    """How far the worst part of a constraint is past its limit; negative where it has slack."""
    difference = standing.left - standing.right
    return {"<=": difference, ">=": -difference, "==": abs(difference)}[sense]


def objective_text(trained: Trained) -> str:
    is_redacted = any(isinstance(each, RoundedSummary) for each in trained.statistics.values())
    is_undefined = any(not each.count.all() for each in trained.statistics.values())
    is_withheld = math.isnan(trained.value) and is_redacted and not is_undefined
    return WITHHELD if is_withheld else f"{trained.value:.6g}"


def _is_withheld(side: float, standing: Standing) -> bool:
    return math.isnan(side) and 0 < (standing.rows or 0) < FEWEST_ROWS


def value_text(standing: Standing) -> str:
    """A value that is met may round to its limit. One that is not shows where they differ."""
    if _is_withheld(standing.left, standing):
        return WITHHELD
    if standing.met and figure(standing.left) == figure(standing.right):
        return figure(standing.left)
    return figure(standing.left, standing.right)


def limit_text(sense: str, standing: Standing) -> str:
    if _is_withheld(standing.right, standing):
        return f"{sense} {WITHHELD}"
    close = value_text(standing) != figure(standing.left)
    return f"{sense} {figure(standing.right, standing.left if close else None)}"


def met_text(sense: str, standing: Standing) -> str:
    """Say whether a constraint is met, and name the tolerance where it is met only thanks to that."""
    if not standing.met:
        return "VIOLATED"
    rounding = 8 * np.finfo(float).eps * (abs(standing.left) + abs(standing.right))
    return f"met within {standing.tolerance:.2g}" if excess(sense, standing) > rounding else "met"


def worst_part(comparison: Comparison, standing: Standing) -> str:
    """Which of its many values a constraint is shown by."""
    multiplier = standing.multiplier
    if comparison.per_row:
        return f"worst of {counted(standing.rows or 0, 'row')}, rounded"
    if isinstance(multiplier, Mapping):
        return f"{group_text(standing.group)} (worst of {len(multiplier):,})"
    return f"worst of {np.size(multiplier):,} entries" if np.ndim(multiplier) else ""


def total(multiplier: Any) -> float:
    """The gain per unit of loosening the limit for all its groups, entries or rows at once."""
    with np.errstate(all="ignore"):
        return float(np.sum(list(multiplier.values()) if isinstance(multiplier, Mapping) else multiplier))


def most_telling(trained: Trained, most: int) -> list[str]:
    """Constraints in the problem's order. Of too many, those that are broken and then those that cost most."""
    ranked = sorted(
        trained.standings,
        key=lambda name: (trained.standings[name].met, -abs(total(trained.standings[name].multiplier))),
    )
    kept = set(ranked[:most])
    return [name for name in trained.standings if name in kept]


def multiplier_text(trained: Trained, name: str) -> str:
    """What a multiplier says about the price of its constraint."""
    standing, sense = trained.standings[name], trained.statement.constraints[name].sense
    price = total(standing.multiplier)
    if not standing.met or not math.isfinite(price):
        return "The constraint is not met, so its multiplier is no price."
    # A round step of one to ten per cent of the limit.
    step = (
        10.0 ** (math.floor(math.log10(abs(standing.right))) - 1)
        if 0 < abs(standing.right) < math.inf
        else 0.01
    )
    if not price or abs(price) * step <= 1e-9 * abs(trained.value):
        return "Loosening this limit a little would gain next to nothing."
    better = (price > 0) == trained.statement.maximize
    sentence = (
        f"{'Lowering' if sense == '>=' else 'Raising'} the limit by {step:g} would "
        f"{'raise' if better else 'lower'} the objective by about {abs(price) * step:.2g}."
    )
    if isinstance(standing.multiplier, Mapping) and len(standing.multiplier) > 1:
        shares = {group: abs(total(each)) for group, each in standing.multiplier.items()}
        first = max(shares, key=shares.__getitem__)
        sentence += (
            f" The group {group_text(first)} accounts for {shares[first] / sum(shares.values()):.0%} of that."
        )
    return sentence

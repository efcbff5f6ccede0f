"""The plot of a trade-off."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cslmodel._display.text import one_line

from ..sweep import Point, Sweep
from . import figures

_TRAINING, _BROKEN, _HELD_OUT = figures.COLOURS[:3]


def plot(sweep: Sweep) -> Figure:
    figure, (cost, reached) = figures.panels(2, width=9, height=4, stacked=False)
    points = sorted(sweep.points, key=lambda point: point.limit or 0)
    limits = np.array([point.limit for point in points], dtype=float)
    entries: dict[str, Any] = {}
    for axes, measure in ((cost, "objective"), (reached, "achieved")):
        entries |= _curves(axes, sweep, points, measure)
        figures.literal(axes.set_xlabel(f"limit on {one_line(sweep.constraint, 40)}"))
        axes.set_ylabel(measure)
    if logarithmic := limits[0] > 0 and limits[-1] >= 50 * limits[0] and np.median(limits) < limits[-1] / 4:
        cost.set_xscale("log")
    if logarithmic and all(value > 0 for line in reached.lines for value in _drawn(line, reached)):
        reached.set_yscale("log")
    diagonal = (np.geomspace if logarithmic else np.linspace)(limits[0], limits[-1], 100)
    (entries["the limit"],) = reached.plot(diagonal, diagonal, color="#d1d5db", linewidth=6, zorder=1)
    cost.set_title(f"What it costs ({'higher' if sweep.maximize else 'lower'} is better)", loc="left")
    side = {"<=": "at most", ">=": "at least", "==": "equal to"}[sweep.sense]
    reached.set_title(f"What it achieves ({side} the limit)", loc="left")
    figures.legend(
        figure,
        [(handle, label) for label, handle in entries.items()],
        min(len(entries), 4 if len(entries) < 5 else 3),
    )
    return figure


def _drawn(line: Any, axes: Axes) -> Sequence[float]:
    """The heights of a line, unless it only marks places along the foot of the panel."""
    on_foot = line.get_transform() is axes.get_xaxis_transform()
    return [] if on_foot else [value for value in line.get_ydata() if not math.isnan(value)]


def _curves(axes: Axes, sweep: Sweep, points: Sequence[Point], measure: str) -> dict[str, Any]:
    """A model that breaks its limit is no point of the curve, so it is marked apart."""
    entries = {}
    limits = np.array([point.limit for point in points], dtype=float)
    series = [("training rows", measure, _TRAINING)]
    series += [("held-out rows (estimate)", f"holdout_{measure}", _HELD_OUT)] if sweep.has_holdout else []
    for label, name, colour in series:
        values = [getattr(point, name) if point.is_met else math.nan for point in points]
        (entries[label],) = axes.plot(limits, values, "o-", color=colour, markersize=5, linewidth=1.6)
        if sweep.free.is_met:
            axes.axhline(getattr(sweep.free, name), color=colour, linestyle="--", linewidth=1)
    if sweep.free.is_met:
        (entries["without the constraint"],) = axes.plot([], [], "--", color=figures.GREY, linewidth=1)
    for status, marker in (("violated", "o"), ("infeasible", "x"), ("unbounded", "v"), ("failed", "s")):
        chosen = [point for point in points if point.status == status]
        if chosen:
            on_foot = status != "violated"
            (entries[status],) = axes.plot(
                np.array([point.limit for point in chosen], dtype=float),
                [0.0 if on_foot else getattr(point, measure) for point in chosen],
                marker,
                color=_BROKEN,
                markerfacecolor="white",
                markeredgewidth=1.6,
                clip_on=False,
                zorder=3,
                transform=axes.get_xaxis_transform() if on_foot else axes.transData,
            )
    return entries

"""The plot of a solve's progress."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.trained import Trained
from cslmodel._display.text import one_line

from . import figures, wording


def plot(trained: Trained) -> Figure:
    """The objective, and the slack and multiplier of the constraints that matter most."""
    history = trained.history
    steps = _series([entry.get("step", index) for index, entry in enumerate(history)])
    end = np.nan_to_num(steps[-1]) if len(steps) else 0
    names = wording.most_telling(trained, len(figures.COLOURS))
    figure, axes = figures.panels(3 if names else 1, width=7, height=6.6 if names else 3.2, stacked=True)

    def draw(panel: Axes, values: Array, final: float, colour: str) -> tuple[Any, Any]:
        (line,) = panel.plot(
            steps, values, color=colour, linewidth=1.4, marker="." if len(steps) < 30 else ""
        )
        (result,) = panel.plot(
            [end], [final], "D", color=colour, markersize=7, markeredgecolor="white", zorder=3
        )
        return line, result

    _, result = draw(
        axes[0], _series([entry.get("objective") for entry in history]), trained.value, "#111827"
    )
    axes[0].set_ylabel("objective")
    # Slacks of very different sizes share a panel only as shares of their limits.
    limits = [abs(trained.standings[name].right) for name in names]
    relative = bool(limits) and min(limits) > 0 and max(limits) > 5 * min(limits)
    entries = []
    for name, limit, colour in zip(names, limits, figures.COLOURS, strict=False):
        standing, unit = trained.standings[name], limit if relative else 1
        slack = -wording.excess(trained.statement.constraints[name].sense, standing)
        line, _ = draw(axes[1], _of(history, "slack", name) / unit, slack / unit, colour)
        draw(axes[2], _of(history, "multipliers", name), wording.total(standing.multiplier), colour)
        entries.append((line, name))
    for panel, label in zip(axes[1:], ("slack / limit" if relative else "slack", "multiplier"), strict=False):
        panel.set_ylabel(label)
        panel.axhline(0, color=figures.GREY, linewidth=0.9, linestyle="--", zorder=1)
    columns = 4 if all(len(name) < 16 for name in names) else 2
    figures.legend(figure, [*entries, (result, "the solution")], columns)
    axes[-1].set_xlabel("step")
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(steps) < 2:
        axes[-1].set_xlim(end - 0.5, end + 0.5)
    hidden = len(names) < len(trained.standings)
    title = f"Training on {one_line(trained.backend, 20)}: {trained.status}"
    title += f" ({len(names)} of {len(trained.standings):,} constraints shown)" if hidden else ""
    figures.literal(axes[0].set_title(title, loc="left"))
    figure.align_ylabels()
    return figure


def _of(history: Sequence[Mapping[str, Any]], key: str, name: str) -> Array:
    return _series(
        [entry[key].get(name) if isinstance(entry.get(key), Mapping) else None for entry in history]
    )


def _series(values: Sequence[Any]) -> Array:
    """A gap wherever an entry lacks the number: the keys of a history vary with the backend and the release."""
    return np.array([value if isinstance(value, numbers.Real) else math.nan for value in values], dtype=float)

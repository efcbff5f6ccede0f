"""A trade-off on one screen, as text and for notebooks."""

import math

import numpy as np

from cslmodel._display.markup import bullets, element, notebook_table, notebook_view
from cslmodel._display.text import one_line, text_table

from ..sweep import Point, Sweep

_MOST_LIMITS = 20


def as_text(sweep: Sweep) -> str:
    return "\n".join([_heading(sweep), *text_table(*_table(sweep)), *_notes(sweep)])


def as_html(sweep: Sweep) -> str:
    heading = element("p", element("strong", _heading(sweep)))
    return notebook_view(heading, notebook_table(*_table(sweep)), bullets(_notes(sweep)))


def _heading(sweep: Sweep) -> str:
    return f"Trade-off: {one_line(sweep.constraint, 60)} {sweep.sense} limit"


def _table(sweep: Sweep) -> tuple[list[str], list[list[str]]]:
    def line(point: Point) -> list[str]:
        figures = (
            "" if math.isnan(value) else f"{value + 0.0:.{6 if name.endswith('objective') else 4}g}"
            for name, value in sweep.figures(point).items()
        )
        return ["none" if point.limit is None else f"{point.limit:.6g}", point.status, *figures]

    count = len(sweep.points)
    shown = np.linspace(0, count - 1, min(count, _MOST_LIMITS)).round().astype(int)
    header = ["limit", "status", *sweep.figures(sweep.free)]
    return header, [*(line(sweep.points[index]) for index in shown), line(sweep.free)]


def _notes(sweep: Sweep) -> list[str]:
    count = len(sweep.points)
    notes = {
        f"{_MOST_LIMITS} of {count:,} limits are shown; .to_frame() has them all.": count > _MOST_LIMITS,
        "A solve that is not optimal may have a better answer, so its price is approximate.": any(
            point.status == "feasible" for point in (*sweep.points, sweep.free)
        ),
        "Held-out figures are estimates. Choosing by them spends those rows: certify on others.": sweep.has_holdout,
    }
    return [note for note, applies in notes.items() if applies]

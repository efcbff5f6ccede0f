"""A certificate's interval drawn against its limit, as inline SVG that stretches to any width."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cslmodel._display.markup import Markup, element

if TYPE_CHECKING:
    from .._report import Row

SIGNS = {"<=": "\N{LESS-THAN OR EQUAL TO}", ">=": "\N{GREATER-THAN OR EQUAL TO}", "==": "="}
_MARGIN = 8  # per cent of the width, on each side


def scale(rows: Sequence[Row]) -> tuple[float, float]:
    """One axis for all the groups of a constraint."""
    values = [value for row in rows for value in (row.estimate, row.lower, row.upper, row.limit)]
    finite = [value for value in values if value is not None and math.isfinite(value)]
    return min(finite, default=0), max(finite, default=0)


def drawing(row: Row, low: float, high: float) -> Markup:
    """The side of the limit that is allowed is shaded. A missing bound runs off the edge as a dashed line."""

    def at(value: float) -> float:
        if math.isinf(value):
            return 0 if value < 0 else 100
        # Halved, so that the difference of two huge numbers cannot overflow.
        span = high / 2 - low / 2
        return _MARGIN + (100 - 2 * _MARGIN) * ((value / 2 - low / 2) / span if span else 0.5)

    def line(start: float, end: float, kind: str, top: int = 15, bottom: int = 15) -> Markup:
        return element("line", x1=f"{start:.2f}%", x2=f"{end:.2f}%", y1=top, y2=bottom, class_=kind)

    parts = [line(0, 100, "axis")]
    if row.limit is not None:
        place = at(row.limit)
        if row.sense != "==":
            start, width = (0, place) if row.sense == "<=" else (place, 100 - place)
            parts.insert(
                0, element("rect", x=f"{start:.2f}%", width=f"{width:.2f}%", y=3, height=24, class_="allowed")
            )
        anchor = "start" if place < 20 else "end" if place > 80 else "middle"
        parts += [
            line(place, place, "limit", 0, 30),
            element(
                "text",
                f"must be {SIGNS[row.sense or '<=']} {row.limit + 0.0:.6g}",
                x=f"{place:.2f}%",
                y=42,
                text_anchor=anchor,
            ),
        ]
    known = [at(value) for value in (row.lower, row.estimate, row.upper) if math.isfinite(value)]
    if known:
        for bound, nearest in ((row.lower, known[0]), (row.upper, known[-1])):
            ends = (
                line(at(bound), nearest, "open")
                if math.isinf(bound)
                else line(at(bound), at(bound), "bar", 9, 21)
            )
            parts.append(ends)
        parts.append(line(min(known), max(known), "bar"))
    if math.isfinite(row.estimate):
        parts.append(element("circle", cx=f"{at(row.estimate):.2f}%", cy=15, r=4.5))
    words = (
        "The bounds" if row.limit is None else f"The bounds against the limit, {row.sense} {row.limit:.6g}"
    )
    height = 30 if row.limit is None else 46
    return element("svg", *parts, width="100%", height=height, role="img", aria_label=words)

"""The tables behind a certificate's verdicts."""

import math
from collections.abc import Iterator
from itertools import groupby

from cslmodel._data.disclosure import FEWEST_ROWS
from cslmodel._display.markup import Markup, element, joined
from cslmodel._display.page import aside, counted, table

from .._display import group_text, number
from .._evidence import Breakdown, Decisions, Evidence, Figure, Tally

WITHHELD = "withheld"


def breakdown(found: Breakdown) -> Markup:
    """List each grouped statistic in a table of its own, and the others in one together."""
    parts = []
    for statistic, same in groupby(found.figures, lambda each: each.group is not None and each.statistic):
        rows = [
            (
                group_text(each.group) if statistic else element("code", each.statistic),
                f"{each.rows:,}",
                _value(each),
            )
            for each in same
        ]
        parts += [element("code", statistic)] if statistic else []
        parts.append(table(("Group" if statistic else "Statistic", "Rows", "Estimate"), rows, "slim"))
    if found.omitted:
        parts.append(
            aside(f"The lowest and the highest groups are listed, and {found.omitted:,} more are not.")
        )
    return element("div", *parts, class_="breakdown")


def _value(figure: Figure) -> str:
    return WITHHELD if figure.value is None else "none" if math.isnan(figure.value) else number(figure.value)


def decisions(evidence: Evidence) -> list[Markup]:
    if not evidence.decisions:
        return []
    first = evidence.decisions[0]
    meaning = (
        "The decision is ", element("code", first.decision), ", and the true outcome is ", element("code", first.label),
        ". A decision is right where they agree. These are counts of held-out rows, with no guarantee of their own.",
    )  # fmt: skip
    parts = [aside(*meaning), *map(_decisions, evidence.decisions)]
    if any(not tally.counts for each in evidence.decisions for tally in each.tallies):
        parts.append(
            aside(
                f"Counts are withheld where they would describe, or give away, fewer than {FEWEST_ROWS} rows."
            )
        )
    return parts


def _decisions(found: Decisions) -> Markup:
    is_binary = len(found.headings) > 2

    def cells(tally: Tally) -> list[str]:
        counts = tally.counts
        if counts and is_binary:
            counts = (counts[0] + counts[3], counts[1] + counts[2], *counts)
        shown = [f"{each:,}" for each in counts] or [WITHHELD] * len(headings)
        return ["All" if found.key is None else group_text(tally.group), f"{tally.rows:,}", *shown]

    headings = ("Right", "Wrong", *found.headings) if is_binary else found.headings
    return table((found.key or "Group", "Rows", *headings), map(cells, found.tallies), "counts")


def identity(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Say which rows were tested, as terms and their meanings."""
    for each in evidence.tables:
        where = f" of {each.distribution}" if len(evidence.tables) > 1 else ""
        yield f"Held-out rows{where}", f"{each.rows:,}"
        unit = "one for each row" if each.unit is None else f"one for each value of {each.unit}"
        yield f"Units{where}", f"{counted(each.units, 'unit')}, {unit}"
        covers = f"SHA-256 of the {counted(each.columns, 'column')} that the test read, in any order of rows"
        yield f"Table digest{where}", joined([element("code", each.digest), element("small", covers)])

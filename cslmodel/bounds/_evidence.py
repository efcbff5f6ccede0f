"""What a validator wants to see behind a certificate's verdicts. It holds no value of a single row, so it is saved."""

from collections.abc import Hashable
from dataclasses import dataclass

from cslmodel._codecs import COUNT, FLAG, LEVEL, NUMBER, TEXT, listed, one_or_tuple, optional, record


@dataclass(frozen=True)
class HeldOutTable:
    distribution: str
    rows: int
    #: The column whose values are the independent draws, and how many it has; None if each row is one.
    unit: str | None
    units: int
    #: The SHA-256 of the columns that the test read, and their number.
    digest: str
    columns: int


@dataclass(frozen=True)
class Figure:
    """One statistic of one group. The value is None if it is withheld."""

    statistic: str
    group: Hashable
    rows: int
    value: float | None


@dataclass(frozen=True)
class Breakdown:
    """The statistics that one constraint compares."""

    name: str
    figures: tuple[Figure, ...]
    #: How many groups are left out, between the lowest and the highest.
    omitted: int
    #: Whether both sides hold statistics, so that its rows are for the left one less the right.
    is_difference: bool


@dataclass(frozen=True)
class Tally:
    """The decisions in one group. `counts` follow the headings of its `Decisions`, and are empty if withheld."""

    group: Hashable
    rows: int
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Decisions:
    """A classifier's right and wrong decisions, by one key."""

    decision: str
    label: str
    key: str | None
    headings: tuple[str, ...]
    tallies: tuple[Tally, ...]


@dataclass(frozen=True)
class Evidence:
    tables: tuple[HeldOutTable, ...]
    breakdowns: tuple[Breakdown, ...]
    decisions: tuple[Decisions, ...]
    #: The constraints whose figures must be rounded, lest these give a few rows away by subtraction.
    rounded: tuple[str, ...]


_GROUP = one_or_tuple(optional(LEVEL))
_TABLE = record(
    HeldOutTable, distribution=TEXT, rows=COUNT, unit=optional(TEXT), units=COUNT, digest=TEXT, columns=COUNT
)
_FIGURE = record(Figure, statistic=TEXT, group=_GROUP, rows=COUNT, value=optional(NUMBER))
_TALLY = record(Tally, group=_GROUP, rows=COUNT, counts=listed(COUNT))
_DECISIONS = record(
    Decisions, decision=TEXT, label=TEXT, key=optional(TEXT), headings=listed(TEXT), tallies=listed(_TALLY)
).where(
    lambda each: all(len(tally.counts) in (0, len(each.headings)) for tally in each.tallies),
    "the counts do not fit their headings",
)
EVIDENCE = record(
    Evidence,
    tables=listed(_TABLE),
    breakdowns=listed(
        record(Breakdown, name=TEXT, figures=listed(_FIGURE), omitted=COUNT, is_difference=FLAG)
    ),
    decisions=listed(_DECISIONS),
    rounded=listed(TEXT),
)

"""What `certify`, `bounds` and `optimality` return."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from cslmodel._errors import ModelingError, suggestion
from cslmodel._files import replacing

from . import _display
from ._evidence import Evidence

if TYPE_CHECKING:
    import pandas as pd

    from ._page.report import Subject

Verdict = Literal["holds", "violated", "undetermined"]
Sense = Literal["<=", ">=", "=="]

#: Comes before an error's message at the end of a note. That may quote a cell, so a page leaves it out.
BECAUSE = " The cause: "
FLAGS = ("against_attack", "vacuous")
_SEVERITY = {None: 0, "holds": 0, "undetermined": 1, "violated": 2}
#: A printed report fits one screen with its notes; a notebook scrolls.
_ROWS_IN_TEXT, _ROWS_IN_HTML = 14, 200


class MissingRowError(ModelingError, KeyError):
    """A report has no such row."""

    __str__ = Exception.__str__  # KeyError would show the message in quotes


@dataclass(frozen=True, kw_only=True)
class Row:
    """What is known of one quantity in the population.

    Attributes:
        name: The constraint's name, or that of another quantity such as "objective".
        group: The group of a `.by` (a tuple, for several keys), else None.
        estimate: The left side as written, on the rows given; left minus right where both hold statistics.
            NaN where there is nothing to measure.
        lower: A one-sided bound on the population's value; -inf where there is none.
        upper: The same from above.
        sense: "<=", ">=" or "==", or None for a quantity without a limit.
        limit: The constant on the right, or None.
        verdict: "holds", "violated" or "undetermined"; None for a bound with no limit to meet.
        method: How the bounds were reached.
        count: The rows behind the estimate; those of the smallest group, where it reads several.
        rows_needed: About how many held-out rows in all would decide an undetermined row. None where it is
            decided, or where more rows are not what it lacks.
        note: Why the row is undetermined and what to supply, or what qualifies its verdict.
        assumptions: What this row rests on, beyond the report's own assumptions.
        against_attack: Whether a stronger attack than that of its `worst_case` could overturn it.
        vacuous: Whether its bound is too wide to be of use.
    """

    name: str
    group: Hashable = None
    estimate: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf
    sense: Sense | None = None
    limit: float | None = None
    verdict: Verdict | None = None
    method: str = "none"
    count: int | None = None
    rows_needed: int | None = None
    note: str = ""
    assumptions: tuple[str, ...] = ()
    against_attack: bool = False
    vacuous: bool = False


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report:
    """Bounds and verdicts by name: `report[name]`, or `report[name, group]` for one group of a `.by`.

    For a `.by`, `report[name]` is the worst group's row. Iterating gives the names.

    Attributes:
        title: What kind of report this is.
        delta: The chance of error that it allows.
        rows: Every row, in the order of the problem.
        assumptions: Everything that it rests on, each marked derived, declared or estimated.
        notes: How to read it.

    >>> row = Row(name="errors", estimate=0.03, upper=0.04, sense="<=", limit=0.05, verdict="holds")
    >>> report = Report(title="Held-out certificate", delta=0.05, rows=(row,))
    >>> report.verdict, report["errors"].upper
    ('holds', 0.04)
    """

    title: str
    delta: float
    rows: tuple[Row, ...]
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: The figures behind a certificate's verdicts, and the writer of what its page says of the model.
    _evidence: Evidence | None = None
    _subject: "Callable[[Report], Subject] | None" = None

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any row. A report that judges nothing is undetermined."""
        verdicts = [row.verdict for row in self.rows if row.verdict is not None]
        return max(verdicts, key=_SEVERITY.__getitem__, default="undetermined")

    @cached_property
    def _groups(self) -> dict[str, dict[Hashable, Row]]:
        groups: dict[str, dict[Hashable, Row]] = {}
        for row in self.rows:
            groups.setdefault(row.name, {})[row.group] = row
        return groups

    def __getitem__(self, key: str | tuple[Any, ...]) -> Row:
        name, *keys = key if isinstance(key, tuple) else (key,)
        if name not in self._groups:
            raise MissingRowError(f"The report has no row {name!r}. {suggestion(name, self._groups)}")
        groups = self._groups[name]
        if not keys:
            return worst_first(groups.values())[0]
        group = keys[0] if len(keys) == 1 else tuple(keys)
        if group not in groups:
            remedy = f"Ask for report[{name!r}]." if list(groups) == [None] else suggestion(group, groups)
            raise MissingRowError(f"The row {name!r} has no group {group!r}. {remedy}")
        return groups[group]

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str | tuple):
            try:
                return self[key] is not None
            except MissingRowError:
                pass
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def __bool__(self) -> bool:
        raise ModelingError("A report is neither true nor false. Write report.verdict == 'holds'.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.title, self.delta, len(self.rows)))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON: a missing estimate or bound is None, and a flag appears only if set."""
        return {
            "title": self.title,
            "verdict": self.verdict,
            "delta": self.delta,
            "rows": [_plain_row(row) for row in self.rows],
            "assumptions": list(self.assumptions),
            "notes": _plain(self.notes),
        }

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame with one line per row, and per group."""
        import pandas as pd

        frame = pd.DataFrame([cells(row) for row in self.rows], columns=[field.name for field in fields(Row)])
        return frame.astype({"limit": float, "count": "Int64", "rows_needed": "Int64"})

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page for a validator, whatever the verdict. It holds no value of a single row."""
        from ._page.report import Subject, page

        text = page(self._subject(self) if self._subject else Subject(self))
        with replacing(path) as file:
            file.write(text.encode())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the text about the model, and not the model."""
        return vars(self) | {"_subject": self._subject and self._subject(self)}

    def _ranked(self, name: str) -> list[Row]:
        return worst_first(self._groups[name].values())

    def _shown(self, most: int) -> list[Row]:
        """Choose the rows to print, those that say something first. Of too many, take every name's worst first."""
        ranked = [
            (place, -_SEVERITY[row.verdict], id(row))
            for groups in self._groups.values()
            for place, row in enumerate(worst_first(groups.values()))
        ]
        kept = {identity for *_, identity in sorted(ranked, key=lambda rank: rank[:2])[:most]}
        return sorted((row for row in self.rows if id(row) in kept), key=_says_nothing)

    def __repr__(self) -> str:
        return _display.as_text(self, self._shown(_ROWS_IN_TEXT))

    def _repr_html_(self) -> str:
        return _display.as_html(self, self._shown(_ROWS_IN_HTML))


def gathered(
    title: str, delta: float, rows: Sequence[Row], assumptions: Iterable[str], notes: Iterable[str]
) -> Report:
    """A report whose assumptions are these, then those of its rows."""
    everything = dict.fromkeys([*assumptions, *(each for row in rows for each in row.assumptions)])
    return Report(
        title=title, delta=float(delta), rows=tuple(rows), assumptions=tuple(everything), notes=tuple(notes)
    )


def cells(row: Row) -> dict[str, Any]:
    return {field.name: getattr(row, field.name) for field in fields(row)}


def worst_first(rows: Iterable[Row]) -> list[Row]:
    """Sort rows by verdict, then by how far the deciding bound is on the wrong side of the limit."""

    def badness(row: Row) -> tuple[int, float]:
        limit = row.limit or 0.0
        above, below = row.upper - limit, limit - row.lower
        if row.verdict == "violated":
            above, below = row.lower - limit, limit - row.upper
        excess = {">=": below, "==": max(above, below)}.get(row.sense or "<=", above)
        return _SEVERITY[row.verdict], excess

    return sorted(rows, key=badness, reverse=True)


def _says_nothing(row: Row) -> bool:
    deciding = row.lower if row.sense == ">=" else row.upper
    return row.vacuous or (row.verdict == "undetermined" and not math.isfinite(deciding))


def _plain_row(row: Row) -> dict[str, object]:
    return {name: _plain(value) for name, value in cells(row).items() if value or name not in FLAGS}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)

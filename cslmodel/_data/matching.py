"""Comparing a column's levels with the values that a problem names."""

from collections.abc import Iterable, Sequence

import numpy as np

from cslmodel._errors import DataError, listing, warn

from .columns import Array, Level, Levels, Name, plain
from .spelling import loose, near_miss, shown, tidy, twins

_MISSING_MARKERS = frozenset({"nan", "<na>", "null", "n/a", "#n/a", "\\n"})
_POSSIBLE_MARKERS = frozenset({"na", "?"})  # also North America, and a level in the Adult data


def plain_levels(name: Name, values: Iterable[object]) -> tuple[Level, ...]:
    """The values that a problem names, as levels."""
    levels = []
    for value in [values] if isinstance(values, str) else values:
        level = value if type(value) is str else plain(value)
        if not isinstance(level, str | int | float):
            raise DataError(
                f"{value!r} cannot be a level of column {name!r}. Use text, a number or a boolean; give "
                "missing values a level of their own first, such as 'unknown'."
            )
        levels.append(level)
    return tuple(levels)


def check_distinct(name: Name, column: Levels) -> None:
    """Refuse a column that spells one level in two ways."""
    pair = twins(map(str, column.levels)) if column.is_text else None
    if pair:
        first, second = shown(*pair)
        raise DataError(
            f"column {name!r} has both {first} ({_rows(column, pair[0])}) and {second} "
            f"({_rows(column, pair[1])}), which differ only in case, spaces, punctuation or Unicode form. "
            "Give them one spelling, or clearly different ones if they are different levels."
        )


def check_comparable(name: Name, examples: Sequence[Level], values: Sequence[Level]) -> None:
    """Refuse to compare text with numbers, which could never be equal."""
    is_text = isinstance(examples[0], str)
    for value in values:
        if isinstance(value, str) != is_text:
            pair = near_miss(examples, [value])
            kind = "text" if is_text else "booleans" if isinstance(examples[0], bool) else "numbers"
            raise DataError(
                f"column {name!r} holds {kind}, such as {pair[0] if pair else examples[0]!r}, so no row can "
                f"equal {value!r}. Convert the column or change the comparison."
            )


def matching_levels(name: Name, column: Levels, values: Sequence[Level], known: Iterable[Level]) -> Array:
    """Which levels are among `values`, provided that no other level looks like a misspelling of one."""
    check_comparable(name, column.levels, values)
    wanted, present, trained = set(values), set(column.levels), set(known)
    _check_no_missing_marker(name, column, wanted | trained)
    spellings: dict[str, list[Level]] = {}
    for value in values if column.is_text else ():
        spellings.setdefault(loose(value), []).append(value)
    for level in column.levels:
        for value in () if level in wanted or not spellings else spellings.get(loose(level), ()):
            if level in trained and value in trained:
                continue  # training had both, so they are two levels
            if value not in present:
                missing, found = shown(value, level)
                raise DataError(
                    f"no row of column {name!r} equals {missing}, but it has {found} in "
                    f"{_rows(column, level)}. Clean the column or change the comparison."
                )
            if trained or tidy(str(level)) == tidy(str(value)):
                asked, other = shown(value, level)
                raise DataError(
                    f"column {name!r} has {asked} in {_rows(column, value)} and {other} in "
                    f"{_rows(column, level)}, and the comparison would count only the first. Clean the "
                    f"column, or name both with .isin([{asked}, {other}])."
                )
    return np.array([level in wanted for level in column.levels])


def positions(name: Name, found: Sequence[Level], expected: Sequence[Level]) -> Array:
    """The position in `expected` of each level found, or -1. Near spellings are refused."""
    position = {level: index for index, level in enumerate(expected)}
    strangers = [level for level in found if level not in position]
    if strangers and expected and isinstance(found[0], str) != isinstance(expected[0], str):
        raise DataError(
            f"column {name!r} holds {listing(found, 3)}, but its levels should be {listing(expected, 3)}. "
            "Convert it to that type."
        )
    pair = near_miss(strangers, expected)
    if pair:
        stranger, level = shown(*pair)
        raise DataError(
            f"column {name!r} has the level {stranger} where {level} is expected. Give it that spelling, or "
            "a clearly different one if it is a new level."
        )
    return np.array([position.get(level, -1) for level in found], dtype=np.int64)


def _check_no_missing_marker(name: Name, column: Levels, expected: set[Level]) -> None:
    """In a two-level label, a comparison would count every "nan" as the other level."""
    if len(column.levels) != 3 or column.declared:
        return
    for level in (level for level in column.levels if level not in expected):
        spelling = tidy(str(level))
        message = (
            f"column {name!r} has two levels and {level!r} in {_rows(column, level)}, which looks like a "
            "missing value and would count as unequal. Drop such rows or, if that is meant, rename the level."
        )
        if spelling in _MISSING_MARKERS:
            raise DataError(message)
        if spelling in _POSSIBLE_MARKERS:
            warn(message)


def _rows(column: Levels, level: Level) -> str:
    count = np.count_nonzero(column.codes == column.levels.index(level))
    return "1 row" if count == 1 else f"{count:,} rows"

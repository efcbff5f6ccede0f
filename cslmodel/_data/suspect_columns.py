"""Columns that would encode and mean nothing: numbers or dates held as text, and identifiers."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from cslmodel._errors import DataError, warn

from .columns import Array, Level, Levels, Name
from .disclosure import FEWEST_ROWS

MOST_LEVELS = 100_000  # each is a weight, and a name in the saved file
_NEARLY_ALL = 0.9  # a share that leaves room for placeholders and typing errors
_HANDFUL_OF_LEVELS = 12  # so few values such as "36 months" serve well as labels
_FEWEST_COUNTED = 100  # a shorter run of 1, 2, 3 may be a real quantity
_FEWEST_IDENTIFIERS = 20  # in a smaller table, a level for each row can be chance

_CURRENCY = r"(?:[$\u00a2-\u00a5\u20a0-\u20bf]|(?:US|R|C|A)\$|USD|EUR|GBP|CHF|JPY|kr\.?|z\u0142)"
_SIGN = r"[-+\u2212\u2013]"
# Thousands come in threes, or in twos as in India, so that the version 1.10.0 is no number.
_THOUSANDS = r"(?:(?:[.,'\u2019_\u066c\s]\d{2,3})*[.,'\u2019_\u066c\s]\d{3})?"
_DIGITS = rf"(?:\d+{_THOUSANDS}(?:[.,\u066b]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_AMOUNT = rf"{_SIGN}?\s?{_CURRENCY}?\s?{_SIGN}?{_DIGITS}\s?(?:[%\u2030]|{_CURRENCY})?-?"
_NUMBER = re.compile(rf"""=?["'(]?{_AMOUNT}["')]?""")
_UNIT = r"(?:\u00b0[CF]?|[kKM]|[kmc]?[gm]|lbs?|ml|h|hrs?|hours?|min|ms|s|days?|months?|yrs?|years?)"
_MEASUREMENT = re.compile(rf"{_NUMBER.pattern}{_UNIT}?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[ap]m)?\s?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?"
_DAY = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d\d(?:\d\d)?|\d\d?\.\s?\d\d?\.\s?\d{4}|\d\d\.\d\d\.\d\d"
    r"|(?:19|20)\d\d[-/](?:0\d|1[0-2])|\d{4}\u5e74\d\d?\u6708\d\d?\u65e5"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-\s]?{_MONTH}[-\s,]*\d\d(?:\d\d)?|{_MONTH}\s\d\d?(?:st|nd|rd|th)?,?\s\d{{4}}"
)
_DATE = re.compile(rf"(?:[a-z]+day,?\s|[a-z]{{3}},?\s)?(?:{_DAY})(?:[t,\s]+{_TIME})?|{_TIME}", re.IGNORECASE)
_SHIFT, _SEASON = re.compile(r"\d{1,2}:\d\d"), re.compile(r"(\d{4})[-/](\d\d)")
_CODE = re.compile(r"[A-Z]{1,2}")
_PLACEHOLDER = re.compile(
    r"[-?.*_\u2013\u2014]+|n[./]?[ad]\.?|nan|nat|null|none|nil|missing|unknown|<na>|\\n|[-+]?inf(inity)?|#.+",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(
    r"(?i:|index|level_0|__index_level_\d+__|unnamed: \d+|row|row[\s_]?(?:n[or]|num|number)"
    r"|(?:.*[\W_])?(?:id|uid|uuid|idx)|id[\W_].*)"
    r"|.*[a-z](?:Id|ID)"
)
_RENAMED_DUPLICATE = re.compile(r"(.+)(?:\.[1-9]\d*|_duplicated_\d+)")


def text_as_numbers(name: Name, column: Levels, row_number: Callable[[int], int]) -> DataError:
    """The error for a text column in a place that needs numbers."""
    levels = [str(level) for level in column.levels]
    if _mostly(_MEASUREMENT, name, levels):
        return _numbers_as_text(name, column, row_number, "")
    if column.are_dates or _mostly(_DATE, name, levels):
        return _dates(name, column, "")
    row = int(np.argmax(column.codes >= 0))
    first = levels[column.codes[row]]
    return DataError(
        f"column {name!r} holds text, such as {first!r} in row {row_number(row):,}, where numbers are needed. "
        f"Compare it with a level (D[{name!r}] == {first!r}), number its levels with .codes([...]), "
        "or use features."
    )


def check_text(name: Name, column: Levels, row_number: Callable[[int], int]) -> None:
    """Refuse text that should not become one 0/1 column for each level."""
    if column.declared:
        return
    levels = [str(level) for level in column.levels]
    escape = " If the values really are labels, give the column a categorical type."
    if column.are_dates or (_mostly(_DATE, name, levels) and not _are_shifts_or_seasons(levels)):
        raise _dates(name, column, escape)
    if _mostly(
        _MEASUREMENT if len(levels) > _HANDFUL_OF_LEVELS else _NUMBER, name, levels
    ) and not _are_numbered_labels(column):
        raise _numbers_as_text(name, column, row_number, escape)
    counts = column.counts()
    if (
        len(levels) >= _FEWEST_IDENTIFIERS
        and len(levels) > _NEARLY_ALL * sum(counts)
        and max(counts) < FEWEST_ROWS
    ):
        raise DataError(
            f"column {name!r} looks like an identifier: it has {len(levels):,} different values "
            f"in {sum(counts):,} rows, such as {levels[0][:60]!r}. Leave it out with "
            f"features(exclude=[{name!r}]).{escape}"
        )
    if (
        name in column.levels
        and len(levels) > 1
        and np.count_nonzero(column.codes == levels.index(str(name))) == 1
    ):
        warn(f"column {name!r} has its own name as a value in one row. Is that a repeated header line?")


def check_level_count(name: Name, levels: Sequence[Level]) -> None:
    if len(levels) > MOST_LEVELS:
        raise DataError(
            f"column {name!r} has {len(levels):,} levels, such as {levels[0]!r}, and features takes at most "
            f"{MOST_LEVELS:,}. Merge the rare ones, or leave it out with features(exclude=[{name!r}])."
        )


def check_not_all_distinct(name: Name, column: Levels) -> None:
    """Refuse a level for each row even in a categorical column, since whole frames get that type at once."""
    if len(column.levels) == len(column.codes) >= _FEWEST_IDENTIFIERS:
        raise DataError(
            f"column {name!r} looks like an identifier: every row has a level of its own, such as "
            f"{column.levels[0]!r}. {_leave_out_or_list(name)}"
        )


def check_not_row_numbers(name: Name, values: Array, *, alone: bool) -> None:
    """Refuse whole numbers that are named like an identifier and never repeat; warn of a bare row counter."""
    rows = len(values)
    if values.ndim > 1 or values.dtype == bool or rows < _FEWEST_IDENTIFIERS or values[0] == values[1]:
        return
    remedy = _leave_out_or_list(name)
    if isinstance(name, str) and _IDENTIFIER_NAME.fullmatch(name.strip()):
        if np.array_equal(values, np.round(values)) and len(np.unique(values)) > _NEARLY_ALL * rows:
            raise DataError(
                f"column {name!r} looks like an identifier: its whole numbers, such as {int(values[0])}, "
                f"hardly ever repeat. {remedy}"
            )
    elif (
        not alone
        and rows >= _FEWEST_COUNTED
        and float(values[-1]) - float(values[0]) == rows - 1
        and np.all(np.diff(values) == 1)
    ):
        warn(f"column {name!r} counts the rows, from {int(values[0])}, and is used as a feature. {remedy}")


def is_unnamed(name: Name) -> bool:
    """Whether pandas or Polars made the name up, for a column without a header."""
    return bool(re.fullmatch(r"(Unnamed: \d+|_duplicated_\d+)?", str(name)))


def check_not_duplicate(name: Name, names: frozenset[Name]) -> None:
    """Refuse the name that pandas or Polars gives to the second of two equal headers."""
    match = _RENAMED_DUPLICATE.fullmatch(str(name))
    if match and match[1] in names:
        raise DataError(
            f"column {name!r} looks like a second {match[1]!r}, renamed when the file was read. Drop or "
            "rename it, or list the columns in features([...]) to keep it."
        )


def _leave_out_or_list(name: Name) -> str:
    return f"Leave it out with features(exclude=[{name!r}]), or list it in features([...]) to keep it."


def _mostly(pattern: re.Pattern[str], name: Name, levels: Sequence[str]) -> bool:
    """Whether the levels fit, apart from placeholders and a few strays. "0", "1", "2", "3+" are labels."""
    allowed = len(levels) - _NEARLY_ALL * len(levels)
    fits = strays = 0
    for level in levels:
        text = level.strip()
        if len(text) <= 60 and pattern.fullmatch(text):
            fits += 1
        elif not _PLACEHOLDER.fullmatch(text) and text != str(name):
            strays += 1
            if strays > allowed:
                return False
    return fits > 0


def _are_shifts_or_seasons(levels: Sequence[str]) -> bool:
    """Whether the levels are a few times of day, or pairs of years such as "2010-11"."""
    seasons = [_SEASON.fullmatch(level) for level in levels]
    if all(season and (int(season[1]) + 1) % 100 == int(season[2]) for season in seasons):
        return True
    return len(levels) <= _HANDFUL_OF_LEVELS and all(map(_SHIFT.fullmatch, levels))


def _are_numbered_labels(column: Levels) -> bool:
    """Whether small whole numbers stand beside a letter or two that is as usual as they are, like chromosomes."""
    counts = dict(zip(map(str, column.levels), column.counts(), strict=True))
    numbers = [count for level, count in counts.items() if level.isdecimal() and int(level) <= len(counts)]
    codes = [
        count
        for level, count in counts.items()
        if _CODE.fullmatch(level) and not _PLACEHOLDER.fullmatch(level)
    ]
    return (
        bool(numbers and codes)
        and len(numbers) + len(codes) == len(counts)
        and max(codes) >= max(2, min(numbers))
    )


def _numbers_as_text(name: Name, column: Levels, row_number: Callable[[int], int], escape: str) -> DataError:
    def is_plain(level: Level) -> bool:
        return re.fullmatch(r"-?\d+(\.\d+)?", str(level).strip()) is not None

    # Show the value that kept the reader from seeing numbers.
    code = next((code for code, level in enumerate(column.levels) if not is_plain(level)), 0)
    row = row_number(int(np.argmax(column.codes == code)))
    return DataError(
        f"column {name!r} holds numbers as text, with {column.levels[code]!r} in row {row:,}. Convert it "
        "with pandas.to_numeric after removing any units, or read the file with the right decimal=, "
        f"thousands= and na_values=.{escape}"
    )


def _dates(name: Name, column: Levels, escape: str) -> DataError:
    example = next(
        level for level in column.levels if column.are_dates or _DATE.fullmatch(str(level).strip())
    )
    found = f", such as {example}" if column.are_dates else f" as text, such as {example!r}"
    return DataError(
        f"column {name!r} holds dates or times{found}. Derive a number or a label from "
        f"it (days since a start, the month), or leave it out with features(exclude=[{name!r}]).{escape}"
    )

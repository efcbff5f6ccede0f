"""Comparing a column's levels with the values that a problem names."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._errors import DataError, listing, warn

from .columns import Array, Level, Levels, Name, plain, recode
from .spelling import loose, near_miss, respellings, shown, tidy, twins

# What str() and exports make of a missing value. Case matters: Nan is a province, and Null a surname.
_PRINTED_HOLES = frozenset({"nan", "NaN", "<NA>", "NaT", "null", "NULL", "#N/A", "\\N"})
_MISSING_MARKERS = frozenset({"nan", "<na>", "null", "n/a", "#n/a", "\\n"})  # beside just two other levels
_POSSIBLE_MARKERS = frozenset({"na", "?"})  # also North America, and a level in the Adult data
_STRAY_SHARE = 0.02  # "None" in more of the rows is taken for an answer, such as no insurance
_ANSWERS = ({"yes", "y", "true"}, {"no", "n", "false"})
_SHORT_ANSWERS = ({"t", "1"}, {"f", "0"})  # these mean something else beside other levels
_ALL_ANSWERS = frozenset[str]().union(*_ANSWERS, *_SHORT_ANSWERS)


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


def merged(written: Levels, known: Iterable[Level] = ()) -> Levels:
    """Give each level of a column of plain text one spelling, which is training's where it is `known`."""
    counts = dict(zip(map(str, written.levels), written.counts(), strict=True))
    trained = [level for level in known if isinstance(level, str)]
    # A printed hole keeps its spelling, so that it cannot hide in a level such as the province of Nan.
    spelled = list(respellings(counts, [*trained, *sorted(_PRINTED_HOLES.intersection(counts))]).values())
    column = written if spelled == list(counts) else recode(written.codes, spelled)
    if trained and set(spelled) <= set(trained) and twins(spelled):
        return replace(column, declared=True)  # training told them apart, by a categorical type
    return column


def spelled_as(values: Sequence[Level], levels: Iterable[Level]) -> tuple[Level, ...]:
    """Give the values that a problem names the spellings of these levels."""
    texts = {value: 1 for value in values if isinstance(value, str)}
    known = [level for level in levels if isinstance(level, str)]
    if texts.keys() <= set(known):
        return tuple(values)
    spelled: dict[Any, Level] = {**respellings(texts, known)}
    return tuple(spelled.get(value, value) for value in values)


def check_distinct(name: Name, column: Levels) -> None:
    """Refuse two levels that may or may not be one, unless a categorical type says that they are two."""
    pair = twins(map(str, column.levels)) if column.is_text and not column.declared else None
    if pair:
        first, second = shown(*pair)
        raise DataError(
            f"column {name!r} has both {first} ({_rows(column, pair[0])}) and {second} "
            f"({_rows(column, pair[1])}), which differ only in punctuation, markup or the case of a short "
            "code. Give them one spelling or, if they are different levels, give the column a categorical type."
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
    """Mark the levels that are among `values`. Refuse another level that looks like a misspelling of one."""
    check_comparable(name, column.levels, values)
    present, trained = set(column.levels), set(known)
    values = values if column.declared else spelled_as(values, present | trained)
    wanted = set(values)
    check_no_printed_hole(name, column, wanted | trained)
    _check_no_missing_marker(name, column, wanted | trained)
    spellings: dict[str, list[Level]] = {}
    for value in values if column.is_text else ():
        spellings.setdefault(loose(value), []).append(value)
    for level in column.levels:
        for value in () if level in wanted or not spellings else spellings.get(loose(level), ()):
            if (level in trained and value in trained) or (
                column.declared and value in (*present, *column.unused)
            ):
                continue  # training had both, or the type has both, so they are two levels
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
    check_one_vocabulary(name, column, wanted)
    return np.array([level in wanted for level in column.levels])


def positions(name: Name, column: Levels, expected: Sequence[Level]) -> Array:
    """Find the position in `expected` of each of the column's levels, or -1. Near spellings are refused."""
    found = column.levels
    position = {level: index for index, level in enumerate(expected)}
    strangers = [level for level in found if level not in position]
    if strangers and expected and isinstance(found[0], str) != isinstance(expected[0], str):
        raise DataError(
            f"column {name!r} holds {listing(found, 3)}, but its levels should be {listing(expected, 3)}. "
            "Convert it to that type."
        )
    # A categorical type that has both spellings says that they are two levels.
    pair = near_miss(strangers, [level for level in expected if not column.declared or level not in found])
    if pair:
        stranger, level = shown(*pair)
        raise DataError(
            f"column {name!r} has the level {stranger} where {level} is expected. Give it that spelling, or "
            "a clearly different one if it is a new level."
        )
    return np.array([position.get(level, -1) for level in found], dtype=np.int64)


def check_no_printed_hole(name: Name, column: Levels, expected: Collection[Level] = ()) -> None:
    """Refuse a missing value that was turned into text, unless it is among the `expected` levels."""
    for level in column.levels if column.is_text else ():
        text = str(level).strip()
        if (
            text in _PRINTED_HOLES or (text == "None" and _is_stray(column, level))
        ) and level not in expected:
            raise DataError(
                f"column {name!r} has the text {level!r} in {_rows(column, level)}, which looks like a missing "
                "value that was converted to text. Drop such rows, or give them a level such as 'unknown'."
            )


def check_one_vocabulary(name: Name, column: Levels, wanted: Collection[Level] = ()) -> None:
    """Refuse two words for yes, or for no, unless `wanted` has all the words for one of them."""
    words = {level: tidy(str(level)).removesuffix(".0") for level in column.levels} if column.is_text else {}
    others = sum(word not in _ALL_ANSWERS for word in words.values())
    if others > 2 and not any(words.get(level) in _ALL_ANSWERS for level in wanted):
        return  # among many other levels, "N" and "NO" are rather directions or countries
    is_plain = not others or (
        others <= 2 and len(words) - others >= 4
    )  # as when yes and no meet 1 and 0, and "unknown"
    mixed = []
    for long, short in zip(_ANSWERS, _SHORT_ANSWERS, strict=True):
        family = [level for level, word in words.items() if word in long or (word in short and is_plain)]
        if len({words[level] for level in family}) > 1:
            mixed.append(family)
    named = [sum(level in wanted for level in family) / len(family) for family in mixed]
    if mixed and not (1 in named and set(named) <= {0, 1}):
        found = ", and ".join(
            " beside ".join(f"{level!r} ({_rows(column, level)})" for level in family) for family in mixed
        )
        name_all = f", or name them all with .isin({mixed[0]})" if wanted else ""
        raise DataError(
            f"column {name!r} has {found}, which look like one answer and would be counted apart. Give each "
            f"answer one spelling{name_all}."
        )


def _is_stray(column: Levels, none: Level) -> bool:
    """Whether the level "None" is rare, or is unlike the others: they are all lower-case, or all yes or no."""
    others = [str(level) for level in column.levels if level != none]
    if column.declared or not others:
        return False
    is_unlike = all(map(str.islower, others)) or all(tidy(level) in _ALL_ANSWERS for level in others)
    return is_unlike or bool(np.mean(column.codes == column.levels.index(none)) <= _STRAY_SHARE)


def _check_no_missing_marker(name: Name, column: Levels, expected: set[Level]) -> None:
    """Refuse a "nan" in a two-level label, which a comparison would count as the other level."""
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

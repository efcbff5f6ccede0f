"""What to tell the user about a hole, and about a column that is not there."""

from collections.abc import Sequence

from cslmodel._errors import DataError, listing, suggestion

from .columns import Name
from .spelling import trimmed


def missing_value(name: Name, row: int, count: int, rows: int, *, is_label: bool) -> DataError:
    if count == rows > 1:
        return DataError(
            f"column {name!r} has only missing values (NaN, None or blank). Drop it, or fill it in."
        )
    more = f" and in {count - 1:,} more" if count > 1 else ""
    fill = "give them a level such as 'unknown'" if is_label else "fill them in, for example with the median"
    return DataError(
        f"column {name!r} has a missing value ({'None, NaN or blank' if is_label else 'NaN'}) in row "
        f"{row:,}{more}. Drop such rows, as dropna() does, or {fill}."
    )


def column_hint(name: Name, names: Sequence[Name]) -> str:
    # A file read with the wrong separator or header has columns that no close-name search would explain.
    if any(str(name) in str(found).split(mark) for found in names for mark in ";\t|," if mark in str(found)):
        return f"Its columns are {listing(names, 3)}: read the file again with the right separator."
    if 2 * sum(str(found).startswith("Unnamed: ") for found in names) > len(names) or str(
        names[0]
    ).startswith(("sep=", "```")):
        return f"Its columns are {listing(names, 3)}: read the file again from its header row."
    if padded := [found for found in names if isinstance(found, str) and trimmed(found) == name]:
        return f"It has {padded[0]!a}: strip the spaces from the names of the columns."
    return suggestion(name, names)

"""Whether a table's rows can be taken for independent draws."""

from collections.abc import Iterable

from .columns import Array, Name
from .copies import find_copies
from .filters import HANDFUL
from .identifiers import fewest_values, names_someone, unit_hashes, value_counts
from .table import Table


def repeats(table: Table, columns: Iterable[Name], *, meant: Iterable[Name] = ()) -> str | None:
    """Say in one sentence why the rows are not independent draws, or return None. It holds no cell's value.

    `columns` are those that are read. Those in `meant` were chosen by name, and are never identifiers.

    >>> from cslmodel._data import as_table
    >>> repeats(as_table({"customer_id": [*range(50)] * 3, "y": [0, 1] * 75}), ["y"])
    "The column 'customer_id' looks like an identifier, and its values repeat, up to 3 times."
    """
    if (name := repeating_identifier(table, meant=meant)) is not None:
        most = _most_rows(table, name)
        return f"The column {name!r} looks like an identifier, and its values repeat, up to {most:,} times."
    if copies := find_copies(table, columns):
        return (
            f"{copies.rows.sum():,} of its {len(table):,} rows are copies of others, although chance would "
            "not repeat rows like these."
        )
    return None


def repeating_identifier(table: Table, *, meant: Iterable[Name] = ()) -> Name | None:
    """Find a column, read or not, that looks like an identifier and repeats: a person's, or else the finest."""
    excused = set(meant)
    found = [name for name in table.all_names if name not in excused and _most_rows(table, name)]
    return max(found, key=lambda name: (names_someone(name), len(value_counts(table, name))), default=None)


def owners_of_rows(table: Table, unit: Name | None) -> Array | None:
    """Tell whose each row is, by the unit or else by an identifier that repeats. None if each is its own."""
    name = unit if unit in table.all_names else repeating_identifier(table)
    return None if name is None else unit_hashes(table, name)


def _most_rows(table: Table, name: Name) -> int:
    """Count the rows of an identifier's commonest value; 0 if the column is none, or hardly repeats."""

    def count() -> int:
        fewest = fewest_values(table, name)
        if fewest is None or table.is_unique_text(name) or len(counts := value_counts(table, name)) < fewest:
            return 0
        # The commonest value may stand for "unknown".
        return int(counts.max()) if (counts - 1).sum() - (counts.max() - 1) > HANDFUL else 0

    return table.remember(("identifier", name), count)

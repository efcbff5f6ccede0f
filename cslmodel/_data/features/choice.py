"""Which columns `features` reads, and which features each one gets where no basis says otherwise."""

from collections import Counter
from collections.abc import Sequence

from cslmodel._errors import DataError, listing, warn

from .. import suspect_columns
from ..columns import Levels, Name, Numbers
from ..table import Table
from .base import Feature
from .missing import Missing
from .one_hot import OneHot
from .scaled import Scaled
from .sparse import SparseColumns


def chosen_columns(table: Table, columns: Sequence[Name] | None, exclude: Sequence[Name]) -> list[Name]:
    table.require(exclude)
    excluded = set(exclude)
    names = [name for name in (table.names if columns is None else columns) if name not in excluded]
    table.require(names)
    if not len(table):
        raise DataError("there are no rows to fit the features on. Pass more rows.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"features lists {listing(repeated)} more than once. List each column once.")
    return names


def plain_features(table: Table, names: Sequence[Name], standardize: bool, *, swept: bool) -> list[Feature]:
    """Fit these columns. Those that were `swept` in, and not listed on purpose, are looked at with more suspicion."""
    everything = frozenset(table.names)
    for name in names if swept else ():
        suspect_columns.check_not_duplicate(name, everything)
    if empty := [name for name in names if _is_empty(table, name)]:
        if not swept:
            raise DataError(
                f"column {empty[0]!r} has only missing values in the training rows. Leave it out."
            )
        if named := [name for name in empty if not suspect_columns.is_unnamed(name)]:
            warn(f"features leaves out {listing(named)}: the training rows have only missing values there.")
        names = [name for name in names if name not in empty]
    fitted: dict[Name, list[Feature]] = {
        name: [OneHot.fit(table, name)] for name in names if isinstance(table.column(name), Levels)
    }
    fitted |= {name: [SparseColumns.fit(table, name)] for name in names if table.is_sparse(name)}
    for each in Scaled.fit(table, [name for name in names if name not in fitted], standardize):
        fitted[each.column] = [each, Missing.fit(each)] if each.holes else [each]
    for name in names if swept else ():
        column = table.column(name)
        if isinstance(column, Numbers):
            suspect_columns.check_not_row_numbers(name, column.values, alone=len(names) == 1)
        elif isinstance(column, Levels):
            suspect_columns.check_not_all_distinct(name, column)
    return [feature for name in names for feature in fitted[name]]


def _is_empty(table: Table, name: Name) -> bool:
    first = table.take(slice(1)).holes(name)
    return bool(first.size and first.all() and table.holes(name).all())

"""Columns that say whose row it is: recognising them, and hashing their values exactly."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .columns import Array, Levels, Name, Numbers
from .hashing import mix, text_hash
from .spelling import tidy
from .table import Table

_MANY = 20  # fewer values are the levels of a category, unless the name leaves no doubt
_FEW = 3  # a column of two values is a flag, whatever its name
_MOSTLY = 0.7  # the rest may be placeholders
_OFFSET = 0x9E3779B97F4A7C15  # keeps the unit 0 apart from a hole

_WHO = (
    "account|acct|applicant|author|borrower|buyer|caller|candidate|cardholder|child|claimant|client|company|"
    "cust|customer|defendant|device|donor|driver|emp|employee|family|firm|guest|hh|household|individual|"
    "learner|member|participant|passenger|patient|person|player|policy|policyholder|pupil|respondent|seller|"
    "session|speaker|student|subj|subject|subscriber|user|visitor|voter|worker"
)
_ID = "id|ids|uid|uuid|guid|idcode|ident|identifier"
_NAMES_SOMEONE = re.compile(rf"(.* )?({_WHO}) ?({_ID})( hash| x| y| \d+)?|({_ID}) ?({_WHO})|{_ID}")
_NAMES_SOMETHING = re.compile(
    rf"({_WHO})( ?(name|idx|index))?|(.* )?({_WHO}) ?(code|no|nr|nbr|num|number|key|ref|hash)"
    rf"|(.* )?({_ID})( .*)?|(case|group|record|item|order|store|school|movie|product)id|[cehps]id|id ?(no|num)"
    r"|(.* )?(e ?mail|e ?mail address|ssn|mrn|iban|username|full name|(phone|card) (no|number))"
)
_NAMES_A_CATEGORY = re.compile(
    r"(.* )?(age|brand|category|channel|city|class|cat|colou?r|country|county|currency|day|department|diagnosis|"
    r"district|education|ethnicity|gender|genre|grade|hour|icd|industry|job|label|language|level|month|"
    r"nationality|occupation|plan|post|postal|postcode|province|race|reason|region|sector|segment|state|status|"
    rf"target|token|type|week|year|zip|zipcode|zone)( (code|\d+|{_ID}))*"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)")
_PERSONAL_VALUE = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+|\{?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\}?|(?=.*[a-f])[\da-f]{16,}"
    rf"|[a-z]{{1,12}}[-_ #]?\d{{5,}}|({_WHO}|id)[-_ #]?\d+|\d{{3}}-\d\d-\d{{4}}",
    re.IGNORECASE,
)
_SERIAL = re.compile(r"([A-Za-z]{1,12}[-_ #]?)\d{3,}")
_WHOLE = re.compile(r"-?\d{1,18}(?=(\.0+)?$)")


def fewest_values(table: Table, name: Name) -> int | None:
    """Say from how many different values a column is taken for an identifier, or None if it never is."""
    words = _words(name)
    if names_someone(name):
        return _FEW
    if _NAMES_A_CATEGORY.fullmatch(words):
        return None
    if _NAMES_SOMETHING.fullmatch(words) or _look_like_identifiers(table.glimpse(name)):
        return _MANY
    return None


def names_someone(name: Name) -> bool:
    """Whether a column's name leaves no doubt that it identifies a person or an account."""
    return bool(_NAMES_SOMEONE.fullmatch(_words(name)))


def is_roster(table: Table, name: Name) -> bool:
    """Whether a column names people or accounts, and does not merely number the rows, as each table may afresh."""
    if (
        not names_someone(name)
        or re.fullmatch(_ID, _words(name))
        or (column := _scalars(table, name)) is None
    ):
        return False
    if isinstance(column, Levels):
        present = (column.levels[code] for code in np.unique(table.select(column.codes)) if code >= 0)
        numbers = np.unique([float(re.sub(r"\D", "", str(level))[-15:] or 0) for level in present])
    else:
        numbers = np.unique(table.select(column.values))
    return len(value_counts(table, name)) >= _MANY and np.ptp(numbers) != len(numbers) - 1


def _words(name: Name) -> str:
    return " ".join(filter(None, _WORD_BREAK.split(str(name)))).casefold()


def cuts_across(table: Table, name: Name, unit: Name) -> bool:
    """Whether some value of a column has rows in several units."""
    values = unit_hashes(table, name)
    pairs = mix(values) + unit_hashes(table, unit)
    return len(np.unique(pairs[values != 0])) > len(np.unique(values[values != 0]))


def value_counts(table: Table, name: Name) -> Array:
    """Count the rows of each value that could be an identifier: neither a hole, a fraction nor an array."""
    column = _scalars(table, name)
    if isinstance(column, Levels):
        counts = np.bincount(table.select(column.codes) + 1)[1:]
        return counts[counts > 0]
    values = np.empty(0) if column is None else table.select(column.values)
    values = values[np.isfinite(values)]
    return np.unique(values if np.all(values % 1 == 0) else values[:0], return_counts=True)[1]


def unit_hashes(table: Table, name: Name) -> Array:
    """Hash each row's unit with all its digits. 7, 7.0 and "007" are one unit, and a hole hashes to 0."""

    def hashed() -> Array:
        column = _scalars(table, name)
        if column is None:
            return np.zeros(len(table.root), np.uint64)
        if isinstance(column, Levels):
            return np.array([*map(_unit_key, column.levels), 0], np.uint64)[column.codes]
        if column.values.dtype.kind != "f":
            return column.values.astype(np.uint64) + np.uint64(_OFFSET)
        values, codes = np.unique(column.values, return_inverse=True)
        return np.array([_unit_key(value) for value in values.tolist()], np.uint64)[codes]

    return table.select(table.root.remember(("units", name), lambda: mix(hashed())))


def _unit_key(value: object) -> int:
    if value != value:
        return 0
    if isinstance(value, int | float) and value % 1 == 0:
        return (int(value) + _OFFSET) % 2**64
    text = tidy(str(value))
    return _unit_key(int(whole[0])) if (whole := _WHOLE.match(text)) else text_hash(text)


def _scalars(table: Table, name: Name) -> Numbers | Levels | None:
    """Read a column of single values, whatever their type: dates, UUIDs and mixtures are read as printed."""
    if not table.is_readable(name):
        return table.printed(name)
    column = table.column(name)
    if isinstance(column, Numbers) and column.values.size == len(column.values):
        return Numbers(column.values.reshape(-1))
    return column if isinstance(column, Levels) else None


def _look_like_identifiers(texts: Sequence[str]) -> bool:
    """Whether most are addresses, UUIDs, digests or long codes, or else serial numbers with one prefix."""
    prefixes = Counter(serial[1] for text in texts if (serial := _SERIAL.fullmatch(text)))
    personal = sum(len(text) < 256 and bool(_PERSONAL_VALUE.fullmatch(text)) for text in texts)
    return max([personal, *prefixes.values()]) > _MOSTLY * len(texts)

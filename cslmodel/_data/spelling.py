"""When two spellings are probably one level."""

import re
import unicodedata
from collections.abc import Iterable

from .columns import Level

# Spaces between digits stay, since "1 2" is not "12". Joiners stay, since they change words in some scripts.
_BLANKS = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")
_INVISIBLE = re.compile("[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MARKUP = re.compile(r"\x1b\[[\d;]*m|&nbsp;")  # terminal colours and HTML spaces
_WRAPPED = re.compile(r"""(["'`]|\*\*)(?P<quoted>[^*]+)\1|<(?P<tag>\w+)>(?P<tagged>.+)</(?P=tag)>""")
_ACCENTS = re.compile("[\u0300-\u036f]")
_INNER_SEPARATORS = re.compile(r"(?<=[^\W\d_])[-_.'\u2019\u2010-\u2015]+(?=[^\W\d_])")
_DECIMAL = re.compile(r"[-+]?\d{1,15}(\.\d+)?")
_TRUTH = {"true": "1", "false": "0"}


def tidy(text: str) -> str:
    """Text without its case, spaces, Unicode form, enclosing quotes or markup, and final punctuation.

    >>> tidy(" >50K.") == tidy(">50k"), tidy("A") == tidy("A+")
    (True, False)
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    text = text.casefold()
    if text.isalnum():
        return text
    text = _BLANKS.sub("", " ".join(_MARKUP.sub("", text).split()))
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped["quoted"] or wrapped["tagged"]
    return text.rstrip(".,;") or text


def loose(value: Level) -> str:
    """A coarser key, which also drops accents, hyphens within words, and the type of a number.

    Such differences can be real, so they count only where a level is missing or new.

    >>> loose("Côte d'Ivoire") == loose("cote_divoire"), loose("1.0") == loose(True), loose("-1") == loose(1)
    (True, True, False)
    """
    text = tidy(str(value))
    text = _TRUTH.get(text, text)
    if _DECIMAL.fullmatch(text):
        return repr(float(text))
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
    return _INNER_SEPARATORS.sub("", text).rstrip(":!?") or text


def twins(levels: Iterable[str]) -> tuple[str, str] | None:
    """Two levels with one tidy spelling, if there are any."""
    seen: dict[str, str] = {}
    for level in levels:
        first = seen.setdefault(tidy(level), level)
        if first != level:
            return first, level
    return None


def near_miss(strangers: Iterable[Level], expected: Iterable[Level]) -> tuple[Level, Level] | None:
    """One of `strangers` and the expected level that it nearly spells, if there is such a pair."""
    keys = {loose(stranger): stranger for stranger in strangers}
    if keys:
        for level in expected:
            if loose(level) in keys:
                return keys[loose(level)], level
    return None


def shown(first: Level, second: Level) -> tuple[str, str]:
    """Both values quoted, with escapes where they would otherwise look the same on screen."""
    alike = unicodedata.normalize("NFKC", repr(first)) == unicodedata.normalize("NFKC", repr(second))
    return (ascii(first), ascii(second)) if alike else (repr(first), repr(second))

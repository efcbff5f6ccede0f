"""When two spellings are one level, and when they only may be."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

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
# In a shorter run of letters, case may be the whole meaning: the genotypes AA and Aa, or mW and MW.
_WORD = re.compile(r"[^\W\d_]{3,}|\bno\b", re.IGNORECASE)


def respellings(counts: Mapping[str, int], known: Collection[str] = ()) -> dict[str, str]:
    """Give each text the spelling of its level: a `known` one if it can, and else the commonest, trimmed.

    Texts are one level if they differ only in spaces, Unicode form or the case of a word. Where a short code's case
    alone tells two apart, case counts among all that are spelled with those letters.

    >>> respellings({"nurse ": 5, "Nurse": 1, "MANAGER": 1, "AA": 1, "Aa": 1}, known=["manager"])
    {'nurse ': 'nurse', 'Nurse': 'nurse', 'MANAGER': 'manager', 'AA': 'AA', 'Aa': 'Aa'}
    """
    alike: dict[str, list[str]] = {}
    for text in dict.fromkeys([*known, *counts]):
        alike.setdefault(_squeezed(text).casefold(), []).append(text)
    trained, found = set(known), dict[str, str]()
    for texts in alike.values():
        for level in _one_level(texts, trained) if len(texts) > 1 else [texts]:
            fixed = [text for text in level if text in trained]
            usual = fixed[0] if fixed else trimmed(min(level, key=lambda text: (-counts[text], text)))
            found |= {text: text if len(fixed) > 1 else usual for text in level}
    return {text: found[text] for text in counts}


def trimmed(text: str) -> str:
    """Text with single spaces between its words, none around them, and its accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)) or text
    return " ".join(text.split()) or text


def _one_level(texts: list[str], trained: set[str]) -> Iterable[list[str]]:
    """Sort texts that differ only in spaces, Unicode form and case into levels."""
    cases: dict[str, list[str]] = {}
    for text in texts:
        cases.setdefault(_squeezed(text), []).append(text)
    words = {"".join(_WORD.findall(unicodedata.normalize("NFKC", same[0]))) for same in cases.values()}
    has_codes = len(words) < len(cases)
    return cases.values() if has_codes or len(trained.intersection(texts)) > 1 else [texts]


def _squeezed(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    elif " " not in text and text.isprintable():
        return text
    return _BLANKS.sub("", " ".join(text.split()))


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

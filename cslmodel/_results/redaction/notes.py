"""The figures in a solution's notes, which any backend may have written."""

import re
from collections.abc import Collection

from cslmodel._data.disclosure import coarse

_NUMBER = r"\d[\d,]*\d(?:\.\d+)?(?:e[-+]?\d+)?|\d(?:\.\d+)?(?:e[-+]?\d+)?"
#: Quoted names, words and counts are matched only to be passed over.
_PART = re.compile(
    rf"""(?<!\w)'[^']*'|"[^"]*"|[^\W\d]\w*|[\d,]+(?: of [\d,]+)? (?:training )?(?:row|step|iteration|more)"""
    rf"|(?P<figure>{_NUMBER})"
)


def redacted_note(note: str, kept: Collection[float], withheld: Collection[float], problem: str) -> str:
    """Blank each figure unless the problem's text has it, it is one of `kept`, or it is coarse and not `withheld`."""

    def replaced(match: re.Match[str]) -> str:
        if not (text := match["figure"]) or text in written:
            return match[0]
        value = float(text.replace(",", ""))
        digits = max(len(re.sub(r"\D", "", text.partition("e")[0]).lstrip("0")), 1)

        def is_among(figures: Collection[float], digits: int) -> bool:
            return any(float(f"{abs(each):.{digits}g}") == value for each in figures)

        is_harmless = value == coarse(value) and not is_among(withheld, max(digits, 4))
        return text if is_harmless or is_among(kept, max(digits, 4)) else "[withheld]"

    written = set(re.findall(_NUMBER, problem))
    return _PART.sub(replaced, note)

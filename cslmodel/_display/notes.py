"""Notes that keep their facts apart from their advice to the programmer, on which the reader of a page cannot act."""

from collections.abc import Callable


class Note(str):
    """The whole message, which also knows what is left of it without the advice. A plain string is all fact."""

    fact: str

    @classmethod
    def of(cls, text: str, fact: str) -> "Note":
        note = cls(text)
        note.fact = fact
        return note


def fact_of(note: str) -> str:
    return note.fact if isinstance(note, Note) else note


def advice(text: str) -> Note:
    return Note.of(text, "")


def advised(fact: str, remedy: str, joint: str = "") -> Note:
    """A fact and then what to do about it. A `joint` such as ";" makes one sentence of the two.

    >>> note = advised("It is rare.", "try more rows.", ";")
    >>> note, fact_of(note)
    ('It is rare; try more rows.', 'It is rare.')
    """
    start = fact.removesuffix(".") + joint if joint else fact
    return Note.of(f"{start} {remedy}", fact_of(fact))


def sentences(*notes: str) -> Note:
    """Join notes into one, passing over any that is empty."""
    return Note.of(" ".join(filter(None, notes)), " ".join(filter(None, map(fact_of, notes))))


def rewritten(note: str, change: Callable[[str], str]) -> Note:
    return Note.of(change(note), change(fact_of(note)))

"""Text that fits a terminal."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

WIDTH = 110


def wrapped(text: str, indent: str = "") -> list[str]:
    """Break a paragraph into lines, all but the first indented a little further."""
    return textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent=indent + "  ")


def one_line(text: object, most: int) -> str:
    """Drop control characters, and cut in the middle, since a long label ends with what tells it apart."""
    shown = "".join(
        " " if letter.isspace() else "?" if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in str(text)
    )
    return shown if len(shown) <= most else f"{shown[: most // 2 - 2]}...{shown[1 - most // 2 :]}"


def first(items: Sequence[str], most: int, rest: str) -> list[str]:
    """The first few items, and a line that says how many more there are: `rest` with the number in it."""
    return [*items[:most], *([rest.format(f"{len(items) - most:,}")] if len(items) > most else [])]


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], widest: int = 34) -> list[str]:
    """Align the cells in lines, without the columns that are empty."""
    cells = [[one_line(cell, widest) for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = [
        [cell + " " * (width - _width(cell)) for cell in column]
        for column in columns
        for width in [max(map(_width, column))]
    ]
    return ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _width(text: str) -> int:
    """Count the cells of a terminal, of which East Asian letters take two and combining marks none."""
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def digits_apart(value: float, other: float | None) -> int:
    """Four significant digits, or as many as tell two different numbers apart."""
    if other is None or value == other:
        return 4
    return next((n for n in range(4, 17) if f"{value:.{n}g}" != f"{other:.{n}g}"), 17)

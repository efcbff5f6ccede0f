"""Matplotlib figures that pyplot knows nothing of, so that drawing one opens no window and leaks nothing."""

import io
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cslmodel._display.text import one_line

#: Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#6b7280"


class NotebookFigure(Figure):
    """A notebook shows a plain `Figure` only once pyplot has set up its backend."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(image, format="png")
        return image.getvalue()


def panels(count: int, *, width: float, height: float, stacked: bool) -> tuple[Figure, list[Axes]]:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(*((count, 1) if stacked else (1, count)), sharex=True, squeeze=False)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e5e7eb", linewidth=0.7)
        axes.set_axisbelow(True)
    return figure, list(grid.flat)


def literal(artist: Any) -> None:
    """Show a label letter for letter, whatever `$` or `_` it holds."""
    artist.set(parse_math=False, usetex=False)


def legend(figure: Figure, entries: list[tuple[Any, str]], columns: int) -> None:
    """One legend under the panels. Labels are set afterwards, since Matplotlib hides those that start with `_`."""
    box = figure.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(one_line(label, 32))
        literal(text)

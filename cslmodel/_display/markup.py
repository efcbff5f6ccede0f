"""HTML in which a plain string is always text, so that no name from a user or a file can become markup."""

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    """HTML that is already safe."""


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else _escaped(part) for part in parts))


def element(tag: str, /, *children: str, **attributes: object) -> Markup:
    """`class_` is the attribute `class`, and `data_label` is `data-label`. None leaves an attribute out."""
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{tag}{written}>{joined(children)}</{tag}>")


def bullets(items: Iterable[str]) -> Markup:
    points = [element("li", item) for item in items]
    return element("ul", *points) if points else Markup()


def notebook_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    left = "text-align:left"
    return element(
        "table",
        element("thead", element("tr", *(element("th", cell, style=left) for cell in header))),
        element(
            "tbody", *(element("tr", *(element("td", cell, style=left) for cell in row)) for row in rows)
        ),
    )


def notebook_view(*parts: Markup) -> str:
    # These classes keep MathJax from reading "$" in a name as mathematics.
    return str(element("div", *parts, class_="tex2jax_ignore mathjax_ignore"))


def _escaped(text: str) -> str:
    # A lone surrogate, as in a badly decoded name, has no UTF-8 form.
    return html.escape(text.encode(errors="backslashreplace").decode())

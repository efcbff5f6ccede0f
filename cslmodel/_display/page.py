"""The frame of a self-contained HTML page, and the parts that every such page is made of."""

import datetime
from collections.abc import Iterable, Sequence
from importlib import resources

from .markup import Markup, element, joined

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def document(title: str, *parts: Markup) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    today = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC")
    body = element("main", element("h1", title), aside(f"Written by cslmodel on {today}"), *parts)
    head = element("head", _HEAD, element("title", title), element("style", Markup(style)))
    return f"<!doctype html>\n{element('html', head, element('body', body), lang='en')}\n"


def section(title: str, parts: Sequence[Markup]) -> Markup:
    return element("section", element("h2", title), *parts) if any(parts) else Markup()


def aside(*parts: str) -> Markup:
    return element("p", *parts, class_="aside")


def terms(pairs: Iterable[tuple[str, str]]) -> Markup:
    return element("dl", *(joined([element("dt", term), element("dd", meaning)]) for term, meaning in pairs))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str | None = None) -> Markup:
    """Make a table. On a narrow screen each row becomes a list, unless the table is of the kind "slim"."""
    body = (
        element(
            "tr", *(element("td", cell, data_label=title) for cell, title in zip(row, header, strict=True))
        )
        for row in rows
    )
    titles = element("tr", *(element("th", title, scope="col") for title in header))
    return element("table", element("thead", titles), element("tbody", *body), class_=kind)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

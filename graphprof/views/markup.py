"""HTML and SVG in which text is escaped unless it is marked as markup."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from graphprof.views.text import printable


class Markup(str):
    """Already safe to put in a page."""


Content: TypeAlias = "str | Iterable[Content] | None"

_VOID = frozenset({"img", "input", "meta", "link"})


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`class_` stands for `class` and `data_x` for `data-x`. An attribute that is None or False is left out."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else _quoted(value)}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{listed}>" + ("" if name in _VOID else f"{joined(content)}</{name}>"))


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(_printable_lines(content), quote=False))
    return Markup("".join(map(joined, content or ())))


def _quoted(value: object) -> str:
    """Markup is escaped too: as the value of an attribute it is text."""
    return escape(_printable_lines(f"{value:.6g}" if isinstance(value, float) else str(value)))


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))

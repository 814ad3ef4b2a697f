"""Draws a table on the page."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphprof.views.html.parts import bar, key, muted
from graphprof.views.markup import Content, Markup, tag
from graphprof.views.palette import ALWAYS_INFERRED, STYLES
from graphprof.views.tables.columns import CAUSE, DURATION, OF_LIMIT, Column, Query, Table

SHOWN_ROWS = 10  # the rest are a click away
MAX_ROWS = 2_000  # of any grid: enough to list each GPU of a large job
MAX_DRAWN_ROWS = 300  # of a table with bars; thousands of steps would add a megabyte, and pandas has them all


@dataclass(frozen=True)
class Links:
    """Says that a table has a timeline beside it. `locate` gives the attributes that lead to a row's time, if any."""

    locate: Callable[[Any], Mapping[str, int]] = lambda row: {}
    holds: Callable[[Query], bool] = lambda query: True  # whether the timeline has anything to find


class Bar(NamedTuple):
    title: Content
    value: float
    text: str  # the value in words
    style: str
    inferred: bool = False


def draw(
    table: Table,
    owner: Any,
    links: Links | None = None,
    *,
    shown: int = SHOWN_ROWS,
    style: str = "kernel",
    inferred: Container[str] = ALWAYS_INFERRED,
    picture: Callable[[Any], Markup] | None = None,
) -> Content:
    """Each row gets a bar in `style` beside its first time, or else its own `picture` at the end.

    With `links`, a click on a name searches the timeline for it, and a click on a first cell leads to the row's time.
    """
    every = table.rows(owner)
    rows = every[:MAX_DRAWN_ROWS]
    columns = table.filled_columns(rows, owner)
    barred = None if picture else next((column for column in columns if column.format is DURATION), None)
    longest = max(barred.value(row, owner) or 0 for row in rows) if barred else 0

    def cell(column: Column, row: Any) -> Content:
        value, text = column.value(row, owner), column.bare_text(row, owner)
        if value is None:
            return None
        content: Content = text
        if column is columns[0] and links and (link := links.locate(row)):
            content = tag("button", text, class_="link name", **link)
        elif column.format.role == "name":
            content = searchable(column.search(row) if column.search else Query(value), text, links)
        elif column.format is CAUSE and value in STYLES:
            content = key(value, STYLES[value].title, inferred=value in inferred)
        elif column.format is OF_LIMIT:
            content = tag("span", text, class_="meter", style=f"--full:{value:.0%}")
        elif column.format.role == "text":
            content = tag("span", text, class_="name", title=text)
        if column is barred and longest > 0:
            content = tag("span", bar({style: value / longest}, inferred), tag("span", content), class_="gauge")
        if column.remark and (remark := column.remark(row, owner)):
            content = [content, tag("div", remark, class_="muted")]
        return sorting_as(value, content) if isinstance(value, int | float) else content

    kinds = [(column.title, _cell_class(column)) for column in columns] + ([("", "wide")] if picture else [])
    cells = [[*(cell(column, row) for column in columns), *([picture(row)] if picture else [])] for row in rows]
    return grid(table.title, kinds, cells, shown, len(every))


def bar_chart(title: str, bars: Sequence[Bar]) -> Content:
    """A row for each bar, on one scale."""
    longest = max((each.value for each in bars), default=0) or 1
    rows = [
        tag(
            "tr",
            tag("td", each.title, class_="tight"),
            tag("td", bar({each.style: each.value / longest}, {each.style} if each.inferred else ())),
            tag("td", each.text, class_="number"),
        )
        for each in bars
    ]
    return tag("div", tag("h2", title), tag("table", rows), class_="scroll") if rows else None


def _cell_class(column: Column) -> str:
    return "number" if column.format.role == "figure" else "tight" if column.format is CAUSE else ""


def sorting_as(value: float, content: Content) -> Markup:
    """For a cell whose text would sort wrongly, as "9 ms" does against "10 us"."""
    return tag("data", content, value=value)


def searchable(query: Query, text: str, links: Links | None) -> Markup:
    """With a timeline, a click finds the name there."""
    if query.op and _stands_for_none(query.op):
        query = query._replace(op=None)
    if links and not _stands_for_none(query.name) and links.holds(query):
        return tag("button", text, class_="link name", title=query.name, **finding(query))
    return tag("span", text, class_="name", title=query.name)


def finding(query: Query) -> dict[str, str | None]:
    """The attributes that make a button search the timeline."""
    return {"data_search": query.name, "data_op": query.op, "data_other": query.other_name}


def _stands_for_none(name: str) -> bool:
    """Whether the name stands for no name, as "(no module)" does."""
    return name.startswith("(") and name.endswith(")") and "::" not in name


def grid(
    title: str,
    columns: Sequence[tuple[str, str]],
    rows: Sequence[Sequence[Content]],
    shown: int = SHOWN_ROWS,
    total: int = 0,
) -> Content:
    """Ready-made cells, of `total` rows if not all are given. `columns` gives each heading with its cells' class."""
    if not rows:
        return None
    total, rows = max(total, len(rows)), rows[:MAX_ROWS]
    kinds = [kind or None for _, kind in columns]
    head = [
        tag("th", tag("button", name, class_="sort") if name and len(rows) > 1 else name, class_=kind or None)
        for name, kind in columns
    ]
    body = [
        tag(
            "tr",
            [tag("td", cell, class_=kind) for cell, kind in zip(row, kinds, strict=True)],
            class_="more" if number >= shown else None,
        )
        for number, row in enumerate(rows)
    ]
    more = tag("details", tag("summary", f"{len(rows) - shown:,} more")) if len(rows) > shown else None
    left_out = f"This table holds and sorts the first {len(rows):,} of {total:,} rows."
    return tag(
        "div",
        tag("h2", title) if title else None,
        tag("div", tag("table", tag("thead", tag("tr", head)), tag("tbody", body)), class_="scroll"),
        more,
        muted(left_out) if total > len(rows) else None,
        class_="grid",
    )

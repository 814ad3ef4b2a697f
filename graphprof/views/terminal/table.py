"""Draws a table in the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from graphprof.views.tables.columns import Table
from graphprof.views.terminal import parts


def draw(table: Table, owner: Any, limit: int | None = None, *, heading: str = "") -> Iterator[RenderableType]:
    """A blank line and the first `limit` rows; nothing if there are none.

    The column of names goes last, where it has the rest of the line, and is headed by the table's title.
    `heading` replaces the heading of the last column.
    """
    rows = table.rows(owner)[:limit]
    if not rows:
        return
    columns = sorted(table.filled_columns(rows, owner), key=lambda column: column.format.role == "name")
    header = [column.title for column in columns]
    header[-1] = heading or (table.title if columns[-1].format.role == "name" else header[-1])
    yield ""
    cells = ([column.text(row, owner) for column in columns] for row in rows)
    yield parts.table(header, cells, wrap=columns[-1].remark is not None)  # a remark comes last, and would be cut off

"""What a table is made of. Its *owner* is the part of a result that holds its rows, such as a DeviceReport."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from graphprof.common.units import duration, percent
from graphprof.views.text import short_name

# "figure" is set flush right. "name" says what a row is about, and the page can find it in the timeline.
Role = Literal["figure", "text", "name"]


@dataclass(frozen=True)
class Format:
    text: Callable[[Any], str]
    role: Role = "figure"


DURATION = Format(duration)  # the page draws a bar beside a table's first
SHARE = Format(percent)
OF_LIMIT = Format(percent)  # a share of what the hardware can do; the page draws it as a meter
COUNT = Format("{:,}".format)
TEXT = Format(str, "text")
CAUSE = Format(str, "text")  # a key of results/causes.py; the page gives its colour and title
LIST = Format(", ".join, "text")
NAME = Format(str, "name")
KERNEL = Format(short_name, "name")


class Query(NamedTuple):
    """What the timeline must find, to show the work that a row counts."""

    name: str
    op: str | None = None  # only the work that has this as its innermost op
    other_name: str | None = None  # which the row counts too


@dataclass(frozen=True)
class Column:
    title: str
    key: str  # a field of the row; or, with `compute`, what pandas calls the column
    format: Format
    compute: Callable[[Any, Any], Any] | None = None  # from the row and the owner
    prefix: Callable[[Any], str] | None = None  # from the owner: what qualifies each value, such as ">= "
    search: Callable[[Any], Query] | None = None  # from the row, where its name alone would find other work
    remark: Callable[[Any, Any], str | None] | None = None  # from the row and the owner: what to know about a value

    def value(self, row: Any, owner: Any) -> Any:
        return self.compute(row, owner) if self.compute else getattr(row, self.key)

    def text(self, row: Any, owner: Any) -> str:
        """A cell's text with any remark. Not yet escaped for any medium."""
        remark = self.remark and self.remark(row, owner)
        return self.bare_text(row, owner) + (f" ({remark})" if remark else "")

    def bare_text(self, row: Any, owner: Any) -> str:
        """A cell's text with no remark. Empty where the value is None."""
        value = self.value(row, owner)
        return "" if value is None else (self.prefix(owner) if self.prefix else "") + self.format.text(value)


@dataclass(frozen=True)
class Table:
    title: str
    source: str  # the owner's attribute that holds the rows; it may be dotted
    row_type: type  # a dataclass. pandas gets all of its fields, and then the computed columns
    columns: tuple[Column, ...] = ()

    def rows(self, owner: Any) -> Sequence[Any]:
        return attrgetter(self.source)(owner)

    def filled_columns(self, rows: Sequence[Any], owner: Any) -> list[Column]:
        """The columns that have a value in any of these rows."""
        return [column for column in self.columns if any(column.value(row, owner) is not None for row in rows)]

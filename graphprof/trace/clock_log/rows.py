"""Splits a log into columns of cells, past titles, repeated headers and cut lines."""

import codecs
import contextlib
import csv
import functools
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphprof.trace.clock_log import fields, stamps
from graphprof.trace.clock_log.fields import Layout
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Source
from graphprof.trace.model import Ints

Cells = NDArray[np.object_]  # of str

_DELIMITERS = (",", ";", "\t", "|", " ")
_MAX_LINE = 1 << 16  # every column of nvidia-smi takes 6 KB
_MAX_TITLE_LINES = 200
# Lines after a new header must be split again, so batches start small, and double up to what fits the CPU's cache.
_FIRST_BATCH = 16
_MAX_BATCH_CELLS = 1 << 17
_UNIT_APART = re.compile(r"(?<=\S) +(?=[\[(]|(?:MHz|W|%)(?:\s|$))")


class Header(NamedTuple):
    layout: Layout
    delimiter: str
    width: int

    @property
    def usable(self) -> bool:
        return "time" in self.layout and "sm_mhz" in self.layout


@dataclass(frozen=True)
class RowBatch:
    """Successive lines under one header. Those that are not samples have an UNREADABLE stamp."""

    header: Header
    cells: Cells  # a row for each line
    stamps: Ints  # as from stamps.parse()

    def column(self, field: str) -> Cells:
        return self.cells[:, self.header.layout[field]]


class Rows:
    """Iterating gives the log in batches. `record_with` is the command that a refusal recommends."""

    def __init__(self, source: Source, record_with: str) -> None:
        self.skipped = 0
        self.headerless = False
        self._source, self._record_with = source, record_with
        self._header: Header | None = None
        self._partial: Layout = {}  # the best header so far, which may lack a column that we need
        self._lines_done = 0
        self._batch_lines = _FIRST_BATCH
        self._last_row: list[str] = []
        self._bad_time: tuple[int, str] | None = None

    def __iter__(self) -> Iterator[RowBatch]:
        for lines, ended in _blocks(self._source):
            first = self._lines_done
            while (done := self._lines_done - first) < len(lines):
                if self._header:
                    yield self._batch(self._header, lines[done : done + self._batch_lines], ended)
                elif self._lines_done > _MAX_TITLE_LINES and not self._last_row:
                    raise Refusal(self._why_empty())
                elif self._take_header(line := lines[done]) or self._partial or not self._starts_bare(line):
                    self._lines_done += 1
        if not self._last_row:
            raise Refusal(self._source.fault or self._why_empty())

    def _batch(self, header: Header, lines: list[str], ended: bool) -> RowBatch:
        """A batch of these lines, up to and including any that changes the header."""
        cells, layout, width = self._cells(header, lines, ended), header.layout, header.width
        times = [cells[:, layout[field]] for field in ("date", "time") if field in layout]
        found = stamps.parse(map(" ".join, zip(*times, strict=True)))
        if len(times) > 1 and len(rows := np.flatnonzero(found[:, stamps.FORM] == stamps.UNREADABLE)):
            found[rows] = stamps.parse(times[-1][rows])  # the time may have a date of its own
        readable = found[:, stamps.FORM] != stamps.UNREADABLE
        self._batch_lines = min(2 * self._batch_lines, _MAX_BATCH_CELLS // width + 1)
        stop = len(lines)
        for row in np.flatnonzero(~readable).tolist():
            line = lines[row]
            if not self._bad_time and re.search(r"\d", time := " ".join(each[row].strip() for each in times)):
                self._bad_time = (self._lines_done + row + 1, time)
            if not self._take_header(line):
                self.skipped += ended and line.lstrip(' "')[:1].isdigit()
            elif self._header != header:
                stop, self._batch_lines = row + 1, _FIRST_BATCH
                break
        if len(rows := np.flatnonzero(readable[:stop])):
            self._last_row = list(cells[rows[-1]])
        self._lines_done += stop
        return RowBatch(header, cells[:stop], found[:stop])

    def _cells(self, header: Header, lines: list[str], ended: bool) -> Cells:
        """A row of `header.width` cells for each line."""
        delimiter, width = header.delimiter, header.width
        if ended and delimiter != " " and all(lines) and '"' not in "".join(lines):  # plain lines are split all at once
            with contextlib.suppress(ValueError):  # they differ in width
                cells = np.loadtxt(lines, object, comments=None, delimiter=delimiter, ndmin=2)
                if cells.shape == (len(lines), width):
                    return cells
        above, rows = self._last_row, []
        for line in lines:
            row = _split(line, delimiter)
            last = len(row) - 1
            may_be_cut = (len(row) < width or not ended) and last < len(above) and re.search(r"\d", above[last])
            if may_be_cut and len(row[last]) < len(above[last].strip()):
                row.pop()  # `14` may be what is left of `1410`
            above = [""] * width if any(row[width:]) else row[:width] + [""] * (width - len(row))
            rows.append(above)
        return np.array(rows, object)

    def _take_header(self, line: str) -> bool:
        """Whether the line is a header. One with a time and a clock holds from here on."""
        if (header := _header(line)) is None:
            return False
        self._partial = max(self._partial, header.layout, key=len)
        if header.usable:
            self._header = header
        elif len(header.layout) > 2:
            self._header = None  # the rows of another query follow
        return True

    def _starts_bare(self, line: str) -> bool:
        cells = _without_empty_tail(_split(line, ","))
        forms = stamps.parse(cell if ":" in cell else "" for cell in cells)[:, stamps.FORM]
        times = np.flatnonzero(forms != stamps.UNREADABLE)
        if len(times) and (header := Header(fields.layout_by_units(cells, int(times[0])), ",", len(cells))).usable:
            self._header, self.headerless = header, True
        return self.headerless

    def _why_empty(self) -> str:
        record = f"with: {self._record_with}"
        if self._bad_time:
            number, text = self._bad_time
            return f"line {number}: {text[:40]!r} is not a date and time, nor Unix time. Record {record}"
        if self._header:
            return "it has a header but no samples; keep the log running while the trace is recorded"
        for_time, for_clock = fields.OPTIONS[self._record_with]
        if "sm_mhz" in self._partial:
            return f"it has no time column. Add {for_time}. Or record {record}"
        if self._partial:
            lacks = "no SM clock column" if "time" in self._partial else "no time column and no SM clock column"
            return f"it has {lacks}. Add {for_clock}. Or record {record}"
        if not self._source.head.strip():
            return "the file is empty"
        return f"it has no header that names a time column and an SM clock column. Record {record}"


def _blocks(source: Source) -> Iterator[tuple[list[str], bool]]:
    """The lines, a block at a time, and whether they were ended: the file's last one may be cut."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest = ""
    for block in codecs.iterdecode(source, source.encoding, "replace"):
        *lines, rest = (rest + _plain_text(newlines.decode(block))).split("\n")
        if max(map(len, [*lines, rest])) > _MAX_LINE:
            raise Refusal(f"it has a line of over {_MAX_LINE >> 10} KB, so it is not a clock log")
        yield lines, True
    yield [rest], newlines.decode("", final=True) == "\n"


def _plain_text(text: str) -> str:
    if not text.isascii():
        # NFKC turns wide digits and typographic spaces into plain ones. Bytes of another encoding stand for a degree
        # sign or a group separator, and a space does as well.
        text = unicodedata.normalize("NFKC", text).replace("\ufeff", "").replace("\ufffd", " ")
    return text.replace("\0", "").replace("\x1a", "")  # padding, and DOS's mark for the end of a file


@functools.lru_cache(maxsize=64)
def _header(line: str) -> Header | None:
    line = line.strip(" ")
    if line[:1].isdigit():
        if "timestamp" not in line:
            return None
        line = line[line.index("timestamp") :]  # a new run, appended to a cut line
    splits = {delimiter: _without_empty_tail(_split(line, delimiter)) for delimiter in _DELIMITERS}
    headers = [Header(fields.named_layout(cells), delimiter, len(cells)) for delimiter, cells in splits.items()]
    best = max(headers, key=lambda header: len(header.layout))
    prose = best.delimiter == " " and len(best.layout) < 2  # a title may well hold the word "time" or "GPU"
    return best if best.layout and not prose else None


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return _UNIT_APART.sub("", line.strip(' ",;').lstrip("#")).split() or [""]
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    if len(cells) == 1 and cells[0].count(delimiter) > 1:  # a spreadsheet took the whole line for one cell
        cells = cells[0].split(delimiter)
    return [cell.strip() for cell in cells]


def _without_empty_tail(cells: list[str]) -> list[str]:
    return cells[: max((column for column, cell in enumerate(cells) if cell), default=0) + 1]

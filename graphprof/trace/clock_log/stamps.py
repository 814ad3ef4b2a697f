"""Timestamps as nvidia-smi, scripts and spreadsheets write them, a whole column at a time.

Cells that differ only in their digits share a pattern, such as `0000/00/00 00:00:00.000`. numpy reads the minutes and
seconds from their places in it, and dateutil reads the rest, which changes only once an hour.
"""

import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal, DecimalException
from typing import NamedTuple

import numpy as np
from dateutil import parser

from graphprof.common.units import MS, SECOND, US
from graphprof.trace.clock_log.fields import plain_number
from graphprof.trace.model import Ints

HOUR = 3600 * SECOND
DAY = 24 * HOUR

_YEARS = range(2000, 2200)
WALL_TIMES = range(946_684_800 * SECOND, 7_258_118_400 * SECOND)  # those years
_SERIAL_DAYS = range(36_526, 109_575)  # and as a spreadsheet counts them
_SERIAL_EPOCH = 25_569
_EPOCH = datetime.datetime(1970, 1, 1)
_MAX_CELL_BYTES = 96  # a longer cell is prose, and only its start is looked at
_MAX_DECIMALS = 14  # a nanosecond of a day

_TO_PATTERN = bytes.maketrans(b"123456789", b"0" * 9)
_CLOCK = re.compile(rb"(?<!0)(?P<first>00?):(?P<second>00)(?::(?P<third>00))?(?:[.,](?P<decimals>0+))?")
_DECIMAL = re.compile(rb"\s*(?P<whole>0{1,19})(?:[.,](?P<decimals>0+))?\s*")
# What dateutil should skip. It would read `GMT+1` the POSIX way, as west of UTC.
_FILLER = re.compile(r"""[^ -~]|[_'"=,]|(?i:UTC|GMT)(?=\s*[+-]\d)|(?<=\d)-$""")


class Form(NamedTuple):
    """What a timestamp leaves out."""

    period: int  # 0 with a date; else DAY, or HOUR if the hour is missing too. Times are remainders of it
    zoned: bool  # whether times are known to be UTC


FORMS = [Form(period, zoned) for period in (0, DAY, HOUR) for zoned in (False, True)]
UNREADABLE = -1
_LOCAL, _UTC, _MINUTES = (FORMS.index(Form(*each)) for each in ((0, False), (0, True), (HOUR, False)))

# The columns of parse()'s result. Times are ns since 1970 in the log's zone; 01/02/2026 can be read in two ways.
MONTH_FIRST, DAY_FIRST, FORM = range(3)
_NO_STAMP = (0, 0, UNREADABLE)


def parse(cells: Iterable[str]) -> Ints:
    """A row for each cell, with the columns MONTH_FIRST, DAY_FIRST and FORM (an index into FORMS, or UNREADABLE)."""
    texts = np.array([cell.encode()[:_MAX_CELL_BYTES] for cell in cells], bytes)
    table = texts.view(np.uint8).reshape(len(texts), texts.itemsize)  # a row of bytes for each cell
    table[table == 0] = ord(" ")
    stamps = np.full((len(table), len(_NO_STAMP)), _NO_STAMP, np.int64)
    for pattern, rows in _by_pattern(table).items():
        if clock := _CLOCK.search(pattern):
            stamps[rows] = _clock_times(table[rows], clock)
        elif number := _DECIMAL.fullmatch(pattern):
            stamps[rows] = _numbers(table[rows], number)
        elif b"0" in pattern:
            stamps[rows] = parse(_as_decimal(text.decode(errors="replace")) for text in texts[rows])
    return stamps


def _by_pattern(table: Ints) -> dict[bytes, Ints | slice]:
    patterns, width = table.tobytes().translate(_TO_PATTERN), table.shape[1]
    if patterns == patterns[:width] * len(table):
        return {patterns[:width]: slice(None)}
    rows = defaultdict(list)
    for row, pattern in enumerate(np.frombuffer(patterns, f"S{width}").tolist()):
        rows[pattern].append(row)
    return {pattern: np.array(each) for pattern, each in rows.items()}


def _digits(table: Ints, places: re.Match[bytes], group: str, most: int | None = None) -> Ints:
    """The number that each row has at the group's place; 0 where the pattern lacks it."""
    digits = table[:, slice(*places.span(group))][:, :most] - np.uint8(ord("0"))
    return digits @ np.uint64(10) ** np.arange(digits.shape[1], dtype=np.uint64)[::-1]


def _fraction(table: Ints, places: re.Match[bytes], unit: int | Ints) -> Ints:
    scale = 10.0 ** min(len(places["decimals"] or b""), _MAX_DECIMALS)
    return np.rint(_digits(table, places, "decimals", _MAX_DECIMALS) / scale * unit).astype(np.int64)


def _clock_times(table: Ints, clock: re.Match[bytes]) -> Ints:
    first, second, third = (_digits(table, clock, group).astype(np.int64) for group in ("first", "second", "third"))
    before, after = table[:, : clock.start()], table[:, clock.end() :]
    fraction = _fraction(table, clock, SECOND)
    if clock["decimals"] and not clock["third"] and b"0" not in clock.string[: clock.start()]:
        ns = (first * 60 + second) * SECOND + fraction  # Excel shows a time that has decimals as mm:ss.0
        return np.stack([ns, ns, np.full(len(ns), _MINUTES)], axis=1)
    rest = np.concatenate([table[:, : clock.end("first")], after], axis=1)
    rest = rest.view(f"S{rest.shape[1]}").ravel()
    changes = np.flatnonzero(np.r_[True, rest[1:] != rest[:-1]])
    hours = [_hour(before[row].tobytes(), int(first[row]), after[row].tobytes().rstrip()) for row in changes.tolist()]
    stamps = np.repeat(np.array(hours, np.int64), np.diff(np.r_[changes, len(table)]), axis=0)
    stamps[:, :FORM] += ((second * 60 + third) * SECOND + fraction)[:, None]
    stamps[(second > 59) | (third > 60)] = _NO_STAMP  # 60 is a leap second
    return stamps


class _Spellings(parser.parserinfo):
    def month(self, name: str) -> int | None:
        """A month's number, by the first letters of its name, which many languages share with English."""
        return super().month(name[:3])


_PARSER = parser.parser(_Spellings())


@functools.lru_cache(maxsize=1024)
def _hour(before: bytes, hour: int, after: bytes) -> tuple[int, int, int]:
    """The stamp of a whole hour, with the text on either side of its clock time."""
    left, right = (_FILLER.sub(" ", each.decode("latin-1")) for each in (before, after))
    text = f"{left} {hour:02}:00:00 {right}"
    year_first = bool(re.match(r"\D*\d{4}", left))
    try:
        (moment, skipped), (day_first, _) = (
            _PARSER.parse(text, _EPOCH, dayfirst=each, fuzzy_with_tokens=True, tzinfos=lambda name, offset: offset)
            for each in (False, not year_first)
        )
        offset = moment.utcoffset()
    except (ValueError, ArithmeticError):
        return _NO_STAMP
    if moment.date() == _EPOCH.date() and not any(map(str.isalnum, "".join(skipped).strip(" T"))):
        period = DAY
    elif moment.year in _YEARS and day_first.year in _YEARS:
        period = 0
    else:
        return _NO_STAMP
    first, second = (
        (each.replace(tzinfo=None) - _EPOCH - (offset or datetime.timedelta())) // datetime.timedelta(seconds=1)
        for each in (moment, day_first)
    )
    return first * SECOND, second * SECOND, FORMS.index(Form(period, offset is not None))


def _numbers(table: Ints, number: re.Match[bytes]) -> Ints:
    """Unix time in any unit, told by its size, or a spreadsheet's count of days."""
    whole = np.minimum(_digits(table, number, "whole"), np.uint64(WALL_TIMES.stop)).astype(np.int64)
    unit = np.zeros(len(whole), np.int64)
    for each in (1, US, MS, SECOND):
        unit[(whole >= WALL_TIMES.start // each) & (whole < WALL_TIMES.stop // each)] = each
    days = (whole >= _SERIAL_DAYS.start) & (whole < _SERIAL_DAYS.stop)
    whole[days] -= _SERIAL_EPOCH
    unit[days] = DAY
    ns = whole * unit + _fraction(table, number, unit)
    return np.stack([ns, ns, np.select([days, unit > 0], [_LOCAL, _UTC], UNREADABLE)], axis=1)


def _as_decimal(cell: str) -> str:
    """A number with an exponent or group separators in plain digits; empty for anything else."""
    try:
        value = Decimal(plain_number(cell.strip().strip("'\"=")))
        return f"{value:.{_MAX_DECIMALS}f}" if 0 < value < WALL_TIMES.stop else ""
    except DecimalException:
        return ""

"""The shifts that would put a log on the trace's clock: one for each time zone in which the two overlap."""

import datetime
import functools
import time
import zoneinfo
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphprof.common.units import SECOND
from graphprof.trace.clock_log.log import GpuSeries, Log
from graphprof.trace.clock_log.stamps import DAY, DAY_FIRST, HOUR, MONTH_FIRST
from graphprof.trace.model import Ints

_HOLE = 3  # a pause of this many sampling intervals, and over a second, is a hole in the log
_SAVED_WITHIN = 120 * SECOND  # a log's file is last written with its last row
_MAX_TURNS = 100  # days or hours at which a log with no dates is tried; it bounds the search on a damaged one


class Shift(NamedTuple):
    offset_s: int  # the log's zone, east of UTC
    date_order: int  # MONTH_FIRST or DAY_FIRST: an index into GpuSeries.times
    ns: int  # from the log's time to Unix time

    def times(self, gpu: GpuSeries) -> Ints:
        return gpu.times[self.date_order] + self.ns


def overlapping(log: Log, start: int, end: int) -> dict[Shift, float]:
    """Each shift under which the log meets this stretch of Unix time, with the share of it that the log covers."""
    covers = [[_covered_spans(times) for times in gpu.times] for gpu in log.gpus]
    shares = {
        shift: max(_share(spans[shift.date_order] + shift.ns, start, end) for spans in covers)
        for shift in _shifts(log, start, end)
    }
    return {shift: share for shift, share in shares.items() if share}


def _shifts(log: Log, start: int, end: int) -> Iterator[Shift]:
    ambiguous = any(not np.array_equal(*gpu.times) for gpu in log.gpus)
    orders = (MONTH_FIRST, DAY_FIRST) if ambiguous else (MONTH_FIRST,)
    first, last = extent(log)
    offsets = [0] if log.zoned else _offsets_in_use(time.gmtime(start // SECOND).tm_year)
    if log.period == HOUR:  # zones a whole hour apart look alike
        offsets = sorted({offset % 3600 for offset in offsets})
    for offset in offsets:
        ns = -offset * SECOND
        if log.period:
            lowest = (start - last - ns) // log.period
            turns = range(lowest, min((end - first - ns) // log.period + 2, lowest + _MAX_TURNS))
            yield from (Shift(offset, MONTH_FIRST, ns + turn * log.period) for turn in turns)
        else:
            yield from (Shift(offset, order, ns) for order in orders)


@functools.cache
def _offsets_in_use(year: int) -> list[int]:
    """The offset in seconds of every zone, in winter and in summer. The nearest to UTC come first."""
    moments = [datetime.datetime(year, month, 15) for month in (1, 7)]
    offsets = {zoneinfo.ZoneInfo(name).utcoffset(each) for name in zoneinfo.available_timezones() for each in moments}
    return sorted({0, *(int(offset.total_seconds()) for offset in offsets if offset)}, key=lambda s: (abs(s), s))


def _covered_spans(times: Ints) -> Ints:
    """Rows of first and last times, apart where the log has a hole. A sample stands for half an interval each way."""
    gaps = np.diff(times)
    interval = int(np.median(gaps)) if len(gaps) else SECOND
    holes = np.flatnonzero(gaps > max(_HOLE * interval, SECOND))
    reach = min(interval // 2, SECOND)
    return np.stack([times[np.r_[0, holes + 1]] - reach, times[np.r_[holes, -1]] + reach])


def _share(spans: Ints, start: int, end: int) -> float:
    end = max(end, start + 1)
    return float(np.maximum(np.minimum(spans[1], end) - np.maximum(spans[0], start), 0).sum() / (end - start))


def likeliest(log: Log, shifts: Sequence[Shift], start: int) -> tuple[Shift, str | None]:
    """One of several shifts that fit, and the assumption that chose it; None if the file's own date shows it."""
    for shift in shifts:
        last = max(int(gpu.times[shift.date_order][-1]) for gpu in log.gpus)
        if abs(last + shift.ns - log.modified_ns) < _SAVED_WITHIN:
            return shift, None
    local = time.localtime(start // SECOND).tm_gmtoff
    for shift in shifts:
        if shift.offset_s == local:
            return shift, "this machine's zone"
    return min(shifts, key=lambda shift: abs(shift.offset_s)), "the nearest to UTC"


def extent(log: Log) -> tuple[int, int]:
    return min(int(gpu.times[0][0]) for gpu in log.gpus), max(int(gpu.times[0][-1]) for gpu in log.gpus)


def zone_name(offset_s: int) -> str:
    return datetime.timezone(datetime.timedelta(seconds=offset_s)).tzname(None)


def spelled(ns: int, period: int = 0) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=ns // 1000)
    return moment.strftime({HOUR: "%M:%S", DAY: "%H:%M:%S"}.get(period, "%Y-%m-%d %H:%M:%S"))

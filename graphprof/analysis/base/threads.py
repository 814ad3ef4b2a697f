"""Matches stretches of time with the events of one thread each, for any number of threads at once."""

from typing import NamedTuple

import numpy as np

from graphprof.trace.intervals import Intervals, passed
from graphprof.trace.model import Calls, Host, Ints, Mask

ANY_THREAD = -1

_NEVER = 1 << 62


class ThreadAxis:
    """Lays the threads' times end to end, so that one sort or search serves all threads."""

    def __init__(self, start: int, end: int, last_thread: int) -> None:
        # Each thread gets the time from just before `start` to `end`, or as much of it as int64 allows.
        self._origin, self._length = start - 1, min(end - start + 2, _NEVER // (last_thread + 2))

    def place(self, thread: Ints, time: Ints) -> Ints:
        return thread.astype(np.int64) * self._length + np.clip(time - self._origin, 0, self._length - 1)


class Overlaps(NamedTuple):
    """The parts of events that lie in stretches, with a row for each event and stretch."""

    rows: Ints
    start: Ints
    end: Ints

    @property
    def time(self) -> Intervals:
        return Intervals.union(self.start, self.end)


def on_own_thread(
    time: Intervals, thread: Ints, table: Host | Calls, rows: Ints, *, outermost: bool = False
) -> Overlaps:
    """Where these rows of a table overlap the stretches of `time` that `thread` gives to their own thread.

    A stretch of ANY_THREAD takes the events of all threads. Events inside others may be left out, and with
    `outermost` all of them are.
    """
    anyones = thread == ANY_THREAD
    parts = [_overlaps(time[~anyones], thread[~anyones], table, rows, table.thread[rows], outermost)]
    if anyones.any():  # as if the host had only one thread
        one = np.zeros(max(len(rows), len(time)), np.int8)
        parts.append(
            _overlaps(time[anyones], one[: np.count_nonzero(anyones)], table, rows, one[: len(rows)], outermost)
        )
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _overlaps(time: Intervals, thread: Ints, table: Host | Calls, rows: Ints, owner: Ints, outermost: bool) -> Overlaps:
    if not len(time) or not len(rows):
        return Overlaps(rows[:0], time.start[:0], time.end[:0])
    if outermost:
        kept = _uncovered(table, rows, owner, wholly=True)
        rows, owner = rows[kept], owner[kept]
    # The stretches from `first` up to `last` overlap an event, whoever's they are. Most events meet one at most.
    start, end, begins = table.start[rows], table.end[rows], np.r_[time.start, _NEVER, _NEVER]
    first = passed(time.end, start)
    some = np.flatnonzero(end > begins[first])
    rows, first, end, offset = rows[some], first[some], end[some], owner[some].astype(np.int64) * len(time)
    last = first + 1
    longer = np.flatnonzero(end > begins[last])
    if len(longer):  # one inside another adds no time, and a deep nest of them would meet each stretch many times over
        adds = _uncovered(table, rows[longer], owner[some[longer]], wholly=False)
        last[longer] = np.where(adds, np.searchsorted(time.start, end[longer]), first[longer])
    # Sorted by thread and then by time, those of its own thread lie side by side.
    keys = np.sort(thread.astype(np.int64) * len(time) + np.arange(len(time)), kind="stable")
    first = np.searchsorted(keys, offset + first)
    counts = np.searchsorted(keys, offset + last) - first
    rows = np.repeat(rows, counts)
    stretch = keys[np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(len(rows))] % len(time)
    return Overlaps(
        rows, np.maximum(table.start[rows], time.start[stretch]), np.minimum(table.end[rows], time.end[stretch])
    )


def _uncovered(table: Host | Calls, rows: Ints, owner: Ints, wholly: bool) -> Mask:
    """Which of these events reach past the end of all earlier ones of their owner, or lie `wholly` past it."""
    order = np.argsort(owner, kind="stable")
    start, end = table.start[rows[order]], table.end[rows[order]]
    axis = ThreadAxis(int(start.min()), int(end.max()), int(owner[order[-1]]))
    begins, ends = axis.place(owner[order], start), axis.place(owner[order], end)
    kept = np.empty(len(rows), bool)
    reach = np.maximum.accumulate(ends)[:-1]
    kept[order] = np.r_[True, begins[1:] >= reach if wholly else ends[1:] > reach]
    return kept

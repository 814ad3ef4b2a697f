"""Host events nest. This finds the innermost one around a moment, for any number of moments and threads at once."""

import sys

import numpy as np

from graphprof.analysis.base.threads import ANY_THREAD, ThreadAxis
from graphprof.trace.model import Host, Ints, Mask

NONE = -1
# A climb that takes more rounds than ordinary nests need goes on with jumps of twice the length.
_PLAIN_ROUNDS = 32


class Nest:
    """Some of the host's events, each with its parent among them. Events are given as rows of the host table."""

    def __init__(self, host: Host, chosen: Mask) -> None:
        self._host = host
        rows = np.flatnonzero(chosen)
        self._rows = rows = rows[np.argsort(host.thread[rows], kind="stable")].astype(np.int32)
        thread = host.thread[rows]
        self._axis = (
            ThreadAxis(host.start[0].item(), host.start[-1].item(), int(thread[-1]))
            if len(rows)
            else ThreadAxis(0, 0, 0)
        )
        self._keys = self._axis.place(thread, host.start[rows])
        self._lone_thread = int(thread[0]) if len(rows) and thread[0] == thread[-1] else ANY_THREAD
        # One entry longer than the table, so that the parent of NONE is NONE.
        self.parent = np.full(len(host) + 1 if len(rows) else 1, NONE, np.int32)
        if len(rows):
            self.parent[rows] = take(rows, _enclosing(thread, host.end[rows]))

    def around(self, thread: Ints, time: Ints) -> Ints:
        """The innermost event around each moment on its thread, or NONE."""
        host = self._host
        if not len(self._rows):
            return nothing(len(time))
        # With no thread to go by, only a lone thread is certain to be the one.
        thread = np.where(thread == ANY_THREAD, self._lone_thread, thread)
        found = take(self._rows, np.searchsorted(self._keys, self._axis.place(thread, time), "right") - 1)
        found[host.thread[found] != thread] = NONE
        # That is the thread's last event to begin. If it has ended, the answer is among its ancestors.
        asked = np.flatnonzero(found != NONE)
        asked = asked[host.end[found[asked]] < time[asked]]
        found[asked] = self.parent[self._climb(found[asked], time[asked], self.parent)]
        return found

    def outermost(self, rows: Ints) -> Ints:
        """The last ancestor of each of these events, or the event itself."""
        if not len(self._rows):
            return rows
        return self._climb(rows, np.broadcast_to(np.iinfo(np.int64).max, len(rows)), self.parent)

    def _climb(self, rows: Ints, time: Ints, jump: Ints) -> Ints:
        """From each event, the last ancestor that ended before its time, among those that `jump` leads to in turn."""
        rows, rising, rounds = rows.copy(), np.arange(len(rows)), 0
        while len(rising):
            if (rounds := rounds + 1) == _PLAIN_ROUNDS:
                rows[rising] = self._climb(rows[rising], time[rising], jump[jump])
            above = jump[rows[rising]]
            goes_on = (above != NONE) & (self._host.end[above] < time[rising])
            rising = rising[goes_on]
            rows[rising] = above[goes_on]
        return rows

    def path(self, row: int, most: int = sys.maxsize) -> list[int]:
        """An event and its nearest ancestors, outermost first."""
        path: list[int] = []
        while row != NONE and len(path) < most:
            path.append(row)
            row = int(self.parent[row])
        return path[::-1]


def _enclosing(thread: Ints, end: Ints) -> Ints:
    """For events by thread and start, the place of the nearest earlier one of that thread that ends no sooner."""
    parent = np.arange(-1, len(end) - 1)
    parent[1:][thread[1:] != thread[:-1]] = NONE
    # A short cut: an event that outlasts all earlier ones has no parent. Each thread is shifted past the last one.
    shifted = (end - end.min()) + thread * float(np.ptp(end) + 1)
    parent[1:][np.maximum.accumulate(shifted)[:-1] < shifted[1:]] = NONE
    # A candidate that ends too soon is replaced by its own candidate, so each round doubles the distance covered.
    pending = np.flatnonzero(parent != NONE)
    while len(pending := pending[end[parent[pending]] < end[pending]]):
        parent[pending] = parent[parent[pending]]
        pending = pending[parent[pending] != NONE]
    return parent


def nothing(length: int) -> Ints:
    return np.full(length, NONE, np.int32)


def take(column: Ints, rows: Ints) -> Ints:
    """A column's values at these rows, and NONE for NONE."""
    if not len(column):
        return nothing(len(rows))
    return np.where(rows != NONE, column[rows], np.int32(NONE))

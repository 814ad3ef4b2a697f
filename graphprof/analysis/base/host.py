"""What the host's threads were doing, as sets of time."""

from functools import cached_property

import numpy as np

from graphprof.analysis.base.threads import ANY_THREAD, on_own_thread
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Calls, Host, HostKind, HostRole, Ints, Mask, Trace


def spans(table: Host | Calls, rows: Mask | Ints, thread: int = ANY_THREAD) -> Intervals:
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    if thread != ANY_THREAD:
        rows = rows[table.thread[rows] == thread]
    return Intervals.union(table.start[rows], table.end[rows])


def outermost(table: Host | Calls, rows: Ints) -> Ints:
    """The given rows that begin after all earlier ones have ended."""
    earlier_end = np.maximum.accumulate(table.end[rows])[:-1]
    return rows[np.r_[True, table.start[rows[1:]] >= earlier_end]] if len(rows) else rows


class HostActivity:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._rows: dict[object, Ints] = {}

    def events(self, *roles: HostRole) -> Ints:
        """The rows of host events that have any of these roles."""
        return self._with_role(self.trace.host, roles)

    def calls(self, *roles: CallRole) -> Ints:
        """The rows of calls that have any of these roles."""
        return self._with_role(self.trace.calls, roles)

    def _with_role(self, table: Host | Calls, roles: tuple[int, ...]) -> Ints:
        key = (type(table), roles)
        if key not in self._rows:
            found = np.zeros(len(table), bool)
            for role in roles:
                found |= table.role == int(role)
            self._rows[key] = np.flatnonzero(found).astype(np.int32)
        return self._rows[key]

    @cached_property
    def _threads_with_events(self) -> Mask:
        return self._threads_among(self.trace.host.thread)

    def _threads_among(self, threads: Ints) -> Mask:
        seen = np.zeros(len(self.trace.threads) + 1, bool)  # the extra entry answers for ANY_THREAD
        seen[threads] = True
        return seen

    def op_thread(self, thread: int) -> int:
        return int(self.op_threads(np.array([thread]))[0])

    def op_threads(self, threads: Ints) -> Ints:
        """Where to look for the ops around these threads' calls: some profilers number the two differently."""
        return np.where(self._threads_with_events[threads], threads, ANY_THREAD)

    def moments(self, calls: Ints) -> tuple[Ints, Ints]:
        """The thread and time at which to look for the ops around these rows of calls."""
        return self.op_threads(self.trace.calls.thread[calls]), self.trace.calls.start[calls].astype(np.int64)

    @cached_property
    def launches(self) -> Ints:
        """Rows of calls that launch a kernel or a graph."""
        return self.calls(CallRole.KERNEL_LAUNCH, CallRole.GRAPH_LAUNCH)

    @cached_property
    def cooldown_marks(self) -> Intervals:
        return spans(self.trace.host, self.events(HostRole.COOLDOWN))

    @cached_property
    def profiler_overhead(self) -> Intervals:
        host = self.trace.host
        rows = host.kind == HostKind.OVERHEAD
        rows[self.events(HostRole.MODULE_LOAD, HostRole.QUEUE_FULL)] = False
        return spans(host, rows)

    @cached_property
    def ops(self) -> Mask:
        """Operators. Old traces file steps under the same category."""
        ops = self.trace.host.kind == HostKind.OP
        ops[self.events(HostRole.STEP)] = False
        return ops

    @cached_property
    def op_rows(self) -> Ints:
        return np.flatnonzero(self.ops).astype(np.int32)

    def have_frames(self, threads: Ints) -> Mask:
        host = self.trace.host
        return self._threads_among(host.thread[host.kind == HostKind.PYTHON])[threads]

    def syncing(self) -> Intervals:
        """While any thread was in a sync."""
        return spans(self.trace.calls, self.calls(CallRole.SYNC))

    # Each of the following gives the part of `time` in which the thread beside each stretch was doing that.

    def in_sync(self, time: Intervals, thread: Ints) -> Intervals:
        return on_own_thread(time, thread, self.trace.calls, self.calls(CallRole.SYNC)).time

    def loading(self, time: Intervals, thread: Ints) -> Intervals:
        return on_own_thread(time, self.op_threads(thread), self.trace.host, self.events(HostRole.BATCH_WAIT)).time

    def sleeping(self, time: Intervals, thread: Ints) -> Intervals:
        """Background threads sleep all the time, and so do drivers and ops while they wait: neither is a rest."""
        time, thread = time[thread != ANY_THREAD], thread[thread != ANY_THREAD]
        sleeps = on_own_thread(time, thread, self.trace.host, self.events(HostRole.SLEEP)).time
        return sleeps - self.working(time, thread) if len(sleeps) else sleeps

    def working(self, time: Intervals, thread: Ints) -> Intervals:
        """The part of `time` that the thread spent in an op or a call."""
        calls, known = self.trace.calls, thread != ANY_THREAD
        in_ops = on_own_thread(time, self.op_threads(thread), self.trace.host, self.op_rows).time
        in_calls = on_own_thread(time, thread, calls, np.flatnonzero(calls.role != CallRole.POLL)).time
        # Watchdog threads poll throughout, so a poll counts only where the thread is known.
        return in_ops | in_calls | on_own_thread(time[known], thread[known], calls, self.calls(CallRole.POLL)).time

"""When the host launched each piece of GPU work, with or without its launch call."""

from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity, spans
from graphprof.analysis.base.threads import ANY_THREAD
from graphprof.common.bundle import bundle
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, Direction, HostRole, Ints, Mask, Pinning, Trace, Work, WorkKind
from graphprof.trace.pieces import pieces

NEVER = np.iinfo(np.int64).min // 2  # earlier than any event, and safe to subtract from


@bundle
class LaunchBounds:
    """The launch lies between `earliest` and `latest`, which are equal where the call was recorded."""

    earliest: Ints
    latest: Ints
    thread: Ints


def blocking_downloads(work: Work) -> Mask:
    """Copies into pageable memory. Their calls return only when they are done."""
    return (work.direction == Direction.DEVICE_TO_HOST) & (work.pinning == Pinning.PAGEABLE)


def page_migrations(work: Work, rows: Ints | slice = slice(None)) -> Mask:
    """Copies of managed memory that no call asked for: the driver moves a page when it is touched."""
    return (work.pinning[rows] == Pinning.MANAGED) & (work.correlation[rows] == 0)


class Launches:
    def __init__(self, trace: Trace, activity: HostActivity) -> None:
        self._trace, self._activity = trace, activity
        calls, work = trace.calls, trace.work
        order = np.argsort(calls.correlation, kind="stable")
        self._by_id = order[np.searchsorted(calls.correlation[order], 0, "right") :].astype(np.int32)
        self._ids = calls.correlation[self._by_id]
        self.call: Ints = np.full(len(work), -1, np.int32)  # for each row of work, its row of calls
        if len(self._ids):
            place = np.minimum(np.searchsorted(self._ids, work.correlation), len(self._ids) - 1)
            self.call = np.where(self._ids[place] == work.correlation, self._by_id[place], -1)
        blocking = np.flatnonzero(blocking_downloads(work))
        self._blocking = blocking[np.argsort(work.correlation[blocking])]

    def bounds(self, rows: Ints) -> LaunchBounds:
        """When each of these rows of work was launched."""
        found = LaunchBounds(
            np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), np.empty(len(rows), np.int32)
        )
        for piece in pieces(len(rows)):
            found.earliest[piece], found.latest[piece], found.thread[piece] = self._bounds(rows[piece])
        return found

    def _bounds(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        calls, work = self._trace.calls, self._trace.work
        call, latest = self.call[rows], work.start[rows].astype(np.int64, copy=False)
        earliest, thread = np.full(len(rows), NEVER), np.full(len(rows), ANY_THREAD, np.int32)
        if (known := call >= 0).any():
            earliest[known] = latest[known] = np.minimum(calls.end[call[known]], latest[known])
            thread[known] = calls.thread[call[known]]
        earliest = np.where(page_migrations(work, rows), latest, earliest)
        orphans = np.flatnonzero(~known & (work.correlation[rows] > 0))
        ids = work.correlation[rows[orphans]]
        # Ids grow in call order, so the recorded calls on either side of a missing one bound its time.
        place = np.searchsorted(self._ids, ids)
        has, before = place > 0, self._by_id[place[place > 0] - 1]
        earliest[orphans[has]], thread[orphans[has]] = calls.end[before], calls.thread[before]
        has = place < len(self._ids)
        latest[orphans[has]] = np.minimum(latest[orphans[has]], calls.start[self._by_id[place[has]]])
        # The later events of a graph were launched with its first.
        shared_ids, first_start = self._first_starts if len(ids) else (ids, ids)
        place = np.searchsorted(shared_ids, ids)
        has = shared_ids[place] == ids
        latest[orphans[has]] = np.minimum(latest[orphans[has]], first_start[place[has]])
        place = np.searchsorted(work.correlation[self._blocking], ids)
        has, download = place > 0, self._blocking[place[place > 0] - 1]
        earliest[orphans[has]] = np.maximum(earliest[orphans[has]], work.end[download])
        return np.minimum(earliest, latest, out=earliest), latest, thread

    @cached_property
    def _first_starts(self) -> tuple[Ints, Ints]:
        """The ids that several rows with no call share, and when each one's first row started. Then one spare id."""
        work, rows = self._trace.work, np.flatnonzero(self.call < 0)
        rows = rows[np.argsort(work.correlation[rows], kind="stable")]
        repeated = np.diff(work.correlation[rows]) == 0
        firsts = rows[:-1][repeated & np.r_[True, ~repeated[:-1]]]
        return np.r_[work.correlation[firsts], np.iinfo(np.int64).max], np.r_[work.start[firsts], -NEVER]

    def made_by(self, calls: Mask | Ints) -> Mask:
        """The rows of work that these calls launched."""
        chosen = np.zeros(len(self._trace.calls) + 1, bool)  # work with no call has row -1: the extra entry
        chosen[:-1][calls] = True
        return chosen[self.call]

    def has_work(self) -> Mask:
        """For each call, whether its work is in the trace."""
        has_work = np.zeros(len(self._trace.calls) + 1, bool)  # work with no call has row -1: the extra entry
        has_work[self.call] = True
        return has_work[:-1]

    def captures(self) -> Intervals:
        """While a stream is captured, launch calls build the graph and run nothing."""
        calls = self._trace.calls
        begins = calls.start[self._activity.calls(CallRole.BEGIN_CAPTURE)]
        ends = calls.start[self._activity.calls(CallRole.END_CAPTURE)]
        if not len(calls):
            return Intervals.empty()
        if len(ends) and (not len(begins) or ends[0] < begins[0]):  # begun before the trace
            begins = np.r_[calls.start[0], begins]
        return Intervals.union(begins, np.r_[ends, calls.end.max()][np.searchsorted(ends, begins)])

    def calls_without_work(self) -> Ints:
        """Rows of calls that launched a kernel or a graph of which the trace has no record."""
        calls = self._trace.calls
        rows = self._activity.launches
        has_work = self.has_work()
        rows = rows[~has_work[rows] & (calls.correlation[rows] > 0)]
        if not len(rows):
            return rows
        # A runtime call and the driver call inside it are one launch, whichever of them holds the id.
        done = self.captures() | spans(calls, has_work)
        for ids in (self._trace.work.correlation, *self._trace.whole_loops.values()):
            rows = rows[~np.isin(calls.correlation[rows], ids)]
        return rows[done.within(calls.start[rows], calls.end[rows] + 1) == 0]

    @cached_property
    def probes(self) -> Mask:
        """graphprof's own spin kernels."""
        host, calls, work = self._trace.host, self._trace.calls, self._trace.work
        marks = self._activity.events(HostRole.PROBE)
        inside = np.zeros(len(calls), bool)
        for thread in np.unique(host.thread[marks]).tolist():
            mine = np.flatnonzero(calls.thread == thread)
            inside[mine] = spans(host, marks, thread).holds(calls.start[mine])
        found = self.made_by(inside)
        if len(marks):
            # Kineto gives a thread's calls the id of an ended thread whose handle it took over, so the probe's
            # calls may lie on a thread that has no marks, nor any other event.
            strays = self._activity.op_threads(calls.thread) == ANY_THREAD
            strays[strays] = spans(host, marks).holds(calls.start[strays])
            found |= self.made_by(strays) & names.matching(self._trace.names, work.name, names.SPIN_KERNEL)
        return found & (work.kind == WorkKind.KERNEL)

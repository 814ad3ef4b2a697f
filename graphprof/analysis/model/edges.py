"""Who waits for whom: a stream for an event on another, and the host for the GPU.

Most traces show that a stream was told to wait, but not for what. An edge is then inferred, and kept only if the
trace never contradicts it.
"""

from collections.abc import Iterator

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.common.bundle import bundle
from graphprof.common.units import US
from graphprof.trace.model import CallRole, Ints, Mask, WaitKind

# A stream goes on within this long of the event that it waited for.
RELEASE_NS = 5 * US
# On ROCm it takes about 20 us. So late a start is taken for a release if the stream had idled this many times as long.
RELEASE_ODDS = 10
# The stream that a wait is for is looked for among this many launches after it.
LOOK_AHEAD = 64


@bundle
class Launched:
    """The GPU's work as it was recorded, in the order of its launches."""

    lane: Ints
    stream: Ints
    time: Ints  # of the launch
    start: Ints
    end: Ints
    computes: Mask

    def latest_before(self, time: Ints) -> Ints:
        """For each time and each lane, the last work that had been launched there, or -1."""
        lanes = (np.flatnonzero(self.lane == lane) for lane in range(int(self.lane.max()) + 1))
        return np.stack([np.r_[-1, own][np.searchsorted(self.time[own], time, "right")] for own in lanes], axis=1)

    def lane_free(self) -> Ints:
        """For each piece of work, when the one before it on its lane ended."""
        free = np.full(len(self.time), self.time[0])
        for own in (np.flatnonzero(self.lane == each) for each in range(int(self.lane.max()) + 1)):
            free[own[1:]] = self.end[own[:-1]]
        return free

    def last_to_end(self, time: Ints) -> Ints:
        """For each time, the work that ended last before it, or -1."""
        order = np.argsort(self.end, kind="stable")
        return np.r_[-1, order][np.searchsorted(self.end[order], time, "right")]


def stream_edges(device: Device, work: Launched) -> tuple[Ints, Ints]:
    """The awaited work, and the work that waits for it."""
    if not work.lane.any():
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    edges = {*_from_wait_calls(device, work), *_from_timing(work)}
    awaited, waiter = np.array(sorted(edges), np.int64).reshape(-1, 2).T
    return awaited, waiter


def _from_timing(work: Launched) -> Iterator[tuple[int, int]]:
    """Work that had long been launched, and began just as other work ended. Two kernels may only have taken turns."""
    before = work.last_to_end(work.start)
    held = (before >= 0) & (before < np.arange(len(before))) & (work.lane[before] != work.lane)
    idled = work.start - np.maximum(work.time, work.lane_free())
    held &= work.start - work.end[before] <= np.clip(idled // RELEASE_ODDS, RELEASE_NS, LATENCY_NS)
    held &= work.start - work.time > LATENCY_NS
    held &= ~(work.computes & work.computes[before])
    yield from zip(before[held].tolist(), np.flatnonzero(held).tolist(), strict=True)


def _from_wait_calls(device: Device, work: Launched) -> Iterator[tuple[int, int]]:
    calls, records = device.trace.calls, device.trace.waits
    waits, marks = (device.activity.calls(role) for role in (CallRole.STREAM_WAIT, CallRole.EVENT_RECORD))
    waits = waits[slice(*np.searchsorted(calls.start[waits], work.time[[0, -1]]))]
    # The latest event is usually the awaited one. Where the trace lacks those calls, the wait's own time stands in.
    marked = np.r_[0, calls.start[marks]][np.searchsorted(marks, waits)] if len(marks) else calls.start[waits]
    ids = calls.correlation[waits]
    known = np.flatnonzero((records.kind == WaitKind.STREAM_FOR_EVENT) & np.isin(records.correlation, ids))
    record_of = dict(zip(records.correlation[known].tolist(), known.tolist(), strict=True))
    mark_time = (
        dict(zip(calls.correlation[marks].tolist(), calls.start[marks].tolist(), strict=True)) if record_of else {}
    )
    for place, record in enumerate(map(record_of.get, ids.tolist())):
        if record is not None:
            marked[place] = mark_time.get(int(records.record[record]), marked[place])
    used: set[tuple[int, int]] = set()
    following = np.searchsorted(work.time, calls.start[waits]).tolist()
    for call, first, sources in zip(ids.tolist(), following, work.latest_before(marked).tolist(), strict=True):
        waiters = range(first, min(first + LOOK_AHEAD, len(work.time)))
        sources = sorted((each for each in sources if each >= 0), reverse=True)
        if (record := record_of.get(call)) is not None:
            waiters = (first + np.flatnonzero(work.stream[first:] == records.stream[record])[:1]).tolist()
            sources = [each for each in sources if records.on_stream[record] in (-1, work.stream[each])]
        first_of_lane = {int(work.lane[each]): each for each in reversed(waiters)}
        pairs = ((source, waiter) for waiter in sorted(first_of_lane.values()) for source in sources)
        for source, waiter in pairs:
            is_possible = work.lane[source] != work.lane[waiter] and work.end[source] <= work.start[waiter]
            if is_possible and (source, waiter) not in used:
                used.add((source, waiter))
                yield source, waiter
                break


def host_edges(work: Launched, start: Ints, end: Ints, whole_device: Mask) -> tuple[Ints, Ints]:
    """For calls that block from `start` to `end`: the awaited work, and the place of the call that waits for it."""
    latest = work.latest_before(start)
    is_done = (latest >= 0) & (work.end[latest] <= end[:, None] + LATENCY_NS)
    # A wait for one stream is nearly always for the one that was last given work.
    awaits = is_done & (whole_device[:, None] | (latest == latest.max(axis=1, keepdims=True)))
    call, lane = np.nonzero(awaits)
    # Otherwise it was for an older event, or for another stream. If it returned at once, it waited for nothing.
    older = work.last_to_end(end)
    is_older = (end - start >= LATENCY_NS) & (older >= 0) & (work.end[older] > start) & (work.time[older] <= start)
    is_older &= ~(awaits & (latest == older[:, None])).any(axis=1)
    return np.r_[latest[call, lane], older[is_older]], np.r_[call, np.flatnonzero(is_older)]

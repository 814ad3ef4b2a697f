"""Why launched work did not start: long waits, grouped by the work that they came before."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.common.units import US
from graphprof.results.advice import QueuedWait
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, WaitKind

# A queued stretch longer than this is a wait, not the usual few microseconds between kernels.
LONG_WAIT_NS = 100 * US
LISTED_WAITS = 5

SHARED = "Another process held the GPU."
INSIDE_REPLAY = (
    "It is inside a graph replay, so it waited for a node that the profiler does not show, such as a host "
    "function, an event or a collective."
)
FIRST_OF_REPLAY = (
    "It is the first recorded node of a graph replay, so the graph likely begins with a node that the "
    "profiler does not show, or waits for another GPU."
)
NO_REASON = "The trace does not show what for: another GPU, another process, or work whose records were lost."


def list_waits(device: Device, queued: Intervals, shared: Intervals) -> tuple[QueuedWait, ...]:
    """The waits of launched work, costliest first.

    The last wait of a group gives its reason, as the first may be due to the trace's start.

    `shared` is the queued time in which another process had the GPU.
    """
    long = queued[queued.lengths >= LONG_WAIT_NS]
    if not len(long):
        return ()
    work, rows = device.work, device.next_work(long.end)
    inside_replay = ~np.isin(rows, np.unique(work.correlation, return_index=True)[1])
    _, group = np.unique(mix(work.name[rows], work.stream[rows], inside_replay), return_inverse=True)
    total, found = np.bincount(group, long.lengths), []
    for each in np.argsort(-total, kind="stable")[:LISTED_WAITS].tolist():
        longest = int(np.argmax(long.lengths * (group == each)))
        row = int(rows[group == each][-1])
        by_other_process = 2 * shared.within(long.start, long.end)[group == each].sum() > total[each]
        found.append(
            QueuedWait(
                before=device.trace.names[work.name[row]],
                stream=int(work.stream[row]),
                count=int(np.count_nonzero(group == each)),
                total_ns=int(total[each]),
                reason=SHARED if by_other_process else _reason(device, row),
                start_ns=int(long.start[longest]),
                end_ns=int(long.end[longest]),
            )
        )
    return tuple(found)


def _reason(device: Device, row: int) -> str:
    work = device.work
    earlier = np.flatnonzero(work.stream[:row] == work.stream[row])
    since = int(work.correlation[earlier[-1]]) if len(earlier) else 0
    if work.correlation[row] and (work.correlation[:row] == work.correlation[row]).any():
        return INSIDE_REPLAY
    told = _told_to_wait(device, row, since)
    if (other := _other_gpu_done(device, row)) is not None:
        return f"{told or 'It waited'}, and began as work on GPU {other} ended."
    if not len(earlier) and row:
        first = f"{told}. It is" if told else "It is"
        return f"{first} the stream's first work in the trace, so it likely waited for work from before the recording."
    if told:
        return f"{told}, and the trace has no work that ended then: that was another process's, or was not recorded."
    if device.own(device.origins.replayed)[row]:
        return FIRST_OF_REPLAY
    return NO_REASON


def _told_to_wait(device: Device, row: int, since: int) -> str:
    """A clause on the event wait that was put on the row's stream after its earlier work, if there is one."""
    trace, own = device.trace, device.work.correlation[row]
    waits, calls = trace.waits, trace.calls
    mine = (waits.kind == WaitKind.STREAM_FOR_EVENT) & (waits.device == device.id)
    mine &= (waits.stream == device.work.stream[row]) & (waits.correlation > since) & (waits.correlation < own)
    if mine.any() and (awaited := int(waits.on_stream[mine][-1])) >= 0:
        return f"Its stream waited for an event on stream {awaited}"
    # A call does not say which stream it was for, so only one that came just before this launch is taken for it.
    launched = device.work.correlation[device.work.correlation < own]
    rows = device.activity.calls(CallRole.STREAM_WAIT)
    rows = rows[(calls.correlation[rows] > launched.max(initial=0)) & (calls.correlation[rows] < own)]
    return f"It was launched right behind a {trace.names[calls.name[rows[-1]]]}" if len(rows) else ""


def _other_gpu_done(device: Device, row: int) -> int | None:
    work = device.trace.work
    lag = device.work.start[row] - work.end
    others = np.flatnonzero((work.device != device.id) & (lag >= 0) & (lag <= LATENCY_NS))
    return int(work.device[others[-1]]) if len(others) else None

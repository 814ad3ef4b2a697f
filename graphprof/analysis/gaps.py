"""A cause for every idle nanosecond."""

from dataclasses import dataclass

import numpy as np

from graphprof._units import US
from graphprof.analysis import names
from graphprof.analysis.device import Device
from graphprof.analysis.host import on_own_thread
from graphprof.analysis.intervals import Intervals
from graphprof.trace.model import Ints, Mask

# An idle GPU starts new work within this, and a waiting host wakes within it.
LATENCY_NS = 50 * US
# A sync that outlasts the last visible work by this much waited for something that the trace lacks.
UNEXPLAINED_SYNC_NS = 500 * US


@dataclass(frozen=True)
class Waits:
    """Idle time, by whether the next work had been launched yet."""

    unlaunched: Intervals
    thread: Ints  # for each unlaunched interval, the thread that launched the next work
    queued: Intervals


def split_at_launch(device: Device, unanswered: Ints) -> Waits:
    """`unanswered` are launch calls whose work is missing. What is in neither part has no known cause."""
    idle, work, calls = device.idle, device.work, device.trace.calls
    following = device.next_work(idle.end)
    launch = device.bracket(following)
    latest = np.clip(launch.latest, idle.start, idle.end)
    # With no call, a host that was last seen as the GPU ran dry had nothing queued: it launched as the work began.
    caught_up = launch.earliest >= idle.start - LATENCY_NS
    until = np.where(caught_up, latest, np.clip(launch.earliest, idle.start, idle.end))
    # A blocking download returns only after its copy, which was therefore queued from the call's start.
    downloads = np.flatnonzero(device.named(names.DOWNLOAD)[following])
    call = device.launches.call[device.trace_rows(following[downloads])]
    early = downloads[call >= 0][calls.start[call[call >= 0]] <= idle.start[downloads[call >= 0]]]
    until[early] = latest[early] = idle.start[early]
    if not device.alone:
        unanswered = unanswered[np.isin(calls.thread[unanswered], np.unique(launch.thread))]
    if len(unanswered):
        # Missing work would have run just before the next work in launch order.
        ids = np.maximum.accumulate(work.correlation[following])
        gap = np.searchsorted(ids, calls.correlation[unanswered])
        gap, lost_at = gap[gap < len(idle)], calls.start[unanswered[gap < len(idle)]]
        np.minimum.at(until, gap, np.maximum(lost_at, idle.start[gap]))
        latest[gap] = idle.end[gap]
    if device.trace.holes:
        damaged = _damaged(device, launch.latest)
        until[damaged], latest[damaged] = idle.start[damaged], idle.end[damaged]
    unlaunched = until > idle.start
    return Waits(
        Intervals(idle.start, until)[unlaunched],
        launch.thread[unlaunched],
        Intervals(latest, idle.end)[latest < idle.end],
    )


def _damaged(device: Device, launched: Ints) -> Mask:
    """The gaps in which work that is missing from a damaged file, launch call and all, may have run."""
    start, end = np.array(device.trace.holes, np.int64).T
    idle = device.idle
    damaged = Intervals.union(start, np.maximum(end, start + 1)).within(idle.start, idle.end) > 0
    # A hole may be dated by launch calls, whose work ran later.
    gap = np.searchsorted(np.maximum.accumulate(launched), start)
    damaged[gap[gap < len(idle)]] = True
    return damaged


def unexplained_syncs(device: Device, waits: Waits) -> Intervals:
    if not device.alone:  # it may have waited for another GPU, which is the host's doing
        return Intervals.empty()
    stuck = on_own_thread(waits.unlaunched, waits.thread, device.activity.syncing)
    return stuck[stuck.lengths >= UNEXPLAINED_SYNC_NS]


def _only_probing(device: Device) -> Intervals:
    """The time by which probes before and after the program's work stretch the span."""
    if not device.probes.any() or not len(device.program):
        return Intervals.empty()
    return Intervals.union([device.start, device.program.end[-1]], [device.program.start[0], device.end])


def assign_causes(device: Device, waits: Waits, hidden: Intervals, rests: Intervals) -> dict[str, Intervals]:
    """Each cause takes what the ones before it left, so that the parts add up to the idle time exactly."""
    activity = device.activity
    claims = (
        ("graph_hidden", hidden),
        ("cooldown", rests),
        ("profiler", (activity.profiler_overhead - waits.queued) | _only_probing(device)),
        ("dataloader", on_own_thread(waits.unlaunched, waits.thread, activity.loading)),
        ("host", waits.unlaunched - unexplained_syncs(device, waits)),
        ("queued", waits.queued),
    )
    causes, left = {}, device.busy.holes(device.start, device.end) if device.probes.any() else device.idle
    for cause, claim in claims:
        causes[cause] = left & claim
        left -= claim
    return {**causes, "unknown": left}

"""A cause for every idle nanosecond."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.common.bundle import bundle
from graphprof.common.units import US
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Direction, Ints, Mask
from graphprof.trace.pieces import pieces

# An idle GPU starts new work within this, and a waiting host wakes within it.
LATENCY_NS = 50 * US
# A sync that outlasts the last visible work by this much waited for something that the trace lacks.
UNEXPLAINED_SYNC_NS = 500 * US


@bundle
class Waits:
    """The program's idle time in three parts, by whether the next work had been launched yet."""

    unlaunched: Intervals
    thread: Ints  # for each unlaunched interval, the thread that launched the next work
    unknown: Intervals
    queued: Intervals


def split_at_launch(device: Device, without_work: Ints) -> Waits:
    """`without_work` are launch calls whose work is missing."""
    idle, calls = device.idle, device.trace.calls
    # Each gap is unlaunched up to `until`, and queued from `since`.
    until, since, thread = np.empty_like(idle.start), np.empty_like(idle.start), np.empty(len(idle), np.int32)
    downloads = device.work.direction == Direction.DEVICE_TO_HOST
    for part in pieces(len(idle)):
        until[part], since[part], thread[part] = _launch_times(device, idle.start[part], idle.end[part], downloads)
    if not device.is_only_gpu:
        without_work = without_work[np.isin(calls.thread[without_work], thread)]
    if len(without_work):
        # Missing work would have run just before the next work in launch order.
        ids = np.maximum.accumulate(device.work.correlation[device.next_work(idle.end)])
        gap = np.searchsorted(ids, calls.correlation[without_work])
        gap, lost_at = gap[gap < len(idle)], calls.start[without_work[gap < len(idle)]]
        np.minimum.at(until, gap, np.maximum(lost_at, idle.start[gap]))
        since[gap] = idle.end[gap]
    if device.trace.holes:
        damaged = _damaged(device)
        until[damaged], since[damaged] = idle.start[damaged], idle.end[damaged]
    return Waits(
        Intervals(idle.start, until)[until > idle.start],
        thread[until > idle.start],
        Intervals(until, since)[since > until],
        Intervals(since, idle.end)[idle.end > since],
    )


def _launch_times(device: Device, start: Ints, end: Ints, downloads: Mask) -> tuple[Ints, Ints, Ints]:
    following = device.next_work(end)
    launch = device.launch_bounds(following)
    since = np.clip(launch.latest, start, end)
    # With no call, a host that was last seen as the GPU ran dry had nothing queued: it launched as the work began.
    until = np.where(launch.earliest >= start - LATENCY_NS, since, start)
    # A blocking download returns only after its copy, which was therefore queued from the call's start.
    call = device.calls_of(following)
    copies = np.flatnonzero(downloads[following] & (call >= 0))
    early = copies[device.trace.calls.start[call[copies]] <= start[copies]]
    until[early] = since[early] = start[early]
    return until, since, launch.thread


def _damaged(device: Device) -> Mask:
    """The gaps in which work that is missing from a damaged file, launch call and all, may have run."""
    start, end = np.array(device.trace.holes, np.int64).T
    idle = device.idle
    damaged = Intervals.union(start, np.maximum(end, start + 1)).within(idle.start, idle.end) > 0
    # A hole may be dated by launch calls, whose work ran later.
    gap = np.searchsorted(np.maximum.accumulate(device.launch_bounds(device.next_work(idle.end)).latest), start)
    damaged[gap[gap < len(idle)]] = True
    return damaged


def _unexplained_syncs(device: Device, waits: Waits) -> Intervals:
    if not device.is_only_gpu:  # it may have waited for another GPU, which is the host's doing
        return Intervals.empty()
    stuck = device.activity.in_sync(waits.unlaunched, waits.thread)
    return stuck[stuck.lengths >= UNEXPLAINED_SYNC_NS]


def only_probing(device: Device) -> Intervals:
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
        ("profiler", (activity.profiler_overhead - waits.queued) | only_probing(device)),
        ("dataloader", activity.loading(waits.unlaunched, waits.thread)),
    )
    # Kept as the few long claims and not as the many gaps inside them, so that millions of gaps are seldom copied.
    causes, taken = {}, device.time_of(device.probes)
    for cause, claim in claims:
        causes[cause] = device.idle & (claim - taken)
        taken |= claim
    stuck = _unexplained_syncs(device, waits)
    return {
        **causes,
        "host": waits.unlaunched - (taken | stuck),
        "queued": waits.queued - taken,
        "unknown": (waits.unknown | stuck) - taken,
    }

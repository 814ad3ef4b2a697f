"""Where each step begins and ends on one GPU."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.launches import page_migrations
from graphprof.analysis.base.names import TOKEN_LOOKUP, occurring
from graphprof.analysis.base.repetition import MIN_REGULAR_SHARE, step_edges
from graphprof.analysis.base.step_marks import StepMarks, find_marks
from graphprof.common.bundle import bundle
from graphprof.common.units import MS, US
from graphprof.trace.model import CallRole, Direction, Ints, Mask

# The GPU's span may begin or end inside a step. One that lost more than this share of its time is not whole.
MAX_CUT_SHARE = 0.1
# If no call is recorded this soon into the first step, work with no call may be that step's own.
FIRST_CALL_NS = 2 * MS
# What repeats faster than this, or more often, is an inner loop that nobody would call a step.
MIN_INFERRED_NS = 200 * US
MAX_INFERRED_STEPS = 20_000
# So few kernels and copies repeat by chance.
MIN_INFERRED_ROWS = 8
# A GPU that spends this share of its time in another's kernels runs the same block of the same program.
MIN_SHARED_TIME = 0.75


@bundle
class Steps:
    """One GPU's steps in order, on the GPU's timeline."""

    names: list[str]
    phases: list[str | None]  # a server's "prefill" or "decode"
    start: Ints
    end: Ints
    whole: Mask
    inferred: bool = False
    lead_ns: int = 0  # from the first one's mark to the launch of the GPU's first work

    def __len__(self) -> int:
        return len(self.start)

    def of_main_phase(self, among: Mask) -> Ints:
        """A server's steps in the phase that takes the most time: prefill and decode share no median."""
        time: Counter[str | None] = Counter()
        for row in np.flatnonzero(among).tolist():
            time[self.phases[row]] += int(self.end[row] - self.start[row])
        return np.flatnonzero(among & self.in_phase(time.most_common(1)[0][0]) if len(time) > 1 else among)

    def in_phase(self, phase: str | None) -> Mask:
        return np.array([each == phase for each in self.phases], bool)

    def median_ns(self, rows: Ints) -> int | None:
        return round(np.median(self._lengths(rows))) if len(rows) else None

    def range_ns(self, rows: Ints) -> tuple[int, int] | None:
        lengths = self._lengths(rows)
        return (int(lengths.min()), int(lengths.max())) if len(rows) else None

    def _lengths(self, rows: Ints) -> Ints:
        """The lengths of these steps, counting only whole steps if there are any."""
        rows = rows[self.whole[rows]] if self.whole[rows].any() else rows
        return self.end[rows] - self.start[rows]


def find_steps(devices: Sequence[Device]) -> list[Steps]:
    """The steps of each GPU of one trace."""
    if not devices:
        return []
    if (marks := find_marks(devices[0].activity)).names:
        return [_marked(device, marks) for device in devices]
    found = [_inferred(device) for device in devices]
    if len(devices) == 1 or not any(map(len, found)):
        return found
    # Only one GPU may run what sets a step off, such as the loss. Layers repeat too, so the longest period is the step.
    leader = max(range(len(found)), key=lambda index: found[index].median_ns(np.arange(len(found[index]))) or 0)
    return [
        _in_step_with(found[leader], device, own) if _shares_a_block(device, devices[leader]) else own
        for device, own in zip(devices, found, strict=True)
    ]


def _shares_a_block(device: Device, other: Device) -> bool:
    same = np.isin(device.work.name, occurring(other.work.name))
    time = device.work.end - device.work.start
    return device is not other and time[same].sum() >= MIN_SHARED_TIME * time.sum()


def _in_step_with(leader: Steps, device: Device, own: Steps) -> Steps:
    """Ends each of the leader's steps where this GPU ends a block, if its own steps are only parts of those."""
    wanted = np.r_[leader.start[0], leader.end]
    ends = np.r_[own.start[0], own.end] if len(own) else np.r_[device.start, device.busy.end]
    nearest, firsts = np.unique(np.searchsorted(ends[:-1] + np.diff(ends) // 2, wanted), return_index=True)
    keeps_pace = len(nearest) >= MIN_REGULAR_SHARE * len(wanted) and len(nearest) > 2
    if not keeps_pace or np.median(np.diff(nearest)) <= 1:
        return own
    edges, wanted = ends[nearest], np.clip(wanted[firsts], device.start, device.end)
    if len(own):  # where a block's end was missed, as when records are lost, the nearest is a whole block away
        edges = np.where(2 * np.abs(edges - wanted) > np.median(np.diff(ends)), wanted, edges)
    return _numbered(edges)


def _marked(device: Device, marks: StepMarks) -> Steps:
    """The GPU runs behind the host, so a step lasts on it until the work that the step launched is done."""
    work = device.work
    launched_before = np.searchsorted(marks.edges, device.launch_bounds(np.arange(len(work))).latest, "right")
    launched_before[_left_over(device, marks)] = 0
    done = np.r_[marks.edges, 0]
    np.maximum.at(done, launched_before, work.end)
    uncut = np.maximum.accumulate(done[:-1])
    edges = np.clip(uncut, device.start, device.end)
    whole = np.diff(edges) >= (1 - MAX_CUT_SHARE) * np.diff(uncut)
    kept = np.flatnonzero(np.diff(edges))
    names, phases = [marks.names[i] for i in kept.tolist()], [marks.phases[i] for i in kept.tolist()]
    first_launch = int(device.launch_bounds(np.zeros(1, np.int64)).earliest[0])
    lead = max(first_launch - int(uncut[kept[0]]), 0) if len(kept) else 0
    return Steps(names, phases, edges[kept], edges[kept + 1], whole[kept], lead_ns=lead)


def _left_over(device: Device, marks: StepMarks) -> Mask:
    """Work that was still queued when recording began. It belongs to an earlier step, though it runs in the first."""
    return device.queued_before & bool((device.trace.calls.start[:1] <= marks.edges[0] + FIRST_CALL_NS).all())


def _inferred(device: Device) -> Steps:
    work, calls = device.work, device.trace.calls
    rows = np.flatnonzero(~device.probes if len(device.program) < len(device.busy) else np.ones(len(work), bool))
    rows = rows[~page_migrations(work, rows)]  # the driver's doing, in a rhythm of its own
    if len(rows) < MIN_INFERRED_ROWS:
        return _numbered(np.zeros(0, np.int64))
    if work.correlation[rows].all():  # streams may run in any order, but the host launches in one
        rows = rows[np.argsort(work.correlation[rows], kind="stable")]
    ids = work.correlation[rows]
    firsts = np.flatnonzero(np.r_[True, (ids[1:] != ids[:-1]) | (ids[1:] == 0)])  # a graph replay is one launch
    launches = rows[firsts]
    waits = calls.start[device.activity.calls(CallRole.SYNC, CallRole.ALLOCATOR)]
    pauses = np.diff(np.searchsorted(waits, device.launch_bounds(launches).latest), prepend=len(waits)) > 0
    pauses |= np.isin(work.direction[launches], (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST))
    bounds = np.r_[firsts, len(rows)][step_edges(work.name[launches], pauses, device.named(TOKEN_LOOKUP)[launches])]
    edges = np.zeros(0, np.int64)
    if 0 < len(bounds) <= MAX_INFERRED_STEPS:
        # A step runs from the end of the last one's work, so it holds the host's time before its first launch.
        edges = np.maximum.accumulate(np.r_[work.start[rows[bounds[0]]], work.end[rows[bounds[0] : bounds[-1]]]])
        edges = np.unique(edges[bounds - bounds[0]])
    if len(edges) < 2 or np.median(np.diff(edges)) < MIN_INFERRED_NS:
        edges = edges[:0]
    return _numbered(edges)


def _numbered(edges: Ints) -> Steps:
    count = len(edges[1:])
    return Steps([f"step {i}" for i in range(count)], [None] * count, edges[:-1], edges[1:], np.arange(count) > 0, True)

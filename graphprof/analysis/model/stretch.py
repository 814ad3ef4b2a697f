"""Chooses the part of a trace that is modelled: a few typical steps, or where there are none, a stretch of the work."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphprof.analysis.totals import Totals
from graphprof.common.bundle import bundle
from graphprof.results.causes import HOST_WAS_LATE
from graphprof.trace.model import Ints

# An even number, so that steps of two kinds that take turns count alike. More would only repeat them.
MOST_STEPS = 4
# Further steps are taken only within this many kernels, which keeps a plan's few dozen simulations quick.
ENOUGH_ROWS = 2000
# Of a trace with no steps, whose every part may differ.
MOST_ROWS = 20_000
# A run of steps is typical if none is further than this from the median. Failing that, a shorter run is tried.
TYPICAL_SHARE = 0.15


@bundle
class Stretch:
    """Rows of a device's work, in the order of their launches."""

    rows: Ints  # those before `first` only show what the others waited for
    launched: Ints
    was_late: Ints  # how long the GPU waited for the host just before each row
    first: int
    steps: Ints  # of the device's; empty for a stretch that is no step
    start: int  # on the GPU, in the trace
    end: int

    @property
    def is_cycle(self) -> bool:
        return bool(len(self.steps) and self.first)


def choose(totals: Totals) -> Stretch:
    found = totals.diagnosis
    work, steps = found.device.work, found.steps
    if len(chosen := _typical_steps(totals)):
        start, end = int(steps.start[chosen[0]]), int(steps.end[chosen[-1]])
        if chosen[0] and (cycle := _cycle(totals, chosen, start, end)):
            return cycle
        low, high = np.searchsorted(work.start, [start, end]).tolist()
    else:
        inside = np.flatnonzero(totals.window.rows)
        low, high = (int(inside[0]), int(inside[-1]) + 1) if len(inside) else (0, 0)
        low += max(high - low - MOST_ROWS, 0) // 2  # the middle, since the start warms up and the end may be cut
        high = min(high, low + MOST_ROWS)
    low = min(low, len(work) - 1)
    rows, launched, late = _launches(totals, low, max(high, low + 1))
    start, end = int(work.start[rows].min()), int(work.end[rows].max())
    return Stretch(rows, np.maximum(launched, start), late, 0, chosen, start, end)


def _typical_steps(totals: Totals) -> Ints:
    steps, main, usual = totals.diagnosis.steps, totals.main_steps, totals.report.step_ns
    if not usual or not len(main):
        return main[:0]
    # A step's time on the host is known from the last launch of the step before, which the first one lacks.
    merit = 2 * steps.whole[main] + (main > 0)
    main = main[merit == merit.max()]
    rows = np.diff(np.searchsorted(totals.diagnosis.device.work.start, [steps.start[main], steps.end[main]]), axis=0)
    off = (steps.end[main] - steps.start[main]) / usual - 1
    for size in MOST_STEPS, 2:
        if len(main) >= size and size * np.median(rows) <= ENOUGH_ROWS:
            runs = sliding_window_view(off, size)
            is_typical = (np.abs(runs).max(axis=1) <= TYPICAL_SHARE) & (main[size - 1 :] - main[: 1 - size] < size)
            if is_typical.any():
                return main[np.argmin(np.where(is_typical, np.abs(runs.mean(axis=1)), np.inf)) :][:size]
    return main[[np.argmin(np.abs(off))]]


def _cycle(totals: Totals, chosen: Ints, start: int, end: int) -> Stretch | None:
    """The stretch from the last launch of one step to that of a later one."""
    work = totals.diagnosis.device.work
    low, high = np.searchsorted(work.start, [2 * start - end, end + (end - start) // len(chosen)]).tolist()
    if low == high:
        return None
    rows, launched, late = _launches(totals, low, high)
    streams, stream = np.unique(work.stream[rows], return_inverse=True)
    busiest = work.stream[rows] == streams[np.argmax(np.bincount(stream))]

    def launched_by(edge: int) -> int:
        # Another stream may run ahead into later steps, so only the busiest one says where the next step begins.
        following = np.r_[np.flatnonzero(busiest & (work.start[rows] >= edge)), len(rows)][0]
        begun = np.flatnonzero(work.start[rows[:following]] < edge)
        return int(np.searchsorted(launched, launched[begun[-1]], "right")) if len(begun) else 0

    first, stop = launched_by(start), launched_by(end)
    if not 0 < first < stop:
        return None
    start, end = (int(work.end[rows[:count]].max()) for count in (first, stop))
    return Stretch(rows[:stop], launched[:stop], late[:stop], first, chosen, start, end)


def _launches(totals: Totals, low: int, high: int) -> tuple[Ints, Ints, Ints]:
    """The rows from `low` to `high` in the order of their launches, when each was launched, and how late."""
    found = totals.diagnosis
    device, rows = found.device, np.arange(low, high)
    rows = rows if device.probes[rows].all() else rows[~device.probes[rows]]
    start, end = device.work.start[rows], device.work.end[rows]
    free = np.minimum(np.r_[start[0], np.maximum.accumulate(end)[:-1]], start)
    late = np.sum([found.idle[cause].within(free, start) for cause in HOST_WAS_LATE], axis=0)
    # Where a call was not recorded, it is taken to be early unless the GPU had to wait for it.
    bounds, call = device.launch_bounds(rows), device.calls_of(rows)
    launched = np.where(late > 0, bounds.latest, bounds.earliest)
    launched[call >= 0] = np.minimum(launched[call >= 0], device.trace.calls.start[call[call >= 0]])
    # A call that first loads its kernel launches it only then.
    launched += found.host.time.doing["warmup"].within(launched, bounds.latest) * (call >= 0)
    launched = np.maximum(launched, bounds.latest.min())
    for stream in np.unique(device.work.stream[rows]).tolist():  # a stream runs its work in the order of the launches
        own = device.work.stream[rows] == stream
        launched[own] = np.maximum.accumulate(launched[own])
    order = np.argsort(launched, kind="stable")
    return rows[order], launched[order], late[order]

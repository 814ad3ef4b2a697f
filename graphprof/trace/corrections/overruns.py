"""Work that seems to run throughout other launches on its own stream, which runs its launches in turn."""

import numpy as np

from graphprof.common.units import MS, count, duration
from graphprof.trace.corrections.edit import by_stream, retimed, warned
from graphprof.trace.model import Ints, Trace, Work, WorkKind

# A dependent launch may start, and even end, during the kernel before it. So one covered launch proves nothing.
_MIN_COVERED = 2
_MIN_EXCESS_NS = 1 * MS  # less changes no diagnosis, and may be rounding or such a chain of dependent launches
_LIKE_SAMPLE = 1_000  # calls of the same kernel that give its usual length
_MAX_CORRECTED = 1_000  # beyond this the file's streams are not queues at all, as on some other accelerators


def without_overruns(trace: Trace) -> Trace:
    """Cuts such a record to its kernel's usual length, and marks the rest of the time to its neighbour as a hole."""
    work = trace.work
    if not (work.end - work.start >= _MIN_EXCESS_NS).any():
        return trace
    order, queue = by_stream(work)
    long, covered = order[:-_MIN_COVERED], order[_MIN_COVERED:]
    places = np.flatnonzero(work.end[long] >= work.end[covered])
    places = places[queue[places] == queue[places + _MIN_COVERED]]
    places = places[_may_overrun(work, order[places], order[places + 1], order[places + _MIN_COVERED])]
    if not 0 < len(places) <= _MAX_CORRECTED:
        return trace
    start, end, holes = work.start.copy(), work.end.copy(), []
    for place in places.tolist():
        row = order[place]
        later = order[place + 1 : np.searchsorted(queue, queue[place], "right")]
        usual = _usual_length(work, row, order[places])
        if work.correlation[later[0]] > work.correlation[row]:  # its end is wrong
            neighbour = work.start[later[0]]
            end[row] = min(neighbour, start[row] + usual)
            holes.append((int(end[row]), int(neighbour)))
        else:  # it was launched after the work that it covers, so its start is wrong
            neighbour = work.end[later[work.end[later] <= end[row]]].max()
            start[row] = max(neighbour, end[row] - usual)
            holes.append((int(neighbour), int(start[row])))
    excess = int((work.end - work.start - (end - start)).sum())
    message = (
        f"{count(len(places), 'GPU event')} lasted throughout other launches on the same stream, which cannot be. "
        f"Cut to the usual length, by {duration(excess)} in all. Record again if such a kernel's time matters."
    )
    return warned(retimed(trace, start, end), "overlong_work", message, [hole for hole in holes if hole[0] < hole[1]])


def _may_overrun(work: Work, long: Ints, first: Ints, second: Ints) -> Ints:
    """Branches of one graph share a correlation id, and some profilers put them all on one stream."""
    own, ids = work.correlation[long], (work.correlation[first], work.correlation[second])
    other_launches = (own > 0) & (ids[0] > 0) & (ids[1] > 0) & (ids[0] != own) & (ids[1] != own)
    # CUPTI runs graphs on streams of its own choosing, so graphs that were launched side by side may share one.
    plain = (work.kind[long] != WorkKind.GRAPH) & ((work.graph[long] == 0) | (work.graph[first] == work.graph[long]))
    return np.flatnonzero(other_launches & plain & (work.end[long] - work.start[first] >= _MIN_EXCESS_NS))


def _usual_length(work: Work, row: int, suspects: Ints) -> int:
    """The median length of the same kernel's other calls; its own length where there are none."""
    like = np.flatnonzero((work.name == work.name[row]) & (work.size == work.size[row]))[:_LIKE_SAMPLE]
    like = np.setdiff1d(like, suspects)
    return int(np.median(work.end[like] - work.start[like]) if len(like) else work.end[row] - work.start[row])

"""Builds the graph of a stretch from its recorded times, so that playing it unchanged gives the trace."""

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import outermost
from graphprof.analysis.base.rows import either
from graphprof.analysis.busy.crowding import time_alone
from graphprof.analysis.model.edges import Launched, host_edges, stream_edges
from graphprof.analysis.model.graph import HOST, StepGraph
from graphprof.analysis.model.nodes import Nodes
from graphprof.analysis.model.rates import MAX_QUEUED_GAP_NS
from graphprof.analysis.model.stretch import Stretch
from graphprof.analysis.totals import Totals
from graphprof.common.units import US
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Direction, Floats, Ints, Mask

# Between two kernels that were both queued in time, where the trace has no such pair to measure. Seen on Hopper.
QUEUED_GAP_NS = 1_500
MIN_QUEUED_SHARE = 0.2  # with fewer, the queued ones are those after long kernels, whose gap is longer
START_LATENCY_NS = 8 * US  # from the start of a launch call to its kernel's, on an idle GPU
# A call gets its work to the GPU within this long, so work that was called earlier than that was queued in time.
PROMPT_NS = 50 * US
FAR_AHEAD = 100  # launches. The driver's queue holds about a thousand

OFF_THE_CORES = (Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST, Direction.PEER)


def build(totals: Totals, stretch: Stretch) -> tuple[Nodes, StepGraph]:
    device = totals.diagnosis.device
    work, length = _gpu_work(totals, stretch)
    awaited, waiter = stream_edges(device, work)
    gap, latency = _gaps(work, stretch.was_late > 0, awaited, waiter)
    blocks, held = _blocking_calls(totals, stretch)
    called, returned = device.trace.calls.start[blocks], device.trace.calls.end[blocks]
    whole_device = names.matching(device.trace.names, device.trace.calls.name[blocks], names.WAITS_FOR_DEVICE)
    awaited_by_host, block = host_edges(work, called, returned, whole_device)
    woken = called.copy()
    unseen = (returned - called >= PROMPT_NS) & ~np.isin(np.arange(len(blocks)), block)  # it waited for older work
    woken[unseen] += device.program.within(called[unseen], returned[unseen])
    np.maximum.at(woken, block, np.minimum(work.end[awaited_by_host], returned[block]))

    # A copy that blocks is both work and a wait, with one start. The stable sort puts the work first.
    size, time = len(work.time), np.r_[work.time, called]
    order = np.argsort(time, kind="stable")
    place = np.argsort(order)
    first = int(place[stretch.first - 1]) + 1 if stretch.first else 0
    resumed = np.maximum.accumulate(np.r_[work.time, returned][order])
    host_from = np.minimum(np.r_[time[order[0]], resumed[:-1]], time[order])[first:]
    order, place = order[first:], place - first
    host_to = time[order]

    def column(of_work: Ints | Floats | Mask, of_blocks: Ints | Floats | float) -> Floats:
        return np.r_[of_work, np.broadcast_to(of_blocks, len(blocks))][order]

    rows = column(stretch.rows, -1).astype(np.int64)
    calls = column(device.calls_of(stretch.rows), blocks).astype(np.int64)
    nodes = Nodes(totals, stretch, rows, calls, host_from, host_to, held)
    doing = totals.diagnosis.host.time.doing
    dispatch = nodes.host_time_in(doing["launch"]) + nodes.host_time_in(doing["python"]) * nodes.is_frameworks_own
    awaited, waiter = place[np.r_[awaited, awaited_by_host]], place[np.r_[waiter, size + block]]
    kept = (waiter >= 0) & (awaited < waiter) & (awaited >= waiter - len(order)) & (awaited >= -len(order))
    graph = StepGraph(
        lane=column(work.lane, HOST).astype(np.int64),
        launches=np.ones(len(order)),
        length=column(length, (returned - woken).astype(float)),
        gap=column(gap, 0.0),
        latency=column(latency, 0.0),
        computes=column(work.computes, 0).astype(bool),
        dispatch=dispatch,
        other=host_to - host_from - held.within(host_from, host_to) - dispatch,
        awaited=awaited[kept],
        waiter=waiter[kept],
        units=nodes.units,
        flops=nodes.flops,
        bytes=nodes.bytes,
        attends=nodes.of_class("attention"),
        casts=np.zeros(len(order)),
        guessed=np.zeros(len(order), bool),
        is_cycle=stretch.is_cycle,
    )
    return nodes, graph


def _gpu_work(totals: Totals, stretch: Stretch) -> tuple[Launched, Floats]:
    """The work on its lanes, and how long each piece would take with the GPU to itself."""
    device, rows = totals.diagnosis.device, stretch.rows
    stream, start, end = (
        column[rows].astype(np.int64) for column in (device.work.stream, device.work.start, device.work.end)
    )
    computes = ~device.collectives[rows] & ~np.isin(device.work.direction[rows], OFF_THE_CORES)
    # The trace shows no edges inside a replay, so its branches are played in turn, on the stream of its first node.
    replayed, call = device.own(device.origins.replayed)[rows], device.work.correlation[rows]
    is_own = ~(replayed & np.r_[False, replayed[:-1] & (call[1:] == call[:-1])])
    stream = stream[np.maximum.accumulate(np.where(is_own, np.arange(len(rows)), 0))]
    lane = np.unique(stream, return_inverse=True)[1]
    # Work that overlaps earlier work of its lane counts only from the end of that.
    for own in (np.flatnonzero(lane == each) for each in range(int(lane.max()) + 1)):
        end[own] = np.maximum.accumulate(end[own])
        start[own[1:]] = np.maximum(start[own[1:]], end[own[:-1]])
    length = np.where(computes, time_alone(start, end, computes.astype(float)), end - start)
    return Launched(lane, stream, stretch.launched, start, end, computes), length


def _gaps(work: Launched, was_late: Mask, awaited: Ints, waiter: Ints) -> tuple[Floats, Floats]:
    """Work waited either for its call or for other work. For the other of the two, the usual time is taken."""
    ready = work.lane_free()
    np.maximum.at(ready, waiter, work.end[awaited])
    # A kernel that waited for the cores to come free will do so again when it is played.
    cores = Intervals.union(work.start[work.computes], work.end[work.computes])
    gap, latency = (
        work.start - since - work.computes * cores.within(since, work.start)
        for since in (ready, np.maximum(work.time, ready))
    )
    gap, latency = np.maximum(gap, 0).astype(float), np.maximum(latency, 0).astype(float)
    since_call = work.start - work.time
    was_queued = ~was_late & (ready - work.time >= PROMPT_NS)
    in_time = gap[was_queued & (gap > 0) & (gap <= MAX_QUEUED_GAP_NS)]
    usual = np.median(in_time) if len(in_time) >= MIN_QUEUED_SHARE * len(gap) else QUEUED_GAP_NS
    on_call = ~was_queued & ((gap > usual) | (work.time >= ready))
    latency += np.maximum(ready - work.time, 0)
    # A long wait after the call is for something that the trace does not show, and would stay however early the call.
    unexplained = np.where((latency > PROMPT_NS) & ~was_late, latency - START_LATENCY_NS, 0)
    gap = np.where(on_call, np.minimum(gap, usual + unexplained), gap)
    return gap, np.where(on_call, latency, np.minimum(since_call, START_LATENCY_NS))


def _blocking_calls(totals: Totals, stretch: Stretch) -> tuple[Ints, Intervals]:
    """The calls that wait for the GPU, and the time in which a full queue held the host."""
    host, device, launched = totals.diagnosis.host.time, totals.diagnosis.device, stretch.launched
    calls = device.trace.calls
    rows = either(host.syncs, host.held_calls)
    rows = rows[slice(*np.searchsorted(calls.start[rows], launched[[0, -1]]))]
    # While one thread waits and another launches, the host as a whole is not blocked.
    rows = rows[launched[np.searchsorted(launched, calls.start[rows], "right")] >= calls.end[rows]]
    following = np.searchsorted(launched, calls.start[rows], "right")
    # A full queue holds the host only while it is far ahead, and so never delays the GPU.
    ahead = stretch.rows[following] - np.searchsorted(device.work.start, calls.end[rows])
    is_held = ~np.isin(rows, host.syncs) & (ahead >= FAR_AHEAD)
    return outermost(calls, rows[~is_held]), Intervals.union(calls.start[rows[is_held]], calls.end[rows[is_held]])

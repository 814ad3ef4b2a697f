"""The host ops behind idle time."""

from collections.abc import Mapping

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.frames import is_wrapper
from graphprof.analysis.base.threads import ANY_THREAD, on_own_thread
from graphprof.analysis.idle.gaps import Waits
from graphprof.results.report import Gap, HostOp
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Host, HostKind, HostRole, Ints

TOP_OPS = 10
TOP_GAPS = 10
OPS_PER_GAP = 3
MIN_PART = 0.2  # an op that takes less of a gap than this only happens to lie in it
OUTSIDE_OPS = "(outside any op)"


def host_ops(device: Device, waits: Waits, host_gaps: Intervals) -> tuple[HostOp, ...]:
    """The outermost ops, or calls outside any op, that the launching thread was in."""
    trace, activity = device.trace, device.activity

    def thread_of(gaps: Intervals) -> Ints:
        return waits.thread[np.searchsorted(waits.unlaunched.start, gaps.start, "right") - 1]

    ops = on_own_thread(
        host_gaps, activity.op_threads(thread_of(host_gaps)), trace.host, activity.op_rows, outermost=True
    )
    rest = host_gaps - ops.time
    calls = on_own_thread(rest, thread_of(rest), trace.calls, np.arange(len(trace.calls)), outermost=True)
    names = np.r_[trace.host.name[ops.rows], trace.calls.name[calls.rows]]
    idle = np.bincount(names, np.r_[ops.end - ops.start, calls.end - calls.start], len(trace.names))
    top = np.argsort(-idle, kind="stable")[:TOP_OPS].tolist()
    found = [HostOp(trace.names[code], int(idle[code])) for code in top]
    found.append(HostOp(OUTSIDE_OPS, host_gaps.total - int(idle.sum())))
    return tuple(sorted((op for op in found if op.idle_ns > 0), key=lambda op: -op.idle_ns)[:TOP_OPS])


def largest_gaps(device: Device, causes: Mapping[str, Intervals], host: Mapping[str, Intervals]) -> tuple[Gap, ...]:
    """`host` is the split of the cause `host`."""
    pieces = []
    for cause, time in causes.items():
        pieces += [(start, end, cause) for start, end in time[_longest(time.lengths)].pairs()]
    pieces = sorted(pieces, key=lambda piece: (piece[0] - piece[1], piece[0]))[:TOP_GAPS]
    threads = device.launch_bounds(device.next_work(np.array([end for _, end, _ in pieces], np.int64))).thread.tolist()
    return tuple(
        Gap(
            start,
            end,
            cause,
            covering(device, start, end, thread),
            _most(host, start, end) if cause == "host" else None,
        )
        for (start, end, cause), thread in zip(pieces, threads, strict=True)
    )


def _longest(lengths: Ints) -> Ints:
    """The rows of the TOP_GAPS longest. Ties go to the earliest, which np.argpartition would leave to chance."""
    if len(lengths) <= TOP_GAPS:
        return np.arange(len(lengths))
    least = np.partition(lengths, -TOP_GAPS)[-TOP_GAPS]
    return np.r_[np.flatnonzero(lengths > least), np.flatnonzero(lengths == least)[:TOP_GAPS]][:TOP_GAPS]


def _most(causes: Mapping[str, Intervals], start: int, end: int) -> str:
    return max(causes, key=lambda cause: int(causes[cause].within(start, end)))


def covering(device: Device, start: int, end: int, thread: int, *, or_parts: bool = True) -> tuple[str, ...]:
    """What covers most of the gap, from the inside out; else the ops that take a good part of it between them."""
    trace = device.trace
    parts = []
    for table, own in ((trace.host, device.activity.op_thread(thread)), (trace.calls, thread)):
        rows = np.flatnonzero(table.end[: np.searchsorted(table.start, end)] > start)
        if own != ANY_THREAD:
            rows = rows[table.thread[rows] == own]
        if isinstance(table, Host):
            wrappers = [code for code in np.unique(table.name[rows]).tolist() if is_wrapper(trace.names[code])]
            is_mark = np.isin(table.role[rows], (HostRole.STEP, HostRole.SERVER_STEP))
            rows = rows[(table.kind[rows] != HostKind.OVERHEAD) & ~is_mark & ~np.isin(table.name[rows], wrappers)]
        parts.append((table.start[rows], table.end[rows], table.name[rows]))
    begin, finish, name = (np.concatenate(column) for column in zip(*parts, strict=True))
    overlap = np.minimum(finish, end) - np.maximum(begin, start)
    over = np.flatnonzero(2 * overlap > end - start)
    if len(over) or not or_parts:
        codes = name[over[np.argsort((finish - begin)[over], kind="stable")]]
    else:
        time = np.bincount(name, overlap)
        codes = np.argsort(-time, kind="stable")[: min(OPS_PER_GAP, np.count_nonzero(time >= MIN_PART * (end - start)))]
    return tuple(dict.fromkeys(trace.names[code] for code in codes.tolist()))[:OPS_PER_GAP]

"""Stretches in which the profiler recorded ops but nothing of the GPU, as after toggle_collection_dynamic(False)."""

import numpy as np

from graphprof.common.units import MS, count, duration
from graphprof.trace.corrections.edit import warned
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, HostKind, HostRole, Ints, Trace

# This many ops that elsewhere launch kernels must leave no call, for this long.
_MIN_SILENT_OPS = 20
_MIN_SILENT_NS = 1 * MS
_LAUNCHING_SHARE = 0.9  # of an op's other calls; the same op may also run on CPU tensors
_MIN_LAUNCHING_CALLS = 5
_OPS_PER_CALL = 4  # ops nest, so one launch counts for several
_MAX_STRETCHES = 200  # those with the most ops


def with_pauses_marked(trace: Trace) -> Trace:
    """Only between two launches: records that end early are a full buffer, which the analysis reports."""
    host, calls = trace.host, trace.calls
    launches = np.flatnonzero((calls.role == CallRole.KERNEL_LAUNCH) | (calls.role == CallRole.GRAPH_LAUNCH))
    if not len(launches):
        return trace
    before = np.arange(launches[0], launches[-1])
    before = before[calls.start[before + 1] - calls.end[before] >= _MIN_SILENT_NS]
    ops = np.flatnonzero(host.kind == HostKind.OP) if len(before) else before
    op_start = host.start[ops]
    first, last = np.searchsorted(op_start, calls.end[before]), np.searchsorted(op_start, calls.start[before + 1])
    largest = np.sort(np.argsort(first - last, kind="stable")[:_MAX_STRETCHES])
    largest = largest[(last - first)[largest] >= _MIN_SILENT_OPS]
    if not len(largest):
        return trace
    before, first, last = before[largest], first[largest], last[largest]
    # Ids count unrecorded calls too. Where they jump, the host did go on calling.
    unrecorded = calls.correlation[before + 1] - calls.correlation[before] - 1
    silent = _silent_ops(trace, ops, launches, np.c_[first, last], unrecorded)
    # Work that has no call, such as a copy on some devices, shows that the GPU was being recorded.
    no_call = trace.work.start[trace.work.correlation == 0]
    silent *= np.searchsorted(no_call, calls.end[before]) == np.searchsorted(no_call, calls.start[before + 1])
    paused = before[silent >= _MIN_SILENT_OPS]
    if not len(paused):
        return trace
    holes = Intervals(calls.end[paused] + 1, calls.start[paused + 1])
    message = (
        f"For {duration(holes.total)}, {count(int(silent[silent >= _MIN_SILENT_OPS].sum()), 'op')} that launch kernels "
        "elsewhere left no call and no GPU work: GPU collection looks to have been off. That idle time has no known "
        "cause. Keep collection on, or analyse one recorded part with --between."
    )
    return warned(trace, "collection_paused", message, holes.pairs())


def _silent_ops(trace: Trace, ops: Ints, launches: Ints, stretches: Ints, unrecorded: Ints) -> Ints:
    """For each stretch of `ops`, how many are of a kind that launches kernels outside it."""
    host, launch_start = trace.host, trace.calls.start[launches]
    name, size = host.name[ops], len(trace.names)
    following = np.r_[launch_start, np.iinfo(np.int64).max][np.searchsorted(launch_start, host.start[ops])]
    launched, seen = np.bincount(name[following <= host.end[ops]], minlength=size), np.bincount(name, minlength=size)
    usual = np.flatnonzero(launched >= _MIN_LAUNCHING_CALLS)
    launched, seen = launched[usual], seen[usual]
    inside = np.array([np.bincount(name[first:last], minlength=size)[usual] for first, last in stretches.tolist()])
    # A pause that recurs would vouch for its own ops as CPU work, so those with a jump in ids do not count either.
    jumped = unrecorded >= np.maximum(inside.sum(axis=1) / _OPS_PER_CALL, _MIN_SILENT_OPS)
    outside = seen - inside[jumped].sum(axis=0) - inside * ~jumped[:, None]
    silent: Ints = (inside * (launched >= _LAUNCHING_SHARE * outside)).sum(axis=1)
    # A data loader in the main process runs the model's ops on the CPU.
    waits = host.role == HostRole.BATCH_WAIT
    loading = Intervals.union(host.start[waits], host.end[waits])
    middle = host.start[ops[stretches.sum(axis=1) // 2]]
    return np.where(loading.holds(middle), 0, silent)

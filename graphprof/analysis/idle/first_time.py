"""The host's work that a program does only once: loading kernels, and setting libraries up."""

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.names import first_of_each
from graphprof.analysis.base.rows import both
from graphprof.common.units import MS
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CallRole, HostRole, Ints

# A call or op did first-time work if it took this long, and this many times what it takes later.
FIRST_TIME_NS = 1 * MS
FIRST_TIME_FACTOR = 10


def module_loads(device: Device) -> Intervals:
    """Module loads on any thread: the profiler may give them a row of their own, and they hold up every thread."""
    trace, activity = device.trace, device.activity
    in_calls = spans(trace.calls, activity.calls(CallRole.MODULE_LOAD))
    return spans(trace.host, activity.events(HostRole.MODULE_LOAD)) | in_calls


def first_calls(device: Device, slow: Ints, call_of_work: Ints) -> Intervals:
    """A kernel is loaded at its first launch, and a library sets itself up in its first call."""
    calls = device.trace.calls
    if not len(slow := slow[calls.role[slow] != CallRole.ALLOCATOR]):
        return Intervals.empty()
    return spans(calls, both(slow, np.r_[call_of_work[first_of_each(device.work.name)], first_of_each(calls.name)]))


def first_ops(device: Device, ops: Ints) -> Intervals:
    """The first calls of tensor ops, where they set something up. A library keeps a handle for each thread."""
    host, calls = device.trace.host, device.trace.calls
    ops = ops[np.isin(host.name[ops], host.name[ops[host.end[ops] - host.start[ops] >= FIRST_TIME_NS]])]
    name, took, found = host.name[ops], host.end[ops] - host.start[ops], []
    firsts = np.unique(name.astype(np.int64) * len(device.trace.threads) + host.thread[ops], return_index=True)[1]
    for first in firsts[took[firsts] >= FIRST_TIME_NS].tolist():
        inside = np.arange(*np.searchsorted(calls.start, [host.start[ops[first]], host.end[ops[first]]]))
        later = took[first + 1 :][name[first + 1 :] == name[first]]
        # An op that calls no driver function may simply have had a larger input the first time.
        is_slowest = len(inside) and len(later) and took[first] >= FIRST_TIME_FACTOR * np.median(later)
        if is_slowest or _begins_by_freeing(device, inside):
            found.append(first)
    return spans(host, ops[found])


def _begins_by_freeing(device: Device, rows: Ints) -> bool:
    """cuBLAS and cuDNN start up with cudaFree(0). Inside an op, torch frees only after an allocation has failed."""
    calls = device.trace.calls
    first = rows[calls.role[rows] == CallRole.ALLOCATOR][:1]
    return bool(names.matching(device.trace.names, calls.name[first], names.FREES).any())

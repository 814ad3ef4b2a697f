"""Kernels that start during the kernel before them on their stream, and wait there for its results.

NVIDIA calls this a programmatic dependent launch. The record of such a kernel includes its wait, which is the other
kernel's time.
"""

from dataclasses import replace

import numpy as np

from graphprof.trace.corrections.edit import by_stream, retimed
from graphprof.trace.model import Trace, WorkKind

_FIRST_CAPABILITY = (9, 0)  # Hopper. On other GPUs, kernels that overlap on one stream are branches of a graph
_MIN_SHARE = 0.01  # of kernel time. Less changes no figure, so the file's own times stand


def without_early_starts(trace: Trace) -> Trace:
    """Moves each such kernel's start to the end of the work that it waited for. Busy time does not change."""
    work, known = trace.work, [gpu.capability for gpu in trace.gpus.values() if gpu.capability]
    if not trace.is_nvidia or max(known, default=_FIRST_CAPABILITY) < _FIRST_CAPABILITY:
        return trace
    if not (work.start[1:] < work.end[:-1]).any():
        return trace
    order, queue = by_stream(work)
    before, row = order[:-1], order[1:]
    places = np.flatnonzero((work.start[row] < work.end[before]) & (queue[1:] == queue[:-1]))
    before, row = before[places], row[places]
    waited = work.end[before] < work.end[row]  # a kernel that ends first did not
    waited &= (work.kind[before] == WorkKind.KERNEL) & (work.kind[row] == WorkKind.KERNEL)
    before, row = before[waited], row[waited]
    waiting = int((work.end[before] - work.start[row]).sum())
    if not waiting or waiting < _MIN_SHARE * (work.end - work.start).sum(where=work.kind == WorkKind.KERNEL):
        return trace
    start = work.start.copy()
    start[row] = work.end[before]
    return replace(retimed(trace, start, work.end), early_start_ns=waiting)

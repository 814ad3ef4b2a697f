"""Builds `Trace.memory` from the profiler's memory events, and gives them the stacks that a session stored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphprof.common.allocator import AllocatorRecord
from graphprof.common.units import MS
from graphprof.trace.model import CPU, AllocationKind, Allocations, Ints, Trace

# The allocator and the profiler convert the same counter to wall time, and agree to some microseconds.
MAX_CLOCK_GAP_NS = 50 * MS


def of_events(columns: dict[str, Ints], threads: Sequence[str], has_gpu_work: bool) -> Allocations | None:
    """The CPU's allocations count only where no GPU was used."""
    kept = columns["device"] != CPU
    if not has_gpu_work and not kept.any():
        kept = ~kept
    used = np.flatnonzero(np.bincount(columns["thread"][kept])).tolist()
    processes = {threads[thread].rpartition("/")[0] for thread in used}
    if len(processes) != 1:  # several have an allocator each, under the same device numbers
        return None
    rows = slice(None) if kept.all() else kept
    found = {name: column[rows] for name, column in columns.items() if name != "end"}
    return Allocations(time=found.pop("start"), stack=np.full(len(found["size"]), -1, np.int32), **found)  # type: ignore[arg-type]


def with_record(trace: Trace) -> Trace:
    record = trace.record and trace.record.allocator
    if not record or not trace.memory:
        return trace
    frames = dict(enumerate(record.frames))
    memory = replace(
        trace.memory,
        stack=_joined(trace.memory, record, trace.base_time_ns),
        stacks=[tuple(frames.get(frame, "") for frame in stack) for stack in record.stacks],
        pools={each.device: each for each in record.pools},
        tensors=record.tensors,
    )
    return replace(trace, memory=memory)


def _joined(memory: Allocations, record: AllocatorRecord, base_ns: int) -> Ints:
    """Both lists end together, so an address's last request but k is its last allocation but k."""
    stack = memory.stack.copy()
    waiting: dict[tuple[int, int], list[int]] = {}
    for index, request in enumerate(record.requests):
        waiting.setdefault((request.device, request.address), []).append(index)
    rows = np.flatnonzero(memory.kind != AllocationKind.FREE)[::-1][: len(record.requests)]
    columns = (rows, memory.device[rows], memory.address[rows], memory.size[rows], memory.time[rows])
    for row, device, address, size, time in zip(*(column.tolist() for column in columns), strict=True):
        if indexes := waiting.get((device, address)):
            request = record.requests[indexes.pop()]
            is_near = abs(1000 * request.unix_us - base_ns - time) <= MAX_CLOCK_GAP_NS
            if is_near and (request.size <= size or not address) and 0 <= request.stack < len(record.stacks):
                stack[row] = request.stack
    return stack

"""The limits of `--fail-on` that are about memory."""

from collections.abc import Iterator
from dataclasses import replace

from graphprof.analysis.limits import compared
from graphprof.common.units import byte_size, signed_percent
from graphprof.results.gate import Gate
from graphprof.results.memory import MemoryChange, MemoryReport, device_name
from graphprof.results.report import TraceReport

MEMORY = "memory"  # its limit is in bytes; for a diff, a share
LEAK = "leak"  # its limit is in bytes a step
NOT_RECORDED = "holds no allocations. Record with graphprof.session(memory=True), or profile_memory=True"


def of_trace(trace: TraceReport, kind: str, limit: float) -> Iterator[Gate]:
    if not trace.memory:
        yield Gate(kind, "not_judged", limit, None, f"the trace {NOT_RECORDED}", trace.path)
    for memory in trace.memory:
        subject = f"{device_name(memory.device, the='the')}'s memory"
        gate = (_peak if kind == MEMORY else _leak)(memory, limit, subject)
        yield replace(gate, path=trace.path, device=memory.device)


def _peak(memory: MemoryReport, limit: float, subject: str) -> Gate:
    peak = memory.peak_bytes
    if memory.ended_in_failure:  # its peak is of a step that never finished
        return Gate(MEMORY, "failed", limit, peak, f"{subject} ran out, after a peak of {byte_size(peak)}")
    return compared(MEMORY, limit, peak, f"{subject} peaks at {byte_size(peak)}", byte_size(limit))


def _leak(memory: MemoryReport, limit: float, subject: str) -> Gate:
    if memory.growth_bytes is None:
        why = f"{subject} is seen for too few steps. Record at least three, and call step() after each"
        return Gate(LEAK, "not_judged", limit, None, why)
    source = f", from {memory.growing[0].where}" if memory.growing else ""
    message = f"{subject} grows by {byte_size(memory.growth_bytes)} a step{source}"
    return compared(LEAK, limit, memory.growth_bytes, message, byte_size(limit))


def of_change(memory: MemoryChange | None, limit: float) -> Gate:
    if memory is None:
        return Gate(MEMORY, "not_judged", limit, None, f"one of the runs {NOT_RECORDED}")
    if memory.after_ran_out:
        return Gate(MEMORY, "failed", limit, memory.change, "the later run ran out of memory")
    if memory.change > limit and memory.before_ran_out:
        return Gate(MEMORY, "not_judged", limit, None, "the earlier run ran out of memory before it reached its peak")
    message = f"the peak of memory changed by {signed_percent(memory.change)}"
    return compared(MEMORY, limit, memory.change, message, f"{100 * limit:g}%")

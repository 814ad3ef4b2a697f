"""The limits of `--fail-on` that are about memory."""

from collections.abc import Iterator

from graphprof.common.units import byte_size, signed_percent
from graphprof.results.gate import Gate, GateVerdict
from graphprof.results.memory import MemoryChange, MemoryReport, device_name
from graphprof.results.report import TraceReport

MEMORY = "memory"  # its limit is in bytes; for a diff, a share
LEAK = "leak"  # its limit is in bytes a step
NOT_RECORDED = "holds no allocations. Record with graphprof.session(memory=True), or profile_memory=True"


def of_trace(trace: TraceReport, kind: str, limit: float) -> Iterator[Gate]:
    if not trace.memory:
        yield Gate(kind, "not_judged", limit, None, f"the trace {NOT_RECORDED}", trace.path)
    for memory in trace.memory:
        verdict, value, message = (_peak if kind == MEMORY else _leak)(memory, limit)
        message = f"{device_name(memory.device).replace('The', 'the')}'s memory {message}"
        yield Gate(kind, verdict, limit, value, message, trace.path, memory.device)


def _peak(memory: MemoryReport, limit: float) -> tuple[GateVerdict, int | None, str]:
    if memory.ended_in_failure:  # its peak is of a step that never finished
        return "failed", memory.peak_bytes, f"ran out, after a peak of {byte_size(memory.peak_bytes)}"
    return _compared(memory.peak_bytes, limit, f"peaks at {byte_size(memory.peak_bytes)}")


def _leak(memory: MemoryReport, limit: float) -> tuple[GateVerdict, int | None, str]:
    if memory.growth_bytes is None:
        return "not_judged", None, "is seen for too few steps. Record at least three, and call step() after each"
    source = f", from {memory.growing[0].where}" if memory.growing else ""
    return _compared(memory.growth_bytes, limit, f"grows by {byte_size(memory.growth_bytes)} a step{source}")


def _compared(value: int, limit: float, message: str) -> tuple[GateVerdict, int | None, str]:
    if value > limit:
        return "failed", value, f"{message}, over the limit of {byte_size(limit)}"
    return "passed", value, f"{message}, within the limit of {byte_size(limit)}"


def of_change(memory: MemoryChange | None, limit: float) -> Gate:
    if memory is None:
        return Gate(MEMORY, "not_judged", limit, None, f"one of the runs {NOT_RECORDED}")
    if memory.after_ran_out:
        return Gate(MEMORY, "failed", limit, memory.change, "the later run ran out of memory")
    over = memory.change > limit
    if over and memory.before_ran_out:
        return Gate(MEMORY, "not_judged", limit, None, "the earlier run ran out of memory before it reached its peak")
    message = f"the peak of memory changed by {signed_percent(memory.change)}"
    message += f", {'over' if over else 'within'} the limit of {100 * limit:g}%"
    return Gate(MEMORY, "failed" if over else "passed", limit, memory.change, message)

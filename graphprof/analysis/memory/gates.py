"""The limits of `--fail-on` that are about memory, and the change of memory between two runs."""

from collections.abc import Iterator

from graphprof.common.units import byte_size, signed_percent
from graphprof.results.gate import Gate, GateVerdict
from graphprof.results.memory import PARTS, MemoryChange, MemoryReport, device_name
from graphprof.results.report import Report, TraceReport
from graphprof.results.result import FrozenMap

MEMORY = "memory"  # its limit is in bytes; for a diff, a share
LEAK = "leak"  # its limit is in bytes a step
NOT_RECORDED = "holds no allocations. Record with graphprof.session(memory=True), or profile_memory=True"
NAMED_SHARE = 0.1  # of the parts' changes: a smaller one is not worth naming


def of_trace(trace: TraceReport, kind: str, limit: float) -> Iterator[Gate]:
    if not trace.memory:
        yield Gate(kind, "not_judged", limit, None, f"the trace {NOT_RECORDED}", trace.path)
    for memory in trace.memory:
        verdict, value, message = (_peak if kind == MEMORY else _leak)(memory, limit)
        message = f"{device_name(memory.device).replace('The', 'the')}'s memory {message}"
        yield Gate(kind, verdict, limit, value, message, trace.path, memory.device)


def _peak(memory: MemoryReport, limit: float) -> tuple[GateVerdict, int | None, str]:
    failure = memory.out_of_memory
    if failure and not failure.went_on:  # its peak is of a step that never finished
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


def memory_change(before: Report, after: Report) -> MemoryChange | None:
    """Each side's fullest GPU speaks for it, since that is the one that would run out."""
    old, new = (
        max((each for trace in side.traces for each in trace.memory), key=_fullness, default=None)
        for side in (before, after)
    )
    if not old or not new or not old.peak_bytes or (old.device < 0) != (new.device < 0):
        return None
    change = new.peak_bytes / old.peak_bytes - 1
    parts = {part: new.at_peak_bytes.get(part, 0) - old.at_peak_bytes.get(part, 0) for part in PARTS}
    moved = [
        f"{PARTS[part]} {'+' * (size > 0)}{byte_size(size)}"
        for part, size in parts.items()
        if change and abs(size) > NAMED_SHARE * sum(map(abs, parts.values()))
    ]
    message = f"The peak of memory went from {byte_size(old.peak_bytes)} to {byte_size(new.peak_bytes)}"
    message += f" ({signed_percent(change)}){': ' if moved else ''}{', '.join(moved)}."
    for side, memory in (("Before", old), ("After", new)):
        if _ran_out(memory):
            message += f" {side}, it ran out."
        elif memory.growth_bytes:
            message += f" {side}, it grows by {byte_size(memory.growth_bytes)} a step."
    sizes = old.peak_bytes, new.peak_bytes
    return MemoryChange(*sizes, change, FrozenMap(parts), _ran_out(old), _ran_out(new), message)  # type: ignore[arg-type]


def _ran_out(memory: MemoryReport) -> bool:
    return bool(memory.out_of_memory and not memory.out_of_memory.went_on)


def _fullness(memory: MemoryReport) -> tuple[bool, int]:
    return _ran_out(memory), memory.peak_bytes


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

"""How the peak changed between two runs."""

from graphprof.common.units import byte_size, signed_percent
from graphprof.results.diff import Diff, DiffSide
from graphprof.results.memory import PARTS, MemoryChange, MemoryReport
from graphprof.results.report import Report, TraceReport
from graphprof.results.result import FrozenMap

NAMED_SHARE = 0.1  # of the parts' changes: a smaller one is not worth naming


def memory_change(before: Report, after: Report) -> MemoryChange | None:
    if not all(any(trace.memory for trace in side.traces) for side in (before, after)):
        return None
    old, new = _fullest(before)[1], _fullest(after)[1]
    if not old.peak_bytes or (old.device < 0) != (new.device < 0):
        return None
    change = new.peak_bytes / old.peak_bytes - 1
    parts: dict[str, int] = {part: new.at_peak_bytes.get(part, 0) - old.at_peak_bytes.get(part, 0) for part in PARTS}
    moved = [
        f"{label} {'+' * (size > 0)}{byte_size(size)}"
        for label, size in zip(PARTS.values(), parts.values(), strict=True)
        if change and abs(size) > NAMED_SHARE * sum(map(abs, parts.values()))
    ]
    message = f"The peak of memory went from {byte_size(old.peak_bytes)} to {byte_size(new.peak_bytes)}"
    message += f" ({signed_percent(change)}){': ' if moved else ''}{', '.join(moved)}."
    for side, memory in (("Before", old), ("After", new)):
        if memory.ended_in_failure:
            message += f" {side}, it ran out."
        elif memory.growth_bytes:
            message += f" {side}, it grows by {byte_size(memory.growth_bytes)} a step."
    return MemoryChange(
        old.peak_bytes,
        new.peak_bytes,
        change,
        FrozenMap(parts),
        old.ended_in_failure,
        new.ended_in_failure,
        message,
    )


def _fullest(report: Report) -> tuple[TraceReport, MemoryReport]:
    """The GPU that speaks for a run, since it is the one that would run out."""
    found = ((trace, memory) for trace in report.traces for memory in trace.memory)
    return max(found, key=lambda each: (each[1].ended_in_failure, each[1].peak_bytes))


def without_times(before: Report, after: Report) -> Diff:
    """A diff of runs that hold memory but no GPU work, as snapshots do."""
    old, new = (
        DiffSide(trace.path, "", trace.rank, memory.device, 1, 0, 0, 0, 0, None, None, ())
        for trace, memory in map(_fullest, (before, after))
    )
    return Diff(
        headline="With no GPU work, only memory is compared.",
        verdict="inconclusive",
        step_change=0.0,
        code_change=None,
        code_change_range=None,
        clock_change=None,
        clock_source="unknown",
        noise=0.0,
        before=old,
        after=new,
        causes=(),
        ops=(),
        kernels=(),
        doubt="one of the runs holds no GPU work",
    )

"""Adds memory to a trace's report."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from graphprof.analysis.advice import why_no_fix
from graphprof.analysis.base.traits import ProgramTraits
from graphprof.analysis.diagnose import Diagnosis
from graphprof.analysis.memory import holders
from graphprof.analysis.memory.failure import last_failure, out_of_memory, uses_graphs
from graphprof.analysis.memory.growth import growth
from graphprof.analysis.memory.remedies import remedies
from graphprof.analysis.memory.usage import MAX_DOUBT, Usage
from graphprof.common.units import byte_size
from graphprof.results.memory import PARTS, MemoryChart, MemoryReport, device_name
from graphprof.results.report import TraceReport
from graphprof.results.result import FrozenMap
from graphprof.trace.model import CPU, SNAPSHOT, Allocations

MAX_DEVICES = 64  # more than one process drives; each costs a pass over the trace
NOTABLE_GROWTH = 1e-4  # of the peak, a step: it doubles the peak within 10,000 steps
MOSTLY = 0.5
_OUTSIDE_TORCH = 0.1  # of a GPU's memory: CUDA's context and NCCL's buffers seldom take more
_WHEN = {
    "forward": " in the forward pass",
    "backward": " in the backward pass",
    "optimizer": " in the optimizer's step",
}


def with_memory(
    report: TraceReport, diagnosis: Diagnosis, memory: Allocations
) -> tuple[TraceReport, dict[int, Callable[[], MemoryChart]]]:
    """The report, and for each device a function that gives its chart."""
    usages = [Usage(memory, device, diagnosis) for device in np.unique(memory.device)[:MAX_DEVICES].tolist()]
    found = sorted((_summary(usage, report) for usage in usages), key=lambda m: (not m.out_of_memory, -m.peak_bytes))
    first = found[0]
    leaks = [each for each in found if (each.growth_bytes or 0) > NOTABLE_GROWTH * each.peak_bytes]
    report = replace(report, memory=tuple(found))
    if report.format == SNAPSHOT:
        headline = f"{device_name(first.device)}'s memory peaked at {byte_size(first.peak_bytes)}."
        report = replace(report, headline=headline, warnings=(), notes=(), cpu=None)
    if first.out_of_memory:
        report = replace(report, headline=first.out_of_memory.message, why_no_fix=None)
        failed = next(usage for usage in usages if usage.ledger.device == first.device)
        if first.ended_in_failure and len(failed.phases.step_edges) <= 2:  # no step ran to its end
            report = replace(report, fixes=(), plan=())
    elif leaks:
        grows = f"{device_name(leaks[0].device)}'s memory grows by {byte_size(leaks[0].growth_bytes or 0)} a step."
        why = report.why_no_fix and why_no_fix(report.main_devices, bool(report.plan), "Nothing to speed up")
        report = replace(report, headline=f"{report.headline} {grows}", why_no_fix=why)
    return report, {usage.ledger.device: functools.partial(holders.chart, usage) for usage in usages}


def _summary(usage: Usage, report: TraceReport) -> MemoryReport:
    ledger, sites = usage.ledger, usage.sites
    peak, failed_at = ledger.peak, last_failure(usage)
    failure = None if failed_at is None else (failed_at, out_of_memory(usage, failed_at))
    parts = usage.parts(np.array([peak]))[:, 0]
    growth_bytes, growing = growth(usage, failed_at)
    doubled = int((ledger.allocated + usage.batch_level).max())
    memory = MemoryReport(
        device=ledger.device,
        message="",
        peak_bytes=int(ledger.allocated[peak]),
        reserved_bytes=int(ledger.reserved.max()),
        peak_ns=int(ledger.time[peak]),
        peak_phase=usage.phase(peak),
        peak_op=sites.name(sites.op[peak]),
        peak_line=sites.name(sites.line[peak]),
        at_peak_bytes=FrozenMap(dict(zip(PARTS, parts.tolist(), strict=True))),
        peak_at_twice_the_batch_bytes=doubled if not failure and _sees_the_batch(usage, doubled) else None,
        capacity_bytes=usage.capacity_bytes,
        graph_pool_bytes=usage.pools.private_bytes if usage.pools else None,
        growth_bytes=growth_bytes,
        growing=growing,
        out_of_memory=failure[1] if failure else None,
        holders=holders.holders(usage, peak, parts),
        modules=holders.modules(usage, peak),
        remedies=tuple(remedies(usage, failure, growing)),
    )
    return replace(memory, message=" ".join(_sentences(memory)), notes=tuple(_notes(usage, memory, report)))


def _sees_the_batch(usage: Usage, doubled: int) -> bool:
    """A replay's activations are in its pool, and make no events."""
    pooled = usage.pools.private_idle_bytes if usage.pools and usage.trace.format == SNAPSHOT else 0
    return (
        not uses_graphs(usage) and not pooled and bool(usage.ledger.allocates.any()) and usage.batch_is_known(doubled)
    )


def _sentences(memory: MemoryReport) -> Iterator[str]:
    place = (
        f"{f', in {memory.peak_op}' if memory.peak_op else ''}{f' at {memory.peak_line}' if memory.peak_line else ''}"
    )
    yield f"The peak is {byte_size(memory.peak_bytes)}{_WHEN.get(memory.peak_phase or '', '')}{place}."
    if memory.device != CPU:
        pools = (
            f", {byte_size(memory.graph_pool_bytes)} of it for CUDA graphs' private pools"
            if memory.graph_pool_bytes
            else ""
        )
        yield f"The allocator reserved {byte_size(memory.reserved_bytes)}{pools}."
    if doubled := memory.peak_at_twice_the_batch_bytes:
        capacity = memory.capacity_bytes
        room = f", which {_fit(doubled / capacity)} the GPU's {byte_size(capacity)}" if capacity else ""
        yield f"Twice the batch would peak at about {byte_size(doubled)}{room}."
    if memory.growth_bytes:
        mostly = memory.growing and memory.growing[0].bytes > MOSTLY * memory.growth_bytes
        source = f", from {memory.growing[0].where}" if mostly else ""
        yield f"It grows by {byte_size(memory.growth_bytes)} a step{source}."


def _fit(share: float) -> str:
    return "is over" if share > 1 else "may not fit" if share > 1 - _OUTSIDE_TORCH - MAX_DOUBT else "fits"


def _notes(usage: Usage, memory: MemoryReport, report: TraceReport) -> Iterator[str]:
    record, failure = usage.trace.record, memory.out_of_memory
    if report.window:
        yield "The figures for memory are of the whole trace, whatever the window."
    if memory.device == CPU:
        yield "torch counts only the CPU's tensors that were allocated while it recorded."
    elif ProgramTraits(usage.trace).graphs_were_off and not memory.graph_pool_bytes and not uses_graphs(usage):
        yield "Replay was off. With it on, CUDA graphs keep private pools, and the program may need more memory."
    if uses_graphs(usage):
        yield "What a CUDA graph's replay uses is in its private pool. That is reserved, and not part of the peak."
    elif memory.graph_pool_bytes and record and not record.graphs:
        yield (
            "Replay was off, so the step allocated outside the CUDA graphs' pools, which stayed reserved. With replay "
            "on it may need less: record with graphs=True to see."
        )
    capacity = memory.capacity_bytes or 0
    if failure and failure.reserved_bytes + failure.requested_bytes < (1 - _OUTSIDE_TORCH) * capacity:
        yield (
            f"The GPU has {byte_size(capacity)}. Another process or library held the rest, or "
            "set_per_process_memory_fraction() set a limit."
        )
    if usage.ledger.ends_in_failure and any(
        each.remedy not in ("expandable_segments", "release") for each in memory.remedies
    ):
        yield "Savings are of the part that ran. The rest of the step may need more."
    if usage.trace.format == SNAPSHOT and failure and failure.reason == "full":
        yield "More remedies need the ops and modules: record with graphprof.session(steps=range(2), memory=True)."
    if usage.trace.format != SNAPSHOT and not (record and record.allocator):
        yield (
            "Parameters that got no gradient count as other. session(memory=True) tells them, and lines and modules."
        )

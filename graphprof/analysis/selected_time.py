"""Turns what the user selected into each GPU's time."""

import numpy as np

from graphprof.analysis.base.host import spans
from graphprof.analysis.cpu_only import CpuWork
from graphprof.analysis.diagnose import DeviceDiagnosis, Diagnosis
from graphprof.common.errors import InputError
from graphprof.common.units import count, duration
from graphprof.results.selection import Selection
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CPU, HostKind, HostRole, Ints

LISTED_RANGES = 12


def selected_time(diagnosis: Diagnosis, selection: Selection) -> dict[int, Intervals]:
    """The selected time, by device. Raises InputError if no GPU has any, and says what the trace has."""
    window = {}
    if diagnosis.devices:
        began = min(found.device.start for found in diagnosis.devices)
        for found in diagnosis.devices:
            span = Intervals.union([found.device.start], [found.device.end])
            time = _of_span(span, Intervals(found.steps.start, found.steps.end), selection, began)
            if selection.within is not None:
                time &= _under(diagnosis, found, _ranges(diagnosis, selection.within))
            window[found.device.id] = time
        length = max(found.device.end for found in diagnosis.devices) - began
        steps = max(len(found.steps) for found in diagnosis.devices)
    else:
        cpu = CpuWork(diagnosis.activity, diagnosis.origins)
        length, steps = cpu.span.total, len(cpu.steps)
        window[CPU] = _of_span(cpu.span, cpu.steps, selection, int(cpu.span.start[0])) if length else Intervals.empty()
        if selection.within is not None:
            window[CPU] &= spans(diagnosis.trace.host, _ranges(diagnosis, selection.within))
    if not any(map(len, window.values())):
        contents = _contents(diagnosis, length, steps)
        raise InputError(diagnosis.trace.path, f"the window is empty ({selection}). {contents}")
    return window


def _of_span(span: Intervals, steps: Intervals, selection: Selection, began: int) -> Intervals:
    if selection.steps:
        chosen = slice(*selection.steps)
        span &= Intervals.union(steps.start[chosen], steps.end[chosen])
    if selection.between_ns and len(span):
        last = int(span.end[-1])
        start, end = (last if ns is None else min(began + ns, last) for ns in selection.between_ns)
        span &= Intervals.union([start], [end])
    return span


def _ranges(diagnosis: Diagnosis, name: str) -> Ints:
    """Rows of host events. Old versions of torch file a record_function as an op, so any kind of event will do."""
    trace = diagnosis.trace
    codes = [code for code, text in enumerate(trace.names) if text in (name, f"nn.Module: {name}")]
    return np.flatnonzero(np.isin(trace.host.name, codes))


def _under(diagnosis: Diagnosis, found: DeviceDiagnosis, ranges: Ints) -> Intervals:
    """For each run of a range, from the start of the first work that it launched to the end of the last."""
    device, host, calls = found.device, diagnosis.trace.host, diagnosis.trace.calls
    work, runs = device.work, spans(host, ranges)
    if not len(runs):
        return runs
    call = device.calls_of(np.arange(len(work)))
    launch = device.launch_bounds(np.arange(len(work)))
    # Work whose call was not recorded counts only if the calls on both sides of the missing one are in the range.
    latest, earliest = launch.latest.copy(), launch.earliest.copy()
    latest[call >= 0] = earliest[call >= 0] = calls.start[call[call >= 0]]
    under = np.zeros(len(work), bool)
    for thread in np.unique(launch.thread).tolist():
        mine = np.flatnonzero(launch.thread == thread)
        active = _active(diagnosis, ranges, thread)
        under[mine] = active.holds(earliest[mine]) & active.holds(latest[mine])
    under &= ~device.probes
    run = np.searchsorted(runs.start, latest[under], "right") - 1
    first, last = np.full(len(runs), device.end), np.full(len(runs), device.start)
    np.minimum.at(first, run, work.start[under])
    np.maximum.at(last, run, work.end[under])
    return Intervals.union(first, last) - (device.time_of(~under) - device.time_of(under))


def _active(diagnosis: Diagnosis, ranges: Ints, thread: int) -> Intervals:
    """When what a thread launches belongs to the ranges. Autograd's thread works for the one in backward()."""
    host, activity = diagnosis.trace.host, diagnosis.activity
    thread = activity.op_thread(thread)
    return spans(host, ranges, thread) | (spans(host, activity.events(HostRole.BACKWARD), thread) & spans(host, ranges))


def _contents(diagnosis: Diagnosis, span: int, steps: int) -> str:
    if not diagnosis.devices and not span:
        return "The trace holds no GPU work, and no op."
    trace, host = diagnosis.trace, diagnosis.trace.host
    work = "GPU work" if diagnosis.devices else "op"
    numbered = f"{count(steps, 'step')}, numbered from 0 to {steps - 1}" if steps else "no steps"
    names = host.name[(host.kind == HostKind.ANNOTATION) & (host.role == HostRole.OTHER)]
    codes, first, uses = np.unique(names, return_index=True, return_counts=True)
    codes = codes[np.lexsort((first, -uses))]  # the most used first, and then in the order that they ran
    listed = ", ".join(repr(trace.names[code]) for code in codes[:LISTED_RANGES].tolist())
    more = f" and {len(codes) - LISTED_RANGES:,} more" if len(codes) > LISTED_RANGES else ""
    ranges = f"the ranges {listed}{more}" if listed else "no record_function or NVTX range"
    return f"The trace has {duration(span)} from its first {work} to its last; {numbered}; and {ranges}."

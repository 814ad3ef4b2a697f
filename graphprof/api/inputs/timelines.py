"""A report holds figures only. To draw a timeline, its trace is read again."""

import os
from collections.abc import Sequence
from dataclasses import replace

from graphprof.api.inputs.examine import Request, examine
from graphprof.api.inputs.gather import DRAWN_TRACES
from graphprof.results.evidence import Evidence
from graphprof.results.report import Report, TraceReport


def with_evidence(report: Report, logs: Sequence[str] = ()) -> Report:
    """The report, ready to draw the traces that matter most. Where one cannot be drawn in full, a note says why."""
    traces, evidence = list(report.traces), dict(report._evidence)
    for index in _most_telling(report):
        if index not in evidence and (traces[index].devices or traces[index].memory):
            found, note = read_again(traces[index], logs)
            if found:
                evidence[index] = found
            if note and note not in traces[index].notes:
                traces[index] = replace(traces[index], notes=(*traces[index].notes, note))
    return replace(report, traces=tuple(traces), _evidence=evidence)


def _most_telling(report: Report) -> list[int]:
    """Stragglers, the typical rank and outliers come first."""
    wanted = list(range(len(report.traces)))
    if ranks := report.ranks:
        stragglers = [each.row for each in ranks.stragglers[: DRAWN_TRACES // 2]]
        rows = [*stragglers, ranks.typical, *(each.row for each in ranks.outliers)]
        wanted = [ranks.rows[row].traces[0] for row in rows] + (wanted if len(wanted) <= DRAWN_TRACES else [])
    return list(dict.fromkeys(wanted))[:DRAWN_TRACES]


def read_again(trace: TraceReport, logs: Sequence[str]) -> tuple[Evidence | None, str | None]:
    """The events behind a trace's report if they can be had, and a note on whatever is lacking."""
    if not os.path.isfile(trace.path):
        return None, f"There is no timeline, since {trace.path} is not there to be read again."
    logs = [log for log in logs or trace.clock_logs if os.path.isfile(log)]  # a pipe was used up
    again = examine(trace.path, Request(tuple(logs), trace.window))
    if not again.evidence or _outline(again.traces[0]) != _outline(trace):
        return None, f"There is no timeline, since {trace.path} has changed after this report was made."
    if any(device.clock.peak_mhz or device.clock.throttled_mhz for device in trace.devices) and not any(
        device.clock or device.probe for device in again.evidence.devices.values()
    ):
        return again.evidence, "The timeline lacks the clock. Give this report's clock log with --telemetry."
    return again.evidence, None


def _outline(trace: TraceReport) -> list[tuple[int, ...]]:
    """What identifies a recording, whichever clock log or release of graphprof it was analysed with."""
    return [(gpu.id, gpu.kernels, gpu.start_ns, gpu.end_ns, gpu.busy_ns) for gpu in trace.devices]

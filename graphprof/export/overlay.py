"""What graphprof found, as events on tracks of their own."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphprof.common.record import COUNTER_CATEGORY, COUNTERS, OVERLAY_CATEGORY
from graphprof.common.units import US
from graphprof.export.events import made, title
from graphprof.results.causes import BY_KEY, MEANINGS
from graphprof.results.evidence import DeviceEvidence, Evidence
from graphprof.results.regions import region_text
from graphprof.results.report import DeviceReport, TraceReport
from graphprof.trace.chrome.events import Event
from graphprof.trace.model import ClockLog, Floats, Ints, Trace

FIRST_ID = 9_000_000  # for our pids and tids; Linux hands out none above 2**22
MIN_GAP_NS = 10 * US  # shorter gaps are as many as the kernels, and would double the file

_REGION_TRACKS = {"graph_hidden": "Hidden graph work", "cooldown": "Cooldowns", "throttle": "Throttling"}
_IDS_PER_GPU = 16

_Slice = tuple[str, int, int, dict[str, Any]]  # name, start, end, args


def overlay(report: TraceReport, evidence: Evidence) -> Iterator[Event]:
    for number, device in enumerate(report.devices):
        pid = FIRST_ID + number * _IDS_PER_GPU
        columns = evidence.devices[device.id]
        # The export keeps the file's own times, and the overlay must lie over its kernels.
        shift = evidence.trace.gpu_shift_ns.get(device.id, 0)
        yield title("process", (pid, pid), f"graphprof: GPU {device.id}", OVERLAY_CATEGORY)
        for tid, (name, slices) in enumerate(_tracks(report, device, columns).items(), pid + 1):
            if slices:
                yield title("thread", (pid, tid), name, OVERLAY_CATEGORY)
            for text, start, end, args in slices:
                yield made("X", OVERLAY_CATEGORY, text, (pid, tid), start - shift, end - shift, args)
        yield from _counter(
            "Kernel slowdown (%)", pid, columns.slowdown_time - shift, (columns.slowdown * 100).round(2)
        )
        if probe := columns.probe:
            yield from _counter("SM clock by spin kernel (MHz)", pid, probe.time - shift, probe.sm_mhz.round())
        if columns.clock and is_from_log(columns.clock):
            # In torch's dialect the samples are stored as a session stores them, and are read back with the trace.
            place = (device.id, COUNTER_CATEGORY) if stores_clocks(evidence.trace) else (pid, OVERLAY_CATEGORY)
            for name, column in COUNTERS.items():
                yield from _counter(name, place[0], columns.clock.time, getattr(columns.clock, column), place[1])


def is_from_log(clock: ClockLog) -> bool:
    return clock.source != "session"


def stores_clocks(trace: Trace) -> bool:
    return trace.format == "kineto" or not trace.is_chrome_json


def marked(name: str, inferred: bool) -> str:
    return f"{name} (inferred)" if inferred else name


def _tracks(report: TraceReport, device: DeviceReport, columns: DeviceEvidence) -> dict[str, list[_Slice]]:
    findings = [
        (finding.kind, finding.start_ns, finding.end_ns, {"message": finding.message, "advice": finding.advice})
        for finding in report.findings
        if finding.device == device.id and finding.end_ns > finding.start_ns
    ]
    replays = zip(columns.replay_start.tolist(), columns.replay_end.tolist(), strict=True)
    return {
        "Findings (an example of each)": list(findings),
        **{name: list(_regions(device, kind)) for kind, name in _REGION_TRACKS.items()},
        "Graph replays": [("replay", start, end, {}) for start, end in replays],
        "Idle, by cause": [
            (BY_KEY[cause].title, start, end, {"cause": cause})
            for cause, idle in columns.idle.items()
            if cause not in _REGION_TRACKS
            for start, end in idle[idle.lengths >= MIN_GAP_NS].pairs()
        ],
    }


def _regions(device: DeviceReport, kind: str) -> Iterable[_Slice]:
    for region in device.regions:
        if region.kind == kind:
            inferred = region.confidence != "certain"
            args = {"kind": kind, "confidence": region.confidence, "inferred": inferred, "meaning": MEANINGS[kind]}
            yield marked(region_text(region, device), inferred), region.start_ns, region.end_ns, args


def _counter(name: str, pid: int, time: Ints, value: Floats, category: str = OVERLAY_CATEGORY) -> Iterator[Event]:
    for ns, level in zip(time.tolist(), np.asarray(value, float).tolist(), strict=True):
        if math.isfinite(level):
            yield made("C", category, name, (pid, 0), ns, None, {"value": level})

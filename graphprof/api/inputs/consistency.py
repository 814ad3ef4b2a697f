"""What must hold in a saved report beyond its types, so that the analysis and the views can trust it as their own."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

from graphprof.results.busy import OpTotal
from graphprof.results.causes import BY_KEY, GAP_CAUSES, HOST_CAUSES
from graphprof.results.memory import PARTS, MemoryReport
from graphprof.results.report import DeviceReport, Report, TraceReport, has_content
from graphprof.results.selection import Selection
from graphprof.results.typical_step import TypicalStep
from graphprof.trace.model import CPU, Notice

MAX_NUMBER = 1 << 63  # the analysis works in int64

# The least value of a key, wherever it occurs. Times on the trace's clock, and ids, may be negative.
_LEAST = {
    **dict.fromkeys(("calls", "mhz", "peak_mhz", "throttled_mhz"), 1e-4),
    **dict.fromkeys(("length_ns", "launch_call_ns", "cycle", "bursts"), 1),
    **dict.fromkeys(("busy_ns", "gap_ns", "work_ns", "host_ns", "class_ns", "comm_ns", "exposed_comm_ns"), 0),
    **dict.fromkeys(("excluded_ns", "total_ns", "gpu_ns", "cost_ns", "kernels", "parts_ns", "sketch"), 0),
    **dict.fromkeys(("peak_bytes", "at_peak_bytes", "growth_bytes"), 0),
    **dict.fromkeys(("ns", "usual_ns", "time_ns", "step", "steps"), 0),
    "slowdown": -0.999,
}
_NAMES_OF_OURS = ("kind", "cause", "host_cause", "remedy", "remedies")  # views print these as they are
_NAME = re.compile(r"[a-z0-9_]+")
_KEYS_OF_MAPS = {"gap_ns": GAP_CAUSES, "host_ns": HOST_CAUSES, "parts_ns": tuple(BY_KEY), "time_ns": tuple(BY_KEY)}
_KEYS_OF_MAPS["at_peak_bytes"] = tuple(PARTS)


class _Impossible(ValueError):
    def __init__(self, where: str, why: str) -> None:
        super().__init__(f"{why} - at `{where}`")  # in the form of msgspec's errors


def check_report(report: Report) -> None:
    """Raises ValueError, with the place in the JSON."""
    if not has_content(report) and not report.errors:
        raise ValueError("it holds no trace")
    _check(report.watch, "", "$.watch", None)
    for index, trace in enumerate(report.traces):
        _check(trace, "", f"$.traces[{index}]", trace)


def _check(value: Any, key: str, where: str, trace: TraceReport | None) -> None:
    """The rules go by the name of a key, so they also hold for records that a later release adds."""
    if isinstance(value, str):
        if key in _NAMES_OF_OURS and not _NAME.fullmatch(value):
            raise _Impossible(where, f"{value!r} is not a name that graphprof gives")
    elif isinstance(value, int | float):
        if why := _number_fault(value, key, trace):
            raise _Impossible(where, why)
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            _check(item, key, f"{where}[{index}]", trace)
    elif isinstance(value, Mapping):
        if key in _KEYS_OF_MAPS and (unknown := value.keys() - _KEYS_OF_MAPS[key]):
            raise _Impossible(where, f"{min(unknown)!r} is not a cause that this release knows")
        for name, item in value.items():
            _check(item, key, f"{where}.{name}", trace)
    elif dataclasses.is_dataclass(value):
        for name in value.__dataclass_fields__:
            _check(getattr(value, name), name, f"{where}.{name}", trace)
        if why := _record_fault(value):
            raise _Impossible(where, why)


def _record_fault(record: Any) -> str | None:
    if getattr(record, "end_ns", math.inf) < getattr(record, "start_ns", -math.inf):
        return "it ends before it starts"
    if isinstance(record, Notice) and not _NAME.fullmatch(record.code):  # a fix has a `code` too, which is Python
        return f"{record.code!r} is not a name that graphprof gives"
    if isinstance(record, DeviceReport):
        if record.busy_ns + sum(record.gap_ns.values()) != record.span_ns:
            return "its busy time and gaps do not add up to its span"
        if record.exposed_comm_ns + record.work_ns.get("copy", 0) > record.busy_ns or record.comm_ns > record.busy_ns:
            return "its copies and collectives take more than its busy time"
    if isinstance(record, Selection) and record.steps and record.steps[2] == 0:
        return "its slice of steps has a stride of 0"
    if isinstance(record, OpTotal):
        rates = record.share, record.tflops, record.gb_per_s, record.peak_share, record.bandwidth_share
        if any(rate and rate < 0 for rate in rates):
            return "it has a negative rate or share"
    if isinstance(record, MemoryReport) and (
        len(record.at_peak_bytes) < len(PARTS) or sum(record.at_peak_bytes.values()) != record.peak_bytes
    ):
        return "its parts do not add up to its peak"
    if isinstance(record, TraceReport):
        if any(step.odd for step in record.typical_steps):
            return "its typical step is an odd one"
        predicts = record.plan or any(asked.step_ns is not None for asked in record.what_if)
        if predicts and not record.models:
            return "it has a plan but no model of the step"
    if isinstance(record, TypicalStep):
        if not 0 <= record.gpu_bound_share <= 1:
            return "its gpu_bound_share is not from 0 to 1"
        regular = {(each.phase, each.kind) for each in record.kinds if not each.odd}
        if record.count < 1 or (record.others and any((each.phase, each.kind) not in regular for each in record.kinds)):
            return "its kinds of step do not fit together"
        if sum(ns for _, _, ns in record.sketch) >= MAX_NUMBER // 2:  # a view rounds it up to draw its axis
            return "its sketch is longer than any trace"
    return None


def _number_fault(number: float, key: str, trace: TraceReport | None) -> str | None:
    if not abs(number) < MAX_NUMBER:
        return "the number is too large, or not a number"
    if (
        key == "device"
        and trace
        and not (trace.cpu and number == CPU)
        and all(device.id != number for device in trace.devices)
        and all(each.device != number for each in trace.memory)
    ):
        return f"the trace has no GPU {number}"
    return f"{key} cannot be {number}" if number < _LEAST.get(key, -math.inf) else None

"""Kernels inside graph replays, which have lost their ops."""

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.findings.building import NOTABLE_SHARE
from graphprof.analysis.totals import Totals
from graphprof.common.captured import CapturedGraphs
from graphprof.common.units import count, duration, percent
from graphprof.results.advice import Finding


def find(totals: Totals) -> Finding | None:
    graphs, replays, device = totals.report.graphs, totals.diagnosis.replays, totals.diagnosis.device
    named = device.own(device.origins.named_at_capture)[replays.rows]
    if not graphs.unattributed_ns or (named.any() and graphs.unattributed_share < NOTABLE_SHARE):
        return None
    if _stored_graphs(device) is not None and not device.traits.is_torch:
        return None  # attach(graphs=True) has done all it can: this program's kernels have no ops in any run
    has_unnamed = replays.total(~named) > 0
    inside = np.flatnonzero((totals.window.time.within(replays.start, replays.end) > 0) & has_unnamed)
    first = inside[np.argmin(replays.start[inside])]
    launches = len(inside) if named.any() else graphs.launches
    return Finding(
        "graph_unattributed",
        f"{percent(graphs.unattributed_share)} of kernel time ({duration(graphs.unattributed_ns)}) ran inside "
        f"{count(launches, 'graph replay')}, which strips kernels of their op, shapes and stack.",
        _remedy(device),
        graphs.unattributed_ns,
        totals.report.id,
        int(replays.start[first]),
        int(replays.end[first]),
    )


def _stored_graphs(device: Device) -> CapturedGraphs | None:
    return device.trace.record.captured_graphs if device.trace.record else None


def _remedy(device: Device) -> str:
    traits = device.traits
    if traits.is_llama_cpp:
        return (
            "llama.cpp has no ops to name. To see each launch, start it with `graphprof run`, which turns graphs off."
        )
    second_trace = f"{traits.how_to_see_graphs} for a second trace; `graphprof compare` then names these kernels."
    if (stored := _stored_graphs(device)) is not None:
        reasons = [graph.unnamed_because for graph in stored.graphs if graph.unnamed_because]
        if reasons:
            return f"{count(len(reasons), 'graph')} got no names at capture: {reasons[0]}. {second_trace}"
        return f"attach(graphs=True) names only the graphs that torch captures after that call. {second_trace}"
    # The names are stored in torch.profiler's own traces, and are read from NVIDIA's driver.
    if traits.is_torch and device.trace.profiler == "kineto" and device.trace.platform != "rocm":
        if traits.is_server:
            return "Start the server with `graphprof run --attach --graphs`, and later traces will name them."
        lowered = second_trace[0].lower() + second_trace[1:]
        return f"Call graphprof.attach(graphs=True) at start-up, and later traces will name them. Or {lowered}"
    return second_trace

"""One GPU's lanes."""

import re
from collections.abc import Sequence

import numpy as np

from graphprof.common.units import duration
from graphprof.results.advice import CpuStep
from graphprof.results.evidence import DeviceEvidence, Evidence
from graphprof.results.regions import region_text
from graphprof.results.report import DeviceReport, Region, Step, TraceReport, drawn_times
from graphprof.views.palette import ALWAYS_INFERRED, STYLES
from graphprof.views.timeline.charts import device_charts
from graphprof.views.timeline.remarks import gap_remarks, throttle_remarks
from graphprof.views.timeline.rows import side_by_side
from graphprof.views.timeline.scene import Band, Group, Label, Labels, Lane, Row
from graphprof.views.timeline.work import MAX_ROWS


def gpu_group(
    device: DeviceReport, trace: TraceReport, evidence: Evidence, streams: list[Lane], origin: int, labels: Labels
) -> Group:
    columns = evidence.devices[device.id]
    regions = {kind: _regions(kind, device, trace, labels) for kind in ("graph_hidden", "cooldown", "throttle")}
    lanes = [_shares(device, trace, columns, labels)]
    if window := evidence.window and evidence.window.get(device.id):
        code = labels.code(Label("window", "window", remarks=(("Meaning", "Fixes and tables add up this time only."),)))
        lanes.append(Lane("Window", "slices", [Row.alike(window.start, window.end, code)]))
    if len(regions["throttle"]):
        lanes.append(Lane("Throttling", "slices", [regions["throttle"]]))
    if len(columns.replay_start):
        code = labels.code(Label("replay", "replay", remarks=(("Meaning", "The recorded part of one graph replay."),)))
        replays = Row.alike(columns.replay_start, columns.replay_end, code)
        lanes.append(Lane("Graph replays", "slices", side_by_side(replays, MAX_ROWS)))
    first_stream = len(lanes)
    lanes += streams
    first_chart = len(lanes)
    lanes += device_charts(device, columns)
    bands = [
        Band(regions["graph_hidden"], first_stream, first_chart - 1),
        Band(regions["cooldown"], first_stream, first_chart - 1),
        Band(regions["cooldown"], first_chart, len(lanes) - 1, faint=True),
        Band(regions["throttle"], first_chart, len(lanes) - 1, faint=True),
    ]
    title = f"GPU {device.id}" + (f" · {device.name}" if device.name else "")
    bands = [band for band in bands if len(band.row) and band.first <= band.last]
    return Group(title, origin, lanes, bands, device.id, gaps=device.largest_gaps)


def inferred_causes(device: DeviceReport) -> frozenset[str]:
    return ALWAYS_INFERRED | {region.kind for region in device.regions if region.confidence != "certain"}


def steps_lane(steps: Sequence[Step | CpuStep], labels: Labels) -> Lane:
    def label(step: Step | CpuStep) -> Label:
        short = re.sub(r"^(ProfilerStep#|step )", "#", step.name)
        return Label(f"{short}: {duration(step.end_ns - step.start_ns)}", "step", step.name)

    return Lane("Steps", "steps", [_row(steps, [labels.code(label(step)) for step in steps])])


def _row(stretches: Sequence[Region | Step | CpuStep], codes: list[int]) -> Row:
    start, end = np.array([(each.start_ns, each.end_ns) for each in stretches], np.int64).reshape(-1, 2).T
    return side_by_side(Row(start, end, np.array(codes, np.int64))[np.argsort(start, kind="stable")], 1)[0]


def _regions(kind: str, device: DeviceReport, trace: TraceReport, labels: Labels) -> Row:
    regions = [region for region in device.regions if region.kind == kind]
    remarks = (
        throttle_remarks(device, trace) if kind == "throttle" else gap_remarks(kind, device.gap_ns[kind], device, trace)
    )
    codes = [
        labels.code(Label(region_text(region, device), kind, inferred=region.confidence != "certain", remarks=remarks))
        for region in regions
    ]
    return _row(regions, codes)


def _shares(device: DeviceReport, trace: TraceReport, columns: DeviceEvidence, labels: Labels) -> Lane:
    inferred, totals, rows = inferred_causes(device), {**drawn_times(device), **device.host_ns}, []
    stretches = {"copy": columns.only_copies, "exposed_comm": columns.exposed_comm, **columns.idle, **columns.host}
    del stretches["host"]  # drawn in its parts
    for cause in STYLES:
        if found := stretches.get(cause):
            # A report saved by an earlier release has no totals for the parts of `host`.
            remarks = gap_remarks(cause, totals.get(cause, found.total), device, trace)
            label = Label(STYLES[cause].title, cause, inferred=cause in inferred, remarks=remarks)
            rows.append(Row.alike(found.start, found.end, labels.code(label)))
    return Lane("Time spent", "shares", rows, extent=(device.start_ns, device.end_ns))

"""Results as scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from graphprof.results.comparison import Comparison, ComparisonEvidence
from graphprof.results.evidence import Evidence
from graphprof.results.report import TraceReport
from graphprof.views.timeline.gpu import gpu_group, steps_lane
from graphprof.views.timeline.host import host_groups
from graphprof.views.timeline.rows import coarsened
from graphprof.views.timeline.scene import Group, Labels, Lane, Scene
from graphprof.views.timeline.work import Streams

MAX_OPEN_GPUS = 2  # with more, each starts folded to one lane, so that all can be compared on one screen
MAX_OPEN_HOST_LANES = 9  # two threads with stacks, and the overhead
MIN_ROW_SLICES = 1_000  # about one to a pixel: a row is not merged below this
MAX_FULL_ROWS = 200  # more rows than this share that many rows' worth of slices


@dataclass(frozen=True)
class Budget:
    """How many slices are kept exact. One costs 5 to 7 bytes of HTML."""

    work: int
    other: int  # gaps, replays and host events
    linked: int = 0  # GPU events that may keep their launch call and rate

    def shared(self, ways: int) -> "Budget":
        return Budget(self.work // ways, self.other // ways, self.linked // ways)


FILE = Budget(work=1_200_000, other=200_000, linked=300_000)
# A notebook holds many outputs, and is saved again and again.
NOTEBOOK = Budget(work=100_000, other=60_000, linked=50_000)


def time_origin(report: TraceReport) -> int:
    """What the timeline of a trace with GPU work draws at 0."""
    return min(device.start_ns for device in report.devices)


def trace_scene(report: TraceReport, evidence: Evidence, budget: Budget) -> Scene | None:
    """None for a trace with no event to draw."""
    scene = Scene([], Labels(), 0, "Time since the first " + ("GPU work" if report.devices else "event"))
    _add(scene, report, evidence, budget)
    return within_budget(scene, budget) if scene.groups else None


def comparison_scene(comparison: Comparison, budget: Budget) -> Scene | None:
    evidence = comparison._evidence
    scene = Scene([], Labels(), 0, "Time since each trace's first GPU work")
    _add(scene, comparison.graphed, evidence.graphed, budget.shared(2), "Graphed", evidence)
    if comparison.eager and evidence.eager:
        _add(scene, comparison.eager, evidence.eager, budget.shared(2), "Eager")
    return within_budget(scene, budget) if scene.groups else None


def _add(
    scene: Scene,
    report: TraceReport,
    evidence: Evidence,
    budget: Budget,
    side: str = "",
    compared: ComparisonEvidence | None = None,
) -> None:
    trace = evidence.trace
    spans = [(device.start_ns, device.end_ns) for device in report.devices]
    spans = spans or [(int(table.start[0]), int(table.end.max())) for table in (trace.host, trace.calls) if len(table)]
    if not spans:
        return
    origin = time_origin(report) if report.devices else min(start for start, _ in spans)
    scene.span = max(scene.span, max(end for _, end in spans) - origin, 1)
    groups: list[Group] = []
    if not (linked := len(trace.work) <= budget.linked):
        scene.notes.append(f"Above {budget.linked:,} GPU events, this view leaves out each one's launch call and rate.")
    for device in report.devices:
        streams = Streams(evidence, device.id, scene.labels, compared, linked=linked).lanes()
        groups.append(gpu_group(device, report, evidence, streams, origin, scene.labels))
        groups[-1].folded = len(report.devices) > MAX_OPEN_GPUS
    if stepped := next((device for device in report.main_devices if device.steps), None):
        groups[report.devices.index(stepped)].lanes.append(steps_lane(stepped.steps, scene.labels))
    hosts, notes = host_groups(trace, origin, scene.labels)
    for host in hosts[:1]:
        host.folded = bool(groups) and (bool(side) or groups[0].folded or len(host.lanes) > MAX_OPEN_HOST_LANES)
        if report.cpu and report.cpu.steps:
            host.lanes.append(steps_lane(report.cpu.steps, scene.labels))
    groups += hosts
    scene.groups += [replace(group, title=f"{side} · {group.title}", side=side) if side else group for group in groups]
    scene.notes += notes


def within_budget(scene: Scene, budget: Budget) -> Scene:
    """Merges slices where the scene has too many."""
    lanes = [lane for group in scene.groups for lane in group.lanes]
    work = [lane for lane in lanes if lane.kind == "work"]
    # A merged block takes more bytes than a slice, so fewer are kept.
    scene.notes += _merge([(lane, range(len(lane.rows))) for lane in work], budget.work, budget.work // 2, "GPU events")
    # The levels that are folded away have a budget of their own, so that deep stacks do not coarsen the ops.
    shown = [(lane, range(*lane.shown or [len(lane.rows)])) for lane in lanes if lane.kind != "work"]
    folded = [(lane, [level for level in range(len(lane.rows)) if level not in levels]) for lane, levels in shown]
    scene.notes += _merge(shown, budget.other, budget.other, "gaps, replays and host events")
    scene.notes += _merge(folded, budget.other // 2, budget.other // 4, "deeply nested host events")
    _keep_used_labels(scene, lanes)
    return scene


def _keep_used_labels(scene: Scene, lanes: list[Lane]) -> None:
    """Names that never repeat, such as a request's id, would outweigh the slices that are left."""
    bands = [band for group in scene.groups for band in group.bands]
    used = np.zeros(len(scene.labels), bool)
    for row in [*(row for lane in lanes for row in lane.rows), *(band.row for band in bands)]:
        used[row.label] = True
    codes = np.cumsum(used) - 1
    scene.labels = Labels((label, code) for code, label in enumerate(compress(scene.labels, used)))
    for lane in lanes:
        lane.rows = [replace(row, label=codes[row.label]) for row in lane.rows]
    for band in bands:
        band.row = replace(band.row, label=codes[band.row.label])


def _merge(lanes: Sequence[tuple[Lane, Sequence[int]]], limit: int, target: int, what: str) -> list[str]:
    """Coarsens the given levels of each lane, if together they are over the limit, and says so."""
    places = [(lane.rows, level) for lane, levels in lanes for level in levels]
    total = sum(len(rows[level]) for rows, level in places)
    if total <= limit:
        return []
    fewest = MIN_ROW_SLICES * MAX_FULL_ROWS // max(len(places), MAX_FULL_ROWS)
    for rows, level in places:
        rows[level] = coarsened(rows[level], max(len(rows[level]) * target // total, fewest))
    return [
        f"Aggregated: {total:,} {what} are more than the {limit:,} that this view draws one by one, so short "
        "neighbours are merged into blocks. Findings and tables count every event."
    ]

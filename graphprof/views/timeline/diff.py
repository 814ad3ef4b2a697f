"""A Diff as a scene: of each run, one real step of each kind that its tables average."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphprof.common.units import duration
from graphprof.results.busy import IN_REPLAY
from graphprof.results.diff import Diff, DiffSide
from graphprof.results.evidence import Evidence
from graphprof.results.origins import NO_OP
from graphprof.results.report import DeviceReport, Report
from graphprof.results.typical_step import OTHER_KERNELS
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import CPU
from graphprof.views.timeline.build import Budget, within_budget
from graphprof.views.timeline.gpu import gpu_group
from graphprof.views.timeline.scene import Group, Label, Labels, Lane, Row, Scene
from graphprof.views.timeline.work import Streams

MIN_CLOCK_SHARE = 0.005  # of the step; less hardly shows in the three digits of a table

_BORROWED = ("Op", "Not recorded here. It is that of the same kernel in the other run, as in the tables.")


class _Call(NamedTuple):
    row: Row
    place: int
    label: Label
    ns: int


def diff_scene(diff: Diff, budget: Budget) -> Scene:
    """A diff's timeline.

    It has no groups for runs on the CPU, nor where neither trace can be read, as its notes then say.
    """
    in_steps = all(side.steps for side in diff.sides)
    scene = Scene([], Labels(), 1, "Real steps, as recorded" if in_steps else "Each whole run, as recorded")
    # One side at a time, since a large trace is read again for it.
    before, after = (
        list(_groups(scene, diff, name, side, report, budget.shared(2)))
        for name, side, report in zip(("Before", "After"), diff.sides, diff._reports, strict=True)
    )
    scene.groups = before + after
    if not scene.groups:
        return scene
    if in_steps:
        scene.notes.append(
            "Each step drawn is the one nearest to the mean of its kind. The tables give the mean over all steps."
        )
    if any(row.name == OTHER_KERNELS for row in diff.kernels):
        scene.notes.append(
            f"The tables pool small launches as {OTHER_KERNELS}, so a search may find more than a row has."
        )
    rows = _work(before), _work(after)
    unmatched = {row.name for row in diff.kernels if row.op in (IN_REPLAY, NO_OP)}
    for own, other in () if diff.classes else (rows, rows[::-1]):
        _borrow_ops(own, other, scene.labels, unmatched)
    return within_budget(scene, budget)


def _groups(scene: Scene, diff: Diff, name: str, side: DiffSide, report: Report, budget: Budget) -> Iterator[Group]:
    (trace,) = report.traces
    if side.device == CPU:  # the lanes are those of a GPU
        return
    evidence, note = (report._evidence[0], None) if report._evidence else report._read_again(trace)
    if evidence is None:
        scene.notes.append(f"{name}: {note}")
        return
    slower = (clock_ns := side.step_ns - side.equal_clock_step_ns) >= MIN_CLOCK_SHARE * side.step_ns
    if slower:
        scene.notes.append(
            f"{name} ran at a lower clock. The tables take {duration(clock_ns)} out of its step for that."
        )
    device = next(device for device in trace.devices if device.id == side.device)
    linked = len(evidence.trace.work) <= budget.linked
    streams = Streams(evidence, device.id, scene.labels, None, linked=linked).lanes()
    whole = gpu_group(device, trace, evidence, streams, device.start_ns, scene.labels)
    for kind, (title, time) in _stretches(diff, side, device, evidence).items():
        scene.span = max(scene.span, int(time.end[-1] - time.start[0]))
        whose = ", ".join(filter(None, [name, kind, "at a lower clock" * slower]))
        yield replace(_cut(whole, time), title=f"{whose} · {title} · {duration(time.total)}", side=whose)


def _stretches(
    diff: Diff, side: DiffSide, device: DeviceReport, evidence: Evidence
) -> dict[str, tuple[str, Intervals]]:
    """By the name of its kind, the name and the time of each step to draw."""
    window = evidence.window[device.id] if evidence.window else Intervals.union([device.start_ns], [device.end_ns])
    found = evidence.devices[device.id]
    lengths = window.within(found.steps.start, found.steps.end)
    if not len(rows := np.flatnonzero(lengths)) or not all(each.steps for each in diff.sides):
        return {"": (f"GPU {device.id}", window)} if len(window) else {}
    kinds = [
        (kind.name, kind.before_share, kind.before_ns)
        if side is diff.before
        else (kind.name, kind.after_share, kind.after_ns)
        for kind in diff.kinds
    ]
    nearest: dict[int, str] = {}
    for name, share, ns in sorted(kinds, key=lambda kind: -kind[1]) or [("", 1, side.step_ns)]:
        if share:
            nearest.setdefault(int(rows[np.argmin(np.abs(lengths[rows] - float(ns)))]), name)
    return {name: (found.step_names[row], found.steps[np.array([row])] & window) for row, name in nearest.items()}


def _cut(group: Group, time: Intervals) -> Group:
    """Work belongs whole to the step in which it starts, as in the tables. All else ends at the step's edges."""
    start, end = int(time.start[0]), int(time.end[-1])

    def clipped(row: Row) -> Row:
        row = row[(row.end > start) & (row.start < end)]
        return replace(row, start=row.start.clip(start, end), end=row.end.clip(start, end))

    def cut(lane: Lane) -> Lane:
        rows = [row[time.holds(row.start)] if lane.kind == "work" else clipped(row) for row in lane.rows]
        return replace(lane, rows=list(filter(len, rows)), extent=lane.extent and (start, end))

    lanes = [lane for lane in map(cut, group.lanes) if lane.rows or lane.extent]
    streams = [number for number, lane in enumerate(lanes) if lane.kind == "work"]
    bands = [
        replace(band, row=row, first=streams[0], last=streams[-1])
        for band in group.bands
        if streams and not band.faint and len(row := clipped(band.row))
    ]
    return replace(group, origin=start, lanes=lanes, bands=bands)


def _work(groups: list[Group]) -> list[Row]:
    return [row for group in groups for lane in group.lanes if lane.kind == "work" for row in lane.rows]


def _borrow_ops(own: list[Row], other: list[Row], labels: Labels, unmatched: set[str]) -> None:
    """Gives kernels with no op, as inside a graph, the ops that they have in the other run.

    The calls of a kernel are laid end to end in both runs. Where it serves several ops, they then get about the
    shares of its time that the tables give them. The tables found no op for the `unmatched` names.
    """
    known = list(labels)
    theirs = _calls(other, known)
    for name, calls in _calls(own, known).items():
        unnamed = [call for call in calls if not call.label.caption and name not in unmatched]
        if not unnamed or not (named := theirs.get(name)) or not all(call.label.caption for call in named):
            continue
        lengths, ends = np.array([call.ns for call in unnamed]), np.cumsum([call.ns for call in named])
        middles = (np.cumsum(lengths) - lengths / 2) / max(lengths.sum(), 1)
        for (row, index, label, _), twin in zip(unnamed, np.searchsorted(ends, middles * ends[-1]), strict=True):
            op = named[twin].label.caption
            label = label._replace(caption=op, facts=(("Op", op), *label.facts), remarks=(_BORROWED,))
            row.label[index] = labels.code(label)


def _calls(rows: list[Row], labels: list[Label]) -> dict[str, list[_Call]]:
    """The calls, by the kernel's name."""
    calls = defaultdict(list)
    for row in rows:
        for index, (code, ns) in enumerate(zip(row.label.tolist(), (row.end - row.start).tolist(), strict=True)):
            calls[labels[code].name].append(_Call(row, index, labels[code], ns))
    return calls

"""Finds the steps of a trace that took far longer than the usual one, and what took the extra time."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.step_kinds import MIN_STEPS_FOR_STRAYS, sort_steps
from graphprof.analysis.base.window import Window
from graphprof.analysis.diagnose import DeviceDiagnosis
from graphprof.results.causes import HOST_CAUSES
from graphprof.results.slow_steps import SLOW_CAUSES, TracedSlowStep
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints

SLOWER = 1.5  # times the usual step, as in `watch`
MOST_LISTED = 20

_PREPOSITION = re.compile("^(?:at|in) ")  # `places` words a place to follow a verb

Parts = Mapping[str, Intervals]
# From a cause, a slow step and a usual one, to the place in words.
Placer = Callable[[str, Intervals, Intervals], str]


def find_slow_steps(
    steps: Intervals,
    rows: Ints,
    marks: Sequence[str],
    phases: Sequence[str | None],
    parts: Callable[[], Parts],
    place: Placer,
) -> tuple[TracedSlowStep, ...]:
    """The slow steps among these `rows` of `steps`.

    `marks` has the steps' names, if the trace gives any. `parts` splits the time by cause, and is called only if a step
    is slow.
    """
    lengths = steps.lengths[rows]
    if len(rows) < MIN_STEPS_FOR_STRAYS or lengths.max() < SLOWER * lengths.min():
        return ()
    kinds = sort_steps(lengths, [phases[row] for row in rows.tolist()])
    found = []
    for kind in kinds:
        usual = next((k.rows for k in kinds if (k.phase, k.kind, k.odd) == (kind.phase, "usual", None)), None)
        # The trace's first step holds the profiler's own start.
        if usual is not None and kind.odd != "first" and (kind.odd or kind.kind == "longer"):
            middle = usual[np.argsort(lengths[usual])[len(usual) // 2]]
            # More work is the program's way in a step of the cycle, such as the optimizer's, or in a longer prompt.
            may_work = kind.kind == "longer" or kind.phase not in (None, "decode")
            slow = kind.rows[(lengths[kind.rows] >= SLOWER * lengths[middle]) & (rows[kind.rows] > 0)]
            found += [(int(lengths[each]), int(rows[each]), int(rows[middle]), may_work) for each in slow.tolist()]
    split, slow_steps = parts() if found else {}, []
    for ns, row, usual_row, may_work in sorted(found, reverse=True)[:MOST_LISTED]:
        step, usual_step = steps[np.array([row])], steps[np.array([usual_row])]
        extra = {cause: (time & step).total - (time & usual_step).total for cause, time in split.items()}
        cause = max(extra, key=extra.__getitem__)
        if cause in SLOW_CAUSES and not (may_work and cause in ("compute", "launch", "exposed_comm", "cpu_op")):
            start, where = int(step.start[0]), _PREPOSITION.sub("", place(cause, step, usual_step))
            name = marks[row] if marks and marks.count(marks[row]) == 1 else ""  # a server's marks repeat
            slow_steps.append(TracedSlowStep(row, ns, usual_step.total, cause, where, start, start + ns, name))
    return tuple(sorted(slow_steps, key=lambda each: each.step))


def on_gpu(found: DeviceDiagnosis, window: Window) -> tuple[TracedSlowStep, ...]:
    device, steps = found.device, Intervals(found.steps.start, found.steps.end)
    rows = np.flatnonzero((window.time.within(steps.start, steps.end) == steps.lengths) & found.steps.whole)

    def parts() -> Parts:
        idle = {cause: time for cause, time in found.idle.items() if cause != "host"} | found.host.by_cause
        working = device.busy - device.exposed_comm - device.only_copies
        return {"compute": working, "copy": device.only_copies, "exposed_comm": device.exposed_comm, **idle}

    def place(cause: str, step: Intervals, usual: Intervals) -> str:
        if cause in ("compute", "copy", "exposed_comm"):
            return _grown_work(found, step, usual)
        if cause not in (*HOST_CAUSES, "dataloader"):
            return ""
        host, time = found.host.time, parts()[cause] & step
        if cause == "cpu_op" and len(ops := host.cpu_ops[step.holds(device.trace.host.start[host.cpu_ops])]):
            events = device.trace.host
            return places.of_events(device, ops, events.end[ops] - events.start[ops]).first
        return places.of_stretches(device, host, time, time.lengths).first if len(time) else ""

    marks = [] if found.steps.inferred else found.steps.names
    return find_slow_steps(steps, rows, marks, found.steps.phases, parts, place)


def _grown_work(found: DeviceDiagnosis, step: Intervals, usual: Intervals) -> str:
    """The place of the kernel whose time grew most."""
    work, size = found.device.work, len(found.device.trace.names)
    slow, normal = (np.arange(*np.searchsorted(work.start, [each.start[0], each.end[0]])) for each in (step, usual))
    after, before = (np.bincount(work.name[rows], work.end[rows] - work.start[rows], size) for rows in (slow, normal))
    rows = slow[work.name[slow] == np.argmax(after - before)]
    is_most = 2 * (after - before).max() > step.total - usual.total
    return places.of_work(found.device, rows, work.end[rows] - work.start[rows]).first if is_most else ""

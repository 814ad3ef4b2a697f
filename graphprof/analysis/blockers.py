"""What stands in the way of capturing a step as one CUDA graph."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphprof.analysis import libraries, places
from graphprof.analysis.base import names
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.rows import without
from graphprof.analysis.diagnose import DeviceDiagnosis
from graphprof.analysis.idle.host_time import LONG_PAUSE_NS
from graphprof.results.advice import Blocker
from graphprof.trace.model import CallRole, Direction, HostKind, Ints, Pinning

# What happens in fewer of the steps than this is start-up or logging, which a program can do outside its graph.
MIN_STEP_SHARE = 0.5
LISTED_PLACES = 3  # of each cause

_READ = re.compile("^aten::item$")


def blockers(found: DeviceDiagnosis, steps: Ints) -> tuple[Blocker, ...]:
    return tuple(_blockers(found, steps)) if len(steps) else ()


def launch_spans(found: DeviceDiagnosis, steps: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Each step's first and last kernel, and their launch times. What lies outside them need not be captured."""
    device = found.device
    kernels = np.flatnonzero(device.kernels)
    start = device.work.start[kernels]
    first, stop = np.searchsorted(start, found.steps.start[steps]), np.searchsorted(start, found.steps.end[steps])
    first, last = kernels[first[stop > first]], kernels[stop[stop > first] - 1]
    return first, last, device.launch_bounds(first).latest, device.launch_bounds(last).latest


def _recurring(begin: Ints, end: Ints, rows: Ints, time: Ints) -> Ints:
    if not len(begin):
        return rows[:0]
    step = np.maximum(np.searchsorted(begin, time[rows], "right") - 1, 0)
    inside = (time[rows] > begin[step]) & (time[rows] < end[step])
    return rows[inside] if len(np.unique(step[inside])) >= MIN_STEP_SHARE * len(begin) else rows[:0]


def _blockers(found: DeviceDiagnosis, steps: Ints) -> Iterator[Blocker]:
    device, host = found.device, found.host.time
    work, calls, events = device.work, device.trace.calls, device.trace.host
    first, last, begin, end = launch_spans(found, steps)
    staged = host.call_of_work[(work.direction == Direction.HOST_TO_DEVICE) & (work.pinning == Pinning.PAGEABLE)]
    staged = staged[staged >= 0]
    syncs = without(host.syncs, np.r_[staged, staged + 1])
    frees = host.calls(CallRole.ALLOCATOR)
    frees = frees[names.matching(device.trace.names, calls.name[frees], names.FREES)]
    for cause, rows, message in (
        ("sync", syncs, "The host waits for the GPU in the middle of the step, which a capture forbids."),
        ("copy", staged, "It copies from pageable memory. A graph needs a pinned buffer that stays in place."),
        ("allocator", frees, "It gives memory back to the driver, which a capture forbids."),
    ):
        if len(rows := _recurring(begin, end, rows, calls.start)):
            at = places.of_calls(device, rows, np.ones(len(rows)))
            for number, blocker in enumerate(_listed(cause, at, message)):
                yield replace(blocker, inside=libraries.frame_of(device, rows[at.index == number]))
    # A replay does not need the framework's machinery, or an op that is slow only by chance.
    long_ops = host.cpu_ops[events.end[host.cpu_ops] - events.start[host.cpu_ops] >= LONG_PAUSE_NS]
    long_ops = long_ops[names.matching(device.trace.names, events.name[long_ops], names.TENSOR_OP)]
    if len(rows := _recurring(begin, end, long_ops, events.start)):
        message = "It runs on the CPU, and a replay would leave it out."
        yield from _listed("cpu_op", places.of_events(device, rows, np.ones(len(rows))), message)
    yield from _optimizer(found, steps)
    digests = np.r_[0, np.cumsum(mix(work.name, work.size) * device.kernels)]
    _, alike = np.unique(digests[last + 1] - digests[first], return_counts=True)
    if len(alike) > 1 and alike.max() <= MIN_STEP_SHARE * len(first):
        message = "Kernels or their grids change from step to step. Pad to fixed shapes, or capture a graph for each."
        yield Blocker("shapes", "changing shapes", len(alike), message)


def _optimizer(found: DeviceDiagnosis, steps: Ints) -> Iterator[Blocker]:
    """Without capturable=True an optimizer counts its steps on the CPU, and reads that count for each parameter."""
    device, events = found.device, found.device.trace.host
    marks = np.flatnonzero(events.kind == HostKind.ANNOTATION)
    marks = marks[names.matching(device.trace.names, events.name[marks], names.COUNTING_OPTIMIZER)]
    if len(marks) >= MIN_STEP_SHARE * len(steps):
        inside = slice(*np.searchsorted(events.start, [events.start[marks[-1]], events.end[marks[-1]]]))
        if names.matching(device.trace.names, events.name[inside], _READ).any():
            kind = re.split("[#.]", device.trace.names[events.name[marks[-1]]])[2]
            place = places.of_events(device, marks[-1:], np.ones(1)).place
            where = f"{kind}'s step" + (f" at {place.file}:{place.line}" if place.file else "")
            yield Blocker("optimizer", where, len(marks), "A capture needs an optimizer made with capturable=True.")


def _listed(cause: str, found: places.Places, message: str) -> Iterator[Blocker]:
    for where, times in list(zip(found.names, found.costs, strict=True))[:LISTED_PLACES]:
        yield Blocker(cause, where, round(times), message)

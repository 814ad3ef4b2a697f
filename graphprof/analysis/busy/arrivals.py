"""One GPU's collectives, with what it did before each: all that matching needs once the trace is closed."""

import re
from collections.abc import Mapping

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.base.nest import NONE, Nest, nothing, take
from graphprof.analysis.base.window import Window
from graphprof.analysis.busy.kernels import Kernels
from graphprof.analysis.busy.workload import tensors
from graphprof.analysis.places import briefly
from graphprof.common.units import US
from graphprof.results.collectives import Arrivals, CollectiveKind
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Collective, Ints, Mask, Trace

# How late a GPU was is known only later, so what it did is noted for each of these lengths before a collective.
LOOK_BACK_NS = 16 * US * 2 ** np.arange(20)
# A thousand ranks' arrivals must fit in memory, at about 60 bytes each.
MAX_COLLECTIVES = 5000
_MAX_BYTES = 2**50  # more than any GPU holds, so a larger size is damage
# Ranks start their profilers up to seconds apart. A first collective waited for that if it took this many times as
# long as any other, and this share of the trace.
FIRST_WAIT_FACTOR, FIRST_WAIT_SHARE = 10, 0.1
_NAMED_OPS = 12  # the costliest; each takes a pass over the GPU's work

_OPERATION = re.compile(r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|barrier|sendrecv", re.I)
_SPELLING = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
}
_POINT_TO_POINT = re.compile(r"^(nccl:)?(send|recv)\b")  # these join two ranks of a group, not all of it
_SAME_SIZE_EVERYWHERE = ("all_reduce", "reduce_scatter", "broadcast")
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
_ONE_BYTE = ("Byte", "Char", "Bool", "Float8")
_IDLE = {
    "dataloader": "waiting for the data loader",
    "host": "waiting for its host",
    "cooldown": "resting",
    "profiler": "waiting for the profiler",
    "graph_hidden": "running a loop inside a graph",
    "queued": "idle with work queued",
    "unknown": "idle",
}


def find_arrivals(kernels: Kernels, idle: Mapping[str, Intervals], window: Window) -> Arrivals | None:
    device = kernels.device
    every = np.flatnonzero(device.collectives & window.rows)
    rows = every[:MAX_COLLECTIVES]
    if not len(rows):
        return None
    work, (described, index) = device.work, _kinds(device, rows)
    kinds = {kind: place for place, kind in enumerate(dict.fromkeys(kind for kind, _, _ in described if kind))}
    table = np.array([(kinds[each] if each else NONE, *sizes) for each, *sizes in described], np.int64)[index]
    end = window.end if len(every) == len(rows) else work.end[rows].max()
    rows, table = rows[table[:, 0] != NONE], table[table[:, 0] != NONE]
    if not len(rows):
        return None
    activities, before = _before(kernels, idle, work.start[rows])
    span = int(window.time.within(np.array([window.start]), np.array([end]))[0])
    kind, size, bus = table.T
    return Arrivals(
        device.start, span, list(kinds), activities, work.start[rows], work.end[rows], kind, size, bus, before
    )


def first_wait(device: Device) -> Ints:
    """The row of the first collective launched in the recording, if it dwarfs the later ones. Otherwise no row."""
    work, rows = device.work, np.flatnonzero(device.collectives)
    rows = rows[~device.queued_before[rows]] if len(rows) else rows
    took = work.end[rows] - work.start[rows]
    comes_again = len(rows) > 1 and (work.name[rows[1:]] == work.name[rows[0]]).any()
    least = max(FIRST_WAIT_FACTOR * took[1:].max(initial=0), FIRST_WAIT_SHARE * (device.end - device.start))
    # A pipeline's first receive waits for the stages before it, in every step.
    return rows[: int(comes_again and took[0] >= least and not point_to_point(device)[rows[0]])]


def point_to_point(device: Device) -> Mask:
    """The sends and receives. Their kernel does not tell, since an all-to-all runs the same one."""
    rows, found = np.flatnonzero(device.collectives), np.zeros(len(device.work), bool)
    if len(rows):
        described, index = _kinds(device, rows)
        found[rows] = np.array([kind is None for kind, _, _ in described])[index]
    return found


def _kinds(device: Device, rows: Ints) -> tuple[list[tuple[CollectiveKind | None, int, int]], Ints]:
    """The distinct descriptions of these collectives, and each row's place among them."""
    trace, work = device.trace, device.work
    ranges = _ranges(device, rows)
    kernel = work.name[rows]
    label = np.where(ranges != NONE, take(trace.host.name, ranges), kernel)
    inputs, arguments = take(trace.details.inputs, ranges), work.collective[rows]
    _, firsts, index = np.unique(mix(label, kernel, inputs, arguments), return_index=True, return_inverse=True)
    described = [_describe(trace, label[row], kernel[row], inputs[row], arguments[row]) for row in firsts.tolist()]
    return described, index


def _ranges(device: Device, rows: Ints) -> Ints:
    """The host's row of the `nccl:` range that launched each of these kernels."""
    trace, ranges = device.trace, nothing(len(rows))
    call = device.calls_of(rows)
    nest = Nest(trace.host, names.matching(trace.names, trace.host.name, names.COLLECTIVE_RANGE))
    ranges[call != NONE] = nest.around(*device.activity.moments(call[call != NONE]))
    return ranges


def _describe(
    trace: Trace, label: int, kernel: int, inputs: int, arguments: int
) -> tuple[CollectiveKind | None, int, int]:
    """A collective's kind, its bytes, and the bytes that cross each GPU's link."""
    given = trace.collectives[arguments] if arguments != NONE else Collective("", "", 0, (), 0, 0, "")
    text = given.name or trace.names[label]
    if text.removeprefix("nccl:") == "coalesced":
        # A batch of any calls, most often a pipeline's sends and receives. Only its kernel can show a collective.
        text, inputs = trace.names[kernel], NONE
        if not _OPERATION.search(text.replace("SendRecv", "")):
            return None, 0, 0
    if _POINT_TO_POINT.match(text):
        return None, 0, 0
    operation = _OPERATION.search(text)
    name = operation[0].lower().replace("_", "") if operation else briefly(text.removeprefix("nccl:"))
    name = _SPELLING.get(name, name)
    ranks = given.group_size or len(trace.process_groups.get(given.group, ()))
    element = 1 if given.dtype.startswith(_ONE_BYTE) else _ELEMENT_BYTES.get(given.dtype, 0)
    size = (given.out_elements if name == "all_gather" else given.in_elements) * element
    # The range has only the input. That of an all-gather is one rank's part, of an unknown number of parts.
    if not size and inputs != NONE and name != "all_gather":
        size = sum(tensor.bytes for tensor in tensors(trace.details.distinct_inputs[inputs]).values())
        ranks = ranks or trace.world_size or 0
    size = size if 0 < size < _MAX_BYTES else 0
    from_others = (ranks - 1) / ranks if ranks > 0 else 0
    factor = {"all_reduce": 2 * from_others, "broadcast": 1, "reduce": 1}.get(name, from_others)
    kind = CollectiveKind(name, given.group or None, size if size and name in _SAME_SIZE_EVERYWHERE else None)
    return kind, size, round(size * factor)


def _before(kernels: Kernels, idle: Mapping[str, Intervals], start: Ints) -> tuple[list[str], Ints]:
    """What filled most of each length of time before each start: kernels, another collective, or a kind of gap."""
    device = kernels.device
    low, high = (start[:, None] - LOOK_BACK_NS).ravel(), np.repeat(start, len(LOOK_BACK_NS))
    states = {"running other work": device.program - device.exposed_comm, "in another collective": device.exposed_comm}
    states |= {words: idle[cause] for cause, words in _IDLE.items() if len(idle[cause])}
    filled = np.array([time.within(low, high) for time in states.values()])
    before = np.where(filled.any(axis=0), filled.argmax(axis=0), len(states))
    activities = [*states, "not yet traced"]

    name = np.where(kernels.origins.op != NONE, kernels.origins.op, device.work.name)
    time = np.bincount(name, kernels.durations * ~(device.collectives | device.probes))
    running = np.flatnonzero(before == 0)
    longest = np.zeros(len(running), np.int64)
    for code in np.argsort(-time, kind="stable")[: min(_NAMED_OPS, np.count_nonzero(time))].tolist():
        ran = device.time_of((name == code) & ~device.collectives).within(low[running], high[running])
        before[running[ran > longest]] = len(activities)
        longest = np.maximum(longest, ran)
        activities.append(f"running kernels such as {briefly(kernels.origins.text[code])}")
    return activities, before.astype(np.int8).reshape(len(start), -1)

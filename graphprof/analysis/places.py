"""Names the places in the program that a fix is about."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.hashing import mix
from graphprof.analysis.idle.host_time import GPU_CALLS, HostTime
from graphprof.common.bundle import bundle
from graphprof.common.units import count
from graphprof.results.advice import Place
from graphprof.results.busy import RETURN_TYPE
from graphprof.results.origins import Origins
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Floats, Ints, Mask

NAMED_PLACES = 3
# A fix names the fewest places that hold this share of the cost, and its saving is for those alone.
ENOUGH = 0.85

MAX_NAME = 60

_SAYS_NOTHING = ("## Call CompiledFxGraph",)
_SIGNATURE = re.compile(r"[<(].*", re.DOTALL)
_SOURCE_LINE = re.compile(r"(.+):(\d{1,9}) \((.+)\)", re.DOTALL)
_INSTANCE = re.compile(r"_\d+$")  # torch numbers the modules of one class: Linear_0, Linear_1


@bundle
class Places:
    index: Ints  # each item's place in `names`, or beyond their end
    names: Sequence[str]  # costliest first
    costs: Sequence[float]
    place: Place  # the first, in parts

    @property
    def chosen(self) -> Mask:
        """The items that the fix covers."""
        return self.index < len(self.names)

    @property
    def first(self) -> str:
        return self.names[0]

    def verb(self, for_one: str, for_several: str) -> str:
        return for_one if len(self.names) == 1 else for_several

    def __str__(self) -> str:
        named = list(self.names)
        if len(named) > NAMED_PLACES:
            named[NAMED_PLACES - 1 :] = [count(len(named) - NAMED_PLACES + 1, "other place")]
        return (", and " if any(" and " in name for name in named) else " and ").join(
            filter(None, [", ".join(named[:-1]), named[-1]])
        )


def choose(index: Ints, names: Sequence[str], costs: Ints | Floats, origins: Origins, what: Ints) -> Places:
    """`index` gives each item's place in `names`, and `what` the code of its op."""
    distinct, place = np.unique(names, return_inverse=True)
    cost = np.bincount(place[index], costs, len(distinct))
    order = np.argsort(-cost, kind="stable")
    rank = np.argsort(order)
    needed = int(np.searchsorted(np.cumsum(cost[order]), ENOUGH * cost.sum())) + 1
    # Whoever has more places than can be named must fix the habit, and then fixes all of them.
    order = order[:needed] if needed <= NAMED_PLACES else order
    first = int(np.argmax(place[index] == order[0]))
    source = _SOURCE_LINE.fullmatch(origins.name(origins.line[first]) or "")
    file, line, function = (source[1], int(source[2]), source[3]) if source else (None, None, None)
    parts = Place(file, line, function, origins.name(origins.module[first]), origins.name(what[first]))
    return Places(rank[place[index]], distinct[order].tolist(), cost[order].tolist(), parts)


def _choose_among(origins: Origins, what: Ints, costs: Ints | Floats) -> Places:
    return choose(*describe(origins, what), costs, origins, what)


def describe(origins: Origins, what: Ints) -> tuple[Ints, list[str]]:
    """An index for each item, and texts such as "aten::item in Attention at train.py:41". `what` is a code of text."""
    _, firsts, index = np.unique(mix(what, origins.module, origins.line), return_index=True, return_inverse=True)
    # A backward op has the module and the line of its forward op, and does not run there.
    has_forward = np.bincount(index, ~origins.backward.astype(bool), len(firsts)) > 0
    texts = []
    for row, forward in zip(firsts.tolist(), has_forward.tolist(), strict=True):
        module, line = _module(origins.name(origins.module[row])), origins.name(origins.line[row])
        if module and not forward:
            module = f"in the backward pass of {module.removeprefix('in ')}"
        texts.append(" ".join(filter(None, [briefly(origins.name(what[row]) or ""), module, line and f"at {line}"])))
    return index, texts


def of_calls(device: Device, calls: Ints, costs: Ints | Floats) -> Places:
    """A call is named by the op that the program called, or by itself where there is none."""
    origins = device.origins.of_calls(calls)
    op = program_op(origins)
    return _choose_among(origins, np.where(op >= 0, op, device.trace.calls.name[calls]), costs)


def of_events(device: Device, events: Ints, costs: Ints | Floats, *, named: bool = True) -> Places:
    """The places of these rows of host events. Without `named`, only the code around them is given."""
    host = device.trace.host
    origins = device.origins.at(host.thread[events], host.start[events])
    return _choose_among(origins, host.name[events] if named else np.full(len(events), -1), costs)


def program_op(origins: Origins) -> Ints:
    """The outermost op if it is one of torch's own, else the innermost: a compiled region says too little."""
    outer = _named(origins, origins.outer_op, ("aten::",)) | _named(origins, origins.op, _SAYS_NOTHING)
    op = np.where(outer, origins.outer_op, origins.op)
    return np.where(_named(origins, op, _SAYS_NOTHING), -1, op)


def _named(origins: Origins, codes: Ints, prefixes: tuple[str, ...]) -> Mask:
    distinct, index = np.unique(codes, return_inverse=True)
    return np.array([(origins.name(code) or "").startswith(prefixes) for code in distinct.tolist()], bool)[index]


def of_work(device: Device, rows: Ints, costs: Ints | Floats, *, by_op: Mask | bool = True) -> Places:
    """The places of rows of the device's work, each named by its op, or by itself where there is none."""
    origins = device.origins_of(rows)
    op = program_op(origins)
    return _choose_among(origins, np.where((op >= 0) & by_op, op, device.work.name[rows]), costs)


def of_stretches(device: Device, host: HostTime, time: Intervals, costs: Ints) -> Places:
    """The places of host time outside ops: "at train.py:41", or with no stacks "between aten::add and aten::linear"."""
    calls = device.trace.calls
    feeding = host.calls(*GPU_CALLS)
    if not len(feeding):
        return Places(np.zeros(len(time), np.int64), ["between launches"], [float(costs.sum())], Place())
    place = np.searchsorted(calls.start[feeding], time.start)
    before, after = feeding[np.maximum(place - 1, 0)], feeding[np.minimum(place, len(feeding) - 1)]
    # Either thread may hold the code: backward runs on a thread of its own, which has no frames.
    middle = (time.start + time.end) // 2
    inside = [device.origins.at(device.activity.moments(side)[0], middle) for side in (after, before)]
    line = np.where(inside[0].line >= 0, inside[0].line, inside[1].line)
    sides = [
        np.where((line < 0) & exists, _called(device, side), -1)
        for side, exists in ((before, place > 0), (after, place < len(feeding)))
    ]
    # np.unique gives each place's first item, so the costliest are put first: their module names the place.
    order = np.argsort(-costs, kind="stable")
    _, firsts, index = np.unique(mix(line, *sides)[order], return_index=True, return_inverse=True)
    firsts, index = order[firsts], index[np.argsort(order)]
    name, texts = inside[0].name, []
    for row in firsts.tolist():
        at = f"at {name(line[row])}" if line[row] >= 0 else _between(name(sides[0][row]), name(sides[1][row]))
        texts.append(" ".join(filter(None, [_module(name(inside[0].module[row])), at])))
    return choose(index, texts, costs, dataclasses.replace(inside[0], line=line), np.full(len(line), -1))


def _between(before: str | None, after: str | None) -> str:
    if before and after:
        return f"between {before} and {after}"
    return f"after the last {before}" if before else f"before the first {after}"


def briefly(name: str) -> str:
    """A name that fits in a sentence. A C++ kernel's loses its templates and parameters."""
    if ".py(" in name and len(name) > MAX_NAME:  # a frame, whose file and function come last
        return "..." + name[3 - MAX_NAME :]
    if RETURN_TYPE.match(name) or len(name) > MAX_NAME:
        name = _SIGNATURE.sub("", RETURN_TYPE.sub("", name).replace("(anonymous namespace)::", "")) or name
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 3] + "..."


def _called(device: Device, calls: Ints) -> Ints:
    op = program_op(device.origins.of_calls(calls))
    return np.where(op >= 0, op, device.trace.calls.name[calls])


def _module(path: str | None) -> str | None:
    return path and "in " + _INSTANCE.sub("", path.rpartition("/")[2])

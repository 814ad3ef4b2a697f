"""torch.compile's compilations, graph breaks and recompiles: from a session's record, and from the trace's regions."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity, outermost, spans
from graphprof.analysis.base.nest import NONE, Nest
from graphprof.common.record import CompileHistory, CompileRecord
from graphprof.results.compiling import Compiling, GraphBreak, Recompile
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import HostRole, Ints, Trace

MOST_LISTED = 64

_REGION = re.compile(r"^Torch-Compiled Region(?:: \D*(\d{1,9})/(\d{1,9}))?")  # a frame, and which compilation of it
_GUARDS = re.compile("^TorchDynamo Cache Lookup")


class Regions:
    """After a graph break the rest of the function is a frame of its own, whose region lies inside the first."""

    def __init__(self, activity: HostActivity) -> None:
        self._activity, self._trace = activity, activity.trace
        self.rows = self._named(_REGION)

    def _named(self, pattern: re.Pattern[str]) -> Ints:
        codes = [code for code, text in enumerate(self._trace.names) if pattern.match(text)]
        return np.flatnonzero(np.isin(self._trace.host.name, codes)) if codes else np.zeros(0, np.int64)

    @cached_property
    def ids(self) -> dict[int, tuple[int, int]]:
        """By the code of a region's name: its frame, and which compilation of it. Old torch gives neither."""
        codes = np.unique(self._trace.host.name[self.rows]).tolist()
        found = {code: _REGION.match(self._trace.names[code]) for code in codes}
        return {code: (int(each[1]), int(each[2])) for code, each in found.items() if each and each[1]}

    @cached_property
    def _reentries(self) -> tuple[Ints, Ints, Ints]:
        """The regions inside others. For each, when the graph before it ended and when its own began."""
        host, is_region = self._trace.host, np.zeros(len(self._trace.host), bool)
        is_region[self.rows] = True
        parent = Nest(host, is_region).parent[self.rows]
        inner, parent = self.rows[parent != NONE], parent[parent != NONE]
        begins, calls, guards = host.start[inner], self._named(names.GENERATED_CODE), self._named(_GUARDS)
        # A backend that marks no graphs leaves only the guards to measure.
        checked = np.r_[0, host.start[guards]][np.searchsorted(host.start[guards], begins, "right")]
        call = np.searchsorted(host.start[calls], begins)
        left, entered = np.r_[0, host.end[calls]][call], np.r_[host.start[calls], 0][call]
        start = np.where(left >= host.start[parent], left, np.where(checked >= host.start[parent], checked, begins))
        end = np.where((entered >= begins) & (entered <= host.end[inner]), entered, begins)
        return inner, np.minimum(start, begins), end

    @cached_property
    def break_time(self) -> Intervals:
        """The host's time between two graphs of one call, less the ops and the compiling in it."""
        if not len(self.rows):
            return Intervals.empty()
        host, (_, start, end) = self._trace.host, self._reentries
        ops = spans(host, names.matching(self._trace.names, host.name, names.TENSOR_OP))
        return Intervals.union(start, end) - ops - spans(host, self._activity.events(HostRole.COMPILE))

    def breaks(self, window: Intervals | None) -> list[GraphBreak]:
        passes: dict[int | None, list[int]] = defaultdict(list)  # their lengths, by frame
        if len(self.rows):
            inner, start, end = self._reentries
            start = np.maximum(start, np.r_[start[:1], end[:-1]]).clip(max=end)  # two may follow one graph
            kept = slice(None) if window is None else window.holds(start)
            codes, index = np.unique(self._trace.host.name[inner[kept]], return_inverse=True)
            costs = self.break_time.within(start[kept], end[kept])
            groups = np.split(costs[np.argsort(index, kind="stable")], np.cumsum(np.bincount(index))[:-1])
            for code, group in zip(codes.tolist(), groups, strict=False):
                frame = self.ids[code][0] if code in self.ids else None
                passes[frame] += group.tolist()
        # The pass in which a frame is compiled holds time that no mark covers, so each counts as the median one.
        ns = Counter({frame: len(each) * statistics.median_low(each) for frame, each in passes.items()})
        times = Counter({frame: len(each) for frame, each in passes.items()})
        history = _history(self._trace)
        found = [
            GraphBreak(
                each.where,
                each.reason,
                sum(ns[frame] for frame in each.frames),
                max((times[frame] for frame in each.frames), default=0),
            )
            for each in history.breaks
        ]
        # With a record, the other inner regions are callees, whose breaks are listed already.
        if not found:
            found = [GraphBreak(f"before {_region(frame)}", "", ns[frame], times[frame]) for frame in times]
        return sorted(found, key=lambda each: -each.ns)[:MOST_LISTED]


def summarise_compiling(activity: HostActivity, window: Intervals | None = None) -> Compiling | None:
    """What torch.compile did in the window. None without torch.compile."""
    regions, history, host = Regions(activity), _history(activity.trace), activity.trace.host
    if history.compiles:
        compiles = sum(each.frame is not None for each in history.compiles)
        ns, again = sum(each.ns for each in history.compiles), recompiles(activity.trace)
    elif len(regions.rows):
        rows = outermost(host, activity.events(HostRole.COMPILE))
        rows = rows if window is None else rows[window.holds(host.start[rows])]
        compiles, ns = len(rows), spans(host, rows).total
        latest = dict(sorted(regions.ids.values()))
        again = [Recompile(_region(frame), "", number) for frame, number in latest.items() if number]
    else:
        return None
    breaks = tuple(regions.breaks(window))
    return Compiling(compiles, ns, breaks, tuple(again[:MOST_LISTED]), bool(history.compiles), history.truncated)


def recompiles(trace: Trace) -> list[Recompile]:
    """The recompiles that a session saw, one entry for each function, costliest first."""
    functions: dict[str, list[CompileRecord]] = defaultdict(list)  # by place, since a reset numbers frames anew
    for each in _history(trace).compiles:
        if each.number:
            functions[each.where].append(each)
    found = [
        Recompile(where, records[-1].reason, len(records), sum(each.ns for each in records))
        for where, records in functions.items()
    ]
    return sorted(found, key=lambda each: -(each.ns or 0))


def compile_notes(trace: Trace) -> Iterator[str]:
    if why := _history(trace).unreadable:
        yield f"This torch did not give its record of compilations ({why}), so their lines and reasons are missing."


def _history(trace: Trace) -> CompileHistory:
    return (trace.record and trace.record.compile_history) or CompileHistory()


def _region(frame: int | None) -> str:
    return "a compiled region" if frame is None else f"compiled frame {frame}"

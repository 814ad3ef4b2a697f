"""One GPU's part of a trace, in the forms that several analyses need."""

import dataclasses
import re
from functools import cached_property
from typing import TypeVar

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity
from graphprof.analysis.base.launches import LaunchBounds, Launches
from graphprof.analysis.base.origins import OriginFinder
from graphprof.analysis.base.traits import ProgramTraits
from graphprof.results.origins import Origins
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Ints, Mask, Work, WorkKind, WorkRole

_Column = TypeVar("_Column", Mask, Ints)


class Device:
    """Rows are numbered within the device: `work` is its own table."""

    def __init__(self, number: int, activity: HostActivity, launches: Launches, origins: OriginFinder) -> None:
        trace = activity.trace
        self.trace, self.id, self.activity, self.launches, self.origins = trace, number, activity, launches, origins
        self.traits = ProgramTraits(trace)
        mine = trace.work.device == number
        self.is_only_gpu = bool(mine.all())
        self._rows = None if self.is_only_gpu else np.flatnonzero(mine)
        columns = (getattr(trace.work, field.name) for field in dataclasses.fields(Work))
        self.work = trace.work if self.is_only_gpu else Work(*(column[self._rows] for column in columns))
        self._names = names.occurring(self.work.name)
        self.start, self.end = int(self.work.start[0]), int(self.work.end.max())
        self.busy = Intervals.union(self.work.start, self.work.end)
        self.whole_loops = trace.whole_loops.get(number, np.zeros(0, np.int64))
        self.probes = self.own(launches.probes)
        # Probes run on a timer of their own, so the program's gaps are found as if they were not there.
        self._program = np.flatnonzero(~self.probes) if self.probes.any() and not self.probes.all() else None
        self.program = self.busy if self._program is None else self.time_of(self._program)
        self.idle = self.program.holes(self.start, self.end)

    def own(self, column: _Column) -> _Column:
        """This device's part of a column of the whole trace's work."""
        return column if self._rows is None else column[self._rows]

    def trace_rows(self, rows: Ints) -> Ints:
        return rows if self._rows is None else self._rows[rows]

    def origins_of(self, rows: Ints) -> Origins:
        """The op, module and source line behind these rows."""
        whole, rows = self.origins.work, self.trace_rows(rows)
        columns = {name: column[rows] for name, column in vars(whole).items() if isinstance(column, np.ndarray)}
        return dataclasses.replace(whole, **columns)  # type: ignore[arg-type]

    def calls_of(self, rows: Ints) -> Ints:
        """For each of these rows, the row of the call that launched it, or -1."""
        return self.launches.call[self.trace_rows(rows)]

    def launch_bounds(self, rows: Ints) -> LaunchBounds:
        return self.launches.bounds(self.trace_rows(rows))

    def named(self, pattern: re.Pattern[str]) -> Mask:
        return names.matching(self.trace.names, self.work.name, pattern, self._names)

    def time_of(self, rows: Mask | Ints) -> Intervals:
        return Intervals.union(self.work.start[rows], self.work.end[rows])

    def next_work(self, time: Ints) -> Ints:
        """The program's first row that starts at or after each time; failing that, the last row."""
        rows = np.minimum(np.searchsorted(self.work.start, time), len(self.work) - 1)
        if self._program is None:
            return rows
        return np.r_[self._program, len(self.work) - 1][np.searchsorted(self._program, rows)]

    @cached_property
    def kernels(self) -> Mask:
        """The program's own kernels."""
        return (self.work.kind == WorkKind.KERNEL) & ~self.probes

    @cached_property
    def queued_before(self) -> Mask:
        """Work that was launched before the recording began, and so has no call and no op."""
        ids, calls, call = self.work.correlation, self.trace.calls, self.own(self.launches.call)
        if (call >= 0).all() or (call < 0).all():
            return np.zeros(len(ids), bool)
        # Each process has ids of its own, so only the threads that launch on this GPU are asked.
        own = calls.correlation[np.isin(calls.thread, names.occurring(calls.thread[call[call >= 0]]))]
        earlier = (ids > 0) & (ids < own[own > 0].min())
        # Where later work lacks its call too, the program's launches are not all recorded, and this may be one of them.
        return earlier & bool((call >= 0)[~earlier].all())

    @cached_property
    def collectives(self) -> Mask:
        return self.kernels & (self.work.role == WorkRole.COLLECTIVE)

    @cached_property
    def has_peers(self) -> bool:
        """Whether this GPU works with other GPUs, and so may be waiting for one when nothing else explains a wait."""
        return not self.is_only_gpu or (self.trace.world_size or 1) > 1 or bool(self.collectives.any())

    @cached_property
    def comm(self) -> Intervals:
        """While a collective ran."""
        return self.time_of(self.collectives)

    @cached_property
    def exposed_comm(self) -> Intervals:
        """While a collective ran and nothing else did."""
        return self.comm - self.time_of(~self.collectives) if len(self.comm) else self.comm

    @property
    def compute(self) -> Intervals:
        """While anything ran that is neither a collective nor a copy. It is as large as `busy`, so it is not kept."""
        rows = ~self.collectives & (self.work.kind != WorkKind.COPY)
        return self.busy if rows.all() else self.time_of(rows)

    @cached_property
    def only_copies(self) -> Intervals:
        """While a copy ran and nothing else did."""
        return self.time_of(self.work.kind == WorkKind.COPY) - self.compute - self.comm


def devices(activity: HostActivity, launches: Launches, origins: OriginFinder) -> list[Device]:
    return [Device(number, activity, launches, origins) for number in np.unique(activity.trace.work.device).tolist()]

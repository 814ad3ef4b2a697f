"""Splits the time in which the GPU waited for the host by what kept the host."""

import functools
import operator
from functools import cached_property

import numpy as np

from graphprof.analysis.base.device import Device
from graphprof.analysis.base.host import spans
from graphprof.analysis.base.rows import without
from graphprof.analysis.idle.gaps import Waits
from graphprof.analysis.idle.host_time import HostTime
from graphprof.results.causes import HOST_CAUSES, HOST_WAS_LATE
from graphprof.trace.intervals import Intervals


class HostGaps:
    """Nothing is worked out until it is asked for."""

    def __init__(self, device: Device, waits: Waits, idle: dict[str, Intervals]) -> None:
        self._device, self._idle = device, idle
        self.time = HostTime(device, waits, idle)

    @cached_property
    def by_cause(self) -> dict[str, Intervals]:
        """The waits by cause. Together they are exactly the idle time of the cause `host`."""
        rest, found = self._idle["host"], dict.fromkeys(HOST_CAUSES, Intervals.empty())
        if not len(rest):
            return found
        for cause in HOST_CAUSES:
            if cause != "launch":
                found[cause] = rest & self.time.doing[cause]
                rest -= found[cause]
        after_sync = self._lost_lead(rest)
        return found | {"sync": found["sync"] | after_sync, "launch": rest - after_sync}

    def _lost_lead(self, gaps: Intervals) -> Intervals:
        """The part of these gaps that would not be there had the host never blocked."""
        if len(self.time.blocking_launches):  # the host never has a lead, however short the kernels are
            return gaps
        if not len(gaps) or not len(self.time.syncs):
            return Intervals.empty()
        # The time spent blocked would have been a lead, and every wait for the host, whatever its cause, uses some up.
        late = functools.reduce(operator.or_, (self._idle[cause] for cause in HOST_WAS_LATE))
        blocked = spans(self._device.trace.calls, without(self.time.syncs, self.time.drains)) - late
        waited = np.cumsum(late.lengths)
        used = waited + np.minimum(np.minimum.accumulate(blocked.within(self._device.start, late.end) - waited), 0)
        return gaps & Intervals.union(late.start, late.start + np.diff(used, prepend=0))

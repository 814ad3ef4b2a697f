"""The columns behind a report, for views that draw it. They are never stored or sent between processes."""

from collections.abc import Callable, Mapping, Sequence

from graphprof.common.bundle import bundle
from graphprof.results.busy import KernelRates
from graphprof.results.memory import MemoryChart
from graphprof.results.origins import Origins
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import ClockLog, Floats, Ints, Mask, Trace


@bundle
class DeviceEvidence:
    idle: Mapping[str, Intervals]  # by cause
    host: Mapping[str, Intervals]  # the cause `host`, split by the keys of `host_ns`
    only_copies: Intervals
    exposed_comm: Intervals
    collectives: Mask  # for each of this device's rows of Trace.work
    replay_start: Ints  # the recorded part of each graph replay, by start; replays may overlap
    replay_end: Ints
    slowdown_time: Ints  # repeated kernels' time over their cool time, minus 1, as it changes
    slowdown: Floats
    clock: ClockLog | None
    clock_lag_ns: int  # the analysis takes each of its readings to be of a moment this much earlier
    probe: ClockLog | None  # the clock as graphprof's spin kernels read it
    replayed: Mask  # for each of this device's rows of Trace.work, whether it ran inside a graph
    steps: Intervals  # all of them, also those that a window cuts
    step_names: Sequence[str]
    rates: KernelRates


@bundle
class Evidence:
    trace: Trace
    devices: Mapping[int, DeviceEvidence]
    origins: Origins  # for each row of Trace.work
    launch_call: Ints  # for each row of Trace.work its row of Trace.calls, or -1
    window: Mapping[int, Intervals] | None = None  # each GPU's time that the report adds up; None for all of it
    memory: Mapping[int, Callable[[], MemoryChart]] | None = None  # by device

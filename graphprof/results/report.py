"""The Report. Its public fields are the keys of `analyze --json`, so a released one stays, and a new one has a default.

Times are integer ns on the trace's own clock. docs/report.md describes each key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from graphprof.common.record import SessionRecord
from graphprof.results.advice import (
    Blocker,
    Copies,
    CpuReport,
    EagerOp,
    Finding,
    Fix,
    PlanStep,
    QueuedWait,
    StepModel,
    WhatIf,
)
from graphprof.results.busy import ModuleTotal, OpTotal, ShapeTotal
from graphprof.results.causes import MISLEADING
from graphprof.results.collectives import CollectiveTotal, LateArrival, Matched
from graphprof.results.compiling import Compiling
from graphprof.results.entries import Entry, in_order
from graphprof.results.gate import Gate
from graphprof.results.memory import MemoryReport
from graphprof.results.result import FrozenMap, Result
from graphprof.results.selection import Selection
from graphprof.results.slow_steps import TracedSlowStep
from graphprof.results.typical_step import TypicalStep
from graphprof.results.watch import WatchReport
from graphprof.trace.model import Notice

SCHEMA_VERSION = 1

TRIVIAL_SHARE = 0.01  # of the span. A clock that dips for so little changes no figure
# A few kernels within so short a time are a stray corner of a program, not its work.
MIN_JUDGED_KERNELS = 5
MIN_JUDGED_NS = 100_000
STRAY_SHARE = 0.01  # of the busiest GPU's time and kernels

Confidence = Literal["certain", "likely"]


@dataclass(frozen=True, slots=True)
class Region:
    kind: Literal["graph_hidden", "cooldown", "throttle"]
    start_ns: int
    end_ns: int
    confidence: Confidence
    iterations: int | None = None  # graph_hidden: about how many it hides
    recovered: bool | None = None  # cooldown: whether the GPU was at full speed after it


@dataclass(frozen=True)
class Graphs:
    launches: int
    hidden_iterations: int
    hiding_launches: int
    unattributed_ns: int  # kernel time inside replays, which has lost its op
    unattributed_share: float
    coverage: float = 0.0  # the share of kernel time inside replays, with the iterations that their loops hide
    outside: tuple[EagerOp, ...] = ()
    skips: tuple[str, ...] = ()  # Inductor's reasons for skipping a graph, where a session saw them
    forecast_step_ns: int | None = None  # the step as one graph, with no profiler
    blockers: tuple[Blocker, ...] = ()


@dataclass(frozen=True)
class Clock:
    throttled: bool | None = None
    evidence: tuple[str, ...] = ()  # of "kernels", "telemetry", "probe"
    slowdown: float | None = None
    peak_mhz: float | None = None
    throttled_mhz: float | None = None
    cause: str | None = None  # "power_cap", "thermal", "hardware", "board_limit", "reliability", "locked" or "idle"
    onset_ns: int | None = None
    from_start: bool = False  # already throttled when the trace began
    lost_ns: int | None = None
    # "kernels": measured against the same kernels when cool. "clock": scaled by the clock, so an upper bound.
    lost_basis: str | None = None
    cooldowns_long_enough: bool | None = None
    steady_mhz: float | None = None  # where the clock never moved, and nothing shows whether it was the full one


@dataclass(frozen=True)
class KernelTotal:
    name: str
    calls: int
    total_ns: int
    share: float  # of the device's kernel time
    full_clock_ns: int | None = None  # total_ns without throttling, on the clock's lost_basis


@dataclass(frozen=True)
class HostOp:
    name: str
    idle_ns: int


@dataclass(frozen=True)
class Gap:
    start_ns: int
    end_ns: int
    cause: str
    ops: tuple[str, ...]  # what the launching thread was in, most telling first
    host_cause: str | None = None  # for the cause "host": the key of `host_ns` that has most of it


@dataclass(frozen=True)
class Step:
    name: str
    start_ns: int
    end_ns: int
    busy_ns: int
    gap_ns: FrozenMap[int]
    inferred: bool = False  # found from repetition, where the trace has no marks
    phase: str | None = None  # a server's "prefill", "decode" or "mixed"


@dataclass(frozen=True)
class DeviceReport:
    id: int
    name: str
    kernels: int
    start_ns: int
    end_ns: int
    busy_ns: int
    exposed_comm_ns: int
    comm_ns: int  # the part of busy_ns in which a collective ran
    gap_ns: FrozenMap[int]
    graphs: Graphs
    clock: Clock
    regions: tuple[Region, ...]
    top_kernels: tuple[KernelTotal, ...]
    host_ops: tuple[HostOp, ...]  # the ops behind the `host` gaps, costliest first
    largest_gaps: tuple[Gap, ...]
    steps: tuple[Step, ...]
    step_ns: int | None = None  # the median whole step; for a server, of the phase that takes the most time
    phase_step_ns: FrozenMap[int] = field(default_factory=lambda: FrozenMap({}))  # a server's, by phase
    work_ns: FrozenMap[int] = field(default_factory=lambda: FrozenMap({}))  # adds up to busy_ns
    host_ns: FrozenMap[int] = field(default_factory=lambda: FrozenMap({}))  # adds up to gap_ns["host"]
    copies: tuple[Copies, ...] = ()
    queued_waits: tuple[QueuedWait, ...] = ()
    shared_ns: int = 0  # how much longer kernels took because another process held the GPU; part of busy_ns
    shared_wait_ns: int = 0  # its time slices between kernels; part of gap_ns["queued"]
    class_ns: FrozenMap[int] = field(default_factory=lambda: FrozenMap({}))  # adds up to the kernels' time
    ops: tuple[OpTotal, ...] = ()  # these three are the costliest only, and empty where the trace has none
    shapes: tuple[ShapeTotal, ...] = ()
    modules: tuple[ModuleTotal, ...] = ()
    collectives: Matched | None = None  # where there were other GPUs to match them with
    _arrivals: Any = field(default=None, compare=False, repr=False)  # Arrivals, until they are matched
    excluded_ns: int = 0  # between start_ns and end_ns, but outside a window that is in several pieces
    tokens_per_s: FrozenMap[float] = field(default_factory=lambda: FrozenMap({}))  # a server's, by phase
    slow_steps: tuple[TracedSlowStep, ...] = ()
    step_range_ns: tuple[int, int] | None = None  # the shortest and the longest of the steps behind step_ns

    @property
    def span_ns(self) -> int:
        return self.end_ns - self.start_ns - self.excluded_ns

    @property
    def throttling_is_trivial(self) -> bool:
        return self.clock.lost_ns is not None and self.share(self.clock.lost_ns) < TRIVIAL_SHARE

    @property
    def is_too_short(self) -> bool:
        """Whether there is too little work to say anything about the program."""
        return self.kernels < MIN_JUDGED_KERNELS and self.span_ns < MIN_JUDGED_NS

    def share(self, ns: int) -> float:
        """`ns` as a share of the span."""
        return ns / self.span_ns if self.span_ns else 0.0


def part_times(device: DeviceReport) -> dict[str, int]:
    """The span, split into PARTS."""
    return {"compute": device.busy_ns - device.exposed_comm_ns, "exposed_comm": device.exposed_comm_ns, **device.gap_ns}


def drawn_times(device: DeviceReport) -> dict[str, int]:
    """The span, split into DRAWN_PARTS."""
    parts, copy = part_times(device), device.work_ns.get("copy", 0)
    return {**parts, "compute": parts["compute"] - copy, "copy": copy}


def busiest(devices: Sequence[DeviceReport]) -> DeviceReport:
    return max(devices, key=lambda device: device.busy_ns)


def main_devices(devices: Sequence[DeviceReport]) -> tuple[DeviceReport, ...]:
    """The GPUs without those that the program only touched, as a rank often does GPU 0.

    Their idle time means nothing.
    """
    busy, kernels = max((d.busy_ns for d in devices), default=0), max((d.kernels for d in devices), default=0)
    return tuple(d for d in devices if d.busy_ns >= STRAY_SHARE * busy or d.kernels > STRAY_SHARE * kernels)


@dataclass(frozen=True)
class TraceReport:
    path: str
    format: str
    rank: int | None
    base_time_ns: int
    headline: str
    warnings: tuple[Notice, ...]
    notes: tuple[str, ...]  # how to read the figures: graphs were off, which time zone a log was given
    findings: tuple[Finding, ...]
    devices: tuple[DeviceReport, ...]
    session: SessionRecord | None
    fixes: tuple[Fix, ...] = ()  # the best first
    why_no_fix: str | None = None  # where there is none: whether all is well, or the trace does not say
    cpu: CpuReport | None = None  # where there is no GPU work
    world_size: int | None = None  # how many ranks its job had
    window: Selection | None = None  # None for the whole trace
    clock_logs: tuple[str, ...] = ()  # those that were applied
    typical_steps: tuple[TypicalStep, ...] = ()  # for `diff`; one for each of the main devices
    models: tuple[StepModel, ...] = ()  # likewise. The plan and the what-ifs are for the first
    plan: tuple[PlanStep, ...] = ()  # remedies do not add up, so each step here is with all the remedies so far
    what_if: tuple[WhatIf, ...] = ()
    compile: Compiling | None = None
    memory: tuple[MemoryReport, ...] = ()  # one that ran out comes first, and then the highest peak

    @property
    def ran_out_of_memory(self) -> bool:
        return any(each.out_of_memory for each in self.memory)

    @property
    def entries(self) -> tuple[Entry, ...]:
        """The findings and fixes, in the order in which to read them."""
        trivial = {("throttle", device.id) for device in self.devices if device.throttling_is_trivial}
        # A fix matters little beside a wait that takes most of the time and that no fix explains.
        spans = {device.id: device.span_ns for device in self.devices}
        urgent = [
            each
            for each in self.findings
            if (each.kind in MISLEADING and (each.kind, each.device) not in trivial)
            or (each.kind in ("queued", "unknown") and 2 * each.cost_ns > spans.get(each.device, 0))
        ]
        return in_order(self.fixes, self.findings, urgent)

    @property
    def main_devices(self) -> tuple[DeviceReport, ...]:
        return main_devices(self.devices)

    @property
    def main_worker(self) -> DeviceReport | CpuReport | None:
        """The busiest GPU, else the CPU."""
        return busiest(self.devices) if self.devices else self.cpu

    def unprofiled_step_ns(self, device: DeviceReport) -> int | None:
        """The step that a session timed, unless this GPU's figures are of parts of steps, or of a server's own."""
        in_part = device.excluded_ns or (self.window and self.window.within is not None)
        return self.session.unprofiled_step_ns if self.session and not (in_part or device.phase_step_ns) else None


@dataclass(frozen=True)
class RankRow:
    """One GPU of a job, over all of its traces. Shares are of its span."""

    label: str
    rank: int | None
    device: int
    traces: tuple[int, ...]  # indexes into Report.traces
    span_ns: int
    shares: FrozenMap[float]  # "compute", "exposed_comm" and each cause; they add up to 1
    comm_share: float
    throttled: bool | None
    # None unless collectives were matched one by one:
    waited_share: float | None = None  # spent inside them, waiting for a later GPU
    behind_share: float | None = None  # by which it joined them after the median GPU

    @property
    def busy_share(self) -> float:
        return self.shares["compute"] + self.shares["exposed_comm"]


@dataclass(frozen=True)
class Outlier:
    row: int  # index into Ranks.rows
    message: str


@dataclass(frozen=True)
class Straggler:
    row: int
    why: str  # "throttled", "starved", "host_bound", "slow_kernels" or "unknown"
    wait_share: float  # of the others' span, spent waiting for it
    message: str


@dataclass(frozen=True)
class Ranks:
    headline: str
    rows: tuple[RankRow, ...]
    typical: int  # the row nearest to the median
    outliers: tuple[Outlier, ...]  # furthest first
    stragglers: tuple[Straggler, ...]  # worst first
    world_size: int | None = None
    notes: tuple[str, ...] = ()  # what these traces cannot show
    late_arrivals: tuple[LateArrival, ...] = ()  # the worst only
    collectives: tuple[CollectiveTotal, ...] = ()


@dataclass(frozen=True)
class Failure:
    path: str
    message: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Result):
    """What one or more traces mean."""

    schema_version: int = SCHEMA_VERSION
    errors: tuple[Failure, ...] = ()
    traces: tuple[TraceReport, ...]
    ranks: Ranks | None = None  # where there are several GPUs to compare
    gates: tuple[Gate, ...] = ()  # the verdicts of `--fail-on`
    left_out: tuple[str, ...] = ()  # the traces of earlier runs in a folder
    watch: WatchReport | None = None  # where the source is a folder that `watch` wrote
    # Index into traces -> Evidence. Kept for a few traces only, so that a thousand ranks fit in memory.
    _evidence: Mapping[int, Any] = field(default_factory=dict, compare=False)
    # For the other traces: from a TraceReport to its Evidence or None, and a note.
    _read_again: Any = field(default=None, compare=False)


def has_content(report: Report) -> bool:
    """Whether any input could be used."""
    return bool(report.traces or report.watch)

"""A report's findings, and its parts that say what to change. Their public fields are keys of `analyze --json`."""

from dataclasses import dataclass, field
from typing import Literal

from graphprof.results.result import FrozenMap
from graphprof.results.slow_steps import TracedSlowStep
from graphprof.results.typical_step import TypicalStep

# A step that would fall by less than this is one that the fault does not touch.
MIN_STEP_GAIN = 0.02

# The words that follow a step's time, by StepModel.basis.
BASES = {
    "measured": "with no profiler",
    "estimated": "with the profiler's usual cost taken out",
    "traced": "as traced",
}


@dataclass(frozen=True)
class Place:
    """Where in the program. torch records the line on which a function begins, not the line that it was at."""

    file: str | None = None
    line: int | None = None
    function: str | None = None
    module: str | None = None
    op: str | None = None


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    advice: str
    cost_ns: int
    device: int
    start_ns: int  # where the best example is
    end_ns: int


@dataclass(frozen=True)
class Fix:
    """One remedy, and what it would save alone."""

    cause: str  # a key of results/causes.py
    device: int
    where: str
    message: str  # what is wrong, and what putting it right would save
    advice: str
    saving_ns: int  # over the whole trace, or the window
    step_after_ns: int | None  # the usual step once this is fixed
    step_before_ns: int | None = None  # as in StepModel
    estimate: bool = False  # the saving rests on a guess at how fast the new code would be
    start_ns: int = 0  # where the best example is
    end_ns: int = 0
    remedy: str | None = None  # None in a report from before remedies had names
    changes_results: bool = False
    code: str | None = None  # to paste. It holds no text from the trace
    step_after_range_ns: tuple[int, int] | None = None
    place: Place = Place()
    one_off_ns: int = 0  # the part of `saving_ns` that was lost only once or twice

    @property
    def title(self) -> str:
        return self.remedy or self.cause

    @property
    def step_saving_ns(self) -> int | None:
        """The saving in one step.

        None where there are no steps, or where the cost lies outside the usual one or does not come again.
        """
        before, after = self.step_before_ns, self.step_after_ns
        if not before or after is None or self.one_off_ns >= self.saving_ns > 0:
            return None
        return before - after if after <= (1 - MIN_STEP_GAIN) * before else None


@dataclass(frozen=True)
class PlanStep:
    remedy: str
    step_after_ns: int  # with this remedy and all before it
    step_after_range_ns: tuple[int, int]
    changes_results: bool
    advice: str
    code: str | None


@dataclass(frozen=True)
class WhatIf:
    """The answer to one `--what-if`."""

    remedies: tuple[str, ...]
    step_ns: int | None  # None where the trace has no GPU work
    step_range_ns: tuple[int, int] | None
    not_applied: FrozenMap[str]  # by remedy, why it changes nothing here


@dataclass(frozen=True)
class StepModel:
    """What the fixes, the plan and the what-ifs start from. With no steps, each "step" is the whole trace or window."""

    device: int
    steps: int  # how many were modelled
    step_ns: int
    # "measured" by a session with no profiler; "estimated" by taking the profiler's usual cost out; or as "traced"
    basis: Literal["measured", "estimated", "traced"]
    replay_error: float  # the modelled steps played unchanged, over their traced time, less 1
    # With every collective shorter by none, a quarter and so on up to all of its time. Empty where there is none.
    step_with_shorter_collectives_ns: tuple[int, ...] = ()


@dataclass(frozen=True)
class Copies:
    """All copies of one direction and pinning."""

    direction: str  # "host_to_device", "device_to_host", "within_device", "peer", "within_host" or "unknown"
    pinning: str | None  # of the host's memory: "pageable", "pinned" or "managed"
    calls: int
    bytes: int
    total_ns: int
    exposed_ns: int  # while nothing but copies ran
    gb_per_s: float | None


@dataclass(frozen=True)
class QueuedWait:
    """Long waits of launched work that came before the same kernel or copy."""

    before: str
    stream: int
    count: int
    total_ns: int
    reason: str  # as far as the trace shows it
    start_ns: int  # the longest
    end_ns: int


@dataclass(frozen=True)
class EagerOp:
    """An op whose kernels ran outside graphs, in a program that uses them."""

    name: str
    gpu_ns: int
    share: float  # of the device's kernel time
    calls: int
    reason: str | None = None


@dataclass(frozen=True)
class Blocker:
    """Something in the step that a CUDA graph cannot hold."""

    cause: str  # "sync", "copy", "allocator", "cpu_op", "optimizer" or "shapes"
    where: str
    count: int
    message: str
    inside: str | None = None  # the frame of a library that does it, where the program only calls that library


@dataclass(frozen=True)
class CpuStep:
    name: str
    start_ns: int
    end_ns: int
    dataloader_ns: int


@dataclass(frozen=True)
class CpuOp:
    name: str
    calls: int
    self_ns: int  # without the ops that it called
    share: float  # of all ops' self time


@dataclass(frozen=True)
class CpuReport:
    """What a trace with no GPU work still shows."""

    start_ns: int
    end_ns: int
    dataloader_ns: int
    step_ns: int | None
    steps: tuple[CpuStep, ...]
    ops: tuple[CpuOp, ...]
    time_ns: FrozenMap[int] = field(default_factory=lambda: FrozenMap({}))  # all of the time, by cause
    slow_steps: tuple[TracedSlowStep, ...] = ()
    typical_step: TypicalStep | None = None  # for `diff` and the gates; None where a GPU's work may be missing
    step_range_ns: tuple[int, int] | None = None  # the shortest and the longest of the steps behind step_ns

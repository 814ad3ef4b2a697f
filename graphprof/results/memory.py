"""What a trace or a snapshot says about memory. docs/memory.md describes each key."""

from dataclasses import dataclass
from typing import Literal

from graphprof.common.bundle import bundle
from graphprof.results.result import FrozenMap
from graphprof.trace.model import CPU, Ints

Phase = Literal["forward", "backward", "optimizer"]
Part = Literal["parameter", "gradient", "optimizer", "activation", "other"]
PARTS: dict[Part, str] = {
    "parameter": "parameters",
    "gradient": "gradients",
    "optimizer": "optimizer state",
    "activation": "activations",
    "other": "other",
}


@dataclass(frozen=True)
class Holder:
    """The live blocks of one part that one line and op allocated."""

    where: str
    part: Part
    bytes: int
    blocks: int | None  # None for what was allocated before the recording


@dataclass(frozen=True)
class ModuleMemory:
    name: str
    bytes: int  # of activations at the peak, with those of the modules inside it


@dataclass(frozen=True)
class Growing:
    where: str
    bytes: int  # a step


@dataclass(frozen=True)
class OutOfMemory:
    reason: Literal["full", "fragmented", "unknown"]
    requested_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    time_ns: int
    phase: Phase | None
    op: str | None
    line: str | None
    went_on: bool  # the program caught the error, and allocated again
    message: str


@dataclass(frozen=True)
class MemoryRemedy:
    remedy: str
    saving_bytes: int  # of the peak, by this remedy alone. For `release`, a step
    advice: str
    cost: str  # in time
    cost_ns: int | None = None  # GPU time that it adds to a step, where the trace shows that
    changes_results: bool = False
    code: str | None = None


@dataclass(frozen=True)
class MemoryReport:
    device: int  # -1 for the CPU
    message: str
    peak_bytes: int
    reserved_bytes: int  # the most that the allocator held
    peak_ns: int
    peak_phase: Phase | None
    peak_op: str | None
    peak_line: str | None
    at_peak_bytes: FrozenMap[int]  # by part; adds up to the peak
    peak_at_twice_the_batch_bytes: int | None = None
    capacity_bytes: int | None = None
    graph_pool_bytes: int | None = None  # None where the file does not tell pools apart
    growth_bytes: int | None = None  # a step; None with too few steps to tell
    growing: tuple[Growing, ...] = ()
    out_of_memory: OutOfMemory | None = None
    holders: tuple[Holder, ...] = ()  # at the peak; these two are the largest only
    modules: tuple[ModuleMemory, ...] = ()
    remedies: tuple[MemoryRemedy, ...] = ()  # the best first
    notes: tuple[str, ...] = ()

    @property
    def ended_in_failure(self) -> bool:
        return bool(self.out_of_memory and not self.out_of_memory.went_on)


@dataclass(frozen=True)
class MemoryChange:
    """The highest peak of each side of a diff."""

    before_bytes: int
    after_bytes: int
    change: float  # after / before - 1
    part_change_bytes: FrozenMap[int]
    before_ran_out: bool  # and ended there
    after_ran_out: bool
    message: str


@bundle
class MemoryChart:
    """One device's memory at some moments, each the highest of its stretch of time."""

    time: Ints
    reserved: Ints
    parts: Ints  # a row for each of PARTS
    holders: list[tuple[str, Part]]
    held: Ints  # a row for each holder


def device_name(device: int, the: str = "The") -> str:
    return f"{the} CPU" if device == CPU else f"GPU {device}"

"""The parts of a report that say what to change. Their public fields are keys of `analyze --json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fix:
    cause: str  # a key of results/causes.py
    device: int
    where: str
    message: str  # what is wrong, and what putting it right would save
    advice: str
    saving_ns: int  # over the whole trace, or the window
    step_after_ns: int | None  # the usual step once this is fixed
    # As traced. Where a session timed the step, less the profiler's cost on the host; its cost on the GPU stays.
    step_before_ns: int | None = None
    estimate: bool = False  # the saving rests on a guess at how fast the new code would be
    start_ns: int = 0  # where the best example is
    end_ns: int = 0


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

    cause: str  # "sync", "copy", "allocator", "cpu_op" or "shapes"
    where: str
    count: int
    message: str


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

"""A trace as numpy columns, whatever format it came from.

Times are exact int64 ns on the trace's own clock. Every table is sorted by `start`, and holds only events with a
usable time. Text is interned: a `name` is an index into `Trace.names`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphprof.common.allocator import KnownTensor, Pools
from graphprof.common.bundle import bundle
from graphprof.common.record import SessionRecord
from graphprof.trace.op_inputs import OpInputs

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
LaunchDims = tuple[tuple[int, ...], tuple[int, ...]]  # grid and block

CPU = -1  # as a device
SNAPSHOT = "snapshot"  # the format that holds memory alone

_NVIDIA_NAMES = ("NVIDIA", "Tesla", "Quadro", "GeForce")


class WorkKind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH = 3  # a whole replay as one row, with no kernels (Nsight Systems)


class HostKind(IntEnum):
    OP = 0  # a framework operator
    ANNOTATION = 1  # record_function, NVTX range, ProfilerStep#N
    PYTHON = 2  # a Python frame
    OS = 3  # a sleep, poll or lock in the operating system
    OVERHEAD = 4  # the profiler's own work


class WorkRole(IntEnum):
    OTHER = 0
    COLLECTIVE = 1  # a kernel that communicates with other GPUs


class Direction(IntEnum):
    UNKNOWN = 0  # or not a copy
    HOST_TO_DEVICE = 1
    DEVICE_TO_HOST = 2
    WITHIN_DEVICE = 3
    PEER = 4  # to another GPU
    WITHIN_HOST = 5


class Pinning(IntEnum):
    """The kind of host memory in a copy."""

    UNKNOWN = 0  # or there is none
    PAGEABLE = 1  # the driver stages it, and the call of a download returns only when the copy is done
    PINNED = 2
    MANAGED = 3  # unified memory


class CallRole(IntEnum):
    OTHER = 0
    KERNEL_LAUNCH = 1
    GRAPH_LAUNCH = 2
    ASYNC_COPY = 3
    SYNC_COPY = 4  # cudaMemcpy, with no Async
    MEMSET = 5
    SYNC = 6  # blocks until a device, stream or event is done
    ALLOCATOR = 7  # cudaMalloc, cudaFree, cudaHostAlloc and their kin
    STREAM_WAIT = 8  # makes a stream wait, and not the host
    EVENT_RECORD = 9
    POLL = 10  # asks whether an event or stream is done
    MODULE_LOAD = 11
    BEGIN_CAPTURE = 12
    END_CAPTURE = 13
    GRAPH_BUILD = 14  # makes, instantiates, updates or uploads a graph


class HostRole(IntEnum):
    OTHER = 0
    STEP = 1
    BATCH_WAIT = 2  # for the data loader
    SLEEP = 3
    COOLDOWN = 4  # a rest that graphprof marked
    PROBE = 5  # the launch of graphprof's clock probe
    MODULE = 6  # the frame of an nn.Module
    BACKWARD = 7  # the autograd engine running one node
    GC = 8
    COMPILE = 9  # or autotune
    BOOKKEEPING = (
        10  # any other range that torch or graphprof opens on its own account, which says nothing of the model
    )
    MODULE_LOAD = 11  # the driver loads or compiles kernels; of kind OVERHEAD, yet not the profiler's doing
    QUEUE_FULL = 12  # the driver's command buffer is full; likewise
    SERVER_STEP = 13  # the mark of an inference server's step, which names its batch


class WaitKind(IntEnum):
    STREAM_FOR_EVENT = 0
    HOST_FOR_EVENT = 1
    HOST_FOR_STREAM = 2
    HOST_FOR_DEVICE = 3


class AllocationKind(IntEnum):
    ALLOCATE = 0
    FREE = 1
    FAIL = 2  # out of memory
    EARLIER = 3  # a block from before the recording began; the totals hold it from the start


@bundle
class Work:
    """Kernels, copies and memsets."""

    start: Ints
    end: Ints
    name: Ints
    kind: Ints  # WorkKind
    device: Ints
    stream: Ints
    correlation: Ints  # joins Calls.correlation, is unique across processes and grows in call order; 0 if unknown
    graph: Ints  # graph id; 0 outside graphs, or where the format does not say
    size: Ints  # equal for equal grid and block (or bytes, for a copy or memset); 0 if unknown
    role: Ints  # WorkRole
    direction: Ints  # Direction
    pinning: Ints  # Pinning
    node: Ints  # the node's number within its graph; -1 outside graphs, or where the format does not say
    collective: Ints  # index into Trace.collectives; -1 where no arguments were recorded

    def __len__(self) -> int:
        return len(self.start)


@bundle
class Calls:
    """Host calls into the CUDA or HIP runtime and driver, by their plain names (`cudaLaunchKernel`)."""

    start: Ints
    end: Ints
    name: Ints
    thread: Ints  # index into Trace.threads
    correlation: Ints
    role: Ints  # CallRole
    kernel: Ints  # the name of the kernel that it launches, which only ROCm records; else -1

    def __len__(self) -> int:
        return len(self.start)


@bundle
class Host:
    """Everything else that the host did. Of two events that start together, the longer comes first."""

    start: Ints
    end: Ints
    name: Ints
    thread: Ints  # index into Trace.threads
    kind: Ints  # HostKind
    role: Ints  # HostRole

    def __len__(self) -> int:
        return len(self.start)


@bundle
class WaitRecords:
    """Who waited for whom. Profilers record this only on request."""

    start: Ints
    end: Ints
    kind: Ints  # WaitKind
    device: Ints
    stream: Ints  # the stream that waits, or for HOST_FOR_STREAM the one waited for; else -1
    correlation: Ints  # of the call that waits, or that makes the stream wait
    on_stream: Ints  # where the awaited event was recorded; -1 if unknown
    record: Ints  # correlation id of the call that recorded it; 0 if unknown

    def __len__(self) -> int:
        return len(self.start)


@bundle
class Allocations:
    """What torch's allocator did, by time."""

    time: Ints
    kind: Ints  # AllocationKind
    thread: Ints
    device: Ints
    address: Ints
    size: Ints
    allocated: Ints  # the device's totals after the event
    reserved: Ints
    stack: Ints  # index into `stacks`; -1 if not recorded
    stacks: Sequence[tuple[str, ...]] = ()  # Python frames, innermost first
    pools: Mapping[int, Pools] = field(default_factory=dict)  # by device, where the file tells pools apart
    tensors: Sequence[KnownTensor] = ()


@bundle
class OpDetails:
    """Columns parallel to Host."""

    inputs: Ints  # index into `distinct_inputs`; -1 if not recorded
    stack: Ints  # a stack stored on the op itself, an index into Trace.names; -1 if none
    sequence: Ints  # autograd sequence number, which ties a backward op to its forward op; -1 if none
    distinct_inputs: Sequence[OpInputs]
    shape_names: Ints  # for each of `distinct_inputs`, its shapes as text in Trace.names; then one -1

    @cached_property
    def shapes(self) -> Ints:
        """Input shapes as text, an index into Trace.names; -1 if not recorded."""
        return self.shape_names[self.inputs] if self.distinct_inputs else self.inputs


@dataclass(frozen=True)
class Collective:
    """The arguments of a collective. What was not recorded is empty or 0."""

    name: str  # "allreduce"
    group: str  # the process group's name, the same on each of its ranks
    group_size: int
    ranks: tuple[int, ...]
    in_elements: int
    out_elements: int
    dtype: str  # "Float", "BFloat16"


@dataclass(frozen=True)
class GpuProperties:
    name: str = ""
    sms: int | None = None  # multiprocessors, or AMD's compute units
    capability: tuple[int, int] | None = None
    memory_bytes: int | None = None
    clock_mhz: float | None = None  # the top SM clock

    @classmethod
    def checked(cls, name: Any, sms: Any, major: Any, minor: Any, memory: Any, hertz: Any = None) -> "GpuProperties":
        """The properties from a file's values, of which any may be missing or of the wrong type."""
        sms, major, memory, hertz = (n if isinstance(n, int) and n > 0 else None for n in (sms, major, memory, hertz))
        capability = (major, minor) if major and isinstance(minor, int) else None
        return cls(str(name or ""), sms, capability, memory, hertz and hertz / 1e6)


@bundle
class ClockLog:
    """One GPU's telemetry on the trace's clock, sorted by time. NaN marks a value that was not measured."""

    time: Ints
    sm_mhz: Floats
    power_w: Floats
    power_limit_w: Floats
    temperature_c: Floats
    reasons: Floats  # NVML's bit mask
    max_sm_mhz: float | None = None
    source: str = "session"  # or the log's path
    utc_offset_s: int | None = None  # the zone that was assumed for a log whose timestamps have none


@dataclass(frozen=True)
class Notice:
    """Something wrong with the input."""

    code: str
    message: str


@bundle
class Trace:
    path: str
    format: str
    names: Sequence[str]
    threads: Sequence[str]  # "pid/tid"
    work: Work
    calls: Calls
    host: Host
    details: OpDetails
    waits: WaitRecords
    collectives: Sequence[Collective] = ()
    base_time_ns: int = 0
    rank: int | None = None
    world_size: int | None = None
    exported_from: str | None = None  # the format of the file that `graphprof export` wrote this one from
    host_name: str | None = None
    process_groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # ranks, by Collective.group
    gpus: Mapping[int, GpuProperties] = field(default_factory=dict)  # by device; may list unused ones too
    platform: str | None = None  # "cuda" or "rocm", where the file shows it
    cuda_version: int | None = None  # of the driver, else the runtime, as 1000 * major + 10 * minor
    record: SessionRecord | None = None  # where graphprof.session() wrote the file
    clocks: Mapping[int, ClockLog] = field(default_factory=dict)  # by device
    warnings: tuple[Notice, ...] = ()
    holes: tuple[tuple[int, int], ...] = ()  # stretches whose records are missing or wrong, so that they show no cause
    gpu_shift_ns: Mapping[int, int] = field(default_factory=dict)  # by device, what was added to the file's times
    early_start_ns: int = 0  # taken off kernels that started early, and waited for the kernel before them
    launch_dims: Mapping[int, LaunchDims] = field(default_factory=dict)  # by a kernel's `Work.size`
    memory: Allocations | None = None
    # By device, the ids of graph launches whose loops left every iteration. The analysis fills it in.
    whole_loops: Mapping[int, Ints] = field(default_factory=dict)

    @property
    def profiler(self) -> str:
        """The format that the program was recorded in, which decides the advice on recording it again."""
        return self.exported_from or self.format

    @property
    def is_nvidia(self) -> bool:
        """A trace of kernels alone has no calls to show its platform, but may still name its GPUs."""
        return self.platform == "cuda" or any(name.startswith(_NVIDIA_NAMES) for name in self.device_names.values())

    @property
    def is_chrome_json(self) -> bool:
        return self.format in ("kineto", "jax", "paddle")

    @property
    def device_names(self) -> dict[int, str]:
        return {device: gpu.name for device, gpu in self.gpus.items() if gpu.name}

"""What graphprof stores inside a trace file: the one contract between `capture` and `trace`.

Users keep these files, so a released field is never renamed or given another meaning. New fields need defaults.
"""

import re
from typing import Literal

import msgspec

from graphprof.common.allocator import AllocatorRecord
from graphprof.common.captured import CapturedGraphs

FORMAT_VERSION = 1
RECORD_KEY = "graphprof"  # top-level key of the trace file; its value is a SessionRecord

# How torch and graphprof name a trace, a snapshot or a watch's log: the worker, then digits that tell its cycles apart.
TRACE_NAME = re.compile(r"(.+?)(?:\.(\d+))?\.(?:pt\.trace\.json|memory\.pickle|watch\.json)(?:\.gz|\.zst)?")

# record_function labels
COOLDOWN_MARK = "graphprof::cooldown"  # spans a deliberate rest
PROBE_MARK = "graphprof::probe"  # spans the launch of one spin kernel of SessionRecord.probe_cycles cycles
GC_MARK = "graphprof::gc"  # spans one of Python's garbage collections
COMPILE_MARK = "graphprof::compile"  # spans one compilation or recompilation by torch.compile

# Clock samples are Chrome counter events ("ph": "C") of this category, on the trace's own clock. The name is a
# key of COUNTERS, `pid` is the CUDA device number, and `args` is {"value": number}.
COUNTER_CATEGORY = "graphprof_clock"
COUNTERS = {  # event name -> ClockLog column
    "SM clock (MHz)": "sm_mhz",
    "Power (W)": "power_w",
    "Power limit (W)": "power_limit_w",
    "Temperature (C)": "temperature_c",
    "Throttle reasons (NVML mask)": "reasons",
}

# Slices that graphprof inferred and wrote for a viewer have a category that starts with this. Readers skip them.
OVERLAY_CATEGORY = "graphprof_overlay"


class SwitchStatus(msgspec.Struct, frozen=True):
    """What became of one framework's graph replay."""

    name: str
    state: Literal["off", "absent", "no_graphs", "not_switchable"]
    detail: str = ""  # what was changed, or why nothing could be and what to do instead


class ReplaySite(msgspec.Struct, frozen=True):
    """A line that replayed a raw CUDA graph with no registered eager function."""

    file: str
    line: int
    count: int


class GpuRecord(msgspec.Struct, frozen=True):
    device: int  # CUDA device number
    uuid: str = ""
    max_sm_mhz: float | None = None


class CompileRecord(msgspec.Struct, frozen=True):
    """One compilation by torch.compile."""

    ns: int
    frame: int | None = None  # Dynamo's number for the function; None for a backward pass or autotuning
    number: int = 0  # how many compilations of that frame came before
    where: str = ""
    reason: str = ""  # the guard that failed, without the program's strings


class BreakRecord(msgspec.Struct, frozen=True):
    where: str
    reason: str
    frames: tuple[int, ...] = ()  # the frames that go on after the break


class CompileHistory(msgspec.Struct, frozen=True):
    compiles: tuple[CompileRecord, ...] = ()
    breaks: tuple[BreakRecord, ...] = ()
    unreadable: str = ""  # the error, where this torch keeps these in another way
    truncated: bool = False  # torch's list of compilations was full, so earlier ones may be gone


class SessionRecord(msgspec.Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    version: str = ""  # of graphprof
    graphs: bool = False  # True where replay was left on
    switches: tuple[SwitchStatus, ...] = ()
    unregistered_replays: tuple[ReplaySite, ...] = ()
    gpus: tuple[GpuRecord, ...] = ()
    probe_cycles: int | None = None
    own_profiler: bool = True  # False in the user's own trace, of which the session may have covered only a part
    gpu_buffer_filled: bool | None = None  # True where Kineto stopped collecting early; None where torch cannot tell
    # The median step of a scheduled session outside its cycles: no profiler ran, and the session left replay on.
    unprofiled_step_ns: int | None = None
    graph_skips: tuple[str, ...] = ()  # Inductor's reasons for not using a CUDA graph, each once
    captured_graphs: CapturedGraphs | None = None  # from attach(graphs=True)
    cut_at_bytes: int | None = None  # the memory that the recording held, where its budget ended it early
    compile_history: CompileHistory | None = None  # since the process began
    allocator: AllocatorRecord | None = None  # from memory=True

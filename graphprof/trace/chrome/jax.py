"""The trace.json.gz that jax.profiler writes, and what xprof converts an .xplane.pb to."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from graphprof.trace import roles
from graphprof.trace.apis import platform_of
from graphprof.trace.chrome.dialect import Dialect, LabelRow, Route, text
from graphprof.trace.chrome.events import NOT_SLICES, ArgsDecoder, Event, Label, integers, trailing_integer
from graphprof.trace.chrome.microseconds import times
from graphprof.trace.columns import Tables
from graphprof.trace.files.limits import Refusal
from graphprof.trace.model import HostKind, Ints, LaunchDims, Notice, WorkKind

_PLANE = re.compile(r"/(?:device|host):")
GPU_PLANE = re.compile(r"/device:GPU:(\d{1,6})")
_STREAM = re.compile(r"Stream #(\d{1,18})")
_GRAPH_SUFFIX = re.compile(r" \(CudaGraph:\d+\)$")
_LAUNCH = re.compile(r"grid:(\d{1,18}),(\d{1,18}),(\d{1,18}) block:(\d{1,18}),(\d{1,18}),(\d{1,18})")
_BYTES = re.compile(r"(?:size|num_bytes):(\d{1,18})")
_GPU_PIDS = range(1, 501)  # XLA numbers GPU n as process n + 1
_EVENT_CAPS = (1_000_000, 5_000_000)  # XLA's default, by version


class Args(msgspec.Struct, gc=False):
    correlation_id: int = 0
    cuda_graph_id: int = 0
    step_num: int | None = None  # on the range of a StepTraceAnnotation
    kernel_details: str | None = None
    memcpy_details: str | None = None
    memset_details: str | None = None
    Memset_details: str | None = None


class _Named(msgspec.Struct, gc=False):
    name: str = ""


_args = ArgsDecoder(Args)
_named = ArgsDecoder(_Named)


class JaxDialect(Dialect):
    format = "jax"
    splits = False  # its first events name its rows

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.processes: dict[Label, str] = {}
        self.threads: dict[tuple[Label, Label], str] = {}
        self._events = 0
        self._ran_on_tpu = False
        self.recognised = True

    @staticmethod
    def wrote(metadata: dict[str, bytes], first: Sequence[Event]) -> bool:
        planes = _named([event for event in first if event.name == "process_name"])
        return any(_PLANE.search(plane.name) for plane in planes) or (
            b"highres-ticks" in metadata.get("metadata", b"")
            and any(event.ph == "X" for event in first)
            and not any(event.cat for event in first)
        )

    def add(self, events: Sequence[Event]) -> None:
        labels = [event for event in events if event.ph == "M"]
        for event, args in zip(labels, _named(labels), strict=True):
            if event.name == "process_name":
                self.processes.setdefault(event.pid, args.name)
            elif event.name == "thread_name":
                self.threads.setdefault((event.pid, event.tid), args.name)
        self._events += sum(event.ph in ("X", "i") for event in events)
        self.add_slices(events)

    def add_slices(self, events: Sequence[Event]) -> None:
        """Events whose process and thread are named already."""
        super().add(events)

    def classify(self, ph: Label, cat: Label, name: Label, pid: Label, tid: Label) -> LabelRow:
        if ph in NOT_SLICES or cat is not None or name is None:
            return LabelRow()
        process = self.processes.get(pid) or (f"/device:GPU:{int(pid or 0) - 1}" if pid in _GPU_PIDS else "/host:")
        if gpu := GPU_PLANE.search(process):
            # The other rows of a GPU ("XLA Ops", "XLA Modules") repeat its streams.
            stream = _STREAM.match(self.threads.get((pid, tid), f"Stream #{trailing_integer(tid)}"))
            return (
                LabelRow(Route.WORK, 0, self.tables.names[text(name)], int(stream[1]), int(gpu[1]))
                if stream
                else LabelRow()
            )
        if "/host:" not in process:
            self._ran_on_tpu |= "/device:TPU" in process
            return LabelRow()
        if name == "$time sleep":
            return self.host_row(HostKind.PYTHON, "<built-in function sleep>", pid, tid)
        if text(name).startswith("$"):
            return self.host_row(HostKind.PYTHON, text(name)[1:], pid, tid)
        return self.host_row(HostKind.OP, text(name), pid, tid)._replace(route=Route.CALL)

    def times(self, events: Sequence[Event]) -> tuple[Ints, Ints]:
        return times(events, floor=True)  # XLA counts picoseconds

    def add_work(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        args = _args(events)
        kind = np.array([_kind(arg) for arg in args])
        columns = rows | {
            "kind": kind,
            "correlation": integers([arg.correlation_id for arg in args]),
            "graph": integers([arg.cuda_graph_id for arg in args]),
            "size": integers([self._size(_details(arg)) for arg in args]),
            "pinning": integers([_pinning(arg.memcpy_details) for arg in args]),
        }
        start, length = self.times(events)
        work = kind >= 0
        self.tables.work.add(start[work], length[work], **{name: column[work] for name, column in columns.items()})

    def _size(self, details: str) -> int:
        size = _dims_or_bytes(details)
        return size if isinstance(size, int) else self.tables.launch_sizes[size]

    def add_calls(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        """Only `args` tells a call into the driver, which has a correlation id, from XLA's own ranges."""
        args, name = _args(events), rows["name"].copy()
        for row, arg in enumerate(args):
            if arg.step_num is not None:
                name[row] = self.tables.names[f"ProfilerStep#{arg.step_num}"]
        correlation = integers([arg.correlation_id for arg in args])
        calls, ranges = np.flatnonzero(correlation), np.flatnonzero(correlation == 0)
        own_ranges = self.times([events[row] for row in ranges.tolist()])
        self.tables.host.add(*own_ranges, kind=HostKind.OP, name=name[ranges], thread=rows["thread"][ranges])
        events = [events[row] for row in calls.tolist()]
        apis = [_api(text(event.name)) for event in events]
        names = [self.call_name(api) for api in apis]
        if "rocm" in map(platform_of, set(apis)):  # a launch that is named after its kernel only seems CUDA's
            self.platform = "rocm"
        self.tables.calls.add(
            *self.times(events), name=names, thread=rows["thread"][calls], correlation=correlation[calls]
        )

    def describe(self, metadata: dict[str, bytes], notices: list[Notice]) -> dict[str, Any]:
        if self._ran_on_tpu:
            raise Refusal("it is a profile of TPUs, whose events graphprof cannot read. Open it in xprof")
        if self._events in _EVENT_CAPS:
            message = (
                f"The file holds exactly {self._events:,} events, XLA's cap, so later ones were likely dropped."
                " Record fewer steps, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS."
            )
            notices.append(Notice("buffer_full", message))
        return {"platform": self.platform}


def _kind(args: Args) -> int:
    if args.kernel_details is not None:
        return WorkKind.KERNEL
    if args.memcpy_details is not None:
        return WorkKind.COPY
    if args.memset_details is not None or args.Memset_details is not None:
        return WorkKind.MEMSET
    return WorkKind.GRAPH if args.cuda_graph_id else -1


@functools.lru_cache(maxsize=4096)
def _pinning(memcpy_details: str | None) -> int:
    return roles.of_name(memcpy_details or "", roles.PINNINGS)


def _details(args: Args) -> str:
    return args.kernel_details or args.memcpy_details or args.memset_details or args.Memset_details or ""


@functools.lru_cache(maxsize=4096)
def _dims_or_bytes(details: str) -> LaunchDims | int:
    if launch := _LAUNCH.search(details):
        numbers = tuple(map(int, launch.groups()))
        return numbers[:3], numbers[3:]
    size = _BYTES.search(details)
    return int(size[1]) if size else 0


@functools.lru_cache(maxsize=4096)
def _api(name: str) -> str:
    """XLA may name a launch after what it launches."""
    name = _GRAPH_SUFFIX.sub("", name)
    if platform_of(name):
        return name
    if name.startswith(("Memcpy", "Memset")):
        return f"cu{name[:6]}Async"
    return "cuMemAlloc" if name == "MemoryAlloc" else "cuMemFree" if name == "MemoryFree" else "cuLaunchKernel"

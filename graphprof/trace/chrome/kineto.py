"""torch.profiler's traces, from 2021 on."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from graphprof.common.record import COUNTER_CATEGORY, OVERLAY_CATEGORY, RECORD_KEY
from graphprof.common.units import count
from graphprof.trace import roles
from graphprof.trace.buffer import BUFFER_FULL
from graphprof.trace.chrome import ascend, kineto_args, memory_events, session
from graphprof.trace.chrome.dialect import Columns, Dialect, LabelRow, Route, text
from graphprof.trace.chrome.events import NOT_SLICES, Decode, Event, Label, trailing_integer
from graphprof.trace.chrome.kineto_args import ABSENT, ArgsReader
from graphprof.trace.chrome.memo import RowMemo
from graphprof.trace.chrome.metadata import SOURCE_FORMAT_KEY, gpus, lookup
from graphprof.trace.chrome.microseconds import EXACT_US, nanoseconds
from graphprof.trace.chrome.quick import Layout, QuickDecoder
from graphprof.trace.columns import Tables
from graphprof.trace.files.limits import Refusal
from graphprof.trace.model import HostKind, Ints, Notice, WaitKind, WorkKind

_WORK = {
    "kernel": WorkKind.KERNEL,
    "gpu_memcpy": WorkKind.COPY,
    "memcpy": WorkKind.COPY,
    "gpu_memset": WorkKind.MEMSET,
    "memset": WorkKind.MEMSET,
    "mtia_ccp_events": WorkKind.KERNEL,
    # These two and "os_runtime" come from `graphprof export` of a trace that was not JSON.
    "gpu_graph": WorkKind.GRAPH,
    "blit_kernel": WorkKind.KERNEL,
}
_CALLS = re.compile(r"runtime|(?!os_)\w+_(runtime|driver)")  # cuda, xpu, mtia, privateuse1
# These are drawn on a device's rows, but are not work.
_NOT_WORK = ("gpu_user_annotation", "cuda_sync", "cuda_event", "cuda_profiler_range", "mtia_insight", OVERLAY_CATEGORY)
_MTIA_SIGNALS = ("event_record", "event_wait")
_HOST = {
    "cpu_op": HostKind.OP,
    "operator": HostKind.OP,
    "user_annotation": HostKind.ANNOTATION,
    "python_function": HostKind.PYTHON,
    "overhead": HostKind.OVERHEAD,
    "os_runtime": HostKind.OS,
}
_WAITS = {
    "Stream Wait Event": WaitKind.STREAM_FOR_EVENT,
    "Event Sync": WaitKind.HOST_FOR_EVENT,
    "Stream Sync": WaitKind.HOST_FOR_STREAM,
    "Context Sync": WaitKind.HOST_FOR_DEVICE,
}
# Only these ops keep their values and strides. Those of others, such as a slice's bounds, seldom repeat.
_NEEDS_VALUES = re.compile(r"conv(?!ert)|attention|pool\dd|upsample", re.IGNORECASE)
_WINDOW = "trace"  # the category of the one event that spans the recording
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")  # differs for each object that a built-in method is called on
_LOGGED_FULL = re.compile(rb"Exceeded max GPU buffer count|stopped early\? = 1")
_MIN_UNREAD = 5  # fewer are more likely damage, or someone's marks
_MAX_QUICK_CATEGORIES = 40


class _ProcessGroup(msgspec.Struct):
    pg_name: int | str = ""
    ranks: tuple[int, ...] = ()


class _Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class _ProcessGroups(msgspec.Struct):
    pg_config: tuple[_ProcessGroup, ...] = ()


class KinetoDialect(Dialect):
    format = "kineto"

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self._counters = session.Counters()
        self._args = ArgsReader(tables)
        # Of the categories seen so far. With only one, msgspec would take an event with no category for it.
        self._layouts = {category: _layout(category) for category in ("kernel", "ac2g")}
        self._quick: QuickDecoder | None = None  # None where it must be made again
        self._quick_rows = RowMemo(self._classify_quick, len(LabelRow._fields))
        self._large_times = False
        self._rescued = 0
        self._unread: Counter[tuple[str, str]] = Counter()  # slices of no known kind, by category and pid
        self._needs_values: set[int] = set()  # names of ops

    @staticmethod
    def wrote(metadata: dict[str, bytes], first: Sequence[Event]) -> bool:
        return True  # every key is optional, and a long run of metadata events may come first

    def classify(self, ph: Label, cat: Label, name: Label, pid: Label, tid: Label) -> LabelRow:
        category = str(cat).lower()
        if isinstance(cat, str) and cat not in self._layouts and len(self._layouts) < _MAX_QUICK_CATEGORIES:
            self._layouts[cat], self._quick = _layout(category), None
        if category == COUNTER_CATEGORY:
            return LabelRow(Route.OTHER if ph == "C" else Route.SKIP)
        if category == memory_events.CATEGORY:
            if name not in memory_events.KINDS:
                return LabelRow()
            return LabelRow(Route.MEMORY, memory_events.KINDS[str(name)], lane=self.tables.threads[f"{pid}/{tid}"])
        if ph in NOT_SLICES or (category == "mtia_ccp_events" and name in _MTIA_SIGNALS):
            return LabelRow()
        if category in _WORK:
            is_kernel = _WORK[category] == WorkKind.KERNEL and category != "blit_kernel"
            return self.work_row(
                roles.of_name(text(name), roles.NOT_KERNELS) if is_kernel else _WORK[category], text(name), pid, tid
            )
        if _CALLS.fullmatch(category):
            return self.call_row(text(name), pid, tid)
        if category in _HOST:
            kind = _HOST[category]
            plain = _ADDRESS.sub("", text(name)) if kind == HostKind.PYTHON else text(name)
            if kind == HostKind.OP and _NEEDS_VALUES.search(plain):
                self._needs_values.add(self.tables.names[plain])
            return self.host_row(kind, plain, pid, tid)
        if category == "cuda_sync" and name in _WAITS:
            return LabelRow(Route.WAIT, _WAITS[str(name)], device=trailing_integer(pid))
        return LabelRow(Route.SKIP if category.startswith(_NOT_WORK) else Route.OTHER)

    def _classify_quick(self, kind: Any, name: Label, pid: Label, tid: Label) -> LabelRow:
        return self.classify("C" if kind.cat == COUNTER_CATEGORY else "X", kind.cat, name, pid, tid)

    def quick_decoder(self) -> Decode | None:
        self._quick = self._quick or QuickDecoder(self._layouts, self._large_times)
        return self._quick.decode

    def add(self, events: Sequence[Event]) -> None:
        if not events:
            return
        if isinstance(events[0], Event):
            ends = [event.ts for event in (events[0], events[len(events) // 2], events[-1])]
            if not self._large_times and nanoseconds(ends)[0].max() >= 1000 * EXACT_US:
                self._large_times, self._quick = True, None
            super().add(events)
            return
        assert self._quick, "it decoded these events"
        rows = self._quick_rows
        for group in filter(None, self._quick.grouped(events)):
            self.add_classified(group, rows.columns([rows[type(e), e.name, e.pid, e.tid] for e in group]))

    def add_work(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        self.tables.work.add(*self.times(events), **(rows | self._args.work(events, rows)))

    def add_calls(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        self.tables.calls.add(*self.times(events), **rows, **self._args.calls(events))

    def details(self, events: Sequence[Event], rows: dict[str, Ints]) -> Columns:
        return self._args.host(events, rows, self._needs_values)

    def add_waits(self, events: Sequence[Event], rows: dict[str, Ints]) -> None:
        self.tables.waits.add(*self.times(events), **rows, **self._args.waits(events))

    def add_other(self, events: Sequence[Event]) -> None:
        counters = [event for event in events if event.cat == COUNTER_CATEGORY]
        windows = [event for event in events if _is_window(event)]
        self.recognised |= bool(counters or windows)
        self._counters.add(counters)
        self.tables.window_ns = int(self.times(windows)[1].max(initial=self.tables.window_ns))
        self._rescue([event for event in events if event.cat not in (None, COUNTER_CATEGORY) and not _is_window(event)])
        tasks, uncategorised = ascend.sort_out([event for event in events if event.cat is None])
        self.add(tasks)
        self._rescue(uncategorised)

    def _rescue(self, events: Sequence[Event]) -> None:
        """GPU work whose category was damaged still has args that nothing else has."""
        work = []
        for event, args in zip(events, kineto_args.work_args(events), strict=True):
            if (
                not _is_sound(event.cat)
                and args.device != ABSENT
                and args.stream != ABSENT
                and (args.grid or args.bytes)
            ):
                event.cat = "kernel" if args.grid else "memset" if "Memset" in text(event.name) else "memcpy"
                work.append(event)
            elif event.name is not None:
                self._unread[str(event.cat or ""), "" if args.device != ABSENT else str(event.pid)] += 1
        self._rescued += len(work)
        self.add(work)

    def _check_unread(self, notices: list[Notice]) -> None:
        """Slices that name a device, or lie outside the host's processes, may be an unknown accelerator's work."""
        host_pids = {thread.rpartition("/")[0] for thread in self.tables.threads}
        no_work = not self.tables.work_pids
        suspects: Counter[str] = Counter()
        for (category, pid), events in self._unread.items():
            if not pid or (no_work and pid not in host_pids):
                suspects[category] += events
        if not self.recognised or suspects.total() < _MIN_UNREAD:
            return
        category = suspects.most_common(1)[0][0]
        which = f'of the unknown category "{category[:60]}"' if category else "with no category"
        what = f"{count(suspects.total(), 'event')} {which} that look like an accelerator's work"
        if no_work:
            raise Refusal(f"it has {what}, which graphprof cannot read, and no other. Open it in Perfetto")
        notices.append(
            Notice("unread_events", f"Left out {what}, so some idle time may be theirs. Perfetto shows them.")
        )

    def __getstate__(self) -> dict[str, Any]:
        """The second process sends its dialect back, and a decoder cannot be pickled."""
        return vars(self) | {"_quick": None}

    def absorb(self, later: Dialect) -> None:
        assert isinstance(later, KinetoDialect)
        super().absorb(later)
        self._counters.absorb(later._counters)
        self._rescued += later._rescued
        self._unread += later._unread

    def describe(self, metadata: dict[str, bytes], notices: list[Notice]) -> dict[str, Any]:
        self.recognised |= RECORD_KEY in metadata
        self._check_unread(notices)
        if any(_LOGGED_FULL.search(metadata.get(key, b"")) for key in ("INFO", "WARNING", "ERROR")):
            notices.append(BUFFER_FULL)
        if self._rescued:
            message = (
                f"Told {count(self._rescued, 'GPU event')} by their args, as their category was damaged or missing."
            )
            notices.append(Notice("repaired_categories", message))
        record = session.record(metadata, notices)
        distributed = lookup(metadata, "distributedInfo", _Distributed) or _Distributed()
        groups = (lookup(metadata, "distributedInfo", _ProcessGroups) or _ProcessGroups()).pg_config
        cuda_version = lookup(metadata, "cuda_driver_version", int) or lookup(metadata, "cuda_runtime_version", int)
        hip = any(key.startswith(("hip_", "roctracer_", "rocprofiler")) for key in metadata)
        return {
            "base_time_ns": _base_time(lookup(metadata, "baseTimeNanoseconds", int)),
            "rank": distributed.rank,
            "world_size": distributed.world_size,
            "exported_from": lookup(metadata, SOURCE_FORMAT_KEY, str),
            "host_name": lookup(metadata, "host_name", str) or None,
            "process_groups": {str(group.pg_name): group.ranks for group in groups if group.ranks},
            "gpus": gpus(metadata),
            "platform": self.platform or ("rocm" if hip else "cuda" if cuda_version else None),
            "cuda_version": cuda_version or None,
            "record": record,
            "clocks": self._counters.logs(record),
        }


def _layout(category: str) -> Layout:
    """A slice of any other category fails the quick decoder, as only its own args can tell what it is."""
    if category in _WORK:
        return Layout(("X",), Route.WORK, kineto_args.WorkArgs)
    if _CALLS.fullmatch(category):
        return Layout(("X",), Route.CALL, kineto_args.CallArgs)
    if category in _HOST:
        return Layout(("X",), Route.HOST, None if _HOST[category] == HostKind.PYTHON else kineto_args.OpArgs)
    if category == "cuda_sync":
        return Layout(("X",), Route.WAIT, kineto_args.WaitArgs)
    if category == COUNTER_CATEGORY:
        return Layout(("C",), Route.OTHER, session.CounterArgs)
    if category == memory_events.CATEGORY:
        return Layout(("i", "I"), Route.MEMORY, memory_events.MemoryArgs)
    return Layout((*sorted(NOT_SLICES), *["X"] * category.startswith(_NOT_WORK)))


def _is_window(event: Event) -> bool:
    return str(event.cat).lower() == _WINDOW


def _base_time(ns: int | None) -> int:
    return ns if ns and 0 < ns < 1 << 62 else 0


def _is_sound(cat: Label) -> bool:
    return isinstance(cat, str) and cat.isascii() and cat.isidentifier()

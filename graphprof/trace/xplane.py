"""The `*.xplane.pb` that JAX and TensorFlow write. Its events are those of JAX's JSON, and are sorted as those are."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, message, message_factory

from graphprof.trace.chrome.events import Event, integers
from graphprof.trace.chrome.jax import GPU_PLANE, Args, JaxDialect
from graphprof.trace.columns import Tables
from graphprof.trace.corrections.checked import checked
from graphprof.trace.files import limits
from graphprof.trace.files.source import Progress, Source
from graphprof.trace.model import GpuProperties, Ints, Notice, Trace
from graphprof.trace.pieces import pieces

# The fields that are read, with their numbers in XLA's xplane.proto. "*" marks a repeated one. Text is declared as
# bytes, so that invalid UTF-8 does not cost the file. So are events, which then take memory only a piece at a time.
_MESSAGES = {
    "Space": {"planes": (1, "*Plane"), "errors": (2, "*bytes"), "warnings": (3, "*bytes")},
    "Plane": {
        "name": (2, "bytes"),
        "lines": (3, "*Line"),
        "event_kinds": (4, "*Entry"),
        "stat_kinds": (5, "*Entry"),
        "stats": (6, "*Stat"),
    },
    "Entry": {"key": (1, "int64"), "value": (2, "Kind")},
    "Kind": {"name": (2, "bytes"), "display_name": (4, "bytes"), "stats": (5, "*Stat")},
    "Line": {"id": (1, "int64"), "name": (2, "bytes"), "start_ns": (3, "int64"), "events": (4, "*bytes")},
    "Event": {"kind": (1, "int64"), "offset_ps": (2, "int64"), "length_ps": (3, "int64"), "stats": (4, "*Stat")},
    "Stat": {
        "kind": (1, "int64"),
        "unsigned": (3, "uint64"),
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "text_id": (7, "uint64"),  # of a kind of stat, whose name is the text
    },
}
_LOSS = re.compile("drop", re.IGNORECASE)


class _Planes(JaxDialect):
    def times(self, events: Sequence[Any]) -> tuple[Ints, Ints]:
        """The events' starts and lengths, which are whole ns already."""
        return integers([event.ts for event in events]), integers([event.dur for event in events])


class _Plane:
    """The host or one device. Its events and stats give their names as numbers into its own tables."""

    def __init__(self, plane: Any) -> None:
        self.name, self.lines = _text(plane.name), plane.lines
        self._stat_names = {entry.key: _text(entry.value.name) for entry in plane.stat_kinds}
        self._args = {key: name for key, name in self._stat_names.items() if name in Args.__struct_fields__}
        self._kinds = {
            entry.key: (
                _text(entry.value.display_name or entry.value.name),
                self._values(entry.value.stats, self._args),
            )
            for entry in plane.event_kinds
        }
        self.stats = self._values(plane.stats, self._stat_names)

    def events(self, line: Any, piece: slice, pid: int) -> list[Event]:
        found, start_ns, tid = [], line.start_ns, line.id
        for event in map(_message("Event").FromString, line.events[piece]):
            name, shared = self._kinds.get(event.kind, ("unknown", {}))
            values = shared | self._values(event.stats, self._args)
            if values or event.length_ps:  # the rest are moments, such as an allocation
                ts: Any = start_ns + event.offset_ps // 1000
                args: Any = msgspec.convert(values, Args, strict=False)
                found.append(Event("X", None, name, pid, tid, ts, event.length_ps // 1000, args))
        return found

    def _values(self, stats: Any, names: dict[int, str]) -> dict[str, Any]:
        return {names[stat.kind]: self._value(stat) for stat in stats if stat.kind in names}

    def _value(self, stat: Any) -> str | int:
        if stat.HasField("text_id"):
            return self._stat_names.get(stat.text_id, "")
        return _text(stat.text) if stat.HasField("text") else stat.unsigned or stat.signed


def read(path: str, source: Source, progress: Progress | None) -> Trace:
    dialect, gpus, started = _Planes(Tables()), {}, 0
    try:
        space = _message("Space").FromString(bytes(source.whole(source, "record fewer steps")))
        for pid, plane in enumerate(map(_Plane, space.planes)):
            _add(plane, pid, dialect)
            started = plane.stats.get("profile_start_time", started)
            if plane.stats.get("device_vendor") == "AMD":
                dialect.platform = "rocm"
            if gpu := GPU_PLANE.search(plane.name):
                gpus[int(gpu[1])] = _gpu(plane.stats)
    except (message.DecodeError, msgspec.ValidationError) as error:
        raise limits.damaged("an XLA profile", error) from None
    losses = [text[:200] for text in map(_text, [*space.errors, *space.warnings]) if _LOSS.search(text)]
    notices = [Notice("dropped_events", f"XLA's profiler reported lost records: {text}") for text in losses[:1]]
    described = dialect.describe({}, notices)
    fields, left_out = dialect.tables.finish()
    if not any(len(fields[table]) for table in ("work", "calls", "host")):
        raise limits.Refusal("it is an XLA profile with no events in it")
    base = started if isinstance(started, int) and 0 < started < 1 << 62 else 0
    return checked(
        Trace(path, "xplane", **fields, **described, base_time_ns=base, gpus=gpus, warnings=(*notices, *left_out))
    )


def _add(plane: _Plane, pid: int, dialect: _Planes) -> None:
    dialect.processes[pid] = plane.name or "unknown"
    for line in plane.lines:
        dialect.threads[pid, line.id] = _text(line.name)
        for piece in pieces(len(line.events)):
            if events := plane.events(line, piece, pid):
                dialect.add_slices(events)


def _gpu(stats: dict[str, Any]) -> GpuProperties:
    khz = stats.get("clock_rate")
    keys = ("gpu_device_name", "core_count", "compute_cap_major", "compute_cap_minor", "memory_size")
    name, sms, major, minor, memory = map(stats.get, keys)
    return GpuProperties.checked(name, sms, major, minor, memory, 1000 * khz if isinstance(khz, int) else None)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


@functools.cache
def _message(name: str) -> Any:
    return _classes()[f"graphprof.xplane.{name}"]


@functools.cache
def _classes() -> dict[str, Any]:
    """Made here and not by protoc, whose output runs only on some releases of the library."""
    file = descriptor_pb2.FileDescriptorProto(name="graphprof/xplane.proto", package="graphprof.xplane")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for key, (number, spelled) in fields.items():
            kind, label = spelled.lstrip("*"), "LABEL_REPEATED" if spelled.startswith("*") else "LABEL_OPTIONAL"
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            )
            described.field.add(name=key, number=number, label=label, **typed)
    return message_factory.GetMessages([file])

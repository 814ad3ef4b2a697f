"""Reads a Chrome trace in whichever dialect it is."""

from dataclasses import replace

from graphprof.trace.allocations import with_record
from graphprof.trace.chrome.dialects import dialect_of
from graphprof.trace.chrome.metadata import WARNINGS_KEY, lookup
from graphprof.trace.chrome.parsing.stream import EventStream
from graphprof.trace.corrections.checked import checked
from graphprof.trace.corrections.merged import separated
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Source
from graphprof.trace.model import Notice, Trace

_SECOND_CORE_BYTES = 80 << 20  # less is read before a second process could make up for starting


def read(path: str, source: Source, second_core: bool) -> Trace:
    stream = EventStream(source)
    dialect, first = dialect_of(stream)
    tables = dialect.tables
    dialect.add(first)
    if second_core and dialect.splits and source.likely_bytes >= _SECOND_CORE_BYTES:
        from graphprof.trace.chrome.second_core import read_rest

        read_rest(path, source, stream, dialect)
    dialect.take(stream)
    notices = stream.damage.notices()
    described = dialect.describe(stream.metadata, notices)
    if not dialect.recognised:
        raise Refusal(_why_empty({notice.code for notice in notices}, any(event.ph for event in first)))
    fields, left_out = tables.finish()
    trace = Trace(
        path, dialect.format, **fields, **described, warnings=(*notices, *left_out), holes=stream.damage.holes()
    )
    trace = checked(separated(with_record(trace), tables.work_pid, list(tables.work_pids)))
    codes = {notice.code for notice in trace.warnings}
    inherited: list[Notice] = lookup(stream.metadata, WARNINGS_KEY, list[Notice]) or []
    return replace(trace, warnings=(*trace.warnings, *(notice for notice in inherited if notice.code not in codes)))


def _why_empty(codes: set[str], has_events: bool) -> str:
    if "truncated" in codes:
        return "it is cut off before its first usable event; let the profiler finish writing, or copy the file again"
    if "dropped_events" in codes:
        return "it holds no readable event"
    if has_events:
        return "it is a Chrome trace, but none of its events come from torch.profiler, JAX or Paddle"
    return "it holds no trace events"

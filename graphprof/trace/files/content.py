"""Tells a trace from a saved report and from other files, by content."""

import os
import re
from enum import Enum, auto

from graphprof.common import watch_log
from graphprof.common.errors import InputError
from graphprof.trace.files.formats import SNIFF_BYTES, format_of
from graphprof.trace.files.source import Source, StrPath, opened, unpacked_name

JSON_START = re.compile(rb'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[{\[\]]|\Z))')
EXPORT_KEY = "graphprof_export"  # the first key of a Chrome trace that `graphprof export` wrote

_REPORT_KEY = re.compile(rb'"(?:schema_version|traces)"\s*:')
_EXPORT_START = re.compile(rb'\s*\{\s*"%b"\s*:' % EXPORT_KEY.encode())
_WATCH_KEY = re.compile(rb'"%b"\s*:' % watch_log.VERSION_KEY.encode())
_TRACE_KEY = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties|baseTimeNanoseconds|ph)"\s*:')
# How a file's name ends, and how the name ends of a fuller file that the same run may have left beside it.
_TWINS = {".trace.json": ".xplane.pb", "_results.json": "_results.db", ".nsys-rep": ".sqlite"}
_NAMES_OF_TRACES = (".trace.json", ".xplane.pb", ".nsys-rep", watch_log.SUFFIX)


class Content(Enum):
    TRACE = auto()
    EXPORT = auto()  # a trace too, but one that graphprof can write again
    SAVED_REPORT = auto()
    WATCH_LOG = auto()
    OTHER_JSON = auto()
    OTHER = auto()


def content_of(source: Source) -> Content:
    """The source can still be read afterwards."""
    if format_of(source):
        return Content.TRACE
    head = source.text_head
    if not JSON_START.match(head):
        return Content.OTHER
    if _EXPORT_START.match(head):
        return Content.EXPORT
    start = head if _TRACE_KEY.search(head) else source.peek_text(SNIFF_BYTES)
    if _TRACE_KEY.search(start):
        return Content.TRACE
    if _WATCH_KEY.search(start):
        return Content.WATCH_LOG
    return Content.SAVED_REPORT if _REPORT_KEY.search(start) else Content.OTHER_JSON


def content_at(path: StrPath) -> Content:
    """OTHER for what cannot be opened, and for a pipe, which looking into would use up."""
    if not os.path.isfile(path):
        return Content.OTHER
    try:
        with opened(path) as source:
            return content_of(source)
    except InputError:
        return Content.OTHER


def looks_like_trace(path: StrPath) -> bool:
    """Whether a file found in a folder is a trace, or was meant to be one and should be named if it is not."""
    name = unpacked_name(path)
    if not os.path.isfile(path) or name.startswith("."):
        return False
    if name == "perfetto_trace.json":  # JAX's copy of the trace beside it
        others = map(unpacked_name, os.listdir(os.path.dirname(path) or "."))
        return not any(other.endswith((".trace.json", ".xplane.pb")) for other in others)
    if _has_twin(os.fspath(path)):
        return False
    if name.endswith(_NAMES_OF_TRACES):
        return True
    content = content_at(path)
    return content in (Content.TRACE, Content.EXPORT, Content.WATCH_LOG) or (
        content == Content.OTHER and name.endswith((".json", ".sqlite"))
    )


def _has_twin(path: str) -> bool:
    plain = path.removesuffix(".gz").removesuffix(".zst")
    twins = (plain.removesuffix(own) + other for own, other in _TWINS.items() if plain.endswith(own))
    return any(content_at(twin + packed) == Content.TRACE for twin in twins for packed in ("", ".gz", ".zst"))

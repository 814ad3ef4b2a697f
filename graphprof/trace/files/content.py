"""Tells a trace from a saved report and from other files, by content."""

import os
import re
from enum import Enum, auto

from graphprof.common.errors import InputError
from graphprof.trace.files.source import Source, StrPath, opened, unpacked_name

SQLITE_MAGIC = b"SQLite format 3\0"
JSON_START = re.compile(rb'\s*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[{\[\]]|\Z))')
EXPORT_KEY = "graphprof_export"  # the first key of a Chrome trace that `graphprof export` wrote

_REPORT_KEY = re.compile(rb'"(?:schema_version|traces)"\s*:')
_EXPORT_START = re.compile(rb'\s*\{\s*"%b"\s*:' % EXPORT_KEY.encode())
_TRACE_KEY = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties|baseTimeNanoseconds|ph)"\s*:')
_SNIFF_BYTES = 1 << 18  # a user's own metadata may come before any key that tells


class Content(Enum):
    TRACE = auto()
    EXPORT = auto()  # a trace too, but one that graphprof can write again
    SAVED_REPORT = auto()
    OTHER_JSON = auto()
    OTHER = auto()


def content_of(source: Source) -> Content:
    """The source can still be read afterwards."""
    if source.head.startswith(SQLITE_MAGIC):
        return Content.TRACE if b"StringIds" in source.peek_text(_SNIFF_BYTES) else Content.OTHER
    head = source.text_head
    if not JSON_START.match(head):
        return Content.OTHER
    if _EXPORT_START.match(head):
        return Content.EXPORT
    start = head if _TRACE_KEY.search(head) else source.peek_text(_SNIFF_BYTES)
    if _TRACE_KEY.search(start):
        return Content.TRACE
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
        return not any(
            unpacked_name(other).endswith(".trace.json") for other in os.listdir(os.path.dirname(path) or ".")
        )
    if name.endswith(".nsys-rep"):
        return not os.path.exists(os.path.splitext(path)[0] + ".sqlite")
    if name.endswith(".trace.json"):
        return True
    content = content_at(path)
    return content in (Content.TRACE, Content.EXPORT) or (
        content == Content.OTHER and name.endswith((".json", ".sqlite"))
    )

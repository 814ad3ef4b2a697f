"""The formats of trace, each with the bytes that tell it and the module that reads it."""

import re
from typing import NamedTuple

from graphprof.trace.files.source import Source

SQLITE_MAGIC = b"SQLite format 3\0"
PICKLE_START = rb"\x80[\x02-\x05]"
SNIFF_BYTES = 1 << 18  # a database's list of tables, or a user's own metadata, may come before anything that tells


class Format(NamedTuple):
    reader: str  # a module of graphprof.trace with `read(path, source, progress)`, imported only when it is needed
    start: bytes  # a pattern for the start of the file
    holds: bytes = b""  # what its first SNIFF_BYTES must hold too


NSYS = Format("nsys", SQLITE_MAGIC, b"StringIds")
SNAPSHOT = Format("snapshot", PICKLE_START + rb".{1,24}(?:segments|device_traces|allocator_settings)")
# Chrome JSON is what is left, since its keys may come in any order or be damaged.
_FORMATS = (
    NSYS,
    SNAPSHOT,
    Format("rocprof.rocpd", SQLITE_MAGIC, b"rocpd_info_"),
    Format("rocprof.results", rb'\s*\{\s*"rocprofiler-sdk-tool"'),
    # The first plane's tag and length, any id, and the tag and length of its name.
    Format("xplane", rb"\x0a.{1,16}\x12.(?:/host:|/device:|Task Environment)"),
)


def format_of(source: Source) -> Format | None:
    """The source can still be read afterwards."""
    heads = (source.head, source.text_head)
    for each in _FORMATS:
        starts_so = any(re.match(each.start, head, re.DOTALL) for head in heads)
        if starts_so and (not each.holds or each.holds in source.peek_text(SNIFF_BYTES)):
            return each
    return None

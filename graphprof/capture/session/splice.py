"""Copies a Kineto trace into a new file, adding graphprof's record and clock counters on the way.

The trace is never parsed: it may be gigabytes long, and torch sometimes writes invalid JSON.
"""

import contextlib
import gzip
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
from isal.igzip import IGzipFile

from graphprof.capture.session.sampler import ClockSample
from graphprof.common.errors import GraphprofError
from graphprof.common.files import staged
from graphprof.common.record import COUNTER_CATEGORY, COUNTERS, RECORD_KEY, SessionRecord
from graphprof.common.zstd import zstd

CHUNK_BYTES = 1 << 20
# Torch 2.4 to 2.6 write the base time after the events, where only a few short keys follow them.
TAIL_BYTES = 1 << 16

_OPENING = b'{\n  "%s": ' % RECORD_KEY.encode()
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[')
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d+)')
_NO_EVENTS = re.compile(rb"\s*\]")


def _gzipped(file: IO[bytes]) -> Any:
    # The fastest level, since the job waits. The header holds no name, or `gunzip -N` would use the temporary one.
    return IGzipFile("", "wb", compresslevel=1, fileobj=file)


# By a file's first bytes: how to read it, and how to write one like it.
_CODECS: dict[bytes, tuple[Callable[..., Any], Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": (gzip.open, _gzipped),
    b"\x28\xb5\x2f\xfd": (zstd.open, lambda file: zstd.open(file, "wb")),
}


def splice_in_place(path: str | os.PathLike[str], record: SessionRecord, samples: Iterable[ClockSample]) -> None:
    """Add to a file that torch has exported. It keeps its compression, and stays untouched if this fails."""
    # Kineto only logs a failed write, and a pipe cannot be read back.
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        head = file.read(len(_OPENING))
    if head == _OPENING:  # a copy of an earlier export
        return
    unpack, pack = next((codec for magic, codec in _CODECS.items() if head.startswith(magic)), (None, None))
    with contextlib.ExitStack() as files:
        draft = files.enter_context(staged(path))
        source: IO[bytes] = files.enter_context(open(path, "rb"))
        if unpack:
            source = files.enter_context(tempfile.TemporaryFile(dir=draft.parent))
            with unpack(path) as unpacked:
                shutil.copyfileobj(unpacked, source)
        splice(source, draft, record, samples, pack=pack or contextlib.nullcontext)


def splice(
    source: IO[bytes],
    target: Path,
    record: SessionRecord,
    samples: Iterable[ClockSample],
    *,
    pack: Callable[[IO[bytes]], Any] = _gzipped,
) -> None:
    source.seek(0)
    with mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as trace:
        opening, events = trace.find(b"{") + 1, _events_start(trace)
        header, empty = trace[opening:events], _NO_EVENTS.match(trace[events : events + TAIL_BYTES])
        base_ns = _base_time(header, trace[max(events, len(trace) - TAIL_BYTES) :])
    with open(target, "wb") as file, pack(file) as output:
        output.write(b"%s%s,%s" % (_OPENING, msgspec.json.encode(record), header))
        counters = b",".join(_counters(samples, base_ns))
        output.write(counters + b"," if counters and not empty else counters)
        # Read, not mapped, so that the job's resident memory does not grow by the size of the trace.
        source.seek(events)
        while chunk := source.read(CHUNK_BYTES):
            output.write(chunk)


def _events_start(trace: mmap.mmap) -> int:
    """The offset just inside the top-level list of events. The user's metadata comes first and may hold that key."""
    depth, position = 0, 0
    for found in _EVENTS.finditer(trace):
        between = re.sub(rb'"(?:[^"\\]|\\.)*"', b"", trace[position : found.start()])
        depth, position = depth + between.count(b"{") - between.count(b"}"), found.start()
        if depth == 1:
            return found.end()
    if position:  # metadata that is not valid JSON upset the count
        return trace.find(b"[", position) + 1
    raise GraphprofError("torch exported something that is not a Chrome trace")


def _base_time(header: bytes, tail: bytes) -> int:
    """Kineto writes the base time after all metadata, or after the events, so the last one found is its own."""
    found = _BASE_TIME.findall(tail) or _BASE_TIME.findall(header)
    return int(found[-1]) if found else 0


def _counters(samples: Iterable[ClockSample], base_ns: int) -> Iterator[bytes]:
    for sample in samples:
        microseconds, nanoseconds = divmod(max(sample.unix_ns - base_ns, 0), 1000)
        for name, column in COUNTERS.items():
            if column in sample.values:
                yield (
                    f'\n  {{"ph": "C", "cat": "{COUNTER_CATEGORY}", "name": "{name}", "pid": {sample.device}, '
                    f'"tid": 0, "ts": {microseconds}.{nanoseconds:03}, "args": {{"value": {sample.values[column]}}}}}'
                ).encode()

"""Has another process read the later part of a large file.

The helper guesses where an event ends and reads on from there. Its work is used only if the reader, coming from the
start, finds an event that ends at the same byte. So the result never differs from that of one process, and whatever
goes wrong with the helper costs only time.
"""

import contextlib
import functools
import gc
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphprof.common.worker_process import WorkerProcess, can_start_workers
from graphprof.trace.chrome.dialect import Dialect
from graphprof.trace.chrome.dialects import dialect_of
from graphprof.trace.chrome.parsing.damage import Damage
from graphprof.trace.chrome.parsing.stream import EventStream
from graphprof.trace.files.source import Source, opened

_READER_SHARE = 0.535  # the helper has to unpack the reader's part too
_HEAD_START_BYTES = 15 << 20  # half of what one process reads while the other is still starting up
_MAX_HEAD_START_SHARE = 0.2


class _Start(NamedTuple):
    version: tuple[int, int]  # the file's size and date
    offset: int | None  # in the text


class _Part(NamedTuple):
    dialect: Dialect
    damage: Damage
    metadata: dict[str, bytes]


def read_rest(path: str, source: Source, stream: EventStream, dialect: Dialect) -> None:
    """Add the stream's events to the dialect. If the helper's part does not fit, the stream is left unfinished."""
    if not can_start_workers():
        return
    split = _split(source)
    with contextlib.closing(WorkerProcess()) as helper:
        try:
            helper.submit(functools.partial(_read_later_part, path, split))
        except OSError:
            return
        source.expect_only(split)
        dialect.take(stream, until=lambda: source.done >= split)
        start: _Start | None = _answer_of(helper)
        stream.pause_at = start.offset if start and start.version == (source.size, source.modified_ns) else None
        dialect.take(stream)
        stream.pause_at = None
        if start and not stream.ended and (part := _answer_of(helper)):
            dialect.absorb(part.dialect)
            stream.damage.absorb(part.damage)
            stream.metadata = part.metadata | stream.metadata
            stream.ended = True


def _split(source: Source) -> int:
    """Where the helper takes over, in bytes of the file. The reader goes on while it starts up, and so reads more."""
    head_start = min(_HEAD_START_BYTES / source.likely_bytes, _MAX_HEAD_START_SHARE)
    return int(source.size * (_READER_SHARE + head_start))


def _answer_of(helper: WorkerProcess) -> Any:
    """The helper's next answer, or None if it failed. The reader then reads that part, and meets any fault itself."""
    try:
        return helper.answer()
    except Exception:
        return None


def _read_later_part(path: str, split: int) -> Iterator[_Start | _Part]:
    """The helper's job: answers with the offset that it starts from, and then with all that follows it."""
    if not os.path.isfile(path):  # in this process, /dev/stdin is the pipe that jobs come through
        raise FileNotFoundError(path)
    gc.disable()  # it ends soon, and its events hold no cycles
    with opened(path) as source:
        stream = EventStream(source)
        dialect, _ = dialect_of(stream)
        yield _Start((source.size, source.modified_ns), stream.skip(split))
        stream.damage = Damage()  # the reader tallies the events that told the dialect
        dialect.take(stream)
    yield _Part(dialect, stream.damage, stream.metadata)

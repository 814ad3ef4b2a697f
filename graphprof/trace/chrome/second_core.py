"""Has another process read the later part of a large file.

The helper guesses where an event ends and reads on from there. Its work is used only if the reader, coming from the
start, finds an event that ends at the same byte. So the result never differs from that of one process, and whatever
goes wrong with the helper costs only time.
"""

import gc
import pickle
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphprof.common.heap import keep_freed_memory
from graphprof.trace.chrome import helper
from graphprof.trace.chrome.dialect import Dialect
from graphprof.trace.chrome.dialects import dialect_of
from graphprof.trace.chrome.parsing.damage import Damage
from graphprof.trace.chrome.parsing.stream import EventStream
from graphprof.trace.files.formats import format_of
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
    with helper.started(path) as running:
        if running is None:
            return
        split, answers = _split(source, running.early), _answers(running.process)
        source.expect_only(split)
        dialect.take(stream, until=lambda: source.done >= split)
        start: _Start | None = next(answers, None)
        stream.pause_at = start.offset if start and start.version == (source.size, source.modified_ns) else None
        dialect.take(stream)
        stream.pause_at = None
        if not stream.ended and (part := next(answers, None)):
            dialect.absorb(part.dialect)
            stream.damage.absorb(part.damage)
            stream.metadata = part.metadata | stream.metadata
            stream.ended = True


def _split(source: Source, early: bool) -> int:
    """Where the helper takes over, in bytes of the file. Whichever process is ready first reads more."""
    head_start = min(_HEAD_START_BYTES / source.likely_bytes, _MAX_HEAD_START_SHARE)
    return int(source.size * (_READER_SHARE - head_start if early else _READER_SHARE + head_start))


def _answers(process: "subprocess.Popen[bytes]") -> Iterator[Any]:
    assert process.stdout
    while True:
        try:
            yield pickle.load(process.stdout)
        except Exception:  # it died, or a start-up script printed into the pipe
            return


def serve(path: str, early: bool) -> None:
    """The helper: answers with the offset that it starts from, and then with all that follows it."""
    keep_freed_memory()
    gc.disable()  # it ends soon, and its events hold no cycles
    with opened(path) as source:
        if format_of(source):  # it was started before the file's format was known
            return
        stream = EventStream(source)
        dialect, _ = dialect_of(stream)
        if not dialect.splits:
            return
        _answer(_Start((source.size, source.modified_ns), stream.skip(_split(source, early))))
        stream.damage = Damage()  # the reader tallies the events that told the dialect
        dialect.take(stream)
    _answer(_Part(dialect, stream.damage, stream.metadata))


def _answer(value: Any) -> None:
    pickle.dump(value, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.buffer.flush()

"""Opens a trace of any format, told by its content."""

import contextlib
import os
import re
from collections.abc import Iterator
from importlib import import_module

from graphprof.trace.chrome import reader
from graphprof.trace.chrome.parsing.stream import Batch, EventStream
from graphprof.trace.files.content import JSON_START
from graphprof.trace.files.formats import NSYS, PICKLE_START, SNAPSHOT, SQLITE_MAGIC, format_of
from graphprof.trace.files.limits import Refusal
from graphprof.trace.files.source import Progress, Source, StrPath, opened
from graphprof.trace.model import Trace


def read_trace(path: StrPath, *, progress: Progress | None = None, second_core: bool = False) -> Trace:
    """`progress` gets the file's bytes done and total. Raises InputError.

    With `second_core`, a short-lived process reads the later half of a large JSON file.
    """
    with opened(path, progress) as source:
        return read_source(path, source, progress=progress, second_core=second_core)


def read_source(path: StrPath, source: Source, *, progress: Progress | None = None, second_core: bool = False) -> Trace:
    """As `read_trace`, inside the block that opened the file."""
    name = os.fspath(path)
    # These two readers say what is wrong with a database or a pickle of no known kind.
    nearest = (
        NSYS if source.head.startswith(SQLITE_MAGIC) else SNAPSHOT if re.match(PICKLE_START, source.head) else None
    )
    if found := format_of(source) or nearest:
        return import_module(f"graphprof.trace.{found.reader}").read(name, source, progress)
    with _explained(name, source):
        return reader.read(name, source, second_core)


@contextlib.contextmanager
def _explained(path: str, source: Source) -> Iterator[None]:
    """Refuse a file of another kind by saying what it is: at once if it is not JSON, else when reading it fails."""
    head = source.text_head
    if not JSON_START.match(head):
        _refuse_foreign(path, source)
    try:
        yield
    except Refusal:
        _refuse_foreign(path, source)
        raise


def _refuse_foreign(path: str, source: Source) -> None:
    from graphprof.trace.files.foreign import explain

    if not source.head:
        raise Refusal(source.fault or "the file is empty")
    if cause := explain(path, source.head) or explain(path, source.text_head):
        raise Refusal(cause)


class OriginalEvents:
    """Iterate once for the events, in batches of valid UTF-8 JSON with the numbers as they were written."""

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._stream:
            yield batch if batch.text.isascii() else batch._replace(text=batch.text.decode(errors="replace").encode())

    @property
    def metadata(self) -> dict[str, bytes]:
        """The other top-level keys, with JSON values. Those that follow the events are here after iterating."""
        return dict(self._stream.metadata)


@contextlib.contextmanager
def original_events(path: StrPath) -> Iterator[OriginalEvents]:
    """Every event of a Chrome-JSON trace, repaired where it must be. Raises InputError."""
    with opened(path) as source:
        if format_of(source):
            raise Refusal("it is not a Chrome trace")
        with _explained(os.fspath(path), source):
            yield OriginalEvents(EventStream(source))

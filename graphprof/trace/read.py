"""Opens a trace of any format, told by its content."""

import contextlib
import os
from collections.abc import Iterator

from graphprof._errors import InputError
from graphprof.trace.chrome import reader
from graphprof.trace.limits import Refusal
from graphprof.trace.model import Trace
from graphprof.trace.source import BLOCK_BYTES, Progress, Source

StrPath = str | os.PathLike[str]


def read_trace(path: StrPath, *, details: bool = False, progress: Progress | None = None) -> Trace:
    """`details` fills `Trace.details`. `progress` gets the file's bytes done and total. Raises InputError."""
    with opened(path, progress) as source:
        if not source.head.strip():
            raise Refusal(source.fault or "the file is empty")
        return reader.read(os.fspath(path), source, details)


def looks_like_trace(path: StrPath) -> bool:
    try:
        with opened(path) as source:
            return b"traceEvents" in source.head or b"schemaVersion" in source.head
    except InputError:
        return False


@contextlib.contextmanager
def opened(path: StrPath, progress: Progress | None = None) -> Iterator[Source]:
    try:
        with open(path, "rb") as file:
            yield Source(file, progress, BLOCK_BYTES)
    except Refusal as refusal:
        raise InputError(path, str(refusal)) from None
    except OSError as error:
        raise InputError(path, (error.strerror or str(error)).lower()) from None

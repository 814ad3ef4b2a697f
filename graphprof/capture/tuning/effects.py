"""What a step does on the host, which a graph's replay would leave out."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from graphprof.capture.tuning.origin import line_of

# The modules of the built-in functions through which Python reaches files, clocks, sockets and other threads.
_OUTSIDE = {"_io", "io", "posix", "nt", "time", "datetime", "_socket", "_queue", "_thread", "sqlite3", "mmap"}
_HARMLESS = {"get_ident", "getpid", "fspath"}


@contextlib.contextmanager
def outside_calls() -> Iterator[list[str]]:
    """The first call in the block that prints, writes, reads a clock or the like, as `calls print at train.py:9`."""
    calls: list[str] = []

    def see(frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or calls or function.__name__ in _HARMLESS:
            return
        owner = function.__self__
        module = function.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__
        is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "triton", "graphprof")
        if (function is print or module in _OUTSIDE) and not is_ours:
            calls.append(f"calls {function.__name__}{line_of(traceback.walk_stack(frame))}")

    if sys.getprofile() is not None:  # one written in C could not be put back
        yield ["runs under a Python profiler, which hides its side effects"]
        return
    sys.setprofile(see)
    try:
        yield calls
    finally:
        sys.setprofile(None)

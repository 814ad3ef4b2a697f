"""The one owner of torch's profiler. It alone patches it, and tells its listeners of each profiler in the process.

A process has one Kineto trace, and two profilers at once crash it. So every start and stop is made under one lock.
"""

import contextlib
import enum
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec

from graphprof.capture.safety import uninterrupted
from graphprof.common.record import RECORD_KEY, SessionRecord
from graphprof.common.warn import warn
from graphprof.switches.undo_log import UndoLog

lock = threading.RLock()


class Layer(enum.IntEnum):
    """The order in which listeners enter their blocks around one of torch's calls. They leave in reverse."""

    SESSION = enum.auto()  # first, since it stops a profiler of its own to make room
    ATTACHMENT = enum.auto()
    CAPTURE = enum.auto()  # last, so that it has named a profile's graphs when an attachment stores the names


class Listener:
    """Each method gives a block that is run around one of torch's calls. `profiler` is an autograd profiler."""

    layer: Layer

    def preparing(self, profiler: Any) -> AbstractContextManager[None]:
        """The start of its warm-up, which discards any trace that Kineto holds."""
        return nullcontext()

    def starting(self, profiler: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def stopping(self, profiler: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def starting_without_kineto(self, profiler: Any) -> AbstractContextManager[None]:
        """emit_nvtx, emit_itt or the legacy profiler, which leave no trace but take the profiler's place."""
        return nullcontext()

    def stepping(self, profile: Any) -> AbstractContextManager[None]:
        """`step()` of a torch.profiler.profile."""
        return nullcontext()

    def adding_metadata(self, key: str, value: str) -> AbstractContextManager[None]:
        return nullcontext()


class Caller(enum.Enum):
    """Whose profiler this thread is driving."""

    PROGRAM = enum.auto()
    SESSION = enum.auto()
    CAPTURE = enum.auto()  # which puts a profiler back as it found it, so no listener is told


_listeners: list[Listener] = []
_patches: UndoLog | None = None
_thread = threading.local()


def listeners() -> list[Listener]:
    return sorted(_listeners, key=lambda listener: listener.layer)


def subscribe(listener: Listener) -> None:
    """torch is patched while there is a listener."""
    global _patches
    with lock:
        if _patches is None:
            _patches = UndoLog()
            _install(_patches)
        _listeners.append(listener)


def unsubscribe(listener: Listener) -> None:
    global _patches
    with lock:
        if listener in _listeners:
            _listeners.remove(listener)
        if _patches is not None and not _listeners:
            _patches.undo()
            _patches = None


def caller() -> Caller:
    return getattr(_thread, "caller", Caller.PROGRAM)


@contextlib.contextmanager
def acting_as(new: Caller) -> Iterator[None]:
    before, _thread.caller = caller(), new
    try:
        yield
    finally:
        _thread.caller = before


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """For any change to a profiler: no other thread makes one meanwhile, and no signal cuts it short."""
    with uninterrupted(), lock:
        yield


def add_record(record: SessionRecord) -> None:
    """Store the record in the trace that the program's profiler is taking."""
    import torch

    # Kineto turns every backslash into a slash, so text that JSON would escape is replaced.
    text = msgspec.json.encode(record).decode().replace("\\\\", "/").replace('\\"', "'").replace("\\n", " ")
    torch.autograd._add_metadata_json(RECORD_KEY, text)


def _install(log: UndoLog) -> None:
    import torch
    from torch.autograd import profiler

    legacy = getattr(getattr(torch.autograd, "profiler_legacy", None), "profile", None)
    # torch.profiler.profile goes through the autograd profiler's methods, whichever name it was imported by.
    for name, event in ("_prepare_trace", "preparing"), ("_start_trace", "starting"), ("__exit__", "stopping"):
        if name in vars(profiler.profile):
            log.wrap(profiler.profile, name, functools.partial(_change, event))
        else:  # they are private to torch, and a later release may drop any of them
            warn(f"graphprof cannot follow the profilers of torch {torch.__version__}. Start none beside a session.")
    others = getattr(profiler, "emit_nvtx", None), getattr(profiler, "emit_itt", None), legacy
    for kind in filter(None, others):
        log.wrap(kind, "__enter__", functools.partial(_change, "starting_without_kineto"))
    log.wrap(torch.profiler.profile, "step", _step)
    log.wrap(torch.autograd, "_add_metadata_json", _add_metadata)


def _change(event: str, method: Callable[..., Any], profiler: Any, /, *args: Any, **kwargs: Any) -> Any:
    if caller() is Caller.CAPTURE or not getattr(profiler, "enabled", True):
        return method(profiler, *args, **kwargs)
    with lock, _told(event, profiler):
        return method(profiler, *args, **kwargs)


def _step(method: Callable[[Any], None], profile: Any) -> None:
    with _told("stepping", profile):
        method(profile)


def _add_metadata(function: Callable[[str, str], None], key: str, value: str) -> None:
    with _told("adding_metadata", key, value):
        function(key, value)


@contextlib.contextmanager
def _told(event: str, *args: Any) -> Iterator[None]:
    with contextlib.ExitStack() as blocks:
        for listener in listeners():
            blocks.enter_context(getattr(listener, event)(*args))
        yield


def _after_fork() -> None:
    """A forked child stays attached, but has none of its parent's sessions, nor a thread that would free the lock."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    _listeners[:] = [listener for listener in _listeners if listener.layer is not Layer.SESSION]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

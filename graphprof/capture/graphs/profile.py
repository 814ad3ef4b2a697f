"""The short profile of a graph's capture. It shares Kineto with the other profilers, which always come first."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Protocol

from graphprof.capture.profiler import owner, presence
from graphprof.capture.safety import tolerated
from graphprof.switches.undo_log import need

# How long a profiler that starts on another thread waits for a capture to end. Captures take seconds at most.
CAPTURE_WAIT_S = 120


class ProgramListener(Protocol):
    def program_started(self) -> None:
        """The program's profiler, or a session's, has begun to record."""

    def program_stopped(self, result: Any) -> None:
        """The program's profiler, or a session's, has stopped, with torch's result, or None."""


class CaptureProfile(owner.Listener):
    """The profile of a capture.

    It has a lock of its own, since a profiler holds the owner's while it waits for a capture to end.
    """

    layer = owner.Layer.CAPTURE

    def __init__(self, torch: ModuleType, listener: ProgramListener) -> None:
        self._torch, self._listener = torch, listener
        self._module = torch.autograd.profiler
        self._prepare, self._enable, self._disable = (
            need(self._module, name) for name in ("_prepare_profiler", "_enable_profiler", "_disable_profiler")
        )
        self._changed = threading.Condition(threading.RLock())
        self._our_thread: int | None = None  # on which our profile is recording
        # The profiler that is warming up, and the metadata that it has been given.
        self._warming_up: Any = None
        self._metadata: dict[str, str] = {}
        _instances.add(self)

    def start(self, *, details: bool) -> bool:
        """Record ops and CUDA calls on this thread, with `details` shapes and stacks too. False if Kineto is busy."""
        with self._changed:
            if self._our_thread is not None or presence.recording():
                return False
            with_stack = details and not _python_is_profiled()
            config = self._module.profile(use_kineto=True, record_shapes=details, with_stack=with_stack).config()
            kinds = self._torch.autograd.ProfilerActivity
            activities = {kinds.CPU, kinds.CUDA} & set(self._torch.autograd._supported_activities())
            try:
                if self._warming_up is not None:
                    # It has recorded nothing yet, so it loses nothing by being ended now and prepared again later.
                    self._enable(self._warming_up.config(), self._warming_up.kineto_activities)
                    self._disable()
                self._prepare(config, activities)
                self._enable(config, activities)
            except BaseException:
                self._resume_warm_up()
                raise
            self._our_thread = threading.get_ident()
            self._module._run_on_profiler_start()  # Inductor names its kernels only while this flag is set
            return True

    def stop(self) -> Any:
        """torch's result; None if this thread has no profile of ours. Unlike torch's own stop, it waits for no GPU."""
        with self._changed:
            if self._our_thread != threading.get_ident():
                return None
            try:
                return self._disable()
            finally:
                self._our_thread = None
                self._module._run_on_profiler_stop()
                self._changed.notify_all()
                self._resume_warm_up()

    def _resume_warm_up(self) -> None:
        if self._warming_up is not None:
            with owner.acting_as(owner.Caller.CAPTURE):
                self._warming_up._prepare_trace()
            for key, value in tuple(self._metadata.items()):
                self._torch.autograd._add_metadata_json(key, value)

    def make_room(self) -> None:
        """End our profile, or wait until the thread that is capturing has ended it."""
        with self._changed, tolerated("end its profile of a graph's capture"):
            self.stop()
            # Only the thread that started a profile can stop it.
            if not self._changed.wait_for(lambda: self._our_thread is None, CAPTURE_WAIT_S):
                self._our_thread = None
                raise TimeoutError(f"another thread has been capturing for {CAPTURE_WAIT_S} s")

    # The other profilers

    @contextlib.contextmanager
    def preparing(self, profiler: Any) -> Iterator[None]:
        with self._changed:
            self._warming_up, self._metadata = None, {}
            self.make_room()
            yield
            self._warming_up = profiler

    @contextlib.contextmanager
    def starting(self, profiler: Any) -> Iterator[None]:
        with self.starting_without_kineto(profiler):
            yield
            self._warming_up = None
        with tolerated("mark the replays of graphs"):
            self._listener.program_started()

    @contextlib.contextmanager
    def starting_without_kineto(self, profiler: Any) -> Iterator[None]:
        with self._changed:
            self.make_room()
            yield

    @contextlib.contextmanager
    def stopping(self, profiler: Any) -> Iterator[None]:
        result = None
        try:
            with self._changed:
                self._warming_up = None
                yield
                result = profiler.kineto_results
        finally:
            with tolerated("name the graphs that were captured during this profile"):
                self._listener.program_stopped(result)

    @contextlib.contextmanager
    def adding_metadata(self, key: str, value: str) -> Iterator[None]:
        if self._warming_up is not None:
            self._metadata[key] = value
        yield


_instances: "weakref.WeakSet[CaptureProfile]" = weakref.WeakSet()


def _after_fork() -> None:
    """A forked child has no thread to release a lock, or to end a capture, that began in its parent."""
    for profile in _instances:
        profile._changed = threading.Condition(threading.RLock())
        if profile._our_thread != threading.get_ident():
            profile._our_thread = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _python_is_profiled() -> bool:
    """Recording stacks takes the interpreter's one profile hook, and would end cProfile or the like."""
    monitoring = getattr(sys, "monitoring", None)  # which cProfile uses from Python 3.12 on
    in_use = monitoring is not None and monitoring.get_tool(monitoring.PROFILER_ID) not in (None, "PyTorch Profiler")
    return in_use or sys.getprofile() is not None or threading.getprofile() is not None

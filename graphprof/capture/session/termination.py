"""When a scheduler ends the job, the program's own handler comes first and the trace second.

The guard is armed only while there is something to lose, since a Python handler cannot end a process that hangs in
native code. Python lets only the main thread set handlers, so on other threads `arm` and `disarm` do nothing.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from graphprof.capture import cuda
from graphprof.capture.safety import tolerated, uncompiled
from graphprof.common.signals import TERMINATING, native_action_restorer
from graphprof.switches.undo_log import UndoLog

# Schedulers allow 10 to 30 s between SIGTERM and SIGKILL, and the save and the program's own handler need most of it.
LONGEST_DRAIN_ON_TERMINATION_S = 3.0

# Schedulers allow 10 s to two minutes between SIGTERM and SIGKILL. A job that outlives that is not being ended.
GRACE_S = 120.0

_handled_at = -math.inf


class Save(Protocol):
    def __call__(self, *, last_chance: bool) -> None: ...


def is_under_way() -> bool:
    """Whether the program has handled SIGTERM a moment ago, and so may be on its way to a checkpoint."""
    return time.monotonic() - _handled_at < GRACE_S


class _Guard:
    """A signal handler that does what the one before it would have done, and saves before the process is gone."""

    def __init__(self, number: int, save: Save) -> None:
        self._number = number
        self._save = save
        self._previous = signal.getsignal(number)
        self._restore_native = native_action_restorer(number)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        uncompiled(self._handle)(frame)

    def _handle(self, frame: FrameType | None) -> None:
        global _handled_at
        # Lightning and others put their handler over this one and call it from there. They expect to live on.
        is_on_top = signal.getsignal(self._number) is self
        if is_on_top and not callable(self._previous):
            try:
                self._try_to_save(last_chance=True)
            finally:
                disarm()
                signal.raise_signal(self._number)
            return
        exits = UndoLog()
        try:
            # A handler may end the process without unwinding: by os._exit, or by the signal's default action.
            exits.wrap(os, "_exit", self._exit)
            exits.wrap(signal, "signal", self._set_handler)
            if callable(self._previous):
                self._previous(self._number, frame)
        finally:
            exits.undo()
            _handled_at = time.monotonic()
            self._try_to_save(last_chance=False)

    def _exit(self, original: Callable[[int], None], status: int) -> None:
        try:
            self._try_to_save(last_chance=True)
        finally:
            original(status)

    def _set_handler(self, original: Callable[[int, Any], Any], number: int, handler: Any) -> Any:
        replaced = original(number, handler)
        # Not when a guard takes itself off the default action, which is how it lets the process die.
        if handler == signal.SIG_DFL and replaced is self:
            arm(self._save)
        return replaced

    def _try_to_save(self, *, last_chance: bool) -> None:
        with tolerated("save the trace"):
            self._save(last_chance=last_chance)

    def remove(self) -> None:
        signal.signal(self._number, self._previous)
        self._restore_native()


def arm(save: Save) -> None:
    for number in _signals():
        current = signal.getsignal(number)
        # A program that handles SIGHUP usually reloads its settings and goes on.
        ends_the_job = current == signal.SIG_DFL or (number == signal.SIGTERM and callable(current))
        if ends_the_job and not isinstance(current, _Guard):
            signal.signal(number, _Guard(number, save))


def disarm() -> None:
    """A handler that the program has set since `arm` stays."""
    for number in _signals():
        if isinstance(guard := signal.getsignal(number), _Guard):
            guard.remove()


def _signals() -> tuple[int, ...]:
    return TERMINATING if threading.current_thread() is threading.main_thread() else ()


def gpu_drains() -> bool:
    """For a job that is being ended, in which a collective may be waiting for a rank that has died."""
    return not cuda.capturing() and cuda.drains_within(LONGEST_DRAIN_ON_TERMINATION_S)

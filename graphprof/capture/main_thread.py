"""Has the main thread run an action, at a moment when a profiler can safely start or stop.

torch ties a profiler to the thread that started it, which is usually the main one. A signal would reach that thread,
but would cut short a sleep in native code. So the interpreter is asked to make the call between two statements.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from types import FrameType

from graphprof.capture import cuda
from graphprof.capture.safety import uncompiled

# A compiler would trace the profiler's own ops, and a profiler cannot be started or stopped from inside another. The
# autograd engine puts back the profiler that it began with.
_NOT_TO_INTERRUPT = (
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch.autograd.graph",
    "torch.profiler.",
    "graphprof.capture.session.",
    "graphprof.capture.profiler.",
    "graphprof.capture.graphs.",
    "graphprof.capture.bench.",
    "graphprof.capture.verify.",
    "graphprof.switches.switch_set",
)
_RETRY_S = 0.005  # short beside a step, so that a good moment is soon found
# A main thread that runs no Python for this long is waiting or has returned. Few single ops take longer.
PATIENCE_S = 0.5
# Python takes up these modules' waits again after a signal, so a thread that is in one can be woken without harm.
_RESUMED_WAITS = ("threading", "selectors", "subprocess", "multiprocessing.")
_WAKE_SIGNAL: int | None = getattr(signal, "SIGRTMAX", None)  # which programs rarely use


class _Request:
    """One try at an action. Whichever thread takes `turn` first runs it."""

    def __init__(self, action: Callable[[], None], meanwhile: Callable[[], None] | None) -> None:
        self.action, self.meanwhile = action, meanwhile
        self.turn, self.answered, self.ran = threading.Lock(), threading.Event(), False
        self.pid = os.getpid()

    def answer(self, frame: FrameType | None) -> None:
        if self.pid != os.getpid() or not self.turn.acquire(blocking=False):
            return
        try:
            self.ran = not _is_bad_moment(frame)
            if action := self.action if self.ran else self.meanwhile:
                action()
        finally:
            self.answered.set()


class _Messenger:
    """The interpreter is handed PyObject_IsTrue and this object. A ctypes callback would swallow Ctrl-C."""

    def __init__(self) -> None:
        self._requests: deque[_Request] = deque()

    def send(self, request: _Request) -> None:
        self._requests.append(request)
        # This fails once the interpreter's queue is full, and then it holds calls of ours that will serve this request.
        ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self))
        frame = _main_frame()
        is_waiting = frame is not None and frame.f_globals.get("__name__", "").startswith(_RESUMED_WAITS)
        if is_waiting and _WAKE_SIGNAL is not None and signal.getsignal(_WAKE_SIGNAL) is _woken:
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE_SIGNAL)

    def __bool__(self) -> bool:
        uncompiled(self._deliver)(sys._getframe().f_back)
        return False

    def _deliver(self, frame: FrameType | None) -> None:
        while self._requests:
            self._requests.popleft().answer(frame)


_messenger = _Messenger()


def allow_waking() -> None:
    """Call this on the main thread, so that it can be reached while it waits for other threads too."""
    if _WAKE_SIGNAL is not None:
        signal.signal(_WAKE_SIGNAL, _woken)


def _woken(number: int, frame: FrameType | None) -> None:
    """Any Python code lets the interpreter make its pending calls."""


def post(action: Callable[[], None]) -> None:
    """Have the main thread run `action` when it next runs Python, however bad the moment. This does not wait."""
    _messenger.send(_Request(action, action))


def run(action: Callable[[], None], *, or_here: bool, meanwhile: Callable[[], None] | None = None) -> None:
    """Call this from another thread. It returns when `action` has run.

    With `or_here`, this thread runs it if the main one is not running Python. `meanwhile` is run at each bad moment.
    """
    while True:
        request = _Request(action, meanwhile)
        _messenger.send(request)
        if or_here and not request.answered.wait(PATIENCE_S):
            request.answer(_main_frame())
        request.answered.wait()
        if request.ran:
            return
        time.sleep(_RETRY_S)


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _is_bad_moment(frame: FrameType | None) -> bool:
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_NOT_TO_INTERRUPT) or (frame.f_code.co_name == "<module>" and module.startswith("torch.")):
            return True
        frame = frame.f_back
    return cuda.capturing()

"""What happens when a scheduler or a closing terminal ends the process while graphprof is writing.

Python runs signal handlers on the main thread only, so on any other thread these blocks change nothing.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]

TERMINATING = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)
_SIGACTION_BYTES = 512  # `struct sigaction` takes 152 on Linux and less elsewhere


class _Terminated(BaseException):
    """Not an Exception, so that no `except Exception` on its way swallows it."""


@contextlib.contextmanager
def signals_held(*, interrupt: bool = False) -> Iterator[Collection[int]]:
    """Let the block finish, and only then let the program's own handler, or the default, act on SIGTERM or SIGHUP.

    With `interrupt`, Ctrl-C waits too. Inside `unwinding_on_termination`, that block's choice stands. The block is
    given the signals received so far, by which a long one can end early.
    """
    wanted = (*TERMINATING, signal.SIGINT) if interrupt else TERMINATING
    numbers = [number for number in wanted if signal.getsignal(number) is not _unwind]
    received: dict[int, FrameType | None] = {}
    try:
        with _handled(numbers, received.__setitem__):
            yield received
    finally:
        for number, frame in received.items():
            # Called, not signalled again: an event loop has already seen the first signal through its wake-up pipe.
            if callable(handler := signal.getsignal(number)):
                handler(number, frame)
            else:
                signal.raise_signal(number)


@contextlib.contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Where SIGTERM or SIGHUP would end the process at once, run the block's clean-up first, then die of the signal."""
    try:
        with _handled([number for number in TERMINATING if signal.getsignal(number) == signal.SIG_DFL], _unwind):
            yield
    except _Terminated as terminated:
        signal.raise_signal(number := terminated.args[0])
        raise SystemExit(128 + number) from None  # a container's first process does not die of it


def _unwind(number: int, frame: FrameType | None) -> None:
    for each in TERMINATING:  # a second signal would cut the clean-up short
        if signal.getsignal(each) is _unwind:
            signal.signal(each, signal.SIG_IGN)
    raise _Terminated(number)


@contextlib.contextmanager
def _handled(numbers: list[signal.Signals], handler: Handler) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            # None stands for a handler of the program that embeds Python.
            if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                stack.callback(native_action_restorer(number))
                stack.callback(signal.signal, number, previous)
                signal.signal(number, handler)
        yield


def native_action_restorer(number: int) -> Callable[[], object]:
    """A function that puts back a handler that C code installed, such as faulthandler's. Python would drop it."""
    if sys.platform == "win32":
        return lambda: None
    import ctypes

    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    failed = sigaction(number, None, saved)
    return lambda: failed or sigaction(number, saved, None)

"""Keeps graphprof's own troubles, and a badly timed signal, from hurting the program around it."""

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

from graphprof.common.signals import native_action_restorer, signals_held
from graphprof.common.warn import warn


@contextlib.contextmanager
def tolerated(task: str, tell: Callable[[str], None] = warn) -> Iterator[None]:
    """Turn a failure of the block into the warning "graphprof could not <task>"."""
    try:
        yield
    except Exception as error:
        tell(f"graphprof could not {task}: {str(error) or type(error).__name__}")


@contextlib.contextmanager
def warnings_relayed(*, ignore: str) -> Iterator[None]:
    """Let the block finish even where warnings are errors, then pass on those that do not contain `ignore`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        if ignore not in str(warning.message):
            warn(str(warning.message), warning.category)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back SIGTERM and one Ctrl-C until the block ends. A second Ctrl-C gets through, so a hang can be left."""
    with signals_held(), _first_interrupt_held():
        yield


@contextlib.contextmanager
def _first_interrupt_held() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler) or hasattr(handler, "held"):
        yield
        return
    held: list[FrameType | None] = []

    def hold_back(number: int, frame: FrameType | None) -> None:
        held.append(frame)
        if len(held) > 1:
            handler(number, frame)

    hold_back.held = held  # type: ignore[attr-defined]
    restore_native = native_action_restorer(signal.SIGINT)
    try:
        signal.signal(signal.SIGINT, hold_back)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold_back:
            signal.signal(signal.SIGINT, handler)
            restore_native()
        if len(held) == 1:
            signal.raise_signal(signal.SIGINT)


def uncompiled(function: Callable[..., None]) -> Callable[..., None]:
    """For signal handlers: one that interrupts a compiled function would otherwise be compiled too."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    return disable(function) if disable else function

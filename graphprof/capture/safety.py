"""Keeps graphprof's own troubles, and a badly timed Ctrl-C, from hurting the program around it."""

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType

from graphprof._errors import GraphprofWarning


def warn(message: str, category: type[Warning] = GraphprofWarning) -> None:
    """Warn without ever raising: where filters turn warnings into errors, print the message instead."""
    try:
        warnings.warn(message, category, stacklevel=_callers_level())
    except Exception:
        with contextlib.suppress(Exception):  # stderr may be closed, or on the disk that has just filled
            print(f"{category.__name__}: {message}", file=sys.stderr)


def _callers_level() -> int:
    """The `stacklevel` of the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("graphprof", "contextlib", "torch"):
        level, frame = level + 1, frame.f_back
    return level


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
    """Hold back one Ctrl-C until the block ends. A second one gets through, so that a hang can still be left."""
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
    try:
        signal.signal(signal.SIGINT, hold_back)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold_back:
            signal.signal(signal.SIGINT, handler)
        if len(held) == 1:
            handler(signal.SIGINT, held[0])

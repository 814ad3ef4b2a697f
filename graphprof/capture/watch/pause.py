"""Lets `tune` run a job's step many times, without a watch taking those runs for the job's own."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

watchers: weakref.WeakSet[Any] = weakref.WeakSet()  # all of this process
is_on = False


@contextlib.contextmanager
def paused() -> Iterator[None]:
    global is_on
    for watcher in list(watchers):
        watcher.leave_out(1)
    was_on, is_on = is_on, True
    try:
        yield
    finally:
        is_on = was_on

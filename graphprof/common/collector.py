"""Keeps Python's garbage collector out of a block."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collections_held() -> Iterator[None]:
    """A capture needs this: it breaks if a collection frees an old CUDA graph, and graphprof could set one off."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()

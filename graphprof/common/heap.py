"""Tuning for processes that are graphprof's own. It outlasts the call, so a user's process is left alone."""

import contextlib
import ctypes
import sys

# Options of glibc's mallopt
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3

_REUSED_BYTES = 4 << 20  # above any one thing that decoding a block of a file allocates
_KEPT_BYTES = 32 << 20


def keep_freed_memory() -> None:
    """By default glibc hands each block's memory back and faults it in again, which takes 15% more CPU time.

    Larger allocations are still handed back, as the columns of a huge trace would otherwise leave holes in the heap.
    """
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_MMAP_THRESHOLD, _REUSED_BYTES)
            mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)

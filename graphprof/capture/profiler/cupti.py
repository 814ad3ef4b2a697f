"""Detaches CUPTI, CUDA's tracing library, after a profile. Left attached, it slows every launch for good.

With TEARDOWN_CUPTI=1, Kineto starts a thread that detaches CUPTI inside some later call of the CUDA runtime. If that
call comes after the next profile has begun, that profile loses its kernels or crashes. So the variable is set only for
the stop, and the calls are made here until the thread has ended.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator

from graphprof.capture.safety import tolerated
from graphprof.common.warn import warn
from graphprof.switches.undo_log import UndoLog

VARIABLE = "TEARDOWN_CUPTI"
# Before this CUDA, torch's source says that attaching again crashes a process that has used graphs.
FIRST_SAFE_CUDA = (12, 6)
# Detaching takes well under a second. This only ends the wait for a thread that is not Kineto's.
LONGEST_WAIT_S = 5.0
_POLL_S = 0.001
_THREADS = "/proc/self/task"

_keepers: set[object] = set()
_cost_was_told = False


def keep_attached(keeper: object, reason: str) -> None:
    """No profile detaches CUPTI until `keeper` is released."""
    _keepers.add(keeper)
    _tell_cost(reason)


def release(keeper: object) -> None:
    _keepers.discard(keeper)


@contextlib.contextmanager
def detached_afterwards() -> Iterator[None]:
    """Put this around the stop of a profile that recorded CUDA activity. The GPU must be idle."""
    if not _may_detach():
        yield
        return
    variables, before = UndoLog(), _native_threads()
    try:
        variables.setenv(VARIABLE, "1")
        yield
    finally:
        with tolerated("detach CUPTI"):
            _call_runtime_while_alive(_native_threads() - before)
        variables.undo()


def is_foreign() -> bool:
    """Whether another tool, such as Nsight, is tracing this process. CUDA allows only one."""
    return bool(os.environ.get("CUDA_INJECTION64_PATH"))


def _may_detach() -> bool:
    version, chosen = sys.modules["torch"].version.cuda, os.environ.get(VARIABLE)
    if version is None or _keepers or is_foreign():
        return False
    if chosen == "0" and "DISABLE_CUPTI_LAZY_REINIT" in os.environ:  # the pair that torch sets
        _tell_cost("torch asks for that when torch.compile uses graphs. torch 2.8 with CUDA 12.6 no longer does")
    elif not os.path.isdir(_THREADS):
        _tell_cost("graphprof can detach it only on Linux")
    elif chosen is not None:
        return chosen == "1"
    elif tuple(map(int, version.split(".")[:2])) < FIRST_SAFE_CUDA:
        _tell_cost(f"on CUDA {version}, detaching it can crash a job that uses graphs. CUDA 12.6 mends that")
    else:
        return True
    return False


def _tell_cost(reason: str) -> None:
    global _cost_was_told
    if not _cost_was_told:
        _cost_was_told = True
        warn(
            f"CUDA's tracing library, CUPTI, stays attached: {reason}. Meanwhile a step that is bound by its launches "
            "takes about a quarter longer, and one that is bound by the GPU about 1%."
        )


def _native_threads() -> set[int]:
    return set(map(int, os.listdir(_THREADS))) - {thread.native_id for thread in threading.enumerate()}


def _call_runtime_while_alive(threads: set[int]) -> None:
    # Found through torch's own library, so it is the runtime that torch loaded. The call creates no context.
    call, version = ctypes.CDLL(sys.modules["torch"]._C.__file__).cudaRuntimeGetVersion, ctypes.c_int()
    deadline = time.monotonic() + LONGEST_WAIT_S
    while threads & _native_threads() and time.monotonic() < deadline:
        call(ctypes.byref(version))
        time.sleep(_POLL_S)

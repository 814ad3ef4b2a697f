"""What the process has already done with CUDA. Asking never initialises it, nor puts a context on another GPU."""

import ctypes
import functools
import sys
import threading
import uuid
from types import ModuleType
from typing import Any

from graphprof.common.errors import GraphprofError

_SUCCESS = 0


def import_torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise GraphprofError(f"{purpose} needs PyTorch ({error}). Install it: pip install 'torch>=2.4'") from None
    return torch


@functools.cache
def driver() -> ctypes.CDLL | None:
    # The driver is asked, not torch, since Quadrants and CuPy use a GPU without torch knowing of it.
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def devices_in_use() -> list[int]:
    """The CUDA numbers of the NVIDIA GPUs on which this process has a context."""
    library, count, current = driver(), ctypes.c_int(), ctypes.c_int()
    if library is None or library.cuDeviceGetCount(ctypes.byref(count)) != _SUCCESS:
        return []
    devices = {current.value} if library.cuCtxGetDevice(ctypes.byref(current)) == _SUCCESS else set()
    for device in range(count.value):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active.value:
            devices.add(device)
    return sorted(devices)


def device_uuid(device: int) -> str:
    """NVML's name for a CUDA device, or "". For a MIG slice it is that of the whole GPU, which owns the clock."""
    library, raw = driver(), ctypes.create_string_buffer(16)
    if library is None or library.cuDeviceGetUuid(raw, device) != _SUCCESS:
        return ""
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def _live_torch() -> ModuleType | None:
    """torch, if the process has imported it and it has initialised CUDA."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_initialized() else None


def in_use() -> bool:
    return bool(devices_in_use()) or _live_torch() is not None


def capturing() -> bool:
    """Whether this thread is capturing a CUDA graph, which a synchronization would destroy."""
    torch = _live_torch()
    return torch is not None and torch.cuda.is_current_stream_capturing()


def record_event(event: Any = None) -> Any:
    """A timing event in the current stream, or None where torch has no work there. `event` is one to use again.

    It puts no new context on a GPU, and disturbs no capture.
    """
    if (torch := _live_torch()) is None:
        return None
    device = torch._C._cuda_getDevice()
    if not torch._C._cuda_hasPrimaryContext(device) or torch._C._cuda_isCurrentStreamCapturing():
        return None
    event = event if event is not None else torch.cuda.Event(enable_timing=True)
    event.record(_stream(device, torch._C._cuda_getCurrentRawStream(device)))
    return event


@functools.lru_cache(maxsize=16)
def _stream(device: int, handle: int) -> Any:
    """The current stream, whose `handle` this is. Making its Python object takes longer than recording an event."""
    return sys.modules["torch"].cuda.current_stream(device)


def drain() -> bool:
    """Wait for this process's GPUs, unless that would break a capture. A CUDA error is left for the program to find."""
    try:
        if capturing():
            return False
        synchronize()
    except RuntimeError:
        return False
    return True


def drains_within(seconds: float) -> bool:
    """Whether the GPUs finish this process's work in time. A collective whose peer has died never finishes."""
    waiter = threading.Thread(target=drain, name="graphprof: wait for the GPU", daemon=True)
    waiter.start()
    waiter.join(seconds)
    return not waiter.is_alive()


def synchronize() -> None:
    """Wait for all the work of this process, on every GPU that it uses."""
    torch, library, devices = _live_torch(), driver(), devices_in_use()
    if torch is not None:
        # ROCm has no CUDA driver to list the devices.
        for device in devices or [torch.cuda.current_device()]:
            torch.cuda.synchronize(device)
    elif library is not None and devices:
        library.cuCtxSynchronize()

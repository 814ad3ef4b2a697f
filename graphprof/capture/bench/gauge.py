"""Reads the SM clock on a stream, between two kernels, with no delay.

A one-thread kernel counts cycles against the GPU's wall clock. The driver compiles it, so no toolkit is needed.
"""

import ctypes
import functools
from typing import Any

from graphprof.capture import cuda
from graphprof.common.errors import GraphprofError

KERNEL_NAME = "graphprof_clock_gauge"
# Long enough for a reading within 0.1%.
SPIN_NS = 20_000

# The wall clock of older GPUs moves in steps of 1 us, so both ends are taken just as it moves.
_PTX = f"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry {KERNEL_NAME}(.param .u64 result, .param .u64 spin_ns)
{{
    .reg .pred waiting;
    .reg .u64 address, spin, before, start, now, first, last;
    ld.param.u64 address, [result];
    ld.param.u64 spin, [spin_ns];
    cvta.to.global.u64 address, address;
    mov.u64 before, %globaltimer;
ALIGN:
    mov.u64 start, %globaltimer;
    mov.u64 first, %clock64;
    setp.eq.u64 waiting, start, before;
    @waiting bra ALIGN;
SPIN:
    mov.u64 now, %globaltimer;
    mov.u64 last, %clock64;
    sub.u64 now, now, start;
    setp.lt.u64 waiting, now, spin;
    @waiting bra SPIN;
    sub.u64 last, last, first;
    st.global.u64 [address], last;
    st.global.u64 [address+8], now;
    ret;
}}
""".encode()


def _call(name: str, *args: Any) -> None:
    driver = cuda.driver()
    if driver is None:
        raise GraphprofError("graphprof.bench() reads the clock of NVIDIA GPUs only, and found no NVIDIA driver")
    if status := getattr(driver, name)(*args):
        raise GraphprofError(f"graphprof.bench() cannot read the GPU's clock: {name} failed with CUDA error {status}")


@functools.cache
def _kernel(device: int) -> ctypes.c_void_p:
    """Loaded into the current context, which must be that of `device`."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), _PTX)
    _call("cuModuleGetFunction", ctypes.byref(function), module, KERNEL_NAME.encode())
    return function


class Gauge:
    """Reads the clock of torch's current device. Queue any number of readings, then collect them."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._queued = 0
        self.reserve(2)
        torch.cuda.synchronize()  # which also makes the device's context this thread's
        self._kernel = _kernel(torch.cuda.current_device())

    def reserve(self, readings: int) -> None:
        self._results = self._torch.empty(readings, 2, dtype=self._torch.int64, device="cuda")
        self._slots = [self._results.data_ptr() + 16 * slot for slot in range(readings)]
        self._stream = ctypes.c_void_p(self._torch.cuda.current_stream().cuda_stream)
        self._queued = 0

    def queue(self, spin_ns: int = SPIN_NS) -> None:
        values = ctypes.c_uint64(self._slots[self._queued]), ctypes.c_uint64(spin_ns)
        parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
        _call("cuLaunchKernel", self._kernel, 1, 1, 1, 1, 1, 1, 0, self._stream, parameters, None)
        self._queued += 1

    def collect(self) -> list[float]:
        """Waits for the queued readings, and returns them in MHz."""
        return [1000 * cycles / ns for cycles, ns in self._results.tolist()[: self._queued]]

"""Samples the clock of every GPU that the process uses, while a trace is recorded."""

import time
from typing import NamedTuple

from graphprof.capture import cuda
from graphprof.capture.nvml import Gpu
from graphprof.capture.session.ticker import Ticker
from graphprof.common.record import GpuRecord

# NVML refreshes every 100 ms, so two samples in that time miss no value. More would only take the GIL more often.
PERIOD_S = 0.05


class ClockSample(NamedTuple):
    unix_ns: int
    device: int
    values: dict[str, float]  # by ClockLog column


class Sampler:
    """Samples the GPUs' clocks, from when it is made.

    The first and last samples are taken by the caller's thread, so they span its work.
    """

    def __init__(self) -> None:
        self.samples: list[ClockSample] = []
        self._gpus: dict[int, Gpu] = {}
        self._sample()
        self._ticker = Ticker("sample the GPU clock", PERIOD_S, self._sample)

    @property
    def gpus(self) -> tuple[GpuRecord, ...]:
        return tuple(gpu.record for _, gpu in sorted(self._gpus.items()))

    def _sample(self) -> None:
        # Asked every time, since a program may first touch a GPU while it is being recorded.
        for device in cuda.devices_in_use():
            if device not in self._gpus:
                self._gpus[device] = Gpu(device)
        for device, gpu in self._gpus.items():
            now = time.time_ns()
            if values := gpu.read():
                self.samples.append(ClockSample(now, device, values))

    def stop(self) -> None:
        if not self._ticker.stop():
            return
        try:
            self._sample()
        finally:
            for gpu in self._gpus.values():
                gpu.close()

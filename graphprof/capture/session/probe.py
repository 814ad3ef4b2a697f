"""Reads the clock inside the trace: a kernel that spins for a fixed number of cycles lasts cycles / clock."""

from typing import Any

from graphprof.capture import cuda
from graphprof.capture.session.ticker import Ticker
from graphprof.common.record import PROBE_MARK

# 50 us at 2 GHz. A kernel's fixed cost of about 1.5 us then understates the clock by 3%.
CYCLES = 100_000
# Ten times as often as NVML refreshes, for 0.5% of the time of one thread on one SM.
PERIOD_S = 0.01


class Probe:
    """Reads the clock with spin kernels, from when it is made.

    It has a stream of its own: the program's may hold seconds of queued work.
    """

    def __init__(self) -> None:
        self._streams: dict[int, Any] = {}
        # The first launch loads the kernel, which waits for the GPU to drain: do that before the program fills it.
        self._ticker = Ticker("probe the GPU clock", PERIOD_S, self._launch, wait_for_first=True)

    def _launch(self) -> None:
        import torch

        for device in cuda.devices_in_use():
            torch.cuda.set_device(device)  # of this thread only, like the stream
            if device not in self._streams:
                self._streams[device] = torch.cuda.Stream(priority=-1)
            torch.cuda.set_stream(self._streams[device])
            with torch.profiler.record_function(PROBE_MARK):
                torch.cuda._sleep(CYCLES)

    def stop(self) -> None:
        self._ticker.stop()

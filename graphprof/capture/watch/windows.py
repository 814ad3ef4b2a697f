"""Gives each step its length, with one CUDA event for a window of several short steps.

An event and its reading take about 100 us, which a step of a few milliseconds cannot afford. So each step reads only
the host's clock, and the GPU's time for the whole window shows how far to trust that.
"""

import statistics
import time
from collections import deque
from collections.abc import Iterator

from graphprof.capture.session.step_timer import StepTimer
from graphprof.capture.watch.detector import MIN_EXTRA_NS
from graphprof.common.units import MS

WINDOW_NS = 60 * MS  # of which an event takes under 0.2%
MOST_STEPS = 16  # in a window
MOST_WINDOWS = 1024  # that the GPU has yet to finish. The driver's queue holds no more launches
IN_STEP = 0.1  # a host that comes this close to the GPU's time for a window keeps its pace


class Windows:
    def __init__(self) -> None:
        self.is_on_gpu = False
        self._timer, self._closed = StepTimer(MOST_WINDOWS), 0
        self._timer.step_ended(0)
        self._waiting: deque[tuple[int, int, list[int]]] = deque(maxlen=MOST_WINDOWS)  # its number, first step, times
        self._open: list[int] = []
        self._first, self._size = 0, 1
        self._began_ns = self._last_ns = time.perf_counter_ns()
        self._usual_ns, self._was_longer = 0, False

    def add(self, now: int) -> bool:
        """A step has ended. Returns whether the window is full."""
        self._open.append(now - self._last_ns)
        self._last_ns = now
        return len(self._open) >= self._size or now - self._began_ns >= WINDOW_NS

    def close(self, usual_ns: int | None) -> None:
        """Not for use inside a capture, nor is `finished`."""
        if self._open:
            self._closed += 1
            self._timer.step_ended(self._closed)
            self._waiting.append((self._closed, self._first, self._open))
            self._first, self._open, self._began_ns = self._first + len(self._open), [], self._last_ns
            self._size = min(max(WINDOW_NS // usual_ns, 1), MOST_STEPS) if usual_ns else 1

    def finished(self) -> Iterator[tuple[int, int, int]]:
        """Each step of the windows that the GPU has finished: its number, its length, and the host's time for it."""
        for window, _, gpu_ns in self._timer.finished():
            while self._waiting[0][0] < window:
                self._waiting.popleft()
            _, first, host = self._waiting.popleft()
            self.is_on_gpu = gpu_ns is not None
            lengths = host if gpu_ns is None else self.lengths(host, gpu_ns)
            yield from zip(range(first, first + len(host)), lengths, host, strict=True)

    def lengths(self, host: list[int], gpu_ns: int) -> list[int]:
        """The GPU's time is the job's: a host that is ahead of it may hurry, wait or pause at no cost."""
        total, even_ns = max(sum(host), 1), gpu_ns // len(host)
        extra_ns = gpu_ns - len(host) * self._usual_ns
        # Two longer windows in a row are a slowdown of all their steps.
        is_longer = extra_ns >= MIN_EXTRA_NS and self._usual_ns > 0
        is_once, self._was_longer = is_longer and not self._was_longer, is_longer
        if abs(total - gpu_ns) <= IN_STEP * gpu_ns and statistics.median(host) >= self._usual_ns / 2:
            lengths = [ns * gpu_ns // total for ns in host]
        elif is_once:  # the host's longest step is the best guess at which one it was
            lengths = [self._usual_ns] * len(host)
            lengths[host.index(max(host))] += extra_ns
        else:
            lengths = [even_ns] * len(host)
        if len(host) > 1 or not is_once:
            self._usual_ns = statistics.median_low(lengths)
        return lengths

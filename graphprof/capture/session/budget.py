"""Keeps a recording within the memory that the process can spare.

torch does not say how much it has recorded, so that is estimated from how the process grows.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from graphprof.capture.session.room import room_bytes
from graphprof.capture.session.ticker import Ticker

MB = 1 << 20
# One to two million ops, which take up to a minute to save. Starting CUDA and compiling can pass for half of it.
MOST_BYTES = 512 * MB
# torch builds its events only as it stops. That took 8 times the recording's memory, and 18 with every option on.
STOP_COST = 20
# The job may grow too, and the recording runs on for a moment after it is found too large.
SHARE_OF_ROOM = 0.5
# Below this, growth is the noise of the allocator, and the stop needs no more than any other step of the job.
LEAST_BYTES = 2 * MB
# A loop of empty ops with every option on records 150 MB a second. What grows faster is the job's own data.
FASTEST_BYTES_PER_S = 400 * MB
# A recording of this size is stopped and saved in about a second.
QUICK_BYTES = 8 * MB
PERIOD_S = 0.05


class _Reading(NamedTuple):
    seconds: float
    own_bytes: int  # resident, and not of a file
    code: tuple[int, int]  # the megabytes of resident files and the number of modules, which grow as code is loaded

    @classmethod
    def now(cls, process: psutil.Process) -> "_Reading":
        memory = process.memory_info()
        of_files = getattr(memory, "shared", 0)
        return cls(time.monotonic(), memory.rss - of_files, (of_files // MB, len(sys.modules)))


class Budget:
    """Watches a recording's memory, from when it is made.

    `spent` is called once, on another thread, when the recording should end.
    """

    def __init__(self, spent: Callable[[], None]) -> None:
        self.recorded_bytes = 0
        self._spent: Callable[[], None] | None = spent
        self._process = psutil.Process()
        self._last = _Reading.now(self._process)
        self._lowest_bytes, self._usual_growth = self._last.own_bytes, 0
        self._ticker = Ticker("watch the recording's memory", PERIOD_S, self._look)

    @property
    def is_quick_to_save(self) -> bool:
        return self.recorded_bytes <= QUICK_BYTES

    @property
    def is_safe_to_stop(self) -> bool:
        return self.recorded_bytes <= LEAST_BYTES or self.recorded_bytes * STOP_COST <= room_bytes()

    def stop(self) -> None:
        self._ticker.stop()

    def _look(self) -> None:
        last, now = self._last, _Reading.now(self._process)
        growth = max(0, now.own_bytes - last.own_bytes)
        # While the job loads data or code, the recording is taken to grow as it did before.
        if growth <= FASTEST_BYTES_PER_S * (now.seconds - last.seconds) and now.code == last.code:
            self._usual_growth = growth
        self._last, self._lowest_bytes = now, min(self._lowest_bytes, now.own_bytes)
        self.recorded_bytes = min(self.recorded_bytes + self._usual_growth, now.own_bytes - self._lowest_bytes)
        if self._spent and self.recorded_bytes > LEAST_BYTES and self.recorded_bytes >= _limit_bytes():
            spent, self._spent = self._spent, None
            threading.Thread(target=spent, name="graphprof: end the recording", daemon=True).start()


def _limit_bytes() -> float:
    return min(MOST_BYTES, room_bytes() * SHARE_OF_ROOM / STOP_COST)

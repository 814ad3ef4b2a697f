"""Times a step as it runs in a loop, in short bursts that each begin at the GPU's full clock."""

import contextlib
import statistics
import time
from typing import Any

from graphprof.capture import cuda
from graphprof.capture.bench import pacing
from graphprof.capture.bench.gauge import Gauge
from graphprof.capture.session import step_timer
from graphprof.capture.tuning.changes import Step
from graphprof.common.errors import GraphprofError

# Throttling starts 25 ms or more into a burst.
BURST_S = 0.025
# The timer leaves out a burst's first step, and the median of the other three is safe from one that was disturbed.
FEWEST_STEPS = 4
BURSTS = 5
ENOUGH_S = 0.4  # of steps, not of rests. A slow step gets fewer bursts, since it varies less
SETTLED_READINGS = 5  # the last tenth of a whole rest


class Stopwatch:
    def __init__(self, torch: Any, device: str, *, in_lockstep: bool) -> None:
        """With `in_lockstep`, the number of steps does not depend on their time, so each rank runs as many."""
        self._in_lockstep, self._gauge, self._full_mhz = in_lockstep, None, 0.0
        with contextlib.suppress(GraphprofError):  # only NVIDIA's clock can be read
            self._gauge = Gauge(torch) if device == "cuda" else None

    def step_ns(self, step: Step) -> int:
        times: list[int] = []
        stepped_ns = 0
        while len(times) < BURSTS and (self._in_lockstep or stepped_ns < ENOUGH_S * 1e9):
            self._rest()
            fitting = round(BURST_S * 1e9 / times[-1]) if times and not self._in_lockstep else 0
            steps = min(max(fitting, FEWEST_STEPS), step_timer.MOST_STEPS)
            times.append(_burst_ns(step, steps))
            stepped_ns += steps * times[-1]
        return statistics.median_low(times)

    def _rest(self) -> None:
        """Until the clock is back. The first rest is a whole one, and shows what the full clock is."""
        cuda.synchronize()
        deadline, readings = time.perf_counter() + pacing.RECOVERY_S, []
        while self._gauge is not None and time.perf_counter() < deadline:
            self._gauge.reserve(1)
            self._gauge.queue()
            readings += self._gauge.collect()
            if self._full_mhz and readings[-1] >= (1 - pacing.CLOCK_TOLERANCE) * self._full_mhz:
                return
            time.sleep(pacing.POLL_S)
        if readings:  # not the highest reading, which may stray. A GPU that stays hot sets a new level
            self._full_mhz = statistics.median(readings[-SETTLED_READINGS:])


def _burst_ns(step: Step, steps: int) -> int:
    timer, began = step_timer.StepTimer(), time.perf_counter_ns()
    for number in range(steps):
        step()
        timer.step_ended(number)
    cuda.synchronize()
    return max(timer.usual_step_ns() or (time.perf_counter_ns() - began) // steps, 1)

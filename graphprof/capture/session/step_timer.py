"""Times steps with no profiler, and without waiting for the GPU.

Waiting would change the job, and the host's clock alone reads too little while the host runs ahead. So each step also
leaves a CUDA event in the stream, which is read once the GPU has passed it.
"""

import contextlib
import statistics
import time
from collections import deque
from typing import Any, NamedTuple

from graphprof.capture import cuda

# Only the latest steps count, since a job changes as it runs. This many give a steady median.
MOST_STEPS = 32
# One step alone cannot show whether it was still warming up. Of two, the shorter is taken.
FEWEST_STEPS = 2


class StepTime(NamedTuple):
    number: int
    host_ns: int
    gpu_ns: int | None  # None where torch is not using a GPU


class StepTimer:
    """Times from the end of one step to the end of the next, so the first step, which warms up, is never counted."""

    def __init__(self, most_steps: int = MOST_STEPS) -> None:
        # Of consecutive steps: the number, the host's time, and a torch.cuda.Event or None.
        self._ends: deque[tuple[int, int, Any]] = deque(maxlen=most_steps + 1)
        self._spare_events: list[Any] = []  # making and destroying one costs more than recording it
        self._usual_ns: int | None = None

    def step_ended(self, number: int) -> None:
        """Step `number` has ended, and no profiler ran in it."""
        # Lightning sets the step number back when it goes from one kind of step to another.
        if self._ends and number != self._ends[-1][0] + 1:
            self._ends.clear()
        try:
            event = cuda.record_event(self._spare_events.pop() if self._spare_events else None)
        except RuntimeError:  # a CUDA error is the program's to find
            event = None
        self._ends.append((number, time.perf_counter_ns(), event))

    def finished(self) -> list[StepTime]:
        """The steps that the GPU has finished since the last call. Not for use inside a capture."""
        ends, steps = self._ends, []
        while len(ends) > 1:
            (_, began_ns, first), (number, ended_ns, last) = ends[0], ends[1]
            gpu_ns = None
            if first is not None and last is not None:
                try:
                    if not last.query():
                        break
                    gpu_ns = max(round(first.elapsed_time(last) * 1e6), 0)
                    self._spare_events.append(first)
                except RuntimeError:  # events on different GPUs, or in streams that do not wait for each other
                    pass
            ends.popleft()
            steps.append(StepTime(number, ended_ns - began_ns, gpu_ns))
        return steps

    def usual_step_ns(self) -> int | None:
        """The median of the latest unprofiled steps. Ask once the GPU has finished them."""
        with contextlib.suppress(RuntimeError):
            self._usual_ns = _median_step_ns([] if cuda.capturing() else self.finished()) or self._usual_ns
        self._ends.clear()
        return self._usual_ns


def _median_step_ns(steps: list[StepTime]) -> int | None:
    # A GPU that torch does not drive leaves no events, and then nothing says how far ahead the host was.
    steps = [step for step in steps if step.gpu_ns is not None] if cuda.in_use() else steps
    if len(steps) < FEWEST_STEPS:
        return None
    host_ns = statistics.median_low(step.host_ns for step in steps)
    return max(host_ns, statistics.median_low(step.gpu_ns or 0 for step in steps))  # the slower side sets the pace

"""Watches one process from start to stop. `step` runs in every step of the job, so it does as little as it can."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from graphprof._version import __version__
from graphprof.capture import cuda
from graphprof.capture.nvml import Gpu
from graphprof.capture.profiler import presence
from graphprof.capture.safety import tolerated
from graphprof.capture.session.naming import file_stem
from graphprof.capture.session.ticker import Ticker
from graphprof.capture.watch import pause
from graphprof.capture.watch.detector import Clock, Detector, Timed
from graphprof.capture.watch.series import Series
from graphprof.capture.watch.stacks import PROFILER, Spot
from graphprof.capture.watch.triggers import Triggers, kind_of
from graphprof.capture.watch.watchdog import OpenStep, Watchdog
from graphprof.capture.watch.windows import Windows
from graphprof.common.files import staged
from graphprof.common.units import SECOND
from graphprof.common.warn import warn
from graphprof.common.watch_log import FORMAT_VERSION, SUFFIX, Slow, WatchLog
from graphprof.switches import ranks
from graphprof.switches.imports import imported

SLOWER = 1.5  # a host-bound step drifts by less than this with nothing changed
MAX_TRACES = 5
TICK_S = 0.5  # each reading of the clock takes the interpreter's lock from the job a few times
# The log is written whole, so a kill loses at most this much of it. News is written sooner.
WRITE_NS, NEWS_WRITE_NS = 5 * SECOND, SECOND // 4
SETTLING_STEPS = 2  # after a trace, in which the GPU's queue fills again
RETRIES_NS = 5 * SECOND  # between readings of the allocator's counters, which are slow to gather
LAST_EVENT_S = 0.002  # an idle GPU passes an event well within this. A busy one is not waited for


class Watcher:
    """Starts at once. Its own failure ends the watch with a warning."""

    def __init__(
        self,
        folder: Path,
        slower: float = SLOWER,
        max_traces: int = MAX_TRACES,
        on_slow: Callable[[Slow], None] | None = None,
    ) -> None:
        self.path = folder / f"{file_stem()}{SUFFIX}"
        self.is_open = True
        self._on_slow, self._start_ns = on_slow, time.time_ns()
        self._number, self._unjudged = 0, range(0)  # the steps that a profiler slowed
        self._last_ns = 0  # the length of the latest step that has finished
        self._windows, self._series = Windows(), Series()
        self._detector = Detector(slower, self._found, self._refine)
        self._triggers = Triggers(folder, max_traces)
        self._gpu: Gpu | None = None
        self._has_news = self._could_not_write = False
        self._retries, self._retries_ns, self._retries_are_usual = _allocator_retries(), 0, False
        self._written_ns, self._writing = 0, threading.Lock()
        first = OpenStep(0, time.perf_counter_ns(), threading.get_ident(), False)
        self._watchdog = Watchdog(first, self._detector.limit_ns)
        self._ticker = Ticker("keep the watch's log", TICK_S, self._tick)
        atexit.register(self.close)
        pause.watchers.add(self)

    def step(self) -> None:
        if not self.is_open or pause.is_on:
            return
        try:
            self._step()
        except Exception as error:
            self.close()
            warn(f"graphprof has stopped watching: {str(error) or type(error).__name__}. The job goes on.")

    def leave_out(self, steps: int) -> None:
        """Do not judge so many steps, from the open one on. A trace that is running ends."""
        if self.is_open:
            first = self._unjudged.start if self._number in self._unjudged else self._number
            self._unjudged = range(first, self._number + steps + SETTLING_STEPS)
            with tolerated("end the watch's trace"):
                self._triggers.end(self._number)

    def _step(self) -> None:
        number, triggers, windows = self._number, self._triggers, self._windows
        self._number = number + 1
        if triggers.is_tracing:
            triggers.step(number)
            self._unjudged = range(self._unjudged.start, number + 1 + SETTLING_STEPS)
        now = time.perf_counter_ns()
        self._watchdog.step = OpenStep(number + 1, now, threading.get_ident(), windows.is_on_gpu)
        if windows.add(now) or 0 <= triggers.next_step <= number + 1:
            self._end_window(now)

    def _end_window(self, now: int) -> None:
        if cuda.capturing():  # reading an event would break the capture
            return
        triggers = self._triggers
        self._windows.close(self._detector.usual_ns)
        self._judge_finished()
        if not self.is_open:  # on_slow has stopped the watch
            return
        if self._windows.is_on_gpu and now - self._retries_ns > RETRIES_NS:
            self._retries_ns, self._retries_are_usual = now, self._retried()
        if 0 <= triggers.next_step <= self._number and not triggers.is_tracing:
            with tolerated("trace a slow step"):
                triggers.begin(self._number)
            if triggers.is_tracing:
                self._unjudged = range(self._number, self._number + 1)

    def _judge_finished(self) -> None:
        detector = self._detector
        if _is_profiled() and not self._triggers.is_tracing:
            self._unjudged = range(self._number + 1)
        for number, ns, host_ns in self._windows.finished():
            seen = self._watchdog.take(number)
            if number not in self._unjudged:
                self._series.add(number, ns, detector.clock)
                detector.add(Timed(number, ns, host_ns, seen))
            elif number == self._triggers.awaited_step:
                # It belongs in the list like the others of its kind. The step before shows what the profiler adds.
                added_ns = min(max(self._last_ns - (detector.usual_ns or 0), 0), ns)
                self._series.add(number, ns - added_ns, detector.clock)
                detector.judge(Timed(number, ns - added_ns, host_ns - added_ns, seen))
            else:
                detector.drop_block()
            self._last_ns = ns
        self._watchdog.limit_ns = detector.limit_ns

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        atexit.unregister(self.close)
        self._watchdog.stop()
        with tolerated("end the watch's trace"):
            self._triggers.end(self._number)
        with tolerated("judge the last steps"):
            if not cuda.capturing():
                # On a GPU, an event that is recorded now would count the time since the last step into that step.
                if not self._windows.is_on_gpu:
                    self._windows.close(None)
                time.sleep(LAST_EVENT_S * self._windows.is_on_gpu)
                self._judge_finished()
            self._detector.finish()
            self._series.close(self._detector.clock)
        if self._ticker.stop() and self._gpu:
            self._gpu.close()
        self.write()

    # What the detector asks for

    def _found(self, slow: Slow) -> None:
        self._has_news = True
        self._triggers.consider(slow, self._number)
        if self._on_slow:
            began_ns = time.perf_counter_ns()
            with tolerated("call on_slow"):
                self._on_slow(slow)
            # The callback's own time would make the next step slow, and so call it again.
            self._watchdog.add_timed(Spot(PROFILER), time.perf_counter_ns() - began_ns)

    def _refine(self, spot: Spot) -> Spot:
        # Out of memory, the allocator waits for the GPU and gives its cache back, inside whichever op asked.
        retried = self._windows.is_on_gpu and self._retried() and not self._retries_are_usual
        return (
            spot._replace(cause="allocator") if retried and spot.cause in ("python", "ops", "gpu", "unknown") else spot
        )

    def _retried(self) -> bool:
        """Whether the allocator has run out of memory and tried again, since this was last asked."""
        before, self._retries = self._retries, _allocator_retries()
        return self._retries > before

    # On the ticker's thread

    def _tick(self) -> None:
        if self._gpu is None and self._number and (devices := cuda.devices_in_use()):
            # A rank often touches GPU 0 beside its own.
            self._gpu = Gpu(devices[-1])
        if self._gpu:
            mhz, throttled = self._gpu.clock()
            self._detector.clock = Clock(mhz or None, bool(throttled))
        wait_ns = NEWS_WRITE_NS if self._has_news or self._watchdog.overdue else WRITE_NS
        if time.monotonic_ns() - self._written_ns >= wait_ns:
            self.write()

    def write(self) -> None:
        """A failure is told once, and the next write tries again."""
        if not self._writing.acquire(timeout=WRITE_NS / SECOND):  # a disk that hangs must not hold the job
            return
        self._written_ns, self._has_news = time.monotonic_ns(), False
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with staged(self.path) as draft:
                draft.write_bytes(msgspec.json.encode(self._log()))
        except Exception as error:
            if not self._could_not_write:
                warn(f"graphprof could not write the watch's log in {self.path.parent}: {error}. The job goes on.")
            self._could_not_write = True
        finally:
            self._writing.release()

    def _log(self) -> WatchLog:
        detector, trace_of = self._detector, self._triggers.trace_of
        slow_steps = sorted(detector.slow.copy().values(), key=lambda slow: slow.step)
        return WatchLog(
            FORMAT_VERSION,
            __version__,
            self._start_ns,
            time.time_ns(),
            ended=not self.is_open,
            steps=self._number,
            step_ns=detector.usual_ns,
            rank=ranks.own_rank(),
            max_mhz=self._gpu.record.max_sm_mhz if self._gpu else None,
            series=self._series.points,
            slow_steps=tuple(msgspec.structs.replace(slow, trace=trace_of.get(kind_of(slow))) for slow in slow_steps),
            slow_count=detector.slow_count,
            traces=tuple(self._triggers.traces),
            overdue=self._watchdog.overdue,
        )


def _disown() -> None:
    """A forked child has none of the threads, and must not write its parent's log."""
    for watcher in pause.watchers:
        watcher.is_open = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


def _allocator_retries() -> int:
    """Since the process began. Asking does not start CUDA."""
    torch = imported("torch")
    return torch.cuda.memory_stats().get("num_alloc_retries", 0) if torch else 0


def _is_profiled() -> bool:
    """By the program's own profiler, which slows steps and is no fault."""
    return imported("torch") is not None and presence.recording()

"""When to run, how long to rest and which samples to trust. It knows a GPU only as a `Target`."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import Protocol

from graphprof.common.paced_run import Limits, PacedRun, Sample

# NVML shows a change up to 200 ms late, so until then "not throttled" may be old news.
NVML_DELAY_S = 0.2
# With nothing to tell that the clock is back, rest this long: a power cap lifts within about 400 ms.
RECOVERY_S = 0.5
POLL_S = 0.01
# A clock this close to the full one counts as full: it moves a time by no more than a second timing does.
CLOCK_TOLERANCE = 0.02
# Busy for a third of the time, even a kernel that draws twice the power limit averages well under it.
PAUSE_PER_BURST = 2.0
# Enough independent bursts for a median that repeats within a few tenths of a percent.
ENOUGH_BURSTS = 20
# However little work is asked for: the middle of five bursts is safe from two that were disturbed.
FEWEST_BURSTS = 5
# Functions whose trial times are this close get bursts of one shape. See shared_lengths().
ALIKE = 1.25
# Throttling starts 25 ms or more into a burst, so warming up with a longer call than this would bring it on.
LONGEST_WARM_CALL_MS = 10.0
# Some kernels lower the clock by themselves while they run, however long the GPU has rested: a GELU of 128 MB on an
# H200 by 3.5%. No pause helps, so that clock is accepted once this many short bursts on a rested GPU have shown it.
OWN_DIP_BURSTS = 3
# A power cap takes 10% or more off the clock, so a deeper dip is never taken for the kernel's own.
DEEPEST_OWN_DIP = 0.08
# Caches and the launch path are warm again after one call, or after this long for short calls.
WARM_MS = 0.2
# A power cap settles in about a second. Only the last part of the run is measured, in bursts with no pause.
SUSTAIN_S, SUSTAIN_SETTLE_S, SUSTAIN_BURST_MS = 2.0, 1.2, 50.0
# Launching a graph costs about 5 us. That is 0.5% of a 1 ms replay, or 50 ns a call in a graph of 100 calls.
GRAPH_MS, GRAPH_CALLS = 1.0, 100


class Target(Protocol):
    """The function under test, on its GPU."""

    max_mhz: float  # the GPU's highest clock, which one with locked clocks never reaches; infinite if not known
    call_ms: float  # roughly, one warm-up call
    sample_ms: float  # roughly, one sample with its clock readings

    def burst(self, warm_calls: int, samples: int) -> list[Sample]: ...
    def clock_mhz(self) -> float: ...
    def reports_throttling(self) -> bool | None: ...
    def now(self) -> float: ...
    def sleep(self, seconds: float) -> None: ...


class _FullClock:
    """The clock that a sample must reach to be kept.

    It is the best clock seen, so that a GPU with locked clocks passes. If the GPU was throttled all along, the best
    seen is too low, and the GPU's highest clock is used.
    """

    def __init__(self, target: Target, tolerance: float) -> None:
        self._max_mhz, self._tolerance = target.max_mhz, tolerance
        self.best_mhz = 0.0
        self.seen_throttled = False

    def see(self, mhz: float) -> None:
        # The real clock strays up to 2% over the highest that the GPU reports, and kernels gain nothing by it.
        self.best_mhz = min(max(self.best_mhz, mhz), self._max_mhz)

    @property
    def at_max(self) -> bool:
        return self.best_mhz >= self._max_mhz * (1 - self._tolerance)

    @property
    def mhz(self) -> float:
        return self._max_mhz if self.seen_throttled and not self.at_max and self._max_mhz < math.inf else self.best_mhz


class _Schedule:
    """One target's bursts so far, and the shape and pause of its next."""

    def __init__(self, target: Target, limits: Limits, full: _FullClock, work_ms: float | None) -> None:
        self.target, self._limits, self._full = target, limits, full
        self.bursts: list[list[Sample]] = []
        self._last_was_low = False
        self._dipped_mhz: list[float] = []  # of each burst that ran at a low clock although the GPU had rested
        self._shape = warm_calls, samples = _burst_shape(target, limits.burst_ms)
        self.busy_ms = warm_calls * target.call_ms + samples * target.sample_ms
        self._wanted = ENOUGH_BURSTS if work_ms is None else max(FEWEST_BURSTS, round(work_ms / self.busy_ms))
        self._longest_pause_ms = limits.max_pause_ms if limits.cooldown else 0.0
        self.pause_ms = self.used_pause_ms = min(PAUSE_PER_BURST * self.busy_ms, self._longest_pause_ms)

    def run_burst(self) -> None:
        """After a burst at a low clock, the clock is read first, to tell heat from a dip that the kernel causes."""
        # A longer burst could reach the power cap by itself.
        may_dip = self._last_was_low and self._limits.cooldown and self.busy_ms <= LONGEST_WARM_CALL_MS
        rested = may_dip and self.target.clock_mhz() >= self._full.mhz * (1 - self._limits.tolerance)
        burst = self.target.burst(*self._shape)
        self.bursts.append(burst)
        clocks = [sample.clock_mhz for sample in burst]
        self._full.see(max(clocks))
        self._last_was_low = any(map(self._drops, burst))
        if not self._last_was_low:
            return
        if rested and min(clocks) >= self._full.mhz * (1 - DEEPEST_OWN_DIP):
            self._dipped_mhz.append(statistics.median(clocks))
        else:
            self.pause_ms = min(2 * self.pause_ms, self._longest_pause_ms)

    def _own_mhz(self) -> float:
        """The clock that this target's samples must reach."""
        if len(self._dipped_mhz) < OWN_DIP_BURSTS:
            return self._full.mhz
        return min(self._full.mhz, statistics.median(self._dipped_mhz))

    def _drops(self, sample: Sample) -> bool:
        return sample.clock_mhz < self._own_mhz() * (1 - self._limits.tolerance)

    def pause(self) -> None:
        self.used_pause_ms = self.pause_ms
        self.target.sleep(self.pause_ms / 1000)

    def has_enough(self) -> bool:
        """Counted afresh each time, since the full clock may have risen. A burst's first sample speaks for it."""
        return sum(not self._drops(burst[0]) for burst in self.bursts) >= self._wanted

    def result(self) -> PacedRun:
        samples = [sample for burst in self.bursts for sample in burst]
        dropped = [self._drops(sample) for sample in samples]
        return PacedRun(samples, dropped, self._own_mhz(), self._full.mhz, self.used_pause_ms)


def pace(targets: Sequence[Target], limits: Limits, started: float, work_ms: float | None = None) -> list[PacedRun]:
    """Run rounds of one burst for each target, all on one GPU and held to one clock.

    It ends when each target has had enough bursts at full clock, or when the budget, counted from `started`, is spent.
    With `work_ms`, enough is as many as keep the GPU busy for that long.
    """
    gpu = targets[0]
    deadline = started + limits.budget_s * len(targets)
    full = _FullClock(gpu, limits.tolerance)
    if limits.cooldown:
        _cool_down(gpu, full, deadline)
    schedules = [_Schedule(target, limits, full, work_ms) for target in targets]
    # Shuffled, so that no target always follows the same one. The program's own generator is left alone.
    shuffler = random.Random(0)
    previous: _Schedule | None = None
    first_burst_s, ever_throttled = gpu.now(), False
    while True:
        for schedule in shuffler.sample(schedules, len(schedules)):
            if previous:
                previous.pause()
            previous = schedule
            schedule.run_burst()
            if not limits.cooldown and not full.at_max:
                # With no rest, only NVML can tell a locked clock from a throttled one, and only after its delay.
                ever_throttled = ever_throttled or bool(gpu.reports_throttling())
                full.seen_throttled = ever_throttled or gpu.now() - first_burst_s < NVML_DELAY_S
        round_s = sum(schedule.busy_ms + schedule.pause_ms for schedule in schedules) / 1000
        if all(schedule.has_enough() for schedule in schedules) or gpu.now() + round_s > deadline:
            return [schedule.result() for schedule in schedules]


def shared_lengths(call_ms: Sequence[float]) -> list[float]:
    """The lengths to plan bursts by: calls that take about as long as each other all get the longest of theirs.

    Otherwise noise in the trial calls could give one of two equal functions an extra call in each burst or graph,
    and with it a slightly different time.
    """
    planned: dict[float, float] = {}
    longest = math.inf
    for ms in sorted(call_ms, reverse=True):
        if ms * ALIKE < longest:
            longest = ms
        planned[ms] = longest
    return [planned[ms] for ms in call_ms]


def _cool_down(target: Target, full: _FullClock, deadline: float) -> None:
    """Rest until earlier work no longer holds the clock down, or a steady low clock would pass for the full one."""
    started = target.now()
    give_up = started + (deadline - started) * 2 / 3
    while True:
        full.see(target.clock_mhz())
        if full.at_max or recovered(target.reports_throttling(), target.now() - started):
            return
        if target.now() >= give_up:
            full.seen_throttled = True
            return
        target.sleep(POLL_S)


def recovered(reports_throttling: bool | None, rested_s: float) -> bool:
    """Whether a GPU that has idled for `rested_s` has its clock back. None is for a GPU that cannot be asked."""
    if reports_throttling is None:
        return rested_s >= RECOVERY_S
    return not reports_throttling and rested_s >= NVML_DELAY_S


def _burst_shape(target: Target, burst_ms: float) -> tuple[int, int]:
    """How many warm-up calls and samples fit a burst. There is always one sample."""
    warm_calls = 0 if target.call_ms > LONGEST_WARM_CALL_MS else max(1, int(WARM_MS / target.call_ms))
    return warm_calls, max(1, int((burst_ms - warm_calls * target.call_ms) / target.sample_ms))


def sustain(target: Target) -> list[Sample]:
    """Run flat out, and return the samples taken once the clock has settled: at least one."""
    started = target.now()
    samples: list[Sample] = []
    while not samples or target.now() - started < SUSTAIN_S:
        burst = target.burst(int(SUSTAIN_BURST_MS / target.call_ms), 1)
        if target.now() - started >= SUSTAIN_SETTLE_S:
            samples += burst
    return samples


def fit_calls(call_ms: float, burst_ms: float, wanted: int | None) -> int:
    """The calls to capture in one graph. By default, just enough of them to hide the cost of launching it."""
    most = max(1, int((burst_ms - call_ms) / call_ms))  # one call is spent on warming up
    return min(most, wanted or max(1, min(GRAPH_CALLS, int(GRAPH_MS / call_ms))))

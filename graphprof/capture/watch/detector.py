"""Learns a job's usual step, and finds the steps and the stretches that are slower. It reads no clock itself."""

import statistics
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from graphprof.capture.watch.blame import ENOUGH, UNKNOWN, blame
from graphprof.capture.watch.stacks import PROFILER, Spot
from graphprof.capture.watch.watchdog import MOST_SPOTS, Seen
from graphprof.common.units import MS, SECOND
from graphprof.common.watch_log import Slow

WARM_UP_STEPS = 5  # the first steps compile, capture graphs and grow the allocator's pool
BLOCK = 16  # steps that are judged together. Their level leaves out the longest, which are judged alone
TRIMMED = 2
RECENT_STEPS = 64
RECENT_BLOCKS = 128  # give a stretch its medians, which are taken again after each block
USUAL_BLOCKS = 16  # the usual step is fixed after so many, so that a slow creep is seen
# A busy machine holds any process up for some milliseconds. A longer delay counts if its cause was seen, and one
# that outlasts the watchdog's period counts in any case.
MIN_EXTRA_NS, MIN_UNEXPLAINED_NS = 10 * MS, 50 * MS
# A slow step also stands this many times further above the longest tenth than that stands above the median.
HIGH_SPREADS = 3
MIN_LASTING_LOSS_NS = SECOND // 4  # a slowdown that has cost less is not worth a trace
# With a limit on the clock as the proof, a smaller slowdown is reported than `slower` asks for.
MIN_CLOCK_CHANGE = 0.05
# The least part of a slowdown that the clock must explain. A power limit costs more than NVML's clock shows: a matmul
# that took 20% longer under one read a clock only 9% lower.
MIN_CLOCK_SHARE = 1 / 3
RECOVERED = 0.25  # a slowdown is over once this share of it is left
MOST_LISTED = 200
NO_LIMIT_NS = 10 * SECOND  # until the usual step is known


class Clock(NamedTuple):
    mhz: float | None = None
    throttled: bool = False


class Timed(NamedTuple):
    number: int
    ns: int
    host_ns: int
    seen: Seen | None


@dataclass
class _Stretch:
    """Blocks of steps, added up."""

    # The block in which a slowdown began. It has usual steps too, so it is not added.
    opening: list[Timed] = field(default_factory=list)
    blocks: int = 0
    level: float = 0  # the median of `levels`
    levels: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_BLOCKS))
    host_levels: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_BLOCKS))
    clocks: deque[Clock] = field(default_factory=lambda: deque(maxlen=RECENT_BLOCKS))
    profile: Counter[Spot] = field(default_factory=Counter)

    def add(self, block: list[Timed], clock: Clock) -> None:
        kept = sorted(block, key=lambda step: step.ns)[:-TRIMMED]
        self.blocks += 1
        self.levels.append(_level(block))
        self.level = statistics.median(self.levels)
        self.host_levels.append(statistics.fmean(step.host_ns for step in kept))
        self.clocks.append(clock)
        for step in kept:
            if step.seen:
                self.profile.update(dict(step.seen.likely))
        if len(self.profile) > MOST_SPOTS:
            self.profile = Counter(dict(self.profile.most_common(MOST_SPOTS // 2)))

    @property
    def mhz(self) -> float | None:
        read = [clock.mhz for clock in self.clocks if clock.mhz]
        return statistics.median(read) if read else None

    @property
    def throttled(self) -> bool:
        """In half of the blocks or more."""
        return 2 * sum(clock.throttled for clock in self.clocks) >= max(len(self.clocks), 1)

    @property
    def a_step(self) -> dict[Spot, float]:
        return {spot: ns / (self.blocks * (BLOCK - TRIMMED)) for spot, ns in self.profile.items()}


def _level(block: list[Timed]) -> float:
    return sum(sorted([step.ns for step in block])[:-TRIMMED]) / (BLOCK - TRIMMED)


class Detector:
    """`report` is told of each slow step and slowdown. `refine` may name a cause that no stack shows."""

    def __init__(
        self, slower: float, report: Callable[[Slow], None], refine: Callable[[Spot], Spot] = lambda spot: spot
    ) -> None:
        self.limit_ns = NO_LIMIT_NS
        self.usual_ns: int | None = None
        self.slow: dict[int, Slow] = {}  # by step
        self.slow_count = 0
        self.clock = Clock()  # the watcher keeps it current
        self._slower, self._report, self._refine = slower, report, refine
        self._block: list[Timed] = []
        self._recent: deque[int] = deque(maxlen=RECENT_STEPS)
        self._median_ns = 0
        self._usual, self._suspect, self._faster = _Stretch(), _Stretch(), _Stretch()
        self._usual_blocks = 0  # all that were as fast as the usual stretch, which keeps only its first ones
        self._plateau = self._usual  # what the job does now: the usual stretch, or the start of a slowdown
        self._lasting: Slow | None = None
        self._ended: Slow | None = None  # the slowdown before that
        self._alone: deque[tuple[int, str]] = deque(maxlen=MOST_LISTED * BLOCK)  # slow steps, and their causes
        self._fastest_ns, self._fastest_mhz = float("inf"), 0.0  # of the usual blocks whose clock was read

    def add(self, step: Timed) -> None:
        if step.number < WARM_UP_STEPS:
            return
        self._block.append(step)
        if self._median_ns:
            self.judge(step)
        elif len(self._block) < BLOCK:
            self.usual_ns = statistics.median_low(each.ns for each in self._block)
        if len(self._block) == BLOCK:
            block, self._block = self._block, []
            self._judge_block(block)

    def finish(self) -> None:
        """Judge the steps of a job that has ended inside its first block."""
        if self._block and not self._median_ns:
            self._begin_with(self._block)

    def _begin_with(self, block: list[Timed]) -> None:
        self._learn(block, anew=True)
        for step in block:
            self.judge(step)

    def drop_block(self) -> None:
        """Forget the steps that have not been judged together yet, since a profiler slowed some."""
        self._block, self._suspect = [], _Stretch()

    def judge(self, step: Timed) -> None:
        if step.ns <= self.limit_ns:
            return
        spot = self._blame(
            step.seen.sure if step.seen else {}, step.ns - self._median_ns, step.host_ns - self._median_ns
        )
        spot = self._refine(spot)
        if spot.cause != PROFILER and (spot != UNKNOWN or step.ns - self._median_ns >= MIN_UNEXPLAINED_NS):
            self._alone.append((step.number, spot.cause))
            self._note(Slow(step.number, step.ns, self._median_ns, spot.cause, spot.where))

    def _blame(self, seen: Mapping[Spot, float], extra_ns: float, host_extra_ns: float) -> Spot:
        if host_extra_ns < ENOUGH * extra_ns:  # the host went on launching, and the GPU fell behind
            return Spot("gpu")
        return blame(seen, self._plateau.a_step, extra_ns)

    def _note(self, slow: Slow) -> None:
        self.slow_count += 1
        self.slow[slow.step] = slow
        if len(self.slow) > MOST_LISTED:
            del self.slow[min(self.slow.values(), key=lambda each: (each.lasting, each.ns - each.usual_ns)).step]
        self._report(slow)

    def _judge_block(self, block: list[Timed]) -> None:
        level, clock = _level(block), self.clock
        if not self._usual.blocks or level * self._slower < self._usual.level:
            self._judge_faster(block, clock)
        elif level >= self._slower * self._plateau.level or self._may_be_held_down(level, clock):
            self._faster = _Stretch()
            if self._suspect.opening:
                self._suspect.add(block, clock)
                self._judge_suspect(block)
            else:
                self._suspect.opening = block
        else:
            if self._suspect.opening or self._faster.blocks:
                self._suspect, self._faster = _Stretch(), _Stretch()
            is_over = self._lasting and level - self._lasting.usual_ns <= RECOVERED * self._lasting_extra_ns
            if is_over:
                self._end_slowdown(block[0].number)
            if self._plateau.blocks < USUAL_BLOCKS:
                self._plateau.add(block, clock)
            self._usual_blocks += self._lasting is None
            self._keep_fastest(level, clock)
            self._learn(block, anew=bool(is_over))
        self.usual_ns = round(self._usual.level if self._lasting is None else self._lasting.usual_ns)

    def _judge_faster(self, block: list[Timed], clock: Clock) -> None:
        """Faster steps become the usual ones once there are as many. So a warm-up ends, and an evaluation passes."""
        self._end_slowdown(block[0].number)
        self._suspect = _Stretch()
        self._faster.add(block, clock)
        if self._faster.blocks < self._usual_blocks:
            return
        self._usual = self._plateau = self._faster
        self._faster, self._usual_blocks = _Stretch(), self._usual.blocks
        self._fastest_ns, self._fastest_mhz = float("inf"), 0.0
        self._keep_fastest(_level(block), clock)
        if self._median_ns:
            self._learn(block, anew=True)
        else:
            self._begin_with(block)

    @property
    def _lasting_extra_ns(self) -> int:
        return self._lasting.ns - self._lasting.usual_ns if self._lasting else 0

    def _keep_fastest(self, level: float, clock: Clock) -> None:
        """NVML shows a limit late, so the first blocks under it count as usual. Hence the fastest is the measure."""
        if clock.mhz:
            self._fastest_ns, self._fastest_mhz = min(self._fastest_ns, level), max(self._fastest_mhz, clock.mhz)

    def _is_held_down(self, level: float, mhz: float) -> bool:
        is_lower = mhz <= (1 - MIN_CLOCK_CHANGE) * self._fastest_mhz
        return self._lasting is None and is_lower and level >= (1 + MIN_CLOCK_CHANGE) * self._fastest_ns

    def _may_be_held_down(self, level: float, clock: Clock) -> bool:
        """A limited clock wavers, so a block that goes on with a suspect stretch is judged by the stretch's clock."""
        mhz = self._suspect.mhz or clock.mhz
        return mhz is not None and (clock.throttled or self._suspect.throttled) and self._is_held_down(level, mhz)

    def _judge_suspect(self, block: list[Timed]) -> None:
        suspect, plateau = self._suspect, self._plateau
        mhz = suspect.mhz or self._fastest_mhz
        by_clock = suspect.throttled and self._is_held_down(suspect.level, mhz)
        before = self._fastest_ns if by_clock else plateau.level
        extra = suspect.level - before
        if extra * suspect.blocks * BLOCK < MIN_LASTING_LOSS_NS:
            return
        host_extra = statistics.median(suspect.host_levels) - before
        spot = self._blame(suspect.a_step, extra, host_extra)
        clocks_part = before * (self._fastest_mhz / mhz - 1) if by_clock else 0
        if by_clock and clocks_part >= MIN_CLOCK_SHARE * extra and spot.cause != "dataloader":
            spot = Spot("throttle")
        self._suspect = _Stretch()
        if spot.cause == PROFILER or (spot.cause != "throttle" and suspect.level < self._slower * plateau.level):
            return
        first = next((step for step in suspect.opening if step.ns >= before + extra / 2), suspect.opening[0]).number
        first = self._take_back(first, spot.cause)
        self._end_slowdown(first)
        usual_ns = round(self._fastest_ns if spot.cause == "throttle" else self._usual.level)
        where = f"{self._fastest_mhz:,.0f} to {mhz:,.0f} MHz" if spot.cause == "throttle" else spot.where
        cause = "code" if spot == UNKNOWN else spot.cause
        self._plateau = suspect
        self._learn(block, anew=True)
        self._begin_slowdown(Slow(first, round(suspect.level), usual_ns, cause, where, lasting=True))

    def _begin_slowdown(self, slow: Slow) -> None:
        """A short relief does not end a slowdown. Any pause lets a hot GPU speed up for a while, a trace's too."""
        ended = self._ended
        if ended and ended.until is not None and slow.ns < self._slower * ended.ns:
            is_same = slow.cause == ended.cause and (slow.where == ended.where or slow.cause == "throttle")
            if is_same and (slow.step - ended.until) * (ended.ns - ended.usual_ns) < MIN_LASTING_LOSS_NS:
                self._lasting = self.slow[ended.step] = msgspec.structs.replace(ended, until=None)
                return
        self._lasting = slow
        self._note(slow)

    def _take_back(self, first: int, cause: str) -> int:
        """Drops the slow steps that were the start of a slowdown, and returns the first of them."""
        while self._alone:
            step, its_cause = self._alone[-1]
            if step < first and (step < first - BLOCK or its_cause != cause):
                break
            self.slow.pop(self._alone.pop()[0], None)
            self.slow_count -= 1
            first = min(first, step)
        return first

    def _end_slowdown(self, step: int) -> None:
        if self._lasting and self._lasting.step in self.slow:
            self._ended = self.slow[self._lasting.step] = msgspec.structs.replace(self._lasting, until=step)
        self._lasting, self._plateau = None, self._usual

    def _learn(self, block: list[Timed], *, anew: bool) -> None:
        """Sets the limit for a step alone, from this block and, unless `anew`, the steps before it."""
        if anew:
            self._recent.clear()
        self._recent.extend(step.ns for step in block if anew or step.ns <= self.limit_ns)
        ordered = sorted(self._recent)
        # Never the longest, which among few steps may be the slow one.
        median, high = ordered[len(ordered) // 2], ordered[min(len(ordered) * 9 // 10, len(ordered) - 2)]
        self._median_ns = max(median, 1)
        self.limit_ns = max(round(self._slower * median), median + MIN_EXTRA_NS, high + HIGH_SPREADS * (high - median))

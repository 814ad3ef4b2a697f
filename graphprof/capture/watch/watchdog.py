"""Sees what the job does in each step: it samples the stack from a thread, and times what has a hook.

Usual steps are sampled too, though rarely. A stall early in a long step is over before the step is overdue, and shows
only as a place that took longer than it usually does.
"""

import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from graphprof.capture.safety import tolerated
from graphprof.capture.session.marks import Marks
from graphprof.capture.watch.blame import COLLECTING, COMPILING, LOADING
from graphprof.capture.watch.stacks import Spot, spot_of, stack_of
from graphprof.common.record import GC_MARK
from graphprof.common.units import MS, SECOND
from graphprof.common.watch_log import Overdue
from graphprof.switches.switch_set import patch_on_import
from graphprof.switches.undo_log import UndoLog

# Each sample takes the interpreter's lock from the job, which is felt in a launch-bound step.
PERIOD_NS, OVERDUE_PERIOD_NS = 50 * MS, 4 * MS
# The stack of a step goes to disk once it is this much overdue, in case that it never ends.
HANG_NS = SECOND
MIN_TIMED_NS = MS // 2  # a shorter wait explains no slowdown
MOST_SPOTS = 256  # in one step
MOST_WAITING_STEPS = 4096  # whose samples have not been collected


class Seen(NamedTuple):
    """The ns of one step, by spot."""

    likely: Counter[Spot]  # each sample stands for its whole period, which is right on average over many steps
    sure: Counter[Spot]  # only what this step's own samples show


class OpenStep(NamedTuple):
    number: int
    began_ns: int
    thread: int
    on_gpu: bool


class Watchdog:
    """The watcher sets `step` and `limit_ns`. The thread makes no CUDA call, since one could break a capture."""

    def __init__(self, step: OpenStep, limit_ns: int) -> None:
        self.step, self.limit_ns = step, limit_ns
        self.overdue: Overdue | None = None
        self._seen: dict[int, Seen] = {}  # by step
        self._timed: deque[tuple[int, Spot, int]] = deque(maxlen=MOST_WAITING_STEPS)
        self._last: tuple[int, Spot | None, int] = (-1, None, 0)  # a sample's step, its spot, and its ns in doubt
        self._marks = Marks(self._begin_mark, self._end_mark)
        self._patches = patch_on_import({"torch.utils.data.dataloader": self._time_batches})
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="graphprof: watch the steps", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._patches.restore()
        self._marks.stop()
        self._thread.join(1)
        self.overdue = None

    def take(self, number: int) -> Seen | None:
        """What was seen in a step that has ended."""
        while self._timed:
            step, spot, ns = self._timed.popleft()
            self._add(step, spot, ns, ns)
        return self._seen.pop(number, None)

    def add_timed(self, spot: Spot, ns: int) -> None:
        self._timed.append((self.step.number, spot, ns))

    def _begin_mark(self, label: str) -> tuple[Spot, int]:
        return COLLECTING if label == GC_MARK else COMPILING, time.perf_counter_ns()

    def _end_mark(self, mark: tuple[Spot, int]) -> None:
        if (ns := time.perf_counter_ns() - mark[1]) >= MIN_TIMED_NS:
            self._timed.append((self.step.number, mark[0], ns))

    def _time_batches(self, log: UndoLog, module: ModuleType) -> None:
        def next_batch(original: Callable[[Any], Any], batches: Any) -> Any:
            began_ns = time.perf_counter_ns()
            batch = original(batches)
            if threading.get_ident() == self.step.thread:  # a thread that fetches ahead holds no step up
                self._end_mark((LOADING, began_ns))
            return batch

        log.wrap(module._BaseDataLoaderIter, "__next__", next_batch)

    def _run(self) -> None:
        with tolerated("sample the stack, so slow steps will have no place"):
            period_ns, last_ns = PERIOD_NS, time.perf_counter_ns()
            while not self._stopping.wait(period_ns / SECOND):
                now = time.perf_counter_ns()
                period_ns, last_ns = self._sample(now, now - last_ns, period_ns), now

    def _sample(self, now: int, passed_ns: int, period_ns: int) -> int:
        """Returns the time until the next sample."""
        step = self.step
        if (frame := sys._current_frames().get(step.thread)) is None:
            return PERIOD_NS
        spot, running_ns = spot_of(frame, on_gpu=step.on_gpu), max(now - step.began_ns, 0)
        number, last_spot, in_doubt_ns = self._last
        if number == step.number:  # a second sample in the same function vouches for the first
            is_same = last_spot is not None and last_spot[:3] == spot[:3]
            sure_ns, in_doubt_ns = passed_ns + in_doubt_ns * is_same, 0
        else:  # a late sample was kept waiting by code that held the lock, which gives it up in its own frame
            sure_ns = min(max(passed_ns - period_ns, 0), running_ns)
            in_doubt_ns = min(passed_ns, running_ns) - sure_ns
        self._last = step.number, spot, in_doubt_ns
        self._add(step.number, spot, passed_ns, sure_ns)
        hangs = running_ns > self.limit_ns + HANG_NS
        self.overdue = Overdue(step.number, running_ns, spot.where, stack_of(frame)) if hangs else None
        if hangs or running_ns < self.limit_ns / 2:
            return PERIOD_NS
        return min(max(self.limit_ns - running_ns, OVERDUE_PERIOD_NS), PERIOD_NS)  # look again as it falls overdue

    def _add(self, number: int, spot: Spot, likely_ns: int, sure_ns: int) -> None:
        if (seen := self._seen.get(number)) is None:
            if len(self._seen) >= MOST_WAITING_STEPS:
                self._seen.clear()
            seen = self._seen[number] = Seen(Counter(), Counter())
        if spot in seen.likely or len(seen.likely) < MOST_SPOTS:
            seen.likely[spot] += likely_ns
            seen.sure[spot] += sure_ns

"""Decides which steps to trace, and runs a session over them."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from graphprof.capture import cuda
from graphprof.capture.profiler import presence
from graphprof.capture.watch.detector import BLOCK
from graphprof.common.watch_log import Slow, Traced

if TYPE_CHECKING:
    from graphprof.capture.session.recorder import Recorder

# The slow step and three on each side, which are enough for the analysis to tell it from the usual one.
TRACED_STEPS = 7
# Slow steps that lie closer together may be the start of a slowdown, which is then traced as that.
MIN_RECURRING_STEPS = 4 * BLOCK
MOST_KINDS = 256  # of slow steps that are remembered, in case that they recur

_Kind = tuple[str, str, bool]  # a slow step's cause, its place, and whether it lasts


class Triggers:
    def __init__(self, folder: Path, most: int) -> None:
        self.traces: list[Traced] = []
        self.trace_of: dict[_Kind, str] = {}  # by the kind of slow step that set it off
        self.next_step = -1  # the profiler warms up in this step
        self.awaited_step = -1  # the traced step that is expected to be slow
        self._folder, self._left = folder, most
        self._seen: dict[_Kind, tuple[int, int]] = {}  # the first step of each kind, and the last
        self._due: dict[_Kind, int] = {}
        self._done: set[_Kind] = set()
        self._running: tuple[Recorder, _Kind, int] | None = None

    def consider(self, slow: Slow, now: int) -> None:
        """A slowdown is traced at once. A step that recurs is traced where it would next come, at the same distance."""
        kind = kind_of(slow)
        # Nothing foretells a stall of the machine, and the stack has said all there is of a compilation.
        if not self._left or kind in self._done or slow.cause in ("unknown", "compile"):
            return
        if slow.lasting:
            self._due = {kind: now} | {each: step for each, step in self._due.items() if each[:2] != kind[:2]}
        elif kind in self._seen or len(self._seen) < MOST_KINDS:
            first, last = self._seen.get(kind, (slow.step, slow.step))
            self._seen[kind], period = (first, slow.step), slow.step - last
            if slow.step - first >= MIN_RECURRING_STEPS:
                due = slow.step + period - TRACED_STEPS // 2 - 1
                self._due[kind] = due + period * max(-((due - now) // period), 0)
        self.next_step = min(self._due.values(), default=-1)

    @property
    def is_tracing(self) -> bool:
        return self._running is not None

    def begin(self, number: int) -> None:
        """Before step `number`, once `next_step` has come."""
        kind = min(self._due, key=self._due.__getitem__)
        is_on_time = self._due.pop(kind) == number or kind[2]
        self.next_step = min(self._due.values(), default=-1)
        if not (is_on_time and self._left and "torch" in sys.modules) or presence.running() or cuda.capturing():
            return
        from graphprof.capture.session.cycle import Settings
        from graphprof.capture.session.recorder import Recorder

        self._left -= 1
        self._done.add(kind)
        schedule = sys.modules["torch"].profiler.schedule(wait=0, warmup=1, active=TRACED_STEPS, repeat=1)
        # Graphs stay on: the step must be the one that was slow, and the other ranks know nothing of this trace.
        recorder = Recorder(self._folder, Settings(graphs=True), {"schedule": schedule, "with_stack": True})
        recorder.open(all_threads=False)
        self._running = recorder, kind, number + 1
        self.awaited_step = -1 if kind[2] else number + 1 + TRACED_STEPS // 2

    def step(self, number: int) -> None:
        """Step `number` has ended, in a trace."""
        if self._running:
            self._running[0].step()
            if number + 1 >= self._running[2] + TRACED_STEPS:
                self.end(number + 1)

    def end(self, steps: int) -> None:
        running, self._running = self._running, None
        if running:
            recorder, kind, first = running
            recorder.close()
            for path in recorder.paths:
                self.traces.append(Traced(path.name, first, max(steps - first, 0)))
                self.trace_of[kind] = path.name
            # Or the profiler's objects would soon set off a collection in one of the job's steps.
            if gc.isenabled() and not cuda.capturing():
                gc.collect()


def kind_of(slow: Slow) -> _Kind:
    return slow.cause, slow.where, slow.lasting

"""Makes each run of the program's own torch profiler a session's cycle.

The program still starts, stops and exports its profiler. The record and the clock samples are added to each file that
it exports, after torch has written that file whole.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphprof.capture.profiler import owner, presence
from graphprof.capture.safety import tolerated, uninterrupted
from graphprof.capture.session.cycle import Cycle, Settings
from graphprof.capture.session.graph_skips import GraphSkips
from graphprof.capture.session.sampler import ClockSample
from graphprof.capture.session.splice import splice_in_place
from graphprof.capture.session.step_timer import StepTimer
from graphprof.common.record import SessionRecord

# These start a profiler as a stopwatch. Turning replay off would change what they measure.
_TIMING_MODULES = ("graphprof.", "torch._inductor.")
# Frames between the code that starts a profiler and the listener.
_PROFILER_MODULES = (
    "graphprof.capture.session.",
    "graphprof.capture.profiler.",
    "graphprof.switches.",
    "torch.profiler.",
    "torch.autograd.",
    "contextlib",
)


@dataclass(frozen=True)
class _Run:
    """One cycle of the program's profiler, from its warm-up to its stop."""

    profiler: Any  # the autograd profiler, which torch.profiler.profile drives
    cycle: Cycle
    timer: StepTimer | None


class AttachedCycles(owner.Listener):
    """Makes a session's cycle of each run of the program's own profilers. All handles share one."""

    layer = owner.Layer.ATTACHMENT

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.run: _Run | None = None
        self._skips = GraphSkips()
        # By torch.profiler.profile, which has the schedule and outlives the autograd profiler of each cycle.
        self._timers = weakref.WeakKeyDictionary[Any, StepTimer]()

    def install(self) -> None:
        self._skips.start()
        owner.subscribe(self)

    def remove(self) -> None:
        with tolerated("note its switches in the profiler's trace"):
            if self.run is not None and presence.recording():
                owner.add_record(self.run.cycle.record(own_profiler=False))
        self._end_run()
        self._skips.stop()
        owner.unsubscribe(self)

    @contextlib.contextmanager
    def stepping(self, profile: Any) -> Iterator[None]:
        if profile.current_action.name == "NONE" and self.run is None and not _is_a_sessions(profile):
            with tolerated("time the step"):
                self._timers.setdefault(profile, StepTimer()).step_ended(profile.step_num)
        yield

    @contextlib.contextmanager
    def preparing(self, profiler: Any) -> Iterator[None]:
        if _belongs_to_program():
            with owner.exclusive():
                self._end_run()  # of a profiler that was never stopped
                timer = next((timer for profile, timer in self._timers.items() if profile.profiler is profiler), None)
                self.run = _Run(profiler, Cycle(self.settings, self._skips), timer)
                self.run.cycle.switch_off()
        with self._ended_on_failure(profiler):
            yield

    @contextlib.contextmanager
    def starting(self, profiler: Any) -> Iterator[None]:
        run = self._run_of(profiler)
        with self._ended_on_failure(profiler), run.cycle.begin() if run else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def stopping(self, profiler: Any) -> Iterator[None]:
        if (run := self._run_of(profiler)) is None:
            yield
            return
        try:
            with run.cycle.end(profiler):
                yield
        finally:
            self._end_run()
        with tolerated("add its record to the profiler's trace"):
            profiler.export_chrome_trace = _RecordedExport(profiler, run.cycle.record(run.timer), run.cycle.samples)

    def _run_of(self, profiler: Any) -> _Run | None:
        run = self.run
        return run if run is not None and run.profiler is profiler else None

    @contextlib.contextmanager
    def _ended_on_failure(self, profiler: Any) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self._run_of(profiler):
                self._end_run()
            raise

    def _end_run(self) -> None:
        with owner.exclusive():
            run, self.run = self.run, None
            if run is not None:
                run.cycle.stop_instruments()
                run.cycle.switch_back()

    def forget_parents_run(self) -> None:
        """A forked child has neither the parent's profiler nor its sampling thread."""
        run, self.run = self.run, None
        self._timers.clear()
        if run is not None:
            run.cycle.stop_marks()
            run.cycle.switch_back()


class _RecordedExport:
    """One finished profiler's `export_chrome_trace`. All torch's exporters go through that, also after detach()."""

    def __init__(self, profiler: Any, record: SessionRecord, samples: Sequence[ClockSample]) -> None:
        self._profiler = weakref.ref(profiler)  # a cycle would keep its events in memory until a full collection
        self._run = _run_id(profiler)
        self._record = record
        self._samples = samples

    def __call__(self, path: str, *args: Any, **kwargs: Any) -> Any:
        profiler: Any = self._profiler()
        with uninterrupted():
            result = type(profiler).export_chrome_trace(profiler, path, *args, **kwargs)
            if _run_id(profiler) == self._run:
                with tolerated(f"add its record to {path}, which stays as torch wrote it"):
                    splice_in_place(path, self._record, self._samples)
        return result


def _run_id(profiler: Any) -> int:
    """With acc_events, one profiler serves many cycles, of which the later ones may come after detach()."""
    return getattr(profiler, "profiling_start_time_ns", 0)


def _is_a_sessions(profile: Any) -> bool:
    """A session times its own steps."""
    return type(profile).__module__.startswith("graphprof.")


def _belongs_to_program() -> bool:
    """Whether the profiler that this thread is starting is the program's own."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PROFILER_MODULES):
        frame = frame.f_back
    is_stopwatch = frame.f_globals.get("__name__", "").startswith(_TIMING_MODULES)
    return not is_stopwatch and owner.caller() is owner.Caller.PROGRAM

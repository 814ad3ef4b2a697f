"""Runs a session from start to stop: switches, profiler, instruments and file, once for each cycle."""

import atexit
import contextlib
import enum
import functools
import os
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from graphprof.capture import cuda, main_thread
from graphprof.capture.profiler import owner, presence
from graphprof.capture.safety import tolerated
from graphprof.capture.session import attachment, termination
from graphprof.capture.session.budget import Budget
from graphprof.capture.session.cycle import Cycle, Settings
from graphprof.capture.session.graph_skips import GraphSkips
from graphprof.capture.session.memory import AllocatorHistory
from graphprof.capture.session.naming import file_stem
from graphprof.capture.session.profiler import ManagedProfiler
from graphprof.capture.session.room import release_freed_memory
from graphprof.capture.session.step_timer import StepTimer
from graphprof.common.record import SwitchStatus
from graphprof.common.units import count
from graphprof.common.warn import warn
from graphprof.switches import ranks


class Phase(enum.Enum):
    """Where graphprof's own profiler is in a cycle."""

    IDLE = enum.auto()
    WARMING_UP = enum.auto()
    RECORDING = enum.auto()
    OVERDUE = enum.auto()  # to be stopped and saved once its own thread comes by, and the job can afford it
    CANCELLED = enum.auto()  # by a profiler on another thread: to be stopped, but exporting it would crash


class Urge(enum.IntEnum):
    """How much a stop is needed. A stop takes time and memory, which the job may need more."""

    DUE = enum.auto()  # a long one waits while the job is on its way to a checkpoint
    ASKED = enum.auto()  # the trace is wanted now, or never: it waits only for memory
    FORCED = enum.auto()  # another profiler is starting, and two would crash


class Recorder(owner.Listener):
    """Serves one start and stop of a session. Every change of state is made under `owner.lock`."""

    layer = owner.Layer.SESSION

    def __init__(
        self, folder: Path, settings: Settings, options: dict[str, Any], only_ranks: Collection[int] | None = None
    ) -> None:
        self.paths: list[Path] = []
        self.is_open = False
        self.why_no_trace = ""
        self._folder = folder
        self._settings = settings
        self._only_ranks = only_ranks
        self._skips = GraphSkips()
        self._timer = StepTimer()
        self._has_schedule = bool(options.get("schedule"))
        self._on_trace_ready = options.get("on_trace_ready")
        if settings.memory:  # the profiler's stacks name the modules
            options = {"with_stack": True, **options, "profile_memory": True}
        self._history: AllocatorHistory | None = None
        self._profiler = ManagedProfiler(self, options)
        self._phase = Phase.IDLE
        self._cycle: Cycle | None = None  # the latest
        self._recorded: Cycle | None = None  # the one that the profiler runs for
        self._budget: Budget | None = None  # of that cycle, once it records
        self._is_muted = False
        self._callback_due = False
        self._pid = os.getpid()

    @property
    def profile(self) -> Any:
        return self._profiler.profile

    @property
    def switches(self) -> tuple[SwitchStatus, ...]:
        return self._cycle.switches if self._cycle else ()

    @property
    def has_recorded(self) -> bool:
        """Whether anything was recorded.

        Also true if the recorder has tried and has said why it could not, so that no second warning is needed.
        """
        return bool(self.paths or self.why_no_trace) or self._phase is not Phase.IDLE or os.getpid() != self._pid

    def open(self, *, all_threads: bool) -> None:
        try:
            with _exclusive():
                self._pid, self.is_open = os.getpid(), True
                # Only the main thread can be interrupted, so elsewhere the budget's own thread must be able to stop it.
                unreachable = threading.current_thread() is not threading.main_thread() and not self._has_schedule
                if all_threads or unreachable or self._settings.probe_clock:
                    self._profiler.follow_all_threads()
                atexit.register(self.close_for_good)
                owner.subscribe(self)
                self._skips.start()
                if self._settings.memory and (ranks.own_rank() or 0) in (self._only_ranks or [ranks.own_rank() or 0]):
                    with tolerated("record where memory is allocated"):
                        self._history = AllocatorHistory()
                self.profile.start()
        except BaseException:  # a `with` block that fails to start is never left
            self.close()
            raise

    def step(self) -> None:
        if os.getpid() != self._pid:
            return
        with owner.lock:
            self.catch_up()
            if self.is_open:
                self.profile.step()

    def close(self) -> None:
        with _exclusive():
            was_open, self.is_open = self.is_open, False
            try:
                if was_open and self._phase is not Phase.RECORDING and os.getpid() == self._pid:
                    self._save_failure()
                self._end_cycle(mid_step=True)
                self.trace_ready()
            finally:
                if was_open and os.getpid() == self._pid:
                    with tolerated("close the profiler"):
                        self.profile.__exit__(None, None, None)
                self._skips.stop()
                if self._history and os.getpid() == self._pid:
                    with tolerated("stop the allocator's history"):
                        self._history.stop()
                self._leave_if_done()

    def close_for_good(self) -> None:
        self.close()
        self.catch_up(Urge.ASKED)

    def catch_up(self, urge: Urge = Urge.DUE) -> None:
        """Stop a profiler that could not be stopped when it was due, if this thread can."""
        if self._phase in (Phase.OVERDUE, Phase.CANCELLED) and os.getpid() == self._pid:
            with _exclusive():
                self._stop_early(urge)

    def reach(self, action: Callable[[], None], meanwhile: Callable[[], None] | None = None) -> None:
        """From a thread of graphprof's own, run an action that stops the profiler on the thread that best can."""
        if self._profiler.all_threads or self._profiler.thread is threading.main_thread():
            main_thread.run(action, or_here=self._profiler.all_threads, meanwhile=meanwhile)
        else:
            action()

    def _stop_early(self, urge: Urge) -> None:
        self._stop_profiler(urge, mid_step=True)
        self._leave_if_done()
        self.trace_ready()

    def _leave_if_done(self) -> None:
        if not self.is_open and (self._phase is Phase.IDLE or os.getpid() != self._pid):
            owner.unsubscribe(self)
            atexit.unregister(self.close_for_good)

    # What the schedule asks for

    def unprofiled_step_ended(self, number: int) -> None:
        if self.is_open and os.getpid() == self._pid and not presence.recording():
            with tolerated("time the step"):
                self._timer.step_ended(number)

    def warm_up(self) -> None:
        if not self.is_open or os.getpid() != self._pid or (self._cycle and self._cycle.switching):
            return
        is_recorded = self._records_this_rank()
        # With all_ranks, the ranks that record nothing must still switch, or a collective would hang.
        if not is_recorded and not self._settings.all_ranks:
            return
        with _exclusive():
            cycle = self._cycle = Cycle(self._settings, self._skips, self._history)
            cycle.switch_off()
            with self._tolerated("start the profiler"):
                if is_recorded and self._profiler_is_free():
                    release_freed_memory()
                    self._profiler.prepare()
                    self._phase, self._recorded = Phase.WARMING_UP, cycle

    def record(self) -> None:
        with _exclusive():
            self.warm_up()  # which an irregular schedule may have left out
            if self._phase is not Phase.WARMING_UP or self._recorded is None or os.getpid() != self._pid:
                return
            self._phase, self._is_muted = Phase.RECORDING, False
            with self._tolerated("start the profiler"):
                try:
                    with self._recorded.begin(probe_clock=self._can_probe()):
                        self._profiler.start()
                except BaseException:
                    self._abandon()
                    raise
            if self._phase is Phase.RECORDING:
                with tolerated("watch the recording's memory"):
                    self._budget = Budget(functools.partial(self._on_budget_spent, self._recorded))

    def muting(self) -> None:
        if self._cycle is not None:  # a probe's kernel with no mark on the host would pass for the program's
            self._cycle.stop_probe()

    def finish(self) -> None:
        if self.is_open:
            with _exclusive():
                self._end_cycle(mid_step=False)

    def trace_ready(self) -> None:
        due, self._callback_due = self._callback_due, False
        if due and self._on_trace_ready is not None:
            self._on_trace_ready(self.profile)

    # What other profilers ask for

    @contextlib.contextmanager
    def preparing(self, profiler: Any) -> Iterator[None]:
        if owner.caller() is owner.Caller.PROGRAM:
            self._give_way()
        yield

    starting_without_kineto = preparing

    # A trace takes metadata just after its start and just before its stop.

    @contextlib.contextmanager
    def starting(self, profiler: Any) -> Iterator[None]:
        yield
        if owner.caller() is owner.Caller.PROGRAM:
            self._sign_other_trace()

    @contextlib.contextmanager
    def stopping(self, profiler: Any) -> Iterator[None]:
        if owner.caller() is owner.Caller.PROGRAM:
            self._sign_other_trace()
        yield

    def _give_way(self) -> None:
        with _exclusive():
            if self._phase in (Phase.RECORDING, Phase.OVERDUE) and self._profiler.owning_thread_if_other():
                self._phase = Phase.CANCELLED
                self._explain("graphprof's trace is lost: a torch profiler is starting on another thread.")
                with self._tolerated("stop the profiler"):
                    self._profiler.free_kineto()
            elif self._phase in (Phase.WARMING_UP, Phase.RECORDING):
                self._explain("Another torch profiler is starting, so graphprof's stops here. The switches stay set.")
            self._stop_early(Urge.FORCED)

    def _sign_other_trace(self) -> None:
        if attachment.covers_running_profiler():  # that trace gets the attachment's record, which says more
            return
        if self._cycle and self._cycle.switching and not self._cycle.graphs and not _ours_runs():
            with tolerated("note its switches in the other profiler's trace"):
                owner.add_record(self._cycle.record(own_profiler=False))

    # What a scheduler and the budget ask for

    def save_before_termination(self, *, last_chance: bool) -> None:
        """The switches stay set, since the program's own handler may let the job go on."""
        with _exclusive():
            is_recording = self._phase in (Phase.RECORDING, Phase.OVERDUE) and os.getpid() == self._pid
            is_harmless = self._profiler.can_be_changed_here() and not self._would_delay_checkpoint()
            if is_recording and (last_chance or is_harmless):
                self._stop_early(Urge.ASKED)
            self.trace_ready()  # also due where the signal was held back by a save

    def _on_budget_spent(self, cycle: Cycle) -> None:
        def mute() -> None:  # a compilation may put the stop off for minutes
            if self._recorded is cycle and not self._is_muted and self._profiler.can_be_changed_here():
                self._is_muted = True
                self._profiler.mute("CPU")

        with tolerated("end a recording that has outgrown its budget"):
            self.reach(functools.partial(self._cut_short, cycle), meanwhile=mute)

    def _cut_short(self, cycle: Cycle) -> None:
        with _exclusive():
            if self._recorded is not cycle or self._phase is not Phase.RECORDING or self._budget is None:
                return
            cycle.cut_at_bytes = self._budget.recorded_bytes
            warn(
                f"graphprof's recording has reached its budget, at about {cycle.cut_at_bytes >> 20:,} MB of memory, "
                "and ends here. Choose what to record with steps=, or with --delay and --duration."
            )
            try:
                self._stop_early(Urge.DUE)
            finally:
                if not self._settings.all_ranks:  # or this rank alone would replay again
                    cycle.switch_back()

    # Helpers

    def _save_failure(self) -> None:
        """Memory often runs out before the recorded steps, or long after them. The allocator's history has it."""
        with tolerated("save a snapshot of memory"):
            if self._history and self._history.is_failing():
                self._history.save_snapshot(path := self._folder / f"{file_stem()}.memory.pickle")
                self.paths.append(path)
                warn(f"Memory ran out outside the recorded steps. To see why: graphprof analyze {path}")

    def _records_this_rank(self) -> bool:
        rank = ranks.own_rank() or 0
        if self._only_ranks is None or rank in self._only_ranks:
            return True
        self.why_no_trace = (
            f"This process is rank {rank}, and the session records only ranks={sorted(self._only_ranks)}."
        )
        size = 1 if ranks.own_rank() is None else ranks.joined_world_size()
        if rank == 0 and size is not None and min(self._only_ranks) >= size:
            warn(f"graphprof records nothing, since this job has {count(size, 'rank')}. {self.why_no_trace}")
        return False

    def _profiler_is_free(self) -> bool:
        for recorder in _recorders():
            recorder.catch_up()
        if any(recorder._phase is not Phase.IDLE for recorder in _recorders()):
            self._explain("Another graphprof session is recording, or has yet to save, so this one only switches.")
        elif presence.running():
            self._explain(
                "Another torch profiler is running, so this session only switches and saves no trace. Pass that "
                "profiler or its file to graphprof.analyze(). graphprof.no_graphs() switches without this warning."
            )
            self._sign_other_trace()
        elif cuda.capturing():
            self._explain(
                "A CUDA graph is being captured, so this session only switches. Start it outside the capture."
            )
        else:
            return True
        return False

    def _can_probe(self) -> bool:
        if not self._settings.probe_clock or not self._profiler.records("CUDA"):
            return False
        if self._profiler.all_threads and self._profiler.records("CPU"):
            return True
        warn(
            "probe_clock is left off: its marks need CPU activities from all threads. Use a torch with "
            "profile_all_threads, and either set that in experimental_config or drop it and profile_memory."
        )
        return False

    def _end_cycle(self, *, mid_step: bool) -> None:
        try:
            if os.getpid() == self._pid:  # a forked child must not touch its parent's profiler, nor save its trace
                if self._phase is Phase.IDLE and self._cycle and self._cycle.switching and presence.recording():
                    self._sign_other_trace()
                self._stop_profiler(Urge.DUE, mid_step=mid_step)
        finally:
            if self._cycle:
                self._cycle.switch_back()

    def _stop_profiler(self, urge: Urge, *, mid_step: bool) -> None:
        cycle = self._recorded
        if cycle is None:
            return
        try:
            with self._tolerated("stop the profiler, so its trace is lost"):
                if self._can_stop() and not self._is_put_off(urge):
                    self._stop_and_save(cycle, urge, mid_step)
        finally:
            cycle.stop_instruments()

    def _can_stop(self) -> bool:
        thread = self._profiler.owning_thread_if_other()
        # Stopping ours now would also stop the other profiler. On the thread that started ours, it can be muted.
        if self._phase is Phase.CANCELLED and presence.running(besides=self.profile.profiler):
            if thread is None:
                self._profiler.mute("CPU")
            return False
        if thread is None:
            return True
        if not thread.is_alive():
            self._explain(f"graphprof's trace is lost: torch kept it in thread {thread.name}, which has ended.")
            self._abandon()
        elif self._phase is Phase.RECORDING:
            self._phase = Phase.OVERDUE
            self._explain(
                f"torch lets only thread {thread.name} stop this profiler. The trace is saved when that thread "
                "next uses the session."
            )
        return False

    def _would_delay_checkpoint(self) -> bool:
        return termination.is_under_way() and self._budget is not None and not self._budget.is_quick_to_save

    def _is_put_off(self, urge: Urge) -> bool:
        """A stop that would hurt the job waits, with the profiler muted."""
        if urge is Urge.FORCED or self._budget is None or self._phase is Phase.CANCELLED:
            return False
        if not self._budget.is_safe_to_stop and self._profiler.can_mute:  # or it would only go on growing
            why = "saving it needs more memory than the process has left. It is saved if memory comes free"
        elif urge is Urge.DUE and self._would_delay_checkpoint():
            why = "the job got SIGTERM, and its checkpoint comes first. It is saved when Python exits"
        else:
            return False
        if self._phase is Phase.RECORDING:
            self._phase = Phase.OVERDUE
            self._explain(f"graphprof has not saved its trace yet: {why}.")
            self._profiler.end_step()
            self._profiler.mute("CPU", *["CUDA"] * termination.gpu_drains())
        return True

    def _stop_and_save(self, cycle: Cycle, urge: Urge, mid_step: bool) -> None:
        phase = self._forget_cycle()
        if phase is Phase.WARMING_UP:
            self._profiler.start()  # torch has no other way to let go of a prepared trace
        elif mid_step:
            self._profiler.end_step()
        if phase is Phase.CANCELLED:
            self._profiler.replace_lost_trace()
        may_hang = urge is Urge.ASKED or termination.is_under_way()
        self._profiler.stop(functools.partial(cycle.end, wait_for_gpu=not may_hang or termination.gpu_drains()))
        if phase is Phase.CANCELLED:
            self._profiler.abandon()
        elif phase is not Phase.WARMING_UP:
            self._callback_due = True
            if path := cycle.save(self.profile, self._folder, self._timer):
                self.paths.append(path)
            else:
                self.why_no_trace = f"It could not be saved in {self._folder}."

    def _abandon(self) -> None:
        phase = self._forget_cycle()
        self._profiler.abandon()
        if phase is not Phase.CANCELLED:
            self._profiler.free_kineto()

    def _forget_cycle(self) -> Phase:
        """Returns the phase that it was in."""
        phase, budget = self._phase, self._budget
        self._phase, self._recorded, self._budget = Phase.IDLE, None, None
        if budget is not None:
            budget.stop()
        return phase

    def _tolerated(self, task: str) -> contextlib.AbstractContextManager[None]:
        return tolerated(task, tell=self._explain)

    def _explain(self, message: str) -> None:
        self.why_no_trace = message
        warn(message)


def _recorders() -> list[Recorder]:
    return [listener for listener in owner.listeners() if isinstance(listener, Recorder)]


def _ours_runs() -> bool:
    return any(recorder._phase in (Phase.WARMING_UP, Phase.RECORDING, Phase.OVERDUE) for recorder in _recorders())


def _save_all(*, last_chance: bool) -> None:
    for recorder in _recorders():
        recorder.save_before_termination(last_chance=last_chance)


_thread = threading.local()


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    """The block that each change of state runs in."""
    depth = getattr(_thread, "depth", 0)
    _thread.depth = depth + 1
    try:
        with owner.exclusive():
            yield
    finally:
        _thread.depth = depth
        guard_termination()


def guard_termination() -> None:
    """Guard SIGTERM if, and only if, a trace is being recorded."""
    if getattr(_thread, "depth", 0):  # an outer block is still holding signals back with handlers of its own
        return
    if any(recorder._phase in (Phase.RECORDING, Phase.OVERDUE) for recorder in _recorders()):
        termination.arm(_save_all)
    else:
        termination.disarm()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=termination.disarm)  # a forked worker has no trace to save

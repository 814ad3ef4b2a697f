"""graphprof.session(): graph replay off, torch.profiler on, the clock sampled and the trace saved."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from graphprof.api.arguments import output_folder, whole_number
from graphprof.capture import cuda
from graphprof.capture.profiler import owner
from graphprof.capture.session.cycle import Settings, check_flag
from graphprof.capture.session.recorder import Recorder, Urge
from graphprof.common.errors import GraphprofError
from graphprof.common.record import SwitchStatus
from graphprof.common.units import count
from graphprof.common.warn import warn

if TYPE_CHECKING:
    from graphprof.results.report import Report

# With `steps=N`, these pass unprofiled. The first compiles and loads kernels; the other two are timed.
UNPROFILED_STEPS = 3
# The profiler's own first step is slow, as is the first one with graphs off.
WARM_UP_STEPS = 1
TRACE_SUFFIXES = (".json", ".gz", ".pftrace")


class Session:
    """Made by `graphprof.session()`. Use it in a `with` block, or call `start` and `stop`, as often as you like."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        profiler_options: dict[str, Any],
        *,
        steps: range | None,
        ranks: frozenset[int] | None,
        enabled: bool,
    ) -> None:
        self._folder = folder
        self._steps = steps
        self._enabled = enabled
        self._has_schedule = bool(profiler_options.get("schedule"))
        self._new_recorder = functools.partial(Recorder, folder, settings, profiler_options, ranks)
        self._recorder = self._new_recorder()
        self._used = False
        self._depth = 0  # of `with` blocks on this one object
        self._earlier_paths: list[Path] = []
        self._report: tuple[list[Path], Report] | None = None

    def start(self) -> "Session":
        """Begin, for a server: where torch allows, ops are recorded on every thread, and any thread may stop it."""
        self._start(all_threads=True)
        return self

    def stop(self) -> None:
        """Save the trace so far and put everything back. Does nothing if the session is not running."""
        was_open = self._recorder.is_open
        self._recorder.close()
        if was_open and self._has_schedule and not self._recorder.has_recorded:
            warn(f"graphprof saved no trace. {self._why_no_trace()}")
        elif was_open and self._steps and self._recorder.paths and 0 < self._steps.start == self.profiler.step_num:
            warn(f"graphprof's trace holds no whole step: the session ended too soon. {_loop_needed(self._steps)}")

    def step(self) -> None:
        """Tell the `schedule` that a step has ended. Does nothing if the session is not running."""
        self._recorder.step()

    def __enter__(self) -> "Session":
        with owner.lock:
            if not self._depth:
                self._start(all_threads=False)
            self._depth += 1
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._depth -= 1
        if not self._depth:
            self.stop()

    def _start(self, *, all_threads: bool) -> None:
        if not self._enabled:
            return
        with owner.lock:
            if self._recorder.is_open:
                warn("This graphprof session is already running, and carries on.")
                return
            if self._used:
                self._earlier_paths = self.paths
                self._recorder = self._new_recorder()
            self._used = True
            self._recorder.open(all_threads=all_threads)

    @property
    def profiler(self) -> Any:
        """The `torch.profiler.profile`."""
        return self._recorder.profile

    @property
    def switches(self) -> tuple[SwitchStatus, ...]:
        """What became of each framework's replay in the latest cycle. Empty before the first, and with `graphs`."""
        return self._recorder.switches

    @property
    def paths(self) -> list[Path]:
        """The traces saved so far, one for each cycle."""
        self._recorder.catch_up(Urge.ASKED)
        return [*self._earlier_paths, *self._recorder.paths]

    @property
    def report(self) -> "Report":
        """The analysis of all the traces saved so far."""
        from graphprof.api.analyze import analyze

        paths = self.paths
        if not paths:
            raise GraphprofError(f"This session has no trace to report on. {self._why_no_trace()}")
        if self._report is None or self._report[0] != paths:
            self._report = paths, analyze(paths)
        return self._report[1]

    def _why_no_trace(self) -> str:
        if self._recorder.why_no_trace:
            return self._recorder.why_no_trace
        if not self._enabled:
            return "It was made with enabled=False."
        if not self._used:
            return "It was never started: use `with graphprof.session() as s:`, or call start() and stop()."
        if self._recorder.is_open:
            return "It is still running: ask after the `with` block, or after stop()."
        why = f"Its schedule reached no active step in {count(self.profiler.step_num, 'call')} of step()."
        return why if self._steps is None else f"{why} {_loop_needed(self._steps)}"

    def __repr__(self) -> str:
        idle = "stopped" if self._used else "not started" if self._enabled else "disabled"
        state = "running" if self._recorder.is_open else idle
        traces = count(len(self._earlier_paths) + len(self._recorder.paths), "trace")
        return f"<graphprof.Session, {state}: {traces} in {self._folder}>"


def _loop_needed(recorded: range) -> str:
    return (
        f"Recording begins after {recorded.start}, so run {count(recorded.stop, 'step')} and call step() after each. "
        "steps=range(N) records the first N."
    )


def session(
    output: str | os.PathLike[str] = "graphprof_traces",
    *,
    steps: int | range | None = None,
    ranks: int | Iterable[int] | None = None,
    enabled: bool = True,
    graphs: bool = False,
    sample_clock: bool = True,
    all_ranks: bool = False,
    probe_clock: bool = False,
    memory: bool = False,
    **profiler_options: Any,
) -> Session:
    """Profile with CUDA graph replay off, so that every kernel shows with the op that launched it.

        with graphprof.session() as s:
            train_step()
        print(s.report)

    Bad arguments raise here. From then on a failure of graphprof's own is a `GraphprofWarning`, and the job goes on.

    Args:
        output: The folder for the traces, one `*.pt.trace.json.gz` for each cycle.
        steps: Record this many steps, after letting the first four pass, or the steps in a `range`, counted from 0.
            Call `step()` at the end of each step.
        ranks: Record only on these ranks of a distributed job.
        enabled: With False the session does nothing, so that a flag can turn it on.
        graphs: Leave replay on, to learn how long a step really takes.
        sample_clock: Store the GPU's clock, power, temperature and throttle reasons in the trace.
        all_ranks: Set it if every rank of a distributed job runs this session at the same steps. Without it, graphs
            that may hold a collective keep replaying, since turning them off on only some ranks can hang the job.
        probe_clock: Also read the clock with a short spin kernel every 10 ms, which has none of NVML's delay.
        memory: Record each allocation with its line and module. If memory runs out outside the recorded steps, a
            snapshot is saved as the error leaves the session.
        **profiler_options: For `torch.profiler.profile`: `schedule`, `on_trace_ready`, `with_stack` and so on.
    """
    settings = Settings(
        graphs=graphs, sample_clock=sample_clock, all_ranks=all_ranks, probe_clock=probe_clock, memory=memory
    )
    check_flag("enabled", enabled)
    chosen_ranks = None if ranks is None else _ranks(ranks)
    if steps is not None:
        steps = _recorded_steps(steps)
        if profiler_options.get("schedule") is not None:
            raise TypeError("steps= makes the schedule, so pass either steps= or schedule=")
        profiler_options["schedule"] = _schedule(steps)
    if profiler_options.get("activities") is not None:
        profiler_options["activities"] = list(profiler_options["activities"])  # read again at each start
    folder = output_folder(output)
    if enabled and folder.name.lower().endswith(TRACE_SUFFIXES) and not os.path.isfile(folder):
        warn(
            f"session() takes a folder, so {folder.name} will be a folder that holds the trace. "
            "Pass a folder's name instead, and find the file in the session's `paths`."
        )
    return Session(folder, settings, profiler_options, steps=steps, ranks=chosen_ranks, enabled=enabled)


def _recorded_steps(steps: int | range) -> range:
    if not isinstance(steps, range):
        first = UNPROFILED_STEPS + WARM_UP_STEPS
        recorded = range(first, first + whole_number("steps", steps))
    else:
        recorded = steps
    if not recorded or recorded.start < 0 or recorded.step != 1:
        raise ValueError(f"steps must be at least 1, or a range of consecutive steps from 0 or later, not {steps!r}")
    return recorded


def _schedule(recorded: range) -> Callable[[int], Any]:
    profiler = cuda.import_torch("graphprof.session()").profiler
    warmup = min(WARM_UP_STEPS, recorded.start)
    return profiler.schedule(wait=recorded.start - warmup, warmup=warmup, active=len(recorded), repeat=1)


def _ranks(ranks: int | Iterable[int]) -> frozenset[int]:
    chosen = frozenset(whole_number("ranks", rank) for rank in (ranks if isinstance(ranks, Iterable) else [ranks]))
    if not chosen or min(chosen) < 0:
        raise ValueError(f"ranks must name at least one rank, counted from 0, not {ranks!r}")
    return chosen

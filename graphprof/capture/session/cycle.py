"""What goes into one trace file beside torch's events, and the writing of that file."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphprof._version import __version__
from graphprof.capture import cuda
from graphprof.capture.graphs.recorder import stored_graphs
from graphprof.capture.profiler import cupti
from graphprof.capture.safety import tolerated
from graphprof.capture.session import probe
from graphprof.capture.session.compile_history import compile_history
from graphprof.capture.session.export import keep_trace
from graphprof.capture.session.graph_skips import GraphSkips
from graphprof.capture.session.marks import Marks
from graphprof.capture.session.memory import AllocatorHistory
from graphprof.capture.session.naming import file_stem
from graphprof.capture.session.sampler import ClockSample, Sampler
from graphprof.capture.session.splice import splice
from graphprof.capture.session.step_timer import StepTimer
from graphprof.common.allocator import AllocatorRecord
from graphprof.common.files import staged
from graphprof.common.record import SessionRecord, SwitchStatus
from graphprof.common.warn import warn
from graphprof.switches import live


@dataclass(frozen=True)
class Settings:
    graphs: bool = False
    sample_clock: bool = True
    all_ranks: bool = False
    probe_clock: bool = False
    memory: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_flag(name, value)


def check_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")


class Cycle:
    """The switches and instruments of one run of warm-up and active steps."""

    def __init__(self, settings: Settings, skips: GraphSkips, history: AllocatorHistory | None = None) -> None:
        self.settings = settings
        self.switching = False
        self.graphs = bool(settings.graphs)
        self._skips = skips
        self._history, self._made_ns = history, time.time_ns()
        self._allocator: AllocatorRecord | None = None
        self._hold: live.Hold | None = None
        self._sampler: Sampler | None = None
        self._probe: probe.Probe | None = None
        self._marks: Marks | None = None
        self._sampling = self._probed = False
        self._buffer_filled: bool | None = None
        self.cut_at_bytes: int | None = None

    @property
    def switches(self) -> tuple[SwitchStatus, ...]:
        return self._hold.statuses() if self._hold else ()

    @property
    def samples(self) -> Sequence[ClockSample]:
        return self._sampler.samples if self._sampler else ()

    def switch_off(self) -> None:
        self.switching = True
        if self.graphs and live.is_held():
            self.graphs = False  # the trace must say what was so, not what was asked for
            warn("graphs=True has no effect here: no_graphs(), another session or `graphprof run` holds replay off.")
        if not self.graphs:
            with tolerated("turn graph replay off"):
                self._hold = live.hold(all_ranks=self.settings.all_ranks)

    def switch_back(self) -> None:
        self.switching = False
        if self._hold is not None:
            with tolerated("turn graph replay back on"):
                self._hold.release()

    @contextlib.contextmanager
    def begin(self, *, probe_clock: bool = False) -> Iterator[None]:
        """Put this around the start of torch's profiler."""
        if self.settings.sample_clock and cuda.driver() is not None:
            with tolerated("sample the GPU clock"):
                self._sampler, self._sampling = Sampler(), True
        try:
            yield
        except BaseException:
            self.stop_instruments()
            raise
        with tolerated("mark garbage collections and compilations"):
            self._marks = Marks()
        if probe_clock:
            with tolerated("probe the GPU clock"):
                self._probe, self._probed = probe.Probe(), True

    @contextlib.contextmanager
    def end(self, profiler: Any, *, wait_for_gpu: bool = True) -> Iterator[None]:
        """Put this around the stop of the autograd `profiler`."""
        uses_gpu = profiler.use_device == "cuda"
        try:
            self.stop_probe()
            self.stop_marks()
            # Kineto can tell whether its buffer has filled only until the profiler stops.
            stopped = getattr(sys.modules["torch"].autograd, "_is_kineto_stopped", None)
            self._buffer_filled = bool(stopped()) if stopped and uses_gpu else None
            is_idle = uses_gpu and wait_for_gpu and cuda.drain()
        finally:
            # The samples cover the wait for the GPU, but not the seconds in which torch gathers the events.
            self.stop_instruments()
        with cupti.detached_afterwards() if is_idle else contextlib.nullcontext():
            yield
        if self._history:
            with tolerated("record where memory is allocated"):
                self._allocator = self._history.record(self._made_ns)

    def stop_instruments(self) -> None:
        self.stop_probe()
        self.stop_marks()
        sampling, self._sampling = self._sampling, False
        if sampling and self._sampler is not None:
            with tolerated("sample the GPU clock"):
                self._sampler.stop()

    def stop_probe(self) -> None:
        running, self._probe = self._probe, None
        if running is not None:
            running.stop()

    def stop_marks(self) -> None:
        marks, self._marks = self._marks, None
        if marks is not None:
            with tolerated("mark garbage collections and compilations"):
                marks.stop()

    def record(self, timer: StepTimer | None = None, *, own_profiler: bool = True) -> SessionRecord:
        return SessionRecord(
            version=__version__,
            graphs=self.graphs,
            switches=self.switches,
            unregistered_replays=self._hold.unregistered_replays() if self._hold else (),
            gpus=self._sampler.gpus if self._sampler else (),
            probe_cycles=probe.CYCLES if self._probed else None,
            own_profiler=own_profiler,
            gpu_buffer_filled=self._buffer_filled,
            unprofiled_step_ns=timer.usual_step_ns() if timer else None,
            graph_skips=self._skips.reasons(),
            captured_graphs=stored_graphs(),
            cut_at_bytes=self.cut_at_bytes,
            compile_history=compile_history(),
            allocator=self._allocator,
        )

    def save(self, profile: Any, folder: Path, timer: StepTimer) -> Path | None:
        """Write the stopped profiler's trace. Returns the file, or warns and returns None."""
        path = folder / f"{file_stem()}.pt.trace.json.gz"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            kept = keep_trace(profile, folder)
            with kept.open() as source, staged(path) as draft:
                splice(source, draft, self.record(timer), self.samples)
            kept.move_to(path)
        except Exception as error:
            warn(f"graphprof could not save the trace in {folder}: {_cause(error)}. The job goes on without it.")
            return None
        return path


def _cause(error: Exception) -> str:
    if isinstance(error, FileExistsError):
        return "it is a file, not a folder"
    return getattr(error, "strerror", None) or getattr(error, "cause", None) or str(error) or type(error).__name__

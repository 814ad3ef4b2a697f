"""`graphprof run --trace`: record a window of a program that knows nothing of graphprof.

Starting a profiler initialises CUDA. Doing that before the program does would defeat a CUDA_VISIBLE_DEVICES that it
sets, and break its forks. So a process starts its clock when it first uses a GPU, which also leaves out launchers, data
loaders and compile workers.
"""

import contextlib
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from graphprof.capture import main_thread
from graphprof.capture.child.options import TraceOptions
from graphprof.capture.child.script import explain_silence, is_script
from graphprof.switches import ranks, registry
from graphprof.switches.imports import ImportWatcher
from graphprof.switches.switch_set import patch_on_import
from graphprof.switches.undo_log import UndoLog

if TYPE_CHECKING:  # it needs msgspec, which a launcher's Python may not have
    from graphprof.capture.session.recorder import Recorder

# Schedulers, Lightning and submitit take SIGUSR1 and SIGUSR2 to mean "requeue the job", so a real-time signal is
# used where the system has them.
RECORD_SIGNAL: int | None = signal.SIGRTMAX - 1 if hasattr(signal, "SIGRTMAX") else getattr(signal, "SIGUSR2", None)
_SIGNALS = [RECORD_SIGNAL] if RECORD_SIGNAL else []

# These reach the GPU without torch, so their import stands for their first use of it.
_OTHER_GPU_LIBRARIES = ("quadrants", "jax", "cupy", "warp", "numba.cuda", "llama_cpp", "paddle")


class Tracer:
    """Opens and closes the windows of one process."""

    def __init__(self, options: TraceOptions, say: Callable[[str], None], *, graphs: bool, all_ranks: bool) -> None:
        self._options = options
        self._say = say
        self._graphs = graphs
        self._all_ranks = all_ranks
        self._recorder: Recorder | None = None
        self._owner: int | None = None  # the process that has used a GPU
        self._why_no_window = "it used no GPU"
        self._is_script = is_script()

    def install(self) -> None:
        if self._options.delay or self._options.duration:
            main_thread.allow_waking()
        if self._options.on_signal:
            # Every later thread inherits the block, so the signal interrupts none: `_serve_signals` waits for it.
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        patch_on_import({"torch.cuda": self._await_cuda})
        ImportWatcher(lambda name: name in ("torch", *_OTHER_GPU_LIBRARIES), self._on_import).install()
        if self._is_script:
            explain_silence(self._say, "trace", lambda: self._why_no_window)

    def _await_cuda(self, log: UndoLog, cuda: ModuleType) -> None:
        def initialise(original: Callable[[], None]) -> None:
            original()
            if cuda.is_initialized():  # not yet in the calls that it makes to itself
                self._begin()

        log.wrap(cuda, "_lazy_init", initialise)

    def _on_import(self, name: str, module: ModuleType) -> None:
        # Where there is no GPU to wait for, record torch's work on the CPU. Counting devices leaves CUDA untouched.
        if self._is_script and (name != "torch" or not module.cuda.device_count()):
            self._begin()

    def _begin(self) -> None:
        if self._owner is not None:
            return
        self._owner, self._why_no_window = os.getpid(), ""
        try:
            _import_profiler()
        except Exception as error:
            self._say(f"cannot record, which needs torch and graphprof installed for {sys.executable}: {error}")
            return
        options = self._options
        if options.on_signal:
            self._why_no_window = "it got no signal"
            self._ignore_signals("it had not used a GPU yet")
            _in_background(self._serve_signals)
            rank = "" if ranks.own_rank() is None else f" (rank {ranks.own_rank()})"
            self._say(f"to record {options.duration:g} s of this process{rank}: kill -{RECORD_SIGNAL} {self._owner}")
        elif options.delay:
            self._why_no_window = self._ended_too_soon()
            _in_background(self._record_window)
        else:
            self._start()
            if options.duration:
                _in_background(self._close_window)

    def _ended_too_soon(self) -> str:
        return f"it ended before the delay of {self._options.delay:g} s did"

    def _serve_signals(self) -> None:
        while True:
            signal.sigwait(_SIGNALS)
            self._why_no_window = self._why_no_window and self._ended_too_soon()
            self._record_window()

    def _ignore_signals(self, why: str) -> None:
        while set(_SIGNALS) & signal.sigpending():
            signal.sigwait(_SIGNALS)
            self._say(f"process {os.getpid()} ignored a signal: {why}")

    def _record_window(self) -> None:
        time.sleep(self._options.delay)
        main_thread.run(self._start, or_here=True)
        _update_guard()
        if self._options.duration:
            self._close_window()

    def _close_window(self) -> None:
        time.sleep(self._options.duration or 0)
        if self._options.on_signal:
            self._ignore_signals("it was still recording the last window")
        if self._recorder is not None:
            self._recorder.reach(self._stop)
            _update_guard()

    def _start(self) -> None:
        from graphprof.capture.session.cycle import Settings
        from graphprof.capture.session.recorder import Recorder

        options = self._options
        self._why_no_window = ""
        try:
            self._recorder = Recorder(
                Path(options.folder),
                Settings(graphs=self._graphs, all_ranks=self._all_ranks, memory=options.memory),
                {
                    "with_stack": options.with_stack or options.memory,
                    "record_shapes": options.record_shapes,
                    "on_trace_ready": self._say_saved,
                },
            )
            self._recorder.open(all_threads=True)
        except Exception as error:
            self._recorder = None
            self._say(f"cannot record: {error}")
            return
        if multiprocessing := sys.modules.get("multiprocessing.util"):  # its forked workers skip atexit
            multiprocessing.Finalize(None, self._stop_at_exit, exitpriority=0)

    def _stop(self) -> None:
        if self._recorder is not None and self._owner == os.getpid():
            self._recorder.close()

    def _stop_at_exit(self) -> None:
        if self._recorder is not None and self._owner == os.getpid():
            self._recorder.close_for_good()

    def _say_saved(self, _: object) -> None:
        for path in self._recorder.paths if self._recorder else ():
            self._say(f"saved {path}")


def _in_background(action: Callable[[], None]) -> None:
    threading.Thread(target=action, name="graphprof: time the windows", daemon=True).start()


def _update_guard() -> None:
    """For a window that opened or closed while the main thread was asleep, since only that thread can set handlers."""
    from graphprof.capture.session.recorder import guard_termination

    main_thread.post(guard_termination)


def _import_profiler() -> None:
    """Import now, while the program is still starting, all that opening a window needs. It takes seconds."""
    importlib.import_module("torch.profiler")
    importlib.import_module("graphprof.capture.session.recorder")
    registry.switches()
    # torch's profiler imports its compiler each time that it is prepared, to ask whether CUDA graphs are on.
    with contextlib.suppress(Exception):
        importlib.import_module("torch._inductor.config")

"""graphprof.watch(): stays on for a whole job, and explains its slow steps."""

import math
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from graphprof.api.arguments import output_folder, whole_number
from graphprof.capture.safety import tolerated
from graphprof.capture.watch.watcher import MAX_TRACES, SLOWER, Watcher
from graphprof.common.errors import GraphprofError
from graphprof.common.watch_log import Slow

if TYPE_CHECKING:
    from graphprof.results.report import Report


class Watch:
    """Made by `graphprof.watch()`. Use it in a `with` block, or call `start` and `stop`."""

    def __init__(self, folder: Path, slower: float, max_traces: int, on_slow: Callable[[Slow], None] | None) -> None:
        self._folder, self._options = folder, (slower, max_traces, on_slow)
        self._watcher: Watcher | None = None

    def start(self) -> "Watch":
        """Begin step 0. Does nothing if the watch is running."""
        if not (self._watcher and self._watcher.is_open):
            with tolerated("start watching"):
                self._watcher = Watcher(self._folder, *self._options)
        return self

    def stop(self) -> None:
        if self._watcher:
            self._watcher.close()

    def step(self) -> None:
        """A step has ended. Does nothing if the watch is not running."""
        if self._watcher:
            self._watcher.step()

    def __enter__(self) -> "Watch":
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stop()

    @property
    def report(self) -> "Report":
        """The analysis of this job's logs and traces, also while it runs."""
        from graphprof.api.analyze import analyze

        if self._watcher is None:
            raise GraphprofError("This watch was never started: use `with graphprof.watch() as w:`, or call start().")
        if self._watcher.is_open:
            self._watcher.write()
        report = analyze(self._folder)
        # The folder gives its latest job, with all ranks. That may be a later one.
        is_superseded = self._watcher.path.name in map(os.path.basename, report.left_out)
        return analyze(self._watcher.path) if is_superseded else report

    def __repr__(self) -> str:
        state = "not started" if self._watcher is None else "running" if self._watcher.is_open else "stopped"
        return f"<graphprof.Watch, {state}, in {self._folder}>"


def watch(
    output: str | os.PathLike[str] = "graphprof_traces",
    *,
    slower: float = SLOWER,
    max_traces: int = MAX_TRACES,
    on_slow: Callable[[Slow], None] | None = None,
) -> Watch:
    """Time every step of a job with no profiler, explain the slow ones, and trace what lasts or recurs.

        with graphprof.watch() as w:
            for batch in loader:
                train_step(batch)
                w.step()
        print(w.report)

    Bad arguments raise here. From then on a failure of graphprof's own is a `GraphprofWarning`, and the job goes on.

    Args:
        output: The folder for the log and the traces. Ranks can share it.
        slower: A step is slow if it takes this many times as long as the usual one.
        max_traces: At most so many traces are recorded. Each holds the job up for a few seconds.
        on_slow: Called from `step()` for each slow step and slowdown, with its `step`, `ns`, `usual_ns`, `cause`,
            `where`, and whether it is `lasting`.
    """
    if isinstance(slower, bool) or not isinstance(slower, numbers.Real):
        raise TypeError(f"slower takes a number, not {slower!r}")
    if not 1 < float(slower) < math.inf:
        raise ValueError(f"slower must be over 1, such as 1.5 for a step that takes half as long again, not {slower!r}")
    if (max_traces := whole_number("max_traces", max_traces)) < 0:
        raise ValueError(f"max_traces must be 0 or more, not {max_traces}")
    if on_slow is not None and not callable(on_slow):
        raise TypeError(f"on_slow must be a function, not {on_slow!r}")
    return Watch(output_folder(output), float(slower), max_traces, on_slow)

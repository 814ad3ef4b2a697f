"""graphprof.twin: profile one step with replay on and off, and compare."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphprof.analysis.compare.comparing import with_step
from graphprof.analysis.compare.totals import step_times
from graphprof.api.compare import compare
from graphprof.api.session import Session, session
from graphprof.api.switching import no_graphs
from graphprof.capture import cuda
from graphprof.capture.profiler import presence
from graphprof.capture.session.synchronized_steps import median_step_ns
from graphprof.common.errors import GraphprofError
from graphprof.results.comparison import Comparison
from graphprof.switches import live


def twin(
    step: Callable[[], object],
    *,
    steps: int = 3,
    warmup: int = 3,
    output: str | os.PathLike[str] = "graphprof_traces",
    all_ranks: bool = False,
    **profiler_options: Any,
) -> Comparison:
    """The real GPU time of `step()` by op and module, and what graphs save it.

    With replay on and then off, `step` runs `warmup` times, `steps` times on the clock, and `steps` + 1 times under
    the profiler. The traces go to the folders `graphed` and `eager` under `output`. `profiler_options` apply to the
    eager one, which records shapes and stacks unless they say otherwise.
    """
    if not callable(step):
        raise TypeError(f"twin() takes a function to call, not its result, a {type(step).__name__}")
    if steps < 1 or warmup < 0:
        raise ValueError(f"steps must be at least 1 and warmup at least 0, not {steps} and {warmup}")
    if "schedule" in profiler_options:
        raise TypeError("twin() sets the schedule itself: use steps= and warmup=")
    torch = cuda.import_torch("graphprof.twin()")
    if live.is_held() or presence.running():
        raise GraphprofError("twin() needs replay on and the profiler free: call it outside any session or profile.")
    if not torch.cuda.is_available():
        raise GraphprofError("twin() needs a GPU, and torch sees none. `graphprof doctor` says why.")
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
    graphed = session(Path(output, "graphed"), graphs=True, schedule=schedule)
    options = {"record_shapes": True, "with_stack": True, **profiler_options}
    eager = session(Path(output, "eager"), all_ranks=all_ranks, schedule=schedule, **options)

    # Both are timed before any profiler runs: it can slow launches even after it has stopped.
    graphed_ns = median_step_ns(step, warmup, steps)
    with no_graphs(all_ranks=all_ranks):
        eager_ns = median_step_ns(step, warmup, steps)
    _record(graphed, step, steps)
    _record(eager, step, steps)
    return with_step(compare(graphed, eager), step_times(graphed_ns, eager_ns))


def _record(recording: Session, step: Callable[[], object], steps: int) -> None:
    with recording:
        for _ in range(steps + 1):
            step()
            cuda.synchronize()  # so that the trace holds whole steps
            recording.step()

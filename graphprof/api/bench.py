"""graphprof.bench(), bench_all() and cooldown(): time kernels, and rest a GPU, without the clock dropping."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from graphprof.analysis.bench.ratios import compare_timings
from graphprof.analysis.bench.samples import summarise
from graphprof.api.bench_options import (
    BUDGET_S,
    BURST_MS,
    MAX_PAUSE_MS,
    BenchOptions,
    check_function,
    checked_options,
    number,
)
from graphprof.capture import cuda
from graphprof.capture.bench import pacing
from graphprof.capture.bench.rest import rest
from graphprof.capture.bench.timers import open_timers
from graphprof.common.errors import GraphprofError
from graphprof.common.warn import warn
from graphprof.results.timing import Timing, TimingComparison


def bench(
    fn: Callable[[], object],
    mode: Literal["events", "graph", "cupti"] = "events",
    *,
    cold_l2: bool = False,
    calls_per_graph: int | None = None,
    burst_ms: float = BURST_MS,
    max_pause_ms: float = MAX_PAUSE_MS,
    tolerance: float = pacing.CLOCK_TOLERANCE,
    budget_s: float = BUDGET_S,
    cooldown: bool = True,
    sustained: bool = False,
) -> Timing:
    """Time `fn()` on the current GPU at full clock, in short bursts with rests between.

    If the clock cannot be held, it warns, `steady` is False and `median_ms` is NaN.

    Args:
        fn: Launches its work on the current stream, or makes that stream wait for it. It is called many times.
        mode: "events" times each call with CUDA events, "graph" times replays of a CUDA graph of several calls, and
            "cupti" counts only the time in which the call's kernels ran.
        cold_l2: Flush the L2 cache before each timed call.
        calls_per_graph: For "graph". It is lowered, with a note, if that many do not fit in a burst.
        burst_ms: How long the GPU works between pauses. A burst always holds one sample, however long.
        max_pause_ms: The pause doubles after each throttled burst, up to this.
        tolerance: A sample is dropped if its clock is under the full clock by more than this share.
        budget_s: The most time to spend, after a first call that lets `fn` compile. It ends sooner if it can.
        cooldown: False runs the bursts back to back. Throttled samples are still dropped.
        sustained: Afterwards run flat out for 2 s more, and give that time as `sustained_ms`.
    """
    check_function("fn", fn)
    options = checked_options(
        mode,
        cold_l2=cold_l2,
        calls_per_graph=calls_per_graph,
        burst_ms=burst_ms,
        max_pause_ms=max_pause_ms,
        tolerance=tolerance,
        budget_s=budget_s,
        cooldown=cooldown,
        sustained=sustained,
    )
    [timing] = measure("graphprof.bench()", [fn], options)
    _warn_of_doubts("graphprof.bench()", timing, options)
    return timing


def bench_all(
    candidates: Mapping[str, Callable[[], object]], mode: Literal["events", "graph", "cupti"] = "events", **options: Any
) -> TimingComparison:
    """Time several functions in turns at one clock, and compare each with the first.

    Args:
        candidates: Two or more functions by name, each as `bench` takes it. The first is the baseline.
        mode, options: As for `bench`. `budget_s` is for each candidate.
    """
    if not isinstance(candidates, Mapping) or not all(isinstance(name, str) for name in candidates):
        raise TypeError('candidates must be a dict of names and functions, such as {"old": f, "new": g}')
    if len(candidates) < 2:
        raise ValueError(f"candidates must hold two or more functions, not {len(candidates)}. For one, use bench()")
    for name, fn in candidates.items():
        check_function(f"candidates[{name!r}]", fn)
    checked = checked_options(mode, **options)
    timings = dict(zip(candidates, measure("graphprof.bench_all()", list(candidates.values()), checked), strict=True))
    for name, timing in timings.items():
        _warn_of_doubts(f"graphprof.bench_all(): {name!r}", timing, checked)
    return compare_timings(timings)


def cooldown(seconds: float | None = None) -> float:
    """Wait for the GPU to finish, let it rest, and mark the rest in any trace being recorded.

    With no time given, it rests until NVML shows no throttling: 0.2 s to 2 s, or not at all if no GPU is in use.
    Returns the seconds that it rested.
    """
    return rest(None if seconds is None else number("seconds", seconds, zero=True))


def measure(
    caller: str, functions: Sequence[Callable[[], object]], options: BenchOptions, work_ms: float | None = None
) -> list[Timing]:
    """A Timing for each function, from interleaved bursts. `caller` is the public name to use in errors."""
    torch = cuda.import_torch(caller)
    if not torch.cuda.is_available():
        raise GraphprofError(f"{caller} needs a CUDA GPU, and torch {torch.__version__} sees none")
    if cuda.capturing():
        raise GraphprofError(f"{caller} cannot run while a CUDA graph is being captured")
    for fn in functions:
        fn()  # it may compile, which is not charged to the budget
    torch.cuda.synchronize()
    started = time.perf_counter()
    with open_timers(
        torch,
        functions,
        options.mode,
        cold_l2=options.cold_l2,
        burst_ms=options.limits.burst_ms,
        calls_per_graph=options.calls_per_graph,
    ) as timers:
        runs = pacing.pace(timers, options.limits, started, work_ms)
        hot_runs = [pacing.sustain(timer) if options.sustained else [] for timer in timers]
    return [
        summarise(
            run._replace(samples=timer.final(run.samples)),
            timer.final(hot),
            options.limits,
            mode=options.mode,
            device=torch.cuda.get_device_name(),
            calls_per_graph=timer.calls_per_graph,
            notes=tuple(timer.notes()),
        )
        for timer, run, hot in zip(timers, runs, hot_runs, strict=True)
    ]


def _warn_of_doubts(subject: str, timing: Timing, options: BenchOptions) -> None:
    if not timing.steady:
        warn(f"{subject} has no steady time. {timing.notes[0]}")
    if options.calls_per_graph not in (None, timing.calls_per_graph):
        warn(timing.notes[-1])

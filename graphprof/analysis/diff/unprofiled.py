"""The change in the step that a session timed with no profiler, which is the step that the job sees.

That time is the median of a few steps, at a clock that nobody sampled. Its noise is inferred from the traced steps.
"""

import itertools
import math
import statistics
from dataclasses import replace

import numpy as np

from graphprof.analysis.base.spread import spread
from graphprof.analysis.diff.cycle import Cycle
from graphprof.analysis.diff.estimate import Estimate, host_doubt
from graphprof.analysis.diff.noise import host_drift, host_ns
from graphprof.analysis.diff.sides import Run
from graphprof.analysis.throttling.drift import MAX_CAP_SLOWDOWN
from graphprof.results.typical_step import TypicalStep

MIN_NOISE = 0.02  # timings of one GPU-bound program, in three processes, lay up to 1.5% apart
SPREADS = 2.5  # three standard errors of the shorter of two steps, which is the least that a session times
# A few timed steps catch the host at one speed, and no launch call shows which. They read this many times the drift of
# traced steps further apart: unchanged code took 47% longer where its traced steps had a drift of 20%.
UNSEEN_DRIFTS = 2


def unprofiled_estimate(runs: tuple[Run, Run], cycles: tuple[Cycle, Cycle], traced: Estimate) -> Estimate | None:
    """None where a run was not timed, or where the traced steps tell more of the job's step than the timed ones."""
    timed = [run.trace.unprofiled_step_ns(run.device) for run in runs]
    if not (timed[0] and timed[1]):
        return None
    steps = [cycle.step for cycle in cycles]
    lengths = [max(ns + _other_kinds_ns(cycle), 1) for ns, cycle in zip((timed[0], timed[1]), cycles, strict=True)]
    change = lengths[1] / lengths[0] - 1
    work_spreads = [_work_spread_ns(run, step) for run, step in zip(runs, steps, strict=True)]
    clock_ns = max(traced.clock.work_ns(traced.clock.most), *map(_unsampled_ns, runs, steps, lengths))
    by_gpu = math.hypot(SPREADS * math.hypot(*work_spreads), clock_ns) / lengths[0]
    # The profiler slows the host, so it can have lengthened a step by no more than the GPU's wait for the host.
    by_profiler = max(step.length_ns - step.work_ns for step in steps) / steps[0].length_ns
    if by_gpu > max(by_profiler, MIN_NOISE) and abs(change - traced.likely) <= by_gpu + by_profiler + MIN_NOISE:
        return None
    if traced.low - by_profiler > max(change, 0) + MIN_NOISE:  # work was added that the timed steps did not hold
        return None
    waits = [_wait_left(step, ns) for step, ns in zip(steps, lengths, strict=True)]
    wait_spreads = [
        wait * math.sqrt(step.spread_ns**2 - work**2)
        for wait, step, work in zip(waits, steps, work_spreads, strict=True)
    ]
    host_share = min(wait * host_ns(step) for wait, step in zip(waits, steps, strict=True)) / lengths[0]
    drift = host_share * host_drift(steps[0], steps[1], change)
    # Time that the code adds shows under the profiler too. What only the timed steps show may be the host's.
    drift += min(abs(change - traced.likely * traced.step_ns / lengths[0]), UNSEEN_DRIFTS * drift)
    host = host_doubt(math.hypot(drift, SPREADS * math.hypot(*wait_spreads) / lengths[0]), change, traced.counted)
    chance = max(by_gpu, MIN_NOISE)
    # The timed median misses what slows only some steps. The traced steps show that, but for the profiler's cost,
    # which is no more than what it added to the shortest of them.
    skews = [_above_median_ns(run, cycle) for run, cycle in zip(runs, cycles, strict=True)]
    overhead_ns = max(min(_lengths(runs[1])[1:-1], default=steps[1].length_ns) - timed[1], 0)
    return replace(
        traced,
        low=change,
        high=change,
        likely=change,
        worst=max(change + max(skews[1] - skews[0], 0) / lengths[0], traced.low - overhead_ns / steps[0].length_ns),
        step_ns=lengths[0],
        is_range=False,
        step_noise=chance,
        host_noise=host,
        noise=math.hypot(chance, host),
        is_traced=False,
    )


def _other_kinds_ns(cycle: Cycle) -> int:
    """What the rest of the cycle adds to the median step, which alone was timed."""
    kinds = sorted(cycle.kinds.values(), key=lambda kind: kind[1].length_ns)
    passed = itertools.accumulate(weight for weight, _ in kinds)
    median = next((step for (_, step), share in zip(kinds, passed, strict=True) if round(share, 6) >= 0.5), cycle.step)
    return cycle.step.length_ns - median.length_ns


def _above_median_ns(run: Run, cycle: Cycle) -> float:
    """How much longer than its median the mean of the timed kind of step is."""
    return max(cycle.step.length_ns - _other_kinds_ns(cycle) - statistics.median_low(_lengths(run) or [0]), 0)


def _lengths(run: Run) -> list[int]:
    return [step.end_ns - step.start_ns for step in run.device.steps]


def _work_spread_ns(run: Run, step: TypicalStep) -> float:
    """How much the GPU's own work differs from step to step."""
    return min(spread(np.array([each.busy_ns for each in run.device.steps] or [0])), step.spread_ns)


def _unsampled_ns(run: Run, step: TypicalStep, unprofiled_ns: int) -> float:
    """How much longer than at the full clock the timed step can have been.

    The GPU rests while the profiler starts, so the timed steps may have run at a lower clock than the traced ones. That
    shows as a timed step that is the longer of the two, since no profiler shortens a step.
    """
    compute, drop = step.parts_ns.get("compute", 0), 0.0
    if step.capped:
        gpus = run.trace.session.gpus if run.trace.session else ()
        full = next((gpu.max_sm_mhz for gpu in gpus if gpu.device == run.device.id), None)
        drop = max(1 - step.mhz / full, step.slowdown or 0) if full and step.mhz else MAX_CAP_SLOWDOWN
    return min(drop * compute + max(unprofiled_ns - step.length_ns, 0), MAX_CAP_SLOWDOWN * compute)


def _wait_left(step: TypicalStep, unprofiled_ns: int) -> float:
    """The share of the GPU's traced wait for the host that remains with no profiler."""
    return min(max(unprofiled_ns - step.work_ns, 0) / max(step.length_ns - step.work_ns, 1), 1)

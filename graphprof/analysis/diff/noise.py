"""How far apart two runs of the same code may read."""

import math

from graphprof.analysis.base.step_kinds import MIN_STEPS
from graphprof.analysis.diff.cycle import Cycle
from graphprof.results.typical_step import TypicalStep

MIN_NOISE = 0.01  # two cool runs of one GPU-bound program differ by 0.3%
ERRORS = 3  # the noise is this many standard errors, which chance exceeds in about 1 pair in 700
# The spread of a few steps is itself uncertain, so it is widened: twice for 3 steps, and by a fifth for 11.
FEW_STEPS_WIDENING = 2
STRAY_ERRORS = 1.5  # fewer for stray steps, which count only once there is evidence that they are the program's
MAX_TELLING_STEPS = 500  # a mean is measured on a sample of the steps, so more do not sharpen it
# A host whose launch calls vary within a run drifts between runs: by up to this many times their spread, and this
# much in all.
HOST_DRIFT_SPREADS = 2
MAX_HOST_DRIFT = 0.25
# A step that waits for the host follows the length of its launch calls to about this power.
HOST_SENSITIVITY = 2
CLOCK_ERROR = 0.05  # of the clock's effect: kernels that changed are only assumed to follow it as the others do

_NOT_THE_HOST = ("copy", "exposed_comm", "graph_hidden", "queued", "unknown", "dataloader", "cooldown")


def step_noise(cycles: tuple[Cycle, Cycle], clock_change: float, *, clock_known: bool) -> float:
    """The noise between steps, as a share of the step.

    Where the clock's effect is known, its slow drift over the steps is no noise.
    """
    errors = [STRAY_ERRORS * cycle.stray_error_ns for cycle in cycles]
    for cycle in cycles:
        regular = [(weight, step) for weight, step in cycle.kinds.values() if not step.odd]
        errors += [weight * _error_ns(step, cycle.step, clock_known) for weight, step in regular]
    return max(MIN_NOISE, math.hypot(math.hypot(*errors) / cycles[0].step.length_ns, CLOCK_ERROR * clock_change))


def _error_ns(kind: TypicalStep, mean: TypicalStep, clock_known: bool) -> float:
    """How far the mean of one kind's steps may be off."""
    if kind.count < 2:  # it varies as the other kinds do, and any wait in it may have been a stall
        return ERRORS * mean.spread_ns * kind.length_ns / mean.length_ns + max(kind.length_ns - kind.work_ns, 0)
    spread = kind.jitter_ns if clock_known and _is_gpu_bound(kind) else kind.spread_ns
    # Steps that resemble their neighbours tell as much as fewer independent ones would.
    fresh = min(kind.jitter_ns / spread, 1) ** 2 if spread else 1
    telling = min(max(kind.count * fresh / (2 - fresh), MIN_STEPS), kind.count, MAX_TELLING_STEPS)
    return ERRORS * (1 + FEW_STEPS_WIDENING / (kind.count - 1)) * spread / math.sqrt(telling)


def host_drift(before: TypicalStep, after: TypicalStep, change: float) -> float:
    """By what share the host's own speed can differ from one run to the next, which no spread within a run shows."""
    steps = (before, after)
    unsteady = max(
        (each.launch_call_spread_ns / each.launch_call_ns for each in steps if each.launch_call_ns), default=0
    )
    # A host that ran slower can account only for a step that got longer, and the other way round.
    slowdown = host_slowdown(before, after)
    explains = slowdown * change > 0
    by_speed = max(1 + slowdown, 1 / (1 + slowdown)) ** HOST_SENSITIVITY - 1 if explains else 0
    return math.hypot(min(HOST_DRIFT_SPREADS * unsteady, MAX_HOST_DRIFT), by_speed)


def host_slowdown(before: TypicalStep, after: TypicalStep) -> float:
    """A launch call does the same work in any program, so its time measures the host as a kernel's does the clock."""
    return after.launch_call_ns / before.launch_call_ns - 1 if before.launch_call_ns and after.launch_call_ns else 0.0


def host_ns(step: TypicalStep) -> float:
    """The part of the step whose length the host's speed sets."""
    gpu = step.gpu_bound_share * step.parts_ns.get("compute", 0)
    return max(step.length_ns - gpu - sum(step.parts_ns.get(part, 0) for part in _NOT_THE_HOST), 0)


def _is_gpu_bound(step: TypicalStep) -> bool:
    return 2 * step.gpu_bound_share * step.parts_ns.get("compute", 0) > step.length_ns

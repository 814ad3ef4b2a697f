"""The code's part of the change in the traced step, and how sure that is."""

import math
from dataclasses import dataclass

from graphprof.analysis.diff.clock import ClockEffect
from graphprof.analysis.diff.cycle import Cycle
from graphprof.analysis.diff.noise import host_drift, host_ns, step_noise
from graphprof.results.typical_step import TypicalStep


@dataclass(frozen=True)
class Estimate:
    """An estimate of the change in the step that is due to the code."""

    low: float
    high: float
    likely: float
    worst: float  # `high`, with no credit for a clock that is only inferred or for a quicker host
    counted: float  # what GPU work and launches account for, whatever the host's speed; 0 if chance could give as much
    step_ns: float  # before the change; the shares are of this
    clock: ClockEffect
    reach: float  # of the clock, on which `likely` rests
    is_range: bool  # the clock's part is too uncertain for one figure
    step_noise: float
    host_noise: float
    noise: float  # both, and the clock's uncertainty where that is small
    is_traced: bool = True


def traced_estimate(cycles: tuple[Cycle, Cycle], *, comparable: bool) -> Estimate:
    steps = (cycles[0].step, cycles[1].step)
    clock = ClockEffect(*steps, comparable=comparable)

    def change(reach: float, gpu_bound: float) -> float:
        before, after = lengths_without(steps, clock.slower, clock.work_ns(reach) * gpu_bound)
        return after / before - 1

    # Slower kernels lengthen a step only where it waits for them, and the two sides may differ in that.
    least_bound, most_bound = sorted(step.gpu_bound_share for step in steps)
    low, high = sorted((change(clock.least, least_bound), change(clock.most, most_bound)))
    middle = (low + high) / 2
    chance = step_noise(cycles, change(0, 0) - change(clock.least, most_bound), clock_known=clock.source != "unknown")
    counted = _by_gpu_work(steps, clock, clock.most) + _by_launches(*steps)
    counted = counted if abs(counted) > chance else 0
    drift = host_drift(*steps, steps[1].length_ns - steps[0].length_ns) * min(map(host_ns, steps)) / steps[0].length_ns
    host = host_doubt(drift, middle, counted)
    noise = math.hypot(chance, host)
    if is_range := high - low > noise:
        likely, reach = change(clock.likely, (least_bound + most_bound) / 2), clock.likely
    else:
        likely, reach, noise = middle, (clock.least + clock.most) / 2, noise + (high - low) / 2
    worst = max(high, change(0, 0)) if clock.is_inferred else high
    # A host that happened to be quicker does not pay for work that was added on the GPU.
    worst = max(worst, min(_by_gpu_work(steps, clock, reach), high + math.hypot(chance, drift)))
    return Estimate(low, high, likely, worst, counted, steps[0].length_ns, clock, reach, is_range, chance, host, noise)


def lengths_without(steps: tuple[TypicalStep, TypicalStep], slower: int, clock_ns: float) -> list[float]:
    lengths = [float(step.length_ns) for step in steps]
    lengths[slower] = max(lengths[slower] - clock_ns, 1)
    return lengths


def host_doubt(drift: float, change: float, counted: float) -> float:
    """Where work that was counted accounts for a change, the host is in doubt only for the rest of it."""
    return min(drift, abs(change - counted)) if counted * change > 0 else drift


def _by_gpu_work(steps: tuple[TypicalStep, TypicalStep], clock: ClockEffect, reach: float) -> float:
    """The change that the GPU's own work makes to the step at equal clock."""
    work = [float(step.parts_ns.get("compute", 0) + step.parts_ns.get("copy", 0)) for step in steps]
    work[clock.slower] -= clock.work_ns(reach)
    return (work[1] - work[0]) * min(step.gpu_bound_share for step in steps) / steps[0].length_ns


def _by_launches(before: TypicalStep, after: TypicalStep) -> float:
    """The change that the number of launches makes to the step on a host of equal speed."""
    if not (before.launch_calls and after.launch_calls):
        return 0
    return (after.launch_calls / before.launch_calls - 1) * before.parts_ns.get("launch", 0) / before.length_ns

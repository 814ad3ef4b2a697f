"""Typical steps for the saved reports of earlier releases, which hold every step's time but fewer kernels."""

from dataclasses import replace

import numpy as np

from graphprof.analysis.base.spread import spread_and_jitter
from graphprof.analysis.base.step_kinds import sort_steps
from graphprof.analysis.diff.blend import blend
from graphprof.results.origins import NO_OP
from graphprof.results.report import DeviceReport, part_times
from graphprof.results.result import FrozenMap
from graphprof.results.typical_step import OTHER_KERNELS, StepKernel, TypicalStep
from graphprof.trace.model import Ints


def with_kinds(stored: TypicalStep, device: DeviceReport) -> TypicalStep:
    """Each kind has its true length, and the stored step's kernels as often as would fill that."""
    steps = [step for step in device.steps if step.end_ns > step.start_ns]
    if not steps or device.excluded_ns:  # a window in pieces takes parts of steps, which the report does not list
        return replace(stored, kind="usual", count=max(stored.steps, 1))
    lengths = np.array([step.end_ns - step.start_ns for step in steps], float)
    kinds = sort_steps(lengths, [step.phase for step in steps])
    typical = []
    for kind in kinds:
        is_stored = not kind.odd and sum(each.odd is None for each in kinds) == 1
        step = stored if is_stored else blend([(lengths[kind.rows].mean() / stored.length_ns, stored)])
        typical.append(kind.labelled(replace(step, steps=len(steps)), lengths))
    return replace(typical[0], others=tuple(typical[1:]))


def from_totals(device: DeviceReport) -> TypicalStep:
    """A report of the first release has its steps' times and its top kernels, but no ops and no launch sizes."""
    steps = [step for step in device.steps if step.end_ns > step.start_ns]
    lengths = np.array([step.end_ns - step.start_ns for step in steps] or [device.span_ns], float)
    middle = [steps[index] for index in _middle_half(lengths)] if steps else []
    parts = part_times(device)
    if middle:
        busy, waiting = np.mean([step.busy_ns for step in middle]), device.exposed_comm_ns / max(device.busy_ns, 1)
        parts = {cause: round(np.mean([step.gap_ns[cause] for step in middle])) for cause in device.gap_ns}
        parts |= {"compute": round(busy * (1 - waiting)), "exposed_comm": round(busy * waiting)}
    scale = (parts["compute"] + parts["exposed_comm"]) / max(device.busy_ns, 1)
    kernels = [
        StepKernel(NO_OP, each.name, each.calls / max(len(steps), 1), round(each.total_ns * scale))
        for each in device.top_kernels
    ]
    if (rest := round(device.busy_ns * scale) - sum(each.gpu_ns for each in kernels)) > 0:
        kernels.append(StepKernel(NO_OP, OTHER_KERNELS, 1, rest))
    length, clock = max(round(lengths[_middle_half(lengths)].mean()), 1), device.clock
    return TypicalStep(
        device.id,
        len(steps),
        length,
        FrozenMap(parts),
        tuple(kernels),
        round(lengths.mean()),
        *spread_and_jitter(lengths),
        gpu_bound_share=1 - min((parts["host"] + parts["dataloader"]) / length, 1),
        mhz=clock.throttled_mhz if clock.throttled else clock.peak_mhz,
        capped=bool(clock.throttled),
        slowdown=clock.slowdown if "kernels" in clock.evidence else None,
    )


def _middle_half(lengths: Ints) -> Ints:
    """The indexes of the middle half of these lengths, in order of length. Of three steps, that is the median."""
    dropped = (len(lengths) + 1) // 4
    return np.argsort(lengths, kind="stable")[dropped : len(lengths) - dropped]

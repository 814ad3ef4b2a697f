"""The weighted mean of typical steps."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphprof.results.result import FrozenMap
from graphprof.results.typical_step import StepKernel, TypicalStep

Weighted = Sequence[tuple[float, TypicalStep]]


def blend(steps: Weighted) -> TypicalStep:
    """Times and calls are added up by weight. What cannot be, such as the sketch, is of the step with the most time."""
    main = max(steps, key=lambda each: each[0] * each[1].length_ns)[1]
    parts: dict[str, float] = defaultdict(float)
    kernels: dict[StepKernel, list[float]] = defaultdict(lambda: [0, 0])
    for weight, step in steps:
        for part, ns in step.parts_ns.items():
            parts[part] += weight * ns
        for kernel in step.kernels:
            sums = kernels[replace(kernel, calls=0, gpu_ns=0)]
            sums[0] += weight * kernel.calls
            sums[1] += weight * kernel.gpu_ns
    throttled = any(step.slowdown is not None for _, step in steps)
    return replace(
        main,
        length_ns=max(round(sum(weight * step.length_ns for weight, step in steps)), 1),
        parts_ns=FrozenMap({part: round(ns) for part, ns in parts.items()}),
        kernels=tuple(replace(kernel, calls=calls, gpu_ns=round(ns)) for kernel, (calls, ns) in kernels.items()),
        spread_ns=round(math.sqrt(sum(weight * step.spread_ns**2 for weight, step in steps))),
        jitter_ns=round(math.sqrt(sum(weight * step.jitter_ns**2 for weight, step in steps))),
        launch_calls=sum(weight * step.launch_calls for weight, step in steps),
        gpu_bound_share=_by_work(steps, lambda step: step.gpu_bound_share) or 0,
        mhz=_by_work(steps, lambda step: step.mhz),
        capped=any(step.capped for _, step in steps),
        slowdown=_by_work(steps, lambda step: step.slowdown or 0) if throttled else None,
        others=(),
    )


def _by_work(steps: Weighted, figure: Callable[[TypicalStep], float | None]) -> float | None:
    """The mean of a figure over the GPU's work, among the steps that have it."""
    known = [
        (weight * max(step.parts_ns.get("compute", 0), 1), value)
        for weight, step in steps
        if (value := figure(step)) is not None
    ]
    total = sum(work for work, _ in known)
    return round(sum(work * value for work, value in known) / total, 4) if known else None

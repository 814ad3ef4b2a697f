"""A comparison's tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphprof.analysis.base.nest import NONE
from graphprof.analysis.compare.match import MatchedGraph
from graphprof.analysis.compare.side import Side
from graphprof.common.origin import Origin
from graphprof.results.comparison import NamedKernel, StepTimes, TimeShare
from graphprof.results.report import DeviceReport
from graphprof.trace.model import Ints, Trace


def kernel_totals(
    trace: Trace, rows: Ints, origin: Ints, origins: Sequence[Origin]
) -> tuple[list[NamedKernel], list[tuple[str, int, int]]]:
    """Totals of this work by name and origin, and of the work with no origin by name, as (name, ns, kernels)."""
    work = trace.work
    keys, inverse, counts = np.unique(
        (origin[rows].astype(np.int64) + 1) << 32 | work.name[rows], return_inverse=True, return_counts=True
    )
    time = np.bincount(inverse, work.end[rows] - work.start[rows], len(keys)).astype(np.int64)
    named, unmatched = [], []
    for key, ns, kernels in zip(keys.tolist(), time.tolist(), counts.tolist(), strict=True):
        name, number = trace.names[key & 0xFFFFFFFF], (key >> 32) - 1
        if number == NONE:
            unmatched.append((name, ns, kernels))
        else:
            each = origins[number]
            named.append(NamedKernel(name, each.op, each.shapes, each.module, each.stack, ns, kernels))
    return sorted(named, key=lambda kernel: -kernel.gpu_ns), unmatched


def shares(entries: Iterable[tuple[str, int, int]], total: int) -> tuple[TimeShare, ...]:
    time: Counter[str] = Counter()
    kernels: Counter[str] = Counter()
    for name, ns, count in entries:
        time[name] += ns
        kernels[name] += count
    return tuple(TimeShare(name, ns, ns / max(total, 1), kernels[name]) for name, ns in time.most_common())


def grouped(kernels: Sequence[NamedKernel], key: Callable[[NamedKernel], str], total: int) -> tuple[TimeShare, ...]:
    return shares(((key(kernel), kernel.gpu_ns, kernel.kernels) for kernel in kernels), total)


def hidden_kernels(graphed: Side, eager: Side | None) -> list[tuple[str, int, int]]:
    """Each loop's recorded kernels, once a hidden iteration, at the mean time that the eager run saw them take."""
    usual = _mean_times(eager) if eager and graphed.loops else {}
    work, names = graphed.device.work, graphed.device.trace.names
    entries = []
    for loop in graphed.loops:
        rows = loop.body[graphed.device.kernels[loop.body]].tolist()
        keys = [(names[work.name[row]], int(work.size[row])) for row in rows]
        times = [usual.get(key, work.end[row] - work.start[row]) for key, row in zip(keys, rows, strict=True)]
        scale = min(loop.iterations, loop.idle_ns / max(sum(times), 1))  # they cannot take more time than there was
        entries += [(name, int(time * scale), loop.iterations) for (name, _), time in zip(keys, times, strict=True)]
    return entries


def _mean_times(side: Side) -> dict[tuple[str, int], float]:
    work, rows = side.device.work, side.rows
    keys, inverse = np.unique(np.stack([work.name[rows], work.size[rows]], axis=1), axis=0, return_inverse=True)
    mean = np.bincount(inverse.ravel(), work.end[rows] - work.start[rows]) / np.bincount(inverse.ravel())
    return {(side.device.trace.names[name], size): time for (name, size), time in zip(keys.tolist(), mean, strict=True)}


def step_times(graphed_ns: float, eager_ns: float) -> StepTimes:
    return StepTimes(round(graphed_ns), round(eager_ns), round(eager_ns) - round(graphed_ns))


def marked_steps(graphed: DeviceReport, eager: DeviceReport) -> StepTimes | None:
    if not graphed.step_ns or not eager.step_ns or graphed.steps[0].inferred or eager.steps[0].inferred:
        return None
    return step_times(graphed.step_ns, eager.step_ns)


def repeated_steps(graphed: Side, eager: Side, found: Sequence[MatchedGraph]) -> StepTimes | None:
    """With no marks, a step runs from one replay of a graph to its next, and likewise for its kernels when eager."""
    iterations = graphed.iterations
    usable = [
        each
        for each in found
        if min(len(each.launches), len(each.places)) > each.uses and graphed.replay[each.launches[0]] != NONE
    ]
    if not usable:
        return None
    # A loop's kernels recur once an iteration, so a plain graph is the better clock. A rare one spans the whole step.
    graph = min(
        usable, key=lambda f: (iterations[graphed.replay[f.launches]].max() > 1, len(f.places) // f.uses, -f.length)
    )
    mine = graphed.device.work.start[graphed.rows[graph.launches]]
    theirs = eager.device.work.start[eager.rows[graph.places]]
    repeats = iterations[graphed.replay[graph.launches]].mean()
    eager_ns = (
        np.median(theirs[graph.uses :] - theirs[: -graph.uses]) if repeats == 1 else np.diff(theirs).mean() * repeats
    )
    return step_times(float(np.median(mine[graph.uses :] - mine[: -graph.uses])), float(eager_ns))

"""A diff of two runs that used no GPU. The machine's own speed takes the place of the clock."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from graphprof.analysis.base.step_kinds import MIN_STEPS
from graphprof.analysis.diff import cautions
from graphprof.analysis.diff.clock import SAME_CALLS
from graphprof.analysis.diff.cycle import Cycle, Pair
from graphprof.analysis.diff.lineup import changes
from graphprof.analysis.diff.noise import MAX_HOST_DRIFT, step_noise
from graphprof.analysis.diff.words import cpu_headline
from graphprof.results.diff import Diff, DiffSide, Verdict
from graphprof.results.report import Report, TraceReport
from graphprof.results.typical_step import TypicalStep
from graphprof.trace.model import CPU, Notice

MIN_NOISE = 0.03  # where a process's memory happens to lie moves its speed by a few percent
UNEVEN = 1.5  # a busy machine slows some ops this much more than the median one
MIN_UNCHANGED_OPS = 3  # for their median to speak for the machine

CpuRun = Sequence[tuple[TraceReport, TypicalStep]]  # one for each profiler cycle

_NOISY = "the steps vary, or the machine ran at another speed. Record more steps of both, on a quiet machine"


def cpu_run_of(report: Report) -> CpuRun:
    """A report's run on the CPU. Of several ranks, the rank with the longest step counts."""
    cycles = [(trace, step) for trace in report.traces if trace.cpu and (step := trace.cpu.typical_step)]
    cycles = [each for each in cycles if each[1].steps] or cycles[:1]
    slowest = max(cycles, key=lambda each: each[1].length_ns, default=None)
    return [each for each in cycles if slowest and each[0].rank == slowest[0].rank]


def judge_cpu(before: CpuRun, after: CpuRun) -> Diff:
    pair = Pair(*(tuple(step for _, step in run) for run in (before, after)))
    old, new = (cycle.step for cycle in pair.cycles)
    sides = _side(before, old), _side(after, new)
    change = new.length_ns / old.length_ns - 1
    machine = _shared_change(old, new)
    drift = min(UNEVEN * abs(machine), MAX_HOST_DRIFT) if machine * change > 0 else 0
    noise = max(math.hypot(step_noise(pair.cycles, 0, clock_known=False), drift), MIN_NOISE)
    verdict: Verdict = "same" if abs(change) <= noise else "slower" if change > 0 else "faster"
    too_few = min(side.steps for side in sides) < MIN_STEPS
    told = not too_few and (verdict != "same" or (abs(change) <= cautions.MAX_SAME and noise <= 2 * MAX_HOST_DRIFT))
    odd = [_change(pair.including(name)) - change for name in pair.left_out]
    # The profiler lengthens both steps alike, so the same added time is a larger share of the step without it.
    undiluted = max(old.length_ns / (sides[0].unprofiled_step_ns or old.length_ns), 1)
    diff = Diff(
        headline="",
        verdict=verdict if told else "inconclusive",
        step_change=change,
        code_change=change if told else None,
        code_change_range=None if too_few else (change, change),
        clock_change=0.0 if told else None,
        clock_source="unknown",
        noise=noise,
        before=sides[0],
        after=sides[1],
        causes=changes(old.parts_ns, new.parts_ns),
        ops=changes(*({op.name: op.gpu_ns for op in step.kernels} for step in (old, new))),
        kernels=(),
        basis="traced",
        kinds=pair.kind_changes(),
        worst_change=max(change, change * undiluted) + sum(max(each, 0) for each in odd),
        doubt=f"a run has fewer than {MIN_STEPS} steps. Mark that many by calling step()" if too_few else _NOISY,
    )
    warnings = (
        Notice(notice.code, f"{name}: {notice.message}")
        for name, run in (("Before", before), ("After", after))
        for notice in run[0][0].warnings
        if notice.code != "no_gpu_work"
    )
    return replace(diff, headline=cpu_headline(diff), warnings=tuple(warnings))


def _change(cycles: Sequence[Cycle]) -> float:
    return cycles[1].step.length_ns / cycles[0].step.length_ns - 1


def _shared_change(old: TypicalStep, new: TypicalStep) -> float:
    """The median change of the ops that both runs call as often. New code moves a few ops, and the machine all."""
    before = {op.name: op for op in old.kernels if op.gpu_ns}
    ratios = [
        op.gpu_ns / before[op.name].gpu_ns
        for op in new.kernels
        if op.name in before and abs(op.calls / before[op.name].calls - 1) <= SAME_CALLS
    ]
    return statistics.median(ratios) - 1 if len(ratios) >= MIN_UNCHANGED_OPS else 0.0


def _side(run: CpuRun, step: TypicalStep) -> DiffSide:
    trace = run[0][0]
    return DiffSide(
        path=trace.path,
        gpu="",
        rank=trace.rank,
        device=CPU,
        gpus=0,
        steps=sum(each.steps for _, each in run),
        step_ns=step.length_ns,
        equal_clock_step_ns=step.length_ns,
        spread_ns=step.spread_ns,
        mhz=None,
        unprofiled_step_ns=trace.session.unprofiled_step_ns if trace.session else None,
        sketch=(),
    )

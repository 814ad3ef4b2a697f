"""Chooses the GPU that speaks for each side of a diff."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

from graphprof.analysis.diff.blend import blend
from graphprof.analysis.diff.cycle import Cycle, steps_by_phase
from graphprof.analysis.diff.earlier import from_totals, with_kinds
from graphprof.common.record import TRACE_NAME
from graphprof.results.report import DeviceReport, Report, TraceReport
from graphprof.results.typical_step import TypicalStep

ALIKE = 0.02  # GPUs whose own time is this close set the pace equally


@dataclass(frozen=True)
class Run:
    """One GPU of one side."""

    trace: TraceReport  # of the profiler's first cycle
    device: DeviceReport
    recordings: tuple[TypicalStep, ...]  # one for each cycle
    is_old: bool  # from a report that holds no typical step
    lacks_kinds: bool  # from a report that holds the kernels of one kind of step only
    two_runs: tuple[str, str] | None = None  # traces of this side that are from different runs of the program

    @property
    def steps(self) -> int:
        return sum(each.steps for each in self.recordings)

    @cached_property
    def own_ns(self) -> int:
        """The mean step less its waiting for other GPUs."""
        phases = steps_by_phase(self.recordings)
        cycle = Cycle(self.recordings, {phase: steps / phases.total() for phase, steps in phases.items()}, ["stray"])
        return round(
            sum(
                weight * (step.length_ns - step.parts_ns.get("exposed_comm", 0))
                for weight, step in cycle.kinds.values()
            )
        )


def runs_of(report: Report) -> list[Run]:
    """A run for each GPU that did real work."""
    if report.ranks:
        gpus = [[(report.traces[index], row.device) for index in row.traces] for row in report.ranks.rows]
    else:
        gpus = [[(trace, device.id) for trace in report.traces for device in trace.main_devices if device.span_ns]]
    runs = [_pooled([_run(trace, number) for trace, number in cycles]) for cycles in gpus if cycles]
    two_runs = _two_runs(report.traces)
    return [replace(run, two_runs=two_runs) for run in runs]


def pacing_pair(before: list[Run], after: list[Run]) -> tuple[Run, Run]:
    """A job goes at the pace of the GPU that waits least. Of several alike, the same one is taken on both sides."""
    slowest = [max(runs, key=lambda run: run.own_ns) for runs in (before, after)]
    old, new = (
        {(run.trace.rank, run.device.id): run for run in runs if run.own_ns >= (1 - ALIKE) * most.own_ns}
        for runs, most in zip((before, after), slowest, strict=True)
    )
    both = max((key for key in old if key in new), key=lambda key: old[key].own_ns + new[key].own_ns, default=None)
    return (slowest[0], slowest[1]) if both is None or both[0] is None else (old[both], new[both])


def in_one_unit(before: Run, after: Run) -> tuple[Run, Run]:
    """One step must not be set against a whole trace. Where only one run has steps, both count whole."""

    def whole(run: Run) -> Run:
        step = run.recordings[0]
        span = blend([(run.device.span_ns / step.length_ns, step)])
        return replace(run, recordings=(replace(span, kind="usual", phase=None, cycle=(1, 1), count=1, sketch=()),))

    if bool(before.steps) == bool(after.steps):
        return before, after
    return (whole(before), after) if before.steps else (before, whole(after))


def _two_runs(traces: Sequence[TraceReport]) -> tuple[str, str] | None:
    """The traces of two processes of one rank, of which one ended before the other began: two runs in one list."""
    ranks: dict[int | None, dict[str, list[tuple[int, str]]]] = defaultdict(lambda: defaultdict(list))
    for trace in traces:
        if name := TRACE_NAME.fullmatch(PurePath(trace.path).name):
            for device in trace.main_devices:
                edges = (device.start_ns, device.end_ns)
                ranks[trace.rank][name[1]] += [(trace.base_time_ns + ns, trace.path) for ns in edges]
    for processes in ranks.values():
        first_end, last_start = min(map(max, processes.values())), max(map(min, processes.values()))
        if first_end[0] < last_start[0]:
            return first_end[1], last_start[1]
    return None


def _run(trace: TraceReport, number: int) -> Run:
    device = next(device for device in trace.devices if device.id == number)
    stored = next((step for step in trace.typical_steps if step.device == number), None)
    if stored and stored.kind:
        return Run(trace, device, (stored,), is_old=False, lacks_kinds=False)
    return Run(trace, device, (with_kinds(stored or from_totals(device), device),), stored is None, lacks_kinds=True)


def _pooled(cycles: list[Run]) -> Run:
    """A process's profiler cycles as one run. Without steps they share no unit, so the median one stands for all."""
    cycles = sorted(cycles, key=lambda run: run.trace.base_time_ns + run.device.start_ns)
    if with_steps := [run for run in cycles if run.steps]:
        return replace(with_steps[0], recordings=tuple(run.recordings[0] for run in with_steps))
    return sorted(cycles, key=lambda run: run.device.span_ns)[len(cycles) // 2]

"""The GPUs of a job, each over all of its traces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from graphprof.analysis.ranks import matching
from graphprof.common.bundle import bundle
from graphprof.common.record import TRACE_NAME
from graphprof.results.causes import PARTS
from graphprof.results.collectives import Arrivals, LateArrival, Matched
from graphprof.results.report import DeviceReport, RankRow, TraceReport, part_times
from graphprof.results.result import FrozenMap
from graphprof.trace.corrections.merged import MERGED


@bundle
class JobGpu:
    label: str
    rank: int | None
    cycles: tuple[tuple[int, DeviceReport], ...]  # (index of the trace, the GPU in it), the earliest first

    @cached_property
    def matched(self) -> list[Matched]:
        return [device.collectives for _, device in self.cycles if device.collectives]

    @property
    def latest(self) -> tuple[LateArrival, ...]:
        return matching.worst(each for cycle in self.matched for each in cycle.latest)

    @cached_property
    def row(self) -> RankRow:
        devices = [device for _, device in self.cycles]
        span, times = sum(device.span_ns for device in devices), [part_times(device) for device in devices]
        verdicts = {device.clock.throttled for device in devices}
        searched = sum(each.span_ns for each in self.matched) if any(each.matched for each in self.matched) else 0
        return RankRow(
            label=self.label,
            rank=self.rank,
            device=devices[0].id,
            traces=tuple(sorted(index for index, _ in self.cycles)),
            span_ns=span,
            shares=FrozenMap({part: sum(each[part] for each in times) / span for part in PARTS}),
            comm_share=sum(device.comm_ns for device in devices) / span,
            throttled=True if True in verdicts else None if None in verdicts else False,
            waited_share=sum(each.waited_ns for each in self.matched) / searched if searched else None,
            behind_share=sum(each.behind_ns for each in self.matched) / searched if searched else None,
        )


def find_gpus(traces: Sequence[TraceReport]) -> list[JobGpu]:
    """A process's profiler cycles are one GPU. They share a rank, or a file name up to its timestamp."""
    found: dict[tuple[bool, int, str, int], list[tuple[int, DeviceReport]]] = {}
    copies = _merged_copies(traces)
    for index, trace in enumerate(traces):
        worker = "" if trace.rank is not None else _worker(trace.path)
        for device in trace.main_devices:
            if device.span_ns and (index, device.id) not in copies:
                found.setdefault((trace.rank is None, trace.rank or 0, worker, device.id), []).append((index, device))
    gpus = []
    for key in sorted(found):
        index, device = found[key][0]
        trace = traces[index]
        words = []
        if trace.rank is not None:
            words.append(f"rank {trace.rank}")
        elif len(traces) > 1:
            words.append(_worker(PurePath(trace.path).name))
        if len(trace.main_devices) > 1:
            words.append(f"GPU {device.id}")
        cycles = sorted(found[key], key=lambda cycle: traces[cycle[0]].base_time_ns + cycle[1].start_ns)
        gpus.append(JobGpu(" ".join(words), trace.rank, tuple(cycles)))
    return gpus


def _merged_copies(traces: Sequence[TraceReport]) -> set[tuple[int, int]]:
    """The GPUs of merged files, as (index of the trace, GPU), whose own trace is there too and would count twice."""
    merged = [any(notice.code == MERGED for notice in trace.warnings) for trace in traces]
    totals = {
        (index, device.id): (device.kernels, device.busy_ns, device.span_ns)
        for index, trace in enumerate(traces)
        for device in trace.devices
    }
    unmerged = {total for (index, _), total in totals.items() if not merged[index]}
    return {gpu for gpu, total in totals.items() if merged[gpu[0]] and total in unmerged}


def _worker(path: str) -> str:
    return parts[1] if (parts := TRACE_NAME.fullmatch(path)) else path


def find_peers(traces: Sequence[TraceReport], gpus: Sequence[JobGpu]) -> list[int]:
    """The GPUs that take part in one job's collectives. With no ranks to go by, they must have run at one time."""
    peers = [index for index, gpu in enumerate(gpus) if any(device.comm_ns for _, device in gpu.cycles)]
    if ranked := [index for index in peers if gpus[index].rank is not None]:
        return ranked
    firsts = [(traces[index].base_time_ns, device) for index, device in (gpus[peer].cycles[0] for peer in peers)]
    started = max((base + device.start_ns for base, device in firsts), default=0)
    return peers if all(base + device.end_ns > started for base, device in firsts) else []


def with_collectives_matched(traces: Sequence[TraceReport]) -> list[TraceReport]:
    """The traces with their collectives matched, cycle by cycle.

    A saved report has no arrivals, and keeps what was matched when it was made.
    """
    gpus = find_gpus(traces)
    peers = [gpus[index] for index in find_peers(traces, gpus)]
    # A GPU that lacks a cycle would be matched against the wrong one, and steps are alike enough for that to succeed.
    cycles = Counter(len(gpu.cycles) for gpu in peers).most_common(1)[0][0] if peers else 0
    results: dict[tuple[int, int], Matched] = {}
    for cycle in zip(*(gpu.cycles for gpu in peers if len(gpu.cycles) == cycles), strict=True):
        labels = (gpu.label for gpu in peers if len(gpu.cycles) == cycles)
        members = {
            (index, device.id): matching.Member(label, traces[index].base_time_ns, device._arrivals)
            for label, (index, device) in zip(labels, cycle, strict=True)
            if isinstance(device._arrivals, Arrivals)
        }
        if len(members) > 1:
            matching.match(list(members.values()))
            results |= {key: member.result() for key, member in members.items()}

    def settled(index: int, device: DeviceReport) -> DeviceReport:
        return replace(device, collectives=results.get((index, device.id), device.collectives), _arrivals=None)

    return [
        replace(trace, devices=tuple(settled(index, each) for each in trace.devices))
        for index, trace in enumerate(traces)
    ]

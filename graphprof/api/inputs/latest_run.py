"""Picks the latest run among the traces of a folder that was recorded into more than once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from graphprof.analysis.base.step_marks import step_numbers
from graphprof.analysis.diagnose import Diagnosis
from graphprof.common.record import TRACE_NAME
from graphprof.common.units import SECOND
from graphprof.trace.model import SNAPSHOT

# No program ends and starts again within this time, so processes that recorded so close together are of one run.
RESTART_NS = SECOND
NAMED_FILES = 4  # as many as fit two lines; the JSON lists them all


@dataclass(frozen=True)
class Recording:
    """What places one trace among the others of its folder."""

    rank: int | None
    world_size: int | None
    start_ns: int  # in wall time
    end_ns: int
    # The first and the last of a counter that a process never sets back:
    steps: tuple[int, int] | None  # the numbers of its steps
    calls: tuple[int, int] | None  # the ids of its GPU calls


@dataclass
class _Process:
    paths: list[str]
    start_ns: int
    last: Recording

    def distance_ns(self, other: "_Process") -> int:
        return max(self.start_ns - other.last.end_ns, other.start_ns - self.last.end_ns, 0)


def recording_of(diagnosis: Diagnosis) -> Recording | None:
    trace = diagnosis.trace
    if trace.format == SNAPSHOT and trace.memory:
        return Recording(None, None, int(trace.memory.time[0]), int(trace.memory.time[-1]), None, None)
    if not (tables := [table for table in (trace.work, trace.calls, trace.host) if len(table)]):
        return None
    ids = trace.calls.correlation[trace.calls.correlation > 0]
    return Recording(
        trace.rank,
        trace.world_size,
        trace.base_time_ns + min(int(table.start.min()) for table in tables),
        trace.base_time_ns + max(int(table.end.max()) for table in tables),
        step_numbers(diagnosis.activity),
        (int(ids.min()), int(ids.max())) if len(ids) else None,
    )


def of_earlier_runs(recordings: Mapping[str, Recording]) -> set[str]:
    """The paths to leave out. A trace with no rank, under a name that its user chose, is never one of them."""
    workers: dict[int | str, list[_Process]] = defaultdict(list)
    for path, recording in sorted(recordings.items(), key=lambda item: item[1].start_ns):
        if (worker := _name(path) if recording.rank is None else recording.rank) is None:
            continue
        if (processes := workers[worker]) and _goes_on(processes[-1], path, recording):
            processes[-1].paths.append(path)
            processes[-1].last = recording
        else:
            processes.append(_Process([path], recording.start_ns, recording))
    job = _latest_job([processes for worker, processes in workers.items() if isinstance(worker, int)])
    alone = [[processes[-1]] for worker, processes in workers.items() if isinstance(worker, str)]
    kept = _paths(_together_with_the_last([job, *alone] if job else alone))
    return _paths(process for processes in workers.values() for process in processes) - kept


def left_out_message(paths: Sequence[str]) -> str:
    names = ", ".join(PurePath(path).name for path in paths[:NAMED_FILES])
    more = f" and {len(paths) - NAMED_FILES:,} more" if len(paths) > NAMED_FILES else ""
    return f"The folder holds several runs, and only the latest counts. Left out: {names}{more}."


def _name(path: str) -> str | None:
    return parts[1] if (parts := TRACE_NAME.fullmatch(PurePath(path).name)) else None


def _goes_on(process: _Process, path: str, recording: Recording) -> bool:
    """Whether this is the process's next cycle. In a container, every run may have the same host name and pid."""
    last = process.last
    if recording.start_ns < last.end_ns:  # a copy, or a clock that tells nothing
        return True
    if _name(path) != _name(process.paths[-1]):
        return False
    old, new = (last.steps, recording.steps) if last.steps and recording.steps else (last.calls, recording.calls)
    return not (old and new) or new[0] > old[1]


def _latest_job(ranks: list[list[_Process]]) -> list[_Process]:
    """Each rank's latest process, except where the latest job had no such rank, or that rank saved no trace."""
    if not ranks:
        return []
    latest = max((processes[-1] for processes in ranks), key=_start)
    previous = max((processes[-2] for processes in ranks if len(processes) > 1), key=_start, default=None)
    # Nodes' clocks differ, so it is only asked which of the two runs a process is nearer to.
    return [
        process
        for *_, process in ranks
        if process.last.world_size == latest.last.world_size
        and (previous is None or process.distance_ns(latest) <= process.distance_ns(previous))
    ]


def _together_with_the_last(groups: list[list[_Process]]) -> list[_Process]:
    kept: list[_Process] = []
    began = None
    for group in sorted(groups, key=_end, reverse=True):
        if began is not None and _end(group) < began - RESTART_NS:
            break
        kept += group
        began = min(*map(_start, group), _end(group) if began is None else began)
    return kept


def _start(process: _Process) -> int:
    return process.start_ns


def _end(group: list[_Process]) -> int:
    return max(process.last.end_ns for process in group)


def _paths(processes: Iterable[_Process]) -> set[str]:
    return {path for process in processes for path in process.paths}

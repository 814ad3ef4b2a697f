"""Files into which several processes' traces were merged."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphprof.trace.corrections.edit import warned
from graphprof.trace.model import Calls, Ints, Trace

MERGED = "merged_processes"

_RANK_LABEL = re.compile(r"\[[^\]]*\]")  # "[TP01] 0": SGLang's merger puts the rank before each pid
_MIN_ROWS = 10  # a pid with less work is more likely damage than a GPU
_LISTED_GPUS = 3  # enough to show the pattern
_ID_BITS = 40  # far above any process's count of calls


def separated(trace: Trace, work_pid: Ints, pids: Sequence[str]) -> Trace:
    """Each process numbers its GPUs from 0 and its calls from 1. `work_pid` has an index into `pids` for each row."""
    call_pids = [thread.rpartition("/")[0] for thread in trace.threads]
    trace = _without_echoes(trace, call_pids, pids)
    calling = {call_pids[thread] for thread in np.flatnonzero(np.bincount(trace.calls.thread)).tolist()}
    if len(calling) < 2 and len(pids) < 2:
        return trace
    said = []
    trace, renumbered = _with_own_devices(trace, work_pid, pids)
    if renumbered:
        said.append(f"Several call their GPU by the same number, so here {renumbered}.")
    ranks = {label: number for number, label in enumerate(sorted({*map(_rank_label, [*pids, *calling])} - {""}))}
    if len(ranks) > 1:
        work_rank = np.array([ranks.get(_rank_label(pid), 0) for pid in pids], np.int64)[work_pid]
        call_rank = np.array([ranks.get(_rank_label(pid), 0) for pid in call_pids], np.int64)[trace.calls.thread]
        trace = _with_ids(trace, _apart(trace.work.correlation, work_rank), _apart(trace.calls.correlation, call_rank))
    if len(calling) > 1 and (clashes := _clashing_ids(trace, call_pids)):
        # GPU work does not say whose it is, and a wrong join is worse than none.
        trace = _with_ids(trace, np.zeros(len(trace.work), np.int64), np.zeros(len(trace.calls), np.int64))
        said.append(
            f"They share {clashes:,} correlation ids, so GPU work cannot be tied to its launch: graph replays and the "
            "causes of idle time are not known."
        )
    if not said and len(ranks) < 2:
        return trace
    message = " ".join(["The file merges several processes.", *said, "To compare ranks, analyse their own traces."])
    return warned(replace(trace, rank=None), MERGED, message)


def _without_echoes(trace: Trace, call_pids: Sequence[str], work_pids: Sequence[str]) -> Trace:
    """MTIA draws the device's side of a sync as a second call, with the same id, on the device's own row."""
    on_device = np.isin(call_pids, work_pids)
    if not on_device.any():
        return trace
    on_device[trace.host.thread] = False  # a host process may have a GPU's number, as in a container
    calls = trace.calls
    echo = on_device[calls.thread]
    echo[echo] = np.isin(calls.correlation[echo], calls.correlation[~echo])
    return replace(trace, calls=Calls(**{name: column[~echo] for name, column in vars(calls).items()}))


def _rank_label(pid: str) -> str:
    found = _RANK_LABEL.match(pid)
    return found[0] if found else ""


def _with_own_devices(trace: Trace, work_pid: Ints, pids: Sequence[str]) -> tuple[Trace, str]:
    """A profiler draws one GPU as one pid. Gives new numbers where several pids claim one, and says which they are."""
    work = trace.work
    if len(pids) < 2:
        return trace, ""
    keys, inverse, rows = np.unique(
        work.device.astype(np.int64) * len(pids) + work_pid, return_inverse=True, return_counts=True
    )
    pairs = [divmod(key, len(pids)) for key in keys.tolist()]
    gpus = sorted((pair for pair, many in zip(pairs, rows >= _MIN_ROWS, strict=True) if many), key=lambda p: pids[p[1]])
    if max(Counter(device for device, _ in gpus).values(), default=0) < 2:
        return trace, ""
    numbers = {pair: number for number, pair in enumerate(gpus)}
    firsts = {device: number for (device, _), number in reversed(numbers.items())}
    device = np.array([numbers.get(pair, firsts.get(pair[0], 0)) for pair in pairs], np.int32)[inverse]
    properties = {number: trace.gpus[old] for (old, _), number in numbers.items() if old in trace.gpus}
    # The clock samples are by the old numbers, and do not say whose they are.
    trace = replace(trace, work=replace(work, device=device), gpus=properties, clocks={})
    listed = [f'GPU {number} is the pid "{pids[pid]}"' for (_, pid), number in numbers.items()]
    return trace, ", ".join(listed[:_LISTED_GPUS]) + (", and so on" if len(listed) > _LISTED_GPUS else "")


def _apart(correlation: Ints, rank: Ints) -> Ints:
    return np.where(correlation > 0, correlation + (rank << _ID_BITS), 0)


def _with_ids(trace: Trace, of_work: Ints, of_calls: Ints) -> Trace:
    return replace(
        trace, work=replace(trace.work, correlation=of_work), calls=replace(trace.calls, correlation=of_calls)
    )


def _clashing_ids(trace: Trace, pids: Sequence[str]) -> int:
    calls = trace.calls
    order = np.argsort(calls.correlation, kind="stable")
    ids, process = calls.correlation[order], np.unique(pids, return_inverse=True)[1][calls.thread[order]]
    return int(np.count_nonzero((ids[1:] == ids[:-1]) & (process[1:] != process[:-1]) & (ids[1:] > 0)))

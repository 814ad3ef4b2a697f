"""Files into which several processes' traces were merged."""

from dataclasses import replace

import numpy as np

from graphprof.trace.model import Notice, Trace


def without_clashing_ids(trace: Trace) -> Trace:
    """Each process numbers its calls from 1, and GPU work does not say whose it is. A wrong join is worse than none."""
    calls, work = trace.calls, trace.work
    pids = [thread.partition("/")[0] for thread in trace.threads]
    if len({pids[thread] for thread in np.flatnonzero(np.bincount(calls.thread)).tolist()}) < 2:
        return trace
    process = np.unique(pids, return_inverse=True)[1][calls.thread]
    order = np.argsort(calls.correlation, kind="stable")
    ids, process = calls.correlation[order], process[order]
    clashes = int(np.count_nonzero((ids[1:] == ids[:-1]) & (process[1:] != process[:-1]) & (ids[1:] > 0)))
    if not clashes:
        return trace
    message = (
        f"The file merges processes that share {clashes:,} correlation ids, so GPU work cannot be tied to its launch: "
        "graph replays and the causes of idle time are not known. Analyse each process's own trace instead."
    )
    return replace(
        trace,
        work=replace(work, correlation=np.zeros(len(work), np.int8)),
        calls=replace(calls, correlation=np.zeros(len(calls), np.int8)),
        warnings=(*trace.warnings, Notice("merged_processes", message)),
    )

"""Joins the logs that the processes of a watched job wrote."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping

from graphprof.common.watch_log import WatchLog
from graphprof.results.watch import WatchedProcess, WatchedSlowStep, WatchedTrace, WatchReport

# One rank's trace holds the others up from its warm-up step until its save is done.
TRACE_MARGIN_STEPS = 3
# What a rank shows while it only waits for another.
_WAITING = ("gpu", "ops", "unknown", "code")


def trace_path(log_path: str, name: str) -> str:
    """A log names only files beside it."""
    return os.path.join(os.path.dirname(log_path), os.path.basename(name))


def summarise_watch(logs: Mapping[str, WatchLog]) -> WatchReport:
    """`logs` are by path."""
    ordered = sorted(logs.items(), key=lambda item: (item[1].rank or 0, -item[1].steps, item[0]))
    first = ordered[0][1]
    traces = tuple(
        WatchedTrace(trace_path(path, each.name), each.step, each.steps) for path, log in ordered for each in log.traces
    )
    traced = {(each.step, each.steps) for _, log in ordered for each in log.traces if log.rank is not None}
    # Ranks keep in step, so one slow step is every rank's. Processes with no rank have steps of their own.
    seen: dict[tuple[int, bool, str], list[WatchedSlowStep]] = defaultdict(list)
    for path, log in ordered:
        for slow in log.slow_steps:
            waits = not slow.lasting and slow.cause in _WAITING
            if not (waits and any(-TRACE_MARGIN_STEPS <= slow.step - at < n + TRACE_MARGIN_STEPS for at, n in traced)):
                trace = slow.trace and trace_path(path, slow.trace)
                figures = slow.step, slow.ns, slow.usual_ns, slow.cause, slow.where, slow.lasting, slow.until
                rank = log.rank if len(logs) > 1 else None
                seen[slow.step, slow.lasting, path * (log.rank is None)].append(WatchedSlowStep(*figures, trace, rank))
    return WatchReport(
        steps=first.steps,
        step_ns=first.step_ns,
        slow_steps=tuple(_culprit(seen[key]) for key in sorted(seen)),
        unlisted=max(max(log.slow_count - len(log.slow_steps) for log in logs.values()), 0),
        series=first.series,
        max_mhz=first.max_mhz,
        traces=traces,
        processes=tuple(
            WatchedProcess(path, log.rank, log.steps, log.step_ns, log.ended, log.end_ns, log.overdue)
            for path, log in ordered
        ),
    )


def _culprit(views: list[WatchedSlowStep]) -> WatchedSlowStep:
    """The cause among the ranks' views of one step.

    The ranks that wait all do so in one place, so the rarest place is the cause.
    """
    places = Counter((each.cause, each.where) for each in views)
    return min(views, key=lambda each: (each.cause in _WAITING, places[each.cause, each.where]))

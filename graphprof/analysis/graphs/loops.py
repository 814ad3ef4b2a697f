"""Graph loops that were recorded whole.

Where a profile ran before a graph was built, CUPTI keeps every iteration of its loops, each event with the correlation
id 0. Left so, the launches would look lost and the gaps between iterations unexplained.
"""

from dataclasses import replace

import numpy as np

from graphprof.analysis.base import names
from graphprof.analysis.base.host import HostActivity
from graphprof.analysis.base.launches import Launches, page_migrations
from graphprof.common.units import US
from graphprof.trace.model import CallRole, Ints, Mask, Trace, WorkKind

# Conditional graph nodes, and so loops, arrived in CUDA 12.3.
FIRST_CUDA_WITH_LOOPS = 12030
# The kernel that sets a loop's condition is a few threads doing next to nothing.
CONDITION_KERNEL_NS = 5 * US
# Iterations follow each other within some 10 us, also under a profiler. After a pause this long comes a new launch.
NEW_LAUNCH_NS = 500 * US
_LAST_ID = np.iinfo(np.int64).max


def can_loop(trace: Trace) -> bool:
    return trace.platform != "rocm" and (trace.cuda_version is None or trace.cuda_version >= FIRST_CUDA_WITH_LOOPS)


def with_loops_joined(trace: Trace) -> Trace:
    """The trace with each such iteration under its graph launch's id, and those launches in `whole_loops`."""
    work, calls = trace.work, trace.calls
    if work.correlation.all() or not can_loop(trace):
        return trace
    activity = HostActivity(trace)
    launches = Launches(trace, activity)
    graph_calls = activity.calls(CallRole.GRAPH_LAUNCH)
    graph_calls = graph_calls[calls.correlation[graph_calls] > 0]
    # Work with no id may as well be that of a plain launch whose record is missing.
    lost = launches.calls_without_work()
    lost = lost[~np.isin(lost, graph_calls)]
    before_loss = work.start < (calls.start[lost[0]] if len(lost) else _LAST_ID)
    direct = (work.correlation > 0) & ~launches.made_by(graph_calls)
    correlation, whole = work.correlation.astype(np.int64), {}
    for device in np.unique(work.device).tolist():
        mine = work.device == device
        # The driver runs a loop's body on a stream of its own.
        body = mine & before_loss & (work.correlation == 0) & ~np.isin(work.stream, work.stream[mine & direct])
        if not (body := body & ~page_migrations(work)).any():
            continue
        bodies = _Bodies(trace, activity, launches, np.flatnonzero(body), np.flatnonzero(mine & (work.correlation > 0)))
        called = bodies.have_calls(graph_calls)
        ids = [bodies.join_to_calls(called, graph_calls, correlation), bodies.join_without_calls(~called, correlation)]
        if len(joined := np.unique(np.concatenate(ids))):
            whole[device] = joined
    return replace(trace, work=replace(work, correlation=correlation), whole_loops=whole) if whole else trace


class _Bodies:
    """One GPU's events with no id, cut into runs that nothing separates. A run is of one launch, or of queued ones."""

    def __init__(self, trace: Trace, activity: HostActivity, launches: Launches, rows: Ints, with_id: Ints) -> None:
        work, calls = trace.work, trace.calls
        self._trace, self._launches, self._rows, self._with_id = trace, launches, rows, with_id
        self._place = np.searchsorted(with_id, rows)
        ids = work.correlation[with_id].astype(np.int64)
        # For each row, the highest id that had started before it, and the lowest that had not.
        self._after = np.r_[0, np.maximum.accumulate(ids)][self._place]
        self._until = np.r_[np.minimum.accumulate(ids[::-1])[::-1], _LAST_ID][self._place]
        # And the highest id of a sync that had returned, which a later launch must exceed.
        syncs = activity.calls(CallRole.SYNC)
        syncs = syncs[np.argsort(calls.end[syncs], kind="stable")]
        returned = np.searchsorted(calls.end[syncs], work.start[rows], "right")
        self._synced = np.r_[0, np.maximum.accumulate(calls.correlation[syncs].astype(np.int64))][returned]

        pause_start, pause_end = np.maximum.accumulate(work.end[rows])[:-1], work.start[rows[1:]]
        following = np.searchsorted(work.start[with_id], pause_start)
        other_work = np.r_[work.end[with_id].astype(np.int64), _LAST_ID][following] <= pause_end
        apart = other_work | (np.diff(returned) > 0) | (pause_end - pause_start >= NEW_LAUNCH_NS)
        self._condition = names.matching(trace.names, work.name[rows], names.LOOP_CONDITION)
        if self._condition.any():  # a loop ends only after its condition; elsewhere the pause had another cause
            apart &= self._condition[:-1]
        self._firsts, self._run = np.flatnonzero(np.r_[True, apart]), np.r_[0, np.cumsum(apart)]

    def have_calls(self, graph_calls: Ints) -> Mask:
        """For each run, whether a recorded call launched it. Kineto records no call for the driver's cuGraphLaunch."""
        if not len(graph_calls):
            return np.zeros(len(self._firsts), bool)
        latest = self._latest_call(graph_calls)[self._firsts]
        call = graph_calls[latest]
        still_running = self._trace.calls.correlation[call] >= self._after[self._firsts]
        # Work on other streams may overtake a launch. It is still this run's if it has nothing else to show.
        unused = ~self._launches.has_work()[call] & np.r_[True, np.diff(latest) > 0]
        return (latest >= 0) & (still_running | unused)

    def _latest_call(self, graph_calls: Ints) -> Ints:
        """For each row, the place in `graph_calls` of the last one that could have been running; -1 if none."""
        calls = self._trace.calls
        begun = np.searchsorted(calls.start[graph_calls], self._trace.work.start[self._rows], "right")
        return np.minimum(begun, np.searchsorted(calls.correlation[graph_calls], self._until, "right")) - 1

    def join_to_calls(self, runs: Mask, graph_calls: Ints, correlation: Ints) -> Ints:
        """Writes these runs' ids into `correlation`, and gives the ids of the launches that they came from."""
        ids, chosen = self._trace.calls.correlation[graph_calls], runs[self._run]
        last = self._latest_call(graph_calls)[chosen]
        correlation[self._rows[chosen]] = ids[last]
        # Launches that were queued one behind the other cannot be told apart: the last takes their iterations.
        first = np.minimum(np.searchsorted(ids, self._after[chosen]), last)
        edges = np.bincount(first, minlength=len(ids) + 1) - np.bincount(last + 1, minlength=len(ids) + 1)
        return ids[np.cumsum(edges)[:-1] > 0]

    def join_without_calls(self, runs: Mask, correlation: Ints) -> Ints:
        """Gives each run that looks like a loop the id that its missing call left unused, and returns those ids."""
        work, calls = self._trace.work, self._trace.calls
        runs = runs & self._looks_like_loop()
        firsts, lasts = self._firsts[runs], np.r_[self._firsts[1:], len(self._rows)][runs] - 1
        ids = np.zeros(len(runs), np.int64)
        above = np.maximum(self._after[firsts], self._synced[firsts])
        ids[runs] = _unused_ids(np.union1d(calls.correlation, work.correlation[self._with_id]), above)
        # The graph's kernels outside its loop do have the launch's id, and no call.
        outer = np.r_[
            (self._launches.call[self._with_id] < 0) & (work.kind[self._with_id] == WorkKind.KERNEL) & (len(calls) > 0),
            False,
        ]
        neighbour_id = np.r_[work.correlation[self._with_id].astype(np.int64), 0]
        synced_after = np.r_[self._synced[1:], _LAST_ID][lasts]
        for neighbour, highest in ((self._place[lasts], synced_after), (self._place[firsts] - 1, _LAST_ID)):
            same_launch = outer[neighbour] & (neighbour_id[neighbour] >= above)
            same_launch &= (neighbour_id[neighbour] < highest) | (highest == self._synced[lasts])
            ids[runs] = np.where(same_launch, neighbour_id[neighbour], ids[runs])
        chosen = runs[self._run]
        correlation[self._rows[chosen]] = ids[self._run[chosen]]
        return ids[runs]

    def _looks_like_loop(self) -> Mask:
        """For each run: it holds a named condition, or ends in a tiny kernel that some run repeats."""
        work = self._trace.work
        named = np.add.reduceat(self._condition, self._firsts, dtype=np.int64) > 0
        if not len(self._with_id):  # a trace with no ids at all says nothing by lacking these
            return named
        last = self._rows[np.r_[self._firsts[1:], len(self._rows)] - 1]
        tiny = (work.kind[last] == WorkKind.KERNEL) & (work.end[last] - work.start[last] <= CONDITION_KERNEL_NS)
        returns = np.add.reduceat(work.name[self._rows] == work.name[last][self._run], self._firsts, dtype=np.int64)
        return named | (tiny & np.isin(work.name[last], work.name[last][returns > 1]))


def _unused_ids(used: Ints, above: Ints) -> Ints:
    """Rising ids that are not among the sorted `used`, each the lowest one over its entry in `above`."""
    used, order = used[used > 0], np.arange(len(above))
    rank = above - np.searchsorted(used, above, "right") + 1  # the wanted id is the rank-th unused one
    rank = np.maximum.accumulate(rank - order) + order
    unused_below = used - np.arange(1, len(used) + 1)
    return rank + np.searchsorted(unused_below, rank)

"""Plays a StepGraph: work starts once it is launched and what it waits for is done."""

import bisect
from collections import defaultdict

import numpy as np

from graphprof.analysis.model.graph import HOST, StepGraph

# A cycle starts on an idle GPU. By the third round the host has what lead it can get, or has shown that it gets none.
ROUNDS = 3


def simulate(graph: StepGraph) -> float:
    """How long the graph takes: for a cycle, one round among many."""
    # Nodes that follow each other on a lane, with no edge among them, are played as one run. So the loop below turns
    # once for each wait or change of stream, and not for each kernel.
    is_first = np.r_[True, (np.diff(graph.lane) != 0) | (graph.lane[1:] == HOST)]
    is_first[graph.waiter] = is_first[(graph.awaited + 1) % len(graph)] = True
    firsts, run = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    host_time, gaps = graph.dispatch + graph.other, graph.gap * graph.launches
    host_so_far, work_so_far = np.cumsum(host_time), np.cumsum(graph.length + gaps)
    host, work = np.add.reduceat(host_time, firsts), np.add.reduceat(graph.length + gaps, firsts)
    # On an idle stream, a run ends this long after the host reaches it: its latest launch decides.
    reach = np.maximum.reduceat(host_so_far + graph.latency + graph.length - work_so_far, firsts)
    reach += np.cumsum(work) - (np.cumsum(host) - host)
    computing = np.add.reduceat(graph.length * graph.computes, firsts)
    is_shared = len(np.unique(graph.lane[firsts][computing > 0])) > 1

    awaited: dict[int, list[int]] = defaultdict(list)  # by run: how many runs back
    live = graph.launches[graph.waiter] > 0
    live |= graph.lane[graph.waiter] != HOST  # the next kernel takes over the wait of one that was removed
    back = run[graph.waiter] - run[graph.awaited] + len(firsts) * (graph.awaited < 0)
    for waiter, distance in zip(run[graph.waiter][live].tolist(), back[live].tolist(), strict=True):
        awaited[waiter].append(distance)

    runs = list(zip(*(each.tolist() for each in (graph.lane[firsts], host, work, reach, computing)), strict=True))
    free = [0.0] * (int(graph.lane.max()) + 2)  # when each stream is done, and then the host
    ends, cores, before = [0.0] * len(runs), _Cores(), free
    for _ in range(ROUNDS if graph.is_cycle else 1):
        before = free.copy()
        for number, (lane, host_ns, work_ns, reach_ns, computing_ns) in enumerate(runs):
            ready = max(ends[-distance] for distance in awaited[number]) if number in awaited else 0.0
            if lane == HOST:
                end = max(free[HOST] + host_ns, ready) + work_ns
            else:
                end = max(max(free[lane], ready) + work_ns, free[HOST] + reach_ns)
                end = cores.take(end - computing_ns, computing_ns) if is_shared and computing_ns else end
                free[HOST] += host_ns
            free[lane] = end
            ends.append(end)
    return max(graph.floor, *(now - then for now, then in zip(free, before, strict=True)))


class _Cores:
    """Kernels that overlap share the GPU, so together they take as long as they would in turn."""

    def __init__(self) -> None:
        self._edges: list[float] = []  # of the times that are taken: start, end, start, end

    def take(self, start: float, length: float) -> float:
        """Fills the free time from `start` on, and returns when the work is done."""
        edges = self._edges
        first = last = bisect.bisect_right(edges, start)
        now = start
        if first % 2:  # inside a time that is taken
            first, last, now = first - 1, first + 1, edges[first]
            start = edges[first]
        while last < len(edges) and edges[last] - now <= length:
            length -= edges[last] - now
            now, last = edges[last + 1], last + 2
        edges[first:last] = start, now + length
        return now + length

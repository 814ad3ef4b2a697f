"""Collectives run while nothing else does."""

from functools import cached_property

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Remedy, Words, longest
from graphprof.common.units import duration
from graphprof.trace.intervals import Intervals


class OverlapComm(Remedy):
    name, cause, is_estimate = "overlap_comm", "exposed_comm", True

    @cached_property
    def _exposed(self) -> Intervals:
        return self.totals.window.clip(self.device.exposed_comm)

    def why_not(self) -> str | None:
        return None if self._exposed.total else "no collective runs alone"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        """Each still waits for the work before it, and nothing waits for it: the best that overlap can do."""
        collectives = self.nodes.of_class("collective")
        before = np.maximum.accumulate(np.where(graph.computes, np.arange(len(graph)), -1))
        waiters = np.flatnonzero(collectives & (before >= 0)) if graph.is_cycle else np.zeros(0, np.int64)
        return graph.beside_the_rest(collectives).with_edges(before[waiters], waiters)

    def words(self) -> Words:
        device, exposed = self.device, self._exposed
        work, rows = device.work, np.flatnonzero(device.collectives)
        found = places.of_work(device, rows, exposed.within(work.start[rows], work.end[rows]), by_op=False)
        return Words(
            where=found.first,
            problem=f"For {duration(exposed.total)} only collectives ran, sending or waiting for other ranks, most of "
            f"all in {found.first}.",
            advice="Overlap them with compute, by starting them earlier or in smaller buckets. Analyse all ranks' "
            "traces together first: a late rank looks the same.",
            example=longest(exposed),
            condition="Overlapped, and at best,",
            place=found.place,
        )

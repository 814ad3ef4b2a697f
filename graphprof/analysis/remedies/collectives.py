"""Collectives run while nothing else does."""

from functools import cached_property

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base import names
from graphprof.analysis.busy.arrivals import first_wait, point_to_point
from graphprof.analysis.findings.building import WITH_ALL_RANKS
from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Remedy, Words, longest
from graphprof.common.units import duration
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Mask


class CommRemedy(Remedy):
    cause, is_estimate = "exposed_comm", True
    between_two = False  # it is for sends and receives, and not for collectives of a whole group

    @cached_property
    def rows(self) -> Mask:
        rows = self.device.collectives & (point_to_point(self.device) == self.between_two)
        rows[first_wait(self.device)] = False
        return rows

    @cached_property
    def chosen(self) -> Mask:
        return self.nodes.is_work & self.nodes.of_work(self.rows)

    @cached_property
    def exposed(self) -> Intervals:
        return self.totals.window.clip(self.device.exposed_comm) & self.device.time_of(self.rows)

    def why_not(self) -> str | None:
        what = "send or receive" if self.between_two else "collective of a whole group"
        return None if self.exposed.total else f"no {what} runs alone"

    def words_with(self, advice: str, condition: str) -> Words:
        work, rows = self.device.work, np.flatnonzero(self.rows)
        origins = self.device.origins_of(rows)
        # Any other op around a collective says less than its kernel does.
        by_op = names.matching(origins.text, np.maximum(origins.op, 0), names.COLLECTIVE_RANGE) & (origins.op >= 0)
        found = places.of_work(self.device, rows, self.exposed.within(work.start[rows], work.end[rows]), by_op=by_op)
        what = "sends and receives" if self.between_two else "collectives"
        problem = (
            f"For {duration(self.exposed.total)} in all only {what} ran, moving data or waiting for other ranks, "
            f"most of all in {found.first}."
        )
        return Words(found.first, problem, advice + WITH_ALL_RANKS, longest(self.exposed), condition, place=found.place)


class OverlapComm(CommRemedy):
    name = "overlap_comm"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        """Each collective waits for the work before it, and nothing waits for it: the best that overlap can do."""
        before = np.maximum.accumulate(np.where(graph.computes, np.arange(len(graph)), -1))
        waiters = np.flatnonzero(self.chosen & (before >= 0)) if graph.is_cycle else np.zeros(0, np.int64)
        moved = graph.beside_the_rest(self.chosen).with_edges(before[waiters], waiters)
        return moved.with_edges(*graph.edges_through(self.chosen))

    def words(self) -> Words:
        advice = "Overlap them with compute, by starting them earlier or in smaller buckets."
        return self.words_with(advice, "Overlapped, and at best,")


class LessComm(CommRemedy):
    """How much can go is the program's to say, so the figure is for half."""

    name = "less_comm"

    def why_not(self) -> str | None:
        can_hide = self.exposed.total <= self.totals.report.work_ns["compute"]
        return super().why_not() or ("there is compute to hide them, which `overlap_comm` does" if can_hide else None)

    def rewrite(self, graph: StepGraph) -> StepGraph:
        return graph.estimated(self.chosen, graph.length / 2)

    def words(self) -> Words:
        advice = (
            "There is too little compute to hide them. Send less, with a smaller type or more samples between "
            "exchanges, and check that the ranks use their fastest link."
        )
        return self.words_with(advice, "In half the time,")


class SmallerBubble(CommRemedy):
    """A stage waits while the pipeline fills and drains, for a time that goes with the size of a micro-batch."""

    name, between_two = "smaller_bubble", True

    def rewrite(self, graph: StepGraph) -> StepGraph:
        if not self.chosen.any():
            return graph
        return graph.estimated(self.chosen, (graph.length + graph.length[self.chosen].min()) / 2)

    def words(self) -> Words:
        advice = (
            "In a pipeline this is the bubble: a stage waits for its neighbours, and overlap cannot hide that. Split "
            "the batch into more micro-batches or interleave the stages, and give the stages equal work."
        )
        return self.words_with(advice, "With half the wait,")

"""What the remedies for copies between the host and the GPU share."""

from functools import cached_property

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.blockers import launch_spans
from graphprof.analysis.idle.gaps import LATENCY_NS
from graphprof.analysis.model.nodes import Nodes
from graphprof.analysis.remedies.base import Remedy, Words, longest
from graphprof.common.units import US, count, duration
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Direction, Floats, Ints, Mask, Pinning, Work

# A shorter copy is all latency. What it costs is the host's wait for it, which is a sync.
BULK_COPY_NS = 100 * US

_VERBS = {Direction.HOST_TO_DEVICE: "upload", Direction.DEVICE_TO_HOST: "download", Direction.PEER: "peer transfer"}


def is_bulk(work: Work) -> Mask:
    return np.isin(work.direction, list(_VERBS)) & (work.end - work.start >= BULK_COPY_NS)


def waits_for(nodes: Nodes, copies: Mask) -> Mask:
    """The waits with which these copies block: in their own call, or in the sync that torch makes right after it."""
    calls = nodes.device.trace.calls
    before = np.maximum.accumulate(np.where(nodes.is_work, np.arange(len(nodes)), 0))
    own, call = nodes.call[before], nodes.call
    if not len(calls):
        return np.zeros(len(nodes), bool)
    return ~nodes.is_work & copies[before] & (own >= 0) & (calls.start[call] - calls.end[own] <= LATENCY_NS)


def batch_uploads(nodes: Nodes) -> Mask:
    """A mask of the device's work: large uploads, and any before a step's first kernel.

    A small one inside a step is of a constant or an index.
    """
    device, steps = nodes.device, nodes.totals.diagnosis.steps
    uploads = device.work.direction == Direction.HOST_TO_DEVICE
    found = uploads & is_bulk(device.work)
    if len(nodes.stretch.steps):
        rows = np.flatnonzero(uploads & (device.work.start >= steps.start[0]))
        mid_step = Intervals.union(*launch_spans(nodes.totals.diagnosis, np.arange(len(steps)))[2:])
        found[rows] |= ~mid_step.holds(device.launch_bounds(rows).latest)
    return found


class CopyRemedy(Remedy):
    cause, is_estimate = "copy", True

    def reaches(self, work: Work) -> Mask:
        """The rows of the device's work that it is for."""
        raise NotImplementedError

    def saved_share(self) -> float:
        """The share that the remedy saves of the time in which only its copies run."""
        raise NotImplementedError

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.reaches(self.device.work) & (self.totals.window.durations > 0))

    @cached_property
    def copies(self) -> Mask:
        return self.nodes.is_work & np.isin(self.nodes.row, self.rows)

    @cached_property
    def alone(self) -> Intervals:
        if not len(self.rows):
            return Intervals.empty()
        return self.totals.window.clip(self.device.only_copies) & self.device.time_of(self.rows)

    def lost(self, start: Ints, end: Ints) -> Floats:
        return self.saved_share() * self.alone.within(start, end)

    @cached_property
    def main_rows(self) -> Ints:
        """The copies of the direction that costs most."""
        work, rows = self.device.work, self.rows
        return rows[
            work.direction[rows] == np.argmax(np.bincount(work.direction[rows], work.end[rows] - work.start[rows] + 1))
        ]

    def words_with(self, advice: str, condition: str, code: str | None = None) -> Words:
        device, work, rows = self.device, self.device.work, self.main_rows
        took = work.end[rows] - work.start[rows]
        found, moved, pinning = (
            places.of_work(device, rows, took + 1),
            int(work.size[rows].sum()),
            Pinning(work.pinning[rows[np.argmax(took)]]),
        )
        copies = count(len(rows), _VERBS[Direction(work.direction[rows[0]])])
        memory = f" with {pinning.name.lower()} memory" if pinning else ""
        megabytes = f"{moved / 1e6:,.0f}" if moved >= 100e6 else f"{moved / 1e6:.3g}"
        rate = f" ({megabytes} MB at {moved / max(took.sum(), 1):.3g} GB/s)" if moved else ""
        origin = f", from {found}" if (device.origins_of(rows).op >= 0).all() else ""
        time = self.alone & device.time_of(rows)
        problem = f"For {duration(time.total)} in all the GPU only copied: {copies}{memory}{rate}{origin}."
        example = longest(
            time if len(time) else device.time_of(rows) | Intervals.union(work.start[rows], work.start[rows] + 1)
        )
        return Words(found.first, problem, advice, example, condition, code, found.place)

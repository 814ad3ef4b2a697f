"""A few steps as a graph. Its nodes are the GPU's work and the host's waits for it, in the order of their calls."""

import dataclasses
from enum import IntEnum
from typing import Any

import numpy as np

from graphprof.common.bundle import bundle
from graphprof.trace.model import Floats, Ints, Mask

HOST = -1  # the lane of a call that blocks. The other lanes are streams, numbered from 0


class Units(IntEnum):
    """What a kernel computes on."""

    OTHER = 0
    FLOAT32 = 1  # no tensor cores
    TF32 = 2
    HALF = 3


@bundle
class StepGraph:
    """Times are ns. A rewrite keeps every node in its place, so that the masks of all remedies stay valid.

    The threads that feed a GPU take turns, as forward and backward do, so they are one lane: the host.
    """

    lane: Ints
    launches: Floats  # how many kernels or copies the node stands for: 0 once it is removed, over 1 with added work
    length: Floats  # with the GPU to itself. For a wait, the time from the end of the awaited work to its return
    gap: Floats  # before each launch on its stream, however early the call came
    latency: Floats  # from its call to its start, on an idle stream
    computes: Mask  # it needs the GPU's cores, which the streams share. Uploads and collectives do not
    dispatch: Floats  # the host's time since the node before, in the framework and the driver
    other: Floats  # the rest of that time: Python, a loader, a sleep
    # Each `waiter` starts only after its `awaited` has ended. A negative one is in the round before.
    awaited: Ints
    waiter: Ints
    # What the next rewrite needs to know of a kernel. NaN where the trace does not say.
    units: Ints  # Units
    flops: Floats
    bytes: Floats
    attends: Mask  # it is a kernel of fused attention
    casts: Floats  # the part of its length that autocast's casts add
    guessed: Mask  # its length comes from a rate, and not from the trace
    is_cycle: bool  # the first node follows the last, as one step follows another
    floor: float = 0  # a pace that is set from outside, as by a loader's workers

    def __len__(self) -> int:
        return len(self.lane)

    def changed(self, nodes: Mask | Ints, **columns: Any) -> "StepGraph":
        """A copy in which these nodes have new values. Each is a number, or a column for all of the graph's nodes."""
        copies = {name: getattr(self, name).copy() for name in columns}
        for name, values in columns.items():
            copies[name][nodes] = values[nodes] if np.ndim(values) else values
        return dataclasses.replace(self, **copies)

    def estimated(self, nodes: Mask | Ints, length: Floats | float, **columns: Any) -> "StepGraph":
        return self.changed(nodes, length=length, guessed=True, **columns)

    def without(self, nodes: Mask | Ints) -> "StepGraph":
        """A kernel's launch goes with it."""
        return self.changed(nodes, launches=0, length=0, latency=0, dispatch=0)

    def beside_the_rest(self, nodes: Mask) -> "StepGraph":
        """The graph with these nodes on a stream of their own, where nothing waits for them."""
        kept = ~nodes[self.awaited]
        moved = self.changed(nodes, lane=self.lane.max() + 1)
        return dataclasses.replace(moved, awaited=self.awaited[kept], waiter=self.waiter[kept])

    def edges_through(self, nodes: Mask) -> tuple[Ints, Ints]:
        """Whoever waits for one of these nodes also waits for the other work before it on its stream."""
        size = len(self)
        earlier = np.zeros(size, np.int64)  # how many nodes back that work is, or 0
        for lane in np.unique(self.lane[nodes]).tolist():
            own, others = (np.flatnonzero((self.lane == lane) & each) for each in (nodes, ~nodes))
            if len(others):
                earlier[own] = own - np.r_[others[-1] - size, others][np.searchsorted(others, own)]
        back = earlier[self.awaited]
        awaited = self.awaited - back
        kept = (back > 0) & (awaited >= (self.waiter - size if self.is_cycle else 0))
        return awaited[kept], self.waiter[kept]

    def with_edges(self, awaited: Ints, waiter: Ints) -> "StepGraph":
        return dataclasses.replace(self, awaited=np.r_[self.awaited, awaited], waiter=np.r_[self.waiter, waiter])

"""What the remedies share for kernels that something outside the program made longer."""

from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Remedy
from graphprof.trace.model import Floats, Ints


class StretchedKernels(Remedy):
    @cached_property
    def delay(self) -> Floats:
        """For each row of the device's work, how much longer it took."""
        raise NotImplementedError

    def rewrite(self, graph: StepGraph) -> StepGraph:
        work, nodes = self.device.work, self.nodes
        share = nodes.of_work(self.delay) / np.maximum(nodes.of_work(work.end) - nodes.of_work(work.start), 1)
        return graph.changed(nodes.is_work, length=graph.length * (1 - np.minimum(share, 1)))

    def lost(self, start: Ints, end: Ints) -> Floats:
        so_far = np.r_[0, np.cumsum(self.delay * self.totals.window.rows)]
        return (
            so_far[np.searchsorted(self.device.work.start, end)]
            - so_far[np.searchsorted(self.device.work.start, start)]
        )

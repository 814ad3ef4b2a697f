"""Another process takes turns on the GPU."""

from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Words, longest
from graphprof.analysis.remedies.stretched import StretchedKernels
from graphprof.common.units import duration
from graphprof.trace.model import Floats, Ints


class OwnGpu(StretchedKernels):
    name, cause = "own_gpu", "shared_gpu"

    def why_not(self) -> str | None:
        report, sharing = self.totals.report, self.totals.diagnosis.sharing
        return None if sharing.slice_ns and (report.shared_ns or report.shared_wait_ns) else "no other process is seen"

    @cached_property
    def delay(self) -> Floats:
        sharing, delay = self.totals.diagnosis.sharing, np.zeros(len(self.device.work))
        delay[sharing.rows] = sharing.delay
        return delay

    def rewrite(self, graph: StepGraph) -> StepGraph:
        start = self.nodes.of_work(self.device.work.start)
        gap, latency = (
            each - self.totals.diagnosis.sharing.waits.within(start - each.astype(np.int64), start)
            for each in (graph.gap, graph.latency)
        )
        return super().rewrite(graph.changed(self.nodes.is_work, gap=gap, latency=latency))

    def lost(self, start: Ints, end: Ints) -> Floats:
        return super().lost(start, end) + self.totals.window.clip(self.totals.diagnosis.sharing.waits).within(
            start, end
        )

    def words(self) -> Words:
        report, sharing = self.totals.report, self.totals.diagnosis.sharing
        costs = {
            "inside kernels, which read that much longer": report.shared_ns,
            "between kernels": report.shared_wait_ns,
        }
        where = ", and ".join(f"{duration(ns)} {place}" for place, ns in costs.items() if ns)
        return Words(
            where=f"another process on GPU {report.id}",
            problem=f"Another process likely shares this GPU, in time slices of "
            f"{duration(sharing.slice_ns or 0)}: {where}.",
            advice=f"Find it with {self.traits.smi} and move it to another GPU. Two ranks on one GPU do this too.",
            example=longest(self.totals.window.clip(self.device.time_of(sharing.rows) | sharing.waits)),
            condition="With the GPU to itself,",
        )

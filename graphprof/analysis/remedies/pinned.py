"""Copies go through pageable memory, which is slow and blocks the host until they are done."""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Words
from graphprof.analysis.remedies.transfers import CopyRemedy, batch_uploads, is_bulk, waits_for
from graphprof.trace.model import Direction, Mask, Pinning, Work

_TORCH_SAVE = re.compile(r"torch[/\\]serialization\.py\(\d+\): save$")
_HOST_WAITS = "The host waits for its uploads, and so for all the work before them, and cannot run ahead. "
_UPLOAD = """loader = torch.utils.data.DataLoader(dataset, **your_options, pin_memory=True)
batches = (batch.to("cuda", non_blocking=True) for batch in loader)"""
_DOWNLOAD = """on_host = torch.empty_like(result, device="cpu", pin_memory=True)  # once
on_host.copy_(result, non_blocking=True)
torch.cuda.current_stream().synchronize()  # before the host reads it"""


class Pinned(CopyRemedy):
    name = "pinned"

    def reaches(self, work: Work) -> Mask:
        return (is_bulk(work) | self._batches) & (work.pinning == Pinning.PAGEABLE)

    @cached_property
    def _batches(self) -> Mask:
        return batch_uploads(self.nodes)

    @cached_property
    def _waits(self) -> Mask:
        """The host needs what it downloads, so only the waits for uploads go."""
        return waits_for(self.nodes, self.nodes.is_work & self.nodes.of_work(self._batches))

    def why_not(self) -> str | None:
        return None if len(self.rows) else "no batch or large tensor is copied through pageable memory"

    @cached_property
    def _rate(self) -> float:
        """The rate of a pinned copy, in bytes a ns: the trace's own, where it has a large pinned copy."""
        work = self.device.work
        pinned = is_bulk(work) & (work.pinning == Pinning.PINNED)
        if work.size[pinned].any():
            return float(work.size[pinned].sum() / (work.end - work.start)[pinned].sum())
        return self.rates.pinned_bytes_per_ns

    def saved_share(self) -> float:
        work = self.device.work
        return max(1 - work.size[self.rows].sum() / self._rate / max((work.end - work.start)[self.rows].sum(), 1), 0)

    def rewrite(self, graph: StepGraph) -> StepGraph:
        size = self.nodes.of_work(self.device.work.size)
        length = np.where(size > 0, np.minimum(graph.length, graph.gap + size / self._rate), graph.length)
        # The driver's copy into a buffer of its own lies before an upload, and after a download.
        latency = np.minimum(graph.latency, np.median(graph.latency[self.nodes.is_work]))
        graph = graph.estimated(self.copies, length, latency=latency)
        return graph.changed(waits_for(self.nodes, self.copies), length=0).without(self._waits)

    def words(self) -> Words:
        work, rows = self.device.work, self.main_rows
        if work.direction[rows[0]] == Direction.HOST_TO_DEVICE:
            advice = "Pin the batch, and upload it without blocking. Do not write to it until the copy is done."
            words = self.words_with(advice, "Pinned,", self.for_torch(_UPLOAD))
            return replace(words, problem=_HOST_WAITS * bool(self._waits.any()) + words.problem)
        call = self.device.calls_of(rows[[np.argmax((work.end - work.start)[rows])]])
        _, stacks = self.device.origins.stacks(call[call >= 0])
        if any(_TORCH_SAVE.search(frame) for stack in stacks for frame in stack):
            advice = "torch.save copies through pageable memory. Save less often, or save pinned copies of the tensors."
        else:
            advice = "Download into a pinned buffer. If the copy does not block, wait for it before the host reads."
        return self.words_with(advice, "Pinned,", self.for_torch(_DOWNLOAD))

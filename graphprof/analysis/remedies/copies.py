"""The GPU does nothing but copy to or from the host, though the memory is not pageable."""

from graphprof.analysis.model.graph import StepGraph
from graphprof.analysis.remedies.base import Words
from graphprof.analysis.remedies.transfers import CopyRemedy, is_bulk, waits_for
from graphprof.trace.model import Direction, Mask, Pinning, Work

# Overlap can hide no more than there is compute. With less than this share of the copies' time, it is no remedy.
MIN_HIDDEN_SHARE = 0.5

_CODE = """def prefetched(pinned_batches, side=torch.cuda.Stream()):
    ahead = None
    for batch in pinned_batches:
        with torch.cuda.stream(side):
            uploading = batch.to("cuda", non_blocking=True)
        if ahead is not None:
            yield ahead
        torch.cuda.current_stream().wait_stream(side)
        uploading.record_stream(torch.cuda.current_stream())
        ahead = uploading
    if ahead is not None:
        yield ahead"""


class Prefetch(CopyRemedy):
    name = "prefetch"

    def reaches(self, work: Work) -> Mask:
        return is_bulk(work) & (work.pinning != Pinning.PAGEABLE) & (work.pinning != Pinning.MANAGED)

    def saved_share(self) -> float:
        return min(self.totals.report.work_ns["compute"] / max(self.alone.total, 1), 1)

    def why_not(self) -> str | None:
        if not self.alone.total:
            return "no large copy of pinned memory runs alone"
        return None if self.saved_share() >= MIN_HIDDEN_SHARE else "there is too little compute to hide the copies"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        return graph.without(waits_for(self.nodes, self.copies)).beside_the_rest(self.copies)

    def words(self) -> Words:
        if self.device.work.direction[self.main_rows[0]] == Direction.HOST_TO_DEVICE:
            advice = "Upload on a stream of its own, a step ahead, so that the copy runs beside compute."
            return self.words_with(advice, "Overlapped,", self.for_torch(_CODE))
        advice = (
            "Copy on a stream of its own, beside the next step's compute, and wait for it before the result is read."
        )
        return self.words_with(advice, "Overlapped,")


class LessCopying(CopyRemedy):
    """How much can go is the program's to say, so the figure is for half."""

    name = "less_copying"

    def reaches(self, work: Work) -> Mask:
        return is_bulk(work) & (work.pinning != Pinning.PAGEABLE)

    def saved_share(self) -> float:
        return 0.5

    def why_not(self) -> str | None:
        if not self.alone.total:
            return "no large copy of pinned or managed memory runs alone"
        if self._is_managed or Prefetch(self.step).why_not():
            return None
        return "the copies can be hidden behind compute, which `prefetch` does"

    @property
    def _is_managed(self) -> bool:
        return bool((self.device.work.pinning[self.main_rows] == Pinning.MANAGED).any())

    def rewrite(self, graph: StepGraph) -> StepGraph:
        return graph.estimated(self.copies, graph.length * (1 - self.saved_share()))

    def words(self) -> Words:
        if self._is_managed:
            return self.words_with("Prefetch the pages before the kernels need them, or use device memory.", "Halved,")
        advice = "There is too little compute to hide them. Move less: keep the data on the GPU, or use a smaller type."
        return self.words_with(advice, "With half the bytes")

"""What every remedy is, and what those for the host's time and those for kernels each share."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from graphprof.analysis import places
from graphprof.analysis.base.nest import NONE
from graphprof.analysis.model.graph import HOST, StepGraph
from graphprof.analysis.model.step import Step
from graphprof.common.bundle import bundle
from graphprof.common.units import duration, percent
from graphprof.results.advice import Place
from graphprof.results.busy import rate, shapes_text
from graphprof.results.causes import BY_KEY
from graphprof.trace.intervals import Intervals
from graphprof.trace.model import Calls, Floats, Host, Ints, Mask


@bundle
class Words:
    where: str
    problem: str  # whole sentences. The one that gives the saving is added to them
    advice: str
    example: tuple[int, int]  # a stretch of the trace that shows it
    condition: str = "Without it"  # begins the sentence on the saving: "Without it the step falls from ..."
    code: str | None = None
    place: Place = Place()


class Remedy:
    name: ClassVar[str]
    cause: ClassVar[str]  # a key of results/causes.py
    changes_results: ClassVar[bool] = False  # by more than the rounding of the last digit
    is_estimate: ClassVar[bool] = False
    is_broad: ClassVar[bool] = False  # it changes how the whole step runs, and so hides smaller faults too

    def __init__(self, step: Step) -> None:
        self.step, self.nodes, self.rates = step, step.nodes, step.rates
        self.totals, self.device, self.traits = step.totals, step.device, step.device.traits

    @property
    def needs(self) -> tuple[str, ...]:
        """The remedies without which it cannot be applied here. Its own rewrite does their part."""
        return ()

    def why_not(self) -> str | None:
        """A clause that says why it would change nothing in this trace, or None if it applies."""
        raise NotImplementedError

    def rewrite(self, graph: StepGraph) -> StepGraph:
        raise NotImplementedError

    def words(self) -> Words:
        raise NotImplementedError

    def lost(self, start: Ints, end: Ints) -> Ints | Floats:
        """The time that the trace shows lost in each of these spans, for a cost that need not come in every step."""
        return np.zeros(len(start))

    def for_torch(self, code: str) -> str | None:
        return code if self.traits.is_torch and self.traits.has_torch_cuda else None


class HostRemedy(Remedy):
    """A remedy that takes away some of what the host does."""

    @cached_property
    def waited(self) -> Intervals:
        """The GPU's wait for this cause."""
        return self.totals.host_idle[self.cause]

    @cached_property
    def time(self) -> Intervals:
        """The host's time that would go, whether or not the GPU was waiting then."""
        return self.totals.diagnosis.host.time.doing[self.cause]

    def why_not(self) -> str | None:
        return None if self.waited.total else f"the GPU never waited for {BY_KEY[self.cause].label}"

    def rewrite(self, graph: StepGraph) -> StepGraph:
        removed, waits = self._removed
        return graph.changed(removed > 0, other=np.maximum(graph.other - removed, 0)).without(waits)

    @cached_property
    def _removed(self) -> tuple[Floats, Mask]:
        """The host time taken away before each node, and the waits inside that time, such as cudaFree's."""
        nodes = self.nodes
        return nodes.host_time_in(self.time), (self.step.graph.lane == HOST) & self.time.holds(nodes.host_to)

    def lost(self, start: Ints, end: Ints) -> Ints:
        return (self.waited & self.time).within(start, end)

    def waited_in(self, table: Host | Calls, rows: Ints) -> tuple[Ints, Ints]:
        """The given rows that lie in the window, and how long the GPU waited in each."""
        rows = rows[self.totals.window.time.within(table.start[rows], table.end[rows]) > 0]
        return rows, self.waited.within(table.start[rows], table.end[rows])


class KernelRemedy(Remedy):
    """A remedy that makes kernels shorter, by an estimate from their work."""

    is_estimate = True

    def worst(self, nodes: Mask) -> int:
        """The longest of these nodes, among the op and shapes that take the most time."""
        chosen, work = np.flatnonzero(nodes), self.device.work
        signature = self.nodes.of_work(self.nodes.kernels.signatures[0])[chosen]
        kinds = np.where(signature != NONE, signature, -1 - self.nodes.of_work(work.name)[chosen].astype(np.int64))
        kind, length = np.unique(kinds, return_inverse=True)[1], self.step.graph.length[chosen]
        return int(chosen[np.argmax((length + 1) * (kind == np.bincount(kind, length).argmax()))])

    def time_of(self, nodes: Mask) -> str:
        """`2.1 ms a step (40% of kernel time)`"""
        step, length = self.step, self.step.graph.length
        ns, share = length[nodes].sum(), length[nodes].sum() / max(length[self.nodes.is_kernel | nodes].sum(), 1)
        time = f"{duration(round(ns / step.steps))} a step" if step.steps else duration(round(ns * step.repeats))
        return f"{time} ({percent(share)} of kernel time)"

    def where(self, node: int) -> str:
        """`aten::mm on [64, 768], [768, 50257] in Linear at train.py:41`"""
        origins = self.device.origins_of(self.nodes.row[[node]])
        shapes = origins.inputs[0] != NONE and shapes_text(origins.distinct_inputs[origins.inputs[0]])
        if not shapes or origins.op[0] == NONE:
            return self._places(node).first
        around = places.describe(origins, np.array([NONE]))[1][0]
        return f"{origins.text[origins.op[0]]} on {shapes} {around}".strip()

    def rate(self, node: int) -> str:
        """`, at 96 TFLOP/s` for all calls of this op and shapes, as in the table of shapes; or nothing."""
        kernels, took = self.nodes.kernels, self.totals.window.durations
        signature, tflops = kernels.signatures[0], kernels.rates.tflops
        rows = (signature == signature[self.nodes.row[node]]) & ~np.isnan(tflops) & (took > 0)
        return f", at {rate(float(np.average(tflops[rows], weights=took[rows])))} TFLOP/s" if rows.any() else ""

    def words_at(self, node: int, problem: str, advice: str, condition: str, code: str | None) -> Words:
        work, row = self.device.work, self.nodes.row[node]
        example = int(work.start[row]), int(work.end[row])
        return Words(self.where(node), problem, advice, example, condition, code, self._places(node).place)

    def _places(self, node: int) -> places.Places:
        return places.of_work(self.device, self.nodes.row[[node]], np.ones(1))


def longest(time: Intervals) -> tuple[int, int]:
    row = int(np.argmax(time.lengths))
    return int(time.start[row]), int(time.end[row])
